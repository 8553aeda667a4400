//! Descriptions of queues, exchanges, bindings and consumers.

mod consume;
mod exchange;
mod queue;

use core::time::Duration;

pub use consume::{AckMode, Consume, StreamStart};
pub(crate) use exchange::Destination;
pub use exchange::{Binding, Exchange};
pub use queue::{DeleteIf, Overflow, Queue, QueueInfo};

/// Gives a builder with a field `arguments` its setter for raw ones.
macro_rules! raw_arguments {
    () => {
        /// Sets an argument that has no method here.
        pub fn argument(
            mut self,
            name: impl Into<$crate::codec::Text>,
            value: impl Into<$crate::codec::table::Value>,
        ) -> Self {
            self.arguments.insert(name, value);
            self
        }

        /// Sets every argument in `table`.
        pub fn arguments(self, table: &$crate::codec::table::Table) -> Self {
            let entries = table.iter();
            entries.fold(self, |this, (name, value)| {
                this.argument(name, value.clone())
            })
        }
    };
}
use raw_arguments;

/// A count as the broker takes it: the wire has no unsigned 64-bit type.
fn long(count: impl TryInto<i64>) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

/// Rounds up, so that a short time never turns into zero, which means something else.
fn millis(span: Duration) -> i64 {
    long(span.as_nanos().div_ceil(1_000_000))
}

/// An age in the form that streams take.
fn age(span: Duration) -> alloc::string::String {
    alloc::format!("{}s", span.as_nanos().div_ceil(1_000_000_000))
}
