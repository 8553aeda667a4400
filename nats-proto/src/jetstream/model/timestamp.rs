//! Points in calendar time.

use core::fmt;
use core::str::FromStr;
use core::time::Duration;

use serde::{Deserialize, Serialize};

/// A point in time on a server's clock. As text it is RFC 3339.
///
/// ```
/// use core::time::Duration;
/// use exuvia_nats_proto::jetstream::Timestamp;
///
/// let time = Timestamp::from_unix(Duration::from_secs(86_400));
/// assert_eq!(time.to_string(), "1970-01-02T00:00:00Z");
/// ```
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(transparent)]
pub struct Timestamp(jiff::Timestamp);

/// Text that is not an RFC 3339 time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not an RFC 3339 time, such as 2026-01-31T12:00:00Z")]
pub struct InvalidTimestamp;

impl Timestamp {
    /// The time `since_epoch` after the start of 1970, up to the year 9999.
    pub fn from_unix(since_epoch: Duration) -> Self {
        let time = jiff::Timestamp::UNIX_EPOCH.checked_add(since_epoch);
        Self(time.unwrap_or(jiff::Timestamp::MAX))
    }

    /// The time since the start of 1970. It is zero for the year 1, which stands for never.
    pub fn unix(self) -> Duration {
        self.0.as_duration().try_into().unwrap_or_default()
    }
}

impl FromStr for Timestamp {
    type Err = InvalidTimestamp;

    fn from_str(text: &str) -> Result<Self, InvalidTimestamp> {
        text.parse().map(Self).map_err(|_| InvalidTimestamp)
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
