//! When to pull, and for how much.
//!
//! One pull is open at a time. Deliveries do not say which pull they answer, and a pull that is
//! filled ends without a word, so only then are the counts of both messages and bytes exact.

use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use exuvia_link::{Backoff, Instant, earliest};
use serde::Serialize;

use super::Pull;
use super::backlog::Amount;
use super::pace::Pace;
use crate::jetstream::model::{is_default, nanos};
use crate::jetstream::{ConsumerConfig, PriorityPolicy};

pub(super) const RETRIES: Backoff = Backoff {
    first: Duration::from_millis(50),
    max: Duration::from_millis(500),
};
/// How long past its expiry a fetch waits for the server's word.
const GRACE: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(super) struct Puller {
    options: Pull,
    /// The most that the consumer lets one pull ask for.
    cap: Amount,
    longest: Duration,
    scope: Scope,
    open: Option<OpenPull>,
    fit: Fit,
    pub(super) pin: Option<String>,
    /// No pull goes out before this time.
    rest: Option<Instant>,
    failures: u32,
    pub(super) pace: Pace,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Scope {
    Continuous,
    /// `until` is set at its first turn.
    Fetch {
        left: Amount,
        until: Option<Instant>,
    },
}

#[derive(Clone, Copy, Debug)]
struct OpenPull {
    serial: u64,
    sent: Instant,
    asked: Amount,
    left: Amount,
    /// The longest that the server may say nothing.
    patience: Duration,
}

/// What is known about the size of the next message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fit {
    Unknown,
    NeedsWholeBudget,
    OverBudget,
}

#[derive(Serialize)]
struct Request<'a> {
    batch: usize,
    #[serde(skip_serializing_if = "is_default")]
    max_bytes: Option<usize>,
    #[serde(skip_serializing_if = "is_default")]
    expires: i64,
    #[serde(skip_serializing_if = "is_default")]
    idle_heartbeat: i64,
    #[serde(skip_serializing_if = "is_default")]
    no_wait: bool,
    #[serde(skip_serializing_if = "is_default")]
    group: Option<&'a str>,
    #[serde(skip_serializing_if = "is_default")]
    id: Option<&'a str>,
    #[serde(skip_serializing_if = "is_default")]
    min_pending: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    min_ack_pending: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    priority: Option<u8>,
}

impl Puller {
    pub(super) fn new(mut options: Pull, config: &ConsumerConfig, scope: Scope) -> Self {
        let limit = |it: Option<u64>| it.and_then(|it| it.try_into().ok()).unwrap_or(usize::MAX);
        options.group = options
            .group
            .or_else(|| config.priority_groups.first().cloned());
        options.no_wait &= matches!(scope, Scope::Fetch { .. });
        // A pinned client keeps its pin only by pulling.
        let pinned = config.priority_policy == PriorityPolicy::PinnedClient;
        let renewal = config.priority_timeout.filter(|_| pinned).map(|it| it / 2);
        let limits = [config.max_expires, renewal].into_iter().flatten();
        Self {
            cap: Amount {
                messages: limit(config.max_batch),
                bytes: limit(config.max_bytes),
            },
            longest: limits.fold(options.expires, Duration::min),
            options,
            scope,
            open: None,
            fit: Fit::Unknown,
            pin: None,
            rest: None,
            failures: 0,
            pace: Pace::new(config),
        }
    }

    pub(super) fn budget(&self) -> Amount {
        self.options.budget
    }

    pub(super) fn is_grouped(&self) -> bool {
        self.options.group.is_some()
    }

    pub(super) fn is_fetch(&self) -> bool {
        matches!(self.scope, Scope::Fetch { .. })
    }

    /// What to ask for while `held` waits for the reader, if it is time for a pull.
    #[inline]
    pub(super) fn wanted(&self, held: Amount) -> Option<Amount> {
        if self.open.is_some() || self.rest.is_some() {
            return None;
        }
        let demand = self.options.demand.saturating_sub(held.messages);
        let mut wanted = self.within_budget(held).filter(|_| demand > 0)?;
        wanted.messages = wanted.messages.min(demand);
        Some(wanted)
    }

    pub(super) fn set_demand(&mut self, count: usize) {
        self.options.demand = count;
    }

    #[inline]
    fn within_budget(&self, held: Amount) -> Option<Amount> {
        let (budget, free) = (self.budget(), self.budget().less(held));
        match (self.scope, self.fit) {
            (Scope::Fetch { left, .. }, _) => Some(left).filter(|left| !left.is_used_up()),
            (_, Fit::Unknown) => {
                let half_free = free.messages >= budget.messages.div_ceil(2)
                    && free.bytes >= budget.bytes.div_ceil(2);
                half_free.then_some(free)
            }
            _ if held.messages > 0 => None,
            (_, Fit::NeedsWholeBudget) => Some(budget),
            (_, Fit::OverBudget) => Some(Amount {
                messages: 1,
                bytes: usize::MAX,
            }),
        }
    }

    /// Opens a pull for `wanted`, and gives the body of its request.
    pub(super) fn pull(&mut self, now: Instant, serial: u64, wanted: Amount) -> Vec<u8> {
        let (options, unlimited) = (&self.options, self.fit == Fit::OverBudget);
        let asked = Amount {
            messages: wanted.messages.min(self.cap.messages),
            bytes: wanted.bytes.min(if unlimited {
                usize::MAX
            } else {
                self.cap.bytes
            }),
        };
        let expires = match self.scope {
            _ if options.no_wait => Duration::ZERO,
            Scope::Fetch {
                until: Some(until), ..
            } => (until - now).max(Pull::SHORTEST).min(self.longest),
            _ => self.longest,
        };
        let heartbeat = options.heartbeat.min(expires / 2);
        self.open = Some(OpenPull {
            serial,
            sent: now,
            asked,
            left: asked,
            patience: options.heartbeat.saturating_mul(2),
        });
        let request = Request {
            batch: asked.messages,
            max_bytes: (!unlimited).then_some(asked.bytes),
            expires: nanos(expires),
            idle_heartbeat: nanos(heartbeat),
            no_wait: options.no_wait,
            group: options.group.as_deref(),
            id: self.pin.as_deref(),
            min_pending: options.min_pending,
            min_ack_pending: options.min_ack_pending,
            priority: options.priority,
        };
        serde_json::to_vec(&request).unwrap_or_default()
    }

    /// Counts a delivery.
    #[inline(always)]
    pub(super) fn count(&mut self, amount: Amount) {
        (self.fit, self.failures) = (Fit::Unknown, 0);
        if let Scope::Fetch { left, .. } = &mut self.scope {
            *left = left.less(amount);
        }
        if let Some(open) = &mut self.open {
            open.left = open.left.less(amount);
            if open.left.is_used_up() {
                self.open = None;
            }
        }
    }

    /// Until when its messages may be left in the socket.
    pub(super) fn rest_until(&self) -> Option<Instant> {
        let budget = self.budget();
        let credit = Amount {
            messages: (budget.messages.min(self.cap.messages)).min(self.options.demand),
            bytes: budget.bytes.min(self.cap.bytes),
        };
        let left = self.open.map_or(credit.messages, |open| open.left.messages);
        self.pace.rest_until(credit, left)
    }

    pub(super) fn is_open(&self, serial: u64) -> bool {
        self.open.is_some_and(|open| open.serial == serial)
    }

    pub(super) fn patience(&self) -> Option<Duration> {
        self.open.map(|open| open.patience)
    }

    /// The open pull is alive.
    pub(super) fn recovered(&mut self) {
        self.failures = 0;
    }

    /// The open pull has ended in the usual way.
    pub(super) fn close(&mut self) {
        // A server that ends each pull at once must not make the client spin.
        let empty = self.open.take().filter(|open| open.left == open.asked);
        self.rest = empty.map(|open| open.sent + Pull::SHORTEST);
    }

    /// The open pull has failed, and the next one has to wait.
    pub(super) fn back_off(&mut self, now: Instant) {
        self.failures += 1;
        (self.open, self.rest) = (None, Some(now + RETRIES.delay(self.failures)));
    }

    /// The server has forgotten the open pull, or is about to.
    pub(super) fn forget(&mut self) {
        (self.open, self.rest) = (None, None);
    }

    /// The consumer allows less than the open pull asked for, of the kind that `status` names.
    pub(super) fn ask_for_less(&mut self, status: &[u8]) {
        let Some(open) = self.open else { return };
        if status.starts_with(b"Batch") {
            self.cap.messages = open.asked.messages.div_ceil(2);
        } else if status.starts_with(b"MaxBytes") {
            self.cap.bytes = open.asked.bytes.div_ceil(2);
        } else {
            self.longest = (self.longest / 2).max(Duration::from_millis(1));
        }
        self.close();
    }

    /// The open pull has ended at a message that did not fit. Returns the budget, if that message
    /// is larger than all of it.
    pub(super) fn did_not_fit(&mut self) -> Option<usize> {
        let (open, whole) = (self.open?, self.budget().bytes.min(self.cap.bytes));
        self.close();
        if open.left != open.asked {
            return None;
        }
        let over = open.asked.bytes >= whole;
        self.fit = if over {
            Fit::OverBudget
        } else {
            Fit::NeedsWholeBudget
        };
        over.then_some(whole)
    }

    pub(super) fn tick(&mut self, now: Instant) {
        self.rest = self.rest.filter(|rest| *rest > now);
        let span = self.fetch_span();
        if let Scope::Fetch { until, .. } = &mut self.scope {
            until.get_or_insert(now + span);
        }
    }

    #[inline]
    pub(super) fn is_filled(&self) -> bool {
        matches!(self.scope, Scope::Fetch { left, .. } if left.is_used_up())
    }

    /// Whether a fetch is over once its pull has expired. The consumer may have cut that short.
    pub(super) fn is_over(&self, now: Instant) -> bool {
        let whole = self.longest == self.options.expires;
        matches!(self.scope, Scope::Fetch { until, .. } if whole || until <= Some(now))
    }

    pub(super) fn has_fetched(&self) -> bool {
        matches!(self.scope, Scope::Fetch { left, .. } if left != self.budget())
    }

    /// How long a fetch has waited, if it must give up on the server.
    pub(super) fn overdue(&self, now: Instant) -> Option<Duration> {
        (self.give_up_at()? <= now).then(|| self.fetch_span().saturating_add(GRACE))
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        earliest([self.rest, self.give_up_at()])
    }

    fn fetch_span(&self) -> Duration {
        if self.options.no_wait {
            Duration::ZERO
        } else {
            self.options.expires
        }
    }

    fn give_up_at(&self) -> Option<Instant> {
        match self.scope {
            Scope::Fetch { until, .. } => Some(until? + GRACE),
            Scope::Continuous => None,
        }
    }
}
