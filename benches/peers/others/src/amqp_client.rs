//! CloudAMQP's amqp-client, through its low-level API, which has no codec or recovery layer. Bodies
//! are static `Bytes`, which it does not copy. Each producer and consumer has a channel of its own.
//!
//! It registers a consumer only after `consume-ok`, and drops the deliveries that arrive before
//! that. The scripted server defers them on request. A real broker with a filled queue does not, so
//! those runs are void when a delivery is dropped, and there is no replay task.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use amqp_client::{
    BasicProperties, Channel, Confirmation, Connection, FieldValue, LongStr, ShortStr, Table,
};
use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use workload::{
    Client, Config, DEFERRED_TAG, HEADERS, Job, MISSING, Meter, NUMBERS, PRIORITY, PROPERTIES,
    QUEUE, Sample, TIMESTAMP, Task, Transport, Turns, Unacked, WINDOW,
};

pub const CLIENT: Client = Client {
    name: "amqp-client",
    configs: &Config::ALL,
    tasks: &[
        (Task::AmqpConfirm, |job| job.on_tokio(run_confirm(job))),
        (Task::AmqpConsume, |job| job.on_tokio(run_consume(job))),
        (Task::AmqpReopen, |job| job.on_tokio(run_reopen(job))),
        (Task::AmqpIdle, |job| job.on_tokio(run_idle(job))),
    ],
    // Its trust anchors are fixed to the public ones, so it rejects the runner's certificate.
    skips: |job| job.transport == Transport::Tls,
};

/// Ends a run whose whole prefetch window was dropped, well before the runner's own timeout.
const FIRST_DELIVERY_TIMEOUT: Duration = Duration::from_secs(5);

async fn run_confirm(job: &'static Job) -> Result<Sample> {
    let connection = Arc::new(connect(job).await?);
    job.produce(move |job| run_producer(Arc::clone(&connection), job))
        .await
}

async fn run_producer(connection: Arc<Connection>, job: &Job) -> Result<Sample> {
    // It sends a request before it registers for the reply, so a call from a producer thread can
    // miss the reply. A task on the runtime avoids that race.
    let owner = Arc::clone(&connection);
    let channel = tokio::spawn(async move { open_confirm_channel(&owner).await }).await??;
    let mut messages = job.messages(|key, body| (key, Bytes::from_static(body)));
    let properties = build_properties(job)?;
    let mut confirms = VecDeque::new();
    let mut meter = Meter::start(job)?;
    while meter.wants_more() {
        for _ in 0..meter.top_up(WINDOW.into()) {
            let (key, body) = messages.turn();
            let publish =
                channel.basic_publish_confirmed("", key, body.clone(), properties.clone(), true);
            confirms.push_back(publish.await?);
        }
        let confirmation = confirms.pop_front().context("nothing in flight")?.await?;
        ensure!(confirmation == Confirmation::Acked, "a publish was nacked");
        meter.published(1);
    }
    meter.stop()
}

async fn run_consume(job: &Job) -> Result<Sample> {
    let connection = connect(job).await?;
    let names = [HEADERS.map(|(name, _)| name), NUMBERS.map(|(name, _)| name)].concat();
    let names: Vec<_> = names.into_iter().map(ShortStr::from_static).collect();
    let mut meter = Meter::start(job)?;
    let (mut channels, mut consumers) = (Vec::new(), Vec::new());
    for queue in job.addresses() {
        let channel = connection.open_channel().await?;
        channel.basic_qos(job.prefetch(), false).await?;
        meter.restart()?;
        let consumer = channel.basic_consume(queue, DEFERRED_TAG, Default::default());
        consumers.push(consumer.await?);
        // This starts the scripted server's deliveries, now that the consumer is registered.
        channel.basic_qos(job.prefetch(), false).await?;
        channels.push(channel);
    }
    let (mut consumers, mut unacked) = (Turns::from(consumers), Unacked::new(job));
    let mut next = tokio::time::timeout(FIRST_DELIVERY_TIMEOUT, consumers.turn().next())
        .await
        .context("lost every delivery that followed consume-ok")?;
    let lost_count = next.as_ref().map_or(0, |first| first.delivery_tag - 1);
    ensure!(
        lost_count == 0,
        "lost {lost_count} deliveries that followed consume-ok"
    );
    loop {
        let delivery = next.context("a consumer ended")?;
        if job.has_headers() {
            read_properties(&delivery.properties, &names, &mut meter)
                .context("a property is missing")?;
        }
        meter.received(&delivery.body);
        if let Some(delivery) = unacked.swap(delivery) {
            delivery.ack()?;
        }
        if !meter.wants_more() {
            break;
        }
        next = consumers.turn().next().await;
    }
    for delivery in unacked.rest() {
        delivery.ack()?;
    }
    channels[0].basic_qos(WINDOW, false).await?;
    meter.stop()
}

/// The application replaces the closed channel.
async fn run_reopen(job: &Job) -> Result<Sample> {
    let (connection, properties, body) = (connect(job).await?, build_properties(job)?, job.body());
    let mut channel = open_confirm_channel(&connection).await?;
    let mut meter = Meter::start(job)?;
    while meter.wants_more() {
        meter.begin_lone();
        let outcome = publish_one(&channel, MISSING, &properties, body).await;
        ensure!(
            outcome.is_err(),
            "a publish to a missing exchange was confirmed"
        );
        channel = open_confirm_channel(&connection).await?;
        publish_one(&channel, "", &properties, body).await?;
        meter.published(1);
    }
    meter.stop()
}

async fn run_idle(job: &Job) -> Result<Sample> {
    let (properties, body) = (&build_properties(job)?, job.body());
    let open = || async {
        let connection = connect(job).await?;
        Ok((open_confirm_channel(&connection).await?, connection))
    };
    job.idle(open, |(channel, connection)| async move {
        publish_one(&channel, "", properties, body).await?;
        Ok((channel, connection))
    })
    .await
}

async fn connect(job: &Job) -> Result<Connection> {
    Ok(Connection::connect(&job.amqp_url()).await?)
}

async fn open_confirm_channel(connection: &Connection) -> Result<Channel> {
    let channel = connection.open_channel().await?;
    channel.confirm_select().await?;
    Ok(channel)
}

/// Publishes with the routing key [`QUEUE`], and waits for the confirm.
async fn publish_one(
    channel: &Channel,
    exchange: &str,
    properties: &BasicProperties,
    body: &'static [u8],
) -> Result<()> {
    let body = Bytes::from_static(body);
    let publish = channel.basic_publish_confirmed(exchange, QUEUE, body, properties.clone(), true);
    let confirmation = publish.await?.await?;
    ensure!(confirmation == Confirmation::Acked, "a publish was nacked");
    Ok(())
}

/// The strings are static, so that the copy for each publish counts no references.
fn build_properties(job: &Job) -> Result<BasicProperties> {
    let persistent = BasicProperties::builder().persistent().build()?;
    if !job.has_headers() {
        return Ok(persistent);
    }
    let texts = HEADERS.map(|(name, text)| (name, FieldValue::LongStr(LongStr::from_static(text))));
    let numbers = NUMBERS.map(|(name, number)| (name, FieldValue::LongLongInt(number)));
    let entries = texts.into_iter().chain(numbers);
    let table: Table = entries
        .map(|(name, value)| (ShortStr::from_static(name), value))
        .collect();
    let [
        content_type,
        content_encoding,
        correlation_id,
        reply_to,
        expiration,
        message_id,
        type_field,
        user_id,
        app_id,
    ] = PROPERTIES.map(|text| Some(ShortStr::from_static(text)));
    Ok(BasicProperties {
        content_type,
        content_encoding,
        headers: Some(table),
        priority: Some(PRIORITY),
        correlation_id,
        reply_to,
        expiration,
        message_id,
        timestamp: Some(TIMESTAMP),
        type_field,
        user_id,
        app_id,
        ..persistent
    })
}

fn read_properties(
    properties: &BasicProperties,
    names: &[ShortStr],
    meter: &mut Meter<'_>,
) -> Option<()> {
    for text in [
        &properties.content_type,
        &properties.content_encoding,
        &properties.correlation_id,
        &properties.reply_to,
        &properties.expiration,
        &properties.message_id,
        &properties.type_field,
        &properties.user_id,
        &properties.app_id,
    ] {
        meter.header(text.as_ref()?.as_bytes());
    }
    meter.number(u64::from(properties.priority?) + properties.timestamp?);
    for name in names {
        match properties.headers.as_ref()?.get(name)? {
            FieldValue::LongStr(text) => meter.header(text.as_bytes()),
            FieldValue::LongLongInt(number) => meter.number(number.cast_unsigned()),
            _ => return None,
        }
    }
    Some(())
}
