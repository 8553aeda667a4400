//! An engine on mock sockets, in virtual time.

use std::collections::VecDeque;
use std::future::{pending, ready};
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Waker};

use exuvia_runtime::link::{Instant, Lifecycle};
use exuvia_runtime::{Engine, Network, Options, Task, Turn};

use crate::raw::Raw;

/// The client's end of a mock socket. The test plays the server through [`Pipe::far`].
#[derive(Clone, Default)]
pub(crate) struct Pipe(Arc<Mutex<Far>>);

#[derive(Default)]
pub(crate) struct Far {
    pub(crate) to_client: VecDeque<u8>,
    pub(crate) from_client: Vec<u8>,
    pub(crate) ended: bool,
    pub(crate) broken: bool,
    /// How many more bytes the client may write, if that is limited.
    pub(crate) room: Option<usize>,
    pub(crate) reads: usize,
    pub(crate) writes: usize,
}

impl Pipe {
    pub(crate) fn far(&self) -> MutexGuard<'_, Far> {
        self.0.lock().unwrap()
    }

    pub(crate) fn say(&self, bytes: &[u8]) {
        self.far().to_client.extend(bytes);
    }

    pub(crate) fn hear(&self) -> Vec<u8> {
        std::mem::take(&mut self.far().from_client)
    }
}

impl Read for Pipe {
    fn read(&mut self, space: &mut [u8]) -> io::Result<usize> {
        let mut far = self.far();
        far.reads += 1;
        if far.to_client.is_empty() && !far.ended {
            return Err(ErrorKind::WouldBlock.into());
        }
        far.to_client.make_contiguous();
        far.to_client.read(space)
    }
}

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, pieces: &[IoSlice<'_>]) -> io::Result<usize> {
        let mut far = self.far();
        far.writes += 1;
        if far.broken {
            return Err(ErrorKind::BrokenPipe.into());
        }
        if far.room == Some(0) {
            return Err(ErrorKind::WouldBlock.into());
        }
        let before = far.from_client.len();
        let count = far.from_client.write_vectored(pieces)?;
        let count = count.min(far.room.unwrap_or(count));
        far.from_client.truncate(before + count);
        far.room = far.room.map(|room| room - count);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Connects at once, except to these two ports.
#[derive(Default)]
pub(crate) struct Pipes {
    pub(crate) dialled: Vec<SocketAddr>,
    pub(crate) latest: Pipe,
}

pub(crate) const SILENT: u16 = 1;
pub(crate) const REFUSING: u16 = 2;

impl Network for Pipes {
    type Socket = Pipe;

    fn connect(&mut self, address: SocketAddr) -> Task<io::Result<Pipe>> {
        self.dialled.push(address);
        self.latest = Pipe::default();
        match address.port() {
            SILENT => Box::pin(pending()),
            REFUSING => Box::pin(ready(Err(ErrorKind::ConnectionRefused.into()))),
            _ => Box::pin(ready(Ok(self.latest.clone()))),
        }
    }

    fn run_blocking(&mut self, job: Box<dyn FnOnce() + Send>) -> io::Result<()> {
        job();
        Ok(())
    }
}

pub(crate) struct Bench {
    pub(crate) client: Raw,
    pub(crate) network: Pipes,
    pub(crate) now: Instant,
    engine: Engine<Pipe, String>,
}

impl Bench {
    /// A client that has got as far as it can without a server.
    pub(crate) fn start(options: impl Into<Options<Raw>>) -> Self {
        let (config, access) = options.into().split().unwrap();
        let mut bench = Self {
            client: Raw::new(config, 0),
            network: Pipes::default(),
            now: Instant::ZERO,
            engine: Engine::new(access),
        };
        bench.settle();
        bench
    }

    pub(crate) fn pipe(&self) -> Pipe {
        self.network.latest.clone()
    }

    pub(crate) fn turn(&mut self) -> Turn {
        let mut cx = Context::from_waker(Waker::noop());
        self.engine.receive(&mut self.client, self.now);
        (self.engine).advance(&mut self.client, &mut self.network, self.now, &mut cx)
    }

    /// Turns until the driver would sleep, and returns its deadline.
    pub(crate) fn settle(&mut self) -> Option<Instant> {
        for _ in 0..10_000 {
            match self.turn() {
                Turn::Yield => {}
                Turn::Sleep(deadline) => return deadline,
                Turn::Exit => return None,
            }
        }
        panic!("the engine never sleeps");
    }

    /// Lets time pass until nothing more is due.
    pub(crate) fn run_out(&mut self) {
        while let Some(deadline) = self.settle() {
            self.now = deadline;
        }
    }

    #[track_caller]
    pub(crate) fn assert_lost(&mut self, words: &str) {
        self.settle();
        let cause = self.client.losses.first().expect("a loss").to_string();
        assert!(cause.contains(words), "{cause}");
    }
}

/// Bytes in which a shift or a gap shows.
pub(crate) fn pattern(length: usize) -> Vec<u8> {
    let mut bytes = Vec::from_iter(0..251).repeat(length.div_ceil(251));
    bytes.truncate(length);
    bytes
}
