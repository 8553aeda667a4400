//! No byte outlives its socket.

use crate::rig::*;

#[test]
fn half_a_payload_is_not_completed_by_the_next_socket() {
    let mut rig = Rig::connected();
    let mut consumer = rig.consume("q");
    rig.take_over();
    let twelve = delivery(1, b"half and all");
    rig.feed(&twelve[..twelve.len() - " and all".len() - 1]);
    rig.cut(Net::Broker);
    rig.put("q", &["whole"]);
    assert_eq!(rig.drain(&mut consumer), ["whole"]);
    assert_eq!(rig.dials.len(), 2);
}

#[test]
fn half_a_publish_is_not_continued_on_the_next_socket_but_sent_whole() {
    let mut rig = Rig::connected();
    let publisher = rig.publisher();
    let confirm = rig.enqueue(publisher, to_q("half and all"));
    let outbound = &mut rig.wire.as_mut().unwrap().outbound;
    rig.client.poll_transmit(rig.now, outbound);
    rig.write_budget = outbound.len() - " and all".len() - 1;
    assert!(rig.finish(confirm).unwrap().may_be_duplicate);
    assert_eq!(rig.stored(), ["half and all"]);
    assert_eq!(rig.dials.len(), 2);
}

#[test]
fn late_input_from_an_old_socket_changes_nothing() {
    let mut rig = Rig::connected();
    let publisher = rig.publisher();
    rig.take_over();
    let mut old = rig.wire.take().unwrap();
    let generation = old.generation();
    rig.client.handle_closed(rig.now, generation, Cause::Eof);
    assert!(matches!(rig.client.poll_action(), Some(Action::Hangup(_))));
    rig.broker.nack_next(1);
    rig.broker.hold_confirms();
    let confirm = rig.enqueue(publisher, to_q("nacked"));
    rig.turn();
    rig.events();

    let _unsent = rig.enqueue(publisher, to_q("new"));
    old.inbound.push(&confirm_through(1));
    old.inbound.push(&channel_close(404, BasicPublish::IDS));
    old.inbound
        .push(&method(0, ConnectionBlocked { reason: b"old" }));
    rig.client.handle_read(rig.now, &mut old.inbound);
    rig.client.poll_transmit(rig.now, &mut old.outbound);
    rig.client.handle_connected(rig.now, generation);
    rig.client
        .handle_credentials(rig.now, generation, Err("late".into()));
    rig.client.handle_closed(rig.now, generation, Cause::Eof);
    assert!(old.outbound.is_empty());

    rig.broker.release_confirms();
    assert_eq!(reason(&rig.finish(confirm)), &Reason::Nacked);
    assert_eq!(rig.stored(), ["new"]);
    assert_eq!((rig.events().len(), rig.dials.len()), (0, 2));
}

#[test]
fn a_cut_at_any_written_byte_loses_and_corrupts_nothing() {
    cut_everywhere(|rig| &mut rig.write_budget);
}

#[test]
fn a_cut_at_any_read_byte_loses_and_corrupts_nothing() {
    cut_everywhere(|rig| &mut rig.read_budget);
}

/// The rig fails on any frame that the broker finds out of place. Bodies look like frames, so that
/// a stray piece of one would be acted on.
fn cut_everywhere(budget: fn(&mut Rig) -> &mut usize) {
    let body = |n: u8| [&[n][..], &channel_close(404, BasicPublish::IDS)].concat();
    for offset in 0.. {
        let mut rig = Rig::idle(|config| config.reconnect.retry_first_connect = true);
        *budget(&mut rig) = offset;
        rig.finish(ops::declare(Exchange::fanout("x"))).unwrap();
        rig.finish(ops::declare(Binding::queue("q", "x"))).unwrap();
        let (mut consumer, publisher) = (rig.consume("q"), rig.client.publisher(None));
        // The rest of the budget goes to the handshake and the replay of a second connection.
        let mut forced = 0;
        let mut received = Vec::new();
        for round in [0..3, 3..6] {
            let outcomes = rig.pipeline(publisher, round.map(|n| Message::to("x", "", body(n))));
            assert!(outcomes.iter().all(Result::is_ok), "{offset}: {outcomes:?}");
            while rig
                .broker
                .queue("q")
                .is_some_and(|it| it.ready + it.unacked > 0)
            {
                let (message, token) = rig.next(&mut consumer).unwrap().unwrap().into_parts();
                assert_eq!(message.body(), body(message.body()[0]), "{offset}");
                if !received.contains(&message.body()[0]) {
                    received.push(message.body()[0]);
                }
                rig.client.ack(token).unwrap();
                rig.run();
            }
            rig.restore(Net::Broker);
            rig.cut(Net::Broker);
            forced += 1;
        }
        assert_eq!(received, [0, 1, 2, 3, 4, 5], "{offset}");
        assert_eq!(rig.count_events("protocol error"), 0, "{offset}");
        rig.pass(secs(3));
        if rig.dials.len() == 1 + forced {
            return assert!(offset > 1000, "{offset}");
        }
    }
}

#[test]
fn input_split_anywhere_gives_the_same_messages() {
    let pieces = encode(&[
        Frame::Body(1, b"in "),
        Frame::Heartbeat,
        Frame::Body(1, b"parts"),
    ]);
    let input = [
        delivery(1, b"one"),
        announce(2, 8),
        pieces,
        delivery(3, &[0; 40]),
        announce(4, 0),
    ];
    let input = input.concat();
    for size in 1..input.len() {
        let mut rig = Rig::with(|config| config.limits.max_message = 39);
        let mut consumer = rig.consume("q");
        rig.take_over();
        input.chunks(size).for_each(|piece| rig.feed(piece));
        assert_eq!(rig.receive(&mut consumer).0, "one");
        assert_eq!(rig.receive(&mut consumer).0, "in parts");
        let skipped = rig.next(&mut consumer);
        assert!(matches!(
            skipped,
            Some(Err(ConsumeError::TooLarge { size: 40, .. }))
        ));
        assert_eq!(rig.drain(&mut consumer), [""]);
    }
}

/// Sends `message` in vain, and gives its outcome once the broker has a smaller `frame_max`.
fn resend_in_smaller_frames(rig: &mut Rig, message: Message<'_>) -> Outcome {
    let publisher = rig.publisher();
    rig.take_over();
    let confirm = rig.enqueue(publisher, message);
    assert_eq!(rig.sent(), ["1 basic.publish"]);
    rig.broker.config_mut().frame_max = 8192;
    rig.cut(Net::Broker);
    rig.finish(confirm)
}

#[test]
fn a_resent_body_is_split_again_for_the_new_frame_max() {
    let body: Vec<u8> = (0..300_000_u32).map(|n| (n % 251) as u8).collect();
    for message in [to_q(&body), to_q(body.clone())] {
        let mut rig = Rig::connected();
        resend_in_smaller_frames(&mut rig, message).unwrap();
        assert!(matches!(rig.broker.messages("q")[..], [only] if only.body == body));
    }
}

#[test]
fn a_sent_publish_whose_headers_no_longer_fit_is_not_called_unsent() {
    let message = to_q("").with_header("large", "x".repeat(10_000));
    let outcome = resend_in_smaller_frames(&mut Rig::connected(), message);
    let error = outcome.unwrap_err();
    assert!(matches!(error.reason(), Reason::Unknown(_)), "{error}");
    assert!(error.to_string().contains("frame_max is 8192"));
}

#[test]
fn a_silent_link_is_found_within_twenty_seconds_under_steady_publishing() {
    let mut rig = Rig::connected();
    let publisher = rig.publisher();
    rig.net = Net::Stuck;
    for _ in 0..19 {
        let _confirm = rig.enqueue(publisher, to_q(vec![0; 100_000]));
        rig.pass(secs(1));
    }
    rig.assert_event("nothing heard from the server");
}

#[test]
fn an_idle_link_stays_up() {
    let mut rig = Rig::connected();
    rig.pass(secs(600));
    assert_eq!(rig.dials.len(), 1);
}
