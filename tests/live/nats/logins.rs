//! Every way to log in, and permissions.
//!
//! Servers allow 30 s for a login here, since their default of 2 s is too short on a loaded machine.

use std::convert::Infallible;

use exuvia_tests::{Nats, Scratch, wait_for, wait_until};
use exuvia_tokio::nats::{Cause, Config, Credentials, Error, Event, Options, Subscribe};
use serde_json::json;

use super::drivers::{assert_fails, assert_works, on_each_driver};
use super::operator::{AN_HOUR, Key, Operator};
use super::steps::*;

const REFUSED: &str = "login refused";

fn with(server: &Nats, credentials: Credentials) -> Config {
    let mut config: Config = server.url().parse().unwrap();
    config.credentials = Some(credentials);
    config
}

fn operator_mode() -> (Operator, Nats) {
    let operator = Operator::generate();
    let server = Nats::builder()
        .config(&operator.config())
        .config("authorization { timeout: 30 }")
        .start();
    (operator, server)
}

#[test]
fn a_password_logs_in_and_a_wrong_one_is_not_shown() {
    let server =
        Nats::with_config(r#"authorization { timeout: 30, user: ann, password: "p@ss:/,%41 é" }"#);
    let port = server.port();
    assert_works(with(&server, Credentials::password("ann", "p@ss:/,%41 é")));
    assert_works(format!(
        "NATS://ann:p%40ss%3A%2F%2C%2541%20%C3%A9@127.0.0.1:{port}"
    ));
    assert_fails(server.url(), REFUSED);
    let shown = assert_fails(format!("ann:hunter2@127.0.0.1:{port}"), REFUSED);
    assert!(!shown.contains("hunter2"));
}

#[test]
fn a_token_logs_in_and_a_wrong_one_is_not_shown() {
    let server = Nats::with_config("authorization { timeout: 30, token: sesame }");
    let port = server.port();
    assert_works(with(&server, Credentials::token("sesame")));
    assert_works(format!("nats://sesame@127.0.0.1:{port}"));
    let shown = assert_fails(format!("nats://barley@127.0.0.1:{port}"), REFUSED);
    assert!(!shown.contains("barley"));
}

#[test]
fn an_nkey_logs_in_by_seed_by_file_and_by_an_external_signer() {
    let (key, folder) = (Key::user(), Scratch::create());
    let users = format!(
        "authorization {{ timeout: 30, users: [{{nkey: {}}}] }}",
        key.public()
    );
    let server = Nats::with_config(&users);
    assert_works(with(&server, Credentials::parse(&key.seed()).unwrap()));
    assert_works(Options::new(server.url()).credentials_file(folder.write("user.nk", key.seed())));
    assert_works(
        Options::new(server.url()).blocking_credentials(move |nonce| {
            Ok::<_, Infallible>(Credentials::SignedNkey {
                public_key: key.public(),
                signature: key.sign(&nonce),
            })
        }),
    );
    let stranger = Credentials::parse(&Key::user().seed()).unwrap();
    assert_fails(with(&server, stranger), REFUSED);
}

#[test]
fn a_jwt_logs_in_by_seed_by_file_and_by_an_external_signer() {
    let ((operator, server), folder) = (operator_mode(), Scratch::create());
    let user = operator.user(AN_HOUR, json!({}));
    assert_works(with(&server, Credentials::parse(&user.file()).unwrap()));
    let from_windows = format!("\u{feff}{}", user.file().replace('\n', "\r\n"));
    for text in [user.file(), from_windows] {
        assert_works(Options::new(server.url()).credentials_file(folder.write("user.creds", text)));
    }
    assert_works(Options::new(server.url()).credentials(move |nonce| {
        let user = user.clone();
        async move {
            Ok::<_, Infallible>(Credentials::SignedJwt {
                signature: user.key.sign(&nonce),
                jwt: user.jwt.into(),
            })
        }
    }));

    let stranger = Operator::generate().user(AN_HOUR, json!({}));
    let credentials = Credentials::parse(&stranger.file()).unwrap();
    let shown = assert_fails(with(&server, credentials), REFUSED);
    assert!(!shown.contains(&stranger.jwt) && !shown.contains(&stranger.key.seed()));
}

#[test]
fn a_bearer_jwt_logs_in_without_a_key() {
    let (operator, server) = operator_mode();
    let user = operator.user(AN_HOUR, json!({"bearer_token": true}));
    assert_works(with(&server, Credentials::BearerJwt(user.jwt.into())));
}

#[test]
fn expired_credentials_are_replaced_by_those_now_in_the_file() {
    let (operator, server) = operator_mode();
    on_each_driver(|driver| {
        let folder = Scratch::create();
        // On a loaded machine, credentials this brief can run out before the login.
        let mut client = wait_for("a login", || {
            let brief = operator.user(millis(3000), json!({}));
            let file = folder.write("user.creds", brief.file());
            driver
                .connect(Options::new(server.url()).credentials_file(file))
                .ok()
        });
        folder.write("user.creds", operator.user(AN_HOUR, json!({})).file());

        let cause = client.event(|event| match event {
            Event::Disconnected { cause, .. } => Some(cause),
            _ => None,
        });
        assert!(cause.to_string().contains("Expired"), "{cause}");
        client.round_trip();
    });
}

#[test]
fn a_login_that_is_refused_on_reconnect_is_reported_and_tried_again() {
    let password = |text| format!("authorization {{ timeout: 30, user: ann, password: {text} }}");
    let mut server = Nats::with_config(&password("first"));
    let mut config = with(&server, Credentials::password("ann", "first"));
    config.reconnect.refused_login_delay = Some(millis(50));
    let client = connect(config);
    let mut messages = subscribe(&client, "kept");

    server.reload(&password("second"));
    let mut events = client.events();
    for _ in 0..2 {
        event(&mut events, |event| match event {
            Event::ConnectFailed { cause, .. } => {
                matches!(cause, Cause::LoginRefused(_)).then_some(())
            }
            _ => None,
        });
    }
    server.reload(&password("first"));
    publish_numbers(&client, "kept", 1..2);
    assert_eq!(number(&next(&mut messages).unwrap()), 1);
}

#[test]
fn a_users_own_payload_limit_is_applied_when_the_server_announces_it() {
    let (operator, server) = operator_mode();
    let user = operator.user(AN_HOUR, json!({"payload": 10}));
    let client = connect(with(&server, Credentials::parse(&user.file()).unwrap()));
    wait_until("the later INFO", || {
        client.server_info().unwrap().max_payload == 10
    });
    let refusal = client.publish("small", &[0; 11]).wait().unwrap_err();
    assert!(matches!(refusal, Error::Invalid(_)));
    publish_numbers(&client, "small", 0..1);
    assert_eq!(client.stats().reconnects, 0);
}

fn denying(subjects: &str) -> String {
    let deny = format!("{{deny: [{subjects}]}}");
    let permissions = format!("{{publish: {deny}, subscribe: {deny}}}");
    format!(
        "authorization {{ timeout: 30, users: [{{user: ann, password: pw, permissions: {permissions}}}] }}"
    )
}

#[test]
fn a_denied_operation_fails_with_the_reason_and_no_other_does() {
    let server = Nats::with_config(&denying(r#""secret.>""#));
    let client = connect(with(&server, Credentials::password("ann", "pw")));
    let is_denied = |error: Error| {
        matches!(error, Error::Refused(_)) && error.to_string().contains("Permissions Violation")
    };
    let mut open = client.subscribe("open").wait().unwrap();
    for to in [
        Subscribe::new("secret.a"),
        Subscribe::new("secret.a").queue("q"),
    ] {
        let mut denied = client.subscribe(to).wait().unwrap();
        assert!(is_denied(next(&mut denied).unwrap_err()));
        assert!(block_on(denied.next()).is_none());
    }

    let answer = async {
        let request = open.next().await.unwrap().unwrap();
        client.reply(&request, "1").await.unwrap();
    };
    let (allowed, denied, quoted, ()) = block_on(async {
        let request = |subject| client.request(subject, "");
        tokio::join!(
            request("open"),
            request("secret.b"),
            request("secret.\"é\\"),
            answer
        )
    });
    assert_eq!(number(&allowed.unwrap()), 1);
    assert!(is_denied(denied.unwrap_err()) && is_denied(quoted.unwrap_err()));

    client.publish("secret.c", "").wait().unwrap();
    client.publish("open", "2").wait().unwrap();
    let failure = client.flush().wait().unwrap_err();
    assert!(matches!(failure, Error::Lost { losses, .. } if losses.denied == 1));
    assert_eq!(number(&next(&mut open).unwrap()), 2);
    assert_eq!(client.stats().reconnects, 0);
}

#[test]
fn a_subscription_ends_when_its_permission_is_withdrawn() {
    let mut server = Nats::with_config(&denying(r#""other""#));
    let client = connect(with(&server, Credentials::password("ann", "pw")));
    let (mut news, mut open) = (subscribe(&client, "news"), subscribe(&client, "open"));
    server.reload(&denying(r#""news""#));
    assert!(matches!(next(&mut news), Err(Error::Refused(_))));
    publish_numbers(&client, "open", 0..1);
    assert_eq!(number(&next(&mut open).unwrap()), 0);
}

#[test]
fn a_denied_inbox_fails_the_request_and_a_prefix_of_its_own_cures_that() {
    let server = Nats::with_config(&denying(r#""_INBOX.>""#));
    let mut config = with(&server, Credentials::password("ann", "pw"));
    let denied = connect(config.clone()).request("nobody", "").wait();
    assert!(matches!(denied, Err(Error::Refused(_))), "{denied:?}");

    config.inbox_prefix = "mine.replies".into();
    let client = connect(config);
    assert!(client.new_inbox().starts_with("mine.replies."));
    let failure = client.request("nobody", "").wait().unwrap_err();
    assert_eq!(failure, Error::NoResponders);
}
