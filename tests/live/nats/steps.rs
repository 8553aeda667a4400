//! Steps that many tests take with the handles.

use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::Duration;

use exuvia_tests::{Nats, PATIENCE};
use exuvia_tokio::nats::{self, Client, Error, Event, Events, Received, Subscribe, Subscription};

use super::drivers::RUNTIME;

pub(crate) const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

#[track_caller]
pub(crate) fn connect(options: impl Into<nats::Options>) -> Client {
    block_on(async { nats::connect(options).await }).unwrap()
}

/// The deadline is looked at first, so that a lost wake-up fails instead of only being slow.
#[track_caller]
pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    let outcome = RUNTIME.block_on(async {
        tokio::select! {
            biased;
            () = tokio::time::sleep(PATIENCE) => None,
            value = future => Some(value),
        }
    });
    outcome.expect("waited in vain")
}

/// Returns once the server has the subscription.
#[track_caller]
pub(crate) fn subscribe<'a>(client: &'a Client, to: impl Into<Subscribe<'a>>) -> Subscription {
    let subscription = client.subscribe(to).wait().unwrap();
    client.flush().wait().unwrap();
    subscription
}

/// Publishes each number as a message, and returns once the server has them.
#[track_caller]
pub(crate) fn publish_numbers(client: &Client, subject: &str, numbers: std::ops::Range<u64>) {
    for number in numbers {
        client.publish(subject, number.to_string()).wait().unwrap();
    }
    client.flush().wait().unwrap();
}

#[track_caller]
pub(crate) fn number(message: &Received) -> u64 {
    str::from_utf8(message.body()).unwrap().parse().unwrap()
}

#[track_caller]
pub(crate) fn next(subscription: &mut Subscription) -> Result<Received, Error> {
    block_on(subscription.next()).expect("the subscription has ended")
}

/// The numbers up to the end of the subscription.
#[track_caller]
pub(crate) fn numbers_to_end(subscription: &mut Subscription) -> Vec<u64> {
    let items = std::iter::from_fn(|| block_on(subscription.next()));
    items.map(|item| number(&item.unwrap())).collect()
}

/// Passes over events until `pick` takes one.
#[track_caller]
pub(crate) fn event<T>(events: &mut Events, pick: impl FnMut(Event) -> Option<T>) -> T {
    let found = std::iter::from_fn(|| block_on(events.next())).find_map(pick);
    found.expect("the client has ended")
}

/// Writes `bytes` as another client might, and returns once the server has dealt with them.
pub(crate) fn send_raw(server: &Nats, bytes: &[u8]) {
    let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, server.port())).unwrap();
    let login = b"CONNECT {\"verbose\":false,\"headers\":true}\r\n";
    let script = [login, bytes, b"PING\r\n"].concat();
    socket.write_all(&script).unwrap();
    let mut lines = BufReader::new(socket).lines();
    assert!(lines.any(|line| line.unwrap() == "PONG"));
}
