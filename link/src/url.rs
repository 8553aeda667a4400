//! Lists of server URLs, as far as both protocols read them alike.
//!
//! A list is a run of groups, `scheme://login@host:port,host:port/path?query`. A login may only
//! follow a scheme or open the list, so everything up to a group's last `@` is known to be secret
//! before anything is read as a host.

use alloc::borrow::ToOwned;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::net::Ipv6Addr;

use iri_string::spec::UriSpec;
use iri_string::validate;
use percent_encoding::percent_decode_str;

use crate::pool::Server;
use crate::{Endpoint, Secret, Security};

/// Entries copy what they inherit, so their number bounds the cost of a list.
const MAX_ENTRIES: usize = 256;

/// A URL, or an entry in a list of them, cannot be used. It never holds a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid server URL (entry {entry}): {fault}")]
#[non_exhaustive]
pub struct UrlError {
    /// The position in the list, from 1.
    pub entry: usize,
    /// What is wrong there.
    pub fault: UrlFault,
}

/// What is wrong with a URL.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum UrlFault {
    /// There is no entry at all.
    #[error("it is empty")]
    Empty,
    /// The list is longer than any cluster.
    #[error("a list may name at most {MAX_ENTRIES} servers")]
    TooMany,
    /// The scheme is missing or is not one of those given.
    #[error("it must start with one of {0}")]
    Scheme(String),
    /// It is unclear where the login ends.
    #[error(
        "cannot tell where the login ends; percent-encode , / ? # in a login (%2C %2F %3F %23) \
         and @ after the host (%40), and give each entry that has a login its own scheme"
    )]
    AmbiguousLogin,
    /// The part named has a stray `%`, or does not decode to text.
    #[error("the {0} does not decode to UTF-8; percent-encode a literal % as %25")]
    Escape(&'static str),
    /// The part named holds a character that cannot stand there as it is.
    #[error("the {0} holds a character that is not allowed; remove or percent-encode it")]
    Character(&'static str),
    /// The host is malformed.
    #[error("the host is not a name, an IPv4 address or an IPv6 address in brackets")]
    Host,
    /// The port is malformed. It is quoted unless it could be part of a password.
    #[error("the port{} is not a number from 1 to 65535", quoted(.0))]
    Port(Option<String>),
    /// The query has a parameter that the protocol does not know.
    #[error("unknown query parameter{}", quoted(.0))]
    UnknownParameter(Option<String>),
    /// A part or a query parameter is well formed, but cannot be accepted.
    #[error("{part} {reason}")]
    Refused {
        /// Which one.
        part: &'static str,
        /// Why, and what to do instead.
        reason: &'static str,
    },
}

fn quoted(text: &Option<String>) -> String {
    text.as_ref()
        .map_or_else(String::new, |text| format!(" {text:?}"))
}

/// A scheme that a protocol accepts.
#[derive(Clone, Copy, Debug)]
pub struct Scheme {
    /// The name, without `://`.
    pub name: &'static str,
    /// The port of an entry that gives none.
    pub port: u16,
    /// The least security that it stands for.
    pub security: Security,
}

/// One entry of a list, with all that it inherits. It has no `Debug`, since it holds secrets.
#[expect(missing_debug_implementations)]
#[non_exhaustive]
pub struct Entry<'a> {
    /// The name of its scheme.
    pub scheme: &'static str,
    /// The host, the port and the scheme's security.
    pub endpoint: Endpoint,
    /// The decoded user.
    pub user: Option<Secret>,
    /// The decoded password.
    pub password: Option<Secret>,
    /// The path with its leading slash, still encoded, or nothing.
    pub path: &'a str,
    /// The decoded query parameters, inherited ones first.
    pub parameters: &'a [(String, String)],
}

/// Reads a comma-separated list, and gives the first server and the others. `read` makes a server
/// of each entry. `bare` is the scheme of a list that starts without one, if that is allowed.
///
/// An entry without a scheme continues the one before it: it has the same scheme, login and query
/// parameters, and the same path unless it gives its own. A path or query that is first given
/// after several hosts holds for all of them.
pub fn parse_list<T>(
    text: &str,
    schemes: &[Scheme],
    bare: Option<Scheme>,
    read: impl Fn(Entry<'_>) -> Result<Server<T>, UrlFault>,
) -> Result<(Server<T>, Vec<Server<T>>), UrlError> {
    let mut list = List {
        schemes,
        bare,
        read,
        servers: Vec::new(),
    };
    let mut rest = text.trim_start_matches(|c| c == ',' || is_blank(c));
    while !rest.is_empty() {
        let mut commas = rest.match_indices(',').map(|(at, _)| at + 1);
        let next = commas.find(|&at| strip_scheme(&rest[at..], schemes).is_some());
        let group;
        (group, rest) = rest.split_at(next.unwrap_or(rest.len()));
        list.group(group).map_err(|fault| UrlError {
            entry: list.servers.len() + 1,
            // A password that holds a comma and a scheme looks like the end of an entry.
            fault: match fault {
                UrlFault::Port(_) if rest.contains('@') => UrlFault::Port(None),
                UrlFault::UnknownParameter(_) if rest.contains('@') && !group.contains('=') => {
                    UrlFault::UnknownParameter(None)
                }
                other => other,
            },
        })?;
    }
    let mut servers = list.servers.into_iter();
    let first = servers.next().ok_or(UrlError {
        entry: 1,
        fault: UrlFault::Empty,
    })?;
    Ok((first, servers.collect()))
}

/// Reads `host`, `host:port` or `[address]:port`. The host may be empty.
pub fn parse_address(text: &str, default_port: u16) -> Result<(String, u16), UrlFault> {
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if !port.contains(']') => (host, port),
        _ => (text, ""),
    };
    let host = match host.strip_circumfix('[', ']') {
        Some(address) if address.parse::<Ipv6Addr>().is_ok() => address.to_owned(),
        _ => decode(host, "host")
            .ok()
            .filter(|name| {
                name.bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
            })
            .ok_or(UrlFault::Host)?,
    };
    match port.parse() {
        Ok(number @ 1..) if is_number(port) => Ok((host, number)),
        _ if port.is_empty() => Ok((host, default_port)),
        _ => Err(UrlFault::Port(Some(port.to_owned()))),
    }
}

/// Percent-decodes `text` once. An error names it as `part`.
pub fn decode(text: &str, part: &'static str) -> Result<String, UrlFault> {
    let is_escape = |after: &str| after.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    match percent_decode_str(text).decode_utf8() {
        Ok(decoded) if text.split('%').skip(1).all(is_escape) => Ok(decoded.into_owned()),
        _ => Err(UrlFault::Escape(part)),
    }
}

/// Checks that `path` can stand in an HTTP request line as it is.
pub fn check_request_path(path: &str) -> Result<(), UrlFault> {
    validate::iri_reference::<UriSpec>(&format!("//host{path}"))
        .map_err(|_| UrlFault::Character("path"))
}

/// Puts a TLS parameter into `endpoint` and gives its name. Any other parameter is an error, so a
/// protocol tries its own first.
pub fn apply_tls_parameter(
    endpoint: &mut Endpoint,
    name: &str,
    value: &str,
) -> Result<&'static str, UrlFault> {
    let refused = |part, reason| Err(UrlFault::Refused { part, reason });
    let (part, slot) = match (name, value) {
        ("cacertfile", _) => ("cacertfile", &mut endpoint.tls_files.ca),
        ("certfile", _) => ("certfile", &mut endpoint.tls_files.certificate),
        ("keyfile", _) => ("keyfile", &mut endpoint.tls_files.key),
        ("server_name_indication", _) => ("server_name_indication", &mut endpoint.server_name),
        ("verify", "verify_peer") => return Ok("verify"),
        ("verify", _) => {
            return refused(
                "verify",
                "can only be verify_peer; instead of verify_none, trust the server's authority \
                 with cacertfile, and give the name in its certificate with server_name_indication",
            );
        }
        ("password", _) => {
            return refused(
                "password",
                "is for an encrypted key, which is not supported; decrypt the keyfile with \
                 `openssl pkey`. A login goes before the host, as user:password@",
            );
        }
        _ => return Err(UrlFault::UnknownParameter(Some(name.to_owned()))),
    };
    if value.is_empty() {
        return refused(part, "needs a value");
    }
    *slot = Some(value.to_owned());
    Ok(part)
}

struct List<'a, T, F> {
    schemes: &'a [Scheme],
    bare: Option<Scheme>,
    read: F,
    servers: Vec<Server<T>>,
}

impl<T, F: Fn(Entry<'_>) -> Result<Server<T>, UrlFault>> List<'_, T, F> {
    fn group(&mut self, text: &str) -> Result<(), UrlFault> {
        let (scheme, text) = match (strip_scheme(text, self.schemes), self.bare) {
            (Some(found), _) => found,
            (None, Some(bare)) if !has_scheme(text) => (bare, text),
            (None, _) => return Err(self.wrong_scheme()),
        };
        let (login, hosts) = match text.rsplit_once('@') {
            Some((login, hosts)) => (Some(login), hosts),
            None => (None, text),
        };
        let (user, password) = login.map_or(Ok((None, None)), parse_login)?;
        let entries: Vec<_> = (hosts.split(',').map(|text| text.trim_matches(is_blank)))
            .enumerate()
            .filter(|(index, text)| *index == 0 || !text.is_empty())
            .map(|(_, text)| Parts::of(text))
            .collect();

        let mut paths = entries.iter().map(|parts| parts.path);
        let mut path = paths.find(|path| !path.is_empty()).unwrap_or("");
        let first_query = entries.iter().position(|parts| !parts.query.is_empty());
        let mut parameters = Vec::new();
        if let Some(index) = first_query {
            parse_query(entries[index].query, &mut parameters)?;
        }
        for (index, parts) in entries.iter().enumerate() {
            if self.servers.len() == MAX_ENTRIES {
                return Err(UrlFault::TooMany);
            }
            if has_scheme(parts.whole) {
                return Err(self.wrong_scheme());
            }
            if parts.whole.contains(|c: char| c == '#' || c.is_control()) {
                return Err(UrlFault::Character("URL"));
            }
            let (host, port) = match parse_address(parts.address, scheme.port) {
                // `user:password` with the host forgotten looks like `host:port`.
                Err(UrlFault::Port(Some(port))) if login.is_none() && !is_number(&port) => {
                    return Err(UrlFault::Port(None));
                }
                other => other?,
            };
            let mut endpoint =
                Endpoint::new(if host.is_empty() { "localhost" } else { &host }, port);
            endpoint.security = scheme.security;
            if !parts.path.is_empty() {
                path = parts.path;
            }
            if Some(index) != first_query {
                parse_query(parts.query, &mut parameters)?;
            }
            self.servers.push((self.read)(Entry {
                scheme: scheme.name,
                endpoint,
                user: user.clone(),
                password: password.clone(),
                path,
                parameters: &parameters,
            })?);
        }
        Ok(())
    }

    fn wrong_scheme(&self) -> UrlFault {
        let names = self.schemes.iter().map(|s| format!("{}://", s.name));
        UrlFault::Scheme(names.collect::<Vec<_>>().join(", "))
    }
}

/// What follows an entry's scheme and login.
struct Parts<'a> {
    whole: &'a str,
    address: &'a str,
    path: &'a str,
    query: &'a str,
}

impl<'a> Parts<'a> {
    fn of(whole: &'a str) -> Self {
        let (rest, query) = whole.split_once('?').unwrap_or((whole, ""));
        let (address, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        Self {
            whole,
            address,
            path,
            query,
        }
    }
}

fn parse_login(login: &str) -> Result<(Option<Secret>, Option<Secret>), UrlFault> {
    if login.contains([',', '/', '?', '#']) {
        return Err(UrlFault::AmbiguousLogin);
    }
    let secret = |text| decode(text, "login").map(|text| Some(text.into()));
    match login.split_once(':') {
        Some((user, password)) => Ok((secret(user)?, secret(password)?)),
        None => Ok((secret(login)?, None)),
    }
}

fn parse_query(query: &str, parameters: &mut Vec<(String, String)>) -> Result<(), UrlFault> {
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        parameters.push((decode(name, "query")?, decode(value, "query")?));
    }
    Ok(())
}

fn strip_scheme<'a>(text: &'a str, schemes: &[Scheme]) -> Option<(Scheme, &'a str)> {
    let text = text.trim_start_matches(is_blank);
    schemes.iter().find_map(|scheme| {
        let (name, rest) = text.split_at_checked(scheme.name.len())?;
        let rest = rest.strip_prefix("://")?;
        name.eq_ignore_ascii_case(scheme.name)
            .then_some((*scheme, rest))
    })
}

fn has_scheme(text: &str) -> bool {
    text.split_once("://")
        .is_some_and(|(name, _)| validate::scheme(name).is_ok())
}

fn is_number(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Some editors start a file with a byte order mark.
fn is_blank(c: char) -> bool {
    c.is_whitespace() || c == '\u{feff}'
}
