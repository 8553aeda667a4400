//! Whole clients, with the fuzzer's bytes in the place of the simulator's seed.

use crate::sim::{Mode, Protocol, Simulation};

/// The AMQP client under calls, cuts and time. An odd first byte makes the broker hostile.
pub fn amqp_client(data: &[u8]) {
    simulate(Protocol::Amqp, data);
}

/// The NATS client under calls, cuts and time. An odd first byte makes the server hostile.
pub fn nats_client(data: &[u8]) {
    simulate(Protocol::Nats, data);
}

/// JetStream under calls, cuts, elections and time. An odd first byte makes the server hostile.
#[cfg(feature = "jetstream")]
pub fn jetstream(data: &[u8]) {
    simulate(Protocol::JetStream, data);
}

fn simulate(protocol: Protocol, data: &[u8]) {
    if let Some((first, decisions)) = data.split_first() {
        let mode = [Mode::Honest, Mode::Hostile][usize::from(first % 2)];
        Simulation::new(protocol, mode).follow(decisions);
    }
}

/// Any bytes are a valid run.
pub(super) fn seeds() -> Vec<Vec<u8>> {
    let run = |seed: u8| {
        let mut bytes = vec![seed; 400];
        fastrand::Rng::with_seed(seed.into()).fill(&mut bytes[1..]);
        bytes
    };
    (0..16).map(run).collect()
}
