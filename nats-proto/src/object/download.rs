//! Getting an object.
//!
//! ```text
//! Fetching, if it has one chunk --not there--> Opening --> Reading --the size is reached--> Ended
//!                                                 ^           | no more chunks
//!                                                 +-- more -- Doubting --none: truncated--> Ended
//! ```

use alloc::string::String;
use core::mem;

use bytes::Bytes;
use exuvia_link::{Operation, Source, Step, done};
use sha2::{Digest, Sha256};

use super::{Bucket, Error, Info, Job, Watched};
use crate::Client;
use crate::jetstream::{self, Lookup, Ordered, Pull};
use crate::store::{Place, Watch};

/// How much may be on its way or wait for the reader.
const WINDOW_BYTES: usize = 8 << 20;

/// The content of an object, as a [`Source`] of chunks. It goes on across reconnects.
///
/// The last chunk is given only if the size and the digest are right, so the end without an error
/// means that all was. An error is its last item.
#[derive(Debug)]
#[must_use = "the client keeps reading until `Source::close`"]
pub struct Download {
    place: Place,
    info: Info,
    subject: String,
    hash: Sha256,
    position: u64,
    /// No chunk before this sequence is still to come.
    next: u64,
    /// What has arrived, and has not been checked.
    arrived: Option<Result<Watched<Chunk>, Error>>,
    stage: Stage,
}

type Chunk = (u64, Bytes);

#[derive(Debug)]
enum Stage {
    /// A consumer costs the server far more than a direct get.
    Fetching(Job<Option<Chunk>>),
    Opening(Job<Watch<Chunk>>),
    Reading(Watch<Chunk>),
    /// The consumer may be on a replica that lags, so the leader is asked whether there is more.
    Doubting(Job<bool>),
    /// It has given its last item. The watch is closed at the next chance.
    Ended(Option<Watch<Chunk>>),
}

impl Download {
    pub(super) fn new(bucket: Bucket, info: Info) -> Result<Self, Error> {
        let mut download = Self {
            subject: bucket.place.chunk_subject(&info)?,
            place: bucket.place,
            info,
            hash: Sha256::new(),
            position: 0,
            next: 1,
            arrived: None,
            stage: Stage::Ended(None),
        };
        let Self { place, info, .. } = &download;
        if info.size == 0 {
            download.check(&[])?;
        } else if info.chunks == 1 && bucket.allows_direct {
            let get = (place.context).direct_get(&place.stream, Lookup::Last(&download.subject));
            let chunk = place.ask(get, |found| found.map(|it| (it.sequence, it.body)));
            download.stage = Stage::Fetching(chunk);
        } else {
            download.stage = download.open();
        }
        Ok(download)
    }

    /// The object. After a link, this is the one that it leads to.
    pub fn info(&self) -> &Info {
        &self.info
    }

    /// How many bytes it has given.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Waits until [`next_buffered`](Source::next_buffered) is worth a call, and gives `false` at
    /// the end. Unlike [`next`](Source::next) it hashes nothing, which suits a client under a lock.
    pub fn fill(&mut self, client: &mut Client) -> Step<bool> {
        loop {
            if let Some(Ok(Watched::CaughtUp)) = self.arrived {
                self.close(client);
                let more = self.place.has_chunk_from(self.subject.clone(), self.next);
                self.stage = Stage::Doubting(more);
            }
            if self.arrived.is_some() {
                return Step::Done(true);
            }
            let next = match &mut self.stage {
                Stage::Fetching(job) => Ok(match done!(job.advance(client)) {
                    Ok(Some(chunk)) if chunk.1.len() as u64 == self.info.size => {
                        self.arrived = Some(Ok(Watched::Change(chunk)));
                        Stage::Ended(None)
                    }
                    _ => self.open(),
                }),
                Stage::Opening(job) => done!(job.advance(client)).map(Stage::Reading),
                Stage::Reading(watch) => {
                    let closed = || Err(jetstream::Error::Core(crate::Error::Closed).into());
                    self.arrived = Some(done!(watch.next(client)).unwrap_or_else(closed));
                    continue;
                }
                Stage::Doubting(job) => match done!(job.advance(client)) {
                    Ok(true) => Ok(self.open()),
                    Ok(false) => Err(Error::Truncated {
                        name: self.info.meta.name.clone(),
                        read: self.position,
                        size: self.info.size,
                    }),
                    Err(error) => Err(error),
                },
                Stage::Ended(_) => {
                    self.close(client);
                    return Step::Done(false);
                }
            };
            match next {
                Ok(stage) => self.stage = stage,
                Err(error) => self.arrived = Some(Err(error)),
            }
        }
    }

    fn open(&self) -> Stage {
        let ordered = (Ordered::new().filter(&self.subject))
            .from_sequence(self.next)
            .pull(Pull::new().max_messages(4096).max_bytes(WINDOW_BYTES));
        Stage::Opening(self.place.watch(ordered, |delivery| {
            Ok((delivery.metadata()?.stream_sequence, delivery.body_bytes()))
        }))
    }

    fn check(&mut self, chunk: &[u8]) -> Result<(), Error> {
        let end = self.position + chunk.len() as u64;
        if end > self.info.size {
            return Err(self.info.corrupt("it is longer than its metadata says"));
        }
        self.hash.update(chunk);
        if end == self.info.size && !self.info.has_digest(mem::take(&mut self.hash)) {
            return Err(self.info.corrupt("its content does not match its digest"));
        }
        self.position = end;
        Ok(())
    }
}

impl Source<Client> for Download {
    type Item = Result<Bytes, Error>;

    fn next(&mut self, client: &mut Client) -> Step<Option<Self::Item>> {
        loop {
            let item = self.next_buffered();
            if item.is_some() || !done!(self.fill(client)) {
                return Step::Done(item);
            }
        }
    }

    fn close(&mut self, client: &mut Client) {
        self.arrived = None;
        match mem::replace(&mut self.stage, Stage::Ended(None)) {
            Stage::Fetching(mut job) => job.cancel(client),
            Stage::Opening(mut job) => job.cancel(client),
            Stage::Doubting(mut job) => job.cancel(client),
            Stage::Reading(mut watch) | Stage::Ended(Some(mut watch)) => watch.close(client),
            Stage::Ended(None) => {}
        }
    }

    fn next_buffered(&mut self) -> Option<Self::Item> {
        let arrived = self.arrived.take().or_else(|| match &mut self.stage {
            Stage::Reading(watch) => watch.next_buffered(),
            _ => None,
        });
        let item = match arrived? {
            Ok(Watched::Change((sequence, chunk))) => {
                self.next = sequence.saturating_add(1);
                self.check(&chunk).map(|()| chunk)
            }
            Ok(Watched::CaughtUp) => {
                self.arrived = Some(Ok(Watched::CaughtUp));
                return None;
            }
            Err(error) => Err(error),
        };
        if (item.is_err() || self.position == self.info.size)
            && let Stage::Reading(watch) = mem::replace(&mut self.stage, Stage::Ended(None))
        {
            self.stage = Stage::Ended(Some(watch));
        }
        Some(item)
    }
}
