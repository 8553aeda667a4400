//! Core publishes across a cluster, with flushes and requests that wait meanwhile.

use std::sync::Arc;
use std::thread;

use exuvia_mio::nats::{self, Client, Config, Error};
use exuvia_tests::{Nats, Proxy};

use crate::books::{Books, SEEN, SEEN_AGAIN};
use crate::chaos::{Cluster, Node, Witness, hurry, join};

impl Node for Nats {
    const KILL_EVERY: usize = 5;

    fn port(&self) -> u16 {
        self.port()
    }

    fn kill(&mut self) {
        self.kill();
    }

    fn start_again(&mut self) {
        self.start_again();
    }

    fn log(&self) -> String {
        self.log()
    }
}

pub(crate) fn soak(nodes: [Nats; 3], faults: usize) {
    println!("nats-server {}", Nats::version());
    let (mut cluster, books) = (Cluster::new(nodes), Arc::new(Books::new()));
    let mut config: Config = cluster.urls(Proxy::nats_url).parse().unwrap();
    hurry(&mut config.reconnect);
    // The addresses that the servers advertise lead past the proxies.
    config.discover = false;
    let [sender, receiver] = [(); 2].map(|()| nats::connect(config.clone()).wait().unwrap());

    let mut messages = receiver.subscribe("soak").wait().unwrap();
    let (client, noted) = (receiver.clone(), Arc::clone(&books));
    let consuming = thread::spawn(move || {
        for message in messages.blocking().map(Result::unwrap) {
            noted.arrived(message.body());
            // Only requests can be answered.
            let _ = client.reply(&message, message.body()).wait();
        }
    });
    let (client, load) = (sender.clone(), Arc::clone(&books));
    let publishing = thread::spawn(move || publish(&client, &load));

    let _witnesses = [
        Witness("sender", sender.events()),
        Witness("receiver", receiver.events()),
    ];
    let reconnects = || sender.stats().reconnects + receiver.stats().reconnects;
    cluster.batter(faults, &books, reconnects);
    books.end_load();
    let (requests, answered) = join("the end of every call", publishing);
    for client in [&sender, &receiver] {
        let closed = client.close().wait();
        assert!(
            matches!(closed, Ok(()) | Err(Error::Lost { .. })),
            "{closed:?}"
        );
    }
    join("the subscription's end", consuming);

    let (sent, seen) = (books.sent(), books.count(SEEN, 0));
    println!("  {sent} published, {seen} received; {answered} of {requests} requests answered");
    assert_eq!(books.corrupt(), 0, "corrupt");
    assert_eq!(books.count(SEEN_AGAIN, 0), 0, "duplicates");
}

/// Sends every hundredth message as a request. Gives their number, and how many were answered.
fn publish(client: &Client, books: &Books) -> (usize, usize) {
    let (mut requests, mut answered) = (0, 0);
    books.load(|number, body| {
        if !number.is_multiple_of(100) {
            return client.publish("soak", body).wait().unwrap();
        }
        let flushed = client.flush().wait();
        assert!(
            matches!(flushed, Ok(()) | Err(Error::Lost { .. })),
            "{flushed:?}"
        );
        requests += 1;
        let request = nats::Request::from(nats::Message::new("soak", body));
        let deadline = std::time::Duration::from_millis(100);
        if let Ok(reply) = client.request_message(request.timeout(deadline)).wait() {
            assert!(reply.body() == body, "the reply to another request");
            answered += 1;
        }
    });
    (requests, answered)
}
