//! The write buffer of one socket.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::ops::Range;
use core::{fmt, mem};

use bytes::Bytes;

use super::Generation;

/// Enough for an efficient write. Anything more stays in the client, where it is known to be
/// unsent and where keep-alives can pass it.
const HIGH_WATER: usize = 256 << 10;
/// What chained bodies may raise that to, on a socket that keeps taking it all in one write.
const HIGHEST_WATER: usize = 4 << 20;
/// How many written batches are kept for their memory.
const MAX_SPARES: usize = 8;
/// Behind this many waiting batches a new one is copied, so that a stalled socket holds few buffers.
const MAX_BATCHES: usize = 8;

/// Bytes on their way to one socket.
///
/// A driver writes [`pieces`](Self::pieces) and reports it with [`advance`](Self::advance). The
/// other methods are for the client.
pub struct Outbound {
    generation: Generation,
    batches: VecDeque<Batch>,
    /// How much of the first batch has been written.
    written: usize,
    /// The chained bodies of the first batch that are wholly written, which no write looks at again.
    passed: Passed,
    spares: Vec<Batch>,
    /// The most to hold, chained bodies included.
    limit: usize,
}

/// The first `count` chained bodies of a batch, which hold `len` bytes.
#[derive(Clone, Copy, Default)]
struct Passed {
    count: usize,
    len: usize,
}

impl Outbound {
    pub(super) fn new(generation: Generation) -> Self {
        Self {
            generation,
            batches: VecDeque::new(),
            written: 0,
            passed: Passed::default(),
            spares: Vec::new(),
            limit: HIGH_WATER,
        }
    }

    /// The socket that this buffer belongs to.
    #[inline]
    pub fn generation(&self) -> Generation {
        self.generation
    }

    /// How many bytes are left to write.
    #[inline]
    pub fn len(&self) -> usize {
        self.batches.iter().map(Batch::len).sum::<usize>() - self.written
    }

    /// Whether everything has been written.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The bytes left to write, in order. No piece is empty.
    ///
    /// They stay where they are until this buffer is next borrowed mutably or dropped. So a
    /// completion-based driver can lend them to the kernel, and transmit again at the completion.
    pub fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        let Passed { mut count, len } = self.passed;
        let plain = self.batches.front().map_or(0, |it| it.offset_after(count));
        let mut skip = self.written - plain - len;
        let batches = self.batches.iter();
        let pieces = batches.flat_map(move |batch| batch.pieces_after(mem::take(&mut count)));
        pieces.filter_map(move |piece| {
            let rest = &piece[skip.min(piece.len())..];
            skip -= piece.len() - rest.len();
            (!rest.is_empty()).then_some(rest)
        })
    }

    /// Notes that the first `count` bytes of [`pieces`](Self::pieces) were written.
    pub fn advance(&mut self, count: usize) {
        let waiting = self.len();
        self.written += count.min(waiting);
        let earned = if count < waiting {
            count
        } else {
            waiting.saturating_mul(2).max(self.limit / 2)
        };
        self.limit = earned.clamp(HIGH_WATER, HIGHEST_WATER);
        while let Some(mut batch) = self.batches.pop_front_if(|it| it.len() <= self.written) {
            self.written -= batch.len();
            self.passed = Passed::default();
            if self.spares.len() < MAX_SPARES && batch.bytes.capacity() <= 4 * HIGH_WATER {
                batch.clear();
                self.spares.push(batch);
            }
        }
        while let Some(batch) = self.batches.front()
            && let Some((at, body)) = batch.chained.get(self.passed.count)
            && at + self.passed.len + body.len() <= self.written
        {
            self.passed.count += 1;
            self.passed.len += body.len();
        }
    }

    /// Removes and returns the bytes left to write.
    pub fn take(&mut self) -> Vec<u8> {
        let bytes = self.pieces().collect::<Vec<_>>().concat();
        self.advance(bytes.len());
        bytes
    }

    /// How many more bytes the client should add. The last message may go past this.
    #[inline]
    pub fn room(&self) -> usize {
        let copied = self.batches.iter().map(|it| it.bytes.len()).sum::<usize>();
        let copied = copied.saturating_sub(self.written - self.passed.len);
        (HIGH_WATER.saturating_sub(copied)).min(self.limit.saturating_sub(self.len()))
    }

    /// The batch to add whole frames to.
    pub fn tail(&mut self) -> &mut Batch {
        // A batch that is partly written must be allowed to end, or it would grow for ever.
        if self.batches.len() <= usize::from(self.written > 0) {
            let spare = self.spares.pop().unwrap_or_default();
            self.batches.push_back(spare);
        }
        let last = self.batches.len() - 1;
        &mut self.batches[last]
    }

    /// Takes over the contents of `batch`, and leaves an empty one in its place. Nothing is copied
    /// while the socket keeps up.
    pub fn append(&mut self, batch: &mut Batch) {
        if batch.is_empty() {
            return;
        }
        if self.batches.len() >= MAX_BATCHES {
            return self.tail().absorb(batch);
        }
        let spare = self.spares.pop().unwrap_or_default();
        self.batches.push_back(mem::replace(batch, spare));
    }
}

impl fmt::Debug for Outbound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Outbound({} bytes)", self.len())
    }
}

/// Encoded bytes, with large bodies chained in between them rather than copied.
#[derive(Default)]
pub struct Batch {
    bytes: Vec<u8>,
    /// Each body, and the offset in `bytes` where it belongs.
    chained: Vec<(usize, Bytes)>,
    chained_len: usize,
}

impl Batch {
    /// The buffer to append to. Never shorten it to before a chained body.
    #[inline]
    pub fn bytes(&mut self) -> &mut Vec<u8> {
        &mut self.bytes
    }

    /// Appends `body` by reference.
    pub fn chain(&mut self, body: Bytes) {
        self.chained_len += body.len();
        self.chained.push((self.bytes.len(), body));
    }

    /// The size, chained bodies included.
    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len() + self.chained_len
    }

    /// The memory that it keeps when it is emptied.
    pub(crate) fn capacity(&self) -> usize {
        self.bytes.capacity()
    }

    /// Whether it holds nothing.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The contents in order. Pieces may be empty.
    pub fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        self.pieces_after(0)
    }

    /// A copy that lacks the bytes in `gaps`, which ascend. Chained bodies stay chained.
    pub(crate) fn without(&self, gaps: &[Range<usize>]) -> Self {
        let mut copy = Self::default();
        let (mut gaps, mut at) = (gaps.iter().peekable(), 0);
        for (index, piece) in self.pieces().enumerate() {
            let (start, end) = (at, at + piece.len());
            while at < end {
                while gaps.next_if(|gap| gap.end <= at).is_some() {}
                let gap = gaps.peek().map_or(end..end, |gap| Range::clone(gap));
                let kept = at - start..gap.start.clamp(at, end) - start;
                // Buffered and chained pieces take turns.
                match self.chained.get(index / 2).filter(|_| index % 2 == 1) {
                    Some((_, body)) if !kept.is_empty() => copy.chain(body.slice(kept)),
                    _ => copy.bytes.extend_from_slice(&piece[kept]),
                }
                at = gap.end.min(end);
            }
        }
        copy
    }

    /// Empties it, keeping its memory.
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.chained.clear();
        self.chained_len = 0;
    }

    /// The pieces that follow the first `count` chained bodies.
    fn pieces_after(&self, count: usize) -> impl Iterator<Item = &[u8]> {
        let mut from = self.offset_after(count);
        let last = self.offset_after(self.chained.len());
        let pairs = self.chained[count..].iter().flat_map(move |(at, body)| {
            [&self.bytes[mem::replace(&mut from, *at)..*at], &body[..]]
        });
        pairs.chain([&self.bytes[last..]])
    }

    /// Where `bytes` resumes after the first `count` chained bodies.
    fn offset_after(&self, count: usize) -> usize {
        self.chained[..count].last().map_or(0, |(at, _)| *at)
    }

    fn absorb(&mut self, other: &mut Self) {
        let base = self.bytes.len();
        let chained = other.chained.drain(..).map(|(at, body)| (base + at, body));
        self.chained.extend(chained);
        self.chained_len += mem::take(&mut other.chained_len);
        self.bytes.append(&mut other.bytes);
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Batch({} bytes)", self.len())
    }
}
