//! Deliveries, and settling them.

use std::ops::Deref;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use super::proto::{self, ops};
use super::{
    Body, Call, ConsumeError, Error, Handle, Invalid, Message, Publisher, Received, Stale,
};
use crate::handle::Attach;

/// A message that has to be settled. It dereferences to the [`Received`] message.
///
/// Settling never waits for the socket. If it is dropped unsettled, that is reported, and it
/// comes again after a growing delay.
#[derive(Debug)]
#[must_use = "a delivery that is dropped unsettled comes again"]
pub struct Delivery {
    message: Received,
    token: AckToken,
}

/// The right to settle one delivery, apart from its body. Dropping it is like dropping the
/// [`Delivery`].
#[derive(Debug)]
#[must_use = "a delivery that is dropped unsettled comes again"]
pub struct AckToken(Option<(Handle, proto::AckToken)>);

impl Attach<proto::Client> for Result<proto::Delivery, proto::ConsumeError> {
    type Attached = Result<Delivery, ConsumeError>;

    #[inline(always)]
    fn attach(self, handle: &Handle) -> Self::Attached {
        let wrap = |delivery: proto::Delivery| {
            let (message, token) = delivery.into_parts();
            let token = AckToken(Some((handle.clone(), token)));
            Delivery { message, token }
        };
        match self {
            Ok(delivery) => Ok(wrap(delivery)),
            Err(error) => Err(error.map(wrap)),
        }
    }
}

/// Gives both types the same ways to settle.
macro_rules! verdicts {
    ($($(#[$doc:meta])+ $name:ident;)+) => {
        impl AckToken {$(
            $(#[$doc])+
            #[inline(always)]
            pub fn $name(self) -> Result<(), Stale> {
                self.settle(proto::Client::$name)
            }
        )+}

        impl Delivery {$(
            $(#[$doc])+
            #[inline(always)]
            pub fn $name(self) -> Result<(), Stale> {
                self.token.settle(proto::Client::$name)
            }
        )+}
    };
}

verdicts! {
    /// Acknowledges it. If its channel is gone, nothing is written and the result says so.
    ack;
    /// Has the broker deliver it again at once, with `basic.nack`. On a stream this is an ack.
    requeue;
    /// Has the broker dead-letter it, or discard it if its queue has nowhere to send it.
    reject;
    /// Like [`requeue`](Self::requeue), with `basic.reject`, which counts towards a quorum queue's
    /// delivery limit on every version of RabbitMQ.
    reject_and_requeue;
}

impl AckToken {
    /// This leaves nothing to drop, so that settling needs no call to a destructor.
    #[inline(always)]
    fn take_unsettled(&mut self) -> Option<(Handle, proto::AckToken)> {
        self.0.take().filter(|(_, token)| !token.is_settled())
    }

    #[inline(always)]
    fn settle(
        mut self,
        verdict: impl FnOnce(&mut proto::Client, proto::AckToken) -> Result<(), Stale>,
    ) -> Result<(), Stale> {
        match self.take_unsettled() {
            Some((handle, token)) => handle.settle(|client| verdict(client, token)),
            None => Ok(()),
        }
    }
}

impl Delivery {
    /// The message and its token, so that each can be kept without the other.
    #[inline]
    pub fn into_parts(self) -> (Received, AckToken) {
        (self.message, self.token)
    }

    /// Whether it can still be settled. If not, the broker has taken it back or needs no verdict.
    pub fn is_live(&self) -> bool {
        (self.token.0.as_ref())
            .is_some_and(|(handle, token)| handle.inspect(|it| it.is_live(token)))
    }

    /// Answers an RPC request through `publisher`, and acknowledges it once the broker has the
    /// answer. If the answer fails, the request comes again. One that has no `reply_to` is rejected.
    pub fn reply<'a>(self, publisher: &'a Publisher, body: impl Into<Body<'a>>) -> Reply<'a> {
        let reply = Message::reply_to(&self, body);
        Reply {
            publish: reply.map(|message| publisher.publish(message)),
            token: Some(self.token),
        }
    }
}

impl Deref for Delivery {
    type Target = Received;

    #[inline]
    fn deref(&self) -> &Received {
        &self.message
    }
}

impl Drop for AckToken {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some((handle, token)) = self.take_unsettled() {
            abandon(handle, token);
        }
    }
}

#[cold]
fn abandon(handle: Handle, token: proto::AckToken) {
    handle.update(|client| client.abandon(token));
}

/// The result of [`Delivery::reply`]. `.await` it or [`wait`](Self::wait) for it.
#[derive(Debug)]
#[must_use = "nothing happens until you `.await` or `.wait()`"]
pub struct Reply<'a> {
    publish: Result<Call<'a, ops::Publish<'a>>, Invalid>,
    token: Option<AckToken>,
}

impl Reply<'_> {
    /// Blocks this thread until the answer is confirmed and the request acknowledged.
    pub fn wait(self) -> Result<(), Error> {
        let publish = self.publish.map_err(Error::from);
        settle(
            self.token,
            publish.and_then(|call| Ok(call.wait().map(drop)?)),
        )
    }
}

impl Future for Reply<'_> {
    type Output = Result<(), Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let published = match &mut self.publish {
            Ok(call) => ready!(Pin::new(call).poll(cx))
                .map(drop)
                .map_err(Error::from),
            Err(invalid) => Err(invalid.clone().into()),
        };
        Poll::Ready(settle(self.token.take(), published))
    }
}

fn settle(request: Option<AckToken>, published: Result<(), Error>) -> Result<(), Error> {
    match (request, &published) {
        (Some(request), Ok(())) => request.ack()?,
        (Some(request), Err(Error::Invalid(_))) => request.reject()?,
        _ => {}
    }
    published
}
