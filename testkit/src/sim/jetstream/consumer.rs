//! A pull consumer on the scripted server.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use exuvia_link::{Instant, earliest};
use serde_json::Value;

use super::server::Post;

pub(super) const ACK_WAIT: Duration = Duration::from_secs(6);
pub(super) const INACTIVE: Duration = Duration::from_secs(60);
const SUBJECT: &str = "s.n";

pub(super) struct Consumer {
    name: String,
    /// `None` if it takes no acks.
    ack_wait: Option<Duration>,
    /// The highest stream sequence delivered, and the number of deliveries.
    pub(super) position: usize,
    deliveries: usize,
    /// When each message that lacks an ack is delivered again.
    pub(super) unacked: BTreeMap<usize, Instant>,
    waiting: VecDeque<Pull>,
    used: Instant,
}

struct Pull {
    inbox: String,
    messages: u64,
    bytes: Option<u64>,
    expires: Instant,
    heartbeat: Duration,
    next_beat: Instant,
}

impl Consumer {
    pub(super) fn new(
        name: &str,
        position: usize,
        ack_wait: Option<Duration>,
        used: Instant,
    ) -> Self {
        Self {
            name: name.into(),
            ack_wait,
            position,
            deliveries: 0,
            unacked: BTreeMap::new(),
            waiting: VecDeque::new(),
            used,
        }
    }

    pub(super) fn pull(&mut self, now: Instant, inbox: String, request: &Value) {
        let span = |name: &str| request[name].as_u64().map(Duration::from_nanos);
        let (expires, heartbeat) = (span("expires"), span("idle_heartbeat"));
        assert!(
            expires.is_some() != (request["no_wait"] == true),
            "{request}"
        );
        assert!(heartbeat.map(|it| it * 2) <= expires, "{request}");
        let heartbeat = heartbeat.unwrap_or(Duration::MAX);
        self.used = self.used.max(now);
        self.waiting.push_back(Pull {
            inbox,
            messages: request["batch"]
                .as_u64()
                .filter(|it| *it > 0)
                .expect("a batch"),
            bytes: request["max_bytes"].as_u64(),
            expires: now + expires.unwrap_or_default(),
            heartbeat,
            next_beat: now + heartbeat,
        });
    }

    pub(super) fn settle(&mut self, now: Instant, sequence: usize, verdict: &[u8]) {
        match (verdict, self.unacked.get_mut(&sequence)) {
            (b"-NAK", Some(due)) => *due = now,
            (b"+WPI", Some(due)) => *due = now + ACK_WAIT,
            _ => drop(self.unacked.remove(&sequence)),
        }
    }

    pub(super) fn drop_pulls(&mut self, word: Option<&str>, post: &mut Post) {
        for pull in self.waiting.drain(..) {
            word.iter().for_each(|word| post.status(&pull.inbox, word));
        }
    }

    pub(super) fn serve(&mut self, now: Instant, stream: &[Vec<u8>], post: &mut Post) {
        self.waiting.retain(|pull| post.has_interest(&pull.inbox));
        while let Some(sequence) = self.due(now, stream.len())
            && let Some(pull) = self.waiting.pop_front()
        {
            self.deliver(now, pull, sequence, stream, post);
        }
        if !self.waiting.is_empty() {
            self.used = self.used.max(now);
        }
        self.waiting.retain_mut(|pull| {
            if pull.expires <= now {
                post.status(&pull.inbox, "408 Request Timeout");
            } else if pull.next_beat <= now {
                pull.next_beat = now + pull.heartbeat;
                let beat = format!(
                    "100 Idle Heartbeat\r\nNats-Last-Consumer: {}",
                    self.deliveries
                );
                post.status(&pull.inbox, &beat);
            }
            pull.expires > now
        });
    }

    fn due(&self, now: Instant, last: usize) -> Option<usize> {
        let overdue = self.unacked.iter().find(|(_, due)| **due <= now);
        let next = (self.position < last).then_some(self.position + 1);
        overdue.map(|(sequence, _)| *sequence).or(next)
    }

    fn deliver(
        &mut self,
        now: Instant,
        mut pull: Pull,
        sequence: usize,
        stream: &[Vec<u8>],
        post: &mut Post,
    ) {
        let origin = if post.terse { "" } else { "_.ACCOUNT." };
        let (name, number, pending) = (&self.name, self.deliveries + 1, stream.len() - sequence);
        let ack = format!("$JS.ACK.{origin}S.{name}.1.{sequence}.{number}.1000.{pending}");
        let body = &stream[sequence - 1];
        let size = (SUBJECT.len() + ack.len() + body.len()) as u64;
        if pull.bytes.is_some_and(|left| left < size) {
            return post.status(&pull.inbox, "409 Message Size Exceeds MaxBytes");
        }
        post.send(&pull.inbox, (SUBJECT, &ack), "", body);
        (self.position, self.deliveries) = (self.position.max(sequence), number);
        self.unacked
            .extend(self.ack_wait.map(|wait| (sequence, now + wait)));
        (pull.messages, pull.bytes) = (pull.messages - 1, pull.bytes.map(|left| left - size));
        pull.next_beat = now + pull.heartbeat;
        match (pull.messages, pull.bytes) {
            (0, Some(1..)) if !post.terse => post.status(&pull.inbox, "409 Batch Completed"),
            (0, _) | (_, Some(0)) => {}
            _ => self.waiting.push_back(pull),
        }
    }

    pub(super) fn is_abandoned(&self, now: Instant) -> bool {
        self.used + INACTIVE <= now
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        let pulls = self
            .waiting
            .iter()
            .map(|pull| pull.expires.min(pull.next_beat))
            .min();
        let redelivery = pulls.and(self.unacked.values().min().copied());
        earliest([pulls, redelivery, Some(self.used + INACTIVE)])
    }
}
