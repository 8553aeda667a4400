//! Validation of the argument tables of declare and consume methods.

use exuvia_amqp_proto::codec::table::{TableRef, ValueRef};

use super::refusal::{Code, Outcome, Refusal};

/// Refuses the arguments that would change what RabbitMQ does, other than those in `modelled`.
pub(super) fn check_arguments(arguments: TableRef<'_>, modelled: &[&[u8]]) -> Outcome {
    for entry in arguments.iter() {
        let (key, _) = entry.map_err(Refusal::malformed)?;
        if (key.starts_with(b"x-") || key == b"alternate-exchange") && !modelled.contains(&key) {
            let key = key.escape_ascii();
            return Err(Refusal::not_modelled(format_args!("the argument '{key}'")));
        }
    }
    Ok(())
}

/// Returns the consumer argument `x-priority`, or 0 without it. `subject` describes the queue.
pub(super) fn parse_priority(arguments: TableRef<'_>, subject: &str) -> Outcome<i64> {
    let Some(value) = arguments.get("x-priority") else {
        return Ok(0);
    };
    value.as_i64().ok_or_else(|| {
        Code::PreconditionFailed.because(format_args!(
            "invalid arg 'x-priority' for {subject}: \"expected integer, got {}\"",
            get_type_name(&value)
        ))
    })
}

/// Returns the queue argument `x-single-active-consumer`. `subject` describes the queue.
pub(super) fn parse_single_active_consumer(
    arguments: TableRef<'_>,
    subject: &str,
) -> Outcome<Option<bool>> {
    match arguments.get("x-single-active-consumer") {
        None => Ok(None),
        Some(ValueRef::Bool(enabled)) => Ok(Some(enabled)),
        Some(value) => Err(Code::PreconditionFailed.because(format_args!(
            "invalid arg 'x-single-active-consumer' for {subject}: {{unacceptable_type,{}}}",
            get_type_name(&value)
        ))),
    }
}

/// Compares the `x-single-active-consumer` of a redeclaration. Absent is not the same as false.
pub(super) fn compare_single_active_consumer(
    arguments: TableRef<'_>,
    current: Option<bool>,
    subject: &str,
) -> Outcome {
    let format_typed = |value: ValueRef<'_>| {
        format!(
            "the value '{}' of type '{}'",
            format_scalar(&value),
            get_type_name(&value)
        )
    };
    let (received, current) = match (arguments.get("x-single-active-consumer"), current) {
        (None, None) => return Ok(()),
        (Some(ValueRef::Bool(received)), Some(current)) if received == current => return Ok(()),
        (Some(received), Some(current)) => (
            format!("'{}'", format_scalar(&received)),
            format!("'{current}'"),
        ),
        (Some(received), None) => (format_typed(received), "none".to_owned()),
        (None, Some(current)) => ("none".to_owned(), format_typed(ValueRef::Bool(current))),
    };
    Err(Code::PreconditionFailed.because(format_args!(
        "inequivalent arg 'x-single-active-consumer' for {subject}: received {received} but \
         current is {current}"
    )))
}

/// Formats a boolean, integer or string as RabbitMQ does, and any other `value` with `Debug`.
fn format_scalar(value: &ValueRef<'_>) -> String {
    (value.as_bool().map(|flag| flag.to_string()))
        .or_else(|| value.as_i64().map(|number| number.to_string()))
        .or_else(|| value.as_str().map(str::to_owned))
        .unwrap_or_else(|| format!("{value:?}"))
}

/// Returns the name that RabbitMQ's error texts use for the type of `value`.
fn get_type_name(value: &ValueRef<'_>) -> &'static str {
    match value {
        ValueRef::Bool(_) => "bool",
        ValueRef::I8(_) => "byte",
        ValueRef::U8(_) => "unsignedbyte",
        ValueRef::I16(_) => "short",
        ValueRef::U16(_) => "unsignedshort",
        ValueRef::I32(_) => "signedint",
        ValueRef::U32(_) => "unsignedint",
        ValueRef::I64(_) | ValueRef::LongLong(_) => "long",
        ValueRef::F32(_) => "float",
        ValueRef::F64(_) => "double",
        ValueRef::Decimal(..) => "decimal",
        ValueRef::String(_) => "longstr",
        ValueRef::Bytes(_) => "binary",
        ValueRef::Timestamp(_) => "timestamp",
        ValueRef::Array(_) => "array",
        ValueRef::Table(_) => "table",
        ValueRef::Void => "void",
        _ => "unknown",
    }
}
