//! A byte stream carried in WebSocket messages, whose boundaries mean nothing.

use std::fmt::Display;
use std::io::{self, ErrorKind, IoSlice, Read, Write};

use bytes::{Buf, Bytes};
use exuvia_link::{Cause, Endpoint, Security};
use tungstenite::client::IntoClientRequest;
use tungstenite::error::ProtocolError;
use tungstenite::handshake::client::{Response, generate_request};
use tungstenite::handshake::derive_accept_key;
use tungstenite::handshake::machine::TryParse;
use tungstenite::http::StatusCode;
use tungstenite::http::header::SEC_WEBSOCKET_ACCEPT;
use tungstenite::protocol::{Role, WebSocketConfig, WebSocketContext};
use tungstenite::{Error, Message};

/// Far more than the headers of any upgrade.
const MAX_RESPONSE: usize = 32 << 10;
/// A server may put its whole backlog in one message, which is 64 MiB by default.
const MAX_INBOUND: usize = 256 << 20;
/// The most that one outgoing message carries.
const MAX_OUTBOUND: usize = 112 << 10;
/// tungstenite clears this much before each read, so more would slow a lone message.
const READ_SIZE: usize = 32 << 10;

#[expect(clippy::large_enum_variant, reason = "it is boxed, and mostly open")]
pub(super) enum WebSocket {
    Upgrading(Upgrade),
    Open {
        frames: WebSocketContext,
        unread: Bytes,
    },
}

pub(super) struct Upgrade {
    request: Vec<u8>,
    sent: usize,
    accept_key: String,
    response: Vec<u8>,
}

impl WebSocket {
    pub(super) fn new(endpoint: &Endpoint, path: &str) -> Result<Self, Cause> {
        let secure = endpoint.security == Security::First;
        let scheme = if secure { "wss" } else { "ws" };
        let path = path.strip_prefix('/').unwrap_or(path);
        let (request, key) = format!("{scheme}://{endpoint}/{path}")
            .into_client_request()
            .and_then(generate_request)
            // The path is not shown: its query may hold a token.
            .map_err(|_| problem("the host or the path cannot be put in an HTTP request"))?;
        Ok(Self::Upgrading(Upgrade {
            request,
            sent: 0,
            accept_key: derive_accept_key(key.as_bytes()),
            response: Vec::new(),
        }))
    }

    pub(super) fn has_started(&self) -> bool {
        !matches!(self, Self::Upgrading(Upgrade { sent: 0, .. }))
    }

    /// Progress that yields no bytes is `Interrupted`, which keeps each call short.
    pub(super) fn read(
        &mut self,
        stream: &mut (impl Read + Write),
        space: &mut [u8],
    ) -> io::Result<usize> {
        match self {
            Self::Upgrading(upgrade) => {
                if let Some(frames) = upgrade.receive(stream)? {
                    let unread = Bytes::new();
                    *self = Self::Open { frames, unread };
                }
            }
            Self::Open { frames, unread } => {
                if unread.is_empty() {
                    match frames.read(stream).map_err(to_io)? {
                        Message::Binary(bytes) => *unread = bytes,
                        Message::Text(text) => *unread = text.into(),
                        Message::Close(_) => return Ok(0),
                        Message::Ping(_) | Message::Pong(_) | Message::Frame(_) => {}
                    }
                }
                let count = unread.len().min(space.len());
                if count > 0 {
                    unread.copy_to_slice(&mut space[..count]);
                    if unread.is_empty() {
                        // Lets tungstenite use its buffer again.
                        *unread = Bytes::new();
                    }
                    return Ok(count);
                }
            }
        }
        Err(ErrorKind::Interrupted.into())
    }

    pub(super) fn write(
        &mut self,
        stream: &mut (impl Read + Write),
        pieces: &[IoSlice<'_>],
    ) -> io::Result<usize> {
        self.flush(stream)?;
        let Self::Open { frames, .. } = self else {
            return Err(ErrorKind::WouldBlock.into());
        };
        let offered: usize = pieces.iter().map(|piece| piece.len()).sum();
        let mut payload = vec![0; offered.min(MAX_OUTBOUND)];
        let count = payload.as_mut_slice().write_vectored(pieces)?;
        // After either of these errors the message is queued all the same.
        let queued = [ErrorKind::WouldBlock, ErrorKind::Interrupted];
        match frames.write(stream, Message::binary(payload)) {
            Err(Error::Io(error)) if queued.contains(&error.kind()) => Ok(count),
            outcome => outcome.map(|()| count).map_err(to_io),
        }
    }

    pub(super) fn flush(&mut self, stream: &mut (impl Read + Write)) -> io::Result<()> {
        loop {
            let outcome = match self {
                Self::Upgrading(upgrade) => upgrade.send(stream),
                Self::Open { frames, .. } => frames.flush(stream).map_err(to_io),
            };
            match outcome {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                outcome => return outcome,
            }
        }
    }

    pub(super) fn close(&mut self, stream: &mut (impl Read + Write)) {
        if let Self::Open { frames, .. } = self {
            // The socket is dropped next, whatever came of this.
            let _ = frames.close(stream, None);
        }
    }
}

impl Upgrade {
    fn send(&mut self, stream: &mut impl Write) -> io::Result<()> {
        while self.sent < self.request.len() {
            match stream.write(&self.request[self.sent..])? {
                0 => return Err(ErrorKind::WriteZero.into()),
                count => self.sent += count,
            }
        }
        stream.flush()
    }

    /// Reads once, and returns the framing if that completed the response.
    fn receive(&mut self, stream: &mut impl Read) -> io::Result<Option<WebSocketContext>> {
        let refuse = |text: &dyn Display| Err(io::Error::other(problem(text)));
        let mut chunk = [0; 4096];
        match stream.read(&mut chunk)? {
            0 => return refuse(&"the server closed the socket during the upgrade"),
            count => self.response.extend_from_slice(&chunk[..count]),
        }
        let (length, response) = match Response::try_parse(&self.response) {
            Ok(Some(parsed)) => parsed,
            Ok(None) if self.response.len() <= MAX_RESPONSE => return Ok(None),
            Ok(None) => return refuse(&"the answer to the upgrade is too long"),
            Err(_) => return refuse(&"the server does not speak HTTP; check the port and scheme"),
        };
        let status = response.status();
        if status != StatusCode::SWITCHING_PROTOCOLS {
            return refuse(&format_args!("the upgrade was refused with HTTP {status}"));
        }
        let accept_key = response.headers().get(SEC_WEBSOCKET_ACCEPT);
        if accept_key.is_none_or(|key| key != &self.accept_key) {
            return refuse(&"the answer to the upgrade has the wrong Sec-WebSocket-Accept");
        }
        let config = WebSocketConfig::default()
            .read_buffer_size(READ_SIZE)
            .write_buffer_size(0)
            .max_write_buffer_size(4 * MAX_OUTBOUND)
            .max_frame_size(Some(MAX_INBOUND))
            .max_message_size(Some(MAX_INBOUND));
        let first_frames = self.response.split_off(length);
        let frames =
            WebSocketContext::from_partially_read(first_frames, Role::Client, Some(config));
        Ok(Some(frames))
    }
}

fn to_io(error: Error) -> io::Error {
    match error {
        Error::Io(error) => error,
        Error::ConnectionClosed
        | Error::AlreadyClosed
        | Error::Protocol(ProtocolError::ResetWithoutClosingHandshake) => {
            ErrorKind::UnexpectedEof.into()
        }
        error => io::Error::other(problem(error)),
    }
}

fn problem(text: impl Display) -> Cause {
    Cause::Protocol(format!("WebSocket: {text}"))
}
