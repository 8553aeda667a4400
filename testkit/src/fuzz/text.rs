//! What people type: URLs, stream offsets and credentials files.

use std::fmt::Write;

use exuvia_amqp_proto::{StreamStart, url as amqp};
use exuvia_link::{Endpoint, Secret, Security};
use exuvia_nats_proto::url as nats;

/// URLs, and with the `nkeys` feature credentials files: what is accepted means the same when it
/// is written out again, TLS is never lowered, and a password is never shown or dialled.
pub fn text(data: &[u8]) {
    let Ok(text) = str::from_utf8(data) else {
        return;
    };
    as_url(text);
    as_list_after_tls(text);
    as_raw_password(text);
    as_encoded_password(text);
    as_stream_offset(text);
    #[cfg(feature = "nkeys")]
    credentials::check(text);
}

fn as_stream_offset(text: &str) {
    if let Some(start) = StreamStart::from_argument(&text.into()) {
        assert_eq!(StreamStart::from_argument(&start.into()), Some(start));
    }
}

fn as_url(text: &str) {
    if let Ok((first, others)) = amqp::parse(text) {
        for server in others.into_iter().chain([first]) {
            assert!(server.detail.vhost.is_none_or(|vhost| vhost.len() < 256));
            check_endpoint(&server.endpoint);
        }
    }
    if let Ok((first, others)) = nats::parse(text) {
        for server in others.into_iter().chain([first]) {
            check_endpoint(&server.endpoint);
        }
    }
}

fn check_endpoint(endpoint: &Endpoint) {
    let again = nats::parse_advertised(&endpoint.to_string(), endpoint);
    assert!(again.is_some_and(|again| again.same_address(endpoint)));
    let mut path = endpoint.websocket.iter().flat_map(|path| path.bytes());
    assert!(path.all(|byte| byte.is_ascii_graphic()));
}

fn as_list_after_tls(text: &str) {
    if !text.contains("://")
        && let Ok((_, others)) = nats::parse(&format!("a?tls_first=true,{text}"))
    {
        assert!(
            others
                .iter()
                .all(|it| it.endpoint.security == Security::First)
        );
    }
}

fn as_raw_password(password: &str) {
    // A comma and a scheme do start the next entry.
    if password.contains("://") {
        return;
    }
    match amqp::parse(&format!("amqp://u:{password}@h:1")) {
        Ok((first, others)) => {
            assert!(first.endpoint == Endpoint::new("h", 1) && others.is_empty());
            assert!(password.contains('%') || first.detail.password == Some(password.into()));
        }
        // The error is one of a fixed few, so it holds nothing of the password.
        Err(error) => {
            let error_for = |known| amqp::parse(&format!("amqp://u:{known}@h:1")).err();
            assert!([",", "%", "%00"].map(error_for).contains(&Some(error)));
        }
    }
}

fn as_encoded_password(password: &str) {
    let mut url = String::from("nats://u:");
    for byte in password.bytes() {
        write!(url, "%{byte:02x}").expect("a string takes any text");
    }
    let (first, _) = nats::parse(&(url + "@h")).expect("any password can be encoded");
    assert_eq!(first.detail.password, Some(Secret::from(password)));
}

pub(super) fn seeds() -> Vec<Vec<u8>> {
    let urls = [
        "amqps://u:p%40@a:1,[::1]/v%2f?heartbeat=5&auth_mechanism=plain&cacertfile=c",
        "amqp://a, amqp://:@/?frame_max=4096\r\n",
        "tls://token@a:1,b?tls_first=true,wss://u:p@c/path",
    ];
    let seeds = urls.map(Vec::from).into_iter();
    #[cfg(feature = "nkeys")]
    let seeds = seeds.chain(credentials::seeds());
    seeds.collect()
}

#[cfg(feature = "nkeys")]
mod credentials {
    use exuvia_nats_proto::auth::{Credentials, UserKey, parse_jwt};

    pub(super) fn check(text: &str) {
        let jwt = parse_jwt(text).ok();
        if let Ok(credentials) = Credentials::parse(text) {
            assert_eq!(credentials.jwt, jwt);
            assert!(!format!("{credentials:?}").contains(&credentials.key.expose_seed()));
            assert_eq!(Credentials::parse(&file(&credentials)), Ok(credentials));
        }
    }

    pub(super) fn seeds() -> [Vec<u8>; 2] {
        [None, Some("eyJ0eXAiOiJKV1QifQ.e30.c2ln".into())].map(|jwt| {
            let key = UserKey::from_bytes(&[7; 32]);
            file(&Credentials { jwt, key }).into()
        })
    }

    fn file(credentials: &Credentials) -> String {
        let block = |label, content: &str| {
            format!("-----BEGIN {label}-----\n{content}\n------END {label}------\n")
        };
        let jwt = credentials.jwt.as_deref();
        jwt.map_or_else(String::new, |jwt| block("NATS USER JWT", jwt))
            + &block("USER NKEY SEED", &credentials.key.expose_seed())
    }
}
