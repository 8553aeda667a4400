//! Field tables, with the type tags that RabbitMQ uses rather than those of the specification.
//!
//! [`TableRef`] reads encoded bytes on demand. [`Table`] is the owned form, for building and editing.

mod borrowed;
mod owned;
mod walk;

pub use borrowed::{ArrayRef, Entries, TableRef, ValueRef, Values};
pub use owned::{Table, Value};

/// How many levels of tables and arrays an owned table may have by default, itself included.
pub const MAX_DEPTH: usize = 128;
