//! A client on the application's own `Poll`.

use std::collections::VecDeque;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Waker;
use std::time::Duration;

use exuvia_runtime::link::{Cause, Lifecycle, Token};
use exuvia_runtime::{Logger, Options, seed};
use mio::Registry;
use mio::event::Event;

use crate::reactor::Reactor;

/// A protocol's bare client, driven by your own [`mio::Poll`]. It dereferences to that client.
///
/// Each round of the loop has four steps: [`before_poll`](Self::before_poll), the poll,
/// [`after_poll`](Self::after_poll), and your own use of the client. Several clients can share a
/// `Poll` and its `Waker`: give each its own token, and poll with the shortest of their timeouts.
///
/// To close in good order, call [`Lifecycle::shut_down`] or [`Remote::close`] and go on until
/// [`has_ended`](Self::has_ended). Dropping it closes the socket at once.
pub struct Attached<C: Lifecycle> {
    client: C,
    reactor: Reactor<C::Credentials>,
    close: Arc<AtomicBool>,
    ready: VecDeque<Token>,
    /// How many at the front of `ready` the application has had its chance to see.
    offered: usize,
    logger: Logger,
}

impl<C: Lifecycle<Credentials: Send>> Attached<C> {
    /// Makes a client, which starts to connect at the first [`before_poll`](Self::before_poll).
    ///
    /// Its sockets are registered under `token`. `waker` must belong to the same `Poll`; name
    /// lookups, credentials providers and a [`Remote`] use it.
    pub fn new(
        options: impl Into<Options<C>>,
        token: mio::Token,
        waker: &Arc<mio::Waker>,
    ) -> Result<Self, C::Error> {
        let (config, access) = options.into().split()?;
        let seed = seed().map_err(|error| Cause::Io(error.to_string()))?;
        Ok(Self {
            client: C::new(config, seed),
            reactor: Reactor::new(access, token, Arc::clone(waker)),
            close: Arc::default(),
            ready: VecDeque::new(),
            offered: 0,
            logger: Logger::default(),
        })
    }

    /// Writes, dials and runs timers. Returns the timeout for the poll, which is zero if there is
    /// more to do, or news for the application.
    #[must_use = "the poll must not outlast this timeout"]
    pub fn before_poll(&mut self, registry: &Registry) -> Option<Duration> {
        if self.close.load(Ordering::Acquire) {
            self.close.store(false, Ordering::Relaxed);
            self.client.shut_down();
        }
        self.ready.drain(..std::mem::take(&mut self.offered));
        let (had_ended, now) = (self.has_ended(), self.reactor.now());
        let timeout = self.reactor.advance(&mut self.client, registry, now);
        self.collect_ready();
        if self.ready.is_empty() && self.has_ended() == had_ended {
            timeout
        } else {
            Some(Duration::ZERO)
        }
    }

    /// Reads at most one buffer. Call it after every poll, even one that brought no event. Events
    /// with other tokens are passed over.
    pub fn after_poll<'a>(&mut self, events: impl IntoIterator<Item = &'a Event>) {
        let now = self.reactor.now();
        self.reactor.receive(&mut self.client, events, now);
        self.collect_ready();
        self.offered = self.ready.len();
    }

    /// The next operation, consumer or publisher that can make progress in this round.
    ///
    /// A loop that simply tries all of its own in each round need not call this.
    pub fn poll_ready(&mut self) -> Option<Token> {
        self.offered = self.offered.saturating_sub(1);
        self.ready.pop_front().or_else(|| self.take_ready())
    }

    /// Whether the client has closed or given up, and has let go of its socket.
    pub fn has_ended(&self) -> bool {
        self.reactor.has_ended()
    }

    /// A way to close this client from another thread.
    pub fn remote(&self) -> Remote {
        Remote {
            close: Arc::clone(&self.close),
            waker: self.reactor.waker().clone(),
        }
    }

    fn collect_ready(&mut self) {
        while let Some(token) = self.take_ready() {
            self.ready.push_back(token);
        }
    }

    fn take_ready(&mut self) -> Option<Token> {
        let token = self.client.poll_ready()?;
        if token == Token::EVENTS {
            self.log_events();
        }
        Some(token)
    }
}

impl<C: Lifecycle> Attached<C> {
    fn log_events(&mut self) {
        let events = self.logger.collect(&mut self.client);
        events.iter().for_each(Logger::log);
    }
}

impl<C: Lifecycle> Drop for Attached<C> {
    fn drop(&mut self) {
        self.log_events();
    }
}

impl<C: Lifecycle> Deref for Attached<C> {
    type Target = C;

    #[inline]
    fn deref(&self) -> &C {
        &self.client
    }
}

impl<C: Lifecycle> DerefMut for Attached<C> {
    #[inline]
    fn deref_mut(&mut self) -> &mut C {
        &mut self.client
    }
}

impl<C: Lifecycle> fmt::Debug for Attached<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Attached").finish_non_exhaustive()
    }
}

/// Closes an [`Attached`] client from any thread. Dropping it does nothing.
#[derive(Clone, Debug)]
pub struct Remote {
    close: Arc<AtomicBool>,
    waker: Waker,
}

impl Remote {
    /// Wakes the loop, which then closes the client in good order. This returns at once, and is
    /// harmless if the client or the loop is gone.
    pub fn close(&self) {
        self.close.store(true, Ordering::Release);
        self.waker.wake_by_ref();
    }
}
