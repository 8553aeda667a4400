//! Received bytes that outlive the read.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;
use core::ops::{Deref, Range};

use bytes::Bytes;

/// A part of a read buffer, or a copy of one, under one reference count. At most 4 GiB.
#[derive(Clone)]
pub struct View {
    pub(super) block: Arc<Vec<u8>>,
    pub(super) start: u32,
    pub(super) end: u32,
}

impl View {
    #[inline(always)]
    pub(super) fn copy_of(bytes: &[u8]) -> Self {
        #[cold]
        #[inline(never)]
        fn copy(bytes: &[u8]) -> Arc<Vec<u8>> {
            Arc::new(bytes.to_vec())
        }
        Self {
            block: copy(bytes),
            start: 0,
            end: u32::try_from(bytes.len()).unwrap_or(u32::MAX),
        }
    }

    /// Its size.
    #[inline]
    pub fn len(&self) -> usize {
        (self.end - self.start) as usize
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// `range` of this view as [`Bytes`], without copying it.
    ///
    /// # Panics
    /// If `range` is out of bounds.
    pub fn to_bytes(&self, range: Range<usize>) -> Bytes {
        Bytes::from_owner(self.clone()).slice(range)
    }
}

impl From<Vec<u8>> for View {
    fn from(bytes: Vec<u8>) -> Self {
        Self {
            start: 0,
            end: u32::try_from(bytes.len()).unwrap_or(u32::MAX),
            block: Arc::new(bytes),
        }
    }
}

impl Deref for View {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.block[self.start as usize..self.end as usize]
    }
}

impl AsRef<[u8]> for View {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl fmt::Debug for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "View({} bytes)", self.len())
    }
}
