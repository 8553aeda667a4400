//! What a call asks for, and the method that asks it.

use alloc::string::String;
use alloc::vec::Vec;

use bytes::Bytes;
use exuvia_link::Secret;

use super::shared::Topology;
use super::stream_offset::OFFSET_ARGUMENT;
use super::subscription::build_consume;
use crate::codec::method::{
    BasicGet, ExchangeBind, ExchangeDeclare, ExchangeDelete, ExchangeUnbind, QueueBind,
    QueueDeclare, QueueDelete, QueuePurge, QueueUnbind, TxCommit,
};
use crate::codec::table::{Table, TableRef};
use crate::connection::Request;
use crate::topology::Destination;
use crate::{Binding, Consume, DeleteIf, Encoded, Exchange, Invalid, Message, Queue, StreamStart};

#[derive(Clone, Debug)]
pub(crate) enum Command {
    DeclareExchange(Exchange),
    InspectExchange(String),
    DeleteExchange(String, DeleteIf),
    DeclareQueue(Queue),
    InspectQueue(String),
    DeleteQueue(String, DeleteIf),
    Purge(String),
    Bind(Binding),
    Unbind(Binding),
    Get(String),
    /// A `basic.consume` whose refusal names the type of the queue.
    ProbeQueueType(String),
    Commit(Vec<Transacted>),
    UpdateSecret(Secret),
    /// An RPC request, whose message is in the caller's window under this id.
    Request(u64),
}

/// One message of a transaction.
#[derive(Clone, Debug)]
pub(crate) struct Transacted {
    bytes: Vec<u8>,
    chained: Option<Bytes>,
}

impl Transacted {
    pub(crate) fn new(message: &Message<'_>) -> Result<Self, Invalid> {
        let (chained, mut bytes) = (message.chained(), Vec::new());
        message.encode(chained.is_some(), u32::MAX, &mut bytes)?;
        Ok(Self { bytes, chained })
    }

    pub(super) fn encoded(&self) -> Encoded<'_> {
        Encoded::new(&self.bytes, self.chained.as_ref())
    }
}

impl Command {
    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::DeclareExchange(_) | Self::InspectExchange(_) => "exchange.declare",
            Self::DeleteExchange(..) => "exchange.delete",
            Self::DeclareQueue(_) | Self::InspectQueue(_) => "queue.declare",
            Self::DeleteQueue(..) => "queue.delete",
            Self::Purge(_) => "queue.purge",
            Self::Bind(_) => "bind",
            Self::Unbind(_) => "unbind",
            Self::Get(_) => "basic.get",
            Self::ProbeQueueType(_) => "basic.consume",
            Self::Commit(_) => "the transaction",
            Self::UpdateSecret(_) => "connection.update-secret",
            Self::Request(_) => "the request",
        }
    }

    /// Whether sending it twice is harmless. A second purge or queue delete would take messages
    /// that came after the first.
    pub(super) fn is_repeatable(&self) -> bool {
        !matches!(
            self,
            Self::Purge(_) | Self::DeleteQueue(..) | Self::Commit(_) | Self::Request(_)
        )
    }

    /// The existing queue that it is about.
    pub(super) fn get_queue(&self) -> Option<&str> {
        match self {
            Self::InspectQueue(name)
            | Self::DeleteQueue(name, _)
            | Self::Purge(name)
            | Self::Get(name)
            | Self::ProbeQueueType(name) => Some(name),
            _ => None,
        }
    }

    /// The queue that it names, unless it declares one.
    pub(super) fn queue_mut(&mut self) -> Option<&mut String> {
        match self {
            Self::InspectQueue(name)
            | Self::DeleteQueue(name, _)
            | Self::Purge(name)
            | Self::Get(name) => Some(name),
            Self::Bind(binding) | Self::Unbind(binding) => match &mut binding.destination {
                Destination::Queue(name) => Some(name),
                Destination::Exchange(_) => None,
            },
            _ => None,
        }
    }

    /// The method to send, for a command that goes on a channel.
    pub(super) fn request(&self, names: &Topology) -> Result<Option<Request>, Invalid> {
        let current_name = self.get_queue().map(|name| names.current_name(name));
        let queue = || checked(current_name.as_deref().unwrap_or_default());
        let request = match self {
            Self::DeclareExchange(it) => Request::new(ExchangeDeclare {
                exchange: checked(&it.name)?,
                kind: it.kind.as_bytes(),
                durable: it.durable,
                auto_delete: it.auto_delete,
                internal: it.internal,
                arguments: TableRef::new(&entries(&it.arguments)?),
                ..Default::default()
            }),
            Self::InspectExchange(name) => Request::new(ExchangeDeclare {
                exchange: checked(name)?,
                passive: true,
                ..Default::default()
            }),
            Self::DeleteExchange(_, DeleteIf::Empty | DeleteIf::UnusedAndEmpty) => {
                Err(Invalid::Rule("only a queue can be deleted if empty"))
            }
            Self::DeleteExchange(name, when) => Request::new(ExchangeDelete {
                exchange: checked(name)?,
                if_unused: *when == DeleteIf::Unused,
                no_wait: false,
            }),
            Self::DeclareQueue(it) => Request::new(QueueDeclare {
                queue: match it.name.as_str() {
                    "" if it.exclusive => b"",
                    name => checked(name)?,
                },
                durable: it.durable,
                exclusive: it.exclusive,
                auto_delete: it.auto_delete,
                arguments: TableRef::new(&entries(&it.arguments)?),
                ..Default::default()
            }),
            Self::InspectQueue(_) => Request::new(QueueDeclare {
                queue: queue()?,
                passive: true,
                ..Default::default()
            }),
            Self::DeleteQueue(_, when) => Request::new(QueueDelete {
                queue: queue()?,
                if_unused: matches!(when, DeleteIf::Unused | DeleteIf::UnusedAndEmpty),
                if_empty: matches!(when, DeleteIf::Empty | DeleteIf::UnusedAndEmpty),
                no_wait: false,
            }),
            Self::Purge(_) => Request::new(QueuePurge {
                queue: queue()?,
                no_wait: false,
            }),
            Self::Bind(binding) | Self::Unbind(binding) => self.binding_request(binding, names),
            Self::Get(_) => Request::new(BasicGet {
                queue: queue()?,
                no_ack: false,
            }),
            Self::ProbeQueueType(name) => {
                let spec = Consume::queue(name).argument(OFFSET_ARGUMENT, StreamStart::Next);
                build_consume(&spec, current_name.as_deref().unwrap_or(name), &spec.tag)
            }
            Self::Commit(_) => Request::new(TxCommit {}),
            Self::UpdateSecret(_) | Self::Request(_) => return Ok(None),
        };
        request.map(Some)
    }

    fn binding_request(&self, binding: &Binding, names: &Topology) -> Result<Request, Invalid> {
        let entries = entries(&binding.arguments)?;
        let (source, routing_key) = (checked(&binding.source)?, binding.key.as_bytes());
        let (arguments, no_wait) = (TableRef::new(&entries), false);
        macro_rules! request {
            ($method:ident { $($field:ident $(: $value:expr)?),* }) => {
                Request::new($method { $($field $(: $value)?,)* routing_key, arguments })
            };
        }
        match &binding.destination {
            Destination::Queue(name) => {
                let name = names.current_name(name);
                let queue = checked(&name)?;
                match self {
                    Self::Bind(_) => request!(QueueBind {
                        queue,
                        exchange: source,
                        no_wait
                    }),
                    _ => request!(QueueUnbind {
                        queue,
                        exchange: source
                    }),
                }
            }
            Destination::Exchange(name) => {
                let destination = checked(name)?;
                match self {
                    Self::Bind(_) => request!(ExchangeBind {
                        destination,
                        source,
                        no_wait
                    }),
                    _ => request!(ExchangeUnbind {
                        destination,
                        source,
                        no_wait
                    }),
                }
            }
        }
    }
}

/// A queue or exchange name that the broker takes to mean what it says.
pub(super) fn checked(name: &str) -> Result<&[u8], Invalid> {
    if name.is_empty() {
        // To the broker it would mean the channel's last queue, or the default exchange.
        Err(Invalid::Rule("a queue or exchange name is empty"))
    } else if name.contains(['\r', '\n']) {
        Err(Invalid::Rule(
            "a queue or exchange name contains a line break, which the broker would drop",
        ))
    } else {
        Ok(name.as_bytes())
    }
}

pub(super) fn entries(table: &Table) -> Result<Vec<u8>, Invalid> {
    let mut entries = Vec::new();
    table.encode_entries(&mut entries)?;
    Ok(entries)
}
