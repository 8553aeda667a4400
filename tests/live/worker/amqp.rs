//! The worker on RabbitMQ, while nothing goes wrong around it.

use std::future::pending;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use exuvia_mio::amqp::*;
use exuvia_tests::{PATIENCE, RabbitMq, Version, wait_for, wait_until};

use super::{Calls, build_fast_policy, choose_verdict, running};

/// A queue of jobs and one of dead letters.
pub(super) struct Fixture {
    pub(super) client: Client,
    pub(super) jobs: String,
    pub(super) dead: String,
}

impl Fixture {
    pub(super) fn open(kind: impl Fn(String) -> Queue) -> Self {
        Self::open_on(RabbitMq::shared(), kind)
    }

    pub(super) fn open_on(broker: &RabbitMq, kind: impl Fn(String) -> Queue) -> Self {
        static OPENED: AtomicUsize = AtomicUsize::new(0);
        let jobs = format!("worker.{}", OPENED.fetch_add(1, Ordering::Relaxed));
        let dead = format!("{jobs}.dead");
        let client = connect(broker.url()).wait().unwrap();
        client.declare(kind(jobs.clone())).wait().unwrap();
        client.declare(Queue::classic(&dead)).wait().unwrap();
        Self { client, jobs, dead }
    }

    pub(super) fn publish_jobs(&self, bodies: &[&str]) {
        let publisher = self.client.publisher();
        for body in bodies {
            let message = Message::to_queue(&self.jobs, *body);
            publisher.enqueue(message).wait().unwrap();
        }
        publisher.flush().wait().unwrap();
    }

    pub(super) fn worker(&self, client: &Client, policy: Policy) -> Worker {
        (client.worker(&self.jobs, DeadLetter::queue(&self.dead))).policy(policy)
    }

    #[track_caller]
    pub(super) fn take(&self, queue: &str) -> Received {
        let delivery = wait_for("a message", || self.client.get(queue).wait().unwrap());
        let (message, token) = delivery.into_parts();
        token.ack().unwrap();
        message
    }

    /// Publishes the bodies `0` to `count - 1`, and returns them.
    pub(super) fn publish_numbered_jobs(&self, count: usize) -> Vec<String> {
        let bodies: Vec<_> = (0..count).map(|index| index.to_string()).collect();
        self.publish_jobs(&bodies.iter().map(String::as_str).collect::<Vec<_>>());
        bodies
    }

    #[track_caller]
    pub(super) fn inspect(&self, queue: &str) -> QueueInfo {
        self.client.inspect_queue(queue).wait().unwrap()
    }

    /// Waits until the queue of jobs has no consumer and `count` ready messages.
    #[track_caller]
    pub(super) fn wait_for_ready_jobs(&self, count: usize) {
        wait_until("the return of the unacked jobs", || {
            let info = self.inspect(&self.jobs);
            (info.consumers, info.messages as usize) == (0, count)
        });
    }

    /// The next message in the queue of jobs is one published now, so no other is left or unacked.
    #[track_caller]
    pub(super) fn assert_no_jobs(&self) {
        let info = || self.client.inspect_queue(&self.jobs).wait().unwrap();
        wait_until("the consumer's end", || info().consumers == 0);
        self.publish_jobs(&["marker"]);
        assert_eq!(self.take(&self.jobs).body(), b"marker");
    }
}

running!();

/// A quorum queue with default settings on RabbitMQ 4, and with the same delivery limit before it.
pub(super) fn build_quorum_queue(name: String) -> Queue {
    if RabbitMq::shared().version() < Version(4, 0, 0) {
        return Queue::quorum(name).delivery_limit(20);
    }
    Queue::quorum(name)
}

#[track_caller]
pub(super) fn get_header<'a>(message: &'a Received, header: &str) -> &'a str {
    message.header(header).unwrap().as_str().unwrap()
}

fn assert_each_verdict_is_carried_out(
    fixture: &Fixture,
    start: impl Fn(Worker, &Calls) -> Running,
) {
    fixture.publish_jobs(&["good", "flaky", "hopeless", "bad", "panic"]);
    let calls = Calls::default();
    let running = start(fixture.worker(&fixture.client, build_fast_policy()), &calls);
    let reasons =
        [(); 3].map(|()| get_header(&fixture.take(&fixture.dead), "exuvia-reason").to_owned());
    calls.wait_for(10);
    super::assert_verdicts(running.stop(), &calls, reasons);
    fixture.assert_no_jobs();
}

#[test]
fn each_verdict_is_carried_out_on_a_classic_queue() {
    assert_each_verdict_is_carried_out(
        &Fixture::open(Queue::classic),
        Running::start_with_verdicts,
    );
}

#[test]
fn retries_spend_nothing_of_a_quorum_queues_delivery_limit() {
    let fixture = Fixture::open(|name| Queue::quorum(name).delivery_limit(1));
    assert_each_verdict_is_carried_out(&fixture, Running::start_with_verdicts);
}

#[test]
fn each_verdict_of_a_blocking_handler_is_carried_out() {
    assert_each_verdict_is_carried_out(
        &Fixture::open(Queue::classic),
        Running::start_blocking_with_verdicts,
    );
}

#[test]
fn no_more_handlers_run_than_allowed_and_a_stop_lets_them_finish() {
    let fixture = Fixture::open(Queue::classic);
    fixture.publish_jobs(&["job"; 10]);
    let (calls, gate) = (Calls::default(), Arc::new(tokio::sync::Semaphore::new(2)));
    let running = Running::new(
        fixture.worker(&fixture.client, build_fast_policy().concurrency(3)),
        {
            let (calls, gate) = (calls.clone(), gate.clone());
            move |job| {
                calls.record(job.body(), job.attempt());
                let gate = gate.clone();
                async move {
                    gate.acquire().await.unwrap().forget();
                    Verdict::Ack
                }
            }
        },
    );
    calls.wait_for(5);
    running.0.stop();
    gate.add_permits(10);
    let report = running.end().unwrap();
    assert_eq!((calls.count(), report.acked, report.unfinished), (5, 5, 0));
    fixture.wait_for_ready_jobs(5);
}

#[test]
fn a_handler_that_misses_the_stops_deadline_leaves_its_message_in_the_queue() {
    let fixture = Fixture::open(Queue::quorum);
    let policy = build_fast_policy().stop_timeout(Duration::from_millis(20));
    let (calls, (release, held)) = (Calls::default(), mpsc::channel::<()>());
    fixture.publish_jobs(&["slow"]);

    let recorded = calls.clone();
    let running = Running::new(fixture.worker(&fixture.client, policy), move |job| {
        recorded.record(job.body(), job.attempt());
        pending()
    });
    calls.wait_for(1);
    assert_eq!(running.stop().unfinished, 1);

    let (recorded, held) = (calls.clone(), std::sync::Mutex::new(held));
    let running = Running::blocking(fixture.worker(&fixture.client, policy), move |job| {
        recorded.record(job.body(), job.attempt());
        let _ = held.lock().unwrap().recv();
        Verdict::Ack
    });
    calls.wait_for(2);
    assert_eq!(running.stop().unfinished, 1);
    drop(release);
    assert_eq!(fixture.take(&fixture.jobs).body(), b"slow");
}

#[test]
fn a_dead_letter_keeps_its_properties_but_neither_expires_nor_follows_its_cc() {
    let fixture = Fixture::open(Queue::classic);
    let properties = Properties::new()
        .message_id("m1")
        .user_id("guest")
        .expiration(Duration::from_secs(600))
        .header("small", 7_u8)
        .header("CC", vec![Value::from(&fixture.jobs)]);
    let message = Message::to_queue(&fixture.jobs, "bad").with_properties(&properties);
    fixture.client.publisher().publish(message).wait().unwrap();

    let running = Running::start_with_verdicts(
        fixture.worker(&fixture.client, build_fast_policy()),
        &Calls::default(),
    );
    let dead = fixture.take(&fixture.dead);
    assert_eq!(running.stop().dead_lettered, 1);
    let fields = dead.properties().unwrap();
    assert_eq!(fields.message_id, Some(&b"m1"[..]));
    assert_eq!((fields.expiration, fields.user_id), (None, None));
    assert_eq!(dead.header("small"), Some(ValueRef::U8(7)));
    assert_eq!(get_header(&dead, "exuvia-user-id"), "guest");
    fixture.assert_no_jobs();
}

#[test]
fn discarding_leaves_a_message_to_the_queues_own_dead_lettering() {
    let fixture =
        Fixture::open(|name| Queue::quorum(&name).dead_letter_to_queue(&(name + ".dead")));
    fixture.publish_jobs(&["bad"]);
    let worker = fixture.client.worker(&fixture.jobs, DeadLetter::Discard);
    let running = Running::start_with_verdicts(worker, &Calls::default());
    let dead = fixture.take(&fixture.dead);
    assert_eq!(dead.deaths().next().unwrap().reason, "rejected");
    assert_eq!(running.stop().discarded, 1);
}

#[test]
fn a_missing_or_circular_target_is_refused_at_the_start() {
    let fixture = Fixture::open(Queue::classic);
    for (target, words) in [
        (DeadLetter::queue("worker.nowhere"), "worker.nowhere"),
        (DeadLetter::exchange("worker.nothing", ""), "worker.nothing"),
        (DeadLetter::queue(&fixture.jobs), "its own queue"),
    ] {
        let running = Running::start_with_verdicts(
            fixture.client.worker(&fixture.jobs, target),
            &Calls::default(),
        );
        let error = running.end().unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn closing_the_client_ends_a_worker_that_waits_to_retry() {
    let fixture = Fixture::open(Queue::classic);
    fixture.publish_jobs(&["hopeless"]);
    let (calls, hour) = (Calls::default(), Duration::from_secs(3600));
    let client = fixture.client.sibling().wait().unwrap();
    let policy = build_fast_policy().backoff(hour, hour).stop_timeout(hour);
    let running = Running::start_with_verdicts(fixture.worker(&client, policy), &calls);
    calls.wait_for(1);
    client.close().wait().unwrap();
    assert_eq!(running.end().unwrap().acked, 0);
    assert_eq!(fixture.take(&fixture.jobs).body(), b"hopeless");
}
