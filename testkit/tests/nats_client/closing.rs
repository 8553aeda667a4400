//! Closing and draining.

use crate::rig::*;

#[test]
fn a_close_delivers_the_publishes_and_wakes_everyone() {
    let mut rig = Rig::connected();
    let mut sub = rig.subscribe("a");
    let request = rig.start(Request::new("a", "held"));
    rig.client.publish("b", "last").unwrap();
    assert_eq!(rig.finish(Close), Ok(()));
    assert!(rig.exited && rig.client.poll_timeout().is_none());
    assert_eq!(rig.published(), ["held", "last"]);
    assert_eq!(rig.finish(request).unwrap_err(), Error::Closed);
    assert_eq!(
        [rig.next(&mut sub), rig.next(&mut sub)],
        [Some(Ok("held".into())), None]
    );
    assert_eq!(rig.client.publish("a", ""), Err(Error::Closed));
    assert_eq!(rig.finish(Flush::new()), Err(Error::Closed));
    assert_eq!(rig.events(), ["closed"]);
}

#[test]
fn a_close_in_an_outage_waits_for_a_connection_only_if_it_has_something_to_send() {
    let mut rig = Rig::connected();
    rig.cut(Net::Down);
    let start = rig.now;
    assert_eq!((rig.finish(Close), rig.now), (Ok(()), start));

    let mut rig = Rig::with(|config| config.outbox_count = 1);
    rig.cut(Net::Down);
    rig.client.publish("a", "kept").unwrap();
    let waiting = rig.start(Publish::new(Message::new("a", "never")));
    let close = rig.start(Close);
    assert_eq!(rig.finish(waiting), Err(Error::Closed));
    rig.net = Net::Broker;
    assert_eq!(rig.finish(close), Ok(()));
    assert_eq!(rig.published(), ["kept"]);
}

#[cfg(feature = "jetstream")]
#[test]
fn a_close_in_an_outage_reports_the_acks_that_it_drops() {
    use jetstream::{AckToken, Settlement};
    let token = AckToken::from_subject("$JS.ACK.stream.consumer.1.1.1.1.0").unwrap();
    // A publish keeps the close waiting, so that the gate drops the acks instead.
    for publishes in [0, 1] {
        let mut rig = Rig::with(|config| config.gate = secs(2));
        rig.cut(Net::Down);
        for settlement in [Settlement::Ack, Settlement::Term("")] {
            token.settle(&mut rig.client, settlement).unwrap();
        }
        (0..publishes).for_each(|_| rig.client.publish("a", "").unwrap());
        let error = rig.finish(Close).unwrap_err().to_string();
        assert_eq!(error.contains("2 acks"), publishes == 0, "{error}");
        assert_eq!(rig.client.stats().drops, 2);
        rig.assert_event("(acks unsent: 2)");
    }
}

#[test]
fn a_close_on_a_dead_link_ends_at_its_deadline_with_the_counts() {
    let mut rig = Rig::connected();
    rig.net = Net::Stuck;
    rig.client.publish("a", vec![0; 500_000]).unwrap();
    rig.client.publish("a", "behind it").unwrap();
    let start = rig.now;
    assert_eq!(lost(rig.finish(Close)), (1, 0, 1));
    assert_eq!(rig.now - start, secs(10));
    rig.assert_event("closed with failed publishes (1 in doubt, 0 denied, 1 unsent)");
}

#[test]
fn an_abort_fails_everything_at_once() {
    let mut rig = Rig::scripted(|_| {});
    let mut sub = rig.subscribe("a");
    rig.client.publish("a", "").unwrap();
    let flush = rig.start(Flush::new());
    rig.client.abort();
    assert_eq!(lost(rig.finish(flush)), (1, 0, 0));
    assert_eq!(rig.next(&mut sub), Some(Err(Error::Closed)));
    rig.run();
    assert!(rig.exited);
}

#[test]
fn a_drained_subscription_gets_everything_up_to_its_own_pong() {
    let mut rig = Rig::scripted(|_| {});
    let mut sub = rig.subscribe("a");
    rig.client.drain_subscription(&sub);
    assert!(rig.sent().ends_with("UNSUB 1\r\nPING\r\n"));
    rig.feed("MSG a 1 1\r\n1\r\nPONG\r\nMSG a 1 1\r\n2\r\nPONG\r\nMSG a 1 1\r\n3\r\n");
    assert_eq!(rig.bodies(&mut sub), ["1", "2"]);
    assert_eq!(rig.next(&mut sub), None);
}

#[test]
fn a_drain_on_a_dead_link_says_what_cut_it_short() {
    for (timeout, error) in [
        (secs(30), Error::Link(Cause::Silent(secs(14)))),
        (secs(2), Error::DrainTimeout(secs(2))),
    ] {
        let mut rig = Rig::scripted(|config| config.drain_timeout = timeout);
        let (mut alone, mut with_client) = (rig.subscribe("a"), rig.subscribe("b"));
        rig.client.drain_subscription(&alone);
        let start = rig.now;
        assert_eq!(rig.finish(Drain), Err(error.clone()));
        assert!(rig.now - start <= timeout);
        for sub in [&mut alone, &mut with_client] {
            assert_eq!(
                [rig.next(sub), rig.next(sub)],
                [Some(Err(error.clone())), None]
            );
        }
    }
}

#[test]
fn a_drain_on_a_quiet_link_takes_no_time() {
    let mut rig = Rig::connected();
    let _sub = rig.subscribe("a");
    let start = rig.now;
    assert_eq!((rig.finish(Drain), rig.now), (Ok(()), start));
}

#[test]
fn a_slow_reader_can_publish_and_make_requests_until_it_is_done() {
    let mut rig = Rig::connected();
    let mut jobs = rig.subscribe("jobs");
    for _ in 0..8 {
        rig.inject("jobs", "job");
    }
    let drain = rig.start(Drain);
    assert_eq!(rig.inject("jobs", "too late"), 0);
    assert!(matches!(rig.client.subscribe("new"), Err(Error::Closed)));
    while rig.next(&mut jobs).is_some() {
        rig.pass(secs(2));
        assert_eq!(
            rig.finish(Request::new("x", "")).unwrap_err(),
            Error::NoResponders
        );
        rig.client.publish("done", "").unwrap();
    }
    assert_eq!(rig.finish(drain), Ok(()));
    assert_eq!(rig.client.tally().received, 8);
}

#[test]
fn a_drain_does_not_wait_for_a_reader_that_is_absent() {
    let mut rig = Rig::connected();
    let mut sub = rig.subscribe("a");
    rig.inject("a", "kept");
    let start = rig.now;
    assert_eq!(rig.finish(Drain), Ok(()));
    assert_eq!(rig.now - start, secs(3));
    assert_eq!(rig.bodies(&mut sub), ["kept"]);
}
