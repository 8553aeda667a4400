//! A scripted JetStream on top of the in-memory server: one stream, and its API.

use std::collections::BTreeMap;
use std::time::Duration;

use exuvia_link::{Instant, earliest};
use exuvia_nats_proto::HeadersRef;
use exuvia_nats_proto::codec::subject_matches;
use serde_json::{Value, json};

use super::consumer::{ACK_WAIT, Consumer};
use crate::nats::{Broker, Published};
use crate::{Double, PeerId};

pub(super) const DURABLE: &str = "C";

/// A server with the stream `S` on `s.*`, and its durable consumer.
pub(in crate::sim) struct Server {
    pub(super) post: Post,
    pub(super) stream: Vec<Vec<u8>>,
    ids: BTreeMap<Vec<u8>, usize>,
    pub(super) consumers: BTreeMap<String, Consumer>,
    /// The stream has no leader before this time.
    pub(super) elected: Instant,
    /// The next consumer starts this many messages too early, as on a replica that lags.
    pub(super) lag: usize,
    pub(super) pulls: usize,
}

/// The core server, and the way to its clients.
pub(super) struct Post {
    pub(super) core: Broker,
    /// Like 2.9, it says nothing where later servers send a status.
    pub(super) terse: bool,
    /// This many of the next messages are lost between servers.
    pub(super) losses: usize,
    output: BTreeMap<PeerId, Vec<u8>>,
}

impl Post {
    fn route(&self, to: &[u8]) -> Option<(PeerId, String)> {
        let mut subscriptions = self.core.subscriptions();
        let found = subscriptions.find(|it| subject_matches(&it.subject, to))?;
        Some((found.peer, found.sid.escape_ascii().to_string()))
    }

    pub(super) fn has_interest(&self, subject: &str) -> bool {
        self.route(subject.as_bytes()).is_some()
    }

    /// Sends a message to whoever listens on `to`. `names` are its subject and its reply subject.
    pub(super) fn send(&mut self, to: &str, names: (&str, &str), headers: &str, body: &[u8]) {
        let Some((peer, sid)) = self.route(to.as_bytes()) else {
            return;
        };
        if self.losses > 0 {
            return self.losses -= 1;
        }
        let (subject, reply, total) = (names.0, names.1, headers.len() + body.len());
        let line = match headers.len() {
            0 => format!("MSG {subject} {sid} {reply} {total}\r\n"),
            size => format!("HMSG {subject} {sid} {reply} {size} {total}\r\n"),
        };
        let out = self.output.entry(peer).or_default();
        self.core.poll_transmit(Instant::ZERO, peer, out);
        out.extend([line.as_bytes(), headers.as_bytes(), body, b"\r\n"].concat());
    }

    pub(super) fn status(&mut self, to: &str, status: &str) {
        self.send(to, (to, ""), &format!("NATS/1.0 {status}\r\n\r\n"), b"");
    }

    fn answer(&mut self, to: &str, body: &Value) {
        self.send(to, (to, ""), "", body.to_string().as_bytes());
    }

    fn refuse(&mut self, to: &str, status: u16, code: u32) {
        self.answer(
            to,
            &json!({ "error": { "code": status, "err_code": code } }),
        );
    }
}

impl Server {
    pub(super) fn new() -> Self {
        let post = Post {
            core: Broker::new(),
            terse: false,
            losses: 0,
            output: BTreeMap::new(),
        };
        let mut server = Self {
            post,
            stream: Vec::new(),
            ids: BTreeMap::new(),
            consumers: [(
                DURABLE.into(),
                Consumer::new(DURABLE, 0, Some(ACK_WAIT), Instant::NEVER),
            )]
            .into(),
            elected: Instant::ZERO,
            lag: 0,
            pulls: 0,
        };
        server.restart(Instant::ZERO);
        server
    }

    /// Forgets every pull, with a last word if there is one, and has no leader for `span`.
    pub(super) fn lose_leader(&mut self, now: Instant, span: Duration, word: Option<&str>) {
        self.elected = now + span;
        for consumer in self.consumers.values_mut() {
            consumer.drop_pulls(word, &mut self.post);
        }
    }

    pub(super) fn delete_ephemerals(&mut self, word: Option<&str>) {
        for (_, mut consumer) in self.consumers.extract_if(.., |name, _| name != DURABLE) {
            consumer.drop_pulls(word, &mut self.post);
        }
    }

    fn handle(&mut self, now: Instant, message: &Published) {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let (subject, reply) = (
            text(&message.subject),
            text(message.reply.as_deref().unwrap_or_default()),
        );
        let request: Value = serde_json::from_slice(&message.body).unwrap_or_default();
        let (has_leader, post) = (self.elected <= now, &mut self.post);
        match subject.split('.').collect::<Vec<_>>()[..] {
            ["$JS", "API", "STREAM", "NAMES"] => {
                let stored = request["subject"]
                    .as_str()
                    .is_some_and(|it| it.starts_with("s."));
                post.answer(&reply, &json!({ "streams": stored.then_some(["S"]) }));
            }
            ["$JS", "API", "CONSUMER", "DELETE", "S", name] => drop(self.consumers.remove(name)),
            // At first the others still count on the dead leader, and later they know better.
            _ if self.elected > now + Duration::from_secs(1) => {}
            ["$JS", "API", "CONSUMER", "CREATE" | "INFO", ..] if !has_leader => {
                post.refuse(&reply, 503, 10008)
            }
            _ if !has_leader => post.status(&reply, "503"),
            ["s", _] => self.store(message, &reply),
            ["$JS", "API", "CONSUMER", "CREATE", "S", name] => {
                self.create(now, name, &request["config"], &reply)
            }
            ["$JS", "API", "CONSUMER", "INFO", "S", name] => {
                match self.consumers.contains_key(name) {
                    true => post.answer(&reply, &json!({ "name": name })),
                    false => post.refuse(&reply, 404, 10014),
                }
            }
            ["$JS", "API", "CONSUMER", "MSG", "NEXT", "S", name] => {
                self.pulls += 1;
                match self.consumers.get_mut(name) {
                    Some(consumer) => consumer.pull(now, reply, &request),
                    None if post.terse => {}
                    None => post.status(&reply, "503"),
                }
            }
            ["$JS", "ACK", .., name, _, sequence, _, _, _] => {
                if let Some((consumer, sequence)) =
                    self.consumers.get_mut(name).zip(sequence.parse().ok())
                {
                    consumer.settle(now, sequence, &message.body);
                }
            }
            _ => {}
        }
    }

    fn store(&mut self, message: &Published, reply: &str) {
        let headers = HeadersRef::parse(message.headers.as_deref().unwrap_or_default());
        let id = headers.ok().and_then(|headers| headers.get("Nats-Msg-Id"));
        let earlier = id.and_then(|id| self.ids.get(id)).copied();
        if earlier.is_none() {
            self.stream.push(message.body.to_vec());
            self.ids.extend(id.map(|id| (id.into(), self.stream.len())));
        }
        let seq = earlier.unwrap_or(self.stream.len());
        let answer = json!({ "stream": "S", "seq": seq, "duplicate": earlier.is_some() });
        self.post.answer(reply, &answer);
    }

    fn create(&mut self, now: Instant, name: &str, config: &Value, reply: &str) {
        let before = match config["opt_start_seq"].as_u64() {
            Some(start) => (start as usize - 1).saturating_sub(std::mem::take(&mut self.lag)),
            None if config["deliver_policy"] == "new" => self.stream.len(),
            None => 0,
        };
        self.consumers
            .insert(name.into(), Consumer::new(name, before, None, now));
        let info = json!({
            "name": name,
            "config": config,
            "delivered": { "stream_seq": before },
            "num_pending": self.stream.len().saturating_sub(before),
        });
        self.post.answer(reply, &info);
    }
}

impl Double for Server {
    const SCHEME: &'static str = "nats";

    fn accept(&mut self, now: Instant) -> PeerId {
        self.post.core.accept(now)
    }

    fn handle_read(&mut self, now: Instant, peer: PeerId, bytes: &[u8]) {
        for line in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.post.core.handle_read(now, peer, line);
            for message in self.post.core.take_published() {
                self.handle(now, &message);
                self.handle_timeout(now);
            }
        }
    }

    fn handle_closed(&mut self, now: Instant, peer: PeerId) {
        self.post.output.remove(&peer);
        self.post.core.handle_closed(now, peer);
    }

    fn handle_timeout(&mut self, now: Instant) {
        self.consumers
            .retain(|_, consumer| !consumer.is_abandoned(now));
        for consumer in self.consumers.values_mut() {
            consumer.serve(now, &self.stream, &mut self.post);
        }
    }

    fn poll_transmit(&mut self, now: Instant, peer: PeerId, out: &mut Vec<u8>) {
        out.extend(self.post.output.remove(&peer).unwrap_or_default());
        self.post.core.poll_transmit(now, peer, out);
    }

    fn poll_timeout(&self) -> Option<Instant> {
        earliest(self.consumers.values().map(Consumer::deadline))
    }

    fn wants_read(&self, peer: PeerId) -> bool {
        self.post.core.wants_read(peer)
    }

    fn has_hung_up(&self, peer: PeerId) -> bool {
        self.post.core.has_hung_up(peer) && !self.post.output.contains_key(&peer)
    }

    fn restart(&mut self, now: Instant) {
        self.post.core.restart(now);
        self.post.output.clear();
        self.delete_ephemerals(None);
        self.lose_leader(now, Duration::ZERO, None);
        // With a subscriber on JetStream's subjects, the core does not answer for them.
        let own = self.post.core.accept(now);
        let lines = b"CONNECT {\"headers\":true}\r\nSUB $JS.> 1\r\nSUB s.* 2\r\n";
        self.post.core.handle_read(now, own, lines);
    }

    fn violations(&self) -> &[String] {
        self.post.core.violations()
    }
}
