//! A request to an endpoint, and the answers to it.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::sync::Arc;
use core::ops::Deref;
use core::sync::atomic::{AtomicBool, Ordering};
use core::time::Duration;

use exuvia_link::{Body, Operation, Step, done};

use super::{EndpointInfo, EndpointStats, Info, ServiceId};
use crate::client::RoomWait;
use crate::{Client, Error, Headers, Received};

const ERROR_TEXT: &str = "Nats-Service-Error";
const ERROR_CODE: &str = "Nats-Service-Error-Code";

/// A request to one of a service's endpoints. It dereferences to the message.
#[derive(Debug)]
pub struct Request {
    message: Received,
    service: ServiceId,
    info: Arc<Info>,
    endpoint: usize,
    /// A request may get several replies, and still counts once in the statistics.
    timed: AtomicBool,
    failed: AtomicBool,
}

impl Request {
    pub(super) fn new(message: Received, service: ServiceId, info: &Arc<Info>, at: usize) -> Self {
        Self {
            message,
            service,
            info: Arc::clone(info),
            endpoint: at,
            timed: AtomicBool::new(false),
            failed: AtomicBool::new(false),
        }
    }

    /// The endpoint that it came to.
    pub fn endpoint(&self) -> &EndpointInfo {
        &self.info.endpoints[self.endpoint]
    }

    pub(super) fn counters<'c>(&self, client: &'c mut Client) -> Option<&'c mut EndpointStats> {
        client.services.counters(self.service, self.endpoint)
    }
}

impl Deref for Request {
    type Target = Received;

    fn deref(&self) -> &Received {
        &self.message
    }
}

/// The error that a service answers with.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the service failed with {code}: {text}")]
#[non_exhaustive]
pub struct Failure {
    /// The code, which is usually like one of HTTP.
    pub code: u32,
    /// The description.
    pub text: String,
}

impl Failure {
    /// An error to answer with. It travels in a header, so line breaks become blanks.
    pub fn new(code: u32, text: impl ToString) -> Self {
        let text = text.to_string().replace(['\r', '\n'], " ");
        Self { code, text }
    }

    /// The error in a service's `reply`, if it is one. A code that is no number reads as 0.
    pub fn of(reply: &Received) -> Option<Self> {
        let headers = reply.headers().ok()?;
        let (text, code) = (headers.get(ERROR_TEXT), headers.get(ERROR_CODE));
        text.or(code)?;
        let code = code.and_then(|code| str::from_utf8(code).ok()?.parse().ok());
        Some(Self {
            code: code.unwrap_or(0),
            text: String::from_utf8_lossy(text.unwrap_or_default()).into(),
        })
    }
}

/// Answers a [`Request`] and counts that. It waits for room as a [`Publish`](crate::ops::Publish)
/// does.
#[derive(Debug)]
#[must_use = "nothing happens until it is advanced"]
pub struct Respond<'a> {
    request: &'a Request,
    body: Body<'a>,
    headers: Option<&'a Headers>,
    failure: Option<Failure>,
    took: Duration,
    room: RoomWait,
}

impl<'a> Respond<'a> {
    /// Answers with `body`.
    pub fn new(request: &'a Request, body: impl Into<Body<'a>>) -> Self {
        Self {
            request,
            body: body.into(),
            headers: None,
            failure: None,
            took: Duration::ZERO,
            room: RoomWait::default(),
        }
    }

    /// Sets the headers.
    pub fn headers(mut self, headers: &'a Headers) -> Self {
        self.headers = Some(headers);
        self
    }

    /// Makes it an error reply.
    pub fn failure(mut self, failure: Failure) -> Self {
        self.failure = Some(failure);
        self
    }

    /// Adds `time` to the endpoint's processing time. The client has no clock to measure it with.
    pub fn took(mut self, time: Duration) -> Self {
        self.took = time;
        self
    }

    fn publish(&self, client: &mut Client) -> Result<(), Error> {
        let (message, mut own) = (self.request.response(self.body.clone())?, Headers::new());
        if let Some(Failure { code, text }) = &self.failure {
            own = self.headers.cloned().unwrap_or_default();
            own.insert(ERROR_TEXT, text)?;
            own.insert(ERROR_CODE, code.to_string())?;
        }
        let given = self.headers.filter(|_| self.failure.is_none());
        client.publish_message(&message.headers(given.unwrap_or(&own)))
    }

    fn count(&self, client: &mut Client, result: &Result<(), Error>) {
        let Some(counters) = self.request.counters(client) else {
            return;
        };
        if !self.request.timed.swap(true, Ordering::Relaxed) {
            counters.processing_time = counters.processing_time.saturating_add(self.took);
        }
        counters.last_error = match (&self.failure, result) {
            (Some(Failure { code, text }), Ok(()) | Err(Error::NoReplySubject)) => {
                format!("{code}:{text}")
            }
            (_, Err(error)) => error.to_string(),
            (None, Ok(())) => return,
        };
        counters.num_errors += u64::from(!self.request.failed.swap(true, Ordering::Relaxed));
    }
}

impl Operation<Client> for Respond<'_> {
    type Output = Result<(), Error>;

    fn advance(&mut self, client: &mut Client) -> Step<Self::Output> {
        let result = match self.publish(client) {
            Err(Error::OutboxFull { .. }) => Err(done!(self.room.give_up(client))),
            result => result,
        };
        self.room.leave(client);
        self.count(client, &result);
        Step::Done(result)
    }

    fn cancel(&mut self, client: &mut Client) {
        self.room.leave(client);
    }

    fn weight(&self) -> usize {
        self.body.len()
    }
}
