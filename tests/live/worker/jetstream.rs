//! The worker on JetStream.

use std::future::{pending, ready};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use exuvia_mio::nats::jetstream::*;
use exuvia_mio::nats::{self, Config};
use exuvia_tests::{Nats, PATIENCE, Proxy, wait_for, wait_until};

use super::{Calls, build_fast_policy, choose_verdict, running};

/// A work queue of jobs, and a stream of dead letters.
struct Fixture {
    jetstream: JetStream,
    consumer: ConsumerInfo,
    server: Nats,
}

running!();

impl Fixture {
    fn open(edit: impl FnOnce(&mut ConsumerConfig)) -> Self {
        Self::retaining(Retention::WorkQueue, edit)
    }

    fn retaining(retention: Retention, edit: impl FnOnce(&mut ConsumerConfig)) -> Self {
        let server = Nats::builder().jetstream().start();
        let jetstream = nats::connect(server.url()).wait().unwrap().jetstream();
        let mut jobs = StreamConfig::new("JOBS").subject("jobs");
        jobs.retention = retention;
        for stream in [jobs, StreamConfig::new("DEAD").subject("dead.>")] {
            jetstream.create_stream(&stream).wait().unwrap();
        }
        let mut config = ConsumerConfig::durable("worker");
        edit(&mut config);
        let consumer = jetstream.create_consumer("JOBS", &config).wait().unwrap();
        Self {
            jetstream,
            consumer,
            server,
        }
    }

    fn limit_messages_to(&mut self, bytes: usize) {
        let mut config: Config = self.server.url().parse().unwrap();
        config.inbound.max_message = bytes;
        self.jetstream = nats::connect(config).wait().unwrap().jetstream();
    }

    fn publish_jobs(&self, bodies: &[&str]) {
        for body in bodies {
            self.jetstream
                .publish(Message::new("jobs", *body))
                .wait()
                .unwrap();
        }
    }

    fn worker(&self, policy: Policy) -> Worker {
        let target = DeadLetter::subject("dead.jobs");
        (self.jetstream.worker(&self.consumer, Pull::new(), target)).policy(policy)
    }

    #[track_caller]
    fn dead(&self, sequence: u64) -> StoredMessage {
        let get = || {
            self.jetstream
                .get_message("DEAD", Lookup::Sequence(sequence))
                .wait()
        };
        wait_for("a dead letter", || get().unwrap())
    }

    #[track_caller]
    fn await_jobs(&self, count: u64) {
        let info = || self.jetstream.stream_info("JOBS").wait().unwrap();
        wait_until("the number of jobs", || info().state.messages == count);
    }
}

#[track_caller]
fn get_header<'a>(message: &'a StoredMessage, header: &str) -> &'a str {
    str::from_utf8(message.headers().unwrap().get(header).unwrap()).unwrap()
}

fn assert_each_verdict_is_carried_out(start: impl Fn(Worker, &Calls) -> Running) {
    let (fixture, calls) = (Fixture::open(|_| ()), Calls::default());
    fixture.publish_jobs(&["good", "flaky", "hopeless", "bad", "panic"]);
    let running = start(fixture.worker(build_fast_policy()), &calls);
    fixture.await_jobs(0);
    super::assert_verdicts(
        running.stop(),
        &calls,
        [1, 2, 3].map(|sequence| get_header(&fixture.dead(sequence), "Exuvia-Reason").to_owned()),
    );
}

#[test]
fn each_verdict_is_carried_out() {
    assert_each_verdict_is_carried_out(Running::start_with_verdicts);
}

#[test]
fn each_verdict_of_a_blocking_handler_is_carried_out() {
    assert_each_verdict_is_carried_out(Running::start_blocking_with_verdicts);
}

#[test]
fn a_delay_longer_than_ack_wait_brings_no_redelivery() {
    let fixture = Fixture::open(|config| config.ack_wait = Some(Duration::from_millis(1500)));
    fixture.publish_jobs(&["flaky"]);
    let (calls, delay) = (Calls::default(), Duration::from_secs(4));
    let running = Running::start_with_verdicts(
        fixture.worker(build_fast_policy().backoff(delay, delay)),
        &calls,
    );
    fixture.await_jobs(0);
    assert_eq!(
        (running.stop().acked, calls.attempts("flaky")),
        (1, vec![1, 2])
    );
}

#[test]
fn a_message_that_never_gets_a_verdict_is_dead_lettered_within_max_deliver() {
    let fixture = Fixture::open(|config| {
        config.ack_wait = Some(Duration::from_millis(500));
        config.max_deliver = Some(3);
    });
    fixture.publish_jobs(&["poison"]);
    let policy = build_fast_policy()
        .interruptions(1)
        .stop_timeout(Duration::ZERO);
    for life in 0..2 {
        let (sender, jobs) = mpsc::channel();
        let running = Running::new(fixture.worker(policy), move |job| {
            sender.send(job).unwrap();
            pending()
        });
        let job = jobs.recv_timeout(PATIENCE).unwrap();
        assert_eq!(job.metadata().unwrap().deliveries, life + 1);
        assert_eq!(running.stop().unfinished, 1);
    }
    let running = Running::start_with_verdicts(fixture.worker(policy), &Calls::default());
    assert_eq!(
        get_header(&fixture.dead(1), "Exuvia-Reason"),
        "interrupted 2 times"
    );
    assert_eq!(running.stop().dead_lettered, 1);
}

#[test]
fn a_dead_letter_is_kept_until_its_copy_is_stored() {
    let (fixture, calls) = (Fixture::open(|_| ()), Calls::default());
    let mut dead = fixture.jetstream.stream_info("DEAD").wait().unwrap().config;
    (dead.max_msgs, dead.discard) = (Some(1), Discard::New);
    fixture.jetstream.update_stream(&dead).wait().unwrap();
    let filler = Message::new("dead.filler", "");
    fixture.jetstream.publish(filler).wait().unwrap();
    fixture.publish_jobs(&["bad", "good"]);

    let running = Running::start_with_verdicts(fixture.worker(build_fast_policy()), &calls);
    fixture.await_jobs(1);
    let report = running.stop();
    assert_eq!(
        (report.acked, report.dead_lettered, report.returned),
        (1, 0, 1)
    );

    let running = Running::start_with_verdicts(fixture.worker(build_fast_policy()), &calls);
    calls.wait_for(3);
    fixture.jetstream.delete_message("DEAD", 1).wait().unwrap();
    fixture.await_jobs(0);
    assert_eq!(running.stop().dead_lettered, 1);
}

#[test]
fn a_dead_letter_keeps_its_headers_but_not_its_conditions() {
    let fixture = Fixture::open(|_| ());
    let message = Message::new("jobs", "bad").id("m1").expect_stream("JOBS");
    let published = fixture.jetstream.publish(message.header("Trace", "t1"));
    published.wait().unwrap();
    let running =
        Running::start_with_verdicts(fixture.worker(build_fast_policy()), &Calls::default());
    let dead = fixture.dead(1);
    running.stop();
    let names = [
        "Trace",
        "Exuvia-Nats-Msg-Id",
        "Exuvia-Subject",
        "Exuvia-Sequence",
    ];
    assert_eq!(
        names.map(|name| get_header(&dead, name)),
        ["t1", "m1", "jobs", "1"]
    );
    assert_eq!(dead.body, "bad");
}

#[test]
fn a_body_that_leaves_no_room_for_headers_is_dead_lettered_without_them() {
    let (fixture, body) = (Fixture::open(|_| ()), "x".repeat(1 << 20));
    fixture.publish_jobs(&[&body]);
    let running = Running::blocking(fixture.worker(build_fast_policy()), |_| {
        Verdict::dead_letter("no")
    });
    assert!(fixture.dead(1).body == body.as_bytes());
    assert_eq!(running.stop().dead_lettered, 1);
}

#[test]
fn an_oversize_message_is_noted_and_terminated_and_the_next_is_handled() {
    let mut fixture = Fixture::retaining(Retention::Limits, |config| config.max_ack_pending = 1);
    fixture.publish_jobs(&[&"x".repeat(5000), "good"]);
    fixture.limit_messages_to(4000);
    let calls = Calls::default();
    let running = Running::start_with_verdicts(fixture.worker(build_fast_policy()), &calls);
    calls.wait_for(1);
    assert!(get_header(&fixture.dead(1), "Exuvia-Reason").contains("5000 bytes"));
    assert_eq!(
        (running.stop().too_large, calls.attempts("good")),
        (1, vec![1])
    );
    fixture.await_jobs(2);
}

#[test]
fn a_worker_does_not_start_where_an_oversize_message_would_be_deleted() {
    let mut fixture = Fixture::open(|_| ());
    fixture.publish_jobs(&[&"x".repeat(5000)]);
    fixture.limit_messages_to(4000);
    let running =
        Running::start_with_verdicts(fixture.worker(build_fast_policy()), &Calls::default());
    let error = running.end().unwrap_err();
    assert!(error.to_string().contains("max_message"), "{error}");
    fixture.await_jobs(1);
}

#[test]
fn a_worker_starts_on_a_work_queue_that_refuses_oversize_messages() {
    let mut fixture = Fixture::open(|_| ());
    let mut jobs = fixture.jetstream.stream_info("JOBS").wait().unwrap().config;
    jobs.max_msg_size = Some(4000);
    fixture.jetstream.update_stream(&jobs).wait().unwrap();
    fixture.publish_jobs(&["good"]);
    fixture.limit_messages_to(4000);
    let running =
        Running::start_with_verdicts(fixture.worker(build_fast_policy()), &Calls::default());
    fixture.await_jobs(0);
    assert_eq!(running.stop().acked, 1);
}

#[test]
fn an_oversize_message_from_before_a_work_queues_limit_stays_in_it() {
    let mut fixture = Fixture::open(|_| ());
    fixture.publish_jobs(&[&"x".repeat(5000)]);
    let mut jobs = fixture.jetstream.stream_info("JOBS").wait().unwrap().config;
    jobs.max_msg_size = Some(4000);
    fixture.jetstream.update_stream(&jobs).wait().unwrap();
    fixture.limit_messages_to(4000);
    let running =
        Running::start_with_verdicts(fixture.worker(build_fast_policy()), &Calls::default());
    assert!(get_header(&fixture.dead(1), "Exuvia-Reason").contains("5000 bytes"));
    assert_eq!(running.stop().too_large, 1);

    // The server takes settlements in order, so this one comes after the large message's.
    fixture.publish_jobs(&["good"]);
    let info = || fixture.jetstream.stream_info("JOBS").wait().unwrap().state;
    let running =
        Running::start_with_verdicts(fixture.worker(build_fast_policy()), &Calls::default());
    wait_until("the next job's end", || {
        info().bytes > 5000 && info().messages == 1
    });
    assert_eq!((running.stop().acked, info().first_seq), (1, 1));
}

#[test]
fn stops_do_not_count_against_jobs_that_wait_their_turn() {
    let fixture = Fixture::open(|_| ());
    let lives = Policy::default().deliveries_needed() + 1;
    fixture.publish_jobs(&vec!["job"; 2 * lives as usize]);
    for _ in 0..lives {
        let (sender, jobs) = mpsc::channel();
        let gate = Arc::new(tokio::sync::Semaphore::new(0));
        let running = Running::new(fixture.worker(Policy::default().concurrency(2)), {
            let gate = gate.clone();
            move |job| {
                sender.send(job).unwrap();
                let gate = gate.clone();
                async move { gate.acquire().await.map(|_| Verdict::Ack).unwrap() }
            }
        });
        for _ in 0..2 {
            let job = jobs.recv_timeout(PATIENCE).unwrap();
            assert_eq!(job.metadata().unwrap().deliveries, 1);
        }
        running.0.stop();
        gate.add_permits(2);
        let report = running.end().unwrap();
        assert_eq!((report.acked, report.dead_lettered), (2, 0));
    }
    fixture.await_jobs(0);
}

#[test]
fn a_job_handed_back_at_the_stop_comes_again_before_ack_wait() {
    let hour = Duration::from_secs(3600);
    let (fixture, calls) = (
        Fixture::open(|config| config.ack_wait = Some(hour)),
        Calls::default(),
    );
    fixture.publish_jobs(&["hopeless", "good"]);
    for life in 1..=3 {
        let running = Running::start_with_verdicts(
            fixture.worker(build_fast_policy().backoff(hour, hour)),
            &calls,
        );
        calls.wait_for(life + 1);
        assert_eq!(running.stop().returned, 1);
    }
    assert_eq!(calls.attempts("good"), [1]);
}

#[test]
fn a_stop_does_not_wait_for_a_server_that_is_gone() {
    let hour = Duration::from_secs(3600);
    let (mut fixture, calls) = (Fixture::open(|_| ()), Calls::default());
    fixture.publish_jobs(&["hopeless"]);
    let policy = build_fast_policy().backoff(hour, hour).stop_timeout(hour);
    let running = Running::start_with_verdicts(fixture.worker(policy), &calls);
    calls.wait_for(1);
    fixture.server.kill();
    assert_eq!(running.stop().returned, 1);
}

#[test]
fn a_consumer_that_expires_when_unused_outlives_a_long_job() {
    let threshold = Duration::from_millis(500);
    let fixture = Fixture::open(|config| config.inactive_threshold = Some(threshold));
    fixture.publish_jobs(&["slow", "next"]);
    let running = Running::blocking(
        fixture.worker(build_fast_policy().concurrency(1)),
        move |job| {
            // The server adds up to a second to the threshold.
            if job.body() == b"slow" {
                std::thread::sleep(6 * threshold);
            }
            Verdict::Ack
        },
    );
    fixture.await_jobs(0);
    assert_eq!(running.stop().acked, 2);
}

#[test]
fn the_worker_goes_on_after_the_server_is_killed() {
    let (mut fixture, calls) = (Fixture::open(|_| ()), Calls::default());
    let running = Running::start_with_verdicts(fixture.worker(build_fast_policy()), &calls);
    fixture.publish_jobs(&["before"]);
    calls.wait_for(1);
    fixture.server.kill();
    fixture.server.start_again();
    fixture.publish_jobs(&["bad"]);
    assert_eq!(fixture.dead(1).body, "bad");
    running.stop();
}

#[test]
fn a_deleted_consumer_ends_the_worker_with_that_error() {
    let (fixture, calls) = (Fixture::open(|_| ()), Calls::default());
    fixture.publish_jobs(&["good"]);
    let running = Running::start_with_verdicts(fixture.worker(build_fast_policy()), &calls);
    calls.wait_for(1);
    fixture
        .jetstream
        .delete_consumer("JOBS", "worker")
        .wait()
        .unwrap();
    assert_eq!(running.end(), Err(Error::ConsumerDeleted));
}

#[test]
fn settings_that_could_lose_a_message_are_refused_at_the_start() {
    let fixture = Fixture::open(|config| config.max_deliver = Some(5));
    for (subject, interruptions, words) in [
        ("dead.jobs", 4, "max_deliver"),
        ("nowhere", 3, "needs a stream"),
        ("jobs", 3, "other than"),
        ("dead.*", 3, "wildcard"),
    ] {
        let worker = (fixture.jetstream).worker(
            &fixture.consumer,
            Pull::new(),
            DeadLetter::subject(subject),
        );
        let worker = worker.policy(build_fast_policy().interruptions(interruptions));
        let error = Running::start_with_verdicts(worker, &Calls::default())
            .end()
            .unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[test]
fn a_worker_started_during_an_outage_waits_for_the_server() {
    let (mut fixture, calls) = (Fixture::open(|_| ()), Calls::default());
    fixture.publish_jobs(&["good"]);
    let proxy = Proxy::start(fixture.server.port());
    let mut config: Config = proxy.nats_url().parse().unwrap();
    config.request_timeout = Duration::from_millis(300);
    let client = nats::connect(config).wait().unwrap();
    fixture.jetstream = client.jetstream();
    proxy.outage();

    let running = Running::start_with_verdicts(fixture.worker(build_fast_policy()), &calls);
    for _ in 0..3 {
        fixture.jetstream.stream_info("JOBS").wait().unwrap_err();
    }
    running.assert_is_running();
    proxy.heal();
    calls.wait_for(1);
    assert_eq!(running.stop().acked, 1);
}

/// Checks that a message whose handler always asks for a delay gets all of its attempts.
fn assert_delayed_retries_are_counted_as_attempts(fixture: &Fixture) -> Report {
    let (calls, delay) = (Calls::default(), Duration::from_millis(100));
    fixture.publish_jobs(&["job"]);
    let policy = Policy::default().attempts(6).interruptions(1);
    let started = Instant::now();
    let running = Running::new(fixture.worker(policy), {
        let calls = calls.clone();
        move |job| {
            calls.record(job.body(), job.attempt());
            ready(Verdict::retry_after(delay, "unavailable"))
        }
    });
    let dead = fixture.dead(1);
    assert!(started.elapsed() >= 5 * delay);
    assert_eq!(calls.attempts("job"), [1, 2, 3, 4, 5, 6]);
    let names = ["Exuvia-Reason", "Exuvia-Attempts", "Exuvia-Interruptions"];
    let expected = ["out of attempts: unavailable", "6", "0"];
    assert_eq!(names.map(|name| get_header(&dead, name)), expected);
    running.stop()
}

#[test]
fn delayed_retries_count_as_attempts_and_not_as_interruptions() {
    let report = assert_delayed_retries_are_counted_as_attempts(&Fixture::open(|_| ()));
    assert_eq!((report.retries, report.delayed), (5, 5));
}

#[test]
fn the_worker_holds_the_delayed_retries_that_max_deliver_has_no_room_for() {
    let fixture = Fixture::open(|config| config.max_deliver = Some(5));
    let report = assert_delayed_retries_are_counted_as_attempts(&fixture);
    assert_eq!((report.retries, report.delayed), (5, 2));
}
