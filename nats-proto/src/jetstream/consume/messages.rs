//! Opening a consumer, and reading from it.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::string::String;
use core::mem;
use core::time::Duration;

use exuvia_link::{Operation, Source, Step, Token, done};

use super::backlog::Entry;
use super::consumer::{Address, Feed, Pusher};
use super::leases::Leases;
use super::order::Order;
use super::puller::{Puller, Scope};
use super::{Consumer, Delivery, Ordered, Pull, Push};
use crate::Client;
use crate::client::{Io, Progress};
use crate::codec::{Sid, Sub};
use crate::jetstream::manage::check_name;
use crate::jetstream::state::Member;
use crate::jetstream::{AckPolicy, ConsumerConfig, ConsumerInfo, Context, Error};

impl Context {
    /// Pulls from a consumer for as long as the reader makes room.
    pub fn consume(&self, consumer: &ConsumerInfo, pull: Pull) -> Open {
        self.open(consumer, Mode::Pull(pull, Scope::Continuous))
    }

    /// Pulls once. The messages end at the count, the size or the time that `pull` gives.
    pub fn fetch(&self, consumer: &ConsumerInfo, pull: Pull) -> Open {
        let scope = Scope::Fetch {
            left: pull.budget,
            until: None,
        };
        self.open(consumer, Mode::Pull(pull, scope))
    }

    /// Reads from a push consumer, and answers its flow control at the reader's pace.
    pub fn subscribe(&self, consumer: &ConsumerInfo, push: Push) -> Open {
        self.open(consumer, Mode::Push(push))
    }

    /// Reads a stream in order, through consumers that the client creates, replaces and deletes.
    /// It is done once the first exists.
    pub fn ordered(&self, stream: &str, ordered: Ordered) -> Open {
        let consumer = ConsumerInfo {
            stream_name: stream.into(),
            config: ordered.config.clone(),
            ..ConsumerInfo::default()
        };
        self.open(&consumer, Mode::Ordered(ordered.into()))
    }

    fn open(&self, consumer: &ConsumerInfo, mode: Mode) -> Open {
        Open(Opening::Planned(Box::new(Plan {
            context: self.clone(),
            stream: consumer.stream_name.clone(),
            name: consumer.name.clone(),
            config: consumer.config.clone(),
            pending: consumer.num_pending,
            mode,
        })))
    }
}

/// Starts reading from a consumer, and gives its [`Messages`].
#[derive(Debug)]
#[must_use]
pub struct Open(Opening);

#[derive(Debug)]
enum Opening {
    Planned(Box<Plan>),
    Creating(Messages),
    Spent,
}

#[derive(Debug)]
struct Plan {
    context: Context,
    stream: String,
    name: String,
    config: ConsumerConfig,
    pending: u64,
    mode: Mode,
}

#[derive(Debug)]
enum Mode {
    Pull(Pull, Scope),
    Push(Push),
    Ordered(Box<Ordered>),
}

impl Operation<Client> for Open {
    type Output = Result<Messages, Error>;

    fn advance(&mut self, client: &mut Client) -> Step<Self::Output> {
        let mut messages = match mem::replace(&mut self.0, Opening::Spent) {
            Opening::Planned(plan) => {
                match (matches!(plan.mode, Mode::Ordered(_)), plan.start(client)) {
                    (true, Ok(messages)) => messages,
                    (_, result) => return Step::Done(result),
                }
            }
            Opening::Creating(messages) => messages,
            Opening::Spent => return Step::Done(Err(crate::Error::Closed.into())),
        };
        let (state, mut io) = client.jetstream();
        let step = state.consumer(messages.sid, |consumer| consumer.poll_start(&mut io));
        match step.unwrap_or(Step::Done(Err(crate::Error::Closed.into()))) {
            Step::Wait(token) => {
                self.0 = Opening::Creating(messages);
                Step::Wait(token)
            }
            Step::Done(Ok(pending)) => Step::Done(Ok(Messages {
                pending,
                ..messages
            })),
            Step::Done(Err(error)) => {
                messages.close(client);
                Step::Done(Err(error))
            }
        }
    }

    fn cancel(&mut self, client: &mut Client) {
        if let Opening::Creating(mut messages) = mem::replace(&mut self.0, Opening::Spent) {
            messages.close(client);
        }
    }
}

impl Plan {
    fn start(self, client: &mut Client) -> Result<Messages, Error> {
        let limit = self
            .context
            .request_timeout()
            .unwrap_or(client.request_timeout());
        client.check_open()?;
        let (state, mut io) = client.jetstream();
        self.check(&io)?;
        let config = &self.config;
        let (feed, auto_progress, order) = match self.mode {
            Mode::Pull(pull, scope) => {
                let auto_progress = pull.auto_progress;
                (
                    Feed::Pull(Puller::new(pull, config, scope)),
                    auto_progress,
                    None,
                )
            }
            Mode::Push(push) => {
                let pusher = Pusher {
                    subject: config.deliver_subject.clone(),
                    queue: Some(config.deliver_group.clone()).filter(|it| !it.is_empty()),
                    heartbeat: config.idle_heartbeat,
                    buffer_bytes: push.buffer_bytes,
                    flow: None,
                };
                (Feed::Push(pusher), push.auto_progress, None)
            }
            Mode::Ordered(ordered) => {
                let puller = Puller::new(ordered.pull.clone(), config, Scope::Continuous);
                (
                    Feed::Pull(puller),
                    false,
                    Some(Order::new(*ordered, limit, &mut io).into()),
                )
            }
        };
        let mut consumer = Consumer::new(
            Address::new(self.context, self.stream, self.name, &mut io),
            feed,
        );
        consumer.order = order;
        consumer.acked = config.ack_policy != AckPolicy::None;
        consumer.leases = (auto_progress && consumer.acked).then(|| {
            let waits = config.backoff.iter().copied().chain(config.ack_wait);
            Leases::new(waits.min().unwrap_or(Duration::from_secs(30)))
        });
        let (sid, progress) = (consumer.sid(), consumer.progress.clone());
        state.add(sid, Member::Consumer(consumer.into()));
        Ok(Messages {
            sid,
            batch: VecDeque::new(),
            progress,
            pending: self.pending,
        })
    }

    fn check(&self, io: &Io<'_>) -> Result<(), Error> {
        let config = &self.config;
        check_name("stream", &self.stream)?;
        match (&self.mode, config.deliver_subject.is_empty()) {
            (Mode::Ordered(_), _) => return Ok(()),
            (Mode::Push(_), true) => {
                return Err(Error::BadSettings(
                    "this is a pull consumer: use `consume` or `fetch`",
                ));
            }
            (Mode::Pull(..), false) => {
                return Err(Error::BadSettings(
                    "this is a push consumer: use `subscribe`",
                ));
            }
            (Mode::Pull(pull, _), true) => {
                let ranked =
                    pull.min_pending.or(pull.min_ack_pending).is_some() || pull.priority.is_some();
                if (ranked || pull.group.is_some()) && config.priority_groups.is_empty() {
                    return Err(Error::BadSettings("the consumer has no priority groups"));
                }
            }
            (Mode::Push(_), false) => {
                let sub = Sub {
                    subject: config.deliver_subject.as_bytes(),
                    queue: Some(config.deliver_group.as_bytes()).filter(|it| !it.is_empty()),
                    sid: &Sid(u64::MAX).token(),
                };
                sub.check(io.limits()).map_err(crate::Error::from)?;
            }
        }
        check_name("consumer", &self.name).map(drop)
    }
}

/// The messages of a consumer, as a [`Source`] on the client that opened it.
///
/// It goes on across reconnects, restarts and elections. It also goes on after
/// [`Error::OverBudget`], and after a message that was dropped or too large for the client. Any
/// other error is its last item. Closing it gives the unread messages back to the server.
#[derive(Debug)]
#[must_use = "the client keeps consuming until `Source::close`"]
pub struct Messages {
    sid: Sid,
    batch: VecDeque<Entry>,
    progress: Progress,
    pending: u64,
}

impl Messages {
    /// Becomes ready when it has items again, or has ended.
    pub fn token(&self) -> Token {
        Io::token(self.sid)
    }

    /// How many messages were waiting when an ordered consumer was created, or when the
    /// information about any other was read.
    pub fn initial_pending(&self) -> u64 {
        self.pending
    }

    /// Asks for no more, and ends it after every message that the server has sent.
    pub fn drain(&self, client: &mut Client) {
        let (state, mut io) = client.jetstream();
        state.consumer(self.sid, |consumer| consumer.drain(&mut io));
    }

    /// Has later pulls ask for no more than keeps `count` messages waiting for the reader. The one
    /// in its hands counts until it asks for the next. See [`Pull::on_demand`].
    pub fn demand(&self, client: &mut Client, count: usize) {
        client.jetstream().0.consumer(self.sid, |consumer| {
            if let Feed::Pull(puller) = &mut consumer.feed {
                puller.set_demand(count);
            }
        });
    }

    /// The same messages, with a mark where an ordered consumer has caught up.
    pub fn replay(self) -> Replay {
        Replay(self)
    }

    /// Refills the empty batch. Gives whether there is more.
    #[inline]
    fn refill(&mut self, client: &mut Client) -> Step<bool> {
        self.progress.advance();
        let (state, mut io) = client.jetstream();
        let step = state.consumer(self.sid, |consumer| consumer.take(&mut self.batch, &mut io));
        step.unwrap_or(Step::Done(()))
            .map(|()| !self.batch.is_empty())
    }

    #[inline(always)]
    fn pop(&mut self) -> Option<Entry> {
        if !self.batch.is_empty() {
            self.progress.advance();
        }
        self.batch.pop_front()
    }
}

impl Source<Client> for Messages {
    type Item = Result<Delivery, Error>;

    #[inline]
    fn next(&mut self, client: &mut Client) -> Step<Option<Self::Item>> {
        loop {
            let item = self.next_buffered();
            if item.is_some() || !done!(self.refill(client)) {
                return Step::Done(item);
            }
        }
    }

    fn close(&mut self, client: &mut Client) {
        let ((state, mut io), unread) = (client.jetstream(), mem::take(&mut self.batch));
        state.consumer(self.sid, |consumer| consumer.abandon(unread, &mut io));
    }

    #[inline(always)]
    fn next_buffered(&mut self) -> Option<Self::Item> {
        loop {
            match self.pop()? {
                Entry::Message(delivery) => return Some(Ok(delivery)),
                Entry::CaughtUp => {}
                Entry::Error(error) => return Some(Err(*error)),
            }
        }
    }
}

/// The [`Messages`] of an ordered consumer, with one [`Replayed::CaughtUp`] among them.
#[derive(Debug)]
#[must_use = "the client keeps consuming until `Source::close`"]
pub struct Replay(Messages);

/// An item of a [`Replay`].
#[derive(Debug)]
pub enum Replayed {
    /// A message.
    Message(Delivery),
    /// Every message that was there at the start has been given, or is no longer in the stream.
    /// If there were none, this comes first.
    CaughtUp,
}

impl Replay {
    /// The messages that it reads.
    pub fn messages(&self) -> &Messages {
        &self.0
    }
}

impl Source<Client> for Replay {
    type Item = Result<Replayed, Error>;

    #[inline]
    fn next(&mut self, client: &mut Client) -> Step<Option<Self::Item>> {
        if self.0.batch.is_empty() {
            done!(self.0.refill(client));
        }
        Step::Done(self.next_buffered())
    }

    fn close(&mut self, client: &mut Client) {
        self.0.close(client);
    }

    #[inline(always)]
    fn next_buffered(&mut self) -> Option<Self::Item> {
        Some(match self.0.pop()? {
            Entry::Message(delivery) => Ok(Replayed::Message(delivery)),
            Entry::CaughtUp => Ok(Replayed::CaughtUp),
            Entry::Error(error) => Err(*error),
        })
    }
}
