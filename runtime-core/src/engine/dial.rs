//! Connecting to every address of a name, in a staggered race.

use std::collections::VecDeque;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use exuvia_link::{Cause, Endpoint, Instant};

use super::network::{Network, Task, offload};
use crate::Access;

/// The head start of each address over the next, as RFC 8305 suggests.
const STAGGER: Duration = Duration::from_millis(250);
/// However many addresses there are, all start within this: half the default dial timeout.
const ALL_STARTED: Duration = Duration::from_secs(1);

pub(super) enum Dial<S> {
    Custom(Task<io::Result<S>>),
    Resolving(Task<io::Result<Vec<SocketAddr>>>),
    Racing(Race<S>),
}

pub(super) struct Race<S> {
    untried: VecDeque<SocketAddr>,
    running: Vec<(SocketAddr, Task<io::Result<S>>)>,
    failed: Vec<(SocketAddr, io::Error)>,
    stagger: Duration,
    next_start: Instant,
}

impl<S> Dial<S> {
    pub(super) fn start<T>(
        network: &mut impl Network<Socket = S>,
        access: &Access<T>,
        endpoint: &Endpoint,
    ) -> Self {
        let (host, port) = (endpoint.host.clone(), endpoint.port);
        if let Some(connecting) = network.custom_transport(endpoint) {
            Self::Custom(connecting)
        } else if let Ok(ip) = host.parse() {
            Self::Racing(Race::new(vec![SocketAddr::new(ip, port)]))
        } else if let Some(resolver) = &access.resolver {
            Self::Resolving(resolver(host, port))
        } else {
            let lookup = offload(network, move || (host, port).to_socket_addrs());
            Self::Resolving(Box::pin(async { Ok(lookup.await??.collect()) }))
        }
    }

    pub(super) fn poll(
        &mut self,
        network: &mut impl Network<Socket = S>,
        now: Instant,
        cx: &mut Context<'_>,
    ) -> Poll<Result<S, Cause>> {
        match self {
            Self::Custom(connecting) => {
                (connecting.as_mut().poll(cx)).map_err(|error| Cause::Io(error.to_string()))
            }
            Self::Resolving(lookup) => {
                let found = ready!(lookup.as_mut().poll(cx));
                let addresses = found.map_err(|error| Cause::Resolve(error.to_string()))?;
                *self = Self::Racing(Race::new(addresses));
                self.poll(network, now, cx)
            }
            Self::Racing(race) => race.poll(network, now, cx),
        }
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        match self {
            Self::Racing(race) if !race.untried.is_empty() => Some(race.next_start),
            _ => None,
        }
    }
}

impl<S> Race<S> {
    /// Alternates between IPv6 and IPv4, since one family is often dead as a whole.
    fn new(addresses: Vec<SocketAddr>) -> Self {
        let count = u32::try_from(addresses.len()).unwrap_or(u32::MAX);
        let mut seen = [0, 0];
        let rank = |address: SocketAddr| {
            let place = &mut seen[usize::from(address.is_ipv4())];
            *place += 1;
            (*place, address)
        };
        let mut ranked: Vec<(usize, _)> = addresses.into_iter().map(rank).collect();
        ranked.sort_by_key(|(place, _)| *place);
        Self {
            untried: ranked.into_iter().map(|(_, address)| address).collect(),
            running: Vec::new(),
            failed: Vec::new(),
            stagger: STAGGER.min(ALL_STARTED / count.max(1)),
            next_start: Instant::ZERO,
        }
    }

    fn poll(
        &mut self,
        network: &mut impl Network<Socket = S>,
        now: Instant,
        cx: &mut Context<'_>,
    ) -> Poll<Result<S, Cause>> {
        let mut index = 0;
        loop {
            while let Some((address, attempt)) = self.running.get_mut(index) {
                match attempt.as_mut().poll(cx) {
                    Poll::Pending => index += 1,
                    Poll::Ready(Ok(socket)) => return Poll::Ready(Ok(socket)),
                    Poll::Ready(Err(error)) => {
                        self.failed.push((*address, error));
                        drop(self.running.remove(index));
                        self.next_start = now;
                    }
                }
            }
            match self.untried.pop_front_if(|_| self.next_start <= now) {
                Some(address) => self.running.push((address, network.connect(address))),
                None if self.running.is_empty() => return Poll::Ready(Err(self.cause())),
                None => return Poll::Pending,
            }
            self.next_start = now + self.stagger;
        }
    }

    fn cause(&self) -> Cause {
        match &self.failed[..] {
            [] => Cause::Resolve("the name has no address".into()),
            [(_, error)] => Cause::Io(error.to_string()),
            all => {
                let each = all.iter().map(|(at, error)| format!("{error} at {at}"));
                Cause::Io(each.collect::<Vec<_>>().join(", "))
            }
        }
    }
}
