//! The bare clients on the application's own `Poll`.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bytes::Bytes;
use exuvia_mio::amqp::proto::{self as amqp, ops};
use exuvia_mio::link::{Lifecycle, Operation, Source, Step};
use exuvia_mio::mio::{Events, Poll, Token, Waker};
use exuvia_mio::nats::proto::{self as nats, jetstream};
use exuvia_mio::{Attached, Options};
use workload::{
    BACKLOG, CONSUMER, Client, Config, Input, Job, Meter, QUEUE, SUBJECT, Sample, Task, Turns,
    Unacked, WINDOW,
};

use crate::handles::item;
use crate::headers::{AmqpMessages, NatsMessages, read_amqp, read_nats};

pub const CLIENT: Client = Client {
    name: "exuvia-mio",
    configs: &[Config::PLAIN],
    tasks: &[
        (Task::NatsPublish, publish),
        (Task::NatsSubscribe, subscribe),
        (Task::NatsPubsub, pubsub),
        (Task::NatsRequest, request),
        (Task::JetstreamPublish, jetstream_publish),
        (Task::JetstreamConsume, jetstream_consume),
        (Task::AmqpConfirm, confirm),
        (Task::AmqpConsume, consume),
    ],
    // A bare client belongs to the thread of its loop.
    skips: |job| matches!(job.input, Input::Producers(_)),
};

/// A loop goes round after queueing about this much, as the handles do by themselves.
const BYTES_PER_ROUND: usize = 192 << 10;

fn publish(job: &Job) -> Result<Sample> {
    let mut it = Loop::<nats::Client>::connect(job.nats_url())?;
    let mut parts = job.messages(|subject, body| (subject, Bytes::from_static(body)));
    let messages = NatsMessages::new(job)?;
    let mut meter = Meter::start(job)?;
    for _ in 0..job.count {
        let (subject, body) = parts.turn();
        it.queue(nats::ops::Publish::new(messages.to(subject, body)))??;
    }
    it.finish(nats::ops::Flush::new())??;
    meter.published(job.count);
    meter.stop()
}

fn subscribe(job: &Job) -> Result<Sample> {
    let mut it = Loop::<nats::Client>::connect(job.nats_url())?;
    let subscribe = |subject| it.client.subscribe(subject);
    let mut subscriptions: Turns<_> = job
        .addresses()
        .into_iter()
        .map(subscribe)
        .collect::<Result<_, _>>()?;
    it.finish(nats::ops::Flush::new())??;
    let mut meter = Meter::start(job)?;
    meter.pace(BACKLOG)?;
    while meter.wants_more() {
        read_nats(job, &item!(it.next(subscriptions.turn())?), &mut meter)?;
    }
    meter.stop()
}

fn pubsub(job: &Job) -> Result<Sample> {
    let (mut it, body) = (Loop::<nats::Client>::connect(job.nats_url())?, job.body());
    let mut messages = it.client.subscribe(SUBJECT)?;
    let mut meter = Meter::start(job)?;
    while meter.wants_more() {
        for _ in 0..meter.top_up(BACKLOG) {
            it.client.publish(SUBJECT, body)?;
        }
        meter.received(item!(it.next(&mut messages)?).body());
    }
    meter.stop()
}

fn request(job: &Job) -> Result<Sample> {
    let (mut it, body) = (Loop::<nats::Client>::connect(job.nats_url())?, job.body());
    let mut meter = Meter::start(job)?;
    while meter.wants_more() {
        let asked = Instant::now();
        let reply = it.finish(nats::Request::new(SUBJECT, body))??;
        meter.replied(asked, reply.body());
    }
    meter.stop()
}

fn jetstream_publish(job: &Job) -> Result<Sample> {
    let (mut it, body) = (Loop::<nats::Client>::connect(job.nats_url())?, job.body());
    let publisher = jetstream::Context::new().publisher(&mut it.client, Default::default());
    let mut confirms = VecDeque::new();
    let mut meter = Meter::start(job)?;
    while meter.wants_more() {
        for _ in 0..meter.top_up(WINDOW.into()) {
            let message = jetstream::Message::new(SUBJECT, body);
            confirms.push_back(it.finish(publisher.enqueue(message))??);
        }
        it.finish(confirms.pop_front().context("nothing in flight")?)??;
        meter.published(1);
    }
    meter.stop()
}

fn jetstream_consume(job: &Job) -> Result<Sample> {
    let mut it = Loop::<nats::Client>::connect(job.nats_url())?;
    let (js, body) = (jetstream::Context::new(), job.body());
    let consumer = it.finish(js.consumer_info(QUEUE, CONSUMER))??;
    let mut meter = Meter::start(job)?;
    let pull = jetstream::Pull::new().max_messages(WINDOW.into());
    let mut deliveries = it.finish(js.consume(&consumer, pull))??;
    while meter.wants_more() {
        if meter.begin_lone() {
            it.client.publish(SUBJECT, body)?;
        }
        let delivery = item!(it.next(&mut deliveries)?);
        meter.received(delivery.body());
        delivery.settle(&mut it.client, jetstream::Settlement::Ack)?;
    }
    it.finish(js.account_info())??;
    meter.stop()
}

fn confirm(job: &Job) -> Result<Sample> {
    let mut it = Loop::<amqp::Client>::connect(job.amqp_url())?;
    let (publisher, messages) = (it.client.publisher(None), AmqpMessages::new(job)?);
    let mut parts = job.messages(|key, body| (key, Bytes::from_static(body)));
    let mut confirms = VecDeque::new();
    let mut meter = Meter::start(job)?;
    while meter.wants_more() {
        for _ in 0..meter.top_up(WINDOW.into()) {
            let (key, body) = parts.turn();
            confirms.push_back(it.queue(ops::enqueue(publisher, messages.to(key, body)))??);
        }
        it.finish(confirms.pop_front().context("nothing in flight")?)??;
        meter.published(1);
    }
    meter.stop()
}

fn consume(job: &Job) -> Result<Sample> {
    let mut it = Loop::<amqp::Client>::connect(job.amqp_url())?;
    let mut meter = Meter::start(job)?;
    let mut consumers = Vec::new();
    for queue in job.addresses() {
        meter.restart()?;
        let consume = amqp::Consume::queue(queue).prefetch(job.prefetch());
        consumers.push(it.finish(ops::consume(consume))??);
    }
    let (mut consumers, mut unacked) = (Turns::from(consumers), Unacked::new(job));
    while meter.wants_more() {
        let (message, token) = item!(it.next(consumers.turn())?).into_parts();
        read_amqp(job, &message, &mut meter)?;
        if let Some(token) = unacked.swap(token) {
            it.client.ack(token)?;
        }
    }
    for token in unacked.rest() {
        it.client.ack(token)?;
    }
    it.finish(ops::close())??;
    meter.stop()
}

struct Loop<C: Lifecycle> {
    client: Attached<C>,
    poll: Poll,
    events: Events,
    queued: usize,
}

impl<C: Lifecycle<Credentials: Send, Error: Send + Sync>> Loop<C> {
    fn connect(url: String) -> Result<Self>
    where
        Options<C>: From<String>,
    {
        let poll = Poll::new()?;
        let waker = Arc::new(Waker::new(poll.registry(), Token(0))?);
        let mut this = Self {
            client: Attached::new(url, Token(1), &waker)?,
            poll,
            events: Events::with_capacity(8),
            queued: 0,
        };
        this.until(C::poll_connected)??;
        Ok(this)
    }

    #[inline]
    fn finish<O: Operation<C>>(&mut self, mut operation: O) -> Result<O::Output> {
        self.until(|client| operation.advance(client))
    }

    #[inline(always)]
    fn next<S: Source<C>>(&mut self, source: &mut S) -> Result<Option<S::Item>> {
        self.until(|client| source.next(client))
    }

    #[inline]
    fn queue<O: Operation<C>>(&mut self, operation: O) -> Result<O::Output> {
        self.queued += operation.weight();
        if self.queued > BYTES_PER_ROUND {
            self.round(Some(Duration::ZERO))?;
        }
        self.finish(operation)
    }

    #[inline(always)]
    fn until<T>(&mut self, mut step: impl FnMut(&mut C) -> Step<T>) -> Result<T> {
        loop {
            match step(&mut self.client) {
                Step::Done(value) => return Ok(value),
                Step::Wait(_) => self.round(None)?,
            }
        }
    }

    #[inline(never)]
    fn round(&mut self, timeout: Option<Duration>) -> Result<()> {
        self.queued = 0;
        let wanted = self.client.before_poll(self.poll.registry());
        self.poll.poll(&mut self.events, timeout.or(wanted))?;
        self.client.after_poll(&self.events);
        Ok(())
    }
}
