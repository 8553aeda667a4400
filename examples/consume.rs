//! `consume URL SOURCE [COUNT]` prints each body on a line, and then acks it.
//!
//! SOURCE is a subject or an existing queue. Once the broker has the subscription, it writes
//! `consuming SOURCE` to stderr.

use std::process::ExitCode;

use exuvia_examples::{Log, Protocol, Result, consumer_arguments, note, print};
use exuvia_tokio::{amqp, nats};

#[tokio::main]
async fn main() -> ExitCode {
    let mut log = Log::default();
    let result = run(&mut log).await;
    log.finish(result)
}

async fn run(log: &mut Log) -> Result {
    let (url, source, count) = consumer_arguments("consume")?;
    match Protocol::of(&url)? {
        Protocol::Amqp => consume_amqp(&url, &source, count, log).await,
        Protocol::Nats => consume_nats(&url, &source, count, log).await,
    }
}

async fn consume_amqp(url: &str, queue: &str, mut left: u64, log: &mut Log) -> Result {
    let client = amqp::connect(url).await?;
    log.follow(client.events());
    let mut deliveries = client.consume(queue).await?;
    note(format_args!("consuming {queue}"));

    while left > 0 {
        match deliveries.next().await.ok_or("the consumer has ended")? {
            Ok(delivery) => {
                print(&[delivery.body()])?;
                delivery.ack().unwrap_or_else(note);
                left -= 1;
            }
            Err(amqp::ConsumeError::Failed(error)) => return Err(error.into()),
            // It was not printed, so it stays in the queue.
            Err(skipped) => note(skipped),
        }
    }
    Ok(client.close().await?)
}

async fn consume_nats(url: &str, subject: &str, mut left: u64, log: &mut Log) -> Result {
    let client = nats::connect(url).await?;
    log.follow(client.events());
    let mut messages = client.subscribe(subject).await?;
    if client.flush().await.is_ok() {
        note(format_args!("consuming {subject}"));
    }

    while left > 0 {
        match messages.next().await.ok_or("the subscription has ended")? {
            Ok(message) => {
                print(&[message.body()])?;
                left -= 1;
            }
            Err(gap @ (nats::Error::Dropped(_) | nats::Error::TooLarge { .. })) => note(gap),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(client.close().await?)
}
