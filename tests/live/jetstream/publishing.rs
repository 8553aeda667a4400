//! Acknowledged publishes on one server.

use exuvia_tests::{Direction, Fault, Proxy, wait_until};

use super::*;

#[track_caller]
fn refusal(js: &JetStream, message: Message<'_>) -> ApiError {
    match js.publish(message).wait().unwrap_err().reason() {
        Reason::Refused(error) => error.clone(),
        other => panic!("{other}"),
    }
}

#[test]
fn an_id_is_stored_once_and_conditions_are_checked() {
    let (_server, js) = with_stream();
    let message = || Message::new("s.a", vec![7; 10_000]);
    let first = message()
        .id("one")
        .expect_last_sequence(0)
        .expect_stream("S");
    let first = js.publish(first).wait().unwrap();
    assert_eq!(
        (&*first.stream, first.sequence, first.already_stored),
        ("S", 1, false)
    );
    let again = js.publish(message().id("one")).wait().unwrap();
    assert_eq!((again.sequence, again.already_stored), (1, true));

    assert!(refusal(&js, message().expect_last_sequence(0)).is_conflict());
    assert!(refusal(&js, message().expect_last_subject_sequence(0)).is_conflict());
    assert!(refusal(&js, message().expect_last_id("two")).is_conflict());
    assert_eq!(
        refusal(&js, message().expect_stream("T")).code,
        ErrorCode::WRONG_STREAM
    );
    let second = message()
        .expect_last_subject_sequence(1)
        .expect_last_id("one");
    assert_eq!(js.publish(second).wait().unwrap().sequence, 2);
}

#[test]
fn the_headers_of_a_failed_publish_can_be_read() {
    let (_server, js) = with_stream();
    let message = Message::new("s.a", "")
        .header("Trace", "t1")
        .expect_stream("T");
    let error = js.publish(message).wait().unwrap_err();
    let headers = error.message().unwrap().header_fields();
    assert_eq!(headers.get("Trace").unwrap(), b"t1");
    assert_eq!(headers.get("Nats-Expected-Stream").unwrap(), b"T");
}

#[test]
fn each_bad_publish_fails_alone_and_comes_back_whole() {
    let server = Nats::builder()
        .jetstream()
        .config("no_auth_user: u\nauthorization { users: [{user: u, password: p, permissions: {publish: {deny: s.secret}}}] }")
        .start();
    let client = connect(&server.url());
    let js = client.jetstream();
    js.create_stream(&stream()).wait().unwrap();
    let publisher = js.publisher();
    let message = |subject| {
        Message::new(subject, "body")
            .id(subject)
            .header("Kind", "odd")
    };
    for subject in ["s.a", "nowhere", "s.secret", "elsewhere", "s.b"] {
        publisher.enqueue(message(subject)).wait().unwrap();
    }
    for invalid in [
        message("s.c").id("a\r\nB: c"),
        message("s c"),
        Message::new("s.c", vec![0; 2 << 20]),
    ] {
        let error = publisher.enqueue(invalid).wait().unwrap_err();
        assert!(matches!(error.reason(), Reason::Invalid(_)));
    }
    let failed = publisher.flush().wait().unwrap_err().errors;
    let reasons: Vec<_> = failed.iter().map(PublishError::reason).collect();
    assert!(
        matches!(
            reasons[..],
            [Reason::NoStream, Reason::Denied(_), Reason::NoStream]
        ),
        "{reasons:?}"
    );
    assert_eq!(
        (failed[0].message(), failed[0].may_be_stored()),
        (Some(&message("nowhere")), false)
    );
    assert_eq!((stored(&js), client.close().wait()), (2, Ok(())));
}

#[test]
fn a_close_waits_for_confirms_and_reports_what_no_flush_did() {
    let (server, js) = with_stream();
    let client = connect(&server.url());
    let publisher = client.jetstream().publisher();
    for subject in ["s.a"; 500].into_iter().chain(["nowhere"]) {
        publisher.enqueue(Message::new(subject, "")).wait().unwrap();
    }
    assert_eq!(client.close().wait(), Err(nats::Error::Unconfirmed(1)));
    assert_eq!(
        (stored(&js), publisher.flush().wait().unwrap_err().count()),
        (500, 1)
    );
}

#[test]
fn a_publish_whose_answer_is_lost_is_resent_and_says_what_that_means() {
    let (server, js) = with_stream();
    let proxy = Proxy::start(server.port());
    let publisher = connect(&proxy.nats_url()).jetstream().publisher();
    proxy.inject(Fault::SilenceAfter(Direction::ToClient, 0));
    let messages = [
        Message::new("s.id", "").id("one"),
        Message::new("s.plain", ""),
        Message::new("s.new", "").expect_last_subject_sequence(0),
    ];
    let confirms = messages.map(|message| publisher.enqueue(message).wait().unwrap());
    wait_until("the first copies", || stored(&js) == 3);
    proxy.cut();

    let [with_id, plain, conditional] = confirms.map(Confirm::wait);
    let (with_id, conditional) = (with_id.unwrap(), conditional.unwrap_err());
    assert_eq!((with_id.sequence, with_id.may_be_duplicate), (1, false));
    assert!(plain.unwrap().may_be_duplicate);
    assert!(
        matches!(conditional.reason(), Reason::UnknownConflict(_)) && conditional.may_be_stored()
    );
    assert_eq!(stored(&js), 4);
}

/// Publishes `message` to the empty stream, and loses the answer to its first copy.
fn resend(server: &Nats, js: &JetStream, message: Message<'_>) -> Result<Confirmed, PublishError> {
    let proxy = Proxy::start(server.port());
    let publisher = connect(&proxy.nats_url()).jetstream().publisher();
    proxy.inject(Fault::SilenceAfter(Direction::ToClient, 0));
    let confirm = publisher.enqueue(message).wait().unwrap();
    wait_until("the first copy", || stored(js) == 1);
    proxy.cut();
    confirm.wait()
}

#[test]
fn a_conditional_resend_with_an_id_is_not_refused_for_its_own_first_copy() {
    let (server, js) = with_stream();
    let message = Message::new("s.a", "").id("one");
    // Which of the two it is depends on whether the server checks the id or the condition first.
    match resend(&server, &js, message.expect_last_subject_sequence(0)) {
        Ok(confirmed) => assert_eq!((confirmed.sequence, confirmed.already_stored), (1, true)),
        Err(error) => assert!(
            matches!(error.reason(), Reason::UnknownConflict(_)),
            "{error}"
        ),
    }
    assert_eq!(stored(&js), 1);
}

#[test]
fn a_refused_resend_says_that_its_first_copy_may_be_stored() {
    let (server, js) = with_stream();
    let mut config = stream();
    (config.max_msgs, config.discard) = (Some(1), Discard::New);
    js.update_stream(&config).wait().unwrap();
    let error = resend(&server, &js, Message::new("s.a", "")).unwrap_err();
    assert!(
        error.to_string().starts_with("may have been stored"),
        "{error}"
    );

    let error = js.publish(Message::new("s.a", "")).wait().unwrap_err();
    assert!(error.to_string().starts_with("refused"), "{error}");
}

#[test]
fn a_time_to_live_removes_the_message_or_is_refused_here() {
    let (_server, js) = with_stream();
    let message = Message::new("s.a", "").ttl(millis(1));
    if !is_at_least(2, 11) {
        let error = js.publish(message).wait().unwrap_err();
        assert!(matches!(error.reason(), Reason::Unsupported(_)));
        return assert_eq!(stored(&js), 0);
    }
    assert_eq!(refusal(&js, message.clone()).code, ErrorCode::TTL_DISABLED);
    let mut config = stream();
    config.allow_msg_ttl = true;
    js.update_stream(&config).wait().unwrap();
    js.publish(message).wait().unwrap();
    wait_until("its expiry", || stored(&js) == 0);

    config.max_age = Some(millis(200));
    config.duplicate_window = config.max_age;
    js.update_stream(&config).wait().unwrap();
    let lasting = Message::new("s.a", "lasting").never_expire();
    let sequence = js.publish(lasting).wait().unwrap().sequence;
    js.publish(Message::new("s.a", "")).wait().unwrap();
    wait_until("the later one's expiry", || stored(&js) == 1);
    let left = js.get_message(&config.name, Lookup::Sequence(sequence));
    assert_eq!(left.wait().unwrap().unwrap().body, "lasting");
}

#[test]
fn a_batch_is_stored_whole_or_not_at_all() {
    let (_server, js) = with_stream();
    let batch = |last| {
        js.publish_batch([Message::new("s.a", ""), Message::new("s.b", ""), last])
            .wait()
    };
    let last = Message::new("s.c", "");
    let error = batch(last.clone()).unwrap_err();
    assert_eq!(stored(&js), 0);
    if !is_at_least(2, 12) {
        return assert!(matches!(error.reason(), Reason::Unsupported(_)));
    }
    assert!(matches!(error.reason(), Reason::Refused(_)));
    let mut config = stream();
    config.allow_atomic = true;
    js.update_stream(&config).wait().unwrap();
    let conflict = batch(last.clone().expect_last_subject_sequence(9)).unwrap_err();
    assert!(
        matches!(conflict.reason(), Reason::Refused(it) if it.is_conflict()),
        "{conflict}"
    );
    assert_eq!((batch(last).unwrap().sequence, stored(&js)), (3, 3));
}
