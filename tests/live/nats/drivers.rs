//! A NATS client on whichever of the three drivers.

use exuvia_mio::link::Source;
use exuvia_mio::nats::{Error, Options, Received, proto};

pub(crate) use crate::drivers::{Driver, RUNTIME, on_each_driver};

pub(crate) type Driven = crate::drivers::Driven<proto::Client>;

/// Every driver connects with `options` and gets its own message back.
pub(crate) fn assert_works(options: impl Into<Options>) {
    let options = options.into();
    on_each_driver(|driver| driver.connect(options.clone()).unwrap().round_trip());
}

/// Every driver fails to connect with `options`, and says `words`. Returns all that they show.
pub(crate) fn assert_fails(options: impl Into<Options>, words: &str) -> String {
    let options = options.into();
    let message = |driver: Driver| {
        let error = driver.connect(options.clone()).err().expect("a failure");
        assert!(error.to_string().contains(words), "{driver:?}: {error}");
        format!("{error} {error:?}")
    };
    [Driver::Tokio, Driver::MioThread, Driver::OwnPoll]
        .map(message)
        .concat()
}

impl Driver {
    pub(crate) fn connect(self, options: impl Into<Options>) -> Result<Driven, Error> {
        self.start(options.into())
    }
}

impl Driven {
    #[track_caller]
    pub(crate) fn flush(&mut self) -> Result<(), Error> {
        self.run(proto::ops::Flush::new())
    }

    /// Returns once the server has the subscription.
    #[track_caller]
    pub(crate) fn subscribe(&mut self, subject: &str) -> proto::Subscription {
        let subscription = self.with(|client| client.subscribe(subject)).unwrap();
        self.flush().unwrap();
        subscription
    }

    #[track_caller]
    pub(crate) fn next(&mut self, from: &mut proto::Subscription) -> Result<Received, Error> {
        let item = self.until(|client| from.next(client).done());
        item.expect("the subscription has ended")
    }

    /// Waits until the client has made `count` connections after its first.
    #[track_caller]
    pub(crate) fn await_reconnects(&mut self, count: u64) {
        let is_back = |it: &proto::Client| it.is_connected() && it.stats().reconnects >= count;
        self.until(|client| is_back(client).then_some(()));
    }

    /// Sends itself a message that spans many TLS records and reads.
    #[track_caller]
    pub(crate) fn round_trip(&mut self) {
        let body: Vec<u8> = (0..200_000_u32).map(|at| (at % 251) as u8).collect();
        let subject = self.with(proto::Client::new_inbox);
        let mut messages = self.subscribe(&subject);
        self.with(|client| client.publish(&subject, &body)).unwrap();
        assert!(self.next(&mut messages).unwrap().body() == body);
        self.with(|client| messages.close(client));
        self.flush().unwrap();
    }
}
