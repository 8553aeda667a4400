//! Times a run and checks that it handled every message.

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use serde::{Deserialize, Serialize};

use crate::{BACKLOG, Credit, Footprint, Input, Job};

/// A longer backlog of large messages would only measure page faults.
const BACKLOG_BYTES: u64 = 8 << 20;

/// What one run cost.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Sample {
    /// User and system time of all the client's threads, per message.
    pub cpu_ns: f64,
    pub msgs_per_s: f64,
    pub latency: Option<Latency>,
    pub footprint: Option<Footprint>,
}

/// Round-trip times within one run.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Latency {
    pub p50_us: f64,
    pub p99_us: f64,
}

/// Runs from the end of a client's setup to its last message.
pub struct Meter<'a> {
    job: &'a Job,
    started: Instant,
    cpu_at_start: Duration,
    messages: u64,
    /// Those of them that were publishes.
    published: u64,
    /// The lengths of the bodies and texts that were read, and the values of the numbers.
    sum: u64,
    /// The most messages that may be on their way.
    most: u64,
    /// Handed out by `top_up` so far.
    requested: u64,
    pacing: Option<(Credit, u64)>,
    /// The count at which `received` has more to do than count.
    next_stop: u64,
    /// When the lone message in flight was begun.
    asked: Option<Instant>,
    round_trips: Vec<Duration>,
}

impl<'a> Meter<'a> {
    pub fn start(job: &'a Job) -> Result<Self> {
        let sizes = job.sizes();
        let mean = sizes.iter().sum::<usize>() / sizes.len();
        Ok(Self {
            job,
            most: (BACKLOG_BYTES / mean.max(1) as u64).clamp(2, BACKLOG),
            started: Instant::now(),
            cpu_at_start: cpu_time()?,
            messages: 0,
            published: 0,
            sum: 0,
            asked: None,
            requested: 0,
            pacing: None,
            next_stop: u64::MAX,
            round_trips: Vec::new(),
        })
    }

    /// Leaves the time so far out of the run.
    pub fn restart(&mut self) -> Result<()> {
        (self.started, self.cpu_at_start) = (Instant::now(), cpu_time()?);
        Ok(())
    }

    /// Lets the scripted NATS server run ahead of the application by at most `capacity` messages.
    pub fn pace(&mut self, capacity: u64) -> Result<()> {
        self.pacing = Some((Credit::open(self.job)?, capacity.min(self.most)));
        self.give_credit();
        Ok(())
    }

    /// How many messages to publish now to keep at most `capacity` on their way back.
    #[inline]
    pub fn top_up(&mut self, capacity: u64) -> u64 {
        if matches!(self.job.input, Input::Lone) {
            return self.begin_lone().into();
        }
        if self.requested - self.messages > capacity / 2
            && !matches!(self.job.input, Input::SlidingWindow)
        {
            return 0;
        }
        let total = self.job.count.min(self.messages + capacity.min(self.most));
        total - std::mem::replace(&mut self.requested, total)
    }

    /// Whether to publish a lone message now. If so, it is timed until it is counted.
    #[inline]
    pub fn begin_lone(&mut self) -> bool {
        let is_due = matches!(self.job.input, Input::Lone) && self.asked.is_none();
        if is_due {
            (self.asked, self.next_stop) = (Some(Instant::now()), self.messages + 1);
        }
        is_due
    }

    /// Whether messages remain to be handled.
    #[inline]
    pub fn wants_more(&self) -> bool {
        self.messages < self.job.count
    }

    /// Counts a message that reached the application.
    #[inline]
    pub fn received(&mut self, body: &[u8]) {
        self.messages += 1;
        self.sum += black_box(body).len() as u64;
        if self.messages == self.next_stop {
            self.end_lone();
            self.give_credit();
        }
    }

    /// Counts the value of a header.
    #[inline]
    pub fn header(&mut self, value: &[u8]) {
        self.sum += black_box(value).len() as u64;
    }

    /// Counts the value of a numeric header or property.
    #[inline]
    pub fn number(&mut self, value: u64) {
        self.sum += value;
    }

    /// Counts the reply to a request that was begun at `asked`.
    pub fn replied(&mut self, asked: Instant, body: &[u8]) {
        self.round_trips.push(asked.elapsed());
        self.received(body);
    }

    /// Counts publishes that the server is known to have.
    #[inline]
    pub fn published(&mut self, messages: u64) {
        self.messages += messages;
        self.published += messages;
        if self.messages == self.next_stop {
            self.end_lone();
        }
    }

    /// Ends the run. Fails unless every message was counted, whole.
    pub fn stop(mut self) -> Result<Sample> {
        let (wall, cpu) = (self.started.elapsed(), cpu_time()? - self.cpu_at_start);
        let (count, sizes) = (self.job.count, self.job.sizes());
        let received = self.messages - self.published;
        let bodies: usize = sizes.iter().cycle().take(received.try_into()?).sum();
        let sum = bodies as u64 + received * self.job.header_sum();
        ensure!(
            self.messages == count,
            "handled {} of {count} messages",
            self.messages
        );
        ensure!(
            self.sum == sum,
            "what was read adds up to {}, not {sum}",
            self.sum
        );

        self.round_trips.sort_unstable();
        let times = &self.round_trips;
        let percentile = |percent: usize| times[times.len() * percent / 100].as_secs_f64() * 1e6;
        Ok(Sample {
            footprint: None,
            cpu_ns: cpu.as_nanos() as f64 / count as f64,
            msgs_per_s: count as f64 / wall.as_secs_f64(),
            latency: (!times.is_empty()).then(|| Latency {
                p50_us: percentile(50),
                p99_us: percentile(99),
            }),
        })
    }

    #[cold]
    fn end_lone(&mut self) {
        self.round_trips
            .extend(self.asked.take().map(|asked| asked.elapsed()));
    }

    /// Credit comes half a backlog at a time, so that the server writes large blocks.
    #[cold]
    fn give_credit(&mut self) {
        if let Some((credit, backlog)) = &self.pacing {
            credit.set(self.messages + backlog);
            self.next_stop = self.messages + backlog / 2;
        }
    }
}

fn cpu_time() -> Result<Duration> {
    let usage = getrusage(UsageWho::RUSAGE_SELF)?;
    Ok(Duration::from_micros(
        (usage.user_time() + usage.system_time())
            .num_microseconds()
            .try_into()?,
    ))
}
