//! The words and numbers of a control line, read and written.

use alloc::vec::Vec;
use core::fmt;

use nom::{IResult, Parser};

/// The caller knows what it was parsing, so a failure carries nothing and costs nothing.
pub(super) type Parsed<'a, T> = IResult<&'a [u8], T, ()>;

/// A subscription id as this crate's client picks them. On the wire a sid is any token.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Sid(pub u64);

impl Sid {
    /// Reads a sid token, or gives `None` if it is not a decimal `u64`.
    #[inline]
    #[must_use]
    pub fn parse(token: &[u8]) -> Option<Self> {
        decimal(token).map(Self)
    }

    /// The sid as it is written on the wire.
    #[must_use]
    pub fn token(self) -> SidToken {
        let mut buffer = itoa::Buffer::new();
        let text = buffer.format(self.0).as_bytes();
        let mut digits = [0; MAX_DIGITS];
        digits[..text.len()].copy_from_slice(text);
        SidToken {
            digits,
            len: text.len(),
        }
    }
}

impl fmt::Display for Sid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The digits of a [`Sid`], on the stack. It dereferences to `[u8]`.
#[derive(Clone, Copy, Debug)]
pub struct SidToken {
    digits: [u8; MAX_DIGITS],
    len: usize,
}

impl core::ops::Deref for SidToken {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.digits[..self.len]
    }
}

/// The length of `u64::MAX` in decimal.
pub(super) const MAX_DIGITS: usize = 20;

/// [`after_verb`] as a parser to combine.
pub(super) fn verb<'a, const N: usize>(
    name: &'static [u8; N],
) -> impl Parser<&'a [u8], Output = (), Error = ()> {
    move |input| after_verb(name, input)
}

/// Recognises `name` in any letter case, when a blank or the end of the line follows it.
#[inline(always)]
pub(super) fn after_verb<'a, const N: usize>(name: &[u8; N], input: &'a [u8]) -> Parsed<'a, ()> {
    match input.split_first_chunk::<N>() {
        Some((word, rest))
            if (word == name || word.eq_ignore_ascii_case(name))
                && rest.first().is_none_or(|&byte| is_blank(byte)) =>
        {
            Ok((skip_blanks(rest), ()))
        }
        _ => Err(nom::Err::Error(())),
    }
}

/// Takes one argument and the blanks after it.
#[inline(always)]
pub(super) fn token(input: &[u8]) -> Parsed<'_, &[u8]> {
    let mut len = 0;
    while let Some(word) = input[len..].first_chunk() {
        let low = at_most_space(u64::from_le_bytes(*word));
        if low != 0 {
            len += low.trailing_zeros() as usize / 8;
            break;
        }
        len += 8;
    }
    while input.get(len).is_some_and(|&byte| !is_blank(byte)) {
        len += 1;
    }
    match input.split_at(len) {
        ([], _) => Err(nom::Err::Error(())),
        (token, [_, rest @ ..]) => Ok((skip_blanks(rest), token)),
        (token, rest) => Ok((rest, token)),
    }
}

/// Takes the rest of a line that has the form `[optional] required`.
#[inline(always)]
pub(super) fn last_one_or_two(input: &[u8]) -> Option<(Option<&[u8]>, &[u8])> {
    match token(input).ok()? {
        ([], only) => Some((None, only)),
        (rest, first) => match token(rest).ok()? {
            ([], second) => Some((Some(first), second)),
            _ => None,
        },
    }
}

#[inline(always)]
fn skip_blanks(mut input: &[u8]) -> &[u8] {
    while let [first, rest @ ..] = input
        && is_blank(*first)
    {
        input = rest;
    }
    input
}

/// What a server splits arguments on. Other control bytes can be part of a subject.
#[inline(always)]
fn is_blank(byte: u8) -> bool {
    byte <= b' ' && matches!(byte, b' ' | b'\t' | b'\r' | b'\n')
}

/// A word with `byte` in each of its eight places.
pub(super) const fn each(byte: u8) -> u64 {
    u64::from_ne_bytes([byte; 8])
}

/// Zero if no byte of `word` is a space or below; else its lowest set bit is in the first such byte.
#[inline(always)]
pub(super) fn at_most_space(word: u64) -> u64 {
    word.wrapping_sub(each(b' ' + 1)) & !word & each(0x80)
}

/// On short text, an inlined search by words beats a call to a vector routine.
#[inline(always)]
pub(super) fn find(needle: u8, haystack: &[u8]) -> Option<usize> {
    let mut at = 0;
    while let Some(word) = haystack[at..].first_chunk() {
        let zero_at_needle = u64::from_le_bytes(*word) ^ each(needle);
        let found = zero_at_needle.wrapping_sub(each(1)) & !zero_at_needle & each(0x80);
        if found != 0 {
            return Some(at + found.trailing_zeros() as usize / 8);
        }
        at += 8;
    }
    Some(at + haystack[at..].iter().position(|&byte| byte == needle)?)
}

/// Reads a whole token as a number: digits only, with no sign and no overflow.
#[inline(always)]
pub(super) fn decimal(token: &[u8]) -> Option<u64> {
    if token.is_empty() {
        return None;
    }
    token.iter().try_fold(0u64, |value, byte| {
        let digit = byte.wrapping_sub(b'0');
        if digit > 9 {
            return None;
        }
        value.checked_mul(10)?.checked_add(digit.into())
    })
}

/// Appends a space and `argument`, if there is one.
#[inline(always)]
pub(super) fn put_argument(out: &mut Vec<u8>, argument: Option<&[u8]>) {
    if let Some(argument) = argument {
        out.push(b' ');
        out.extend_from_slice(argument);
    }
}

/// Appends a space and `value`. Short numbers are copied at a fixed size, which saves a call.
#[inline(always)]
pub(super) fn put_number(out: &mut Vec<u8>, value: u64) {
    let digit = |place: u64| b'0' + (value / place % 10) as u8;
    match value {
        0..10 => out.extend_from_slice(&[b' ', digit(1)]),
        10..100 => out.extend_from_slice(&[b' ', digit(10), digit(1)]),
        100..1000 => out.extend_from_slice(&[b' ', digit(100), digit(10), digit(1)]),
        _ => put_argument(out, Some(itoa::Buffer::new().format(value).as_bytes())),
    }
}

/// How many bytes [`put_argument`] appends.
#[inline(always)]
pub(super) fn argument_len(argument: Option<&[u8]>) -> usize {
    argument.map_or(0, |argument| 1 + argument.len())
}

/// How many bytes [`put_number`] appends.
#[inline]
pub(super) fn number_len(value: u64) -> usize {
    2 + value.checked_ilog10().unwrap_or(0) as usize
}
