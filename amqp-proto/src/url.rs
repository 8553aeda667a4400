//! AMQP URLs: `amqp[s]://[user[:password]@]host[:port][/vhost][?query]`, alone or in a list.
//!
//! | Query parameter | Meaning |
//! |---|---|
//! | `heartbeat` | seconds |
//! | `connection_timeout` | milliseconds |
//! | `channel_max`, `frame_max` | the limits to ask for |
//! | `auth_mechanism` | `plain`, `amqplain`, `external` or `anonymous`; repeat it, best first |
//! | `cacertfile`, `certfile`, `keyfile` | PEM files, for `amqps` |
//! | `server_name_indication` | the name in the server's certificate, for `amqps` |
//! | `verify` | only `verify_peer`, which is always in force |

use alloc::string::String;
use alloc::vec::Vec;
use core::str::FromStr;
use core::time::Duration;

use exuvia_link::parts::Server;
use exuvia_link::parts::url::{self, Entry, Scheme};
use exuvia_link::{Secret, Security, UrlError, UrlFault};

const SCHEMES: [Scheme; 2] = [
    Scheme {
        name: "amqp",
        port: 5672,
        security: Security::Plain,
    },
    Scheme {
        name: "amqps",
        port: 5671,
        security: Security::First,
    },
];

/// What a URL says besides where to connect. `None` leaves the choice to the client's settings.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Target {
    /// The virtual host. `amqp://host` and `amqp://host/` name none.
    pub vhost: Option<String>,
    /// The user.
    pub user: Option<String>,
    /// The password.
    pub password: Option<Secret>,
    /// The heartbeat interval to ask for.
    pub heartbeat: Option<Duration>,
    /// The time allowed for one attempt to connect.
    pub connection_timeout: Option<Duration>,
    /// The highest channel number to ask for.
    pub channel_max: Option<u16>,
    /// The largest frame to ask for.
    pub frame_max: Option<u32>,
    /// The login mechanisms to try, best first.
    pub mechanisms: Vec<Mechanism>,
}

/// A way to log in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mechanism {
    /// A user and a password.
    Plain,
    /// A user and a password, in a field table.
    AmqPlain,
    /// The identity in the client's certificate.
    External,
    /// No identity.
    Anonymous,
}

impl Mechanism {
    /// Its name in the handshake.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::AmqPlain => "AMQPLAIN",
            Self::External => "EXTERNAL",
            Self::Anonymous => "ANONYMOUS",
        }
    }
}

/// Reads a comma-separated list of URLs, and gives the first server and the others.
///
/// Entries without a scheme share the scheme, login, vhost and parameters of their neighbour.
///
/// ```
/// let (first, others) = exuvia_amqp_proto::url::parse("amqps://app:s3cret@mq1,mq2/shop")?;
/// assert_eq!(others[0].endpoint.to_string(), "mq2:5671");
/// assert_eq!(others[0].detail, first.detail);
/// # Ok::<(), exuvia_link::UrlError>(())
/// ```
pub fn parse(text: &str) -> Result<(Server<Target>, Vec<Server<Target>>), UrlError> {
    url::parse_list(text, &SCHEMES, None, server)
}

fn server(entry: Entry<'_>) -> Result<Server<Target>, UrlFault> {
    let mut login = entry.user.iter().chain(&entry.password);
    // PLAIN separates its fields with NUL.
    if login.any(|part| part.expose().contains('\0')) {
        return Err(refused("the login", "cannot hold a NUL character"));
    }
    let vhost = url::decode(entry.path.strip_prefix('/').unwrap_or(""), "vhost")?;
    if vhost.len() > usize::from(u8::MAX) {
        return Err(refused("the vhost", "is longer than 255 bytes"));
    }
    let mut endpoint = entry.endpoint;
    let mut detail = Target {
        vhost: (!vhost.is_empty()).then_some(vhost),
        user: entry.user.map(|user| user.expose().into()),
        password: entry.password,
        ..Target::default()
    };
    for (name, value) in entry.parameters {
        match name.as_str() {
            "heartbeat" => {
                let seconds: u16 = number(value, "heartbeat", "must be 0 to 65535 seconds")?;
                detail.heartbeat = Some(Duration::from_secs(seconds.into()));
            }
            "connection_timeout" => {
                let reason = "must be a number of milliseconds above 0";
                let millis: core::num::NonZeroU64 = number(value, "connection_timeout", reason)?;
                detail.connection_timeout = Some(Duration::from_millis(millis.get()));
            }
            "channel_max" => {
                detail.channel_max = Some(number(value, "channel_max", "must be 0 to 65535")?);
            }
            "frame_max" => detail.frame_max = Some(frame_max(value)?),
            "auth_mechanism" => {
                let mechanism = mechanism(value)?;
                if !detail.mechanisms.contains(&mechanism) {
                    detail.mechanisms.push(mechanism);
                }
            }
            _ => {
                let part = url::apply_tls_parameter(&mut endpoint, name, value)?;
                if endpoint.security == Security::Plain {
                    return Err(refused(part, "is for TLS; use amqps:// or remove it"));
                }
            }
        }
    }
    Ok(Server { endpoint, detail })
}

fn frame_max(value: &str) -> Result<u32, UrlFault> {
    match value.parse() {
        Ok(bytes @ (0 | 4096..)) => Ok(bytes),
        _ => Err(refused(
            "frame_max",
            "must be 0, or 4096 to 4294967295 bytes",
        )),
    }
}

fn mechanism(value: &str) -> Result<Mechanism, UrlFault> {
    use Mechanism::{AmqPlain, Anonymous, External, Plain};
    let reason = "must be plain, amqplain, external or anonymous";
    [Plain, AmqPlain, External, Anonymous]
        .into_iter()
        .find(|mechanism| mechanism.name().eq_ignore_ascii_case(value))
        .ok_or(refused("auth_mechanism", reason))
}

fn number<T: FromStr>(
    value: &str,
    part: &'static str,
    reason: &'static str,
) -> Result<T, UrlFault> {
    value.parse().map_err(|_| refused(part, reason))
}

fn refused(part: &'static str, reason: &'static str) -> UrlFault {
    UrlFault::Refused { part, reason }
}
