//! Counting AMQP acks, which may come singly, in runs, and out of order.

use std::collections::BTreeSet;

/// The delivery tags that one channel has seen acknowledged.
#[derive(Default)]
pub struct Settled {
    /// Every tag up to this one.
    run: u64,
    beyond: BTreeSet<u64>,
}

impl Settled {
    /// Records a `basic.ack`, given its fields.
    pub fn ack(&mut self, tag: u64, multiple: bool) {
        if multiple || tag <= self.run + 1 {
            self.run = self.run.max(tag);
        } else {
            self.beyond.insert(tag);
        }
        while let Some(&first) = self.beyond.first()
            && first <= self.run + 1
        {
            self.run = self.run.max(first);
            self.beyond.pop_first();
        }
    }

    /// How many different tags are acknowledged.
    pub fn count(&self) -> u64 {
        self.run + self.beyond.len() as u64
    }
}
