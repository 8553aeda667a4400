//! `request URL TARGET BODY` sends one request and prints the reply.
//!
//! TARGET is a subject, or for AMQP `QUEUE` or `EXCHANGE/KEY`. It fails if nobody serves TARGET.

use std::process::ExitCode;

use exuvia_examples::{Log, Protocol, Result, amqp_message, arguments, print};
use exuvia_tokio::{amqp, nats};

#[tokio::main]
async fn main() -> ExitCode {
    let mut log = Log::default();
    let result = run(&mut log).await;
    log.finish(result)
}

async fn run(log: &mut Log) -> Result {
    let [url, target, body] = &arguments()?[..] else {
        return Err("usage: request URL TARGET BODY".into());
    };
    match Protocol::of(url)? {
        Protocol::Amqp => request_amqp(url, target, body, log).await,
        Protocol::Nats => request_nats(url, target, body, log).await,
    }
}

async fn request_amqp(url: &str, target: &str, body: &str, log: &mut Log) -> Result {
    let client = amqp::connect(url).await?;
    log.follow(client.events());
    // A queue takes a request even if nobody consumes it, which would only show at the deadline.
    if !target.contains('/')
        && let Ok(queue) = client.inspect_queue(target).await
        && queue.consumers == 0
    {
        return Err(format!("nobody is serving {target:?}: the queue has no consumer").into());
    }
    let request = amqp_message(target.as_bytes(), body.as_bytes());
    print(&[client.request(request).await?.body()])?;
    Ok(client.close().await?)
}

async fn request_nats(url: &str, subject: &str, body: &str, log: &mut Log) -> Result {
    let client = nats::connect(url).await?;
    log.follow(client.events());
    let reply = client.request(subject, body).await?;
    print(&[reply.body()])?;
    Ok(client.close().await?)
}
