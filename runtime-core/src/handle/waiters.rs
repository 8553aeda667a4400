//! Who to wake for which token.

use std::num::NonZeroU64;
use std::task::Waker;

use exuvia_link::Token;
use hashbrown::HashMap;

/// A future's registration with its client, which it withdraws when it stops waiting.
#[derive(Debug, Default)]
pub struct Waiting(Option<(Token, NonZeroU64)>);

#[derive(Default)]
pub(super) struct Waiters {
    by_token: HashMap<Token, Group>,
    /// Emptied groups, kept so that waiting allocates nothing.
    spares: Vec<Group>,
    next_serial: u64,
}

/// In the order of their serial numbers.
type Group = Vec<(u64, Waker)>;

impl Waiters {
    pub(super) fn register(&mut self, waiting: &mut Waiting, token: Token, waker: &Waker) {
        self.next_serial += 1;
        let spare = || self.spares.pop().unwrap_or_default();
        let group = self.by_token.entry(token).or_insert_with(spare);
        group.push((self.next_serial, waker.clone()));
        waiting.0 = NonZeroU64::new(self.next_serial).map(|serial| (token, serial));
    }

    #[inline]
    pub(super) fn forget(&mut self, waiting: &mut Waiting) {
        if let Some((token, serial)) = waiting.0 {
            waiting.0 = None;
            self.remove(token, serial.get());
        }
    }

    #[inline(never)]
    fn remove(&mut self, token: Token, serial: u64) {
        if let Some(group) = self.by_token.get_mut(&token)
            && let Ok(index) = group.binary_search_by_key(&serial, |waiter| waiter.0)
        {
            group.remove(index);
            if group.is_empty() {
                self.spares.extend(self.by_token.remove(&token));
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_token.is_empty()
    }

    pub(super) fn take(&mut self, token: Token, woken: &mut Vec<Waker>) {
        if let Some(mut group) = self.by_token.remove(&token) {
            woken.extend(group.drain(..).map(|waiter| waiter.1));
            self.spares.push(group);
        }
    }
}
