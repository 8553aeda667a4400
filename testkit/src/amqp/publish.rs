//! Publishing: putting a message together from its frames, checking it and routing it.

use std::mem;

use bytes::Bytes;
use exuvia_amqp_proto::codec::Text;
use exuvia_amqp_proto::codec::frame::Frame;
use exuvia_amqp_proto::codec::method::{BasicReturn, Method};
use exuvia_amqp_proto::codec::table::{Table, Value};

use super::channel::ChannelId;
use super::confirms::Confirm;
use super::consume::DIRECT_REPLY_TO;
use super::message::parse_expiration;
use super::refusal::{Code, Outcome, Refusal, utf8};
use super::{Broker, Message};

/// How much of a message a channel has received.
#[derive(Debug)]
pub(super) enum Assembly {
    Idle,
    AwaitingHeader(Publish),
    AwaitingBody {
        publish: Publish,
        body: Vec<u8>,
        received: u64,
    },
}

#[derive(Debug)]
pub(super) struct Publish {
    message: Message,
    size: u64,
    mandatory: bool,
    immediate: bool,
}

impl Assembly {
    /// Checks that `frame` may come next, and gives the publish that it completes.
    pub(super) fn take(&mut self, frame: Frame<'_>, max_size: u64) -> Outcome<Option<Publish>> {
        let unexpected = |what| Err(Code::UnexpectedFrame.because(what));
        *self = match (mem::replace(self, Self::Idle), frame) {
            (Self::Idle, Frame::Method(_, Method::BasicPublish(method))) => {
                let mut message = Message::new(Bytes::new());
                message.exchange = method.exchange.into();
                message.routing_key = method.routing_key.into();
                let (mandatory, immediate) = (method.mandatory, method.immediate);
                Self::AwaitingHeader(Publish {
                    message,
                    size: 0,
                    mandatory,
                    immediate,
                })
            }
            (Self::Idle, Frame::Method(..)) => Self::Idle,
            (Self::AwaitingHeader(mut publish), Frame::Header(_, header)) => {
                publish.message.encoded_properties = header.properties.as_bytes().to_vec().into();
                publish.size = header.body_size;
                if publish.size == 0 {
                    return Ok(Some(publish));
                }
                Self::AwaitingBody {
                    publish,
                    body: Vec::new(),
                    received: 0,
                }
            }
            (
                Self::AwaitingBody {
                    mut publish,
                    mut body,
                    received,
                },
                Frame::Body(_, piece),
            ) => {
                let received = received + piece.len() as u64;
                if received > publish.size {
                    // RabbitMQ waits here for ever, which would tell a test nothing.
                    return unexpected("more body than the content header announced");
                }
                if publish.size <= max_size {
                    body.extend_from_slice(piece);
                }
                if received == publish.size {
                    publish.message.body = body.into();
                    return Ok(Some(publish));
                }
                Self::AwaitingBody {
                    publish,
                    body,
                    received,
                }
            }
            (Self::Idle, _) => return Err(stray_content()),
            (Self::AwaitingHeader(_), _) => {
                return unexpected(
                    "expected content header for class 60, got non content header frame instead",
                );
            }
            (Self::AwaitingBody { .. }, _) => {
                return unexpected("expected content body, got non content body frame instead");
            }
        };
        Ok(None)
    }
}

pub(super) fn stray_content() -> Refusal {
    Code::UnexpectedFrame.because("expected method frame, got non method frame instead")
}

impl Broker {
    pub(super) fn publish(&mut self, at: ChannelId, mut publish: Publish) -> Outcome {
        self.check_publish(at, &publish)?;
        let copies = take_copy_keys(&mut publish.message)?;
        let message = &publish.message;
        let keys: Vec<&[u8]> = copies
            .iter()
            .chain([&message.routing_key])
            .map(|k| &**k)
            .collect();
        let queues = self
            .exchanges
            .route(utf8(&message.exchange)?, &keys, &self.queues);

        let nack = self.faults.nacks > 0;
        if let Some(confirms) = &mut self.session(at)?.confirms {
            confirms.push(if nack { Confirm::Nack } else { Confirm::Ack });
            if nack {
                self.faults.nacks -= 1;
                return Ok(());
            }
        }
        if queues.is_empty()
            && publish.mandatory
            && let Some(peer) = self.peers.get_mut(&at.peer)
        {
            let returned = BasicReturn {
                reply_code: 312,
                reply_text: b"NO_ROUTE",
                exchange: &message.exchange,
                routing_key: &message.routing_key,
            };
            peer.out.send(at.number, returned);
            peer.out.send_content(at.number, message);
        }
        for queue in queues {
            self.enqueue(&queue, message.clone())?;
        }
        Ok(())
    }

    pub(super) fn enqueue(&mut self, name: &str, message: Message) -> Outcome {
        let (serial, now) = (self.next_serial(), self.now);
        let queue = self.queue_mut(name)?;
        queue.push(serial, message, now);
        let name = queue.name.clone();
        self.stirred.push(name);
        Ok(())
    }

    fn check_publish(&self, at: ChannelId, publish: &Publish) -> Outcome {
        if publish.immediate {
            return Err(Code::NotImplemented.because("immediate=true"));
        }
        let (size, max) = (publish.size, self.config.max_message_size);
        if size > max || size != publish.message.body.len() as u64 {
            return Err(Code::PreconditionFailed.because(format_args!(
                "message size {size} is larger than configured max size {max}"
            )));
        }
        let name = utf8(&publish.message.exchange)?;
        if !name.is_empty() && self.find_exchange(name)?.internal {
            let exchange = self.describe("exchange", name);
            let reason = format_args!("cannot publish to internal {exchange}");
            return Err(Code::AccessRefused.because(reason));
        }
        let fields = publish
            .message
            .properties()
            .decode()
            .map_err(Refusal::malformed)?;
        let user = self.peers.get(&at.peer).map_or("", |peer| &peer.user);
        if let Some(claimed) = fields.user_id.filter(|id| *id != user.as_bytes()) {
            return Err(Code::PreconditionFailed.because(format_args!(
                "user_id property set to '{}' but authenticated user was '{user}'",
                String::from_utf8_lossy(claimed)
            )));
        }
        if fields.reply_to == Some(DIRECT_REPLY_TO) {
            return Err(Refusal::not_modelled("direct reply-to"));
        }
        fields.expiration.map(parse_expiration).transpose()?;
        Ok(())
    }
}

/// Checks the headers, removes `BCC`, and gives the extra routing keys from it and from `CC`.
fn take_copy_keys(message: &mut Message) -> Outcome<Vec<Text>> {
    if message
        .properties()
        .decode()
        .is_ok_and(|fields| fields.headers.is_none())
    {
        return Ok(Vec::new());
    }
    let keys = message.edit_headers(|headers| {
        let keys = [copy_keys(headers, "CC")?, copy_keys(headers, "BCC")?].concat();
        headers.remove("BCC");
        Ok(keys)
    });
    // An unknown type tag or a NaN crashes RabbitMQ's channel, and it gives no reason.
    keys.ok_or_else(|| Refusal {
        code: Code::InternalError as u16,
        text: "INTERNAL_ERROR".into(),
    })?
}

fn copy_keys(headers: &Table, name: &str) -> Outcome<Vec<Text>> {
    let kind = match headers.get(name) {
        None => return Ok(Vec::new()),
        Some(Value::Array(keys)) => {
            return Ok(keys
                .iter()
                .filter_map(Value::as_bytes)
                .map(Text::from)
                .collect());
        }
        Some(Value::String(_)) => "longstr",
        Some(Value::I32(_)) => "signedint",
        Some(_) => "other",
    };
    Err(Code::PreconditionFailed.because(format_args!(
        "invalid message: {{unacceptable_type_in_header,\"{name}\",{kind}}}"
    )))
}
