//! async-nats, with static subjects and bodies, and with subject validation off. Its default
//! subscription queue is longer than any backlog here, and its default read buffer is its largest.

use std::collections::VecDeque;
use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use async_nats::jetstream::{self, consumer::PullConsumer};
use async_nats::{ConnectOptions, HeaderMap, HeaderName, Subject};
use bytes::Bytes;
use futures_util::StreamExt;
use tokio::io::AsyncReadExt;
use workload::{
    BACKLOG, CONSUMER, Client, Config, HEADERS, Job, Meter, QUEUE, ROUND_TRIP, SUBJECT, Sample,
    Task, Turns, WINDOW,
};

pub const CLIENT: Client = Client {
    name: "async-nats",
    configs: &Config::ALL,
    tasks: &[
        (Task::NatsPublish, |job| job.on_tokio(publish(job))),
        (Task::NatsSubscribe, |job| job.on_tokio(subscribe(job))),
        (Task::NatsPubsub, |job| job.on_tokio(pubsub(job))),
        (Task::NatsRequest, |job| job.on_tokio(request(job))),
        (Task::JetstreamPublish, |job| {
            job.on_tokio(jetstream_publish(job))
        }),
        (Task::JetstreamConsume, |job| {
            job.on_tokio(jetstream_consume(job))
        }),
        (Task::KvPut, |job| job.on_tokio(key_value(job))),
        (Task::KvGet, |job| job.on_tokio(key_value(job))),
        (Task::ObjectPut, |job| job.on_tokio(object(job))),
        (Task::ObjectGet, |job| job.on_tokio(object(job))),
        (Task::NatsIdle, |job| job.on_tokio(idle(job))),
    ],
    skips: |_| false,
};

async fn publish(job: &'static Job) -> Result<Sample> {
    let (client, ..) = connect(job).await?;
    job.produce(move |job| publish_on(client.clone(), job))
        .await
}

async fn publish_on(client: async_nats::Client, job: &Job) -> Result<Sample> {
    let mut messages =
        job.messages(|subject, body| (Subject::from_static(subject), Bytes::from_static(body)));
    let headers = HEADERS
        .iter()
        .map(|&(name, value)| Ok((HeaderName::from_static(name), value.parse()?)));
    let headers: HeaderMap = headers.collect::<Result<_>>()?;
    let mut meter = Meter::start(job)?;
    for _ in 0..job.count {
        let (subject, body) = messages.turn().clone();
        if job.has_headers() {
            client
                .publish_with_headers(subject, headers.clone(), body)
                .await?;
        } else {
            client.publish(subject, body).await?;
        }
    }
    // Its `flush` only waits for the socket.
    client.request(ROUND_TRIP, Bytes::new()).await?;
    meter.published(job.count);
    meter.stop()
}

async fn subscribe(job: &Job) -> Result<Sample> {
    let (client, ..) = connect(job).await?;
    let mut subscriptions = Vec::new();
    for subject in job.addresses() {
        subscriptions.push(client.subscribe(Subject::from_static(subject)).await?);
    }
    client.request(ROUND_TRIP, Bytes::new()).await?;
    let mut subscriptions = Turns::from(subscriptions);
    let names = HEADERS.map(|(name, _)| HeaderName::from_static(name));
    let mut meter = Meter::start(job)?;
    meter.pace(BACKLOG)?;
    while meter.wants_more() {
        let message = subscriptions
            .turn()
            .next()
            .await
            .context("a subscription ended")?;
        if let Some(headers) = &message.headers {
            for name in &names {
                meter.header(
                    headers
                        .get(name.clone())
                        .context("a header is missing")?
                        .as_str()
                        .as_bytes(),
                );
            }
        }
        meter.received(&message.payload);
    }
    meter.stop()
}

async fn pubsub(job: &Job) -> Result<Sample> {
    let (client, subject, body) = connect(job).await?;
    let mut messages = client.subscribe(subject.clone()).await?;
    let mut meter = Meter::start(job)?;
    while meter.wants_more() {
        for _ in 0..meter.top_up(BACKLOG) {
            client.publish(subject.clone(), body.clone()).await?;
        }
        meter.received(
            &messages
                .next()
                .await
                .context("the subscription ended")?
                .payload,
        );
    }
    meter.stop()
}

async fn request(job: &Job) -> Result<Sample> {
    let (client, subject, body) = connect(job).await?;
    let mut meter = Meter::start(job)?;
    while meter.wants_more() {
        let asked = Instant::now();
        let reply = client.request(subject.clone(), body.clone()).await?;
        meter.replied(asked, &reply.payload);
    }
    meter.stop()
}

async fn jetstream_publish(job: &Job) -> Result<Sample> {
    let (client, subject, body) = connect(job).await?;
    let context = jetstream::new(client);
    let mut acks = VecDeque::new();
    let mut meter = Meter::start(job)?;
    while meter.wants_more() {
        for _ in 0..meter.top_up(WINDOW.into()) {
            acks.push_back(context.publish(subject.clone(), body.clone()).await?);
        }
        acks.pop_front().context("nothing in flight")?.await?;
        meter.published(1);
    }
    meter.stop()
}

async fn jetstream_consume(job: &Job) -> Result<Sample> {
    let (client, subject, body) = connect(job).await?;
    let consumer: PullConsumer = jetstream::new(client.clone())
        .get_consumer_from_stream(CONSUMER, QUEUE)
        .await?;
    let mut meter = Meter::start(job)?;
    let mut messages = consumer
        .stream()
        .max_messages_per_batch(WINDOW.into())
        .messages()
        .await?;
    while meter.wants_more() {
        if meter.begin_lone() {
            client.publish(subject.clone(), body.clone()).await?;
        }
        let message = messages.next().await.context("the consumer ended")??;
        meter.received(&message.payload);
        message.ack().await.map_err(|error| anyhow!(error))?;
    }
    client.request(ROUND_TRIP, Bytes::new()).await?;
    meter.stop()
}

async fn key_value(job: &Job) -> Result<Sample> {
    let (client, _, body) = connect(job).await?;
    let config = jetstream::kv::Config {
        bucket: QUEUE.into(),
        ..Default::default()
    };
    let bucket = jetstream::new(client).create_key_value(config).await?;
    if job.task == Task::KvGet {
        bucket.put(SUBJECT, body.clone()).await?;
    }
    let mut meter = Meter::start(job)?;
    while meter.wants_more() {
        if job.task == Task::KvGet {
            meter.received(&bucket.get(SUBJECT).await?.context("no value")?);
        } else {
            bucket.put(SUBJECT, body.clone()).await?;
            meter.published(1);
        }
    }
    meter.stop()
}

async fn object(job: &Job) -> Result<Sample> {
    let (client, ..) = connect(job).await?;
    let config = jetstream::object_store::Config {
        bucket: QUEUE.into(),
        ..Default::default()
    };
    let store = jetstream::new(client).create_object_store(config).await?;
    let mut content = tokio::io::repeat(b'x').take(job.count * job.size as u64);
    let mut meter = Meter::start(job)?;
    store.put(SUBJECT, &mut content).await?;
    if job.task == Task::ObjectPut {
        meter.published(job.count);
        return meter.stop();
    }
    let (mut meter, mut chunk) = (Meter::start(job)?, vec![0; job.size]);
    let mut reader = store.get(SUBJECT).await?;
    while meter.wants_more() {
        reader.read_exact(&mut chunk).await?;
        meter.received(&chunk);
    }
    meter.stop()
}

async fn idle(job: &Job) -> Result<Sample> {
    let open = || async { Ok(connect(job).await?.0) };
    job.idle(open, |client| async move {
        client.request(ROUND_TRIP, Bytes::new()).await?;
        Ok(client)
    })
    .await
}

async fn connect(job: &Job) -> Result<(async_nats::Client, Subject, Bytes)> {
    let client = ConnectOptions::new()
        .skip_subject_validation(true)
        .connect(job.nats_url())
        .await?;
    Ok((
        client,
        Subject::from_static(SUBJECT),
        Bytes::from_static(job.body()),
    ))
}
