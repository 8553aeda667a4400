//! Requests, with one reply or many.

use crate::rig::*;

/// The only message that `service` has.
fn asked(rig: &mut Rig, service: &mut Subscription) -> Received {
    let [request] = rig.take(service).try_into().unwrap();
    request
}

#[test]
fn replies_reach_their_own_requests_under_the_inbox_prefix() {
    let mut rig = Rig::with(|config| config.inbox_prefix = "mine.box".into());
    let mut service = rig.subscribe("echo");
    let requests = ["1", "2"].map(|body| rig.start(Request::new("echo", body)));
    for request in rig.take(&mut service).iter().rev() {
        assert!(request.reply().unwrap().starts_with(b"mine.box."));
        rig.finish(Publish::reply(request, request.body())).unwrap();
    }
    assert_eq!(
        requests.map(|it| text(&rig.finish(it).unwrap())),
        ["1", "2"]
    );
    assert_ne!(rig.client.new_inbox(), rig.client.new_inbox());
}

#[test]
fn a_request_that_nobody_serves_fails_at_once() {
    let mut rig = Rig::connected();
    let start = rig.now;
    assert_eq!(
        rig.finish(Request::new("void", "")).unwrap_err(),
        Error::NoResponders
    );
    let mut replies = rig.finish(RequestMany::new("void", "")).unwrap();
    assert_eq!(rig.next(&mut replies), Some(Err(Error::NoResponders)));
    assert_eq!((rig.next(&mut replies), rig.now), (None, start));
}

#[test]
fn a_sent_request_lives_across_a_reconnect_and_is_not_sent_again() {
    let mut rig = Rig::connected();
    let mut service = rig.subscribe("slow");
    let request = rig.start(Request::new("slow", "question"));
    let question = asked(&mut rig, &mut service);
    rig.cut(Net::Broker);
    rig.client.reply(&question, "answer").unwrap();
    assert_eq!(text(&rig.finish(request).unwrap()), "answer");
    assert_eq!(rig.published(), ["question", "answer"]);
    assert_eq!(rig.finish(Flush::new()), Ok(()));
}

#[test]
fn an_unsent_request_waits_past_the_gate_but_not_past_its_deadline() {
    let mut rig = Rig::connected();
    rig.cut(Net::Down);
    let patient = rig.start(Request::new("a", "patient").timeout(secs(60)));
    rig.start(Request::new("a", "cancelled"))
        .cancel(&mut rig.client);
    let (after, sent) = (secs(3), false);
    let expired = rig.finish(Request::new("a", "expired").timeout(after));
    assert_eq!(expired.unwrap_err(), Error::RequestTimeout { after, sent });
    rig.pass(secs(30));
    rig.restore(Net::Broker);
    assert_eq!(rig.finish(patient).unwrap_err(), Error::NoResponders);
    assert_eq!(rig.published(), ["patient"]);
}

#[test]
fn an_expired_request_is_not_sent_by_a_driver_that_writes_before_it_runs_timers() {
    let mut rig = Rig::scripted(|_| {});
    let mut request = Request::new("a", "").timeout(secs(1));
    assert!(request.advance(&mut rig.client).done().is_none());
    rig.client.handle_timeout(rig.now);
    rig.now += secs(1);
    let outbound = &mut rig.wire.as_mut().unwrap().outbound;
    rig.client.poll_transmit(rig.now, outbound);
    assert!(!rig.sent().contains("PUB"));
}

#[test]
fn the_deadline_covers_the_wait_for_room() {
    let mut rig = Rig::with(|config| (config.outbox_count, config.gate) = (1, secs(4)));
    rig.cut(Net::Down);
    rig.client.publish("a", "fills the outbox").unwrap();
    let start = rig.now;
    for (timeout, total) in [(1, 1), (10, 11)] {
        let (after, sent) = (secs(timeout), false);
        let result = rig.finish(Request::new("a", "").timeout(after));
        assert_eq!(result.unwrap_err(), Error::RequestTimeout { after, sent });
        assert_eq!(rig.now - start, secs(total));
    }
}

#[test]
fn unanswered_and_dropped_requests_leave_nothing_behind() {
    let mut rig = Rig::connected();
    let mut listener = rig.subscribe("a");
    let mut churn = |rig: &mut Rig, count| {
        for _ in 0..count {
            rig.start(Request::new("a", "")).cancel(&mut rig.client);
            let result = rig.finish(Request::new("a", "").timeout(MILLI));
            assert!(matches!(result, Err(Error::RequestTimeout { .. })));
            rig.take(&mut listener);
        }
        // Until its next PONG, the server may still deny them.
        rig.pass(KeepAlive::default().interval);
        format!("{:?}", rig.client).len()
    };
    let size = churn(&mut rig, 10);
    assert!(churn(&mut rig, 2000) < size + 500);
    rig.cut(Net::Down);
    churn(&mut rig, 2000);
    assert_eq!(rig.client.stats().buffered_out, 0);
}

#[test]
fn a_denied_request_fails_at_once_and_no_other_does() {
    let mut rig = Rig::connected();
    let _service = rig.subscribe("*");
    let mut earlier = rig.start(Request::new("secret", "before the rule"));
    rig.finish(Flush::new()).unwrap();
    rig.broker.deny_publish("secret");

    rig.client.publish("secret", "").unwrap();
    let mut flush = Flush::new();
    assert!(flush.advance(&mut rig.client).done().is_none());
    let mut allowed = Request::new("open", "");
    assert!(allowed.advance(&mut rig.client).done().is_none());
    let start = rig.now;
    let error = rig.finish(Request::new("secret", "")).unwrap_err();

    assert!(error.to_string().contains("Publish to \"secret\""));
    assert_eq!((lost(rig.finish(flush)), rig.now), ((0, 1, 0), start));
    assert!(allowed.advance(&mut rig.client).done().is_none());
    assert!(earlier.advance(&mut rig.client).done().is_none());
}

#[test]
fn a_denied_inbox_fails_each_request_at_once() {
    let mut rig = Rig::connected();
    rig.broker.deny_subscribe("_INBOX.>");
    for _ in 0..2 {
        let error = rig.finish(Request::new("a", "")).unwrap_err();
        assert!(
            error.to_string().contains("Subscription to \"_INBOX."),
            "{error}"
        );
    }
}

#[test]
fn an_oversize_reply_fails_its_request() {
    let mut rig = Rig::with(|config| config.inbound.max_message = 4);
    let mut service = rig.subscribe("a");
    let request = rig.start(Request::new("a", ""));
    let question = asked(&mut rig, &mut service);
    rig.client.reply(&question, "too long").unwrap();
    assert!(matches!(
        rig.finish(request),
        Err(Error::TooLarge { size: 8, .. })
    ));
}

#[test]
fn many_replies_end_at_a_count_a_stall_or_the_deadline() {
    let many = || RequestMany::new("a", "");
    for (request, count, time) in [
        (many().max_replies(2), 2, secs(2)),
        (many().stall(MILLI * 1500), 3, MILLI * 3500),
        (many().timeout(secs(7)), 3, secs(7)),
    ] {
        let mut rig = Rig::connected();
        let mut service = rig.subscribe("a");
        let (start, mut replies) = (rig.now, rig.finish(request).unwrap());
        let question = asked(&mut rig, &mut service);
        for pause in [0, 1, 1] {
            rig.pass(secs(pause));
            rig.client.reply(&question, "here").unwrap();
        }
        let bodies = std::iter::from_fn(|| rig.next(&mut replies));
        assert_eq!(bodies.map(Result::unwrap).count(), count);
        assert_eq!(rig.now - start, time);
    }
}

#[test]
fn the_denial_of_a_cancelled_request_is_not_charged_to_a_publish() {
    let mut rig = Rig::scripted(|_| {});
    let mut request = rig.start(Request::new("secret", ""));
    rig.client.publish("open", "").unwrap();
    rig.sent();
    request.cancel(&mut rig.client);
    rig.feed("PONG\r\n-ERR 'Permissions Violation for Publish to \"secret\"'\r\n");
    assert!(rig.client.tally().losses.is_empty());
}

#[test]
fn the_denial_of_a_publish_is_not_charged_to_a_request_that_was_never_sent() {
    let mut rig = Rig::scripted(|_| {});
    let _expired = rig.start(Request::new("secret", "").timeout(std::time::Duration::ZERO));
    let _later = rig.start(Request::new("open", ""));
    rig.client.publish("secret", "").unwrap();
    assert!(!rig.sent().contains("PUB secret _INBOX"));
    rig.feed("PONG\r\n-ERR 'Permissions Violation for Publish to \"secret\"'\r\n");
    assert_eq!(rig.client.tally().losses.denied, 1);
}
