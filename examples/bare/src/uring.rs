//! A completion-based driver, with a read and a write in flight on the client's own buffers.
//!
//! The kernel may still use a socket's buffers after the client has hung up on it. So a socket and
//! its [`Wire`] stay until the last completion, and that completion goes to the client like any
//! other: the client knows the old generation, and ignores it.
#![allow(unsafe_code, reason = "the kernel is lent memory")]

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::net::{Shutdown, SocketAddr, ToSocketAddrs};
use std::os::fd::AsRawFd;
use std::time::Duration;
use std::{io, mem, vec};

use exuvia_nats_proto::{Action, Cause, Endpoint, Lifecycle, Wire};
use io_uring::types::{Fd, SubmitArgs, Timespec};
use io_uring::{IoUring, opcode, squeue};
use socket2::{SockAddr, Socket, Type};

use crate::console::Result;
use crate::{Clock, Driver, seed};

/// A turn submits at most three entries.
const ENTRIES: u32 = 8;

/// Drives a client of either protocol. Only the name lookup blocks.
pub struct Uring<C> {
    client: C,
    clock: Clock,
    ring: IoUring,
    /// The current link, and the old ones that have something in flight.
    links: BTreeMap<LinkId, Link>,
    latest: LinkId,
    ended: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct LinkId(u64);

struct Link {
    socket: Socket,
    wire: Wire,
    /// Boxed, so that it stays put for the kernel while the link moves.
    address: Box<SockAddr>,
    untried: vec::IntoIter<SocketAddr>,
    state: State,
    in_flight: [bool; Op::ALL.len()],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Connecting,
    Open,
    /// A write has failed. Reading goes on to the end, since the last words usually say why.
    Broken,
    HungUp,
}

#[derive(Clone, Copy, Debug)]
enum Op {
    Connect,
    Read,
    Write,
}

impl Op {
    const ALL: [Self; 3] = [Self::Connect, Self::Read, Self::Write];
}

impl<C: Lifecycle<Event: Display>> Driver<C> for Uring<C> {
    fn new(config: C::Config) -> Result<Self> {
        let refused = |error| format!("the kernel refuses io_uring: {error}");
        let ring = IoUring::new(ENTRIES).map_err(refused)?;
        if !ring.params().is_feature_ext_arg() {
            return Err("waiting on io_uring with a timeout needs Linux 5.11".into());
        }
        Ok(Self {
            client: C::new(config, seed()),
            clock: Clock::start(),
            ring,
            links: BTreeMap::new(),
            latest: LinkId(0),
            ended: false,
        })
    }

    fn client(&mut self) -> &mut C {
        &mut self.client
    }

    fn turn(&mut self) -> Result {
        self.client.handle_timeout(self.clock.now());
        self.start_operations()?;
        let mut busy = false;
        while let Some(action) = self.client.poll_action() {
            self.act(action)?;
            busy = true;
        }
        while self.client.poll_ready().is_some() {
            busy = true;
        }
        let wait = match busy {
            true => Duration::ZERO,
            false => self.clock.until(self.client.poll_timeout()),
        };
        for (id, op, result) in wait_for_completions(&mut self.ring, wait)? {
            self.complete(id, op, result);
        }
        (self.links).retain(|_, link| link.state != State::HungUp || link.is_lent());
        Ok(())
    }

    fn has_ended(&self) -> bool {
        self.ended
    }
}

impl<C: Lifecycle> Uring<C> {
    /// Starts whatever the current link needs and does not have in flight.
    fn start_operations(&mut self) -> io::Result<()> {
        let Some(link) = self.links.get_mut(&self.latest) else {
            return Ok(());
        };
        let fd = Fd(link.socket.as_raw_fd());
        let length = |bytes: &[u8]| u32::try_from(bytes.len()).unwrap_or(u32::MAX);
        for op in Op::ALL {
            let entry: squeue::Entry = match (op, link.state) {
                _ if link.in_flight[op as usize] => continue,
                (Op::Connect, State::Connecting) => {
                    opcode::Connect::new(fd, link.address.as_ptr().cast(), link.address.len())
                        .build()
                }
                (Op::Read, State::Open) if !self.client.wants_read() => continue,
                (Op::Read, State::Open | State::Broken) => {
                    let space = link.wire.inbound.space();
                    let length = length(space);
                    opcode::Recv::new(fd, space.as_mut_ptr(), length).build()
                }
                (Op::Write, State::Open) => {
                    (self.client).poll_transmit(self.clock.now(), &mut link.wire.outbound);
                    match link.wire.outbound.pieces().next() {
                        Some(piece) => opcode::Send::new(fd, piece.as_ptr(), length(piece)).build(),
                        None => continue,
                    }
                }
                _ => continue,
            };
            let entry = entry.user_data(self.latest.0 * Op::ALL.len() as u64 + op as u64);
            // SAFETY: the memory is on the heap and belongs to the link. While `in_flight` is set,
            // the link is not dropped, and nothing touches that buffer, the address or the socket.
            unsafe { self.ring.submission().push(&entry) }.map_err(io::Error::other)?;
            link.in_flight[op as usize] = true;
        }
        Ok(())
    }

    fn act(&mut self, action: Action) -> io::Result<()> {
        match action {
            Action::Dial { endpoint, wire } => {
                self.latest.0 += 1;
                let generation = wire.generation();
                match Link::new(&endpoint, wire) {
                    Ok(link) => drop(self.links.insert(self.latest, link)),
                    Err(cause) => (self.client).handle_closed(self.clock.now(), generation, cause),
                }
            }
            Action::Hangup(_) => {
                // A last frame may be among the entries that the kernel has not seen yet.
                self.ring.submit()?;
                self.links.values_mut().for_each(Link::hang_up);
            }
            Action::Exit => self.ended = true,
            other => other.decline(&mut self.client, self.clock.now()),
        }
        Ok(())
    }

    fn complete(&mut self, id: LinkId, op: Op, result: io::Result<usize>) {
        let Some(link) = self.links.get_mut(&id) else {
            return;
        };
        link.in_flight[op as usize] = false;
        let (now, generation) = (self.clock.now(), link.wire.generation());
        match (op, result) {
            (Op::Connect, _) if link.state == State::HungUp => {}
            (Op::Connect, Ok(_)) => {
                link.state = State::Open;
                self.client.handle_connected(now, generation);
            }
            (Op::Connect, Err(error)) => match next_socket(&mut link.untried, error) {
                Ok((socket, address)) => (link.socket, *link.address) = (socket, address),
                Err(error) => {
                    link.hang_up();
                    self.client.handle_closed(now, generation, Cause::io(error));
                }
            },
            (Op::Read, Ok(0)) => self.client.handle_closed(now, generation, Cause::Eof),
            (Op::Read, Ok(count)) => {
                link.wire.inbound.filled(count);
                self.client.handle_read(now, &mut link.wire.inbound);
            }
            (Op::Read, Err(error)) => self.client.handle_closed(now, generation, Cause::io(error)),
            (Op::Write, Ok(count)) => link.wire.outbound.advance(count),
            (Op::Write, Err(_)) if link.state == State::Open => link.state = State::Broken,
            (Op::Write, Err(_)) => {}
        }
    }
}

impl Link {
    fn new(endpoint: &Endpoint, wire: Wire) -> std::result::Result<Self, Cause> {
        endpoint.check_plain_tcp()?;
        let found = (&*endpoint.host, endpoint.port).to_socket_addrs();
        let mut untried = found.map_err(|error| Cause::Resolve(error.to_string()))?;
        let none = io::Error::other("the name has no address");
        let (socket, address) = next_socket(&mut untried, none).map_err(Cause::io)?;
        Ok(Self {
            socket,
            wire,
            address: Box::new(address),
            untried,
            state: State::Connecting,
            in_flight: Default::default(),
        })
    }

    /// Shutting the socket down completes whatever is in flight on it.
    fn hang_up(&mut self) {
        self.state = State::HungUp;
        // It fails only if the socket is down already.
        let _ = self.socket.shutdown(Shutdown::Both);
    }

    fn is_lent(&self) -> bool {
        self.in_flight.contains(&true)
    }
}

/// A socket for the next address that the system can make one for, or else the latest error.
fn next_socket(
    untried: &mut vec::IntoIter<SocketAddr>,
    mut latest: io::Error,
) -> io::Result<(Socket, SockAddr)> {
    for address in untried.map(SockAddr::from) {
        match Socket::new(address.domain(), Type::STREAM, None) {
            Ok(socket) => return socket.set_tcp_nodelay(true).map(|()| (socket, address)),
            Err(error) => latest = error,
        }
    }
    Err(latest)
}

/// Submits what is queued, and waits up to `wait` for a first completion.
fn wait_for_completions(
    ring: &mut IoUring,
    wait: Duration,
) -> io::Result<Vec<(LinkId, Op, io::Result<usize>)>> {
    let timeout = Timespec::from(wait);
    let arguments = SubmitArgs::new().timespec(&timeout);
    let wanted = usize::from(!wait.is_zero());
    if let Err(error) = ring.submitter().submit_with_args(wanted, &arguments)
        && !matches!(error.raw_os_error(), Some(libc::ETIME | libc::EINTR))
    {
        return Err(error);
    }
    let kinds = Op::ALL.len() as u64;
    let completions = ring.completion().map(|entry| {
        let (id, op) = (entry.user_data() / kinds, entry.user_data() % kinds);
        let failed = |_| io::Error::from_raw_os_error(-entry.result());
        let result = usize::try_from(entry.result()).map_err(failed);
        (LinkId(id), Op::ALL[op as usize], result)
    });
    Ok(completions.collect())
}

impl<C> Drop for Uring<C> {
    fn drop(&mut self) {
        let _ = self.ring.submit();
        self.links.values_mut().for_each(Link::hang_up);
        while self.links.values().any(Link::is_lent) {
            let completions = wait_for_completions(&mut self.ring, Duration::from_secs(1));
            let Some(completions) = completions.ok().filter(|it| !it.is_empty()) else {
                // The kernel may still write to these buffers, so they must never be freed.
                return mem::forget(mem::take(&mut self.links));
            };
            for (id, op, _) in completions {
                (self.links.entry(id)).and_modify(|link| link.in_flight[op as usize] = false);
            }
        }
    }
}

impl<C> fmt::Debug for Uring<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Uring").finish_non_exhaustive()
    }
}
