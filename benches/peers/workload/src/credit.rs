//! How a subscriber paces the scripted NATS server.

use std::fs::File;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;
use memmap2::MmapRaw;

use crate::Job;

/// How many messages the server may have sent in all.
///
/// NATS has no flow control, and clients drop what their queues cannot hold. The count is kept in
/// shared memory so that pacing costs a client no system call, however short its queue.
pub struct Credit(MmapRaw);

impl Credit {
    /// Maps the count of this job.
    pub fn open(job: &Job) -> Result<Self> {
        let path = job.folder.join("credit");
        let file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(path)?;
        file.set_len(size_of::<u64>() as u64)?;
        Ok(Self(MmapRaw::map_raw(&file)?))
    }

    pub fn get(&self) -> u64 {
        self.count().load(Ordering::Relaxed)
    }

    pub fn set(&self, messages: u64) {
        self.count().store(messages, Ordering::Relaxed);
    }

    fn count(&self) -> &AtomicU64 {
        // SAFETY: the mapping is page-aligned, eight bytes long, lives as long as `self`, and both
        // processes reach it only through this atomic.
        unsafe { AtomicU64::from_ptr(self.0.as_mut_ptr().cast()) }
    }
}
