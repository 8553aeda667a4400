//! What every client in the comparison is asked to do, and how it is timed.
//!
//! A client is a [`Client`] value with one function for each [`Task`] that it can do. A program
//! hands its clients to [`dispatch`], and the runner starts that program afresh for every run.

mod allocator;
mod credit;
mod idle;
mod input;
mod job;
mod meter;
mod producers;
mod settled;

use std::time::Duration;
use std::{env, process, thread};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

pub use allocator::Allocator;
pub use credit::Credit;
pub use idle::Footprint;
pub use input::{HEADERS, Input, NUMBERS, PRIORITY, PROPERTIES, SIZES, TIMESTAMP, Turns, Unacked};
pub use job::{Config, Job, Task, Threads, Transport};
pub use meter::{Latency, Meter, Sample};
pub use settled::Settled;

/// The subject of measured NATS messages, unless the job has many.
pub const SUBJECT: &str = "bench.data";
/// A request here is answered by every NATS server of the comparison, after all that came before it.
pub const ROUND_TRIP: &str = "$JS.API.INFO";
/// The durable AMQP queue and the JetStream stream. The runner creates them.
pub const QUEUE: &str = "bench";
/// An exchange that does not exist.
pub const MISSING: &str = "missing";
/// The durable pull consumer on that stream, with explicit acks. The runner creates it.
pub const CONSUMER: &str = "worker";
/// An AMQP consumer tag for which the scripted server defers deliveries until the channel's next
/// `basic.qos`, as if the queue were empty until then.
pub const DEFERRED_TAG: &str = "d";
/// Unconfirmed publishes in flight, the AMQP prefetch, and the JetStream pull batch.
pub const WINDOW: u16 = 1000;
/// The most NATS messages that a client may ask to have on their way to it.
pub const BACKLOG: u64 = 8192;
/// The number of messages in [`Job::transcript`].
pub const BLOCK: u64 = 500;

/// The argument that makes a program print an [`Offer`] for each client that can do the
/// [`Job`] in the next one.
pub const LIST: &str = "--list-clients";
/// The argument that makes a program run the [`Job`] in the next one and print the [`Sample`].
pub const RUN: &str = "--run-job";

/// A run that loses a message would wait for it for ever.
const DEADLINE: Duration = Duration::from_secs(20);

/// Connects, starts the job's [`Meter`], does the task, and stops the meter.
pub type Run = fn(&'static Job) -> Result<Sample>;

/// One client, or one form of a client.
pub struct Client {
    /// Its name in the results. Ours begin with `exuvia`.
    pub name: &'static str,
    /// The configurations to try. The runner measures the one that costs least on each case.
    pub configs: &'static [Config],
    /// What it can do.
    pub tasks: &'static [(Task, Run)],
    /// Whether a job is beyond it, although it has the task.
    pub skips: fn(&Job) -> bool,
}

/// A [`Client`] as the runner sees it.
#[derive(Serialize, Deserialize)]
pub struct Offer {
    pub name: String,
    pub configs: Vec<Config>,
}

/// The whole `main` of a program that holds clients.
pub fn dispatch(clients: &[Client]) -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let reply = match &arguments[..] {
        [verb, job] if verb == LIST => {
            let job = serde_json::from_str(job)?;
            let able = clients.iter().filter(|it| it.run_for(&job).is_some());
            serde_json::to_string(&able.map(Client::offer).collect::<Vec<_>>())?
        }
        [verb, job] if verb == RUN => {
            serde_json::to_string(&run(clients, serde_json::from_str(job)?)?)?
        }
        _ => bail!("this program is started by benches/compare"),
    };
    println!("{reply}");
    Ok(())
}

fn run(clients: &[Client], job: Job) -> Result<Sample> {
    let run = clients
        .iter()
        .filter(|client| client.name == job.client)
        .find_map(|client| client.run_for(&job))
        .context("no such client can do that")?;
    let deadline = if job.task.is_slow() {
        6 * DEADLINE
    } else {
        DEADLINE
    };
    thread::spawn(move || {
        thread::sleep(deadline);
        eprintln!("not finished after {deadline:?}");
        process::exit(1);
    });
    run(Box::leak(Box::new(job)))
}

impl Client {
    fn run_for(&self, job: &Job) -> Option<Run> {
        let (_, run) = self.tasks.iter().find(|(task, _)| *task == job.task)?;
        (!(self.skips)(job)).then_some(*run)
    }

    fn offer(&self) -> Offer {
        Offer {
            name: self.name.to_owned(),
            configs: self.configs.to_vec(),
        }
    }
}
