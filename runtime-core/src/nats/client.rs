//! The handle of a NATS client.

use exuvia_link::{Lifecycle, Operation};

use super::flush::{Flush, Told};
use super::proto::{self, ops};
use super::{
    Body, Call, Connecting, Error, Events, Message, Pending, Received, Replies, Request,
    RequestMany, ServerInfo, Stats, Subscribe, Subscription, Tally,
};
use crate::{Handle, Items};

/// A connection to NATS that recovers by itself.
///
/// Clones share it. It closes when the last clone and the last subscription are dropped.
#[derive(Clone, Debug)]
pub struct Client(pub(super) Handle<proto::Client>, Told);

impl From<Handle<proto::Client>> for Client {
    fn from(handle: Handle<proto::Client>) -> Self {
        Self(handle, Told::default())
    }
}

impl Client {
    /// Publishes `body` on `subject`, at most once. It waits only for room in the outbox, and
    /// [`flush`](Self::flush) tells whether the server got it.
    ///
    /// ```
    /// # async fn example(client: exuvia_runtime::nats::Client) -> Result<(), exuvia_runtime::nats::Error> {
    /// client.publish("orders.new", "one pizza").await?;
    /// client.flush().await?;
    /// # Ok(()) }
    /// ```
    #[inline]
    pub fn publish<'a>(
        &'a self,
        subject: &'a (impl AsRef<[u8]> + ?Sized),
        body: impl Into<Body<'a>>,
    ) -> Call<'a, ops::Publish<'a>> {
        self.publish_message(Message::new(subject, body))
    }

    /// Like [`publish`](Self::publish), for a message with headers or a reply subject.
    #[inline]
    pub fn publish_message<'a>(&'a self, message: Message<'a>) -> Call<'a, ops::Publish<'a>> {
        self.0.call(ops::Publish::new(message))
    }

    /// Like [`publish_message`](Self::publish_message), but fails with [`Error::OutboxFull`]
    /// instead of waiting, so it can be called anywhere.
    #[inline]
    pub fn try_publish(&self, message: &Message<'_>) -> Result<(), Error> {
        self.0.update(|client| client.publish_message(message))
    }

    /// Answers `request`. For an answer with headers, publish its
    /// [`response`](Received::response).
    #[inline]
    pub fn reply<'a>(
        &'a self,
        request: &'a Received,
        body: impl Into<Body<'a>>,
    ) -> Call<'a, ops::Publish<'a>> {
        self.0.call(ops::Publish::reply(request, body))
    }

    /// Subscribes to a subject, or to a [`Subscribe`] with a queue group or limits.
    ///
    /// It does not wait for the server. [`flush`](Self::flush) before another connection publishes
    /// something that must be seen. A refusal is the subscription's last item.
    ///
    /// ```
    /// # use exuvia_runtime::nats::{Client, Error, Subscribe};
    /// # async fn example(client: Client) -> Result<(), Error> {
    /// let mut jobs = client.subscribe(Subscribe::new("jobs.>").queue("workers")).await?;
    /// while let Some(job) = jobs.next().await {
    ///     println!("{}", job?.subject());
    /// }
    /// # Ok(()) }
    /// ```
    pub fn subscribe<'a>(&'a self, to: impl Into<Subscribe<'a>>) -> Pending<'a, Subscription> {
        let wrap = |source| Subscription(Items::new(self.0.clone(), source));
        self.0.boxed(to.into().map(move |result| result.map(wrap)))
    }

    /// Publishes a request and waits for the first reply.
    ///
    /// ```
    /// # async fn example(client: exuvia_runtime::nats::Client) -> Result<(), exuvia_runtime::nats::Error> {
    /// let price = client.request("prices.pizza", "large").await?;
    /// println!("{}", price.body().escape_ascii());
    /// # Ok(()) }
    /// ```
    pub fn request<'a>(
        &'a self,
        subject: &'a (impl AsRef<[u8]> + ?Sized),
        body: impl Into<Body<'a>>,
    ) -> Call<'a, Request<'a>> {
        self.0.call(Request::new(subject, body))
    }

    /// Like [`request`](Self::request), for a [`Message`], or a [`Request`] with its own deadline.
    pub fn request_message<'a>(&'a self, request: impl Into<Request<'a>>) -> Call<'a, Request<'a>> {
        self.0.call(request.into())
    }

    /// Publishes a request and gathers its replies.
    pub fn request_many<'a>(&'a self, request: impl Into<RequestMany<'a>>) -> Pending<'a, Replies> {
        let wrap = |source| Replies(Items::new(self.0.clone(), source));
        (self.0).boxed(request.into().map(move |result| result.map(wrap)))
    }

    /// Waits until the server has every earlier publish and subscription, and fails with the
    /// counts if any publish was lost. See [`ops::Flush`].
    ///
    /// Each clone is told of a loss once, whichever clone published. Give every task that flushes
    /// its own clone: of two that share one, only the first to flush may hear of it.
    pub fn flush(&self) -> Call<'_, Flush<'_>> {
        self.0.call(self.1.flush())
    }

    /// Measures a round trip to the server.
    pub fn rtt(&self) -> Call<'_, ops::Rtt> {
        self.0.call(ops::Rtt::new())
    }

    /// Lets every subscription finish what the server has sent, and then closes. See
    /// [`ops::Drain`].
    pub fn drain(&self) -> Call<'_, ops::Drain> {
        self.0.call(ops::Drain)
    }

    /// Closes the client for all its clones, once the server has every publish or at the deadline.
    /// See [`ops::Close`].
    pub fn close(&self) -> Call<'_, ops::Close> {
        self.0.call(ops::Close)
    }

    /// Runs an operation of the protocol crate, such as one from [`ops`].
    ///
    /// ```
    /// # use exuvia_runtime::nats::{Client, Error, proto::ops};
    /// # async fn example(client: Client) -> Result<(), Error> {
    /// println!("{:?}", client.run(ops::Rtt::new()).await?);
    /// # Ok(()) }
    /// ```
    pub fn run<O: Operation<proto::Client>>(&self, operation: O) -> Call<'_, O> {
        self.0.call(operation)
    }

    /// Moves to a new connection, with fresh credentials. The old one has up to a second to
    /// confirm the publishes that it holds.
    pub fn reconnect(&self) {
        self.0.update(Lifecycle::reconnect);
    }

    /// Whether there is a connection right now.
    pub fn is_connected(&self) -> bool {
        self.0.inspect(proto::Client::is_connected)
    }

    /// What the latest server said about itself, or `None` before the first connection.
    pub fn server_info(&self) -> Option<ServerInfo> {
        self.0.inspect(|client| client.server_info().cloned())
    }

    /// A subject that nobody else uses, for replies.
    pub fn new_inbox(&self) -> String {
        self.0.update(proto::Client::new_inbox)
    }

    /// The lifecycle events, starting with the oldest that is still kept.
    pub fn events(&self) -> Events {
        Events::new(&self.0)
    }

    /// The counters so far.
    pub fn stats(&self) -> Stats {
        self.0.inspect(proto::Client::stats)
    }

    /// The fate of every publish so far.
    pub fn tally(&self) -> Tally {
        self.0.inspect(proto::Client::tally)
    }

    /// Connects another client with the same settings.
    pub fn sibling(&self) -> Connecting {
        Connecting::new(self.0.launch_sibling())
    }
}
