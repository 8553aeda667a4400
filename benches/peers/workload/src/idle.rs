//! What connections cost while nothing happens on them.

use std::fs;

use anyhow::{Context, Result, bail};
use nix::sys::resource::{UsageWho, getrusage};
use serde::{Deserialize, Serialize};

use crate::{Input, Job, Meter, Sample};

/// The cost of idle connections.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Footprint {
    /// What one connection has allocated, touched or not.
    pub heap_bytes: f64,
    /// Its share of the resident data, which has thread stacks and what the allocator keeps too.
    pub resident_bytes: f64,
    /// How often any thread of the process wakes, for all the connections together.
    pub wakeups_per_s: f64,
}

impl Job {
    /// Opens `count` connections and leaves them idle. Each is used once before, so that it has its
    /// buffers, and once after, to show that it lived.
    pub async fn idle<C, Opened, Used>(
        &self,
        open: impl Fn() -> Opened,
        use_once: impl Fn(C) -> Used,
    ) -> Result<Sample>
    where
        Opened: Future<Output = Result<C>>,
        Used: Future<Output = Result<C>>,
    {
        let Input::Idle(period) = self.input else {
            bail!("the job has no idle period");
        };
        let (heap_before, resident_before) = (heap(), resident()?);
        let mut connections = Vec::new();
        for _ in 0..self.count {
            let connection = open().await?;
            connections.push(use_once(connection).await?);
        }
        let (mut meter, sleeps_before) = (Meter::start(self)?, sleeps()?);
        tokio::time::sleep(period).await;
        let footprint = Some(Footprint {
            wakeups_per_s: (sleeps()? - sleeps_before) / period.as_secs_f64(),
            heap_bytes: (heap() - heap_before) / self.count as f64,
            resident_bytes: (resident()? - resident_before) / self.count as f64,
        });
        meter.published(self.count);
        let sample = meter.stop()?;
        for connection in connections {
            use_once(connection).await?;
        }
        Ok(Sample {
            footprint,
            ..sample
        })
    }
}

/// The bytes in use from glibc's allocator.
fn heap() -> f64 {
    // SAFETY: it takes no arguments and only reads the allocator's counts.
    let counts = unsafe { nix::libc::mallinfo2() };
    (counts.uordblks + counts.hblkhd) as f64
}

fn resident() -> Result<f64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("RssAnon:"));
    let kib = line.and_then(|line| line.split_whitespace().next());
    Ok(kib.context("no resident size")?.parse::<f64>()? * 1024.0)
}

fn sleeps() -> Result<f64> {
    Ok(getrusage(UsageWho::RUSAGE_SELF)?.voluntary_context_switches() as f64)
}
