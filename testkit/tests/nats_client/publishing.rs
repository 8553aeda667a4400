//! The outbox, the gate and flushes.

use bytes::Bytes;

use crate::rig::*;

#[test]
fn calls_keep_their_order_on_a_live_socket() {
    let mut rig = Rig::scripted(|_| {});
    rig.client.publish("a", "1").unwrap();
    let mut sub = rig.client.subscribe("a").unwrap();
    rig.client.publish("a", "2").unwrap();
    sub.close(&mut rig.client);
    rig.client.publish("a", "3").unwrap();
    let expected = "PUB a 1\r\n1\r\nSUB a 1\r\nPING\r\nPUB a 1\r\n2\r\nUNSUB 1\r\nPUB a 1\r\n3\r\n";
    assert_eq!(rig.sent(), expected);
}

#[test]
fn a_bad_publish_fails_alone() {
    let mut rig = Rig::connected();
    let (long, full) = ("s".repeat(5000), vec![b'x'; 1 << 20]);
    let headers = Headers::new().with("A", "b").unwrap();
    for message in [
        Message::new("a b", ""),
        Message::new("a\r\nPUB b 0", ""),
        Message::new("a", "").reply_to("r r"),
        Message::new(&long, ""),
        Message::new("a", &full).headers(&headers),
    ] {
        let result = rig.client.publish_message(&message);
        assert!(matches!(result, Err(Error::Invalid(_))), "{result:?}");
    }
    rig.client.publish("a", "fine").unwrap();
    assert_eq!(rig.finish(Flush::new()), Ok(()));
    assert_eq!(rig.published(), ["fine"]);
}

#[test]
fn a_large_shared_body_reaches_the_socket_without_a_copy() {
    let mut rig = Rig::connected();
    rig.net = Net::Stuck;
    let body = Bytes::from(vec![7; 100_000]);
    rig.client.publish("a", &body).unwrap();
    rig.run();
    let mut pieces = rig.wire.as_ref().unwrap().outbound.pieces();
    assert!(pieces.any(|piece| piece.as_ptr() == body.as_ptr()));
}

#[test]
fn what_never_reached_a_socket_goes_out_on_the_next_after_the_subscriptions() {
    let mut rig = Rig::connected();
    let mut foo = rig.subscribe("foo");
    rig.net = Net::Stuck;
    let bodies: Vec<_> = (0..2000).map(|n| format!("{n:1000}")).collect();
    for body in &bodies {
        rig.client.publish("foo", body).unwrap();
    }
    rig.run();
    let in_doubt = rig.client.tally().unconfirmed;
    assert!((1..400).contains(&in_doubt));
    rig.cut(Net::Broker);
    assert_eq!(lost(rig.finish(Flush::new())), (in_doubt, 0, 0));
    assert_eq!(rig.bodies(&mut foo), bodies[in_doubt as usize..]);
}

#[test]
fn pongs_and_keep_alives_pass_queued_publishes() {
    let mut rig = Rig::scripted(|_| {});
    rig.net = Net::Stuck;
    for _ in 0..2000 {
        rig.client.publish("foo", &[b'x'; 1000]).unwrap();
    }
    rig.feed("PING\r\n");
    rig.pass(secs(5));
    rig.net = Net::Script;
    let sent = rig.sent();
    assert!(sent.find("x\r\nPING\r\nPONG\r\nPUB").unwrap() < sent.len() / 4);
}

#[test]
fn each_publish_waits_ten_seconds_at_the_gate_and_is_then_counted() {
    let mut rig = Rig::connected();
    rig.cut(Net::Down);
    rig.client.publish("a", "early").unwrap();
    rig.pass(secs(5));
    rig.client.publish("a", "late").unwrap();
    rig.pass(secs(5) - MILLI);
    assert_eq!(rig.client.tally().queued, 2);
    rig.pass(MILLI);
    rig.assert_event("publishes dropped unsent: 1 (not connected after waiting 10s: refused)");
    rig.restore(Net::Broker);
    assert_eq!(lost(rig.finish(Flush::new())), (0, 0, 1));
    assert_eq!(rig.published(), ["late"]);
}

#[test]
fn a_flap_does_not_restart_the_gate() {
    let mut rig = Rig::scripted(|_| {});
    rig.cut(Net::Script);
    rig.client.publish("a", "waits").unwrap();
    rig.pass(secs(6));
    rig.feed(INFO);
    rig.net = Net::Down;
    rig.feed("PONG\r\n-ERR 'Stale Connection'\r\n");
    rig.assert_event("reconnected");
    rig.pass(secs(4) - MILLI);
    assert_eq!(rig.client.tally().queued, 1);
    rig.pass(MILLI);
    assert_eq!(rig.client.tally().losses.unsent, 1);
}

#[test]
fn steady_losses_make_few_events_with_the_exact_sum() {
    let mut rig = Rig::connected();
    rig.cut(Net::Down);
    for _ in 0..3000 {
        rig.client.publish("a", "").unwrap();
        rig.pass(MILLI);
    }
    rig.pass(secs(12));
    let events = std::iter::from_fn(|| rig.client.poll_event());
    let counts = events.filter_map(|event| match event {
        Event::Unsent { count, .. } => Some(count),
        _ => None,
    });
    let counts: Vec<_> = counts.collect();
    assert_eq!((counts.len(), counts.iter().sum()), (4, 3000));
}

#[test]
fn a_gate_of_zero_fails_at_once() {
    let mut rig = Rig::with(|config| config.gate = secs(0));
    rig.client.publish("a", "caught by the cut").unwrap();
    let start = rig.now;
    rig.cut(Net::Down);
    let error = rig.client.publish("a", "").unwrap_err();
    assert_eq!(error.to_string(), "not connected: refused");
    assert_eq!(rig.finish(Request::new("a", "")).unwrap_err(), error);
    assert_eq!(lost(rig.finish(Flush::new())), (0, 0, 1));
    assert_eq!(rig.finish(Flush::new()), Err(error));
    assert_eq!(rig.now, start);
    assert!(!rig.events().concat().contains("waiting"));
}

#[test]
fn a_full_outbox_makes_a_publish_wait_for_room() {
    let limits: [fn(&mut Config); 2] = [|it| it.outbox_count = 2, |it| it.outbox_bytes = 20];
    for limit in limits {
        let mut rig = Rig::with(limit);
        rig.cut(Net::Down);
        rig.client.publish("a", "1").unwrap();
        rig.client.publish("a", "2").unwrap();
        let refused = rig.client.publish("a", "refused");
        assert!(matches!(refused, Err(Error::OutboxFull { .. })));
        let mut cancelled = rig.start(Publish::new(Message::new("a", "cancelled")));
        cancelled.cancel(&mut rig.client);
        rig.net = Net::Broker;
        assert_eq!(rig.finish(Publish::new(Message::new("a", "3"))), Ok(()));
        assert_eq!(rig.published(), ["1", "2", "3"]);
    }
}

#[test]
fn waiting_for_room_has_a_deadline() {
    let mut rig = Rig::with(|it| (it.outbox_count, it.room_timeout) = (1, secs(2)));
    rig.cut(Net::Down);
    rig.client.publish("a", "1").unwrap();
    let start = rig.now;
    let result = rig.finish(Publish::new(Message::new("a", "2")));
    assert_eq!(result, Err(Error::OutboxFull { waited: secs(2) }));
    assert_eq!(rig.now - start, secs(2));
}

#[test]
fn a_lower_max_payload_on_the_next_server_drops_only_what_breaks_it() {
    let mut rig = Rig::connected();
    rig.cut(Net::Down);
    let fits = "f".repeat(5000);
    rig.client.publish("a", fits.clone()).unwrap();
    rig.client.publish("a", vec![b'x'; 5001]).unwrap();
    rig.client.publish("a", &[b'x'; 5001]).unwrap();
    rig.client.publish("a", fits.clone()).unwrap();
    rig.broker.set_max_payload(5000);
    rig.restore(Net::Broker);
    assert_eq!(lost(rig.finish(Flush::new())), (0, 0, 2));
    assert_eq!(rig.published(), [&*fits, &*fits]);
    rig.assert_event("max_payload of 5000");
}

#[test]
fn a_later_info_applies_to_queued_and_new_publishes() {
    let mut rig = Rig::scripted(|_| {});
    rig.client.publish("a", "queued").unwrap();
    let inbound = &mut rig.wire.as_mut().unwrap().inbound;
    inbound.push(b"INFO {\"max_payload\":5}\r\n");
    rig.client.handle_read(rig.now, inbound);
    assert!(rig.client.publish("a", "longer").is_err());
    let headers = Headers::new().with("A", "").unwrap();
    rig.feed("INFO {}\r\n");
    let result = (rig.client).publish_message(&Message::new("a", "").headers(&headers));
    assert_eq!(result, Err(Error::HeadersUnsupported));
    assert_eq!(rig.sent(), "");
    assert_eq!(rig.client.tally().losses.unsent, 1);
}

#[test]
fn a_users_own_max_payload_is_known_before_the_first_publish_goes_out() {
    let mut rig = Rig::dialled(config("nats://token@one", |_| {}));
    rig.client.publish("a", "too long").unwrap();
    rig.greet("INFO {\"auth_required\":true}\r\n");
    rig.feed("INFO {\"max_payload\":5}\r\n");
    rig.feed("PONG\r\n");
    assert!(rig.client.is_connected());
    assert_eq!(rig.sent(), "");
}

#[test]
fn a_flush_reports_denied_publishes_once() {
    let mut rig = Rig::connected();
    rig.broker.deny_publish("secret");
    for subject in ["secret", "open", "secret"] {
        rig.client.publish(subject, "").unwrap();
    }
    assert_eq!(lost(rig.finish(Flush::new())), (0, 2, 0));
    assert_eq!(rig.finish(Flush::new()), Ok(()));
    assert_eq!(rig.client.tally().received, 1);
    let event = "the server reported: Permissions Violation for Publish to \"secret\"";
    assert_eq!(rig.events(), [event]);
}

#[test]
fn a_loss_is_not_used_up_by_an_earlier_or_a_cancelled_flush() {
    let mut rig = Rig::connected();
    rig.net = Net::Stuck;
    rig.client.publish("a", "first").unwrap();
    let first = rig.start(Flush::new());
    rig.client.publish("a", "second").unwrap();
    let mut cancelled = rig.start(Flush::new());
    rig.cut(Net::Broker);
    cancelled.cancel(&mut rig.client);
    assert_eq!(lost(rig.finish(first)), (2, 0, 0));
    assert!(rig.finish(Rtt::new()).is_ok());
    assert_eq!(lost(rig.finish(Flush::new())), (2, 0, 0));
    assert_eq!(rig.finish(Flush::new()), Ok(()));
}

#[test]
fn a_flush_with_nothing_in_doubt_lives_across_a_reconnect() {
    let mut rig = Rig::connected();
    rig.net = Net::Stuck;
    let flush = rig.start(Flush::new());
    rig.cut(Net::Broker);
    assert_eq!(rig.finish(flush), Ok(()));
}

#[test]
fn a_flush_ends_at_the_gate_or_at_its_deadline() {
    let mut rig = Rig::connected();
    rig.cut(Net::Down);
    let start = rig.now;
    assert!(matches!(
        rig.finish(Flush::new()),
        Err(Error::NotConnected { .. })
    ));
    assert_eq!(rig.now - start, secs(10));

    let mut rig = Rig::scripted(|config| config.flush_timeout = secs(2));
    rig.client.publish("a", "").unwrap();
    let (after, outstanding) = (secs(2), 1);
    assert_eq!(
        rig.finish(Flush::new()),
        Err(Error::FlushTimeout { after, outstanding })
    );
}

#[test]
fn the_round_trip_time_runs_from_the_ping_to_its_own_pong() {
    let mut rig = Rig::scripted(|_| {});
    rig.pass(secs(5));
    let rtt = rig.start(Rtt::new());
    rig.feed("PONG\r\n");
    rig.pass(MILLI * 30);
    rig.feed("PONG\r\n");
    assert_eq!(rig.finish(rtt), Ok(MILLI * 30));
}

#[test]
fn stats_count_messages_and_bytes() {
    let mut rig = Rig::scripted(|_| {});
    let before = rig.client.stats();
    rig.client.publish("a", "hi").unwrap();
    assert_eq!(rig.client.stats().buffered_out, 13);
    rig.feed("MSG a 9 0\r\n\r\n");
    let stats = rig.client.stats();
    assert_eq!((stats.messages_sent, stats.messages_received), (1, 1));
    assert_eq!(stats.bytes_sent - before.bytes_sent, 13);
    assert_eq!(stats.bytes_received - before.bytes_received, 13);
    assert_eq!((stats.buffered_out, stats.reconnects), (0, 0));
}

#[test]
fn a_publish_that_waits_for_room_is_woken_when_the_limit_falls_below_it() {
    let mut rig = Rig::scripted(|config| config.outbox_count = 1);
    rig.client.publish("a", "").unwrap();
    let mut waiting = rig.start(Publish::new(Message::new("a", "hello")));
    let inbound = &mut rig.wire.as_mut().unwrap().inbound;
    while rig.client.poll_ready().is_some() {}
    inbound.push(b"INFO {\"max_payload\":4}\r\n");
    rig.client.handle_read(rig.now, inbound);
    assert_eq!(rig.client.poll_ready(), Some(Client::ROOM));
    let result = waiting.advance(&mut rig.client);
    assert!(matches!(result, Step::Done(Err(Error::Invalid(_)))));
}
