//! The floor for NATS.

use std::hint::black_box;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use memchr::memchr2_iter;
use workload::{BACKLOG, CONSUMER, Job, Meter, QUEUE, SUBJECT, Sample, WINDOW};

use crate::wire::Socket;
use crate::wire::nats::{Operation, Verb, parse, write};

const INBOX: &str = "_INBOX.floor";

pub fn publish(job: &Job) -> Result<Sample> {
    let (mut socket, body) = (connect(job)?, job.body());
    let mut meter = Meter::start(job)?;
    publish_many(&mut socket, &[b"PUB", SUBJECT.as_bytes()], body, job.count)?;
    round_trip(&mut socket)?;
    meter.published(job.count);
    meter.stop()
}

pub fn subscribe(job: &Job) -> Result<Sample> {
    let mut socket = connect(job)?;
    let mut meter = Meter::start(job)?;
    meter.pace(BACKLOG)?;
    listen(&mut socket, SUBJECT);
    while meter.wants_more() {
        receive(&mut socket, |message, _| count(&mut meter, &message))?;
    }
    meter.stop()
}

pub fn pubsub(job: &Job) -> Result<Sample> {
    let (mut socket, body) = (connect(job)?, job.body());
    listen(&mut socket, SUBJECT);
    let mut meter = Meter::start(job)?;
    while meter.wants_more() {
        publish_many(
            &mut socket,
            &[b"PUB", SUBJECT.as_bytes()],
            body,
            meter.top_up(BACKLOG),
        )?;
        receive(&mut socket, |message, _| count(&mut meter, &message))?;
    }
    meter.stop()
}

pub fn request(job: &Job) -> Result<Sample> {
    let (mut socket, body) = (connect(job)?, job.body());
    listen(&mut socket, INBOX);
    let mut meter = Meter::start(job)?;
    let mut asked = None;
    while meter.wants_more() {
        let since = *asked.get_or_insert_with(|| {
            write(
                &mut socket.output,
                &[b"PUB", SUBJECT.as_bytes(), INBOX.as_bytes()],
                body,
            );
            Instant::now()
        });
        receive(&mut socket, |reply, _| {
            meter.replied(since, reply.body);
            asked = None;
            Ok(())
        })?;
    }
    meter.stop()
}

pub fn jetstream_publish(job: &Job) -> Result<Sample> {
    let (mut socket, body) = (connect(job)?, job.body());
    listen(&mut socket, INBOX);
    let mut meter = Meter::start(job)?;
    while meter.wants_more() {
        publish_many(
            &mut socket,
            &[b"PUB", SUBJECT.as_bytes(), INBOX.as_bytes()],
            body,
            meter.top_up(WINDOW.into()),
        )?;
        receive(&mut socket, |ack, _| {
            ensure!(
                ack.body.starts_with(b"{\"stream\""),
                "not stored: {}",
                ack.body.escape_ascii()
            );
            meter.published(1);
            Ok(())
        })?;
    }
    meter.stop()
}

pub fn jetstream_consume(job: &Job) -> Result<Sample> {
    let mut socket = connect(job)?;
    listen(&mut socket, INBOX);
    let pull = format!("PUB $JS.API.CONSUMER.MSG.NEXT.{QUEUE}.{CONSUMER} {INBOX}");
    let mut meter = Meter::start(job)?;
    while meter.wants_more() {
        if let batch @ 1.. = meter.top_up(WINDOW.into()) {
            write(
                &mut socket.output,
                &[pull.as_bytes()],
                batch.to_string().as_bytes(),
            );
        }
        receive(&mut socket, |message, output| {
            meter.received(message.body);
            reply(output, &message, b"")
        })?;
    }
    round_trip(&mut socket)?;
    meter.stop()
}

pub fn decode(job: &Job) -> Result<Sample> {
    let transcript = job.transcript()?;
    let mut meter = Meter::start(job)?;
    while meter.wants_more() {
        let mut rest = black_box(&transcript[..]);
        while let Some(message) = parse(&mut rest) {
            count(&mut meter, &message)?;
        }
    }
    meter.stop()
}

pub fn connect(job: &Job) -> Result<Socket> {
    let mut socket = Socket::connect(job.port)?;
    while socket.input.take(parse).is_none() {
        socket.exchange()?;
    }
    if let Some(ca) = &job.ca {
        socket.start_client_tls(ca)?;
    }
    socket
        .output
        .extend(b"CONNECT {\"verbose\":false,\"headers\":true}\r\n");
    round_trip(&mut socket)?;
    Ok(socket)
}

pub fn listen(socket: &mut Socket, subject: &str) {
    socket.output.extend(format!("SUB {subject} 1\r\n").bytes());
}

pub fn round_trip(socket: &mut Socket) -> Result<()> {
    socket.output.extend(b"PING\r\n");
    loop {
        socket.exchange()?;
        while let Some(operation) = socket.input.take(parse) {
            if operation.verb == Verb::Pong {
                return Ok(());
            }
        }
    }
}

/// Writes what is queued, reads once, and hands over each message with the output buffer.
#[inline]
pub fn receive(
    socket: &mut Socket,
    mut handle: impl FnMut(Operation<'_>, &mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    socket.exchange()?;
    while let Some(operation) = socket.input.take(parse) {
        if operation.is_message() {
            handle(operation, &mut socket.output)?;
        } else if operation.verb == Verb::Ping {
            socket.output.extend(b"PONG\r\n");
        }
    }
    Ok(())
}

#[inline]
pub fn reply(output: &mut Vec<u8>, message: &Operation<'_>, body: &[u8]) -> Result<()> {
    write(
        output,
        &[
            b"PUB",
            message
                .arguments()
                .next_back()
                .context("no reply subject")?,
        ],
        body,
    );
    Ok(())
}

#[inline]
fn publish_many(socket: &mut Socket, words: &[&[u8]], body: &[u8], count: u64) -> Result<()> {
    socket.send_many(count, body, |output, body| write(output, words, body))
}

#[inline]
fn count(meter: &mut Meter<'_>, message: &Operation<'_>) -> Result<()> {
    if !message.headers.is_empty() {
        // A value lies between a colon with its space and the end of that line.
        let mut value_at = None;
        for at in memchr2_iter(b':', b'\r', message.headers) {
            match value_at.take() {
                Some(start) => meter.header(&message.headers[start..at]),
                None => value_at = (message.headers[at] == b':').then_some(at + 2),
            }
        }
    }
    meter.received(message.body);
    Ok(())
}
