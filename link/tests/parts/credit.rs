//! The credit controller, under readers of different kinds.

use std::time::Duration;

use exuvia_link::Instant;
use exuvia_link::parts::{CreditController, Occupancy};

use crate::{at, for_seeds, secs};

const MILLISECOND: Duration = Duration::from_millis(1);

/// Delivers one window, which takes the reader `work` for each delivery. Returns when it is done.
fn read_window(
    controller: &mut CreditController,
    start: Instant,
    work: Duration,
    delivery_count: u32,
) -> Instant {
    let window = controller.window();
    controller.handle_arrival(start, Occupancy::Empty);
    (0..window).for_each(|_| controller.record_delivery(delivery_count));
    let end = start + work * window;
    assert_eq!(controller.handle_wait(end, 0), None);
    end
}

fn collect_windows(mut controller: CreditController, work: Duration, count: u32) -> Vec<u32> {
    let mut now = at(1);
    let windows = (0..6).map(|_| {
        now = read_window(&mut controller, now, work, count);
        controller.window()
    });
    windows.collect()
}

#[test]
fn a_fast_reader_grows_fourfold_up_to_the_limit() {
    let controller = CreditController::new(1, 256);
    let windows = collect_windows(controller.clone(), Duration::ZERO, 0);
    assert_eq!(windows, [4, 16, 64, 256, 256, 256]);
    let windows = collect_windows(controller.with_speed_limit(16), Duration::ZERO, 0);
    assert_eq!(windows, [4, 16, 16, 16, 16, 16]);
}

#[test]
fn a_slow_reader_gets_more_only_on_a_slow_link() {
    let mut controller = CreditController::new(1, 256);
    let work = 200 * MILLISECOND;
    assert_eq!(collect_windows(controller.clone(), work, 0), [1; 6]);
    controller.set_round_trip(400 * MILLISECOND);
    assert_eq!(collect_windows(controller, work, 0), [4, 7, 7, 7, 7, 7]);
}

#[test]
fn delivery_counts_stop_growth_and_lead_back_to_one() {
    for initial_window in [1, 64] {
        let controller = CreditController::new(initial_window, 256);
        assert_eq!(collect_windows(controller, Duration::ZERO, 1), [1; 6]);
    }
}

#[test]
fn a_single_redelivery_does_not_shrink_the_window() {
    let mut controller = CreditController::new(64, 256);
    controller.handle_arrival(at(1), Occupancy::Empty);
    for delivery_count in [0, 5, 0] {
        controller.record_delivery(delivery_count);
    }
    assert_eq!(controller.window(), 64);
}

#[test]
fn a_reader_that_slows_down_keeps_a_second_of_work() {
    let mut controller = CreditController::new(256, 256);
    for index in 0..=20 {
        controller.handle_arrival(at(1) + 100 * MILLISECOND * index, Occupancy::Buffered);
        controller.record_delivery(0);
    }
    assert_eq!(controller.window(), 10);
}

#[test]
fn an_idle_queue_does_not_shrink_the_window() {
    let mut controller = CreditController::new(256, 256);
    for minute in 0..5 {
        controller.handle_arrival(at(60 * minute), Occupancy::Empty);
        controller.record_delivery(0);
    }
    assert_eq!(controller.window(), 256);
}

#[test]
fn a_starving_reader_waits_longer_for_a_higher_delivery_count() {
    for (delivery_count, delay_ms) in [(0, 0), (2, 0), (3, 100), (5, 400), (20, 10_000)] {
        let mut controller = CreditController::new(1, 256);
        controller.handle_arrival(at(1), Occupancy::Empty);
        controller.record_delivery(delivery_count);
        let deadline = controller.handle_wait(at(1), 1).unwrap_or(at(1));
        assert_eq!(deadline - at(1), delay_ms * MILLISECOND);
        assert_eq!(controller.handle_wait(deadline, 1), None);
        assert_eq!(controller.window(), 4);
    }
}

#[test]
fn the_window_stays_in_bounds_and_never_starves_a_reader() {
    for_seeds(200, |rng| {
        let max_window = rng.u32(1..600);
        let mut controller = CreditController::new(rng.u32(..4), max_window);
        let (mut now, mut demand) = (at(0), 1);
        for _ in 0..200 {
            now += Duration::from_micros(1 << rng.u32(..24));
            let before = controller.window();
            if rng.bool() {
                let occupancies = [Occupancy::Empty, Occupancy::Unsettled, Occupancy::Buffered];
                controller.handle_arrival(now, occupancies[rng.usize(..3)]);
                let delivery_count = rng.u32(..30) * rng.u32(..2);
                (0..rng.u32(1..=before)).for_each(|_| controller.record_delivery(delivery_count));
            } else if rng.u8(..8) > 0 {
                assert_eq!(controller.handle_wait(now, rng.u32(..before)), None);
            } else {
                if let Some(deadline) = controller.handle_wait(now, before) {
                    assert!(deadline - now <= secs(10));
                    now = deadline;
                    assert_eq!(controller.handle_wait(now, before), None);
                }
                demand = (before + 1).min(max_window);
            }
            assert!((demand..=max_window.min(4 * before)).contains(&controller.window()));
        }
    });
}
