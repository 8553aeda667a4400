//! The worker on RabbitMQ, with cut links and messages that it cannot read.

use std::future::ready;
use std::sync::Arc;

use exuvia_mio::amqp::*;
use exuvia_tests::{Proxy, RabbitMq, wait_until};

use super::amqp::{Fixture, Running};
use super::{Calls, build_fast_policy};

#[test]
fn a_dead_letter_is_kept_until_its_copy_is_confirmed() {
    let mut fixture = Fixture::open(Queue::classic);
    fixture.dead += ".full";
    let full = Queue::classic(&fixture.dead).max_length(1);
    let declared = fixture
        .client
        .declare(full.overflow(Overflow::RejectPublish));
    declared.wait().unwrap();
    let filler = Message::to_queue(&fixture.dead, "filler");
    fixture.client.publisher().publish(filler).wait().unwrap();
    fixture.publish_jobs(&["bad", "good"]);

    let calls = Calls::default();
    let running =
        Running::start_with_verdicts(fixture.worker(&fixture.client, build_fast_policy()), &calls);
    calls.wait_for(2);
    let report = running.stop();
    assert_eq!((report.acked, report.dead_lettered), (1, 0));
    assert_eq!(report.returned, 1);

    let running =
        Running::start_with_verdicts(fixture.worker(&fixture.client, build_fast_policy()), &calls);
    calls.wait_for(3);
    assert_eq!(fixture.take(&fixture.dead).body(), b"filler");
    assert_eq!(fixture.take(&fixture.dead).body(), b"bad");
    assert_eq!(running.stop().dead_lettered, 1);
    fixture.assert_no_jobs();
}

#[test]
fn a_message_whose_properties_cannot_be_copied_is_still_handled_and_dead_lettered() {
    let fixture = Fixture::open(Queue::classic);
    let mut config: Config = RabbitMq::shared().url().parse().unwrap();
    config.frame_max = 8192;
    let message = Message::to_queue(&fixture.jobs, "bad").with_header("big", "x".repeat(10_000));
    fixture.client.publisher().publish(message).wait().unwrap();
    let first = fixture.client.get(&fixture.jobs).wait().unwrap();
    first.unwrap().requeue().unwrap();

    let (client, calls) = (connect(config).wait().unwrap(), Calls::default());
    let running =
        Running::start_with_verdicts(fixture.worker(&client, build_fast_policy()), &calls);
    let dead = fixture.take(&fixture.dead);
    assert_eq!((dead.body(), calls.count()), (&b"bad"[..], 1));
    assert!(dead.header("exuvia-properties-lost").is_some());
    running.stop();
    fixture.assert_no_jobs();
}

#[test]
fn every_job_is_done_although_the_link_is_cut_under_the_worker() {
    let fixture = Fixture::open(Queue::quorum);
    let bodies = fixture.publish_numbered_jobs(600);
    let proxy = Arc::new(Proxy::start(RabbitMq::shared().port()));
    let (client, calls) = (connect(proxy.amqp_url()).wait().unwrap(), Calls::default());
    let running = Running::new(fixture.worker(&client, build_fast_policy()), {
        let calls = calls.clone();
        move |job| {
            calls.record(job.body(), job.attempt());
            if [100, 300, 500].contains(&calls.count()) {
                proxy.cut();
            }
            ready(Verdict::Ack)
        }
    });
    let is_done = |body: &String| !calls.attempts(body).is_empty();
    wait_until("every job", || bodies.iter().all(is_done));
    assert_eq!(running.stop().dead_lettered, 0);
}
