//! Every fuzz target on its seeds, and on seeded mutations of them.

use exuvia_testkit::fuzz::TARGETS;
use fastrand::Rng;

#[test]
fn every_target_holds_on_its_seeds_and_their_mutations() {
    for target in TARGETS {
        let (seeds, mut rng) = ((target.seeds)(), Rng::with_seed(1));
        seeds.iter().for_each(|seed| (target.run)(seed));
        for _ in 0..2000 {
            let mut input = rng.choice(&seeds).unwrap().clone();
            for _ in 0..rng.u8(1..4) {
                let donor = rng.choice(&seeds).unwrap();
                mutate(&mut input, donor, &mut rng);
            }
            let outcome = std::panic::catch_unwind(|| (target.run)(&input));
            assert!(outcome.is_ok(), "{}: {}", target.name, input.escape_ascii());
        }
    }
}

fn mutate(input: &mut Vec<u8>, donor: &[u8], rng: &mut Rng) {
    let mut short_range = |len: usize| {
        let start = rng.usize(..=len);
        start..len.min(start + rng.usize(..6))
    };
    let (to, from) = (short_range(input.len()), short_range(donor.len()));
    match input.get_mut(to.start) {
        Some(byte) if rng.bool() => *byte ^= 1 << rng.u8(..8),
        _ => drop(input.splice(to, donor[from].iter().copied())),
    }
}
