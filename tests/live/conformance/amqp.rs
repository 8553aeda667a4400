//! What the in-memory AMQP broker has in common with RabbitMQ, down to the words of its refusals.

use exuvia_runtime::amqp::*;
use exuvia_tests::RabbitMq;

use crate::amqp::steps::*;

on_both! {
    in_memory: exuvia_testkit::amqp::Broker::new(),
    real: RabbitMq::shared(),
    exchanges_route_by_their_kind,
    exchanges_route_through_each_other_once,
    bodies_and_properties_pass_unchanged,
    refused_calls_have_the_same_codes_and_words,
    refused_publishes_have_the_same_codes_and_words,
    refused_logins_have_the_same_words,
    counts_follow_publishes_gets_purges_and_deletes,
}

fn exchanges_route_by_their_kind(url: &str) {
    let client = connect(config(url));
    let keys = ["", "a", "a.b", "a.b.c", "b", "a..c", "a.*"];
    let topic: fn(String) -> Exchange = Exchange::topic;
    for (kind, pattern, routed) in [
        (topic, "a.*", &[2, 6][..]),
        (topic, "a.#", &[1, 2, 3, 5, 6]),
        (topic, "#", &[0, 1, 2, 3, 4, 5, 6]),
        (topic, "*", &[1, 4]),
        (topic, "#.b.#", &[2, 3, 4]),
        (topic, "a.*.c", &[3, 5]),
        (topic, "", &[0]),
        (Exchange::direct, "a.*", &[6]),
        (Exchange::fanout, "a", &[0, 1, 2, 3, 4, 5, 6]),
    ] {
        let (exchange, queue) = (declared(&client, kind), declared(&client, Queue::exclusive));
        bind(&client, &queue, &exchange, pattern);
        let messages = (0..)
            .zip(keys)
            .map(|(at, key)| Message::to(&exchange, key, format!("{at}")));
        for (at, outcome) in (0..).zip(pipeline(&client.publisher(), messages)) {
            let wanted = (!routed.contains(&at)).then_some(&Reason::Unroutable);
            assert_eq!(
                outcome.as_ref().err().map(PublishError::reason),
                wanted,
                "{pattern:?} {at}"
            );
        }
        assert_eq!(contents(&client, &queue), routed, "{pattern:?}");
    }
}

fn exchanges_route_through_each_other_once(url: &str) {
    let client = connect(config(url));
    let [outer, inner] = [(); 2].map(|()| declared(&client, Exchange::fanout));
    let queue = declared(&client, Queue::exclusive);
    for binding in [
        Binding::exchange(&inner, &outer),
        Binding::exchange(&outer, &inner),
        Binding::queue(&queue, &inner).key("one"),
        Binding::queue(&queue, &inner).key("two"),
    ] {
        client.declare(binding).wait().unwrap();
    }
    publish(&client, Message::to(&outer, "", "1")).unwrap();
    client
        .unbind(Binding::exchange(&inner, &outer))
        .wait()
        .unwrap();
    assert_eq!(
        publish(&client, Message::to(&outer, "", "2")),
        Err(Reason::Unroutable)
    );
    assert_eq!(acked(get(&client, &queue)).exchange(), outer.as_bytes());
    assert!(contents(&client, &queue).is_empty());
}

fn bodies_and_properties_pass_unchanged(url: &str) {
    let client = connect(config(url));
    let queue = declared(&client, Queue::exclusive);
    let mut consumer = consume(&client, &queue);
    let sent = Properties::new()
        .delivery_mode(1)
        .user_id("guest")
        .header("n", Value::I16(-2));
    for size in [0, 1, 300_000] {
        let body = vec![7; size];
        publish(
            &client,
            Message::to_queue(&queue, &body).with_properties(&sent),
        )
        .unwrap();
        let message = acked(next(&mut consumer));
        assert!(message.body() == body && message.routing_key() == queue.as_bytes());
        assert_eq!(message.raw_properties().to_properties().unwrap(), sent);
    }
}

#[track_caller]
pub(super) fn assert_refused<T>(result: Result<T, Error>, code: u16, words: &str) {
    let Err(Error::Broker(error)) = result else {
        panic!("not refused: {words}");
    };
    assert!(error.code == code && error.text.contains(words), "{error}");
}

fn refused_calls_have_the_same_codes_and_words(url: &str) {
    let (client, other) = (connect(config(url)), connect(config(url)));
    let (queue, exchange) = (
        declared(&client, Queue::durable),
        declared(&client, Exchange::direct),
    );
    let no_queue = "NOT_FOUND - no queue 'missing' in vhost '/'";
    let no_exchange = "NOT_FOUND - no exchange 'missing' in vhost '/'";
    assert_refused(client.inspect_queue("missing").wait(), 404, no_queue);
    assert_refused(client.consume("missing").wait(), 404, no_queue);
    assert_refused(client.purge("missing").wait(), 404, no_queue);
    assert_refused(client.inspect_exchange("missing").wait(), 404, no_exchange);
    let binding = |queue, exchange| client.declare(Binding::queue(queue, exchange)).wait();
    assert_refused(binding("missing", &*exchange), 404, no_queue);
    assert_refused(binding(&queue, "missing"), 404, no_exchange);

    let reserved = "name 'amq.x' contains reserved prefix 'amq.*'";
    assert_refused(
        client.declare(Queue::durable("amq.x")).wait(),
        403,
        reserved,
    );
    assert_refused(
        client.declare(Exchange::direct("amq.x")).wait(),
        403,
        reserved,
    );
    let differs = |name| format!("PRECONDITION_FAILED - inequivalent arg '{name}' for");
    assert_refused(
        client.declare(Queue::quorum(&queue)).wait(),
        406,
        &differs("x-queue-type"),
    );
    assert_refused(
        client.declare(Queue::durable(&queue).auto_delete()).wait(),
        406,
        &differs("auto_delete"),
    );
    assert_refused(
        client.declare(Exchange::topic(&exchange)).wait(),
        406,
        &differs("type"),
    );
    let fleeting = Queue::quorum(unique("quorum")).auto_delete();
    assert_refused(
        client.declare(fleeting).wait(),
        406,
        "invalid property 'auto-delete'",
    );

    let private = declared(&client, Queue::exclusive);
    let locked = format!("cannot obtain exclusive access to locked queue '{private}'");
    assert_refused(other.inspect_queue(&private).wait(), 405, &locked);
    assert_refused(other.consume(&private).wait(), 405, &locked);
    assert_refused(
        other.delete_queue(&private, DeleteIf::Always).wait(),
        405,
        &locked,
    );

    fill(&client, &queue, 0..1);
    binding(&queue, &exchange).unwrap();
    assert_refused(
        client.delete_queue(&queue, DeleteIf::Empty).wait(),
        406,
        "not empty",
    );
    let _only = consume(&client, Consume::queue(&queue).exclusive());
    assert_refused(other.consume(&queue).wait(), 403, "in exclusive use");
    assert_refused(
        client.delete_queue(&queue, DeleteIf::Unused).wait(),
        406,
        "in use",
    );
    assert_refused(
        client.delete_exchange(&exchange, DeleteIf::Unused).wait(),
        406,
        "in use",
    );

    assert_eq!(
        client.delete_queue("missing", DeleteIf::Always).wait(),
        Ok(0)
    );
    client
        .delete_exchange("missing", DeleteIf::Always)
        .wait()
        .unwrap();
    client
        .unbind(Binding::queue(&queue, &exchange).key("never"))
        .wait()
        .unwrap();
    assert_eq!(client.stats().reconnects, 0);
}

fn refused_publishes_have_the_same_codes_and_words(url: &str) {
    let client = connect(config(url));
    let queue = declared(&client, Queue::exclusive);
    let internal = declared(&client, |name| Exchange::fanout(name).internal());
    let edited = |edit: fn(&mut Properties)| Message::to_queue(&queue, "").edit_properties(edit);
    for (guilty, code, words) in [
        (
            Message::to("missing", "", ""),
            404,
            "NOT_FOUND - no exchange 'missing' in vhost '/'",
        ),
        (
            Message::to(&internal, "", ""),
            403,
            "cannot publish to internal exchange",
        ),
        (
            edited(|it| it.user_id = Some("bob".into())),
            406,
            "set to 'bob' but authenticated user was 'guest'",
        ),
        (
            edited(|it| it.expiration = Some("abc".into())),
            406,
            "invalid expiration 'abc'",
        ),
        (
            Message::to_queue(&queue, vec![0; (16 << 20) + 1]),
            406,
            "message size 16777217 is larger than",
        ),
    ] {
        let outcomes = pipeline(
            &client.publisher(),
            [numbered(&queue, 0), guilty, numbered(&queue, 2)],
        );
        assert_eq!(refusals(&outcomes), [(1, code)]);
        let said = outcomes[1].as_ref().unwrap_err().to_string();
        assert!(said.contains(words), "{said}");
        assert_all_stored(&contents(&client, &queue), [0, 2].into_iter(), 2);
    }
    assert_eq!(client.stats().reconnects, 0);
}

fn refused_logins_have_the_same_words(url: &str) {
    let address = url.rsplit(['/', '@']).next().unwrap();
    for (url, words) in [
        (
            format!("amqp://guest:no@{address}"),
            "ACCESS_REFUSED - Login was refused using authentication mechanism PLAIN",
        ),
        (
            format!("amqp://{address}/nope"),
            "NOT_ALLOWED - vhost nope not found",
        ),
    ] {
        let error = exuvia_mio::amqp::connect(url).wait().unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
}

fn counts_follow_publishes_gets_purges_and_deletes(url: &str) {
    let client = connect(config(url));
    let queue = declared(&client, Queue::durable);
    assert!(client.get(&queue).wait().unwrap().is_none());
    fill(&client, &queue, 0..5);
    let held = get(&client, &queue);
    assert_eq!(
        client
            .declare(Queue::durable(&queue))
            .wait()
            .unwrap()
            .messages,
        4
    );
    assert_eq!(client.purge(&queue).wait(), Ok(4));
    held.requeue().unwrap();
    await_counts(&client, &queue, 1, 0);
    assert_eq!(client.delete_queue(&queue, DeleteIf::Always).wait(), Ok(1));
}
