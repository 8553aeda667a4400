//! Sharing a job out among producer threads.

use std::thread;

use anyhow::{Result, anyhow};
use tokio::runtime::Handle;
use tokio::task;

use crate::{Input, Job, Meter, Sample};

impl Job {
    /// Runs `producer` on the whole job, or with [`Input::Producers`] on a share in each thread.
    pub fn produce_blocking(
        &'static self,
        producer: impl Fn(&'static Self) -> Result<Sample> + Sync,
    ) -> Result<Sample> {
        let Input::Producers(threads) = self.input else {
            return producer(self);
        };
        let share: &Self = Box::leak(Box::new(Self {
            count: self.count / threads,
            ..self.clone()
        }));
        let mut meter = Meter::start(self)?;
        thread::scope(|scope| {
            let threads: Vec<_> = (0..threads)
                .map(|_| scope.spawn(|| producer(share)))
                .collect();
            for thread in threads {
                thread
                    .join()
                    .map_err(|_| anyhow!("a producer panicked"))??;
                meter.published(share.count);
            }
            meter.stop()
        })
    }

    /// The same from within a runtime, which goes on driving the connection. The producers are
    /// threads rather than tasks, since a runtime is free to keep all its tasks on one.
    pub async fn produce<F: Future<Output = Result<Sample>>>(
        &'static self,
        producer: impl Fn(&'static Self) -> F + Send + Sync + 'static,
    ) -> Result<Sample> {
        if !matches!(self.input, Input::Producers(_)) {
            return producer(self).await;
        }
        let runtime = Handle::current();
        task::spawn_blocking(move || {
            self.produce_blocking(|share| runtime.block_on(producer(share)))
        })
        .await?
    }
}
