//! The least of each protocol that the floor and the scripted servers need. It trusts its input.

pub mod amqp;
pub mod nats;
mod websocket;

use std::io::{self, BufReader, ErrorKind, IoSlice, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use exuvia_tests::certificates;
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection, StreamOwned,
};

/// How much is read or written at a time: enough to make system calls rare, and within the cache.
pub const CHUNK: usize = 256 << 10;

/// From this size on, copying a body costs more than pointing the kernel at it.
const LARGE_BODY: usize = 16 << 10;

/// How many of those go into one write.
const MOST_CHAINED: usize = 64;

/// A blocking socket, plain, TLS or WebSocket, with a buffer each way.
pub struct Socket {
    pub tcp: TcpStream,
    stream: Box<dyn Stream>,
    pub input: Input,
    pub output: Vec<u8>,
    /// Large pieces, and where in `output` each belongs.
    chained: Vec<(usize, &'static [u8])>,
}

trait Stream: Read + Write + Send {}
impl<T: Read + Write + Send> Stream for T {}

/// Bytes that were read and are not yet parsed.
pub struct Input {
    buffer: Vec<u8>,
    start: usize,
    end: usize,
}

impl Socket {
    pub fn new(tcp: TcpStream) -> Result<Self> {
        tcp.set_nodelay(true)?;
        let input = Input {
            buffer: vec![0; 2 * CHUNK],
            start: 0,
            end: 0,
        };
        Ok(Self {
            stream: Box::new(tcp.try_clone()?),
            tcp,
            input,
            output: Vec::new(),
            chained: Vec::new(),
        })
    }

    pub fn connect(port: u16) -> Result<Self> {
        Self::new(TcpStream::connect(("127.0.0.1", port))?)
    }

    pub fn start_client_tls(&mut self, ca: &Path) -> Result<()> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(ca)?)?;
        let config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let session = ClientConnection::new(Arc::new(config), "localhost".try_into()?)?;
        self.stream = Box::new(StreamOwned::new(session, Gathered::new(&self.tcp)?));
        Ok(())
    }

    pub fn start_server_tls(&mut self) -> Result<()> {
        let identity = &certificates().server;
        let config = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_no_client_auth()
            .with_single_cert(
                vec![CertificateDer::from_pem_file(&identity.certificate)?],
                PrivateKeyDer::from_pem_file(&identity.key)?,
            )?;
        self.stream = Box::new(StreamOwned::new(
            ServerConnection::new(Arc::new(config))?,
            Gathered::new(&self.tcp)?,
        ));
        Ok(())
    }

    pub fn accept_websocket(&mut self) -> Result<()> {
        self.stream = Box::new(websocket::Framed::accept(self.tcp.try_clone()?)?);
        Ok(())
    }

    /// Writes all of `output`.
    pub fn flush(&mut self) -> Result<()> {
        let (mut pieces, mut from) = (Vec::new(), 0);
        for (at, large) in self.chained.drain(..) {
            pieces.extend([&self.output[from..at], large].map(IoSlice::new));
            from = at;
        }
        let mut rest = &mut pieces[..];
        while !rest.is_empty() {
            let written = self.stream.write_vectored(rest)?;
            IoSlice::advance_slices(&mut rest, written);
        }
        self.stream.write_all(&self.output[from..])?;
        self.output.clear();
        Ok(self.stream.flush()?)
    }

    /// Adds `bytes` to the output, without a copy if they are many.
    #[inline]
    pub fn put(&mut self, bytes: &'static [u8]) {
        if bytes.len() < LARGE_BODY {
            self.output.extend_from_slice(bytes);
        } else {
            self.chained.push((self.output.len(), bytes));
        }
    }

    /// Whether there is enough for a write.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.output.len() >= CHUNK || self.chained.len() >= MOST_CHAINED
    }

    /// Sends `count` messages with this body, each of which `encode` appends to a buffer.
    ///
    /// A client need not copy a large body, so such a message is encoded once and written from there.
    #[inline]
    pub fn send_many(
        &mut self,
        count: u64,
        body: &[u8],
        encode: impl Fn(&mut Vec<u8>, &[u8]),
    ) -> Result<()> {
        if body.len() < LARGE_BODY {
            for _ in 0..count {
                encode(&mut self.output, body);
                if self.output.len() >= CHUNK {
                    self.flush()?;
                }
            }
        } else if count > 0 {
            self.flush()?;
            encode(&mut self.output, body);
            let mut messages = vec![IoSlice::new(&self.output); count.try_into()?];
            let mut rest = &mut messages[..];
            while !rest.is_empty() {
                let written = self
                    .stream
                    .write_vectored(&rest[..rest.len().min(MOST_CHAINED)])?;
                IoSlice::advance_slices(&mut rest, written);
            }
            self.output.clear();
        }
        Ok(())
    }

    /// Writes all of `output`, then waits for more input. The end of the stream is an error.
    pub fn exchange(&mut self) -> Result<()> {
        self.flush()?;
        self.read()
    }

    /// Writes all of `output`, then takes any input that has already arrived.
    pub fn exchange_without_waiting(&mut self) -> Result<()> {
        self.flush()?;
        self.tcp.set_nonblocking(true)?;
        let outcome = self.read();
        self.tcp.set_nonblocking(false)?;
        outcome
    }

    fn read(&mut self) -> Result<()> {
        let Input { buffer, start, end } = &mut self.input;
        if *start == *end || buffer.len() - *end < CHUNK {
            buffer.copy_within(*start..*end, 0);
            (*start, *end) = (0, *end - *start);
        }
        if *end == buffer.len() {
            buffer.resize(2 * *end, 0);
        }
        match self.stream.read(&mut buffer[*end..]) {
            Ok(0) => return Err(io::Error::from(ErrorKind::UnexpectedEof).into()),
            Ok(read) => *end += read,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }
}

impl Input {
    /// Runs a parser that advances its slice past what it returns.
    #[inline]
    pub fn take<'a, T>(&'a mut self, parse: impl FnOnce(&mut &'a [u8]) -> Option<T>) -> Option<T> {
        let mut rest = &self.buffer[self.start..self.end];
        let item = parse(&mut rest)?;
        self.start = self.end - rest.len();
        Some(item)
    }
}

/// Offers one cipher, so that every client pays for the same.
#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, and handshakes are not timed"
)]
fn provider() -> Arc<CryptoProvider> {
    let cipher_suites = vec![ring::cipher_suite::TLS13_AES_128_GCM_SHA256];
    Arc::new(CryptoProvider {
        cipher_suites,
        ..ring::default_provider()
    })
}

/// A socket under TLS. Left alone, rustls makes a system call for every few kilobytes that it reads.
struct Gathered(BufReader<TcpStream>);

impl Gathered {
    fn new(tcp: &TcpStream) -> io::Result<Self> {
        Ok(Self(BufReader::with_capacity(CHUNK, tcp.try_clone()?)))
    }
}

impl Read for Gathered {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for Gathered {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.get_mut().write(bytes)
    }

    fn write_vectored(&mut self, records: &[IoSlice<'_>]) -> io::Result<usize> {
        self.0.get_mut().write_vectored(records)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
