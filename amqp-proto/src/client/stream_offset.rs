//! A consumer's position in a stream.
//!
//! The broker stores no position, and applies an offset to whatever stream has the name now. So a
//! consumer resumes at its last message, the *anchor*, and checks what it gets:
//!
//! | It gets | Meaning | Action |
//! |---|---|---|
//! | The anchor | The same stream | Go on behind it |
//! | A later offset | Retention has removed the anchor | Go on, and report any gap |
//! | Another message at that offset | A new stream | Start at its first message |
//!
//! A new stream may have no message at that offset, or an equal one. So until the anchor arrives, a
//! second consumer asks for what was written since the last delivery. Offset zero is only among
//! that in a new stream.

use core::ops::Range;
use core::time::Duration;

use exuvia_link::Instant;

use crate::{Consume, Received, StreamStart};

pub(super) const OFFSET_ARGUMENT: &str = "x-stream-offset";

/// Ages are whole seconds on the wire.
const AGE_UNIT: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct StreamPosition {
    /// Where to start while there is no anchor.
    start: Option<StreamStart>,
    /// When the consumer first subscribed.
    subscribed_at: Option<Instant>,
    /// The last message handed over, or else the first that arrived.
    anchor: Option<Anchor>,
    /// When the first and the latest delivery of this stream arrived.
    arrivals: Option<(Instant, Instant)>,
    /// The offset at which the current subscription should start.
    expected_offset: Option<u64>,
    /// The offset of the current subscription's latest delivery.
    latest_offset: Option<u64>,
    /// Whether the current subscription has yet to reach the anchor.
    is_verifying: bool,
    /// A filter skips offsets by design.
    is_filtered: bool,
}

#[derive(Debug)]
struct Anchor {
    message: Received,
    is_handed_over: bool,
}

/// What to do with a delivery of the consumer's own subscription.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Arrival {
    /// Hand it over.
    Next,
    /// Hand it over. The broker has not delivered these offsets before it.
    AfterGap(Range<u64>),
    /// It was handed over before.
    Duplicate,
    /// It shows that the stream was deleted and declared again.
    NewStream,
}

impl StreamPosition {
    pub(super) fn new(spec: &Consume) -> Self {
        let argument = spec.arguments.get(OFFSET_ARGUMENT);
        let start = argument.and_then(StreamStart::from_argument);
        Self {
            start: spec.stream_start.or(start),
            subscribed_at: None,
            anchor: None,
            arrivals: None,
            expected_offset: None,
            latest_offset: None,
            is_verifying: false,
            is_filtered: spec.arguments.get("x-stream-filter").is_some(),
        }
    }

    pub(super) fn has_subscribed(&self) -> bool {
        self.subscribed_at.is_some()
    }

    pub(super) fn has_anchor(&self) -> bool {
        self.anchor.is_some()
    }

    pub(super) fn is_verifying(&self) -> bool {
        self.is_verifying
    }

    /// Prepares for a new channel. Returns whether it needs the second consumer.
    pub(super) fn begin_verification(&mut self, now: Instant) -> bool {
        self.is_verifying = self.anchor.is_some();
        self.get_verification_start(now).is_some()
    }

    /// Forgets the deliveries so far, which were not a stream's.
    pub(super) fn clear(&mut self) {
        (self.anchor, self.arrivals, self.is_verifying) = (None, None, false);
    }

    /// Starts at the first message of the stream that takes the place of a deleted one. Returns
    /// whether a position was given up.
    pub(super) fn reset(&mut self) -> bool {
        let had_position = self.anchor.is_some() || self.start != Some(StreamStart::First);
        self.clear();
        self.start = Some(StreamStart::First);
        had_position
    }

    /// Where a subscription that is made `now` starts, unless the application's arguments say so.
    pub(super) fn begin_subscription(&mut self, now: Instant) -> Option<StreamStart> {
        let anchor_offset =
            (self.anchor.as_ref()).and_then(|anchor| anchor.message.stream_offset());
        // Too early is the safe side.
        let elapsed = self.subscribed_at.map(|time| now - time + AGE_UNIT);
        let start = match (anchor_offset, self.start, elapsed) {
            (Some(offset), ..) => Some(StreamStart::Offset(offset)),
            // Nothing has come yet, and starting the same way again would skip the outage.
            (None, None | Some(StreamStart::Next | StreamStart::Last), Some(elapsed)) => {
                Some(StreamStart::Ago(elapsed))
            }
            (None, Some(StreamStart::Ago(age)), Some(elapsed)) => {
                Some(StreamStart::Ago(age.saturating_add(elapsed)))
            }
            (None, start, _) => start,
        };
        self.latest_offset = None;
        self.expected_offset = match start {
            Some(StreamStart::Offset(offset)) => Some(offset),
            _ => None,
        };
        start
    }

    pub(super) fn handle_subscribed(&mut self, now: Instant) {
        self.subscribed_at.get_or_insert(now);
    }

    /// How long to wait before resuming, so that a whole number of seconds leads back to a time
    /// between the first and the latest delivery. It is zero unless those are less than 1 s apart.
    pub(super) fn get_resume_delay(&self, now: Instant) -> Duration {
        let Some((first, latest)) = self.arrivals else {
            return Duration::ZERO;
        };
        let fraction = Duration::from_nanos((now - latest).subsec_nanos().into());
        let delay = AGE_UNIT - fraction;
        if delay <= latest - first {
            return Duration::ZERO;
        }
        delay
    }

    /// Where the second consumer starts, if there is a position to verify: over a second before the
    /// latest delivery, since the broker applies the age a little later, but not before the first.
    pub(super) fn get_verification_start(&self, now: Instant) -> Option<StreamStart> {
        let (first, latest) = self.arrivals?;
        let seconds = ((now - latest).as_secs() + 2).min((now - first).as_secs());
        (seconds > 0).then(|| StreamStart::Ago(Duration::from_secs(seconds)))
    }

    pub(super) fn handle_arrival(&mut self, now: Instant, message: &Received) -> Arrival {
        let Some(offset) = message.stream_offset() else {
            return Arrival::Next;
        };
        let mut expected_offset = match self.latest_offset.replace(offset) {
            // Each segment of a stream may begin with one entry that is no message.
            Some(latest) if offset == latest.saturating_add(2) => None,
            Some(latest) => Some(latest.saturating_add(1)),
            None => self.expected_offset,
        };
        self.arrivals = Some((self.arrivals.map_or(now, |times| times.0), now));
        let anchor = self.anchor.get_or_insert_with(|| Anchor {
            message: message.clone(),
            is_handed_over: false,
        });
        if core::mem::take(&mut self.is_verifying) {
            match expected_offset {
                Some(expected) if offset > expected => {
                    expected_offset = Some(expected + u64::from(anchor.is_handed_over));
                }
                _ if !is_same_message(&anchor.message, message) => return Arrival::NewStream,
                _ if anchor.is_handed_over => return Arrival::Duplicate,
                _ => {}
            }
        }
        match expected_offset {
            Some(expected) if offset > expected && !self.is_filtered => {
                Arrival::AfterGap(expected..offset)
            }
            _ => Arrival::Next,
        }
    }

    pub(super) fn handle_hand_over(&mut self, message: &Received) {
        self.anchor = Some(Anchor {
            message: message.clone(),
            is_handed_over: true,
        });
    }
}

/// Compares what every version of the broker delivers alike.
fn is_same_message(left: &Received, right: &Received) -> bool {
    let get_ids = |message| {
        let properties = Received::properties(message).ok();
        properties.map(|fields| (fields.message_id, fields.timestamp))
    };
    left.stream_offset() == right.stream_offset()
        && left.body() == right.body()
        && left.skipped() == right.skipped()
        && get_ids(left) == get_ids(right)
}
