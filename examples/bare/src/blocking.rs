//! A whole driver on one blocking socket.

use std::fmt::Display;
use std::io::ErrorKind::{Interrupted, TimedOut, WouldBlock};
use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use exuvia_nats_proto::{Action, Cause, Endpoint, Lifecycle, Wire};

use crate::console::Result;
use crate::{Clock, Driver, seed};

/// Nothing else runs during a connect or a write, so each has a limit.
const CONNECT_LIMIT: Duration = Duration::from_secs(2);
const WRITE_LIMIT: Duration = Duration::from_millis(10);

/// Drives a client of either protocol.
#[derive(Debug)]
pub struct Blocking<C> {
    client: C,
    clock: Clock,
    /// A socket and its buffers end together, so no byte can reach the next one.
    link: Option<(TcpStream, Wire)>,
    ended: bool,
}

impl<C: Lifecycle<Event: Display>> Driver<C> for Blocking<C> {
    fn new(config: C::Config) -> Result<Self> {
        Ok(Self {
            client: C::new(config, seed()),
            clock: Clock::start(),
            link: None,
            ended: false,
        })
    }

    fn client(&mut self) -> &mut C {
        &mut self.client
    }

    fn turn(&mut self) -> Result {
        self.client.handle_timeout(self.clock.now());
        let mut busy = self.write();
        while let Some(action) = self.client.poll_action() {
            self.act(action);
            busy = true;
        }
        // The application tries all its operations after each turn, so it needs no tokens.
        while self.client.poll_ready().is_some() {
            busy = true;
        }
        let wait = match busy {
            true => Duration::ZERO,
            false => self.clock.until(self.client.poll_timeout()),
        };
        if self.link.is_some() && self.client.wants_read() {
            self.read(wait);
        } else {
            std::thread::sleep(wait);
        }
        Ok(())
    }

    fn has_ended(&self) -> bool {
        self.ended
    }
}

impl<C: Lifecycle> Blocking<C> {
    fn act(&mut self, action: Action) {
        match action {
            Action::Dial { endpoint, wire } => {
                let socket = endpoint.check_plain_tcp().and_then(|()| connect(&endpoint));
                let (now, generation) = (self.clock.now(), wire.generation());
                match socket {
                    Ok(socket) => {
                        self.link = Some((socket, wire));
                        self.client.handle_connected(now, generation);
                    }
                    Err(cause) => self.client.handle_closed(now, generation, cause),
                }
            }
            Action::Hangup(_) => self.link = None,
            Action::Exit => self.ended = true,
            other => other.decline(&mut self.client, self.clock.now()),
        }
    }

    /// Returns whether there was anything to write.
    fn write(&mut self) -> bool {
        let Some((socket, wire)) = &mut self.link else {
            return false;
        };
        let generation = wire.generation();
        (self.client).poll_transmit(self.clock.now(), &mut wire.outbound);
        let Some(piece) = wire.outbound.pieces().next() else {
            return false;
        };
        match socket.write(piece) {
            Ok(count) => wire.outbound.advance(count),
            Err(error) if matches!(error.kind(), WouldBlock | TimedOut | Interrupted) => {}
            Err(error) => {
                // The server's last words usually say why.
                while self.read(Duration::ZERO) {}
                (self.client).handle_closed(self.clock.now(), generation, Cause::io(error));
            }
        }
        true
    }

    /// Returns whether bytes came within `wait`.
    fn read(&mut self, wait: Duration) -> bool {
        let Some((socket, wire)) = &mut self.link else {
            return false;
        };
        let cause = match read_within(socket, wire.inbound.space(), wait) {
            Ok(0) => Cause::Eof,
            Ok(count) => {
                wire.inbound.filled(count);
                self.client.handle_read(self.clock.now(), &mut wire.inbound);
                return true;
            }
            Err(error) if matches!(error.kind(), WouldBlock | TimedOut | Interrupted) => {
                return false;
            }
            Err(error) => Cause::io(error),
        };
        (self.client).handle_closed(self.clock.now(), wire.generation(), cause);
        false
    }
}

fn read_within(socket: &mut TcpStream, space: &mut [u8], wait: Duration) -> io::Result<usize> {
    if wait.is_zero() {
        socket.set_nonblocking(true)?;
        let count = socket.read(space);
        socket.set_nonblocking(false).and(count)
    } else {
        socket.set_read_timeout(Some(wait))?;
        socket.read(space)
    }
}

/// Looks up `endpoint` and tries its addresses in turn.
pub fn connect(endpoint: &Endpoint) -> std::result::Result<TcpStream, Cause> {
    let addresses = (&*endpoint.host, endpoint.port).to_socket_addrs();
    let mut cause = Cause::Resolve("the name has no address".into());
    for address in addresses.map_err(|error| Cause::Resolve(error.to_string()))? {
        match TcpStream::connect_timeout(&address, CONNECT_LIMIT) {
            Ok(socket) => {
                socket.set_nodelay(true).map_err(Cause::io)?;
                (socket.set_write_timeout(Some(WRITE_LIMIT))).map_err(Cause::io)?;
                return Ok(socket);
            }
            Err(error) => cause = Cause::io(error),
        }
    }
    Err(cause)
}
