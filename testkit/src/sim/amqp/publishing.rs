//! An AMQP application's publishes.

use std::time::Duration;

use exuvia_amqp_proto::{Confirm, Confirmed, Message, Operation, PublishError, Reason, ops};

use super::User;
use super::books::{Fate, Record, Route, STORE, WORK};
use crate::sim::app::Guard;
use crate::sim::payload;

pub(super) const ROUTES: &[(Route, usize)] = &[
    (Route::Store, 8),
    (Route::Work, 6),
    (Route::Flaky, 2),
    (Route::Nowhere, 2),
    (Route::NowhereUnchecked, 1),
    (Route::MissingExchange, 1),
    (Route::WrongUser, 1),
    (Route::LongKey, 1),
];

impl User {
    /// Publishes one message and waits for it.
    pub(super) async fn publish(self, route: Route) {
        let (id, message) = self.draft(route);
        self.books().messages[id].fate = Fate::Open;
        let publish = ops::publish(self.any_publisher(), message);
        // One that waited for room takes on the deadline of the publish before it.
        let limit = self.get_time_limit() + self.config.publish.confirm_timeout;
        self.conclude(id, self.app.call(limit, publish).await);
    }

    /// Pipelines some messages, and awaits, drops or withdraws each one's confirm.
    pub(super) async fn enqueue(self, routes: Vec<Route>) {
        let publisher = self.any_publisher();
        for route in routes {
            let limit = self.get_time_limit();
            let (id, message) = self.draft(route);
            let mut confirm = match self.app.call(limit, ops::enqueue(publisher, message)).await {
                Ok(confirm) => Guard::new(&self.app, confirm, Confirm::cancel),
                Err(error) => return self.conclude(id, Err(error)),
            };
            self.app
                .note(format_args!("message {id} is {}", confirm.id()));
            let record = &mut self.books().messages[id];
            (record.fate, record.place) = (Fate::Open, Some((publisher, confirm.id())));
            if self.app.feels_like(4) {
                record.fate = Fate::Released;
                continue;
            }
            let user = self.clone();
            self.app.spawn("a confirm", async move {
                user.app.dawdle(3).await;
                if user.app.feels_like(12) {
                    return user.app.update(|client| confirm.withdraw(client));
                }
                let outcome = user
                    .app
                    .step(user.get_time_limit(), |client| confirm.advance(client));
                user.conclude(id, outcome.await);
            });
        }
    }

    pub(super) async fn flush(self) {
        let (limit, publisher) = (self.get_time_limit(), self.any_publisher());
        let result = self.app.call(limit, ops::flush(publisher)).await;
        self.app.note(format_args!("flush: {result:?}"));
        if let (Err(error), true) = (result, self.app.is_honest()) {
            self.app.reach("a flush reports failures");
            self.books().report(&error);
        }
    }

    pub(super) fn replace_publisher(&self) {
        let mut books = self.books();
        if books.publishers.len() == 2 {
            let oldest = books.publishers.remove(0);
            self.app.update(|client| client.close_publisher(oldest));
        }
        (books.publishers).push(self.app.update(|client| client.publisher(None)));
        books.publishers_made += 1;
    }

    /// The confirm timeout, once more for each publish whose answer can restart it.
    fn get_time_limit(&self) -> Duration {
        let books = self.books();
        let is_pending = |record: &&Record| matches!(record.fate, Fate::Open | Fate::Released);
        let pending_count = books.messages.iter().filter(is_pending).count();
        self.config.publish.confirm_timeout * (1 + pending_count as u32)
    }

    fn any_publisher(&self) -> exuvia_amqp_proto::PublisherId {
        self.app.roll(|dice| dice.pick(&self.books().publishers))
    }

    fn draft(&self, route: Route) -> (usize, Message<'static>) {
        let size = match route {
            Route::News => 8,
            _ => self.app.roll(payload::size),
        };
        let (id, body) = self.books().draft(route, size);
        self.app
            .note(format_args!("message {id}: {route:?}, {size} bytes"));
        let message = match route {
            Route::Store => Message::to_queue(STORE, body),
            Route::Work => Message::to("shop", WORK, body),
            Route::Flaky => Message::to("flaky", STORE, body),
            Route::Nowhere => Message::to("shop", "nowhere", body),
            Route::NowhereUnchecked => Message::to("shop", "nowhere", body).allow_unroutable(),
            Route::MissingExchange => Message::to("missing", STORE, body),
            Route::WrongUser => Message::to_queue(STORE, body)
                .edit_properties(|it| *it = std::mem::take(it).user_id("nobody")),
            Route::LongKey => Message::to_queue("k".repeat(256), body),
            Route::News => Message::to("news", "", body).allow_unroutable(),
        };
        (id, message)
    }

    fn conclude(&self, id: usize, outcome: Result<Confirmed, PublishError>) {
        if !self.app.is_honest() {
            return;
        }
        match outcome {
            Ok(confirmed) => {
                self.app.note(format_args!("message {id}: {confirmed:?}"));
                self.app.reach(match confirmed.may_be_duplicate {
                    true => "a publish is confirmed after a resend",
                    false => "a publish is confirmed",
                });
                self.books().confirm(id, confirmed);
            }
            Err(error) => {
                self.app.note(format_args!("message {id}: {error}"));
                self.app.reach(match error.reason() {
                    Reason::Invalid(_) => "a publish is invalid",
                    Reason::Unroutable => "a publish is unroutable",
                    Reason::Nacked => "a publish is nacked",
                    Reason::Refused(_) => "a publish is refused",
                    Reason::NotSent(_) => "a publish is not sent",
                    _ => "a publish has an unknown fate",
                });
                assert_eq!(self.books().fail(&error), id, "the wrong message");
            }
        }
    }
}
