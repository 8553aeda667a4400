//! What the client allocates, and what kept messages hold.

use std::time::Duration;

use allocation_counter::measure;
use exuvia_nats_proto::{
    Action, Client, Error, Instant, Machine, Operation, Request, Source, Step, Wire,
};

const NOW: Instant = Instant::ZERO;

fn connected() -> (Client, Wire) {
    let mut client = Client::new("localhost".parse().unwrap(), 1);
    client.handle_timeout(NOW);
    let Some(Action::Dial { mut wire, .. }) = client.poll_action() else {
        panic!("the client did not dial");
    };
    client.handle_connected(NOW, wire.generation());
    exchange(&mut client, &mut wire, b"INFO {}\r\nPONG\r\n");
    (client, wire)
}

fn exchange(client: &mut Client, wire: &mut Wire, input: &[u8]) {
    client.poll_transmit(NOW, &mut wire.outbound);
    wire.outbound.advance(usize::MAX);
    wire.inbound.push(input);
    client.handle_read(NOW, &mut wire.inbound);
    while client.poll_ready().is_some() {}
}

fn allocations_once_warm(mut round: impl FnMut()) -> u64 {
    (0..50).for_each(|_| round());
    measure(|| (0..50).for_each(|_| round())).count_total
}

#[test]
fn publishing_allocates_nothing() {
    let (mut client, mut wire) = connected();
    let count = allocations_once_warm(|| {
        for _ in 0..5000 {
            client.publish("bench", &[0; 16]).unwrap();
        }
        exchange(&mut client, &mut wire, b"");
    });
    assert_eq!((count, client.stats().messages_sent), (0, 500_000));
}

#[test]
fn receiving_allocates_nothing() {
    let (mut client, mut wire) = connected();
    let mut subscription = client.subscribe("bench").unwrap();
    let input = "MSG bench 1 16\r\n0123456789abcdef\r\n".repeat(5000);
    let count = allocations_once_warm(|| {
        exchange(&mut client, &mut wire, input.as_bytes());
        let items = std::iter::from_fn(|| subscription.next(&mut client).done()?);
        assert_eq!(items.flatten().count(), 5000);
    });
    assert_eq!(count, 0);
}

#[test]
fn a_request_and_its_reply_allocate_nothing() {
    let (mut client, mut wire) = connected();
    let mut first = Request::new("bench", "");
    assert!(first.advance(&mut client).done().is_none());
    client.poll_transmit(NOW, &mut wire.outbound);
    let sent = String::from_utf8(wire.outbound.take()).unwrap();
    let inbox = sent.split_whitespace().find_map(|it| it.strip_suffix(".*"));
    let reply = |n| format!("MSG {}.{n} 0 0\r\n\r\n", inbox.unwrap());
    let replies: Vec<_> = (2..102).map(reply).collect();
    let mut replies = replies.iter();
    let count = allocations_once_warm(|| {
        let mut request = Request::new("bench", "");
        assert!(request.advance(&mut client).done().is_none());
        exchange(&mut client, &mut wire, replies.next().unwrap().as_bytes());
        assert!(matches!(request.advance(&mut client), Step::Done(Ok(_))));
    });
    assert_eq!(count, 0);
}

#[test]
fn requests_that_are_never_answered_keep_no_memory() {
    let (mut client, mut wire) = connected();
    let (mut now, timeout) = (NOW, Duration::from_secs(5));
    let mut round = || {
        let request = |_| Request::new("void", "").timeout(timeout);
        let mut requests = Vec::from_iter((0..200).map(request));
        for request in &mut requests {
            assert!(request.advance(&mut client).done().is_none());
        }
        client.poll_transmit(now, &mut wire.outbound);
        let (cancelled, expiring) = requests.split_at_mut(100);
        cancelled.iter_mut().for_each(|it| it.cancel(&mut client));
        now += timeout;
        client.handle_timeout(now);
        for request in expiring {
            let failure = request.advance(&mut client).done().unwrap().unwrap_err();
            assert!(matches!(failure, Error::RequestTimeout { sent: true, .. }));
        }
        client.poll_transmit(now, &mut wire.outbound);
        let sent = String::from_utf8(wire.outbound.take()).unwrap();
        let pongs = "PONG\r\n".repeat(sent.matches("PING").count());
        wire.inbound.push(pongs.as_bytes());
        client.handle_read(now, &mut wire.inbound);
        while client.poll_ready().is_some() {}
    };
    // Write buffers change hands, so it takes some rounds until each has held a whole burst.
    (0..100).for_each(|_| round());
    assert_eq!(measure(|| (0..250).for_each(|_| round())).bytes_current, 0);
}

#[test]
fn one_small_message_kept_from_each_of_ten_thousand_reads_holds_under_16_mib() {
    let (mut client, mut wire) = connected();
    let mut subscription = client.subscribe("bench").unwrap();
    let filler = "x".repeat(64 << 10);
    let input = format!("MSG bench 1 16\r\n0123456789abcdef\r\nMSG bench 1 65536\r\n{filler}\r\n");
    let mut kept = Vec::new();
    let usage = measure(|| {
        for _ in 0..10_000 {
            exchange(&mut client, &mut wire, input.as_bytes());
            let items = std::iter::from_fn(|| subscription.next(&mut client).done()?);
            kept.extend(items.flatten().filter(|it| it.body().len() == 16));
        }
    });
    assert!(kept.len() == 10_000 && kept.iter().all(|it| it.body() == b"0123456789abcdef"));
    assert!(usage.bytes_max < 16 << 20, "{usage:?}");
}
