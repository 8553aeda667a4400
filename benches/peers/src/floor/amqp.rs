//! The floor for AMQP.

use std::hint::black_box;

use anyhow::{Result, bail, ensure};
use workload::{Job, Meter, QUEUE, Sample, Settled, WINDOW};

use crate::wire::Socket;
use crate::wire::amqp::{
    BODY, Frame, Method, PERSISTENT, PROTOCOL_HEADER, long_string, parse, short_string, write_ack,
    write_content, write_method,
};

pub const CHANNEL: u16 = 1;

pub fn confirm(job: &Job) -> Result<Sample> {
    let (mut socket, body) = (connect(job)?, job.body());
    call(&mut socket, CHANNEL, Method::CONFIRM_SELECT, &[0])?;
    // A reserved field, the default exchange, the routing key and `mandatory`.
    let arguments = [&[0, 0, 0], &short_string(QUEUE.as_bytes())[..], &[1]].concat();
    let mut settled = Settled::default();
    let mut meter = Meter::start(job)?;
    while meter.wants_more() {
        socket.send_many(meter.top_up(WINDOW.into()), body, |output, body| {
            write_method(output, CHANNEL, Method::PUBLISH, &arguments);
            write_content(output, CHANNEL, PERSISTENT, body);
        })?;
        socket.exchange()?;
        let before = settled.count();
        while let Some(frame) = socket.input.take(parse) {
            match frame.method() {
                Some((Method::ACK, mut fields)) => {
                    settled.ack(fields.long_long(), fields.octet() == 1)
                }
                Some((other, _)) => bail!("expected a confirm, got {other:?}"),
                None => {}
            }
        }
        meter.published(settled.count() - before);
    }
    meter.stop()
}

pub fn consume(job: &Job) -> Result<Sample> {
    let mut socket = connect(job)?;
    let qos = [&[0; 4][..], &WINDOW.to_be_bytes(), &[0]].concat();
    call(&mut socket, CHANNEL, Method::QOS, &qos)?;
    let mut meter = Meter::start(job)?;
    write_method(
        &mut socket.output,
        CHANNEL,
        Method::CONSUME,
        &on_queue(QUEUE, &[1, b'c', 0, 0, 0, 0, 0]),
    );
    let mut tag = 0;
    while meter.wants_more() {
        socket.exchange()?;
        let mut finished = None;
        while let Some(frame) = socket.input.take(parse) {
            finished = count(&mut meter, &frame, &mut tag).or(finished);
        }
        if let Some(tag) = finished {
            write_ack(&mut socket.output, CHANNEL, tag);
        }
    }
    call(&mut socket, CHANNEL, Method::QOS, &qos)?;
    meter.stop()
}

pub fn decode(job: &Job) -> Result<Sample> {
    let transcript = job.transcript()?;
    let mut meter = Meter::start(job)?;
    let mut tag = 0;
    while meter.wants_more() {
        let mut rest = black_box(&transcript[..]);
        while let Some(frame) = parse(&mut rest) {
            black_box(count(&mut meter, &frame, &mut tag));
        }
    }
    meter.stop()
}

pub fn connect(job: &Job) -> Result<Socket> {
    let mut socket = Socket::connect(job.port)?;
    if let Some(ca) = &job.ca {
        socket.start_client_tls(ca)?;
    }
    socket.output.extend(PROTOCOL_HEADER);
    expect(&mut socket, Method::CONNECTION_START)?;
    let login = [
        long_string(b""),
        short_string(b"PLAIN"),
        long_string(b"\0guest\0guest"),
        short_string(b"en_US"),
    ];
    write_method(
        &mut socket.output,
        0,
        Method::CONNECTION_START_OK,
        &login.concat(),
    );
    let mut tuning = expect(&mut socket, Method::CONNECTION_TUNE)?;
    // No heartbeats.
    tuning[6..].fill(0);
    write_method(&mut socket.output, 0, Method::CONNECTION_TUNE_OK, &tuning);
    call(&mut socket, 0, Method::CONNECTION_OPEN, b"\x01/\0\0")?;
    call(&mut socket, CHANNEL, Method::CHANNEL_OPEN, &[0])?;
    Ok(socket)
}

/// The arguments of a method that begin with a reserved field and a queue's name.
pub fn on_queue(queue: &str, rest: &[u8]) -> Vec<u8> {
    [&[0, 0], &short_string(queue.as_bytes())[..], rest].concat()
}

/// Returns the arguments of the reply.
pub fn call(
    socket: &mut Socket,
    channel: u16,
    method: Method,
    arguments: &[u8],
) -> Result<Vec<u8>> {
    write_method(&mut socket.output, channel, method, arguments);
    expect(socket, method.ok())
}

fn expect(socket: &mut Socket, expected: Method) -> Result<Vec<u8>> {
    loop {
        while let Some(frame) = socket.input.take(parse) {
            if let Some((method, fields)) = frame.method() {
                ensure!(
                    method == expected,
                    "expected {expected:?}, got {method:?}: {}",
                    fields.0.escape_ascii()
                );
                return Ok(fields.0.to_vec());
            }
        }
        socket.exchange()?;
    }
}

/// Follows one frame of a delivery, and returns its tag when the body has come.
#[inline]
fn count(meter: &mut Meter<'_>, frame: &Frame<'_>, tag: &mut u64) -> Option<u64> {
    if let Some((Method::DELIVER, mut fields)) = frame.method() {
        fields.short_string();
        *tag = fields.long_long();
    }
    (frame.kind == BODY).then(|| {
        meter.received(frame.payload);
        *tag
    })
}
