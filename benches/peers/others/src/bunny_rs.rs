//! bunny-rs, without the semaphore of its confirm tracking, since the job has its own window. It
//! parses properties only when they are read. Each producer and consumer has a channel of its own.
//!
//! It has no replay task: its recovery restores the consumers on a channel that it then closes.

use std::collections::VecDeque;
use std::hint::black_box;

use anyhow::{Context, Result, anyhow, ensure};
use bunny_rs::protocol::frame::{Frame, parse_frame};
use bunny_rs::transport::tls::TlsOptions;
use bunny_rs::{
    BasicProperties, ConfirmChannel, Connection, ConnectionOptions, FieldTable, FieldValue,
    PublishOptions,
};
use workload::{
    Client, Config, HEADERS, Job, MISSING, Meter, NUMBERS, PRIORITY, PROPERTIES, QUEUE, Sample,
    TIMESTAMP, Task, Turns, Unacked, WINDOW,
};

pub const CLIENT: Client = Client {
    name: "bunny-rs",
    configs: &Config::ALL,
    tasks: &[
        (Task::AmqpConfirm, |job| job.on_tokio(run_confirm(job))),
        (Task::AmqpConsume, |job| job.on_tokio(run_consume(job))),
        (Task::AmqpReopen, |job| job.on_tokio(run_reopen(job))),
        (Task::AmqpIdle, |job| job.on_tokio(run_idle(job))),
        (Task::AmqpDecode, run_decode),
    ],
    skips: |_| false,
};

async fn run_confirm(job: &'static Job) -> Result<Sample> {
    let connection = connect(job).await?;
    job.produce(move |job| run_producer(connection.clone(), job))
        .await
}

async fn run_producer(connection: Connection, job: &Job) -> Result<Sample> {
    let mut channel = open_confirm_channel(&connection).await?;
    let (mut messages, options) = (job.messages(|key, body| (key, body)), build_options(job));
    let mut confirms = VecDeque::new();
    let mut meter = Meter::start(job)?;
    while meter.wants_more() {
        for _ in 0..meter.top_up(WINDOW.into()) {
            let (key, body) = *messages.turn();
            confirms.push_back(channel.publish("", key, &options, body).await?);
        }
        let confirm = confirms.pop_front().context("nothing in flight")?;
        confirm.wait().await?;
        meter.published(1);
    }
    meter.stop()
}

async fn run_consume(job: &Job) -> Result<Sample> {
    let connection = connect(job).await?;
    let mut meter = Meter::start(job)?;
    let mut channels = Vec::new();
    for queue in job.addresses() {
        let mut channel = connection.open_channel().await?;
        channel.basic_qos(job.prefetch()).await?;
        meter.restart()?;
        // With a tag of the client's choice, the receiver is registered before the first delivery.
        channel.consume_with_manual_acks(queue, "c").await?;
        channels.push(channel);
    }
    let mut indexes: Turns<_> = (0..channels.len()).collect();
    let mut unacked = Unacked::new(job);
    while meter.wants_more() {
        let index = *indexes.turn();
        let delivery = channels[index].recv_delivery().await?;
        let delivery = delivery.context("a consumer ended")?;
        if job.has_headers() {
            read_properties(delivery.properties(), &mut meter).context("a property is missing")?;
        }
        meter.received(&delivery.body);
        if let Some((index, tag)) = unacked.swap((index, delivery.delivery_tag)) {
            channels[index].ack(tag).await?;
        }
    }
    for (index, tag) in unacked.rest() {
        channels[index].ack(tag).await?;
    }
    channels[0].basic_qos(WINDOW).await?;
    meter.stop()
}

/// The application replaces the closed channel.
async fn run_reopen(job: &Job) -> Result<Sample> {
    let (connection, options, body) = (connect(job).await?, build_options(job), job.body());
    let mut channel = open_confirm_channel(&connection).await?;
    let mut meter = Meter::start(job)?;
    while meter.wants_more() {
        meter.begin_lone();
        let confirm = channel.publish(MISSING, QUEUE, &options, body).await?;
        ensure!(
            confirm.wait().await.is_err(),
            "a publish to a missing exchange was confirmed"
        );
        // Dropping a channel sends `channel.close` even after the broker's own, which is an error
        // that closes the connection.
        std::mem::forget(channel);
        channel = open_confirm_channel(&connection).await?;
        let confirm = channel.publish("", QUEUE, &options, body).await?;
        confirm.wait().await?;
        meter.published(1);
    }
    meter.stop()
}

async fn run_idle(job: &Job) -> Result<Sample> {
    let (options, body) = (&build_options(job), job.body());
    let open = || async {
        let connection = connect(job).await?;
        Ok((open_confirm_channel(&connection).await?, connection))
    };
    job.idle(open, |(mut channel, connection)| async move {
        let confirm = channel.publish("", QUEUE, options, body).await?;
        confirm.wait().await?;
        Ok((channel, connection))
    })
    .await
}

fn run_decode(job: &Job) -> Result<Sample> {
    let transcript = job.transcript()?;
    let mut meter = Meter::start(job)?;
    while meter.wants_more() {
        let mut rest = &transcript[..];
        while !rest.is_empty() {
            let frame;
            (rest, frame) = parse_frame(rest).map_err(|error| anyhow!("{error:?}"))?;
            if let Frame::Body(_, body) = &frame {
                meter.received(body);
            }
            black_box(&frame);
        }
    }
    meter.stop()
}

async fn connect(job: &Job) -> Result<Connection> {
    let load_tls = |ca| TlsOptions::with_ca_pem("localhost", ca);
    let options = ConnectionOptions {
        host: "127.0.0.1".into(),
        port: job.port,
        tls: job.ca.as_deref().map(load_tls).transpose()?,
        ..Default::default()
    };
    Ok(Connection::open(options).await?)
}

async fn open_confirm_channel(connection: &Connection) -> Result<ConfirmChannel> {
    Ok(connection.open_channel().await?.into_confirm_mode().await?)
}

fn build_options(job: &Job) -> PublishOptions {
    let mut properties = BasicProperties::default().persistent();
    if job.has_headers() {
        let mut table = FieldTable::new();
        for (name, text) in HEADERS {
            table.insert(name, text);
        }
        for (name, number) in NUMBERS {
            table.insert(name, number);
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
        ] = PROPERTIES;
        properties = properties
            .content_type(content)
            .content_encoding(encoding)
            .headers(table)
            .priority(PRIORITY)
            .correlation_id(correlation)
            .reply_to(reply)
            .expiration(expiry)
            .message_id(id)
            .timestamp(TIMESTAMP)
            .message_type(kind)
            .user_id(user)
            .app_id(app);
    }
    PublishOptions {
        mandatory: true,
        properties,
    }
}

fn read_properties(properties: &BasicProperties, meter: &mut Meter<'_>) -> Option<()> {
    for text in [
        properties.get_content_type(),
        properties.get_content_encoding(),
        properties.get_correlation_id(),
        properties.get_reply_to(),
        properties.get_expiration(),
        properties.get_message_id(),
        properties.get_message_type(),
        properties.get_user_id(),
        properties.get_app_id(),
    ] {
        meter.header(text?.as_bytes());
    }
    meter.number(u64::from(properties.get_priority()?) + properties.get_timestamp()?);
    let table = properties.get_headers()?;
    let names = HEADERS.map(|(name, _)| name).into_iter();
    for name in names.chain(NUMBERS.map(|(name, _)| name)) {
        match table.get(name)? {
            FieldValue::LongString(text) => meter.header(text),
            FieldValue::I64(number) => meter.number(number.cast_unsigned()),
            _ => return None,
        }
    }
    Some(())
}
