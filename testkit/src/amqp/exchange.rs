//! Exchanges, their bindings, and routing.

use std::collections::{BTreeMap, BTreeSet};

use exuvia_amqp_proto::codec::Text;

use super::Name;
use super::queue::Queue;

/// How an exchange matches routing keys with its bindings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ExchangeKind {
    /// The keys are equal.
    Direct,
    /// Every binding matches.
    Fanout,
    /// Words between dots match, where `*` stands for one word and `#` for any number.
    Topic,
}

impl ExchangeKind {
    pub(super) const ALL: [Self; 3] = [Self::Direct, Self::Fanout, Self::Topic];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Fanout => "fanout",
            Self::Topic => "topic",
        }
    }

    fn matches(self, binding: &[u8], key: &[u8]) -> bool {
        match self {
            Self::Direct => binding == key,
            Self::Fanout => true,
            Self::Topic => topic_matches(binding, key),
        }
    }
}

#[derive(Debug)]
pub(super) struct Exchange {
    pub(super) kind: ExchangeKind,
    pub(super) durable: bool,
    pub(super) auto_delete: bool,
    pub(super) internal: bool,
    pub(super) bindings: BTreeSet<Binding>,
}

impl Exchange {
    pub(super) fn durable(kind: ExchangeKind) -> Self {
        Self {
            kind,
            durable: true,
            auto_delete: false,
            internal: false,
            bindings: BTreeSet::new(),
        }
    }
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Binding {
    pub(super) destination: Destination,
    pub(super) key: Text,
    /// They play no part in routing, but an unbind must repeat them.
    pub(super) arguments: Vec<u8>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Destination {
    Queue(Name),
    Exchange(Name),
}

/// Every exchange but the default one, which has no state.
#[derive(Debug)]
pub(super) struct Exchanges(pub(super) BTreeMap<Name, Exchange>);

impl Exchanges {
    pub(super) fn new() -> Self {
        let standard = |kind: ExchangeKind| {
            (
                ["amq.", kind.name()].concat().into(),
                Exchange::durable(kind),
            )
        };
        Self(ExchangeKind::ALL.map(standard).into())
    }

    /// The queues that any of `keys` reaches from `exchange`, each once.
    pub(super) fn route(
        &self,
        exchange: &str,
        keys: &[&[u8]],
        queues: &BTreeMap<Name, Queue>,
    ) -> BTreeSet<Name> {
        if exchange.is_empty() {
            let named = keys
                .iter()
                .filter_map(|key| queues.get(str::from_utf8(key).ok()?));
            return named.map(|queue| queue.name.clone()).collect();
        }
        let mut reached = BTreeSet::new();
        let mut seen = BTreeSet::from([exchange]);
        let mut pending = vec![exchange];
        while let Some(exchange) = pending.pop().and_then(|name| self.0.get(name)) {
            for binding in &exchange.bindings {
                if !keys
                    .iter()
                    .any(|key| exchange.kind.matches(&binding.key, key))
                {
                    continue;
                }
                match &binding.destination {
                    Destination::Queue(name) => reached.extend([name.clone()]),
                    Destination::Exchange(name) if seen.insert(name) => pending.push(name),
                    Destination::Exchange(_) => {}
                }
            }
        }
        reached
    }

    pub(super) fn unbind(&mut self, source: &str, binding: &Binding) {
        if let Some(exchange) = self.0.get_mut(source)
            && exchange.bindings.remove(binding)
            && exchange.auto_delete
            && exchange.bindings.is_empty()
        {
            self.forget(Destination::Exchange(source.into()));
        }
    }

    /// Removes an exchange or a queue, the bindings to it, and the auto-delete exchanges that
    /// thereby lose their last binding.
    pub(super) fn forget(&mut self, gone: Destination) {
        let mut pending = vec![gone];
        while let Some(gone) = pending.pop() {
            if let Destination::Exchange(name) = &gone {
                self.0.remove(name);
            }
            for (name, exchange) in &mut self.0 {
                let was_bound = !exchange.bindings.is_empty();
                exchange
                    .bindings
                    .retain(|binding| binding.destination != gone);
                if exchange.auto_delete && was_bound && exchange.bindings.is_empty() {
                    pending.push(Destination::Exchange(name.clone()));
                }
            }
        }
    }

    pub(super) fn restart(&mut self, queue_survives: impl Fn(&str) -> bool) {
        self.0.retain(|_, exchange| exchange.durable);
        let survivors: BTreeSet<Name> = self.0.keys().cloned().collect();
        for exchange in self.0.values_mut() {
            exchange
                .bindings
                .retain(|binding| match &binding.destination {
                    Destination::Queue(name) => queue_survives(name),
                    Destination::Exchange(name) => survivors.contains(name),
                });
        }
    }
}

fn topic_matches(pattern: &[u8], key: &[u8]) -> bool {
    fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
        text.split(|&byte| byte == b'.')
            .filter(|_| !text.is_empty())
    }
    // `fits[n]` says whether the pattern so far matches the first n words of the key. Unlike
    // backtracking, this stays quick however many `#` there are.
    let mut fits = vec![false; words(key).count() + 1];
    fits[0] = true;
    for part in words(pattern) {
        let mut before = fits[0];
        fits[0] &= part == b"#";
        for (n, word) in words(key).enumerate() {
            let now = match part {
                b"#" => fits[n] || fits[n + 1],
                _ => before && (part == b"*" || part == word),
            };
            before = std::mem::replace(&mut fits[n + 1], now);
        }
    }
    fits.last() == Some(&true)
}
