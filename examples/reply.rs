//! `reply URL SOURCE [BODY]` prints each request and answers it with BODY, or else with its own.
//!
//! SOURCE is a subject or a queue; a missing queue is declared for as long as it is served. Several
//! copies share the requests. Once the broker has the subscription, it writes
//! `serving SOURCE` to stderr.

use std::process::ExitCode;

use exuvia_examples::{Log, Protocol, Result, arguments, note, print};
use exuvia_tokio::{amqp, nats};

#[tokio::main]
async fn main() -> ExitCode {
    let mut log = Log::default();
    let result = run(&mut log).await;
    log.finish(result)
}

async fn run(log: &mut Log) -> Result {
    let arguments = arguments()?;
    let (url, source, body) = match &arguments[..] {
        [url, source] => (url, source, None),
        [url, source, body] => (url, source, Some(body.as_bytes())),
        _ => return Err("usage: reply URL SOURCE [BODY]".into()),
    };
    match Protocol::of(url)? {
        Protocol::Amqp => reply_amqp(url, source, body, log).await,
        Protocol::Nats => reply_nats(url, source, body, log).await,
    }
}

async fn reply_amqp(url: &str, queue: &str, body: Option<&[u8]>, log: &mut Log) -> Result {
    let client = amqp::connect(url).await?;
    log.follow(client.events());
    // During an alarm the broker reads nothing from a connection that publishes, not even acks.
    let sibling = client.sibling().await?;
    log.follow(sibling.events());
    let publisher = sibling.publisher();
    if let Err(amqp::Error::Broker(refusal)) = client.inspect_queue(queue).await
        && refusal.code == amqp::BrokerError::NOT_FOUND
    {
        client
            .declare(amqp::Queue::classic(queue).auto_delete())
            .await?;
    }
    let mut requests = client.consume(queue).await?;
    note(format_args!("serving {queue}"));

    loop {
        match requests.next().await.ok_or("the consumer has ended")? {
            Ok(request) => {
                print(&[request.body()])?;
                let answer = body.unwrap_or(request.body()).to_vec();
                request.reply(&publisher, answer).await.unwrap_or_else(note);
            }
            Err(amqp::ConsumeError::Failed(error)) => return Err(error.into()),
            Err(skipped) => note(skipped),
        }
    }
}

async fn reply_nats(url: &str, subject: &str, body: Option<&[u8]>, log: &mut Log) -> Result {
    let client = nats::connect(url).await?;
    log.follow(client.events());
    let shared = nats::Subscribe::new(subject).queue("reply");
    let mut requests = client.subscribe(shared).await?;
    if client.flush().await.is_ok() {
        note(format_args!("serving {subject}"));
    }

    loop {
        match requests.next().await.ok_or("the subscription has ended")? {
            Ok(request) => {
                print(&[request.body()])?;
                let answer = client.reply(&request, body.unwrap_or(request.body()));
                answer.await.unwrap_or_else(note);
            }
            Err(gap @ (nats::Error::Dropped(_) | nats::Error::TooLarge { .. })) => note(gap),
            Err(error) => return Err(error.into()),
        }
    }
}
