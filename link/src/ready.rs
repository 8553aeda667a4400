//! Telling the driver who can make progress.

use alloc::collections::VecDeque;

use hashbrown::HashSet;

/// Names something that can be waited for on one client.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Token {
    key: u64,
    /// The kind in the top byte, and the part below it.
    detail: u64,
}

impl Token {
    /// The first connect has its result, or the client has ended.
    pub const LIFECYCLE: Self = Self::new(u8::MAX, 0);

    /// There is a new event.
    pub const EVENTS: Self = Self::new(u8::MAX, 1);

    /// Each sleep is a part of this.
    pub(crate) const SLEEP: Self = Self::new(u8::MAX, 2);

    const PART_BITS: u32 = 56;

    /// The token of the object `key` among those of one `kind`. Kind 255 is taken.
    #[inline]
    pub const fn new(kind: u8, key: u64) -> Self {
        let detail = (kind as u64) << Self::PART_BITS;
        Self { key, detail }
    }

    /// The token of one numbered part of this object, such as one publish of a publisher.
    #[inline]
    pub const fn part(self, number: u64) -> Self {
        let mask = (1 << Self::PART_BITS) - 1;
        Self {
            key: self.key,
            detail: self.detail & !mask | number.wrapping_add(1) & mask,
        }
    }
}

/// The tokens that are ready, each once, in the order in which they became so.
#[derive(Debug, Default)]
pub struct Ready {
    order: VecDeque<Token>,
    queued: HashSet<Token>,
}

impl Ready {
    /// Marks `token` as ready. This hashes, so call it on a change of state and not per message.
    pub fn signal(&mut self, token: Token) {
        if self.queued.insert(token) {
            self.order.push_back(token);
        }
    }

    /// Whether no token is ready.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.order.is_empty()
    }

    /// Takes the token that has been ready longest.
    #[inline]
    pub fn pop(&mut self) -> Option<Token> {
        let token = self.order.pop_front()?;
        self.queued.remove(&token);
        Some(token)
    }
}
