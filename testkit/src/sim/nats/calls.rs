//! What a NATS application does, and what it may conclude from each result.

use std::cell::{RefCell, RefMut};
use std::rc::Rc;
use std::time::Duration;

use exuvia_nats_proto::{
    Client, Config, Error, Headers, Message, Received, Request, RequestMany, Source, Subscribe, ops,
};

use super::books::{Books, Fate, Reader, total};
use crate::sim::app::{App, Guard};
use crate::sim::payload;

pub(super) const SUBJECTS: &[&str] = &["a.1", "a.2", "b.1", "a.1", "b.1", "denied", "secret"];
const FILTERS: &[&str] = &["a.*", "a.1", "b.>", "service", "service", "secret"];

#[derive(Clone)]
pub(super) struct User {
    pub(super) app: App<Client>,
    pub(super) books: Rc<RefCell<Books>>,
    pub(super) config: Rc<Config>,
}

impl User {
    pub(super) async fn publish(self) {
        let (subject, count) = self.app.roll(|dice| {
            let subject = if dice.one_in(20) {
                "a b\r\nPING"
            } else {
                dice.pick(SUBJECTS)
            };
            (subject, dice.pick(&[1, 1, 2, 6]))
        });
        for _ in 0..count {
            self.send(subject.as_bytes(), None).await;
        }
    }

    pub(super) async fn flush(self) {
        let accepted = self.books().accepted.len();
        let result = (self.app.call(self.config.flush_timeout, ops::Flush::new())).await;
        self.app.note(format_args!("flush: {result:?}"));
        self.account(accepted, &result);
    }

    pub(super) async fn measure(self) {
        let result = (self.app.call(self.config.flush_timeout, ops::Rtt::new())).await;
        self.app.note(format_args!("round trip: {result:?}"));
    }

    pub(super) async fn close(self) {
        self.books().closing = true;
        let result = self.app.call(self.config.close_timeout, ops::Close).await;
        self.app.note(format_args!("close: {result:?}"));
        let accepted = self.books().accepted.len();
        self.account(accepted, &result);
    }

    pub(super) async fn drain(self) {
        self.books().closing = true;
        // A close may be under way already.
        let limit = self.config.drain_timeout.max(self.config.close_timeout);
        let result = self.app.call(limit, ops::Drain).await;
        self.app.reach("the client is drained");
        let accepted = self.books().accepted.len();
        self.account(accepted, &result);
    }

    pub(super) async fn request(self) {
        let (id, subject, body, limit) = self.draft_request();
        let request = Request::new(subject, body).timeout(limit);
        let result = self.app.call(limit, request).await;
        self.check_reply(id, result);
    }

    pub(super) async fn request_many(self) {
        let (id, subject, body, limit) = self.draft_request();
        let request = RequestMany::new(subject, body)
            .timeout(limit)
            .max_replies(2);
        let request = request.stall(self.app.roll(|dice| dice.millis(&[100, 5000])));
        let mut replies = match self.app.call(limit, request).await {
            Ok(replies) => Guard::new(&self.app, replies, Source::close),
            Err(error) => return self.check_reply(id, Err(error)),
        };
        while let Some(reply) = self.app.next(limit, &mut *replies).await {
            self.check_reply(id, reply);
            self.app.dawdle(3).await;
        }
    }

    pub(super) async fn subscribe(self) {
        let (filter, grouped, max) = self.app.roll(|dice| {
            let max = dice.one_in(5).then(|| dice.below(5) as u64);
            (dice.pick(FILTERS), dice.one_in(5), max)
        });
        let mut to = Subscribe::new(filter);
        to = if grouped { to.queue("group") } else { to };
        to = max.map_or(to, |max| to.max_messages(max));
        let Ok(subscription) = self.app.call(Duration::ZERO, to).await else {
            return;
        };
        let mut subscription = Guard::new(&self.app, subscription, Source::close);
        let reading = Reading::start(&self, filter, grouped);
        reading.edit(|reader| reader.lasting = max.is_none() && filter != "secret");
        loop {
            self.app.dawdle(4).await;
            if self.app.feels_like(12) {
                reading.edit(|reader| reader.lasting = false);
                let (how, count) = self.app.roll(|dice| (dice.below(3), dice.below(6) as u64));
                self.app.update(|client| match how {
                    0 => client.unsubscribe(&subscription),
                    1 => client.unsubscribe_after(&subscription, count),
                    _ => client.drain_subscription(&subscription),
                });
            }
            let Some(item) = self.app.next(Duration::MAX, &mut *subscription).await else {
                break;
            };
            let items = self.take(reading.index, item).await;
            assert!(
                max.is_none_or(|max| items <= max),
                "more than {max:?} items"
            );
        }
        let lasting = self.books().readers[reading.index].lasting;
        let excused = !lasting || self.books().closing || !self.app.is_honest();
        assert!(excused, "a subscription ended by itself");
        reading.edit(|reader| reader.open = false);
    }

    /// Returns how many messages the subscription has accounted for.
    async fn take(&self, reader: usize, item: Result<Received, Error>) -> u64 {
        let count = match &item {
            Ok(_) | Err(Error::TooLarge { .. }) => 1,
            Err(Error::Dropped(count)) => *count,
            Err(_) => 0,
        };
        self.books().readers[reader].items += count;
        match item {
            Ok(message) if self.app.is_honest() => {
                self.app.reach("a message is received");
                let id = self.books().receive(reader, &message);
                if let Some(reply) = message.reply() {
                    self.send(reply, Some(id)).await;
                }
            }
            Ok(message) => drop(message.headers()),
            Err(Error::Dropped(_) | Error::TooLarge { .. }) => {
                self.app.reach("messages are dropped");
                self.books().drops += count;
            }
            Err(error) => {
                self.app.note(format_args!("subscription: {error}"));
                self.books().readers[reader].lasting &= matches!(error, Error::Refused(_));
            }
        }
        self.books().readers[reader].items
    }

    async fn send(&self, subject: &[u8], answers: Option<usize>) {
        let (size, with_headers) = self.app.roll(|dice| (payload::size(dice), dice.one_in(6)));
        let (id, body) = self.books().draft(subject, size);
        self.books().messages[id].answers = answers;
        let mut headers = Headers::new();
        if with_headers {
            headers.append("Name", "value").expect("a valid header");
        }
        let message = Message::new(subject, body).headers(&headers);
        let result = if self.app.feels_like(4) {
            self.app.update(|client| client.publish_message(&message))
        } else {
            let publish = ops::Publish::new(message);
            self.app.call(self.config.room_timeout, publish).await
        };
        self.app.note(format_args!("publish {id}: {result:?}"));
        match result {
            Ok(()) => {
                self.app.reach("a publish is accepted");
                self.books().accept(id);
            }
            Err(Error::OutboxFull { .. }) => self.app.reach("the outbox is full"),
            Err(_) => self.app.reach("a publish is refused"),
        }
    }

    fn draft_request(&self) -> (usize, &'static str, Vec<u8>, Duration) {
        let (subject, size, limit) = self.app.roll(|dice| {
            let subject = dice.pick(&["service", "service", "service", "a.1", "denied"]);
            (
                subject,
                payload::size(dice),
                dice.millis(&[10_000, 1000, 50]),
            )
        });
        let mut books = self.books();
        let (id, body) = books.draft(subject.as_bytes(), size);
        books.messages[id].fate = Fate::Requested;
        books.drops_unheard = true;
        (id, subject, body, limit)
    }

    fn check_reply(&self, request: usize, reply: Result<Received, Error>) {
        let error = reply.as_ref().err();
        self.app.note(format_args!("request {request}: {error:?}"));
        match reply {
            _ if !self.app.is_honest() => {}
            Ok(reply) => {
                self.app.reach("a request is answered");
                let books = self.books();
                let id = books.identify(reply.subject_bytes(), reply.body());
                assert_eq!(books.messages[id].answers, Some(request), "the wrong reply");
            }
            Err(Error::Refused(_)) => {
                let subject = &self.books().messages[request].subject;
                assert_eq!(subject, b"denied", "an innocent request was refused");
            }
            Err(
                Error::RequestTimeout { sent: false, .. }
                | Error::NotConnected { .. }
                | Error::Invalid(_),
            ) => {
                self.app.reach("a request is never sent");
                self.books().withhold(request);
            }
            Err(_) => {}
        }
    }

    /// Checks a result that vouches for the first `accepted` publishes.
    fn account(&self, accepted: usize, result: &Result<(), Error>) {
        let mut books = self.books();
        match result {
            Err(Error::Lost { losses, .. }) => {
                self.app.reach("a flush reports losses");
                books.reported += total(*losses);
            }
            Ok(()) if self.app.is_honest() => {
                let (missing, reported) = (books.missing(accepted), books.reported);
                assert!(missing <= reported, "{missing} lost, {reported} reported");
            }
            _ => {}
        }
    }

    fn books(&self) -> RefMut<'_, Books> {
        self.books.borrow_mut()
    }
}

/// A reader's entry in the books, which notes it if the task is dropped.
struct Reading<'a> {
    user: &'a User,
    index: usize,
}

impl<'a> Reading<'a> {
    fn start(user: &'a User, filter: &'static str, grouped: bool) -> Self {
        let readers = &mut user.books().readers;
        readers.push(Reader {
            filter,
            grouped,
            open: true,
            ..Reader::default()
        });
        let index = readers.len() - 1;
        Self { user, index }
    }

    fn edit(&self, edit: impl FnOnce(&mut Reader)) {
        edit(&mut self.user.books().readers[self.index]);
    }
}

impl Drop for Reading<'_> {
    fn drop(&mut self) {
        let books = &mut *self.user.books();
        let reader = &mut books.readers[self.index];
        books.drops_unheard |= reader.open;
        (reader.open, reader.lasting) = (false, false);
    }
}
