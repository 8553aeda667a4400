//! What recovery restores, on one client and across siblings, and the secret that they share.

use exuvia_runtime::amqp::*;
use exuvia_tests::{Fault, Proxy, RabbitMq, wait_until};
use futures_util::FutureExt;

use super::steps::*;

fn exists(admin: &Client, queue: &str) -> bool {
    admin.inspect_queue(queue).wait().is_ok()
}

/// Reconnects `client`, and returns how many declarations it has repeated.
fn count_replayed(client: &Client) -> usize {
    let mut events = client.events();
    while events.try_next().is_some() {}
    client.reconnect();
    event(&mut events, |event| match event {
        Event::Recovered { restored, failed } => Some(restored + failed),
        _ => None,
    })
}

/// Waits until a message that is published to `exchange` reaches `consumer`.
fn wait_for_route(admin: &Client, exchange: &str, consumer: &mut Consumer) {
    // A queue that the broker is about to delete may still take some.
    wait_until("a route", || {
        let _ = publish(admin, Message::to(exchange, "", "7"));
        let item = consumer.next().now_or_never();
        item.is_some_and(|item| number(&item.unwrap().unwrap()) == 7)
    });
}

#[test]
fn a_consumer_restores_what_its_sibling_has_declared() {
    let client = direct();
    let exchange = declared(&client, |name| Exchange::fanout(name).auto_delete());
    let queue = declared(&client, |name| Queue::classic(name).auto_delete());
    bind(&client, &queue, &exchange, "");
    let reader = client.sibling().wait().unwrap();
    let mut consumer = consume(&reader, &queue);
    recover_from(&reader, || reader.reconnect());
    wait_for_route(&client, &exchange, &mut consumer);
}

#[test]
fn a_chain_of_auto_delete_exchanges_is_restored_after_the_old_connection_has_gone() {
    let queues: [fn(String) -> Queue; 2] = [Queue::exclusive, |name| {
        Queue::exclusive(name).auto_delete()
    }];
    for build_queue in queues {
        let (admin, proxy) = (direct(), Proxy::start(RabbitMq::shared().port()));
        let client = connect(config(
            &[proxy.amqp_url(), RabbitMq::shared().url()].join(","),
        ));
        let exchanges =
            [(); 3].map(|()| declared(&client, |name| Exchange::fanout(name).auto_delete()));
        let queue = declared(&client, build_queue);
        for [source, destination] in exchanges.array_windows() {
            let binding = Binding::exchange(destination, source);
            client.declare(binding).wait().unwrap();
        }
        bind(&client, &queue, &exchanges[2], "");
        let mut consumer = consume(&client, &queue);

        // The broker keeps the old connection, and its queue, until the first pass is over.
        let mut events = client.events();
        recover_from(&client, || proxy.inject(Fault::CutClientSide));
        proxy.cut();
        await_event!(&mut events, Event::Restored(Resource::Consumer(_)));
        wait_for_route(&admin, &exchanges[0], &mut consumer);
    }
}

#[test]
fn nothing_is_restored_that_a_sibling_has_deleted_or_owns() {
    let client = direct();
    let sibling = client.sibling().wait().unwrap();
    let [deleted, auto_deleted] = [Queue::classic, |name| Queue::classic(name).auto_delete()]
        .map(|build_queue| declared(&client, build_queue));
    declared(&client, Queue::classic);
    let exclusive = declared(&sibling, Queue::exclusive);
    bind(&sibling, &exclusive, "amq.direct", &exclusive);
    sibling
        .delete_queue(&deleted, DeleteIf::Always)
        .wait()
        .unwrap();
    drop(consume(&sibling, &auto_deleted));
    wait_until("the deletion", || !exists(&sibling, &auto_deleted));

    assert_eq!(count_replayed(&client), 1);
    assert!(!exists(&client, &deleted) && !exists(&client, &auto_deleted));
    assert_eq!(count_replayed(&sibling), 3);
}

#[test]
fn an_expiring_queue_is_restored_only_while_it_is_in_use() {
    let (admin, (proxy, client)) = (direct(), proxied(|_| {}));
    let build_queue = |name| Queue::classic(name).expires(millis(1500));
    let consumed = declared(&client, build_queue);
    let mut consumer = consume(&client, &consumed);
    let unused = declared(&client, build_queue);
    // A passive declare would renew the lifetime, and a publish does not.
    let has_expired =
        |queue: &str| publish(&admin, Message::to_queue(queue, "0")) == Err(Reason::Unroutable);
    recover_from(&client, || {
        proxy.outage();
        wait_until("the expiry", || {
            has_expired(&unused) && has_expired(&consumed)
        });
        let marker = declared(&admin, |name| Queue::classic(name).expires(millis(500)));
        wait_until("a later expiry", || has_expired(&marker));
        proxy.heal();
    });
    assert!(!exists(&admin, &unused));
    fill(&admin, &consumed, 1..2);
    assert_eq!(take(&mut consumer, 1), [1]);
}

#[test]
fn siblings_share_a_renewed_secret_and_survive_a_wrong_one() {
    let (broker, user) = (RabbitMq::shared(), unique("user"));
    broker.add_user(&user, "first");
    let mut settings = config(&format!("amqp://{user}:first@127.0.0.1:{}", broker.port()));
    settings.heartbeat = millis(4000);
    let client = connect(settings);
    let earlier = client.sibling().wait().unwrap();
    let mut events = earlier.events();

    broker.ctl(&["change_password", &user, "second"]);
    client.update_secret("second").wait().unwrap();
    client.sibling().wait().unwrap();
    await_event!(&mut events, Event::SecretUpdated);
    recover_from(&earlier, || earlier.reconnect());

    client.update_secret("mistyped").wait().unwrap();
    client.sibling().wait().unwrap();
}
