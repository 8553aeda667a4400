//! Bursts, slow readers, bad input from either side, and memory.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use exuvia_tests::{Isolated, Nats, PATIENCE};
use exuvia_tokio::link::Operation;
use exuvia_tokio::nats::{
    self, Cause, Config, Error, Event, Headers, Message, Overflow, Request, Subscribe,
};

use super::drivers::{Driven, Driver};
use super::steps::*;

#[tokio::test]
async fn a_burst_of_a_million_reaches_a_reader_on_the_same_thread() {
    const COUNT: u32 = 1_000_000;
    let server = Nats::start();
    let client = nats::connect(server.url()).await.unwrap();
    let mut messages = client.subscribe("burst").await.unwrap();
    let publish = async {
        for number in 0..COUNT {
            let body = number.to_be_bytes();
            client.publish("burst", &body).await.unwrap();
        }
    };
    let read = async {
        for number in 0..COUNT {
            let message = messages.next().await.unwrap().unwrap();
            assert_eq!(message.body(), number.to_be_bytes());
        }
    };
    let both = async { tokio::join!(publish, read) };
    tokio::time::timeout(PATIENCE * 3, both).await.unwrap();
}

#[test]
fn a_subscriber_that_stops_reading_loses_a_counted_number_and_harms_no_other() {
    const LIMIT: usize = 1 << 20;
    let server = Nats::start();
    let client = connect(server.url());
    let mut idle = subscribe(&client, Subscribe::new("idle").buffer_bytes(LIMIT));
    let mut other = subscribe(&client, "other");

    for round in 0..20 {
        for _ in 0..1000 {
            client.publish("idle", &[0; 1000]).wait().unwrap();
        }
        publish_numbers(&client, "other", round..round + 1);
        assert_eq!(number(&next(&mut other).unwrap()), round);
        assert!(client.stats().buffered_in <= LIMIT as u64);
    }
    event(&mut client.events(), |event| {
        matches!(event, Event::SlowConsumer { subject, .. } if subject == "idle").then_some(())
    });

    let mut kept = 0;
    let dropped = loop {
        match next(&mut idle) {
            Ok(_) => kept += 1,
            Err(Error::Dropped(count)) => break count,
            Err(error) => panic!("{error}"),
        }
    };
    assert_eq!((kept + dropped, client.stats().drops), (20_000, dropped));
    publish_numbers(&client, "idle", 5..6);
    idle.drain();
    assert_eq!(numbers_to_end(&mut idle), [5]);
    assert_eq!(client.stats().buffered_in, 0);
}

#[test]
fn pausing_reads_drops_nothing() {
    let server = Nats::start();
    let mut config: Config = server.url().parse().unwrap();
    (config.overflow, config.subscription_bytes) = (Overflow::PauseReads, 4096);
    let client = connect(config);
    let mut messages = subscribe(&client, "paused");
    publish_numbers(&connect(server.url()), "paused", 0..20_000);
    for expected in 0..20_000 {
        assert_eq!(number(&next(&mut messages).unwrap()), expected);
    }
}

#[test]
fn a_call_that_would_break_the_protocol_fails_alone() {
    let server = Nats::with_config("max_payload: 1000");
    let client = connect(server.url());
    let mut messages = subscribe(&client, ">");
    let is_refused = |result: Result<(), Error>| matches!(result, Err(Error::Invalid(_)));
    let long = "s".repeat(5000);

    (0..10).for_each(|number| client.publish("ok", number.to_string()).wait().unwrap());
    for bad in ["", "a b", "a\tb", "a\r\nPUB b 0\r\n", "a\n", &long] {
        assert!(is_refused(client.publish(bad, "").wait()), "{bad:?}");
        assert!(is_refused(client.request(bad, "").wait().map(drop)));
        assert!(is_refused(client.subscribe(bad).wait().map(drop)));
        let message = Message::new("ok", "").reply_to(bad);
        assert!(is_refused(client.publish_message(message).wait()));
        let group = Subscribe::new("ok").queue(bad);
        assert!(is_refused(client.subscribe(group).wait().map(drop)));
    }
    for (name, value) in [
        ("A B", "v"),
        ("A\r\nB", "v"),
        ("A:", "v"),
        ("A", "v\r\nB: w"),
    ] {
        assert!(Headers::new().with(name, value).is_err());
    }
    let headers = Headers::new().with("Weight", "heavy").unwrap();
    let message = Message::new("ok", &[0; 990]).headers(&headers);
    assert!(is_refused(client.publish_message(message).wait()));
    publish_numbers(&client, "ok", 10..20);

    messages.drain();
    assert_eq!(numbers_to_end(&mut messages), Vec::from_iter(0..20));
    assert_eq!(client.stats().reconnects, 0);
}

#[test]
fn the_largest_subject_and_body_that_are_accepted_suit_the_server() {
    let server = Nats::start();
    let client = connect(server.url());
    let headers = Headers::new().with("A", "b").unwrap();
    let mut refused = 0;
    for length in 4070..4100 {
        let subject = "s".repeat(length);
        let message = Message::new(&subject, "x").reply_to("r");
        let results = [
            client.subscribe(&subject).wait().map(drop),
            client.publish(&subject, "x").wait(),
            client.publish_message(message.headers(&headers)).wait(),
        ];
        refused += results.iter().filter(|result| result.is_err()).count();
    }
    assert!((1..60).contains(&refused));
    let mut messages = subscribe(&client, "full");
    client.publish("full", vec![1; 1 << 20]).wait().unwrap();
    assert_eq!(next(&mut messages).unwrap().body().len(), 1 << 20);
    assert_eq!(client.stats().reconnects, 0);
}

#[test]
fn another_publishers_odd_headers_cost_no_message() {
    let server = Nats::start();
    let client = connect(server.url());
    let mut messages = subscribe(&client, "odd");
    let blocks: [&[u8]; 4] = [
        b"NATS/1.0\r\nCity: K\xf6ln\r\n\r\n",
        b"NATS/1.0\r\nno colon\r\n\r\n",
        b"NATS/1.0\r\nOpen: ended",
        b"\x00\xff junk \r\nMSG odd 1 0\r\n",
    ];
    for block in blocks {
        let line = format!("HPUB odd {} {}\r\n", block.len(), block.len() + 4);
        send_raw(&server, &[line.as_bytes(), block, b"body\r\n"].concat());
    }

    let received = blocks.map(|block| {
        let message = next(&mut messages).unwrap();
        assert_eq!(
            (message.header_block(), message.body()),
            (block, &b"body"[..])
        );
        message
    });
    assert_eq!(
        received[0].headers().unwrap().get("City").unwrap(),
        b"K\xf6ln"
    );
    assert!(received[1..].iter().all(|it| it.headers().is_err()));
    assert_eq!(client.stats().reconnects, 0);
}

#[test]
fn requests_that_expire_or_are_dropped_leave_nothing_behind() {
    let server = Nats::start();
    // Its own subscription keeps the server from answering that there are no responders.
    let bystander = connect(server.url());
    let _deaf = subscribe(&bystander, "void");
    // On this driver every allocation is made on the counted thread.
    let mut client = Driver::OwnPoll.connect(server.url()).unwrap();
    let mut round = || {
        let start = |client: &mut Driven, timeout| {
            let mut request = Request::new("void", "").timeout(timeout);
            assert!(client.with(|it| request.advance(it)).done().is_none());
            request
        };
        let expiring = Vec::from_iter((0..500).map(|_| start(&mut client, millis(5))));
        let dropped = Vec::from_iter((0..500).map(|_| start(&mut client, PATIENCE)));
        client.flush().unwrap();
        for mut request in dropped {
            client.with(|it| request.cancel(it));
        }
        for request in expiring {
            let failure = client.run(request).unwrap_err();
            assert!(matches!(failure, Error::RequestTimeout { .. }));
        }
    };
    (0..5).for_each(|_| round());
    let growth = allocation_counter::measure(|| (0..50).for_each(|_| round())).bytes_current;
    // Each keep-alive may bring another write buffer into use, which then grows to hold a burst.
    // The exact count needs virtual time, and is among the protocol crate's allocation tests.
    assert!(growth < 500_000, "50,000 requests kept {growth} bytes");
}

#[test]
fn an_absurd_size_ends_the_connection_with_memory_flat() {
    for line in [
        "MSG big 1 1152921504606846976",
        "HMSG big 1 4294967296 4294967296",
    ] {
        with_a_gibibyte_after(format!("{line}\r\n"), |client, _| {
            assert_protocol_error(client);
        });
    }
}

#[test]
fn an_endless_control_line_ends_the_connection_with_memory_flat() {
    for start in ["MSG ", "INFO {\"server_id\":\"", "-ERR '"] {
        with_a_gibibyte_after(start.into(), |client, _| assert_protocol_error(client));
    }
}

#[test]
fn a_message_of_a_gibibyte_is_skipped_with_memory_flat() {
    with_a_gibibyte_after(format!("MSG big 1 {}\r\n", 1 << 30), |_, messages| {
        let failure = next(messages).unwrap_err();
        assert!(matches!(failure, Error::TooLarge { size, .. } if size == 1 << 30));
        assert_eq!(next(messages).unwrap().body(), b"after");
    });
}

fn assert_protocol_error(client: &nats::Client) {
    let cause = event(&mut client.events(), |event| match event {
        Event::Disconnected { cause, .. } => Some(cause),
        _ => None,
    });
    assert!(matches!(cause, Cause::Protocol(_)), "{cause}");
    assert!(cause.to_string().len() < 300);
}

/// No real server sends this, so a script does, to a client in a process with 256 MiB.
fn with_a_gibibyte_after(start: String, check: fn(&nats::Client, &mut nats::Subscription)) {
    match Isolated::input() {
        None => return Isolated::new(&start).run(),
        Some(input) if input != start => return,
        Some(_) => {}
    }
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    // The client may hang up at any point.
    thread::spawn(move || feed(&listener.accept()?.0, &start));
    let client = connect(address);
    check(&client, &mut client.subscribe("big").wait().unwrap());
}

fn feed(mut socket: &TcpStream, start: &str) -> io::Result<()> {
    let mut lines = BufReader::new(socket).lines().map_while(Result::ok);
    socket.write_all(b"INFO {\"headers\":true}\r\n")?;
    lines.find(|line| line == "PING");
    socket.write_all(b"PONG\r\n")?;
    lines.find(|line| line.starts_with("SUB big"));
    socket.write_all(start.as_bytes())?;
    let mebibyte = vec![b'x'; 1 << 20];
    (0..1024).try_for_each(|_| socket.write_all(&mebibyte))?;
    socket.write_all(b"\r\nMSG big 1 5\r\nafter\r\n")?;
    lines.for_each(drop);
    Ok(())
}
