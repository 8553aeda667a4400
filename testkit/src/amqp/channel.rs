//! Channels: opening, closing, and which method goes where.
//!
//! A channel is absent, open (it has a session) or closing (the broker has sent channel.close).
//! A closing channel heeds only close and close-ok, but its content must still be well framed.

use std::collections::BTreeMap;

use exuvia_amqp_proto::codec::Encode;
use exuvia_amqp_proto::codec::frame::Frame;
use exuvia_amqp_proto::codec::method::{
    BasicPublish, ChannelClose, ChannelCloseOk, ChannelFlowOk, ChannelOpenOk, ConfirmSelectOk,
    Method,
};

use super::confirms::Confirms;
use super::connection::NO_METHOD;
use super::publish::{Assembly, stray_content};
use super::queue::RequeueCause;
use super::refusal::{Code, Outcome, Refusal};
use super::settle::{Unacked, Verdict};
use super::{Broker, Name};
use crate::PeerId;

/// A channel of one connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ChannelId {
    /// The connection.
    pub peer: PeerId,
    /// The channel's number on the wire.
    pub number: u16,
}

#[derive(Debug)]
pub(super) struct Channel {
    pub(super) session: Option<Session>,
    assembly: Assembly,
}

/// What an open channel holds.
#[derive(Debug, Default)]
pub(super) struct Session {
    pub(super) confirms: Option<Confirms>,
    /// The limit for consumers started from now on.
    pub(super) prefetch: u16,
    pub(super) last_delivery_tag: u64,
    pub(super) unacked: BTreeMap<u64, Unacked>,
    /// The queue of each consumer tag.
    pub(super) consumers: BTreeMap<Name, Name>,
    /// What an empty queue name stands for.
    pub(super) last_queue: Option<Name>,
}

impl Broker {
    pub(super) fn serve_channel(&mut self, at: ChannelId, frame: Frame<'_>) {
        let idle = self
            .channel(at)
            .is_none_or(|channel| matches!(channel.assembly, Assembly::Idle));
        let Err(refusal) = self.take_frame(at, frame) else {
            return;
        };
        let name = match frame {
            Frame::Method(_, method) => method.name(),
            _ => "content",
        };
        let ids = match frame {
            _ if refusal.code == Code::InternalError as u16 => NO_METHOD,
            _ if !idle => BasicPublish::IDS,
            Frame::Method(_, method) => method.ids(),
            _ => NO_METHOD,
        };
        if refusal.closes_connection() {
            self.note_violation(
                at.peer,
                format_args!("{name} on channel {}: {refusal}", at.number),
            );
            self.send_close(at.peer, &refusal, ids);
        } else {
            self.send_channel_close(at, &refusal, ids);
        }
    }

    fn take_frame(&mut self, at: ChannelId, frame: Frame<'_>) -> Outcome {
        let peer = self.peers.get_mut(&at.peer).ok_or_else(not_open)?;
        let Some(channel) = peer.channels.get_mut(&at.number) else {
            return match frame {
                Frame::Method(0, _) => {
                    Err(Code::ChannelError.because("unexpected method in connection state running"))
                }
                Frame::Method(_, Method::ChannelOpen(_)) => self.open_channel(at),
                Frame::Method(..) => Err(not_open()),
                _ => Err(stray_content()),
            };
        };
        let complete = channel.assembly.take(frame, self.config.max_message_size)?;
        let is_open = channel.session.is_some();
        match (frame, complete) {
            (_, Some(publish)) if is_open => return self.publish(at, publish),
            (Frame::Method(_, Method::ChannelOpen(_)), _) => {
                return Err(Code::ChannelError.because("second 'channel.open' seen"));
            }
            (Frame::Method(_, Method::ChannelClose(_)), _) => {
                peer.out.send(at.number, ChannelCloseOk {});
                // When two closes cross, the number stays taken until the client's close-ok.
                if is_open {
                    let session = peer.channels.remove(&at.number).and_then(|c| c.session);
                    self.end_session(at, session);
                }
            }
            (Frame::Method(_, method), _) if is_open => return self.call(at, method),
            (Frame::Method(_, Method::ChannelCloseOk(_)), _) => {
                peer.channels.remove(&at.number);
            }
            _ => {}
        }
        Ok(())
    }

    fn open_channel(&mut self, at: ChannelId) -> Outcome {
        let peer = self.peers.get_mut(&at.peer).ok_or_else(not_open)?;
        let max = peer.channel_max;
        if max != 0 && peer.channels.len() >= max.into() {
            return Err(Code::NotAllowed.because(format_args!(
                "number of channels opened ({max}) has reached the negotiated channel_max ({max})"
            )));
        }
        let channel = Channel {
            session: Some(Session::default()),
            assembly: Assembly::Idle,
        };
        peer.channels.insert(at.number, channel);
        peer.out.send(at.number, ChannelOpenOk {});
        Ok(())
    }

    fn call(&mut self, at: ChannelId, method: Method<'_>) -> Outcome {
        match method {
            Method::ExchangeDeclare(m) => self.exchange_declare(at, m),
            Method::ExchangeDelete(m) => self.exchange_delete(at, m),
            Method::ExchangeBind(m) => self.exchange_bind(at, m),
            Method::ExchangeUnbind(m) => self.exchange_unbind(at, m),
            Method::QueueDeclare(m) => self.queue_declare(at, m),
            Method::QueueBind(m) => self.queue_bind(at, m),
            Method::QueueUnbind(m) => self.queue_unbind(at, m),
            Method::QueuePurge(m) => self.queue_purge(at, m),
            Method::QueueDelete(m) => self.queue_delete(at, m),
            Method::BasicQos(m) => self.qos(at, m),
            Method::BasicConsume(m) => self.consume(at, m),
            Method::BasicCancel(m) => self.cancel(at, m),
            Method::BasicCancelOk(m) => self.handle_cancel_ok(at, m),
            Method::BasicGet(m) => self.get(at, m),
            Method::BasicAck(m) => self.settle(at, m.delivery_tag, m.multiple, Verdict::Ack),
            Method::BasicNack(m) => {
                let verdict = Verdict::refuse(m.requeue, RequeueCause::Nack);
                self.settle(at, m.delivery_tag, m.multiple, verdict)
            }
            Method::BasicReject(m) => {
                let verdict = Verdict::refuse(m.requeue, RequeueCause::Reject);
                self.settle(at, m.delivery_tag, false, verdict)
            }
            Method::BasicRecover(m) => self.recover(at, m),
            // It takes effect once its content is complete.
            Method::BasicPublish(_) => Ok(()),
            Method::ConfirmSelect(m) => {
                self.session(at)?.confirms.get_or_insert_default();
                self.reply(at, m.no_wait, ConfirmSelectOk {})
            }
            Method::ChannelFlow(m) if m.active => {
                self.send(at, ChannelFlowOk { active: true });
                Ok(())
            }
            Method::ChannelFlow(_) => Err(Code::NotImplemented.because("active=false")),
            Method::BasicRecoverAsync(_) => Err(Refusal::not_modelled(method.name())),
            Method::TxSelect(_) | Method::TxCommit(_) | Method::TxRollback(_) => {
                Err(Refusal::not_modelled("transactions"))
            }
            _ => Err(Code::CommandInvalid.because("unimplemented method")),
        }
    }

    /// Closes an open channel. Confirms that it has not sent yet go with it.
    pub(super) fn send_channel_close(&mut self, at: ChannelId, refusal: &Refusal, ids: (u16, u16)) {
        let Some(session) = self.channel(at).and_then(|channel| channel.session.take()) else {
            return;
        };
        let reply_text = &refusal.reply_text();
        let (class_id, method_id) = ids;
        self.send(
            at,
            ChannelClose {
                reply_code: refusal.code,
                reply_text,
                class_id,
                method_id,
            },
        );
        self.end_session(at, Some(session));
    }

    pub(super) fn end_session(&mut self, at: ChannelId, session: Option<Session>) {
        let session = session.unwrap_or_default();
        for (tag, queue) in session.consumers {
            self.remove_consumer(at, &tag, &queue);
        }
        let mut deliveries = Vec::from_iter(session.unacked.into_values());
        deliveries.sort_by_key(Unacked::get_requeue_order);
        for delivery in deliveries {
            self.apply_verdict(&delivery, Verdict::Requeue(RequeueCause::ChannelClosed));
        }
    }

    pub(super) fn reply(&mut self, at: ChannelId, no_wait: bool, method: impl Encode) -> Outcome {
        if !no_wait {
            self.send(at, method);
        }
        Ok(())
    }

    pub(super) fn session(&mut self, at: ChannelId) -> Outcome<&mut Session> {
        self.channel(at)
            .and_then(|channel| channel.session.as_mut())
            .ok_or_else(not_open)
    }

    fn channel(&mut self, at: ChannelId) -> Option<&mut Channel> {
        self.peers.get_mut(&at.peer)?.channels.get_mut(&at.number)
    }
}

fn not_open() -> Refusal {
    Code::ChannelError.because("expected 'channel.open'")
}
