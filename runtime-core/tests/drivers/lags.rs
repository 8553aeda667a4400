//! A driver that outruns its reader.

use std::task::Waker;
use std::time::Duration;

use exuvia_runtime::link::{Instant, Machine};
use exuvia_runtime::{Handle, Waiting};

use crate::raw::Raw;
use crate::rig::Rig;

const LOT: usize = 1 << 20;

impl Rig {
    /// Takes a turn in which `count` bytes arrive.
    fn read(&mut self, now: Instant, count: usize) {
        self.start_turn();
        self.wire.inbound.push(&vec![0; count]);
        self.driver.handle_read(now, &mut self.wire.inbound);
        self.driver.wake();
    }

    /// Has woken a reader, which has not come back.
    fn with_woken_reader() -> (Self, Handle<Raw>) {
        let (mut rig, client) = Self::connected();
        wait(&client);
        rig.read(Instant::ZERO, 1);
        (rig, client)
    }
}

fn wait(client: &Handle<Raw>) {
    let poll = client.poll(&mut Waiting::default(), Waker::noop(), |it| {
        it.take(usize::MAX)
    });
    assert!(poll.is_pending());
}

#[test]
fn reading_pauses_behind_a_woken_reader_until_it_waits_again() {
    let (mut rig, client) = Rig::with_woken_reader();
    rig.read(Instant::ZERO, LOT / 4);
    assert!(rig.driver.wants_read());
    rig.read(Instant::ZERO, LOT);
    assert!(!rig.driver.wants_read() && !rig.woken.take());

    wait(&client);
    assert!(rig.driver.wants_read() && rig.woken.take());
}

#[test]
fn a_slow_reader_pauses_reading_only_once() {
    let (mut rig, _client) = Rig::with_woken_reader();
    rig.read(Instant::ZERO, LOT);
    let deadline = rig.driver.poll_timeout().unwrap();
    assert_eq!(deadline.since_origin().as_millis(), 2);
    rig.driver.handle_timeout(deadline);
    assert!(rig.driver.wants_read());
    rig.read(deadline, LOT);
    assert!(rig.driver.wants_read());
}

#[test]
fn a_large_message_does_not_wait_for_somebody_who_was_woken_long_ago() {
    let (mut rig, _client) = Rig::with_woken_reader();
    rig.read(Instant::ZERO + Duration::from_millis(2), LOT);
    assert!(rig.driver.wants_read());
}

#[test]
fn a_late_turn_after_a_pause_reads_before_anything_times_out() {
    let (mut rig, client) = Rig::with_woken_reader();
    rig.read(Instant::ZERO, LOT);
    let (before, late) = (
        client.inspect(|it| it.ticks),
        Instant::ZERO + Duration::from_secs(60),
    );
    rig.driver.handle_timeout(late);
    assert_eq!(client.inspect(|it| it.ticks), before);
    rig.driver.handle_timeout(late);
    assert_eq!(client.inspect(|it| it.ticks), before + 1);
}

#[test]
fn a_new_socket_does_not_inherit_a_pause() {
    let (mut rig, _client) = Rig::with_woken_reader();
    rig.read(Instant::ZERO, LOT);
    (rig.driver).handle_connected(Instant::ZERO, rig.wire.generation());
    assert!(rig.driver.wants_read());
}
