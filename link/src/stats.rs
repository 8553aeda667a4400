//! Counters.

/// What a client has done since it was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Messages handed to a socket, resends included.
    pub messages_sent: u64,
    /// Messages that arrived.
    pub messages_received: u64,
    /// Protocol bytes handed to a socket.
    pub bytes_sent: u64,
    /// Protocol bytes parsed.
    pub bytes_received: u64,
    /// Connections made after the first.
    pub reconnects: u64,
    /// Messages sent again because their fate was unknown.
    pub resends: u64,
    /// Messages that arrived and were dropped at a limit, and JetStream acks that were never sent.
    pub drops: u64,
    /// Bytes now held for publishes that are unsent or unconfirmed.
    pub buffered_out: u64,
    /// Bytes now held for messages that the application has yet to take.
    pub buffered_in: u64,
}
