//! Putting an object.
//!
//! ```text
//! Sending --every chunk is stored, in order--> Ending: write the record, purge the old chunks --> Ended
//!    +------a failure, or the caller gives up--> Ending: purge the new chunks ---------------------^
//! ```

use alloc::collections::VecDeque;
use alloc::string::String;
use alloc::vec::Vec;
use core::mem;

use bytes::{Bytes, BytesMut};
use exuvia_link::{Operation, Step, done};
use sha2::{Digest, Sha256};

use super::commit::Record;
use super::info::digest;
use super::{Bucket, Error, Info, Job, Meta};
use crate::Client;
use crate::jetstream::{Confirm, Enqueue, Message, PublishError, Reason, StoredMessage};

/// What other clients use, and well under a server's default limit on a payload.
const CHUNK_SIZE: usize = 128 << 10;
/// How much may await its confirm. It fills a gigabit link with a round trip of 30 ms.
const WINDOW_BYTES: usize = 4 << 20;
const WINDOW_CHUNKS: usize = 1024;

/// An object on its way into a store.
///
/// Alternate [`make_room`](Self::make_room) and [`accept`](Self::accept), and then advance it as
/// an [`Operation`] to finish. Readers see the earlier version until then.
///
/// After a failure or a cancel, one version is whole. Cancelled before its metadata is on its way,
/// it is removed; after that, it is completed. The client does either in the background.
#[derive(Debug)]
#[must_use = "the client keeps its confirms until it is finished or cancelled"]
pub struct Upload {
    bucket: Bucket,
    info: Info,
    hash: Sha256,
    chunk_size: usize,
    /// The start of the next chunk.
    filling: BytesMut,
    /// Content that is ready to be sent.
    unsent: Bytes,
    /// The buffers of confirmed chunks.
    spares: Vec<BytesMut>,
    subject: String,
    entering: Option<(Enqueue<'static>, Bytes)>,
    in_flight: VecDeque<(Confirm, Bytes)>,
    stored: u64,
    last_sequence: u64,
    previous: Previous,
    stage: Stage,
}

/// The record to replace. It is read while the chunks travel.
#[derive(Debug)]
enum Previous {
    Unasked,
    Asking(Job<Record>),
    Known(Record),
}

#[derive(Debug)]
enum Stage {
    Sending,
    Ending(Job<Info>),
    Ended(Result<Info, Error>),
}

impl Upload {
    pub(super) fn new(bucket: Bucket, meta: Meta, content: Bytes) -> Self {
        Self {
            info: Info {
                meta,
                bucket: bucket.name().into(),
                size: content.len() as u64,
                ..Info::default()
            },
            bucket,
            hash: Sha256::new_with_prefix(&content),
            chunk_size: CHUNK_SIZE,
            filling: BytesMut::new(),
            unsent: content,
            spares: Vec::new(),
            subject: String::new(),
            entering: None,
            in_flight: VecDeque::new(),
            stored: 0,
            last_sequence: 0,
            previous: Previous::Unasked,
            stage: Stage::Sending,
        }
    }

    /// Sets the size of its chunks, from one byte to 4 MiB. Each must fit the server's
    /// `max_payload` with 64 bytes to spare. Default: 128 KiB.
    pub fn set_chunk_size(&mut self, bytes: usize) {
        self.chunk_size = bytes.clamp(1, WINDOW_BYTES);
    }

    /// How many bytes the store has confirmed.
    pub fn stored(&self) -> u64 {
        self.stored
    }

    /// Copies and hashes the start of `data`, and gives its length. It needs no client, and takes
    /// nothing until [`make_room`](Self::make_room) has sent the chunk that it filled.
    pub fn accept(&mut self, data: &[u8]) -> usize {
        if !self.unsent.is_empty() || !matches!(self.stage, Stage::Sending) {
            return 0;
        }
        let room = self.chunk_size.saturating_sub(self.filling.len()).max(1);
        let data = &data[..data.len().min(room)];
        self.filling.reserve(room);
        self.filling.extend_from_slice(data);
        self.hash.update(data);
        self.info.size += data.len() as u64;
        if data.len() == room {
            let spare = self.spares.pop().unwrap_or_default();
            self.unsent = mem::replace(&mut self.filling, spare).freeze();
        }
        data.len()
    }

    /// Sends every full chunk. Once it is done, [`accept`](Self::accept) takes more.
    pub fn make_room(&mut self, client: &mut Client) -> Step<Result<(), Error>> {
        if let Stage::Sending = self.stage {
            match done!(self.send(client)) {
                Ok(()) => return Step::Done(Ok(())),
                Err(error) => self.give_up(error, client),
            }
        }
        self.advance(client).map(|it| it.and(Err(Error::Ended)))
    }

    /// Gives up, unless its metadata is on its way. Advanced to its end, it then removes its chunks
    /// and fails with [`Error::Ended`].
    pub fn abort(&mut self, client: &mut Client) {
        if let Stage::Sending = self.stage {
            self.give_up(Error::Ended, client);
        }
    }

    fn send(&mut self, client: &mut Client) -> Step<Result<(), Error>> {
        if let Step::Done(Err(error)) = self.look_up(client) {
            return Step::Done(Err(error));
        }
        loop {
            if let Some((enqueue, chunk)) = &mut self.entering {
                let (result, chunk) = (done!(enqueue.advance(client)), mem::take(chunk));
                self.entering = None;
                match result {
                    Ok(confirm) => self.in_flight.push_back((confirm, chunk)),
                    Err(error) => return Step::Done(Err(self.explain(&error))),
                }
            }
            let window = (WINDOW_BYTES / self.chunk_size).min(WINDOW_CHUNKS);
            match self.collect(client) {
                Step::Done(Err(error)) => return Step::Done(Err(error)),
                _ if self.unsent.is_empty() => return Step::Done(Ok(())),
                Step::Wait(token) if self.in_flight.len() >= window => return Step::Wait(token),
                _ => {}
            }
            let chunk = match self.unsent.len() > self.chunk_size {
                true => self.unsent.split_to(self.chunk_size),
                false => mem::take(&mut self.unsent),
            };
            let message = Message::with_subject(self.subject.as_str(), chunk.clone());
            self.entering = Some((self.bucket.publisher.enqueue(message), chunk));
            self.info.chunks += 1;
        }
    }

    fn look_up(&mut self, client: &mut Client) -> Step<Result<(), Error>> {
        let place = &self.bucket.place;
        if let Previous::Unasked = self.previous {
            self.info.nuid = new_nuid(client);
            self.subject = place.chunk_subject(&self.info).unwrap_or_default();
            self.previous = Previous::Asking(place.record(&self.info.meta.name));
        }
        let Previous::Asking(job) = &mut self.previous else {
            return Step::Done(Ok(()));
        };
        (job.advance(client)).map(|it| it.map(|record| self.previous = Previous::Known(record)))
    }

    /// Takes the confirms in the order of the chunks. It is done when none is missing.
    fn collect(&mut self, client: &mut Client) -> Step<Result<(), Error>> {
        while let Some((confirm, chunk)) = self.in_flight.front_mut() {
            let (result, chunk) = (done!(confirm.advance(client)), mem::take(chunk));
            self.in_flight.pop_front();
            match result {
                Ok(it) if it.sequence > self.last_sequence => self.last_sequence = it.sequence,
                Ok(_) => return Step::Done(Err(Error::OutOfOrder(self.info.meta.name.clone()))),
                Err(error) => return Step::Done(Err(self.explain(&error))),
            }
            self.stored += chunk.len() as u64;
            if let Ok(mut buffer) = chunk.try_into_mut() {
                buffer.clear();
                self.spares.push(buffer);
            }
        }
        Step::Done(Ok(()))
    }

    /// Sends the rest, and waits until all is stored and the previous record is known.
    fn drain(&mut self, client: &mut Client) -> Step<Result<(), Error>> {
        let mut result = done!(self.send(client));
        if result.is_ok() && !self.filling.is_empty() {
            self.unsent = mem::take(&mut self.filling).freeze();
            result = done!(self.send(client));
        }
        if result.is_ok() {
            result = done!(self.collect(client));
        }
        result.map_or_else(|error| Step::Done(Err(error)), |()| self.look_up(client))
    }

    fn commit(&mut self) {
        let mut info = self.info.clone();
        info.digest = digest(mem::take(&mut self.hash));
        info.options.max_chunk_size = Some(self.chunk_size as u64);
        let known = match mem::replace(&mut self.previous, Previous::Unasked) {
            Previous::Known(record) => Some(record),
            _ => None,
        };
        let (name, purge) = (info.meta.name.clone(), self.purge());
        let change = move |_: Option<&StoredMessage>| Ok(info.clone());
        let commit = self.bucket.commit(name, known, change);
        self.stage = Stage::Ending(commit.then(|result| match result {
            Ok(_) | Err(Error::Unknown(_)) => Job::ready(result),
            Err(_) => purge.then(|_| Job::ready(result)),
        }));
    }

    fn give_up(&mut self, error: Error, client: &mut Client) {
        if let Previous::Asking(job) = &mut self.previous {
            job.cancel(client);
        }
        if let Some((mut enqueue, _)) = self.entering.take() {
            enqueue.cancel(client);
        }
        let confirms = self.in_flight.drain(..).map(|(confirm, _)| confirm);
        let (confirms, purge) = (confirms.collect(), self.purge());
        self.stage = Stage::Ending(settle(confirms, purge.then(|_| Job::ready(Err(error)))));
    }

    fn purge(&self) -> Job<()> {
        match self.info.chunks {
            0 => Job::ready(Ok(())),
            _ => self.bucket.place.purge_chunks(&self.info),
        }
    }

    /// Without metadata there is no object, whatever became of a chunk.
    fn explain(&self, error: &PublishError) -> Error {
        match Error::of_write(error, self.bucket.name(), &self.info.meta.name) {
            Error::Unknown(Reason::Unknown(halt)) => Error::Interrupted(halt),
            Error::Unknown(reason) => Error::NotStored(reason),
            error => error,
        }
    }
}

impl Operation<Client> for Upload {
    type Output = Result<Info, Error>;

    fn advance(&mut self, client: &mut Client) -> Step<Self::Output> {
        loop {
            match &mut self.stage {
                Stage::Sending => match done!(self.drain(client)) {
                    Ok(()) => self.commit(),
                    Err(error) => self.give_up(error, client),
                },
                Stage::Ending(job) => self.stage = Stage::Ended(done!(job.advance(client))),
                Stage::Ended(result) => return Step::Done(result.clone()),
            }
        }
    }

    fn cancel(&mut self, client: &mut Client) {
        if !self.in_flight.is_empty() {
            // The client may be closed before the confirms are in, and then this one still counts.
            client.detach(self.purge());
        }
        self.abort(client);
        if let Stage::Ending(job) = mem::replace(&mut self.stage, Stage::Ended(Err(Error::Ended))) {
            client.detach(job.try_map(|_| Ok(())));
        }
    }
}

/// Runs `next` once no chunk is in flight, since one that is could be stored after a purge.
fn settle(mut confirms: Vec<Confirm>, next: Job<Info>) -> Job<Info> {
    match confirms.pop() {
        Some(confirm) => Job::after(confirm, |_, _| settle(confirms, next)),
        None => next,
    }
}

pub(super) fn new_nuid(client: &mut Client) -> String {
    client.jetstream().1.letters(22)
}
