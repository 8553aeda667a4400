//! Lists of servers, discovery and moving between servers.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use exuvia_tests::{Nats, Port, Proxy, certificates, wait_until};
use exuvia_tokio::nats::{Cause, Client, Config, Endpoint, Error, Event, Options};

use super::drivers::{assert_fails, on_each_driver};
use super::steps::*;
use super::transports::own_ca;

fn port_of(client: &Client) -> u16 {
    client.server_info().unwrap().port
}

#[test]
fn the_client_goes_down_its_list_of_servers() {
    on_each_driver(|driver| {
        let (unused, mut first, second) = (Port::reserve(), Nats::start(), Nats::start());
        let urls = format!("{unused}, {}, {}", first.url(), second.url());
        let mut client = driver.connect(urls).unwrap();
        first.kill();
        client.await_reconnects(1);
        assert_eq!(
            client.with(|it| it.server_info().unwrap().port),
            second.port()
        );
        client.round_trip();
    });
}

#[test]
fn a_failed_first_connect_names_every_server() {
    let (one, two) = (Port::reserve(), Port::reserve());
    let shown = assert_fails(format!("{one},{two}"), &one.to_string());
    assert!(shown.contains(&two.to_string()));
}

#[test]
fn a_discovered_server_takes_over_unless_discovery_is_off() {
    let mut nodes = Nats::builder().cluster();
    let mut config: Config = nodes[0].url().parse().unwrap();
    let client = connect(config.clone());
    config.discover = false;
    config.reconnect.max_attempts = Some(2);
    let loner = connect(config);
    let mut messages = subscribe(&client, "kept");
    let discovered = event(&mut client.events(), |event| match event {
        Event::Discovered(endpoints) => Some(endpoints),
        _ => None,
    });
    assert_eq!(discovered.len(), 2);

    nodes[0].kill();
    wait_until("another server", || port_of(&client) != nodes[0].port());
    publish_numbers(&client, "kept", 1..2);
    assert_eq!(number(&next(&mut messages).unwrap()), 1);
    assert!(matches!(loner.flush().wait(), Err(Error::Connect(_))));
}

#[test]
fn advertised_addresses_are_checked_against_the_name_that_was_dialled() {
    let mut nodes = Nats::builder().tls(&certificates().name_only, "").cluster();
    assert_fails(Options::new(nodes[1].url()).tls(own_ca()), "wrong name");
    let client = connect(Options::new(nodes[0].tls_url()).tls(own_ca()));
    nodes[0].kill();
    assert_eq!(next_endpoint(&client).host, "127.0.0.1");
    client.flush().wait().unwrap();
}

#[test]
fn leaving_a_lame_duck_loses_no_publish() {
    let lame_duck = "lame_duck_grace_period: \"20s\"\nlame_duck_duration: \"30s\"";
    let [mut leaving, staying, other] = Nats::builder().config(lame_duck).cluster();
    let observer = connect(staying.url());
    let mut seen = subscribe(&observer, "load");
    // Interest takes a moment to cross the cluster, and `load` goes ahead of this.
    let mut probes = subscribe(&observer, "probe");
    let _answers = super::drivers::RUNTIME.spawn(async move {
        while let Some(Ok(probe)) = probes.next().await {
            observer.reply(&probe, "").await.unwrap();
        }
    });
    for node in [&leaving, &other] {
        let prober = connect(node.url());
        wait_until("interest", || prober.request("probe", "").wait().is_ok());
    }

    let client = connect(leaving.url());
    let count = publish_during(&client, || leaving.enter_lame_duck());
    assert_eq!(cause_of_move(&client), Cause::LameDuck);
    assert_ne!(port_of(&client), leaving.port());
    // Two routes carried them, so the later ones may overtake.
    let mut numbers = Vec::from_iter((0..count).map(|_| number(&next(&mut seen).unwrap())));
    numbers.sort_unstable();
    assert!(numbers.into_iter().eq(0..count));
}

#[test]
fn a_forced_reconnect_loses_no_publish() {
    let server = Nats::start();
    let observer = connect(server.url());
    let mut seen = subscribe(&observer, "load");
    let client = connect(server.url());
    let first = client.server_info().unwrap().client_id;

    let count = publish_during(&client, || client.reconnect());
    assert_eq!(cause_of_move(&client), Cause::Forced);
    assert_ne!(client.server_info().unwrap().client_id, first);
    seen.drain();
    assert!(numbers_to_end(&mut seen).into_iter().eq(0..count));
}

/// Publishes numbers from before `cause_move` until after the move, and returns how many.
fn publish_during(client: &Client, cause_move: impl FnOnce()) -> u64 {
    let moved = AtomicBool::new(false);
    let count = thread::scope(|scope| {
        let publisher = scope.spawn(|| {
            // The bound keeps the observer's buffer from filling, however slow the move is.
            let numbers = (0..300_000_u64).take_while(|_| !moved.load(Ordering::Relaxed));
            let publish = |number: u64| client.publish("load", number.to_string()).wait().unwrap();
            numbers.map(publish).count() as u64
        });
        wait_until("traffic", || client.stats().messages_sent > 1000);
        cause_move();
        wait_until("the move", || client.stats().reconnects == 1);
        moved.store(true, Ordering::Relaxed);
        publisher.join().unwrap()
    });
    publish_numbers(client, "load", count..count + 100);
    count + 100
}

fn cause_of_move(client: &Client) -> Cause {
    event(&mut client.events(), |event| match event {
        Event::Disconnected { cause, .. } => Some(cause),
        _ => None,
    })
}

#[test]
fn a_lame_duck_with_no_other_server_is_used_until_it_closes() {
    let mut server =
        Nats::with_config("lame_duck_grace_period: \"20s\"\nlame_duck_duration: \"30s\"");
    let client = connect(server.url());
    server.enter_lame_duck();
    event(&mut client.events(), |it| {
        matches!(it, Event::LameDuck(_)).then_some(())
    });
    publish_numbers(&client, "still", 0..10);
    assert_eq!(client.stats().reconnects, 0);
}

#[test]
fn a_waiting_publish_that_is_too_large_for_the_next_server_fails_alone() {
    let (roomy, tight) = (Nats::start(), Nats::with_config("max_payload: 100"));
    let proxy = Proxy::start(roomy.port());
    let client = connect(proxy.nats_url());
    let mut messages = subscribe(&client, "sized");
    proxy.outage();
    wait_until("the loss", || !client.is_connected());
    for body in ["1", &"0".repeat(101), "2"] {
        client.publish("sized", body).wait().unwrap();
    }
    proxy.retarget(tight.port());
    proxy.heal();
    let failure = client.flush().wait().unwrap_err();
    assert!(matches!(failure, Error::Lost { losses, .. } if losses.unsent == 1));
    messages.drain();
    assert_eq!(numbers_to_end(&mut messages), [1, 2]);
}

#[test]
fn a_full_server_says_so() {
    let server = Nats::with_config("max_connections: 1");
    let _first = connect(server.url());
    assert_fails(server.url(), "maximum connections exceeded");
}

#[test]
fn a_websocket_client_discovers_websocket_ports() {
    let mut nodes = Nats::builder().websocket().cluster();
    let client = connect(format!("ws://127.0.0.1:{}", nodes[0].websocket_port()));
    event(&mut client.events(), |it| {
        matches!(it, Event::Discovered(_)).then_some(())
    });
    nodes[0].kill();
    let endpoint = next_endpoint(&client);
    assert!(
        nodes[1..]
            .iter()
            .any(|node| node.websocket_port() == endpoint.port)
    );
}

/// Where the client's second connection leads.
fn next_endpoint(client: &Client) -> Endpoint {
    event(&mut client.events(), |event| match event {
        Event::Connected {
            endpoint,
            reconnects: 1,
            ..
        } => Some(endpoint),
        _ => None,
    })
}
