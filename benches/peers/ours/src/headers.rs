//! Writing and reading the headers of a job that has them.

use std::time::Duration;

use anyhow::{Context, Result};
use exuvia_mio::{amqp, nats};
use workload::{HEADERS, Job, Meter, NUMBERS, PRIORITY, PROPERTIES, TIMESTAMP};

/// Makes the NATS messages of a job.
pub struct NatsMessages(Option<nats::Headers>);

impl NatsMessages {
    pub fn new(job: &Job) -> Result<Self> {
        let mut headers = nats::Headers::new();
        for (name, value) in HEADERS {
            headers.append(name, value)?;
        }
        Ok(Self(job.has_headers().then_some(headers)))
    }

    #[inline(always)]
    pub fn to<'a>(&'a self, subject: &'a str, body: &'a bytes::Bytes) -> nats::Message<'a> {
        match &self.0 {
            None => nats::Message::new(subject, body),
            Some(headers) => nats::Message::new(subject, body).headers(headers),
        }
    }
}

/// Makes the AMQP messages of a job.
pub struct AmqpMessages(Option<amqp::Properties>);

impl AmqpMessages {
    pub fn new(job: &Job) -> Result<Self> {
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
        let mut properties = amqp::Properties::new()
            .content_type(content)
            .content_encoding(encoding)
            .priority(PRIORITY)
            .correlation_id(correlation)
            .reply_to(reply)
            .expiration(Duration::from_millis(expiry.parse()?))
            .message_id(id)
            .timestamp(TIMESTAMP)
            .kind(kind)
            .user_id(user)
            .app_id(app);
        for (name, text) in HEADERS {
            properties = properties.header(name, text);
        }
        for (name, number) in NUMBERS {
            properties = properties.header(name, number);
        }
        Ok(Self(job.has_headers().then_some(properties)))
    }

    #[inline(always)]
    pub fn to<'a>(&'a self, queue: &'a str, body: &'a bytes::Bytes) -> amqp::Message<'a> {
        match &self.0 {
            None => amqp::Message::to_queue(queue, body),
            Some(properties) => amqp::Message::to_queue(queue, body).with_properties(properties),
        }
    }
}

/// Counts a NATS message and its headers.
#[inline(always)]
pub fn read_nats(job: &Job, message: &nats::Received, meter: &mut Meter<'_>) -> Result<()> {
    if job.has_headers() {
        let headers = message.headers()?;
        for (name, _) in HEADERS {
            meter.header(headers.get(name).context("a header is missing")?);
        }
    }
    meter.received(message.body());
    Ok(())
}

/// Counts an AMQP message and its properties.
#[inline(always)]
pub fn read_amqp(job: &Job, message: &amqp::Received, meter: &mut Meter<'_>) -> Result<()> {
    if job.has_headers() {
        read_properties(message, meter).context("a property is missing")?;
    }
    meter.received(message.body());
    Ok(())
}

fn read_properties(message: &amqp::Received, meter: &mut Meter<'_>) -> Option<()> {
    let it = message.properties().ok()?;
    for text in [
        it.content_type,
        it.content_encoding,
        it.correlation_id,
        it.reply_to,
        it.expiration,
        it.message_id,
        it.kind,
        it.user_id,
        it.app_id,
    ] {
        meter.header(text?);
    }
    meter.number(u64::from(it.priority?) + it.timestamp?);
    for (name, _) in HEADERS {
        meter.header(it.headers?.get(name)?.as_bytes()?);
    }
    for (name, _) in NUMBERS {
        meter.number(it.headers?.get(name)?.as_i64()? as u64);
    }
    Some(())
}
