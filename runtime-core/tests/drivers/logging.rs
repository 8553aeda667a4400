//! Events as a `tracing` subscriber sees them.

use std::fmt::Debug;
use std::sync::{Arc, Mutex, Once, mpsc};

use exuvia_runtime::link::{Lifecycle, Machine};
use exuvia_runtime::nats::{Connecting, proto};
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

use crate::hosts::on_each_host;
use crate::nats::Peer;
use crate::on_mio::Loop;
use crate::server::{bounded, serve};

type Hook = Arc<dyn Fn(Level) + Send + Sync>;

static HOOKS: Mutex<Vec<(String, Hook)>> = Mutex::new(Vec::new());

/// Runs `hook` inside the subscriber for each line that starts with `start`.
fn on_line(start: String, hook: impl Fn(Level) + Send + Sync + 'static) {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| tracing::subscriber::set_global_default(Hooks).unwrap());
    HOOKS.lock().unwrap().push((start, Arc::new(hook)));
}

struct Hooks;

impl Subscriber for Hooks {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target() == "exuvia"
    }

    fn event(&self, event: &Event<'_>) {
        let mut line = String::new();
        event.record(&mut |_: &Field, value: &dyn Debug| line = format!("{value:?}"));
        let hooks = HOOKS.lock().unwrap().clone();
        for (_, hook) in hooks.iter().filter(|(start, _)| line.starts_with(start)) {
            hook(*event.metadata().level());
        }
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

#[test]
fn a_log_subscriber_can_publish_on_the_client_that_logs() {
    on_each_host(|launch| {
        let (address, server) = serve(|accept| {
            let _old = Peer::greet(accept());
            Peer::greet(accept()).line("PUB")
        });
        let start = format!("reconnected to {address} ");
        let client = Connecting::new(launch(address.into())).wait().unwrap();
        let shared = Arc::new(client);
        let weak = Arc::downgrade(&shared);
        on_line(start, move |level| {
            if let Some(client) = weak.upgrade() {
                let message = proto::Message::new("log", level.as_str());
                client.try_publish(&message).unwrap();
            }
        });
        shared.reconnect();
        assert_eq!(server.join().unwrap(), "PUB log 4");
    });
}

#[test]
fn an_attached_client_logs_each_event_once_and_leaves_it_for_poll_event() {
    bounded(|| {
        let (address, _server) = serve(|accept| drop(Peer::greet(accept())));
        let (sender, levels) = mpsc::channel();
        for start in ["connected to", "disconnected from"] {
            let sender = sender.clone();
            on_line(format!("{start} {address}"), move |level| {
                let _ = sender.send(level);
            });
        }
        let mut main = Loop::<proto::Client>::new(&[&address]);
        let first = main.until(0, |client| client.poll_event());
        assert!(matches!(first, proto::Event::Connected { .. }));
        let second = main.until(0, |client| client.poll_event());
        assert!(matches!(second, proto::Event::Disconnected { .. }));
        main.clients[0].abort();
        main.until(0, |client| client.has_ended().then_some(()));
        let levels: Vec<_> = levels.try_iter().collect();
        assert_eq!(levels, [Level::INFO, Level::WARN]);
    });
}
