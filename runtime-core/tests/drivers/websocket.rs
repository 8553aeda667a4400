//! The WebSocket layer against a scripted server.

use std::io::Cursor;

use exuvia_runtime::Options;
use exuvia_runtime::link::{Cause, Endpoint};
use tungstenite::handshake::derive_accept_key;
use tungstenite::protocol::Role;
use tungstenite::{Message, WebSocket};

use crate::pipe::{Bench, pattern};

/// "one" as binary, a ping, an empty message, and " two" as text in two fragments.
const FRAMES: &[u8] = b"\x82\x03one\x89\x01p\x82\x00\x01\x02 t\x80\x02wo";

fn start() -> Bench {
    let mut endpoint = Endpoint::new("127.0.0.1", 9);
    endpoint.websocket = Some("/nats".into());
    Bench::start(Options::from_config(endpoint.into()))
}

fn accept(request: &[u8]) -> Vec<u8> {
    let request = str::from_utf8(request).unwrap();
    assert!(request.starts_with("GET /nats HTTP/1.1\r\n") && request.ends_with("\r\n\r\n"));
    let mut lines = request.lines();
    let key = lines.find_map(|line| line.strip_prefix("Sec-WebSocket-Key: "));
    let key = derive_accept_key(key.unwrap().as_bytes());
    format!("HTTP/1.1 101 Switching Protocols\r\nSec-WebSocket-Accept: {key}\r\n\r\n").into()
}

fn messages(bytes: Vec<u8>) -> Vec<Message> {
    let mut socket = WebSocket::from_raw_socket(Cursor::new(bytes), Role::Server, None);
    std::iter::from_fn(|| socket.read().ok()).collect()
}

#[test]
fn frames_are_one_stream_wherever_the_reads_split() {
    for size in 1..130 {
        let mut bench = start();
        let transcript = [&accept(&bench.pipe().hear()), FRAMES].concat();
        for piece in transcript.chunks(size) {
            bench.pipe().say(piece);
            bench.settle();
        }
        assert_eq!(bench.client.received, b"one two");
        assert_eq!(messages(bench.pipe().hear()), [Message::Pong("p".into())]);
    }
}

#[test]
fn a_cut_at_any_byte_is_one_loss_and_delivers_only_whole_messages() {
    for cut in 0..130 {
        let mut bench = start();
        let transcript = [&accept(&bench.pipe().hear()), FRAMES].concat();
        bench.pipe().say(&transcript[..cut.min(transcript.len())]);
        bench.pipe().far().ended = true;
        bench.settle();
        assert_eq!(bench.client.losses.len(), 1);
        assert!(matches!(
            &bench.client.received[..],
            b"" | b"one" | b"one two"
        ));
    }
}

#[test]
fn writes_wait_for_the_upgrade_and_survive_short_writes() {
    let (mut bench, bytes) = (start(), pattern(200_000));
    bench.client.send(bytes.clone());
    bench.settle();
    let response = accept(&bench.pipe().hear());
    bench.pipe().say(&response);
    for _ in 0..210 {
        bench.pipe().far().room = Some(997);
        bench.settle();
    }
    let sent = messages(bench.pipe().hear()).into_iter();
    assert!(sent.flat_map(Message::into_data).eq(bytes));
}

#[test]
fn a_close_frame_ends_the_connection() {
    let mut bench = start();
    let response = accept(&bench.pipe().hear());
    bench.pipe().say(&[&response, FRAMES, b"\x88\x00"].concat());
    bench.settle();
    assert_eq!(bench.client.received, b"one two");
    assert_eq!(bench.client.losses, [Cause::Eof]);
}

#[test]
fn a_failed_upgrade_is_explained() {
    let endless = format!("HTTP/1.1 101 OK\r\nX: {}", "x".repeat(40_000));
    for (response, words) in [
        ("HTTP/1.1 403 Forbidden\r\n\r\n", "HTTP 403 Forbidden"),
        ("HTTP/1.1 101 OK\r\n\r\n", "wrong Sec-WebSocket-Accept"),
        ("INFO {}\r\n", "does not speak HTTP"),
        (&endless, "too long"),
    ] {
        let mut bench = start();
        bench.pipe().say(response.as_bytes());
        bench.assert_lost(words);
    }
}

#[test]
fn a_path_cannot_add_a_header() {
    let mut endpoint = Endpoint::new("127.0.0.1", 9);
    endpoint.websocket = Some("/ HTTP/1.1\r\nX: y".into());
    let mut bench = Bench::start(Options::from_config(endpoint.into()));
    bench.assert_lost("cannot be put in an HTTP request");
    assert_eq!(bench.pipe().hear(), b"");
}

#[cfg(feature = "tls")]
#[test]
fn the_upgrade_runs_inside_tls() {
    use crate::tls::{Server, endpoint, trusting};

    let mut endpoint = endpoint();
    endpoint.websocket = Some("/nats".into());
    let mut bench = Bench::start(Options::from_config(endpoint.into()).tls(trusting()));
    let mut server = Server::new(&exuvia_tests::certificates().server);
    server.talk(&mut bench);
    let response = accept(&std::mem::take(&mut server.heard));
    server.say(&[&response[..], b"\x82\x04pong"].concat());
    bench.client.send("ping");
    server.talk(&mut bench);
    assert_eq!(bench.client.received, b"pong");
    assert_eq!(messages(server.heard), [Message::binary("ping")]);
}
