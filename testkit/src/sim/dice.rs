//! The one source of a run's decisions.

use std::time::Duration;

/// Decisions from a seed, or from a fuzzer's bytes. Once those run out, every number is zero.
#[derive(Debug)]
pub(crate) enum Dice {
    Seeded(fastrand::Rng),
    Scripted(std::vec::IntoIter<u8>),
}

impl Dice {
    pub(crate) fn seeded(seed: u64) -> Self {
        Self::Seeded(fastrand::Rng::with_seed(seed))
    }

    pub(crate) fn scripted(bytes: &[u8]) -> Self {
        Self::Scripted(Vec::from(bytes).into_iter())
    }

    pub(crate) fn is_spent(&self) -> bool {
        matches!(self, Self::Scripted(bytes) if bytes.len() == 0)
    }

    /// A number in `0..bound`, or zero if there is none.
    pub(crate) fn below(&mut self, bound: usize) -> usize {
        match self {
            _ if bound <= 1 => 0,
            // A fixed width makes a seed mean the same on every machine.
            Self::Seeded(rng) => rng.u32(..bound as u32) as usize,
            Self::Scripted(bytes) => {
                let digits = bytes.take((bound - 1).ilog2() as usize / 8 + 1);
                digits.fold(0, |sum, digit| sum << 8 | usize::from(digit)) % bound
            }
        }
    }

    /// True once in `times`, and never once the bytes have run out.
    pub(crate) fn one_in(&mut self, times: usize) -> bool {
        self.below(times) == times - 1
    }

    pub(crate) fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    pub(crate) fn millis(&mut self, choices: &[u64]) -> Duration {
        Duration::from_millis(self.pick(choices))
    }

    /// How many bytes one read or write moves.
    pub(crate) fn chunk(&mut self) -> usize {
        match self.below(8) {
            ..5 => usize::MAX,
            5 => 1 + self.below(4),
            _ => 1 + self.below(200),
        }
    }

    /// Each choice as often as its weight says, with about a third of them left out. Runs that lack
    /// some kinds of step reach states that a mix of all kinds rarely does. The first always stays.
    pub(crate) fn menu<T: Copy>(&mut self, weighted: &[(T, usize)]) -> Vec<T> {
        let mut menu = Vec::new();
        for &(choice, weight) in weighted {
            if menu.is_empty() || !self.one_in(3) {
                menu.extend(std::iter::repeat_n(choice, weight));
            }
        }
        menu
    }
}
