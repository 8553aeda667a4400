//! Round trips to the server.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::time::Duration;

use exuvia_link::parts::Timer;
use exuvia_link::{Operation, Step, done};

use super::{Client, Due, Kind, Losses, Purpose};
use crate::Error;

/// Waits until the server has dealt with every earlier publish and subscription.
///
/// It fails with [`Error::Lost`] if any publish has failed that no earlier flush reported. The
/// count is for the whole client, and a failure may be reported twice if flushes and publishes
/// overlap. Callers that share a client use [`advance_for`](Self::advance_for).
#[derive(Debug, Default)]
#[must_use = "nothing happens until it is advanced"]
pub struct Flush(RoundTrip);

impl Flush {
    /// A flush with the configured deadline.
    pub fn new() -> Self {
        Self::default()
    }

    /// Advances it for one of several callers, whose losses no flush of another can use up.
    ///
    /// It reports the losses beyond `told`, and moves that on. Each caller keeps its own, starting
    /// from [`Client::reported_losses`].
    pub fn advance_for(
        &mut self,
        client: &mut Client,
        told: &mut Losses,
    ) -> Step<Result<(), Error>> {
        let outcome = done!(self.0.advance(client, Some(*told)));
        if let Err(Error::Lost { .. }) = outcome.result {
            told.raise_to(outcome.covers);
            client.ledger.reported.raise_to(outcome.covers);
        }
        Step::Done(outcome.result.map(drop))
    }
}

impl Operation<Client> for Flush {
    type Output = Result<(), Error>;

    fn advance(&mut self, client: &mut Client) -> Step<Self::Output> {
        let mut told = client.reported_losses();
        self.advance_for(client, &mut told)
    }

    fn cancel(&mut self, client: &mut Client) {
        self.0.cancel(client);
    }
}

/// Measures the time from giving a `PING` to the socket until its answer.
#[derive(Debug, Default)]
#[must_use = "nothing happens until it is advanced"]
pub struct Rtt(RoundTrip);

impl Rtt {
    /// A measurement with the deadline of a flush.
    pub fn new() -> Self {
        Self::default()
    }
}

impl Operation<Client> for Rtt {
    type Output = Result<Duration, Error>;

    fn advance(&mut self, client: &mut Client) -> Step<Self::Output> {
        self.0.advance(client, None).map(|outcome| outcome.result)
    }

    fn cancel(&mut self, client: &mut Client) {
        self.0.cancel(client);
    }
}

#[derive(Debug, Default)]
struct RoundTrip(Option<FlushId>);

impl RoundTrip {
    fn advance(&mut self, client: &mut Client, baseline: Option<Losses>) -> Step<Outcome> {
        let id = *self.0.get_or_insert_with(|| client.start_flush(baseline));
        match client.flushes.done.remove(&id) {
            Some(outcome) => {
                self.0 = None;
                Step::Done(outcome)
            }
            None => Step::Wait(Kind::Flush.token(id.0)),
        }
    }

    fn cancel(&mut self, client: &mut Client) {
        if let Some(id) = self.0.take() {
            client.retire_flush(id);
            client.flushes.done.remove(&id);
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct FlushId(u64);

#[derive(Debug, Default)]
pub(super) struct Flushes {
    open: BTreeMap<FlushId, Open>,
    done: BTreeMap<FlushId, Outcome>,
    last: FlushId,
}

#[derive(Debug)]
struct Open {
    timer: Timer,
    /// The size of its frame, while that is in the outbox.
    queued: Option<usize>,
    /// The losses that it need not report. `None` reports none at all.
    baseline: Option<Losses>,
    /// The ledger when it started.
    accepted: u64,
    losses: Losses,
}

#[derive(Debug)]
struct Outcome {
    result: Result<Duration, Error>,
    /// The losses that later flushes need not report once the application has this result.
    covers: Losses,
}

impl Flushes {
    pub(super) fn is_open(&self, id: FlushId) -> bool {
        self.open.contains_key(&id)
    }

    pub(super) fn any_open(&self) -> bool {
        !self.open.is_empty()
    }

    pub(super) fn hand_over(&mut self, id: FlushId) {
        if let Some(open) = self.open.get_mut(&id) {
            open.queued = None;
        }
    }

    pub(super) fn ids(&self) -> Vec<FlushId> {
        self.open.keys().copied().collect()
    }
}

impl Client {
    /// The part of the [`tally`](Self::tally)'s losses that some flush has reported.
    pub fn reported_losses(&self) -> Losses {
        self.ledger.reported
    }

    pub(super) fn finish_flush(&mut self, id: FlushId, result: Result<Duration, Error>) {
        let Some(open) = self.retire_flush(id) else {
            return;
        };
        let tally = self.ledger.tally;
        let timed_out = matches!(result, Err(Error::FlushTimeout { .. }));
        let baseline = open.baseline.filter(|_| !timed_out);
        let failure = baseline.and_then(|baseline| self.ledger.failure_since(baseline));
        let outcome = Outcome {
            result: failure.map_or(result, Err),
            // A loss after its start may be of a later publish, whose own flush must fail too.
            covers: if tally.accepted == open.accepted {
                tally.losses
            } else {
                open.losses
            },
        };
        self.flushes.done.insert(id, outcome);
        self.ready.signal(Kind::Flush.token(id.0));
    }

    pub(super) fn expire_flush(&mut self, id: FlushId) {
        let error = Error::FlushTimeout {
            after: self.config.flush_timeout,
            outstanding: self.ledger.tally.queued + self.ledger.tally.unconfirmed,
        };
        self.finish_flush(id, Err(error));
    }

    /// Its `PING` died with the socket. With no loss to report, it tries again on the next.
    pub(super) fn interrupt_flush(&mut self, id: FlushId) {
        if self.has_loss_to_report(id) {
            self.finish_flush(id, Err(self.not_connected()));
        } else if self.flushes.is_open(id) {
            let len = self.queue_ping(Purpose::Flush(id), |_| {});
            (self.flushes.open.entry(id)).and_modify(|open| open.queued = Some(len));
        }
    }

    /// In an outage with nothing left to send, a flush that has a loss to report need not wait.
    pub(super) fn fail_decided_flushes(&mut self) {
        if self.ledger.tally.queued == 0 {
            for id in self.flushes.ids() {
                if self.has_loss_to_report(id) {
                    self.finish_flush(id, Err(self.not_connected()));
                }
            }
        }
    }

    fn start_flush(&mut self, baseline: Option<Losses>) -> FlushId {
        self.flushes.last.0 += 1;
        let (id, tally) = (self.flushes.last, self.ledger.tally);
        let mut open = Open {
            timer: Timer::default(),
            queued: None,
            baseline,
            accepted: tally.accepted,
            losses: tally.losses,
        };
        let lost = baseline.is_some_and(|baseline| baseline != tally.losses);
        let refusal = match self.check_gate() {
            Ok(()) if lost && tally.queued == 0 && !self.is_connected() => {
                Err(self.not_connected())
            }
            verdict => verdict,
        };
        if refusal.is_ok() {
            open.timer = self.timers.after(self.config.flush_timeout, Due::Flush(id));
            open.queued = Some(self.queue_ping(Purpose::Flush(id), |_| {}));
        }
        self.flushes.open.insert(id, open);
        if let Err(error) = refusal {
            self.finish_flush(id, Err(error));
        }
        id
    }

    fn has_loss_to_report(&self, id: FlushId) -> bool {
        let baseline = self.flushes.open.get(&id).and_then(|open| open.baseline);
        baseline.is_some_and(|baseline| baseline != self.ledger.tally.losses)
    }

    fn retire_flush(&mut self, id: FlushId) -> Option<Open> {
        let open = self.flushes.open.remove(&id)?;
        self.timers.cancel(open.timer);
        if let Some(len) = open.queued {
            self.withdraw(len);
        }
        Some(open)
    }
}
