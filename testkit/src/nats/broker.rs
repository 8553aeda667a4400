//! The server's state, and what a test can set up and look at.

use std::{collections::BTreeMap, fmt};

use bytes::Bytes;
use exuvia_link::Instant;
use exuvia_nats_proto::codec::{
    Connect, EncodeError, Limits, Pub, ServerError, ServerInfo, ServerOp, subject_matches,
};

use super::peer::Peer;
use super::routing::Subscription;
use crate::{Double, PeerId};

/// A NATS server as a pure, deterministic state machine. [`Double`] connects it to clients.
#[derive(Debug, Default)]
pub struct Broker {
    /// The connections that are being served.
    pub(super) peers: BTreeMap<PeerId, Peer>,
    /// The last bytes for connections that the server has closed. No entry is empty.
    farewells: BTreeMap<PeerId, Vec<u8>>,
    accepted: u64,
    restarts: u64,
    lame_duck: bool,
    pub(super) limits: Limits,
    pub(super) login: Option<Login>,
    pub(super) denied_publish: Denied,
    pub(super) denied_subscribe: Denied,
    /// How many messages each queue group has had, so that its members take turns.
    pub(super) turns: BTreeMap<Bytes, usize>,
    pub(super) published: Vec<Published>,
    pub(super) pongs: u64,
    pub(super) violations: Vec<String>,
}

impl Broker {
    /// A server with default limits that lets anyone do anything.
    #[must_use]
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the credentials that later logins need. Clients that are logged in stay.
    pub fn require_login(&mut self, login: Login) {
        self.login = Some(login);
    }

    /// Sets the limit on headers plus body, and announces it with an `INFO`.
    ///
    /// It holds at once, also for a message that a client wrote before it could have heard.
    pub fn set_max_payload(&mut self, bytes: usize) {
        self.limits.max_payload = bytes;
        self.announce();
    }

    /// Refuses publishes to the subjects that `filter` matches.
    pub fn deny_publish(&mut self, filter: &str) {
        self.denied_publish.0.push(filter.into());
    }

    /// Refuses subscriptions to the subjects that `filter` matches, and removes those that exist.
    /// A wider subscription is allowed, but gets no message on these subjects.
    pub fn deny_subscribe(&mut self, filter: &str) {
        self.denied_subscribe.0.push(filter.into());
        for peer in self.peers.values_mut() {
            let denied =
                |_: &Bytes, sub: &mut Subscription| self.denied_subscribe.has(&sub.subject);
            for (sid, sub) in peer.subscriptions.extract_if(.., denied) {
                let (subject, sid) = (sub.subject.into(), Some(sid.into()));
                ServerError::SubscribeDenied {
                    subject,
                    queue: None,
                    sid,
                }
                .encode(&mut peer.output);
            }
        }
    }

    /// Announces a shutdown and turns new connections away until the next [`Double::restart`].
    /// Clients are served until [`close_all`](Self::close_all).
    pub fn enter_lame_duck(&mut self) {
        self.lame_duck = true;
        self.announce();
    }

    /// Delivers a message as if from elsewhere, and tells how many subscriptions got it.
    ///
    /// Its size and header block are not checked, since a real server can deliver any.
    pub fn publish(&mut self, message: Pub<'_>) -> Result<usize, EncodeError> {
        message.line().check(Limits {
            max_payload: usize::MAX,
            max_control_line: usize::MAX,
        })?;
        Ok(self.route(None, message))
    }

    /// Sends `-ERR`, and closes the connection if a real server does so after this error.
    pub fn send_error(&mut self, peer: PeerId, error: &ServerError) {
        if let Some(open) = self.peers.get_mut(&peer) {
            error.encode(&mut open.output);
        }
        if error.closes_connection() {
            self.close(peer);
        }
    }

    /// Sends `PING`. [`pongs`](Self::pongs) counts the answers.
    pub fn ping(&mut self, peer: PeerId) {
        self.send(peer, ServerOp::Ping);
    }

    /// Closes a connection with no error, after the bytes that are already waiting for it.
    pub fn close(&mut self, peer: PeerId) {
        if let Some(closed) = self
            .peers
            .remove(&peer)
            .filter(|closed| !closed.output.is_empty())
        {
            self.farewells.insert(peer, closed.output);
        }
    }

    /// [`close`](Self::close) for every connection.
    pub fn close_all(&mut self) {
        for peer in self.connections() {
            self.close(peer);
        }
    }

    /// The open connections, oldest first.
    #[must_use]
    pub fn connections(&self) -> Vec<PeerId> {
        self.peers.keys().copied().collect()
    }

    /// The live subscriptions, by connection and then by the bytes of the sid.
    pub fn subscriptions(&self) -> impl Iterator<Item = &Subscription> {
        self.peers
            .values()
            .flat_map(|peer| peer.subscriptions.values())
    }

    /// Every message that a client published and was allowed to, in order. Restarts keep this list.
    #[must_use]
    pub fn published(&self) -> &[Published] {
        &self.published
    }

    /// Empties [`published`](Self::published), which otherwise grows for as long as a test runs.
    pub fn take_published(&mut self) -> Vec<Published> {
        std::mem::take(&mut self.published)
    }

    /// How many `PONG` lines clients have sent.
    #[must_use]
    pub fn pongs(&self) -> u64 {
        self.pongs
    }

    pub(super) fn send(&mut self, peer: PeerId, op: ServerOp<'_>) {
        if let Some(open) = self.peers.get_mut(&peer) {
            op.encode(&mut open.output);
        }
    }

    pub(super) fn send_info(&mut self, peer: PeerId) {
        let Some(open) = self.peers.get_mut(&peer) else {
            return;
        };
        let mut info = ServerInfo::default();
        info.server_id = format!("TESTKIT{}", self.restarts);
        info.server_name = "exuvia-testkit".into();
        info.version = "2.9.10".into();
        info.host = "127.0.0.1".into();
        info.port = 4222;
        info.proto = 1;
        info.headers = true;
        info.max_payload = self.limits.max_payload;
        info.auth_required = self.login.is_some();
        info.lame_duck = self.lame_duck;
        info.client_id = Some(peer.0);
        info.encode(&mut open.output);
    }

    fn announce(&mut self) {
        for peer in self.connections() {
            if self.peers.get_mut(&peer).is_some_and(Peer::info_changed) {
                self.send_info(peer);
            }
        }
    }
}

impl Double for Broker {
    const SCHEME: &'static str = "nats";

    fn accept(&mut self, _: Instant) -> PeerId {
        self.accepted += 1;
        let peer = PeerId(self.accepted);
        if !self.lame_duck {
            self.peers.insert(peer, Peer::default());
            self.send_info(peer);
        }
        peer
    }

    fn handle_read(&mut self, _: Instant, peer: PeerId, bytes: &[u8]) {
        self.read(peer, bytes);
    }

    fn handle_closed(&mut self, _: Instant, peer: PeerId) {
        self.peers.remove(&peer);
        self.farewells.remove(&peer);
    }

    fn handle_timeout(&mut self, _: Instant) {}

    fn poll_transmit(&mut self, _: Instant, peer: PeerId, out: &mut Vec<u8>) {
        match self.peers.get_mut(&peer) {
            Some(open) => out.append(&mut open.output),
            None => out.append(&mut self.farewells.remove(&peer).unwrap_or_default()),
        }
    }

    fn poll_timeout(&self) -> Option<Instant> {
        None
    }

    fn wants_read(&self, peer: PeerId) -> bool {
        self.peers.contains_key(&peer)
    }

    fn has_hung_up(&self, peer: PeerId) -> bool {
        !self.peers.contains_key(&peer) && !self.farewells.contains_key(&peer)
    }

    fn restart(&mut self, _: Instant) {
        self.peers.clear();
        self.farewells.clear();
        self.turns.clear();
        self.lame_duck = false;
        self.restarts += 1;
    }

    fn violations(&self) -> &[String] {
        &self.violations
    }
}

/// The credentials that a [`Broker`] asks for. `Debug` hides them.
#[derive(Clone)]
#[non_exhaustive]
pub enum Login {
    /// A user name and a password.
    Password {
        /// The `user` of `CONNECT`.
        user: String,
        /// The `pass` of `CONNECT`.
        password: String,
    },
    /// The `auth_token` of `CONNECT`.
    Token(String),
}

impl Login {
    pub(super) fn admits(&self, connect: &Connect) -> bool {
        match self {
            Self::Password { user, password } => {
                connect.user.as_ref() == Some(user) && connect.pass.as_ref() == Some(password)
            }
            Self::Token(token) => connect.auth_token.as_ref() == Some(token),
        }
    }
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Password { .. } => "Password { .. }",
            Self::Token(_) => "Token(..)",
        })
    }
}

/// A message that a client published. Its `Bytes` compare equal to string literals.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Published {
    /// The connection that it came on.
    pub peer: PeerId,
    /// Its subject.
    pub subject: Bytes,
    /// Its reply subject.
    pub reply: Option<Bytes>,
    /// Its header block, unchecked.
    pub headers: Option<Bytes>,
    /// Its body.
    pub body: Bytes,
}

/// The subject filters of a deny rule.
#[derive(Debug, Default)]
pub(super) struct Denied(Vec<String>);

impl Denied {
    pub(super) fn has(&self, subject: &[u8]) -> bool {
        self.0
            .iter()
            .any(|filter| subject_matches(filter.as_bytes(), subject))
    }
}
