//! Logging in and tuning.
//!
//! ```text
//! Start -> Tune (with any number of challenges) -> OpenOk
//! ```

use alloc::string::{String, ToString};
use alloc::vec::Vec;
use alloc::{format, vec};
use core::time::Duration;

use exuvia_link::{Batch, Cause};

use super::{send, violation};
use crate::codec::EncodeError;
use crate::codec::method::{
    ConnectionOpen, ConnectionSecureOk, ConnectionStart, ConnectionStartOk, ConnectionTune,
    ConnectionTuneOk, Encode, Method,
};
use crate::codec::table::{Table, TableRef};
use crate::url::Mechanism;
use crate::{BrokerError, Config};

/// The lowest `frame_max` that the protocol allows, and all that old brokers read before login.
const FRAME_MIN: u32 = 4096;
/// RabbitMQ 4.1 and later refuse less.
const OUR_FRAME_MIN: u32 = 8192;
/// No mechanism needs nearly as many, and each is kept until the login ends.
const MAX_CHALLENGES: usize = 32;

/// The limits that both sides agreed on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tuning {
    /// The most channels that may be open.
    pub channel_max: u16,
    /// The largest frame.
    pub frame_max: u32,
    /// The heartbeat timeout, or zero.
    pub heartbeat: Duration,
}

/// What a broker says about itself.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct ServerInfo {
    /// Its name, such as `RabbitMQ`.
    pub product: String,
    /// Its version.
    pub version: String,
    /// Everything that it announced.
    pub properties: Table,
}

#[derive(Debug)]
pub(super) struct Handshake {
    config: Config,
    awaiting: Awaiting,
}

#[derive(Debug)]
enum Awaiting {
    Start,
    Tune {
        challenges: Vec<Vec<u8>>,
        login_size: usize,
    },
    OpenOk,
}

impl Tuning {
    pub(crate) fn wanted(config: &Config) -> Self {
        let seconds = config.heartbeat.as_millis().div_ceil(1000);
        Self {
            channel_max: lower(config.channel_max, u16::MAX),
            frame_max: lower(config.frame_max, 1 << 30).max(OUR_FRAME_MIN),
            heartbeat: Duration::from_secs(seconds.min(u16::MAX.into()) as u64),
        }
    }
}

impl Handshake {
    pub(super) fn new(config: Config) -> Self {
        let awaiting = Awaiting::Start;
        Self { config, awaiting }
    }

    /// Answers `method`, and returns whether the connection is now open.
    pub(super) fn handle(
        &mut self,
        method: Method<'_>,
        server: &mut ServerInfo,
        tuning: &mut Tuning,
        out: &mut Batch,
    ) -> Result<bool, Cause> {
        match (&mut self.awaiting, method) {
            (Awaiting::Start, Method::ConnectionStart(start)) => {
                *server = describe(&start);
                let before = out.len();
                self.log_in(&start, out)?;
                self.awaiting = Awaiting::Tune {
                    challenges: Vec::new(),
                    login_size: out.len() - before,
                };
            }
            (Awaiting::Tune { challenges, .. }, Method::ConnectionSecure(secure)) => {
                let sasl = self.config.custom_mechanism.as_ref();
                let sasl = sasl.filter(|_| challenges.len() < MAX_CHALLENGES);
                let sasl = sasl.ok_or_else(|| violation("a login challenge that has no answer"))?;
                challenges.push(secure.challenge.to_vec());
                let response = sasl.respond(&self.config.credentials, challenges);
                let response = &response.map_err(Cause::Credentials)?;
                (ConnectionSecureOk { response }.encode(0, out.bytes())).map_err(unusable)?;
            }
            (Awaiting::Tune { .. }, Method::ConnectionTune(proposal)) => {
                self.tune(proposal, tuning, out)?;
                self.awaiting = Awaiting::OpenOk;
            }
            (Awaiting::OpenOk, Method::ConnectionOpenOk(_)) => return Ok(true),
            _ => return Err(violation(format!("{} in the handshake", method.name()))),
        }
        Ok(false)
    }

    pub(super) fn awaits_start(&self) -> bool {
        matches!(self.awaiting, Awaiting::Start)
    }

    pub(super) fn explain(&self, cause: Cause) -> Cause {
        match (&self.awaiting, cause) {
            (Awaiting::Tune { login_size, .. }, cause @ (Cause::Eof | Cause::Io(_)))
                if *login_size > FRAME_MIN as usize =>
            {
                Cause::LoginRefused(format!(
                    "{cause} after a login of {login_size} bytes, which may be past its limit"
                ))
            }
            (_, cause) => cause,
        }
    }

    /// The cause for a `connection.close` in the handshake.
    pub(super) fn refusal(&self, error: BrokerError) -> Cause {
        match error.code {
            BrokerError::ACCESS_REFUSED | BrokerError::NOT_ALLOWED => {
                Cause::LoginRefused(error.to_string())
            }
            _ => error.into(),
        }
    }

    fn log_in(&self, start: &ConnectionStart<'_>, out: &mut Batch) -> Result<(), Cause> {
        let config = &self.config;
        let offered = |name: &str| {
            let mut names = start.mechanisms.split(u8::is_ascii_whitespace);
            names.any(|it| it == name.as_bytes())
        };
        let (mechanism, response) = match &config.custom_mechanism {
            Some(sasl) => offered(sasl.name()).then(|| {
                let response = sasl.respond(&config.credentials, &[]);
                (sasl.name(), response.map_err(Cause::Credentials))
            }),
            None => (config.mechanisms.iter().find(|it| offered(it.name())))
                .map(|&mechanism| (mechanism.name(), self.response(mechanism))),
        }
        .ok_or_else(|| {
            Cause::LoginRefused(format!(
                "the broker offers none of the configured mechanisms, only \"{}\"",
                start.mechanisms.escape_ascii()
            ))
        })?;
        let mut properties = Vec::new();
        (self.properties().encode_entries(&mut properties)).map_err(unusable)?;
        let start_ok = ConnectionStartOk {
            client_properties: TableRef::new(&properties),
            mechanism: mechanism.as_bytes(),
            response: &response?,
            locale: b"en_US",
        };
        start_ok.encode(0, out.bytes()).map_err(unusable)
    }

    fn response(&self, mechanism: Mechanism) -> Result<Vec<u8>, Cause> {
        let credentials = &self.config.credentials;
        let (user, password) = (credentials.user.as_str(), credentials.password.expose());
        match mechanism {
            Mechanism::Plain if user.contains('\0') || password.contains('\0') => Err(
                Cause::Credentials("the user name or password contains a NUL character".into()),
            ),
            Mechanism::Plain => Ok(format!("\0{user}\0{password}").into()),
            Mechanism::AmqPlain => {
                let mut entries = Vec::new();
                let table = Table::new().with("LOGIN", user).with("PASSWORD", password);
                table.encode_entries(&mut entries).map_err(unusable)?;
                Ok(entries)
            }
            Mechanism::External | Mechanism::Anonymous => Ok(vec![]),
        }
    }

    fn properties(&self) -> Table {
        let capabilities = [
            "authentication_failure_close",
            "basic.nack",
            "connection.blocked",
            "consumer_cancel_notify",
            "exchange_exchange_bindings",
            "publisher_confirms",
        ];
        let mut table = Table::new()
            .with("product", "Exuvia")
            .with("version", env!("CARGO_PKG_VERSION"))
            .with("platform", "Rust");
        if let Some(name) = &self.config.name {
            table.insert("connection_name", name.as_str());
        }
        for (name, value) in self.config.properties.iter() {
            table.insert(name, value.clone());
        }
        let capabilities = Table::from_iter(capabilities.map(|name| (name, true)));
        table.with("capabilities", capabilities)
    }

    fn tune(
        &self,
        proposal: ConnectionTune,
        tuning: &mut Tuning,
        out: &mut Batch,
    ) -> Result<(), Cause> {
        let frame_max = lower(proposal.frame_max, tuning.frame_max);
        if frame_max < FRAME_MIN {
            return Err(violation(format!(
                "frame_max {frame_max} is under {FRAME_MIN}"
            )));
        }
        tuning.frame_max = frame_max;
        tuning.channel_max = lower(proposal.channel_max, tuning.channel_max);
        let tune_ok = ConnectionTuneOk {
            channel_max: tuning.channel_max,
            frame_max,
            heartbeat: tuning.heartbeat.as_secs() as u16,
        };
        send(&tune_ok, 0, out);
        let virtual_host = self.config.vhost.as_bytes();
        (ConnectionOpen { virtual_host }.encode(0, out.bytes())).map_err(unusable)
    }
}

fn describe(start: &ConnectionStart<'_>) -> ServerInfo {
    let properties = start.server_properties;
    let text = |name| properties.get(name).and_then(|it| it.as_str());
    ServerInfo {
        product: text("product").unwrap_or_default().into(),
        version: text("version").unwrap_or_default().into(),
        properties: properties.to_table().unwrap_or_default(),
    }
}

/// The lower of two limits, where a `limit` of zero means none.
fn lower<T: Ord + Default>(limit: T, other: T) -> T {
    if limit == T::default() {
        other
    } else {
        limit.min(other)
    }
}

fn unusable(error: EncodeError) -> Cause {
    Cause::Credentials(error.to_string())
}
