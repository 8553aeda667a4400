//! Flushes that tell each clone of a client about a loss.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use exuvia_link::{Operation, Step};

use super::proto::{self, ops};
use super::{Error, Losses};

/// The operation of [`Client::flush`](super::Client::flush).
#[derive(Debug)]
pub struct Flush<'a>(ops::Flush, &'a Told);

/// The losses that flushes have reported.
#[derive(Debug, Default)]
pub(super) struct Told {
    this_clone: Mutex<Losses>,
    /// A copy of the client's own count, so that cloning needs no lock on the client.
    any_clone: Arc<Mutex<Losses>>,
}

impl Told {
    pub(super) fn flush(&self) -> Flush<'_> {
        Flush(ops::Flush::new(), self)
    }
}

/// Starting from its parent's count would fail every clone of a handle that never flushes.
impl Clone for Told {
    fn clone(&self) -> Self {
        Self {
            this_clone: Mutex::new(*lock(&self.any_clone)),
            any_clone: Arc::clone(&self.any_clone),
        }
    }
}

impl Operation<proto::Client> for Flush<'_> {
    type Output = Result<(), Error>;

    fn advance(&mut self, client: &mut proto::Client) -> Step<Self::Output> {
        let step = self.0.advance_for(client, &mut lock(&self.1.this_clone));
        *lock(&self.1.any_clone) = client.reported_losses();
        step
    }

    fn cancel(&mut self, client: &mut proto::Client) {
        self.0.cancel(client);
    }
}

fn lock(losses: &Mutex<Losses>) -> MutexGuard<'_, Losses> {
    losses.lock().unwrap_or_else(PoisonError::into_inner)
}
