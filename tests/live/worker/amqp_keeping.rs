//! The worker on RabbitMQ, with messages that are oversize, or that dead-lettering routes back.

use std::time::Duration;

use exuvia_mio::amqp::*;
use exuvia_tests::{RabbitMq, wait_until};

use super::amqp::{Fixture, Running, get_header};
use super::{Calls, build_fast_policy};

/// A client that reads no body above 1,000 bytes.
fn connect_with_size_limit() -> Client {
    let mut config: Config = RabbitMq::shared().url().parse().unwrap();
    config.limits.max_message = 1000;
    connect(config).wait().unwrap()
}

fn build_large_body() -> String {
    "x".repeat(2000)
}

fn with_dead_letter_exchange(name: String) -> Queue {
    Queue::classic(&name).dead_letter_to_queue(&(name + ".dead"))
}

fn assert_oversize_messages_stay_and_block_nothing(fixture: &Fixture) {
    fixture.publish_jobs(&[build_large_body().as_str(); 5]);
    fixture.publish_jobs(&["good"]);
    let (client, calls) = (connect_with_size_limit(), Calls::default());
    let consume = Consume::queue(&fixture.jobs).prefetch(2);
    let worker = client.worker(consume, DeadLetter::queue(&fixture.dead));
    let running = Running::start_with_verdicts(worker, &calls);
    calls.wait_for(1);
    for _ in 0..5 {
        assert!(get_header(&fixture.take(&fixture.dead), "exuvia-reason").contains("2000 bytes"));
    }
    let report = running.stop();
    assert_eq!((report.too_large, report.acked), (5, 1));
    for _ in 0..5 {
        assert_eq!(fixture.take(&fixture.jobs).body().len(), 2000);
    }
    fixture.assert_no_jobs();
}

#[test]
fn oversize_messages_stay_in_a_classic_queue_and_block_nothing() {
    assert_oversize_messages_stay_and_block_nothing(&Fixture::open(Queue::classic));
}

#[test]
fn oversize_messages_stay_in_a_quorum_queue_and_block_nothing() {
    let fixture = Fixture::open(|name| Queue::quorum(name).delivery_limit(1));
    assert_oversize_messages_stay_and_block_nothing(&fixture);
}

#[test]
fn an_exclusive_worker_fails_once_oversize_messages_fill_its_prefetch() {
    let (fixture, client) = (Fixture::open(Queue::classic), connect_with_size_limit());
    fixture.publish_jobs(&[&build_large_body()]);
    let consume = Consume::queue(&fixture.jobs).prefetch(1).exclusive();
    let worker = client.worker(consume, DeadLetter::queue(&fixture.dead));
    let error = Running::start_with_verdicts(worker, &Calls::default()).end();
    assert!(error.unwrap_err().to_string().contains("max_message"));
    assert_eq!(fixture.take(&fixture.jobs).body().len(), 2000);
}

fn assert_an_oversize_message_is_noted_and_rejected(fixture: &Fixture, worker: Worker) {
    fixture.publish_jobs(&[&build_large_body(), "good"]);
    let calls = Calls::default();
    let running = Running::start_with_verdicts(worker, &calls);
    let (notice, whole) = (fixture.take(&fixture.dead), fixture.take(&fixture.dead));
    assert!(get_header(&notice, "exuvia-reason").contains("2000 bytes"));
    assert_eq!((notice.body().len(), whole.body().len()), (0, 2000));
    calls.wait_for(1);
    let report = running.stop();
    assert_eq!((report.too_large, report.acked, calls.count()), (1, 1, 1));
}

#[test]
fn an_oversize_message_goes_to_a_dead_letter_exchange_that_the_client_declared() {
    let (fixture, client) = (
        Fixture::open(with_dead_letter_exchange),
        connect_with_size_limit(),
    );
    let queue = with_dead_letter_exchange(fixture.jobs.clone());
    client.declare(queue).wait().unwrap();
    assert_an_oversize_message_is_noted_and_rejected(
        &fixture,
        fixture.worker(&client, build_fast_policy()),
    );
}

#[test]
fn an_oversize_message_is_rejected_on_request() {
    let (fixture, client) = (
        Fixture::open(with_dead_letter_exchange),
        connect_with_size_limit(),
    );
    let worker = fixture
        .worker(&client, build_fast_policy())
        .reject_too_large();
    assert_an_oversize_message_is_noted_and_rejected(&fixture, worker);
}

/// Checks that "bad" is handled `call_count` times, and then waits while "good" passes.
fn assert_the_loop_is_throttled(fixture: &Fixture, target: DeadLetter, call_count: usize) {
    fixture.publish_jobs(&["bad"]);
    let (calls, hour) = (Calls::default(), Duration::from_secs(3600));
    let worker = fixture.client.worker(&fixture.jobs, target);
    let worker = worker.policy(Policy::default().backoff(hour, hour));
    let running = Running::start_with_verdicts(worker, &calls);
    calls.wait_for(call_count);
    fixture.publish_jobs(&["good"]);
    wait_until("the next job", || !calls.attempts("good").is_empty());
    running.stop();
    assert_eq!(calls.attempts("bad").len(), call_count);
    assert_eq!(fixture.take(&fixture.jobs).body(), b"bad");
    fixture.assert_no_jobs();
}

#[test]
fn a_dead_letter_that_the_target_routes_back_does_not_spin() {
    let fixture = Fixture::open(Queue::classic);
    let binding = Binding::queue(&fixture.jobs, "amq.direct").key(&fixture.jobs);
    fixture.client.declare(binding).wait().unwrap();
    assert_the_loop_is_throttled(
        &fixture,
        DeadLetter::exchange("amq.direct", &fixture.jobs),
        2,
    );
}

#[test]
fn a_rejected_message_that_the_queue_routes_back_does_not_spin() {
    let fixture = Fixture::open(|name| Queue::classic(&name).dead_letter_to_queue(&name));
    assert_the_loop_is_throttled(&fixture, DeadLetter::Discard, 4);
}

#[test]
fn a_detour_through_a_delaying_queue_is_not_taken_for_a_loop() {
    let fixture =
        Fixture::open(|name| Queue::classic(&name).dead_letter_to_queue(&(name + ".delay")));
    let delay = Queue::classic(format!("{}.delay", fixture.jobs))
        .message_ttl(Duration::from_millis(5))
        .dead_letter_to_queue(&fixture.jobs);
    fixture.client.declare(delay).wait().unwrap();
    fixture.publish_jobs(&["bad"]);
    let calls = Calls::default();
    let hour = Duration::from_secs(3600);
    let worker = fixture.client.worker(&fixture.jobs, DeadLetter::Discard);
    let worker = worker.policy(Policy::default().backoff(hour, hour));
    let running = Running::start_with_verdicts(worker, &calls);
    calls.wait_for(8);
    assert!(running.stop().discarded >= 7);
}
