//! Subscriptions, their limits and their restoring.

use crate::rig::*;

#[test]
fn a_message_has_its_subject_reply_headers_and_body() {
    let mut rig = Rig::connected();
    let mut sub = rig.subscribe("a.*");
    let headers = Headers::new().with("K", "v").unwrap();
    let message = Message::new("a.b", "body")
        .reply_to("back")
        .headers(&headers);
    rig.client.publish_message(&message).unwrap();
    rig.client.publish("a.c", "").unwrap();
    let [full, bare] = rig.take(&mut sub).try_into().unwrap();
    assert_eq!(
        (&*full.subject(), full.reply()),
        ("a.b", Some(&b"back"[..]))
    );
    assert_eq!(full.headers().unwrap().get("K"), Some(&b"v"[..]));
    assert_eq!(full.body_bytes(), "body");
    assert!(bare.headers().unwrap().is_empty() && bare.body().is_empty());
    assert_eq!(rig.client.reply(&bare, ""), Err(Error::NoReplySubject));
    assert!(size_of::<Received>() <= 40);
}

#[test]
fn another_publishers_junk_spoils_only_its_own_headers() {
    let mut rig = Rig::scripted(|_| {});
    let mut sub = rig.subscribe(">");
    rig.feed(b"HMSG caf\xe9 1 4 6\r\njunkhi\r\nMSG a 1 2\r\nok\r\n");
    let [junk, fine] = rig.take(&mut sub).try_into().unwrap();
    assert_eq!(junk.headers(), Err(HeaderError::BadVersion));
    assert_eq!(junk.subject_bytes(), b"caf\xe9");
    assert_eq!([text(&junk), text(&fine)], ["hi", "ok"]);
}

#[test]
fn a_bad_subscription_is_refused_before_anything_is_sent() {
    let mut rig = Rig::scripted(|_| {});
    for to in [
        "a b".into(),
        "a.>.b".into(),
        Subscribe::new("a").queue("q\r\n"),
    ] {
        assert!(matches!(rig.client.subscribe(to), Err(Error::Invalid(_))));
    }
    assert_eq!(rig.sent(), "");
}

#[test]
fn receiving_does_not_ask_for_the_driver_and_takes_a_batch() {
    let mut rig = Rig::scripted(|_| {});
    let mut sub = rig.subscribe("a");
    rig.feed("MSG a 1 0\r\n\r\n".repeat(100));
    assert!(matches!(sub.next(&mut rig.client), Step::Done(Some(Ok(_)))));
    assert_eq!(std::iter::from_fn(|| sub.next_buffered()).count(), 98);
    assert!(rig.client.stats().buffered_in > 0);
    assert!(matches!(sub.next(&mut rig.client), Step::Done(Some(Ok(_)))));
    assert_eq!(rig.client.stats().buffered_in, 0);
    assert!(!rig.client.needs_driver());
}

#[test]
fn a_burst_of_a_million_reaches_a_reader_that_keeps_up() {
    let mut rig = Rig::scripted(|_| {});
    let mut sub = rig.subscribe("a");
    let read = "MSG a 1 16\r\n0123456789abcdef\r\n".repeat(10_000);
    for _ in 0..100 {
        rig.feed(&read);
        assert_eq!(rig.take(&mut sub).len(), 10_000);
    }
}

#[test]
fn a_full_subscription_counts_its_gap_and_leaves_the_others_alone() {
    let mut rig = Rig::scripted(|_| {});
    let (mut slow, mut fast) = (rig.subscribe("a"), rig.subscribe("a"));
    let body = "x".repeat(1 << 20);
    for _ in 0..100 {
        for sid in [1, 2] {
            rig.feed(format!("MSG a {sid} {}\r\n{body}\r\n", body.len()));
        }
        assert_eq!(rig.take(&mut fast).len(), 1);
        assert!(rig.client.stats().buffered_in <= 64 << 20);
    }
    for _ in 0..63 {
        assert!(rig.next(&mut slow).unwrap().is_ok());
    }
    rig.feed("MSG a 1 5\r\nafter\r\n");
    assert_eq!(rig.next(&mut slow), Some(Err(Error::Dropped(37))));
    assert_eq!(rig.bodies(&mut slow), ["after"]);
    let stats = rig.client.stats();
    assert_eq!((stats.drops, stats.buffered_in), (37, 0));
    assert_eq!(
        rig.events(),
        ["the subscription to \"a\" is full and drops messages"]
    );
}

#[test]
fn gaps_and_messages_add_up_for_a_reader_that_lags() {
    let mut rig = Rig::connected();
    let mut sub = rig.subscribe(Subscribe::new("a").buffer_bytes(10_000).max_messages(5000));
    let (mut sent, mut expected, mut gaps) = (0, 0, 0);
    loop {
        for _ in 0..3 {
            rig.inject("a", &sent.to_string());
            sent += 1;
        }
        rig.run();
        assert!(rig.client.stats().buffered_in < 10_500);
        match rig.next(&mut sub) {
            Some(Ok(body)) => assert_eq!(body, expected.to_string()),
            Some(Err(Error::Dropped(count))) => (expected, gaps) = (expected + count - 1, gaps + 1),
            other => break assert_eq!(other, None),
        }
        expected += 1;
    }
    assert!(expected == 5000 && gaps > 1);
}

#[test]
fn closing_a_subscription_frees_what_it_held() {
    let mut rig = Rig::scripted(|_| {});
    let mut sub = rig.subscribe("a");
    rig.feed("MSG a 1 0\r\n\r\n".repeat(100));
    rig.next(&mut sub);
    sub.close(&mut rig.client);
    rig.feed("MSG a 1 0\r\n\r\n");
    assert_eq!(rig.client.stats().buffered_in, 0);
    assert_eq!(rig.next(&mut sub), None);
}

#[test]
fn pausing_drops_nothing_and_keeps_the_link_alive() {
    let mut rig =
        Rig::scripted(|it| (it.overflow, it.subscription_bytes) = (Overflow::PauseReads, 500));
    let mut sub = rig.subscribe("a");
    rig.feed("PONG\r\n".to_owned() + &"MSG a 1 0\r\n\r\n".repeat(50));
    assert!(!rig.client.wants_read());
    rig.sent();
    rig.pass(secs(64));
    assert_eq!(rig.sent(), "PING\r\n".repeat(12));
    assert_eq!(rig.take(&mut sub).len(), 50);
    assert!(rig.client.wants_read() && rig.client.needs_driver());
    rig.pass(secs(13));
    assert!(rig.client.is_connected());
    rig.pass(secs(1));
    assert!(!rig.client.is_connected());
}

#[test]
fn a_restored_subscription_asks_for_what_remains_of_its_count() {
    let mut rig = Rig::scripted(|_| {});
    let mut five = rig.subscribe(Subscribe::new("a").queue("q").max_messages(5));
    let _done = rig.subscribe(Subscribe::new("b").max_messages(1));
    rig.feed("MSG a 1 0\r\n\r\nMSG a 1 0\r\n\r\nMSG b 2 0\r\n\r\n");
    rig.sent();
    rig.cut(Net::Script);
    rig.client.publish("a", "").unwrap();
    rig.greet(INFO);
    assert_eq!(
        rig.sent(),
        "SUB a q 1\r\nUNSUB 1 3\r\nPING\r\nPUB a 0\r\n\r\n"
    );
    rig.assert_event("reconnected to one:4222 (subscriptions restored: 1, publishes kept: 1)");

    rig.client.unsubscribe_after(&five, 4);
    assert_eq!(rig.sent(), "UNSUB 1 2\r\n");
    rig.feed("MSG a 1 0\r\n\r\n".repeat(3));
    assert_eq!(rig.take(&mut five).len(), 4);
    assert_eq!(rig.next(&mut five), None);
}

#[test]
fn a_count_too_large_for_a_server_is_kept_by_the_client() {
    let mut rig = Rig::scripted(|_| {});
    let _sub = rig.subscribe(Subscribe::new("a").max_messages(1_000_000_000));
    let mut none = rig.subscribe(Subscribe::new("b").max_messages(0));
    assert_eq!(rig.next(&mut none), None);
    assert_eq!(rig.sent(), "SUB a 1\r\nPING\r\n");
    rig.feed("MSG a 1 0\r\n\r\n");
    rig.cut(Net::Script);
    rig.greet(INFO);
    assert_eq!(rig.sent(), "SUB a 1\r\nUNSUB 1 999999999\r\nPING\r\n");
}

#[test]
fn a_denied_subscription_ends_with_the_reason_and_no_other_does() {
    let mut rig = Rig::connected();
    let (mut open, mut revoked) = (rig.subscribe("open"), rig.subscribe("revoked"));
    rig.broker.deny_subscribe("secret");
    rig.broker.deny_subscribe("revoked");
    let mut secret = rig.subscribe("secret");
    for (sub, name) in [(&mut secret, "secret"), (&mut revoked, "revoked")] {
        let error = rig.next(sub).unwrap().unwrap_err().to_string();
        assert!(error.contains(&format!("Violation for Subscription to \"{name}\"")));
        assert_eq!(rig.next(sub), None);
    }
    rig.cut(Net::Broker);
    assert_eq!(rig.broker.subscriptions().count(), 1);
    rig.inject("open", "still");
    assert_eq!(rig.bodies(&mut open), ["still"]);
}

#[test]
fn a_refusal_that_names_no_subscription_reaches_the_right_one() {
    let mut rig = Rig::scripted(|_| {});
    let [mut a, mut b, mut c] = ["a", "b", "c"].map(|it| rig.client.subscribe(it).unwrap());
    rig.feed("PONG\r\n-ERR 'maximum subscriptions exceeded'\r\nPONG\r\nPONG\r\n");
    assert!(matches!(rig.next(&mut b), Some(Err(Error::Refused(_)))));
    assert!(a.next(&mut rig.client).done().is_none() && c.next(&mut rig.client).done().is_none());
}

#[test]
fn without_echo_a_client_gets_only_the_messages_of_others() {
    let mut rig = Rig::with(|config| config.echo = false);
    let mut sub = rig.subscribe("a");
    rig.client.publish("a", "own").unwrap();
    rig.inject("a", "other");
    assert_eq!(rig.bodies(&mut sub), ["other"]);
}

#[test]
fn a_hundred_thousand_subscriptions_are_made_restored_served_and_drained() {
    const COUNT: usize = 100_000;
    let mut rig = Rig::scripted(|_| {});
    let subscribe = |n| rig.client.subscribe(&format!("s.{n}")).unwrap();
    let mut subs: Vec<_> = (0..COUNT).map(subscribe).collect();
    rig.sent();
    rig.cut(Net::Script);
    rig.greet(INFO);
    assert_eq!(rig.sent().matches("SUB ").count(), COUNT);
    let input: String = (1..=COUNT)
        .map(|sid| format!("PONG\r\nMSG s {sid} 0\r\n\r\n"))
        .collect();
    rig.feed(input);
    let drain = rig.start(Drain);
    rig.feed("PONG\r\n".repeat(COUNT));
    for sub in &mut subs {
        assert_eq!(
            [rig.next(sub), rig.next(sub)],
            [Some(Ok(String::new())), None]
        );
    }
    assert_eq!(rig.finish(drain), Ok(()));
}
