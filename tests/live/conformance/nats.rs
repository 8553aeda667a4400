//! What the in-memory NATS server has in common with nats-server.

use std::io::{Read, Write};
use std::net::TcpStream;

use exuvia_tests::{Nats, PATIENCE};
use exuvia_tokio::nats::{Config, Error, Headers, Message, Subscribe};

use crate::nats::steps::*;

on_both! {
    in_memory: exuvia_testkit::nats::Broker::new(),
    real: Nats::start(),
    wildcards_match_whole_tokens,
    each_queue_group_gets_each_message_once,
    headers_replies_and_bodies_pass_unchanged,
    a_request_is_answered_or_has_no_responders,
    echo_can_be_turned_off,
    the_largest_payload_passes_and_a_larger_one_is_refused,
    the_same_bytes_get_the_same_answers,
}

fn wildcards_match_whole_tokens(url: &str) {
    let client = connect(url);
    let subscriptions = [
        ("a", &[0][..]),
        ("*", &[0, 3]),
        ("a.*", &[1]),
        ("a.>", &[1, 2]),
        ("*.b.*", &[2]),
        (">", &[0, 1, 2, 3]),
        ("a*", &[]),
    ]
    .map(|(filter, wanted)| (subscribe(&client, filter), filter, wanted));
    for (at, subject) in (0..).zip(["a", "a.b", "a.b.c", "ab"]) {
        publish_numbers(&client, subject, at..at + 1);
    }
    for (mut subscription, filter, wanted) in subscriptions {
        subscription.drain();
        assert_eq!(numbers_to_end(&mut subscription), wanted, "{filter}");
    }
}

fn each_queue_group_gets_each_message_once(url: &str) {
    let client = connect(url);
    let members = ["pair", "pair", "alone"]
        .map(|group| subscribe(&client, Subscribe::new("jobs").queue(group)));
    publish_numbers(&client, "jobs", 0..200);
    let [first, second, alone] = members.map(|mut member| {
        member.drain();
        numbers_to_end(&mut member)
    });
    assert!(!first.is_empty() && !second.is_empty());
    let mut pair = [first, second].concat();
    pair.sort_unstable();
    assert!(pair == alone && alone.into_iter().eq(0..200));
}

fn headers_replies_and_bodies_pass_unchanged(url: &str) {
    let client = connect(url);
    let mut messages = subscribe(&client, "a");
    let headers = Headers::new().with("Tag", "one: two").unwrap();
    for body in [&b""[..], b"\xff\r\nPING\r\n"] {
        let sent = Message::new("a", body).reply_to("back").headers(&headers);
        client.publish_message(sent).wait().unwrap();
        let message = next(&mut messages).unwrap();
        assert_eq!(
            (message.reply(), message.body()),
            (Some(&b"back"[..]), body)
        );
        assert_eq!(message.headers().unwrap().get("Tag").unwrap(), b"one: two");
    }
}

fn a_request_is_answered_or_has_no_responders(url: &str) {
    let (client, server) = (connect(url), connect(url));
    let mut requests = subscribe(&server, Subscribe::new("once").max_messages(1));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            server
                .reply(&next(&mut requests).unwrap(), "7")
                .wait()
                .unwrap()
        });
        assert_eq!(number(&client.request("once", "").wait().unwrap()), 7);
    });
    assert_eq!(
        client.request("once", "").wait().unwrap_err(),
        Error::NoResponders
    );
}

fn echo_can_be_turned_off(url: &str) {
    let mut config: Config = url.parse().unwrap();
    config.echo = false;
    let (client, other) = (connect(config), connect(url));
    let mut messages = subscribe(&client, "talk");
    publish_numbers(&client, "talk", 0..1);
    publish_numbers(&other, "talk", 1..2);
    assert_eq!(number(&next(&mut messages).unwrap()), 1);
}

fn the_largest_payload_passes_and_a_larger_one_is_refused(url: &str) {
    let client = connect(url);
    let mut messages = subscribe(&client, "large");
    assert!(
        client
            .publish("large", vec![0; (1 << 20) + 1])
            .wait()
            .is_err()
    );
    client.publish("large", vec![0; 1 << 20]).wait().unwrap();
    assert_eq!(next(&mut messages).unwrap().body().len(), 1 << 20);
}

/// Covers what the client never sends. Each script ends in an error that closes the connection.
fn the_same_bytes_get_the_same_answers(url: &str) {
    const UNKNOWN: &str = "-ERR 'Unknown Protocol Operation'\r\n";
    for (script, answer, error) in [
        ("ping\r\nWHAT\r\n", "PONG\r\n", UNKNOWN),
        (
            "SUB a..b 1\r\nWHAT\r\n",
            "-ERR 'Invalid Subject'\r\n",
            UNKNOWN,
        ),
        (
            "SUB a 1\r\nUNSUB 1 1\r\nPUB a 1\r\nx\r\nPUB a 1\r\ny\r\nWHAT\r\n",
            "MSG a 1 1\r\nx\r\n",
            UNKNOWN,
        ),
        (
            "SUB a 1\r\nSUB a 1\r\nUNSUB 9\r\nPUB a b 0\r\n\r\nWHAT\r\n",
            "MSG a 1 b 0\r\n\r\n",
            UNKNOWN,
        ),
        (
            "PUB a 1048577\r\n",
            "",
            "-ERR 'Maximum Payload Violation'\r\n",
        ),
    ] {
        let mut socket = TcpStream::connect(url.trim_start_matches("nats://")).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket
            .write_all(format!("CONNECT {{\"verbose\":false}}\r\n{script}").as_bytes())
            .unwrap();
        let mut heard = String::new();
        socket.read_to_string(&mut heard).unwrap();
        let lines = heard
            .split_inclusive('\n')
            .filter(|line| !line.starts_with("INFO "));
        assert_eq!(
            String::from_iter(lines),
            [answer, error].concat(),
            "{script:?}"
        );
    }
}
