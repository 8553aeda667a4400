//! Passing a client's driver between its own thread and the threads that block on it.
//!
//! A thread that would sleep until the driver wakes it may as well drive. That saves two thread
//! switches for each wait, and keeps the bytes in one processor's cache. So the client's own thread
//! leaves its seat while only blocking calls are made, and comes back when they stop, when anybody
//! else waits, or when there is more to do than move bytes.
//!
//! ```text
//! own thread --a caller has had to wait--> vacant <--woken-- a blocked caller
//!      ^------- summoned, or a quiet tick ----+ ---blocks------^
//! ```

use std::mem::ManuallyDrop;
use std::ops::ControlFlow;
use std::sync::{Arc, MutexGuard};
use std::task::{Poll, Waker};
use std::time::Duration;
use std::{mem, thread};

use exuvia_link::Lifecycle;

use super::driver::Role;
use super::{Driver, Shared, State, park};

/// How often the own thread looks whether callers still drive. Two of these are the longest that a
/// timer, a server's ping or an ack can wait for a caller who has gone off.
const TICK: Duration = Duration::from_millis(4);
/// The same during a flood, when publishes wait too.
const FLOOD_TICK: Duration = Duration::from_micros(500);

/// A loop that any thread can run, for [`Driver::run`].
pub trait EventLoop<C: Lifecycle>: Send + 'static {
    /// Takes one turn, from [`Driver::listen`] to [`Driver::wake`]. Breaks once the client has ended.
    fn turn(&mut self, driver: &mut Driver<C>) -> ControlFlow<(), Turned>;

    /// Waits until there is a reason for a turn. Breaks if it cannot. Any number of turns may come
    /// without this in between, and must not miss the socket's readiness for long.
    fn sleep(&mut self) -> ControlFlow<()>;
}

/// What came of a turn.
#[derive(Clone, Copy, Debug)]
pub struct Turned {
    /// What [`Driver::wake`] returned.
    pub woke_any: bool,
    /// What [`Engine::is_settled`](crate::Engine::is_settled) returned.
    pub settled: bool,
}

pub(super) struct Seat<C: Lifecycle> {
    driver: Driver<C>,
    event_loop: Box<dyn EventLoop<C>>,
}

pub(super) struct Relay<C: Lifecycle> {
    vacant: Option<Box<Seat<C>>>,
    own_thread: Waker,
    /// How long the own thread sleeps for. It stops ticking while a caller drives for long.
    nap: Duration,
    summoned: bool,
    ended: bool,
    /// A blocking caller would have taken the seat.
    wanted: bool,
    /// Since the last tick: whether a caller has driven, and whether there was a flood.
    driven: bool,
    pub(super) flooded: bool,
    /// Set by a flood, and cleared by a tick without one.
    in_flood: bool,
}

impl<C: Lifecycle> Relay<C> {
    #[inline]
    pub(super) fn is_vacant(&self) -> bool {
        self.vacant.is_some()
    }

    /// Calls the own thread back, if nobody drives.
    fn summon(&mut self) {
        if self.is_vacant() && !mem::replace(&mut self.summoned, true) {
            self.own_thread.wake_by_ref();
        }
    }

    fn tick(&self) -> Duration {
        if self.in_flood { FLOOD_TICK } else { TICK }
    }

    #[inline]
    pub(super) fn has_ended(&self) -> bool {
        self.ended
    }

    pub(super) fn end(&mut self) {
        self.ended = true;
        self.own_thread.wake_by_ref();
    }
}

impl<C: Lifecycle> Default for Relay<C> {
    fn default() -> Self {
        Self {
            vacant: None,
            own_thread: Waker::noop().clone(),
            nap: Duration::ZERO,
            summoned: false,
            ended: false,
            wanted: false,
            driven: false,
            flooded: false,
            in_flood: false,
        }
    }
}

impl<C: Lifecycle> State<C> {
    /// After the step of a blocking reader that has been driving. If that calls the own thread for
    /// a write, the thread leaves again, or each ack would wake it for a write of its own.
    pub(super) fn keep_seat(&mut self) {
        self.relay.wanted |= self.relay.is_vacant() && self.client.needs_driver();
    }

    fn vacate(&mut self, seat: Box<Seat<C>>, last: Turned) {
        let relay = &mut self.relay;
        let needs_own_thread = seat.driver.needs_own_thread();
        relay.vacant = Some(seat);
        (relay.wanted, relay.summoned, relay.driven) = (false, false, true);
        relay.in_flood |= relay.flooded;
        self.flow.gathering = relay.in_flood;
        self.driver = Some(relay.own_thread.clone());
        let has_work = !relay.in_flood && (!last.settled || self.client.needs_driver());
        if has_work || needs_own_thread || !self.waiters.is_empty() || self.flow.holds_any() {
            relay.summon();
        } else if relay.nap > relay.tick() {
            relay.nap = Duration::ZERO;
            relay.own_thread.wake_by_ref();
        }
    }
}

impl<C: Lifecycle> Driver<C> {
    /// Drives the client on this thread until it has ended. Threads that block on the client may
    /// take some of the turns.
    pub fn run(self, event_loop: impl EventLoop<C>) {
        let shared = Arc::clone(&self.shared);
        shared.lock().relay.own_thread = park::unparker();
        let mut seat = Some(Box::new(Seat {
            driver: self,
            event_loop: Box::new(event_loop),
        }));
        while let Some(taken) = seat
            && shared.drive(taken).is_continue()
        {
            seat = shared.stand_by();
        }
    }
}

impl<C: Lifecycle> Shared<C> {
    /// Runs `step` for a caller that will not drive if it has to wait.
    #[inline(always)]
    pub(super) fn step<T>(&self, step: impl FnOnce(&mut State<C>) -> Poll<T>) -> Poll<T> {
        let mut state = self.lock();
        // With no destructor to run if the driver's waker panics, the result stays in registers.
        let poll = ManuallyDrop::new(step(&mut state));
        if poll.is_pending() {
            state.relay.summon();
        }
        Self::unlock(state);
        ManuallyDrop::into_inner(poll)
    }

    /// Runs `step` for a thread that blocks. If that has to wait, this sleeps or drives until it is
    /// worth another try.
    #[inline(always)]
    pub(super) fn step_blocking<T>(&self, step: impl FnOnce(&mut State<C>) -> Poll<T>) -> Poll<T> {
        let mut state = self.lock();
        let poll = step(&mut state);
        if poll.is_pending() {
            self.wait(state);
        } else if state.relay.is_vacant() && state.flow.gathering {
            // Even if it is ahead now, it takes the seat itself at its next call.
            drop(state);
        } else {
            state.relay.wanted |= state.flow.is_flood();
            Self::unlock(state);
        }
        poll
    }

    #[inline(never)]
    fn wait(&self, mut state: MutexGuard<'_, State<C>>) {
        let relay = &mut state.relay;
        if let Some(seat) = relay.vacant.take_if(|_| !relay.summoned) {
            state.driver = None;
            drop(state);
            // If the client ends meanwhile, so does whatever waits on it.
            let _ = self.lead(seat);
        } else {
            relay.wanted = true;
            Self::unlock(state);
            thread::park();
        }
    }

    /// Drives on a caller's thread, until somebody is woken.
    fn lead(&self, mut seat: Box<Seat<C>>) -> ControlFlow<()> {
        let Seat { driver, event_loop } = &mut *seat;
        driver.role = Role::Guest;
        loop {
            let turned = event_loop.turn(driver)?;
            if turned.woke_any || driver.needs_own_thread() {
                self.lock().vacate(seat, turned);
                return ControlFlow::Continue(());
            }
            event_loop.sleep()?;
        }
    }

    /// Drives on the own thread, until the seat is better left to a caller.
    fn drive(&self, mut seat: Box<Seat<C>>) -> ControlFlow<()> {
        seat.driver.role = Role::Own;
        loop {
            let turned = seat.event_loop.turn(&mut seat.driver)?;
            let mut state = self.lock();
            if state.relay.wanted && turned.settled && state.waiters.is_empty() {
                state.vacate(seat, turned);
                return ControlFlow::Continue(());
            }
            state.relay.flooded = false;
            drop(state);
            seat.event_loop.sleep()?;
        }
    }

    /// Waits until the own thread is needed, or the client has ended.
    fn stand_by(&self) -> Option<Box<Seat<C>>> {
        loop {
            let mut state = self.lock();
            let called = state.driver.is_none();
            let relay = &mut state.relay;
            let driven = mem::take(&mut relay.driven);
            if relay.ended || (relay.is_vacant() && (relay.summoned || called || !driven)) {
                (relay.in_flood, relay.nap) = (false, Duration::ZERO);
                return relay.vacant.take();
            }
            let nap = if driven { relay.tick() } else { Duration::MAX };
            relay.nap = nap;
            if !mem::take(&mut relay.flooded) && mem::take(&mut relay.in_flood) && relay.is_vacant()
            {
                state.flow.gathering = false;
                Self::unlock(state);
            } else {
                drop(state);
            }
            thread::park_timeout(nap);
        }
    }
}

#[cfg(all(test, feature = "nats"))]
mod tests {
    use std::sync::Mutex;
    use std::sync::mpsc::{Sender, channel};
    use std::task::Wake;

    use exuvia_link::{Source, Step};

    use super::*;
    use crate::handle::{Handle, Host, Items, Owner};
    use crate::nats::proto::{Client, Config};

    struct Tell(Sender<()>);

    impl Wake for Tell {
        fn wake(self: Arc<Self>) {
            self.0.send(()).unwrap();
        }
    }

    const SETTLED: Turned = Turned {
        woke_any: true,
        settled: true,
    };

    /// Ends when it is asked to sleep.
    struct Restless;

    impl EventLoop<Client> for Restless {
        fn turn(&mut self, _: &mut Driver<Client>) -> ControlFlow<(), Turned> {
            ControlFlow::Continue(SETTLED)
        }

        fn sleep(&mut self) -> ControlFlow<()> {
            ControlFlow::Break(())
        }
    }

    impl Host<Client> for Restless {
        fn launch(&self, _: Driver<Client>) -> std::io::Result<()> {
            unreachable!("the tests seat the driver");
        }

        fn drives_here(&self) -> bool {
            false
        }
    }

    /// Has an item at once, and gives the driver work with it.
    struct Refill;

    impl Source<Client> for Refill {
        type Item = ();

        fn next(&mut self, client: &mut Client) -> Step<Option<()>> {
            Step::Done(client.publish("pull", "").ok())
        }

        fn close(&mut self, _: &mut Client) {}
    }

    fn seated() -> (Handle<Client>, Box<Seat<Client>>) {
        let config: Config = "nats://broker".parse().unwrap();
        let client = Client::new(config.clone(), 0);
        let shared = Arc::new(Shared(Mutex::new(State::new(client))));
        let seat = Box::new(Seat {
            driver: Driver::new(Arc::clone(&shared)),
            event_loop: Box::new(Restless),
        });
        let host = Arc::new(Restless);
        let owner = Owner {
            shared,
            config,
            host,
        };
        (Handle(Arc::new(owner)), seat)
    }

    #[test]
    fn the_own_thread_leaves_again_only_for_a_reader_that_was_driving() {
        for was_driving in [true, false] {
            let (handle, seat) = seated();
            let shared = &handle.0.shared;
            shared.lock().vacate(seat, SETTLED);
            let take_seat = || shared.lock().relay.vacant.take();
            let taken = if was_driving { None } else { take_seat() };
            let mut reader = Items::new(handle.clone(), Refill);
            assert_eq!(reader.wait_next(), Ok(Some(())));
            let has_left = shared.drive(taken.or_else(take_seat).unwrap());
            assert_eq!(has_left.is_continue(), was_driving);
            drop(take_seat());
        }
    }

    #[test]
    fn the_start_of_a_flood_cuts_a_long_tick_short() {
        for (nap, wakes) in [(FLOOD_TICK, 0), (TICK, 1), (Duration::MAX, 1)] {
            let (tell, woken) = channel();
            let (handle, seat) = seated();
            let mut state = handle.0.shared.lock();
            state.relay.own_thread = Arc::new(Tell(tell)).into();
            (state.relay.nap, state.relay.flooded) = (nap, true);
            state.vacate(seat, SETTLED);
            assert_eq!(woken.try_iter().count(), wakes, "{nap:?}");
            let seat = state.relay.vacant.take();
            drop((state, seat));
        }
    }
}
