//! `jetstream-publish URL` publishes each `SUBJECT BODY` line of stdin to a stream, pipelined.
//!
//! Each message has a generated id, so one that is sent again after a fault is stored once. For
//! each line, in order, it prints `ok BODY` once the stream has the message, or else
//! `error BODY: reason`. It exits with 0 only if nothing failed.

use std::process::ExitCode;

use exuvia_examples::{Log, Result, failures, publish_lines, publisher_arguments};
use exuvia_tokio::nats;
use exuvia_tokio::nats::jetstream::{Message, PublisherOptions};

#[tokio::main]
async fn main() -> ExitCode {
    let mut log = Log::default();
    let result = run(&mut log).await;
    log.finish(result)
}

async fn run(log: &mut Log) -> Result {
    let client = nats::connect(publisher_arguments("jetstream-publish")?).await?;
    log.follow(client.events());
    let publisher = (client.jetstream()).publisher_with(PublisherOptions::with_ids());

    let enqueue =
        async |subject: &[u8], body: &[u8]| publisher.enqueue(Message::new(subject, body)).await;
    let failed = publish_lines(enqueue).await?;
    client.close().await?;
    failures(failed)
}
