//! Tables that own their entries.

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;

use super::ValueRef;
use crate::codec::Text;

/// A field table. It keeps the order of its entries, and repeated keys that it was built with.
#[derive(Clone, Default, PartialEq)]
pub struct Table(pub(super) Vec<(Text, Value)>);

impl Table {
    /// An empty table.
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    /// The chainable form of [`insert`](Self::insert).
    #[must_use]
    pub fn with(mut self, name: impl Into<Text>, value: impl Into<Value>) -> Self {
        self.insert(name, value);
        self
    }

    /// Replaces and returns the first value under `name`, or adds an entry at the end.
    ///
    /// This searches the table. To build a large one, collect it from an iterator.
    pub fn insert(&mut self, name: impl Into<Text>, value: impl Into<Value>) -> Option<Value> {
        let (name, value) = (name.into(), value.into());
        if let Some((_, old)) = self.0.iter_mut().find(|(key, _)| *key == name) {
            return Some(core::mem::replace(old, value));
        }
        self.0.push((name, value));
        None
    }

    /// The first value under `name`.
    pub fn get(&self, name: impl AsRef<[u8]>) -> Option<&Value> {
        self.iter()
            .find(|(key, _)| *key == name.as_ref())
            .map(|(_, value)| value)
    }

    /// Removes every entry under `name`, and returns the first value.
    pub fn remove(&mut self, name: impl AsRef<[u8]>) -> Option<Value> {
        let removed = self
            .0
            .extract_if(.., |(key, _)| key.as_bytes() == name.as_ref());
        removed.reduce(|first, _| first).map(|(_, value)| value)
    }

    /// The keys and values in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&[u8], &Value)> {
        self.0.iter().map(|(key, value)| (key.as_bytes(), value))
    }

    /// The number of entries.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are no entries.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<K: Into<Text>, V: Into<Value>> FromIterator<(K, V)> for Table {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        Self(
            entries
                .into_iter()
                .map(|(key, value)| (key.into(), value.into()))
                .collect(),
        )
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map()
            .entries(self.0.iter().map(|(key, value)| (key, value)))
            .finish()
    }
}

/// Takes nested values apart in a loop, so that a table refused for its depth can be dropped.
impl Drop for Table {
    fn drop(&mut self) {
        fn nested(table: &mut Table) -> impl Iterator<Item = Value> {
            let values = table.0.drain(..).map(|(_, value)| value);
            values.filter(|value| matches!(value, Value::Table(_) | Value::Array(_)))
        }
        let mut pending: Vec<Value> = nested(self).collect();
        while let Some(value) = pending.pop() {
            match value {
                Value::Table(mut table) => pending.extend(nested(&mut table)),
                Value::Array(values) => pending.extend(values),
                _ => {}
            }
        }
    }
}

/// A value in a [`Table`]. Each variant is one type tag, so a value is sent on as it arrived.
///
/// The wire has no unsigned 64-bit integer.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// `t`
    Bool(bool),
    /// `b`
    I8(i8),
    /// `B`
    U8(u8),
    /// `s`
    I16(i16),
    /// `u`
    U16(u16),
    /// `I`
    I32(i32),
    /// `i`
    U32(u32),
    /// `l`
    I64(i64),
    /// `L`, which RabbitMQ reads like `l`.
    LongLong(i64),
    /// `f`, which must be finite to be sent.
    F32(f32),
    /// `d`, which must be finite to be sent.
    F64(f64),
    /// `D`: the number of decimal places, and the digits.
    Decimal(u8, u32),
    /// `S`
    String(Text),
    /// `x`
    Bytes(Vec<u8>),
    /// `T`, in seconds since the Unix epoch.
    Timestamp(u64),
    /// `A`
    Array(Vec<Value>),
    /// `F`
    Table(Table),
    /// `V`
    Void,
}

impl Value {
    /// An integer of any width.
    pub fn as_i64(&self) -> Option<i64> {
        self.scalar()?.as_i64()
    }

    /// The contents of a string or byte array.
    pub fn as_bytes(&self) -> Option<&[u8]> {
        self.scalar()?.as_bytes()
    }

    /// The contents of a string or byte array, if they are UTF-8.
    pub fn as_str(&self) -> Option<&str> {
        self.scalar()?.as_str()
    }

    /// A boolean.
    pub fn as_bool(&self) -> Option<bool> {
        self.scalar()?.as_bool()
    }

    /// A nested table.
    pub fn as_table(&self) -> Option<&Table> {
        match self {
            Self::Table(table) => Some(table),
            _ => None,
        }
    }

    /// An array.
    pub fn as_array(&self) -> Option<&[Self]> {
        match self {
            Self::Array(values) => Some(values),
            _ => None,
        }
    }
}

/// The conversions of the variants that hold the same Rust type in `Value` and `ValueRef`.
macro_rules! conversions {
    ($($Plain:ident)+) => {
        impl Value {
            /// The borrowed form of anything but a table or an array.
            fn scalar(&self) -> Option<ValueRef<'_>> {
                Some(match *self {
                    $(Self::$Plain(value) => ValueRef::$Plain(value),)+
                    Self::Decimal(scale, digits) => ValueRef::Decimal(scale, digits),
                    Self::String(ref text) => ValueRef::String(text),
                    Self::Bytes(ref bytes) => ValueRef::Bytes(bytes),
                    Self::Void => ValueRef::Void,
                    Self::Array(_) | Self::Table(_) => return None,
                })
            }

            /// The owned form of `value`, with a table or an array left empty.
            pub(super) fn shallow(value: ValueRef<'_>) -> Self {
                match value {
                    $(ValueRef::$Plain(value) => Self::$Plain(value),)+
                    ValueRef::Decimal(scale, digits) => Self::Decimal(scale, digits),
                    ValueRef::String(text) => Self::String(text.into()),
                    ValueRef::Bytes(bytes) => Self::Bytes(bytes.into()),
                    ValueRef::Void => Self::Void,
                    ValueRef::Array(_) => Self::Array(Vec::new()),
                    ValueRef::Table(_) => Self::Table(Table::new()),
                }
            }
        }
    };
}

conversions!(Bool I8 U8 I16 U16 I32 U32 I64 LongLong F32 F64 Timestamp);

macro_rules! value_from {
    ($($Source:ty => $Variant:ident),+) => {$(
        impl From<$Source> for Value {
            fn from(value: $Source) -> Self {
                Self::$Variant(value.into())
            }
        }
    )+};
}

value_from! {
    bool => Bool, i8 => I8, u8 => U8, i16 => I16, u16 => U16, i32 => I32, u32 => U32, i64 => I64,
    f32 => F32, f64 => F64, &str => String, String => String, &String => String, Text => String,
    &[u8] => Bytes, Vec<u8> => Bytes, Vec<Value> => Array, Table => Table
}
