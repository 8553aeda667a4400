//! The gate holds publishes while the connection recovers or the broker blocks.

use std::time::Duration;

use crate::rig::*;

#[test]
fn a_short_outage_loses_nothing_keeps_the_order_and_marks_possible_duplicates() {
    let mut rig = Rig::connected();
    let publisher = rig.publisher();
    rig.broker.hold_confirms();
    let mut confirms = vec![rig.enqueue(publisher, to_q("a"))];
    rig.run();
    rig.cut(Net::Down);
    rig.broker.release_confirms();
    for body in ["b", "c", "d"] {
        confirms.push(rig.enqueue(publisher, to_q(body)));
        rig.pass(secs(1));
    }
    rig.restore(Net::Broker);
    let doubtful = |confirm: Confirm| rig.finish(confirm).map(|it| it.may_be_duplicate);
    let doubtful: Result<Vec<_>, _> = confirms.into_iter().map(doubtful).collect();
    assert_eq!(doubtful.unwrap(), [true, false, false, false]);
    assert_eq!(rig.stored(), ["a", "a", "b", "c", "d"]);
    rig.assert_event("with 1 publishes unconfirmed");
}

#[test]
fn expiry_names_the_wait_and_the_last_cause_and_hands_the_message_back() {
    let mut rig = Rig::connected();
    let publisher = rig.publisher();
    rig.cut(Net::Down);
    rig.pass(secs(7));
    let (outcome, waited) = rig.timed(ops::publish(publisher, to_q("mine")));
    let error = outcome.unwrap_err();
    assert_eq!(waited, secs(10));
    assert_eq!(
        error.to_string(),
        "not sent: recovery did not finish within 10s: refused"
    );

    rig.restore(Net::Broker);
    assert_eq!(rig.stored(), [""; 0]);
    rig.finish(ops::publish(publisher, error.into_message().unwrap()))
        .unwrap();
    assert_eq!(rig.stored(), ["mine"]);
}

#[test]
fn a_publish_in_flight_waits_from_the_loss_and_then_may_have_been_sent() {
    let mut rig = Rig::connected();
    let publisher = rig.publisher();
    rig.broker.hold_confirms();
    let confirm = rig.enqueue(publisher, to_q("doubtful"));
    rig.pass(secs(30));
    rig.cut(Net::Down);
    let (outcome, waited) = rig.timed(confirm);
    assert!(matches!(
        reason(&outcome),
        Reason::Unknown(Halt::Gate { .. })
    ));
    assert_eq!(waited, secs(10));
}

#[test]
fn each_publisher_has_its_own_wait() {
    let mut rig = Rig::connected();
    let hasty = rig.publisher_with(|it| it.gate = secs(1));
    let patient = rig.publisher_with(|it| it.gate = secs(30));
    rig.cut(Net::Down);
    let confirm = rig.enqueue(patient, to_q("patient"));
    assert_eq!(rig.timed(ops::publish(hasty, to_q("hasty"))).1, secs(1));
    rig.pass(secs(25));
    rig.restore(Net::Broker);
    rig.finish(confirm).unwrap();
    assert_eq!(rig.stored(), ["patient"]);
}

#[test]
fn a_wait_of_zero_fails_at_once_and_nothing_speaks_of_waiting() {
    let mut rig = Rig::with(|config| config.publish.gate = Duration::ZERO);
    let publisher = rig.publisher_with(|it| it.gate = Duration::ZERO);
    rig.broker.hold_confirms();
    let in_flight = rig.enqueue(publisher, to_q("sent"));
    rig.run();
    rig.cut(Net::Down);
    let (outcome, waited) = rig.timed(in_flight);
    assert!(matches!(reason(&outcome), Reason::Unknown(Halt::Unusable(_))) && waited.is_zero());
    let refused = rig.client.publish(publisher, &to_q("new")).done().unwrap();
    let refusal = refused.unwrap_err().to_string();
    assert_eq!(refusal, "not sent: the connection is not usable: refused");
    assert_eq!(rig.count_events("wait"), 0);
}

#[test]
fn repeated_drops_neither_restart_nor_shorten_the_wait() {
    let mut rig = Rig::with(|config| config.reconnect.backoff.max = 100 * MILLI);
    let publisher = rig.publisher();
    rig.broker.hold_confirms();
    rig.cut(Net::Down);
    let start = rig.now;
    let mut confirm = rig.enqueue(publisher, to_q("flapping"));
    for _ in 0..5 {
        rig.pass(secs(1));
        rig.restore(Net::Broker);
        rig.cut(Net::Down);
        confirm = rig.start(confirm);
    }
    assert!(matches!(
        reason(&rig.finish(confirm)),
        Reason::Unknown(Halt::Gate { .. })
    ));
    assert_eq!((rig.now - start, rig.stored().len()), (secs(10), 5));
}

#[test]
fn the_gate_stays_shut_until_the_topology_and_the_channel_are_back() {
    for step in [QueueDeclare::IDS, ConfirmSelect::IDS] {
        let mut rig = Rig::connected();
        rig.finish(ops::declare(Queue::durable("q"))).unwrap();
        let publisher = rig.publisher_with(|it| it.gate = secs(2));
        rig.broker.leave_unanswered(step);
        rig.cut(Net::Broker);
        let (outcome, waited) = rig.timed(ops::publish(publisher, to_q("early")));
        assert!(matches!(
            reason(&outcome),
            Reason::NotSent(Halt::Gate { .. })
        ));
        assert_eq!((waited, rig.dials.len()), (secs(2), 2));
    }
}

#[test]
fn the_wait_also_covers_a_replacement_channel_that_the_broker_is_slow_to_set_up() {
    let mut rig = Rig::connected();
    let publisher = rig.publisher_with(|it| it.gate = secs(2));
    rig.broker.leave_unanswered(ConfirmSelect::IDS);
    rig.close_channels();
    rig.pass(secs(1));
    let (outcome, waited) = rig.timed(ops::publish(publisher, to_q("early")));
    assert!(matches!(
        reason(&outcome),
        Reason::NotSent(Halt::Gate { .. })
    ));
    assert_eq!(waited, secs(2));
}

#[test]
fn a_setup_that_times_out_does_not_restart_the_wait() {
    let mut rig = Rig::connected();
    rig.take_over();
    let mut limits = PublishLimits::default();
    limits.gate = secs(12);
    let publisher = rig.client.publisher(Some(limits));
    let (outcome, waited) = rig.timed(ops::publish(publisher, to_q("early")));
    assert!(matches!(
        reason(&outcome),
        Reason::NotSent(Halt::Gate { .. })
    ));
    assert_eq!(waited, secs(12));
}

#[test]
fn a_publish_cancelled_at_the_gate_is_never_sent_but_a_dropped_confirm_cancels_nothing() {
    let mut rig = Rig::connected();
    let publisher = rig.publisher_with(|it| it.max_count = 2);
    rig.cut(Net::Down);
    rig.enqueue(publisher, to_q("dropped"))
        .cancel(&mut rig.client);
    let mut queued = rig.start(ops::publish(publisher, to_q("queued")));
    let mut outside = rig.start(ops::publish(publisher, to_q("without room")));
    queued.cancel(&mut rig.client);
    outside.cancel(&mut rig.client);
    rig.restore(Net::Broker);
    assert_eq!(rig.finish(ops::flush(publisher)), Ok(()));
    assert_eq!(rig.stored(), ["dropped"]);
}

#[test]
fn a_publish_that_waits_for_room_is_woken_by_a_confirm() {
    let mut rig = Rig::connected();
    let publisher = rig.publisher_with(|it| it.max_count = 1);
    let _first = rig.enqueue(publisher, to_q("a"));
    let (outcome, waited) = rig.timed(ops::publish(publisher, to_q("b")));
    assert!(outcome.is_ok() && waited.is_zero());
    assert_eq!(rig.stored(), ["a", "b"]);
}

#[test]
fn a_blocking_broker_shuts_the_gate_and_is_no_dead_link() {
    let mut rig = Rig::connected();
    let publisher = rig.publisher_with(|it| it.max_count = 2);
    rig.broker.block();
    let held = rig.enqueue(publisher, to_q("held"));
    rig.run();
    rig.assert_event("blocked by the broker");
    // One waits in the window, and the next finds it full.
    for body in ["queued", "without room"] {
        let (outcome, waited) = rig.timed(ops::publish(publisher, to_q(body)));
        let halt = Halt::Gate {
            waited,
            cause: Cause::Blocked("low on memory".into()),
        };
        assert_eq!(
            (reason(&outcome), waited),
            (&Reason::NotSent(halt), secs(10))
        );
    }
    rig.pass(secs(20));
    let late = rig.start(ops::publish(publisher, to_q("late")));
    rig.broker.unblock();
    assert!(rig.finish(held).is_ok() && rig.finish(late).is_ok());
    assert_eq!(rig.stored(), ["held", "late"]);
    assert_eq!(rig.dials.len(), 1);
}

#[test]
fn a_new_connection_is_not_blocked_by_the_old_ones_alarm() {
    let mut rig = Rig::connected();
    let publisher = rig.publisher();
    rig.broker.block();
    let confirm = rig.enqueue(publisher, to_q("held"));
    rig.run();
    assert!(rig.client.is_blocked());
    rig.cut(Net::Down);
    rig.broker.unblock();
    rig.restore(Net::Broker);
    assert!(rig.finish(confirm).is_ok() && !rig.client.is_blocked());
}

#[test]
fn a_confirm_that_never_comes_is_unknown_after_a_minute() {
    let mut rig = Rig::connected();
    let publisher = rig.publisher();
    rig.broker.hold_confirms();
    let (outcome, waited) = rig.timed(ops::publish(publisher, to_q("slow")));
    assert_eq!(reason(&outcome), &Reason::Unknown(Halt::Timeout(secs(60))));
    assert_eq!(waited, secs(60));
    rig.broker.nack_next(1);
    let next = rig.enqueue(publisher, to_q("next"));
    rig.broker.release_confirms();
    assert_eq!(reason(&rig.finish(next)), &Reason::Nacked);
}
