//! The hooks of a client that is built without JetStream.

use exuvia_link::{Cause, Inbound, Instant, Outbound};

use super::{Client, Item};
use crate::Error;
use crate::codec::Sid;
use crate::connection::Run;

#[derive(Debug, Default)]
pub(super) struct JetStream {}

#[expect(dead_code, reason = "there is nobody to tell")]
pub(crate) enum News<'a> {
    Connected,
    Lost(Instant, &'a Cause),
    Draining,
    ReadersIdle,
    Closing,
}

impl JetStream {
    pub(super) fn owns(&self, _: Sid) -> bool {
        false
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        None
    }

    pub(super) fn rest_until(&self) -> Option<Instant> {
        None
    }

    pub(super) fn any_in_flight(&self) -> bool {
        false
    }

    pub(super) fn holds_drain(&self) -> bool {
        false
    }

    pub(super) fn holds_close(&self) -> bool {
        false
    }

    pub(super) fn progress(&self) -> usize {
        0
    }
}

impl Client {
    #[inline]
    pub(super) fn jetstream_needs_driver(&self) -> bool {
        false
    }

    pub(super) fn deliver_to_jetstream(&mut self, _: Instant, _: Sid, _: Item) {}

    pub(super) fn deliver_run_to_jetstream(&mut self, _: Instant, _: Sid, _: Run, _: &mut Inbound) {
    }

    pub(super) fn run_jetstream(&mut self, _: Instant) {}

    pub(super) fn transmit_with_jetstream(&mut self, now: Instant, outbound: &mut Outbound) {
        self.transmit_outbox(now, outbound);
    }

    pub(super) fn tell_jetstream(&mut self, _: News<'_>) {}

    pub(super) fn end_jetstream(&mut self, _: &Error) -> Option<Error> {
        None
    }

    pub(super) fn refuse_jetstream(&mut self, _: Sid, _: &Error) {}

    pub(super) fn deny_jetstream(&mut self, _: &[u8], _: &Error) -> bool {
        false
    }
}
