//! A client on the program's own [`Poll`].

use std::fmt::Display;
use std::io::ErrorKind;
use std::sync::Arc;

use exuvia_bare_examples::Driver;
use exuvia_mio::link::Lifecycle;
use exuvia_mio::mio::{Events, Poll, Token, Waker};
use exuvia_mio::{Attached, Options};

use crate::Result;

const WAKER: Token = Token(0);
const BROKER: Token = Token(1);

/// An event loop with one client on it. A real one has other sockets on the same `Poll`.
#[derive(Debug)]
pub struct Polled<C: Lifecycle> {
    poll: Poll,
    events: Events,
    client: Attached<C>,
}

impl<C: Lifecycle<Credentials: Send, Event: Display>> Driver<C> for Polled<C> {
    fn new(config: C::Config) -> Result<Self> {
        let poll = Poll::new()?;
        let waker = Arc::new(Waker::new(poll.registry(), WAKER)?);
        Ok(Self {
            poll,
            events: Events::with_capacity(16),
            client: Attached::new(Options::from_config(config), BROKER, &waker)?,
        })
    }

    fn client(&mut self) -> &mut C {
        &mut self.client
    }

    fn turn(&mut self) -> Result {
        let timeout = self.client.before_poll(self.poll.registry());
        match self.poll.poll(&mut self.events, timeout) {
            Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error.into()),
            _ => self.client.after_poll(&self.events),
        }
        Ok(())
    }

    fn has_ended(&self) -> bool {
        self.client.has_ended()
    }
}
