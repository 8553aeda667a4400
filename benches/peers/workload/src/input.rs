//! The ways in which a task's messages can vary.

use std::time::Duration;

use fastrand::Rng;
use serde::{Deserialize, Serialize};

use crate::{Job, QUEUE, SUBJECT};

/// How many sizes [`Input::MixedSizes`] goes round.
pub const SIZES: usize = 64;
const ADDRESSES: usize = 10_000;
/// How many deliveries wait for their ack in [`Input::ShuffledAcks`].
const UNACKED: usize = 100;
const SEED: u64 = 0x5eed;

/// The headers of each message with [`Input::Headers`].
pub const HEADERS: [(&str, &str); 3] = [
    ("Content-Type", "application/json"),
    ("Trace-Id", "4bf92f3577b34da6a3ce929d0e0e4736"),
    ("Tenant", "north"),
];
/// The 64-bit numbers that follow them in an AMQP header table.
pub const NUMBERS: [(&str, i64); 3] = [("attempt", 2), ("shard", 117), ("schema-version", 40)];
/// AMQP's content type, content encoding, correlation id, reply-to, expiration, message id, type,
/// user id and app id.
pub const PROPERTIES: [&str; 9] = [
    "application/json",
    "identity",
    "0af7651916cd43dd8448eb211c80319c",
    "orders.replies",
    "60000",
    "b7ad6b71-6920-4331-9c1e-52f3a0d4e8aa",
    "order.created",
    "guest",
    "shop",
];
pub const PRIORITY: u8 = 4;
pub const TIMESTAMP: u64 = 1_700_000_000;

/// What sets a case apart from its task's plain form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Input {
    Plain,
    /// Bodies from empty to [`Job::size`], spread evenly on a logarithmic scale, in a seeded order.
    MixedSizes,
    /// Each publish has another subject or routing key, of 7 to about 130 bytes.
    ManyAddresses,
    /// Each message has [`HEADERS`], and on AMQP all the other constants here. A receiver passes
    /// every value to the meter.
    Headers,
    /// Deliveries are acked in the order that [`Unacked`] gives.
    ShuffledAcks,
    /// Each confirm is followed by a publish, where the other inputs refill a half-empty window.
    SlidingWindow,
    /// This many threads share the connection, through [`Job::produce`].
    Producers(u64),
    /// This many subscriptions or consumers get a message each in turn, and are read in turn.
    Readers(usize),
    /// One message is in flight at a time, and the meter times each.
    Lone,
    /// The count is of connections, which [`Job::idle`] leaves alone for this long.
    Idle(Duration),
}

impl Job {
    /// What to publish or deliver, as `prepare` makes it of an address and a body. Those are static
    /// so that no client has to count references to them.
    pub fn messages<T>(
        &self,
        mut prepare: impl FnMut(&'static str, &'static [u8]) -> T,
    ) -> Turns<T> {
        let (addresses, sizes, body) = (self.addresses(), self.sizes(), self.body());
        (0..addresses.len().max(sizes.len()))
            .map(|at| {
                prepare(
                    addresses[at % addresses.len()],
                    &body[..sizes[at % sizes.len()]],
                )
            })
            .collect()
    }

    /// The subjects or routing keys. There is one for each subscription or consumer.
    pub fn addresses(&self) -> Vec<&'static str> {
        let count = match self.input {
            Input::ManyAddresses => ADDRESSES,
            Input::Readers(count) => count,
            _ => return vec![if self.task.is_amqp() { QUEUE } else { SUBJECT }],
        };
        let mut rng = Rng::with_seed(SEED);
        let address = |number| {
            let mut address = format!("{QUEUE}.{number}");
            for _ in 0..rng.usize(..8) {
                address.push('.');
                address.extend((0..rng.usize(1..=16)).map(|_| rng.alphanumeric()));
            }
            &*address.leak()
        };
        (0..count).map(address).collect()
    }

    /// The lengths of the bodies, which repeat in this order.
    pub fn sizes(&self) -> Vec<usize> {
        if self.input != Input::MixedSizes {
            return vec![self.size];
        }
        let size = |step| ((self.size + 1) as f64).powf(step as f64 / (SIZES - 1) as f64);
        let mut sizes: Vec<_> = (0..SIZES)
            .map(|step| size(step).round() as usize - 1)
            .collect();
        Rng::with_seed(SEED).shuffle(&mut sizes);
        sizes
    }

    /// How many subscriptions or consumers there are.
    pub fn readers(&self) -> usize {
        match self.input {
            Input::Readers(count) => count,
            _ => 1,
        }
    }

    /// The prefetch of each AMQP consumer.
    pub fn prefetch(&self) -> u16 {
        if self.readers() == 1 {
            crate::WINDOW
        } else {
            10
        }
    }

    #[inline]
    pub fn has_headers(&self) -> bool {
        matches!(self.input, Input::Headers)
    }

    /// What one message's headers add up to in the meter: lengths of texts, and values of numbers.
    pub(crate) fn header_sum(&self) -> u64 {
        if !self.has_headers() {
            return 0;
        }
        let mut sum: u64 = HEADERS.iter().map(|(_, text)| text.len() as u64).sum();
        if self.task.is_amqp() {
            sum += PROPERTIES.concat().len() as u64 + u64::from(PRIORITY) + TIMESTAMP;
            sum += NUMBERS
                .iter()
                .map(|&(_, number)| number as u64)
                .sum::<u64>();
        }
        sum
    }
}

/// Items that take turns for ever.
pub struct Turns<T> {
    items: Vec<T>,
    next: usize,
}

impl<T> Turns<T> {
    #[inline]
    pub fn turn(&mut self) -> &mut T {
        if self.next >= self.items.len() {
            self.next = 0;
        }
        self.next += 1;
        &mut self.items[self.next - 1]
    }
}

impl<T> From<Vec<T>> for Turns<T> {
    fn from(items: Vec<T>) -> Self {
        Self { items, next: 0 }
    }
}

impl<T> FromIterator<T> for Turns<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Vec::from_iter(items).into()
    }
}

/// Deliveries that wait for their ack. It holds none back unless the job shuffles acks.
pub struct Unacked<T> {
    held: Vec<T>,
    shuffle: Option<Rng>,
}

impl<T> Unacked<T> {
    pub fn new(job: &Job) -> Self {
        Self {
            held: Vec::new(),
            shuffle: (job.input == Input::ShuffledAcks).then(|| Rng::with_seed(SEED)),
        }
    }

    /// Takes a delivery, and gives the one to ack now.
    #[inline(always)]
    pub fn swap(&mut self, delivery: T) -> Option<T> {
        let Some(rng) = &mut self.shuffle else {
            return Some(delivery);
        };
        self.held.push(delivery);
        (self.held.len() > UNACKED).then(|| self.held.swap_remove(rng.usize(..=UNACKED)))
    }

    /// Those to ack at the end.
    pub fn rest(self) -> Vec<T> {
        self.held
    }
}
