//! Streams, consumers and single messages.

use super::*;

#[test]
fn a_stream_is_created_changed_purged_and_deleted() {
    let (_server, js) = with_stream();
    js.create_stream(&stream()).wait().unwrap();
    let other = stream().subject("other");
    assert_eq!(
        code(js.create_stream(&other).wait()),
        ErrorCode::STREAM_NAME_IN_USE
    );
    let mut config = js.get_or_create_stream(&other).wait().unwrap().config;
    assert_eq!(
        (&config.subjects[..], config.max_msgs),
        (&["s.>".to_owned()][..], None)
    );

    config.max_age = Some(Duration::from_hours(1));
    assert_eq!(js.update_stream(&config).wait().unwrap().config, config);
    fill(&js, 0..10);
    assert_eq!(js.stream_subjects("S", ">").wait().unwrap()["s.n"], 10);
    assert_eq!(js.purge_stream("S", &Purge::all().before(0)).wait(), Ok(0));
    assert_eq!(js.purge_stream("S", &Purge::all().before(3)).wait(), Ok(2));
    assert_eq!(
        js.purge_stream("S", &Purge::subject("s.n").keep(5)).wait(),
        Ok(3)
    );
    js.delete_message("S", 7).wait().unwrap();
    js.erase_message("S", 8).wait().unwrap();
    assert_eq!(js.purge_stream("S", &Purge::all()).wait(), Ok(3));
    assert_eq!(js.account_info().wait().unwrap().usage.streams, 1);

    js.delete_stream("S").wait().unwrap();
    assert_eq!(
        code(js.stream_info("S").wait()),
        ErrorCode::STREAM_NOT_FOUND
    );
    assert_eq!(js.stream_names().wait(), Ok(vec![]));
}

#[test]
fn writing_a_config_back_keeps_the_fields_that_have_no_name_here() {
    if !Nats::needs_version(2, 10) {
        return;
    }
    let server = server();
    server.request(
        "$JS.API.STREAM.CREATE.S",
        r#"{"name":"S","consumer_limits":{"max_ack_pending":7}}"#,
    );
    let js = connect(&server.url()).jetstream();
    let mut config = js.stream_info("S").wait().unwrap().config;
    config.description = "changed".into();
    js.update_stream(&config).wait().unwrap();
    assert_eq!(durable(&js, |_| {}).config.max_ack_pending, 7);
}

#[test]
fn lists_go_on_past_the_first_page() {
    let (_server, js) = with_stream();
    for index in 0..260 {
        let mut config = ConsumerConfig::durable(format!("C{index}"));
        config.mem_storage = true;
        js.create_consumer("S", &config).wait().unwrap();
    }
    assert_eq!(js.consumers("S").wait().unwrap().len(), 260);
    assert_eq!(js.consumer_names("S").wait().unwrap().len(), 260);
    assert_eq!(js.streams().wait().unwrap()[0].state.consumer_count, 260);
    assert_eq!(js.stream_names_for("s.x").wait().unwrap(), ["S"]);
}

#[test]
fn creating_a_consumer_never_updates_one_and_updating_never_creates_one() {
    let (_server, js) = with_stream();
    let mut config = ConsumerConfig::durable("C").filter("s.n");
    assert_eq!(
        code(js.update_consumer("S", &config).wait()),
        ErrorCode::CONSUMER_NOT_FOUND
    );
    for _ in 0..2 {
        let created = js.create_consumer("S", &config).wait().unwrap();
        assert_eq!(created.config.ack_policy, AckPolicy::Explicit);
    }
    config.description = "changed".into();
    assert_eq!(
        code(js.create_consumer("S", &config).wait()),
        ErrorCode::CONSUMER_EXISTS
    );
    assert_eq!(
        js.get_or_create_consumer("S", &config)
            .wait()
            .unwrap()
            .config
            .description,
        ""
    );
    js.update_consumer("S", &config).wait().unwrap();
    js.update_consumer("S", &info(&js).config).wait().unwrap();
    assert_eq!(info(&js).config.description, "changed");
    js.delete_consumer("S", "C").wait().unwrap();

    let ephemeral = ConsumerConfig::ephemeral().filter("s.*");
    let name = js.create_consumer("S", &ephemeral).wait().unwrap().name;
    assert_eq!(js.consumer_names("S").wait().unwrap(), [name]);
}

#[test]
fn a_setting_that_the_server_lacks_is_an_error() {
    let server = Nats::builder().jetstream_with("domain: hub").start();
    let client = connect(&server.url());
    let (js, hub) = (
        client.jetstream(),
        client.jetstream_in(Context::with_domain("hub").unwrap()),
    );
    hub.create_stream(&stream()).wait().unwrap();
    assert_eq!(
        hub.account_info().wait().unwrap().domain.as_deref(),
        Some("hub")
    );
    let config = ConsumerConfig::durable("C").filter("s.a").filter("s.b");
    let local = js.create_consumer("S", &config).wait();
    if is_at_least(2, 10) {
        return assert_eq!(local.unwrap().config.filter_subjects, ["s.a", "s.b"]);
    }
    assert_eq!(
        local.unwrap_err().to_string(),
        "`filter_subjects` needs nats-server 2.10 or later"
    );
    assert_eq!(js.consumer_names("S").wait(), Ok(vec![]));

    // Behind a domain the version is not known, so it shows only in the answer.
    let ignored = Error::Ignored {
        setting: "filter_subjects".into(),
    };
    assert_eq!(
        hub.create_consumer("S", &config).wait(),
        Err(ignored.clone())
    );
    let ordered = Ordered::new().filter("s.a").filter("s.b");
    assert_eq!(js.ordered("S", ordered).wait().unwrap_err(), ignored);
}

#[test]
fn single_messages_are_read_from_the_leader_and_directly() {
    let server = server();
    let js = connect(&server.url()).jetstream();
    let mut config = stream();
    config.allow_direct = true;
    js.create_stream(&config).wait().unwrap();
    fill(&js, 0..2);
    let forged = Message::new("s.x", b"\xff\0")
        .header("Nats-Sequence", "99")
        .header("Kind", "odd");
    js.publish(forged).wait().unwrap();
    for get in [JetStream::get_message, JetStream::direct_get] {
        let get = |lookup| get(&js, "S", lookup).wait().unwrap();
        let last = get(Lookup::Last("s.x")).unwrap();
        assert_eq!(
            (last.sequence, &*last.subject, &*last.body),
            (3, "s.x", &b"\xff\0"[..])
        );
        assert_eq!(last.headers().unwrap().get("Kind"), Some(&b"odd"[..]));
        assert!(last.time > "2020-01-01T00:00:00Z".parse().unwrap());
        assert_eq!(get(Lookup::Sequence(2)).unwrap().body, "1");
        assert_eq!(get(Lookup::Next("s.n", 1)).unwrap().body, "0");
        assert_eq!(
            (get(Lookup::Sequence(9)), get(Lookup::Last("s.none"))),
            (None, None)
        );
    }
}

#[test]
fn mirrors_and_sources_copy_a_stream() {
    let (_server, js) = with_stream();
    fill(&js, 0..5);
    let (mut mirror, mut merged) = (StreamConfig::new("M"), StreamConfig::new("N"));
    mirror.mirror = Some(StreamSource::new("S"));
    merged.sources.push(StreamSource::new("S"));
    merged.sources[0].opt_start_seq = 3;
    for (config, first) in [(mirror, 0), (merged, 2)] {
        js.create_stream(&config).wait().unwrap();
        expect(
            &mut js.ordered(&config.name, Ordered::new()).wait().unwrap(),
            first..5,
        );
        let info = js.stream_info(&config.name).wait().unwrap();
        assert_eq!(
            info.mirror.iter().chain(&info.sources).next().unwrap().name,
            "S"
        );
    }
}

#[test]
fn a_paused_consumer_delivers_once_it_is_resumed() {
    let (_server, js) = with_stream();
    let consumer = durable(&js, |_| {});
    let paused = js
        .pause_consumer("S", "C", "2200-01-01T00:00:00Z".parse().unwrap())
        .wait();
    if !is_at_least(2, 11) {
        return assert!(matches!(paused, Err(Error::Unsupported(_))));
    }
    fill(&js, 0..1);
    let mut messages = js.consume(&consumer, Pull::new()).wait().unwrap();
    exuvia_tests::wait_until("a waiting pull", || info(&js).num_waiting == 1);
    assert_eq!((info(&js).paused, info(&js).num_pending), (true, 1));
    js.resume_consumer("S", "C").wait().unwrap();
    expect(&mut messages, 0..1);
}

#[test]
fn bad_names_and_a_server_without_jetstream_fail_at_once() {
    let server = Nats::start();
    let js = connect(&server.url()).jetstream();
    for name in ["", "a.b", "a b", "a\r\nPUB", "*", &"x".repeat(256)] {
        assert!(matches!(
            js.stream_info(name).wait(),
            Err(Error::BadName { .. })
        ));
        assert!(matches!(
            js.ordered(name, Ordered::new()).wait(),
            Err(Error::BadName { .. })
        ));
    }
    let off = |error: Error| error == Error::Unavailable || error.code().is_some();
    assert!(off(js.account_info().wait().unwrap_err()));
    assert!(off(js.ordered("S", Ordered::new()).wait().unwrap_err()));
    let failed = js.publish(Message::new("s.n", "")).wait().unwrap_err();
    assert_eq!(failed.reason(), &Reason::NoStream);
}
