//! One open connection.

use std::{collections::BTreeMap, fmt};

use bytes::Bytes;
use exuvia_nats_proto::codec::Connect;

use super::routing::Subscription;

#[derive(Default)]
pub(super) struct Peer {
    /// The start of an operation whose end has not come yet.
    pub(super) input: Vec<u8>,
    pub(super) output: Vec<u8>,
    pub(super) connect: Option<Connect>,
    pub(super) subscriptions: BTreeMap<Bytes, Subscription>,
    handshake: Handshake,
}

/// A server holds later `INFO` lines back until its first `PONG`, which ends the handshake.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Handshake {
    #[default]
    Running,
    RunningOnStaleInfo,
    Done,
}

impl Peer {
    /// An option that a server takes as on until a `CONNECT` turns it off.
    pub(super) fn has_not_declined(&self, option: fn(&Connect) -> bool) -> bool {
        self.connect.as_ref().is_none_or(option)
    }

    /// An option that a server takes as off until a `CONNECT` turns it on.
    pub(super) fn has_asked_for(&self, option: fn(&Connect) -> bool) -> bool {
        self.connect.as_ref().is_some_and(option)
    }

    /// Notes that the server's `INFO` has changed, and tells whether to send it now.
    pub(super) fn info_changed(&mut self) -> bool {
        if self.handshake != Handshake::Done {
            self.handshake = Handshake::RunningOnStaleInfo;
        }
        self.handshake == Handshake::Done && self.takes_later_info()
    }

    /// Notes that a `PONG` was sent, and tells whether an `INFO` is owed after it.
    pub(super) fn pong_sent(&mut self) -> bool {
        let before = std::mem::replace(&mut self.handshake, Handshake::Done);
        before == Handshake::RunningOnStaleInfo && self.takes_later_info()
    }

    fn takes_later_info(&self) -> bool {
        self.has_asked_for(|connect| connect.protocol >= 1)
    }
}

/// Leaves out the buffers, as half a `CONNECT` can hold a password.
impl fmt::Debug for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Peer")
            .field("connect", &self.connect)
            .field("subscriptions", &self.subscriptions)
            .finish_non_exhaustive()
    }
}
