//! Callers that outrun their driver.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Waker};

use exuvia_runtime::link::{Machine, Operation, Step};
use exuvia_runtime::{Call, Events, Handle};
use futures_core::Stream;

use crate::raw::Raw;
use crate::rig::{Flag, Rig};

/// Sends a byte, and claims this weight.
struct Publish(usize);

impl Operation<Raw> for Publish {
    type Output = ();

    fn advance(&mut self, client: &mut Raw) -> Step<()> {
        client.send("!");
        Step::Done(())
    }

    fn cancel(&mut self, _: &mut Raw) {}

    fn weight(&self) -> usize {
        self.0
    }
}

impl Rig {
    /// Starts a turn after one that had a flood beside it.
    fn start_gathering(&mut self, client: &Handle<Raw>) {
        self.start_turn();
        flood(client);
        self.driver.wake();
        self.start_turn();
    }
}

fn is_done(call: &mut Call<'_, Raw, Publish>, waker: &Waker) -> bool {
    (Pin::new(call).poll(&mut Context::from_waker(waker))).is_ready()
}

fn flood(client: &Handle<Raw>) {
    for _ in 0..100 {
        assert!(is_done(&mut client.call(Publish(1)), Waker::noop()));
    }
}

/// A call that waits behind a large one, and what it is woken by.
fn held(client: &Handle<Raw>) -> (Call<'_, Raw, Publish>, Arc<Flag>) {
    assert!(is_done(&mut client.call(Publish(1 << 20)), Waker::noop()));
    let (mut call, woken) = (client.call(Publish(1)), Arc::<Flag>::default());
    assert!(!is_done(&mut call, &Arc::clone(&woken).into()));
    (call, woken)
}

#[test]
fn a_flood_is_gathered_until_a_deadline() {
    let (mut rig, client) = Rig::connected();
    rig.start_gathering(&client);
    flood(&client);
    rig.driver.wake();
    assert!(!rig.woken.take());
    let deadline = rig.driver.poll_timeout().unwrap();
    assert_eq!(deadline.since_origin().as_millis(), 1);
}

#[test]
fn a_lone_message_after_a_flood_is_not_gathered() {
    let (mut rig, client) = Rig::connected();
    rig.start_gathering(&client);
    client.update(|it| it.send("lone"));
    rig.driver.wake();
    assert!(rig.woken.take());
}

#[test]
fn a_wait_for_events_does_not_strand_what_was_gathered() {
    let (mut rig, client) = Rig::connected();
    let mut events = Events::new(&client);
    rig.start_gathering(&client);
    flood(&client);
    let next = Pin::new(&mut events).poll_next(&mut Context::from_waker(Waker::noop()));
    assert!(next.is_pending());
    let deadline = rig.driver.poll_timeout();
    rig.driver.wake();
    assert!(rig.woken.take() || deadline.is_some());
}

#[test]
fn a_caller_that_is_ahead_of_a_full_socket_goes_on_at_a_deadline() {
    let (mut rig, client) = Rig::connected();
    let (mut call, woken) = held(&client);
    rig.start_turn();
    rig.driver.wake();
    assert!(!woken.take());

    (rig.driver).handle_timeout(rig.driver.poll_timeout().unwrap());
    rig.driver.wake();
    assert!(woken.take() && is_done(&mut call, Waker::noop()));
}

#[test]
fn callers_that_are_ahead_go_on_when_the_driver_is_dropped() {
    let (mut rig, client) = Rig::connected();
    client.update(|it| it.send("fills the socket"));
    rig.start_turn();
    let (mut call, woken) = held(&client);
    drop(rig);
    assert!(woken.take() && is_done(&mut call, Waker::noop()));
    assert!(is_done(&mut client.call(Publish(1)), Waker::noop()));
}
