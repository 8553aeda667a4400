//! Loopback ports that stay ours while nothing listens on them.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};
use std::{fmt, process};

use crate::process::hold_spawns;

/// Below the ports that Linux and macOS give to outgoing connections.
const RANGE: Range<u32> = 16_000..32_000;

/// A free TCP port on 127.0.0.1, reserved until this value is dropped.
///
/// The reservation is a UDP socket with the same number. Every process that uses this rig sees it,
/// it holds while a broker restarts, and it cannot outlive its owner.
#[derive(Debug)]
pub struct Port {
    address: SocketAddr,
    _reservation: UdpSocket,
}

impl Port {
    /// Reserves a port. Connections to it are refused until something listens there.
    #[must_use]
    pub fn reserve() -> Self {
        // Counting upwards delays reuse, so a client that outlives its test finds nobody there.
        static TAKEN: AtomicU32 = AtomicU32::new(0);
        let span = RANGE.end - RANGE.start;
        let first = process::id().wrapping_mul(997) % span;
        RANGE
            .map(|_| RANGE.start + (first + TAKEN.fetch_add(1, Ordering::Relaxed)) % span)
            .find_map(|number| Self::try_reserve(number as u16))
            .expect("a free loopback port")
    }

    fn try_reserve(number: u16) -> Option<Self> {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, number));
        let reservation = UdpSocket::bind(address).ok()?;
        let _spawns = hold_spawns();
        TcpListener::bind(address).ok()?;
        Some(Self {
            address,
            _reservation: reservation,
        })
    }

    /// The port's number.
    #[must_use]
    pub fn number(&self) -> u16 {
        self.address.port()
    }

    /// 127.0.0.1 with this port.
    #[must_use]
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

/// Shows `127.0.0.1:PORT`.
impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}
