//! The handles on smol's executor, with no tokio runtime anywhere.

use exuvia_examples::Result;
use exuvia_mio::{amqp, nats};
use exuvia_testkit::{self as kit, Server};
use smol::stream::StreamExt;

/// The deadline is looked at first, so that a lost wake-up fails instead of only being slow.
fn block_on(test: impl Future<Output = Result>) -> Result {
    let deadline = async {
        smol::Timer::after(super::PATIENCE).await;
        Err("waited in vain".into())
    };
    smol::block_on(smol::future::or(deadline, test))
}

#[test]
fn a_spawned_task_serves_nats_requests_across_a_cut() -> Result {
    let server = Server::loopback(kit::nats::Broker::new())?;
    block_on(async {
        let client = nats::connect(server.url()).await?;
        let config = nats::service::Config::new("echo", "1.0.0").endpoint("echo");
        let mut service = client.service(config).await?;
        let control = service.control();
        let serving = smol::spawn(async move {
            while let Some(request) = service.try_next().await? {
                request.respond(request.body()).await?;
            }
            Ok::<_, nats::Error>(())
        });
        assert_eq!(client.request("echo", "one").await?.body(), b"one");
        client.flush().await?;
        server.cut();
        server.until(|it| it.subscriptions().count() > 0).await;
        assert_eq!(client.request("echo", "two").await?.body(), b"two");
        control.stop();
        serving.await?;
        Ok(client.close().await?)
    })
}

#[test]
fn a_spawned_task_publishes_to_an_amqp_consumer_across_a_cut() -> Result {
    let server = Server::loopback(kit::amqp::Broker::new())?;
    block_on(async {
        let client = amqp::connect(server.url()).await?;
        client.declare(amqp::Queue::classic("jobs")).await?;
        let mut jobs = client.consume("jobs").await?;
        server.cut();
        let publisher = client.publisher();
        let publishing = smol::spawn(async move {
            let message = amqp::Message::to_queue("jobs", "work");
            publisher.publish(message).await
        });
        let job = jobs.try_next().await?.ok_or("the consumer has ended")?;
        assert_eq!(job.body(), b"work");
        job.ack()?;
        publishing.await?;
        server.until(|it| it.acked("jobs").len() == 1).await;
        Ok(client.close().await?)
    })
}
