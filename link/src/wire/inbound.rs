//! The read buffer of one socket.
//!
//! Reads go into a block, and messages are handed out as views of it. A block with live views is
//! set aside, and used again once they are gone. Blocks stay initialised, so reuse costs nothing.

use alloc::collections::VecDeque;
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::fmt;
use core::ops::Range;

use super::{Generation, Stock, View};

/// All that an idle connection needs.
const MIN_BLOCK: usize = 4 << 10;
/// Makes the system call's own cost negligible, and still fits the processor's cache.
const MAX_BLOCK: usize = 256 << 10;
/// Once views keep this much alive, messages are copied out instead.
const MAX_PINNED: usize = 4 << 20;
/// This many small reads in a row halve the block size, and free the stock.
const SHRINK_AFTER: u32 = 64;
/// How many lent blocks one read checks, so that reads stay cheap when many are pinned.
const CHECKS_PER_READ: usize = 4;

type Block = Arc<Vec<u8>>;

/// Bytes from one socket that the client has yet to consume.
///
/// A driver reads into [`space`](Self::space) and reports it with [`filled`](Self::filled), or
/// uses [`push`](Self::push). The other methods are for the parser.
pub struct Inbound {
    generation: Generation,
    block: Block,
    start: usize,
    end: usize,
    /// The length of the incomplete frame at `start`, if the parser knows it.
    expected: usize,
    block_size: usize,
    small_reads: u32,
    /// Oldest first.
    lent: VecDeque<Block>,
    /// Where the search for a free block goes on while the oldest is still pinned.
    probe: usize,
    lent_bytes: usize,
    stock: Stock,
}

impl Inbound {
    pub(super) fn new(generation: Generation) -> Self {
        Self {
            generation,
            block: Block::default(),
            start: 0,
            end: 0,
            expected: 0,
            block_size: MIN_BLOCK,
            small_reads: 0,
            lent: VecDeque::new(),
            probe: 0,
            lent_bytes: 0,
            stock: Stock::default(),
        }
    }

    /// The socket that this buffer belongs to.
    #[inline]
    pub fn generation(&self) -> Generation {
        self.generation
    }

    /// Room to read into. It is never empty.
    ///
    /// The memory is on the heap, and is neither moved nor used until this buffer is next borrowed
    /// mutably or dropped. So a completion-based driver can lend it to the kernel.
    pub fn space(&mut self) -> &mut [u8] {
        let pending = self.end - self.start;
        let size = self.size_for(pending);
        if self.lent_bytes + self.block.len() > MAX_PINNED {
            self.reclaim();
        }
        if self.expected > self.block.len().max(MAX_BLOCK)
            && (MIN_BLOCK..self.expected).contains(&pending)
            && let Some(mut large) = self.stock.take(self.expected)
        {
            large.resize(self.expected, 0);
            self.move_to(Arc::new(large));
        } else if Arc::strong_count(&self.block) > 1
            || (self.block.len() > size && pending < MIN_BLOCK)
        {
            let spare = self.reclaim().filter(|block| block.len() == size);
            self.move_to(spare.unwrap_or_else(|| Arc::new(vec![0; size])));
        }
        // The block is ours alone by now, so this does not copy it.
        let block = Arc::make_mut(&mut self.block);
        let room = block.len() - self.end;
        if self.start > 0 && (pending <= room / 8 || room < block.len() / 2) {
            block.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, pending);
        }
        if block.len() < size && (size == self.block_size || self.end == block.len()) {
            block.reserve_exact(size - block.len());
            block.resize(size, 0);
        }
        &mut block[self.end..]
    }

    /// Notes that the first `count` bytes of [`space`](Self::space) were filled.
    pub fn filled(&mut self, count: usize) {
        self.end = self.end.saturating_add(count).min(self.block.len());
        if count >= self.block_size / 8 {
            self.small_reads = 0;
            if self.end == self.block.len() {
                self.block_size = (self.block_size * 2).min(MAX_BLOCK);
            }
        } else if self.small_reads == SHRINK_AFTER {
            self.small_reads = 0;
            self.block_size = (self.block_size / 2).max(MIN_BLOCK);
            self.stock = Stock::default();
        } else {
            self.small_reads += 1;
        }
    }

    /// Appends bytes that were read elsewhere.
    pub fn push(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let space = self.space();
            let (now, later) = bytes.split_at(space.len().min(bytes.len()));
            space[..now.len()].copy_from_slice(now);
            self.filled(now.len());
            bytes = later;
        }
    }

    /// The bytes not yet consumed.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.block[self.start..self.end]
    }

    /// The same, with buffers for a message that has to be copied together from them.
    pub fn bytes_and_stock(&mut self) -> (&[u8], &mut Stock) {
        (&self.block[self.start..self.end], &mut self.stock)
    }

    /// Drops the first `count` of [`bytes`](Self::bytes).
    #[inline]
    pub fn consume(&mut self, count: usize) {
        self.start = self.start.saturating_add(count).min(self.end);
        self.expected = 0;
    }

    /// Says that nothing can be consumed until there are `length` bytes. This only keeps the
    /// buffer from growing past them: it never grows ahead of what arrives.
    #[inline]
    pub fn expect(&mut self, length: usize) {
        self.expected = length;
    }

    /// `range` of [`bytes`](Self::bytes), to keep.
    ///
    /// # Panics
    /// If `range` is out of bounds.
    #[inline(always)]
    pub fn view(&self, range: Range<usize>) -> View {
        let bytes = &self.bytes()[range.clone()];
        let size = self.block.len();
        let may_pin = size <= MAX_BLOCK && self.lent_bytes + size <= MAX_PINNED;
        match u32::try_from(self.start + range.end) {
            Ok(end) if may_pin || bytes.len() >= size / 2 => View {
                block: Arc::clone(&self.block),
                start: end - bytes.len() as u32,
                end,
            },
            _ => View::copy_of(bytes),
        }
    }

    /// A block size with room beyond `pending` bytes.
    fn size_for(&self, pending: usize) -> usize {
        if pending < self.block_size {
            self.block_size
        } else if self.expected > pending {
            self.expected.min(pending * 2)
        } else {
            pending * 2
        }
    }

    /// Moves the pending bytes to a block that nobody else refers to.
    fn move_to(&mut self, block: Block) {
        let old = core::mem::replace(&mut self.block, block);
        let pending = &old[self.start..self.end];
        Arc::make_mut(&mut self.block)[..pending.len()].copy_from_slice(pending);
        (self.start, self.end) = (0, pending.len());
        // A block that is not listed as lent is kept alive only by a view that fills most of it.
        if old.len() > MAX_BLOCK {
            self.stock.keep(old);
        } else if self.lent_bytes + old.len() <= MAX_PINNED {
            self.lent_bytes += old.len();
            self.lent.push_back(old);
        }
    }

    /// Takes back a lent block whose views are gone.
    fn reclaim(&mut self) -> Option<Block> {
        let is_free = |block: &Block| Arc::strong_count(block) == 1;
        for _ in 0..self.lent.len().min(CHECKS_PER_READ) {
            self.probe %= self.lent.len();
            if let Some(index) = [0, self.probe]
                .into_iter()
                .find(|&at| is_free(&self.lent[at]))
            {
                let block = self.lent.remove(index)?;
                self.lent_bytes -= block.len();
                return Some(block);
            }
            self.probe += 1;
        }
        None
    }
}

impl fmt::Debug for Inbound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Inbound({} bytes)", self.end - self.start)
    }
}
