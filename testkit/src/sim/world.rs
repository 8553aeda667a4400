//! One run: what happens next, the passing of time, and the checks that hold for both protocols.

use std::cell::RefCell;
use std::fmt::Display;
use std::rc::Rc;
use std::task::{Context, Waker};
use std::time::Duration;

use exuvia_link::{Instant, Lifecycle, Machine, Reconnect, earliest};

use super::Mode;
use super::app::{App, Journal, Stage, Task, Wait};
use super::dice::Dice;
use super::driver::Driver;
use crate::network::Network;
use crate::{Direction, Double};

/// Longer than any deadline, and than finding a dead link and dialling again.
pub(super) const PATIENCE: Duration = Duration::from_secs(150);
/// What may pass a limit: one message of the largest size, and what needs no room.
pub(super) const SLACK: u64 = 16 << 10;
/// No honest exchange takes this many turns with time standing still.
const SPIN: usize = 100_000;

/// A protocol's workload, its broker's faults, and the truth that its outcomes are held against.
pub(super) trait Scenario: Sized {
    type Client: Lifecycle<Event: Display>;
    type Broker: Double;

    /// Well-formed things that a server could say, though not now.
    const FORGERIES: &[&[u8]];

    fn set_up(dice: &mut Dice) -> (Self, Self::Client, Self::Broker);

    /// Makes the application do something.
    fn act(&mut self, app: &App<Self::Client>);

    /// Makes the broker do something.
    fn provoke(&mut self, app: &App<Self::Client>, network: &mut Network<Self::Broker>);

    fn observe(&mut self, app: &App<Self::Client>, event: <Self::Client as Machine>::Event);

    /// Runs after every step.
    fn check(&mut self, app: &App<Self::Client>, broker: &mut Self::Broker);

    /// Stops the broker's faults, and checks that the client has recovered.
    fn recover(world: &mut World<Self>);

    /// Closes the client.
    fn close(&mut self, app: &App<Self::Client>);

    /// Checks the books once the client has ended.
    fn audit(&mut self, app: &App<Self::Client>, broker: &Self::Broker);
}

pub(super) struct World<S: Scenario> {
    pub(super) scenario: S,
    pub(super) app: App<S::Client>,
    pub(super) network: Network<S::Broker>,
    driver: Driver,
    tasks: Vec<Task>,
}

#[derive(Clone, Copy, Debug)]
enum Move {
    Act,
    Drive,
    Serve,
    Resume,
    Settle,
    Cancel,
    Provoke,
    LinkFault,
    Heal,
    Pass,
    Stall,
    Suspend,
    OldSocket,
}

const MOVES: &[(Move, usize)] = &[
    (Move::Act, 24),
    (Move::Drive, 16),
    (Move::Serve, 10),
    (Move::Resume, 10),
    (Move::Settle, 10),
    (Move::Cancel, 2),
    (Move::Provoke, 6),
    (Move::LinkFault, 4),
    (Move::Heal, 2),
    (Move::Pass, 4),
    (Move::Stall, 1),
    (Move::Suspend, 1),
    (Move::OldSocket, 1),
];

pub(super) fn run<S: Scenario>(mut dice: Dice, mode: Mode, journal: Rc<RefCell<Journal>>) {
    let (scenario, client, broker) = S::set_up(&mut dice);
    let mut network = Network::new(broker);
    network.capacity = dice.pick(&[network.capacity, network.capacity, 4096, 300]);
    let moves = dice.menu(MOVES);
    let steps = dice.pick(&[200, 20, 40, 60, 60, 100]);
    let stage = Stage {
        client,
        dice,
        mode,
        now: Instant::ZERO,
        suspended: Duration::ZERO,
        woken: true,
        calm: false,
        progress: 0,
        wait: Wait::Nothing,
        spawned: Vec::new(),
        journal,
    };
    let mut world = World {
        scenario,
        app: App(Rc::new(RefCell::new(stage))),
        network,
        driver: Driver::new(S::FORGERIES),
        tasks: Vec::new(),
    };
    if !world.app.feels_like(4) {
        world.settle();
    }
    for _ in 0..steps {
        if !world.app.stage().dice.is_spent() {
            world.make(world.app.roll(|dice| dice.pick(&moves)));
        }
    }
    world.finish();
}

/// A way of reconnecting that either protocol can have.
pub(super) fn reconnect_policy(dice: &mut Dice) -> Reconnect {
    let mut policy = Reconnect::default();
    policy.retry_first_connect = !dice.one_in(8);
    policy.max_attempts = dice.one_in(16).then_some(3);
    policy.attempt_timeout = dice.millis(&[10_000, 1000]);
    policy.shuffle = dice.one_in(2);
    policy
}

impl<S: Scenario> World<S> {
    pub(super) fn has_ended(&self) -> bool {
        self.driver.exited
    }

    /// Whether no call is outstanding but those that may wait for ever.
    pub(super) fn is_idle(&self) -> bool {
        let is_patient = |task: &Task| matches!(task.wait, Wait::Token(_, Instant::NEVER));
        self.tasks.iter().all(is_patient)
    }

    /// Lets time pass until `goal` is met, which must be within `limit`.
    #[track_caller]
    pub(super) fn expect(&mut self, what: &str, limit: Duration, goal: impl Fn(&Self) -> bool) {
        let end = self.network.now + limit;
        self.settle();
        while !goal(self) {
            assert!(self.network.now < end, "not within {limit:?}: {what}");
            self.jump(end);
            self.settle();
        }
    }

    pub(super) fn idle(&mut self, span: Duration) {
        let end = self.network.now + span;
        self.expect("time passes", span, |world| world.network.now >= end);
    }

    /// Does all that can be done without time passing.
    pub(super) fn settle(&mut self) {
        self.check();
        self.exhaust(|world| world.run_client() | world.serve());
    }

    fn exhaust(&mut self, step: fn(&mut Self) -> bool) {
        assert!((0..SPIN).any(|_| !step(self)), "the client spins");
    }

    fn run_client(&mut self) -> bool {
        self.resume_woken() | self.drive()
    }

    fn make(&mut self, next: Move) {
        match next {
            Move::Act => {
                self.scenario.act(&self.app);
                self.check();
                self.resume_woken();
            }
            Move::Drive => drop(self.drive()),
            Move::Serve => drop(self.serve()),
            Move::Resume => {
                if let Some(index) = self.any_task()
                    && !matches!(self.tasks[index].wait, Wait::Token(..))
                {
                    self.resume(index);
                }
            }
            Move::Settle => self.settle(),
            Move::Cancel => {
                if let Some(index) = self.any_task() {
                    let task = self.tasks.remove(index);
                    self.app.note(format_args!("dropping {}", task.name));
                    self.app.reach("a call is cancelled");
                }
            }
            Move::Provoke => self.scenario.provoke(&self.app, &mut self.network),
            Move::LinkFault => self.break_link(),
            Move::Heal => self.heal(),
            Move::Pass | Move::Stall | Move::Suspend => self.pass_time(next),
            Move::OldSocket => self.driver.replay_old_socket(&mut self.app.stage()),
        }
        self.check();
    }

    fn break_link(&mut self) {
        let (kind, bytes) = self.app.roll(|dice| {
            let bound = dice.pick(&[30, 200, 1000]);
            (dice.below(12), dice.below(bound))
        });
        let network = &mut self.network;
        // A fuse that is lit at a cut burns into the handshake or the replay.
        if matches!(kind, 0..4 | 10) {
            network.cut_all();
        }
        match kind {
            0 | 1 => {}
            2 | 4 | 5 => network.cut_after(Direction::ToBroker, bytes),
            3 | 6 | 7 => network.cut_after(Direction::ToClient, bytes),
            8 => network.go_silent(),
            9 => network.restart(),
            10 => network.refusing = true,
            _ => self.driver.unreachable = true,
        }
        (self.app).note(format_args!("link fault {kind} with {bytes} bytes"));
    }

    fn heal(&mut self) {
        self.app.note(format_args!("the link heals"));
        self.network.heal();
        self.driver.unreachable = false;
    }

    fn pass_time(&mut self, how: Move) {
        let span = (self.app).roll(|dice| dice.millis(&[1, 60, 60, 500, 1000, 3000, 12_000]));
        self.app.note(format_args!("{how:?} for {span:?}"));
        let end = self.network.now + span;
        while self.network.now < end {
            match how {
                Move::Suspend => {
                    self.app.stage().suspended += span;
                    return self.set_time(end);
                }
                // The broker reads nothing meanwhile.
                Move::Stall => self.exhaust(Self::run_client),
                _ => self.settle(),
            }
            self.jump(end);
        }
    }

    /// Goes to the next timer, or to `end`. The driver and every task are asleep.
    fn jump(&mut self, end: Instant) {
        self.look_for_sleepers();
        let ahead = self
            .network
            .poll_timeout()
            .filter(|at| *at > self.network.now);
        let alarm = self.driver.alarm.filter(|_| !self.driver.exited);
        self.set_time(earliest([ahead, alarm, Some(end)]).unwrap_or(end));
        let now = self.app.stage().awake_time();
        for task in &self.tasks {
            let is_late = matches!(task.wait, Wait::Token(_, deadline) if deadline < now);
            assert!(!is_late, "{} has no outcome by its deadline", task.name);
        }
    }

    fn set_time(&mut self, now: Instant) {
        (self.network.now, self.app.stage().now) = (now, now);
    }

    /// Tries a task that nobody woke. That must be harmless, and must get it nowhere.
    fn look_for_sleepers(&mut self) {
        let index = self.any_task();
        if let Some(index) = index.filter(|&at| matches!(self.tasks[at].wait, Wait::Token(..))) {
            let (name, before) = (self.tasks[index].name, self.app.stage().progress);
            self.resume(index);
            let slept = self.app.stage().progress == before;
            assert!(slept, "{name} could go on, but was never woken");
            self.exhaust(Self::run_client);
        }
    }

    fn finish(&mut self) {
        // Some clients are closed in the midst of the faults.
        if !self.app.feels_like(8) {
            self.calm_down();
            if self.app.is_honest() {
                S::recover(self);
            }
        }
        self.app.note(format_args!("closing"));
        self.scenario.close(&self.app);
        self.expect("the client ends", PATIENCE, Self::has_ended);
        self.calm_down();
        self.settle();
        if let Some(task) = self.tasks.first() {
            panic!("{} still waits after the client has ended", task.name);
        }
        self.scenario.audit(&self.app, &self.network.broker);
        let stats = self.app.stage().client.stats();
        let held = (stats.buffered_out, stats.buffered_in);
        assert_eq!(held, (0, 0), "an ended client holds bytes");
    }

    fn calm_down(&mut self) {
        self.heal();
        self.app.stage().calm = true;
        for task in self.tasks.iter_mut().filter(|task| task.wait == Wait::Whim) {
            task.wait = Wait::Nothing;
        }
    }

    fn any_task(&self) -> Option<usize> {
        let count = self.tasks.len();
        (count > 0).then(|| self.app.roll(|dice| dice.below(count)))
    }

    fn resume_woken(&mut self) -> bool {
        let mut any = false;
        while let Some(index) = (self.tasks.iter()).position(|task| task.wait == Wait::Nothing) {
            self.resume(index);
            any = true;
        }
        any
    }

    fn resume(&mut self, index: usize) {
        let task = &mut self.tasks[index];
        let mut cx = Context::from_waker(Waker::noop());
        if task.future.as_mut().poll(&mut cx).is_ready() {
            self.tasks.remove(index);
        } else {
            task.wait = self.app.stage().wait;
        }
        self.check();
    }

    fn drive(&mut self) -> bool {
        let mut stage = self.app.stage();
        if !self.driver.is_runnable(&stage, &self.network) {
            return false;
        }
        self.driver.turn(&mut stage, &mut self.network);
        while let Some(ready) = stage.client.poll_ready() {
            for task in &mut self.tasks {
                if matches!(task.wait, Wait::Token(token, _) if token == ready) {
                    task.wait = Wait::Nothing;
                }
            }
        }
        drop(stage);
        while let Some(event) = { self.app.stage().client.poll_event() } {
            self.app.note(format_args!("event: {event}"));
            self.scenario.observe(&self.app, event);
        }
        self.check();
        true
    }

    fn serve(&mut self) -> bool {
        let busy = self.network.serve(self.app.roll(Dice::chunk));
        if busy {
            self.check();
        }
        busy
    }

    fn check(&mut self) {
        self.tasks.append(&mut self.app.stage().spawned);
        if self.app.is_honest() {
            let violations = self.network.broker.violations();
            assert!(violations.is_empty(), "the broker objects: {violations:?}");
        }
        self.scenario.check(&self.app, &mut self.network.broker);
    }
}
