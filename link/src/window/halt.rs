//! Why a publish stopped waiting.

use core::time::Duration;

use super::Expiry;
use crate::Cause;

/// What ended the wait for a confirm.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Halt {
    /// The connection was not usable for as long as the publisher waits.
    #[error("recovery did not finish within {waited:?}: {cause}")]
    Gate {
        /// The publisher's gate.
        waited: Duration,
        /// The latest cause.
        cause: Cause,
    },
    /// The connection is not usable, and the publisher's gate is zero.
    #[error("the connection is not usable: {0}")]
    Unusable(Cause),
    /// The confirm timeout passed.
    #[error("no confirm within {0:?}")]
    Timeout(Duration),
    /// The client or the publisher was closed.
    #[error("the client is closed")]
    Closed,
}

impl From<Expiry> for Halt {
    fn from(expiry: Expiry) -> Self {
        match expiry {
            Expiry::Gate(waited, cause) if waited.is_zero() => Self::Unusable(cause),
            Expiry::Gate(waited, cause) => Self::Gate { waited, cause },
            Expiry::Confirm(after) => Self::Timeout(after),
        }
    }
}
