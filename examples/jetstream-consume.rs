//! `jetstream-consume URL STREAM CONSUMER [COUNT]` prints each body on a line, and then acks it.
//!
//! It creates the durable consumer if that is missing. Once it reads from it, it writes
//! `consuming STREAM` to stderr.

use std::process::ExitCode;

use exuvia_examples::{Log, Result, arguments, note, parse_count, print};
use exuvia_tokio::nats;
use exuvia_tokio::nats::jetstream::{AckPolicy, ConsumerConfig, Error, Pull};

/// The most messages that it asks for at once.
const BATCH: u64 = 500;

#[tokio::main]
async fn main() -> ExitCode {
    let mut log = Log::default();
    let result = run(&mut log).await;
    log.finish(result)
}

async fn run(log: &mut Log) -> Result {
    let arguments = arguments()?;
    let (url, stream, name, mut left) = match &arguments[..] {
        [url, stream, name] => (url, stream, name, u64::MAX),
        [url, stream, name, count] => (url, stream, name, parse_count(count)?),
        _ => return Err("usage: jetstream-consume URL STREAM CONSUMER [COUNT]".into()),
    };
    let client = nats::connect(url).await?;
    log.follow(client.events());
    let jetstream = client.jetstream();
    let consumer =
        (jetstream.get_or_create_consumer(stream, &ConsumerConfig::durable(name))).await?;

    note(format_args!("consuming {stream}"));

    // A slow reader of stdout must not make the server deliver the waiting messages again.
    let pull = Pull::new().max_bytes(64 << 20).auto_progress();
    let acked = consumer.config.ack_policy != AckPolicy::None;
    while left > 0 {
        // It never asks for more than it will print, so the next run goes on in order.
        let batch = pull.clone().max_messages(left.min(BATCH) as usize);
        let mut messages = jetstream.fetch(&consumer, batch).await?;
        while let Some(message) = messages.next().await {
            match message {
                Ok(message) => {
                    print(&[message.body()])?;
                    left -= 1;
                    if left == 0 && acked {
                        message.ack_confirmed().await?;
                    } else {
                        message.ack()?;
                    }
                }
                Err(Error::NoAnswer(_)) => {}
                Err(Error::Core(skipped @ nats::Error::TooLarge { .. })) => note(skipped),
                Err(error) => return Err(error.into()),
            }
        }
    }
    Ok(client.close().await?)
}
