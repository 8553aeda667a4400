//! The loop of `consume-std` with a [`Pump`] around its socket, which adds TLS and WebSocket.

use std::fmt::Display;
use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use exuvia_bare_examples::{Clock, Driver, connect, seed};
use exuvia_runtime::link::{Action, Cause, Endpoint, Lifecycle, Wire, earliest};
use exuvia_runtime::{Pump, Tls};

use crate::Result;

/// The standard library cannot wait for room to write, so a full socket is tried this often.
const RETRY_WRITE: Duration = Duration::from_millis(5);

/// Drives a client of either protocol, with the TLS files that its URL names.
#[derive(Debug)]
pub struct Pumped<C> {
    client: C,
    clock: Clock,
    link: Option<(Pump<Socket>, Endpoint)>,
    ended: bool,
}

impl<C: Lifecycle<Event: Display>> Driver<C> for Pumped<C> {
    fn new(config: C::Config) -> Result<Self> {
        let (client, clock) = (C::new(config, seed()), Clock::start());
        let (link, ended) = (None, false);
        Ok(Self {
            client,
            clock,
            link,
            ended,
        })
    }

    fn client(&mut self) -> &mut C {
        &mut self.client
    }

    fn turn(&mut self) -> Result {
        let mut busy = false;
        self.client.handle_timeout(self.clock.now());
        if let Some((pump, _)) = &mut self.link {
            busy |= pump.read(&mut self.client, self.clock.now());
            busy |= pump.write(&mut self.client, self.clock.now());
        }
        while let Some(action) = self.client.poll_action() {
            self.act(action);
            busy = true;
        }
        if std::iter::from_fn(|| self.client.poll_ready()).count() == 0 && !busy {
            self.sleep()?;
        }
        Ok(())
    }

    fn has_ended(&self) -> bool {
        self.ended
    }
}

impl<C: Lifecycle> Pumped<C> {
    fn act(&mut self, action: Action) {
        let now = self.clock.now();
        match (action, &mut self.link) {
            (Action::Dial { endpoint, wire }, _) => {
                let generation = wire.generation();
                match dial(&endpoint, wire) {
                    Ok(pump) => {
                        self.link = Some((pump, endpoint));
                        self.client.handle_connected(self.clock.now(), generation);
                    }
                    Err(cause) => (self.client).handle_closed(self.clock.now(), generation, cause),
                }
            }
            (Action::StartTls(_), Some((pump, endpoint))) => {
                pump.start_tls(&mut self.client, now, Tls::default().session(endpoint));
            }
            (Action::Hangup(_), link) => {
                if let Some((pump, _)) = link.take() {
                    pump.hang_up(&mut self.client, now);
                }
            }
            (Action::Exit, _) => self.ended = true,
            (other, _) => other.decline(&mut self.client, now),
        }
    }

    /// Waits for input or a deadline. A real loop has its poller do this.
    fn sleep(&mut self) -> io::Result<()> {
        let own = self.link.as_ref().and_then(|(pump, _)| pump.poll_timeout());
        let mut wait = self
            .clock
            .until(earliest([own, self.client.poll_timeout()]));
        let socket = self.link.as_mut().map(|(pump, _)| &*pump.socket_mut());
        if socket.is_some_and(|socket| socket.full) {
            wait = wait.min(RETRY_WRITE);
        }
        match socket.filter(|_| self.client.wants_read() && !wait.is_zero()) {
            Some(Socket { stream, .. }) => {
                stream.set_nonblocking(false)?;
                stream.set_read_timeout(Some(wait))?;
                // The pump finds out for itself that the socket has ended.
                let _ = stream.peek(&mut [0]);
                stream.set_nonblocking(true)?;
            }
            None => std::thread::sleep(wait),
        }
        Ok(())
    }
}

fn dial(endpoint: &Endpoint, wire: Wire) -> std::result::Result<Pump<Socket>, Cause> {
    let (stream, full) = (connect(endpoint)?, false);
    stream.set_nonblocking(true).map_err(Cause::io)?;
    Pump::new(Socket { stream, full }, endpoint, wire)
}

/// A non-blocking socket that remembers whether its latest write had to wait.
struct Socket {
    stream: TcpStream,
    full: bool,
}

impl Read for Socket {
    fn read(&mut self, space: &mut [u8]) -> io::Result<usize> {
        self.stream.read(space)
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let result = self.stream.write(bytes);
        self.full = (result.as_ref()).is_err_and(|it| it.kind() == ErrorKind::WouldBlock);
        result
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
