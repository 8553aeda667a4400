//! The primitive field types. [`Reader`] and [`Writer`] have one method for each, named after
//! it, so that the method and property tables can pick both by the same word.

use alloc::vec::Vec;

use nom::bytes::complete::take;
use nom::{IResult, Parser};

use super::table::TableRef;
use super::{DecodeError, EncodeError};

/// The borrowed Rust type of a wire type.
macro_rules! borrowed {
    (bit) => { bool };
    (octet) => { u8 };
    (short) => { u16 };
    (long) => { u32 };
    (longlong) => { u64 };
    (shortstr) => { &'a [u8] };
    (longstr) => { &'a [u8] };
    (secret) => { &'a [u8] };
    (table) => { $crate::codec::table::TableRef<'a> };
}
pub(super) use borrowed;

/// The only way for a primitive to fail is to run out of input, so nom's error carries nothing.
type Parsed<'a, T> = IResult<&'a [u8], T, ()>;

/// A field's name, for errors.
type Name = &'static str;

/// Reads consecutive fields.
#[derive(Clone, Debug)]
pub(super) struct Reader<'a> {
    input: &'a [u8],
    /// Neighbouring bits share an octet. This is that octet, and the mask of its next bit (0 when
    /// none is open). Once inlined, the mask is a constant.
    bits: (u8, u8),
}

impl<'a> Reader<'a> {
    #[inline]
    pub(super) fn new(input: &'a [u8]) -> Self {
        Self {
            input,
            bits: (0, 0),
        }
    }

    #[inline]
    pub(super) fn rest(&self) -> &'a [u8] {
        self.input
    }

    #[inline]
    pub(super) fn finish(self, name: Name) -> Result<(), DecodeError> {
        match self.input {
            [] => Ok(()),
            _ => Err(DecodeError::TrailingBytes(name)),
        }
    }

    #[inline]
    pub(super) fn bit(&mut self, name: Name) -> Result<bool, DecodeError> {
        let (octet, mask) = match self.bits {
            (_, 0) => (self.octet(name)?, 1),
            open => open,
        };
        self.bits = (octet, mask << 1);
        Ok(octet & mask != 0)
    }

    #[inline]
    pub(super) fn octet(&mut self, name: Name) -> Result<u8, DecodeError> {
        self.array(name).map(u8::from_be_bytes)
    }

    #[inline]
    pub(super) fn short(&mut self, name: Name) -> Result<u16, DecodeError> {
        self.array(name).map(u16::from_be_bytes)
    }

    #[inline]
    pub(super) fn long(&mut self, name: Name) -> Result<u32, DecodeError> {
        self.array(name).map(u32::from_be_bytes)
    }

    #[inline]
    pub(super) fn longlong(&mut self, name: Name) -> Result<u64, DecodeError> {
        self.array(name).map(u64::from_be_bytes)
    }

    #[inline]
    pub(super) fn shortstr(&mut self, name: Name) -> Result<&'a [u8], DecodeError> {
        let len = self.octet(name)?;
        self.advance(name, take(len).parse(self.input))
    }

    #[inline]
    pub(super) fn longstr(&mut self, name: Name) -> Result<&'a [u8], DecodeError> {
        let len = self.long(name)?;
        self.advance(name, take(len).parse(self.input))
    }

    #[inline]
    pub(super) fn secret(&mut self, name: Name) -> Result<&'a [u8], DecodeError> {
        self.longstr(name)
    }

    #[inline]
    pub(super) fn table(&mut self, name: Name) -> Result<TableRef<'a>, DecodeError> {
        self.longstr(name).map(TableRef::new)
    }

    /// nom's own parsers for numbers put them together a byte at a time.
    #[inline]
    fn array<const N: usize>(&mut self, name: Name) -> Result<[u8; N], DecodeError> {
        let parsed = (self.input.split_first_chunk()).map(|(bytes, rest)| (rest, *bytes));
        self.advance(name, parsed.ok_or(nom::Err::Error(())))
    }

    #[inline]
    fn advance<T>(&mut self, name: Name, parsed: Parsed<'a, T>) -> Result<T, DecodeError> {
        let (rest, value) = parsed.map_err(|_| DecodeError::Truncated(name))?;
        *self = Self::new(rest);
        Ok(value)
    }
}

type Written = Result<(), EncodeError>;

/// Appends consecutive fields.
pub(super) struct Writer<'o> {
    out: &'o mut Vec<u8>,
    /// The mask of the next free bit in the last octet, or 0.
    mask: u8,
}

/// Where a 32-bit length will go once what it measures has been written.
#[derive(Clone, Copy)]
pub(super) struct LengthSlot(usize);

impl Writer<'_> {
    /// Runs `write`, and takes back what it wrote if it fails.
    #[inline]
    pub(super) fn atomically(
        out: &mut Vec<u8>,
        write: impl FnOnce(&mut Writer<'_>) -> Written,
    ) -> Written {
        let start = out.len();
        write(&mut Writer { out, mask: 0 }).inspect_err(|_| out.truncate(start))
    }

    #[inline]
    pub(super) fn raw(&mut self, bytes: &[u8]) -> Written {
        self.mask = 0;
        self.out.extend_from_slice(bytes);
        Ok(())
    }

    #[inline]
    pub(super) fn open_length(&mut self) -> LengthSlot {
        self.mask = 0;
        self.out.extend_from_slice(&[0; 4]);
        LengthSlot(self.out.len())
    }

    #[inline]
    pub(super) fn close_length(&mut self, name: Name, LengthSlot(end): LengthSlot) -> Written {
        let len = length(name, self.out.len() - end, u32::MAX)?;
        self.out[end - 4..end].copy_from_slice(&len.to_be_bytes());
        Ok(())
    }

    #[inline]
    pub(super) fn bit(&mut self, _: Name, value: bool) -> Written {
        if self.mask == 0 {
            self.out.push(0);
            self.mask = 1;
        }
        if let (true, Some(octet)) = (value, self.out.last_mut()) {
            *octet |= self.mask;
        }
        self.mask <<= 1;
        Ok(())
    }

    #[inline]
    pub(super) fn octet(&mut self, _: Name, value: u8) -> Written {
        self.raw(&[value])
    }

    #[inline]
    pub(super) fn short(&mut self, _: Name, value: u16) -> Written {
        self.raw(&value.to_be_bytes())
    }

    #[inline]
    pub(super) fn long(&mut self, _: Name, value: u32) -> Written {
        self.raw(&value.to_be_bytes())
    }

    #[inline]
    pub(super) fn longlong(&mut self, _: Name, value: u64) -> Written {
        self.raw(&value.to_be_bytes())
    }

    #[inline]
    pub(super) fn shortstr(&mut self, name: Name, value: &[u8]) -> Written {
        self.octet(name, length(name, value.len(), u8::MAX)?)?;
        self.raw(value)
    }

    #[inline]
    pub(super) fn longstr(&mut self, name: Name, value: &[u8]) -> Written {
        self.long(name, length(name, value.len(), u32::MAX)?)?;
        self.raw(value)
    }

    #[inline]
    pub(super) fn secret(&mut self, name: Name, value: &[u8]) -> Written {
        self.longstr(name, value)
    }

    #[inline]
    pub(super) fn table(&mut self, name: Name, value: TableRef<'_>) -> Written {
        self.longstr(name, value.as_bytes())
    }
}

#[inline]
fn length<T: TryFrom<usize> + Into<u32>>(
    field: Name,
    len: usize,
    max: T,
) -> Result<T, EncodeError> {
    T::try_from(len).map_err(|_| EncodeError::TooLong {
        field,
        len,
        max: max.into(),
    })
}
