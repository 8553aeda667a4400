//! Settling deliveries.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use exuvia_link::Batch;

use super::channel::find;
use super::{Connection, Life, send};
use crate::Stale;
use crate::codec::method::{BasicAck, BasicNack, BasicReject};

/// The deliveries of one channel that the broker still waits to hear about.
#[derive(Debug, Default)]
pub(super) struct Acks {
    /// Ascending. It includes those in `gathered` and `deferred`.
    outstanding: VecDeque<u64>,
    gathered: Vec<u64>,
    /// The settlements that are withheld from the broker, while any are to be.
    deferred: Option<Vec<(u64, Settlement)>>,
    /// Settlements written since the latest call that the queue had to answer.
    recent_count: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Settlement {
    Ack,
    Nack,
    Reject { requeue: bool },
}

/// The state of the tracked deliveries that a channel has had after some delivery tag.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DeliveryCounts {
    /// Those whose settlement has not been written.
    pub outstanding: usize,
    /// Those that the application has not settled.
    pub unsettled: usize,
    /// The tag of the latest outstanding one, or zero.
    pub last_tag: u64,
}

impl<O: Copy> Connection<O> {
    /// Notes that the delivery `tag` has to be settled. Call it as the delivery arrives, or a
    /// later ack might cover it. Returns false if the broker's tags are not ascending.
    #[inline]
    pub fn track(&mut self, life: Life, tag: u64) -> bool {
        find(&mut self.channels, life).is_some_and(|channel| channel.acks.track(tag))
    }

    /// Acknowledges a tracked delivery with the next transmission.
    #[inline]
    pub fn ack(&mut self, life: Life, tag: u64) -> Result<(), Stale> {
        let gathered = &mut find(&mut self.channels, life).ok_or(Stale)?.acks.gathered;
        if gathered.is_empty() {
            self.acking.push(life.id());
        }
        gathered.push(tag);
        Ok(())
    }

    /// Has the broker requeue a tracked delivery, with `basic.nack`.
    pub fn requeue(&mut self, life: Life, tag: u64) -> Result<(), Stale> {
        self.refuse(life, tag, Settlement::Nack)
    }

    /// Sends `basic.reject` for a tracked delivery.
    pub fn reject(&mut self, life: Life, reject: BasicReject) -> Result<(), Stale> {
        let requeue = reject.requeue;
        self.refuse(life, reject.delivery_tag, Settlement::Reject { requeue })
    }

    /// Withholds the channel's settlements, so that its consumer gets no more credit.
    pub fn defer_settlements(&mut self, life: Life) {
        if let Some(channel) = find(&mut self.channels, life) {
            channel.acks.deferred.get_or_insert_default();
        }
    }

    /// Writes the settlements that were withheld, and stops withholding.
    pub fn resume_settlements(&mut self, life: Life) {
        if let Some(channel) = find(&mut self.channels, life) {
            channel.acks.resume(life.id(), &mut self.control);
        }
    }

    /// Counts the channel's tracked deliveries whose tags are above `tag`.
    pub fn count_deliveries_after(&self, life: Life, tag: u64) -> DeliveryCounts {
        let channel = self.channel(life);
        channel.map_or_else(DeliveryCounts::default, |channel| {
            channel.acks.count_after(tag)
        })
    }

    /// How many tracked deliveries, on all channels, the broker has not been told about.
    pub fn unacked(&self) -> usize {
        let channels = self.channels.iter().flatten();
        channels.map(|it| it.acks.outstanding.len()).sum()
    }

    /// How many tracked deliveries of a channel are neither acknowledged nor refused.
    pub fn unsettled(&self, life: Life) -> usize {
        self.channel(life).map_or(0, |it| it.acks.unsettled())
    }

    pub(super) fn gather_acks(&mut self) {
        for id in self.acking.drain(..) {
            if let Some(Some(channel)) = self.channels.get_mut(usize::from(id)) {
                channel.flush(&mut self.control);
            }
        }
    }

    fn refuse(&mut self, life: Life, tag: u64, settlement: Settlement) -> Result<(), Stale> {
        let channel = find(&mut self.channels, life).ok_or(Stale)?;
        let is_requeue = settlement != Settlement::Reject { requeue: false };
        if !(is_requeue && channel.return_at_close(tag)) {
            (channel.acks).settle(life.id(), tag, settlement, &mut self.control);
        }
        // A retired channel may now be able to close.
        self.acking.push(life.id());
        Ok(())
    }
}

impl Acks {
    #[inline]
    pub(super) fn track(&mut self, tag: u64) -> bool {
        let ascending = tag > self.outstanding.back().copied().unwrap_or(0);
        if ascending {
            self.outstanding.push_back(tag);
        }
        ascending
    }

    pub(super) fn unsettled(&self) -> usize {
        let settled_count = self.gathered.len() + self.deferred.as_ref().map_or(0, Vec::len);
        self.outstanding.len().saturating_sub(settled_count)
    }

    pub(super) fn recent_count(&self) -> usize {
        self.recent_count
    }

    pub(super) fn reset_recent_count(&mut self) {
        self.recent_count = 0;
    }

    /// Writes or defers one settlement. An ack waits for [`write`](Self::write).
    pub(super) fn settle(&mut self, channel: u16, tag: u64, kind: Settlement, out: &mut Batch) {
        if let Some(deferred) = &mut self.deferred {
            return deferred.push((tag, kind));
        }
        let delivery_tag = tag;
        match kind {
            Settlement::Ack => return self.gathered.push(tag),
            _ if !self.remove(tag) => return,
            Settlement::Nack => {
                let nack = BasicNack {
                    delivery_tag,
                    multiple: false,
                    requeue: true,
                };
                send(&nack, channel, out);
            }
            Settlement::Reject { requeue } => {
                let reject = BasicReject {
                    delivery_tag,
                    requeue,
                };
                send(&reject, channel, out);
            }
        }
        self.recent_count = self.recent_count.saturating_add(1);
    }

    pub(super) fn resume(&mut self, channel: u16, out: &mut Batch) {
        for (tag, settlement) in self.deferred.take().unwrap_or_default() {
            self.settle(channel, tag, settlement, out);
        }
        self.write(channel, out);
    }

    pub(super) fn forget(&mut self) {
        self.outstanding.clear();
        self.gathered.clear();
        self.deferred = None;
    }

    /// Writes one ack for the oldest deliveries as far as all are acknowledged, and one for each
    /// of the others.
    pub(super) fn write(&mut self, channel: u16, out: &mut Batch) {
        if let Some(deferred) = &mut self.deferred {
            return deferred.extend(self.gathered.drain(..).map(|tag| (tag, Settlement::Ack)));
        }
        let mut gathered = core::mem::take(&mut self.gathered);
        self.recent_count = self.recent_count.saturating_add(gathered.len());
        gathered.sort_unstable();
        let pairs = gathered.iter().zip(&self.outstanding);
        let run = pairs.take_while(|(acked, oldest)| acked == oldest).count();
        let mut ack = |delivery_tag, multiple| {
            let ack = BasicAck {
                delivery_tag,
                multiple,
            };
            send(&ack, channel, out);
        };
        if let Some(&last) = gathered[..run].last() {
            ack(last, run > 1);
            self.outstanding.drain(..run);
        }
        for &tag in &gathered[run..] {
            if self.remove(tag) {
                ack(tag, false);
            }
        }
        gathered.clear();
        self.gathered = gathered;
    }

    fn count_after(&self, tag: u64) -> DeliveryCounts {
        let earlier_count = self.outstanding.partition_point(|other| *other <= tag);
        let outstanding = self.outstanding.len() - earlier_count;
        let deferred = self.deferred.iter().flatten().map(|(other, _)| other);
        let settled = deferred.chain(&self.gathered).filter(|other| **other > tag);
        DeliveryCounts {
            outstanding,
            unsettled: outstanding.saturating_sub(settled.count()),
            last_tag: self.outstanding.back().copied().unwrap_or(0),
        }
    }

    fn remove(&mut self, tag: u64) -> bool {
        let index = self.outstanding.binary_search(&tag);
        index.is_ok_and(|index| self.outstanding.remove(index).is_some())
    }
}
