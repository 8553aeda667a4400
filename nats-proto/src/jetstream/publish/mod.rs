//! Publishes that a stream acknowledges.

mod batch;
mod message;
mod ops;
mod outcome;
mod replies;
mod sender;

use core::time::Duration;

pub use batch::Batch;
use exuvia_link::PublishLimits;
pub use message::Message;
pub use ops::{Confirm, Enqueue, Flush, Publish};
pub use outcome::{Confirmed, PublishError, Reason};
pub(super) use sender::Sender;

use super::Context;
use super::state::Member;
use crate::Client;
use crate::codec::Sid;

/// How a publisher behaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PublisherOptions {
    /// The size of the window, the gate and the deadline.
    pub limits: PublishLimits,
    /// Whether a message without an id gets a unique one, so that a resend is stored once. The
    /// stream keeps each id in memory for its duplicate window. Default: no.
    pub generate_ids: bool,
    /// How long the streams remember an id. A publish with one is not resent later than this after
    /// its call, and its outcome is then unknown. Default: two minutes, as on a server.
    pub duplicate_window: Duration,
    /// How long the oldest publish may go unanswered on a live connection before it is resent. A
    /// leader that dies answers nothing. Default: 2 s, and twice or four times that for repeats.
    pub resend_after: Duration,
}

impl Default for PublisherOptions {
    fn default() -> Self {
        Self {
            limits: PublishLimits::default(),
            generate_ids: false,
            duplicate_window: Duration::from_secs(120),
            resend_after: Duration::from_secs(2),
        }
    }
}

impl PublisherOptions {
    /// The defaults, with [`generate_ids`](Self::generate_ids).
    pub fn with_ids() -> Self {
        Self {
            generate_ids: true,
            ..Self::default()
        }
    }
}

/// Names a window of publishes in the client that made it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "the client keeps the publisher until `close`"]
pub struct Publisher(Sid);

impl Context {
    /// Makes a publisher. Nothing is sent before its first publish.
    pub fn publisher(&self, client: &mut Client, options: PublisherOptions) -> Publisher {
        let (state, mut io) = client.jetstream();
        let sid = io.new_sid();
        let sender = Sender::new(sid, self.clone(), options, &mut io);
        state.add(sid, Member::Sender(sender.into()));
        Publisher(sid)
    }
}

impl Publisher {
    /// Publishes `message`, and waits until a stream has it.
    #[inline]
    pub fn publish(self, message: Message<'_>) -> Publish<'_> {
        Publish::new(self.enqueue(message))
    }

    /// Publishes `message`, and waits only for room in the window.
    #[inline]
    pub fn enqueue(self, message: Message<'_>) -> Enqueue<'_> {
        Enqueue::new(self, message)
    }

    /// Waits for the outcome of every earlier publish, and reports the failures not yet collected.
    pub fn flush(self) -> Flush {
        Flush::new(self)
    }

    /// Lets the client forget it, once its publishes are settled and collected.
    pub fn close(self, client: &mut Client) {
        client.jetstream().0.sender(self.0, Sender::release);
    }
}
