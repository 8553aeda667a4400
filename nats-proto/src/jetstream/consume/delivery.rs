//! Messages from a consumer, and what is said about them.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ops::Deref;
use core::time::Duration;

use super::Metadata;
use super::leases::Lease;
use crate::jetstream::manage::Version;
use crate::jetstream::model::nanos;
use crate::jetstream::{Api, Error};
use crate::{Client, Received};

/// A message from a consumer. It dereferences to the [`Received`] with its subject, headers and
/// body. If it needs an ack and gets none, the server delivers it again after `ack_wait`.
#[derive(Debug)]
pub struct Delivery {
    pub(super) message: Received,
    pub(super) lease: Option<Lease>,
}

/// The means to settle a delivery, without its body. It stays valid across reconnects.
#[derive(Debug)]
#[must_use = "a delivery that is dropped unsettled comes again"]
pub struct AckToken {
    subject: Box<[u8]>,
    lease: Option<Lease>,
}

/// What to tell the server about a delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Settlement<'a> {
    /// It is done.
    Ack,
    /// Deliver it again, after this delay.
    Nak(Duration),
    /// It is being worked on, so start `ack_wait` again.
    InProgress,
    /// Never deliver it again. Servers from 2.10.4 put the reason, if any, in their advisory.
    Term(&'a str),
}

impl Delivery {
    /// Its sequences, and where it comes from.
    #[inline]
    pub fn metadata(&self) -> Result<Metadata<'_>, Error> {
        metadata(self.ack_subject())
    }

    /// Queues `settlement` for the server. It never waits, and a full outbox does not stop it.
    #[inline(always)]
    pub fn settle(&self, client: &mut Client, settlement: Settlement<'_>) -> Result<(), Error> {
        settle(self.ack_subject(), self.lease.as_ref(), settlement, client)
    }

    /// Acks, and waits until the consumer has the ack. It is safe to repeat.
    pub fn ack_confirmed(&self) -> Api<()> {
        ack_confirmed(self.ack_subject(), self.lease.clone())
    }

    /// Splits it into the message and the means to settle it.
    pub fn into_parts(self) -> (Received, AckToken) {
        let token = AckToken {
            subject: self.ack_subject().into(),
            lease: self.lease,
        };
        (self.message, token)
    }

    /// The message alone.
    #[inline]
    pub fn into_message(self) -> Received {
        self.message
    }

    #[inline]
    pub(super) fn ack_subject(&self) -> &[u8] {
        self.message.reply().unwrap_or_default()
    }
}

impl Deref for Delivery {
    type Target = Received;

    #[inline]
    fn deref(&self) -> &Received {
        &self.message
    }
}

impl AckToken {
    /// The token of the delivery with this ack subject, such as one that was
    /// [too large](crate::Error::TooLarge) to read.
    pub fn from_subject(subject: &str) -> Result<Self, Error> {
        if subject.contains(char::is_whitespace) {
            return Err(Error::BadSettings("an ack subject has no whitespace"));
        }
        metadata(subject.as_bytes())?;
        Ok(Self {
            subject: subject.as_bytes().into(),
            lease: None,
        })
    }

    /// The delivery's sequences, and where it comes from.
    pub fn metadata(&self) -> Result<Metadata<'_>, Error> {
        metadata(&self.subject)
    }

    /// As [`Delivery::settle`].
    #[inline(always)]
    pub fn settle(&self, client: &mut Client, settlement: Settlement<'_>) -> Result<(), Error> {
        settle(&self.subject, self.lease.as_ref(), settlement, client)
    }

    /// As [`Delivery::ack_confirmed`].
    pub fn ack_confirmed(&self) -> Api<()> {
        ack_confirmed(&self.subject, self.lease.clone())
    }
}

fn ack_confirmed(subject: &[u8], lease: Option<Lease>) -> Api<()> {
    Api::request(subject.into(), Vec::new(), None).then(move |reply| {
        lease.iter().filter(|_| reply.is_ok()).for_each(Lease::end);
        Api::ready(match reply {
            Err(Error::Unavailable) => Err(Error::ConsumerUnreachable),
            reply => reply.map(drop),
        })
    })
}

#[inline]
fn metadata(subject: &[u8]) -> Result<Metadata<'_>, Error> {
    Metadata::parse(subject)
        .ok_or_else(|| Error::malformed("the reply subject is not an ack subject"))
}

#[inline(always)]
fn settle(
    subject: &[u8],
    lease: Option<&Lease>,
    settlement: Settlement<'_>,
    client: &mut Client,
) -> Result<(), Error> {
    /// Far below any server's limit on a payload.
    const MAX_REASON: usize = 512;
    client.check_acks()?;
    let (_, mut io) = client.jetstream();
    let mut digits = itoa::Buffer::new();
    let body: &[&[u8]] = match settlement {
        Settlement::Ack => &[],
        Settlement::Nak(Duration::ZERO) => &[b"-NAK"],
        Settlement::Nak(delay) => &[
            b"-NAK {\"delay\":",
            digits.format(nanos(delay)).as_bytes(),
            b"}",
        ],
        Settlement::InProgress => &[b"+WPI"],
        // An older server would ignore the whole settlement.
        Settlement::Term(reason)
            if reason.is_empty() || Version::of(io.info()) < Some(Version(2, 10, 4)) =>
        {
            &[b"+TERM"]
        }
        Settlement::Term(reason) => &[
            b"+TERM ",
            &reason.as_bytes()[..reason.floor_char_boundary(MAX_REASON)],
        ],
    };
    io.post(subject, body)?;
    if let Some(lease) = lease.filter(|_| settlement != Settlement::InProgress) {
        lease.end();
    }
    Ok(())
}
