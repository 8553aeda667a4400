//! The hand driver, with the NATS client and its server.

use std::mem;

pub(crate) use exuvia_nats_proto::ops::*;
pub(crate) use exuvia_nats_proto::*;
pub(crate) use exuvia_testkit::nats::Broker;

pub(crate) use crate::driver::*;

pub(crate) const INFO: &str = "INFO {\"headers\":true}\r\n";

pub(crate) fn config(urls: &str, change: impl FnOnce(&mut Config)) -> Config {
    let mut config = urls.parse().unwrap();
    change(&mut config);
    config
}

pub(crate) type Rig = Driver<Client, Broker>;

impl Rig {
    pub(crate) fn connected() -> Self {
        Self::with(|_| {})
    }

    pub(crate) fn with(change: impl FnOnce(&mut Config)) -> Self {
        let mut rig = Self::new(Net::Broker, config("nats://one", change));
        rig.run();
        assert!(rig.client.is_connected());
        rig.events();
        rig
    }

    /// Has dialled a scripted server, which has said nothing yet.
    pub(crate) fn dialled(config: Config) -> Self {
        let mut rig = Self::new(Net::Script, config);
        rig.run();
        rig
    }

    pub(crate) fn scripted(change: impl FnOnce(&mut Config)) -> Self {
        let mut rig = Self::dialled(config("nats://one", change));
        rig.greet(INFO);
        rig.sent();
        rig.events();
        rig
    }

    pub(crate) fn greet(&mut self, info: &str) {
        self.feed(info);
        assert!(self.sent().starts_with("CONNECT {"));
        self.feed("PONG\r\n");
    }

    /// What the client has written since the last look.
    pub(crate) fn sent(&mut self) -> String {
        self.run();
        String::from_utf8(mem::take(&mut self.sent)).unwrap()
    }

    pub(crate) fn finish_tls(&mut self) {
        let asked = mem::take(&mut self.asked);
        assert!(matches!(asked[..], [Action::StartTls(_)]), "{asked:?}");
        self.client.handle_connected(self.now, self.generation());
        self.turn();
    }

    /// Waits for the next item, as the text of its body.
    pub(crate) fn next<S>(&mut self, source: &mut S) -> Option<Result<String, Error>>
    where
        S: Source<Client, Item = Result<Received, Error>>,
    {
        loop {
            match source.next(&mut self.client) {
                Step::Done(item) => return item.map(|item| item.map(|it| text(&it))),
                Step::Wait(token) => self.wait_for(token),
            }
        }
    }

    /// The messages that are there now.
    pub(crate) fn take(&mut self, subscription: &mut Subscription) -> Vec<Received> {
        self.run();
        let items = std::iter::from_fn(|| subscription.next(&mut self.client).done()?);
        items.map(Result::unwrap).collect()
    }

    pub(crate) fn bodies(&mut self, subscription: &mut Subscription) -> Vec<String> {
        self.take(subscription).iter().map(text).collect()
    }

    pub(crate) fn subscribe<'a>(&mut self, to: impl Into<Subscribe<'a>>) -> Subscription {
        let subscription = self.client.subscribe(to).unwrap();
        self.run();
        subscription
    }

    /// Delivers a message from another client.
    pub(crate) fn inject(&mut self, subject: &str, body: &str) -> usize {
        let message = codec::Pub::new(subject.as_bytes(), body.as_bytes());
        self.broker.publish(message).unwrap()
    }

    /// The bodies that the broker got.
    pub(crate) fn published(&mut self) -> Vec<String> {
        self.run();
        let bodies = self.broker.published().iter().map(|it| it.body.to_vec());
        bodies.map(|it| String::from_utf8(it).unwrap()).collect()
    }
}

pub(crate) fn text(message: &Received) -> String {
    String::from_utf8(message.body().to_vec()).unwrap()
}

/// The counts of an [`Error::Lost`]: in doubt, denied and unsent.
#[track_caller]
pub(crate) fn lost(result: Result<(), Error>) -> (u64, u64, u64) {
    match result {
        Err(Error::Lost { losses, .. }) => (losses.in_doubt, losses.denied, losses.unsent),
        other => panic!("{other:?}"),
    }
}
