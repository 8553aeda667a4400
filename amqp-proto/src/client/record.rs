//! The topology that the application has declared, on a client or any of its siblings.
//!
//! A server-named queue is recorded under the first name that it got, its *stable* name, and so is
//! whatever refers to it. Only the frames bear its current name.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use super::command::entries;
use super::shared::ClientId;
use super::{Answer, Command};
use crate::codec::table::Table;
use crate::topology::Destination;
use crate::{Binding, Queue, Resource};

/// How many earlier names of a queue, besides its first, still lead to it.
const NAMES_KEPT: usize = 8;

/// Keys sort in the order of the replay.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Key {
    Exchange(String),
    Queue(String),
    Binding {
        destination: Destination,
        source: String,
        /// The routing key and the encoded arguments.
        pattern: (String, Vec<u8>),
    },
}

#[derive(Debug)]
struct Record {
    command: Command,
    /// The client that used it last. An exclusive queue belongs to that client.
    last_user: ClientId,
}

#[derive(Debug, Default)]
pub(super) struct Registry {
    records: BTreeMap<Key, Record>,
    /// How many consumers each queue has among the siblings.
    consumer_counts: BTreeMap<String, usize>,
    /// How many bindings each exchange is the source of.
    sources: BTreeMap<String, usize>,
    /// For a stable name, the later ones. The last is current.
    later_names: BTreeMap<String, Vec<String>>,
    stable_names: BTreeMap<String, String>,
}

impl Registry {
    /// Records what the broker has just agreed to.
    pub(super) fn apply(&mut self, client: ClientId, command: &Command, answer: &Answer) {
        let key = match (command, answer) {
            (Command::DeclareExchange(exchange), _) => Key::Exchange(exchange.name.clone()),
            (Command::DeclareQueue(_), Answer::Queue(info)) => Key::Queue(info.name.clone()),
            (Command::Bind(binding), _) => binding.into(),
            (Command::Unbind(binding), _) => return self.forget(binding.into()),
            (Command::DeleteExchange(name, _), _) => {
                return self.forget(Key::Exchange(name.clone()));
            }
            (Command::DeleteQueue(name, _), _) => return self.forget(Key::Queue(name.clone())),
            _ => return,
        };
        if let Key::Binding { source, .. } = &key
            && !self.records.contains_key(&key)
        {
            *self.sources.entry(source.clone()).or_default() += 1;
        }
        let record = Record {
            command: command.clone(),
            last_user: client,
        };
        self.records.insert(key, record);
    }

    /// Forgets `key`, and whatever the broker deletes along with it.
    pub(super) fn forget(&mut self, key: Key) {
        let mut doomed = Vec::from([key]);
        while let Some(key) = doomed.pop() {
            let existed = self.records.remove(&key).is_some();
            match key {
                Key::Exchange(name) => {
                    if self.sources.contains_key(&name) {
                        let from_it = |key: &&Key| matches!(key, Key::Binding { source, .. } if *source == name);
                        doomed.extend(self.records.keys().filter(from_it).cloned());
                    }
                    doomed.extend(self.bindings_to(Destination::Exchange(name)));
                }
                Key::Queue(name) => {
                    for later in self.later_names.remove(&name).into_iter().flatten() {
                        self.stable_names.remove(&later);
                    }
                    doomed.extend(self.bindings_to(Destination::Queue(name)));
                }
                Key::Binding { source, .. } if existed => doomed.extend(self.unbound(source)),
                Key::Binding { .. } => {}
            }
        }
    }

    pub(super) fn get_command(&self, key: &Key) -> Option<&Command> {
        Some(&self.records.get(key)?.command)
    }

    /// Every record but the exclusive queues of other clients, and the bindings to those.
    pub(super) fn list_replay_keys(&self, client: ClientId) -> Vec<Key> {
        let is_accessible = |key: &&Key| match key {
            Key::Queue(name)
            | Key::Binding {
                destination: Destination::Queue(name),
                ..
            } => self.get_owner(name).is_none_or(|owner| owner == client),
            _ => true,
        };
        self.records.keys().filter(is_accessible).cloned().collect()
    }

    /// The broker deletes a queue's bindings with it, then each auto-delete exchange that they
    /// leave unused, then the bindings to that, and so on.
    pub(super) fn list_with_dependencies(&self, root: Key) -> Vec<Key> {
        let (mut found, mut unvisited) = (BTreeSet::new(), Vec::from([root]));
        while let Some(key) = unvisited.pop() {
            if !self.records.contains_key(&key) || !found.insert(key.clone()) {
                continue;
            }
            match key {
                Key::Queue(name) => unvisited.extend(self.bindings_to(Destination::Queue(name))),
                Key::Exchange(name) => {
                    unvisited.extend(self.bindings_to(Destination::Exchange(name)));
                }
                Key::Binding {
                    source,
                    destination,
                    ..
                } => {
                    let destination = match destination {
                        Destination::Exchange(name) => Some(name),
                        Destination::Queue(_) => None,
                    };
                    let exchanges = destination.into_iter().chain([source]).map(Key::Exchange);
                    unvisited.extend(exchanges.filter(|key| self.is_auto_delete_exchange(key)));
                }
            }
        }
        found.into_iter().collect()
    }

    pub(super) fn add_consumer(&mut self, queue: &str) {
        *self.consumer_counts.entry(queue.into()).or_default() += 1;
    }

    pub(super) fn remove_consumer(&mut self, queue: &str, had_started: bool) {
        if let Some(count @ 2..) = self.consumer_counts.get_mut(queue) {
            *count -= 1;
            return;
        }
        self.consumer_counts.remove(queue);
        if had_started && self.queue(queue).is_some_and(|queue| queue.auto_delete) {
            self.forget(Key::Queue(queue.into()));
        }
    }

    pub(super) fn touch(&mut self, client: ClientId, queue: &str) -> Option<Duration> {
        let lifetime = self.queue(queue)?.get_expiry()?;
        if self.get_owner(queue).is_some_and(|owner| owner != client) {
            return None;
        }
        self.records.get_mut(&Key::Queue(queue.into()))?.last_user = client;
        Some(lifetime)
    }

    pub(super) fn expire(&mut self, client: ClientId, queue: &str) {
        let key = Key::Queue(queue.into());
        if (self.records.get(&key)).is_some_and(|record| record.last_user == client)
            && self.queue(queue).and_then(Queue::get_expiry).is_some()
            && !self.consumer_counts.contains_key(queue)
        {
            self.forget(key);
        }
    }

    pub(super) fn forget_exclusive_queues(&mut self, client: ClientId) {
        let is_owned =
            |key: &&Key| matches!(key, Key::Queue(name) if self.get_owner(name) == Some(client));
        let keys: Vec<_> = self.records.keys().filter(is_owned).cloned().collect();
        keys.into_iter().for_each(|key| self.forget(key));
    }

    /// How the queue with this stable name was declared.
    pub(super) fn queue(&self, name: &str) -> Option<&Queue> {
        match &self.records.get(&Key::Queue(name.into()))?.command {
            Command::DeclareQueue(queue) => Some(queue),
            _ => None,
        }
    }

    fn bindings_to(&self, to: Destination) -> Vec<Key> {
        let first = Key::Binding {
            destination: to.clone(),
            source: String::new(),
            pattern: Default::default(),
        };
        let keys = self.records.range(first..).map(|(key, _)| key);
        let leads_there =
            |key: &&Key| matches!(key, Key::Binding { destination, .. } if *destination == to);
        keys.take_while(leads_there).cloned().collect()
    }

    /// Replaces a later name of a server-named queue with its stable one.
    pub(super) fn stabilise(&self, name: &mut String) {
        if let Some(stable) = self.stable_names.get(name) {
            name.clone_from(stable);
        }
    }

    pub(super) fn current_name<'a>(&'a self, stable: &'a str) -> &'a str {
        let later = self.later_names.get(stable).and_then(|names| names.last());
        later.map_or(stable, String::as_str)
    }

    pub(super) fn rename(&mut self, stable: &str, name: String) {
        let names = self.later_names.entry(stable.into()).or_default();
        if names.len() == NAMES_KEPT {
            self.stable_names.remove(&names.remove(0));
        }
        names.push(name.clone());
        self.stable_names.insert(name, stable.into());
    }

    pub(super) fn resource(&self, key: &Key) -> Resource {
        match key {
            Key::Exchange(name) => Resource::Exchange(name.clone()),
            Key::Queue(name) => Resource::Queue(self.current_name(name).into()),
            Key::Binding {
                destination: Destination::Exchange(name) | Destination::Queue(name),
                source,
                ..
            } => Resource::Binding {
                source: source.clone(),
                destination: self.current_name(name).into(),
            },
        }
    }

    /// Counts one binding less from `source`, and returns its key if it now deletes itself.
    fn unbound(&mut self, source: String) -> Option<Key> {
        let count = self.sources.get_mut(&source)?;
        *count -= 1;
        if *count > 0 {
            return None;
        }
        self.sources.remove(&source);
        let key = Key::Exchange(source);
        self.is_auto_delete_exchange(&key).then_some(key)
    }

    fn is_auto_delete_exchange(&self, key: &Key) -> bool {
        let command = self.get_command(key);
        matches!(command, Some(Command::DeclareExchange(exchange)) if exchange.auto_delete)
    }

    /// The client that `queue` belongs to, if it is exclusive.
    fn get_owner(&self, queue: &str) -> Option<ClientId> {
        let record = self.records.get(&Key::Queue(queue.into()))?;
        let is_exclusive =
            matches!(&record.command, Command::DeclareQueue(queue) if queue.exclusive);
        is_exclusive.then_some(record.last_user)
    }
}

impl From<&Binding> for Key {
    fn from(binding: &Binding) -> Self {
        // The broker does not care about the order of the arguments.
        let mut arguments: Vec<_> = binding.arguments.iter().collect();
        arguments.sort_by_key(|(name, _)| *name);
        let sorted = arguments
            .into_iter()
            .map(|(name, value)| (name, value.clone()));
        let arguments = entries(&Table::from_iter(sorted)).unwrap_or_default();
        Self::Binding {
            destination: binding.destination.clone(),
            source: binding.source.clone(),
            pattern: (binding.key.clone(), arguments),
        }
    }
}
