//! The driver's side of a shared client.

use std::sync::Arc;
use std::task::Waker;
use std::{fmt, mem};

use exuvia_link::{
    Action, Cause, Generation, Inbound, Instant, Lifecycle, Machine, Outbound, Token, earliest,
};

use super::{Lag, Shared};
use crate::Logger;

/// A client that the application reaches through handles, as a [`Machine`] for an adapter to drive.
///
/// Each call takes the lock and gives it back, so system calls and TLS run outside it. A turn of
/// the adapter's loop starts with [`listen`](Self::listen) and ends with [`wake`](Self::wake).
/// Dropping the driver ends the client, and fails whatever was waiting.
pub struct Driver<C: Lifecycle> {
    pub(super) shared: Arc<Shared<C>>,
    woken: Vec<Waker>,
    logger: Logger,
    pub(super) role: Role,
    /// What a guest has left for the client's own thread.
    action: Option<Box<Action>>,
    has_events: bool,
}

/// Whose thread takes the turns.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Own,
    /// A caller's. It may hold the application's locks, so it runs no provider and logs nothing.
    Guest,
}

impl<C: Lifecycle> Driver<C> {
    pub(super) fn new(shared: Arc<Shared<C>>) -> Self {
        Self {
            shared,
            woken: Vec::new(),
            logger: Logger::default(),
            role: Role::Own,
            action: None,
            has_events: false,
        }
    }

    pub(super) fn needs_own_thread(&self) -> bool {
        self.action.is_some() || self.has_events
    }

    /// Has `waker` woken by the next call of the application that gives the driver work.
    pub fn listen(&mut self, waker: &Waker) {
        let mut state = self.shared.lock();
        state.relay.flooded |= state.flow.is_flood();
        state.flow.start_turn();
        state.lag.resumed = false;
        match &mut state.driver {
            Some(driver) => driver.clone_from(waker),
            unset => *unset = Some(waker.clone()),
        }
    }

    /// Logs new events, and wakes every task and thread that can make progress. Returns whether it
    /// woke any.
    pub fn wake(&mut self) -> bool {
        let mut state = self.shared.lock();
        let mut events = Vec::new();
        let was_gathering = state.flow.gathering;
        state.flow.end_turn(&mut self.woken);
        let held = self.woken.len();
        while let Some(token) = state.client.poll_ready() {
            self.has_events |= token == Token::EVENTS;
            state.waiters.take(token, &mut self.woken);
        }
        if self.woken.len() > held {
            state.lag.woke();
        }
        if self.role == Role::Own && mem::take(&mut self.has_events) {
            events.extend(self.logger.collect(&mut state.client));
        }
        match was_gathering {
            true => Shared::unlock(state),
            false => drop(state),
        }
        events.iter().for_each(Logger::log);
        let any = !self.woken.is_empty();
        self.woken.drain(..).for_each(Waker::wake);
        any
    }
}

impl<C: Lifecycle> Machine for Driver<C> {
    type Event = C::Event;
    type Credentials = C::Credentials;

    fn handle_connected(&mut self, now: Instant, generation: Generation) {
        let mut state = self.shared.lock();
        state.lag = Lag::default();
        state.client.handle_connected(now, generation);
    }

    fn handle_read(&mut self, now: Instant, inbound: &mut Inbound) {
        let (mut state, arrived) = (self.shared.lock(), inbound.bytes().len());
        state.client.handle_read(now, inbound);
        state.lag.read(now, arrived - inbound.bytes().len());
    }

    fn handle_closed(&mut self, now: Instant, generation: Generation, cause: Cause) {
        let client = &mut self.shared.lock().client;
        client.handle_closed(now, generation, cause);
    }

    fn handle_credentials(
        &mut self,
        now: Instant,
        generation: Generation,
        credentials: Result<C::Credentials, String>,
    ) {
        let client = &mut self.shared.lock().client;
        client.handle_credentials(now, generation, credentials);
    }

    fn handle_timeout(&mut self, now: Instant) {
        let mut state = self.shared.lock();
        state.flow.handle_timeout(now);
        // What a pause has left in the socket counts first. The client's timers stay due.
        if !state.lag.end_pause() {
            state.client.handle_timeout(now);
        }
    }

    fn poll_action(&mut self) -> Option<Action> {
        if self.action.is_none() {
            self.action = self.shared.lock().client.poll_action().map(Box::new);
        }
        let action = self.action.take_if(|_| self.role == Role::Own);
        action.map(|action| *action)
    }

    fn poll_transmit(&mut self, now: Instant, outbound: &mut Outbound) {
        let mut state = self.shared.lock();
        state.client.poll_transmit(now, outbound);
        state.flow.transmitted(now, outbound.is_empty());
    }

    /// Always `None`: the tokens belong to the handles, and [`wake`](Self::wake) delivers them.
    fn poll_ready(&mut self) -> Option<Token> {
        None
    }

    fn poll_event(&mut self) -> Option<C::Event> {
        self.shared.lock().client.poll_event()
    }

    fn poll_timeout(&self) -> Option<Instant> {
        let state = self.shared.lock();
        let (write, read) = (state.flow.poll_timeout(), state.lag.pause());
        earliest([write, read, state.client.poll_timeout()])
    }

    fn wants_read(&self) -> bool {
        let state = self.shared.lock();
        state.lag.pause().is_none() && state.client.wants_read()
    }

    fn poll_rest(&self) -> Option<Instant> {
        self.shared.lock().client.poll_rest()
    }
}

impl<C: Lifecycle> Drop for Driver<C> {
    fn drop(&mut self) {
        let mut state = self.shared.lock();
        let waker = state.driver.take();
        state.client.abort();
        state.relay.end();
        state.flow.end();
        drop((state, waker));
        self.role = Role::Own;
        self.wake();
    }
}

impl<C: Lifecycle> fmt::Debug for Driver<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Driver").finish_non_exhaustive()
    }
}
