//! The path of each delivery through a worker.
//!
//! ```text
//! Ready -> Isolating, if suspect -> Running -> acked
//!   ^          |                     |  |  +-> Delaying -> held by the broker
//!   +----------|------ Backoff <-----+  |
//!              +---> DeadLettering <----+
//!                       +-> settled once the copy is confirmed, or kept if it is oversize
//! ```
//!
//! A crash interrupts every delivery that the process holds, so a high delivery count only makes a
//! message *suspect*. Suspects run alone and in order, with earlier acks flushed. The one that
//! crashes the process is then the one with a [`CrashRecord`], and the first to be redelivered.

use alloc::collections::VecDeque;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::mem;
use core::time::Duration;

use slotmap::SlotMap;

use super::command::Stage;
use super::{
    Arrival, Command, CrashRecord, DeadLetterReason, Outcome, Policy, Report, SleepId, Ticket,
    Verdict,
};
use crate::Backoff;

/// With this many deliveries held and not running, the worker takes no more.
const MAX_HELD: usize = 1024;

/// From this many interruptions a message is suspect. One or two are routine after a restart or a
/// reconnect, which running alone would make slow.
const SUSPECT_INTERRUPTIONS: u32 = 3;

/// A reason is cut to this many characters, so that it always fits in a header.
const MAX_REASON_LENGTH: usize = 256;

/// The decisions of one worker, over deliveries of type `D`.
///
/// [`accept`](Self::accept) deliveries while there is [demand](Self::get_demand), execute the
/// results of [`poll_command`](Self::poll_command) concurrently, and [`resume`](Self::resume) each
/// ticket.
#[derive(Debug)]
pub struct Scheduler<D> {
    policy: Policy,
    phase: Phase,
    commands: VecDeque<Command<D>>,
    ready: VecDeque<Ticket<D>>,
    sleeping: SlotMap<SleepId, Ticket<D>>,
    /// See [`Outcome::Kept`].
    kept: Vec<D>,
    /// Tickets that left in a command and have not been resumed.
    outstanding_count: usize,
    /// Those among them whose copy is on its first try.
    publishing_count: usize,
    /// How much of the concurrency is in use.
    used_slot_count: usize,
    /// Without crash records, a message with more interruptions than this is taken to be poison.
    /// It rises to that message's count, since those that were prefetched behind it have no more.
    poison_threshold: u32,
    rng: fastrand::Rng,
    report: Report,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Working,
    Stopping,
    TimedOut,
}

impl<D> Scheduler<D> {
    /// A worker that holds no delivery. `seed` decides the jitter.
    pub fn new(policy: Policy, seed: u64) -> Self {
        Self {
            policy,
            phase: Phase::Working,
            commands: VecDeque::new(),
            ready: VecDeque::new(),
            sleeping: SlotMap::with_key(),
            kept: Vec::new(),
            outstanding_count: 0,
            publishing_count: 0,
            used_slot_count: 0,
            poison_threshold: policy.interruptions,
            rng: fastrand::Rng::with_seed(seed),
            report: Report::default(),
        }
    }

    /// How many more deliveries could go to a handler at once. It is zero while a suspect runs or
    /// waits to run.
    pub fn get_demand(&self) -> usize {
        let held_count = self.sleeping.len() + self.outstanding_count;
        let is_full = held_count.saturating_sub(self.used_slot_count) >= MAX_HELD;
        if is_full || self.phase != Phase::Working || !self.ready.is_empty() {
            return 0;
        }
        self.policy.concurrency - self.used_slot_count
    }

    /// Takes a delivery, also one that was in transit at the stop.
    pub fn accept(&mut self, delivery: D, arrival: Arrival) {
        let ticket = Ticket {
            delivery,
            history: arrival.history,
            is_at_limit: arrival.history.interruptions >= self.policy.interruptions.max(1),
            is_looping: arrival.is_looping,
            is_last_delivery: arrival.is_last_delivery,
            slot_count: 0,
            stage: Stage::Ready,
        };
        match arrival.skipped_size {
            Some(size) => self.start_dead_letter(ticket, DeadLetterReason::TooLarge(size)),
            None if self.phase == Phase::Working => self.ready.push_back(ticket),
            None => self.release_on_stop(ticket),
        }
    }

    /// The next thing to do.
    pub fn poll_command(&mut self) -> Option<Command<D>> {
        self.start_next_handler();
        self.commands.pop_front()
    }

    /// Takes a ticket back with the outcome of its command.
    pub fn resume(&mut self, mut ticket: Ticket<D>, outcome: Outcome) {
        self.outstanding_count -= 1;
        self.publishing_count -= usize::from(is_first_publish(&ticket.stage));
        let slot_count = ticket.slot_count;
        self.release_slots(&mut ticket);
        match (mem::replace(&mut ticket.stage, Stage::Ready), outcome) {
            (_, Outcome::Stale) => {}
            (_, Outcome::Isolated(record)) => self.finish_isolation(ticket, record),
            (_, Outcome::Handled(verdict)) => self.apply_verdict(ticket, verdict, slot_count),
            (_, Outcome::Panicked(text)) => {
                self.report.panics += 1;
                let verdict = Verdict::Retry(format!("the handler panicked: {text}"));
                self.apply_verdict(ticket, verdict, slot_count);
            }
            (stage, Outcome::CopyFailed(error)) => self.retry_publish(ticket, stage, &error),
            (Stage::DeadLettering { reason, .. }, outcome) => {
                self.finish_dead_letter(ticket.delivery, &reason, &outcome);
            }
            // A consumer timeout during the delay would make the broker discard it.
            (Stage::Delaying { reason, .. }, Outcome::DelayUnsupported(_))
                if ticket.is_last_delivery =>
            {
                self.start_dead_letter(ticket, DeadLetterReason::Exhausted(reason));
            }
            (Stage::Delaying { delay, reason, .. }, Outcome::DelayUnsupported(cause)) => {
                tracing::warn!("the worker holds a delayed retry for {delay:?} itself: {cause}");
                ticket.stage = Stage::Backoff(reason);
                self.sleep(ticket, delay);
            }
            (Stage::Delaying { .. }, Outcome::Copied) => {
                self.report.delayed += 1;
                self.commands.push_back(Command::Ack(ticket.delivery));
            }
            (Stage::Delaying { .. }, Outcome::Deferred) => self.report.delayed += 1,
            // The outcome does not answer the command, so the message must not be acked.
            _ => self.requeue(ticket),
        }
    }

    /// The time of a [`Command::Sleep`] has passed.
    pub fn wake(&mut self, id: SleepId) {
        if let Some(ticket) = self.sleeping.remove(id) {
            self.dispatch(ticket);
        }
    }

    /// Drops the [kept](Outcome::Kept) deliveries for which `retain` is false, and counts the rest.
    pub fn retain_kept(&mut self, retain: impl FnMut(&D) -> bool) -> usize {
        self.kept.retain(retain);
        self.kept.len()
    }

    /// Requeues the kept deliveries. Call it once no consumer could receive them again.
    pub fn requeue_kept(&mut self) {
        self.report.returned += self.kept.len() as u64;
        self.commands
            .extend(self.kept.drain(..).map(Command::Requeue));
    }

    /// Starts no more handlers, and requeues the deliveries that wait. It returns the time after
    /// which to call [`expire`](Self::expire).
    pub fn stop(&mut self) -> Duration {
        if self.phase == Phase::Working {
            self.phase = Phase::Stopping;
        }
        let mut waiting: Vec<_> = self.sleeping.drain().map(|(_, ticket)| ticket).collect();
        waiting.extend(self.ready.drain(..));
        for ticket in waiting {
            self.release_on_stop(ticket);
        }
        self.policy.stop_timeout
    }

    /// The stop timeout has passed.
    pub fn expire(&mut self) {
        self.phase = Phase::TimedOut;
    }

    /// The final counts, once the worker has stopped. Commands that are still in progress are to
    /// be dropped, which leaves their messages with the broker.
    pub fn get_final_report(&self) -> Option<Report> {
        let is_idle = self.phase == Phase::Stopping && self.outstanding_count == 0;
        let has_stopped = (is_idle || self.phase == Phase::TimedOut) && self.commands.is_empty();
        has_stopped.then_some(Report {
            unfinished: self.outstanding_count as u64,
            ..self.report
        })
    }

    fn start_next_handler(&mut self) {
        let Some(next) = self.ready.front() else {
            return;
        };
        let (stage, slot_count, can_start) =
            if next.is_at_limit || next.history.interruptions >= SUSPECT_INTERRUPTIONS {
                // A crash during a publish would return its message ahead of the suspect.
                let is_idle = self.used_slot_count == 0 && self.publishing_count == 0;
                (Stage::Isolating, self.policy.concurrency, is_idle)
            } else {
                let has_slot = self.used_slot_count < self.policy.concurrency;
                (Stage::Running, 1, has_slot)
            };
        if let Some(mut ticket) = self.ready.pop_front_if(|_| can_start) {
            self.acquire_slots(&mut ticket, slot_count);
            ticket.stage = stage;
            self.dispatch(ticket);
        }
    }

    fn finish_isolation(&mut self, mut ticket: Ticket<D>, record: CrashRecord) {
        let interruptions = ticket.history.interruptions;
        let is_poison = match record {
            CrashRecord::Found => true,
            CrashRecord::NotFound => false,
            CrashRecord::Unsupported => interruptions > self.poison_threshold,
        };
        if is_poison {
            self.poison_threshold = self.poison_threshold.max(interruptions);
            // A classic queue's count stays at one, and the record shows that there were more.
            let count = interruptions.max(self.policy.interruptions.saturating_add(1));
            ticket.history.interruptions = count;
            return self.start_dead_letter(ticket, DeadLetterReason::Interrupted(count));
        }
        // It runs even after a stop, which would otherwise leave its crash record behind.
        self.acquire_slots(&mut ticket, self.policy.concurrency);
        ticket.stage = Stage::Running;
        self.dispatch(ticket);
    }

    /// `slot_count` is how much of the concurrency the attempt occupied.
    fn apply_verdict(&mut self, mut ticket: Ticket<D>, verdict: Verdict, slot_count: usize) {
        let next_attempt = ticket.history.next_attempt();
        let attempts = ticket.history.attempts.saturating_add(1);
        ticket.history.attempts = attempts;
        match verdict {
            Verdict::Ack => {
                self.report.acked += 1;
                self.commands.push_back(Command::Ack(ticket.delivery));
            }
            Verdict::DeadLetter(reason) => {
                let reason = DeadLetterReason::Refused(sanitize_reason(&reason));
                self.start_dead_letter(ticket, reason);
            }
            Verdict::Retry(reason) if attempts < self.policy.attempts => {
                tracing::debug!("attempt {attempts} failed: {reason}");
                self.report.retries += 1;
                if ticket.is_at_limit {
                    // It stays alone, since a crash during its backoff would count against it.
                    self.acquire_slots(&mut ticket, slot_count);
                }
                let delay = self.policy.backoff.jittered(attempts, self.rng.u8(..));
                ticket.stage = Stage::Backoff(sanitize_reason(&reason));
                self.sleep(ticket, delay);
            }
            Verdict::RetryAfter(delay, reason) if next_attempt < self.policy.attempts => {
                tracing::debug!("attempt {next_attempt} failed, retry in {delay:?}: {reason}");
                self.report.retries += 1;
                ticket.stage = Stage::Delaying {
                    delay,
                    reason: sanitize_reason(&reason),
                    failure_count: 0,
                };
                self.dispatch(ticket);
            }
            Verdict::Retry(reason) => {
                let reason = DeadLetterReason::Exhausted(sanitize_reason(&reason));
                self.start_dead_letter(ticket, reason);
            }
            Verdict::RetryAfter(_, reason) => {
                (ticket.history.attempts, ticket.history.unclassified) = (next_attempt, 0);
                let reason = DeadLetterReason::Exhausted(sanitize_reason(&reason));
                self.start_dead_letter(ticket, reason);
            }
        }
    }

    fn start_dead_letter(&mut self, mut ticket: Ticket<D>, reason: DeadLetterReason) {
        ticket.stage = Stage::DeadLettering {
            reason,
            failure_count: 0,
        };
        if !ticket.is_looping {
            return self.dispatch(ticket);
        }
        let delay = self.policy.backoff.max;
        tracing::error!("a dead letter was routed back to its queue, so it waits for {delay:?}");
        self.sleep(ticket, delay);
    }

    fn finish_dead_letter(&mut self, delivery: D, reason: &DeadLetterReason, outcome: &Outcome) {
        let is_too_large = matches!(reason, DeadLetterReason::TooLarge(_));
        self.report.too_large += u64::from(is_too_large);
        if *outcome == Outcome::Kept {
            tracing::error!("a message is kept, since settling it could lose its body: {reason}");
            self.report.kept += 1;
            return self.kept.push(delivery);
        }
        let copied = *outcome == Outcome::Copied;
        tracing::warn!(copied, "gave up on a message: {reason}");
        self.report.dead_lettered += u64::from(copied);
        self.report.discarded += u64::from(!copied);
        // Without a complete copy, a reject lets the broker's own dead-lettering apply.
        self.commands.push_back(if copied && !is_too_large {
            Command::Ack(delivery)
        } else {
            Command::Reject(delivery)
        });
    }

    fn retry_publish(&mut self, mut ticket: Ticket<D>, stage: Stage, error: &str) {
        tracing::warn!("a message stays unacked, since publishing its copy failed: {error}");
        ticket.stage = stage;
        let (Stage::Delaying { failure_count, .. } | Stage::DeadLettering { failure_count, .. }) =
            &mut ticket.stage
        else {
            return self.requeue(ticket);
        };
        *failure_count = failure_count.saturating_add(1);
        let delay = Backoff::default().delay(*failure_count);
        if self.phase == Phase::Working {
            self.sleep(ticket, delay);
        } else {
            self.requeue(ticket);
        }
    }

    fn sleep(&mut self, ticket: Ticket<D>, delay: Duration) {
        if self.phase != Phase::Working {
            return self.release_on_stop(ticket);
        }
        let id = self.sleeping.insert(ticket);
        self.commands.push_back(Command::Sleep(id, delay));
    }

    fn release_on_stop(&mut self, mut ticket: Ticket<D>) {
        self.release_slots(&mut ticket);
        match &mut ticket.stage {
            // Further stops would take a failing message to the broker's delivery limit.
            Stage::Backoff(reason) if ticket.is_at_limit || ticket.is_last_delivery => {
                ticket.stage = Stage::DeadLettering {
                    reason: DeadLetterReason::Exhausted(mem::take(reason)),
                    failure_count: 0,
                };
                self.dispatch(ticket);
            }
            Stage::Delaying { .. } | Stage::DeadLettering { .. } => self.dispatch(ticket),
            _ => self.requeue(ticket),
        }
    }

    fn requeue(&mut self, ticket: Ticket<D>) {
        self.report.returned += 1;
        self.commands.push_back(Command::Requeue(ticket.delivery));
    }

    /// Issues the command for the ticket's stage.
    fn dispatch(&mut self, mut ticket: Ticket<D>) {
        self.publishing_count += usize::from(is_first_publish(&ticket.stage));
        let command = match &ticket.stage {
            Stage::Backoff(_) if ticket.slot_count > 0 => {
                self.release_slots(&mut ticket);
                return self.ready.push_front(ticket);
            }
            Stage::Ready | Stage::Backoff(_) => return self.ready.push_back(ticket),
            Stage::Isolating => Command::Isolate(ticket),
            Stage::Running => Command::Handle(ticket),
            &Stage::Delaying { delay, .. } => Command::Delay(ticket, delay),
            Stage::DeadLettering { reason, .. } => {
                let reason = reason.clone();
                Command::DeadLetter(ticket, reason)
            }
        };
        self.outstanding_count += 1;
        self.commands.push_back(command);
    }

    fn acquire_slots(&mut self, ticket: &mut Ticket<D>, slot_count: usize) {
        ticket.slot_count = slot_count;
        self.used_slot_count += slot_count;
        debug_assert!(self.used_slot_count <= self.policy.concurrency);
    }

    fn release_slots(&mut self, ticket: &mut Ticket<D>) {
        self.used_slot_count -= mem::take(&mut ticket.slot_count);
    }
}

/// Suspects do not wait for later tries, or a full dead-letter queue would block them.
fn is_first_publish(stage: &Stage) -> bool {
    matches!(
        stage,
        Stage::Delaying { failure_count, .. } | Stage::DeadLettering { failure_count, .. }
            if *failure_count == 0
    )
}

fn sanitize_reason(reason: &str) -> String {
    let truncated = reason.chars().take(MAX_REASON_LENGTH).collect::<String>();
    truncated.replace(char::is_control, " ")
}
