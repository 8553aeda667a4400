//! Steps that many tests take with the handles.

use std::ops::Range;
use std::pin::Pin;
use std::sync::atomic::{AtomicU32, Ordering};
use std::task::{Context, Waker};

use exuvia_runtime::amqp::*;
use exuvia_tests::{PATIENCE, Proxy, RabbitMq, wait_for, wait_until};

pub(crate) use crate::nats::steps::{block_on, millis};
pub(crate) use exuvia_tokio::amqp::Options;

/// A name that no other test uses.
pub(crate) fn unique(kind: &str) -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!("amqp-{kind}-{}", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// Settings that retry quickly, and whose deadlines a busy machine does not reach.
pub(crate) fn config(urls: &str) -> Config {
    let mut config: Config = urls.parse().unwrap();
    config.reconnect.backoff.first = millis(1);
    config.reconnect.backoff.max = millis(20);
    config.reconnect.attempt_timeout = PATIENCE;
    config.restore_backoff.max = millis(100);
    config.publish.gate = PATIENCE;
    config.call_timeout = PATIENCE;
    config.close_timeout = PATIENCE;
    config.replay_timeout = PATIENCE;
    config
}

#[track_caller]
pub(crate) fn connect(options: impl Into<Options>) -> Client {
    block_on(async { exuvia_tokio::amqp::connect(options).await }).unwrap()
}

/// A client of the shared broker.
#[track_caller]
pub(crate) fn direct() -> Client {
    connect(config(&RabbitMq::shared().url()))
}

/// A client of the shared broker, behind a proxy of its own.
#[track_caller]
pub(crate) fn proxied(adjust: impl FnOnce(&mut Config)) -> (Proxy, Client) {
    let proxy = Proxy::start(RabbitMq::shared().port());
    let mut config = config(&proxy.amqp_url());
    adjust(&mut config);
    (proxy, connect(config))
}

/// Declares what `build` makes of a fresh name, and gives the name.
#[track_caller]
pub(crate) fn declared<D>(client: &Client, build: impl FnOnce(String) -> D) -> String
where
    D: proto::ops::Declaration,
{
    let name = unique("declared");
    client.declare(build(name.clone())).wait().unwrap();
    name
}

#[track_caller]
pub(crate) fn bind(client: &Client, queue: &str, exchange: &str, key: &str) {
    let binding = Binding::queue(queue, exchange).key(key);
    client.declare(binding).wait().unwrap();
}

#[track_caller]
pub(crate) fn publish(client: &Client, message: Message<'_>) -> Result<Confirmed, Reason> {
    let outcome = client.publisher().publish(message).wait();
    outcome.map_err(|error| error.reason().clone())
}

pub(crate) fn numbered(queue: &str, number: u64) -> Message<'_> {
    Message::to_queue(queue, number.to_string())
}

/// Queues every message before it waits for any outcome.
#[track_caller]
pub(crate) fn pipeline<'a>(
    publisher: &'a Publisher,
    messages: impl IntoIterator<Item = Message<'a>>,
) -> Vec<Result<Confirmed, PublishError>> {
    let queued = Vec::from_iter(messages.into_iter().map(|it| publisher.enqueue(it).wait()));
    queued.into_iter().map(|confirm| confirm?.wait()).collect()
}

/// Publishes each number as a message, and returns once all are confirmed.
#[track_caller]
pub(crate) fn fill(client: &Client, queue: &str, numbers: Range<u64>) {
    for outcome in pipeline(&client.publisher(), numbers.map(|it| numbered(queue, it))) {
        outcome.unwrap();
    }
}

#[track_caller]
pub(crate) fn number(message: &Received) -> u64 {
    str::from_utf8(message.body()).unwrap().parse().unwrap()
}

#[track_caller]
pub(crate) fn consume(client: &Client, what: impl Into<Consume>) -> Consumer {
    client.consume(what).wait().unwrap()
}

#[track_caller]
pub(crate) fn next(consumer: &mut Consumer) -> Delivery {
    let item = block_on(consumer.next());
    item.expect("the consumer has ended").unwrap()
}

/// Acknowledges a delivery and keeps its message.
#[track_caller]
pub(crate) fn acked(delivery: Delivery) -> Received {
    let (message, token) = delivery.into_parts();
    token.ack().unwrap();
    message
}

/// Acknowledges the next `count` deliveries, and gives their numbers.
#[track_caller]
pub(crate) fn take(consumer: &mut Consumer, count: usize) -> Vec<u64> {
    (0..count).map(|_| number(&acked(next(consumer)))).collect()
}

/// Waits until the queue has a message.
#[track_caller]
pub(crate) fn get(client: &Client, queue: &str) -> Delivery {
    wait_for("a message", || client.get(queue).wait().unwrap())
}

/// Empties a queue, and gives the numbers that it held.
#[track_caller]
pub(crate) fn contents(client: &Client, queue: &str) -> Vec<u64> {
    let deliveries = std::iter::from_fn(|| client.get(queue).wait().unwrap());
    deliveries.map(|it| number(&acked(it))).collect()
}

/// Waits until a queue has this many ready messages and consumers.
#[track_caller]
pub(crate) fn await_counts(client: &Client, queue: &str, messages: u32, consumers: u32) {
    wait_until("the queue's counts", || {
        let info = client.inspect_queue(queue).wait().unwrap();
        (info.messages, info.consumers) == (messages, consumers)
    });
}

/// Passes over events until `pick` takes one.
#[track_caller]
pub(crate) fn event<T>(events: &mut Events, pick: impl FnMut(Event) -> Option<T>) -> T {
    let found = std::iter::from_fn(|| block_on(events.next())).find_map(pick);
    found.expect("the client has ended")
}

/// Passes over events until one matches the pattern.
macro_rules! await_event {
    ($events:expr, $pattern:pat $(if $guard:expr)?) => {
        event($events, |event| matches!(event, $pattern $(if $guard)?).then_some(()))
    };
}
pub(crate) use await_event;

/// Runs `fault`, and waits until the client has recovered on a new connection.
#[track_caller]
pub(crate) fn recover_from(client: &Client, fault: impl FnOnce()) {
    let before = client.stats().reconnects;
    fault();
    wait_until("the recovery", || {
        client.stats().reconnects > before && client.is_connected()
    });
}

/// The reply code that a call was refused with.
#[track_caller]
pub(crate) fn code<T>(result: Result<T, Error>) -> u16 {
    match result.err().expect("a refusal") {
        Error::Broker(error) => error.code,
        other => panic!("not the broker's refusal: {other}"),
    }
}

/// The position of each failed publish, with the reply code that it was refused with.
#[track_caller]
pub(crate) fn refusals(outcomes: &[Result<Confirmed, PublishError>]) -> Vec<(usize, u16)> {
    let refusal =
        |(at, outcome): (_, &Result<_, PublishError>)| match outcome.as_ref().err()?.reason() {
            Reason::Refused(error) => Some((at, error.code)),
            other => panic!("publish {at}: {other}"),
        };
    outcomes.iter().enumerate().filter_map(refusal).collect()
}

/// Checks that `stored` has each `wanted` number, first seen in order, and at most `copies` times.
#[track_caller]
pub(crate) fn assert_all_stored(stored: &[u64], wanted: impl Iterator<Item = u64>, copies: usize) {
    let mut seen = std::collections::HashMap::new();
    let is_first = |number: &u64| *seen.entry(*number).and_modify(|it| *it += 1).or_insert(1) == 1;
    let firsts = Vec::from_iter(stored.iter().copied().filter(is_first));
    assert_eq!(firsts, Vec::from_iter(wanted));
    assert!(seen.values().all(|count| *count <= copies), "{stored:?}");
}

/// Polls a call once, so that it is under way.
pub(crate) fn begun<F: Future + Unpin>(mut call: F) -> F {
    let _ = Pin::new(&mut call).poll(&mut Context::from_waker(Waker::noop()));
    call
}

/// Whether the client has written `bytes` on its latest connection, and the proxy passed them on.
pub(crate) fn has_sent(proxy: &Proxy, bytes: &[u8]) -> bool {
    let sent = proxy.transcripts().pop().unwrap().to_broker;
    sent.windows(bytes.len()).any(|window| window == bytes)
}
