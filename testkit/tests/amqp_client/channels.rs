//! The broker closes one channel, and leaves the socket up.

use std::time::Duration;

use crate::rig::*;

#[test]
fn a_publisher_gets_a_new_confirming_channel_without_waiting_on_a_timer() {
    let mut rig = Rig::connected();
    let publisher = rig.publisher();
    let start = rig.now;
    let outcomes = rig.pipeline(publisher, [Message::to("missing", "", "bad"), to_q("good")]);
    assert!(matches!(reason(&outcomes[0]), Reason::Refused(it) if it.code == 404));
    assert_eq!(outcomes[1], Ok(Confirmed::default()));
    assert_eq!((rig.now, rig.dials.len()), (start, 1));
    assert!(matches!(&rig.broker.channels()[..], [only] if only.confirms));
    let events = rig.events();
    assert!(events[0].starts_with("a publisher was interrupted: NOT_FOUND"));
    assert_eq!(events[1..], ["restored a publisher"]);
}

#[test]
fn a_consumer_gets_a_new_channel_with_its_prefetch_at_once() {
    let mut rig = Rig::connected();
    let mut consumer = rig.consume(Consume::queue("q").prefetch(2));
    rig.put("q", &["a", "b", "c"]);
    rig.close_channels();
    rig.run();
    assert!(matches!(&rig.broker.consumers("q")[..], [only] if only.prefetch == 2));
    assert_eq!(rig.drain(&mut consumer), ["a", "b"]);
    assert_eq!(rig.drain(&mut consumer), ["c"]);
    assert_eq!(rig.dials.len(), 1);
}

#[test]
fn a_failed_publish_or_declare_requeues_no_delivery() {
    let mut rig = Rig::connected();
    let (mut consumer, publisher) = (rig.consume("q"), rig.publisher());
    rig.put("q", &["held"]);
    let (_, token) = rig.receive(&mut consumer);
    rig.pipeline(publisher, [Message::to("missing", "", "")])[0]
        .as_ref()
        .unwrap_err();
    rig.finish(ops::inspect_queue("missing")).unwrap_err();
    assert_eq!(rig.client.ack(token), Ok(()));
    assert_eq!(rig.drain(&mut consumer), [""; 0]);
    assert_eq!(rig.broker.acked("q").len(), 1);
}

#[test]
fn refusals_to_restore_back_off_and_each_is_an_event() {
    let mut rig = Rig::connected();
    let mut consumer = rig.consume("q");
    rig.broker.delete_queue("q");
    rig.run();
    let events = rig.events();
    assert!(events[0].contains("interrupted: cancelled by the broker"));
    assert!(events[1].contains("(will retry): NOT_FOUND"), "{events:?}");
    rig.pass(secs(1));
    assert!((3..8).contains(&rig.count_events("NOT_FOUND")));
    rig.pass(secs(5));
    rig.events();
    rig.pass(secs(20));
    assert!((9..=20).contains(&rig.count_events("NOT_FOUND")));

    rig.broker.declare_queue("q").unwrap();
    rig.put("q", &["again"]);
    assert_eq!(rig.receive(&mut consumer).0, "again");
    rig.assert_event("restored the consumer of \"q\"");
    assert_eq!((rig.client.channel_count(), rig.dials.len()), (1, 1));
}

#[test]
fn a_channel_that_dies_at_any_step_of_its_setup_is_replaced() {
    let steps = [method(1, ChannelOpenOk {}), method(1, ConfirmSelectOk {})];
    for answered in 0..steps.len() {
        let mut rig = Rig::connected();
        rig.take_over();
        let publisher = rig.client.publisher(None);
        let confirm = rig.enqueue(publisher, to_q("waits"));
        steps[..answered].iter().for_each(|step| rig.feed(step));
        rig.sent();
        rig.feed(channel_close(403, (0, 0)));
        assert_eq!(rig.sent(), ["1 channel.close-ok"]);
        rig.assert_event("could not restore a publisher");

        rig.pass(100 * MILLI);
        steps.iter().for_each(|step| rig.feed(step));
        let expected = ["1 channel.open", "1 confirm.select", "1 basic.publish"];
        assert_eq!(rig.sent(), expected);
        rig.feed(confirm_through(1));
        assert_eq!(rig.finish(confirm), Ok(Confirmed::default()));
    }
}

#[test]
fn a_channel_death_and_a_connection_loss_together_make_one_recovery() {
    let mut rig = Rig::connected();
    let (mut consumer, publisher) = (rig.consume("q"), rig.publisher());
    rig.close_channels();
    rig.broker.close_connections("maintenance");
    rig.run();
    assert_eq!(rig.count_events("recovered"), 1);
    assert_eq!((rig.dials.len(), rig.broker.open_channels()), (2, 2));

    rig.broker.hold_confirms();
    let confirm = rig.enqueue(publisher, to_q("once"));
    rig.pass(secs(30));
    rig.broker.release_confirms();
    assert_eq!(rig.finish(confirm), Ok(Confirmed::default()));
    assert_eq!(rig.drain(&mut consumer), ["once"]);
    assert_eq!(rig.events(), [""; 0]);
}

#[test]
fn our_own_close_of_a_channel_starts_no_recovery() {
    let mut rig = Rig::connected();
    let (mut consumer, publisher) = (rig.consume("q"), rig.publisher());
    consumer.close(&mut rig.client);
    rig.client.close_publisher(publisher);
    rig.pass(secs(30));
    assert_eq!(
        (rig.client.channel_count(), rig.broker.open_channels()),
        (0, 0)
    );
    assert_eq!(rig.events(), [""; 0]);
}

#[test]
fn after_crossing_closes_the_id_is_reused_only_once_the_handshake_is_over() {
    let mut rig = Rig::connected();
    let publisher = rig.publisher();
    rig.take_over();
    rig.client.close_publisher(publisher);
    assert_eq!(rig.sent(), ["1 channel.close"]);
    rig.feed(channel_close(404, BasicPublish::IDS));
    rig.client.publisher(None);
    assert_eq!(rig.sent(), ["1 channel.close-ok", "2 channel.open"]);
    rig.feed(method(1, ChannelCloseOk {}));
    rig.client.publisher(None);
    assert_eq!(rig.sent(), ["1 channel.open"]);
    assert_eq!(rig.events(), [""; 0]);
}

#[test]
fn the_death_of_a_replaced_channel_leaves_its_successor_alone() {
    let mut rig = Rig::connected();
    rig.take_over();
    let mut limits = PublishLimits::default();
    limits.gate = secs(60);
    let publisher = rig.client.publisher(Some(limits));
    let confirm = rig.enqueue(publisher, to_q("safe"));
    rig.feed(method(1, ChannelOpenOk {}));
    rig.pass(secs(11));
    rig.feed(method(2, ChannelOpenOk {}));
    rig.feed(method(2, ConfirmSelectOk {}));
    assert_eq!(rig.sent().last().unwrap(), "2 basic.publish");
    rig.events();

    rig.feed(confirm_through(1));
    rig.feed(channel_close(404, BasicPublish::IDS));
    rig.feed(method(1, ChannelCloseOk {}));
    assert_eq!(rig.sent(), ["1 channel.close-ok"]);
    let confirm = rig.start(confirm);
    let ack = BasicAck {
        delivery_tag: 1,
        multiple: false,
    };
    rig.feed(method(2, ack));
    assert_eq!(
        rig.timed(confirm),
        (Ok(Confirmed::default()), Duration::ZERO)
    );
    assert_eq!(rig.events(), [""; 0]);
}

#[test]
fn ten_thousand_exceptions_in_a_row_leak_nothing() {
    let mut rig = Rig::with(|config| config.channel_max = 2);
    let publisher = rig.publisher();
    let mut fail = |count| {
        for _ in 0..count {
            let outcomes = rig.pipeline(publisher, [Message::to("missing", "", "")]);
            assert!(matches!(reason(&outcomes[0]), Reason::Refused(_)));
            rig.finish(ops::inspect_queue("missing")).unwrap_err();
        }
    };
    // The log of recent events fills up first.
    fail(1_000);
    let growth = allocation_counter::measure(|| fail(10_000)).bytes_current;
    assert!(growth < 4096, "{growth}");
    assert_eq!(
        (rig.client.channel_count(), rig.broker.open_channels()),
        (1, 1)
    );
    assert_eq!(rig.dials.len(), 1);
}
