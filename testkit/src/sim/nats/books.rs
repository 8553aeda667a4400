//! What really became of each NATS message.

use std::collections::BTreeMap;

use exuvia_nats_proto::{Losses, Received, Tally};

use crate::PeerId;
use crate::nats::Published;
use crate::sim::payload;

#[derive(Debug, Default)]
pub(super) struct Books {
    pub(super) messages: Vec<Record>,
    /// The accepted publishes, in order.
    pub(super) accepted: Vec<usize>,
    /// How many messages the server has routed.
    routed: usize,
    /// How many of them were accepted publishes.
    arrived: u64,
    /// The place of the latest accepted publish on each connection.
    latest: BTreeMap<PeerId, usize>,
    /// The failures that flushes have reported.
    pub(super) reported: u64,
    pub(super) readers: Vec<Reader>,
    /// The drops that readers were told of.
    pub(super) drops: u64,
    /// Something that may have been owed news of a drop stopped listening.
    pub(super) drops_unheard: bool,
    /// The sum of the events' counts.
    pub(super) announced: Losses,
    /// The application has begun to close the client.
    pub(super) closing: bool,
}

#[derive(Debug)]
pub(super) struct Record {
    pub(super) subject: Vec<u8>,
    size: usize,
    pub(super) fate: Fate,
    /// Its place among the messages that the server routed.
    routed: Option<usize>,
    /// The request that it answers.
    pub(super) answers: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    /// The call failed, was cancelled or still waits, so the server must not get it.
    Withheld,
    /// With its place among the accepted publishes.
    Accepted(usize),
    Requested,
}

#[derive(Debug, Default)]
pub(super) struct Reader {
    pub(super) filter: &'static str,
    pub(super) grouped: bool,
    /// It is being read, and nothing was done that would end it.
    pub(super) lasting: bool,
    pub(super) open: bool,
    pub(super) items: u64,
    pub(super) last_routed: Option<usize>,
}

impl Books {
    pub(super) fn draft(&mut self, subject: &[u8], size: usize) -> (usize, Vec<u8>) {
        let id = self.messages.len();
        self.messages.push(Record {
            subject: subject.into(),
            size,
            fate: Fate::Withheld,
            routed: None,
            answers: None,
        });
        (id, payload::body(id, size))
    }

    pub(super) fn accept(&mut self, id: usize) {
        self.messages[id].fate = Fate::Accepted(self.accepted.len());
        self.accepted.push(id);
    }

    pub(super) fn withhold(&mut self, id: usize) {
        let record = &mut self.messages[id];
        assert!(record.routed.is_none(), "message {id} is not unsent");
        record.fate = Fate::Withheld;
    }

    pub(super) fn route(&mut self, id: usize) {
        let before = self.messages[id].routed.replace(self.routed);
        assert!(before.is_none(), "message {id} was sent twice");
        self.routed += 1;
    }

    pub(super) fn arrive(&mut self, message: &Published) {
        let id = self.identify(&message.subject, &message.body);
        self.route(id);
        match self.messages[id].fate {
            Fate::Withheld => panic!("message {id} was sent, though its call says otherwise"),
            Fate::Requested => {}
            Fate::Accepted(place) => {
                self.arrived += 1;
                let earlier = self
                    .latest
                    .range(..=message.peer)
                    .all(|(_, at)| *at < place);
                assert!(earlier, "message {id} was overtaken");
                self.latest.insert(message.peer, place);
            }
        }
    }

    /// Checks a message that a subscription yielded, and tells which it is.
    pub(super) fn receive(&mut self, reader: usize, message: &Received) -> usize {
        let id = self.identify(message.subject_bytes(), message.body());
        let (reader, routed) = (&mut self.readers[reader], self.messages[id].routed);
        let matches = exuvia_nats_proto::codec::subject_matches;
        let is_wanted = matches(reader.filter.as_bytes(), message.subject_bytes());
        assert!(is_wanted, "message {id} went to the wrong subscription");
        assert!(routed > reader.last_routed, "message {id} is out of turn");
        reader.last_routed = routed;
        id
    }

    pub(super) fn identify(&self, subject: &[u8], body: &[u8]) -> usize {
        let id = payload::identify(body, |id| Some(self.messages.get(id)?.size));
        assert_eq!(self.messages[id].subject, subject, "message {id}");
        id
    }

    /// How many of the first `count` accepted publishes the server lacks.
    pub(super) fn missing(&self, count: usize) -> u64 {
        let ids = self.accepted[..count].iter();
        ids.filter(|&&id| self.messages[id].routed.is_none())
            .count() as u64
    }

    pub(super) fn check_against_server(&self, tally: Tally) {
        let undecided = tally.unconfirmed + tally.losses.in_doubt;
        let possible = tally.received..=tally.received + undecided;
        let arrived = self.arrived;
        assert!(possible.contains(&arrived), "{arrived} arrived: {tally:?}");
    }
}

pub(super) fn total(losses: Losses) -> u64 {
    losses.in_doubt + losses.denied + losses.unsent
}
