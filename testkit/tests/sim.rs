//! The simulator on a fixed set of seeds.
//!
//! `EXUVIA_SIM_SEEDS=500000` runs that many, and `EXUVIA_SIM_SEEDS=17..18` replays seed 17.

use std::env;
use std::ops::Range;

use exuvia_testkit::sim::{Coverage, Mode, Protocol, Simulation};

const PROTOCOLS: [Protocol; 2] = [Protocol::Amqp, Protocol::Nats];

fn seeds() -> Range<u64> {
    let text = env::var("EXUVIA_SIM_SEEDS").unwrap_or_else(|_| "1000".into());
    let (from, to) = text.split_once("..").unwrap_or(("0", &text));
    let number = |text: &str| text.parse().expect("EXUVIA_SIM_SEEDS is COUNT or FROM..TO");
    number(from)..number(to)
}

fn run(protocol: Protocol, mode: Mode) -> Coverage {
    let simulation = Simulation::new(protocol, mode);
    let coverage = simulation.run(seeds()).unwrap_or_else(|failure| {
        let (seed, trace) = (failure.seed, simulation.trace(failure.seed));
        panic!(
            "{trace}replay it with EXUVIA_SIM_SEEDS={seed}..{}",
            seed + 1
        )
    });
    println!("{protocol:?}, {mode:?}, seeds {:?}: {coverage:#?}", seeds());
    coverage
}

/// A simulator that no longer reaches a situation would pass without testing it.
fn assert_reached(coverage: &Coverage, situations: usize) {
    let enough_seeds = seeds().end - seeds().start >= 1000;
    assert!(
        !enough_seeds || coverage.len() == situations,
        "{coverage:#?}"
    );
}

#[test]
fn amqp_outcomes_are_true_under_faults() {
    assert_reached(&run(Protocol::Amqp, Mode::Honest), 21);
}

#[test]
fn amqp_keeps_its_deadlines_with_a_hostile_broker() {
    run(Protocol::Amqp, Mode::Hostile);
}

#[test]
fn nats_outcomes_are_true_under_faults() {
    assert_reached(&run(Protocol::Nats, Mode::Honest), 14);
}

#[test]
fn nats_keeps_its_deadlines_with_a_hostile_server() {
    run(Protocol::Nats, Mode::Hostile);
}

#[test]
#[cfg(feature = "jetstream")]
fn jetstream_outcomes_are_true_and_consumers_resume_under_faults() {
    assert_reached(&run(Protocol::JetStream, Mode::Honest), 12);
}

#[test]
#[cfg(feature = "jetstream")]
fn jetstream_keeps_its_deadlines_with_a_hostile_server() {
    run(Protocol::JetStream, Mode::Hostile);
}

#[test]
fn a_seed_replays_exactly() {
    for protocol in PROTOCOLS {
        let simulation = Simulation::new(protocol, Mode::Honest);
        for seed in 0..50 {
            assert_eq!(simulation.trace(seed), simulation.trace(seed));
            assert_ne!(simulation.trace(seed), simulation.trace(seed + 1));
        }
    }
}
