//! Closing ends by its deadline, and wakes everybody.

use std::time::Duration;

use crate::rig::*;

#[test]
fn close_waits_for_confirms_and_sends_the_last_acks() {
    let mut rig = Rig::connected();
    let (mut consumer, publisher) = (rig.consume("q"), rig.publisher());
    rig.broker.hold_confirms();
    let confirm = rig.enqueue(publisher, to_q("last"));
    let (_, token) = rig.receive(&mut consumer);
    let close = rig.start(ops::close());
    rig.pass(secs(3));
    rig.client.ack(token).unwrap();
    rig.broker.release_confirms();
    assert_eq!(rig.finish(close), Ok(()));
    assert!(rig.finish(confirm).is_ok() && rig.next(&mut consumer).is_none() && rig.exited);
    assert_eq!((rig.broker.acked("q").len(), rig.dials.len()), (1, 1));
}

#[test]
fn close_during_an_outage_wakes_every_waiter_with_a_clear_error() {
    let mut rig = Rig::with(|config| config.close_timeout = secs(2));
    let mut consumer = rig.consume("q");
    let publisher = rig.publisher_with(|it| it.max_count = 2);
    rig.broker.hold_confirms();
    let mut sent = rig.start(ops::publish(
        publisher,
        Message::to_queue("other", "").allow_unroutable(),
    ));
    rig.cut(Net::Down);
    let mut queued = ops::publish(publisher, to_q("queued"));
    let mut outside = ops::publish(publisher, to_q("without room"));
    let (mut flush, mut declare) = (ops::flush(publisher), ops::declare(Queue::durable("d")));
    let mut consume = ops::consume("q");
    let client = &mut rig.client;
    let waits = [
        sent.advance(client).map(drop),
        queued.advance(client).map(drop),
        outside.advance(client).map(drop),
        flush.advance(client).map(drop),
        declare.advance(client).map(drop),
        consume.advance(client).map(drop),
        consumer.next(client).map(drop),
    ];
    rig.run();
    rig.ready.clear();

    let (closed, waited) = rig.timed(ops::close());
    assert!(matches!(closed, Err(Error::Unpublished(it)) if it.count() == 2) && waited == secs(2));
    for wait in waits {
        assert!(matches!(wait, Step::Wait(token) if rig.ready.contains(&token)));
    }
    assert_eq!(reason(&rig.finish(sent)), &Reason::Unknown(Halt::Closed));
    assert_eq!(reason(&rig.finish(queued)), &Reason::NotSent(Halt::Closed));
    assert_eq!(reason(&rig.finish(outside)), &Reason::NotSent(Halt::Closed));
    assert_eq!(rig.finish(declare), Err(Error::Closed));
    assert_eq!(rig.finish(consume).unwrap_err(), Error::Closed);
    assert!(rig.next(&mut consumer).is_none());
}

#[test]
fn close_ends_by_its_deadline_on_a_dead_link() {
    let mut rig = Rig::connected();
    rig.net = Net::Stuck;
    let (closed, waited) = rig.timed(ops::close());
    assert!(matches!(
        closed,
        Err(Error::Timeout {
            operation: "close",
            ..
        })
    ));
    assert!(waited == secs(10) && rig.exited);
}

#[test]
fn a_dead_link_is_found_while_closing() {
    let mut rig = Rig::with(|config| config.close_timeout = secs(60));
    rig.net = Net::Stuck;
    let (closed, waited) = rig.timed(ops::close());
    assert!(matches!(closed, Err(Error::Link(Cause::Silent(_)))) && waited < secs(20));
}

#[test]
fn close_ends_by_its_deadline_while_the_broker_blocks() {
    let mut rig = Rig::connected();
    let publisher = rig.publisher();
    rig.broker.block();
    rig.enqueue(publisher, to_q("held")).cancel(&mut rig.client);
    let (Err(Error::Unpublished(failures)), waited) = rig.timed(ops::close()) else {
        panic!("the close hid the publish");
    };
    assert_eq!(failures.errors[0].reason(), &Reason::Unknown(Halt::Closed));
    assert_eq!(waited, secs(10));
}

#[test]
fn a_close_that_crosses_the_brokers_is_orderly() {
    let mut rig = Rig::connected();
    rig.broker.close_connections("maintenance");
    rig.client.shut_down();
    assert_eq!(rig.finish(ops::close()), Ok(()));
    assert_eq!(rig.dials.len(), 1);
}

#[test]
fn close_goes_on_as_soon_as_the_last_open_call_is_cancelled() {
    let mut rig = Rig::connected();
    rig.broker.leave_unanswered(QueueDeclare::IDS);
    let mut declare = rig.start(ops::declare(Queue::durable("slow")));
    let close = rig.start(ops::close());
    declare.cancel(&mut rig.client);
    assert!(rig.client.needs_driver());
    assert_eq!(rig.timed(close), (Ok(()), Duration::ZERO));
}
