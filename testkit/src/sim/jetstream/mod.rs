//! The JetStream runs: settings, the stream's faults, and the checks on the client as a whole.

mod calls;
mod consumer;
mod server;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use calls::{Books, Kind, LARGEST, SHORTEST_PULL, User};
use exuvia_nats_proto::jetstream::{Context, Notice, Publisher, PublisherOptions};
use exuvia_nats_proto::{Client, Config, Event, Lifecycle};
use server::{DURABLE, Server};

use super::Dice;
use super::app::App;
use super::world::{PATIENCE, Scenario, World, reconnect_policy};
use crate::Double;
use crate::network::Network;

pub(super) struct JetStream {
    books: Rc<RefCell<Books>>,
    publisher: Publisher,
    with_ids: bool,
    calls: Vec<Call>,
}

#[derive(Clone, Copy, Debug)]
enum Call {
    Publish,
    Read(Kind),
    Flush,
    Reconnect,
    End,
}

const CALLS: &[(Call, usize)] = &[
    (Call::Publish, 12),
    (Call::Read(Kind::Pull), 2),
    (Call::Read(Kind::Fetch), 2),
    (Call::Read(Kind::Ordered), 2),
    (Call::Flush, 1),
    (Call::Reconnect, 1),
    (Call::End, 1),
];

impl Scenario for JetStream {
    type Client = Client;
    type Broker = Server;

    const FORGERIES: &[&[u8]] = &[
        b"MSG s.n 4 $JS.ACK.S.C.1.9.9.0.0 5\r\nstray\r\n",
        b"MSG s.n 6 $JS.ACK.S.C.1.18446744073709551615.1.0.0 0\r\n\r\n",
        b"MSG s.n 4 $JS.ACK.short 0\r\n\r\n",
        b"MSG s.n 2 2\r\n{}\r\n",
        b"HMSG s.n 5 16 16\r\nNATS/1.0 409\r\n\r\n\r\n",
        b"MSG s.n 4 1000000000\r\n",
        b"PONG\r\n",
        b"INFO {\"max_payload\":20,\"ldm\":true,\"connect_urls\":[\"other.invalid:1\"]}\r\n",
        b"-ERR 'Permissions Violation for Publish to \"s.n\"'\r\n",
        b"-ERR 'Permissions Violation for Publish to \"$JS.API.CONSUMER.MSG.NEXT.S.C\"'\r\n",
        b"-ERR 'Permissions Violation for Subscription to \"a\" (sid \"2\")'\r\n",
        b"-ERR 'maximum subscriptions exceeded'\r\n",
    ];

    fn set_up(dice: &mut Dice) -> (Self, Client, Server) {
        let mut config: Config = "nats://one.invalid".parse().expect("a valid URL");
        config.reconnect = reconnect_policy(dice);
        config.close_timeout = dice.millis(&[10_000, 300]);
        let mut options = PublisherOptions::default();
        options.generate_ids = dice.one_in(2);
        options.limits.gate = dice.millis(&[10_000, 10_000, 500, 0]);
        options.limits.confirm_timeout = dice.millis(&[60_000, 5000]);
        options.limits.max_count = dice.pick(&[10_000, 10_000, 3]);
        let (mut client, mut server) = (Client::new(config, dice.below(256) as u64), Server::new());
        server.post.terse = dice.one_in(2);
        let scenario = Self {
            books: Rc::default(),
            publisher: Context::new().publisher(&mut client, options),
            with_ids: options.generate_ids,
            calls: dice.menu(CALLS),
        };
        (scenario, client, server)
    }

    fn act(&mut self, app: &App<Client>) {
        let (user, call) = (self.user(app), app.roll(|dice| dice.pick(&self.calls)));
        app.note(format_args!("{call:?}"));
        match call {
            Call::Publish => app.spawn("a publish", user.publish()),
            Call::Read(_) if self.books.borrow().open().count() >= 4 => {}
            Call::Read(Kind::Ordered) => app.spawn("an ordered consumer", user.follow()),
            Call::Read(kind) => app.spawn("a pull consumer", user.consume(kind)),
            Call::Flush => app.spawn("a flush", user.flush()),
            Call::Reconnect => app.update(Lifecycle::reconnect),
            Call::End if app.feels_like(4) => self.close(app),
            Call::End => {}
        }
    }

    fn provoke(&mut self, app: &App<Client>, network: &mut Network<Server>) {
        let (kind, span) = app.roll(|dice| (dice.below(12), dice.millis(&[0, 800, 4000])));
        app.note(format_args!("server fault {kind} for {span:?}"));
        let (server, now) = (&mut network.broker, network.now);
        match kind {
            4 | 5 => server.post.losses += 1,
            6 => server.lose_leader(now, span, None),
            7 => server.lose_leader(now, span, Some("409 Leadership Change")),
            8 => server.lose_leader(now, Duration::ZERO, Some("409 Exceeded MaxWaiting")),
            9 => server.delete_ephemerals(None),
            10 => server.delete_ephemerals(Some("409 Consumer Deleted")),
            11 => server.lag = 2,
            _ => (0..=kind * 2).for_each(|_| self.publish_elsewhere(app, server)),
        }
        server.handle_timeout(now);
    }

    fn observe(&mut self, app: &App<Client>, event: Event) {
        if let Event::JetStream(Notice::ConsumerStalled { .. }) = event {
            app.reach("a consumer stalls");
        }
    }

    fn check(&mut self, app: &App<Client>, _: &mut Server) {
        // A pull that was given up on may deliver alongside the next.
        let books = self.books.borrow();
        let limit: usize = books
            .open()
            .map(|it| 2 * it.max_bytes.max(2 * LARGEST))
            .sum();
        let held = app.stage().client.stats().buffered_in;
        assert!(
            !app.is_honest() || held <= limit as u64,
            "{held} bytes are held"
        );
    }

    fn recover(world: &mut World<Self>) {
        let is_up = |world: &World<Self>| world.app.stage().client.is_connected();
        let is_over =
            |world: &World<Self>| world.has_ended() || world.scenario.books.borrow().closing;
        world.network.broker.post.losses = 0;
        world.expect("the client recovers", PATIENCE, |world| {
            is_over(world) || (is_up(world) && world.is_idle() && has_read_all(world))
        });
        world.idle(Duration::from_secs(6));

        // The leader dies without a word, and its successor has news.
        let (now, election) = (
            world.network.now,
            world.app.roll(|dice| dice.millis(&[3000, 100, 1700])),
        );
        world.network.broker.lose_leader(now, election, None);
        world
            .scenario
            .publish_elsewhere(&world.app, &mut world.network.broker);
        world.expect(
            "the consumers resume",
            election + Duration::from_secs(2),
            |world| is_over(world) || has_read_all(world),
        );

        let (pulls, span) = (world.network.broker.pulls, Duration::from_secs(4));
        world.idle(span);
        if is_over(world) {
            return;
        }
        let open = |world: &World<Self>, kind| {
            world
                .scenario
                .books
                .borrow()
                .open()
                .filter(|it| it.kind == kind)
                .count()
        };
        let readers = open(world, Kind::Pull) + open(world, Kind::Ordered);
        let most = readers * (span.div_duration_f32(SHORTEST_PULL) as usize + 3);
        assert!(
            world.network.broker.pulls - pulls <= most,
            "idle consumers spin"
        );
        world.expect("old consumers are gone", consumer::INACTIVE, |world| {
            world.network.broker.consumers.len() == 1 + open(world, Kind::Ordered)
        });
        world.app.reach("recovery is complete");
    }

    fn close(&mut self, app: &App<Client>) {
        app.spawn("a close", self.user(app).end());
    }

    fn audit(&mut self, app: &App<Client>, server: &Server) {
        let number = |body: &Vec<u8>| str::from_utf8(body).ok()?.trim().parse().ok();
        let stream: Vec<Option<usize>> = server.stream.iter().map(number).collect();
        let books = self.books.borrow();
        for (number, outcome) in books
            .outcomes
            .iter()
            .enumerate()
            .filter(|_| app.is_honest())
        {
            let copies = stream.iter().filter(|it| **it == Some(number)).count();
            let is_true = match outcome {
                Some(Ok(it)) => {
                    stream[it.sequence as usize - 1] == Some(number)
                        && (copies == 1 || it.may_be_duplicate)
                }
                Some(Err(error)) => copies == 0 || error.may_be_stored(),
                None => true,
            };
            assert!(
                is_true && (copies < 2 || !self.with_ids),
                "{copies} of {number}: {outcome:?}"
            );
        }
    }
}

impl JetStream {
    fn user(&self, app: &App<Client>) -> User {
        User {
            app: app.clone(),
            books: Rc::clone(&self.books),
            publisher: self.publisher,
        }
    }

    fn publish_elsewhere(&self, app: &App<Client>, server: &mut Server) {
        let (_, body) = app.roll(|dice| self.books.borrow_mut().draft(dice));
        server.stream.push(body);
    }
}

/// Whether each lasting reader is at the end of the stream, with everything acked.
fn has_read_all(world: &World<JetStream>) -> bool {
    let server = &world.network.broker;
    let (durable, last) = (&server.consumers[DURABLE], server.stream.len());
    (world.scenario.books.borrow().open()).all(|reader| match reader.kind {
        Kind::Pull => durable.position == last && durable.unacked.is_empty(),
        Kind::Ordered => reader
            .position
            .is_none_or(|position| position == last as u64),
        Kind::Fetch => false,
    })
}
