//! `publish URL` publishes each `TARGET BODY` line of stdin, pipelined.
//!
//! TARGET is a subject, or for AMQP `QUEUE` or `EXCHANGE/KEY`. For each line, in order, it prints
//! `ok BODY` once the broker is known to have the message, or else `error BODY: reason`. It exits
//! with 0 only if nothing failed.

use std::collections::HashSet;
use std::process::ExitCode;

use exuvia_examples::{
    Input, Line, Log, MALFORMED, Protocol, Result, amqp_message, failures, publish_lines,
    publisher_arguments,
};
use exuvia_tokio::{amqp, nats};

#[tokio::main]
async fn main() -> ExitCode {
    let mut log = Log::default();
    let result = run(&mut log).await;
    log.finish(result)
}

async fn run(log: &mut Log) -> Result {
    let url = &publisher_arguments("publish")?;
    failures(match Protocol::of(url)? {
        Protocol::Amqp => publish_amqp(url, log).await?,
        Protocol::Nats => publish_nats(url, log).await?,
    })
}

/// Returns how many lines failed.
async fn publish_amqp(url: &str, log: &mut Log) -> Result<u64> {
    let client = amqp::connect(url).await?;
    log.follow(client.events());
    let publisher = client.publisher();
    let enqueue =
        async |target: &[u8], body: &[u8]| publisher.enqueue(amqp_message(target, body)).await;
    let failed = publish_lines(enqueue).await?;
    client.close().await?;
    Ok(failed)
}

/// Returns how many lines failed.
async fn publish_nats(url: &str, log: &mut Log) -> Result<u64> {
    let client = nats::connect(url).await?;
    log.follow(client.events());
    let (mut input, mut events, mut failed) = (Input::start(), client.events(), 0);

    while let Some(lines) = input.next_batch().await? {
        let mut accepted = Vec::new();
        for line in &lines {
            accepted.push(match &line.target {
                Some(subject) => Some(client.publish(subject, &line.body).await),
                None => None,
            });
        }
        // NATS confirms no single message. The flush vouches for the whole batch.
        let flushed = client.flush().await;
        let denied = denied_subjects(&mut events);
        let is_denied = |line: &Line| line.target.as_ref().is_some_and(|it| denied.contains(it));
        // If the denied lines are all that is missing, the others have arrived.
        let only_denied = matches!(&flushed, Err(nats::Error::Lost { losses, .. })
            if losses.in_doubt + losses.unsent == 0
                && losses.denied == lines.iter().filter(|line| is_denied(line)).count() as u64);

        for (line, accepted) in lines.iter().zip(accepted) {
            failed += match (accepted, &flushed) {
                (None, _) => line.error(MALFORMED)?,
                (Some(Err(error)), _) => line.error(error)?,
                (_, Err(_)) if is_denied(line) => line.error("no permission to publish")?,
                (_, Err(error)) if !only_denied => line.error(error)?,
                (_, _) => line.ok()?,
            };
        }
    }
    client.close().await?;
    Ok(failed)
}

fn denied_subjects(events: &mut nats::Events) -> HashSet<Vec<u8>> {
    let mut subjects = HashSet::new();
    while let Some(event) = events.try_next() {
        if let nats::Event::ServerError(nats::ServerError::PublishDenied { subject }) = event {
            subjects.insert(subject);
        }
    }
    subjects
}
