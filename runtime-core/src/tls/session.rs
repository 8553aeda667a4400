//! TLS records over a non-blocking socket.

use std::fmt;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::ops::Range;

use exuvia_link::Cause;
use rustls::ClientConnection;

use super::explain::Client;

const MIN_BUFFER: usize = 4 << 10;
/// Makes the system call's own cost small beside the decryption.
const MAX_BUFFER: usize = 128 << 10;
/// The most to encrypt for one write. rustls allocates each record, and glibc gives the memory back
/// to the kernel if 128 KiB are freed together.
const MAX_RECORDS: usize = 112 << 10;

/// The TLS state of one socket, from [`Tls::session`](super::Tls::session).
pub struct TlsSession {
    connection: ClientConnection,
    client: Client,
    /// Left to itself, rustls would make a system call for every 4 KiB.
    ciphertext: Vec<u8>,
    unread: Range<usize>,
}

impl TlsSession {
    pub(super) fn new(mut connection: ClientConnection, client: Client) -> Self {
        connection.set_buffer_limit(Some(MAX_RECORDS));
        Self {
            connection,
            client,
            ciphertext: vec![0; MIN_BUFFER],
            unread: 0..0,
        }
    }

    /// Reads until the handshake is complete. [`send`](Self::send) does the writing.
    pub(crate) fn handshake(&mut self, socket: &mut (impl Read + Write)) -> io::Result<()> {
        while self.connection.is_handshaking() {
            match self.receive(socket) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Err(error),
                Err(error) if error.get_ref().is_none() => {
                    return Err(io::Error::other(Cause::Tls(format!(
                        "the connection ended during the handshake ({error}); check that the port \
                         expects TLS"
                    ))));
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }

    /// An end without `close_notify` is an ordinary end: both protocols frame their own messages,
    /// so a cut cannot pass for a whole one.
    pub(crate) fn read(
        &mut self,
        socket: &mut (impl Read + Write),
        space: &mut [u8],
    ) -> io::Result<usize> {
        loop {
            match self.connection.reader().read(space) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.receive(socket)?,
                outcome => return outcome,
            }
        }
    }

    /// Encrypts more only once the earlier records are out, which bounds what is held here.
    pub(crate) fn write(
        &mut self,
        socket: &mut impl Write,
        pieces: &[IoSlice<'_>],
    ) -> io::Result<usize> {
        self.send(socket)?;
        self.connection.writer().write_vectored(pieces)
    }

    /// Writes every waiting record.
    pub(crate) fn send(&mut self, socket: &mut impl Write) -> io::Result<()> {
        while self.connection.wants_write() {
            match self.connection.write_tls(socket) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    pub(crate) fn close(&mut self) {
        self.connection.send_close_notify();
    }

    /// Gives rustls some more of the socket's bytes.
    fn receive(&mut self, socket: &mut (impl Read + Write)) -> io::Result<()> {
        // A failure is held back while the records before it are read, and rustls repeats it.
        self.process(socket)?;
        if self.unread.is_empty() {
            if self.unread.end == self.ciphertext.len() {
                let size = (self.unread.end * 2).min(MAX_BUFFER);
                self.ciphertext.resize(size, 0);
            }
            self.unread = 0..socket.read(&mut self.ciphertext)?;
        }
        let mut bytes = &self.ciphertext[self.unread.clone()];
        match self.connection.read_tls(&mut bytes)? {
            0 => return Err(ErrorKind::UnexpectedEof.into()),
            count => self.unread.start += count,
        }
        match self.process(socket) {
            Err(_)
                if self
                    .connection
                    .reader()
                    .into_first_chunk()
                    .is_ok_and(|it| !it.is_empty()) =>
            {
                Ok(())
            }
            outcome => outcome,
        }
    }

    fn process(&mut self, socket: &mut impl Write) -> io::Result<()> {
        let Err(error) = self.connection.process_new_packets() else {
            return Ok(());
        };
        // The alert tells the server's log why. The failure stands whether or not it gets there.
        let _ = self.send(socket).and_then(|()| socket.flush());
        Err(io::Error::other(Cause::Tls(self.client.explain(&error))))
    }
}

impl fmt::Debug for TlsSession {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TlsSession").finish_non_exhaustive()
    }
}
