//! The NATS runs: settings, the server's faults, and the checks on the client as a whole.

mod books;
mod calls;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use books::{Books, total};
use calls::{SUBJECTS, User};
use exuvia_nats_proto::codec::Pub;
use exuvia_nats_proto::{Client, Config, Event, Lifecycle, Overflow, ServerError};

use super::app::App;
use super::world::{PATIENCE, SLACK, Scenario, World, reconnect_policy};
use super::{Dice, payload};
use crate::Double;
use crate::nats::Broker;
use crate::network::Network;

pub(super) struct Nats {
    books: Rc<RefCell<Books>>,
    config: Rc<Config>,
    calls: Vec<Call>,
}

#[derive(Clone, Copy, Debug)]
enum Call {
    Publish,
    Subscribe,
    Request,
    RequestMany,
    Flush,
    Measure,
    Reconnect,
    End,
}

const CALLS: &[(Call, usize)] = &[
    (Call::Publish, 10),
    (Call::Subscribe, 5),
    (Call::Request, 4),
    (Call::RequestMany, 2),
    (Call::Flush, 4),
    (Call::Measure, 1),
    (Call::Reconnect, 1),
    (Call::End, 1),
];

impl Scenario for Nats {
    type Client = Client;
    type Broker = Broker;

    const FORGERIES: &[&[u8]] = &[
        b"MSG a.1 1 5\r\nstray\r\n",
        b"HMSG a.1 2 reply 4 9\r\njunkstray\r\n",
        b"HMSG _INBOX.x.1 0 16 16\r\nNATS/1.0 503\r\n\r\n\r\n",
        b"MSG a.1 1 1000000000\r\n",
        b"PONG\r\n",
        b"PING\r\n",
        b"+OK\r\n",
        b"INFO {\"max_payload\":1,\"ldm\":true,\"connect_urls\":[\"other.invalid:1\"]}\r\n",
        b"INFO {\"tls_required\":true}\r\n",
        b"-ERR 'Authorization Violation'\r\n",
        b"-ERR 'Permissions Violation for Publish to \"a.1\"'\r\n",
        b"-ERR 'Permissions Violation for Subscription to \"a.1\" (sid \"0\")'\r\n",
        b"-ERR 'maximum subscriptions exceeded'\r\n",
    ];

    fn set_up(dice: &mut Dice) -> (Self, Client, Broker) {
        let urls = dice.pick(&[
            "nats://one.invalid",
            "nats://one.invalid,nats://two.invalid",
        ]);
        let mut config: Config = urls.parse().expect("valid URLs");
        config.reconnect = reconnect_policy(dice);
        config.gate = dice.millis(&[10_000, 10_000, 500, 0]);
        config.outbox_bytes = dice.pick(&[16 << 20, 16 << 20, 100]);
        config.outbox_count = dice.pick(&[500_000, 500_000, 3]);
        config.subscription_bytes = dice.pick(&[64 << 20, 1000, 1]);
        config.inbound.max_message = dice.pick(&[128 << 20, 128 << 20, 300]);
        config.room_timeout = dice.millis(&[30_000, 400]);
        config.flush_timeout = dice.millis(&[30_000, 700]);
        config.drain_timeout = dice.millis(&[30_000, 2000]);
        config.close_timeout = dice.millis(&[10_000, 300]);
        config.keep_alive.dead_after = dice.millis(&[14_000, 14_000, 4000]);
        if dice.one_in(6) {
            config.overflow = Overflow::PauseReads;
        }
        let mut broker = Broker::new();
        broker.deny_publish("denied");
        broker.deny_subscribe("secret");
        let client = Client::new(config.clone(), dice.below(256) as u64);
        let scenario = Self {
            books: Rc::default(),
            config: Rc::new(config),
            calls: dice.menu(CALLS),
        };
        (scenario, client, broker)
    }

    fn act(&mut self, app: &App<Client>) {
        let (user, call) = (self.user(app), app.roll(|dice| dice.pick(&self.calls)));
        app.note(format_args!("{call:?}"));
        match call {
            Call::Publish => app.spawn("a publish", user.publish()),
            Call::Subscribe => app.spawn("a subscriber", user.subscribe()),
            Call::Request => app.spawn("a request", user.request()),
            Call::RequestMany => app.spawn("a request for many", user.request_many()),
            Call::Flush => app.spawn("a flush", user.flush()),
            Call::Measure => app.spawn("a round trip", user.measure()),
            Call::Reconnect => app.update(Lifecycle::reconnect),
            Call::End if app.feels_like(4) => self.close(app),
            Call::End => {}
        }
    }

    fn provoke(&mut self, app: &App<Client>, network: &mut Network<Broker>) {
        let kind = app.roll(|dice| dice.below(16));
        app.note(format_args!("server fault {kind}"));
        let broker = &mut network.broker;
        match (kind, broker.connections().pop()) {
            (10, Some(peer)) => broker.ping(peer),
            (11, Some(peer)) => broker.send_error(peer, &ServerError::StaleConnection),
            (12, _) => broker.close_all(),
            (13, _) => broker.enter_lame_duck(),
            (14, _) => {
                network.restart();
                let limit = app.roll(|dice| dice.pick(&[1 << 20, 100]));
                network.broker.set_max_payload(limit);
            }
            _ => {
                for _ in 0..app.roll(|dice| dice.pick(&[1, 2, 8])) {
                    let (subject, size) = app.roll(|it| (it.pick(SUBJECTS), payload::size(it)));
                    self.publish_elsewhere(broker, subject, size);
                }
            }
        }
    }

    fn observe(&mut self, app: &App<Client>, event: Event) {
        let mut books = self.books.borrow_mut();
        match event {
            Event::Disconnected { in_doubt, .. } if in_doubt > 0 => {
                app.reach("publishes are in doubt");
                books.announced.in_doubt += in_doubt;
            }
            Event::Unsent { count, .. } => {
                app.reach("publishes are dropped unsent");
                books.announced.unsent += count;
            }
            Event::Connected {
                reconnects: 1.., ..
            } => app.reach("the client reconnects"),
            _ => {}
        }
    }

    fn check(&mut self, app: &App<Client>, broker: &mut Broker) {
        let (tally, stats) = {
            let client = &app.stage().client;
            (client.tally(), client.stats())
        };
        let mut books = self.books.borrow_mut();
        let placed = tally.queued + tally.unconfirmed + tally.received + total(tally.losses);
        assert_eq!(placed, tally.accepted, "{tally:?}");
        assert_eq!(tally.accepted, books.accepted.len() as u64);
        let (held, limit) = (stats.buffered_out, self.config.outbox_bytes as u64);
        assert!(held <= limit + SLACK, "the outbox holds {held} bytes");
        if self.config.overflow == Overflow::DropNewest {
            let each = self.config.subscription_bytes as u64 + SLACK;
            let mailboxes = (books.readers.len() + usize::from(books.drops_unheard) * 4) as u64;
            assert!(stats.buffered_in <= each * mailboxes, "{stats:?}");
        }
        if app.is_honest() {
            for message in broker.take_published() {
                books.arrive(&message);
            }
            books.check_against_server(tally);
        }
    }

    fn recover(world: &mut World<Self>) {
        // A lame duck takes nobody until it has restarted.
        let peer = world.network.dial().expect("the link has healed");
        if world.network.broker.has_hung_up(peer) {
            world.network.restart();
        }
        world.network.close(peer);
        world.expect("the client recovers", PATIENCE, |world| {
            let books = world.scenario.books.borrow();
            let client = &world.app.stage().client;
            let subscribed = world.network.broker.subscriptions();
            let tally = client.tally();
            let is_settled = client.is_connected() && tally.queued + tally.unconfirmed == 0;
            let subscribed = subscribed.filter(|it| !it.subject.starts_with(b"_INBOX"));
            let readers = books.readers.iter().filter(|reader| reader.open);
            let is_restored = subscribed.count() == readers.count();
            world.has_ended() || (!books.closing && is_settled && is_restored && world.is_idle())
        });
        // A move to another socket that was under way is over after this.
        world.idle(Duration::from_secs(3));
        if world.has_ended() {
            return;
        }
        let items = |world: &World<Self>| {
            let books = world.scenario.books.borrow();
            let readers = books.readers.iter();
            let sure = readers.filter(|reader| reader.lasting && !reader.grouped);
            sure.map(|reader| reader.items).collect::<Vec<_>>()
        };
        let expected: Vec<_> = items(world).iter().map(|count| count + 1).collect();
        for subject in ["a.1", "b.1", "service"] {
            (world.scenario).publish_elsewhere(&mut world.network.broker, subject, 8);
        }
        world.settle();
        assert_eq!(items(world), expected, "a subscription was not restored");
        world.app.reach("recovery is complete");
    }

    fn close(&mut self, app: &App<Client>) {
        match app.roll(|dice| dice.below(3)) {
            0 | 1 => app.spawn("a close", self.user(app).close()),
            _ => app.spawn("a drain", self.user(app).drain()),
        }
    }

    fn audit(&mut self, app: &App<Client>, broker: &Broker) {
        let (books, stage) = (self.books.borrow(), app.stage());
        let (tally, drops) = (stage.client.tally(), stage.client.stats().drops);
        assert_eq!(tally.queued + tally.unconfirmed, 0, "{tally:?}");
        assert_eq!(books.announced.unsent, tally.losses.unsent);
        assert!(books.announced.in_doubt <= tally.losses.in_doubt);
        assert!(broker.connections().is_empty(), "a socket was left open");
        if stage.mode == super::Mode::Honest {
            // An oversize message also counts as dropped if its subscription has just ended.
            let unheard = books.drops_unheard || self.config.inbound.max_message < SLACK as usize;
            let all_told = books.drops == drops || (books.drops < drops && unheard);
            assert!(all_told, "{} of {drops} drops were reported", books.drops);
        }
    }
}

impl Nats {
    fn user(&self, app: &App<Client>) -> User {
        User {
            app: app.clone(),
            books: Rc::clone(&self.books),
            config: Rc::clone(&self.config),
        }
    }

    fn publish_elsewhere(&self, broker: &mut Broker, subject: &str, size: usize) {
        let mut books = self.books.borrow_mut();
        let (id, body) = books.draft(subject.as_bytes(), size);
        books.route(id);
        let message = Pub {
            subject: subject.as_bytes(),
            reply: None,
            headers: None,
            body: &body,
        };
        broker.publish(message).expect("a valid subject");
    }
}
