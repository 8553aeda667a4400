//! Deliveries, and settling them.

use std::ops::Deref;
use std::time::Duration;

use super::proto::{self, Settlement};
use super::{ApiCall, Error, Handle, Machine, Metadata};
use crate::handle::Attach;
use crate::nats::Received;

/// A message from a consumer. It dereferences to the [`Received`] message.
///
/// Settling never waits for the socket, and works across reconnects. If it needs an ack and is
/// dropped without one, the server delivers it again after `ack_wait`.
#[derive(Debug)]
pub struct Delivery {
    handle: Handle,
    pub(super) inner: proto::Delivery,
}

/// The means to settle one delivery, apart from its body.
#[derive(Debug)]
#[must_use = "a delivery that is dropped unsettled comes again"]
pub struct AckToken {
    handle: Handle,
    inner: proto::AckToken,
}

macro_rules! settlements {
    ($($type:ident),*) => {$(
        impl $type {
            /// Its sequences, and where it comes from.
            #[inline]
            pub fn metadata(&self) -> Result<Metadata<'_>, Error> {
                self.inner.metadata()
            }

            /// Acknowledges it.
            #[inline(always)]
            pub fn ack(self) -> Result<(), Error> {
                self.settle(Settlement::Ack)
            }

            /// Acknowledges it, and waits until the consumer has the ack. It is safe to repeat.
            pub fn ack_confirmed(&self) -> ApiCall<'_, ()> {
                self.handle.call(self.inner.ack_confirmed())
            }

            /// Has the server deliver it again at once.
            pub fn nak(self) -> Result<(), Error> {
                self.nak_after(Duration::ZERO)
            }

            /// Has the server deliver it again after `delay`.
            pub fn nak_after(self, delay: Duration) -> Result<(), Error> {
                self.settle(Settlement::Nak(delay))
            }

            /// Starts its `ack_wait` again.
            pub fn in_progress(&self) -> Result<(), Error> {
                self.settle(Settlement::InProgress)
            }

            /// Has the server never deliver it again.
            pub fn term(self) -> Result<(), Error> {
                self.term_because("")
            }

            /// Like [`term`](Self::term). Servers from 2.10.4 put `reason` in their advisory.
            pub fn term_because(self, reason: &str) -> Result<(), Error> {
                self.settle(Settlement::Term(reason))
            }

            #[inline(always)]
            fn settle(&self, settlement: Settlement<'_>) -> Result<(), Error> {
                self.handle.settle(#[inline(always)] |client| self.inner.settle(client, settlement))
            }
        }
    )*};
}

settlements!(Delivery, AckToken);

impl Attach<Machine> for Result<proto::Delivery, Error> {
    type Attached = Result<Delivery, Error>;

    #[inline(always)]
    fn attach(self, handle: &Handle) -> Self::Attached {
        self.map(|inner| Delivery {
            handle: handle.clone(),
            inner,
        })
    }
}

impl Delivery {
    /// The message and its token, so that each can be kept without the other.
    pub fn into_parts(self) -> (Received, AckToken) {
        let (handle, (message, inner)) = (self.handle, self.inner.into_parts());
        (message, AckToken { handle, inner })
    }
}

impl Deref for Delivery {
    type Target = Received;

    #[inline]
    fn deref(&self) -> &Received {
        &self.inner
    }
}
