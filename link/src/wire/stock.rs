//! The buffers of large messages, for using again.

use alloc::collections::VecDeque;
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::View;

/// An allocator keeps smaller buffers at hand by itself.
const SMALLEST: usize = 64 << 10;
const MAX_BYTES: usize = 32 << 20;
const MAX_COUNT: usize = 32;

/// Buffers that have held a large message. A new one of that size would come straight from the
/// operating system, whose page faults cost more than receiving the message does.
#[derive(Debug, Default)]
pub struct Stock {
    /// Oldest first. Some may still be in the application's hands.
    blocks: VecDeque<Arc<Vec<u8>>>,
    bytes: usize,
}

impl Stock {
    /// A buffer with room for `size` bytes and at most twice that, if one is free. It has its old
    /// length and contents.
    pub fn take(&mut self, size: usize) -> Option<Vec<u8>> {
        let fits = |block: &Arc<Vec<u8>>| {
            (size..=size.saturating_mul(2)).contains(&block.capacity())
                && Arc::strong_count(block) == 1
        };
        let free = self.blocks.iter().enumerate().filter(|it| fits(it.1));
        let (index, _) = free.min_by_key(|it| it.1.capacity())?;
        let block = self.blocks.remove(index)?;
        self.bytes -= block.capacity();
        Arc::into_inner(block)
    }

    /// Makes a view of `bytes`, whose buffer comes back here once the view is gone.
    pub fn lend(&mut self, bytes: Vec<u8>) -> View {
        let view = View::from(bytes);
        self.keep(Arc::clone(&view.block));
        view
    }

    pub(super) fn keep(&mut self, block: Arc<Vec<u8>>) {
        if !(SMALLEST..=MAX_BYTES / 2).contains(&block.capacity()) {
            return;
        }
        self.bytes += block.capacity();
        self.blocks.push_back(block);
        while (self.bytes > MAX_BYTES || self.blocks.len() > MAX_COUNT)
            && let Some(oldest) = self.blocks.pop_front()
        {
            self.bytes -= oldest.capacity();
        }
    }
}
