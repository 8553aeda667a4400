//! Recovery and idle connections, on tokio.

use anyhow::{Context, Result, ensure};
use exuvia_tokio::amqp::{self, Binding, Consume, Exchange, Message, Queue};
use exuvia_tokio::nats;
use workload::{Client, Config, Job, MISSING, Meter, QUEUE, ROUND_TRIP, Sample, Task};

pub const CLIENT: Client = Client {
    name: crate::handles::on_tokio::ONE_THREAD.name,
    configs: &[Config::PLAIN],
    tasks: &[
        (Task::AmqpReopen, |job| job.on_tokio(reopen(job))),
        (Task::AmqpReplay, |job| job.on_tokio(replay(job))),
        (Task::AmqpIdle, |job| job.on_tokio(amqp_idle(job))),
        (Task::NatsIdle, |job| job.on_tokio(nats_idle(job))),
    ],
    skips: |_| false,
};

async fn reopen(job: &Job) -> Result<Sample> {
    let (publisher, body) = (amqp::connect(job.amqp_url()).await?.publisher(), job.body());
    let mut meter = Meter::start(job)?;
    while meter.wants_more() {
        meter.begin_lone();
        let refused = publisher.publish(Message::to(MISSING, QUEUE, body)).await;
        ensure!(refused.is_err(), "a missing exchange took a message");
        publisher.publish(Message::to_queue(QUEUE, body)).await?;
        meter.published(1);
    }
    meter.stop()
}

async fn replay(job: &Job) -> Result<Sample> {
    let client = amqp::connect(job.amqp_url()).await?;
    client.declare(Exchange::fanout(QUEUE)).await?;
    let mut consumers = Vec::new();
    for queue in job.addresses() {
        client.declare(Queue::durable(queue)).await?;
        client.declare(Binding::queue(queue, QUEUE)).await?;
        let consume = Consume::queue(queue).prefetch(job.prefetch());
        consumers.push(client.consume(consume).await?);
    }
    let (mut meter, mut deliveries) = (Meter::start(job)?, Vec::new());
    job.ask_for_cut()?;
    for consumer in &mut consumers {
        let delivery = consumer.next().await.context("a consumer ended")??;
        meter.received(delivery.body());
        // Dropping it would requeue it.
        deliveries.push(delivery);
    }
    meter.stop()
}

async fn amqp_idle(job: &Job) -> Result<Sample> {
    let body = job.body();
    let open = || async { Ok(amqp::connect(job.amqp_url()).await?.publisher()) };
    job.idle(open, |publisher| async move {
        publisher.publish(Message::to_queue(QUEUE, body)).await?;
        Ok(publisher)
    })
    .await
}

async fn nats_idle(job: &Job) -> Result<Sample> {
    let open = || async { Ok(nats::connect(job.nats_url()).await?) };
    job.idle(open, |client| async move {
        client.request(ROUND_TRIP, "").await?;
        Ok(client)
    })
    .await
}
