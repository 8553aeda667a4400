//! The loop that every driver needs, without the sleeping.

mod dial;
mod network;

use std::future::ready;
use std::io::{Read, Write};
use std::task::{Context, Poll};
use std::{fmt, mem};

use dial::Dial;
use exuvia_link::{Action, Cause, Endpoint, Generation, Instant, Machine, Wire, earliest};
use network::offload;
pub use network::{Network, Task, Watch};

use crate::options::Provider;
use crate::{Access, Pump, TlsSession};

/// Carries out a client's actions on sockets of type `S`: name lookups, dialling, TLS, credentials
/// of type `T`, timers and the bytes in between. It never blocks.
///
/// A driver repeats [`receive`](Self::receive), [`advance`](Self::advance) and whatever the
/// resulting [`Turn`] says. The application may run between any two of these, but `advance` must
/// come between its calls and a sleep.
pub struct Engine<S, T> {
    access: Access<T>,
    link: Link<S>,
    credentials: Option<(Generation, Task<Result<T, String>>)>,
    input: Input,
    /// Set while the socket is not watched, to when it is next read.
    rest: Option<Instant>,
}

/// What a driver does after [`Engine::advance`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Turn {
    /// Let others run, then go on without waiting.
    Yield,
    /// Wait for the socket, the waker, the application or this deadline.
    Sleep(Option<Instant>),
    /// The client has ended.
    Exit,
}

enum Link<S> {
    Down,
    Dialing {
        dial: Dial<S>,
        endpoint: Endpoint,
        wire: Wire,
    },
    Up {
        pump: Pump<S>,
        endpoint: Endpoint,
        /// While the TLS files are read, the socket is left alone.
        tls: Option<Task<Result<TlsSession, Cause>>>,
    },
    Ended,
}

/// How the latest `receive` left the socket.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Input {
    Drained,
    More,
    Paused,
}

impl<S: Read + Write, T: Send + 'static> Engine<S, T> {
    /// An engine for a client that has not dialled yet.
    pub fn new(access: Access<T>) -> Self {
        Self {
            access,
            link: Link::Down,
            credentials: None,
            input: Input::Drained,
            rest: None,
        }
    }

    /// Reads at most one buffer, and hands it to the client.
    pub fn receive(&mut self, machine: &mut impl Machine, now: Instant) {
        let resting = self.rest.is_some_and(|until| now < until);
        self.input = match self.link.pump().filter(|_| !resting) {
            // Asked first: another thread may change it, but then that thread wakes the driver.
            Some(pump) => match (machine.wants_read(), pump.read(machine, now)) {
                (_, true) => Input::More,
                (true, false) => Input::Drained,
                (false, false) => Input::Paused,
            },
            None => Input::Drained,
        };
    }

    /// Does everything but reading. `cx` is woken when a lookup, a provider or the like has ended.
    pub fn advance(
        &mut self,
        machine: &mut impl Machine<Credentials = T>,
        network: &mut impl Network<Socket = S>,
        now: Instant,
        cx: &mut Context<'_>,
    ) -> Turn {
        let is_due = |deadline: Option<Instant>| deadline.is_some_and(|at| at <= now);
        // What has arrived counts first, so that a late turn does not make it a timeout.
        let mut busy = self.poll_link(machine, network, now, cx);
        busy |= self.poll_credentials(machine, now, cx);
        if is_due(machine.poll_timeout()) {
            machine.handle_timeout(now);
        }
        busy |= self.act(machine, network, now);
        if let Some(pump) = self.link.pump() {
            busy |= pump.write(machine, now);
            busy |= self.act(machine, network, now);
        }
        busy |= match self.input {
            Input::Drained => false,
            Input::More => true,
            Input::Paused => machine.wants_read(),
        };
        let own_deadline = match &self.link {
            Link::Ended => return Turn::Exit,
            Link::Down => None,
            Link::Dialing { dial, .. } => dial.poll_timeout(),
            Link::Up { pump, .. } => pump.poll_timeout(),
        };
        busy = busy || self.settle_rest(machine, network, now);
        match earliest([own_deadline, self.rest, machine.poll_timeout()]) {
            deadline if busy || is_due(deadline) => Turn::Yield,
            deadline => Turn::Sleep(deadline),
        }
    }

    /// The connected socket, for noting readiness. Never read or write it.
    pub fn socket_mut(&mut self) -> Option<&mut S> {
        match &mut self.link {
            Link::Up { pump, .. } => Some(pump.socket_mut()),
            _ => None,
        }
    }

    /// Whether it has a socket, has written everything, and waits for no provider or file.
    pub fn is_settled(&self) -> bool {
        matches!(&self.link, Link::Up { pump, tls: None, .. } if pump.has_written_all())
            && self.credentials.is_none()
    }

    /// Whether the client has exited.
    pub fn has_ended(&self) -> bool {
        matches!(self.link, Link::Ended)
    }

    /// Starts, prolongs or ends a rest before a sleep. Returns whether one has ended, after which
    /// the socket has to be tried.
    fn settle_rest(
        &mut self,
        machine: &impl Machine,
        network: &mut impl Network<Socket = S>,
        now: Instant,
    ) -> bool {
        let (Some(pump), was) = (self.link.pump(), self.rest) else {
            return false;
        };
        self.rest = (machine.poll_rest()).filter(|until| *until > now && pump.has_written_all());
        match (was, self.rest) {
            (None, Some(_)) if !network.set_watch(pump.socket_mut(), Watch::Off) => {
                self.rest = None;
            }
            (Some(_), None) => {
                network.set_watch(pump.socket_mut(), Watch::On);
                return true;
            }
            _ => {}
        }
        false
    }

    /// Starts every action, and returns whether there was any.
    fn act(
        &mut self,
        machine: &mut impl Machine,
        network: &mut impl Network<Socket = S>,
        now: Instant,
    ) -> bool {
        let mut any = false;
        while let Some(action) = machine.poll_action() {
            any = true;
            match action {
                Action::Dial { endpoint, wire } => {
                    let dial = Dial::start(network, &self.access, &endpoint);
                    self.link = Link::Dialing {
                        dial,
                        endpoint,
                        wire,
                    };
                }
                Action::StartTls(generation) => self.prepare_tls(machine, network, now, generation),
                Action::NeedCredentials {
                    generation,
                    challenge,
                } => self.credentials = Some((generation, self.fetch(network, challenge))),
                Action::Hangup(_) => {
                    (self.credentials, self.rest) = (None, None);
                    let link = mem::replace(&mut self.link, Link::Down);
                    if let Link::Up {
                        pump, tls: None, ..
                    } = link
                    {
                        pump.hang_up(machine, now);
                    }
                }
                Action::Exit => (self.link, self.credentials) = (Link::Ended, None),
            }
        }
        any
    }

    fn prepare_tls(
        &mut self,
        machine: &mut impl Machine,
        network: &mut impl Network,
        now: Instant,
        generation: Generation,
    ) {
        let Link::Up { endpoint, tls, .. } = &mut self.link else {
            let cause = Cause::Tls("there is no socket to start it on".into());
            return machine.handle_closed(now, generation, cause);
        };
        let (settings, endpoint) = (self.access.tls.clone(), endpoint.clone());
        let session = offload(network, move || {
            settings.unwrap_or_default().session(&endpoint)
        });
        *tls = Some(Box::pin(async {
            (session.await).map_err(|error| Cause::Tls(error.to_string()))?
        }));
    }

    fn fetch(&self, network: &mut impl Network, challenge: Vec<u8>) -> Task<Result<T, String>> {
        match self.access.clone().provider {
            Some(Provider::Async(provider)) => provider(challenge),
            Some(Provider::Blocking(provider)) => {
                let answer = offload(network, move || provider(challenge));
                Box::pin(async { answer.await.map_err(|error| error.to_string())? })
            }
            None => Box::pin(ready(Err("the options have no provider".into()))),
        }
    }

    /// Returns whether a dial or the preparation of TLS has ended.
    fn poll_link(
        &mut self,
        machine: &mut impl Machine,
        network: &mut impl Network<Socket = S>,
        now: Instant,
        cx: &mut Context<'_>,
    ) -> bool {
        if let Link::Dialing { dial, .. } = &mut self.link
            && let Poll::Ready(socket) = dial.poll(network, now, cx)
            && let Link::Dialing { endpoint, wire, .. } = mem::replace(&mut self.link, Link::Down)
        {
            let generation = wire.generation();
            match socket.and_then(|socket| Pump::new(socket, &endpoint, wire)) {
                Ok(mut pump) => {
                    if self.access.tls.is_some() {
                        pump.require_tls();
                    }
                    let tls = None;
                    self.link = Link::Up {
                        pump,
                        endpoint,
                        tls,
                    };
                    machine.handle_connected(now, generation);
                }
                Err(cause) => machine.handle_closed(now, generation, cause),
            }
            return true;
        }
        if let Link::Up { pump, tls, .. } = &mut self.link
            && let Some(preparing) = tls
            && let Poll::Ready(session) = preparing.as_mut().poll(cx)
        {
            *tls = None;
            pump.start_tls(machine, now, session);
            return true;
        }
        false
    }

    /// Returns whether credentials have arrived.
    fn poll_credentials(
        &mut self,
        machine: &mut impl Machine<Credentials = T>,
        now: Instant,
        cx: &mut Context<'_>,
    ) -> bool {
        if let Some((generation, answer)) = &mut self.credentials
            && let Poll::Ready(credentials) = answer.as_mut().poll(cx)
        {
            machine.handle_credentials(now, *generation, credentials);
            self.credentials = None;
            return true;
        }
        false
    }
}

impl<S> Link<S> {
    /// The pump, if it may run.
    fn pump(&mut self) -> Option<&mut Pump<S>> {
        match self {
            Self::Up {
                pump, tls: None, ..
            } => Some(pump),
            _ => None,
        }
    }
}

impl<S, T> fmt::Debug for Engine<S, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine").finish_non_exhaustive()
    }
}
