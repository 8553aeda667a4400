//! The AMQP runs: settings, the broker's faults, and the checks on the client as a whole.

mod books;
mod calls;
mod consuming;
mod publishing;

use std::cell::{RefCell, RefMut};
use std::rc::Rc;
use std::time::Duration;

use books::{Books, Fate, MAX_BODY, Route, SPARE, STORE, WORK};
use exuvia_amqp_proto::codec::method::{
    BasicAck, BasicCancel, BasicConsume, BasicGet, BasicQos, BasicRecover, ChannelClose,
    ChannelOpen, ConfirmSelect, ExchangeDeclare, QueueBind, QueueDeclare,
};
use exuvia_amqp_proto::{Client, Config, Error, Event, Lifecycle};

use super::app::App;
use super::world::{PATIENCE, SLACK, Scenario, World, reconnect_policy};
use super::{Dice, payload};
use crate::amqp::{Broker, ConfirmOrder, ExchangeKind, Message, QueueKind, Release};
use crate::network::Network;

/// The channels that the client keeps for calls: topology, replay and get.
const LANES: usize = 3;

pub(super) struct Amqp {
    books: Rc<RefCell<Books>>,
    config: Rc<Config>,
    calls: Vec<Call>,
    faults: Vec<Fault>,
    routes: Vec<Route>,
    work: QueueKind,
    private_queues: usize,
}

#[derive(Clone)]
struct User {
    app: App<Client>,
    books: Rc<RefCell<Books>>,
    config: Rc<Config>,
}

#[derive(Clone, Copy, Debug)]
enum Call {
    Enqueue,
    Publish,
    Flush,
    ReplacePublisher,
    Consume,
    ConsumePrivate,
    Get,
    Other,
    Reconnect,
    End,
}

const CALLS: &[(Call, usize)] = &[
    (Call::Enqueue, 8),
    (Call::Publish, 4),
    (Call::Flush, 2),
    (Call::ReplacePublisher, 1),
    (Call::Consume, 3),
    (Call::ConsumePrivate, 2),
    (Call::Get, 2),
    (Call::Other, 4),
    (Call::Reconnect, 1),
    (Call::End, 1),
];

#[derive(Clone, Copy, Debug)]
enum Fault {
    Put,
    Mend,
    Block,
    HoldConfirms,
    Nack,
    CloseChannel,
    CloseConnections,
    DeleteQueue,
    DeleteExchange,
    LeaveUnanswered,
}

const FAULTS: &[(Fault, usize)] = &[
    (Fault::Put, 4),
    (Fault::Mend, 4),
    (Fault::Block, 1),
    (Fault::HoldConfirms, 1),
    (Fault::Nack, 1),
    (Fault::CloseChannel, 3),
    (Fault::CloseConnections, 1),
    (Fault::DeleteQueue, 1),
    (Fault::DeleteExchange, 1),
    (Fault::LeaveUnanswered, 2),
];

const STALLS: &[(u16, u16)] = &[
    ChannelOpen::IDS,
    ChannelClose::IDS,
    ConfirmSelect::IDS,
    ExchangeDeclare::IDS,
    QueueDeclare::IDS,
    QueueBind::IDS,
    BasicQos::IDS,
    BasicConsume::IDS,
    BasicCancel::IDS,
    BasicRecover::IDS,
    BasicGet::IDS,
];

impl Scenario for Amqp {
    type Client = Client;
    type Broker = Broker;

    const FORGERIES: &[&[u8]] = &[
        b"\x08\0\0\0\0\0\0\xce",
        // basic.ack and basic.nack of everything, and basic.ack of one.
        b"\x01\0\x01\0\0\0\x0d\0\x3c\0\x50\0\0\0\0\0\0\0\0\x01\xce",
        b"\x01\0\x01\0\0\0\x0d\0\x3c\0\x78\0\0\0\0\0\0\0\0\x01\xce",
        b"\x01\0\x02\0\0\0\x0d\0\x3c\0\x50\0\0\0\0\0\0\0\x01\0\xce",
        // channel.flow, channel.close-ok, and channel.close over a publish.
        b"\x01\0\x01\0\0\0\x05\0\x14\0\x14\0\xce",
        b"\x01\0\x02\0\0\0\x04\0\x14\0\x29\xce",
        b"\x01\0\x01\0\0\0\x0b\0\x14\0\x28\x01\x94\0\0\x3c\0\x28\xce",
        // connection.close with 541, connection.close-ok, and connection.blocked.
        b"\x01\0\0\0\0\0\x0b\0\x0a\0\x32\x02\x1d\0\0\0\0\0\xce",
        b"\x01\0\0\0\0\0\x04\0\x0a\0\x33\xce",
        b"\x01\0\0\0\0\0\x05\0\x0a\0\x3c\0\xce",
        // basic.cancel, and basic.deliver with an empty body.
        b"\x01\0\x02\0\0\0\x06\0\x3c\0\x1e\0\x01\xce",
        b"\x01\0\x02\0\0\0\x10\0\x3c\0\x3c\0\0\0\0\0\0\0\0\x09\0\0\0\xce\
          \x02\0\x02\0\0\0\x0e\0\x3c\0\0\0\0\0\0\0\0\0\0\0\0\xce",
        // A frame of 4 GiB.
        b"\x03\0\x02\xff\xff\xff\xff",
    ];

    fn set_up(dice: &mut Dice) -> (Self, Client, Broker) {
        let urls = dice.pick(&[
            "amqp://one.invalid",
            "amqp://one.invalid,amqp://two.invalid",
        ]);
        let mut config: Config = urls.parse().expect("valid URLs");
        config.reconnect = reconnect_policy(dice);
        config.heartbeat = dice.millis(&[10_000, 10_000, 3000]);
        config.frame_max = dice.pick(&[128 << 10, 8192]);
        config.publish.gate = dice.millis(&[10_000, 10_000, 500, 0]);
        config.publish.confirm_timeout = dice.millis(&[60_000, 60_000, 2000]);
        config.publish.max_bytes = dice.pick(&[16 << 20, 16 << 20, 200]);
        config.publish.max_count = dice.pick(&[10_000, 10_000, 3]);
        config.limits.max_message = dice.pick(&[128 << 20, 128 << 20, 300]);
        config.limits.max_no_ack_buffer = dice.pick(&[64 << 20, 1000]);
        config.call_timeout = dice.millis(&[10_000, 10_000, 700]);
        config.close_timeout = dice.millis(&[10_000, 300]);
        config.pause_reads = dice.one_in(6);

        let mut broker = Broker::new();
        let settings = broker.config_mut();
        (settings.max_message_size, settings.delivery_limit) = (MAX_BODY as u64, None);
        settings.exclusive_linger = dice.millis(&[0, 0, 2000]);
        settings.release = dice.pick(&[Release::V4_2, Release::V4_3]);
        settings.consumer_timeout = Some(dice.millis(&[1_800_000, 1_800_000, 8000]));
        let orders = [
            ConfirmOrder::Batched,
            ConfirmOrder::Single,
            ConfirmOrder::Reversed,
        ];
        settings.confirm_order = dice.pick(&orders);

        let mut client = Client::new(config.clone(), dice.below(256) as u64);
        let mut books = Books::default();
        (books.publishers, books.publishers_made) = (vec![client.publisher(None)], 1);
        let scenario = Self {
            books: Rc::new(RefCell::new(books)),
            config: Rc::new(config),
            calls: dice.menu(CALLS),
            faults: dice.menu(FAULTS),
            routes: dice.menu(publishing::ROUTES),
            work: dice.pick(&[QueueKind::Classic, QueueKind::Quorum]),
            private_queues: 0,
        };
        scenario.mend(&mut broker);
        (scenario, client, broker)
    }

    fn act(&mut self, app: &App<Client>) {
        let (user, call) = (self.user(app), app.roll(|dice| dice.pick(&self.calls)));
        let route = || app.roll(|dice| dice.pick(&self.routes));
        app.note(format_args!("{call:?}"));
        match call {
            Call::Enqueue => {
                let routes = (0..app.roll(|dice| dice.pick(&[1, 2, 5]))).map(|_| route());
                app.spawn("an enqueue", user.enqueue(routes.collect()));
            }
            Call::Publish => app.spawn("a publish", user.publish(route())),
            Call::Flush => app.spawn("a flush", user.flush()),
            Call::ReplacePublisher => user.replace_publisher(),
            Call::Consume => app.spawn("a consumer", user.consume_shared()),
            Call::ConsumePrivate => {
                self.private_queues += 1;
                let consuming = user.consume_private(self.private_queues);
                app.spawn("a private consumer", async { drop(consuming.await) });
            }
            Call::Get => app.spawn("a get", user.get()),
            Call::Other => app.spawn("a call", user.call()),
            Call::Reconnect => app.update(Lifecycle::reconnect),
            Call::End if app.feels_like(4) => self.close(app),
            Call::End => {}
        }
    }

    fn provoke(&mut self, app: &App<Client>, network: &mut Network<Broker>) {
        let fault = app.roll(|dice| dice.pick(&self.faults));
        app.note(format_args!("{fault:?}"));
        let (broker, books) = (&mut network.broker, &mut *self.books.borrow_mut());
        match fault {
            Fault::Put => {
                for _ in 0..app.roll(|dice| dice.pick(&[1, 2, 6])) {
                    let (queue, size) = app.roll(|it| (it.pick(&[WORK, SPARE]), payload::size(it)));
                    let (id, body) = books.draft(Route::Work, size);
                    (books.messages[id].fate, books.messages[id].copies) = (Fate::Open, 1);
                    // The spare queue may be gone.
                    let _ = broker.put(queue, Message::new(body));
                }
            }
            Fault::Mend => self.mend(broker),
            Fault::Block => broker.block(),
            Fault::HoldConfirms => broker.hold_confirms(),
            Fault::Nack => {
                books.nacks_provoked = true;
                broker.nack_next(app.roll(|dice| dice.pick(&[1, 3])));
            }
            Fault::CloseChannel => {
                let channels = broker.channels();
                if let Some(channel) = channels.get(app.roll(|dice| dice.below(channels.len()))) {
                    broker.close_channel(channel.id, 406, "PRECONDITION_FAILED - timed out");
                }
            }
            Fault::CloseConnections => broker.close_connections("maintenance"),
            Fault::DeleteQueue => drop(broker.delete_queue(SPARE)),
            Fault::DeleteExchange => books.exchange_deleted |= broker.delete_exchange("flaky"),
            Fault::LeaveUnanswered => broker.leave_unanswered(app.roll(|dice| dice.pick(STALLS))),
        }
    }

    fn observe(&mut self, app: &App<Client>, event: Event) {
        match event {
            _ if !app.is_honest() => {}
            Event::Closed(Some(error)) => self.books.borrow_mut().report(&error),
            Event::Interrupted {
                error: Error::Broker(error),
                ..
            } => {
                app.reach("a channel is replaced");
                let is_about_tag = error.method == BasicAck::IDS || error.text.contains("tag");
                assert!(!is_about_tag, "a tag went to the wrong channel: {error}");
            }
            Event::Blocked(_) => app.reach("the broker blocks"),
            Event::QueueRenamed { .. } => app.reach("a queue is renamed"),
            Event::RestoreFailed { .. } => app.reach("restoring fails at first"),
            _ => {}
        }
    }

    fn check(&mut self, app: &App<Client>, broker: &mut Broker) {
        let mut books = self.books.borrow_mut();
        let held = app.stage().client.stats().buffered_out;
        let limit = (self.config.publish.max_bytes as u64 + SLACK) * (books.publishers_made + 1);
        assert!(held <= limit, "the publishers hold {held} bytes");
        if app.is_honest() {
            books.follow(broker);
        }
    }

    fn recover(world: &mut World<Self>) {
        world.scenario.mend(&mut world.network.broker);
        let has_recovered = |world: &World<Self>| {
            let (books, broker) = (world.scenario.books.borrow(), &world.network.broker);
            let is_quiet = world.is_idle() && world.app.stage().client.stats().buffered_out == 0;
            world.has_ended()
                || (is_quiet && !books.closing && is_restored(&books, &world.app, broker))
        };
        world.expect("the client recovers", PATIENCE, has_recovered);
        if world.has_ended() {
            return;
        }
        let items = |world: &World<Self>| {
            let books = world.scenario.books.borrow();
            let private = books.live_readers().filter(|reader| reader.is_private);
            private.map(|reader| reader.items.get()).collect::<Vec<_>>()
        };
        let expected: Vec<_> = items(world).iter().map(|count| count + 1).collect();
        let user = world.scenario.user(&world.app);
        let probe = user.books().messages.len();
        world
            .app
            .spawn("a publish", user.clone().publish(Route::Store));
        if !expected.is_empty() {
            world
                .app
                .spawn("a publish", user.clone().publish(Route::News));
        }
        world.expect("publishing works", Duration::ZERO, World::is_idle);
        assert_eq!(items(world), expected, "a private queue was not restored");
        let is_served = user.books().messages[probe].copies == 1 || user.books().is_oversize(probe);
        assert!(is_served, "a publish failed after recovery");
        world.app.reach("recovery is complete");
    }

    fn close(&mut self, app: &App<Client>) {
        app.spawn("a close", self.user(app).close());
    }

    fn audit(&mut self, app: &App<Client>, broker: &Broker) {
        assert_eq!(broker.open_channels(), 0, "a socket was left open");
        if app.is_honest() {
            self.books.borrow().audit();
        }
    }
}

impl Amqp {
    fn user(&self, app: &App<Client>) -> User {
        User {
            app: app.clone(),
            books: Rc::clone(&self.books),
            config: Rc::clone(&self.config),
        }
    }

    /// Ends the broker's faults, and declares what an operator would.
    fn mend(&self, broker: &mut Broker) {
        let declared = [
            broker.declare_queue(STORE),
            broker.declare_queue_of_kind(WORK, self.work),
            broker.declare_queue(SPARE),
            broker.declare_exchange("shop", ExchangeKind::Direct),
            broker.declare_exchange("flaky", ExchangeKind::Fanout),
            broker.bind(STORE, "shop", WORK),
            broker.bind(WORK, "shop", WORK),
            broker.bind(STORE, "flaky", ""),
        ];
        assert!(declared.iter().all(Result::is_ok), "{declared:?}");
        broker.nack_next(0);
        broker.release_confirms();
        broker.unblock();
        broker.answer_stalled();
    }
}

impl User {
    fn books(&self) -> RefMut<'_, Books> {
        self.books.borrow_mut()
    }
}

/// Whether the broker has what the application uses, and nothing that it has let go of.
fn is_restored(books: &Books, app: &App<Client>, broker: &Broker) -> bool {
    let (stage, channels) = (app.stage(), broker.channels());
    let client = &stage.client;
    let publishers = channels.iter().filter(|it| it.confirms).count();
    let consumers = channels.iter().filter(|it| it.consumers > 0).count();
    let private = books.live_readers().filter(|it| it.is_private).count();
    let is_consumed = |name: &str| broker.queue(name).is_some_and(|it| it.consumers > 0);
    let is_drained = !books.live_readers().any(|it| it.on_work) || broker.messages(WORK).is_empty();
    stage.note(format_args!(
        "the client has {} channels; the broker has {}, {publishers} publishing and {consumers} consuming",
        client.channel_count(),
        channels.len()
    ));
    client.is_connected()
        && client.channel_count() == channels.len()
        && publishers == books.publishers.len()
        && consumers == books.live_readers().count()
        && channels.len() <= publishers + consumers + LANES
        && channels.iter().all(|it| it.unacked == 0)
        && is_drained
        && private == {
            let bindings = broker.bindings().into_iter();
            let news = bindings.filter(|it| it.source == "news" && is_consumed(&it.destination));
            news.count()
        }
}
