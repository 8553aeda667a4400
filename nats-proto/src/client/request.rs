//! Requests with one reply or many.

use alloc::boxed::Box;
use core::time::Duration;

use exuvia_link::{Body, Operation, Source, Step, Token, done};

use super::Client;
use super::mailbox::{Mailbox, unbox};
use super::publish::RoomWait;
use super::routes::{Gather, RequestId, Sink};
use crate::{Error, Message, Received};

/// Publishes a message and waits for the first reply.
///
/// It lives across reconnects until its deadline, but is sent at most once. If it is cancelled or
/// expires before it has reached a socket, it is never sent.
#[derive(Debug)]
#[must_use]
pub struct Request<'a> {
    pub(super) message: Message<'a>,
    pub(super) timeout: Option<Duration>,
    pub(super) room: RoomWait,
    pub(super) id: Option<RequestId>,
}

impl<'a> Request<'a> {
    /// A request with no headers. A [`Message`] converts with `into()`.
    pub fn new(subject: &'a (impl AsRef<[u8]> + ?Sized), body: impl Into<Body<'a>>) -> Self {
        Message::new(subject, body).into()
    }

    /// Replaces [`Config::request_timeout`](crate::Config::request_timeout).
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Puts it in the outbox, once there is room.
    fn start(&mut self, client: &mut Client, sink: Sink) -> Step<Result<RequestId, Error>> {
        let after = self.timeout.unwrap_or(client.config.request_timeout);
        if !self.room.has_expired(client) {
            match client.start_request(&self.message, after, &mut self.room, sink) {
                Err(Error::OutboxFull { .. }) => done!(self.room.wait(client, after)),
                result => {
                    self.room.leave(client);
                    return Step::Done(result);
                }
            }
        }
        let timeout = Error::RequestTimeout { after, sent: false };
        Step::Done(client.check_gate().and(Err(timeout)))
    }
}

impl<'a> From<Message<'a>> for Request<'a> {
    fn from(message: Message<'a>) -> Self {
        Self {
            message,
            timeout: None,
            room: RoomWait::default(),
            id: None,
        }
    }
}

impl Operation<Client> for Request<'_> {
    type Output = Result<Received, Error>;

    fn advance(&mut self, client: &mut Client) -> Step<Self::Output> {
        let id = match self.id {
            Some(id) => id,
            None => match done!(self.start(client, Sink::One(None))) {
                Ok(id) => *self.id.insert(id),
                Err(error) => return Step::Done(Err(error)),
            },
        };
        let reply = done!(client.take_reply(id));
        client.remove_request(id);
        Step::Done(reply.map_or(Err(Error::Closed), unbox))
    }

    fn cancel(&mut self, client: &mut Client) {
        self.room.leave(client);
        if let Some(id) = self.id {
            client.remove_request(id);
        }
    }

    fn weight(&self) -> usize {
        self.message.weight()
    }
}

/// Publishes a message and gathers replies until a count, a stall or the deadline.
///
/// ```
/// use core::time::Duration;
/// use exuvia_nats_proto::RequestMany;
///
/// let roll_call = RequestMany::new("workers.ping", "")
///     .max_replies(10)
///     .stall(Duration::from_millis(100));
/// ```
#[derive(Debug)]
#[must_use]
pub struct RequestMany<'a> {
    request: Request<'a>,
    max_replies: u64,
    stall: Option<Duration>,
}

impl<'a> RequestMany<'a> {
    /// A request with no headers. A [`Message`] converts with `into()`.
    pub fn new(subject: &'a (impl AsRef<[u8]> + ?Sized), body: impl Into<Body<'a>>) -> Self {
        Message::new(subject, body).into()
    }

    /// Ends after `count` replies, which is at least one.
    pub fn max_replies(mut self, count: u64) -> Self {
        self.max_replies = count.max(1);
        self
    }

    /// Ends when no reply has come for `time` after the previous one.
    pub fn stall(mut self, time: Duration) -> Self {
        self.stall = Some(time);
        self
    }

    /// Ends this long after the call, instead of
    /// [`Config::request_timeout`](crate::Config::request_timeout).
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.request.timeout = Some(timeout);
        self
    }
}

impl<'a> From<Message<'a>> for RequestMany<'a> {
    fn from(message: Message<'a>) -> Self {
        Self {
            request: message.into(),
            max_replies: u64::MAX,
            stall: None,
        }
    }
}

impl Operation<Client> for RequestMany<'_> {
    type Output = Result<Replies, Error>;

    fn advance(&mut self, client: &mut Client) -> Step<Self::Output> {
        let sink = Sink::Many(Box::new(Gather {
            mailbox: Mailbox::new(client.config.subscription_bytes),
            left: self.max_replies,
            stall: self.stall,
            stall_timer: Default::default(),
        }));
        self.request.start(client, sink).map(|id| id.map(Replies))
    }

    fn cancel(&mut self, client: &mut Client) {
        self.request.cancel(client);
    }

    fn weight(&self) -> usize {
        self.request.weight()
    }
}

/// The replies to a [`RequestMany`], as a [`Source`].
///
/// Reaching the count, a stall or the deadline is a plain end. If nobody is subscribed, or the
/// request is refused or never sent, the only item says so.
#[derive(Debug)]
#[must_use = "the client keeps the replies until `Source::close`"]
pub struct Replies(RequestId);

impl Replies {
    /// Becomes ready when it has items again, or has ended.
    pub fn token(&self) -> Token {
        self.0.token()
    }
}

impl Source<Client> for Replies {
    type Item = Result<Received, Error>;

    fn next(&mut self, client: &mut Client) -> Step<Option<Self::Item>> {
        client.take_reply(self.0).map(|item| item.map(unbox))
    }

    fn close(&mut self, client: &mut Client) {
        client.remove_request(self.0);
    }
}
