//! Encoded frames that no socket has seen yet.
//!
//! Frames are written back to back into pieces, and a piece goes to a socket by swapping buffers.
//! Each frame keeps a tag, so that it can still be taken out whole until then.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::mem;

use crate::{Batch, Instant, Outbound};

/// A piece ends once it has this many bytes, which bounds the cost of taking one frame out.
const PIECE: usize = 64 << 10;
/// Enough emptied pieces for one turn of a driver: a few of copied frames, or many that each had
/// one chained body.
const MAX_SPARES: usize = 64;
const MAX_SPARE_BYTES: usize = 8 * PIECE;

/// The frames that wait for a socket, in order. Whatever is still here was certainly not sent.
#[derive(Debug)]
pub struct Outbox<T> {
    sealed: VecDeque<Piece<T>>,
    open: Piece<T>,
    spares: Vec<Piece<T>>,
    bytes: usize,
    count: usize,
    max_bytes: usize,
    max_count: usize,
    /// The size of the frames withdrawn since the last sweep.
    withdrawn: usize,
    unstamped: bool,
}

#[derive(Debug)]
struct Piece<T> {
    batch: Batch,
    frames: Vec<Frame<T>>,
    /// The earliest `since` among the frames.
    oldest: Instant,
}

#[derive(Debug)]
struct Frame<T> {
    len: usize,
    /// When it began to wait for a connection, or [`Instant::NEVER`].
    since: Instant,
    tag: T,
}

impl<T> Outbox<T> {
    /// An outbox that is full with `max_bytes` bytes or `max_count` frames.
    pub fn new(max_bytes: usize, max_count: usize) -> Self {
        Self {
            sealed: VecDeque::new(),
            open: Piece::default(),
            spares: Vec::new(),
            bytes: 0,
            count: 0,
            max_bytes: max_bytes.max(1),
            max_count: max_count.max(1),
            withdrawn: 0,
            unstamped: false,
        }
    }

    /// Whether another message may be added. That one may be of any size.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.bytes < self.max_bytes && self.count < self.max_count
    }

    /// Whether it holds no frame.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The size of all frames.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Adds the frame that `write` appends, whether or not there is room, and returns its size.
    #[inline(always)]
    pub fn push(&mut self, tag: T, write: impl FnOnce(&mut Batch)) -> usize {
        if self.open.batch.len() >= PIECE {
            self.seal();
        }
        let before = self.open.batch.len();
        write(&mut self.open.batch);
        let len = self.open.batch.len() - before;
        let since = Instant::NEVER;
        self.open.frames.push(Frame { len, since, tag });
        self.bytes += len;
        self.count += 1;
        self.unstamped = true;
        len
    }

    /// Hands whole pieces to `outbound` while that has room. `admit` sees each of their frames
    /// once and in order, and the ones that it refuses are dropped.
    pub fn transmit(&mut self, outbound: &mut Outbound, mut admit: impl FnMut(&T) -> bool) {
        while !self.is_empty() && outbound.room() > 0 {
            let piece = self.sealed.front_mut().unwrap_or(&mut self.open);
            self.bytes -= piece.batch.len();
            self.count -= piece.frames.len();
            piece.retain(
                #[inline(always)]
                |frame| admit(&frame.tag),
            );
            outbound.append(&mut piece.batch);
            piece.frames.clear();
            piece.oldest = Instant::NEVER;
            let emptied = self.sealed.pop_front();
            let kept: usize = self.spares.iter().map(|it| it.batch.capacity()).sum();
            if self.spares.len() < MAX_SPARES && kept < MAX_SPARE_BYTES {
                self.spares.extend(emptied);
            }
        }
    }

    /// Drops the frames that `keep` refuses.
    pub fn retain(&mut self, mut keep: impl FnMut(&T) -> bool) {
        self.withdrawn = 0;
        self.sweep(|_| true, |frame| keep(&frame.tag));
    }

    /// Notes that a frame of `len` bytes is no longer wanted. Once such frames make up half of the
    /// outbox it runs [`retain`](Self::retain), which keeps the cost of each constant.
    pub fn withdraw(&mut self, len: usize, keep: impl FnMut(&T) -> bool) {
        let record = size_of::<Frame<T>>();
        self.withdrawn += len + record;
        if self.withdrawn >= (self.bytes + self.count * record) / 2 {
            self.retain(keep);
        }
    }

    /// Whether frames were added since the last [`stamp`](Self::stamp).
    #[inline]
    pub fn needs_stamp(&self) -> bool {
        self.unstamped
    }

    /// Starts the wait of the frames that were not waiting yet. No wait ever starts again, so a
    /// connection that comes and goes does not prolong it.
    pub fn stamp(&mut self, now: Instant) {
        if !mem::take(&mut self.unstamped) {
            return;
        }
        for piece in self.sealed.iter_mut().chain([&mut self.open]).rev() {
            for frame in piece.frames.iter_mut().rev() {
                if frame.since != Instant::NEVER {
                    return;
                }
                frame.since = now;
                piece.oldest = piece.oldest.min(now);
            }
        }
    }

    /// When the longest wait began.
    pub fn waiting_since(&self) -> Option<Instant> {
        let pieces = self.sealed.iter().chain([&self.open]);
        let mut stamps = pieces.map(|piece| piece.oldest);
        stamps.find(|since| *since != Instant::NEVER)
    }

    /// Drops the frames that have waited since `cutoff` or longer, except those that `spare` picks.
    pub fn expire(&mut self, cutoff: Instant, mut spare: impl FnMut(&T) -> bool) {
        let keep = |frame: &mut Frame<T>| {
            frame.since > cutoff || {
                frame.since = Instant::NEVER;
                spare(&frame.tag)
            }
        };
        self.sweep(|piece| piece.oldest <= cutoff, keep);
    }

    fn sweep(
        &mut self,
        visit: impl Fn(&Piece<T>) -> bool,
        mut keep: impl FnMut(&mut Frame<T>) -> bool,
    ) {
        for piece in self.sealed.iter_mut().chain([&mut self.open]) {
            if visit(piece) {
                let (bytes, count) = (piece.batch.len(), piece.frames.len());
                piece.retain(&mut keep);
                let stamps = piece.frames.iter().map(|frame| frame.since);
                piece.oldest = stamps.min().unwrap_or(Instant::NEVER);
                self.bytes -= bytes - piece.batch.len();
                self.count -= count - piece.frames.len();
            }
        }
        self.sealed.retain(|piece| !piece.frames.is_empty());
    }

    #[cold]
    fn seal(&mut self) {
        let next = self.spares.pop().unwrap_or_default();
        self.sealed.push_back(mem::replace(&mut self.open, next));
    }
}

impl<T> Piece<T> {
    /// Copies nothing unless a frame is refused.
    #[inline]
    fn retain(&mut self, mut keep: impl FnMut(&mut Frame<T>) -> bool) {
        let Some(first) = self.frames.iter_mut().position(|frame| !keep(frame)) else {
            return;
        };
        let (mut refused, mut at, mut index) = (Vec::new(), 0, 0);
        self.frames.retain_mut(|frame| {
            let kept = index < first || (index > first && keep(frame));
            if !kept {
                refused.push(at..at + frame.len);
            }
            (at, index) = (at + frame.len, index + 1);
            kept
        });
        self.batch = self.batch.without(&refused);
        self.frames.shrink_to_fit();
    }
}

impl<T> Default for Piece<T> {
    fn default() -> Self {
        Self {
            batch: Batch::default(),
            frames: Vec::new(),
            oldest: Instant::NEVER,
        }
    }
}
