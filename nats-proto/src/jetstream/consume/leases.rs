//! Automatic progress acks, for as long as a delivery or its token exists unsettled.

use alloc::boxed::Box;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, Ordering};
use core::time::Duration;

use exuvia_link::Instant;

use crate::client::Io;

/// Keeps one delivery from timing out. Dropping it ends that without needing the client.
#[derive(Clone, Debug)]
pub(super) struct Lease(Arc<Terms>);

#[derive(Debug)]
struct Terms {
    ack_subject: Box<[u8]>,
    ended: AtomicBool,
}

impl Lease {
    pub(super) fn end(&self) {
        self.0.ended.store(true, Ordering::Relaxed);
    }
}

#[derive(Debug)]
pub(super) struct Leases {
    every: Duration,
    granted: Vec<Weak<Terms>>,
    due: Option<Instant>,
}

impl Leases {
    /// Three renewals in each `ack_wait` leave time for one to be lost.
    pub(super) fn new(ack_wait: Duration) -> Self {
        Self {
            every: (ack_wait / 3).max(Duration::from_millis(1)),
            granted: Vec::new(),
            due: None,
        }
    }

    pub(super) fn grant(&mut self, now: Instant, ack_subject: &[u8]) -> Lease {
        if self.granted.len() == self.granted.capacity() {
            self.granted.retain(|terms| terms.strong_count() > 0);
            self.granted.reserve(self.granted.len());
        }
        let terms = Arc::new(Terms {
            ack_subject: ack_subject.into(),
            ended: AtomicBool::new(false),
        });
        self.granted.push(Arc::downgrade(&terms));
        self.due.get_or_insert(now + self.every);
        Lease(terms)
    }

    pub(super) fn run(&mut self, now: Instant, io: &mut Io<'_>) {
        if self.due.is_none_or(|due| due > now) {
            return;
        }
        self.granted.retain(|terms| {
            let running = terms
                .upgrade()
                .filter(|it| !it.ended.load(Ordering::Relaxed));
            running.is_some_and(|it| {
                !io.is_connected() || io.hint(&it.ack_subject, &[b"+WPI"]).is_ok()
            })
        });
        self.due = (!self.granted.is_empty()).then_some(now + self.every);
    }

    /// Renews at once, to make up for an outage.
    pub(super) fn hurry(&mut self) {
        self.due = self.due.map(|_| Instant::ZERO);
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.due
    }
}
