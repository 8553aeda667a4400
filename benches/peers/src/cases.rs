//! The rows of the comparison.

use std::fs;
use std::time::Duration;

use anyhow::Result;
use workload::Input::{self, *};
use workload::Task::{self, *};
use workload::Transport::{self, *};
use workload::{BLOCK, Job, SIZES, Sample};

use crate::wire::{amqp, nats};
use crate::{live, scripted};

#[derive(Clone, Copy)]
pub struct Case {
    pub name: &'static str,
    pub sizes: &'static [usize],
    pub task: Task,
    pub input: Input,
    pub transport: Transport,
    pub server: Server,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Server {
    Scripted,
    Live,
    /// The client decodes a transcript in memory.
    Absent,
}

const TINY: &[usize] = &[16];
/// The usual size of an object's chunks.
const CHUNK: &[usize] = &[128 << 10];
const SMALL: &[usize] = &[16, 1024];
const ALL: &[usize] = &[16, 1024, 65536];
/// With a size between the small bodies and the large ones, which clients copy differently.
const ALL_AND_MEDIUM: &[usize] = &[16, 1024, 5000, 65536];
/// The largest of the mixed sizes.
const HUGE: &[usize] = &[8 << 20];

/// A whole number of Exuvia's keep-alive intervals on both protocols.
const IDLE_PERIOD: Duration = Duration::from_secs(10);

#[rustfmt::skip]
pub const CASES: &[Case] = &[
    case("nats-publish", ALL, NatsPublish),
    case("nats-subscribe", ALL, NatsSubscribe),
    case("nats-subscribe-headers", TINY, NatsSubscribe).with(Headers),
    case("amqp-confirm", ALL_AND_MEDIUM, AmqpConfirm),
    case("amqp-consume", ALL, AmqpConsume),
    case("nats-decode", TINY, NatsDecode).on(Server::Absent),
    case("amqp-decode", TINY, AmqpDecode).on(Server::Absent),

    case("nats-publish-tls", SMALL, NatsPublish).over(Tls),
    case("nats-publish-websocket", SMALL, NatsPublish).over(WebSocket),
    case("nats-publish-mixed", HUGE, NatsPublish).with(MixedSizes),
    case("nats-publish-subjects", TINY, NatsPublish).with(ManyAddresses),
    case("nats-publish-headers", TINY, NatsPublish).with(Headers),
    case("nats-publish-threads-1", TINY, NatsPublish).with(Producers(1)),
    case("nats-publish-threads-4", TINY, NatsPublish).with(Producers(4)),
    case("nats-publish-threads-16", TINY, NatsPublish).with(Producers(16)),
    case("nats-subscribe-tls", SMALL, NatsSubscribe).over(Tls),
    case("nats-subscribe-websocket", SMALL, NatsSubscribe).over(WebSocket),
    case("nats-subscribe-mixed", HUGE, NatsSubscribe).with(MixedSizes),
    case("nats-subscribe-10000", TINY, NatsSubscribe).with(Readers(10_000)),
    case("amqp-confirm-tls", SMALL, AmqpConfirm).over(Tls),
    case("amqp-confirm-mixed", HUGE, AmqpConfirm).with(MixedSizes),
    case("amqp-confirm-keys", TINY, AmqpConfirm).with(ManyAddresses),
    case("amqp-confirm-properties", TINY, AmqpConfirm).with(Headers),
    case("amqp-confirm-threads-1", TINY, AmqpConfirm).with(Producers(1)),
    case("amqp-confirm-threads-4", TINY, AmqpConfirm).with(Producers(4)),
    case("amqp-confirm-threads-16", TINY, AmqpConfirm).with(Producers(16)),
    case("amqp-consume-tls", SMALL, AmqpConsume).over(Tls),
    case("amqp-consume-mixed", HUGE, AmqpConsume).with(MixedSizes),
    case("amqp-consume-properties", TINY, AmqpConsume).with(Headers),
    case("amqp-consume-shuffled", TINY, AmqpConsume).with(ShuffledAcks),
    case("amqp-consume-1000", TINY, AmqpConsume).with(Readers(1000)),

    live("nats-pubsub-live", TINY, NatsPubsub),
    live("jetstream-publish-live", TINY, JetstreamPublish),
    live("jetstream-consume-live", TINY, JetstreamConsume),
    live("kv-put-live", TINY, KvPut),
    live("kv-get-live", TINY, KvGet),
    live("object-put-live", CHUNK, ObjectPut),
    live("object-get-live", CHUNK, ObjectGet),
    live("amqp-confirm-live", TINY, AmqpConfirm),
    live("amqp-confirm-sliding-live", TINY, AmqpConfirm).with(SlidingWindow),
    live("amqp-consume-live", TINY, AmqpConsume),

    live("nats-request-live", TINY, NatsRequest),
    live("jetstream-publish-lone-live", TINY, JetstreamPublish).with(Lone),
    live("jetstream-consume-lone-live", TINY, JetstreamConsume).with(Lone),
    live("amqp-confirm-lone-live", TINY, AmqpConfirm).with(Lone),
    live("amqp-reopen-live", TINY, AmqpReopen).with(Lone),

    live("nats-idle-live", TINY, NatsIdle).with(Idle(IDLE_PERIOD)),
    live("amqp-idle-live", TINY, AmqpIdle).with(Idle(IDLE_PERIOD)),
    // Last, because its queues stay on the broker.
    live("amqp-replay-live", TINY, AmqpReplay).with(Readers(1000)),
];

const fn case(name: &'static str, sizes: &'static [usize], task: Task) -> Case {
    Case {
        name,
        sizes,
        task,
        input: Plain,
        transport: Tcp,
        server: Server::Scripted,
    }
}

const fn live(name: &'static str, sizes: &'static [usize], task: Task) -> Case {
    case(name, sizes, task).on(Server::Live)
}

/// Returns each case at each of its sizes, in the order of the results.
pub fn list_rows() -> impl Iterator<Item = (&'static Case, usize)> {
    CASES
        .iter()
        .flat_map(|case| case.sizes.iter().map(move |&size| (case, size)))
}

impl Case {
    const fn with(self, input: Input) -> Self {
        Self { input, ..self }
    }

    const fn over(self, transport: Transport) -> Self {
        Self { transport, ..self }
    }

    const fn on(self, server: Server) -> Self {
        Self { server, ..self }
    }

    /// The same case, cut down if it is a slow one.
    pub fn brief(self) -> Self {
        match self.input {
            Idle(_) => self.with(Idle(Duration::from_millis(50))),
            Readers(_) if self.task.is_slow() => self.with(Readers(20)),
            _ => self,
        }
    }

    /// What the count of each run is a multiple of, so that all sizes, producers and readers get
    /// equal shares.
    pub fn unit(&self) -> u64 {
        match self.input {
            _ if self.server == Server::Absent => BLOCK,
            Readers(readers) => readers as u64,
            Idle(IDLE_PERIOD) => 1000,
            Idle(_) => 20,
            Producers(threads) => threads * SIZES as u64,
            _ => SIZES as u64,
        }
    }

    /// Puts this case's server in place, runs `client` on it, and checks the server's count.
    pub fn run(
        &self,
        job: Job,
        client: impl FnOnce(&Job) -> Result<Sample> + Send,
    ) -> Result<Sample> {
        let is_amqp = self.task.is_amqp();
        match self.server {
            Server::Scripted if is_amqp => scripted::run(scripted::amqp::serve, job, client),
            Server::Scripted => scripted::run(scripted::nats::serve, job, client),
            Server::Live if is_amqp => live::on_rabbitmq(job, client),
            Server::Live => live::on_nats(job, client),
            Server::Absent => {
                let (body, mut transcript) = (job.body(), Vec::new());
                for tag in 1..=BLOCK {
                    if is_amqp {
                        let delivery = amqp::Delivery::new(1, b"c", amqp::PERSISTENT, body);
                        let rest = delivery.start(&mut transcript, tag);
                        transcript.extend(rest);
                    } else {
                        transcript.extend(nats::delivery(workload::SUBJECT, b"1", body));
                    }
                }
                fs::write(job.transcript_path(), transcript)?;
                client(&job)
            }
        }
    }
}
