//! One fault after another, each followed by a recovery.

use std::fmt::Display;
use std::panic::{self, AssertUnwindSafe};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use exuvia_mio::Events;
use exuvia_mio::link::{Lifecycle, Reconnect};
use exuvia_tests::{Direction, Fault, Proxy, wait_for, wait_until};

use crate::books::Books;

#[derive(Clone, Copy, Debug)]
enum Blow {
    Cut,
    /// After a random number of bytes, and so most likely within a message.
    CutLater(Direction),
    Kill,
}

/// The faults between two kills, in turn.
const CUTS: [Blow; 3] = [
    Blow::Cut,
    Blow::CutLater(Direction::ToBroker),
    Blow::CutLater(Direction::ToClient),
];

/// How many messages have to get through after a fault, before the next.
const PROGRESS: usize = 300;

/// A broker that can die and come back.
pub(crate) trait Node: Sized {
    /// One fault in this many is a kill, and so is the last.
    const KILL_EVERY: usize;

    fn port(&self) -> u16;
    fn kill(&mut self);
    fn start_again(&mut self);
    fn log(&self) -> String;

    /// Which of the nodes leads, if the messages depend on one.
    fn leader(_nodes: &[Self]) -> Option<usize> {
        None
    }

    /// What the broker can tell of the clients' work.
    fn view(&self) -> String {
        String::new()
    }
}

/// Three nodes, each behind a proxy.
pub(crate) struct Cluster<N: Node> {
    /// The node that is dead at the moment.
    dead: Option<usize>,
    nodes: [N; 3],
    proxies: [Proxy; 3],
}

impl<N: Node> Cluster<N> {
    pub(crate) fn new(nodes: [N; 3]) -> Self {
        let proxies = nodes.each_ref().map(|node| Proxy::start(node.port()));
        proxies.iter().for_each(Proxy::stop_recording);
        Self {
            dead: None,
            nodes,
            proxies,
        }
    }

    pub(crate) fn urls(&self, url: fn(&Proxy) -> String) -> String {
        self.proxies.each_ref().map(url).join(",")
    }

    /// Strikes `faults` times at the leader or a node that a client uses, and checks the memory.
    /// Each fault has to raise `reconnects`, and new messages have to get through after it.
    pub(crate) fn batter(&mut self, faults: usize, books: &Books, reconnects: impl Fn() -> u64) {
        let mut rng = fastrand::Rng::with_seed(faults as u64);
        let (mut heap, mut kills) = (Vec::with_capacity(faults), 0);
        let progress = |what: &str| {
            let goal = books.sent() + PROGRESS;
            wait_until(what, || books.latest() >= goal);
        };
        progress("the first messages");
        let kill_every = crate::argument(2, "KILL_EVERY").unwrap_or(N::KILL_EVERY);
        for index in 1..=faults {
            let is_kill = index == faults || index.is_multiple_of(kill_every);
            let blow = if is_kill {
                Blow::Kill
            } else {
                CUTS[index % CUTS.len()]
            };
            let before = reconnects();
            let in_use = || Some(rng.usize(..3)).filter(|it| self.proxies[*it].open() > 0);
            let leader = is_kill.then(|| N::leader(&self.nodes)).flatten();
            let victim = leader.unwrap_or_else(|| wait_for("a node in use", in_use));
            match blow {
                Blow::Cut => self.proxies[victim].cut(),
                Blow::CutLater(direction) => {
                    // On every link, since one direction of each carries next to nothing.
                    let fault = Fault::CutAfter(direction, rng.usize(..5000));
                    self.proxies.iter().for_each(|proxy| proxy.inject(fault));
                }
                Blow::Kill => self.nodes[*self.dead.insert(victim)].kill(),
            }
            if leader.is_some() {
                // Channels that are opened during an election are the ones that go wrong.
                self.proxies.iter().for_each(Proxy::cut);
            }
            let what = format!("recovery from fault {index}, {blow:?}");
            wait_until(&what, || reconnects() > before);
            progress(&what);
            heap.push(crate::live_heap_kib());
            if is_kill {
                kills += 1;
                if index < faults {
                    eprintln!("  recovered from {index} faults");
                    self.nodes[victim].start_again();
                    self.dead = None;
                }
            }
        }
        self.proxies.iter().for_each(Proxy::heal);
        let (cuts, reconnects) = (faults - kills, reconnects());
        println!("  {kills} nodes killed, {cuts} cuts, {reconnects} reconnects");
        crate::assert_flat(&heap);
    }
}

/// A failed run shows what the brokers have logged, since their folders go with them.
impl<N: Node> Drop for Cluster<N> {
    fn drop(&mut self) {
        for index in (0..3).filter(|it| thread::panicking() && Some(*it) != self.dead) {
            let log = self.nodes[index].log();
            let tail = &log[log.floor_char_boundary(log.len().saturating_sub(20_000))..];
            eprintln!("== the end of the log of node {index}\n{tail}");
            // A second panic would abort, and leave the brokers running.
            let view = panic::catch_unwind(AssertUnwindSafe(|| self.nodes[index].view()));
            eprintln!("== the view of node {index}\n{}", view.unwrap_or_default());
        }
    }
}

/// Shows a client's latest events if it is dropped by a failed run.
pub(crate) struct Witness<C: Lifecycle<Event: Display>>(
    pub(crate) &'static str,
    pub(crate) Events<C>,
);

impl<C: Lifecycle<Event: Display>> Drop for Witness<C> {
    fn drop(&mut self) {
        while let Some(event) = self.1.try_next().filter(|_| thread::panicking()) {
            eprintln!("{}: {event}", self.0);
        }
    }
}

/// Faults come so fast that the backoff never starts afresh, and its default would only add waiting.
pub(crate) fn hurry(reconnect: &mut Reconnect) {
    reconnect.backoff.max = Duration::from_millis(100);
    reconnect.shuffle = true;
}

/// Fails if a thread is stuck in a call.
#[track_caller]
pub(crate) fn join<T>(what: &str, thread: JoinHandle<T>) -> T {
    wait_until(what, || thread.is_finished());
    thread.join().unwrap()
}
