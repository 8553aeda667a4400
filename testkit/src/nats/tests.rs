//! The server against literal bytes.

use exuvia_link::Instant;
use exuvia_nats_proto::codec::{Pub, ServerError};

use super::{Broker, Login};
use crate::{Double, PeerId};

const NOW: Instant = Instant::ZERO;
const USUAL: &str = r#","protocol":1,"headers":true,"no_responders":true"#;

impl Broker {
    fn heard_by(&mut self, peer: PeerId) -> String {
        let mut out = Vec::new();
        self.poll_transmit(NOW, peer, &mut out);
        String::from_utf8(out).unwrap()
    }

    /// Sends `text` a byte at a time, so that every test also covers every split.
    fn ask(&mut self, peer: PeerId, text: &str) -> String {
        text.bytes()
            .for_each(|byte| self.handle_read(NOW, peer, &[byte]));
        self.heard_by(peer)
    }

    fn greeted(&mut self) -> PeerId {
        let peer = self.accept(NOW);
        assert!(self.heard_by(peer).starts_with("INFO {"));
        peer
    }

    fn client(&mut self, options: &str) -> PeerId {
        let peer = self.greeted();
        let hello =
            format!("CONNECT {{\"verbose\":false,\"pedantic\":false{options}}}\r\nPING\r\n");
        assert_eq!(self.ask(peer, &hello), "PONG\r\n");
        peer
    }
}

fn connected() -> (Broker, PeerId) {
    let mut broker = Broker::new();
    let peer = broker.client(USUAL);
    (broker, peer)
}

#[test]
fn wildcards_route_and_publishes_are_recorded_in_order() {
    let (mut broker, peer) = connected();
    broker.handle_read(
        NOW,
        peer,
        b"SUB a.* 1\r\nSUB a.> 2\r\nSUB b 1\r\nPUB a.b r 1\r\nx\r\nPU",
    );
    assert_eq!(
        broker.ask(peer, "B a.b.c 0\r\n\r\nPUB b 0\r\n\r\n"),
        "MSG a.b 1 r 1\r\nx\r\nMSG a.b 2 r 1\r\nx\r\nMSG a.b.c 2 0\r\n\r\n"
    );
    let subjects: Vec<_> = broker
        .take_published()
        .into_iter()
        .map(|sent| sent.subject)
        .collect();
    assert_eq!(subjects, ["a.b", "a.b.c", "b"]);
}

#[test]
fn members_of_a_queue_group_take_turns() {
    let (mut broker, peer) = connected();
    broker.ask(
        peer,
        "SUB a q 1\r\nSUB * q 2\r\nSUB a other 3\r\nSUB a 4\r\n",
    );
    broker.ask(peer, &"PUB a 0\r\n\r\n".repeat(4));
    assert_eq!(
        broker
            .subscriptions()
            .map(|sub| sub.delivered)
            .collect::<Vec<_>>(),
        [2, 2, 4, 4]
    );
}

#[test]
fn headers_reach_only_clients_that_asked_for_them() {
    let (mut broker, peer) = connected();
    let plain = broker.client("");
    broker.ask(plain, "SUB a 1\r\n");
    assert_eq!(
        broker.ask(peer, "SUB a 1\r\nHPUB a 4 5\r\njunkx\r\n"),
        "HMSG a 1 4 5\r\njunkx\r\n"
    );
    assert_eq!(broker.ask(plain, "HPUB a 0 0\r\n"), "MSG a 1 1\r\nx\r\n");
    assert!(broker.has_hung_up(plain) && broker.violations()[0].contains("HPUB"));
}

#[test]
fn a_request_that_reaches_nobody_gets_503_on_a_plain_subscription() {
    let (mut broker, peer) = connected();
    let request = "PUB $JS.API.INFO in.1 0\r\n\r\n";
    broker.ask(peer, "SUB in.* q 1\r\n");
    assert_eq!(broker.ask(peer, request), "");
    broker.ask(peer, "SUB in.* 2\r\n");
    assert_eq!(
        broker.ask(peer, request),
        "HMSG in.1 2 16 16\r\nNATS/1.0 503\r\n\r\n\r\n"
    );
    let listener = broker.client("");
    assert_eq!(
        broker.ask(listener, "SUB $JS.> 1\r\nSUB r 2\r\nPUB nobody r 0\r\n\r\n"),
        ""
    );
    assert_eq!(broker.ask(peer, request), "");
}

#[test]
fn without_echo_a_client_hears_only_others() {
    let mut broker = Broker::new();
    let peer = broker.client(r#","echo":false"#);
    assert_eq!(broker.ask(peer, "SUB a 1\r\nPUB a 0\r\n\r\n"), "");
    assert_eq!(broker.publish(Pub::new(b"a", b"x")), Ok(1));
    assert_eq!(broker.heard_by(peer), "MSG a 1 1\r\nx\r\n");
}

#[test]
fn auto_unsubscribe_counts_from_the_start() {
    let (mut broker, peer) = connected();
    let two = "PUB a 0\r\n\r\n".repeat(2);
    broker.ask(peer, &format!("SUB a 1\r\nSUB a 2\r\nSUB a 3\r\n{two}"));
    broker.ask(peer, "UNSUB 1 3\r\nUNSUB 2 2\r\nUNSUB 3\r\nUNSUB 9\r\n");
    assert_eq!(broker.ask(peer, &two), "MSG a 1 0\r\n\r\n");
    assert_eq!(broker.subscriptions().count(), 0);
}

#[test]
fn an_empty_connect_means_verbose_and_pedantic() {
    let mut broker = Broker::new();
    let peer = broker.greeted();
    assert_eq!(
        broker.ask(peer, "CONNECT {}\r\nSUB a. 1\r\nPUB * 0\r\n\r\n"),
        "+OK\r\n-ERR 'Invalid Subject'\r\n-ERR 'Invalid Publish Subject'\r\n+OK\r\n"
    );
}

#[test]
fn fatal_faults_close_the_connection_and_are_recorded() {
    let (too_long, endless) = (
        format!("SUB {} 1\r\n", "a".repeat(4095)),
        "PUB ".repeat(1100),
    );
    for (input, answer) in [
        ("\r\n", "-ERR 'Unknown Protocol Operation'\r\n"),
        ("PUB a 1\r\nxy\r\n", "-ERR 'Unknown Protocol Operation'\r\n"),
        ("PUB a 1048577\r\n", "-ERR 'Maximum Payload Violation'\r\n"),
        (&too_long, "-ERR 'maximum control line exceeded'\r\n"),
        (&endless, "-ERR 'maximum control line exceeded'\r\n"),
        (
            "CONNECT {\"protocol\":2}\r\n",
            "-ERR 'invalid client protocol'\r\n",
        ),
        (
            "CONNECT {\"no_responders\":true}\r\n",
            "-ERR 'no responders requires headers support'\r\n",
        ),
        ("CONNECT {\r\n", ""),
        ("PUB a x\r\n", ""),
        ("HPUB a 2 1\r\n", ""),
    ] {
        let (mut broker, peer) = connected();
        assert_eq!(
            broker.ask(peer, &format!("{input}PING\r\n")),
            answer,
            "{input}"
        );
        assert!(
            broker.has_hung_up(peer) && broker.violations().len() == 1,
            "{input}"
        );
    }
}

#[test]
fn a_control_line_at_the_limit_passes() {
    let (mut broker, peer) = connected();
    assert_eq!(
        broker.ask(peer, &format!("SUB {} 1\r\nPING\r\n", "a".repeat(4094))),
        "PONG\r\n"
    );
}

#[test]
fn a_new_max_payload_is_announced_after_the_handshake_and_enforced() {
    let (mut broker, peer) = connected();
    let (old_protocol, late) = (broker.client(""), broker.greeted());
    broker.set_max_payload(4);
    assert!(broker.heard_by(peer).contains(r#""max_payload":4,"#));
    assert_eq!(broker.heard_by(old_protocol), "");
    let answer = broker.ask(late, "CONNECT {\"protocol\":1}\r\nPING\r\n");
    assert!(answer.starts_with("+OK\r\nPONG\r\nINFO {"), "{answer}");
    assert_eq!(broker.ask(peer, "PUB a 4\r\nfour\r\n"), "");
    assert_eq!(
        broker.ask(peer, "HPUB a 4 5\r\n"),
        "-ERR 'Maximum Payload Violation'\r\n"
    );
}

#[test]
fn only_the_right_credentials_log_in() {
    let password = Login::Password {
        user: "u".into(),
        password: "s3c".into(),
    };
    for (login, right, wrong) in [
        (
            password,
            r#","user":"u","pass":"s3c""#,
            r#"CONNECT {"user":"v","pass":"s3c"}"#,
        ),
        (
            Login::Token("s3c".into()),
            r#","auth_token":"s3c""#,
            r#"CONNECT {"user":"s3c"}"#,
        ),
    ] {
        let mut broker = Broker::new();
        broker.require_login(login);
        broker.client(right);
        for line in [wrong, "PING"] {
            let peer = broker.greeted();
            assert_eq!(
                broker.ask(peer, &format!("{line}\r\n")),
                "-ERR 'Authorization Violation'\r\n"
            );
        }
        assert_eq!(
            (broker.connections().len(), broker.violations().len()),
            (1, 2)
        );
        assert!(!format!("{broker:?}").contains("s3c"));
    }
}

#[test]
fn denied_subjects_get_an_error_and_the_connection_stays() {
    let (mut broker, peer) = connected();
    let denied = |what| format!("-ERR 'Permissions Violation for {what}'\r\n");
    broker.ask(peer, "SUB > 1\r\nSUB s.a 2\r\n");
    broker.deny_publish("p.*");
    broker.deny_subscribe("s.>");
    assert_eq!(
        broker.heard_by(peer),
        denied(r#"Subscription to "s.a" (sid "2")"#)
    );
    for (input, what) in [
        (
            "SUB s.b q 3\r\n",
            r#"Subscription to "s.b" using queue "q""#,
        ),
        ("PUB p.a r 0\r\n\r\n", r#"Publish to "p.a""#),
        (
            "PUB a _GR_.x 0\r\n\r\n",
            r#"Publish with Reply of "_GR_.x""#,
        ),
    ] {
        assert_eq!(broker.ask(peer, input), denied(what));
    }
    assert_eq!(broker.ask(peer, "PUB s.a 0\r\n\r\nPING\r\n"), "PONG\r\n");
    assert_eq!(
        (broker.published().len(), broker.violations().len()),
        (1, 0)
    );
}

#[test]
fn a_lame_duck_serves_its_clients_and_takes_no_more_until_it_restarts() {
    let (mut broker, peer) = connected();
    broker.enter_lame_duck();
    assert!(broker.heard_by(peer).contains(r#""ldm":true"#));
    assert_eq!(broker.ask(peer, "SUB a 1\r\nPING\r\n"), "PONG\r\n");
    let refused = broker.accept(NOW);
    assert!(broker.has_hung_up(refused));
    broker.restart(NOW);
    assert!(broker.has_hung_up(peer) && broker.subscriptions().count() == 0);
    assert!(broker.client("") > refused);
}

#[test]
fn a_closed_connection_gets_its_last_bytes_before_the_hangup() {
    let (mut broker, peer) = connected();
    broker.ping(peer);
    assert_eq!(
        (broker.ask(peer, "PONG\r\n"), broker.pongs()),
        ("PING\r\n".into(), 1)
    );
    broker.send_error(peer, &ServerError::StaleConnection);
    assert!(!broker.has_hung_up(peer));
    assert_eq!(broker.ask(peer, "PING\r\n"), "-ERR 'Stale Connection'\r\n");
    assert!(broker.has_hung_up(peer) && broker.violations().is_empty());
}

#[test]
fn an_empty_header_block_is_delivered_as_none() {
    let (mut broker, peer) = connected();
    assert_eq!(
        broker.ask(peer, "SUB a 1\r\nHPUB a 0 1\r\nx\r\n"),
        "MSG a 1 1\r\nx\r\n"
    );
}

#[test]
fn an_auto_unsubscribe_count_of_ten_digits_unsubscribes_at_once() {
    let (mut broker, peer) = connected();
    broker.ask(
        peer,
        "SUB a 1\r\nSUB a 2\r\nUNSUB 1 1000000000\r\nUNSUB 2 999999999\r\n",
    );
    assert_eq!(broker.ask(peer, "PUB a 0\r\n\r\n"), "MSG a 2 0\r\n\r\n");
}
