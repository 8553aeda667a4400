//! Calls that take any number of requests, one after the other.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::time::Duration;
use core::{fmt, mem};

use exuvia_link::{Operation, Step};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Version;
use crate::client::Exchange;
use crate::jetstream::{ApiError, Error, ErrorCode};
use crate::{Client, Message, Received};

/// A call to the JetStream API that gives a `T`. It is an [`Operation`] that borrows nothing.
///
/// Each of its requests has its own deadline, and is sent at most once. Calls are chained with
/// [`then`](Self::then):
///
/// ```
/// use exuvia_nats_proto::jetstream::{Api, Context, ErrorCode};
///
/// let exists: Api<bool> = Context::new().stream_info("ORDERS").then(|result| match result {
///     Err(error) if error.code() == Some(ErrorCode::STREAM_NOT_FOUND) => Api::ready(Ok(false)),
///     other => Api::ready(other.map(|_| true)),
/// });
/// ```
#[must_use = "nothing happens until it is advanced"]
pub struct Api<T>(State<T>);

enum State<T> {
    Ready(Result<T, Error>),
    Asking(Box<Ask>, Resume<Result<Received, Error>, T>),
    Looking(Resume<Option<Version>, T>),
}

type Resume<I, T> = Box<dyn FnOnce(I) -> Api<T> + Send>;

struct Ask {
    subject: Vec<u8>,
    body: Vec<u8>,
    timeout: Option<Duration>,
    exchange: Exchange,
}

impl Api<Received> {
    pub(crate) fn request(subject: Vec<u8>, body: Vec<u8>, timeout: Option<Duration>) -> Self {
        let ask = Ask {
            subject,
            body,
            timeout,
            exchange: Exchange::default(),
        };
        Self(State::Asking(Box::new(ask), Box::new(Api::ready)))
    }
}

impl Api<Option<Version>> {
    pub(crate) fn server_version() -> Self {
        Self(State::Looking(Box::new(|it| Api::ready(Ok(it)))))
    }
}

impl<T: 'static> Api<T> {
    /// A call that sends nothing, and has this result.
    pub fn ready(result: Result<T, Error>) -> Self {
        Self(State::Ready(result))
    }

    /// Goes on with the call that `next` makes of this one's result.
    pub fn then<U: 'static>(
        self,
        next: impl FnOnce(Result<T, Error>) -> Api<U> + Send + 'static,
    ) -> Api<U> {
        Api(match self.0 {
            State::Ready(result) => return next(result),
            State::Asking(ask, resume) => State::Asking(ask, Box::new(|it| resume(it).then(next))),
            State::Looking(resume) => State::Looking(Box::new(|it| resume(it).then(next))),
        })
    }

    /// Like [`then`](Self::then), but a failure ends the chain.
    pub fn and_then<U: 'static>(self, next: impl FnOnce(T) -> Api<U> + Send + 'static) -> Api<U> {
        self.then(|result| result.map_or_else(|error| Api::ready(Err(error)), next))
    }

    /// Goes on with `other` if the server refuses this call with `code`.
    pub fn or_else_on(self, code: ErrorCode, other: Self) -> Self
    where
        T: Send,
    {
        self.then(move |result| match result {
            Err(error) if error.code() == Some(code) => other,
            result => Self::ready(result),
        })
    }

    /// Converts a success, which may turn it into a failure.
    pub fn try_map<U: 'static>(
        self,
        convert: impl FnOnce(T) -> Result<U, Error> + Send + 'static,
    ) -> Api<U> {
        self.then(|result| Api::ready(result.and_then(convert)))
    }

    /// The call that `prepare` gives, or else its failure.
    pub fn checked(prepare: impl FnOnce() -> Result<Self, Error>) -> Self {
        prepare().unwrap_or_else(|error| Self::ready(Err(error)))
    }
}

impl<T> Operation<Client> for Api<T> {
    type Output = Result<T, Error>;

    fn advance(&mut self, client: &mut Client) -> Step<Self::Output> {
        loop {
            let spent = State::Ready(Err(crate::Error::Closed.into()));
            *self = match mem::replace(&mut self.0, spent) {
                State::Ready(result) => return Step::Done(result),
                State::Looking(resume) => resume(Version::of(client.server_info())),
                State::Asking(mut ask, resume) => {
                    let message = Message::new(&ask.subject, &ask.body);
                    match ask.exchange.advance(client, message, ask.timeout) {
                        Step::Done(Err(crate::Error::NoResponders)) => {
                            resume(Err(Error::Unavailable))
                        }
                        Step::Done(reply) => resume(reply.map_err(Error::Core)),
                        Step::Wait(token) => {
                            self.0 = State::Asking(ask, resume);
                            return Step::Wait(token);
                        }
                    }
                }
            };
        }
    }

    fn cancel(&mut self, client: &mut Client) {
        if let State::Asking(ask, _) = &mut self.0 {
            ask.exchange.cancel(client);
        }
    }
}

impl<T> fmt::Debug for Api<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Api").finish_non_exhaustive()
    }
}

/// Reads an answer. A refusal comes with zeroed fields beside it, so it is looked for first.
pub(crate) fn decode<T: DeserializeOwned>(reply: &Received) -> Result<T, Error> {
    #[derive(Deserialize)]
    struct Envelope {
        error: Option<ApiError>,
    }
    if reply.is_no_responders() {
        return Err(Error::Unavailable);
    }
    let envelope: Envelope = serde_json::from_slice(reply.body()).map_err(Error::malformed)?;
    match envelope.error {
        Some(error) => Err(error.into()),
        None => serde_json::from_slice(reply.body()).map_err(Error::malformed),
    }
}
