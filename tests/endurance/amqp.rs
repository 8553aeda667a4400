//! Confirmed publishes through a quorum queue.

use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use exuvia_mio::amqp::{self, Client, Config, Message, Queue, Reason};
use exuvia_tests::{Proxy, RabbitMq, wait_for, wait_until};

use crate::books::*;
use crate::chaos::{Cluster, Node, Witness, hurry, join};

const QUEUE: &str = "soak";

impl Node for RabbitMq {
    /// A node takes many seconds to start again.
    const KILL_EVERY: usize = 25;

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

    fn leader(nodes: &[Self]) -> Option<usize> {
        Some(wait_for("a leader of the queue", || {
            let leader = nodes[0].ctl(&["list_queues", "leader"]);
            nodes.iter().position(|it| leader.contains(&it.name()))
        }))
    }

    fn view(&self) -> String {
        let lists = [
            "list_queues leader messages_ready messages_unacknowledged consumers",
            "list_channels confirm messages_unconfirmed consumer_count messages_unacknowledged",
            "list_connections state channels",
        ];
        let list =
            |words: &str| format!("{words}\n{}", self.ctl(&Vec::from_iter(words.split(' '))));
        lists.map(list).join("\n")
    }
}

/// Prints the counts at the end of any run. After a failed one they tell which side stood still.
struct Tally(Arc<Books>);

impl Drop for Tally {
    fn drop(&mut self) {
        let (books, count) = (&self.0, |with| self.0.count(with, 0));
        let (sent, confirmed, seen) = (books.sent(), count(CONFIRMED), count(SEEN));
        let (unsent, failed) = (count(NOT_SENT), count(FAILED));
        let (missing, marked) = (books.count(CONFIRMED, SEEN), count(MARKED));
        println!(
            "  {sent} published: {confirmed} confirmed, {unsent} not sent, {failed} failed otherwise"
        );
        for (reason, times) in books.failures() {
            println!("    {times} times: {reason}");
        }
        println!("  {seen} received, {missing} confirmed ones missing");
        let repeated = count(SEEN_AGAIN);
        println!("  {marked} marked as possible duplicates, {repeated} received more than once");
    }
}

pub(crate) fn soak(nodes: [RabbitMq; 3], faults: usize) {
    println!("RabbitMQ {}", nodes[0].version());
    let (mut cluster, books) = (Cluster::new(nodes), Arc::new(Books::new()));
    let mut config: Config = cluster.urls(Proxy::amqp_url).parse().unwrap();
    hurry(&mut config.reconnect);
    let [sender, receiver] = [(); 2].map(|()| amqp::connect(config.clone()).wait().unwrap());
    sender.declare(Queue::quorum(QUEUE)).wait().unwrap();
    let consuming = consume(&receiver, Arc::clone(&books));
    let publishing = publish(&sender, Arc::clone(&books));

    let _tally = Tally(Arc::clone(&books));
    let _witnesses = [
        Witness("sender", sender.events()),
        Witness("receiver", receiver.events()),
    ];
    let reconnects = || sender.stats().reconnects + receiver.stats().reconnects;
    cluster.batter(faults, &books, reconnects);
    books.end_load();
    join("an outcome for every publish", publishing);
    wait_until("every confirmed message", || {
        books.count(CONFIRMED, SEEN) == 0
    });
    // A duplicate may still be on its way.
    let ready = || receiver.inspect_queue(QUEUE).wait().map(|it| it.messages);
    wait_until("an empty queue", || ready() == Ok(0));
    sender.close().wait().unwrap();
    receiver.close().wait().unwrap();
    join("the consumer's end", consuming);

    let count = |with| books.count(with, 0);
    let outcomes = count(CONFIRMED) + count(NOT_SENT) + count(FAILED);
    assert_eq!(outcomes, books.sent(), "outcomes");
    assert_eq!(books.corrupt(), 0, "corrupt");
    assert_eq!(
        count(NOT_SENT | SEEN),
        0,
        "received, yet reported as not sent"
    );
    assert_eq!(
        books.count(FRESH_AGAIN, MARKED),
        0,
        "unannounced duplicates"
    );
}

fn consume(client: &Client, books: Arc<Books>) -> JoinHandle<()> {
    let mut deliveries = client.consume(QUEUE).wait().unwrap();
    thread::spawn(move || {
        for delivery in deliveries.blocking().map(Result::unwrap) {
            let number = books.arrived(delivery.body());
            if let Some(number) = number.filter(|_| !delivery.is_redelivered()) {
                books.arrived_fresh(number);
            }
            // One whose ack is stale comes again, as a redelivery.
            let _ = delivery.ack();
        }
    })
}

/// The thread ends when every publish has its outcome.
fn publish(client: &Client, books: Arc<Books>) -> JoinHandle<()> {
    let (publisher, (confirms, unconfirmed)) = (client.publisher(), mpsc::channel());
    let load = Arc::clone(&books);
    thread::spawn(move || {
        load.load(|number, body| {
            let confirm = publisher.enqueue(Message::to_queue(QUEUE, body)).wait();
            confirms.send((number, confirm)).unwrap();
        });
    });
    thread::spawn(move || {
        for (number, confirm) in unconfirmed {
            let outcome = confirm.and_then(amqp::Confirm::wait);
            let (fact, marked) = match outcome.inspect_err(|it| books.failed(it.reason())) {
                Ok(confirmed) => (CONFIRMED, confirmed.may_be_duplicate),
                Err(error) if matches!(error.reason(), Reason::NotSent(_)) => (NOT_SENT, false),
                Err(error) => (FAILED, error.was_resent()),
            };
            books.note(number, if marked { fact | MARKED } else { fact });
        }
    })
}
