//! Tables read in place. Nested values are skipped by their length, so nothing here recurses.

use core::fmt;

use crate::codec::DecodeError;
use crate::codec::text::Quoted;
use crate::codec::wire::Reader;

/// The encoded entries of a table, without the length before them. They are checked as they are read.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct TableRef<'a>(&'a [u8]);

impl<'a> TableRef<'a> {
    /// Wraps encoded entries.
    #[inline]
    pub const fn new(entries: &'a [u8]) -> Self {
        Self(entries)
    }

    /// The encoded entries.
    #[inline]
    pub const fn as_bytes(&self) -> &'a [u8] {
        self.0
    }

    /// Whether there are no entries.
    pub const fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The keys and values in wire order. A malformed entry gives an error and ends the iteration.
    pub fn iter(&self) -> Entries<'a> {
        Entries(self.0)
    }

    /// The first value under `name`, looking no further than the first malformed entry.
    pub fn get(&self, name: impl AsRef<[u8]>) -> Option<ValueRef<'a>> {
        self.iter()
            .flatten()
            .find(|(key, _)| *key == name.as_ref())
            .map(|(_, value)| value)
    }
}

/// Shows only the size, because the entries may be secret or nested without limit.
impl fmt::Debug for TableRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TableRef({} bytes)", self.0.len())
    }
}

/// The iterator of [`TableRef::iter`].
#[derive(Clone, Debug)]
pub struct Entries<'a>(&'a [u8]);

impl<'a> Iterator for Entries<'a> {
    type Item = Result<(&'a [u8], ValueRef<'a>), DecodeError>;

    fn next(&mut self) -> Option<Self::Item> {
        step(&mut self.0, |reader| {
            Ok((reader.shortstr("table key")?, ValueRef::read(reader)?))
        })
    }
}

/// The encoded values of an array, without the length before them.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct ArrayRef<'a>(&'a [u8]);

impl<'a> ArrayRef<'a> {
    /// The values in order. A malformed one gives an error and ends the iteration.
    pub fn iter(&self) -> Values<'a> {
        Values(self.0)
    }
}

impl fmt::Debug for ArrayRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ArrayRef").field(&Quoted(self.0)).finish()
    }
}

/// The iterator of [`ArrayRef::iter`].
#[derive(Clone, Debug)]
pub struct Values<'a>(&'a [u8]);

impl<'a> Iterator for Values<'a> {
    type Item = Result<ValueRef<'a>, DecodeError>;

    fn next(&mut self) -> Option<Self::Item> {
        step(&mut self.0, ValueRef::read)
    }
}

/// Reads one item from `input`, and leaves nothing of `input` after an error.
fn step<'a, T>(
    input: &mut &'a [u8],
    read: impl FnOnce(&mut Reader<'a>) -> Result<T, DecodeError>,
) -> Option<Result<T, DecodeError>> {
    if input.is_empty() {
        return None;
    }
    let mut reader = Reader::new(core::mem::take(input));
    Some(read(&mut reader).inspect(|_| *input = reader.rest()))
}

/// A value in an encoded table or array. Each variant is one type tag.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum ValueRef<'a> {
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
    /// `L`, the specification's tag for a signed 64-bit integer.
    LongLong(i64),
    /// `f`
    F32(f32),
    /// `d`
    F64(f64),
    /// `D`: the number of decimal places, and the digits.
    Decimal(u8, u32),
    /// `S`, which is not always UTF-8.
    String(&'a [u8]),
    /// `x`
    Bytes(&'a [u8]),
    /// `T`, in seconds since the Unix epoch.
    Timestamp(u64),
    /// `A`
    Array(ArrayRef<'a>),
    /// `F`
    Table(TableRef<'a>),
    /// `V`
    Void,
}

impl<'a> ValueRef<'a> {
    /// An integer of any width.
    pub fn as_i64(&self) -> Option<i64> {
        match *self {
            Self::I8(n) => Some(n.into()),
            Self::U8(n) => Some(n.into()),
            Self::I16(n) => Some(n.into()),
            Self::U16(n) => Some(n.into()),
            Self::I32(n) => Some(n.into()),
            Self::U32(n) => Some(n.into()),
            Self::I64(n) | Self::LongLong(n) => Some(n),
            _ => None,
        }
    }

    /// The contents of a string or byte array.
    pub fn as_bytes(&self) -> Option<&'a [u8]> {
        match *self {
            Self::String(bytes) | Self::Bytes(bytes) => Some(bytes),
            _ => None,
        }
    }

    /// The contents of a string or byte array, if they are UTF-8.
    pub fn as_str(&self) -> Option<&'a str> {
        str::from_utf8(self.as_bytes()?).ok()
    }

    /// A boolean.
    pub fn as_bool(&self) -> Option<bool> {
        match *self {
            Self::Bool(value) => Some(value),
            _ => None,
        }
    }

    /// A nested table.
    pub fn as_table(&self) -> Option<TableRef<'a>> {
        match *self {
            Self::Table(table) => Some(table),
            _ => None,
        }
    }

    /// An array.
    pub fn as_array(&self) -> Option<ArrayRef<'a>> {
        match *self {
            Self::Array(array) => Some(array),
            _ => None,
        }
    }

    fn read(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        const NAME: &str = "table value";
        Ok(match reader.octet(NAME)? {
            b't' => Self::Bool(reader.octet(NAME)? != 0),
            b'b' => Self::I8(reader.octet(NAME)?.cast_signed()),
            b'B' => Self::U8(reader.octet(NAME)?),
            b's' => Self::I16(reader.short(NAME)?.cast_signed()),
            b'u' => Self::U16(reader.short(NAME)?),
            b'I' => Self::I32(reader.long(NAME)?.cast_signed()),
            b'i' => Self::U32(reader.long(NAME)?),
            b'l' => Self::I64(reader.longlong(NAME)?.cast_signed()),
            b'L' => Self::LongLong(reader.longlong(NAME)?.cast_signed()),
            b'f' => Self::F32(f32::from_bits(reader.long(NAME)?)),
            b'd' => Self::F64(f64::from_bits(reader.longlong(NAME)?)),
            b'D' => Self::Decimal(reader.octet(NAME)?, reader.long(NAME)?),
            b'S' => Self::String(reader.longstr(NAME)?),
            b'x' => Self::Bytes(reader.longstr(NAME)?),
            b'T' => Self::Timestamp(reader.longlong(NAME)?),
            b'A' => Self::Array(ArrayRef(reader.longstr(NAME)?)),
            b'F' => Self::Table(reader.table(NAME)?),
            b'V' => Self::Void,
            other => return Err(DecodeError::UnknownFieldType(other)),
        })
    }
}
