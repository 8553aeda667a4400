//! Which subscriptions get a message.

use std::collections::BTreeMap;

use bytes::Bytes;
use exuvia_nats_proto::codec::{Msg, Pub, subject_matches};

use super::{Broker, peer::Peer};
use crate::PeerId;

const NO_RESPONDERS: &[u8] = b"NATS/1.0 503\r\n\r\n";

/// A live subscription. Its `Bytes` compare equal to string literals.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Subscription {
    /// The connection that made it.
    pub peer: PeerId,
    /// The id that the client gave it.
    pub sid: Bytes,
    /// Its subject, which may have wildcards.
    pub subject: Bytes,
    /// Its queue group.
    pub queue: Option<Bytes>,
    /// How many messages it has been sent.
    pub delivered: u64,
    /// The value of `delivered` at which it ends.
    pub max: Option<u64>,
}

impl Broker {
    /// Delivers to each plain subscription and to one member of each queue group, and counts them.
    pub(super) fn route(&mut self, from: Option<PeerId>, message: Pub<'_>) -> usize {
        if self.denied_subscribe.has(message.subject) {
            return 0;
        }
        let mut receivers = Vec::new();
        let mut groups = BTreeMap::<&Bytes, Vec<_>>::new();
        let listening = self.peers.iter().filter(|&(&id, peer)| {
            Some(id) != from || peer.has_not_declined(|connect| connect.echo)
        });
        for sub in listening.flat_map(|(_, peer)| peer.matching(message.subject)) {
            let list = match &sub.queue {
                Some(queue) => groups.entry(queue).or_default(),
                None => &mut receivers,
            };
            list.push((sub.peer, sub.sid.clone()));
        }
        for (queue, mut members) in groups {
            let turn = self.turns.entry(queue.clone()).or_default();
            receivers.push(members.swap_remove(*turn % members.len()));
            *turn += 1;
        }
        for (id, sid) in &receivers {
            self.peer(*id).deliver(sid, message);
        }
        receivers.len()
    }
}

impl Peer {
    /// Answers a request of this client that reached nobody, if it asked for that and listens.
    pub(super) fn report_no_responders(&mut self, inbox: &[u8]) {
        if !self.has_asked_for(|connect| connect.no_responders) {
            return;
        }
        let listener = self.matching(inbox).find(|sub| sub.queue.is_none());
        if let Some(sid) = listener.map(|sub| sub.sid.clone()) {
            Msg {
                subject: inbox,
                sid: &sid,
                reply: None,
                headers: Some(NO_RESPONDERS),
                body: b"",
            }
            .encode(&mut self.output);
        }
    }

    fn matching(&self, subject: &[u8]) -> impl Iterator<Item = &Subscription> {
        self.subscriptions
            .values()
            .filter(move |sub| subject_matches(&sub.subject, subject))
    }

    fn deliver(
        &mut self,
        sid: &[u8],
        Pub {
            subject,
            reply,
            headers,
            body,
        }: Pub<'_>,
    ) {
        let wanted = self.has_asked_for(|connect| connect.headers);
        let headers = headers.filter(|block| wanted && !block.is_empty());
        Msg {
            subject,
            sid,
            reply,
            headers,
            body,
        }
        .encode(&mut self.output);
        if let Some(sub) = self.subscriptions.get_mut(sid) {
            sub.delivered += 1;
            if sub.max == Some(sub.delivered) {
                self.subscriptions.remove(sid);
            }
        }
    }
}
