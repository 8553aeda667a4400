//! Pull, push and ordered consumers on one server.

use exuvia_tests::wait_until;

use super::*;

#[test]
fn every_kind_of_consumer_gives_what_was_published_in_order() {
    let (_server, js) = with_stream();
    fill(&js, 0..3000);
    let pulled = durable(&js, |_| {});
    let pushed = ConsumerConfig::durable("P").push_to("pushed");
    let pushed = js.create_consumer("S", &pushed).wait().unwrap();
    let readers = [
        js.consume(&pulled, Pull::new()),
        js.subscribe(&pushed, Push::new()),
        js.ordered("S", Ordered::new()),
    ];
    for reader in readers {
        expect(&mut reader.wait().unwrap(), 0..3000);
    }
}

fn fetch(js: &JetStream, consumer: &ConsumerInfo, pull: Pull) -> Result<Vec<u64>, Error> {
    let mut messages = js.fetch(consumer, pull).wait()?;
    messages
        .blocking()
        .map(|it| it.map(|it| number(&it)))
        .collect()
}

#[test]
fn a_fetch_ends_at_its_count_its_size_or_its_time() {
    let (_server, js) = with_stream();
    let consumer = durable(&js, |config| config.max_batch = Some(2));
    let fetch = |pull| fetch(&js, &consumer, pull);
    assert_eq!(fetch(Pull::new().no_wait()), Ok(vec![]));
    fill(&js, 0..7);
    assert_eq!(fetch(Pull::new().max_messages(3)), Ok(vec![0, 1, 2]));
    assert_eq!(fetch(Pull::new().max_bytes(150)), Ok(vec![3]));
    assert_eq!(
        fetch(Pull::new().max_bytes(10)),
        Err(Error::OverBudget { max_bytes: 10 })
    );
    assert_eq!(fetch(Pull::new().no_wait()), Ok(vec![4, 5, 6]));
    fill(&js, 7..8);
    assert_eq!(fetch(Pull::new().expires(millis(300))), Ok(vec![7]));
}

#[test]
fn a_message_over_the_byte_budget_is_reported_once_and_passes_alone() {
    let server = server();
    let client = connect(&server.url());
    let js = client.jetstream();
    js.create_stream(&stream()).wait().unwrap();
    fill(&js, 0..1);
    js.publish(Message::new("s.big", vec![0; 5000]))
        .wait()
        .unwrap();
    fill(&js, 1..2);
    let (consumer, before) = (durable(&js, |_| {}), client.stats().messages_sent);
    let mut messages = js
        .consume(&consumer, Pull::new().max_bytes(1000))
        .wait()
        .unwrap();
    expect(&mut messages, 0..1);
    let told = messages.blocking().next().unwrap().unwrap_err();
    assert_eq!(told, Error::OverBudget { max_bytes: 1000 });
    assert_eq!(next(&mut messages).body().len(), 5000);
    expect(&mut messages, 1..2);
    assert!(client.stats().messages_sent - before < 12);
}

#[test]
fn slow_jobs_are_pulled_as_there_is_room_and_never_time_out() {
    let (_server, js) = with_stream();
    fill(&js, 0..6);
    let consumer = durable(&js, |config| config.ack_wait = Some(millis(1500)));
    let mut messages = js
        .consume(&consumer, Pull::new().max_messages(3).auto_progress())
        .wait()
        .unwrap();
    let (_, slow) = next(&mut messages).into_parts();

    // An untended message of another consumer is the clock.
    let mut clock = ConsumerConfig::durable("clock");
    (clock.ack_wait, clock.max_ack_pending) = (Some(millis(2000)), 1);
    let clock = js.create_consumer("S", &clock).wait().unwrap();
    assert_eq!(
        fetch(&js, &clock, Pull::new().max_messages(2)),
        Ok(vec![0, 0])
    );

    assert_eq!(info(&js).delivered.consumer_seq, 3);
    slow.ack_confirmed().wait().unwrap();
    expect(&mut messages, 1..6);
    wait_until("every ack", || info(&js).ack_floor.stream_seq == 6);
    assert_eq!(info(&js).delivered.consumer_seq, 6);
}

#[test]
fn a_nak_redelivers_and_a_term_does_not() {
    let (_server, js) = with_stream();
    fill(&js, 0..1);
    let mut messages = js
        .consume(&durable(&js, |_| {}), Pull::new())
        .wait()
        .unwrap();
    next(&mut messages).nak().unwrap();
    next(&mut messages).nak_after(millis(50)).unwrap();
    let third = next(&mut messages);
    let seen = third.metadata().unwrap();
    assert_eq!(
        (
            seen.stream,
            seen.consumer,
            seen.deliveries,
            seen.stream_sequence
        ),
        ("S", "C", 3, 1)
    );
    assert_eq!(
        seen.time(),
        js.stream_info("S").wait().unwrap().state.first_ts
    );
    third.in_progress().unwrap();
    third.term_because("hopeless").unwrap();
    wait_until("the term", || info(&js).num_ack_pending == 0);
}

#[test]
fn a_drain_gives_what_was_sent_and_a_drop_gives_it_back() {
    let (server, js) = with_stream();
    fill(&js, 0..30);
    let consumer = durable(&js, |config| {
        config.ack_wait = Some(Duration::from_hours(1))
    });
    let client = connect(&server.url());
    let open = |delivered| {
        let messages = client
            .jetstream()
            .consume(&consumer, Pull::new().max_messages(10))
            .wait()
            .unwrap();
        wait_until("a full buffer", || {
            info(&js).delivered.consumer_seq == delivered
        });
        messages
    };
    let mut drained = open(10);
    drained.drain();
    expect(&mut drained, 0..10);
    assert!(drained.blocking().next().is_none());
    drop(open(20));
    client.flush().wait().unwrap();
    client.close().wait().unwrap();

    let mut rest = fetch(&js, &consumer, Pull::new().max_messages(20)).unwrap();
    rest.sort_unstable();
    assert_eq!(rest, Vec::from_iter(10..30));
}

#[test]
fn a_deleted_consumer_ends_its_readers_whenever_it_went() {
    let (_server, js) = with_stream();
    let consumer = durable(&js, |_| {});
    let mut pushed = ConsumerConfig::durable("P").push_to("pushed");
    pushed.idle_heartbeat = Some(millis(200));
    let pushed = js.create_consumer("S", &pushed).wait().unwrap();
    let pushed = js.subscribe(&pushed, Push::new()).wait().unwrap();
    let waiting = js.consume(&consumer, Pull::new()).wait().unwrap();
    wait_until("a waiting pull", || info(&js).num_waiting == 1);
    js.delete_consumer("S", "C").wait().unwrap();
    js.delete_consumer("S", "P").wait().unwrap();
    let late = js.consume(&consumer, Pull::new()).wait().unwrap();
    for mut messages in [waiting, late, pushed] {
        let items: Vec<_> = messages.blocking().map(Result::unwrap_err).collect();
        assert_eq!(items, [Error::ConsumerDeleted]);
    }
}

#[test]
fn flow_control_holds_a_push_consumer_to_its_readers_pace() {
    let (_server, js) = with_stream();
    for _ in 0..200 {
        js.publish(Message::new("s.n", vec![0; 64 << 10]))
            .wait()
            .unwrap();
    }
    let consumer = durable(&js, |config| *config = config.clone().push_to("pushed"));
    let mut messages = js.subscribe(&consumer, Push::new()).wait().unwrap();
    next(&mut messages);
    assert!(info(&js).num_pending > 100);
    for sequence in 2..=200 {
        assert_eq!(
            next(&mut messages).metadata().unwrap().stream_sequence,
            sequence
        );
    }
}

#[test]
fn a_pinned_client_gets_everything_and_overflow_waits_for_a_backlog() {
    if !Nats::needs_version(2, 11) {
        return;
    }
    let (_server, js) = with_stream();
    let grouped = |policy| {
        durable(&js, |it| {
            (it.priority_groups, it.priority_policy) = (vec!["g".into()], policy)
        })
    };
    let consumer = grouped(PriorityPolicy::PinnedClient);
    let open = || {
        js.consume(&consumer, Pull::new().max_messages(4))
            .wait()
            .unwrap()
    };
    let mut first = open();
    fill(&js, 0..1);
    expect(&mut first, 0..1);
    let mut standby = open();
    fill(&js, 1..20);
    expect(&mut first, 1..20);
    drop(first);
    js.unpin_consumer("S", "C", "g").wait().unwrap();
    fill(&js, 20..30);
    expect(&mut standby, 20..30);

    js.delete_consumer("S", "C").wait().unwrap();
    let (consumer, pull) = (
        grouped(PriorityPolicy::Overflow),
        Pull::new().max_messages(1),
    );
    assert_eq!(
        fetch(
            &js,
            &consumer,
            pull.clone().min_pending(100).expires(millis(100))
        ),
        Ok(vec![])
    );
    assert_eq!(fetch(&js, &consumer, pull.min_pending(10)), Ok(vec![0]));
}

#[test]
fn an_ordered_consumer_starts_where_it_is_told_and_leaves_nothing_behind() {
    let (_server, js) = with_stream();
    fill(&js, 0..5);
    js.publish(Message::new("s.other", "5")).wait().unwrap();
    let third = js
        .get_message("S", Lookup::Sequence(3))
        .wait()
        .unwrap()
        .unwrap();
    let open = |ordered| js.ordered("S", ordered).wait().unwrap();
    let starts = [
        (Ordered::new().from_sequence(2), 1),
        (Ordered::new().from_time(third.time), 2),
        (Ordered::new().last_per_subject(), 4),
        (Ordered::new().from_last(), 5),
        (Ordered::new().only_new(), 6),
    ];
    let readers = starts.map(|(ordered, first)| (open(ordered), first));
    let sizes = next(&mut open(Ordered::new().filter("s.other").headers_only()));
    assert_eq!(
        (sizes.body(), sizes.headers().unwrap().get("Nats-Msg-Size")),
        (&b""[..], Some(&b"1"[..]))
    );
    fill(&js, 6..7);
    for (mut messages, first) in readers {
        assert_eq!(messages.initial_pending(), 6 - first);
        expect(&mut messages, first..7);
    }
    wait_until("no consumers", || {
        js.consumer_names("S").wait().unwrap().is_empty()
    });
    assert_eq!(
        code(js.ordered("T", Ordered::new()).wait()),
        ErrorCode::STREAM_NOT_FOUND
    );
}
