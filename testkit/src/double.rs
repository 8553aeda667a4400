//! What the in-memory brokers have in common.

use exuvia_link::Instant;

/// One accepted connection. A broker never uses an id twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PeerId(pub(crate) u64);

/// A broker as a pure, deterministic state machine that speaks real bytes.
///
/// Calls that name a connection which has ended do nothing.
pub trait Double: Send + 'static {
    /// The scheme of URLs that reach this kind of broker.
    const SCHEME: &'static str;

    /// Accepts a connection.
    fn accept(&mut self, now: Instant) -> PeerId;

    /// Takes bytes from a client, split anywhere.
    fn handle_read(&mut self, now: Instant, peer: PeerId, bytes: &[u8]);

    /// Notes that a client's socket is gone.
    fn handle_closed(&mut self, now: Instant, peer: PeerId);

    /// Runs whatever is due at `now`.
    fn handle_timeout(&mut self, now: Instant);

    /// Appends the bytes that are waiting for a client.
    fn poll_transmit(&mut self, now: Instant, peer: PeerId, out: &mut Vec<u8>);

    /// When [`handle_timeout`](Self::handle_timeout) is next needed.
    fn poll_timeout(&self) -> Option<Instant>;

    /// Whether the broker is reading from this client. If not, its bytes wait in the transport.
    fn wants_read(&self, peer: PeerId) -> bool;

    /// Whether the broker has closed this connection and has nothing more to transmit on it.
    fn has_hung_up(&self, peer: PeerId) -> bool;

    /// Drops every connection, and whatever a real broker would not keep over a restart.
    fn restart(&mut self, now: Instant);

    /// Everything that clients did which breaks the protocol or which this broker does not model.
    fn violations(&self) -> &[String];
}
