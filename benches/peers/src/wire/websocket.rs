//! The server's end of a WebSocket, as a stream of bytes.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use anyhow::{Result, anyhow};
use tungstenite::{Bytes, Error, Message, WebSocket};

pub struct Framed {
    socket: WebSocket<TcpStream>,
    unread: Bytes,
}

impl Framed {
    pub fn accept(tcp: TcpStream) -> Result<Self> {
        Ok(Self {
            socket: tungstenite::accept(tcp).map_err(|error| anyhow!("{error}"))?,
            unread: Bytes::new(),
        })
    }
}

impl Read for Framed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() {
            if let Message::Binary(bytes) = self.socket.read().map_err(to_io)? {
                self.unread = bytes;
            }
        }
        let taken = self.unread.split_to(buffer.len().min(self.unread.len()));
        buffer[..taken.len()].copy_from_slice(&taken);
        Ok(taken.len())
    }
}

impl Write for Framed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let message = Message::Binary(Bytes::copy_from_slice(bytes));
        self.socket.write(message).map_err(to_io)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.socket.flush().map_err(to_io)
    }
}

fn to_io(error: Error) -> io::Error {
    match error {
        Error::Io(error) => error,
        other => io::Error::other(other),
    }
}
