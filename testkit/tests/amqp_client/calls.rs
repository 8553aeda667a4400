//! Calls that are cancelled, time out or lose their connection, and replaying what they declared.

use crate::rig::*;

#[test]
fn a_call_cancelled_before_it_is_sent_is_withdrawn() {
    let mut rig = Rig::connected();
    rig.cut(Net::Down);
    let mut declare = rig.start(ops::declare(Queue::durable("never")));
    declare.cancel(&mut rig.client);
    rig.restore(Net::Broker);
    assert_eq!(rig.broker.queues(), ["q"]);
}

#[test]
fn a_cancelled_declare_keeps_its_place_and_is_recorded() {
    let mut rig = Rig::connected();
    rig.broker.leave_unanswered(QueueDeclare::IDS);
    let mut first = rig.start(ops::declare(Queue::exclusive("first")));
    first.cancel(&mut rig.client);
    let second = rig.start(ops::declare(Queue::durable("second")));
    rig.broker.answer_stalled();
    assert_eq!(rig.finish(second).unwrap().name, "second");
    rig.cut(Net::Broker);
    assert_eq!(rig.broker.queues(), ["first", "q", "second"]);
}

#[test]
fn a_call_past_its_deadline_gives_up_its_channel() {
    let mut rig = Rig::connected();
    rig.broker.leave_unanswered(QueueDeclare::IDS);
    let (result, waited) = rig.timed(ops::declare(Queue::durable("slow")));
    assert!(matches!(result, Err(Error::Timeout { .. })) && waited == secs(10));
    assert_eq!(rig.finish(ops::inspect_queue("q")).unwrap().name, "q");
    rig.broker.answer_stalled();
    assert_eq!(rig.finish(ops::inspect_queue("q")).unwrap().name, "q");
    assert_eq!(
        (rig.client.channel_count(), rig.broker.open_channels()),
        (1, 1)
    );
}

#[test]
fn a_consume_that_is_cancelled_or_times_out_at_any_step_leaves_no_ghost() {
    for step in [ChannelOpen::IDS, BasicQos::IDS, BasicConsume::IDS] {
        for cancel in [true, false] {
            let mut rig = Rig::connected();
            rig.put("q", &["kept"]);
            rig.broker.leave_unanswered(step);
            let mut consume = rig.start(ops::consume("q"));
            if cancel {
                consume.cancel(&mut rig.client);
            } else {
                assert!(matches!(rig.finish(consume), Err(Error::Timeout { .. })));
            }
            rig.run();
            rig.broker.answer_stalled();
            rig.pass(secs(30));
            assert_eq!(
                (rig.client.channel_count(), rig.broker.open_channels()),
                (0, 0)
            );
            assert_eq!(rig.stored(), ["kept"]);
        }
    }
}

#[test]
fn the_message_of_a_cancelled_get_is_requeued() {
    let mut rig = Rig::connected();
    rig.put("q", &["kept"]);
    rig.broker.leave_unanswered(BasicGet::IDS);
    rig.start(ops::get("q")).cancel(&mut rig.client);
    rig.broker.answer_stalled();
    assert_eq!(rig.stored(), ["kept"]);
    assert!(rig.broker.messages("q")[0].redelivered);
}

#[test]
fn after_a_loss_a_declare_is_sent_again_but_a_purge_is_in_doubt() {
    let mut rig = Rig::connected();
    rig.broker.leave_unanswered(QueueDeclare::IDS);
    let declare = rig.start(ops::declare(Queue::durable("again")));
    rig.cut(Net::Broker);
    assert_eq!(rig.finish(declare).unwrap().name, "again");
    rig.broker.leave_unanswered(QueuePurge::IDS);
    let purge = rig.start(ops::purge("q"));
    rig.cut(Net::Broker);
    assert!(matches!(rig.finish(purge), Err(Error::InDoubt { .. })));
}

#[test]
fn a_server_named_queue_gets_a_new_name_and_its_binding_and_consumer_follow() {
    let mut rig = Rig::connected();
    rig.finish(ops::declare(Exchange::fanout("x").transient()))
        .unwrap();
    let name = rig.finish(ops::declare(Queue::temporary())).unwrap().name;
    rig.finish(ops::declare(Binding::queue(&name, "x")))
        .unwrap();
    let (mut consumer, publisher) = (rig.consume(&name), rig.publisher());
    rig.broker.restart(rig.now);
    rig.finish(ops::publish(publisher, Message::to("x", "", "after")))
        .unwrap();
    assert_eq!(rig.drain(&mut consumer), ["after"]);
    rig.assert_event(&format!("queue {name:?} is now"));
}

#[test]
fn a_locked_exclusive_queue_is_retried_while_the_rest_recovers() {
    let mut rig = Rig::connected();
    rig.broker.config_mut().exclusive_linger = secs(5);
    rig.finish(ops::declare(Queue::exclusive("mine"))).unwrap();
    rig.finish(ops::declare(Binding::queue("mine", "amq.fanout")))
        .unwrap();
    let (mut consumer, publisher) = (rig.consume("mine"), rig.publisher());
    rig.cut(Net::Broker);
    let (outcome, waited) = rig.timed(ops::publish(publisher, to_q("meanwhile")));
    assert!(outcome.is_ok() && waited.is_zero());
    rig.assert_event("RESOURCE_LOCKED");
    rig.pass(secs(10));
    rig.finish(ops::publish(
        publisher,
        Message::to("amq.fanout", "", "free"),
    ))
    .unwrap();
    assert_eq!(rig.drain(&mut consumer), ["free"]);
}

#[test]
fn what_was_deleted_is_not_replayed() {
    let mut rig = Rig::connected();
    rig.finish(ops::declare(Queue::durable("gone"))).unwrap();
    rig.finish(ops::declare(Binding::queue("gone", "amq.fanout")))
        .unwrap();
    rig.finish(ops::delete_queue("gone", DeleteIf::Always))
        .unwrap();
    rig.cut(Net::Broker);
    rig.assert_event("recovered: 0 declarations restored, 0 not");
}

#[test]
fn a_purge_is_in_doubt_after_a_close_that_names_no_method() {
    let mut rig = Rig::connected();
    rig.broker.leave_unanswered(QueuePurge::IDS);
    let purge = rig.start(ops::purge("q"));
    let close = exuvia_amqp_proto::codec::method::ConnectionClose {
        reply_code: 541,
        ..Default::default()
    };
    rig.feed(method(0, close));
    assert!(matches!(rig.finish(purge), Err(Error::InDoubt { .. })));
}
