//! watermelon, with static subjects and bodies. It publishes through `try_publish`, which does not
//! allocate, and falls back on the awaited call only when its queue is full.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use watermelon::core::{Client as Connection, Echo};
use watermelon::jetstream::JetstreamClient;
use watermelon::proto::Subject;
use watermelon::proto::headers::{HeaderMap, HeaderName, HeaderValue};
use workload::{
    CONSUMER, Client, Config, HEADERS, Job, Meter, QUEUE, ROUND_TRIP, SUBJECT, Sample, Task,
    Transport, Turns, WINDOW,
};

pub const CLIENT: Client = Client {
    name: "watermelon",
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
        (Task::NatsIdle, |job| job.on_tokio(idle(job))),
    ],
    skips: |_| false,
};

/// The fixed length of a subscription's queue. It drops what does not fit.
const CAPACITY: u16 = 256;

async fn publish(job: &'static Job) -> Result<Sample> {
    let (client, ..) = connect(job).await?;
    job.produce(move |job| publish_on(client.clone(), job))
        .await
}

async fn publish_on(client: Connection, job: &Job) -> Result<Sample> {
    let mut messages = Messages::new(job);
    let mut meter = Meter::start(job)?;
    messages.publish(&client, job.count).await?;
    round_trip(&client).await?;
    meter.published(job.count);
    meter.stop()
}

async fn subscribe(job: &Job) -> Result<Sample> {
    let (client, ..) = connect(job).await?;
    let mut subscriptions = Vec::new();
    for subject in job.addresses() {
        subscriptions.push(
            client
                .subscribe(Subject::from_static(subject), None)
                .await?,
        );
    }
    round_trip(&client).await?;
    let mut subscriptions = Turns::from(subscriptions);
    let names = HEADERS.map(|(name, _)| HeaderName::from_static(name));
    let mut meter = Meter::start(job)?;
    meter.pace(u64::from(CAPACITY) * job.readers() as u64)?;
    while meter.wants_more() {
        let message = subscriptions
            .turn()
            .next()
            .await
            .context("the subscription ended")??
            .base;
        if !message.headers.is_empty() {
            for name in &names {
                meter.header(
                    message
                        .headers
                        .get(name)
                        .context("a header is missing")?
                        .as_bytes(),
                );
            }
        }
        meter.received(&message.payload);
    }
    meter.stop()
}

async fn pubsub(job: &Job) -> Result<Sample> {
    let (client, subject, _) = connect(job).await?;
    let mut messages = client.subscribe(subject, None).await?;
    let mut outgoing = Messages::new(job);
    let mut meter = Meter::start(job)?;
    while meter.wants_more() {
        outgoing
            .publish(&client, meter.top_up(CAPACITY.into()))
            .await?;
        meter.received(
            &messages
                .next()
                .await
                .context("the subscription ended")??
                .base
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
        let reply = client
            .request(subject.clone())
            .payload(body.clone())
            .await?
            .await?;
        meter.replied(asked, &reply.base.payload);
    }
    meter.stop()
}

async fn jetstream_publish(job: &Job) -> Result<Sample> {
    let (client, subject, body) = connect(job).await?;
    let jetstream = JetstreamClient::new(client);
    let mut acks = FuturesUnordered::new();
    let mut meter = Meter::start(job)?;
    while meter.wants_more() {
        for _ in 0..meter.top_up(WINDOW.into()) {
            acks.push(
                jetstream
                    .publish(subject.clone())
                    .payload(body.clone())
                    .publish(),
            );
        }
        acks.next().await.context("nothing in flight")??;
        meter.published(1);
    }
    meter.stop()
}

async fn jetstream_consume(job: &Job) -> Result<Sample> {
    let (client, ..) = connect(job).await?;
    let (jetstream, mut outgoing) = (JetstreamClient::new(client.clone()), Messages::new(job));
    let consumer = jetstream
        .consumer(QUEUE, CONSUMER)
        .await?
        .context("no consumer")?;
    let mut meter = Meter::start(job)?;
    let mut messages =
        Box::pin(jetstream.consumer_stream(consumer, Duration::from_secs(30), CAPACITY.into()));
    while meter.wants_more() {
        if meter.begin_lone() {
            outgoing.publish(&client, 1).await?;
        }
        let mut delivery = messages.next().await.context("the consumer ended")??;
        meter.received(&delivery.message.base.payload);
        delivery.ack().await?;
    }
    round_trip(&client).await?;
    meter.stop()
}

async fn idle(job: &Job) -> Result<Sample> {
    let open = || async { Ok(connect(job).await?.0) };
    job.idle(open, |client| async move {
        round_trip(&client).await.map(|()| client)
    })
    .await
}

async fn connect(job: &Job) -> Result<(Connection, Subject, Bytes)> {
    // It takes `tls://` to mean TLS before INFO. With `nats://` it upgrades when INFO says so.
    let url = match job.transport {
        Transport::Tls => format!("nats://127.0.0.1:{}", job.port),
        _ => job.nats_url(),
    };
    let client = Connection::builder()
        .echo(Echo::Allow)
        .connect(url.parse()?)
        .await?;
    Ok((
        client,
        Subject::from_static(SUBJECT),
        Bytes::from_static(job.body()),
    ))
}

struct Messages {
    parts: Turns<(Subject, Bytes)>,
    headers: Option<HeaderMap>,
}

impl Messages {
    fn new(job: &Job) -> Self {
        let header = |(name, value)| {
            (
                HeaderName::from_static(name),
                HeaderValue::from_static(value),
            )
        };
        Self {
            parts: job.messages(|to, body| (Subject::from_static(to), Bytes::from_static(body))),
            headers: job
                .has_headers()
                .then(|| HEADERS.into_iter().map(header).collect()),
        }
    }

    async fn publish(&mut self, client: &Connection, count: u64) -> Result<()> {
        for _ in 0..count {
            let (subject, body) = &*self.parts.turn();
            let message = || match &self.headers {
                None => client.publish(subject.clone()).payload(body.clone()),
                Some(headers) => client
                    .publish(subject.clone())
                    .headers(headers.clone())
                    .payload(body.clone()),
            };
            if message().try_publish().is_err() {
                message().await?;
            }
        }
        Ok(())
    }
}

async fn round_trip(client: &Connection) -> Result<()> {
    client
        .request(Subject::from_static(ROUND_TRIP))
        .payload(Bytes::new())
        .await?
        .await?;
    Ok(())
}
