//! A socket ends in the middle of a body, and the next one brings a whole message.

use std::fmt::Display;
use std::thread;

use exuvia_bare_examples::{Blocking, Driver, run};
use exuvia_examples::{Polled, Pumped};
use exuvia_runtime::link::{Lifecycle, Source};
use exuvia_runtime::{amqp, nats};
use exuvia_testkit::{self as kit, Direction, Server};

use super::PATIENCE;

/// Long enough that a cut after [`PASSED`] bytes falls inside it, whatever comes in front.
const BODY: [u8; 1000] = [b'w'; 1000];
const PASSED: usize = 500;

/// `receive` subscribes to `news`, and gives the first body.
fn check_nats(receive: impl FnOnce(&str) -> Vec<u8> + Send + 'static) {
    let server = Server::loopback(kit::nats::Broker::new()).unwrap();
    let url = server.url();
    let receiver = thread::spawn(move || receive(&url));
    let publish = |body| {
        let message = nats::proto::codec::Pub::new(b"news", body);
        assert_eq!(server.broker(|broker| broker.publish(message)), Ok(1));
    };
    assert!(server.wait_until(PATIENCE, |it| it.subscriptions().count() == 1));
    let first = server.broker(|broker| broker.connections());
    server.cut_after(Direction::ToClient, PASSED);
    publish(&[b'h'; 1000]);
    let is_back =
        |it: &kit::nats::Broker| it.connections() != first && it.subscriptions().count() == 1;
    assert!(server.wait_until(PATIENCE, is_back));
    publish(&BODY);
    assert_eq!(receiver.join().unwrap(), BODY);
}

/// `receive` consumes `news`, acks the first delivery, closes, and gives the body.
fn check_amqp(receive: impl FnOnce(&str) -> Vec<u8> + Send + 'static) {
    let server = Server::loopback(kit::amqp::Broker::new()).unwrap();
    server.broker(|it| it.declare_queue("news")).unwrap();
    let url = server.url();
    let receiver = thread::spawn(move || receive(&url));
    assert!(server.wait_until(PATIENCE, |it| it.consumers("news").len() == 1));
    let first = server.broker(|broker| broker.connections());
    server.cut_after(Direction::ToClient, PASSED);
    let message = kit::amqp::Message::new(&BODY[..]);
    server.broker(|it| it.put("news", message)).unwrap();
    assert!(server.wait_until(PATIENCE, |it| it.acked("news").len() == 1));
    assert_ne!(server.broker(|broker| broker.connections()), first);
    assert_eq!(receiver.join().unwrap(), BODY);
}

fn on_loop<C: Lifecycle<Event: Display>, D: Driver<C>>(
    url: &str,
    receive: impl FnOnce(&mut D) -> exuvia_examples::Result<Vec<u8>>,
) -> Vec<u8> {
    let mut body = Vec::new();
    run(url, |main| receive(main).map(|it| body = it)).unwrap();
    body
}

fn check_loops<A: Driver<amqp::proto::Client>, N: Driver<nats::proto::Client>>() {
    check_nats(|url| {
        on_loop(url, |main: &mut N| {
            let mut news = main.client().subscribe("news")?;
            let message = main.until(|client| news.next(client))?.unwrap()?;
            Ok(message.body().into())
        })
    });
    check_amqp(|url| {
        on_loop(url, |main: &mut A| {
            let mut news = main.finish(amqp::proto::ops::consume("news"))??;
            let delivery = main.until(|client| news.next(client))?.unwrap()?;
            let (message, token) = delivery.into_parts();
            main.client().ack(token)?;
            Ok(message.body().into())
        })
    });
}

fn receive_nats(client: nats::Client) -> Vec<u8> {
    let mut news = client.subscribe("news").wait().unwrap();
    let message = news.blocking().next().unwrap().unwrap();
    message.body().into()
}

fn receive_amqp(client: amqp::Client) -> Vec<u8> {
    let mut news = client.consume("news").wait().unwrap();
    let delivery = news.blocking().next().unwrap().unwrap();
    let body = delivery.body().into();
    delivery.ack().unwrap();
    client.close().wait().unwrap();
    body
}

#[test]
fn only_the_whole_message_arrives_on_tokio() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let (one, two) = (runtime.handle().clone(), runtime.handle().clone());
    check_nats(move |url| {
        receive_nats(
            one.block_on(async { exuvia_tokio::nats::connect(url).await })
                .unwrap(),
        )
    });
    check_amqp(move |url| {
        receive_amqp(
            two.block_on(async { exuvia_tokio::amqp::connect(url).await })
                .unwrap(),
        )
    });
}

#[test]
fn only_the_whole_message_arrives_on_mio() {
    check_nats(|url| receive_nats(exuvia_mio::nats::connect(url).wait().unwrap()));
    check_amqp(|url| receive_amqp(exuvia_mio::amqp::connect(url).wait().unwrap()));
    check_loops::<Polled<_>, Polled<_>>();
}

#[test]
fn only_the_whole_message_arrives_on_the_blocking_loops() {
    check_loops::<Blocking<_>, Blocking<_>>();
    check_loops::<Pumped<_>, Pumped<_>>();
}

#[cfg(target_os = "linux")]
#[test]
fn only_the_whole_message_arrives_on_io_uring() {
    use exuvia_bare_examples::Uring;

    check_loops::<Uring<_>, Uring<_>>();
}
