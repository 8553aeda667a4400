//! The buffers of one socket.

mod inbound;
mod outbound;
mod stock;
mod view;

use core::sync::atomic::{AtomicU64, Ordering};

pub use inbound::Inbound;
pub use outbound::{Batch, Outbound};
pub use stock::Stock;
pub use view::View;

/// Both buffers of one socket. Keep it beside the socket, and drop the two together: that is what
/// keeps half a frame from reaching the next socket.
#[derive(Debug)]
#[non_exhaustive]
pub struct Wire {
    /// Bytes read from the socket.
    pub inbound: Inbound,
    /// Bytes to write to it.
    pub outbound: Outbound,
}

impl Wire {
    /// Empty buffers with a generation of their own, for using a `Connection` directly. A client
    /// accepts only the wires that it handed out.
    #[expect(clippy::new_without_default, reason = "no two are equal")]
    pub fn new() -> Self {
        let generation = Generation(unique());
        Self {
            inbound: Inbound::new(generation),
            outbound: Outbound::new(generation),
        }
    }

    /// The socket that these buffers belong to.
    pub fn generation(&self) -> Generation {
        self.inbound.generation()
    }
}

/// Names one socket. No other socket in the process, of any client, has the same generation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Generation(u64);

/// A number that no other call in this process returns. Only ever compare it for equality, so
/// that a run does not depend on what other clients did.
pub fn unique() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}
