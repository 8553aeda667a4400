//! What really became of each AMQP message.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};

use exuvia_amqp_proto::{Confirmed, Error, PublishError, PublisherId, Reason, Received, Routing};

use crate::amqp::Broker;
use crate::sim::payload;

/// Gets a copy of every routable publish, and is never consumed.
pub(super) const STORE: &str = "store";
/// Is consumed, and never deleted.
pub(super) const WORK: &str = "work";
/// Is consumed, purged and deleted.
pub(super) const SPARE: &str = "spare";
/// The broker refuses a larger body.
pub(super) const MAX_BODY: usize = 8500;

#[derive(Debug, Default)]
pub(super) struct Books {
    pub(super) messages: Vec<Record>,
    /// The open ones.
    pub(super) publishers: Vec<PublisherId>,
    pub(super) publishers_made: u64,
    pub(super) readers: Vec<Weak<Reader>>,
    /// How much of the store and of the broker's acks has been entered.
    stored: usize,
    acked: usize,
    pub(super) rejects: usize,
    pub(super) nacks_provoked: bool,
    pub(super) exchange_deleted: bool,
    /// A no-ack consumer has let the broker settle messages by itself.
    pub(super) no_ack: bool,
    /// Some failures were only counted, or the client gave up and said only that.
    failures_unnamed: bool,
    pub(super) closing: bool,
}

#[derive(Debug)]
pub(super) struct Record {
    route: Route,
    size: usize,
    pub(super) fate: Fate,
    /// Its publisher, and its number there.
    pub(super) place: Option<(PublisherId, u64)>,
    pub(super) copies: u32,
    /// Where in the store its first copy is.
    position: usize,
    first_deliveries: u32,
    /// Acks by the application that the broker has yet to count.
    pub(super) acks: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Route {
    Store,
    Work,
    /// Through an exchange that is deleted now and then.
    Flaky,
    Nowhere,
    NowhereUnchecked,
    MissingExchange,
    WrongUser,
    LongKey,
    /// To every private queue.
    News,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    /// The broker must not get it.
    Withheld,
    Open,
    /// Nobody waits for it, so a failure must be reported by a flush or the close.
    Released,
    Confirmed {
        resent: bool,
    },
    Failed {
        resent: bool,
    },
}

#[derive(Debug)]
pub(super) struct Reader {
    pub(super) is_private: bool,
    pub(super) on_work: bool,
    /// Nothing was done that would end it.
    pub(super) lasting: Cell<bool>,
    pub(super) items: Cell<u64>,
}

impl Books {
    pub(super) fn draft(&mut self, route: Route, size: usize) -> (usize, Vec<u8>) {
        let id = self.messages.len();
        self.messages.push(Record {
            route,
            size,
            fate: Fate::Withheld,
            place: None,
            copies: 0,
            position: 0,
            first_deliveries: 0,
            acks: 0,
        });
        (id, payload::body(id, size))
    }

    pub(super) fn is_oversize(&self, id: usize) -> bool {
        self.messages[id].size > MAX_BODY
    }

    pub(super) fn live_readers(&self) -> impl Iterator<Item = Rc<Reader>> {
        self.readers.iter().filter_map(Weak::upgrade)
    }

    /// Enters what the broker has stored and seen acked since the last call.
    pub(super) fn follow(&mut self, broker: &Broker) {
        if broker.queue(STORE).is_some_and(|it| it.ready > self.stored) {
            for message in &broker.messages(STORE)[self.stored..] {
                let id = self.identify(&message.body);
                let record = &mut self.messages[id];
                let is_withheld = record.fate == Fate::Withheld;
                assert!(!is_withheld, "message {id} is stored, but was not sent");
                if record.copies == 0 {
                    record.position = self.stored;
                }
                record.copies += 1;
                self.stored += 1;
            }
        }
        for message in &broker.acked(WORK)[self.acked..] {
            let id = self.identify(&message.body);
            let acks = &mut self.messages[id].acks;
            assert!(*acks > 0 || self.no_ack, "nobody acked message {id}");
            *acks = acks.saturating_sub(1);
            self.acked += 1;
        }
        assert!(
            broker.discarded(WORK).len() <= self.rejects,
            "a stray reject"
        );
    }

    /// Checks a delivery, and tells which message it is.
    pub(super) fn receive(&mut self, message: &Received) -> usize {
        let id = self.identify(message.body());
        let record = &mut self.messages[id];
        record.first_deliveries += u32::from(!message.is_redelivered());
        let is_marked = record.route == Route::News || record.first_deliveries <= record.copies;
        assert!(is_marked, "message {id} came again, and is not marked");
        id
    }

    pub(super) fn confirm(&mut self, id: usize, confirmed: Confirmed) {
        let record = &mut self.messages[id];
        let is_true = match record.route {
            Route::Store | Route::Work | Route::Flaky => record.copies > 0,
            Route::NowhereUnchecked | Route::News => confirmed.routing == Routing::Unchecked,
            _ => false,
        };
        assert!(is_true, "message {id} is confirmed: {record:?}");
        assert_eq!(record.fate, Fate::Open, "message {id} has two outcomes");
        let resent = confirmed.may_be_duplicate;
        record.fate = Fate::Confirmed { resent };
    }

    /// Checks a failure, and tells which message it hands back.
    pub(super) fn fail(&mut self, error: &PublishError) -> usize {
        let id = self.identify(error.message().expect("the message is handed back").body());
        let record = &mut self.messages[id];
        let is_true = match error.reason() {
            Reason::Invalid(_) => record.route == Route::LongKey,
            Reason::Unroutable => record.route == Route::Nowhere,
            Reason::Nacked => self.nacks_provoked,
            Reason::Refused(_) => match record.route {
                _ if record.size > MAX_BODY => true,
                Route::MissingExchange | Route::WrongUser | Route::News => true,
                route => route == Route::Flaky && self.exchange_deleted,
            },
            Reason::NotSent(_) => record.copies == 0,
            _ => true,
        };
        let is_only = !matches!(record.fate, Fate::Confirmed { .. });
        assert!(
            is_true && is_only,
            "message {id} failed: {error}: {record:?}"
        );
        assert!(
            record.copies == 0 || error.may_be_stored(),
            "message {id} is stored, which its error rules out: {error}"
        );
        record.fate = match (error.reason(), error.was_resent()) {
            (Reason::Unknown(_), resent) | (_, resent @ true) => Fate::Failed { resent },
            (_, false) => {
                assert_eq!(record.copies, 0, "message {id} is stored, yet {error}");
                Fate::Withheld
            }
        };
        id
    }

    /// Enters the error of a flush or a close.
    pub(super) fn report(&mut self, error: &Error) {
        match error {
            Error::Unpublished(failures) => {
                self.failures_unnamed |= failures.omitted > 0;
                for error in &failures.errors {
                    self.fail(error);
                }
            }
            Error::Connect(_) => self.failures_unnamed = true,
            _ => {}
        }
    }

    pub(super) fn audit(&self) {
        let mut confirmed = BTreeMap::new();
        for (id, record) in self.messages.iter().enumerate() {
            let is_stored_route = matches!(record.route, Route::Store | Route::Work | Route::Flaky);
            match record.fate {
                Fate::Confirmed { resent: false } | Fate::Failed { resent: false } => {
                    assert!(record.copies <= 1, "message {id} is an unmarked duplicate");
                }
                Fate::Released if record.route != Route::NowhereUnchecked => {
                    let is_safe = record.copies > 0 || self.failures_unnamed;
                    assert!(is_safe, "message {id} was lost without a word");
                }
                _ => {}
            }
            if let (Fate::Confirmed { .. }, Some(place)) = (record.fate, record.place)
                && is_stored_route
            {
                confirmed.insert(place, (record.position, id));
            }
        }
        // A message whose nack was lost is sent again, behind those that the broker took.
        if !self.nacks_provoked {
            for (earlier, later) in confirmed.iter().zip(confirmed.iter().skip(1)) {
                let is_in_order = earlier.0.0 != later.0.0 || earlier.1 < later.1;
                assert!(is_in_order, "message {} was overtaken", earlier.1.1);
            }
        }
    }

    fn identify(&self, body: &[u8]) -> usize {
        payload::identify(body, |id| Some(self.messages.get(id)?.size))
    }
}
