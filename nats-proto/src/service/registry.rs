//! What the client keeps for its services, and how it answers discovery.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use exuvia_link::Token;
use jiff::Timestamp;

use super::{EndpointStats, Info, Query, Stats, Value};
use crate::{Client, Error, Received, Subscription};

/// How many discovery requests may wait for room in the outbox. More are counted as drops.
const MAX_OWED: usize = 256;

/// Names a running service on the client that started it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ServiceId(pub(super) Token);

#[derive(Debug, Default)]
pub(crate) struct Services {
    pub(super) instances: BTreeMap<ServiceId, Instance>,
    /// What each of their subscriptions is for.
    pub(super) roles: BTreeMap<Token, (ServiceId, Role)>,
    /// Queries to answer, with their reply subjects.
    owed: VecDeque<(ServiceId, Query, Vec<u8>)>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Role {
    Discovery(Query),
    /// With its place in the lists of endpoints.
    Endpoint(usize),
}

#[derive(Debug)]
pub(super) struct Instance {
    pub(super) info: Info,
    pub(super) started: Timestamp,
    pub(super) counters: Vec<EndpointStats>,
    /// Those that have not ended, in the order of their turns. They are taken out while in use.
    pub(super) subscriptions: VecDeque<(Role, Subscription)>,
}

impl Services {
    /// The token to announce for `token`: a service has one for all its subscriptions.
    #[inline]
    pub(crate) fn announced(&self, token: Token) -> Token {
        self.roles.get(&token).map_or(token, |(id, _)| id.0)
    }

    pub(super) fn counters(&mut self, id: ServiceId, at: usize) -> Option<&mut EndpointStats> {
        self.instances.get_mut(&id)?.counters.get_mut(at)
    }
}

impl Instance {
    pub(super) fn new(info: Info, started: Timestamp) -> Self {
        let counters = info.endpoints.iter().map(|endpoint| EndpointStats {
            name: endpoint.name.clone(),
            subject: endpoint.subject.clone(),
            queue_group: endpoint.queue_group.clone(),
            ..EndpointStats::default()
        });
        Self {
            counters: counters.collect(),
            info,
            started,
            subscriptions: VecDeque::new(),
        }
    }

    fn stats(&self) -> Stats {
        let mut endpoints = self.counters.clone();
        for it in &mut endpoints {
            let each = it.processing_time.as_nanos() / u128::from(it.num_requests.max(1));
            it.average_processing_time = Duration::from_nanos_u128(each);
        }
        Stats {
            identity: self.info.identity.clone(),
            started: self.started,
            endpoints,
        }
    }

    fn answer(&self, query: Query) -> serde_json::Result<Vec<u8>> {
        match query {
            Query::Ping => query.encode(&self.info.identity),
            Query::Info => query.encode(&self.info),
            Query::Stats => query.encode(&self.stats()),
        }
    }
}

impl Client {
    /// Takes no new requests for a service. It still yields every one that the server has sent,
    /// and then ends. If the link or the deadline cuts that short, an item says so.
    pub fn stop_service(&mut self, id: ServiceId) {
        self.with_subscriptions(id, |client, subscriptions| {
            for (_, subscription) in subscriptions {
                client.drain_subscription(subscription);
            }
        });
    }

    /// What a service answers to [`Query::Stats`], or `None` once it is closed.
    pub fn service_stats(&self, id: ServiceId) -> Option<Stats> {
        self.services.instances.get(&id).map(Instance::stats)
    }

    /// Sets the [`data`](EndpointStats::data) of a service's endpoints called `endpoint`, and says
    /// whether there is any.
    pub fn set_service_data(&mut self, id: ServiceId, endpoint: &str, data: &Value) -> bool {
        let instance = self.services.instances.get_mut(&id);
        let counters = instance.into_iter().flat_map(|it| &mut it.counters);
        let mut found = false;
        for counters in counters.filter(|it| it.name == endpoint) {
            (counters.data, found) = (data.clone(), true);
        }
        found
    }

    /// Answers `message` if `subscription` is for discovery, and says whether it is.
    #[inline]
    pub(crate) fn discovered(&mut self, subscription: Token, message: &Received) -> bool {
        let Some(&(id, Role::Discovery(query))) = self.services.roles.get(&subscription) else {
            return false;
        };
        match message.reply() {
            Some(_) if self.services.owed.len() >= MAX_OWED => self.stats.drops += 1,
            Some(reply) => self.services.owed.push_back((id, query, reply.into())),
            None => {}
        }
        self.answer_discovery();
        true
    }

    /// Answers queries while the outbox has room. It runs as soon as a write has made some, so a
    /// busy publisher cannot keep them out.
    #[inline]
    pub(crate) fn answer_discovery(&mut self) {
        while let Some((id, query, reply)) = self.services.owed.pop_front() {
            let body = self.services.instances.get(&id).map(|it| it.answer(query));
            match body.map(|body| body.map(|body| self.publish(&reply, body))) {
                None | Some(Ok(Ok(()))) => {}
                Some(Ok(Err(Error::OutboxFull { .. }))) => {
                    return self.services.owed.push_front((id, query, reply));
                }
                Some(_) => self.stats.drops += 1,
            }
        }
    }

    pub(super) fn with_subscriptions<T>(
        &mut self,
        id: ServiceId,
        work: impl FnOnce(&mut Self, &mut VecDeque<(Role, Subscription)>) -> T,
    ) -> Option<T> {
        let mut taken = core::mem::take(&mut self.services.instances.get_mut(&id)?.subscriptions);
        let result = work(self, &mut taken);
        self.services.instances.get_mut(&id)?.subscriptions = taken;
        Some(result)
    }

    /// A name for an instance that no other has.
    pub(super) fn new_instance_id(&mut self) -> String {
        let inbox = self.new_inbox();
        inbox.rsplit('.').next().unwrap_or_default().into()
    }
}
