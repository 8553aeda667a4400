//! Requests over direct reply-to.
//!
//! All go through one publisher, whose channel also consumes the replies. The reply address dies
//! with that channel, so a request is sent at most once.

use alloc::collections::BTreeMap;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::time::Duration;

use exuvia_link::{PublishLimits, Step};

use super::calls::doubt;
use super::{Answer, CallKey, Client, Command, Confirm, PublisherId};
use crate::codec::method::BasicConsume;
use crate::connection::Request;
use crate::{Error, Invalid, Message, PublishError, Reason, Received};

pub(super) const REPLY_TO: &str = "amq.rabbitmq.reply-to";

#[derive(Debug, Default)]
pub(super) struct Rpc {
    publisher: Option<PublisherId>,
    /// By the number of the publish, which is also the correlation id.
    open: BTreeMap<u64, (CallKey, Confirm)>,
}

impl Rpc {
    #[inline]
    pub(super) fn is(&self, id: PublisherId) -> bool {
        self.publisher == Some(id)
    }
}

pub(super) fn consume_replies() -> Result<Request, Invalid> {
    Request::new(BasicConsume {
        queue: REPLY_TO.as_bytes(),
        no_ack: true,
        ..Default::default()
    })
}

impl Client {
    pub(crate) fn start_request(
        &mut self,
        message: Message<'_>,
        timeout: Option<Duration>,
    ) -> Result<CallKey, Error> {
        if !self.is_running() {
            return Err(self.refusal());
        }
        let id = self.rpc.publisher.unwrap_or_else(|| {
            // Each request has a waiting caller and a deadline of its own, which bound these.
            let mut limits = PublishLimits::default();
            (limits.max_bytes, limits.max_count) = (usize::MAX, usize::MAX);
            limits.gate = Duration::MAX;
            limits.confirm_timeout = limits
                .confirm_timeout
                .max(self.config.publish.confirm_timeout);
            self.publisher(Some(limits))
        });
        self.rpc.publisher = Some(id);
        let number = self.publishers.get(id).map_or(0, |it| it.window.next_id());
        let message = message.edit_properties(|properties| {
            properties.reply_to = Some(REPLY_TO.into());
            properties.correlation_id = Some(number.to_string().into());
        });
        let Step::Done(confirm) = self.publish(id, &message) else {
            return Err(Error::Closed);
        };
        let confirm = confirm?;
        let key = self.start_call(Command::Request(number), timeout)?;
        self.rpc.open.insert(number, (key, confirm));
        Ok(key)
    }

    pub(super) fn replied(&mut self, reply: Received) {
        self.stats.messages_received += 1;
        let correlation = reply.properties().ok().and_then(|it| it.correlation_id);
        let number = correlation.and_then(|id| str::from_utf8(id).ok()?.parse::<u64>().ok());
        if let Some(&(key, _)) = number.and_then(|number| self.rpc.open.get(&number)) {
            let result = match reply.skipped() {
                Some(size) => Err(Error::ReplyTooLarge(size)),
                None => Ok(Answer::Messages([reply].into())),
            };
            self.finish_call(key, result);
        }
    }

    pub(super) fn request_failed(&mut self, number: u64, error: PublishError) {
        if let Some(&(key, _)) = self.rpc.open.get(&number) {
            let error = match (error.reason(), error.message()) {
                (Reason::Unroutable, Some(message)) => {
                    Error::NoResponders(String::from_utf8_lossy(message.routing_key()).into())
                }
                _ => error.into(),
            };
            self.finish_call(key, Err(error));
        }
    }

    /// Whether the publisher's channel is the reply address of a request that the broker has taken.
    pub(super) fn awaits_replies(&self, id: PublisherId) -> bool {
        let publisher = self.publishers.get(id).filter(|_| self.rpc.is(id));
        publisher.is_some_and(|it| (self.rpc.open.keys()).any(|n| it.window.get(*n).is_none()))
    }

    /// Fails the requests that were sent on a channel which is gone.
    pub(super) fn requests_lost(&mut self, cause: &Error) {
        let Some(publisher) = self
            .rpc
            .publisher
            .and_then(|id| self.publishers.get_mut(id))
        else {
            return;
        };
        let window = &mut publisher.window;
        for number in publisher.flight.ids() {
            window.confirm(number, None, &mut self.ready);
        }
        let sent = self
            .rpc
            .open
            .iter()
            .filter(|(number, _)| window.get(**number).is_none());
        for (number, key) in sent.map(|(number, it)| (*number, it.0)).collect::<Vec<_>>() {
            self.finish_call(key, Err(doubt(&Command::Request(number), cause.clone())));
        }
    }

    /// Withdraws the publish of a request that has ended, if it is still unsent.
    pub(super) fn forget_request(&mut self, number: u64) {
        if let Some((_, mut confirm)) = self.rpc.open.remove(&number) {
            confirm.withdraw(self);
        }
    }
}
