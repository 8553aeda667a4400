//! Connections with no socket, on tokio's clock.

use std::future::ready;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use exuvia_tokio::Transport;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{self, Sleep};

use super::{Blocked, Server, Shared};
use crate::network::Network;
use crate::{Double, PeerId};

impl<B: Double> Server<B> {
    /// Serves `broker` through its [`transport`](Self::transport) alone. It has no thread, and
    /// follows tokio's clock, paused or not.
    pub fn in_memory(broker: B) -> Self {
        Self::new(broker, || time::Instant::now().into_std())
    }

    /// What a client's `connect_over` takes. It leads here whatever the URL's host.
    pub fn transport(&self) -> Transport {
        let shared = Arc::clone(&self.shared);
        Transport::custom(move |_| {
            ready(shared.change(Network::dial).map(|peer| Stream {
                shared: Arc::clone(&shared),
                peer,
                timer: Box::pin(time::sleep_until(time::Instant::now())),
            }))
        })
    }
}

/// The client's end of a link. While it waits, it also runs the broker's timers.
struct Stream<B: Double> {
    shared: Arc<Shared<B>>,
    peer: PeerId,
    timer: Pin<Box<Sleep>>,
}

impl<B: Double> Stream<B> {
    fn poll(
        &mut self,
        cx: &mut Context<'_>,
        transfer: impl FnOnce(&mut Network<B>, PeerId) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        match (self.shared).attempt(cx.waker(), |network| transfer(network, self.peer)) {
            Ok(result) => return Poll::Ready(result),
            Err(Blocked(None)) => {}
            Err(Blocked(Some(deadline))) => {
                self.timer.as_mut().reset(deadline.into());
                if self.timer.as_mut().poll(cx).is_ready() {
                    cx.waker().wake_by_ref();
                }
            }
        }
        Poll::Pending
    }
}

impl<B: Double> AsyncRead for Stream<B> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        space: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = |network: &mut Network<B>, peer| network.read(peer, space.initialize_unfilled());
        self.poll(cx, read).map_ok(|count| space.advance(count))
    }
}

impl<B: Double> AsyncWrite for Stream<B> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll(cx, |network, peer| network.write(peer, bytes))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.shared.change(|network| network.close(self.peer));
        Poll::Ready(Ok(()))
    }
}

impl<B: Double> Drop for Stream<B> {
    fn drop(&mut self) {
        self.shared.change(|network| network.close(self.peer));
    }
}
