//! An ordered consumer: a series of consumers on the server, each going on where the last stopped.
//!
//! ```text
//! Creating --any attempt succeeds--> Following --gap, silence, deletion, loss of the socket--+
//!     ^--------------------------------------------------------------------------------------+
//! ```

use alloc::collections::VecDeque;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::mem;
use core::time::Duration;

use exuvia_link::{Instant, earliest};
use serde_json::Value;

use super::consumer::Address;
use super::puller::RETRIES;
use super::{Metadata, Ordered};
use crate::Received;
use crate::client::Io;
use crate::jetstream::manage::{Action, check_echo, creation};
use crate::jetstream::{ConsumerInfo, DeliverPolicy, Error, ErrorCode};

/// A cluster may place a consumer on a server that has just died, and then nothing answers.
const ATTEMPT_EVERY: Duration = Duration::from_millis(1500);
/// How many attempts may await their answer, and how many old consumers their deletion.
const MAX_NAMES: usize = 8;

#[derive(Debug)]
pub(super) struct Order {
    /// What the next consumer is made from, until `next` is known.
    plan: Ordered,
    prefix: String,
    stage: Stage,
    /// No message before this sequence is still to come.
    next: Option<u64>,
    /// The consumers to delete. They stay listed until a later request has been answered.
    stale: VecDeque<String>,
    pub(super) start: Start,
    /// How many messages are left of those that were there at the start.
    initial: Option<u64>,
}

#[derive(Debug)]
enum Stage {
    Creating {
        /// The serial numbers of the requests that may yet be answered.
        attempts: VecDeque<u64>,
        /// The config of the latest.
        asked: Value,
        again: Instant,
        failures: u32,
    },
    Following {
        /// The consumer sequence of the latest delivery.
        delivered: u64,
    },
}

/// The first creation, which the application waits for.
#[derive(Clone, Copy, Debug)]
pub(super) enum Start {
    Waiting {
        limit: Duration,
        until: Option<Instant>,
    },
    Done {
        pending: u64,
    },
}

/// Where a delivery stands in the order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rank {
    Next,
    /// It was delivered before. A new consumer on a replica that lags may start too early.
    Repeat,
    /// It comes from an earlier consumer.
    Stale,
    AfterGap,
}

impl Order {
    pub(super) fn new(mut plan: Ordered, limit: Duration, io: &mut Io<'_>) -> Self {
        let config = &plan.config;
        let unfiltered = config.filter_subject.is_empty() && config.filter_subjects.is_empty();
        if unfiltered && config.deliver_policy == DeliverPolicy::LastPerSubject {
            plan = plan.filter(">");
        }
        Self {
            plan,
            prefix: io.letters(12),
            stage: Stage::creating(Instant::ZERO),
            next: None,
            stale: VecDeque::new(),
            start: Start::Waiting { limit, until: None },
            initial: Some(u64::MAX),
        }
    }

    pub(super) fn is_following(&self) -> bool {
        matches!(self.stage, Stage::Following { .. })
    }

    /// Whether `name` is that of one of its consumers.
    pub(super) fn named(&self, name: &str) -> bool {
        name.starts_with(&self.prefix)
    }

    /// Fails if the first creation has taken too long.
    pub(super) fn tick(&mut self, now: Instant) -> Result<(), Error> {
        match &mut self.start {
            Start::Waiting { limit, until } => match *until.get_or_insert(now + *limit) <= now {
                true => Err(Error::NoAnswer(*limit)),
                false => Ok(()),
            },
            Start::Done { .. } => Ok(()),
        }
    }

    /// Asks for a consumer, if it has none and it is time to.
    pub(super) fn create(
        &mut self,
        now: Instant,
        address: &mut Address,
        io: &mut Io<'_>,
    ) -> Result<(), Error> {
        let Stage::Creating {
            attempts,
            asked,
            again,
            ..
        } = &mut self.stage
        else {
            return Ok(());
        };
        if *again > now {
            return Ok(());
        }
        if attempts.len() == MAX_NAMES {
            let oldest = attempts
                .pop_front()
                .map(|serial| name(&self.prefix, serial));
            list(&mut self.stale, oldest);
        }
        // These go first, since a stream may limit its consumers.
        self.stale.iter().for_each(|name| address.delete(name, io));
        let mut config = match self.next {
            Some(next) => self.plan.clone().from_sequence(next).config,
            None => self.plan.config.clone(),
        };
        let serial = address.next_serial();
        config.name = name(&self.prefix, serial);
        let (path, mut body) = creation(&address.stream, &config, Action::Either)?;
        address.request(&path, serial, body.to_string().as_bytes(), io)?;
        attempts.push_back(serial);
        (*asked, *again) = (body["config"].take(), now + ATTEMPT_EVERY);
        Ok(())
    }

    /// Takes the answer to a request, if that was an attempt.
    pub(super) fn handle_answer(
        &mut self,
        now: Instant,
        serial: u64,
        reply: &Received,
        address: &mut Address,
        io: &mut Io<'_>,
    ) -> Result<(), Error> {
        let is_first = matches!(self.start, Start::Waiting { .. });
        let Stage::Creating {
            attempts,
            asked,
            again,
            failures,
        } = &mut self.stage
        else {
            return Ok(());
        };
        let Some(index) = attempts.iter().position(|it| *it == serial) else {
            return Ok(());
        };
        let info: ConsumerInfo = match check_echo(asked, reply) {
            Ok(info) => info,
            Err(error) if is_final(&error, is_first) => return Err(error),
            Err(_) => {
                attempts.remove(index);
                *failures += 1;
                *again = now + RETRIES.delay(*failures);
                return Ok(());
            }
        };
        let others = attempts.iter().filter(|other| **other != serial);
        others.for_each(|other| address.delete(&name(&self.prefix, *other), io));
        self.stale.clear();
        address.name = name(&self.prefix, serial);
        self.stage = Stage::Following { delivered: 0 };
        self.initial = self.initial.map(|_| info.num_pending);
        if is_first {
            self.start = Start::Done {
                pending: info.num_pending,
            };
            // These would mean a later message if they were asked for again.
            if matches!(
                self.plan.config.deliver_policy,
                DeliverPolicy::New | DeliverPolicy::Last
            ) {
                self.next = Some(info.delivered.stream_seq.saturating_add(1));
            }
        }
        Ok(())
    }

    #[inline]
    pub(super) fn rank(&mut self, metadata: Option<Metadata<'_>>, consumer: &str) -> Rank {
        let metadata = metadata.filter(|it| it.consumer == consumer);
        let (Stage::Following { delivered }, Some(metadata)) = (&mut self.stage, metadata) else {
            return Rank::Stale;
        };
        if metadata.consumer_sequence != *delivered + 1 {
            return Rank::AfterGap;
        }
        *delivered += 1;
        self.initial = self
            .initial
            .map(|left| left.saturating_sub(1).min(metadata.pending));
        if self
            .next
            .is_some_and(|next| metadata.stream_sequence < next)
        {
            return Rank::Repeat;
        }
        self.next = Some(metadata.stream_sequence.saturating_add(1));
        Rank::Next
    }

    /// Counts a delivery that was too large to read.
    pub(super) fn skip(&mut self) {
        if let Stage::Following { delivered } = &mut self.stage {
            *delivered += 1;
        }
    }

    /// Takes a heartbeat's word for the latest delivery. Returns whether any is missing.
    pub(super) fn misses(&mut self, latest: u64) -> bool {
        let misses = matches!(self.stage, Stage::Following { delivered } if delivered != latest);
        if !misses {
            // The consumer is idle, so whatever else was there at the start has been removed.
            self.initial = self.initial.map(|_| 0);
        }
        misses
    }

    /// True once, when all that was there at the start has been delivered.
    #[inline]
    pub(super) fn take_caught_up(&mut self) -> bool {
        self.initial.take_if(|left| *left == 0).is_some()
    }

    /// Gives up on the current consumer or attempts, and creates another from `again` on.
    pub(super) fn restart(&mut self, again: Instant, address: &Address) {
        match mem::replace(&mut self.stage, Stage::creating(again)) {
            Stage::Following { .. } => list(&mut self.stale, [address.name.clone()]),
            Stage::Creating { attempts, .. } => {
                list(
                    &mut self.stale,
                    attempts.iter().map(|it| name(&self.prefix, *it)),
                );
            }
        }
    }

    /// Takes the names of all its consumers that may exist.
    pub(super) fn take_names(&mut self, address: &Address) -> Vec<String> {
        self.restart(Instant::NEVER, address);
        mem::take(&mut self.stale).into()
    }

    /// `again` counts only while there is a socket to ask on.
    pub(super) fn deadline(&self, can_ask: bool) -> Option<Instant> {
        let start = match self.start {
            Start::Waiting { until, .. } => until,
            Start::Done { .. } => None,
        };
        match self.stage {
            Stage::Creating { again, .. } if can_ask => earliest([start, Some(again)]),
            _ => start,
        }
    }
}

impl Stage {
    fn creating(again: Instant) -> Self {
        Self::Creating {
            attempts: VecDeque::new(),
            asked: Value::Null,
            again,
            failures: 0,
        }
    }
}

fn name(prefix: &str, serial: u64) -> String {
    format!("{prefix}-{serial}")
}

/// The server removes an unused consumer by itself in the end, so the oldest can be forgotten.
fn list(stale: &mut VecDeque<String>, names: impl IntoIterator<Item = String>) {
    stale.extend(names);
    stale.drain(..stale.len().saturating_sub(MAX_NAMES));
}

/// Once the settings have worked, only a missing stream is past hope.
fn is_final(error: &Error, is_first: bool) -> bool {
    match error {
        Error::Api(error) if is_first => !error.is_transient(),
        Error::Api(error) => error.code == ErrorCode::STREAM_NOT_FOUND,
        Error::Unavailable => is_first,
        _ => true,
    }
}
