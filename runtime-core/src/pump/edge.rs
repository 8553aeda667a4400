//! Remembering readiness, to save the system calls that could only fail.

use std::io::{self, ErrorKind, IoSlice, Read, Write};

use crate::Watch;

/// With epoll and kqueue a short read means drained, and more bytes make a new event. Other pollers
/// arm again only after a call has failed.
const SHORT_MEANS_DRAINED: bool = cfg!(any(
    target_os = "linux",
    target_os = "android",
    target_os = "freebsd",
    target_vendor = "apple",
));

/// A non-blocking TCP socket under an edge-triggered poller. From the moment that it is known to be
/// drained or full until the next event, it answers `WouldBlock` without a system call.
///
/// Noting readiness that is not there is harmless.
#[derive(Debug)]
pub struct EdgeTriggered<S> {
    socket: S,
    input: Input,
    writable: bool,
    watch: Watch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Input {
    Drained,
    Ready,
    /// The end of the stream may lie behind a short read, and no further event would announce it.
    Ending,
}

impl<S> EdgeTriggered<S> {
    /// Wraps a socket that may have had any event so far.
    pub fn new(socket: S) -> Self {
        Self {
            socket,
            input: Input::Ending,
            writable: true,
            watch: Watch::On,
        }
    }

    /// Notes an event that says there is something to read.
    pub fn note_readable(&mut self) {
        self.input = self.input.max(Input::Ready);
    }

    /// Notes an event that says there is room to write.
    pub fn note_writable(&mut self) {
        self.writable = true;
    }

    /// Notes an event that says either direction has closed or failed. The socket must be
    /// registered for these (`EPOLLRDHUP`), or an end that comes with the last bytes is missed.
    pub fn note_closed(&mut self) {
        (self.input, self.writable) = (Input::Ending, true);
    }

    /// The socket, for registering it. Never read or write it.
    pub fn get_mut(&mut self) -> &mut S {
        &mut self.socket
    }

    /// Notes whether events come for the socket. While none do, it is tried again after each
    /// `WouldBlock`.
    pub fn note_watch(&mut self, watch: Watch) {
        self.watch = watch;
        self.writable = true;
        self.input = match watch {
            Watch::On => Input::Ending,
            Watch::Off => Input::Ready,
        };
    }

    /// The socket itself.
    pub fn into_inner(self) -> S {
        self.socket
    }

    fn write_with(&mut self, write: impl FnOnce(&mut S) -> io::Result<usize>) -> io::Result<usize> {
        if !self.writable && self.watch == Watch::On {
            return Err(ErrorKind::WouldBlock.into());
        }
        write(&mut self.socket).inspect_err(|error| match error.kind() {
            ErrorKind::WouldBlock => self.writable = false,
            _ => self.note_closed(),
        })
    }
}

impl<S: Read> Read for EdgeTriggered<S> {
    fn read(&mut self, space: &mut [u8]) -> io::Result<usize> {
        if self.input == Input::Drained {
            if self.watch == Watch::Off {
                self.input = Input::Ready;
            }
            return Err(ErrorKind::WouldBlock.into());
        }
        let outcome = self.socket.read(space);
        let drained = match &outcome {
            Ok(count) => {
                SHORT_MEANS_DRAINED
                    && self.input == Input::Ready
                    && (1..space.len()).contains(count)
            }
            Err(error) => error.kind() == ErrorKind::WouldBlock && self.watch == Watch::On,
        };
        if drained {
            self.input = Input::Drained;
        }
        outcome
    }
}

impl<S: Write> Write for EdgeTriggered<S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.write_with(|socket| socket.write(bytes))?;
        self.writable = !SHORT_MEANS_DRAINED || count == bytes.len();
        Ok(count)
    }

    fn write_vectored(&mut self, pieces: &[IoSlice<'_>]) -> io::Result<usize> {
        let count = self.write_with(|socket| socket.write_vectored(pieces))?;
        // A stop between two pieces may be the socket's limit on pieces, and not a lack of room.
        let mut ends = pieces.iter().scan(0, |end, piece| {
            *end += piece.len();
            Some(*end)
        });
        self.writable = !SHORT_MEANS_DRAINED || ends.any(|end| end == count);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.socket.flush()
    }
}
