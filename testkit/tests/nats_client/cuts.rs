//! No byte outlives its socket.

use crate::rig::*;

#[test]
fn half_a_payload_is_not_completed_by_the_next_socket() {
    let mut rig = Rig::scripted(|_| {});
    let mut sub = rig.subscribe("foo");
    rig.feed("MSG foo 1 12\r\nhalf");
    rig.sent();
    rig.cut(Net::Script);
    rig.greet(INFO);
    rig.feed("MSG foo 1 5\r\nwhole\r\n");
    assert_eq!(rig.bodies(&mut sub), ["whole"]);
}

#[test]
fn half_a_publish_is_not_continued_on_the_next_socket() {
    let mut rig = Rig::connected();
    rig.client.publish("foo", "twelve bytes").unwrap();
    rig.write_budget = "PUB foo 12\r\ntwel".len();
    rig.run();
    rig.client.publish("foo", "whole").unwrap();
    assert_eq!(lost(rig.finish(Flush::new())), (1, 0, 0));
    assert_eq!(rig.published(), ["whole"]);
    assert_eq!(rig.finish(Flush::new()), Ok(()));
}

#[test]
fn late_input_from_an_old_socket_changes_nothing() {
    let mut rig = Rig::connected();
    let mut sub = rig.subscribe("foo");
    let mut old = Wire::new();
    std::mem::swap(&mut old.inbound, &mut rig.wire.as_mut().unwrap().inbound);
    std::mem::swap(&mut old.outbound, &mut rig.wire.as_mut().unwrap().outbound);
    rig.client
        .handle_closed(rig.now, old.generation(), Cause::Eof);
    assert!(matches!(rig.client.poll_action(), Some(Action::Hangup(_))));
    rig.wire = None;
    rig.broker.close_all();
    rig.turn();

    rig.client.publish("foo", "new").unwrap();
    old.inbound
        .push(b"MSG foo 1 3\r\nold\r\n-ERR 'Stale Connection'\r\n");
    rig.client.handle_read(rig.now, &mut old.inbound);
    rig.client.poll_transmit(rig.now, &mut old.outbound);
    rig.client.handle_connected(rig.now, old.generation());
    rig.client
        .handle_credentials(rig.now, old.generation(), Err("late".into()));
    rig.client
        .handle_closed(rig.now, old.generation(), Cause::Eof);

    assert!(old.outbound.is_empty());
    assert_eq!(rig.bodies(&mut sub), ["new"]);
    assert_eq!(rig.dials.len(), 2);
}

#[test]
fn a_cut_at_any_written_byte_duplicates_nothing_and_hides_no_loss() {
    cut_everywhere(|rig| &mut rig.write_budget);
}

#[test]
fn a_cut_at_any_read_byte_duplicates_nothing_and_hides_no_loss() {
    cut_everywhere(|rig| &mut rig.read_budget);
}

/// Bodies look like protocol, so that a stray piece of one would be acted on.
fn cut_everywhere(budget: fn(&mut Rig) -> &mut usize) {
    let headers = Headers::new().with("Name", "value").unwrap();
    let body = |n: usize| format!("{n}\r\nPUB foo 1\r\nx\r\nMSG foo 1 1\r\ny");
    for offset in 0.. {
        let retry = |config: &mut Config| config.reconnect.retry_first_connect = true;
        let mut rig = Rig::new(Net::Broker, config("nats://one", retry));
        *budget(&mut rig) = offset;
        let mut sub = rig.client.subscribe("foo").unwrap();
        let (mut confirmed, mut reported) = (Vec::new(), 0);
        for round in 0..3 {
            let (plain, with_headers) = (body(2 * round), body(2 * round + 1));
            rig.client.publish("foo", &plain).unwrap();
            let message = Message::new("foo", &with_headers).headers(&headers);
            rig.client.publish_message(&message).unwrap();
            match rig.finish(Flush::new()) {
                Ok(()) => confirmed.extend([plain, with_headers]),
                failed => reported += lost(failed).0,
            }
        }
        let was_cut = rig.dials.len() > 1;
        *budget(&mut rig) = usize::MAX;
        rig.client.publish("foo", body(6)).unwrap();
        assert_eq!(rig.finish(Flush::new()), Ok(()));

        let (published, received) = (rig.published(), rig.bodies(&mut sub));
        for list in [&published, &received] {
            assert!(list.is_sorted_by(|a, b| a < b), "{offset}: {list:?}");
            assert!(list.iter().all(|it| (0..7).any(|n| *it == body(n))));
            assert!(confirmed.iter().all(|it| list.contains(it)));
            assert_eq!(list.last(), Some(&body(6)));
        }
        assert_eq!(confirmed.len() as u64 + reported, 6);
        assert_eq!(rig.client.tally().received + reported, 7);
        if !was_cut {
            return assert!(offset > 400);
        }
    }
}

#[test]
fn input_split_anywhere_gives_the_same_messages() {
    let input = "MSG foo 1 back 2\r\nhi\r\nPING\r\n+OK\r\nMSG foo 1 40\r\n".to_owned()
        + &"x".repeat(40)
        + "\r\nHMSG foo 1 18 19\r\nNATS/1.0\r\nA: b\r\n\r\n!\r\nMSG foo 1 0\r\n\r\n";
    for size in 1..input.len() {
        let mut rig = Rig::scripted(|config| config.inbound.max_message = 39);
        let mut sub = rig.subscribe("foo");
        input
            .as_bytes()
            .chunks(size)
            .for_each(|piece| rig.feed(piece));
        assert_eq!(rig.next(&mut sub), Some(Ok("hi".into())));
        let skipped = rig.next(&mut sub);
        assert!(matches!(
            skipped,
            Some(Err(Error::TooLarge { size: 40, .. }))
        ));
        assert_eq!(rig.bodies(&mut sub), ["!", ""]);
        assert!(rig.sent().ends_with("PONG\r\n"));
    }
}

#[test]
fn a_silent_link_is_found_within_fifteen_seconds_under_steady_publishing() {
    let mut rig = Rig::connected();
    rig.client.publish("foo", "safe").unwrap();
    rig.pass(secs(5));
    rig.net = Net::Stuck;
    let silent_since = rig.now;
    for _ in 0..10 {
        rig.client.publish("foo", "doubtful").unwrap();
        rig.pass(secs(1));
    }
    assert_eq!(lost(rig.finish(Flush::new())), (10, 0, 0));
    assert!(rig.now - silent_since < secs(15));
    rig.assert_event("nothing heard from the server for 14s (publishes in doubt: 10)");
}

#[test]
fn an_idle_link_stays_up() {
    let mut rig = Rig::connected();
    rig.pass(secs(600));
    assert_eq!(rig.dials.len(), 1);
}

#[test]
fn past_an_inbound_limit_the_connection_ends_with_its_name() {
    let endless = "x".repeat(1 << 20);
    for (input, reason) in [
        ("MSG foo 1 1073741825\r\n", "over the limit of 1073741824"),
        (&endless, "longer than the limit of 1048576"),
        ("MSG foo 1 1\r\nabc", "does not end at its announced size"),
    ] {
        let mut rig = Rig::scripted(|_| {});
        rig.feed(input);
        rig.assert_event(reason);
        assert_eq!(rig.dials.len(), 2);
    }
}

#[test]
fn an_oversize_message_is_reported_at_its_line_and_never_held() {
    let mut rig = Rig::scripted(|_| {});
    let mut sub = rig.subscribe("foo");
    rig.feed(format!("MSG foo 1 {}\r\n", 129 << 20));
    assert!(matches!(
        rig.next(&mut sub),
        Some(Err(Error::TooLarge { .. }))
    ));
    let piece = vec![b'x'; 1 << 20];
    for _ in 0..129 {
        rig.feed(&piece);
        assert!(rig.wire.as_ref().unwrap().inbound.bytes().is_empty());
    }
    rig.feed("\r\nMSG foo 1 2\r\nok\r\n");
    assert_eq!(rig.bodies(&mut sub), ["ok"]);
    assert_eq!(rig.client.stats().drops, 1);
}
