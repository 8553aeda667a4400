//! The ordinary client against a `Server`, under each fault of the link.

use std::net::TcpStream;
use std::time::Duration;

use exuvia_testkit::nats::Broker;
use exuvia_testkit::{Direction, Double, Server};
use exuvia_tokio::nats::{self, Cause, Client, Event};
use tokio::time::{Instant, timeout};

const LONG: Duration = Duration::from_secs(30);

async fn in_memory() -> (Server<Broker>, Client) {
    let server = Server::in_memory(Broker::new());
    let client = nats::connect_over(server.url(), server.transport());
    (server, client.await.unwrap())
}

async fn on_loopback() -> (Server<Broker>, Client) {
    let server = Server::loopback(Broker::new()).unwrap();
    let client = nats::connect(server.url());
    (server, client.await.unwrap())
}

/// Waits for the first reconnect, and tells why the connection before it ended.
async fn reconnected(client: &Client) -> Cause {
    let (mut events, mut lost) = (client.events(), None);
    loop {
        match timeout(LONG, events.next()).await.unwrap().unwrap() {
            Event::Disconnected { cause, .. } => lost = Some(cause),
            Event::Connected { reconnects: 1, .. } => return lost.unwrap(),
            _ => {}
        }
    }
}

async fn cuts_fall_on_the_exact_byte<F>(start: fn() -> F)
where
    F: Future<Output = (Server<Broker>, Client)>,
{
    for (direction, whole) in [
        (Direction::ToBroker, "PUB a 5\r\nhello\r\n".len()),
        (Direction::ToClient, "MSG a 1 5\r\nhello\r\n".len()),
    ] {
        for (bytes, arrives) in [(0, false), (whole - 1, false), (whole, true)] {
            let (server, client) = start().await;
            let _subscription = client.subscribe("a").await.unwrap();
            client.flush().await.unwrap();
            server.cut_after(direction, bytes);
            client.publish("a", "hello").await.unwrap();
            reconnected(&client).await;
            let arrived = match direction {
                Direction::ToBroker => server.broker(|it| it.published().len() == 1),
                Direction::ToClient => client.stats().messages_received == 1,
            };
            assert_eq!(arrived, arrives, "{direction:?} after {bytes}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn cuts_in_memory_fall_on_the_exact_byte() {
    cuts_fall_on_the_exact_byte(in_memory).await;
}

#[tokio::test]
async fn cuts_on_loopback_fall_on_the_exact_byte() {
    cuts_fall_on_the_exact_byte(on_loopback).await;
}

#[tokio::test(start_paused = true)]
async fn a_silent_link_hides_even_the_close_until_it_heals() {
    let (server, client) = in_memory().await;
    server.go_silent();
    assert!(matches!(reconnected(&client).await, Cause::Silent(_)));
    assert_eq!(server.broker(|it| it.connections().len()), 2);
    server.heal();
    assert_eq!(server.broker(|it| it.connections().len()), 1);
}

#[tokio::test(start_paused = true)]
async fn a_dribble_spreads_bytes_over_time() {
    let (server, client) = in_memory().await;
    server.dribble(1, Duration::from_millis(100));
    let started = Instant::now();
    client.flush().await.unwrap();
    // Five pauses within each of `PING` and `PONG`.
    assert_eq!(started.elapsed(), Duration::from_secs(1));
}

#[tokio::test]
async fn a_refusing_server_takes_nobody_until_it_heals() {
    for (server, client) in [in_memory().await, on_loopback().await] {
        server.refuse();
        server.restart();
        let mut events = client.events();
        while !matches!(events.next().await.unwrap(), Event::ConnectFailed { .. }) {}
        client.publish("a", "kept").await.unwrap();
        server.heal();
        let arrived = server.until(|broker| broker.published().len() == 1);
        timeout(LONG, arrived).await.unwrap();
    }
}

#[tokio::test]
async fn more_than_a_link_holds_passes_whole() {
    for (server, client) in [in_memory().await, on_loopback().await] {
        let body = vec![7; 1 << 20];
        let mut echo = client.subscribe("a").await.unwrap();
        client.publish("a", &body).await.unwrap();
        assert!(echo.next().await.unwrap().unwrap().body() == body);
        assert!(server.broker(|it| it.violations().is_empty()));
    }
}

#[test]
fn a_thread_can_wait_for_a_condition() {
    let server = Server::loopback(Broker::new()).unwrap();
    let has_client = |broker: &Broker| !broker.connections().is_empty();
    assert!(!server.wait_until(Duration::ZERO, has_client));
    let _socket = TcpStream::connect(&server.url()["nats://".len()..]).unwrap();
    assert!(server.wait_until(LONG, has_client));
}

#[tokio::test(start_paused = true)]
async fn dropping_the_server_ends_its_connections() {
    let (server, client) = in_memory().await;
    drop(server);
    assert!(client.flush().await.is_err());
}
