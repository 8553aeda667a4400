//! What a watch gives.

use alloc::string::String;
use alloc::vec::Vec;

use super::{Error, key};
use crate::jetstream::Ordered;

/// Which keys a watch follows, and where it starts. Text converts to one pattern.
///
/// ```
/// use exuvia_nats_proto::kv::Select;
///
/// let resumed = Select::keys("user.*.name").from_revision(42);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Select {
    patterns: Vec<String>,
    ordered: Ordered,
}

impl Select {
    /// The latest revision of every key, and then each change.
    ///
    /// A watch that is interrupted among its initial values resumes by sequence, so that it misses
    /// no change. It then also gives the older revisions that are kept of the remaining keys, in
    /// order and before [`CaughtUp`](super::Watched::CaughtUp).
    pub fn all() -> Self {
        Self::keys(">")
    }

    /// The same for the keys that match `pattern`, where `*` is one token and `>` all the rest.
    pub fn keys(pattern: impl Into<String>) -> Self {
        Self {
            patterns: alloc::vec![pattern.into()],
            ordered: Ordered::new().last_per_subject(),
        }
    }

    /// Adds a pattern, which must not overlap the others. Since 2.10.
    pub fn or(mut self, pattern: impl Into<String>) -> Self {
        self.patterns.push(pattern.into());
        self
    }

    /// Starts with every revision that is kept.
    pub fn history(self) -> Self {
        self.from_revision(1)
    }

    /// Starts with every revision from `revision` on.
    pub fn from_revision(mut self, revision: u64) -> Self {
        self.ordered = self.ordered.from_sequence(revision);
        self
    }

    /// Has no initial values.
    pub fn updates_only(mut self) -> Self {
        self.ordered = self.ordered.only_new();
        self
    }

    /// Leaves every value empty.
    pub fn without_values(mut self) -> Self {
        self.ordered = self.ordered.headers_only();
        self
    }

    pub(super) fn under(self, prefix: &str) -> Result<Ordered, Error> {
        (self.patterns.iter()).try_fold(self.ordered, |ordered, pattern| {
            Ok(ordered.filter(key::filter(prefix, pattern)?))
        })
    }
}

impl From<&str> for Select {
    fn from(pattern: &str) -> Self {
        Self::keys(pattern)
    }
}
