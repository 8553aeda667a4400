//! Clients whose server is a script in memory, so that a benchmark times the client alone.

pub mod amqp;

use exuvia_link::{Action, Instant, Lifecycle, Wire};

/// A connected client with the buffers of its socket. Its clock stands still.
#[derive(Debug)]
pub struct Session<C> {
    /// The client.
    pub client: C,
    wire: Wire,
}

impl<C: Lifecycle> Session<C> {
    /// Dials, and gives the client the server's whole side of the handshake.
    fn connect(config: C::Config, handshake: &[u8]) -> Self {
        let mut client = C::new(config, 1);
        client.handle_timeout(Instant::ZERO);
        let Some(Action::Dial { wire, .. }) = client.poll_action() else {
            panic!("the client did not dial");
        };
        client.handle_connected(Instant::ZERO, wire.generation());
        let mut session = Self { client, wire };
        session.exchange(handshake);
        assert!(matches!(
            session.client.poll_connected().done(),
            Some(Ok(()))
        ));
        session
    }

    /// Discards all that the client has to write.
    pub fn write(&mut self) {
        loop {
            (self.client).poll_transmit(Instant::ZERO, &mut self.wire.outbound);
            if self.wire.outbound.is_empty() {
                return;
            }
            self.wire.outbound.advance(usize::MAX);
        }
    }

    /// Gives the client `input` as one read.
    pub fn read(&mut self, input: &[u8]) {
        self.wire.inbound.push(input);
        (self.client).handle_read(Instant::ZERO, &mut self.wire.inbound);
        while self.client.poll_ready().is_some() {}
    }

    /// A write, and then a read.
    pub fn exchange(&mut self, input: &[u8]) {
        self.write();
        self.read(input);
    }
}

/// A NATS client with the default settings.
pub fn nats() -> Session<exuvia_nats_proto::Client> {
    let config = "nats://localhost".parse().expect("a valid URL");
    Session::connect(config, b"INFO {}\r\nPONG\r\n")
}
