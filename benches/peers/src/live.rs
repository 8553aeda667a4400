//! Runs on real brokers. Each gets a fresh queue or stream, and the broker's own count is checked.

use std::sync::LazyLock;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use exuvia_tests::{Nats, RabbitMq};
use serde_json::{Value, json};
use workload::{CONSUMER, Input, Job, QUEUE, SUBJECT, Sample, Task};

use crate::floor::amqp::{CHANNEL, call, on_queue};
use crate::floor::{amqp, nats};
use crate::wire::Socket;
use crate::wire::amqp::{Fields, Method};

static RABBITMQ: LazyLock<RabbitMq> = LazyLock::new(|| {
    let broker = RabbitMq::start();
    eprintln!("RabbitMQ {}", broker.version());
    broker
});

static NATS: LazyLock<Nats> = LazyLock::new(|| {
    eprintln!("nats-server {}", Nats::version());
    Nats::builder().jetstream().start()
});

pub fn on_rabbitmq(
    mut job: Job,
    client: impl FnOnce(&Job) -> Result<Sample> + Send,
) -> Result<Sample> {
    job.port = RABBITMQ.port();
    if job.task == Task::AmqpReplay {
        return crate::replay::run(job, client);
    }
    let mut socket = amqp::connect(&job)?;
    call(
        &mut socket,
        CHANNEL,
        Method::QUEUE_DELETE,
        &on_queue(QUEUE, &[0]),
    )?;
    declare(&mut socket, QUEUE)?;
    let expected = match job.task {
        Task::AmqpConsume => amqp::confirm(&job).map(|_| 0)?,
        Task::AmqpIdle => 2 * job.count,
        _ => job.count,
    };
    let sample = client(&job)?;
    // Deliveries that were not acked are back in the queue once their consumer has gone.
    settle("messages and consumers in the queue", (expected, 0), || {
        declare(&mut socket, QUEUE)
    })?;
    Ok(sample)
}

/// Declares a durable queue, and returns how many messages and consumers it has.
pub fn declare(socket: &mut Socket, queue: &str) -> Result<(u64, u32)> {
    const DURABLE: u8 = 2;
    let arguments = on_queue(queue, &[DURABLE, 0, 0, 0, 0]);
    let reply = call(socket, CHANNEL, Method::QUEUE_DECLARE, &arguments)?;
    let mut fields = Fields(&reply);
    fields.short_string();
    Ok((fields.long().into(), fields.long()))
}

pub fn on_nats(mut job: Job, client: impl FnOnce(&Job) -> Result<Sample>) -> Result<Sample> {
    job.port = NATS.port();
    // A stream left by an earlier run would store this one's messages as well.
    for prefix in ["", "KV_", "OBJ_"] {
        NATS.request(&format!("$JS.API.STREAM.DELETE.{prefix}{QUEUE}"), "");
    }
    match job.task {
        Task::NatsRequest => with_responder(&job, client),
        Task::JetstreamPublish => {
            create_stream()?;
            let sample = client(&job)?;
            settle("messages in the stream", json!(job.count), || {
                Ok(api(&format!("STREAM.INFO.{QUEUE}"), "")?["state"]["messages"].take())
            })?;
            Ok(sample)
        }
        Task::JetstreamConsume => {
            create_stream()?;
            if job.input != Input::Lone {
                nats::jetstream_publish(&job)?;
            }
            let config = json!({ "durable_name": CONSUMER, "ack_policy": "explicit", "max_ack_pending": -1 });
            let consumer = json!({ "stream_name": QUEUE, "config": config });
            api(
                &format!("CONSUMER.DURABLE.CREATE.{QUEUE}.{CONSUMER}"),
                &consumer.to_string(),
            )?;
            let sample = client(&job)?;
            settle("messages acked", json!(job.count), || {
                Ok(api(&format!("CONSUMER.INFO.{QUEUE}.{CONSUMER}"), "")?["ack_floor"]["stream_seq"].take())
            })?;
            Ok(sample)
        }
        Task::KvPut | Task::ObjectPut => {
            let sample = client(&job)?;
            // An object's metadata is one more message.
            let (prefix, expected) = match job.task {
                Task::KvPut => ("KV_", job.count),
                _ => ("OBJ_", job.count + 1),
            };
            settle("writes to the bucket", json!(expected), || {
                Ok(api(&format!("STREAM.INFO.{prefix}{QUEUE}"), "")?["state"]["last_seq"].take())
            })?;
            Ok(sample)
        }
        _ => client(&job),
    }
}

/// Echoes requests for as long as `client` runs.
fn with_responder(job: &Job, client: impl FnOnce(&Job) -> Result<Sample>) -> Result<Sample> {
    let mut socket = nats::connect(job)?;
    nats::listen(&mut socket, SUBJECT);
    nats::round_trip(&mut socket)?;
    let tcp = socket.tcp.try_clone()?;
    thread::scope(|scope| {
        scope.spawn(|| {
            while nats::receive(&mut socket, |request, output| {
                nats::reply(output, &request, request.body)
            })
            .is_ok()
            {}
        });
        let sample = client(job);
        tcp.shutdown(std::net::Shutdown::Both)?;
        sample
    })
}

fn create_stream() -> Result<Value> {
    let stream = json!({ "name": QUEUE, "subjects": [SUBJECT], "storage": "memory" });
    api(&format!("STREAM.CREATE.{QUEUE}"), &stream.to_string())
}

fn api(subject: &str, body: &str) -> Result<Value> {
    let reply: Value = serde_json::from_str(&NATS.request(&format!("$JS.API.{subject}"), body))?;
    ensure!(reply["error"].is_null(), "{subject}: {}", reply["error"]);
    Ok(reply)
}

/// Waits for the broker's count to reach what it must be, since brokers apply acks in the background.
pub fn settle<T: PartialEq + std::fmt::Debug>(
    what: &str,
    expected: T,
    mut ask: impl FnMut() -> Result<T>,
) -> Result<()> {
    let deadline = Instant::now() + Duration::from_secs(10);
    loop {
        let found = ask()?;
        if found == expected {
            return Ok(());
        }
        ensure!(
            Instant::now() < deadline,
            "{what}: expected {expected:?}, found {found:?}"
        );
        thread::sleep(Duration::from_millis(10));
    }
}
