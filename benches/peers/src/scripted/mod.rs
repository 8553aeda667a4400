//! Servers that do as little as they can, so that the client is the only limit. They run in the
//! runner's process, and each client in its own.

pub mod amqp;
pub mod nats;

use std::net::{TcpListener, TcpStream};
use std::{io, thread};

use anyhow::{Result, anyhow, ensure};
use workload::{Job, Sample};

use crate::wire::Socket;

/// Serves one connection until it fails or ends, counting the messages that are finished with.
pub type Script = fn(Socket, &Job, &mut u64) -> Result<()>;

/// Runs `client` against `script`, and fails unless the server counted every message too.
pub fn run(
    script: Script,
    mut job: Job,
    client: impl FnOnce(&Job) -> Result<Sample>,
) -> Result<Sample> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    job.port = listener.local_addr()?.port();
    workload::Credit::open(&job)?.set(0);
    let mut finished = 0;
    let (sample, served) = thread::scope(|scope| {
        let server =
            scope.spawn(|| script(Socket::new(listener.accept()?.0)?, &job, &mut finished));
        let sample = client(&job);
        // This releases the server if the client never connected.
        drop(TcpStream::connect(("127.0.0.1", job.port)));
        (
            sample,
            server.join().unwrap_or_else(|_| Err(anyhow!("panicked"))),
        )
    });
    // Clients leave without a goodbye, so a broken socket is the usual end.
    if let Err(error) = served
        && !error.is::<io::Error>()
    {
        return Err(error.context("the scripted server"));
    }
    let sample = sample?;
    ensure!(
        finished == job.count,
        "the server counted {finished} of {} messages",
        job.count
    );
    Ok(sample)
}
