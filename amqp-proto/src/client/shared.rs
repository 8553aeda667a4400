//! What a client shares with its siblings.
//!
//! Each sibling may be driven from a thread of its own. The locks are spin locks, since this crate
//! has no threads to park. They are held for one lookup or change, and never on a message's path.

use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;

use exuvia_link::Secret;
use exuvia_link::parts::unique;
use spin::mutex::{SpinMutex, SpinMutexGuard};

use super::record::{Key, Registry};
use super::{Answer, Command};
use crate::{Queue, Resource};

/// Names one client among its siblings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ClientId(u64);

/// One client's handle of the topology records of all siblings.
#[derive(Debug)]
pub(super) struct Topology {
    client: ClientId,
    registry: Arc<SpinMutex<Registry>>,
}

/// The secrets that the application has given to any sibling. `None` is the configured one.
#[derive(Clone, Debug, Default)]
pub(super) struct Secrets {
    /// The latest that the broker has accepted.
    pub(super) current: Option<Secret>,
    /// The latest that a login has succeeded with.
    pub(super) verified: Option<Secret>,
}

pub(super) type SharedSecrets = Arc<SpinMutex<Secrets>>;

impl Default for Topology {
    fn default() -> Self {
        Self {
            client: ClientId(unique()),
            registry: Arc::default(),
        }
    }
}

impl Topology {
    pub(super) fn create_sibling(&self) -> Self {
        Self {
            client: ClientId(unique()),
            registry: Arc::clone(&self.registry),
        }
    }

    pub(super) fn apply(&self, command: &Command, answer: &Answer) {
        self.lock().apply(self.client, command, answer);
    }

    pub(super) fn forget(&self, key: Key) {
        self.lock().forget(key);
    }

    pub(super) fn contains(&self, key: &Key) -> bool {
        self.lock().get_command(key).is_some()
    }

    pub(super) fn get_command(&self, key: &Key) -> Option<Command> {
        self.lock().get_command(key).cloned()
    }

    /// How the queue with this stable name was declared.
    pub(super) fn queue(&self, name: &str) -> Option<Queue> {
        self.lock().queue(name).cloned()
    }

    /// What this client declares after a reconnect, in order.
    pub(super) fn list_replay_keys(&self) -> Vec<Key> {
        self.lock().list_replay_keys(self.client)
    }

    /// `key`, and what the broker may have deleted along with it, in the order of the replay.
    pub(super) fn list_with_dependencies(&self, key: Key) -> Vec<Key> {
        self.lock().list_with_dependencies(key)
    }

    /// Replaces a later name of a server-named queue with its stable one.
    pub(super) fn stabilise(&self, name: &mut String) {
        self.lock().stabilise(name);
    }

    pub(super) fn current_name(&self, stable: &str) -> String {
        self.lock().current_name(stable).into()
    }

    pub(super) fn rename(&self, stable: &str, name: String) {
        self.lock().rename(stable, name);
    }

    pub(super) fn resource(&self, key: &Key) -> Resource {
        self.lock().resource(key)
    }

    pub(super) fn add_consumer(&self, queue: &str) {
        self.lock().add_consumer(queue);
    }

    /// Counts a consumer out. An auto-delete queue goes with the last one, if that `had_started`.
    pub(super) fn remove_consumer(&self, queue: &str, had_started: bool) {
        self.lock().remove_consumer(queue, had_started);
    }

    /// Notes a use of `queue`. Returns how long the broker now keeps it, if it expires.
    pub(super) fn touch(&self, queue: &str) -> Option<Duration> {
        self.lock().touch(self.client, queue)
    }

    /// Forgets `queue` unless it has been used since this client's last [`touch`](Self::touch).
    pub(super) fn expire(&self, queue: &str) {
        self.lock().expire(self.client, queue);
    }

    /// Forgets the exclusive queues of a client that has ended.
    pub(super) fn forget_exclusive_queues(&self) {
        self.lock().forget_exclusive_queues(self.client);
    }

    fn lock(&self) -> SpinMutexGuard<'_, Registry> {
        self.registry.lock()
    }
}
