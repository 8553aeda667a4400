//! The channels for synchronous calls.
//!
//! A lane has one channel and one call in flight. The lanes are apart so that a failure in one
//! cannot requeue the deliveries or delay the calls of another. For the same reason, each queue
//! that has a `get` under way or unsettled has a lane of its own.

use alloc::collections::VecDeque;
use alloc::string::String;
use alloc::vec::Vec;
use core::ops::{Index, IndexMut};

use super::lease::Lease;
use super::queue_type::QueueType;
use super::subscription::build_flush;
use super::{CallKey, Client, Command, Owner};
use crate::codec::method::TxSelect;
use crate::connection::{ClosePlan, Request};
use crate::{Invalid, Received};

/// Beyond this many queues, gets share lanes, so that they cannot take all channels.
const MAX_GET_LANES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum LaneKind {
    Topology,
    Replay,
    Transaction,
    /// Its calls go on channel 0.
    Secret,
    /// Each of its calls ends its channel.
    Probe,
    Get(usize),
}

#[derive(Debug)]
pub(super) struct Lanes(Vec<Lane>);

#[derive(Debug, Default)]
pub(super) struct Lane {
    pub(super) lease: Lease,
    /// It may hold the keys of calls that have ended.
    pub(super) waiting: VecDeque<CallKey>,
    pub(super) flight: Option<Flight>,
    /// The queue of its latest get.
    queue: String,
}

#[derive(Debug)]
pub(super) struct Flight {
    pub(super) key: CallKey,
    pub(super) method: (u16, u16),
    /// The connection's count of transmissions when it was written.
    pub(super) transmissions: u64,
    pub(super) returned: Vec<Received>,
}

impl LaneKind {
    const FIXED: [Self; 5] = [
        Self::Topology,
        Self::Replay,
        Self::Transaction,
        Self::Secret,
        Self::Probe,
    ];

    pub(super) fn setup(self, step: u8) -> Option<Result<Request, Invalid>> {
        (self == Self::Transaction && step == 0).then(|| Request::new(TxSelect {}))
    }

    fn to_index(self) -> usize {
        match self {
            Self::Get(index) => Self::FIXED.len() + index,
            _ => Self::FIXED.iter().take_while(|kind| **kind != self).count(),
        }
    }
}

impl Lanes {
    pub(super) fn kinds(&self) -> impl Iterator<Item = LaneKind> + use<> {
        LaneKind::FIXED.into_iter().chain(self.get_kinds())
    }

    fn get_kinds(&self) -> impl ExactSizeIterator<Item = LaneKind> + use<> {
        (0..self.0.len() - LaneKind::FIXED.len()).map(LaneKind::Get)
    }
}

impl Default for Lanes {
    fn default() -> Self {
        Self(LaneKind::FIXED.map(|_| Lane::default()).into())
    }
}

impl Index<LaneKind> for Lanes {
    type Output = Lane;

    fn index(&self, kind: LaneKind) -> &Lane {
        &self.0[kind.to_index()]
    }
}

impl IndexMut<LaneKind> for Lanes {
    fn index_mut(&mut self, kind: LaneKind) -> &mut Lane {
        &mut self.0[kind.to_index()]
    }
}

impl Client {
    /// The lane for `command`. A request has none, since it is a publish.
    pub(super) fn select_lane(&mut self, command: &Command) -> Option<LaneKind> {
        Some(match command {
            Command::Get(queue) => self.select_get_lane(queue),
            Command::ProbeQueueType(_) => LaneKind::Probe,
            Command::Commit(_) => LaneKind::Transaction,
            Command::UpdateSecret(_) => LaneKind::Secret,
            Command::Request(_) => return None,
            _ => LaneKind::Topology,
        })
    }

    /// Gives up a channel whose call went unanswered. Its deliveries can still be settled.
    pub(super) fn abandon_lane_channel(&mut self, kind: LaneKind) {
        self.retire(Owner::Lane(kind), ClosePlan::default(), Vec::new());
    }

    /// Closes the channels that nothing is using, to make room under a channel limit.
    pub(super) fn close_idle_lanes(&mut self) {
        for kind in self.lanes.kinds() {
            if self.is_lane_idle(kind) && self.lanes[kind].lease.ready().is_some() {
                self.retire_lane_channel(kind);
            }
        }
    }

    pub(super) fn retire_get_channels(&mut self) {
        for kind in self.lanes.get_kinds() {
            self.retire_lane_channel(kind);
        }
    }

    fn retire_lane_channel(&mut self, kind: LaneKind) {
        let mut plan = ClosePlan::default();
        let Lane { queue, flight, .. } = &self.lanes[kind];
        if matches!(kind, LaneKind::Get(_))
            && self.broker.is_rabbitmq
            && flight.is_none()
            && QueueType::from_declaration(self.topology.queue(queue).as_ref()).may_be_quorum()
        {
            plan.flush = build_flush(&self.topology.current_name(queue), "exuvia");
        }
        self.retire(Owner::Lane(kind), plan, Vec::new());
    }

    fn select_get_lane(&mut self, queue: &str) -> LaneKind {
        let find = |is_match: &dyn Fn(LaneKind) -> bool| {
            self.lanes.get_kinds().find(|kind| is_match(*kind))
        };
        let existing = find(&|kind| self.lanes[kind].queue == queue)
            .or_else(|| find(&|kind| self.is_lane_idle(kind)));
        let lane_count = self.lanes.get_kinds().len();
        let kind = match existing {
            Some(kind) => kind,
            None if lane_count == MAX_GET_LANES => LaneKind::Get(lane_count - 1),
            None => {
                self.lanes.0.push(Lane::default());
                LaneKind::Get(lane_count)
            }
        };
        self.lanes[kind].queue = queue.into();
        kind
    }

    fn is_lane_idle(&self, kind: LaneKind) -> bool {
        let lane = &self.lanes[kind];
        let channel = self.connection.as_ref().zip(lane.lease.ready());
        lane.waiting.is_empty()
            && lane.flight.is_none()
            && channel.is_none_or(|(connection, life)| connection.unsettled(life) == 0)
    }
}
