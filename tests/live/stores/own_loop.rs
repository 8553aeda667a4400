//! Both stores as plain values, on the application's own `Poll`.

use std::sync::Arc;

use exuvia_mio::link::{Operation, Source, Step};
use exuvia_mio::mio::{Events, Poll, Token, Waker};
use exuvia_mio::nats::jetstream::Context;
use exuvia_mio::nats::kv::Change;
use exuvia_mio::nats::proto::Client;

use super::*;

struct Loop(Poll, nats::Attached);

impl Loop {
    fn until<T>(&mut self, mut step: impl FnMut(&mut Client) -> Step<T>) -> T {
        let mut events = Events::with_capacity(8);
        loop {
            if let Step::Done(value) = step(&mut self.1) {
                return value;
            }
            let timeout = self.1.before_poll(self.0.registry());
            self.0.poll(&mut events, timeout).unwrap();
            self.1.after_poll(&events);
        }
    }

    fn run<T>(&mut self, mut operation: impl Operation<Client, Output = Result<T, Error>>) -> T {
        self.until(|client| operation.advance(client)).unwrap()
    }
}

#[test]
fn both_stores_run_with_no_handle_thread_or_lock() {
    let (server, poll, context) = (server(), Poll::new().unwrap(), Context::new());
    let waker = Arc::new(Waker::new(poll.registry(), Token(0)).unwrap());
    let mut own = Loop(
        poll,
        nats::Attached::new(server.url(), Token(1), &waker).unwrap(),
    );

    let kv = own.run(context.create_key_value(&nats::kv::Config::new("B")));
    assert_eq!(own.run(kv.apply(Change::put("k", "v"))), 1);
    let entry = own.run(kv.get("k")).unwrap();
    let mut watch = own.run(kv.watch(">"));
    assert_eq!(
        own.until(|it| watch.next(it)),
        Some(Ok(Watched::Change(entry)))
    );

    let store = own.run(context.create_object_store(&nats::object::Config::new("B")));
    let (mut upload, content) = (store.upload("a"), content(300_000));
    let mut rest = &content[..];
    while !rest.is_empty() {
        own.until(|it| upload.make_room(it)).unwrap();
        rest = &rest[upload.accept(rest)..];
    }
    own.run(upload);
    let mut download = own.run(store.download("a"));
    let chunks = std::iter::from_fn(|| own.until(|it| download.next(it)));
    assert!(chunks.flat_map(Result::unwrap).eq(content));
}
