//! Services: request and reply on named endpoints, which other clients can discover.
//!
//! ```
//! use exuvia_runtime::nats::service::Config;
//! use exuvia_runtime::nats::{Client, Error};
//!
//! async fn echo(client: Client) -> Result<(), Error> {
//!     let mut service = client.service(Config::new("echo", "1.0.0").endpoint("echo")).await?;
//!     while let Some(request) = service.next().await {
//!         let request = request?;
//!         request.respond(request.body()).await?;
//!     }
//!     client.close().await
//! }
//! ```

use std::future::poll_fn;
use std::ops::Deref;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Instant, UNIX_EPOCH};

use exuvia_link::Operation;
use exuvia_nats_proto::service::{self as bare, ServiceId, Start};
pub use exuvia_nats_proto::service::{
    Config, Endpoint, EndpointInfo, EndpointStats, Failure, Group, Identity, Info, Metadata, Query,
    Respond, ServiceError, Stats, Value,
};
use futures_core::Stream;

use super::{Body, Call, Client, Error, Pending, proto};
use crate::{Handle, Items};

impl Client {
    /// Starts a service, and waits until the server has its subscriptions. From then on the client
    /// answers discovery by itself, and subscribes again after each reconnect.
    pub fn service(&self, config: Config) -> Pending<'_, Service> {
        let start = Start::new(config, UNIX_EPOCH.elapsed().unwrap_or_default());
        let wrap = |source| Service(Items::new(self.0.clone(), source));
        self.0.boxed(start.map(move |result| result.map(wrap)))
    }
}

/// The requests to every endpoint of a service, as a [`Stream`] and as a blocking iterator.
///
/// An error is a gap, or the end of one subscription; the others go on. Dropping it ends the
/// service at once, and [`stop`](Self::stop) does so without losing a request.
#[derive(Debug)]
#[must_use = "dropping it ends the service"]
pub struct Service(Items<proto::Client, bare::Service>);

impl Service {
    /// The next request, or `None` at the end. Dropping the future loses nothing.
    #[expect(clippy::should_implement_trait, reason = "as on any async stream")]
    pub fn next(&mut self) -> impl Future<Output = Option<Result<Request, Error>>> + Unpin {
        poll_fn(|cx| Pin::new(&mut *self).poll_next(cx))
    }

    /// The requests as an iterator that blocks this thread.
    pub fn blocking(&mut self) -> impl Iterator<Item = Result<Request, Error>> {
        let handle = self.0.handle().clone();
        (self.0.blocking()).map(move |item| item.map(|request| Request::new(request, &handle)))
    }

    /// Takes no new requests. Go on reading until `None` for those that the server has sent.
    pub fn stop(&self) {
        self.control().stop();
    }

    /// What it answers to [`Query::Info`].
    pub fn info(&self) -> &Info {
        self.0.source().info()
    }

    /// A way to stop it and to reach its statistics, from any task or thread.
    pub fn control(&self) -> Control {
        Control {
            handle: self.0.handle().clone(),
            id: self.0.source().id(),
        }
    }
}

impl Stream for Service {
    type Item = Result<Request, Error>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let items = &mut self.get_mut().0;
        (items.poll_next(cx.waker())).map_ok(|request| Request::new(request, items.handle()))
    }
}

/// Stops a [`Service`] and reaches its statistics. It keeps the client open, but not the service.
#[derive(Clone, Debug)]
pub struct Control {
    handle: Handle<proto::Client>,
    id: ServiceId,
}

impl Control {
    /// See [`Service::stop`].
    pub fn stop(&self) {
        self.handle.update(|client| client.stop_service(self.id));
    }

    /// What the service answers to [`Query::Stats`], or `None` once it is dropped.
    pub fn stats(&self) -> Option<Stats> {
        self.handle.inspect(|client| client.service_stats(self.id))
    }

    /// Sets the [`data`](EndpointStats::data) of the endpoints called `endpoint`, and says whether
    /// there is any.
    pub fn set_data(&self, endpoint: &str, data: impl Into<Value>) -> bool {
        let data = data.into();
        (self.handle).update(|client| client.set_service_data(self.id, endpoint, &data))
    }
}

/// A request, which can be answered from any task or thread. It dereferences to its
/// [`endpoint`](bare::Request::endpoint) and its message.
#[derive(Debug)]
pub struct Request {
    request: bare::Request,
    handle: Handle<proto::Client>,
    taken: Instant,
}

impl Request {
    fn new(request: bare::Request, handle: &Handle<proto::Client>) -> Self {
        Self {
            request,
            handle: handle.clone(),
            taken: Instant::now(),
        }
    }

    /// Answers with `body`. It waits only for room in the outbox.
    pub fn respond<'a>(&'a self, body: impl Into<Body<'a>>) -> Call<'a, Respond<'a>> {
        self.respond_with(Respond::new(self, body))
    }

    /// Answers with an error and no body.
    pub fn fail(&self, code: u32, text: impl ToString) -> Call<'_, Respond<'_>> {
        self.respond_with(Respond::new(self, "").failure(Failure::new(code, text)))
    }

    /// Answers with headers, or with both an error and a body. `response` is made from this request.
    pub fn respond_with<'a>(&'a self, response: Respond<'a>) -> Call<'a, Respond<'a>> {
        self.handle.call(response.took(self.taken.elapsed()))
    }
}

impl Deref for Request {
    type Target = bare::Request;

    fn deref(&self) -> &bare::Request {
        &self.request
    }
}
