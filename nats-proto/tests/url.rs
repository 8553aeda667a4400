//! NATS URLs as people write them.

mod seeded;

use exuvia_link::Secret;
use exuvia_nats_proto::url::{parse, parse_advertised};
use proptest::prelude::*;

/// Each server as `address security websocket user password`, with `-` for what is absent.
fn summary(text: &str) -> String {
    let (first, others) = parse(text).unwrap_or_else(|error| panic!("{text}: {error}"));
    let servers = [first].into_iter().chain(others).map(|server| {
        let (at, login) = (server.endpoint, server.detail);
        let path = at.websocket.as_deref().unwrap_or("-");
        let [user, password] =
            [&login.user, &login.password].map(|part| part.as_ref().map_or("-", Secret::expose));
        format!("{at} {:?} {path} {user} {password}", at.security)
    });
    servers.collect::<Vec<_>>().join("; ")
}

#[test]
fn urls_mean_what_people_expect() {
    for (text, expected) in [
        ("h", "h:4222 Plain - - -"),
        ("nats:1", "nats:1 Plain - - -"),
        ("u:p@[::1]:1\r\n", "[::1]:1 Plain - u p"),
        ("NATS://t%2Fk@h/", "h:4222 Plain - t/k -"),
        ("nats://@h", "h:4222 Plain - - -"),
        ("ws://h", "h:80 Plain / - -"),
        ("wss://h/a%20b", "h:443 First /a%20b - -"),
        ("ws://h?cacertfile=a", "h:80 First / - -"),
        ("h?certfile=c&keyfile=k", "h:4222 Upgrade - - -"),
        ("tls://h?tls_first=false", "h:4222 Upgrade - - -"),
        ("tls://t@a, b", "a:4222 Upgrade - t -; b:4222 Upgrade - t -"),
        (
            "a,b?cacertfile=c",
            "a:4222 Upgrade - - -; b:4222 Upgrade - - -",
        ),
        (
            "a?tls_first=true,b?tls_first=false",
            "a:4222 First - - -; b:4222 First - - -",
        ),
    ] {
        assert_eq!(summary(text), expected, "{text}");
    }
}

#[test]
fn errors_name_the_cause_and_no_secret() {
    for (text, expected) in [
        ("amqp://SECRET@h", "nats://, tls://, ws://, wss://"),
        ("SECRET,x@h", "percent-encode"),
        ("nats://SECRET/x@h", "percent-encode"),
        ("h/path", "only for ws://"),
        ("ws://h/a b", "percent-encode"),
        ("ws://h/a\r\nCookie:x", "percent-encode"),
        ("h?token=SECRET", "parameter \"token\""),
        ("h?tls_first=yes", "true or false"),
    ] {
        let error = parse(text).expect_err(text);
        assert!(error.to_string().contains(expected), "{text}: {error}");
        assert!(!format!("{error} {error:?}").contains("SECRET"), "{error}");
    }
}

#[test]
fn an_advertised_server_keeps_the_tls_settings() {
    let via = parse("tls://seed?cacertfile=ca").unwrap().0.endpoint;
    for (text, name) in [("[::1]:5", Some("seed")), ("n2:5", None)] {
        let found = parse_advertised(text, &via).unwrap();
        assert_eq!(found.to_string(), text);
        assert_eq!(found.server_name.as_deref(), name);
        assert_eq!(found.security, via.security);
        assert_eq!(found.tls_files, via.tls_files);
    }
    for text in ["", ":1", "a:0", "u@a:1", "a/b:1", "nats://a:1", "a,b:1"] {
        assert_eq!(parse_advertised(text, &via), None, "{text}");
    }
}

proptest! {
    #![proptest_config(seeded::config(2000))]

    #[test]
    fn a_raw_token_or_password_works_or_is_refused_unseen(
        scheme in "(nats://|wss://)?",
        user in "(u:)?",
        secret in "ZQ(ZQ|77|[,@/#?=& é]|%Z){0,8}",
    ) {
        let result = parse(&format!("{scheme}{user}{secret}@h:1"));
        let mut shown = format!("{result:?}");
        match result {
            Ok((first, others)) => {
                prop_assert_eq!((first.endpoint.to_string(), others.len()), ("h:1".into(), 0));
                prop_assert_eq!(first.detail.password.or(first.detail.user), Some(secret.into()));
            }
            Err(error) => {
                shown += &error.to_string();
                prop_assert!(shown.contains("percent-encode"), "{shown}");
            }
        }
        prop_assert!(!shown.contains("ZQ") && !shown.contains("77"), "{shown}");
    }
}
