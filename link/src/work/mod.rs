//! What a worker decides, whatever its protocol: when a handler runs, and what follows its verdict.
//!
//! A delivery stays unsettled through its immediate retries, so they spend none of the broker's
//! delivery limit and cannot lose the message.

mod command;
mod policy;
mod scheduler;

pub use command::{Arrival, Command, CrashRecord, Outcome, SleepId, Ticket};
pub use policy::{DeadLetterReason, History, Policy, Report, Verdict};
pub use scheduler::Scheduler;
