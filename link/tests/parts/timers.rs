//! Timers against a list.

use std::time::Duration;

use exuvia_link::Instant;
use exuvia_link::parts::Timers;

use crate::{at, for_seeds, secs};

#[test]
fn timers_fire_once_in_order_and_never_early_or_after_a_cancel() {
    for_seeds(100, |rng| {
        let mut timers = Timers::default();
        let (mut now, mut set) = (at(1), Vec::new());
        for _ in 0..60 {
            let (key, span) = (set.len(), secs(rng.u64(..20)));
            now += secs(rng.u64(..3));
            let timer = match rng.bool() {
                true => timers.at(now + span, key),
                false => timers.after(span, key),
            };
            assert!(timers.next().is_some_and(|next| next <= now + span));
            set.push((timer, Some(now + span)));
            if rng.u8(..3) == 0 {
                let (timer, deadline) = &mut set[rng.usize(..=key)];
                timers.cancel(*timer);
                *deadline = None;
            }
            while let Some(key) = timers.pop(now) {
                let earliest = set.iter().filter_map(|it| it.1).min();
                assert!(earliest.is_some_and(|at| at <= now));
                assert_eq!(set[key].1.take(), earliest);
            }
            assert_eq!(timers.next(), set.iter().filter_map(|it| it.1).min());
            assert!(timers.next().is_none_or(|next| next > now));
            assert!(set.iter().all(|it| timers.deadline(it.0) == it.1));
        }
    });
}

#[test]
fn an_endless_timer_asks_for_no_wakeup() {
    let mut timers = Timers::default();
    let timer = timers.after(Duration::MAX, ());
    assert_eq!((timers.pop(at(5)), timers.next()), (None, None));
    assert_eq!(timers.deadline(timer), Some(Instant::NEVER));
}
