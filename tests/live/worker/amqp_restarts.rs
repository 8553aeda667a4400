//! What graceful restarts and redeliveries do to the messages of a worker on RabbitMQ.

use std::future::ready;
use std::sync::mpsc;
use std::time::Duration;

use exuvia_mio::amqp::*;
use exuvia_tests::{PATIENCE, RabbitMq, wait_until};

use super::amqp::{Fixture, Running, build_quorum_queue, get_header};
use super::{Calls, build_fast_policy};

const HOUR: Duration = Duration::from_secs(3600);

fn build_serial_worker(fixture: &Fixture, prefetch: u16, target: DeadLetter) -> Worker {
    let consume = Consume::queue(&fixture.jobs).prefetch(prefetch);
    let worker = fixture.client.worker(consume, target);
    worker.policy(Policy::default().concurrency(1))
}

/// Runs `worker` until it has returned `verdict` for one job.
fn run_one_job(worker: Worker, calls: &Calls, verdict: Verdict) -> Report {
    let (stopper, calls) = (worker.stopper(), calls.clone());
    let running = Running::new(worker, move |job| {
        calls.record(job.body(), job.attempt());
        stopper.stop();
        ready(verdict.clone())
    });
    running.end().unwrap()
}

#[test]
fn a_redelivered_message_keeps_its_position_routing_key_and_headers() {
    for build_queue in [Queue::classic, Queue::quorum] {
        let fixture = Fixture::open(|name| build_queue(name).dead_letter_exchange("amq.direct"));
        let key = format!("{}.key", fixture.jobs);
        for (queue, exchange) in [(&fixture.jobs, "amq.topic"), (&fixture.dead, "amq.direct")] {
            let binding = Binding::queue(queue, exchange).key(&key);
            fixture.client.declare(binding).wait().unwrap();
        }
        let publisher = fixture.client.publisher();
        for index in 0..20 {
            let message = Message::to("amq.topic", &key, index.to_string());
            publisher.publish(message).wait().unwrap();
        }
        let calls = Calls::default();
        let worker = build_serial_worker(&fixture, 5, DeadLetter::Discard);
        run_one_job(worker, &calls, Verdict::Ack);
        fixture.wait_for_ready_jobs(19);

        let (sender, jobs) = mpsc::channel();
        let worker = build_serial_worker(&fixture, 5, DeadLetter::Discard);
        let running = Running::new(worker, move |job| {
            sender.send(job).unwrap();
            ready(Verdict::dead_letter("invalid"))
        });
        for index in 1..20 {
            let job = jobs.recv_timeout(PATIENCE).unwrap();
            assert_eq!(job.body(), index.to_string().as_bytes());
            assert!(job.header("exuvia-queue").is_none());
            assert!(index > 1 || job.is_redelivered());
            assert_eq!(fixture.take(&fixture.dead).routing_key(), key.as_bytes());
        }
        assert_eq!(running.stop().discarded, 19);
    }
}

#[test]
fn a_retry_loop_through_a_ttl_queue_sees_every_death_count() {
    const LAST_COUNT: u64 = 18;
    let fixture =
        Fixture::open(|name| Queue::quorum(&name).dead_letter_to_queue(&(name + ".wait")));
    let ttl_queue = Queue::quorum(format!("{}.wait", fixture.jobs))
        .message_ttl(Duration::from_millis(5))
        .dead_letter_to_queue(&fixture.jobs);
    fixture.client.declare(ttl_queue).wait().unwrap();
    fixture.publish_jobs(&["job"]);

    let (sender, counts) = mpsc::channel();
    let worker = fixture.client.worker(&fixture.jobs, DeadLetter::Discard);
    let running = Running::new(worker, move |job| {
        let count = job.deaths().map(|death| death.count).max().unwrap_or(0);
        sender.send(count).unwrap();
        ready(match count {
            LAST_COUNT => Verdict::Ack,
            _ => Verdict::dead_letter("retry later"),
        })
    });
    for expected in 0..=LAST_COUNT {
        assert_eq!(counts.recv_timeout(PATIENCE), Ok(expected));
    }
    assert_eq!(running.stop().acked, 1);
}

#[test]
fn the_headers_of_a_copy_made_by_version_0_1_are_read() {
    let fixture = Fixture::open(Queue::quorum);
    let copy = Message::to_queue(&fixture.jobs, "job")
        .with_header("exuvia-queue", fixture.jobs.as_str())
        .with_header("exuvia-exchange", "shop")
        .with_header("exuvia-routing-key", "order.new")
        .with_header("exuvia-attempts", 2_i64)
        .with_header("exuvia-interruptions", 4_i64)
        .with_header("x-delivery-count", 99_i64);
    fixture.client.publisher().publish(copy).wait().unwrap();

    let (sender, jobs) = mpsc::channel();
    let worker = fixture.worker(&fixture.client, build_fast_policy());
    let running = Running::new(worker, move |job| {
        sender.send(job).unwrap();
        ready(Verdict::retry("unavailable"))
    });
    let job = jobs.recv_timeout(PATIENCE).unwrap();
    assert_eq!((job.attempt(), job.is_redelivered()), (3, true));
    assert_eq!(job.exchange(), b"shop");
    assert_eq!(job.routing_key(), b"order.new");

    let dead = fixture.take(&fixture.dead);
    assert_eq!(running.stop().retries, 0);
    assert_eq!(dead.header("exuvia-attempts"), Some(ValueRef::I64(3)));
    assert_eq!(dead.header("exuvia-interruptions"), Some(ValueRef::I64(4)));
    let names = ["exuvia-queue", "exuvia-exchange", "exuvia-routing-key"];
    let expected = [fixture.jobs.as_str(), "shop", "order.new"];
    assert_eq!(names.map(|name| get_header(&dead, name)), expected);
}

/// A classic queue passes on the publisher's headers, so it can present those of RabbitMQ 4.3.
#[test]
fn a_redelivery_counts_as_an_interruption_only_if_the_broker_counts_it_as_failed() {
    let acquired = Properties::new().header("x-acquired-count", 5_i64);
    let failed = acquired.clone().header("x-delivery-count", 2_i64);
    let fixture = Fixture::open(Queue::classic);
    for (properties, expected) in [(Properties::new(), 1), (acquired, 0), (failed, 2)] {
        let message = Message::to_queue(&fixture.jobs, "job").with_properties(&properties);
        fixture.client.publisher().publish(message).wait().unwrap();
        let delivery = fixture.client.get(&fixture.jobs).wait().unwrap();
        delivery.unwrap().requeue().unwrap();

        let worker = fixture.worker(&fixture.client, Policy::default());
        run_one_job(worker, &Calls::default(), Verdict::dead_letter("invalid"));
        let dead = fixture.take(&fixture.dead);
        let count = dead.header("exuvia-interruptions");
        assert_eq!(count, Some(ValueRef::I64(expected)));
        fixture.wait_for_ready_jobs(0);
    }
}

#[test]
fn prefetched_messages_are_not_dead_lettered_after_many_graceful_restarts() {
    let (fixture, calls) = (Fixture::open(build_quorum_queue), Calls::default());
    let bodies = fixture.publish_numbered_jobs(20);
    for remaining_count in (0..bodies.len()).rev() {
        let worker = build_serial_worker(&fixture, 100, DeadLetter::queue(&fixture.dead));
        let report = run_one_job(worker, &calls, Verdict::Ack);
        assert_eq!((report.acked, report.dead_lettered), (1, 0));
        fixture.wait_for_ready_jobs(remaining_count);
    }
    assert_eq!(calls.get_bodies(), bodies);
}

#[test]
fn a_message_that_fails_before_every_stop_is_dead_lettered_before_the_broker_drops_it() {
    let (fixture, calls) = (Fixture::open(build_quorum_queue), Calls::default());
    fixture.publish_jobs(&["job"]);
    for delivery_count in 0..=15 {
        fixture.wait_for_ready_jobs(1);
        let worker = fixture.worker(&fixture.client, Policy::default());
        let report = run_one_job(worker, &calls, Verdict::retry("unavailable"));
        assert_eq!(report.dead_lettered, u64::from(delivery_count == 15));
    }
    let dead = fixture.take(&fixture.dead);
    let reason = get_header(&dead, "exuvia-reason");
    assert_eq!(reason, "out of attempts: unavailable");
}

#[test]
fn a_stop_hands_a_single_active_consumer_queue_to_the_standby_in_order() {
    let fixture = Fixture::open(|name| Queue::quorum(name).single_active_consumer());
    let bodies = fixture.publish_numbered_jobs(30);
    let (sender, jobs) = mpsc::channel();
    let consume = Consume::queue(&fixture.jobs).prefetch(10);
    let worker = fixture.client.worker(consume, DeadLetter::Discard);
    let policy = Policy::default().concurrency(1).backoff(HOUR, HOUR);
    let active = Running::new(worker.policy(policy), move |job| {
        sender.send(job).unwrap();
        ready(Verdict::retry("unavailable"))
    });
    for _ in 0..10 {
        jobs.recv_timeout(PATIENCE).unwrap();
    }

    let calls = Calls::default();
    let worker = build_serial_worker(&fixture, 10, DeadLetter::Discard);
    let standby = Running::start_with_verdicts(worker, &calls);
    wait_until("the standby's subscription", || {
        // A passive declare counts only the active consumer.
        let queues = RabbitMq::shared().ctl(&["list_consumers", "queue_name"]);
        queues.lines().filter(|name| *name == fixture.jobs).count() == 2
    });
    assert_eq!(active.stop().returned, 10);
    calls.wait_for(bodies.len());
    standby.stop();
    assert_eq!(calls.get_bodies(), bodies);
}
