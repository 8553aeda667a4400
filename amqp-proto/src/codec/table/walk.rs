//! Whole tables to and from bytes. Both walks keep their own stack, so depth costs no call stack.

use alloc::vec::Vec;
use core::{mem, slice};

use super::{Entries, MAX_DEPTH, Table, TableRef, Value, ValueRef, Values};
use crate::codec::wire::Writer;
use crate::codec::{DecodeError, EncodeError, Text};

impl TableRef<'_> {
    /// Copies the table, refusing one with more than [`MAX_DEPTH`] levels.
    pub fn to_table(&self) -> Result<Table, DecodeError> {
        self.to_table_with_depth(MAX_DEPTH)
    }

    /// Copies the table, refusing one with more than `max` levels, itself included.
    ///
    /// Cloning, comparing and printing a [`Table`] recurse, so keep `max` modest.
    pub fn to_table_with_depth(&self, max: usize) -> Result<Table, DecodeError> {
        let mut root = Table::new();
        for entry in self.iter() {
            let (key, value) = entry?;
            root.0.push((key.into(), copy(value, max)?));
        }
        Ok(root)
    }
}

/// Copies one value of the outermost table.
fn copy(value: ValueRef<'_>, max: usize) -> Result<Value, DecodeError> {
    let mut open: Vec<(&[u8], Copying<'_>)> = Vec::new();
    let mut next = Some((&[][..], value));
    loop {
        let finished = match next {
            Some((key, value)) => match Copying::start(value) {
                Some(_) if open.len() + 2 > max => return Err(DecodeError::TooDeep(max)),
                Some(level) => {
                    open.push((key, level));
                    None
                }
                None => Some((key, Value::shallow(value))),
            },
            None => open.pop().map(|(key, level)| (key, level.finish())),
        };
        next = match (open.last_mut(), finished) {
            (Some((_, level)), finished) => level.advance(finished)?,
            (None, finished) => return Ok(finished.map_or(Value::Void, |(_, value)| value)),
        };
    }
}

/// A table or array that is partly copied. Values in an array have an empty key.
enum Copying<'a> {
    Table(Entries<'a>, Table),
    /// The values are held as a table, which can be dropped at any depth if the copy fails.
    Array(Values<'a>, Table),
}

impl<'a> Copying<'a> {
    fn start(value: ValueRef<'a>) -> Option<Self> {
        match value {
            ValueRef::Table(table) => Some(Self::Table(table.iter(), Table::new())),
            ValueRef::Array(array) => Some(Self::Array(array.iter(), Table::new())),
            _ => None,
        }
    }

    /// Stores the child that is finished, if any, and reads the next one.
    fn advance(
        &mut self,
        finished: Option<(&[u8], Value)>,
    ) -> Result<Option<(&'a [u8], ValueRef<'a>)>, DecodeError> {
        let (Self::Table(_, copy) | Self::Array(_, copy)) = self;
        copy.0
            .extend(finished.map(|(key, value)| (key.into(), value)));
        match self {
            Self::Table(entries, _) => entries.next().transpose(),
            Self::Array(values, _) => Ok(values.next().transpose()?.map(|value| (&[][..], value))),
        }
    }

    fn finish(self) -> Value {
        match self {
            Self::Table(_, table) => Value::Table(table),
            Self::Array(_, mut held) => {
                Value::Array(held.0.drain(..).map(|(_, value)| value).collect())
            }
        }
    }
}

impl Table {
    /// Appends the entries, without a length before them, as [`TableRef::new`] takes them.
    ///
    /// Refuses keys over 255 bytes, floats that are not finite and more than [`MAX_DEPTH`]
    /// levels. On error `out` is unchanged.
    pub fn encode_entries(&self, out: &mut Vec<u8>) -> Result<(), EncodeError> {
        self.encode_entries_with_depth(MAX_DEPTH, out)
    }

    /// Like [`encode_entries`](Self::encode_entries), allowing `max` levels.
    pub fn encode_entries_with_depth(
        &self,
        max: usize,
        out: &mut Vec<u8>,
    ) -> Result<(), EncodeError> {
        Writer::atomically(out, |w| self.write(max, w))
    }

    pub(in crate::codec) fn write(
        &self,
        max: usize,
        w: &mut Writer<'_>,
    ) -> Result<(), EncodeError> {
        // Only outer levels are stacked, so a flat table allocates nothing.
        let mut outer = Vec::new();
        let mut level = Writing::Table(self.0.iter());
        loop {
            let next = match &mut level {
                Writing::Table(entries) => match entries.next() {
                    Some((key, value)) => {
                        w.shortstr("table key", key).map(|()| Some((key, value)))?
                    }
                    None => None,
                },
                Writing::Array(key, values) => values.next().map(|value| (*key, value)),
            };
            if let Some((key, value)) = next {
                if let Some(inner) = write_value(key, value, w)? {
                    if outer.len() + 2 > max {
                        return Err(EncodeError::TooDeep(max));
                    }
                    outer.push((mem::replace(&mut level, inner), w.open_length()));
                }
            } else if let Some((parent, length)) = outer.pop() {
                w.close_length("table value", length)?;
                level = parent;
            } else {
                return Ok(());
            }
        }
    }
}

/// What remains to be written of a table, or of an array and the key it is under.
enum Writing<'t> {
    Table(slice::Iter<'t, (Text, Value)>),
    Array(&'t Text, slice::Iter<'t, Value>),
}

/// Writes a scalar, or writes the tag of a table or array and returns its contents.
fn write_value<'t>(
    key: &'t Text,
    value: &'t Value,
    w: &mut Writer<'_>,
) -> Result<Option<Writing<'t>>, EncodeError> {
    let mut tagged = |tag: u8, bytes: &[u8]| w.raw(&[tag]).and_then(|()| w.raw(bytes));
    match value {
        Value::Bool(value) => tagged(b't', &[u8::from(*value)]),
        Value::I8(n) => tagged(b'b', &n.to_be_bytes()),
        Value::U8(n) => tagged(b'B', &n.to_be_bytes()),
        Value::I16(n) => tagged(b's', &n.to_be_bytes()),
        Value::U16(n) => tagged(b'u', &n.to_be_bytes()),
        Value::I32(n) => tagged(b'I', &n.to_be_bytes()),
        Value::U32(n) => tagged(b'i', &n.to_be_bytes()),
        Value::I64(n) => tagged(b'l', &n.to_be_bytes()),
        Value::LongLong(n) => tagged(b'L', &n.to_be_bytes()),
        Value::F32(n) if n.is_finite() => tagged(b'f', &n.to_be_bytes()),
        Value::F64(n) if n.is_finite() => tagged(b'd', &n.to_be_bytes()),
        Value::F32(_) | Value::F64(_) => Err(EncodeError::NotFinite { key: key.clone() }),
        Value::Decimal(scale, n) => tagged(b'D', &[*scale]).and_then(|()| w.long("decimal", *n)),
        Value::String(text) => tagged(b'S', &[]).and_then(|()| w.longstr("table value", text)),
        Value::Bytes(bytes) => tagged(b'x', &[]).and_then(|()| w.longstr("table value", bytes)),
        Value::Timestamp(seconds) => tagged(b'T', &seconds.to_be_bytes()),
        Value::Void => tagged(b'V', &[]),
        Value::Array(values) => {
            return tagged(b'A', &[]).map(|()| Some(Writing::Array(key, values.iter())));
        }
        Value::Table(table) => {
            return tagged(b'F', &[]).map(|()| Some(Writing::Table(table.0.iter())));
        }
    }
    .map(|()| None)
}
