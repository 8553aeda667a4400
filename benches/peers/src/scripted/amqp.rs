//! An AMQP server that discards publishes and confirms them once per read, or floods a consumer as
//! far as its prefetch goes. Any channel may do either, and every declaration succeeds.

use anyhow::{Result, bail, ensure};
use workload::{DEFERRED_TAG, Job, Settled, Turns};

use crate::wire::Socket;
use crate::wire::amqp::{
    BODY, Delivery, FRAME_MAX, Fields, Frame, HEADER, HEARTBEAT, Method, PERSISTENT,
    PROTOCOL_HEADER, full_properties, long_string, parse, short_string, write_ack, write_frame,
    write_method,
};

const CHANNEL_MAX: u16 = 2047;

pub fn serve(mut socket: Socket, job: &Job, finished: &mut u64) -> Result<()> {
    greet(&mut socket, job)?;
    let mut channels: Vec<Channel> = Vec::new();
    let properties = if job.has_headers() {
        full_properties()
    } else {
        PERSISTENT.to_vec()
    };
    let script = Script {
        job,
        sizes: job.sizes(),
        properties,
    };
    loop {
        while let Some(frame) = socket.input.take(parse) {
            let id = usize::from(frame.channel);
            if id >= channels.len() {
                channels.resize_with(id + 1, Channel::default);
            }
            *finished += channels[id].handle(&frame, &script, &mut socket.output)?;
        }
        for (id, channel) in (0..).zip(&mut channels) {
            channel.confirm(id, &mut socket.output);
        }
        let more = deliver(&mut channels, job, &mut socket);
        if more {
            socket.exchange_without_waiting()?
        } else {
            socket.exchange()?
        }
    }
}

/// Writes a chunk of the deliveries that are due, to each consumer in turn. Returns whether more
/// may be due.
fn deliver(channels: &mut [Channel], job: &Job, socket: &mut Socket) -> bool {
    let is_ready = |channel: &&Channel| channel.consumer.is_some() && !channel.is_deferred;
    if channels.iter().filter(is_ready).count() < job.readers() {
        return false;
    }
    let share = job.count / job.readers() as u64;
    channels.iter_mut().for_each(|channel| channel.grant(share));
    while !socket.is_full() {
        let before = socket.output.len();
        channels
            .iter_mut()
            .for_each(|channel| channel.deliver(socket));
        if socket.output.len() == before {
            return false;
        }
    }
    true
}

/// A job, and what each of its messages has.
struct Script<'a> {
    job: &'a Job,
    sizes: Vec<usize>,
    properties: Vec<u8>,
}

#[derive(Default)]
struct Channel {
    /// The last publish confirmed, in confirm mode.
    confirmed: Option<u64>,
    published: u64,
    /// What is missing of the body being published.
    missing: usize,
    prefetch: u16,
    consumer: Option<Turns<Delivery>>,
    /// The consumer has [`DEFERRED_TAG`], and no `basic.qos` has followed yet.
    is_deferred: bool,
    delivered: u64,
    /// The last tag that may be delivered for now.
    granted: u64,
    acked: Settled,
}

impl Channel {
    /// Returns how many messages this frame finishes.
    fn handle(
        &mut self,
        frame: &Frame<'_>,
        script: &Script<'_>,
        output: &mut Vec<u8>,
    ) -> Result<u64> {
        match frame.method() {
            Some((Method::PUBLISH, _)) => {}
            Some((Method::ACK, mut fields)) => {
                let before = self.acked.count();
                self.acked.ack(fields.long_long(), fields.octet() == 1);
                return Ok(self.acked.count() - before);
            }
            Some((Method::CONNECTION_START_OK, _)) => {
                let tuning = [
                    &CHANNEL_MAX.to_be_bytes()[..],
                    &FRAME_MAX.to_be_bytes(),
                    &[0, 60],
                ]
                .concat();
                write_method(output, 0, Method::CONNECTION_TUNE, &tuning);
            }
            Some((Method::CONNECTION_TUNE_OK, _)) => {}
            Some((method, fields)) => {
                let reply = self.answer(frame.channel, method, fields, script)?;
                write_method(output, frame.channel, method.ok(), &reply);
            }
            None if frame.kind == HEADER => {
                let mut fields = Fields(frame.payload);
                let (_class_and_weight, size) = (fields.long(), fields.long_long());
                self.missing = script.sizes[self.published as usize % script.sizes.len()];
                // Clients order their tables as they like, so only the length is compared.
                ensure!(
                    size == self.missing as u64 && fields.0.len() == script.properties.len(),
                    "publish {} is not the one that was due",
                    self.published
                );
                return Ok(self.take_body(&[]));
            }
            None if frame.kind == BODY => return Ok(self.take_body(frame.payload)),
            None if frame.kind == HEARTBEAT => write_frame(output, HEARTBEAT, 0, &[]),
            None => {}
        }
        Ok(0)
    }

    /// Returns how many messages this part finishes.
    fn take_body(&mut self, part: &[u8]) -> u64 {
        self.missing -= part.len();
        let whole = u64::from(self.missing == 0);
        self.published += whole;
        whole
    }

    /// Carries out a request and returns the arguments of its reply.
    fn answer(
        &mut self,
        id: u16,
        method: Method,
        mut fields: Fields<'_>,
        script: &Script<'_>,
    ) -> Result<Vec<u8>> {
        match method {
            Method::CONNECTION_OPEN => return Ok(short_string(b"")),
            Method::CHANNEL_OPEN => return Ok(long_string(b"")),
            Method::QUEUE_DECLARE => {
                let (_reserved, queue) = (fields.short(), fields.short_string());
                return Ok([&short_string(queue)[..], &[0; 8]].concat());
            }
            Method::CONSUME => {
                let (_reserved, _queue) = (fields.short(), fields.short_string());
                let tag = Some(fields.short_string())
                    .filter(|tag| !tag.is_empty())
                    .unwrap_or(b"c");
                let body = vec![b'x'; script.job.size];
                let encode = |&size| Delivery::new(id, tag, &script.properties, &body[..size]);
                self.consumer = Some(script.sizes.iter().map(encode).collect());
                self.is_deferred = tag == DEFERRED_TAG.as_bytes();
                return Ok(short_string(tag));
            }
            Method::CANCEL => {
                self.consumer = None;
                return Ok(short_string(fields.short_string()));
            }
            Method::QOS => {
                (_, self.prefetch) = (fields.long(), fields.short());
                self.is_deferred = false;
            }
            Method::CONFIRM_SELECT => self.confirmed = Some(0),
            Method::CHANNEL_CLOSE => *self = Self::default(),
            Method::CONNECTION_CLOSE | Method::EXCHANGE_DECLARE | Method::QUEUE_BIND => {}
            _ => bail!("no script for {method:?}"),
        }
        Ok(Vec::new())
    }

    fn confirm(&mut self, id: u16, output: &mut Vec<u8>) {
        if self
            .confirmed
            .is_some_and(|confirmed| confirmed < self.published)
        {
            write_ack(output, id, self.published);
            self.confirmed = Some(self.published);
        }
    }

    /// Lets the consumer have as much of its `share` as its prefetch allows.
    fn grant(&mut self, share: u64) {
        let window = if self.prefetch == 0 {
            share
        } else {
            self.prefetch.into()
        };
        // Answering each ack with one delivery would make a trickle of a client's own making.
        if self.granted.saturating_sub(self.acked.count()) <= window / 2 {
            self.granted = share.min(self.acked.count() + window);
        }
    }

    fn deliver(&mut self, socket: &mut Socket) {
        if let Some(deliveries) = &mut self.consumer
            && self.delivered < self.granted
        {
            self.delivered += 1;
            let rest = deliveries.turn().start(&mut socket.output, self.delivered);
            socket.put(rest);
        }
    }
}

fn greet(socket: &mut Socket, job: &Job) -> Result<()> {
    if job.ca.is_some() {
        socket.start_server_tls()?;
    }
    while socket
        .input
        .take(|input| input.split_off(..PROTOCOL_HEADER.len()))
        .is_none()
    {
        socket.exchange()?;
    }
    let capabilities = [
        "publisher_confirms",
        "basic.nack",
        "consumer_cancel_notify",
        "connection.blocked",
        "authentication_failure_close",
        "per_consumer_qos",
    ]
    .map(|name| [&short_string(name.as_bytes())[..], b"t\x01"].concat());
    let properties = [
        &short_string(b"capabilities")[..],
        b"F",
        &long_string(&capabilities.concat()),
    ]
    .concat();
    let start = [
        vec![0, 9],
        long_string(&properties),
        long_string(b"PLAIN"),
        long_string(b"en_US"),
    ];
    write_method(
        &mut socket.output,
        0,
        Method::CONNECTION_START,
        &start.concat(),
    );
    Ok(())
}
