//! Writing an object.

use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use std::{future, io};

use exuvia_link::{Operation, Step};

use super::{Error, Info, Machine, ObjectStore, io_error, proto};
use crate::Waiting;

/// An object on its way into a store, as a blocking or async writer.
///
/// Nobody sees it before [`finish`](Self::finish), or tokio's `shutdown`. Dropping it sooner leaves
/// the earlier version, and the client removes the new chunks in the background.
#[derive(Debug)]
#[must_use = "nothing is stored without `finish`"]
pub struct Writer {
    store: ObjectStore,
    upload: proto::Upload,
    waiting: Waiting,
}

impl Writer {
    pub(super) fn new(store: ObjectStore, upload: proto::Upload) -> Self {
        Self {
            store,
            upload,
            waiting: Waiting::default(),
        }
    }

    /// Sets the size of its chunks. See [`proto::Upload::set_chunk_size`].
    pub fn chunk_size(mut self, bytes: usize) -> Self {
        self.upload.set_chunk_size(bytes);
        self
    }

    /// How many bytes the store has confirmed.
    pub fn stored(&self) -> u64 {
        self.upload.stored()
    }

    /// Writes all of `data`, on any executor. If the future is dropped, a part may be written.
    pub async fn send(&mut self, mut data: &[u8]) -> Result<(), Error> {
        while !data.is_empty() {
            data = &data[future::poll_fn(|cx| self.poll_accept(cx.waker(), data)).await?..];
        }
        Ok(())
    }

    /// Stores the rest and then the metadata, which makes the object visible.
    pub fn finish(self) -> Finish<Info> {
        Finish(self, |result| result)
    }

    /// Gives up, and waits until its chunks are removed.
    pub fn abort(mut self) -> Finish<()> {
        (self.store.handle()).update(|client| self.upload.abort(client));
        Finish(self, |result| match result {
            Ok(_) => Err(Error::Ended),
            Err(error @ Error::Unknown(_)) => Err(error),
            Err(_) => Ok(()),
        })
    }

    /// Copies and hashes outside the client's lock, which it takes once for each chunk.
    fn poll_accept(&mut self, waker: &Waker, data: &[u8]) -> Poll<Result<usize, Error>> {
        loop {
            match self.upload.accept(data) {
                0 if !data.is_empty() => ready!(self.poll(waker, proto::Upload::make_room))?,
                count => return Poll::Ready(Ok(count)),
            }
        }
    }

    fn poll<T>(
        &mut self,
        waker: &Waker,
        step: fn(&mut proto::Upload, &mut Machine) -> Step<T>,
    ) -> Poll<T> {
        let step = |client: &mut Machine| step(&mut self.upload, client);
        self.store.handle().poll(&mut self.waiting, waker, step)
    }

    fn block_on<T>(
        &mut self,
        mut poll: impl FnMut(&mut Self, &Waker) -> Poll<Result<T, Error>>,
    ) -> Result<T, Error> {
        let handle = self.store.handle().clone();
        handle.block_on(|waker| poll(self, waker))?
    }

    /// Sends the full chunks. After a successful end there is nothing to flush.
    fn poll_sent(&mut self, waker: &Waker) -> Poll<Result<(), Error>> {
        self.poll(waker, proto::Upload::make_room)
            .map(|it| match it {
                Err(Error::Ended) => Ok(()),
                result => result,
            })
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        let cancel = |client: &mut Machine| self.upload.cancel(client);
        self.store.handle().leave(&mut self.waiting, cancel);
    }
}

impl io::Write for Writer {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        (self.block_on(|this, waker| this.poll_accept(waker, data))).map_err(io_error)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.block_on(Self::poll_sent).map_err(io_error)
    }
}

#[cfg(feature = "tokio-io")]
impl tokio::io::AsyncWrite for Writer {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.get_mut()
            .poll_accept(cx.waker(), data)
            .map_err(io_error)
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().poll_sent(cx.waker()).map_err(io_error)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let finished = self.get_mut().poll(cx.waker(), Operation::advance);
        finished.map_ok(drop).map_err(io_error)
    }
}

/// The end of a [`Writer`]. `.await` it or [`wait`](Self::wait) for it.
#[derive(Debug)]
#[must_use = "nothing happens until you `.await` or `.wait()`"]
pub struct Finish<T>(Writer, fn(Result<Info, Error>) -> Result<T, Error>);

impl<T> Finish<T> {
    /// Blocks this thread until it is done.
    pub fn wait(mut self) -> Result<T, Error> {
        let convert = self.1;
        (self.0).block_on(|writer, waker| writer.poll(waker, Operation::advance).map(convert))
    }
}

impl<T> Future for Finish<T> {
    type Output = Result<T, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self(writer, convert) = self.get_mut();
        writer.poll(cx.waker(), Operation::advance).map(convert)
    }
}
