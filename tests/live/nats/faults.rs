//! Links that are cut or fall silent.

use exuvia_tests::{Direction, Fault, Nats, Proxy, wait_until};
use exuvia_tokio::nats::{Cause, Config, Error, Event, Request};

use super::drivers::on_each_driver;
use super::steps::*;

/// No keep-alive of either side gets among the bytes that a test counts.
fn quiet_link() -> (Nats, Proxy, Config) {
    let server = Nats::start();
    let proxy = Proxy::start(server.port());
    let mut config: Config = proxy.nats_url().parse().unwrap();
    config.keep_alive.interval = millis(600_000);
    config.keep_alive.dead_after = millis(1_200_000);
    (server, proxy, config)
}

#[test]
fn half_a_payload_is_not_completed_by_the_next_socket() {
    on_each_driver(|driver| {
        let (server, proxy, config) = quiet_link();
        let mut client = driver.connect(config).unwrap();
        let mut messages = client.subscribe("foo");

        let half = b"MSG foo 1 12\r\nhalf".len();
        proxy.inject(Fault::CutAfter(Direction::ToClient, half));
        send_raw(&server, b"PUB foo 12\r\nhalf of this\r\n");
        client.await_reconnects(1);
        client.flush().unwrap();
        send_raw(&server, b"PUB foo 5\r\nwhole\r\n");

        assert_eq!(client.next(&mut messages).unwrap().body(), b"whole");
    });
}

#[test]
fn a_cut_in_a_publish_leaves_no_bytes_and_every_message_is_accounted_for() {
    on_each_driver(|driver| {
        let (server, proxy, config) = quiet_link();
        let observer = connect(server.url());
        let mut seen = subscribe(&observer, "out");
        let mut client = driver.connect(config).unwrap();

        let ten_and_a_half = b"PUB out 2\r\n10\r\n".len() * 10 + 8;
        proxy.refuse();
        proxy.inject(Fault::CutAfter(Direction::ToBroker, ten_and_a_half));
        let publish = |client: &mut exuvia_tokio::nats::proto::Client, numbers| {
            for number in numbers {
                client.publish("out", format!("{number}")).unwrap();
            }
        };
        client.with(|client| publish(client, 10..40));
        let in_doubt = client.event(|event| match event {
            Event::Disconnected { in_doubt, .. } => Some(in_doubt),
            _ => None,
        });
        assert_eq!(in_doubt, 30);
        for expected in 10..20 {
            assert_eq!(number(&next(&mut seen).unwrap()), expected);
        }

        client.with(|client| publish(client, 40..50));
        proxy.heal();
        let Err(Error::Lost { losses, .. }) = client.flush() else {
            panic!("the flush hid the loss");
        };
        assert_eq!((losses.in_doubt, losses.unsent), (30, 0));
        client.flush().unwrap();
        seen.drain();
        assert_eq!(numbers_to_end(&mut seen), Vec::from_iter(40..50));
        let second = proxy.transcripts().pop().unwrap().to_broker;
        assert!(second.starts_with(b"CONNECT {"));
    });
}

#[test]
fn a_silent_link_is_found_under_steady_publishing_and_the_flush_fails() {
    on_each_driver(|driver| {
        let (_server, proxy, mut config) = quiet_link();
        config.keep_alive.dead_after = millis(1500);
        let mut client = driver.connect(config).unwrap();
        proxy.inject(Fault::Silence);

        client.until(|client| {
            if client.stats().reconnects > 0 || !client.is_connected() {
                return Some(());
            }
            client.publish("steady", "tick").unwrap();
            None
        });
        let (cause, in_doubt) = client.event(|event| match event {
            Event::Disconnected {
                cause, in_doubt, ..
            } => Some((cause, in_doubt)),
            _ => None,
        });
        assert!(matches!(cause, Cause::Silent(_)), "{cause}");
        assert!(in_doubt > 0);
        let failure = client.flush().unwrap_err();
        assert!(matches!(failure, Error::Lost { losses, .. } if losses.in_doubt == in_doubt));
        client.round_trip();
    });
}

#[test]
fn a_reconnect_that_is_cut_at_any_byte_starts_again() {
    let (server, proxy, mut config) = quiet_link();
    config.reconnect.backoff.max = millis(1);
    let client = connect(config);
    let mut messages = subscribe(&client, "kept");
    let whole = proxy.transcripts().remove(0);
    // The last bytes are those of the flush and perhaps of the server's first ping.
    let cuts = (1..whole.to_broker.len() - 12).map(|at| (Direction::ToBroker, at));
    let cuts = cuts.chain((1..whole.to_client.len() - 18).map(|at| (Direction::ToClient, at)));
    let planned = cuts.map(|(way, at)| proxy.on_next(Fault::CutAfter(way, at)));
    let planned = planned.count();

    proxy.cut();
    wait_until("every cut", || proxy.accepted() > planned + 1);
    client.flush().wait().unwrap();
    send_raw(&server, b"PUB kept 1\r\n7\r\n");
    assert_eq!(number(&next(&mut messages).unwrap()), 7);
}

#[test]
fn subscriptions_are_back_before_the_publishes_of_an_outage_go_out() {
    let mut server = Nats::start();
    let client = connect(server.url());
    let mut messages = subscribe(&client, "held");
    server.kill();
    wait_until("the loss", || !client.is_connected());
    for number in 0..100 {
        client.publish("held", number.to_string()).wait().unwrap();
    }
    server.start_again();
    client.flush().wait().unwrap();
    messages.drain();
    assert_eq!(numbers_to_end(&mut messages), Vec::from_iter(0..100));
}

#[test]
fn what_outwaits_the_gate_or_its_deadline_is_reported_and_never_sent() {
    let (server, proxy, mut config) = quiet_link();
    config.gate = millis(200);
    let observer = connect(server.url());
    let mut seen = subscribe(&observer, "late");
    let client = connect(config);
    proxy.outage();
    wait_until("the loss", || !client.is_connected());

    let request = Request::new("late", "1").timeout(millis(20));
    let failure = client.request_message(request).wait().unwrap_err();
    assert!(matches!(failure, Error::RequestTimeout { sent: false, .. }));
    client.publish("late", "2").wait().unwrap();
    let failure = client.flush().wait().unwrap_err();
    assert!(matches!(failure, Error::Lost { losses, .. } if losses.unsent == 1));

    proxy.heal();
    wait_until("the reconnect", || client.is_connected());
    publish_numbers(&client, "late", 3..4);
    assert_eq!(number(&next(&mut seen).unwrap()), 3);
}

#[test]
fn a_request_gets_its_reply_on_the_next_socket() {
    let (server, proxy, config) = quiet_link();
    let responder = connect(server.url());
    let mut requests = subscribe(&responder, "slow");
    let client = connect(config);
    std::thread::scope(|scope| {
        let caller = scope.spawn(|| client.request("slow", "").wait());
        let request = next(&mut requests).unwrap();
        proxy.cut();
        wait_until("the reconnect", || client.stats().reconnects == 1);
        client.flush().wait().unwrap();
        responder.reply(&request, "9").wait().unwrap();
        assert_eq!(number(&caller.join().unwrap().unwrap()), 9);
    });
}

#[test]
fn an_idle_client_answers_the_servers_pings() {
    let server = Nats::with_config("ping_interval: \"200ms\"\nping_max: 5");
    on_each_driver(|driver| {
        let proxy = Proxy::start(server.port());
        let mut client = driver.connect(proxy.nats_url()).unwrap();
        let answers = || {
            proxy.transcripts()[0]
                .to_broker
                .windows(4)
                .filter(|it| it == b"PONG")
                .count()
        };
        client.until(|_| (answers() > 6).then_some(()));
        assert_eq!(proxy.accepted(), 1);
    });
}
