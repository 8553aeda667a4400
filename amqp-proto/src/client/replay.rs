//! Declaring the recorded topology again, and forgetting the queues that expire.
//!
//! A first pass tries each record once, in order, and then lets everything else start. What fails
//! is retried in the background.

use alloc::collections::BTreeMap;
use alloc::string::String;

use exuvia_link::parts::Timer;

use super::calls::Origin;
use super::record::Key;
use super::{Answer, CallKey, Client, Due};
use crate::{BrokerError, Error, Event};

/// What has closed the whole connection this many times in a row is given up.
pub(super) const MAX_STRIKES: u8 = 3;

/// One client's part in keeping the shared records true.
#[derive(Debug, Default)]
pub(super) struct Recovery {
    /// The first pass, while that runs.
    pub(super) pass: Option<Pass>,
    /// The records for which a try is under way or planned on this connection.
    pending: BTreeMap<Key, Pending>,
    /// For a record, the connections in a row that it may have closed.
    strikes: BTreeMap<Key, u8>,
    /// For a queue with `x-expires`, the end of its lifetime after this client's last use.
    expiry_timers: BTreeMap<String, Timer>,
}

#[derive(Debug, Default)]
pub(super) struct Pass {
    open: usize,
    restored: usize,
    failed: usize,
}

#[derive(Debug, Default)]
struct Pending {
    failures: u32,
    timer: Timer,
}

/// One try to restore a record.
#[derive(Debug)]
pub(super) struct Attempt {
    pub(super) key: Key,
    first_pass: bool,
}

impl Client {
    pub(super) fn start_replay(&mut self) {
        // A new sibling finds in place what the others have declared.
        let keys = match self.link.reconnects() {
            0 => [].into(),
            _ => self.topology.list_replay_keys(),
        };
        // One more, so that steps which fail at once cannot end the pass while it is being queued.
        let open = keys.len() + 1;
        self.recovery.pass = Some(Pass {
            open,
            ..Pass::default()
        });
        for key in keys {
            self.attempt(key, true);
        }
        self.count_step();
    }

    /// Tries a record again in the background.
    pub(super) fn restore(&mut self, key: Key) {
        if self.link.is_up() {
            self.attempt(key, false);
        }
    }

    /// Declares a queue again that went with its consumer's channel, and all that leads to it.
    pub(super) fn restore_queue(&mut self, name: &str) {
        self.restore_with_dependencies(Key::Queue(name.into()), None);
    }

    pub(super) fn replayed(&mut self, attempt: Attempt, result: Result<Answer, Error>) {
        let (is_recorded, succeeded) = (self.topology.contains(&attempt.key), result.is_ok());
        match result {
            _ if !is_recorded => drop(self.recovery.pending.remove(&attempt.key)),
            Ok(answer) => self.restored(&attempt, answer),
            Err(error) => self.not_restored(attempt.key, error),
        }
        if let Some(pass) = self.recovery.pass.as_mut().filter(|_| attempt.first_pass) {
            pass.restored += usize::from(is_recorded && succeeded);
            pass.failed += usize::from(is_recorded && !succeeded);
            self.count_step();
        }
    }

    /// Notes that the connection was closed over the replay step `key`.
    pub(super) fn replay_blamed(&mut self, key: CallKey, error: &BrokerError) {
        let Some(Attempt { key, .. }) = self.take_attempt(key) else {
            return;
        };
        let strikes = self.recovery.strikes.remove(&key).unwrap_or(0) + 1;
        let retrying = strikes < MAX_STRIKES;
        self.emit(Event::RestoreFailed {
            resource: self.topology.resource(&key),
            error: error.clone().into(),
            retrying,
        });
        if retrying {
            self.recovery.strikes.insert(key, strikes);
        } else {
            self.topology.forget(key);
        }
    }

    pub(super) fn replay_lost(&mut self) {
        self.recovery.pass = None;
        for pending in core::mem::take(&mut self.recovery.pending).into_values() {
            self.timers.cancel(pending.timer);
        }
    }

    /// Starts the lifetime of a queue afresh, if it expires.
    pub(super) fn touch_queue(&mut self, name: &str) {
        if let Some(lifetime) = self.topology.touch(name) {
            let timer = self.timers.after(lifetime, Due::Expiry(name.into()));
            let previous = self.recovery.expiry_timers.insert(name.into(), timer);
            self.timers.cancel(previous.unwrap_or_default());
        }
    }

    pub(super) fn expire_queue(&mut self, name: &str) {
        self.recovery.expiry_timers.remove(name);
        self.topology.expire(name);
    }

    pub(super) fn handle_consumer_end(&mut self, queue: &str, had_started: bool) {
        self.topology.remove_consumer(queue, had_started);
        self.touch_queue(queue);
    }

    /// Forgets the records that only this client could have kept true.
    pub(super) fn leave_siblings(&mut self) {
        self.topology.forget_exclusive_queues();
        for name in core::mem::take(&mut self.recovery.expiry_timers).into_keys() {
            self.topology.expire(&name);
        }
    }

    fn attempt(&mut self, key: Key, first_pass: bool) {
        let timeout = if first_pass {
            self.config.replay_timeout
        } else {
            self.config.call_timeout
        };
        let command = self.topology.get_command(&key);
        self.recovery.pending.entry(key.clone()).or_default();
        let attempt = Attempt { key, first_pass };
        match command {
            Some(command) => drop(self.enqueue_call(command, Origin::Replay(attempt), timeout)),
            None => self.replayed(attempt, Err(Error::Closed)),
        }
    }

    fn restored(&mut self, attempt: &Attempt, answer: Answer) {
        let pending = self.recovery.pending.remove(&attempt.key);
        self.recovery.strikes.remove(&attempt.key);
        if let (Key::Queue(stable), Answer::Queue(info)) = (&attempt.key, answer) {
            let from = self.topology.current_name(stable);
            if from != info.name {
                self.topology.rename(stable, info.name.clone());
                let to = info.name;
                self.emit(Event::QueueRenamed { from, to });
            }
        }
        let had_failed = pending.is_some_and(|pending| pending.failures > 0);
        let is_queue = matches!(attempt.key, Key::Queue(_));
        if had_failed || (is_queue && !attempt.first_pass) {
            self.emit(Event::Restored(self.topology.resource(&attempt.key)));
        }
        if had_failed && is_queue {
            // Its bindings may have reached an earlier queue of that name, and gone with it.
            self.restore_with_dependencies(attempt.key.clone(), Some(&attempt.key));
        }
    }

    /// Restores `root` and its dependencies, apart from `except` and those that are pending.
    fn restore_with_dependencies(&mut self, root: Key, except: Option<&Key>) {
        for key in self.topology.list_with_dependencies(root) {
            if Some(&key) != except && !self.recovery.pending.contains_key(&key) {
                self.restore(key);
            }
        }
    }

    fn not_restored(&mut self, key: Key, error: Error) {
        let is_missing =
            matches!(&error, Error::Broker(error) if error.code == BrokerError::NOT_FOUND);
        self.emit(Event::RestoreFailed {
            resource: self.topology.resource(&key),
            error,
            retrying: true,
        });
        let pending = self.recovery.pending.entry(key.clone()).or_default();
        pending.failures = pending.failures.saturating_add(1);
        let delay =
            (self.config.restore_backoff).jittered(pending.failures, self.link.rng().u8(..));
        pending.timer = self.timers.after(delay, Due::Restore(key.clone()));
        if is_missing && matches!(key, Key::Binding { .. }) {
            // The broker may have deleted an auto-delete exchange since it was declared again.
            self.restore_with_dependencies(key, None);
        }
    }

    fn count_step(&mut self) {
        let finished = self.recovery.pass.take_if(|pass| {
            pass.open -= 1;
            pass.open == 0
        });
        if let Some(Pass {
            restored, failed, ..
        }) = finished
        {
            if self.link.reconnects() > 0 {
                self.emit(Event::Recovered { restored, failed });
            }
            self.resume();
        }
    }
}
