//! Getting a channel for an owner, and getting another when it fails.
//!
//! ```text
//! Down -> Setup -> Ready -> Down       a channel that was ready is replaced at once
//!   ^       |
//!   +--- Waiting                       one that fails in its setup, after a growing delay
//! ```

use alloc::vec::Vec;
use core::time::Duration;

use exuvia_link::Cause;
use exuvia_link::parts::Timer;

use super::{Client, Due, Owner};
use crate::connection::{ClosePlan, Life, Reply, Request};
use crate::{Error, Event, Invalid, Resource};

#[derive(Debug, Default)]
pub(super) struct Lease {
    state: State,
    timer: Timer,
    /// Setups that failed in a row.
    pub(super) failures: u32,
    /// Why the latest did.
    pub(super) refusal: Option<Error>,
    /// Whether an event has said that the owner is out of order.
    announced: bool,
}

#[derive(Clone, Copy, Debug, Default)]
enum State {
    #[default]
    Down,
    Waiting,
    Setup {
        life: Life,
        /// How many requests have been sent.
        sent: u8,
    },
    Ready(Life),
}

impl Lease {
    /// The channel, if it is set up.
    #[inline]
    pub(super) fn ready(&self) -> Option<Life> {
        match self.state {
            State::Ready(life) => Some(life),
            _ => None,
        }
    }

    /// The channel, set up or not.
    pub(super) fn life(&self) -> Option<Life> {
        match self.state {
            State::Setup { life, .. } | State::Ready(life) => Some(life),
            State::Down | State::Waiting => None,
        }
    }

    /// Whether this many requests of the setup have been sent, and the last awaits its reply.
    pub(super) fn is_at_step(&self, step: u8) -> bool {
        matches!(self.state, State::Setup { sent, .. } if sent == step)
    }

    pub(super) fn renew(&mut self, life: Life) {
        self.state = State::Ready(life);
    }
}

impl Client {
    /// Starts to open a channel for `owner`, unless it has one or is waiting to try again.
    pub(super) fn acquire(&mut self, owner: Owner) {
        let allowed = self.is_connected() || owner == Owner::Lane(super::LaneKind::Replay);
        if !allowed || !matches!(self.lease(owner).map(|it| it.state), Some(State::Down)) {
            return;
        }
        if let Owner::Consumer(key) = owner
            && self.delay_subscription(key)
        {
            return;
        }
        if let Some(max_count) = self.channel_limit.max_count
            && self.channel_count() >= max_count.into()
        {
            self.close_idle_lanes();
            return self.channel_failed(owner, Error::TooManyChannels(max_count));
        }
        let Some(connection) = self.connection.as_mut().filter(|it| it.is_open()) else {
            return;
        };
        match connection.open_channel(owner) {
            Some(life) => {
                let timeout = self.config.call_timeout;
                self.set_lease(owner, State::Setup { life, sent: 0 }, Some(timeout));
            }
            None => {
                let error = Error::TooManyChannels(connection.tuning().channel_max);
                self.channel_failed(owner, error);
            }
        }
    }

    /// Lets `owner` try for a channel after the delay for `failures` failures.
    pub(super) fn acquire_later(&mut self, owner: Owner, failures: u32) {
        let random = self.link.rng().u8(..);
        let delay = self.config.restore_backoff.jittered(failures, random);
        self.acquire_after(owner, delay);
    }

    pub(super) fn acquire_after(&mut self, owner: Owner, delay: Duration) {
        self.set_lease(owner, State::Waiting, Some(delay));
    }

    /// Takes `owner`'s channel from it, and closes that.
    pub(super) fn release(&mut self, owner: Owner) {
        let life = self.lease(owner).and_then(|lease| lease.life());
        if let Some((connection, life)) = self.connection.as_mut().zip(life) {
            connection.close_channel(life);
        }
        self.set_lease(owner, State::Down, None);
    }

    /// Takes `owner`'s channel from it, and closes that once its deliveries are settled.
    pub(super) fn retire(&mut self, owner: Owner, plan: ClosePlan, returned: Vec<u64>) {
        let life = self.lease(owner).and_then(|lease| lease.life());
        if let Some((connection, life)) = self.connection.as_mut().zip(life) {
            connection.retire_channel(life, plan, returned);
        }
        self.set_lease(owner, State::Down, None);
    }

    /// Forgets a channel that went with its connection.
    pub(super) fn forget_lease(&mut self, owner: Owner) {
        self.set_lease(owner, State::Down, None);
        if let Some(lease) = self.lease(owner) {
            (lease.failures, lease.refusal) = (0, None);
        }
    }

    pub(super) fn handle_reply(&mut self, owner: Owner, reply: Reply) -> Result<(), Cause> {
        match (self.lease(owner).map(|lease| lease.state), owner) {
            (Some(State::Setup { life, sent }), _) => self.continue_setup(owner, life, sent),
            (_, Owner::Lane(kind)) => return self.answered(kind, reply),
            (_, Owner::Consumer(key)) => self.consumer_answered(key),
            (_, Owner::Publisher(_)) => {}
        }
        Ok(())
    }

    /// Replaces a channel that died, timed out or could not be opened.
    pub(super) fn channel_failed(&mut self, owner: Owner, error: Error) {
        let Some(lease) = self.lease(owner) else {
            return;
        };
        let was_ready = lease.ready().is_some();
        if !was_ready {
            lease.failures = lease.failures.saturating_add(1);
            lease.refusal = Some(error.clone());
        }
        let failures = lease.failures;
        self.release(owner);
        if !was_ready {
            self.acquire_later(owner, failures);
        }
        match owner {
            Owner::Lane(kind) => return self.lane_failed(kind, error),
            Owner::Publisher(id) => self.publisher_failed(id, &error),
            Owner::Consumer(key) => self.consumer_failed(key, &error),
        }
        self.announce_trouble(owner, error, was_ready);
    }

    /// Tells the application about a publisher or consumer that is to carry on, and restarts it.
    pub(super) fn announce_trouble(&mut self, owner: Owner, error: Error, was_ready: bool) {
        let Some((resource, lease)) = self.resource(owner).zip(self.lease(owner)) else {
            return;
        };
        lease.announced = true;
        self.emit(match was_ready {
            true => Event::Interrupted { resource, error },
            false => Event::RestoreFailed {
                resource,
                error,
                retrying: true,
            },
        });
        self.acquire(owner);
    }

    pub(super) fn lease_due(&mut self, owner: Owner) {
        let after = self.config.call_timeout;
        match self.lease(owner).map(|lease| lease.state) {
            Some(State::Waiting) => {
                self.set_lease(owner, State::Down, None);
                match owner {
                    Owner::Lane(kind) => self.pump_lane(kind),
                    _ => self.acquire(owner),
                }
            }
            // The broker is not reading, so a new channel would fare no better.
            Some(state @ State::Setup { .. }) if self.is_blocked() => {
                self.set_lease(owner, state, Some(after));
            }
            Some(State::Setup { .. }) if self.is_successor(owner) => self.give_up_connection(),
            Some(State::Setup { .. }) => {
                self.channel_failed(owner, self.timeout("setting up a channel", after));
            }
            _ => {}
        }
    }

    fn continue_setup(&mut self, owner: Owner, life: Life, sent: u8) {
        let request = match owner {
            Owner::Lane(kind) => kind.setup(sent),
            Owner::Publisher(id) => self.publisher_setup(id, sent),
            Owner::Consumer(key) => self.consumer_setup(key, sent),
        };
        let Some(request) = request else {
            return self.set_up(owner, life);
        };
        if let Some(lease) = self.lease(owner) {
            let sent = sent + 1;
            lease.state = State::Setup { life, sent };
        }
        if let Err(invalid) = self.send(life, request) {
            self.channel_failed(owner, invalid.into());
        }
    }

    pub(super) fn send(
        &mut self,
        life: Life,
        request: Result<Request, Invalid>,
    ) -> Result<(), Invalid> {
        match &mut self.connection {
            Some(connection) => connection.call(life, &request?),
            None => Ok(()),
        }
    }

    fn set_up(&mut self, owner: Owner, life: Life) {
        self.set_lease(owner, State::Ready(life), None);
        let announced = self.lease(owner).is_some_and(|lease| {
            (lease.failures, lease.refusal) = (0, None);
            core::mem::take(&mut lease.announced)
        });
        if let Some(resource) = self.resource(owner).filter(|_| announced) {
            self.emit(Event::Restored(resource));
        }
        match owner {
            Owner::Lane(kind) => self.pump_lane(kind),
            Owner::Publisher(id) => self.refresh_gate(id),
            Owner::Consumer(key) => self.consumer_started(key),
        }
    }

    /// What to call `owner` in events, if it still wants a channel.
    fn resource(&self, owner: Owner) -> Option<Resource> {
        match owner {
            Owner::Lane(_) => None,
            Owner::Publisher(id) => self.publishers.get(id).map(|_| Resource::Publisher),
            Owner::Consumer(key) => {
                let consumer = self
                    .consumers
                    .get(key)
                    .filter(|slot| slot.needs_channel())?;
                let queue = self.topology.current_name(&consumer.spec.queue);
                Some(Resource::Consumer(queue))
            }
        }
    }

    fn set_lease(&mut self, owner: Owner, state: State, timeout: Option<Duration>) {
        let Some(old) = self.lease(owner).map(|lease| lease.timer) else {
            return;
        };
        if let Owner::Consumer(key) = owner {
            self.consumers[key].loan.recall();
        }
        self.timers.cancel(old);
        let timer = timeout.map(|span| self.timers.after(span, Due::Lease(owner)));
        if let Some(lease) = self.lease(owner) {
            (lease.state, lease.timer) = (state, timer.unwrap_or_default());
        }
    }

    fn lease(&mut self, owner: Owner) -> Option<&mut Lease> {
        match owner {
            Owner::Lane(kind) => Some(&mut self.lanes[kind].lease),
            Owner::Publisher(id) => self.publishers.get_mut(id).map(|it| &mut it.lease),
            Owner::Consumer(key) => self.consumers.get_mut(key).map(|it| &mut it.lease),
        }
    }
}
