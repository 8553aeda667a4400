//! The methods that make and remove exchanges, queues and bindings.

use std::fmt::Display;

use exuvia_amqp_proto::codec::method::{
    ExchangeBind, ExchangeBindOk, ExchangeDeclare, ExchangeDeclareOk, ExchangeDelete,
    ExchangeDeleteOk, ExchangeUnbind, ExchangeUnbindOk, QueueBind, QueueBindOk, QueueDeclare,
    QueueDeclareOk, QueueDelete, QueueDeleteOk, QueuePurge, QueuePurgeOk, QueueUnbind,
    QueueUnbindOk,
};
use exuvia_amqp_proto::codec::table::TableRef;

use super::arguments::{
    check_arguments, compare_single_active_consumer, parse_single_active_consumer,
};
use super::channel::ChannelId;
use super::consume::{DIRECT_REPLY_TO, count};
use super::exchange::{Binding, Destination, Exchange};
use super::queue::Queue;
use super::refusal::{Code, Outcome, Refusal, utf8};
use super::{Broker, ExchangeKind, Name, QueueKind};
use crate::PeerId;

const RESERVED_PREFIX: &str = "amq.";

impl Broker {
    pub(super) fn exchange_declare(&mut self, at: ChannelId, m: ExchangeDeclare<'_>) -> Outcome {
        let name = clean_name(m.exchange)?;
        if m.passive {
            self.find_exchange(&name)?;
        } else {
            let kind = match utf8(m.kind)? {
                "headers" => return Err(Refusal::not_modelled("headers exchanges")),
                kind => ExchangeKind::ALL
                    .into_iter()
                    .find(|k| k.name() == kind)
                    .ok_or_else(|| {
                        Code::PreconditionFailed
                            .because(format_args!("invalid exchange type '{kind}'"))
                    })?,
            };
            check_arguments(m.arguments, &[])?;
            let ExchangeDeclare {
                durable,
                auto_delete,
                internal,
                ..
            } = m;
            let exchange = Exchange {
                durable,
                auto_delete,
                internal,
                ..Exchange::durable(kind)
            };
            self.ensure_exchange(name, exchange)?;
        }
        self.reply(at, m.no_wait, ExchangeDeclareOk {})
    }

    pub(super) fn ensure_exchange(&mut self, name: Name, new: Exchange) -> Outcome {
        refuse_default_exchange(&name)?;
        let Some(old) = self.exchanges.0.get(&name) else {
            refuse_reserved("exchange", &name)?;
            self.exchanges.0.insert(name, new);
            return Ok(());
        };
        let subject = self.describe("exchange", &name);
        same(&subject, "type", new.kind.name(), old.kind.name())?;
        same(&subject, "durable", new.durable, old.durable)?;
        same(&subject, "auto_delete", new.auto_delete, old.auto_delete)?;
        same(&subject, "internal", new.internal, old.internal)
    }

    pub(super) fn exchange_delete(&mut self, at: ChannelId, m: ExchangeDelete<'_>) -> Outcome {
        let name = clean_name(m.exchange)?;
        refuse_default_exchange(&name)?;
        let subject = self.describe("exchange", &name);
        if name.starts_with(RESERVED_PREFIX) {
            let reason = format_args!("deletion of system {subject} not allowed");
            return Err(Code::AccessRefused.because(reason));
        }
        if m.if_unused
            && self
                .exchanges
                .0
                .get(&name)
                .is_some_and(|e| !e.bindings.is_empty())
        {
            return Err(Code::PreconditionFailed.because(format_args!("{subject} in use")));
        }
        self.delete_exchange(&name);
        self.reply(at, m.no_wait, ExchangeDeleteOk {})
    }

    pub(super) fn exchange_bind(&mut self, at: ChannelId, m: ExchangeBind<'_>) -> Outcome {
        let destination = clean_name(m.destination)?;
        self.find_exchange(&destination)?;
        let binding = binding(
            Destination::Exchange(destination),
            m.routing_key,
            m.arguments,
        );
        self.add_binding(&clean_name(m.source)?, binding)?;
        self.reply(at, m.no_wait, ExchangeBindOk {})
    }

    pub(super) fn exchange_unbind(&mut self, at: ChannelId, m: ExchangeUnbind<'_>) -> Outcome {
        let destination = clean_name(m.destination)?;
        refuse_default_exchange(&destination)?;
        let binding = binding(
            Destination::Exchange(destination),
            m.routing_key,
            m.arguments,
        );
        self.remove_binding(&clean_name(m.source)?, &binding)?;
        self.reply(at, m.no_wait, ExchangeUnbindOk {})
    }

    pub(super) fn queue_declare(&mut self, at: ChannelId, m: QueueDeclare<'_>) -> Outcome {
        if m.queue.starts_with(DIRECT_REPLY_TO) {
            return Err(Refusal::not_modelled("direct reply-to"));
        }
        let name = match m.passive {
            // Only here does an empty name not stand for the last queue declared.
            true if m.queue.is_empty() => return Err(missing("queue", "", &self.config.vhost)),
            true => self.use_queue(at, m.queue)?.name.clone(),
            false => self.create_queue(at.peer, m)?,
        };
        self.session(at)?.last_queue = Some(name.clone());
        let consumer_count = count(self.count_reported_consumers(&name));
        let queue = self.queue_mut(&name)?;
        let declared = QueueDeclareOk {
            queue: name.as_bytes(),
            message_count: count(queue.ready.len()),
            consumer_count,
        };
        self.reply(at, m.no_wait, declared)
    }

    fn create_queue(&mut self, peer: PeerId, m: QueueDeclare<'_>) -> Outcome<Name> {
        check_arguments(m.arguments, &[b"x-queue-type", b"x-single-active-consumer"])?;
        let mut name = clean_name(m.queue)?;
        refuse_reserved("queue", &name)?;
        if name.is_empty() {
            name = self.generate_name("amq.gen-").into();
        }
        let subject = self.describe("queue", &name);
        // A redeclaration is compared with the existing queue, and not validated.
        let single_active_consumer = match self.queues.get(&name) {
            Some(existing) => existing.single_active_consumer,
            None => parse_single_active_consumer(m.arguments, &subject)?,
        };
        let invalid = |what: &str| {
            Err(Code::PreconditionFailed.because(format_args!("invalid {what} for {subject}")))
        };
        let kind = match m.arguments.get("x-queue-type").map(|kind| kind.as_str()) {
            None | Some(Some("classic")) => QueueKind::Classic,
            // An existing queue is compared with the declaration instead.
            Some(Some("quorum")) if self.queues.contains_key(&name) => QueueKind::Quorum,
            Some(Some("quorum")) if m.auto_delete => return invalid("property 'auto-delete'"),
            Some(Some("quorum")) if m.exclusive => return invalid("property 'exclusive-owner'"),
            Some(Some("quorum")) if !m.durable => return invalid("property 'non-durable'"),
            Some(Some("quorum")) if m.queue.is_empty() => {
                let reason = "Cannot declare a server-named queue for type rabbit_quorum_queue";
                return Err(Code::PreconditionFailed.because(reason));
            }
            Some(Some("quorum")) => QueueKind::Quorum,
            Some(Some("stream")) => return Err(Refusal::not_modelled("streams")),
            Some(_) => return invalid("arg 'x-queue-type'"),
        };
        self.ensure_queue(Queue {
            durable: m.durable && !m.exclusive,
            auto_delete: m.auto_delete,
            single_active_consumer,
            owner: m.exclusive.then_some(peer),
            ..Queue::durable(name.clone(), kind)
        })?;
        compare_single_active_consumer(m.arguments, single_active_consumer, &subject)?;
        Ok(name)
    }

    pub(super) fn ensure_queue(&mut self, new: Queue) -> Outcome {
        let Some(old) = self.queues.get(&new.name) else {
            self.queues.insert(new.name.clone(), new);
            return Ok(());
        };
        if old.owner != new.owner {
            return Err(self.locked(&new.name));
        }
        let subject = self.describe("queue", &new.name);
        same(&subject, "durable", new.durable, old.durable)?;
        same(&subject, "auto_delete", new.auto_delete, old.auto_delete)?;
        same(&subject, "x-queue-type", new.kind.name(), old.kind.name())
    }

    pub(super) fn queue_bind(&mut self, at: ChannelId, m: QueueBind<'_>) -> Outcome {
        let name = self.use_queue(at, m.queue)?.name.clone();
        let key = key_or_name(m.queue, m.routing_key, &name);
        let binding = binding(Destination::Queue(name.clone()), key, m.arguments);
        self.add_binding(&clean_name(m.exchange)?, binding)?;
        self.reply(at, m.no_wait, QueueBindOk {})
    }

    pub(super) fn queue_unbind(&mut self, at: ChannelId, m: QueueUnbind<'_>) -> Outcome {
        let name = self.queue_name(at, m.queue)?;
        let key = key_or_name(m.queue, m.routing_key, &name);
        let binding = binding(Destination::Queue(name.clone()), key, m.arguments);
        self.remove_binding(&clean_name(m.exchange)?, &binding)?;
        self.send(at, QueueUnbindOk {});
        Ok(())
    }

    pub(super) fn queue_purge(&mut self, at: ChannelId, m: QueuePurge<'_>) -> Outcome {
        let purged = std::mem::take(&mut self.use_queue(at, m.queue)?.ready);
        self.reply(
            at,
            m.no_wait,
            QueuePurgeOk {
                message_count: count(purged.len()),
            },
        )
    }

    pub(super) fn queue_delete(&mut self, at: ChannelId, m: QueueDelete<'_>) -> Outcome {
        let name = self.queue_name(at, m.queue)?;
        let mut message_count = 0;
        if let Some(queue) = self.queues.get(&name) {
            let subject = self.describe("queue", &name);
            if queue.kind == QueueKind::Quorum && (m.if_unused || m.if_empty) {
                let flag = if m.if_unused { "if-unused" } else { "if-empty" };
                return Err(Code::NotImplemented.because(format_args!(
                    "cannot delete {subject}. queue.delete operations with {flag} flag set are \
                     not supported by quorum queues"
                )));
            }
            if m.if_empty && !queue.ready.is_empty() {
                return Err(Code::PreconditionFailed.because(format_args!("{subject} not empty")));
            }
            if m.if_unused && !queue.consumers.is_empty() {
                return Err(Code::PreconditionFailed.because(format_args!("{subject} in use")));
            }
            message_count = count(queue.ready.len());
        }
        self.delete_queue(&name);
        self.reply(at, m.no_wait, QueueDeleteOk { message_count })
    }

    pub(super) fn delete_abandoned_queues(&mut self) {
        let due = self
            .queues
            .values()
            .filter(|q| q.abandoned_until.is_some_and(|at| at <= self.now));
        for name in due.map(|queue| queue.name.clone()).collect::<Vec<_>>() {
            self.delete_queue(&name);
        }
    }

    pub(super) fn add_binding(&mut self, source: &str, binding: Binding) -> Outcome {
        self.find_exchange(source)?;
        if let Some(exchange) = self.exchanges.0.get_mut(source) {
            exchange.bindings.insert(binding);
        }
        Ok(())
    }

    fn remove_binding(&mut self, source: &str, binding: &Binding) -> Outcome {
        refuse_default_exchange(source)?;
        self.exchanges.unbind(source, binding);
        Ok(())
    }

    pub(super) fn find_exchange(&self, name: &str) -> Outcome<&Exchange> {
        refuse_default_exchange(name)?;
        if matches!(name, "amq.headers" | "amq.match") {
            return Err(Refusal::not_modelled("headers exchanges"));
        }
        self.exchanges
            .0
            .get(name)
            .ok_or_else(|| missing("exchange", name, &self.config.vhost))
    }

    /// The queue that a method names, if it exists and this connection may use it.
    pub(super) fn use_queue(&mut self, at: ChannelId, name: &[u8]) -> Outcome<&mut Queue> {
        let name = self.queue_name(at, name)?;
        self.queue_mut(&name)
    }

    pub(super) fn queue_mut(&mut self, name: &str) -> Outcome<&mut Queue> {
        let vhost = &self.config.vhost;
        self.queues
            .get_mut(name)
            .ok_or_else(|| missing("queue", name, vhost))
    }

    /// The name that a method means, unless it is another connection's exclusive queue.
    fn queue_name(&mut self, at: ChannelId, name: &[u8]) -> Outcome<Name> {
        let name = match name {
            [] => (self.session(at)?.last_queue.clone())
                .ok_or_else(|| Code::NotFound.because("no previously declared queue"))?,
            _ => clean_name(name)?,
        };
        match self.queues.get(&name).and_then(|queue| queue.owner) {
            Some(owner) if owner != at.peer => Err(self.locked(&name)),
            _ => Ok(name),
        }
    }

    pub(super) fn describe(&self, what: &str, name: &str) -> String {
        format!("{what} '{name}' in vhost '{}'", self.config.vhost)
    }

    fn locked(&self, name: &str) -> Refusal {
        Code::ResourceLocked.because(format_args!(
            "cannot obtain exclusive access to locked {}. It could be originally declared on \
             another connection or the exclusive property value does not match that of the \
             original declaration.",
            self.describe("queue", name)
        ))
    }
}

pub(super) fn binding(destination: Destination, key: &[u8], arguments: TableRef<'_>) -> Binding {
    Binding {
        destination,
        key: key.into(),
        arguments: arguments.as_bytes().to_vec(),
    }
}

/// When a binding leaves out both the queue and the key, the key is the queue's name.
fn key_or_name<'a>(queue: &[u8], key: &'a [u8], name: &'a str) -> &'a [u8] {
    if queue.is_empty() && key.is_empty() {
        name.as_bytes()
    } else {
        key
    }
}

fn clean_name(name: &[u8]) -> Outcome<Name> {
    Ok(utf8(name)?.replace(['\r', '\n'], "").into())
}

fn missing(what: &str, name: &str, vhost: &str) -> Refusal {
    Code::NotFound.because(format_args!("no {what} '{name}' in vhost '{vhost}'"))
}

fn refuse_default_exchange(name: &str) -> Outcome {
    match name {
        "" => Err(Code::AccessRefused.because("operation not permitted on the default exchange")),
        _ => Ok(()),
    }
}

fn refuse_reserved(what: &str, name: &str) -> Outcome {
    if !name.starts_with(RESERVED_PREFIX) {
        return Ok(());
    }
    let reason = format_args!("{what} name '{name}' contains reserved prefix 'amq.*'");
    Err(Code::AccessRefused.because(reason))
}

fn same<T: PartialEq + Display>(subject: &str, arg: &str, received: T, current: T) -> Outcome {
    if received == current {
        return Ok(());
    }
    Err(Code::PreconditionFailed.because(format_args!(
        "inequivalent arg '{arg}' for {subject}: received '{received}' but current is '{current}'"
    )))
}
