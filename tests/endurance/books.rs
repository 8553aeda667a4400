//! Numbered messages at a steady pace, and what became of each.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize};
use std::thread;
use std::time::Duration;

/// Twenty messages every 10 ms leave most of a small machine to the brokers.
const TICK: (usize, Duration) = (20, Duration::from_millis(10));

/// With this many messages on their way, a tick sends one alone. A longer backlog would only make
/// each recovery slower on a busy machine.
const BACKLOG: usize = 500;

/// Enough for two hours. It is allocated at once, so that it does not look like a leak.
const CAPACITY: usize = 16 << 20;

pub(crate) const CONFIRMED: u8 = 1;
/// Its outcome said that it may have been stored twice.
pub(crate) const MARKED: u8 = 1 << 1;
pub(crate) const NOT_SENT: u8 = 1 << 2;
pub(crate) const FAILED: u8 = 1 << 3;
pub(crate) const SEEN: u8 = 1 << 4;
pub(crate) const SEEN_AGAIN: u8 = 1 << 5;
/// It came without the redelivered flag.
const FRESH: u8 = 1 << 6;
pub(crate) const FRESH_AGAIN: u8 = 1 << 7;

pub(crate) struct Books {
    facts: Vec<AtomicU8>,
    sent: AtomicUsize,
    /// The highest number that has arrived.
    latest: AtomicUsize,
    corrupt: AtomicUsize,
    /// How many publishes failed for each reason.
    failures: Mutex<BTreeMap<String, usize>>,
    ended: AtomicBool,
}

impl Books {
    pub(crate) fn new() -> Self {
        Self {
            facts: (0..CAPACITY).map(|_| AtomicU8::new(0)).collect(),
            sent: AtomicUsize::new(0),
            latest: AtomicUsize::new(0),
            corrupt: AtomicUsize::new(0),
            failures: Mutex::default(),
            ended: AtomicBool::new(false),
        }
    }

    /// Has `send` publish one message after another, until [`end_load`](Self::end_load).
    pub(crate) fn load(&self, mut send: impl FnMut(usize, &[u8])) {
        while !self.ended.load(SeqCst) {
            let behind = self.sent().saturating_sub(self.latest()) > BACKLOG;
            for _ in 0..if behind { 1 } else { TICK.0 } {
                let number = self.sent.fetch_add(1, SeqCst);
                send(number, &body(number));
            }
            thread::sleep(TICK.1);
        }
    }

    pub(crate) fn end_load(&self) {
        self.ended.store(true, SeqCst);
    }

    pub(crate) fn sent(&self) -> usize {
        self.sent.load(SeqCst)
    }

    pub(crate) fn latest(&self) -> usize {
        self.latest.load(SeqCst)
    }

    pub(crate) fn corrupt(&self) -> usize {
        self.corrupt.load(SeqCst)
    }

    pub(crate) fn failed(&self, reason: &impl Display) {
        let mut failures = self.failures.lock().unwrap();
        *failures.entry(reason.to_string()).or_default() += 1;
    }

    pub(crate) fn failures(&self) -> BTreeMap<String, usize> {
        self.failures.lock().unwrap().clone()
    }

    /// Adds a fact about a message, and gives those known before.
    pub(crate) fn note(&self, number: usize, fact: u8) -> u8 {
        self.facts[number].fetch_or(fact, SeqCst)
    }

    /// Checks a body that has arrived, and gives its number if it is sound.
    pub(crate) fn arrived(&self, bytes: &[u8]) -> Option<usize> {
        let number = bytes.first_chunk().copied().map(usize::from_be_bytes);
        let Some(number) = number.filter(|it| *it < self.sent() && body(*it) == bytes) else {
            self.corrupt.fetch_add(1, SeqCst);
            return None;
        };
        self.latest.fetch_max(number, SeqCst);
        if self.note(number, SEEN) & SEEN != 0 {
            self.note(number, SEEN_AGAIN);
        }
        Some(number)
    }

    /// Notes that the broker claimed never to have delivered this message before.
    pub(crate) fn arrived_fresh(&self, number: usize) {
        if self.note(number, FRESH) & FRESH != 0 {
            self.note(number, FRESH_AGAIN);
        }
    }

    /// How many messages have all the facts of `with` and none of `without`.
    pub(crate) fn count(&self, with: u8, without: u8) -> usize {
        let facts = self.facts[..self.sent()].iter();
        (facts.filter(|it| it.load(SeqCst) & (with | without) == with)).count()
    }
}

/// The number, and noise that follows from it. Now and then it takes more than one frame.
fn body(number: usize) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(number as u64);
    let longest = if number.is_multiple_of(2000) {
        200_000
    } else {
        300
    };
    let mut bytes = vec![0; rng.usize(8..longest)];
    rng.fill(&mut bytes);
    bytes[..size_of::<usize>()].copy_from_slice(&number.to_be_bytes());
    bytes
}
