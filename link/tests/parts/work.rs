//! A worker's decisions, against a model of a queue.

use std::collections::VecDeque;
use std::iter;
use std::time::Duration;

use exuvia_link::work::*;

fn take_commands(scheduler: &mut Scheduler<usize>) -> Vec<Command<usize>> {
    iter::from_fn(|| scheduler.poll_command()).collect()
}

#[track_caller]
fn take_ticket(scheduler: &mut Scheduler<usize>) -> Ticket<usize> {
    match scheduler.poll_command() {
        Some(Command::Isolate(ticket) | Command::Handle(ticket)) => ticket,
        Some(Command::Delay(ticket, _) | Command::DeadLetter(ticket, _)) => ticket,
        other => panic!("expected a command with a ticket, got {other:?}"),
    }
}

fn deliver(scheduler: &mut Scheduler<usize>, message: usize, interruptions: u32) {
    let mut arrival = Arrival::default();
    arrival.history.interruptions = interruptions;
    scheduler.accept(message, arrival);
}

#[test]
fn delays_double_up_to_the_limit_and_the_last_attempt_ends_in_a_dead_letter() {
    let second = Duration::from_secs(1);
    let mut scheduler = Scheduler::new(Policy::default().backoff(second, second * 4), 1);
    deliver(&mut scheduler, 7, 0);
    let mut max_delays = [1, 2, 4, 4].into_iter().map(|factor| second * factor);
    let reason = loop {
        match scheduler.poll_command().unwrap() {
            Command::Handle(ticket) => {
                let reason = "\n".repeat(1000);
                scheduler.resume(ticket, Outcome::Handled(Verdict::Retry(reason)));
            }
            Command::Sleep(id, delay) => {
                let max_delay = max_delays.next().unwrap();
                assert!((max_delay / 2..=max_delay).contains(&delay), "{delay:?}");
                scheduler.wake(id);
            }
            Command::DeadLetter(_, reason) => break reason,
            other => panic!("{other:?}"),
        }
    };
    assert_eq!(max_delays.next(), None);
    assert_eq!(reason, DeadLetterReason::Exhausted(" ".repeat(256)));
}

#[test]
fn messages_with_two_interruptions_run_concurrently() {
    let mut scheduler = Scheduler::new(Policy::default(), 1);
    deliver(&mut scheduler, 1, 2);
    deliver(&mut scheduler, 2, 2);
    let commands = take_commands(&mut scheduler);
    assert!(matches!(
        commands[..],
        [Command::Handle(_), Command::Handle(_)]
    ));
    assert_eq!(scheduler.get_demand(), 14);
}

#[test]
fn there_is_no_demand_while_a_suspect_waits_or_runs() {
    let mut scheduler = Scheduler::new(Policy::default(), 1);
    deliver(&mut scheduler, 1, 0);
    let running = take_ticket(&mut scheduler);
    deliver(&mut scheduler, 2, 3);
    assert!(take_commands(&mut scheduler).is_empty());
    assert_eq!(scheduler.get_demand(), 0);

    scheduler.resume(running, Outcome::Handled(Verdict::Ack));
    assert!(matches!(scheduler.poll_command(), Some(Command::Ack(1))));
    let isolated = Outcome::Isolated(CrashRecord::NotFound);
    for outcome in [isolated, Outcome::Handled(Verdict::Ack)] {
        let suspect = take_ticket(&mut scheduler);
        assert_eq!(scheduler.get_demand(), 0);
        scheduler.resume(suspect, outcome);
    }
    assert_eq!(scheduler.get_demand(), 16);
}

#[test]
fn a_delayed_retry_is_acked_only_after_its_copy_is_confirmed() {
    let mut scheduler = Scheduler::new(Policy::default(), 1);
    deliver(&mut scheduler, 1, 0);
    let ticket = take_ticket(&mut scheduler);
    let verdict = Verdict::retry_after(Duration::from_secs(60), "unavailable");
    scheduler.resume(ticket, Outcome::Handled(verdict));
    let ticket = take_ticket(&mut scheduler);
    scheduler.resume(ticket, Outcome::CopyFailed("nacked".into()));
    let [Command::Sleep(id, _)] = take_commands(&mut scheduler)[..] else {
        panic!("expected only a sleep");
    };
    scheduler.wake(id);
    let ticket = take_ticket(&mut scheduler);
    assert_eq!(ticket.history.attempts, 1);
    scheduler.resume(ticket, Outcome::Copied);
    let commands = take_commands(&mut scheduler);
    assert!(matches!(commands[..], [Command::Ack(1)]));
}

#[test]
fn a_delayed_retry_is_not_held_in_the_worker_on_its_last_delivery() {
    let mut scheduler = Scheduler::new(Policy::default(), 1);
    let arrival = Arrival {
        is_last_delivery: true,
        ..Arrival::default()
    };
    scheduler.accept(1, arrival);
    let verdict = Verdict::retry_after(Duration::from_secs(3600), "unavailable");
    let unsupported = Outcome::DelayUnsupported("no permission".into());
    for outcome in [Outcome::Handled(verdict), unsupported] {
        let ticket = take_ticket(&mut scheduler);
        scheduler.resume(ticket, outcome);
    }
    let commands = take_commands(&mut scheduler);
    assert!(matches!(commands[..], [Command::DeadLetter(..)]));
}

#[test]
fn a_stop_dead_letters_a_failing_message_only_at_the_interruption_limit() {
    for (interruptions, is_dead_lettered) in [(14, false), (15, true)] {
        let mut scheduler = Scheduler::new(Policy::default(), 1);
        deliver(&mut scheduler, 1, interruptions);
        let isolated = Outcome::Isolated(CrashRecord::NotFound);
        for outcome in [isolated, Outcome::Handled(Verdict::retry("unavailable"))] {
            let ticket = take_ticket(&mut scheduler);
            scheduler.resume(ticket, outcome);
        }
        scheduler.stop();
        match take_commands(&mut scheduler)[..] {
            [Command::Sleep(..), Command::DeadLetter(..)] => assert!(is_dead_lettered),
            [Command::Sleep(..), Command::Requeue(1)] => assert!(!is_dead_lettered),
            ref other => panic!("{other:?}"),
        }
    }
}

/// A queue that counts deliveries, read by a process that prefetches all of it.
struct Model {
    /// Each message with its delivery count.
    queue: VecDeque<(usize, u32)>,
    poison: Vec<usize>,
    /// Messages whose first attempt in each process fails.
    flaky: Vec<usize>,
    supports_records: bool,
    crash_record: Option<usize>,
    dead_letters: Vec<usize>,
}

impl Model {
    /// Runs one process until it crashes or the queue is empty. Acks leave it only when flushed.
    fn run_process(&mut self, rng: &mut fastrand::Rng) {
        let mut scheduler = Scheduler::new(Policy::default(), rng.u64(..));
        let mut prefetched = self.queue.clone();
        let (mut in_progress, mut unflushed) = (Vec::new(), Vec::new());
        loop {
            in_progress.extend(take_commands(&mut scheduler));
            let is_ack = |command: &mut Command<usize>| matches!(command, Command::Ack(_));
            unflushed.extend(in_progress.extract_if(.., is_ack));
            if let Some((message, count)) = prefetched.pop_front_if(|_| scheduler.get_demand() > 0)
            {
                deliver(&mut scheduler, message, count);
                continue;
            }
            if in_progress.is_empty() {
                return self.flush_acks(&mut unflushed);
            }
            match in_progress.swap_remove(rng.usize(..in_progress.len())) {
                Command::Isolate(ticket) => {
                    self.flush_acks(&mut unflushed);
                    let record = self.exchange_record(&ticket);
                    scheduler.resume(ticket, Outcome::Isolated(record));
                }
                Command::Handle(ticket) if self.poison.contains(&ticket.delivery) => break,
                Command::Handle(ticket) => {
                    self.crash_record = None;
                    let is_flaky = self.flaky.contains(&ticket.delivery);
                    let verdict = match ticket.history.attempts {
                        0 if is_flaky => Verdict::retry("unavailable"),
                        _ => Verdict::Ack,
                    };
                    scheduler.resume(ticket, Outcome::Handled(verdict));
                }
                Command::DeadLetter(ticket, _) => {
                    self.dead_letters.push(ticket.delivery);
                    scheduler.resume(ticket, Outcome::Copied);
                }
                Command::Sleep(id, _) => scheduler.wake(id),
                other => panic!("{other:?}"),
            }
        }
        self.queue.iter_mut().for_each(|(_, count)| *count += 1);
    }

    fn flush_acks(&mut self, acks: &mut Vec<Command<usize>>) {
        for ack in acks.drain(..) {
            (self.queue).retain(|entry| !matches!(ack, Command::Ack(acked) if acked == entry.0));
        }
    }

    fn exchange_record(&mut self, ticket: &Ticket<usize>) -> CrashRecord {
        if !self.supports_records {
            return CrashRecord::Unsupported;
        }
        if ticket.is_at_limit && self.crash_record.replace(ticket.delivery) == Some(ticket.delivery)
        {
            return CrashRecord::Found;
        }
        CrashRecord::NotFound
    }
}

#[test]
fn only_the_messages_that_crash_the_process_are_dead_lettered() {
    super::for_seeds(200, |rng| {
        let poison = [0..33, 33..66, 66..100]
            .map(|range| rng.usize(range))
            .into();
        let mut model = Model {
            queue: (0..100).map(|message| (message, 0)).collect(),
            poison,
            flaky: (0..100).filter(|_| rng.bool()).collect(),
            supports_records: rng.bool(),
            crash_record: None,
            dead_letters: Vec::new(),
        };
        // The first poison message takes 16 processes, and each further message one.
        for _ in 0..19 {
            model.run_process(rng);
        }
        assert_eq!(model.queue, []);
        assert_eq!(model.dead_letters, model.poison);
    });
}
