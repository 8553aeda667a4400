//! Declaring, routing, lifetimes and restarts.

use std::time::Duration;

use exuvia_amqp_proto::codec::method::*;
use exuvia_amqp_proto::codec::table::TableRef;
use exuvia_testkit::Double;
use exuvia_testkit::amqp::{ExchangeKind, Message};

use crate::rig::{Rig, method, table};

#[test]
fn each_exchange_kind_matches_keys_in_its_own_way() {
    for (exchange, binding, hits, misses) in [
        ("amq.direct", "a.*", &["a.*"][..], &["a.b", ""][..]),
        ("amq.fanout", "a", &["b", ""], &[]),
        ("amq.topic", "a.*", &["a.b", "a."], &["a", "a.b.c", "b.b"]),
        ("amq.topic", "a.#", &["a", "a.b.c"], &["", "ab"]),
        (
            "amq.topic",
            "#.b.#.c",
            &["b.c", "a.b.b.x.c"],
            &["b", "c.b", "b.c.d"],
        ),
        ("amq.topic", "#", &["", "a.b"], &[]),
        ("amq.topic", "*", &["a"], &["", "a.b"]),
    ] {
        let mut rig = Rig::new();
        rig.broker.bind("q", exchange, binding).unwrap();
        for key in [hits, misses].concat() {
            rig.publish(exchange, key, "x");
            assert_eq!(
                rig.read().is_empty(),
                hits.contains(&key),
                "{binding} with {key}"
            );
        }
        assert_eq!(rig.ready("q").len(), hits.len());
    }
}

#[test]
fn a_cycle_of_exchanges_gives_one_copy() {
    let mut rig = Rig::new();
    for name in ["x", "y"] {
        rig.broker
            .declare_exchange(name, ExchangeKind::Fanout)
            .unwrap();
        rig.broker.bind("q", name, "").unwrap();
    }
    rig.ok(method!(ExchangeBind, source: b"x", destination: b"y"));
    rig.ok(method!(ExchangeBind, source: b"y", destination: b"x"));
    rig.publish("x", "", "a");
    rig.ok(method!(QueueUnbind, queue: b"q", exchange: b"x"));
    rig.publish("x", "", "b");
    rig.ok(method!(ExchangeUnbind, source: b"x", destination: b"y"));
    rig.publish("x", "", "c");
    assert_eq!(rig.ready("q"), "ab");
}

#[test]
fn a_bad_call_closes_the_channel_with_rabbitmqs_text() {
    let quorum = table("x-queue-type", "quorum");
    let quorum = TableRef::new(&quorum);
    let mut rig = Rig::new();
    rig.fill("a");
    for (method, expected) in [
        (
            method!(QueueDeclare, queue: b"r", passive: true),
            "50/10 404 NOT_FOUND - no queue 'r' in vhost '/'",
        ),
        (
            method!(QueueDeclare, queue: &[b'r'; 255], passive: true),
            "rrr...",
        ),
        (
            method!(QueueDeclare, queue: b"amq.x"),
            "403 ACCESS_REFUSED - queue name 'amq.x' contains",
        ),
        (
            method!(QueueDeclare, queue: b"q"),
            "406 PRECONDITION_FAILED - inequivalent arg 'durable'",
        ),
        (
            method!(QueueDeclare, queue: b"q", durable: true, arguments: quorum),
            "arg 'x-queue-type'",
        ),
        (
            method!(QueueDeclare, queue: b"r", arguments: quorum),
            "invalid property 'non-durable'",
        ),
        (
            method!(QueueDelete, queue: b"q", if_empty: true),
            "queue 'q' in vhost '/' not empty",
        ),
        (
            method!(QueuePurge),
            "404 NOT_FOUND - no previously declared queue",
        ),
        (
            method!(QueueBind, queue: b"q"),
            "403 ACCESS_REFUSED - operation not permitted on the default",
        ),
        (
            method!(QueueBind, queue: b"q", exchange: b"x"),
            "no exchange 'x'",
        ),
        (
            method!(ExchangeDeclare, exchange: b"x", kind: b"foo"),
            "invalid exchange type 'foo'",
        ),
        (
            method!(ExchangeDeclare, exchange: b"amq.topic", kind: b"direct"),
            "inequivalent arg 'type'",
        ),
        (method!(ExchangeDelete, exchange: b"amq.topic"), "403"),
    ] {
        rig.refused(method, expected);
    }
    rig.refused(
        method!(QueueDeclare, durable: true, arguments: quorum),
        "server-named queue for type",
    );
    rig.ok(method!(QueueDeclare, queue: b"last"));
    rig.refused(
        method!(QueueDeclare, passive: true),
        "no queue '' in vhost '/'",
    );
    assert!(rig.broker.violations().is_empty());
}

#[test]
fn purge_and_delete_give_counts_and_removing_what_is_missing_succeeds() {
    let mut rig = Rig::new();
    rig.fill("ab");
    assert_eq!(
        rig.call(1, method!(QueuePurge, queue: b"q")),
        ["queue.purge-ok 2"]
    );
    rig.fill("c");
    assert_eq!(
        rig.call(1, method!(QueueDelete, queue: b"q")),
        ["queue.delete-ok 1"]
    );
    rig.ok(method!(QueueDelete, queue: b"q"));
    rig.ok(method!(QueueUnbind, queue: b"q", exchange: b"x"));
    rig.ok(method!(ExchangeDelete, exchange: b"x"));
    rig.ok(method!(BasicCancel, consumer_tag: b"c"));
}

#[test]
fn a_server_made_name_can_be_used_but_not_declared_again() {
    let mut rig = Rig::new();
    rig.ok(method!(QueueDeclare, exclusive: true));
    rig.ok(method!(QueueBind, exchange: b"amq.direct"));
    let name = rig.broker.bindings().remove(0).destination;
    assert_eq!(name.len(), "amq.gen-".len() + 22);
    rig.refused(
        method!(QueueDeclare, queue: name.as_bytes(), exclusive: true),
        "403",
    );
}

#[test]
fn an_exclusive_queue_stays_locked_until_it_has_lingered() {
    let mut rig = Rig::new();
    rig.broker.config_mut().exclusive_linger = Duration::from_secs(1);
    let declare = method!(QueueDeclare, queue: b"mine", exclusive: true);
    rig.ok(declare);
    let owner = rig.connect();
    rig.refused(
        method!(QueueDeclare, queue: b"mine", passive: true),
        "405 RESOURCE_LOCKED",
    );
    rig.broker.handle_closed(rig.now, owner);
    rig.refused(declare, "405 RESOURCE_LOCKED");
    rig.wait(1);
    rig.ok(declare);
}

#[test]
fn auto_delete_goes_from_the_last_consumer_to_the_queue_to_its_exchange() {
    let mut rig = Rig::new();
    rig.ok(method!(ExchangeDeclare, exchange: b"x", kind: b"direct", auto_delete: true));
    rig.ok(method!(QueueDeclare, queue: b"r", auto_delete: true));
    rig.ok(method!(QueueBind, exchange: b"x"));
    rig.ok(method!(BasicConsume, consumer_tag: b"a"));
    rig.ok(method!(BasicConsume, consumer_tag: b"b"));
    rig.ok(method!(BasicCancel, consumer_tag: b"a"));
    assert_eq!(rig.broker.queues(), ["q", "r"]);
    rig.ok(method!(ChannelClose));
    assert_eq!(rig.broker.queues(), ["q"]);
    assert!(!rig.broker.exchanges().contains(&"x"));
}

#[test]
fn a_restart_keeps_only_what_is_durable_and_persistent() {
    let mut rig = Rig::new();
    rig.ok(method!(ExchangeDeclare, exchange: b"x", kind: b"direct"));
    rig.ok(method!(QueueDeclare, queue: b"r"));
    rig.ok(method!(QueueDeclare, queue: b"mine", durable: true, exclusive: true));
    for (queue, exchange) in [("q", "x"), ("r", "amq.direct"), ("q", "amq.direct")] {
        rig.broker.bind(queue, exchange, "k").unwrap();
    }
    rig.fill("ab");
    rig.publish("", "q", "transient");
    rig.ok(method!(BasicGet, queue: b"q"));
    rig.broker.restart(rig.now);
    assert!(rig.has_hung_up());
    assert_eq!(
        (rig.broker.queues(), rig.broker.bindings().len()),
        (vec!["q"], 1)
    );
    assert_eq!(rig.ready("q"), "ab");
    rig.connect();
    assert_eq!(
        rig.call(1, method!(BasicGet, queue: b"q")),
        ["basic.get-ok 1* 1 a"]
    );
}

#[test]
fn setup_refuses_what_the_wire_could_not_carry() {
    let mut broker = Rig::new().broker;
    assert_eq!(broker.put("nope", Message::new("a")).unwrap_err().code, 404);
    assert_eq!(
        broker.declare_queue(&"q".repeat(256)).unwrap_err().code,
        406
    );
}
