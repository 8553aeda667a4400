//! The task that drives a client.

use std::future::poll_fn;
use std::io;
use std::ops::ControlFlow;
use std::panic::catch_unwind;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use exuvia_runtime::link::{Cause, Instant, Lifecycle};
use exuvia_runtime::{Access, Driver, Engine, Handle, Host, Options, Turn};
use tokio::task::coop::unconstrained;
use tokio::time::{self, Sleep};

use crate::Transport;
use crate::blocking::Runner;
use crate::socket::Sockets;

/// The timer is never set further ahead, which keeps a deadline of "never" from overflowing.
const LONGEST_SLEEP: Duration = Duration::from_hours(24);

/// The resolution of tokio's timers.
const TICK: Duration = Duration::from_millis(1);

/// Starts a client of any protocol on the current runtime. Each `connect` is this and a wait.
pub fn launch<C>(options: Options<C>, transport: Transport) -> Result<Handle<C>, C::Error>
where
    C: Lifecycle<Credentials: Send> + Send,
{
    let (config, access) = options.split()?;
    let runtime = tokio::runtime::Handle::try_current().map_err(|_| {
        Cause::Io("there is no tokio runtime here; call `connect` from async code".into())
    })?;
    // tokio has no call that says whether a runtime has timers, and panics if it has not.
    catch_unwind(|| drop(time::sleep(Duration::ZERO))).map_err(|_| {
        Cause::Io("the tokio runtime has no timers; call `enable_time` on its builder".into())
    })?;
    let host = OnRuntime {
        runtime,
        access,
        transport,
        runner: Runner::default(),
    };
    Handle::launch(config, Arc::new(host))
}

struct OnRuntime<T> {
    runtime: tokio::runtime::Handle,
    access: Access<T>,
    transport: Transport,
    runner: Runner,
}

impl<C: Lifecycle<Credentials: Send> + Send> Host<C> for OnRuntime<C::Credentials> {
    fn launch(&self, driver: Driver<C>) -> io::Result<()> {
        let (access, transport) = (self.access.clone(), self.transport.clone());
        (self.runtime).spawn(drive(driver, access, transport, self.runner.clone()));
        Ok(())
    }

    fn drives_here(&self) -> bool {
        self.runner.needs_this_thread(&self.runtime)
    }
}

async fn drive<C: Lifecycle<Credentials: Send>>(
    mut driver: Driver<C>,
    access: Access<C::Credentials>,
    transport: Transport,
    runner: Runner,
) {
    let task = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
    let mut sockets = Sockets { transport, task };
    let mut engine = Engine::new(access);
    let mut clock = Clock {
        origin: time::Instant::now(),
        timer: pin!(time::sleep(Duration::ZERO)),
        armed: None,
    };
    let mut turn = |cx: &mut Context<'_>| {
        runner.note_this_thread();
        driver.listen(cx.waker());
        let now = clock.now();
        engine.receive(&mut driver, now);
        let turn = engine.advance(&mut driver, &mut sockets, now, cx);
        driver.wake();
        match turn {
            Turn::Exit => return Poll::Ready(ControlFlow::Break(())),
            Turn::Yield => {}
            Turn::Sleep(Some(deadline)) => ready!(clock.poll_until(now, deadline, cx)),
            Turn::Sleep(None) => return Poll::Pending,
        }
        Poll::Ready(ControlFlow::Continue(()))
    };
    // A turn bounds itself. Under tokio's budget, many small reads would leave none for writing.
    while unconstrained(poll_fn(&mut turn)).await.is_continue() {
        // Unlike waking ourselves, this also lets the future of a `block_on` run.
        tokio::task::yield_now().await;
    }
}

/// tokio's time, so that a paused clock holds for the client too.
struct Clock<'a> {
    origin: time::Instant,
    timer: Pin<&'a mut Sleep>,
    armed: Option<Instant>,
}

impl Clock<'_> {
    fn now(&self) -> Instant {
        Instant::ZERO + self.origin.elapsed()
    }

    /// Ready at `deadline` or earlier. Deadlines move later with nearly every message, and one
    /// early wake-up costs less than following them.
    fn poll_until(&mut self, now: Instant, deadline: Instant, cx: &mut Context<'_>) -> Poll<()> {
        if (self.armed).is_none_or(|armed| deadline < armed || armed <= now) {
            let deadline = deadline.min(now + LONGEST_SLEEP);
            self.armed = Some(deadline);
            // tokio sleeps for whole ticks, and rounds up at both ends. That would add a tick to
            // most short sleeps, which asking for the start of their last one avoids.
            let asked = match (deadline - now).as_nanos().div_ceil(TICK.as_nanos()) {
                ticks @ 1..=4 => now + TICK * (ticks as u32 - 1) + TICK / 100,
                _ => deadline,
            };
            (self.timer.as_mut()).reset(self.origin + asked.since_origin());
        }
        self.timer.as_mut().poll(cx).map(|()| self.armed = None)
    }
}
