//! The stack over a socket: WebSocket inside TLS, each only if there is any.

use std::io::{self, ErrorKind, IoSlice, Read, Write};

use exuvia_link::{Cause, Endpoint};

use super::websocket::WebSocket;
use crate::TlsSession;

pub(super) struct Layers<S> {
    transport: Transport<S>,
    websocket: Option<Box<WebSocket>>,
}

/// The socket as a byte stream, through TLS once that has started.
struct Transport<S> {
    socket: S,
    tls: Option<Box<TlsSession>>,
}

impl<S: Read + Write> Layers<S> {
    pub(super) fn new(socket: S, endpoint: &Endpoint) -> Result<Self, Cause> {
        let path = endpoint.websocket.as_deref();
        let websocket = path.map(|path| WebSocket::new(endpoint, path).map(Box::new));
        Ok(Self {
            transport: Transport { socket, tls: None },
            websocket: websocket.transpose()?,
        })
    }

    pub(super) fn start_tls(&mut self, session: TlsSession) -> Result<(), Cause> {
        if self.transport.tls.is_some() {
            return Err(Cause::Tls("it cannot be started twice".into()));
        }
        if self.websocket.as_ref().is_some_and(|it| it.has_started()) {
            let problem = "it cannot start inside a WebSocket; use wss://";
            return Err(Cause::Tls(problem.into()));
        }
        self.transport.tls = Some(Box::new(session));
        Ok(())
    }

    /// Succeeds once the TLS handshake is complete.
    pub(super) fn handshake(&mut self) -> io::Result<()> {
        match &mut self.transport.tls {
            Some(tls) => tls.handshake(&mut self.transport.socket),
            None => Err(ErrorKind::WouldBlock.into()),
        }
    }

    pub(super) fn read(&mut self, space: &mut [u8]) -> io::Result<usize> {
        match &mut self.websocket {
            Some(websocket) => websocket.read(&mut self.transport, space),
            None => self.transport.read(space),
        }
    }

    pub(super) fn write(&mut self, pieces: &[IoSlice<'_>]) -> io::Result<usize> {
        match &mut self.websocket {
            Some(websocket) => websocket.write(&mut self.transport, pieces),
            None => self.transport.write_vectored(pieces),
        }
    }

    pub(super) fn flush(&mut self) -> io::Result<()> {
        match &mut self.websocket {
            Some(websocket) => websocket.flush(&mut self.transport),
            None => self.transport.flush(),
        }
    }

    pub(super) fn flush_transport(&mut self) -> io::Result<()> {
        self.transport.flush()
    }

    /// Ends each layer in order, as far as the socket takes it at once.
    pub(super) fn say_goodbye(&mut self) {
        if let Some(websocket) = &mut self.websocket {
            websocket.close(&mut self.transport);
        }
        if let Some(tls) = &mut self.transport.tls {
            tls.close();
        }
        // The socket is dropped next, whatever came of this.
        let _ = self.transport.flush();
    }

    pub(super) fn socket_mut(&mut self) -> &mut S {
        &mut self.transport.socket
    }
}

impl<S: Read + Write> Read for Transport<S> {
    fn read(&mut self, space: &mut [u8]) -> io::Result<usize> {
        match &mut self.tls {
            Some(tls) => tls.read(&mut self.socket, space),
            None => self.socket.read(space),
        }
    }
}

impl<S: Read + Write> Write for Transport<S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, pieces: &[IoSlice<'_>]) -> io::Result<usize> {
        match (&mut self.tls, pieces) {
            (Some(tls), _) => tls.write(&mut self.socket, pieces),
            // `send` is a shorter path through the kernel than `writev`.
            (None, [only]) => self.socket.write(only),
            (None, _) => self.socket.write_vectored(pieces),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        if let Some(tls) = &mut self.tls {
            tls.send(&mut self.socket)?;
        }
        loop {
            match self.socket.flush() {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                outcome => return outcome,
            }
        }
    }
}
