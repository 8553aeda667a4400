//! Logins, TLS, discovery and moving between servers.

use exuvia_nats_proto::codec::{Connect, ConnectJson};
use exuvia_testkit::nats::Login;

use crate::rig::*;

const TLS_REQUIRED: &str = "INFO {\"tls_required\":true}\r\n";

fn sent_connect(rig: &mut Rig) -> Connect {
    let sent = rig.sent();
    let json = sent
        .lines()
        .next()
        .unwrap()
        .strip_prefix("CONNECT ")
        .unwrap();
    Connect::parse(ConnectJson(json.as_bytes())).unwrap()
}

fn failure(rig: &mut Rig) -> String {
    let result = rig.client.poll_connected().done().unwrap();
    result.unwrap_err().to_string()
}

#[test]
fn the_first_connect_tries_each_server_once_and_names_the_causes() {
    let mut rig = Rig::new(Net::Down, config("one,two", |_| {}));
    let mut sub = rig.subscribe("a");
    let expected = "could not connect to one:4222: refused; nor to two:4222: refused";
    assert_eq!(failure(&mut rig), expected);
    assert_eq!(
        rig.next(&mut sub).unwrap().unwrap_err().to_string(),
        expected
    );
    assert!(rig.exited);
}

#[test]
fn a_login_comes_from_the_url_or_else_the_config() {
    let password = || Login::Password {
        user: "ann".into(),
        password: "s3cret".into(),
    };
    let configured = Some(Credentials::password("ann", "s3cret"));
    for (url, credentials, login) in [
        ("ann:s3cret@one", None, password()),
        ("one", configured.clone(), password()),
        ("s3cret@one", configured, Login::Token("s3cret".into())),
    ] {
        let mut rig = Rig::new(Net::Broker, config(url, |it| it.credentials = credentials));
        rig.broker.require_login(login);
        rig.run();
        assert_eq!(rig.client.poll_connected(), Step::Done(Ok(())));
        assert!(!format!("{:?}", rig.client).contains("s3cret"));
    }
}

#[test]
fn a_wrong_password_is_named_without_being_shown() {
    let mut rig = Rig::dialled(config("ann:s3cret@one", |_| {}));
    rig.feed(INFO);
    rig.feed("-ERR 'Authorization Violation'\r\n");
    let expected = "could not connect to one:4222: login refused: Authorization Violation";
    assert_eq!(failure(&mut rig), expected);
}

#[test]
fn each_attempt_asks_for_credentials_with_its_own_nonce() {
    let mut rig = Rig::dialled(config("one", Client::ask_for_credentials));
    for nonce in ["first", "second"] {
        rig.feed(format!("INFO {{\"nonce\":\"{nonce}\"}}\r\n"));
        assert_eq!(rig.sent(), "");
        let Some(Action::NeedCredentials {
            generation,
            challenge,
        }) = rig.asked.pop()
        else {
            panic!("no credentials were asked for");
        };
        assert_eq!(challenge, nonce.as_bytes());
        let (jwt, signature) = (nonce.into(), vec![0xfb, 0xff]);
        let signed = Credentials::SignedJwt { jwt, signature };
        rig.client
            .handle_credentials(rig.now, generation, Ok(signed));
        rig.turn();
        let connect = sent_connect(&mut rig);
        assert_eq!(
            (connect.jwt.as_deref(), connect.sig.as_deref()),
            (Some(nonce), Some("-_8"))
        );
        rig.feed("PONG\r\n-ERR 'User Authentication Expired'\r\n");
        rig.restore(Net::Script);
    }
    rig.feed(INFO);
    (rig.client).handle_credentials(rig.now, rig.generation(), Err("no such file".into()));
    rig.assert_event("could not connect to one:4222: no usable credentials: no such file");
}

#[test]
fn no_login_is_written_before_the_upgrade_is_complete() {
    for (url, info) in [
        ("token@one", TLS_REQUIRED),
        ("tls://token@one", "INFO {\"tls_available\":true}\r\n"),
    ] {
        let mut rig = Rig::dialled(config(url, |_| {}));
        rig.feed(info);
        let early = Ok(Credentials::token("early"));
        rig.client
            .handle_credentials(rig.now, rig.generation(), early);
        assert_eq!(rig.sent(), "");
        rig.finish_tls();
        let connect = sent_connect(&mut rig);
        assert!(connect.tls_required && connect.auth_token.unwrap() == "token");
    }
}

#[test]
fn a_server_cannot_lower_a_tls_requirement() {
    for (url, security) in [
        ("tls://token@one", Security::Plain),
        ("token@one", Security::Upgrade),
    ] {
        let mut rig = Rig::dialled(config(url, |config| config.security = security));
        rig.feed(INFO);
        assert!(failure(&mut rig).contains("the server does not offer it"));
        assert_eq!(rig.sent(), "");
    }
}

#[test]
fn plain_bytes_at_the_upgrade_are_an_error() {
    for (url, reads) in [
        ("one", vec![format!("{TLS_REQUIRED}P")]),
        ("one", vec![TLS_REQUIRED.into(), "PONG\r\n".into()]),
        ("one?tls_first=true", vec![INFO.into()]),
    ] {
        let mut rig = Rig::dialled(config(url, |_| {}));
        reads.iter().for_each(|read| rig.feed(read));
        assert!(failure(&mut rig).contains("plain bytes"));
    }
}

#[test]
fn tls_that_comes_first_is_not_started_twice() {
    for (url, security) in [
        ("one", Security::First),
        ("wss://one", Security::Plain),
        ("ws://one", Security::Upgrade),
    ] {
        let mut rig = Rig::dialled(config(url, |config| config.security = security));
        rig.finish_tls();
        rig.greet(TLS_REQUIRED);
        assert!(rig.client.is_connected() && rig.asked.is_empty());
    }
}

#[test]
fn a_plain_websocket_never_upgrades_and_discovers_only_websockets() {
    let mut rig = Rig::dialled(config("ws://one/path", |_| {}));
    let urls = r#""connect_urls":["two:8080"]"#;
    rig.greet(&format!("INFO {{\"tls_required\":true,{urls}}}\r\n"));
    rig.cut(Net::Script);
    let next = &rig.dials[1];
    assert_eq!(
        (next.port, next.websocket.as_deref()),
        (8080, Some("/path"))
    );
}

#[test]
fn a_discovered_address_keeps_the_name_security_and_login_of_its_source() {
    let mut rig = Rig::dialled(config("token@one.test", |_| {}));
    rig.feed("INFO {\"tls_required\":true,\"connect_urls\":[\"192.0.2.2:4333\",\"?\"]}\r\n");
    rig.finish_tls();
    rig.feed("PONG\r\n");
    rig.assert_event("discovered servers: 192.0.2.2:4333");
    rig.sent();
    rig.cut(Net::Script);
    assert_eq!(rig.dials[1].server_name.as_deref(), Some("one.test"));
    assert_eq!(rig.dials[1].security, Security::Upgrade);
    rig.feed(TLS_REQUIRED);
    rig.finish_tls();
    assert_eq!(sent_connect(&mut rig).auth_token.unwrap(), "token");
}

#[test]
fn only_an_info_inside_tls_can_name_another_host_to_trust() {
    let info = "INFO {\"tls_required\":true,\"connect_urls\":[\"two.test:4222\"]}\r\n";
    for (seed, inside_tls, name) in [
        ("one.test", "", Some("one.test")),
        ("one.test", info, None),
        ("192.0.2.1", "", Some("192.0.2.1")),
        ("192.0.2.1", info, None),
    ] {
        let mut rig = Rig::dialled(config(&format!("tls://{seed}"), |_| {}));
        rig.feed(info);
        rig.finish_tls();
        rig.feed(format!("PONG\r\n{inside_tls}"));
        rig.cut(Net::Script);
        assert_eq!(rig.dials[1].host, "two.test");
        assert_eq!(rig.dials[1].server_name.as_deref(), name);
    }
}

#[test]
fn a_plain_connection_cannot_name_another_host_to_trust() {
    let mut rig = Rig::scripted(|_| {});
    rig.feed("INFO {\"connect_urls\":[\"two.test:4222\"]}\r\n");
    rig.cut(Net::Script);
    assert_eq!(rig.dials[1].host, "two.test");
    assert_eq!(rig.dials[1].server_name.as_deref(), Some("one"));
}

#[test]
fn a_client_that_has_used_tls_never_logs_in_without_it() {
    let names_two = "INFO {\"tls_required\":true,\"connect_urls\":[\"two:4222\"]}\r\n";
    for (urls, info, next) in [
        ("token@one", TLS_REQUIRED, "one"),
        ("token@one", names_two, "two"),
        ("nats://token@one,two", names_two, "two"),
        ("nats://token@one,two", TLS_REQUIRED, "two"),
    ] {
        let mut rig = Rig::dialled(config(urls, |_| {}));
        rig.feed(info);
        rig.finish_tls();
        rig.feed("PONG\r\n");
        rig.sent();
        rig.cut(Net::Script);
        assert_eq!(rig.dials[1].host, next);
        rig.feed(INFO);
        assert_eq!(rig.sent(), "");
        rig.assert_event("a client that has used TLS goes on requiring it");
    }
}

#[test]
fn discovery_can_be_turned_off() {
    let mut rig = Rig::scripted(|config| config.discover = false);
    rig.feed("INFO {\"connect_urls\":[\"two:4222\"]}\r\n");
    rig.cut(Net::Script);
    assert_eq!(rig.dials[1].host, "one");
}

#[test]
fn a_lame_duck_is_left_without_losing_a_publish_or_a_reply() {
    let mut rig = Rig::scripted(|_| {});
    rig.client.publish("a", "old").unwrap();
    let request = rig.start(Request::new("a", ""));
    let sent = rig.sent();
    let inbox = sent.split_whitespace().nth_back(1).unwrap();
    rig.feed("PONG\r\nINFO {\"ldm\":true,\"connect_urls\":[\"two:4222\"]}\r\n");
    rig.client.publish("a", "new").unwrap();
    assert_eq!(rig.sent(), "PING\r\n");
    rig.feed("PONG\r\n");
    assert_eq!(rig.dials.len(), 1);
    rig.feed(format!("MSG {inbox} 0 2\r\nok\r\n"));
    assert_eq!(text(&rig.finish(request).unwrap()), "ok");

    assert_eq!(rig.dials[1].host, "two");
    rig.greet(INFO);
    let flush = rig.start(Flush::new());
    assert!(rig.sent().ends_with("PUB a 3\r\nnew\r\nPING\r\n"));
    rig.feed("PONG\r\nPONG\r\n");
    assert_eq!(
        (rig.finish(flush), rig.client.tally().received),
        (Ok(()), 2)
    );
}

#[test]
fn a_lame_duck_that_is_the_only_server_is_used_to_the_end() {
    let mut rig = Rig::connected();
    rig.broker.enter_lame_duck();
    rig.run();
    rig.client.publish("a", "").unwrap();
    assert_eq!(rig.finish(Flush::new()), Ok(()));
    assert_eq!(rig.events(), ["one:4222 is about to shut down"]);
}

#[test]
fn a_forced_reconnect_loses_nothing_on_a_live_link() {
    let mut rig = Rig::connected();
    rig.client.publish("a", "1").unwrap();
    rig.run();
    rig.client.reconnect();
    rig.client.publish("a", "2").unwrap();
    assert_eq!(rig.finish(Flush::new()), Ok(()));
    assert_eq!(rig.published(), ["1", "2"]);
    rig.pass(secs(5));
    assert_eq!(rig.client.stats().reconnects, 1);
}

#[test]
fn a_forced_reconnect_waits_a_second_at_most() {
    let mut rig = Rig::scripted(|_| {});
    rig.client.publish("a", "").unwrap();
    rig.run();
    rig.client.reconnect();
    rig.pass(secs(1));
    rig.assert_event("the application asked to reconnect (publishes in doubt: 1)");
}

#[test]
fn an_unknown_error_explains_the_close_that_follows_it() {
    let mut rig = Rig::scripted(|_| {});
    rig.feed("-ERR 'Something New'\r\n");
    rig.cut(Net::Script);
    rig.assert_event("disconnected from one:4222: closed by the server: Something New");
}
