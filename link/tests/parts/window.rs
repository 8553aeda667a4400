//! The window of unsettled publishes.

use allocation_counter::measure;
use bytes::Bytes;
use exuvia_link::parts::{Expiry, Ready, Window};
use exuvia_link::{Cause, PublishLimits, Token};
use fastrand::Rng;

use crate::{any_size, at, for_seeds, secs};

const TOKEN: Token = Token::new(1, 1);

/// A failure is the id of its publish.
struct Rig {
    window: Window<u64, u64>,
    ready: Ready,
}

impl Rig {
    fn new(configure: impl FnOnce(&mut PublishLimits)) -> Self {
        let mut limits = PublishLimits::default();
        configure(&mut limits);
        Self {
            window: Window::new(limits, TOKEN),
            ready: Ready::default(),
        }
    }

    fn push(&mut self, bytes: &[u8]) -> u64 {
        let encode = |log: &mut Vec<u8>| {
            log.extend_from_slice(bytes);
            Ok::<(), ()>(())
        };
        self.window.push(None, encode).unwrap()
    }

    fn publish_at(&mut self, second: u64) -> u64 {
        let id = self.push(b"x");
        self.window.tick(at(second));
        id
    }

    fn confirm(&mut self, id: u64) {
        self.window
            .confirm(id, Some(id % 3).filter(|it| *it > 0), &mut self.ready);
    }

    fn fail(&mut self, id: u64) {
        self.window.fail(id, |stored| stored.id, &mut self.ready);
    }

    fn shut(&mut self, second: u64) {
        self.window.shut(at(second), Cause::Eof);
        for id in self.window.first_id()..self.window.next_id() {
            self.window.requeue(id);
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Queued,
    InFlight,
    Confirmed,
    Failed,
    Withdrawn,
}

/// What the window should know of one publish.
struct Publish {
    bytes: Vec<u8>,
    state: State,
    sends: u8,
    held: bool,
    awaited: bool,
    /// Whether its failure has reached the application.
    told: bool,
}

impl Publish {
    fn is_open(&self) -> bool {
        matches!(self.state, State::Queued | State::InFlight)
    }
}

#[test]
fn every_publish_gets_one_outcome_under_any_calls() {
    for_seeds(150, |rng| {
        let mut rig = Rig::new(|limits| limits.max_count = 12);
        let mut model: Vec<Publish> = Vec::new();
        for _ in 0..400 {
            let first = model
                .iter()
                .position(Publish::is_open)
                .unwrap_or(model.len());
            assert_eq!(rig.window.first_id(), first as u64);
            assert_eq!(rig.window.has_room(), model.len() - first < 12);
            assert_eq!(
                rig.window.bytes(),
                model[first..].iter().map(|it| it.bytes.len()).sum()
            );
            let in_flight = model.iter().filter(|it| it.state == State::InFlight);
            assert_eq!(rig.window.in_flight(), in_flight.count());
            let finished = model.iter().all(|it| !it.is_open() && !it.held);
            assert_eq!(rig.window.is_finished(), finished);

            match rng.u8(..10) {
                0 if rig.window.has_room() => push(&mut rig, &mut model, rng),
                1 => send(&mut rig, &mut model),
                2 => flush(&mut rig, &mut model[..rng.usize(..=first)]),
                _ if model.is_empty() => {}
                _ => {
                    let id = rng.usize(first.saturating_sub(4)..model.len());
                    touch(&mut rig, id as u64, &mut model[id], rng);
                }
            }
        }
    });
}

fn push(rig: &mut Rig, model: &mut Vec<Publish>, rng: &mut Rng) {
    let invalid = |log: &mut Vec<u8>| {
        log.push(0);
        Err(())
    };
    assert_eq!(rig.window.push(None, invalid), Err(()));
    let bytes = vec![rng.u8(..); any_size(rng, 13)];
    assert_eq!(rig.push(&bytes), model.len() as u64);
    model.push(Publish {
        bytes,
        state: State::Queued,
        sends: 0,
        held: true,
        awaited: false,
        told: false,
    });
}

fn send(rig: &mut Rig, model: &mut [Publish]) {
    let next = rig.window.next_queued();
    let expected = model.iter().position(|it| it.state == State::Queued);
    assert_eq!(next.as_ref().map(|it| it.id as usize), expected);
    if let Some(stored) = next {
        let publish = &mut model[stored.id as usize];
        assert!(stored.bytes == publish.bytes && stored.sends == publish.sends);
        (publish.state, publish.sends) = (State::InFlight, publish.sends + 1);
    }
    rig.window.sent();
}

fn flush(rig: &mut Rig, settled: &mut [Publish]) {
    let mut expected = Vec::new();
    for (id, publish) in (0..).zip(&mut *settled) {
        if publish.state == State::Failed && !std::mem::replace(&mut publish.told, true) {
            expected.push(id);
        }
    }
    let result = rig.window.poll_flush(settled.len() as u64).done().unwrap();
    assert_eq!(result.err().unwrap_or_default().errors, expected);
}

fn touch(rig: &mut Rig, id: u64, publish: &mut Publish, rng: &mut Rng) {
    let (was_open, was) = (publish.is_open(), publish.state);
    match rng.u8(..7) {
        0 => {
            rig.confirm(id);
            publish.state = if was_open { State::Confirmed } else { was };
        }
        1 => {
            rig.fail(id);
            publish.state = if was_open { State::Failed } else { was };
        }
        2 => {
            rig.window.requeue(id);
            publish.state = if was_open { State::Queued } else { was };
        }
        _ if !publish.held => {}
        3 => {
            rig.window.release(id);
            publish.held = false;
        }
        4 => {
            rig.window.withdraw(id, &mut rig.ready);
            publish.held = false;
            if was_open && publish.sends == 0 {
                publish.state = State::Withdrawn;
            }
        }
        _ => {
            let expected = match was {
                State::Confirmed => Some(Ok(id % 3)),
                State::Failed => Some(Err(id)),
                _ => None,
            };
            assert_eq!(rig.window.poll_outcome(id).done(), expected);
            (publish.held, publish.awaited) = (was_open, true);
            publish.told |= !was_open;
        }
    }
    let woken = was_open && !publish.is_open() && publish.held && publish.awaited;
    assert_eq!(rig.ready.pop(), woken.then_some(TOKEN.part(id)));
}

#[test]
fn the_gate_runs_from_the_call_or_from_the_loss() {
    let mut rig = Rig::new(|_| {});
    let in_flight = rig.publish_at(0);
    rig.window.sent();
    rig.shut(20);
    let later = rig.publish_at(25);
    for (id, second) in [(in_flight, 30), (later, 35)] {
        assert_eq!(rig.window.deadline(), Some(at(second)));
        assert_eq!(rig.window.expired(at(second - 1)), None);
        let expiry = Expiry::Gate(secs(10), Cause::Eof);
        assert_eq!(rig.window.expired(at(second)), Some((id, expiry)));
        rig.fail(id);
    }
    assert_eq!(rig.window.deadline(), None);
}

#[test]
fn a_flap_does_not_restart_the_gate_but_a_confirm_does() {
    let mut rig = Rig::new(|_| {});
    rig.shut(0);
    let [first, _] = [rig.publish_at(0), rig.publish_at(1)];
    rig.window.open();
    rig.window.sent();
    rig.shut(5);
    assert_eq!(rig.window.deadline(), Some(at(10)));
    rig.window.open();
    rig.window.sent();
    rig.confirm(first);
    rig.shut(8);
    assert_eq!(rig.window.deadline(), Some(at(18)));
}

#[test]
fn a_flap_does_not_restart_the_gate_of_a_publish_that_waits_for_room() {
    let mut rig = Rig::new(|limits| limits.max_count = 1);
    rig.shut(0);
    let first = rig.publish_at(0);
    let place = rig.window.take_place();
    rig.window.tick(at(1));
    rig.window.open();
    rig.shut(9);
    rig.fail(first);
    let second = rig.push(b"y");
    rig.window.leave(place, Some(second));
    rig.window.tick(at(10));
    assert_eq!(rig.window.deadline(), Some(at(11)));
}

#[test]
fn the_confirm_deadline_covers_the_wait_for_room_and_the_gate_does_not() {
    let mut rig = Rig::new(|limits| limits.max_count = 1);
    let first = rig.publish_at(0);
    rig.window.sent();
    let place = rig.window.take_place();
    rig.window.tick(at(2));
    let token = rig.window.await_front();
    rig.shut(30);
    rig.fail(first);
    assert_eq!(rig.ready.pop(), Some(token));
    let second = rig.push(b"y");
    rig.window.leave(place, Some(second));
    rig.window.tick(at(31));
    assert_eq!(rig.window.deadline(), Some(at(40)));
    rig.window.open();
    assert_eq!(rig.window.expired(at(61)), None);
    let expiry = Expiry::Confirm(secs(60));
    assert_eq!(rig.window.expired(at(62)), Some((second, expiry)));
}

#[test]
fn a_gate_of_zero_refuses_only_while_it_is_shut() {
    let mut rig = Rig::new(|limits| limits.gate = secs(0));
    assert_eq!(rig.window.refusal(), None);
    rig.shut(0);
    assert_eq!(
        rig.window.refusal(),
        Some(Expiry::Gate(secs(0), Cause::Eof))
    );
}

#[test]
fn a_chained_body_counts_against_the_limit_and_may_pass_it_alone() {
    let mut rig = Rig::new(|limits| limits.max_bytes = 4);
    let body = Some(Bytes::from_static(b"large"));
    let id = rig.window.push(body, |_| Ok::<(), ()>(())).unwrap();
    assert!(!rig.window.has_room());
    assert!(rig.window.poll_flush(id + 1).done().is_none());
    rig.confirm(id);
    assert!(rig.window.has_room());
    assert_eq!(rig.ready.pop(), Some(TOKEN));
}

#[test]
fn failures_that_nobody_collects_are_bounded_and_all_counted() {
    for (max_bytes, kept) in [(usize::MAX, 10_000), (1000, 100)] {
        let mut rig = Rig::new(|limits| limits.max_bytes = max_bytes);
        for _ in 0..12_000 {
            let id = rig.push(&[0; 10]);
            rig.window.release(id);
            rig.fail(id);
        }
        assert_eq!(
            [(); 2].map(|()| rig.window.take_unnoticed()),
            [Some(0), None]
        );
        let failures = rig.window.poll_flush(12_000).done().unwrap().unwrap_err();
        assert_eq!((failures.errors.len(), failures.count()), (kept, 12_000));
        assert_eq!(rig.window.poll_flush(12_000).done(), Some(Ok(())));
    }
}

#[test]
fn a_large_window_is_confirmed_in_reverse() {
    let mut rig = Rig::new(|limits| limits.max_count = 100_000);
    while rig.window.has_room() {
        rig.publish_at(0);
        rig.window.sent();
    }
    (0..100_000).rev().for_each(|id| rig.confirm(id));
    assert_eq!((rig.window.first_id(), rig.window.bytes()), (100_000, 0));
}

#[test]
fn the_memory_of_one_huge_message_is_given_back() {
    let mut rig = Rig::new(|limits| limits.max_bytes = 1 << 20);
    let cost = measure(|| {
        let id = rig.push(&vec![0; 32 << 20]);
        rig.confirm(id);
    });
    assert!(cost.bytes_current <= 8 << 20, "{cost:?}");
}

#[test]
fn the_steady_state_allocates_nothing() {
    let mut rig = Rig::new(|_| {});
    let mut run = || {
        for _ in 0..5000 {
            let id = rig.push(&[0; 64]);
            rig.window.release(id);
            rig.window.tick(at(1));
            rig.window.sent();
            if let Some(old) = id.checked_sub(100) {
                rig.confirm(old);
            }
        }
    };
    run();
    assert_eq!(measure(run).count_total, 0);
}

#[test]
fn a_wait_for_room_ends_at_the_confirm_timeout() {
    let mut rig = Rig::new(|limits| limits.confirm_timeout = secs(5));
    let place = rig.window.take_place();
    rig.window.tick(at(1));
    assert_eq!(rig.window.place_deadline(), Some(at(6)));
    rig.window.expire_places(at(6), &mut rig.ready);
    let expiry = rig.window.turned_away(place);
    assert_eq!(expiry, Some(Expiry::Confirm(secs(5))));
    assert_eq!(rig.ready.pop(), Some(TOKEN));
}
