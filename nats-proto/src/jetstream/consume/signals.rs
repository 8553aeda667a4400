//! What a consumer hears from the server: deliveries, statuses, answers and silence.

use alloc::string::{String, ToString};
use core::fmt;

use exuvia_link::Instant;
use serde::de::IgnoredAny;

use super::backlog::{Amount, Entry};
use super::consumer::{Feed, Life, NEXT};
use super::metadata::ACK_PREFIX;
use super::order::Rank;
use super::puller::RETRIES;
use super::{Consumer, Delivery, Metadata};
use crate::client::{Fence, Io, Item};
use crate::codec::{Sid, Status};
use crate::jetstream::manage::decode;
use crate::jetstream::{Error, ErrorCode, Notice};
use crate::{HeadersRef, Received};

impl Consumer {
    #[inline(always)]
    pub(crate) fn handle_item(&mut self, now: Instant, item: Item, io: &mut Io<'_>) {
        match item {
            _ if self.life == Life::Ended => {}
            Ok(message) if message.reply().is_some_and(|it| it.starts_with(ACK_PREFIX)) => {
                self.handle_delivery(now, message, io);
            }
            Ok(message) => self.handle_signal(now, &message, io),
            Err(skipped) => {
                self.order.iter_mut().for_each(|order| order.skip());
                if let crate::Error::TooLarge { size, .. } = *skipped {
                    self.count(
                        now,
                        Amount {
                            messages: 1,
                            bytes: size,
                        },
                    );
                }
                self.yield_entry(Entry::Error(Error::Core(*skipped).into()), io);
                self.look_for_end(io);
            }
        }
    }

    #[inline(always)]
    fn handle_delivery(&mut self, now: Instant, message: Received, io: &mut Io<'_>) {
        let (ack_subject, amount) = (message.reply().unwrap_or_default(), Amount::of(&message));
        if let Feed::Pull(puller) = &mut self.feed {
            let pending = || Metadata::parse(ack_subject).map_or(0, |it| it.pending);
            puller.pace.count(now, amount, pending);
        }
        let rank = match &mut self.order {
            Some(order) => order.rank(Metadata::parse(ack_subject), &self.address.name),
            None => Rank::Next,
        };
        match rank {
            Rank::Stale => return,
            Rank::AfterGap => return self.start_over(now + RETRIES.first, io),
            Rank::Next | Rank::Repeat => self.count(now, amount),
        }
        let held = self.backlog.held().bytes;
        match &mut self.feed {
            Feed::Pull(puller) if puller.is_grouped() => {
                if let Some(pin) = message.headers().ok().and_then(|it| it.last("Nats-Pin-Id"))
                    && puller
                        .pin
                        .as_ref()
                        .is_none_or(|known| known.as_bytes() != pin)
                {
                    puller.pin = Some(String::from_utf8_lossy(pin).into());
                }
            }
            Feed::Push(pusher) if held > 0 && held + amount.bytes > pusher.buffer_bytes => {
                if !self.backlog.has_queued() {
                    io.ready.signal(Io::token(self.sid()));
                }
                return self.backlog.widen_gap(io.stats);
            }
            _ => {}
        }
        if rank == Rank::Next {
            let lease = self.leases.as_mut().map(|leases| {
                self.changed |= leases.deadline().is_none();
                leases.grant(now, ack_subject)
            });
            self.yield_entry(Entry::Message(Delivery { message, lease }), io);
        }
        self.look_for_end(io);
    }

    #[inline(always)]
    fn count(&mut self, now: Instant, amount: Amount) {
        self.hear(now);
        if let Feed::Pull(puller) = &mut self.feed {
            puller.count(amount);
        }
    }

    #[inline]
    fn hear(&mut self, now: Instant) {
        self.changed |= self.heard.replace(now).is_none();
        self.stalled = false;
    }

    /// Notices the end of a fetch, and that of an ordered consumer's initial messages.
    #[inline(always)]
    fn look_for_end(&mut self, io: &mut Io<'_>) {
        if self
            .order
            .as_mut()
            .is_some_and(|order| order.take_caught_up())
        {
            self.yield_entry(Entry::CaughtUp, io);
        }
        if matches!(&self.feed, Feed::Pull(puller) if puller.is_filled()) {
            self.end(io);
        }
    }

    #[cold]
    fn handle_signal(&mut self, now: Instant, message: &Received, io: &mut Io<'_>) {
        if self.life != Life::Live {
            return;
        }
        self.changed = true;
        let serial = self
            .address
            .inbox
            .token(message.subject_bytes())
            .and_then(Sid::parse);
        let headers = message.headers().unwrap_or_default();
        let result = match (&self.feed, serial.map(|it| it.0), headers.status()) {
            (Feed::Pull(puller), Some(serial), Some(status)) if puller.is_open(serial) => {
                self.handle_status(now, status, headers, io)
            }
            (_, Some(serial), _) => self.handle_answer(now, serial, message, io),
            (Feed::Push(_), None, Some(status)) => self.handle_push_status(now, status, message),
            (_, None, _) => Ok(()),
        };
        match result {
            Ok(()) => self.look_for_end(io),
            Err(error) => self.fail(error, io),
        }
    }

    fn handle_status(
        &mut self,
        now: Instant,
        status: Status<'_>,
        headers: HeadersRef<'_>,
        io: &mut Io<'_>,
    ) -> Result<(), Error> {
        let Feed::Pull(puller) = &mut self.feed else {
            return Ok(());
        };
        let says = |text: &str| status.description.starts_with(text.as_bytes());
        match status.code {
            100 => {
                puller.recovered();
                self.hear(now);
                let latest = headers.last("Nats-Last-Consumer").and_then(Sid::parse);
                if self
                    .order
                    .as_mut()
                    .zip(latest)
                    .is_some_and(|(order, latest)| order.misses(latest.0))
                {
                    self.start_over(now, io);
                }
            }
            404 | 408 if puller.is_over(now) => self.end(io),
            404 | 408 => puller.close(),
            409 if says("Batch Completed") => puller.close(),
            409 if says("Message Size Exceeds") => match puller.did_not_fit() {
                _ if puller.has_fetched() => self.end(io),
                Some(max_bytes) if puller.is_fetch() => {
                    return Err(Error::OverBudget { max_bytes });
                }
                Some(max_bytes) if self.order.is_none() => {
                    self.yield_entry(Entry::Error(Error::OverBudget { max_bytes }.into()), io);
                }
                _ => {}
            },
            409 if says("Exceeded MaxRequest") => {
                puller.ask_for_less(&status.description["Exceeded MaxRequest".len()..]);
            }
            423 => {
                puller.pin = None;
                puller.close();
            }
            409 if says("Consumer Deleted") && self.order.is_none() => {
                return Err(Error::ConsumerDeleted);
            }
            409 if says("Consumer is push based") => return Err(Error::status(status)),
            400 => return Err(Error::status(status)),
            409 if says("Exceeded MaxWaiting") => {
                puller.back_off(now);
                self.announce_stall(Error::status(status), io);
            }
            _ if self.order.is_some() => self.start_over(now + RETRIES.first, io),
            503 => {
                puller.back_off(now);
                self.announce_stall("nobody takes its pulls", io);
                self.ask_if_deleted(io)?;
            }
            // A change of leader, a shutdown, or whatever a later server adds.
            _ => puller.back_off(now),
        }
        Ok(())
    }

    fn handle_push_status(
        &mut self,
        now: Instant,
        status: Status<'_>,
        message: &Received,
    ) -> Result<(), Error> {
        if status.code == 409 && status.description.starts_with(b"Consumer Deleted") {
            return Err(Error::ConsumerDeleted);
        }
        self.hear(now);
        let stalled = || message.headers().ok()?.last("Nats-Consumer-Stalled");
        let subject = message
            .reply()
            .or_else(stalled)
            .filter(|it| it.starts_with(b"$JS.FC."));
        if let (Feed::Push(pusher), Some(subject)) = (&mut self.feed, subject)
            && crate::codec::check_publish_subject(subject).is_ok()
            && pusher
                .flow
                .as_ref()
                .is_none_or(|(_, known)| known != subject)
        {
            pusher.flow = Some((self.backlog.end(), subject.into()));
        }
        Ok(())
    }

    fn handle_answer(
        &mut self,
        now: Instant,
        serial: u64,
        reply: &Received,
        io: &mut Io<'_>,
    ) -> Result<(), Error> {
        if let Some(order) = &mut self.order {
            io.ready.signal(Io::token(self.address.inbox.sid));
            return order.handle_answer(now, serial, reply, &mut self.address, io);
        }
        match decode::<IgnoredAny>(reply)
            .err()
            .and_then(|error| error.code())
        {
            Some(ErrorCode::CONSUMER_NOT_FOUND | ErrorCode::STREAM_NOT_FOUND) => {
                Err(Error::ConsumerDeleted)
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn handle_pong(&mut self, now: Instant, fence: Fence, io: &mut Io<'_>) {
        match (fence, self.life) {
            (Fence::Drained, Life::Draining) => self.end(io),
            (Fence::Silence, Life::Live) if self.heard.is_none() => self.handle_silence(now, io),
            _ => {}
        }
    }

    /// A leader that is killed says nothing, and neither does a deleted consumer on some servers.
    fn handle_silence(&mut self, now: Instant, io: &mut Io<'_>) {
        self.heard = Some(now);
        self.announce_stall("its heartbeats have stopped", io);
        self.start_over(now, io);
        if self.order.is_none()
            && let Err(error) = self.ask_if_deleted(io)
        {
            self.fail(error, io);
        }
    }

    fn ask_if_deleted(&mut self, io: &mut Io<'_>) -> Result<(), Error> {
        self.address.inbox.subscribe(io);
        let serial = self.address.next_serial();
        self.address
            .request(&self.address.path("CONSUMER.INFO"), serial, b"", io)
    }

    fn announce_stall(&mut self, why: impl fmt::Display, io: &mut Io<'_>) {
        if !core::mem::replace(&mut self.stalled, true) {
            io.announce(Notice::ConsumerStalled {
                stream: self.address.stream.clone(),
                consumer: self.address.name.clone(),
                why: why.to_string(),
            });
        }
    }

    /// Ends it if it cannot work without the denied request. Returns whether that was its own.
    pub(crate) fn deny(&mut self, subject: &[u8], reason: &crate::Error, io: &mut Io<'_>) -> bool {
        let Some((verb, name)) = self.address.parse(subject) else {
            return false;
        };
        let own = name == self.address.name || self.order.as_ref().is_some_and(|it| it.named(name));
        if own && matches!(verb, NEXT | "CONSUMER.CREATE") {
            let was_live = self.life == Life::Live;
            self.fail(reason.clone().into(), io);
            return was_live;
        }
        own
    }
}
