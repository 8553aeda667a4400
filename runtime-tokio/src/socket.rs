//! tokio's streams as the non-blocking sockets that the engine takes.

use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::SocketAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::{fmt, mem, net};

use exuvia_runtime::link::Endpoint;
use exuvia_runtime::{EdgeTriggered, Network, Task, Watch};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

/// What carries a client's bytes. The default is TCP.
#[derive(Clone, Default)]
pub struct Transport(Option<Arc<Connector>>);

type Connector = dyn Fn(Endpoint) -> Task<io::Result<Pin<Box<dyn Stream>>>> + Send + Sync;

trait Stream: AsyncRead + AsyncWrite + Send {}

impl<S: AsyncRead + AsyncWrite + Send> Stream for S {}

impl Transport {
    /// Calls `connector` for each connection, instead of looking up the host and using TCP.
    ///
    /// TLS and WebSocket run on top of the stream if the URL asks for them. A stream that buffers
    /// is flushed.
    ///
    /// ```
    /// # #[cfg(unix)] {
    /// use exuvia_tokio::Transport;
    /// use tokio::net::UnixStream;
    ///
    /// let transport = Transport::custom(|_endpoint| UnixStream::connect("broker.sock"));
    /// # }
    /// ```
    pub fn custom<F, S>(connector: impl Fn(Endpoint) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = io::Result<S>> + Send + 'static,
        S: AsyncRead + AsyncWrite + Send + 'static,
    {
        Self(Some(Arc::new(move |endpoint| {
            let connecting = connector(endpoint);
            Box::pin(async { Ok(Box::pin(connecting.await?) as Pin<Box<dyn Stream>>) })
        })))
    }
}

impl fmt::Debug for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.as_ref().map_or("Tcp", |_| "Custom"))
    }
}

/// Makes sockets whose readiness wakes the driver's task.
pub(crate) struct Sockets {
    pub(crate) transport: Transport,
    pub(crate) task: Waker,
}

impl Network for Sockets {
    type Socket = Socket;

    fn connect(&mut self, address: SocketAddr) -> Task<io::Result<Socket>> {
        let task = self.task.clone();
        Box::pin(async move {
            let stream = connect_tcp(address).await?;
            stream.set_nodelay(true)?;
            let stream = Carrier::Tcp(stream);
            Ok(Socket { stream, task })
        })
    }

    fn custom_transport(&mut self, endpoint: &Endpoint) -> Option<Task<io::Result<Socket>>> {
        let connecting = self.transport.0.as_ref()?(endpoint.clone());
        let task = self.task.clone();
        Some(Box::pin(async {
            let stream = Carrier::Custom(connecting.await?);
            Ok(Socket { stream, task })
        }))
    }

    /// The only way to keep tokio from waking for a socket is to take the socket away from it.
    fn set_watch(&mut self, socket: &mut Socket, watch: Watch) -> bool {
        let placeholder = Carrier::Lost(ErrorKind::NotConnected);
        let changed = match (mem::replace(&mut socket.stream, placeholder), watch) {
            (Carrier::Tcp(stream), Watch::Off) => stream.into_std().map(|stream| {
                let mut stream = EdgeTriggered::new(stream);
                stream.note_watch(watch);
                Carrier::Unwatched(stream)
            }),
            (Carrier::Unwatched(stream), Watch::On) => {
                TcpStream::from_std(stream.into_inner()).map(Carrier::Tcp)
            }
            (other, _) => Ok(other),
        };
        socket.stream = changed.unwrap_or_else(|error| Carrier::Lost(error.kind()));
        !matches!(socket.stream, Carrier::Custom(_))
    }

    /// A paused clock does not jump while the runtime's own blocking threads are at work.
    fn run_blocking(&mut self, job: Box<dyn FnOnce() + Send>) -> io::Result<()> {
        tokio::task::spawn_blocking(job);
        Ok(())
    }
}

/// tokio has no call that says whether a runtime does I/O, and panics if it does not.
async fn connect_tcp(address: SocketAddr) -> io::Result<TcpStream> {
    const NO_IO: &str = "the tokio runtime has no I/O; call `enable_io` on its builder";
    let mut connecting = pin!(TcpStream::connect(address));
    poll_fn(|cx| {
        catch_unwind(AssertUnwindSafe(|| connecting.as_mut().poll(cx)))
            .unwrap_or_else(|_| Poll::Ready(Err(io::Error::other(NO_IO))))
    })
    .await
}

/// tokio remembers a short read itself, so the read that follows one makes no system call.
pub(crate) struct Socket {
    stream: Carrier,
    task: Waker,
}

enum Carrier {
    Tcp(TcpStream),
    Unwatched(EdgeTriggered<net::TcpStream>),
    Custom(Pin<Box<dyn Stream>>),
    /// It could not be moved to or from the runtime.
    Lost(ErrorKind),
}

impl Socket {
    fn attempt<T>(
        &mut self,
        poll: impl FnOnce(Pin<&mut dyn Stream>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> io::Result<T> {
        let stream: Pin<&mut dyn Stream> = match &mut self.stream {
            Carrier::Tcp(stream) => Pin::<&mut TcpStream>::new(stream),
            Carrier::Custom(stream) => stream.as_mut(),
            Carrier::Unwatched(_) => return Err(ErrorKind::WouldBlock.into()),
            Carrier::Lost(kind) => return Err((*kind).into()),
        };
        match poll(stream, &mut Context::from_waker(&self.task)) {
            Poll::Ready(outcome) => outcome,
            Poll::Pending => Err(ErrorKind::WouldBlock.into()),
        }
    }
}

impl Read for Socket {
    fn read(&mut self, space: &mut [u8]) -> io::Result<usize> {
        if let Carrier::Unwatched(stream) = &mut self.stream {
            return stream.read(space);
        }
        let mut space = ReadBuf::new(space);
        self.attempt(|stream, cx| stream.poll_read(cx, &mut space))?;
        Ok(space.filled().len())
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.stream {
            Carrier::Unwatched(stream) => stream.write(bytes),
            _ => self.attempt(|stream, cx| stream.poll_write(cx, bytes)),
        }
    }

    fn write_vectored(&mut self, pieces: &[IoSlice<'_>]) -> io::Result<usize> {
        match &mut self.stream {
            Carrier::Unwatched(stream) => stream.write_vectored(pieces),
            _ => self.attempt(|stream, cx| stream.poll_write_vectored(cx, pieces)),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        match &mut self.stream {
            Carrier::Unwatched(_) => Ok(()),
            _ => self.attempt(|stream, cx| stream.poll_flush(cx)),
        }
    }
}
