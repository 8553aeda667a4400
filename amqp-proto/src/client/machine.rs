//! The client as its driver sees it.

use alloc::string::String;
use alloc::vec::Vec;

use exuvia_link::parts::{EventLog, Pool, Ready, Supervisor, Timer, Timers};
use exuvia_link::{
    Action, Cause, EventCursor, Generation, Inbound, Instant, Lifecycle, Machine, Outbound, Stats,
    Step, Token, earliest,
};
use slotmap::SlotMap;

use super::prefetch::BrokerTraits;
use super::{Client, Due, Owner, Phase};
use crate::connection::{Connection, Incoming, News};
use crate::{Config, Credentials, Error, Event};

impl Machine for Client {
    type Event = Event;
    type Credentials = Credentials;

    fn handle_connected(&mut self, now: Instant, generation: Generation) {
        self.now = now;
        if !self.link.handle_connected(generation) {
            return;
        }
        if self.config.ask_for_credentials {
            self.link.need_credentials(Vec::new());
        } else {
            self.greet(None);
        }
    }

    fn handle_read(&mut self, now: Instant, inbound: &mut Inbound) {
        self.now = now;
        let (generation, arrived) = (inbound.generation(), inbound.bytes().len());
        if self.link.is_current(generation) && arrived > 0 {
            let result = self.read(inbound);
            self.stats.bytes_received += (arrived - inbound.bytes().len()) as u64;
            if let Err(cause) = result {
                self.lose(cause, None);
            }
            self.tidy();
        }
        if !self.link.is_current(generation) {
            inbound.consume(usize::MAX);
        }
    }

    fn handle_closed(&mut self, now: Instant, generation: Generation, cause: Cause) {
        self.now = now;
        if self.link.is_current(generation) {
            self.lose(cause, None);
            self.tidy();
        }
    }

    fn handle_credentials(
        &mut self,
        now: Instant,
        generation: Generation,
        credentials: Result<Credentials, String>,
    ) {
        self.now = now;
        if self.link.is_current(generation) && self.config.ask_for_credentials {
            self.use_credentials(credentials);
        }
    }

    fn handle_timeout(&mut self, now: Instant) {
        self.now = now;
        self.sleeps.handle_timeout(now, &mut self.ready);
        if let Some(cause) = self.link.handle_timeout(now) {
            self.lose(cause, None);
        }
        let listening = !core::mem::take(&mut self.resumed) && self.wants_read();
        if let Some(connection) = &mut self.connection {
            if !listening {
                connection.heard(now);
            }
            if let Err(cause) = connection.handle_timeout(now) {
                self.lose(cause, None);
            }
        }
        self.forward_sibling_secret();
        self.tidy();
        while let Some(due) = self.timers.pop(now) {
            self.run(due);
            self.tidy();
        }
    }

    fn poll_action(&mut self) -> Option<Action> {
        let action = self.link.poll_action()?;
        if matches!(action, Action::Hangup(_)) {
            self.farewell = None;
        }
        Some(action)
    }

    fn poll_transmit(&mut self, now: Instant, outbound: &mut Outbound) {
        self.now = now;
        self.advance_resizing_consumers();
        self.tidy();
        let (generation, before) = (outbound.generation(), outbound.len());
        if let Some((_, mut connection)) = self.farewell.take_if(|it| it.0 == generation) {
            connection.poll_transmit(now, outbound);
        } else if self.link.is_current(generation)
            && let Some(connection) = &mut self.connection
        {
            connection.poll_transmit(now, outbound);
            self.transmit_publishes(outbound);
            self.tick_publishers();
        }
        self.stats.bytes_sent += (outbound.len() - before) as u64;
    }

    #[inline]
    fn poll_ready(&mut self) -> Option<Token> {
        self.ready.pop()
    }

    fn poll_event(&mut self) -> Option<Event> {
        self.events.pop()
    }

    fn poll_timeout(&self) -> Option<Instant> {
        if self.link.has_ended() {
            return None;
        }
        if self.publishers.are_touched() || self.resumed {
            return Some(Instant::ZERO);
        }
        earliest([
            self.link.poll_timeout(),
            self.connection.as_ref().and_then(Connection::poll_timeout),
            self.timers.next(),
            self.sleeps.poll_timeout(),
        ])
    }

    #[inline]
    fn wants_read(&self) -> bool {
        self.full_consumers.is_empty() || !self.is_connected()
    }
}

impl Lifecycle for Client {
    type Config = Config;
    type Error = Error;

    fn new(config: Config, seed: u64) -> Self {
        let (first, others) = config.servers.clone();
        Self {
            link: Supervisor::new(Pool::new(first, others), config.reconnect.clone(), seed),
            config,
            connection: None,
            farewell: None,
            now: Instant::ZERO,
            phase: Phase::Running,
            blocked: None,
            topology: Default::default(),
            recovery: Default::default(),
            channel_limit: Default::default(),
            calls: SlotMap::with_key(),
            lanes: Default::default(),
            publishers: Default::default(),
            rpc: Default::default(),
            consumers: SlotMap::with_key(),
            resizing_consumers: Vec::new(),
            broker: BrokerTraits {
                allows_two_consumers: true,
                is_rabbitmq: false,
                is_rabbitmq_3: false,
            },
            failover: Default::default(),
            full_consumers: Vec::new(),
            resumed: false,
            abandoned: Default::default(),
            login: Default::default(),
            renewal: Timer::default(),
            timers: Timers::default(),
            sleeps: Default::default(),
            ready: Ready::default(),
            events: EventLog::default(),
            stats: Stats::default(),
        }
    }

    /// The two share their topology records and their secret.
    fn create_sibling(&self, config: Config, seed: u64) -> Self {
        Self {
            topology: self.topology.create_sibling(),
            login: self.login.create_sibling(),
            broker: self.broker,
            ..Self::new(config, seed)
        }
    }

    fn ask_for_credentials(config: &mut Config) {
        config.ask_for_credentials = true;
    }

    fn poll_connected(&mut self) -> Step<Result<(), Error>> {
        let step = self.link.poll_connected();
        step.map(|connected| connected.then_some(()).ok_or_else(|| self.refusal()))
    }

    fn next_event(&mut self, cursor: &mut EventCursor) -> Step<Option<Event>> {
        self.events.next(cursor)
    }

    #[inline]
    fn needs_driver(&self) -> bool {
        self.publishers.are_touched()
            || (self.connection.as_ref()).is_some_and(Connection::wants_transmit)
            || self.timers.next() == Some(Instant::ZERO)
            || self.sleeps.needs_driver()
            || !self.ready.is_empty()
            || self.link.has_action()
            || self.resumed
    }

    fn stats(&self) -> Stats {
        let mut stats = self.stats;
        stats.reconnects = self.link.reconnects();
        stats.buffered_out = self.publishers.bytes() as u64;
        let held = self.consumers.values().map(|it| it.bytes + it.loan.bytes());
        stats.buffered_in = held.sum::<usize>() as u64;
        stats
    }

    fn reconnect(&mut self) {
        if self.link.is_up() && self.is_running() {
            // The gates are shut with the driver's time, which this call does not have.
            self.timers
                .after(core::time::Duration::ZERO, Due::Reconnect);
        }
    }

    fn shut_down(&mut self) {
        self.start_closing();
    }

    fn abort(&mut self) {
        self.end(Some(Error::Closed));
    }
}

impl Client {
    fn read(&mut self, inbound: &mut Inbound) -> Result<(), Cause> {
        let unprompted =
            || Cause::Protocol("the server spoke first, which AMQP brokers do not".into());
        (self.connection.as_mut().ok_or_else(unprompted)?).heard(self.now);
        while let Some(connection) = &mut self.connection
            && let Some(incoming) = connection.poll_incoming(inbound)?
        {
            match incoming {
                Incoming::Channel(owner, news) => self.handle_news(owner, news, inbound)?,
                Incoming::Opened => self.opened(),
                Incoming::Blocked(reason) => self.set_blocked(Some(reason)),
                Incoming::Unblocked => self.set_blocked(None),
                Incoming::SecretUpdated => self.secret_updated(),
                Incoming::Closed(Some(error)) => self.lose(error.clone().into(), Some(error)),
                Incoming::Closed(None) => self.end(None),
            }
        }
        Ok(())
    }

    #[inline]
    fn handle_news(
        &mut self,
        owner: Owner,
        news: News,
        inbound: &mut Inbound,
    ) -> Result<(), Cause> {
        match (owner, news) {
            (Owner::Consumer(key), News::Delivery { life, tag, message }) => {
                return self.delivered(key, life, (tag, message), inbound);
            }
            (
                Owner::Publisher(id),
                News::Confirm {
                    sequence,
                    multiple,
                    acked,
                },
            ) => return self.confirmed(id, sequence, multiple, acked),
            (Owner::Publisher(id), News::Delivery { message, .. }) if self.rpc.is(id) => {
                self.replied(message);
            }
            (Owner::Publisher(id), News::Returned(message)) => self.returned(id, &message),
            (Owner::Lane(kind), News::Returned(message)) => self.returned_on_lane(kind, message),
            (Owner::Publisher(id), News::Flow) => self.refresh_gate(id),
            (Owner::Consumer(key), News::Cancelled) => self.cancelled_by_broker(key),
            (_, News::Reply(reply)) => return self.handle_reply(owner, reply),
            (_, News::Closed(error)) => self.channel_failed(owner, error.into()),
            (_, News::Flow) => {}
            (_, news) => {
                return Err(Cause::Protocol(alloc::format!(
                    "{news:?} on the wrong channel"
                )));
            }
        }
        Ok(())
    }

    fn run(&mut self, due: Due) {
        match due {
            Due::Lease(owner) => self.lease_due(owner),
            Due::Call(key) => self.call_due(key),
            Due::Publisher(id) => self.publisher_due(id),
            Due::Nacked(id, life) => self.nacked_due(id, life),
            Due::Consumer(key) => self.consumer_due(key),
            Due::Prefetch(key) => self.advance_consumer(key),
            Due::Cancel(life) => {
                (self.connection.iter_mut()).for_each(|open| open.allow_cancel(life))
            }
            Due::Restore(key) => self.restore(key),
            Due::Expiry(queue) => self.expire_queue(&queue),
            Due::ChannelLimit => self.lift_channel_limit(),
            Due::Requeue => self.requeue_abandoned(),
            Due::Renewal => self.renewal_due(),
            Due::Reconnect if self.link.is_up() => self.lose(Cause::Forced, None),
            Due::Reconnect => {}
            Due::Drained => self.advance_close(),
            Due::Close => self.close_due(),
        }
    }

    /// Gives the time to whatever was started without it, and moves a close along.
    #[inline]
    fn tidy(&mut self) {
        self.tick_publishers();
        if !self.is_running() {
            self.advance_close();
        }
        self.timers.tick(self.now);
    }
}
