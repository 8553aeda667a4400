//! The worker on RabbitMQ survives what a plain consumer survives.

use std::future::ready;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use exuvia_mio::amqp::*;
use exuvia_tests::{PATIENCE, Permissions, Port, Proxy, RabbitMq, wait_until};
use tokio::sync::Semaphore;

use super::amqp::{Fixture, Running};
use super::{Calls, build_fast_policy};

/// Starts a worker whose handlers wait for a permit of `permits`, and then return `get_verdict`.
fn start_gated_worker(
    worker: Worker,
    calls: &Calls,
    permits: &Arc<Semaphore>,
    get_verdict: fn(&Job) -> Verdict,
) -> Running {
    let (calls, permits) = (calls.clone(), permits.clone());
    Running::new(worker, move |job| {
        calls.record(job.body(), job.attempt());
        let permits = permits.clone();
        async move { permits.acquire().await.map(|_| get_verdict(&job)).unwrap() }
    })
}

fn reconnect_and_wait(client: &Client) {
    let reconnect_count = client.stats().reconnects;
    client.reconnect();
    wait_until("the reconnect", || {
        client.stats().reconnects > reconnect_count && client.is_connected()
    });
}

#[test]
fn a_worker_started_during_an_outage_waits_for_the_broker() {
    let (fixture, calls) = (Fixture::open(Queue::classic), Calls::default());
    fixture.publish_jobs(&["good"]);
    let proxy = Proxy::start(RabbitMq::shared().port());
    proxy.outage();
    let mut config: Config = proxy.amqp_url().parse().unwrap();
    config.reconnect.retry_first_connect = true;
    config.call_timeout = Duration::from_millis(300);
    let client = connect(config).in_background().unwrap();

    let worker = fixture.worker(&client, build_fast_policy());
    let running = Running::start_with_verdicts(worker, &calls);
    for _ in 0..3 {
        client.inspect_queue(&fixture.jobs).wait().unwrap_err();
    }
    running.assert_is_running();
    proxy.heal();
    calls.wait_for(1);
    assert_eq!(running.stop().acked, 1);
}

#[tokio::test]
async fn a_stop_takes_effect_while_the_send_queue_is_full() {
    let fixture = Fixture::open(Queue::classic);
    fixture.publish_jobs(&["job"]);
    let url = RabbitMq::shared().url();
    let client = exuvia_tokio::amqp::connect(url).await.unwrap();
    let worker = fixture.worker(&client, build_fast_policy().stop_timeout(PATIENCE * 2));
    let (stopper, publisher) = (worker.stopper(), client.publisher());
    let body = vec![0; 200 << 10];
    let run = worker.run(async |_| {
        let output = Message::to_queue(&fixture.dead, &body[..]);
        publisher.enqueue(output).await.unwrap();
        stopper.stop();
        Verdict::Ack
    });
    let report = tokio::time::timeout(PATIENCE, run).await.unwrap().unwrap();
    assert_eq!(report.acked, 1);
}

/// Forwards a client's frames with the passive flag of `queue.declare` cleared. Any broker then
/// checks the configure permission, as RabbitMQ 4.2.6 does for a passive declare.
fn forward_without_passive_flag(mut client: &TcpStream, mut broker: &TcpStream) -> io::Result<()> {
    io::copy(&mut client.take(8), &mut broker)?;
    loop {
        let mut header = [0; 7];
        client.read_exact(&mut header)?;
        let [frame_type, _, _, size @ ..] = header;
        let mut payload = vec![0; u32::from_be_bytes(size) as usize + 1];
        client.read_exact(&mut payload)?;
        if let (1, &[0, 50, 0, 10, _, _, name_length, ..]) = (frame_type, &payload[..]) {
            payload[7 + usize::from(name_length)] &= !1;
        }
        broker.write_all(&[&header[..], &payload].concat())?;
    }
}

#[test]
fn a_worker_starts_without_permission_to_inspect_its_dead_letter_queue() {
    let (broker, fixture) = (RabbitMq::shared(), Fixture::open(Queue::classic));
    broker.add_user("worker-inspect", "guest");
    let permissions = Permissions {
        configure: "^$",
        ..Permissions::ALL
    };
    broker.permit("worker-inspect", "/", permissions);
    let port = Port::reserve();
    let listener = TcpListener::bind(port.address()).unwrap();
    // One connection consumes, and one publishes the dead letter.
    thread::spawn(move || {
        for client in listener.incoming().take(2) {
            let upstream = TcpStream::connect(("127.0.0.1", broker.port())).unwrap();
            let sockets = Arc::new((client.unwrap(), upstream));
            let reverse = sockets.clone();
            thread::spawn(move || io::copy(&mut &reverse.1, &mut &reverse.0));
            thread::spawn(move || {
                let _ = forward_without_passive_flag(&sockets.0, &sockets.1);
                sockets.1.shutdown(Shutdown::Both)
            });
        }
    });
    let url = format!("amqp://worker-inspect:guest@{port}");
    let client = connect(url).wait().unwrap();
    let error = client.inspect_queue(&fixture.dead).wait().unwrap_err();
    assert!(matches!(error, Error::Broker(error) if error.code == 403));

    fixture.publish_jobs(&["bad"]);
    let worker = fixture.worker(&client, build_fast_policy());
    let stopper = worker.stopper();
    let running = Running::new(worker, move |_| {
        stopper.stop();
        ready(Verdict::dead_letter("invalid"))
    });
    assert_eq!(running.end().unwrap().dead_lettered, 1);
}

#[test]
fn redelivered_messages_are_handled_during_an_alarm() {
    let mut broker = RabbitMq::start();
    let (fixture, calls) = (Fixture::open_on(&broker, Queue::classic), Calls::default());
    let bodies = fixture.publish_numbered_jobs(50);
    let first = fixture.client.get(&fixture.jobs).wait().unwrap();
    first.unwrap().requeue().unwrap();
    broker.raise_alarm();

    let mut config: Config = broker.url().parse().unwrap();
    config.publish.confirm_timeout = PATIENCE * 2;
    let client = connect(config).wait().unwrap();
    let worker = fixture.worker(&client, build_fast_policy());
    let running = Running::start_with_verdicts(worker, &calls);
    calls.wait_for(bodies.len());
    assert_eq!(running.stop().acked, 50);
}

#[test]
fn a_slow_handler_that_always_acks_causes_no_dead_letter_under_a_consumer_timeout() {
    let broker = RabbitMq::builder()
        .advanced_config("[{rabbit, [{consumer_timeout, 1500}, {channel_tick_interval, 50}]}].")
        .start();
    let fixture = Fixture::open_on(&broker, |name| Queue::quorum(name).delivery_limit(20));
    let (bodies, calls) = (fixture.publish_numbered_jobs(250), Calls::default());
    let policy = Policy::default().concurrency(4).interruptions(2);
    let running = Running::new(fixture.worker(&fixture.client, policy), {
        let calls = calls.clone();
        move |job| {
            calls.record(job.body(), job.attempt());
            async {
                tokio::time::sleep(Duration::from_millis(100)).await;
                Verdict::Ack
            }
        }
    });
    wait_until("every job", || {
        assert_eq!(fixture.inspect(&fixture.dead).messages, 0);
        bodies.iter().all(|body| !calls.attempts(body).is_empty())
    });
    assert_eq!(running.stop().dead_lettered, 0);
}

#[test]
fn stream_messages_are_retried_after_a_reconnect() {
    let (fixture, calls) = (Fixture::open(Queue::stream), Calls::default());
    let bodies = fixture.publish_numbered_jobs(10);
    let consume = Consume::queue(&fixture.jobs).start_at(StreamStart::First);
    let worker = fixture.client.worker(consume, DeadLetter::Discard);
    let permits = Arc::new(Semaphore::new(0));
    let fail_once = |job: &Job| match job.attempt() {
        1 => Verdict::retry("unavailable"),
        _ => Verdict::Ack,
    };
    let worker = worker.policy(build_fast_policy());
    let running = start_gated_worker(worker, &calls, &permits, fail_once);
    calls.wait_for(bodies.len());
    reconnect_and_wait(&fixture.client);
    permits.add_permits(1);
    calls.wait_for(2 * bodies.len());
    assert_eq!(running.stop().acked, 10);
}

#[test]
fn prefetched_messages_of_an_exclusive_queue_are_handled_after_a_reconnect() {
    let (fixture, calls) = (Fixture::open(Queue::exclusive), Calls::default());
    let bodies = fixture.publish_numbered_jobs(5);
    let consume = Consume::queue(&fixture.jobs).prefetch(5);
    let worker = fixture.client.worker(consume, DeadLetter::Discard);
    let worker = worker.policy(build_fast_policy().concurrency(1));
    let permits = Arc::new(Semaphore::new(0));
    let running = start_gated_worker(worker, &calls, &permits, |_| Verdict::Ack);
    wait_until("the prefetch", || {
        calls.count() == 1 && fixture.client.stats().messages_received == 5
    });
    reconnect_and_wait(&fixture.client);
    permits.add_permits(1);
    calls.wait_for(bodies.len());
    running.stop();
    assert_eq!(calls.get_bodies(), bodies);
}
