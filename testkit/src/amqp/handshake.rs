//! From the protocol header to connection.open-ok.

use std::time::Duration;

use exuvia_amqp_proto::codec::frame::Frame;
use exuvia_amqp_proto::codec::method::{
    ConnectionOpen, ConnectionOpenOk, ConnectionStart, ConnectionStartOk, ConnectionTune,
    ConnectionTuneOk, Method,
};
use exuvia_amqp_proto::codec::table::{Table, TableRef};

use super::connection::{NO_METHOD, Peer, Phase, SILENT_CLOSE};
use super::refusal::{Code, Refusal};
use super::{Broker, Config, Release};
use crate::PeerId;

/// The frame limit before tuning, and the lowest that a client may choose.
pub(super) const FRAME_MIN: u32 = 8192;

fn encode_server_properties(release: Release) -> Vec<u8> {
    let capabilities = Table::from_iter([
        ("publisher_confirms", true),
        ("exchange_exchange_bindings", true),
        ("basic.nack", true),
        ("consumer_cancel_notify", true),
        ("connection.blocked", true),
        ("authentication_failure_close", true),
        ("per_consumer_qos", true),
    ]);
    let properties = Table::new()
        .with("capabilities", capabilities)
        .with("product", "RabbitMQ")
        .with("platform", env!("CARGO_PKG_NAME"))
        .with("version", release.get_version());
    let mut encoded = Vec::new();
    properties
        .encode_entries(&mut encoded)
        .expect("the keys are short");
    encoded
}

/// What the broker waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    Header,
    StartOk,
    TuneOk,
    Open,
}

/// The notices that a client has asked for.
#[derive(Debug, Default)]
pub(super) struct Capabilities {
    pub(super) blocked: bool,
    pub(super) cancel: bool,
}

enum Failure {
    /// The client is told, with the ids of the method.
    Told(Refusal, (u16, u16)),
    /// The login is wrong and the client has not asked to hear of it.
    Untold,
    /// The client broke the protocol. Before the connection is open, RabbitMQ just goes quiet.
    Violation(String),
}

impl Broker {
    pub(super) fn greet(&mut self, id: PeerId) {
        let Some(peer) = self.peers.get_mut(&id) else {
            return;
        };
        let properties = encode_server_properties(self.config.release);
        let start = ConnectionStart {
            version_major: 0,
            version_minor: 9,
            server_properties: TableRef::new(&properties),
            mechanisms: b"PLAIN",
            locales: b"en_US",
        };
        peer.out.send(0, start);
        peer.await_step(Step::StartOk);
    }

    pub(super) fn shake_hands(&mut self, id: PeerId, step: Step, frame: Frame<'_>) {
        let (Some(peer), config) = (self.peers.get_mut(&id), &self.config) else {
            return;
        };
        let result = match (step, frame) {
            (Step::StartOk, Frame::Method(0, Method::ConnectionStartOk(m))) => {
                peer.log_in(config, m)
            }
            (Step::TuneOk, Frame::Method(0, Method::ConnectionTuneOk(m))) => peer.tune(config, m),
            (Step::Open, Frame::Method(0, Method::ConnectionOpen(m))) => peer.open(config, m),
            (_, Frame::Method(_, method)) => Err(Failure::Violation(format!(
                "{} during the handshake",
                method.name()
            ))),
            _ => Err(Failure::Violation("content during the handshake".into())),
        };
        match result {
            Ok(()) => return,
            Err(Failure::Told(refusal, ids)) => return self.send_close(id, &refusal, ids),
            Err(Failure::Violation(what)) => self.note_violation(id, what),
            Err(Failure::Untold) => {}
        }
        self.wind_down(id, Phase::Deaf(self.now + SILENT_CLOSE));
    }
}

impl Peer {
    fn log_in(&mut self, config: &Config, login: ConnectionStartOk<'_>) -> Result<(), Failure> {
        if login.mechanism != b"PLAIN" {
            let name = login.mechanism.escape_ascii();
            return Err(Failure::Violation(format!(
                "the mechanism '{name}' was not offered"
            )));
        }
        let parts: Vec<_> = login.response.split(|&byte| byte == 0).collect();
        let [[], user, password] = parts[..] else {
            return Err(Failure::Violation("malformed PLAIN response".into()));
        };
        let capabilities = login
            .client_properties
            .get("capabilities")
            .and_then(|v| v.as_table());
        let has = |name| capabilities.and_then(|table| table.get(name)?.as_bool()) == Some(true);
        self.user = String::from_utf8_lossy(user).into();
        if !config.admits(&self.user, password) {
            if !has("authentication_failure_close") {
                return Err(Failure::Untold);
            }
            let refusal = Code::AccessRefused.because(
                "Login was refused using authentication mechanism PLAIN. \
                 For details see the broker logfile.",
            );
            return Err(Failure::Told(refusal, NO_METHOD));
        }
        self.capabilities = Capabilities {
            blocked: has("connection.blocked"),
            cancel: has("consumer_cancel_notify"),
        };
        let Config {
            channel_max,
            frame_max,
            heartbeat,
            ..
        } = *config;
        self.out.send(
            0,
            ConnectionTune {
                channel_max,
                frame_max,
                heartbeat,
            },
        );
        self.await_step(Step::TuneOk);
        Ok(())
    }

    fn tune(&mut self, config: &Config, chosen: ConnectionTuneOk) -> Result<(), Failure> {
        let limit = |value: u32| if value == 0 { u32::MAX } else { value };
        // A test may propose small frames, so as to split small messages.
        let lowest = FRAME_MIN.min(limit(config.frame_max)).max(64);
        if limit(chosen.channel_max.into()) > limit(config.channel_max.into())
            || !(lowest..=limit(config.frame_max)).contains(&limit(chosen.frame_max))
        {
            return Err(Failure::Violation(format!(
                "{chosen:?} is outside the broker's limits"
            )));
        }
        self.channel_max = chosen.channel_max;
        self.out.frame_max = limit(chosen.frame_max);
        self.heartbeat =
            (chosen.heartbeat > 0).then(|| Duration::from_secs(chosen.heartbeat.into()));
        self.await_step(Step::Open);
        Ok(())
    }

    fn open(&mut self, config: &Config, open: ConnectionOpen<'_>) -> Result<(), Failure> {
        if open.virtual_host != config.vhost.as_bytes() {
            let vhost = String::from_utf8_lossy(open.virtual_host);
            let refusal = Code::NotAllowed.because(format_args!("vhost {vhost} not found"));
            return Err(Failure::Told(refusal, ConnectionOpen::IDS));
        }
        self.out.send(0, ConnectionOpenOk {});
        self.phase = Phase::Running;
        Ok(())
    }

    fn await_step(&mut self, next: Step) {
        if let Phase::Handshake(step, _) = &mut self.phase {
            *step = next;
        }
    }
}
