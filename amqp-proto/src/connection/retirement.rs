//! Closing a channel that has had deliveries, without losing a settlement or the queue's order.
//!
//! ```text
//! Settling -> Flushing -> channel.close        Flushing is skipped after few settlements
//! ```
//!
//! RabbitMQ holds back a channel's settlements while 32 of its commands to a quorum queue are
//! pending, and discards them when the channel closes. A call that the queue has to answer ends
//! that state, so one is made first.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::vec::Vec;

use exuvia_link::Batch;

use super::acks::Settlement;
use super::channel::{Channel, State, Tenure, find};
use super::{Connection, Life, Request};

/// Up to this many settlements cannot reach the broker's limit of pending commands.
const MAX_UNFLUSHED_SETTLEMENTS: usize = 16;

/// No prefetch allows this many deliveries.
const MAX_RETURNED: usize = 2 * u16::MAX as usize;

/// The calls that a retired channel may make before it closes.
#[derive(Debug, Default)]
pub struct ClosePlan {
    /// The `basic.cancel` of its consumer, if that is still subscribed.
    pub cancel: Option<Request>,
    /// Whether that may be sent while deliveries are unsettled. On a queue with a single active
    /// consumer it would let the standby overtake them.
    pub may_cancel: bool,
    /// Calls that the queue has to answer. Empty if the queue needs no flush.
    pub flush: Vec<Request>,
}

#[derive(Debug)]
pub(super) enum Retirement {
    /// The application may still settle deliveries.
    Settling {
        plan: ClosePlan,
        /// The tags of the deliveries that go back to the queue.
        returned: Vec<u64>,
    },
    /// With the calls that are yet to be made.
    Flushing(VecDeque<Request>),
    /// The channel closes as soon as it is open.
    Abandoned,
}

impl<O: Copy> Connection<O> {
    /// Closes a channel at once, after its gathered acks. The broker requeues what is unsettled.
    pub fn close_channel(&mut self, life: Life) {
        self.set_retirement(life, Retirement::Abandoned);
    }

    /// Takes a channel from its owner, and closes it once each of its tracked deliveries is
    /// settled or in `returned`. Those go back to the queue in their order.
    pub fn retire_channel(&mut self, life: Life, plan: ClosePlan, returned: Vec<u64>) {
        self.set_retirement(life, Retirement::Settling { plan, returned });
    }

    /// Whether the channel is alive and has no owner.
    pub fn is_retired(&self, life: Life) -> bool {
        (self.channel(life)).is_some_and(|channel| channel.owner().is_none())
    }

    /// Sets [`ClosePlan::may_cancel`] on a retired channel.
    pub fn allow_cancel(&mut self, life: Life) {
        if let Some(channel) = find(&mut self.channels, life)
            && let Tenure::Retired(retirement) = &mut channel.tenure
            && let Retirement::Settling { plan, .. } = &mut **retirement
        {
            plan.may_cancel = true;
            channel.flush(&mut self.control);
        }
    }

    /// Stops waiting for the unsettled deliveries of all retired channels. Their tokens go stale.
    pub fn finish_retirements(&mut self) {
        self.gather_acks();
        for channel in self.channels.iter_mut().flatten() {
            channel.start_flush();
            channel.flush(&mut self.control);
        }
    }

    /// Whether a retired channel waits for the broker to apply its settlements.
    pub fn is_flushing(&self) -> bool {
        self.channels.iter().flatten().any(|channel| {
            let Tenure::Retired(retirement) = &channel.tenure else {
                return false;
            };
            !channel.is_closing() && matches!(**retirement, Retirement::Flushing(_))
        })
    }

    fn set_retirement(&mut self, life: Life, retirement: Retirement) {
        if let Some(channel) = find(&mut self.channels, life) {
            channel.tenure = Tenure::Retired(Box::new(retirement));
            channel.acks.resume(life.id(), &mut self.control);
            channel.flush(&mut self.control);
        }
    }
}

impl<O: Copy> Channel<O> {
    /// Adds a tracked delivery to those that go back in order, if the channel is retired.
    pub(super) fn return_at_close(&mut self, tag: u64) -> bool {
        self.returned_mut().map(|tags| tags.push(tag)).is_some()
    }

    /// Deals with a delivery that has arrived after the channel was retired.
    #[cold]
    pub(super) fn return_late_delivery(&mut self, tag: u64) {
        let has_capacity = (self.returned_mut()).is_some_and(|tags| tags.len() < MAX_RETURNED);
        if has_capacity && self.acks.track(tag) {
            self.return_at_close(tag);
        }
    }

    /// Takes the next step towards the close, if the channel is retired.
    pub(super) fn advance_retirement(&mut self, out: &mut Batch) {
        let unsettled_count = self.acks.unsettled();
        if (self.returned_mut()).is_some_and(|tags| tags.len() >= unsettled_count) {
            self.acks.write(self.life.id(), out);
            self.start_flush();
        }
        let is_idle = self.is_idle();
        let Tenure::Retired(retirement) = &mut self.tenure else {
            return;
        };
        let request = match &mut **retirement {
            Retirement::Abandoned => return self.close(out),
            _ if !is_idle => return,
            Retirement::Flushing(requests) => match requests.pop_front() {
                Some(request) => request,
                None => return self.close(out),
            },
            Retirement::Settling { plan, returned } if plan.cancel.is_none() => {
                // A quorum queue redelivers in the order of the nacks.
                returned.sort_unstable();
                for tag in returned.drain(..) {
                    self.acks.settle(self.life.id(), tag, Settlement::Nack, out);
                }
                return;
            }
            Retirement::Settling { plan, .. } => match plan.cancel.take_if(|_| plan.may_cancel) {
                Some(cancel) => cancel,
                None => return,
            },
        };
        // The client has checked the sizes of the names in it.
        match request.write(self.life.id(), u32::MAX, out) {
            Ok(()) => self.await_reply(&request),
            Err(_) => self.close(out),
        }
    }

    fn start_flush(&mut self) {
        let is_idle = self.is_idle();
        let Tenure::Retired(retirement) = &mut self.tenure else {
            return;
        };
        let Retirement::Settling { plan, .. } = &mut **retirement else {
            return;
        };
        let is_needed = self.acks.recent_count() > MAX_UNFLUSHED_SETTLEMENTS;
        **retirement = if plan.flush.is_empty() || self.state == State::Opening {
            Retirement::Abandoned
        } else if is_needed {
            Retirement::Flushing(core::mem::take(&mut plan.flush).into())
        } else if is_idle {
            Retirement::Abandoned
        } else {
            // The call in flight may be the one that flushes.
            Retirement::Flushing(VecDeque::new())
        };
        self.renew();
    }

    fn returned_mut(&mut self) -> Option<&mut Vec<u64>> {
        match &mut self.tenure {
            Tenure::Retired(retirement) => match &mut **retirement {
                Retirement::Settling { returned, .. } => Some(returned),
                Retirement::Flushing(_) | Retirement::Abandoned => None,
            },
            Tenure::Owned(_) => None,
        }
    }
}
