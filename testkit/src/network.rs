//! A broker and the links that lead to it, with their faults. It has no clock and no thread.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind, Read};
use std::time::Duration;

use exuvia_link::{Instant, earliest};

use crate::{Double, PeerId};

/// What a link holds in each direction before its writer has to wait, as socket buffers would.
const CAPACITY: usize = 256 << 10;

/// One direction of a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// What the client writes.
    ToBroker,
    /// What the client reads.
    ToClient,
}

#[derive(Debug)]
pub(crate) struct Network<B> {
    pub(crate) broker: B,
    pub(crate) now: Instant,
    pub(crate) capacity: usize,
    pub(crate) refusing: bool,
    /// How many bytes pass at a time, and the pause after them.
    pub(crate) dribble: Option<(usize, Duration)>,
    /// Those that are not cut.
    lines: BTreeMap<PeerId, Line>,
    /// For each direction, the bytes that may pass before a cut.
    fuses: [Option<usize>; 2],
    scratch: Vec<u8>,
}

#[derive(Debug, Default)]
struct Line {
    pipes: [Pipe; 2],
    silent: bool,
    /// The client has closed its end. The broker learns that after the last byte.
    abandoned: bool,
}

#[derive(Debug, Default)]
struct Pipe {
    bytes: VecDeque<u8>,
    paused_until: Instant,
}

impl<B: Double> Network<B> {
    pub(crate) fn new(broker: B) -> Self {
        Self {
            broker,
            now: Instant::ZERO,
            capacity: CAPACITY,
            refusing: false,
            dribble: None,
            lines: BTreeMap::new(),
            fuses: [None; 2],
            scratch: Vec::new(),
        }
    }

    pub(crate) fn dial(&mut self) -> io::Result<PeerId> {
        if self.refusing {
            return Err(ErrorKind::ConnectionRefused.into());
        }
        let peer = self.broker.accept(self.now);
        self.lines.insert(peer, Line::default());
        Ok(peer)
    }

    pub(crate) fn write(&mut self, peer: PeerId, bytes: &[u8]) -> io::Result<usize> {
        let line = self.lines.get_mut(&peer).ok_or(ErrorKind::BrokenPipe)?;
        let pipe = &mut line.pipes[Direction::ToBroker as usize].bytes;
        let count = bytes.len().min(self.capacity.saturating_sub(pipe.len()));
        if count == 0 && !bytes.is_empty() {
            return Err(ErrorKind::WouldBlock.into());
        }
        pipe.extend(&bytes[..count]);
        Ok(count)
    }

    pub(crate) fn read(&mut self, peer: PeerId, space: &mut [u8]) -> io::Result<usize> {
        if !self.is_readable(peer) {
            return Err(ErrorKind::WouldBlock.into());
        }
        let count = self.pass(peer, Direction::ToClient, space);
        self.blow_fuse(peer, Direction::ToClient);
        Ok(count)
    }

    /// Whether a read would give bytes or the end.
    pub(crate) fn is_readable(&self, peer: PeerId) -> bool {
        self.lines.get(&peer).is_none_or(|line| {
            let pipe = &line.pipes[Direction::ToClient as usize];
            match pipe.bytes.is_empty() {
                _ if line.silent => false,
                true => self.broker.has_hung_up(peer),
                false => pipe.paused_until <= self.now,
            }
        })
    }

    pub(crate) fn is_writable(&self, peer: PeerId) -> bool {
        let has_room =
            |line: &Line| line.pipes[Direction::ToBroker as usize].bytes.len() < self.capacity;
        self.lines.get(&peer).is_none_or(has_room)
    }

    pub(crate) fn close(&mut self, peer: PeerId) {
        if let Some(line) = self.lines.get_mut(&peer) {
            line.abandoned = true;
        }
    }

    /// Gives the broker its timers and up to `most` bytes of each link, and takes what it has to
    /// say. Returns whether anything happened.
    pub(crate) fn serve(&mut self, most: usize) -> bool {
        let mut busy = false;
        let mut from = PeerId(0);
        while let Some((&peer, _)) = self.lines.range(from..).next() {
            busy |= self.feed(peer, most);
            from = PeerId(peer.0 + 1);
        }
        if self.broker.poll_timeout().is_some_and(|at| at <= self.now) {
            self.broker.handle_timeout(self.now);
            busy = true;
        }
        for (&peer, line) in &mut self.lines {
            self.scratch.clear();
            self.broker.poll_transmit(self.now, peer, &mut self.scratch);
            if !line.abandoned {
                (line.pipes[Direction::ToClient as usize].bytes).extend(&self.scratch);
                busy |= !self.scratch.is_empty();
            }
        }
        busy
    }

    pub(crate) fn poll_timeout(&self) -> Option<Instant> {
        let pipes = self.lines.values().flat_map(|line| &line.pipes);
        let pauses = pipes.map(|pipe| pipe.paused_until);
        let pause = pauses.filter(|until| *until > self.now).min();
        earliest([pause, self.broker.poll_timeout()])
    }

    pub(crate) fn cut_all(&mut self) {
        while let Some((&peer, _)) = self.lines.first_key_value() {
            self.cut(peer);
        }
    }

    pub(crate) fn cut_after(&mut self, direction: Direction, bytes: usize) {
        self.fuses[direction as usize] = Some(bytes);
    }

    pub(crate) fn restart(&mut self) {
        self.lines.clear();
        self.broker.restart(self.now);
    }

    pub(crate) fn go_silent(&mut self) {
        self.lines.values_mut().for_each(|line| line.silent = true);
    }

    pub(crate) fn heal(&mut self) {
        (self.refusing, self.dribble, self.fuses) = (false, None, [None; 2]);
        for line in self.lines.values_mut() {
            line.silent = false;
            for pipe in &mut line.pipes {
                pipe.paused_until = Instant::ZERO;
            }
        }
    }

    fn cut(&mut self, peer: PeerId) {
        self.lines.remove(&peer);
        self.broker.handle_closed(self.now, peer);
    }

    fn feed(&mut self, peer: PeerId, most: usize) -> bool {
        let line = &self.lines[&peer];
        let pipe = &line.pipes[Direction::ToBroker as usize];
        if line.silent {
            return false;
        }
        // A broker that is not reading learns of a close when it next writes.
        let reads = self.broker.wants_read(peer);
        if line.abandoned && (pipe.bytes.is_empty() || !reads) {
            self.cut(peer);
            return true;
        }
        if !reads || pipe.bytes.is_empty() || pipe.paused_until > self.now {
            return false;
        }
        let mut bytes = std::mem::take(&mut self.scratch);
        bytes.resize(pipe.bytes.len().min(most), 0);
        let count = self.pass(peer, Direction::ToBroker, &mut bytes);
        self.broker.handle_read(self.now, peer, &bytes[..count]);
        self.scratch = bytes;
        self.blow_fuse(peer, Direction::ToBroker);
        true
    }

    /// Takes what the faults let through out of a pipe.
    fn pass(&mut self, peer: PeerId, direction: Direction, space: &mut [u8]) -> usize {
        let Some(line) = self.lines.get_mut(&peer) else {
            return 0;
        };
        let pipe = &mut line.pipes[direction as usize];
        let fuse = &mut self.fuses[direction as usize];
        let mut most = space.len().min(fuse.unwrap_or(usize::MAX));
        if let Some((bytes, pause)) = self.dribble {
            most = most.min(bytes);
            pipe.paused_until = self.now + pause;
        }
        let count = pipe.bytes.read(&mut space[..most]).unwrap_or(0);
        *fuse = fuse.map(|left| left - count);
        count
    }

    fn blow_fuse(&mut self, peer: PeerId, direction: Direction) {
        let fuse = &mut self.fuses[direction as usize];
        if self.lines.contains_key(&peer) && fuse.take_if(|left| *left == 0).is_some() {
            self.cut(peer);
        }
    }
}
