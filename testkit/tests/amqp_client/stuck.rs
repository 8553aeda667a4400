//! Channels that stay open and no longer get publishes through.

use crate::rig::*;

const REPLACED: &str = "was interrupted";

#[test]
fn a_channel_that_nacks_is_replaced() {
    let mut rig = Rig::connected();
    let publisher = rig.publisher();
    rig.broker.nack_next(1);
    let outcome = rig.finish(ops::publish(publisher, to_q("nacked")));
    assert_eq!(reason(&outcome), &Reason::Nacked);
    let nacking = rig.broker.channels()[0].id;
    rig.pass(secs(1));
    assert_ne!(rig.broker.channels()[0].id, nacking);
    rig.assert_event("nacked");
    rig.finish(ops::publish(publisher, to_q("next"))).unwrap();
    assert_eq!(rig.stored(), ["next"]);
    assert_eq!((rig.broker.channels().len(), rig.dials.len()), (1, 1));
}

#[test]
fn a_channel_that_nacks_is_drained_first_so_that_nothing_is_sent_twice() {
    let mut rig = Rig::connected();
    let publisher = rig.publisher();
    rig.broker.nack_next(1);
    rig.pipeline(publisher, [to_q("nacked")]);
    rig.broker.hold_confirms();
    let early = rig.enqueue(publisher, to_q("early"));
    rig.pass(secs(1));
    let late = rig.enqueue(publisher, to_q("late"));
    assert_eq!(rig.stored(), ["early"]);
    assert_eq!(rig.count_events(REPLACED), 0);
    rig.broker.release_confirms();
    for confirm in [early, late] {
        assert!(!rig.finish(confirm).unwrap().may_be_duplicate);
    }
    assert_eq!(rig.stored(), ["early", "late"]);
    assert_eq!(rig.count_events(REPLACED), 1);
}

#[test]
fn a_queue_that_stays_full_costs_ever_fewer_channels() {
    let mut rig = Rig::connected();
    let publisher = rig.publisher();
    rig.broker.nack_next(usize::MAX);
    let mut replacements_in = |seconds| {
        for _ in 0..seconds {
            rig.pipeline(publisher, [to_q("nacked")]);
            rig.pass(secs(1));
        }
        rig.count_events(REPLACED)
    };
    assert_eq!(replacements_in(33), 7);
    assert_eq!(replacements_in(64), 2);
}

#[test]
fn a_confirm_timeout_replaces_the_channel_and_resends_the_rest() {
    let mut rig = Rig::connected();
    let publisher = rig.publisher();
    rig.broker.hold_confirms();
    let first = rig.enqueue(publisher, to_q("first"));
    rig.pass(secs(5));
    let second = rig.enqueue(publisher, to_q("second"));
    let outcome = rig.finish(first);
    assert_eq!(reason(&outcome), &Reason::Unknown(Halt::Timeout(secs(60))));
    assert_eq!(rig.stored(), ["first", "second", "second"]);
    rig.assert_event("confirming a publish did not finish within 60s");
    rig.broker.release_confirms();
    assert!(rig.finish(second).unwrap().may_be_duplicate);
    assert_eq!(rig.dials.len(), 1);
}

#[test]
fn timeouts_in_a_row_replace_the_channel_once() {
    let mut rig = Rig::connected();
    let publisher = rig.publisher();
    rig.broker.hold_confirms();
    for _ in 0..10 {
        rig.enqueue(publisher, to_q("slow")).cancel(&mut rig.client);
        rig.pass(secs(1));
    }
    rig.pass(secs(70));
    assert_eq!(rig.count_events(REPLACED), 1);
    assert_eq!(rig.stored().len(), 10 + 9);
}

#[test]
fn a_timeout_under_an_alarm_keeps_the_channel() {
    let mut rig = Rig::connected();
    let publisher = rig.publisher();
    rig.broker.block();
    let outcome = rig.finish(ops::publish(publisher, to_q("held")));
    assert_eq!(reason(&outcome), &Reason::Unknown(Halt::Timeout(secs(60))));
    assert_eq!(rig.count_events(REPLACED), 0);
}

#[test]
fn a_connection_that_opens_no_channel_after_a_confirm_timeout_is_replaced() {
    // A real broker goes on sending heartbeats while flow control keeps it from reading.
    let mut rig = Rig::with(|config| config.heartbeat = secs(0));
    let publisher = rig.publisher();
    rig.take_over();
    rig.finish(ops::publish(publisher, to_q("lost")))
        .unwrap_err();
    rig.pass(secs(11));
    assert_eq!(rig.dials.len(), 2);
    rig.finish(ops::publish(publisher, to_q("next"))).unwrap();
}
