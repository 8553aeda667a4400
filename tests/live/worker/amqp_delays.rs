//! Delayed retries on RabbitMQ.

use std::future::ready;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use exuvia_mio::amqp::*;
use exuvia_tests::{PATIENCE, Permissions, RabbitMq, wait_until};

use super::Calls;
use super::amqp::{Fixture, Running, get_header};

/// Starts a worker that retries each job once, after the milliseconds in its body.
fn start_delaying_worker(worker: Worker, calls: &Calls) -> Running {
    let calls = calls.clone();
    Running::new(worker, move |job| {
        let millis = calls.record(job.body(), job.attempt()).parse().unwrap();
        ready(match job.attempt() {
            1 => Verdict::retry_after(Duration::from_millis(millis), "unavailable"),
            _ => Verdict::Ack,
        })
    })
}

/// Checks that one job is retried no sooner than it asks, and returns `Report::delayed`.
fn run_one_delayed_retry(fixture: &Fixture, worker: Worker) -> u64 {
    let (delay, (sender, calls)) = (Duration::from_millis(200), mpsc::channel());
    fixture.publish_jobs(&["job"]);
    let running = Running::new(worker, move |job| {
        sender.send((job.attempt(), Instant::now())).unwrap();
        ready(match job.attempt() {
            1 => Verdict::retry_after(delay, "unavailable"),
            _ => Verdict::Ack,
        })
    });
    let [first, second] = [(); 2].map(|()| calls.recv_timeout(PATIENCE).unwrap());
    assert_eq!((first.0, second.0), (1, 2));
    // The broker's clock has a resolution of one millisecond.
    assert!(second.1 - first.1 >= delay - Duration::from_millis(1));
    let report = running.stop();
    assert_eq!(report.acked, 1);
    report.delayed
}

#[test]
fn a_long_delay_blocks_neither_the_prefetch_nor_a_short_delay() {
    let (fixture, calls) = (Fixture::open(Queue::quorum), Calls::default());
    fixture.publish_jobs(&["3600000", "50"]);
    let consume = Consume::queue(&fixture.jobs).prefetch(1);
    let worker = fixture.client.worker(consume, DeadLetter::Discard);
    let running = start_delaying_worker(worker, &calls);
    calls.wait_for(3);
    let report = running.stop();
    assert_eq!(calls.get_bodies(), ["3600000", "50", "50"]);
    assert_eq!((report.delayed, report.acked, report.returned), (2, 1, 0));
    let delay_queue = format!("{}.delay.4096s", fixture.jobs);
    assert_eq!(fixture.inspect(&delay_queue).messages, 1);
    fixture.assert_no_jobs();
}

#[test]
fn delayed_retries_count_as_attempts_and_keep_the_routing_key() {
    let fixture = Fixture::open(|name| Queue::quorum(name).dead_letter_exchange("amq.direct"));
    let key = format!("{}.key", fixture.jobs);
    for (queue, exchange) in [(&fixture.jobs, "amq.topic"), (&fixture.dead, "amq.direct")] {
        let binding = Binding::queue(queue, exchange).key(&key);
        fixture.client.declare(binding).wait().unwrap();
    }
    let message = Message::to("amq.topic", &key, "job").with_header("trace", "t1");
    fixture.client.publisher().publish(message).wait().unwrap();

    let (sender, jobs) = mpsc::channel();
    let worker = fixture.client.worker(&fixture.jobs, DeadLetter::Discard);
    let running = Running::new(worker.policy(Policy::default().attempts(3)), move |job| {
        sender.send(job).unwrap();
        ready(Verdict::retry_after(Duration::ZERO, "unavailable"))
    });
    for attempt in 1..=3 {
        let job = jobs.recv_timeout(PATIENCE).unwrap();
        assert_eq!((job.attempt(), get_header(&job, "trace")), (attempt, "t1"));
        assert_eq!(job.exchange(), b"amq.topic");
        assert_eq!(job.routing_key(), key.as_bytes());
    }
    assert_eq!(fixture.take(&fixture.dead).body(), b"job");
    let report = running.stop();
    assert_eq!((report.delayed, report.discarded), (2, 1));
}

#[test]
fn a_delayed_retry_survives_a_broker_restart_and_a_full_work_queue() {
    let mut broker = RabbitMq::builder()
        .advanced_config("[{rabbit, [{dead_letter_worker_publisher_confirm_timeout, 500}]}].")
        .start();
    let fixture = Fixture::open_on(&broker, |name| {
        (Queue::classic(name).max_length(1)).overflow(Overflow::RejectPublish)
    });
    fixture.publish_jobs(&["job"]);
    let consume = Consume::queue(&fixture.jobs).prefetch(1);
    let worker = fixture.client.worker(consume, DeadLetter::Discard);
    let (stopper, publisher) = (worker.stopper(), fixture.client.publisher());
    let filler = Message::to_queue(fixture.jobs.clone(), "filler");
    let report = worker.run_blocking(move |_| {
        publisher.publish(filler.clone()).wait().unwrap();
        stopper.stop();
        Verdict::retry_after(Duration::from_secs(2), "unavailable")
    });
    assert_eq!(report.unwrap().delayed, 1);
    fixture.wait_for_ready_jobs(1);
    broker.restart();

    wait_until("the expiry of the delay", || {
        let delay_queue = format!("{}.delay.2s", fixture.jobs);
        let inspected = fixture.client.inspect_queue(delay_queue).wait();
        inspected.is_ok_and(|info| info.messages == 0)
    });
    let calls = Calls::default();
    let worker = fixture.worker(&fixture.client, Policy::default());
    let running = Running::start_with_verdicts(worker, &calls);
    wait_until("the retry", || calls.attempts("job").contains(&2));
    running.stop();
}

#[test]
fn the_worker_holds_a_delayed_retry_from_a_stream() {
    let fixture = Fixture::open(Queue::stream);
    let consume = Consume::queue(&fixture.jobs).start_at(StreamStart::First);
    let worker = fixture.client.worker(consume, DeadLetter::Discard);
    assert_eq!(run_one_delayed_retry(&fixture, worker), 0);
}

#[test]
fn the_worker_holds_a_delayed_retry_from_an_exclusive_queue() {
    let fixture = Fixture::open(Queue::exclusive);
    let worker = fixture.worker(&fixture.client, Policy::default());
    assert_eq!(run_one_delayed_retry(&fixture, worker), 0);
    let delay_queue = format!("{}.delay.1s", fixture.jobs);
    assert!(fixture.client.inspect_queue(delay_queue).wait().is_err());
}

#[test]
fn without_configure_permission_the_broker_holds_a_retry_only_in_an_existing_delay_queue() {
    let (broker, fixture) = (RabbitMq::shared(), Fixture::open(Queue::quorum));
    broker.add_user("worker-delays", "guest");
    let permissions = Permissions {
        configure: "^$",
        ..Permissions::ALL
    };
    broker.permit("worker-delays", "/", permissions);
    let url = broker.url().replacen("guest", "worker-delays", 1);
    let restricted = connect(url).wait().unwrap();
    for (client, delayed_count) in [(&restricted, 0), (&fixture.client, 1), (&restricted, 1)] {
        let worker = fixture.worker(client, Policy::default());
        assert_eq!(run_one_delayed_retry(&fixture, worker), delayed_count);
        fixture.wait_for_ready_jobs(0);
    }
}

#[test]
fn a_deleted_delay_queue_is_declared_again() {
    let (fixture, calls) = (Fixture::open(Queue::classic), Calls::default());
    let worker = fixture.worker(&fixture.client, Policy::default());
    let running = start_delaying_worker(worker, &calls);
    fixture.publish_jobs(&["10"]);
    calls.wait_for(2);
    let delay_queue = format!("{}.delay.1s", fixture.jobs);
    let deletion = fixture.client.delete_queue(delay_queue, DeleteIf::Always);
    deletion.wait().unwrap();
    fixture.publish_jobs(&["20"]);
    calls.wait_for(4);
    assert_eq!(running.stop().delayed, 2);
}
