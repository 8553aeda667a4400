//! lapin. Its publish and ack futures each wait for a write on its I/O thread, so a whole window of
//! them is kept in flight. Each producer and consumer has a channel of its own.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use lapin::options::{
    BasicAckOptions, BasicPublishOptions, ExchangeDeclareOptions, QueueDeclareOptions,
};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{Acker, BasicProperties, Channel, Connection, ConnectionProperties, ExchangeKind};
use workload::{
    Client, Config, HEADERS, Job, MISSING, Meter, NUMBERS, PRIORITY, PROPERTIES, QUEUE, Sample,
    TIMESTAMP, Task, Turns, Unacked, WINDOW,
};

pub const CLIENT: Client = Client {
    name: "lapin",
    configs: &Config::ALL,
    tasks: &[
        (Task::AmqpConfirm, |job| job.on_tokio(confirm(job))),
        (Task::AmqpConsume, |job| job.on_tokio(consume(job))),
        (Task::AmqpReopen, |job| job.on_tokio(reopen(job))),
        (Task::AmqpReplay, |job| job.on_tokio(replay(job))),
        (Task::AmqpIdle, |job| job.on_tokio(idle(job))),
    ],
    skips: |_| false,
};

async fn confirm(job: &'static Job) -> Result<Sample> {
    let connection = Arc::new(connect(job).await?);
    job.produce(move |job| confirm_on(Arc::clone(&connection), job))
        .await
}

async fn confirm_on(connection: Arc<Connection>, job: &Job) -> Result<Sample> {
    let channel = confirming(&connection).await?;
    let (mut messages, properties) = (job.messages(|key, body| (key, body)), properties(job));
    let mut confirms = FuturesUnordered::new();
    let mut meter = Meter::start(job)?;
    while meter.wants_more() {
        for _ in 0..meter.top_up(WINDOW.into()) {
            let (key, body) = *messages.turn();
            confirms.push(publish(&channel, ("", key), &properties, body));
        }
        confirms.next().await.context("nothing in flight")??;
        meter.published(1);
    }
    meter.stop()
}

async fn confirming(connection: &Connection) -> Result<Channel> {
    let channel = connection.create_channel().await?;
    channel.confirm_select(Default::default()).await?;
    Ok(channel)
}

async fn publish(
    channel: &Channel,
    (exchange, key): (&str, &str),
    properties: &BasicProperties,
    body: &[u8],
) -> Result<()> {
    let options = BasicPublishOptions {
        mandatory: true,
        immediate: false,
    };
    let confirmation = channel
        .basic_publish(
            exchange.into(),
            key.into(),
            options,
            body,
            properties.clone(),
        )
        .await?
        .await?;
    ensure!(confirmation.is_ack(), "a publish was nacked");
    Ok(())
}

async fn consume(job: &Job) -> Result<Sample> {
    let connection = connect(job).await?;
    let mut meter = Meter::start(job)?;
    let (mut channels, mut consumers) = (Vec::new(), Vec::new());
    for queue in job.addresses() {
        let channel = connection.create_channel().await?;
        channel
            .basic_qos(job.prefetch(), Default::default())
            .await?;
        meter.restart()?;
        let consumer = channel.basic_consume(
            queue.into(),
            "c".into(),
            Default::default(),
            Default::default(),
        );
        consumers.push(consumer.await?);
        channels.push(channel);
    }
    let (mut consumers, mut unacked) = (Turns::from(consumers), Unacked::new(job));
    let ack = |acker: Acker| async move { acker.ack(BasicAckOptions::default()).await };
    let mut acks = FuturesUnordered::new();
    let mut deliveries = consumers.turn();
    while meter.wants_more() {
        tokio::select! {
            biased;
            delivery = deliveries.next() => {
                let delivery = delivery.context("a consumer ended")??;
                if job.has_headers() {
                    read(&delivery.properties, &mut meter).context("a property is missing")?;
                }
                meter.received(&delivery.data);
                acks.extend(unacked.swap(delivery.acker).map(ack));
                deliveries = consumers.turn();
            }
            Some(acked) = acks.next() => ensure!(acked?, "an ack was not sent"),
        }
    }
    acks.extend(unacked.rest().into_iter().map(ack));
    while let Some(acked) = acks.next().await {
        ensure!(acked?, "an ack was not sent");
    }
    channels[0].basic_qos(WINDOW, Default::default()).await?;
    meter.stop()
}

/// The application replaces the channel by hand, which takes the fewest round trips.
async fn reopen(job: &Job) -> Result<Sample> {
    let (connection, properties, body) = (connect(job).await?, properties(job), job.body());
    let mut channel = confirming(&connection).await?;
    let mut meter = Meter::start(job)?;
    while meter.wants_more() {
        meter.begin_lone();
        let refused = publish(&channel, (MISSING, QUEUE), &properties, body).await;
        ensure!(refused.is_err(), "a missing exchange took a message");
        channel = confirming(&connection).await?;
        publish(&channel, ("", QUEUE), &properties, body).await?;
        meter.published(1);
    }
    meter.stop()
}

/// Here the consumers share a channel, which leaves its automatic recovery the least to do.
async fn replay(job: &Job) -> Result<Sample> {
    let recovering = ConnectionProperties::default().enable_auto_recover();
    let connection = Connection::connect(&job.amqp_url(), recovering).await?;
    let channel = connection.create_channel().await?;
    channel
        .basic_qos(job.prefetch(), Default::default())
        .await?;
    let durable = ExchangeDeclareOptions {
        durable: true,
        ..Default::default()
    };
    let none = FieldTable::default;
    channel
        .exchange_declare(QUEUE.into(), ExchangeKind::Fanout, durable, none())
        .await?;
    let mut consumers = Vec::new();
    for queue in job.addresses() {
        channel
            .queue_declare(queue.into(), QueueDeclareOptions::durable(), none())
            .await?;
        channel
            .queue_bind(
                queue.into(),
                QUEUE.into(),
                "".into(),
                Default::default(),
                none(),
            )
            .await?;
        consumers.push(
            channel
                .basic_consume(queue.into(), queue.into(), Default::default(), none())
                .await?,
        );
    }
    let mut meter = Meter::start(job)?;
    job.ask_for_cut()?;
    for consumer in &mut consumers {
        // A consumer may report the cut before it goes on.
        let delivery = loop {
            if let Ok(delivery) = consumer.next().await.context("a consumer ended")? {
                break delivery;
            }
        };
        meter.received(&delivery.data);
    }
    meter.stop()
}

async fn idle(job: &Job) -> Result<Sample> {
    let (properties, body) = (&properties(job), job.body());
    let open = || async {
        let connection = connect(job).await?;
        Ok((confirming(&connection).await?, connection))
    };
    job.idle(open, |(channel, connection)| async move {
        publish(&channel, ("", QUEUE), properties, body).await?;
        Ok((channel, connection))
    })
    .await
}

async fn connect(job: &Job) -> Result<Connection> {
    Ok(Connection::connect(&job.amqp_url(), Default::default()).await?)
}

fn properties(job: &Job) -> BasicProperties {
    let persistent = BasicProperties::default().with_delivery_mode(2);
    if !job.has_headers() {
        return persistent;
    }
    let mut table = FieldTable::default();
    for (name, text) in HEADERS {
        table.insert(name.into(), AMQPValue::LongString(text.into()));
    }
    for (name, number) in NUMBERS {
        table.insert(name.into(), AMQPValue::LongLongInt(number));
    }
    let [
        content,
        encoding,
        correlation,
        reply,
        expiry,
        id,
        kind,
        user,
        app,
    ] = PROPERTIES.map(Into::into);
    persistent
        .with_content_type(content)
        .with_content_encoding(encoding)
        .with_headers(table)
        .with_priority(PRIORITY)
        .with_correlation_id(correlation)
        .with_reply_to(reply)
        .with_expiration(expiry)
        .with_message_id(id)
        .with_timestamp(TIMESTAMP)
        .with_type(kind)
        .with_user_id(user)
        .with_app_id(app)
}

fn read(it: &BasicProperties, meter: &mut Meter<'_>) -> Option<()> {
    for text in [
        it.content_type(),
        it.content_encoding(),
        it.correlation_id(),
        it.reply_to(),
        it.expiration(),
        it.message_id(),
        it.kind(),
        it.user_id(),
        it.app_id(),
    ] {
        meter.header(text.as_ref()?.as_str().as_bytes());
    }
    meter.number(u64::from((*it.priority())?) + (*it.timestamp())?);
    let table = it.headers().as_ref()?.inner();
    for (name, _) in HEADERS {
        meter.header(table.get(name)?.as_long_string()?.as_bytes());
    }
    for (name, _) in NUMBERS {
        meter.number(table.get(name)?.as_long_long_int()? as u64);
    }
    Some(())
}
