//! What the application does in a JetStream run, and what it checks as it goes.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use exuvia_link::{Operation, Source};
use exuvia_nats_proto::jetstream::{
    Confirmed, ConsumerInfo, Context, Error, Message, Ordered, PublishError, Publisher, Pull,
    Reason, Replayed, Settlement,
};
use exuvia_nats_proto::{Client, ops};

use super::consumer::ACK_WAIT;
use super::server::DURABLE;
use crate::sim::Dice;
use crate::sim::app::{App, Guard};
use crate::sim::world::PATIENCE;

pub(super) const LARGEST: usize = 600;
pub(super) const SHORTEST_PULL: Duration = Duration::from_millis(400);

#[derive(Default)]
pub(super) struct Books {
    /// The outcome of each message by its number, if that was collected.
    pub(super) outcomes: Vec<Option<Result<Confirmed, PublishError>>>,
    /// Each lasts as long as its task.
    pub(super) readers: Vec<Rc<RefCell<Reader>>>,
    pub(super) closing: bool,
}

pub(super) struct Reader {
    pub(super) kind: Kind,
    /// The latest stream sequence of an ordered one.
    pub(super) position: Option<u64>,
    pub(super) max_bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Pull,
    Fetch,
    Ordered,
}

impl Books {
    /// A body that starts with its number.
    pub(super) fn draft(&mut self, dice: &mut Dice) -> (usize, Vec<u8>) {
        let (number, size) = (self.outcomes.len(), dice.pick(&[8, 8, 100, LARGEST]));
        self.outcomes.push(None);
        (number, format!("{number:<size$}").into())
    }

    pub(super) fn open(&self) -> impl Iterator<Item = std::cell::Ref<'_, Reader>> {
        let readers = self.readers.iter().filter(|it| Rc::strong_count(it) > 1);
        readers.map(|reader| reader.borrow())
    }
}

#[derive(Clone)]
pub(super) struct User {
    pub(super) app: App<Client>,
    pub(super) books: Rc<RefCell<Books>>,
    pub(super) publisher: Publisher,
}

impl User {
    pub(super) async fn publish(self) {
        let app = &self.app;
        let (number, body) = app.roll(|dice| self.books.borrow_mut().draft(dice));
        let subject = if app.feels_like(8) { "nowhere" } else { "s.n" };
        let message = Message::new(subject, &body);
        let outcome = if app.feels_like(2) {
            app.call(PATIENCE, self.publisher.publish(message)).await
        } else {
            match app.call(PATIENCE, self.publisher.enqueue(message)).await {
                Ok(confirm) => {
                    let mut confirm = Guard::new(app, confirm, Operation::cancel);
                    app.dawdle(4).await;
                    app.step(PATIENCE, |client| confirm.advance(client)).await
                }
                Err(error) => Err(error),
            }
        };
        if !app.is_honest() {
            return;
        }
        app.reach(match &outcome {
            Ok(it) if it.already_stored => "a resend is stored once",
            Ok(it) if it.may_be_duplicate => "a publish may be a duplicate",
            Ok(_) => "a publish is confirmed",
            Err(error) => {
                assert_eq!(error.message().map(Message::body), Some(&body[..]));
                match error.reason() {
                    Reason::NoStream if subject == "nowhere" => "no stream is found",
                    Reason::NotSent(_) => "a publish is not sent",
                    Reason::Unknown(_) => "a publish is in doubt",
                    other => panic!("a publish failed: {other}"),
                }
            }
        });
        self.books.borrow_mut().outcomes[number] = Some(outcome);
    }

    pub(super) async fn flush(self) {
        let _ = self.app.call(PATIENCE, self.publisher.flush()).await;
    }

    pub(super) async fn end(self) {
        self.books.borrow_mut().closing = true;
        let _ = match self.app.roll(|dice| dice.one_in(3)) {
            true => self.app.call(PATIENCE, ops::Drain).await,
            false => self.app.call(PATIENCE, ops::Close).await,
        };
    }

    pub(super) async fn consume(self, kind: Kind) {
        let (app, (pull, count, reader)) = (&self.app, self.budget(kind));
        let mut info = ConsumerInfo::default();
        (info.stream_name, info.name, info.config.ack_wait) =
            ("S".into(), DURABLE.into(), Some(ACK_WAIT));
        let (open, patience) = match kind {
            Kind::Fetch => (Context::new().fetch(&info, pull), Duration::from_secs(60)),
            _ => (Context::new().consume(&info, pull), Duration::MAX),
        };
        let Ok(messages) = app.call(PATIENCE, open).await else {
            return;
        };
        let (mut messages, mut taken) = (Guard::new(app, messages, Source::close), 0);
        while let Some(item) = app.next(patience, &mut *messages).await {
            app.dawdle(8).await;
            match item {
                Ok(delivery) => {
                    taken += 1;
                    let settlement = if app.feels_like(8) {
                        Settlement::Nak(Duration::ZERO)
                    } else {
                        Settlement::Ack
                    };
                    let _ = app.update(|client| delivery.settle(client, settlement));
                }
                Err(Error::OverBudget { max_bytes }) => {
                    assert!(!app.is_honest() || max_bytes == reader.borrow().max_bytes);
                    app.reach("a message is over the budget");
                }
                Err(error) => self.excuse(&error, kind),
            }
            if app.feels_like(30) {
                app.update(|client| messages.drain(client));
                reader.borrow_mut().kind = Kind::Fetch;
            }
        }
        if kind == Kind::Fetch {
            assert!(taken <= count, "a fetch of {count} gave {taken}");
            app.reach("a fetch ends");
        }
    }

    pub(super) async fn follow(self) {
        let (app, (pull, _, reader)) = (&self.app, self.budget(Kind::Ordered));
        let mut ordered = Ordered::new().pull(pull);
        match app.feels_like(3) {
            true => ordered = ordered.only_new(),
            false => reader.borrow_mut().position = Some(0),
        }
        let replay = match app
            .call(PATIENCE, Context::new().ordered("S", ordered))
            .await
        {
            Ok(messages) => messages.replay(),
            Err(error) => return self.excuse(&error, Kind::Fetch),
        };
        let (mut replay, mut marks, mut taken) = (Guard::new(app, replay, Source::close), 0, 0);
        let initial = replay.messages().initial_pending();
        while let Some(item) = app.next(Duration::MAX, &mut *replay).await {
            match item {
                _ if !app.is_honest() => {}
                Ok(Replayed::Message(delivery)) => {
                    let sequence = delivery.metadata().expect("an ack subject").stream_sequence;
                    let previous = reader.borrow_mut().position.replace(sequence);
                    assert!(
                        previous.is_none_or(|it| it + 1 == sequence),
                        "{sequence} after {previous:?}"
                    );
                    taken += 1;
                }
                Ok(Replayed::CaughtUp) => {
                    marks += 1;
                    assert!(
                        marks == 1 && taken >= initial,
                        "caught up at {taken} of {initial}"
                    );
                    app.reach("an ordered consumer catches up");
                }
                Err(error) => self.excuse(&error, Kind::Ordered),
            }
            app.dawdle(8).await;
        }
    }

    fn budget(&self, kind: Kind) -> (Pull, usize, Rc<RefCell<Reader>>) {
        let (count, max_bytes, expires, quirk) = self.app.roll(|dice| {
            let expires = dice.pick(&[Duration::from_secs(30), SHORTEST_PULL]);
            (
                dice.pick(&[500, 1, 2, 5]),
                dice.pick(&[1 << 20, 1000, 300]),
                expires,
                dice.below(4),
            )
        });
        let pull = Pull::new()
            .max_messages(count)
            .max_bytes(max_bytes)
            .expires(expires);
        let pull = match quirk {
            1 => pull.no_wait(),
            2 => pull.auto_progress(),
            _ => pull,
        };
        let reader = Rc::new(RefCell::new(Reader {
            kind,
            position: None,
            max_bytes,
        }));
        self.books.borrow_mut().readers.push(Rc::clone(&reader));
        (pull, count, reader)
    }

    /// Only the client's end may end a consumer, and only what has a deadline may pass it.
    fn excuse(&self, error: &Error, kind: Kind) {
        use exuvia_nats_proto::Error::{Closed, Connect};
        let fair = match error {
            Error::Core(Closed | Connect(_)) => true,
            Error::NoAnswer(_) => kind == Kind::Fetch,
            _ => !self.app.is_honest(),
        };
        assert!(fair, "a consumer failed: {error}");
    }
}
