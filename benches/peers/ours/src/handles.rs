//! The handles. The same code runs with `.await` on tokio, and with `.wait()` on mio's thread.

use std::collections::VecDeque;
use std::time::Instant;

use anyhow::{Context, Result};
use bytes::Bytes;
use workload::{
    BACKLOG, CONSUMER, Client, Config, Job, Meter, QUEUE, Run, SUBJECT, Sample, Task, Turns,
    Unacked, WINDOW,
};

use crate::headers::{AmqpMessages, NatsMessages, read_amqp, read_nats};

/// Unwraps what a stream yields. `context` and `?` would each move it, which shows in these figures.
macro_rules! item {
    ($next:expr) => {
        match $next {
            Some(Ok(item)) => item,
            Some(Err(error)) => return Err(error.into()),
            None => anyhow::bail!("a stream ended"),
        }
    };
}
pub(crate) use item;

/// Defines every task, given `get!` for the result of a call, `io!` for that of a read or write,
/// `next!` for a stream, `produce!` to share out a job, and `run!` to start a task.
macro_rules! tasks {
    ($($asyncness:ident)?) => {
        const TASKS: &[(Task, Run)] = &[
            (Task::NatsPublish, run!(publish)),
            (Task::NatsSubscribe, run!(subscribe)),
            (Task::NatsPubsub, run!(pubsub)),
            (Task::NatsRequest, run!(request)),
            (Task::JetstreamPublish, run!(jetstream_publish)),
            (Task::JetstreamConsume, run!(jetstream_consume)),
            (Task::KvPut, run!(key_value)),
            (Task::KvGet, run!(key_value)),
            (Task::ObjectPut, run!(object)),
            (Task::ObjectGet, run!(object)),
            (Task::AmqpConfirm, run!(confirm)),
            (Task::AmqpConsume, run!(consume)),
        ];

        $($asyncness)? fn publish(job: &'static Job) -> Result<Sample> {
            let client = get!(nats::connect(job.nats_url()))?;
            produce!(job, move |job| publish_on(client.clone(), job))
        }

        $($asyncness)? fn publish_on(client: nats::Client, job: &Job) -> Result<Sample> {
            let mut parts = job.messages(|subject, body| (subject, Bytes::from_static(body)));
            let messages = NatsMessages::new(job)?;
            let mut meter = Meter::start(job)?;
            for _ in 0..job.count {
                let (subject, body) = parts.turn();
                get!(client.publish_message(messages.to(subject, body)))?;
            }
            get!(client.flush())?;
            meter.published(job.count);
            meter.stop()
        }

        $($asyncness)? fn subscribe(job: &Job) -> Result<Sample> {
            let client = get!(nats::connect(job.nats_url()))?;
            let mut subscriptions = Vec::new();
            for subject in job.addresses() {
                subscriptions.push(get!(client.subscribe(subject))?);
            }
            get!(client.flush())?;
            let mut subscriptions = Turns::from(subscriptions);
            let mut meter = Meter::start(job)?;
            meter.pace(BACKLOG)?;
            while meter.wants_more() {
                let message = item!(next!(subscriptions.turn()));
                read_nats(job, &message, &mut meter)?;
            }
            meter.stop()
        }

        $($asyncness)? fn pubsub(job: &Job) -> Result<Sample> {
            let client = get!(nats::connect(job.nats_url()))?;
            let mut messages = get!(client.subscribe(SUBJECT))?;
            let body = job.body();
            let mut meter = Meter::start(job)?;
            while meter.wants_more() {
                for _ in 0..meter.top_up(BACKLOG) {
                    get!(client.publish(SUBJECT, body))?;
                }
                meter.received(item!(next!(messages)).body());
            }
            meter.stop()
        }

        $($asyncness)? fn request(job: &Job) -> Result<Sample> {
            let (client, body) = (get!(nats::connect(job.nats_url()))?, job.body());
            let mut meter = Meter::start(job)?;
            while meter.wants_more() {
                let asked = Instant::now();
                let reply = get!(client.request(SUBJECT, body))?;
                meter.replied(asked, reply.body());
            }
            meter.stop()
        }

        $($asyncness)? fn jetstream_publish(job: &Job) -> Result<Sample> {
            let publisher = get!(nats::connect(job.nats_url()))?.jetstream().publisher();
            let (mut confirms, body) = (VecDeque::new(), job.body());
            let mut meter = Meter::start(job)?;
            while meter.wants_more() {
                for _ in 0..meter.top_up(WINDOW.into()) {
                    let message = nats::jetstream::Message::new(SUBJECT, body);
                    confirms.push_back(get!(publisher.enqueue(message))?);
                }
                get!(confirms.pop_front().context("nothing in flight")?)?;
                meter.published(1);
            }
            meter.stop()
        }

        $($asyncness)? fn jetstream_consume(job: &Job) -> Result<Sample> {
            let client = get!(nats::connect(job.nats_url()))?;
            let (js, body) = (client.jetstream(), job.body());
            let consumer = get!(js.consumer_info(QUEUE, CONSUMER))?;
            let mut meter = Meter::start(job)?;
            let pull = nats::jetstream::Pull::new().max_messages(WINDOW.into());
            let mut deliveries = get!(js.consume(&consumer, pull))?;
            while meter.wants_more() {
                if meter.begin_lone() {
                    get!(client.publish(SUBJECT, body))?;
                }
                let delivery = item!(next!(deliveries));
                meter.received(delivery.body());
                delivery.ack()?;
            }
            get!(js.account_info())?;
            meter.stop()
        }

        $($asyncness)? fn key_value(job: &Job) -> Result<Sample> {
            let (js, body) = (get!(nats::connect(job.nats_url()))?.jetstream(), job.body());
            let bucket = get!(js.create_key_value(&nats::kv::Config::new(QUEUE)))?;
            if job.task == Task::KvGet {
                get!(bucket.put(SUBJECT, body))?;
            }
            let mut meter = Meter::start(job)?;
            while meter.wants_more() {
                if job.task == Task::KvGet {
                    meter.received(&get!(bucket.get(SUBJECT))?.context("no value")?.value);
                } else {
                    get!(bucket.put(SUBJECT, body))?;
                    meter.published(1);
                }
            }
            meter.stop()
        }

        $($asyncness)? fn object(job: &Job) -> Result<Sample> {
            let js = get!(nats::connect(job.nats_url()))?.jetstream();
            let store = get!(js.create_object_store(&nats::object::Config::new(QUEUE)))?;
            let mut chunk = job.body().to_vec();
            let mut meter = Meter::start(job)?;
            let mut writer = store.writer(SUBJECT);
            for _ in 0..job.count {
                io!(writer.write_all(&chunk))?;
            }
            get!(writer.finish())?;
            if job.task == Task::ObjectPut {
                meter.published(job.count);
                return meter.stop();
            }
            let mut meter = Meter::start(job)?;
            let mut reader = get!(store.get(SUBJECT))?;
            while meter.wants_more() {
                io!(reader.read_exact(&mut chunk))?;
                meter.received(&chunk);
            }
            meter.stop()
        }

        $($asyncness)? fn confirm(job: &'static Job) -> Result<Sample> {
            let client = get!(amqp::connect(job.amqp_url()))?;
            produce!(job, move |job| confirm_on(client.publisher(), job))
        }

        $($asyncness)? fn confirm_on(publisher: amqp::Publisher, job: &Job) -> Result<Sample> {
            let mut parts = job.messages(|key, body| (key, Bytes::from_static(body)));
            let messages = AmqpMessages::new(job)?;
            let mut confirms = VecDeque::new();
            let mut meter = Meter::start(job)?;
            while meter.wants_more() {
                for _ in 0..meter.top_up(WINDOW.into()) {
                    let (key, body) = parts.turn();
                    confirms.push_back(get!(publisher.enqueue(messages.to(key, body)))?);
                }
                get!(confirms.pop_front().context("nothing in flight")?)?;
                meter.published(1);
            }
            meter.stop()
        }

        $($asyncness)? fn consume(job: &Job) -> Result<Sample> {
            let client = get!(amqp::connect(job.amqp_url()))?;
            let mut meter = Meter::start(job)?;
            let mut consumers = Vec::new();
            for queue in job.addresses() {
                meter.restart()?;
                let consume = amqp::Consume::queue(queue).prefetch(job.prefetch());
                consumers.push(get!(client.consume(consume))?);
            }
            let (mut consumers, mut unacked) = (Turns::from(consumers), Unacked::new(job));
            while meter.wants_more() {
                let delivery = item!(next!(consumers.turn()));
                read_amqp(job, &delivery, &mut meter)?;
                if let Some(delivery) = unacked.swap(delivery) {
                    delivery.ack()?;
                }
            }
            for delivery in unacked.rest() {
                delivery.ack()?;
            }
            get!(client.close())?;
            meter.stop()
        }
    };
}

pub mod on_tokio {
    use exuvia_tokio::{amqp, nats};
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    pub const ONE_THREAD: Client = Client {
        name: "exuvia-tokio",
        configs: &[Config::PLAIN],
        tasks: TASKS,
        skips: |_| false,
    };

    pub const MANY_THREADS: Client = Client {
        name: "exuvia-tokio-threads",
        configs: &[Config::MANY_THREADS[0]],
        tasks: TASKS,
        skips: |_| false,
    };

    macro_rules! run {
        ($task:ident) => {
            |job| job.on_tokio($task(job))
        };
    }
    macro_rules! get {
        ($call:expr) => {
            $call.await
        };
    }
    macro_rules! next {
        ($stream:expr) => {
            $stream.next().await
        };
    }
    macro_rules! produce {
        ($job:expr, $producer:expr) => {
            $job.produce($producer).await
        };
    }
    use get as io;
    tasks!(async);
}

pub mod blocking {
    use std::io::{Read, Write};

    use exuvia_mio::{amqp, nats};

    use super::*;

    pub const CLIENT: Client = Client {
        name: "exuvia-blocking",
        configs: &[Config::PLAIN],
        tasks: TASKS,
        skips: |_| false,
    };

    macro_rules! run {
        ($task:ident) => {
            $task
        };
    }
    macro_rules! get {
        ($call:expr) => {
            $call.wait()
        };
    }
    macro_rules! next {
        ($stream:expr) => {
            $stream.blocking().next()
        };
    }
    macro_rules! produce {
        ($job:expr, $producer:expr) => {
            $job.produce_blocking($producer)
        };
    }
    macro_rules! io {
        ($call:expr) => {
            $call
        };
    }
    tasks!();
}
