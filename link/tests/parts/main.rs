//! Each shared part against a plain model of it, on seeded input.

mod credit;
mod events;
mod inbound;
mod outbound;
mod outbox;
mod supervisor;
mod timers;
mod window;
mod work;

use std::time::Duration;

use exuvia_link::Instant;
use fastrand::Rng;

/// Runs `case` once for each seed. A failure's output ends with the seed that caused it.
fn for_seeds(count: u64, case: impl Fn(&mut Rng)) {
    for seed in 0..count {
        println!("seed {seed}");
        case(&mut Rng::with_seed(seed));
    }
}

/// A size below `1 << bits`, with every order of magnitude equally likely.
fn any_size(rng: &mut Rng, bits: u32) -> usize {
    let bits = rng.u32(..=bits);
    rng.usize(..1 << bits)
}

fn noise(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    Rng::with_seed(1).fill(&mut bytes);
    bytes
}

fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn at(second: u64) -> Instant {
    Instant::ZERO + secs(second)
}
