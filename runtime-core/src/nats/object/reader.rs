//! Reading an object.

use std::io::{self, BufRead};
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use std::{future, mem};

use bytes::{Buf, Bytes};
use exuvia_link::Source;
use futures_core::Stream;

use super::{Error, Info, Machine, io_error, proto};
use crate::{Handle, Waiting};

/// The content of an object: a blocking or async reader, or a [`Stream`] of chunks with no copy.
///
/// It reaches its end only if the size and the digest are right. After an error, every read fails.
#[derive(Debug)]
#[must_use = "dropping it stops the transfer"]
pub struct Reader {
    handle: Handle<Machine>,
    download: proto::Download,
    waiting: Waiting,
    /// The unread part of the latest chunk.
    chunk: Result<Bytes, Error>,
}

impl Reader {
    pub(super) fn new(handle: Handle<Machine>, download: proto::Download) -> Self {
        Self {
            handle,
            download,
            waiting: Waiting::default(),
            chunk: Ok(Bytes::new()),
        }
    }

    /// The object. After a link, this is the one that it leads to.
    pub fn info(&self) -> &Info {
        self.download.info()
    }

    /// How many bytes have been read, out of the [`size`](Info::size).
    pub fn position(&self) -> u64 {
        self.download.position() - self.unread().len() as u64
    }

    /// The next piece, or `None` at the end. Dropping the future loses nothing.
    pub fn next_chunk(&mut self) -> impl Future<Output = Result<Option<Bytes>, Error>> + Unpin {
        future::poll_fn(|cx| self.poll_fill(cx.waker()).map_ok(|()| self.take()))
    }

    /// Leaves nothing unread only at the end. It hashes outside the client's lock.
    fn poll_fill(&mut self, waker: &Waker) -> Poll<Result<(), Error>> {
        while self.chunk.as_ref().map_err(Error::clone)?.is_empty() {
            if let Some(chunk) = self.download.next_buffered() {
                self.chunk = chunk;
                continue;
            }
            let fill = |client: &mut Machine| self.download.fill(client);
            if !ready!(self.handle.poll(&mut self.waiting, waker, fill)) {
                break;
            }
        }
        Poll::Ready(Ok(()))
    }

    fn unread(&self) -> &[u8] {
        self.chunk.as_deref().unwrap_or_default()
    }

    fn take(&mut self) -> Option<Bytes> {
        let chunk = self.chunk.as_mut().ok().map(mem::take);
        chunk.filter(|it| !it.is_empty())
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        let close = |client: &mut Machine| self.download.close(client);
        self.handle.leave(&mut self.waiting, close);
    }
}

impl Stream for Reader {
    type Item = Result<Bytes, Error>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        if this.chunk.is_err() {
            return Poll::Ready(None);
        }
        let filled = ready!(this.poll_fill(cx.waker()));
        Poll::Ready(filled.map(|()| this.take()).transpose())
    }
}

impl io::Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}

impl BufRead for Reader {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.unread().is_empty() {
            let filled = self.handle.clone().block_on(|waker| self.poll_fill(waker));
            filled.map_err(io_error)?.map_err(io_error)?;
        }
        Ok(self.unread())
    }

    fn consume(&mut self, count: usize) {
        if let Ok(chunk) = &mut self.chunk {
            chunk.advance(count.min(chunk.len()));
        }
    }
}

#[cfg(feature = "tokio-io")]
impl tokio::io::AsyncRead for Reader {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut tokio::io::ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        ready!(this.poll_fill(cx.waker())).map_err(io_error)?;
        let count = this.unread().len().min(buffer.remaining());
        buffer.put_slice(&this.unread()[..count]);
        this.consume(count);
        Poll::Ready(Ok(()))
    }
}

#[cfg(feature = "tokio-io")]
impl tokio::io::AsyncBufRead for Reader {
    fn poll_fill_buf(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<&[u8]>> {
        let this = self.get_mut();
        ready!(this.poll_fill(cx.waker())).map_err(io_error)?;
        Poll::Ready(Ok(this.unread()))
    }

    fn consume(self: Pin<&mut Self>, count: usize) {
        BufRead::consume(self.get_mut(), count);
    }
}
