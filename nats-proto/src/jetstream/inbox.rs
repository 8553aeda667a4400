//! The subscription on which a publisher or a consumer hears from the server.

use alloc::format;
use alloc::string::String;

use crate::client::Io;
use crate::codec::Sid;

/// Every subject of one more token under a unique prefix.
#[derive(Debug)]
pub(super) struct Inbox {
    pub(super) sid: Sid,
    /// It ends with a dot.
    prefix: String,
    /// Whether the current socket has it.
    subscribed: bool,
}

impl Inbox {
    pub(super) fn new(sid: Sid, io: &mut Io<'_>) -> Self {
        Self {
            sid,
            prefix: io.new_inbox() + ".",
            subscribed: false,
        }
    }

    #[inline]
    pub(super) fn prefix(&self) -> &[u8] {
        self.prefix.as_bytes()
    }

    pub(super) fn subject(&self, token: impl core::fmt::Display) -> String {
        format!("{}{token}", self.prefix)
    }

    /// The last token of `subject`, if that is one of its own.
    #[inline]
    pub(super) fn token<'a>(&self, subject: &'a [u8]) -> Option<&'a [u8]> {
        subject.strip_prefix(self.prefix())
    }

    /// Returns whether the socket did not have it yet.
    #[inline]
    pub(super) fn subscribe(&mut self, io: &mut Io<'_>) -> bool {
        let is_new = !core::mem::replace(&mut self.subscribed, true);
        if is_new {
            io.subscribe(self.sid, &self.subject('*'), None);
        }
        is_new
    }

    /// Returns whether the socket had it.
    pub(super) fn unsubscribe(&mut self, io: &mut Io<'_>) -> bool {
        let was_there = core::mem::take(&mut self.subscribed);
        if was_there {
            io.unsubscribe(self.sid);
        }
        was_there
    }

    /// The socket is gone.
    pub(super) fn forget(&mut self) {
        self.subscribed = false;
    }

    /// Takes another prefix, so that the server drops the pulls that name the old one.
    pub(super) fn renew(&mut self, io: &mut Io<'_>) {
        self.unsubscribe(io);
        *self = Self::new(self.sid, io);
    }
}
