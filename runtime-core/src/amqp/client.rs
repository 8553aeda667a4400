//! The handle of an AMQP client.

use exuvia_link::{Lifecycle, Operation};

use super::proto::ops::{self, Declaration};
use super::{
    Binding, Call, Connecting, Consume, ConsumeError, Consumer, DeleteIf, Delivery, Events, Handle,
    Pending, PublishLimits, Publisher, QueueInfo, Received, Request, Secret, ServerInfo, Stats,
    Transaction, proto,
};
use crate::handle::Attach;

/// One connection to an AMQP broker, which recovers by itself.
///
/// Clones share it. It closes when the last clone, publisher, consumer and delivery are dropped.
/// The functions in [`ops`] say more about each call.
#[derive(Clone, Debug)]
pub struct Client(pub(super) Handle);

impl From<Handle> for Client {
    fn from(handle: Handle) -> Self {
        Self(handle)
    }
}

impl Client {
    /// Declares a queue, exchange or binding, and again after every reconnect until it is deleted.
    ///
    /// ```
    /// # use exuvia_runtime::amqp::*;
    /// # async fn example(client: Client) -> Result<(), Error> {
    /// client.declare(Exchange::topic("shop")).await?;
    /// let queue = client.declare(Queue::temporary()).await?;
    /// client.declare(Binding::queue(queue.name, "shop").key("order.*")).await?;
    /// # Ok(()) }
    /// ```
    pub fn declare<D: Declaration>(&self, declaration: D) -> Call<'_, ops::Call<D::Output>> {
        self.run(ops::declare(declaration))
    }

    /// Makes a publisher: an ordered stream of messages with a channel of its own.
    pub fn publisher(&self) -> Publisher {
        Publisher::new(self.0.clone(), None)
    }

    /// Makes a publisher with its own window, gate and confirm timeout.
    pub fn publisher_with(&self, limits: PublishLimits) -> Publisher {
        Publisher::new(self.0.clone(), Some(limits))
    }

    /// Starts to consume a queue, given its name or a [`Consume`].
    ///
    /// ```
    /// # async fn example(client: exuvia_runtime::amqp::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// let mut jobs = client.consume("jobs").await?;
    /// while let Some(job) = jobs.next().await {
    ///     job?.ack()?;
    /// }
    /// # Ok(()) }
    /// ```
    pub fn consume(&self, consume: impl Into<Consume>) -> Pending<'_, Consumer> {
        let wrap = |consumer| Consumer::new(self.0.clone(), consumer);
        (self.0).boxed(ops::consume(consume).map(move |result| result.map(wrap)))
    }

    /// Takes one message from a queue, if it has any. A consumer is much faster.
    pub fn get(&self, queue: impl Into<String>) -> Pending<'_, Option<Delivery>, ConsumeError> {
        let wrap = |got: Result<_, _>| Some(got.transpose()?.attach(&self.0));
        (self.0).boxed(ops::get(queue).map(move |got| wrap(got).transpose()))
    }

    /// Sends a message to an RPC server and gives its reply. For a deadline of its own, pass a
    /// [`Request`].
    ///
    /// ```
    /// # use exuvia_runtime::amqp::*;
    /// # async fn example(client: Client) -> Result<(), Error> {
    /// let reply = client.request(Message::to_queue("prices", "pizza")).await?;
    /// println!("{:?}", reply.body());
    /// # Ok(()) }
    /// ```
    pub fn request<'a>(&'a self, request: impl Into<Request<'a>>) -> Call<'a, Request<'a>> {
        self.run(request.into())
    }

    /// Publishes a transaction's messages and commits them, at most once. It fails with
    /// [`PartialCommit`](super::Error::PartialCommit) if no queue took some; see [`ops::commit`].
    pub fn commit(&self, transaction: Transaction) -> Call<'_, ops::Call<Vec<Received>>> {
        self.run(ops::commit(transaction))
    }

    /// Asks about a queue without creating it. It fails with 404 if there is none.
    pub fn inspect_queue(&self, name: impl Into<String>) -> Call<'_, ops::Call<QueueInfo>> {
        self.run(ops::inspect_queue(name))
    }

    /// Checks that an exchange exists. It fails with 404 if not.
    pub fn inspect_exchange(&self, name: impl Into<String>) -> Call<'_, ops::Call<()>> {
        self.run(ops::inspect_exchange(name))
    }

    /// Deletes a queue, and gives the number of messages that it held.
    pub fn delete_queue(
        &self,
        name: impl Into<String>,
        when: DeleteIf,
    ) -> Call<'_, ops::Call<u32>> {
        self.run(ops::delete_queue(name, when))
    }

    /// Deletes an exchange.
    pub fn delete_exchange(
        &self,
        name: impl Into<String>,
        when: DeleteIf,
    ) -> Call<'_, ops::Call<()>> {
        self.run(ops::delete_exchange(name, when))
    }

    /// Removes a binding.
    pub fn unbind(&self, binding: Binding) -> Call<'_, ops::Call<()>> {
        self.run(ops::unbind(binding))
    }

    /// Removes a queue's ready messages, and gives their number.
    pub fn purge(&self, queue: impl Into<String>) -> Call<'_, ops::Call<u32>> {
        self.run(ops::purge(queue))
    }

    /// Gives the broker a new password or token, which later logins use too.
    pub fn update_secret(&self, secret: impl Into<Secret>) -> Call<'_, ops::Call<()>> {
        self.run(ops::update_secret(secret))
    }

    /// Closes the client for every handle. It waits for confirms, within the close deadline, and
    /// reports the failed publishes that nobody has been told of.
    pub fn close(&self) -> Call<'_, ops::Close> {
        self.run(ops::close())
    }

    /// Runs an operation from [`ops`], such as one with a deadline of its own.
    pub fn run<O: Operation<proto::Client>>(&self, operation: O) -> Call<'_, O> {
        self.0.call(operation)
    }

    /// Connects a second client with the same settings. The two share their secret, and each
    /// restores what either has declared.
    ///
    /// Consume on one and publish on the other: during a memory or disk alarm the broker reads
    /// nothing from a connection that publishes, not even its acks.
    pub fn sibling(&self) -> Connecting {
        Connecting::new(self.0.launch_sibling())
    }

    /// Drops the connection and recovers on the next server, as after a failure.
    pub fn reconnect(&self) {
        self.0.update(Lifecycle::reconnect);
    }

    /// The lifecycle events.
    pub fn events(&self) -> Events {
        Events::new(&self.0)
    }

    /// The counters so far.
    pub fn stats(&self) -> Stats {
        self.0.inspect(Lifecycle::stats)
    }

    /// Whether a connection is open and its topology has been replayed.
    pub fn is_connected(&self) -> bool {
        self.0.inspect(proto::Client::is_connected)
    }

    /// Whether the broker has stopped reading from this connection.
    pub fn is_blocked(&self) -> bool {
        self.0.inspect(proto::Client::is_blocked)
    }

    /// What the broker said about itself, while there is a connection.
    pub fn server_info(&self) -> Option<ServerInfo> {
        self.0.inspect(|client| client.server_info().cloned())
    }
}
