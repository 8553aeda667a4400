//! The tests that disturb a whole node or need odd settings. Two nodes serve them all, in turn.

use std::sync::{LazyLock, Mutex, MutexGuard};

use exuvia_runtime::amqp::*;
use exuvia_tests::{RabbitMq, certificates, wait_until};

use super::drivers::{assert_fails, assert_works, patient};
use super::steps::*;
use crate::nats::transports::{own_ca, showing};

fn with_an_expired_certificate() -> MutexGuard<'static, RabbitMq> {
    static NODE: LazyLock<Mutex<RabbitMq>> = LazyLock::new(|| {
        RabbitMq::builder()
            .identity(&certificates().expired)
            .start()
            .into()
    });
    NODE.lock().unwrap()
}

fn demanding_a_certificate() -> MutexGuard<'static, RabbitMq> {
    const DEMAND: &str = "ssl_options.fail_if_no_peer_cert = true";
    static NODE: LazyLock<Mutex<RabbitMq>> =
        LazyLock::new(|| RabbitMq::builder().config(DEMAND).start().into());
    NODE.lock().unwrap()
}

#[test]
fn an_expired_certificate_is_refused() {
    let node = with_an_expired_certificate();
    assert_fails(patient(&node.tls_url()).tls(own_ca()), "has expired");
}

#[test]
fn a_missing_client_certificate_is_named() {
    let node = demanding_a_certificate();
    let options = patient(&node.tls_url());
    assert_fails(
        options.clone().tls(own_ca()),
        "requires a client certificate",
    );
    assert_works(options.tls(showing(&certificates().client)));
}

#[test]
fn an_alarm_bounds_memory_keeps_deadlines_and_is_no_dead_link() {
    let mut node = with_an_expired_certificate();
    let mut settings = config(&node.url());
    settings.heartbeat = millis(2000);
    settings.close_timeout = millis(200);
    settings.publish.max_bytes = 1 << 20;
    let [client, closing, reader] = [(); 3].map(|()| connect(settings.clone()));
    let [flooded, kept] = [(); 2].map(|()| declared(&reader, Queue::durable));
    fill(&reader, &kept, 0..1);
    settings.publish.gate = millis(4000);
    let (hasty, patient) = (client.publisher_with(settings.publish), client.publisher());
    hasty.publish(numbered(&flooded, 0)).wait().unwrap();
    let (mut events, reader) = (client.events(), reader.sibling().wait().unwrap());

    node.raise_alarm();
    let body = vec![0; 64 << 10];
    for client in [&client, &closing] {
        let publisher = client.publisher();
        wait_until("the block", || {
            drop(publisher.enqueue(numbered(&flooded, 0)).wait().unwrap());
            client.is_blocked()
        });
    }
    await_event!(&mut events, Event::Blocked(_));
    for _ in 0..2000 {
        drop(begun(hasty.enqueue(Message::to_queue(&flooded, &body))));
        drop(begun(hasty.publish(Message::to_queue(&flooded, &body))));
    }
    assert!(
        client.stats().buffered_out < 2 << 20,
        "{:?}",
        client.stats()
    );
    let waiting = patient.enqueue(numbered(&kept, 1)).wait().unwrap();
    assert!(closing.close().wait().is_err());
    assert_eq!(take(&mut consume(&reader, &kept), 1), [0]);

    // The gate is longer than the silence that would count as a dead link.
    let expired = hasty.publish(numbered(&flooded, 0)).wait().unwrap_err();
    let Reason::NotSent(Halt::Gate { cause, .. }) = expired.reason() else {
        panic!("{expired}");
    };
    assert!(matches!(cause, Cause::Blocked(_)), "{cause}");
    node.clear_alarm();
    await_event!(&mut events, Event::Unblocked);
    assert!(!waiting.wait().unwrap().may_be_duplicate);
    assert_eq!(client.stats().reconnects, 0);
}

#[test]
fn after_a_restart_the_renewed_secret_logs_in_and_only_what_is_durable_remains() {
    static TOKEN: Mutex<&str> = Mutex::new("first");
    let mut node = demanding_a_certificate();
    node.add_user("app", "first");
    let settings = config(&format!("amqp://app:first@127.0.0.1:{}", node.port()));
    let provider = |_| async {
        let credentials = Credentials::new("app", *TOKEN.lock().unwrap());
        Ok::<_, String>(credentials.expires_in(millis(1000)))
    };
    let provided = connect(Options::new(settings.clone()).credentials(provider));
    let (by_hand, mut events) = (connect(settings), provided.events());

    let gone = connect(node.url());
    let queue = declared(&gone, Queue::classic);
    let durable = declared(&gone, Exchange::direct);
    let transient = declared(&gone, |name| Exchange::direct(name).transient());
    publish(&gone, numbered(&queue, 0).transient()).unwrap();
    publish(&gone, numbered(&queue, 1)).unwrap();
    gone.close().wait().unwrap();

    await_event!(&mut events, Event::SecretUpdated);
    *TOKEN.lock().unwrap() = "second";
    node.ctl(&["change_password", "app", "second"]);
    by_hand.update_secret("second").wait().unwrap();
    recover_from(&by_hand, || recover_from(&provided, || node.restart()));

    let cause = event(&mut events, |event| match event {
        Event::Disconnected { cause, .. } => Some(cause),
        _ => None,
    });
    assert!(
        matches!(
            cause,
            Cause::Server {
                code: Some(320),
                ..
            }
        ),
        "{cause}"
    );
    assert_eq!(contents(&by_hand, &queue), [1]);
    provided.inspect_exchange(durable).wait().unwrap();
    // RabbitMQ 4 can keep its metadata in a store that has nothing transient.
    if node.version().0 < 4 {
        assert_eq!(code(provided.inspect_exchange(transient).wait()), 404);
    }
}
