//! NATS URLs: `[scheme://][user:password@|token@]host[:port][?query]`, alone or in a list.
//!
//! The schemes are `nats` (the default), `tls`, and `ws` and `wss`, which also take a path. Each
//! query parameter makes TLS a requirement.
//!
//! | Query parameter | Meaning |
//! |---|---|
//! | `cacertfile`, `certfile`, `keyfile` | PEM files |
//! | `server_name_indication` | the name in the server's certificate |
//! | `verify` | only `verify_peer`, which is always in force |
//! | `tls_first=true` | TLS before the server's greeting |

use alloc::vec::Vec;
use core::net::IpAddr;

use exuvia_link::parts::Server;
use exuvia_link::parts::url::{self, Entry, Scheme};
use exuvia_link::{Endpoint, Secret, Security, UrlError, UrlFault};

const SCHEMES: [Scheme; 4] = [
    scheme("nats", 4222, Security::Plain),
    scheme("tls", 4222, Security::Upgrade),
    scheme("ws", 80, Security::Plain),
    scheme("wss", 443, Security::First),
];

/// The login in a URL.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Target {
    /// The user, or a token if there is no password.
    pub user: Option<Secret>,
    /// The password.
    pub password: Option<Secret>,
}

/// Reads a comma-separated list of URLs, and gives the first server and the others.
///
/// Entries without a scheme share the scheme, login, path and parameters of their neighbour.
///
/// ```
/// let (first, others) = exuvia_nats_proto::url::parse("tls://t0ken@n1,n2:4333")?;
/// assert_eq!(others[0].endpoint.to_string(), "n2:4333");
/// assert_eq!(others[0].endpoint.security, first.endpoint.security);
/// # Ok::<(), exuvia_link::UrlError>(())
/// ```
pub fn parse(text: &str) -> Result<(Server<Target>, Vec<Server<Target>>), UrlError> {
    url::parse_list(text, &SCHEMES, Some(SCHEMES[0]), server)
}

/// Reads a `host:port` that the server at `via` advertised, or gives `None` if it is malformed.
///
/// The endpoint keeps the TLS and WebSocket settings of `via`. Servers advertise IP addresses while
/// their certificates bear names, so such an endpoint expects the name by which `via` was reached.
pub fn parse_advertised(text: &str, via: &Endpoint) -> Option<Endpoint> {
    let is_address = |host: &str| host.parse::<IpAddr>().is_ok();
    let mut endpoint = via.clone();
    (endpoint.host, endpoint.port) = url::parse_address(text, via.port).ok()?;
    if is_address(&endpoint.host) && !is_address(&via.host) {
        endpoint.server_name.get_or_insert_with(|| via.host.clone());
    }
    (!endpoint.host.is_empty()).then_some(endpoint)
}

fn server(entry: Entry<'_>) -> Result<Server<Target>, UrlFault> {
    let mut endpoint = entry.endpoint;
    let path = if entry.path.is_empty() {
        "/"
    } else {
        entry.path
    };
    let tls = if matches!(entry.scheme, "ws" | "wss") {
        url::check_request_path(path)?;
        endpoint.websocket = Some(path.into());
        Security::First
    } else if path == "/" {
        Security::Upgrade
    } else {
        return Err(UrlFault::Refused {
            part: "a path",
            reason: "is only for ws:// and wss://",
        });
    };
    for (name, value) in entry.parameters {
        let required = match (name.as_str(), value.as_str()) {
            ("tls_first", "true") => Security::First,
            ("tls_first", "false") => Security::Plain,
            ("tls_first", _) => {
                return Err(UrlFault::Refused {
                    part: "tls_first",
                    reason: "must be true or false",
                });
            }
            _ => url::apply_tls_parameter(&mut endpoint, name, value).map(|_| tls)?,
        };
        endpoint.security = endpoint.security.max(required);
    }
    let has_password = entry.password.is_some();
    let detail = Target {
        // `nats://@host` is what an unset variable leaves behind, and no token is empty.
        user: (entry.user).filter(|user| has_password || !user.expose().is_empty()),
        password: entry.password,
    };
    Ok(Server { endpoint, detail })
}

const fn scheme(name: &'static str, port: u16, security: Security) -> Scheme {
    Scheme {
        name,
        port,
        security,
    }
}
