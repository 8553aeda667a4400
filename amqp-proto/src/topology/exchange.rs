//! Exchanges and bindings.

use alloc::string::String;

use super::raw_arguments;
use crate::codec::table::Table;

/// An exchange to declare. It is durable unless you say otherwise.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Exchange {
    pub(crate) name: String,
    pub(crate) kind: String,
    pub(crate) durable: bool,
    pub(crate) auto_delete: bool,
    pub(crate) internal: bool,
    pub(crate) arguments: Table,
}

impl Exchange {
    /// An exchange that routes by equal keys.
    pub fn direct(name: impl Into<String>) -> Self {
        Self::of_kind("direct", name)
    }

    /// An exchange that routes to every binding.
    pub fn fanout(name: impl Into<String>) -> Self {
        Self::of_kind("fanout", name)
    }

    /// An exchange that routes by patterns with `*` and `#`.
    pub fn topic(name: impl Into<String>) -> Self {
        Self::of_kind("topic", name)
    }

    /// An exchange that routes by comparing headers with the arguments of its bindings.
    pub fn headers(name: impl Into<String>) -> Self {
        Self::of_kind("headers", name)
    }

    /// An exchange of a type that a plugin provides.
    pub fn of_kind(kind: impl Into<String>, name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            kind: kind.into(),
            durable: true,
            auto_delete: false,
            internal: false,
            arguments: Table::new(),
        }
    }

    /// Lets the exchange go when the broker restarts.
    pub fn transient(mut self) -> Self {
        self.durable = false;
        self
    }

    /// Has the broker delete the exchange when its last binding goes.
    pub fn auto_delete(mut self) -> Self {
        self.auto_delete = true;
        self
    }

    /// Lets only other exchanges route to it.
    pub fn internal(mut self) -> Self {
        self.internal = true;
        self
    }

    /// Passes what it cannot route to `exchange`.
    pub fn alternate_exchange(self, exchange: &str) -> Self {
        self.argument("alternate-exchange", exchange)
    }

    raw_arguments!();
}

/// A route from an exchange to a queue or to another exchange.
///
/// ```
/// let new_orders = exuvia_amqp_proto::Binding::queue("orders", "shop").key("order.new");
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Binding {
    pub(crate) destination: Destination,
    pub(crate) source: String,
    pub(crate) key: String,
    pub(crate) arguments: Table,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Destination {
    Exchange(String),
    Queue(String),
}

impl Binding {
    /// Routes to `queue` from the exchange `source`, with an empty key.
    pub fn queue(queue: impl Into<String>, source: impl Into<String>) -> Self {
        Self::new(Destination::Queue(queue.into()), source.into())
    }

    /// Routes to `exchange` from the exchange `source`, with an empty key.
    pub fn exchange(exchange: impl Into<String>, source: impl Into<String>) -> Self {
        Self::new(Destination::Exchange(exchange.into()), source.into())
    }

    /// Sets the routing key or pattern.
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.key = key.into();
        self
    }

    raw_arguments!();

    fn new(destination: Destination, source: String) -> Self {
        Self {
            destination,
            source,
            key: String::new(),
            arguments: Table::new(),
        }
    }
}
