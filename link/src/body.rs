//! The body of a message to publish.

use alloc::string::String;
use alloc::vec::Vec;
use core::ops::Deref;

use bytes::Bytes;

/// A message body, made with `into()` from text or bytes, borrowed or owned.
///
/// A small or borrowed body is copied once. A large one that is owned, or is [`Bytes`], goes to
/// the socket without a copy.
#[derive(Clone, Debug)]
pub struct Body<'a>(Held<'a>);

#[derive(Clone, Debug)]
enum Held<'a> {
    Borrowed(&'a [u8]),
    BorrowedShared(&'a Bytes),
    Shared(Bytes),
}

impl Body<'_> {
    /// From this size on, a reference count and an extra piece to write cost less than a copy.
    const CHAIN_FROM: usize = 4096;

    /// The body as a reference to keep, if that is cheaper than copying it.
    #[inline]
    pub fn chained(&self) -> Option<Bytes> {
        self.chainable().cloned()
    }

    /// Its share of an [`Operation::weight`](crate::Operation::weight). A chained body counts for
    /// less: it fills no buffer, and the kernel takes it more cheaply in larger writes.
    #[inline]
    pub fn weight(&self) -> usize {
        self.chainable().map_or(self.len(), |it| it.len() / 16)
    }

    #[inline]
    fn chainable(&self) -> Option<&Bytes> {
        let bytes = match &self.0 {
            Held::Borrowed(_) => return None,
            Held::BorrowedShared(bytes) => *bytes,
            Held::Shared(bytes) => bytes,
        };
        (bytes.len() >= Self::CHAIN_FROM).then_some(bytes)
    }

    /// The body with nothing borrowed.
    pub fn into_bytes(self) -> Bytes {
        match self.0 {
            Held::Borrowed(bytes) => Bytes::copy_from_slice(bytes),
            Held::BorrowedShared(bytes) => bytes.clone(),
            Held::Shared(bytes) => bytes,
        }
    }
}

impl Default for Body<'_> {
    fn default() -> Self {
        Self(Held::Borrowed(&[]))
    }
}

impl Deref for Body<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            Held::Borrowed(bytes) => bytes,
            Held::BorrowedShared(bytes) => bytes,
            Held::Shared(bytes) => bytes,
        }
    }
}

impl PartialEq for Body<'_> {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl<'a, const N: usize> From<&'a [u8; N]> for Body<'a> {
    #[inline]
    fn from(bytes: &'a [u8; N]) -> Self {
        Self(Held::Borrowed(bytes))
    }
}

macro_rules! convert {
    ($($source:ty => |$value:ident| $held:expr,)*) => {$(
        impl<'a> From<$source> for Body<'a> {
            #[inline]
            fn from($value: $source) -> Self {
                Self($held)
            }
        }
    )*};
}

convert! {
    &'a [u8] => |bytes| Held::Borrowed(bytes),
    &'a Vec<u8> => |bytes| Held::Borrowed(bytes),
    &'a str => |text| Held::Borrowed(text.as_bytes()),
    &'a String => |text| Held::Borrowed(text.as_bytes()),
    &'a Bytes => |bytes| Held::BorrowedShared(bytes),
    Bytes => |bytes| Held::Shared(bytes),
    Vec<u8> => |bytes| Held::Shared(bytes.into()),
    String => |text| Held::Shared(text.into()),
}
