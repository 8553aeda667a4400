//! AMQP URLs as people write them.

use std::time::Duration;

use exuvia_amqp_proto::url::{Mechanism, Target, parse};
use exuvia_link::Security;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// Each server as `address security user password vhost`, with `-` for what is absent.
fn summary(text: &str) -> String {
    let (first, others) = parse(text).unwrap_or_else(|error| panic!("{text}: {error}"));
    let servers = [first].into_iter().chain(others).map(|server| {
        let (endpoint, target) = (server.endpoint, server.detail);
        let user = target.user.as_deref().unwrap_or("-");
        let password = target.password.as_ref().map_or("-", |p| p.expose());
        let vhost = target.vhost.as_deref().unwrap_or("-");
        format!(
            "{endpoint} {:?} {user} {password} {vhost}",
            endpoint.security
        )
    });
    servers.collect::<Vec<_>>().join("; ")
}

#[test]
fn urls_mean_what_people_expect() {
    for (text, expected) in [
        ("amqp://h", "h:5672 Plain - - -"),
        ("amqp://h/", "h:5672 Plain - - -"),
        ("amqp://h:/%2f", "h:5672 Plain - - /"),
        ("amqp://h//", "h:5672 Plain - - /"),
        ("AmQpS://h/v%2fh%2541", "h:5671 First - - v/h%41"),
        ("amqp://", "localhost:5672 Plain - - -"),
        ("amqp://:10000", "localhost:10000 Plain - - -"),
        ("amqp:///v", "localhost:5672 Plain - - v"),
        ("amqp://u@", "localhost:5672 Plain u - -"),
        ("amqp://:@/", "localhost:5672 Plain   -"),
        ("amqp://u%61:%61p@h%61:1", "ha:1 Plain ua ap -"),
        ("amqp://u@x:p@:^é+@h", "h:5672 Plain u@x p@:^é+ -"),
        (
            "amqp://[::1],[::2]:1",
            "[::1]:5672 Plain - - -; [::2]:1 Plain - - -",
        ),
        (
            "\u{feff} amqp://a ,,\r\n amqps://u:p@b,\r\n",
            "a:5672 Plain - - -; b:5671 First u p -",
        ),
        (
            "amqps://u:p@a/v,b",
            "a:5671 First u p v; b:5671 First u p v",
        ),
        ("amqp://a,b/v", "a:5672 Plain - - v; b:5672 Plain - - v"),
        ("amqp://a/v,b/w", "a:5672 Plain - - v; b:5672 Plain - - w"),
        (
            "amqp://u:p@a/v,amqp://b",
            "a:5672 Plain u p v; b:5672 Plain - - -",
        ),
    ] {
        assert_eq!(summary(text), expected, "{text}");
    }
}

#[test]
fn parameters_reach_the_target_and_the_endpoint() {
    let (server, _) = parse(
        "amqps://h?heartbeat=5&connection_timeout=250&channel_max=9&frame_max=8192&\
         auth_mechanism=external&auth_mechanism=PLAIN&cacertfile=/a%20b+c&certfile=c&keyfile=k&\
         server_name_indication=mq&verify=verify_peer&",
    )
    .unwrap();
    let expected = Target {
        heartbeat: Some(Duration::from_secs(5)),
        connection_timeout: Some(Duration::from_millis(250)),
        channel_max: Some(9),
        frame_max: Some(8192),
        mechanisms: vec![Mechanism::External, Mechanism::Plain],
        ..Target::default()
    };
    assert_eq!(server.detail, expected);
    let endpoint = server.endpoint;
    assert_eq!(endpoint.security, Security::First);
    assert_eq!(endpoint.server_name.as_deref(), Some("mq"));
    assert_eq!(endpoint.tls_files.ca.as_deref(), Some("/a b+c"));
    assert_eq!(endpoint.tls_files.certificate.as_deref(), Some("c"));
    assert_eq!(endpoint.tls_files.key.as_deref(), Some("k"));
}

#[test]
fn errors_name_the_cause_and_no_secret() {
    for (text, expected) in [
        (" ,\n", "empty"),
        ("h:5672", "amqp://, amqps://"),
        ("http://u:SECRET@h", "amqp://, amqps://"),
        ("amqp://a,nats://b", "(entry 2): it must start"),
        ("amqp://a,b:65536", "(entry 2): the port \"65536\""),
        ("amqp://h:0", "port \"0\""),
        ("amqp://u:SECRET@h:+1", "port \"+1\""),
        ("amqp://u:SECRET", "the port is not"),
        ("amqp://u:p@x:SECRET,amqp://x@h", "the port is not"),
        ("amqp://u:1?SECRET,amqp://x@h", "unknown query parameter"),
        ("amqp://::1", "brackets"),
        ("amqp://a b", "host"),
        ("amqp://a%0d%0ab", "host"),
        ("amqp://h/a#b", "percent-encode"),
        ("amqp://h/%ff", "vhost does not decode"),
        ("amqp://u:12,SECRET@h", "percent-encode"),
        ("amqp://u:12/SECRET@h", "percent-encode"),
        ("amqp://u:SECRET%@h", "%25"),
        ("amqp://u:SECRET%00@h", "NUL"),
        ("amqp://h?hartbeat=SECRET", "parameter \"hartbeat\""),
        ("amqp://h?heartbeat=65536", "heartbeat must"),
        ("amqp://h?frame_max=100", "frame_max must"),
        ("amqp://h?connection_timeout=0", "milliseconds"),
        ("amqp://h?auth_mechanism=x", "amqplain"),
        ("amqp://h?cacertfile=a", "cacertfile is for TLS"),
        ("amqps://h?keyfile=", "needs a value"),
        ("amqps://h?verify=verify_none", "cacertfile"),
        ("amqps://h?password=a&SECRET,b:SECRET", "decrypt"),
        (&format!("amqp://h/{}", "é".repeat(128)), "255 bytes"),
        (&format!("amqp://{}", "h,".repeat(257)), "at most 256"),
    ] {
        let error = parse(text).expect_err(text);
        assert!(error.to_string().contains(expected), "{text}: {error}");
        assert!(!format!("{error} {error:?}").contains("SECRET"), "{error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(5672),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_raw_password_works_or_is_refused_unseen(
        password in "(ZQ|77|[,@/#?:=& é\\[\\]]|%Z){0,8}",
        before in "(amqp://a,|amqp://a,b,)?",
        after in "(,b|,amqp://u:p@b)?",
    ) {
        let result = parse(&format!("{before}amqp://u:{password}@h:1/v{after}"));
        let mut shown = format!("{result:?}");
        match result {
            Ok((first, others)) => {
                let mut servers = [first].into_iter().chain(others);
                let server = servers.nth(before.matches(',').count()).unwrap();
                prop_assert_eq!(server.endpoint.to_string(), "h:1");
                prop_assert_eq!(server.detail.password, Some(password.into()));
            }
            Err(error) => {
                shown += &error.to_string();
                prop_assert!(shown.contains("percent-encode"), "{shown}");
            }
        }
        prop_assert!(!shown.contains("ZQ") && !shown.contains("77"), "{shown}");
    }

    #[test]
    fn any_text_gives_servers_or_an_error(text in "amqps?://(amqp://|[a1,@/#?:=&%é\\[\\] ]){0,16}") {
        match parse(&text) {
            Ok((first, _)) => prop_assert!(first.endpoint.port > 0 && !first.endpoint.host.is_empty()),
            Err(error) => prop_assert!(error.entry <= text.split(',').count()),
        }
    }
}
