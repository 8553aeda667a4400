//! amqprs, without its assertions and traces. It has no future for a confirm, so a callback counts
//! them. Deliveries come through its channel receiver, which spares a boxed call for each. Each
//! producer and consumer has a channel of its own.

use amqprs::callbacks::ChannelCallback;
use amqprs::channel::{
    BasicAckArguments, BasicConsumeArguments, BasicPublishArguments, BasicQosArguments, Channel,
    ConfirmSelectArguments,
};
use amqprs::connection::{Connection, OpenConnectionArguments};
use amqprs::error::Error;
use amqprs::tls::TlsAdaptor;
use amqprs::{
    Ack, BasicProperties, Cancel, CloseChannel, FieldName, FieldTable, FieldValue, Nack, Return,
};
use anyhow::{Context, Result};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use workload::{
    Client, Config, HEADERS, Job, Meter, NUMBERS, PRIORITY, PROPERTIES, QUEUE, Sample, Settled,
    TIMESTAMP, Task, Turns, Unacked, WINDOW,
};

pub const CLIENT: Client = Client {
    name: "amqprs",
    configs: &Config::ALL,
    tasks: &[
        (Task::AmqpConfirm, |job| job.on_tokio(confirm(job))),
        (Task::AmqpConsume, |job| job.on_tokio(consume(job))),
        (Task::AmqpIdle, |job| job.on_tokio(idle(job))),
    ],
    skips: |_| false,
};

async fn confirm(job: &'static Job) -> Result<Sample> {
    let connection = connect(job).await?;
    job.produce(move |job| confirm_on(connection.clone(), job))
        .await
}

async fn confirming(connection: &Connection) -> Result<(Channel, UnboundedReceiver<Option<u64>>)> {
    let channel = connection.open_channel(None).await?;
    let (progress, confirmed) = mpsc::unbounded_channel();
    channel
        .register_callback(Confirms {
            settled: Settled::default(),
            progress,
        })
        .await?;
    channel
        .confirm_select(ConfirmSelectArguments::default())
        .await?;
    Ok((channel, confirmed))
}

async fn confirm_on(connection: Connection, job: &Job) -> Result<Sample> {
    let (channel, mut confirmed) = confirming(&connection).await?;
    let (mut messages, properties) = (job.messages(|key, body| (to(key), body)), properties(job)?);
    let mut meter = Meter::start(job)?;
    while meter.wants_more() {
        for _ in 0..meter.top_up(WINDOW.into()) {
            let (arguments, body) = messages.turn();
            channel
                .basic_publish(properties.clone(), body.to_vec(), arguments.clone())
                .await?;
        }
        meter.published(
            confirmed
                .recv()
                .await
                .flatten()
                .context("a publish failed")?,
        );
    }
    meter.stop()
}

async fn consume(job: &Job) -> Result<Sample> {
    let connection = connect(job).await?;
    let qos = BasicQosArguments::new(0, job.prefetch(), false);
    let names = [HEADERS.map(|(name, _)| name), NUMBERS.map(|(name, _)| name)].concat();
    let names: Vec<FieldName> = names
        .into_iter()
        .map(TryInto::try_into)
        .collect::<Result<_, _>>()?;
    let mut meter = Meter::start(job)?;
    let mut consumers = Vec::new();
    for queue in job.addresses() {
        let channel: &Channel = Box::leak(Box::new(connection.open_channel(None).await?));
        channel.basic_qos(qos.clone()).await?;
        meter.restart()?;
        let (_, deliveries) = channel
            .basic_consume_rx(BasicConsumeArguments::new(queue, "c"))
            .await?;
        consumers.push((channel, deliveries));
    }
    let (mut consumers, mut unacked) = (Turns::from(consumers), Unacked::new(job));
    while meter.wants_more() {
        let (channel, deliveries) = consumers.turn();
        let delivery = deliveries.recv().await.context("a consumer ended")?;
        if job.has_headers() {
            let properties = delivery.basic_properties.as_ref();
            properties
                .and_then(|it| read(it, &names, &mut meter))
                .context("a property is missing")?;
        }
        meter.received(&delivery.content.context("no body")?);
        let tag = delivery.deliver.context("no method")?.delivery_tag();
        if let Some((channel, tag)) = unacked.swap((*channel, tag)) {
            channel
                .basic_ack(BasicAckArguments::new(tag, false))
                .await?;
        }
    }
    for (channel, tag) in unacked.rest() {
        channel
            .basic_ack(BasicAckArguments::new(tag, false))
            .await?;
    }
    consumers.turn().0.basic_qos(qos).await?;
    meter.stop()
}

async fn idle(job: &Job) -> Result<Sample> {
    let (properties, body) = (&properties(job)?, job.body());
    let open = || async {
        let connection = connect(job).await?;
        Ok((confirming(&connection).await?, connection))
    };
    job.idle(open, |((channel, mut confirmed), connection)| async move {
        channel
            .basic_publish(properties.clone(), body.to_vec(), to(QUEUE))
            .await?;
        confirmed
            .recv()
            .await
            .flatten()
            .context("a publish failed")?;
        Ok(((channel, confirmed), connection))
    })
    .await
}

fn to(key: &str) -> BasicPublishArguments {
    BasicPublishArguments::new("", key).mandatory(true).finish()
}

async fn connect(job: &Job) -> Result<Connection> {
    let mut arguments = OpenConnectionArguments::new("127.0.0.1", job.port, "guest", "guest");
    if let Some(ca) = &job.ca {
        arguments.tls_adaptor(TlsAdaptor::without_client_auth(
            Some(ca),
            "localhost".to_owned(),
        )?);
    }
    Ok(Connection::open(&arguments).await?)
}

fn properties(job: &Job) -> Result<BasicProperties> {
    let mut persistent = BasicProperties::default().with_persistence(true).finish();
    if !job.has_headers() {
        return Ok(persistent);
    }
    let mut table = FieldTable::new();
    for (name, text) in HEADERS {
        table.insert(name.try_into()?, text.into());
    }
    for (name, number) in NUMBERS {
        table.insert(name.try_into()?, FieldValue::l(number));
    }
    let [
        content,
        encoding,
        correlation,
        reply,
        expiry,
        id,
        kind,
        user,
        app,
    ] = PROPERTIES;
    Ok(persistent
        .with_content_type(content)
        .with_content_encoding(encoding)
        .with_headers(table)
        .with_priority(PRIORITY)
        .with_correlation_id(correlation)
        .with_reply_to(reply)
        .with_expiration(expiry)
        .with_message_id(id)
        .with_timestamp(TIMESTAMP)
        .with_message_type(kind)
        .with_user_id(user)
        .with_app_id(app)
        .finish())
}

fn read(it: &BasicProperties, names: &[FieldName], meter: &mut Meter<'_>) -> Option<()> {
    for text in [
        it.content_type(),
        it.content_encoding(),
        it.correlation_id(),
        it.reply_to(),
        it.expiration(),
        it.message_id(),
        it.message_type(),
        it.user_id(),
        it.app_id(),
    ] {
        meter.header(text?.as_bytes());
    }
    meter.number(u64::from(it.priority()?) + it.timestamp()?);
    for name in names {
        match it.headers()?.get(name)? {
            FieldValue::S(text) => meter.header(text.as_ref().as_bytes()),
            FieldValue::l(number) => meter.number(*number as u64),
            _ => return None,
        }
    }
    Some(())
}

struct Confirms {
    settled: Settled,
    /// How many more publishes are confirmed, or nothing when one has failed.
    progress: UnboundedSender<Option<u64>>,
}

#[async_trait::async_trait]
impl ChannelCallback for Confirms {
    async fn publish_ack(&mut self, _: &Channel, ack: Ack) {
        let before = self.settled.count();
        self.settled.ack(ack.delivery_tag(), ack.mutiple());
        let _ = self.progress.send(Some(self.settled.count() - before));
    }

    async fn publish_nack(&mut self, _: &Channel, _: Nack) {
        let _ = self.progress.send(None);
    }

    async fn publish_return(&mut self, _: &Channel, _: Return, _: BasicProperties, _: Vec<u8>) {
        let _ = self.progress.send(None);
    }

    async fn close(&mut self, _: &Channel, _: CloseChannel) -> Result<(), Error> {
        let _ = self.progress.send(None);
        Ok(())
    }

    async fn cancel(&mut self, _: &Channel, _: Cancel) -> Result<(), Error> {
        Ok(())
    }

    async fn flow(&mut self, _: &Channel, active: bool) -> Result<bool, Error> {
        Ok(active)
    }
}
