//! `journal URL SOURCE FILE [COUNT]` appends each body to FILE as a line, and acks a batch only
//! once that is on the disk. It has no async and no second thread, and can use TLS.
//!
//! SOURCE is an existing queue, or an existing stream, which it reads through the durable consumer
//! `journal`. A crash or a lost link between the write and the ack repeats lines, and loses none.

use std::fmt::Display;
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use exuvia_bare_examples::console::{exit, parse_count};
use exuvia_bare_examples::{Driver, run};
use exuvia_examples::{Protocol, Pumped, Result, arguments, note};
use exuvia_runtime::amqp::proto as amqp;
use exuvia_runtime::link::{Lifecycle, Source};
use exuvia_runtime::nats::proto::jetstream::{ConsumerConfig, Context, Pull, Settlement};
use exuvia_runtime::nats::proto::{self as nats};

/// One fsync serves up to this many messages.
const MAX_BATCH: u64 = 256;

fn main() -> ExitCode {
    exit(start())
}

fn start() -> Result {
    let arguments = arguments()?;
    let (url, source, path, left) = match &arguments[..] {
        [url, source, path] => (url, source, path, u64::MAX),
        [url, source, path, count] => (url, source, path, parse_count(count)?),
        _ => return Err("usage: journal URL SOURCE FILE [COUNT]".into()),
    };
    let file = open(Path::new(path)).map_err(|error| format!("cannot open {path}: {error}"))?;
    let journal = Journal { file, left };
    match Protocol::of(url)? {
        Protocol::Amqp => run(url, |main| from_queue(main, source, journal)),
        Protocol::Nats => run(url, |main| from_stream(main, source, journal)),
    }
}

fn from_queue(main: &mut Pumped<amqp::Client>, queue: &str, mut journal: Journal) -> Result {
    let mut deliveries = main.finish(amqp::ops::consume(queue))??;
    note(format_args!("consuming {queue}"));
    while journal.left > 0 {
        let batch = journal.take_batch(main, &mut deliveries)?;
        let (messages, tokens): (Vec<_>, Vec<_>) = batch.map(|it| it.into_parts()).unzip();
        journal.store(messages.iter().map(|message| message.body()))?;
        for token in tokens {
            // A token from before a reconnect is stale, and its message comes again.
            main.client().ack(token).unwrap_or_else(note);
        }
    }
    Ok(())
}

fn from_stream(main: &mut Pumped<nats::Client>, stream: &str, mut journal: Journal) -> Result {
    let (jetstream, config) = (Context::new(), ConsumerConfig::durable("journal"));
    let consumer = main.finish(jetstream.get_or_create_consumer(stream, &config))??;
    let mut deliveries = main.finish(jetstream.consume(&consumer, Pull::new()))??;
    note(format_args!("consuming {stream}"));
    while journal.left > 0 {
        let batch = journal.take_batch(main, &mut deliveries)?;
        let (messages, tokens): (Vec<_>, Vec<_>) = batch.map(|it| it.into_parts()).unzip();
        journal.store(messages.iter().map(|message| message.body()))?;
        for token in tokens {
            token.settle(main.client(), Settlement::Ack)?;
        }
    }
    deliveries.close(main.client());
    Ok(main.finish(nats::ops::Flush::new())??)
}

struct Journal {
    file: File,
    left: u64,
}

impl Journal {
    /// Waits for one delivery, and adds those that have arrived with it.
    fn take_batch<C: Lifecycle<Event: Display>, T, E: std::error::Error + 'static>(
        &mut self,
        main: &mut Pumped<C>,
        source: &mut impl Source<C, Item = std::result::Result<T, E>>,
    ) -> Result<std::vec::IntoIter<T>> {
        let first = main.until(|client| source.next(client))?;
        let mut batch = vec![first.ok_or("the consumer has ended")??];
        while (batch.len() as u64) < self.left.min(MAX_BATCH)
            && let Some(next) = source.next(main.client()).done().flatten()
        {
            batch.push(next?);
        }
        self.left -= batch.len() as u64;
        Ok(batch.into_iter())
    }

    /// Returns once every body would survive a power cut.
    fn store<'a>(&mut self, bodies: impl Iterator<Item = &'a [u8]>) -> Result {
        let lines = Vec::from_iter(bodies.flat_map(|body| [body, b"\n"])).concat();
        let stored = (self.file.write_all(&lines)).and_then(|()| self.file.sync_data());
        Ok(stored.map_err(|error| format!("cannot store the batch: {error}"))?)
    }
}

fn open(path: &Path) -> std::io::Result<File> {
    let file = File::options().append(true).create(true).open(path)?;
    // A new file's name has to be on the disk too.
    if let Some(folder) = path.canonicalize()?.parent() {
        File::open(folder)?.sync_all()?;
    }
    Ok(file)
}
