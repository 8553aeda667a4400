//! The JSON documents of `INFO` and `CONNECT`.

use alloc::{string::String, vec::Vec};
use core::fmt;

use serde::{Deserialize, Deserializer, Serialize, de::DeserializeOwned};

use super::{ClientOp, ConnectJson, Limits, ServerOp};

/// What a server says about itself, on connecting and again whenever it changes.
///
/// Unknown fields are ignored and missing ones take their defaults.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ServerInfo {
    /// Identifies this run of the server.
    pub server_id: String,
    /// The configured name, or else the id.
    pub server_name: String,
    /// The server's version, perhaps with a suffix such as `-dev`.
    pub version: String,
    /// The version of Go that built the server.
    pub go: String,
    /// The address that the server listens on.
    pub host: String,
    /// The port that the server listens on.
    pub port: u16,
    /// The protocol level. From 1, the server can send later `INFO` lines.
    pub proto: u32,
    /// Whether `HPUB` and `HMSG` are supported.
    pub headers: bool,
    /// The most bytes of headers plus body that this client may publish.
    pub max_payload: usize,
    /// Whether `CONNECT` must carry credentials.
    #[serde(skip_serializing_if = "is_false")]
    pub auth_required: bool,
    /// Whether the server insists on TLS.
    #[serde(skip_serializing_if = "is_false")]
    pub tls_required: bool,
    /// Whether the server wants a client certificate.
    #[serde(skip_serializing_if = "is_false")]
    pub tls_verify: bool,
    /// Whether the server offers TLS without insisting.
    #[serde(skip_serializing_if = "is_false")]
    pub tls_available: bool,
    /// Whether JetStream is enabled.
    #[serde(skip_serializing_if = "is_false")]
    pub jetstream: bool,
    /// Whether the server is about to shut down and wants its clients to move.
    #[serde(rename = "ldm", skip_serializing_if = "is_false")]
    pub lame_duck: bool,
    /// The server's number for this connection.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_id: Option<u64>,
    /// The client's address as the server sees it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_ip: Option<String>,
    /// The text to sign for an nkey or JWT login.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nonce: Option<String>,
    /// The name of the server's cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
    /// The server's JetStream domain.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub domain: Option<String>,
    /// The level of the JetStream API, on servers that announce one.
    #[serde(rename = "api_lvl", skip_serializing_if = "Option::is_none")]
    pub api_level: Option<u32>,
    /// Every server of the cluster as `host:port`. Empty while the server is alone. A WebSocket
    /// client is given the WebSocket ports.
    #[serde(
        deserialize_with = "list_or_null",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub connect_urls: Vec<String>,
}

impl ServerInfo {
    /// Reads the JSON of a [`ServerOp::Info`].
    pub fn parse(json: &[u8]) -> Result<Self, JsonError> {
        from_object(json).map_err(|error| JsonError::Info {
            cause: alloc::format!("{error}"),
        })
    }

    /// Appends the whole `INFO` line.
    pub fn encode(&self, out: &mut Vec<u8>) {
        ServerOp::Info(&to_json(self)).encode(out);
    }
}

impl Default for ServerInfo {
    fn default() -> Self {
        Self {
            server_id: String::new(),
            server_name: String::new(),
            version: String::new(),
            go: String::new(),
            host: String::new(),
            port: 0,
            proto: 0,
            headers: false,
            max_payload: Limits::DEFAULT.max_payload,
            auth_required: false,
            tls_required: false,
            tls_verify: false,
            tls_available: false,
            jetstream: false,
            lame_duck: false,
            client_id: None,
            client_ip: None,
            nonce: None,
            cluster: None,
            domain: None,
            api_level: None,
            connect_urls: Vec::new(),
        }
    }
}

/// What a client says about itself. `Debug` shows only whether each credential is set.
///
/// [`Default`] is what a client should send. [`parse`](Self::parse) fills in missing fields as a
/// server does, which differs: `verbose` and `pedantic` are then on, and the extensions off.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Connect {
    /// Asks for `+OK` after each operation.
    #[serde(default = "yes")]
    pub verbose: bool,
    /// Asks for stricter checks, which some legal JetStream calls fail.
    #[serde(default = "yes")]
    pub pedantic: bool,
    /// Whether this connection's subscriptions get its own messages.
    #[serde(default = "yes")]
    pub echo: bool,
    /// 1 asks for later `INFO` lines.
    #[serde(default)]
    pub protocol: i32,
    /// Whether the client handles `HMSG` and may send `HPUB`.
    #[serde(default)]
    pub headers: bool,
    /// Asks for status 503 when nobody listens to a request. It needs `headers`.
    #[serde(default)]
    pub no_responders: bool,
    /// Whether the client insists on TLS.
    #[serde(default)]
    pub tls_required: bool,
    /// A name for the server's monitoring pages.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The language of the client library.
    #[serde(default)]
    pub lang: String,
    /// The version of the client library.
    #[serde(default)]
    pub version: String,
    /// The user name that goes with `pass`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// The password.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pass: Option<String>,
    /// The token, for a login with nothing else.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auth_token: Option<String>,
    /// The public key that goes with `sig`, when there is no JWT.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nkey: Option<String>,
    /// The user JWT that goes with `sig`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jwt: Option<String>,
    /// The signature of the server's nonce, in base64url.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sig: Option<String>,
}

impl Connect {
    /// Reads the JSON of a [`ClientOp::Connect`].
    pub fn parse(json: ConnectJson<'_>) -> Result<Self, JsonError> {
        // The parser's own message can quote a value, and that could be the password.
        from_object(json.0).map_err(|error| JsonError::Connect {
            column: error.column(),
        })
    }

    /// Appends the whole `CONNECT` line.
    ///
    /// Its length is left for the server to judge: one that takes large JWTs has a raised limit,
    /// which it does not announce.
    pub fn encode(&self, out: &mut Vec<u8>) {
        ClientOp::Connect(ConnectJson(&to_json(self))).encode_unchecked(out);
    }
}

impl Default for Connect {
    fn default() -> Self {
        Self {
            verbose: false,
            pedantic: false,
            echo: true,
            protocol: 1,
            headers: true,
            no_responders: true,
            tls_required: false,
            name: None,
            lang: "rust".into(),
            version: env!("CARGO_PKG_VERSION").into(),
            user: None,
            pass: None,
            auth_token: None,
            nkey: None,
            jwt: None,
            sig: None,
        }
    }
}

impl fmt::Debug for Connect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hidden = |secret: &Option<String>| secret.as_ref().map(|_| "<hidden>");
        f.debug_struct("Connect")
            .field("verbose", &self.verbose)
            .field("pedantic", &self.pedantic)
            .field("echo", &self.echo)
            .field("protocol", &self.protocol)
            .field("headers", &self.headers)
            .field("no_responders", &self.no_responders)
            .field("tls_required", &self.tls_required)
            .field("name", &self.name)
            .field("lang", &self.lang)
            .field("version", &self.version)
            // A token or a seed is easily put in one of these two by mistake.
            .field("user", &hidden(&self.user))
            .field("nkey", &hidden(&self.nkey))
            .field("pass", &hidden(&self.pass))
            .field("auth_token", &hidden(&self.auth_token))
            .field("jwt", &hidden(&self.jwt))
            .field("sig", &hidden(&self.sig))
            .finish()
    }
}

/// The argument of `INFO` or `CONNECT` is not the expected JSON object.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum JsonError {
    /// From [`ServerInfo::parse`].
    #[error("the server's INFO is malformed: {cause}")]
    Info {
        /// What the JSON parser found.
        cause: String,
    },
    /// From [`Connect::parse`].
    #[error("the CONNECT JSON is malformed at column {column}")]
    Connect {
        /// Where the JSON parser stopped.
        column: usize,
    },
}

/// A derived `Deserialize` would also fill a struct from an array.
fn from_object<T: DeserializeOwned>(json: &[u8]) -> serde_json::Result<T> {
    if !json.trim_ascii_start().starts_with(b"{") {
        return Err(serde::de::Error::custom("expected a JSON object"));
    }
    serde_json::from_slice(json)
}

fn to_json(document: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(document).expect("strings, numbers and booleans always serialize")
}

fn list_or_null<'de, D: Deserializer<'de>>(json: D) -> Result<Vec<String>, D::Error> {
    Option::deserialize(json).map(Option::unwrap_or_default)
}

fn is_false(flag: &bool) -> bool {
    !flag
}

fn yes() -> bool {
    true
}
