//! The server's side of one case, with the driver running opposite.

use std::io::ErrorKind::{TimedOut, WouldBlock};
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::Script;
use super::probe::Record;

/// The error says what the driver did wrong.
pub(super) type Outcome<T = ()> = Result<T, String>;

pub(super) struct Stage {
    listener: TcpListener,
    /// The driver's current socket.
    pub(super) socket: TcpStream,
    script: Script,
    driver: JoinHandle<()>,
    patience: Duration,
}

impl Stage {
    /// Starts the driver, and waits for its greeting.
    pub(super) fn open(
        patience: Duration,
        drive: impl FnOnce(Script) + Send + 'static,
    ) -> Outcome<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).map_err(own_fault)?;
        listener.set_nonblocking(true).map_err(own_fault)?;
        let script = Script {
            port: listener.local_addr().map_err(own_fault)?.port(),
            record: Default::default(),
        };
        let copy = script.clone();
        let driver = thread::spawn(|| drive(copy));
        let socket = accept(&listener, patience).inspect_err(|_| script.record().over = true)?;
        let mut stage = Self {
            listener,
            socket,
            script,
            driver,
            patience,
        };
        stage.expect(b"hello\n", "the first bytes")?;
        Ok(stage)
    }

    /// Waits for the driver's next socket, and returns the previous one.
    pub(super) fn next_socket(&mut self) -> Outcome<TcpStream> {
        let next = accept(&self.listener, self.patience)?;
        let old = std::mem::replace(&mut self.socket, next);
        self.expect(b"hello\n", "the first bytes on a new socket")?;
        Ok(old)
    }

    pub(super) fn send(&mut self, text: &str) -> Outcome {
        let sent = self.socket.write_all(text.as_bytes());
        sent.map_err(|error| format!("the driver dropped its socket: {error}"))
    }

    pub(super) fn expect(&mut self, bytes: &[u8], what: &str) -> Outcome {
        let mut got = vec![0; bytes.len()];
        match self.socket.read_exact(&mut got) {
            Ok(()) if got == bytes => Ok(()),
            Ok(()) => Err(format!("{what}: bytes were lost, repeated or mixed")),
            Err(error) => Err(format!("{what} did not arrive: {error}")),
        }
    }

    /// Checks that the socket works both ways, and that it is the probe's dial number `dials`.
    pub(super) fn expect_working(&mut self, dials: usize) -> Outcome {
        self.send("echo working\n")?;
        self.expect(b"working\n", "an answer")?;
        match self.record(|it| it.dials) {
            count if count == dials => Ok(()),
            count => Err(format!("{count} sockets were needed instead of {dials}")),
        }
    }

    pub(super) fn expect_note(&self, text: &str, what: &str) -> Outcome {
        let noted = || self.record(|it| it.notes.iter().any(|note| note == text).then_some(()));
        wait(self.patience, what, noted)
    }

    /// Has the probe write until the socket takes no more.
    pub(super) fn fill_socket(&mut self) -> Outcome {
        self.send("flood\n")?;
        let mut before = 0;
        wait(self.patience, "a write that has to wait", || {
            thread::sleep(Duration::from_millis(100));
            let now = self.record(|it| it.flooded_blocks);
            (now > 0 && now == std::mem::replace(&mut before, now)).then_some(())
        })
    }

    /// Closes the socket, which resets it if there is unread input.
    pub(super) fn reset(&mut self) -> Outcome {
        let (spare, _) = idle_connection()?;
        self.socket = spare;
        Ok(())
    }

    pub(super) fn record<T>(&self, read: impl FnOnce(&Record) -> T) -> T {
        read(&self.script.record())
    }

    pub(super) fn breach(&self) -> Option<String> {
        self.record(|it| it.breach.clone())
    }

    /// Has the probe exit. The driver must close the socket and return.
    pub(super) fn close(&mut self) -> Outcome {
        self.send("exit\n")?;
        let returned = || self.driver.is_finished().then_some(());
        wait(self.patience, "the driver's return after `Exit`", returned)?;
        expect_end(&self.socket)
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        self.script.record().over = true;
    }
}

/// Reads until the driver has closed `socket`.
pub(super) fn expect_end(mut socket: &TcpStream) -> Outcome {
    match io::copy(&mut socket, &mut io::sink()) {
        Err(error) if matches!(error.kind(), WouldBlock | TimedOut) => {
            Err("the socket stayed open after `Hangup`".into())
        }
        _ => Ok(()),
    }
}

/// The near end of a connection to a listener of our own, and that listener.
pub(super) fn idle_connection() -> Outcome<(TcpStream, TcpListener)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).map_err(own_fault)?;
    let near = listener.local_addr().and_then(TcpStream::connect);
    Ok((near.map_err(own_fault)?, listener))
}

pub(super) fn own_fault(error: io::Error) -> String {
    format!("the check's own socket failed: {error}")
}

fn accept(listener: &TcpListener, patience: Duration) -> Outcome<TcpStream> {
    let (socket, _) = wait(patience, "a dial", || listener.accept().ok())?;
    (socket.set_nonblocking(false))
        .and_then(|()| socket.set_nodelay(true))
        .and_then(|()| socket.set_read_timeout(Some(patience)))
        .and_then(|()| socket.set_write_timeout(Some(patience)))
        .map_err(own_fault)?;
    Ok(socket)
}

fn wait<T>(patience: Duration, what: &str, mut attempt: impl FnMut() -> Option<T>) -> Outcome<T> {
    let started = Instant::now();
    loop {
        match attempt() {
            Some(value) => return Ok(value),
            None if started.elapsed() > patience => {
                return Err(format!("waited {patience:?} for {what}"));
            }
            None => thread::sleep(Duration::from_millis(2)),
        }
    }
}
