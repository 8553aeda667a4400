//! A worker process on RabbitMQ that aborts on a poison message and is restarted in a loop.

use std::collections::BTreeSet;
use std::process::{self, Command};
use std::{env, thread};

use exuvia_mio::amqp::*;
use exuvia_tests::{Permissions, Process, RabbitMq, Scratch, wait_until};

use super::amqp::{Fixture, build_quorum_queue, get_header};

/// Set in the child process, to the broker's URL and the queue of jobs.
const CHILD_ARGUMENTS: &str = "EXUVIA_WORKER_ARGUMENTS";
const JOB_COUNT: usize = 60;

/// In a child process, runs a worker that aborts on the body `poison`. Otherwise it returns.
fn run_worker_if_child(build_consume: fn(&str) -> Consume, policy: Policy) {
    let Ok(arguments) = env::var(CHILD_ARGUMENTS) else {
        return;
    };
    let (url, queue) = arguments.split_once(' ').unwrap();
    let client = connect(url).wait().unwrap();
    let target = DeadLetter::queue(format!("{queue}.dead"));
    let worker = client.worker(build_consume(queue), target).policy(policy);
    let result = worker.run_blocking(|job| {
        let body = str::from_utf8(job.body()).unwrap();
        println!("\nhandling {body};");
        if body == "poison" {
            process::abort();
        }
        Verdict::Ack
    });
    panic!("the worker ended with {result:?}");
}

/// Restarts the worker until the queue is processed, checks that only the poison messages are
/// dead-lettered and that no other is lost, and returns the number of crashes.
fn run_crash_loop(fixture: &Fixture, url: &str, poison_indexes: &[usize]) -> usize {
    let mut bodies: Vec<_> = (0..JOB_COUNT).map(|index| index.to_string()).collect();
    for &index in poison_indexes {
        bodies[index] = "poison".into();
    }
    fixture.publish_jobs(&bodies.iter().map(String::as_str).collect::<Vec<_>>());

    let directory = Scratch::create();
    let mut unhandled = BTreeSet::from_iter(bodies);
    let mut crash_count = 0;
    loop {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--exact", thread::current().name().unwrap(), "--nocapture"]);
        command.env(CHILD_ARGUMENTS, format!("{url} {}", fixture.jobs));
        let child = Process::spawn(&mut command, &directory.path().join("log"));
        let mut has_crashed = false;
        wait_until("a crash, or the last job", || {
            let dead_count = fixture.inspect(&fixture.dead).messages as usize;
            let log = child.log();
            unhandled.retain(|body| !log.contains(&format!("handling {body};")));
            has_crashed = log.contains("handling poison;");
            assert!(
                dead_count <= poison_indexes.len(),
                "{dead_count} dead letters"
            );
            has_crashed || (unhandled.is_empty() && dead_count == poison_indexes.len())
        });
        if !has_crashed {
            break;
        }
        wait_until("the crashed consumer's removal", || {
            fixture.inspect(&fixture.jobs).consumers == 0
        });
        let log = child.log();
        unhandled.retain(|body| !log.contains(&format!("handling {body};")));
        crash_count += 1;
        assert!(crash_count <= 40, "the crash loop does not end");
    }
    for _ in poison_indexes {
        let dead = fixture.take(&fixture.dead);
        assert_eq!(dead.body(), b"poison");
        assert!(get_header(&dead, "exuvia-reason").starts_with("interrupted"));
    }
    crash_count
}

#[test]
fn with_default_settings_a_poison_message_at_any_position_is_the_only_dead_letter() {
    run_worker_if_child(|queue| queue.into(), Policy::default());
    for index in [0, JOB_COUNT / 2, JOB_COUNT - 1] {
        let fixture = Fixture::open(build_quorum_queue);
        let crash_count = run_crash_loop(&fixture, &RabbitMq::shared().url(), &[index]);
        assert!(crash_count <= 16, "{crash_count} crashes at index {index}");
    }
}

#[test]
fn with_default_settings_a_single_active_consumer_dead_letters_only_the_poison_message() {
    run_worker_if_child(|queue| queue.into(), Policy::default());
    let fixture = Fixture::open(|name| build_quorum_queue(name).single_active_consumer());
    run_crash_loop(&fixture, &RabbitMq::shared().url(), &[JOB_COUNT / 2]);
}

#[test]
fn two_poison_messages_in_a_large_prefetch_are_the_only_dead_letters() {
    let policy = Policy::default().interruptions(4);
    run_worker_if_child(|queue| Consume::queue(queue).prefetch(200), policy);
    let fixture = Fixture::open(|name| build_quorum_queue(name).single_active_consumer());
    run_crash_loop(&fixture, &RabbitMq::shared().url(), &[0, 20]);
}

#[test]
fn without_configure_permission_only_the_first_message_over_the_limit_is_dead_lettered() {
    let policy = Policy::default().interruptions(4);
    run_worker_if_child(|queue| Consume::queue(queue).prefetch(200), policy);
    let (broker, fixture) = (RabbitMq::shared(), Fixture::open(build_quorum_queue));
    broker.add_user("worker-crashes", "guest");
    let permissions = Permissions {
        configure: "^$",
        ..Permissions::ALL
    };
    broker.permit("worker-crashes", "/", permissions);
    let url = broker.url().replacen("guest", "worker-crashes", 1);
    run_crash_loop(&fixture, &url, &[5, 20]);
}

#[test]
fn a_limit_of_one_interruption_detects_a_poison_message_on_a_classic_queue() {
    run_worker_if_child(|queue| queue.into(), Policy::default().interruptions(1));
    let fixture = Fixture::open(Queue::classic);
    let crash_count = run_crash_loop(&fixture, &RabbitMq::shared().url(), &[10]);
    assert_eq!(crash_count, 2);
}
