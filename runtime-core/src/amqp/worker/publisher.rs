//! Publishing a worker's dead letters and delayed retries.

use std::collections::HashSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::{get_reply_code, is_outage};
use crate::amqp::proto::work::{DelayTopology, Outcome};
use crate::amqp::{BrokerError, Client, Error, Halt, Message, Publisher, Reason};

/// Publishes on a second connection, opened on first use, so that an alarm never blocks acks.
#[derive(Debug)]
pub(super) struct CopyPublisher {
    consuming_client: Client,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    sibling: Option<(Client, Publisher)>,
    /// The delay queues whose latest copy was confirmed, which need not be declared again.
    verified_queues: HashSet<String>,
}

impl CopyPublisher {
    pub(super) fn new(consuming_client: Client) -> Self {
        Self {
            consuming_client,
            state: Mutex::default(),
        }
    }

    pub(super) async fn publish(&self, message: Message<'_>) -> Result<(), Error> {
        let (_, publisher) = self.get_sibling()?;
        let published = publisher.publish(message).await;
        if let Err(error) = &published
            && let Reason::NotSent(Halt::Closed) | Reason::Unknown(Halt::Closed) = error.reason()
        {
            // Its client has given up connecting, so the next copy gets another.
            self.lock_state().sibling = None;
        }
        Ok(published.map(drop)?)
    }

    pub(super) async fn publish_delayed(
        &self,
        copy: Message<'_>,
        topology: &DelayTopology,
    ) -> Outcome {
        let is_verified = self.lock_state().verified_queues.contains(topology.name());
        let mut declared = Ok(());
        if !is_verified {
            declared = self.declare(topology).await;
        }
        match &declared {
            Ok(()) => {}
            // An operator may have declared the topology, which the mandatory publish will show.
            Err(_) if get_reply_code(&declared) == Some(BrokerError::ACCESS_REFUSED) => {}
            Err(error) if is_outage(error) => return Outcome::of_copy(declared),
            Err(error) => {
                if matches!(error, Error::Closed | Error::Connect(_)) {
                    self.lock_state().sibling = None;
                    return Outcome::of_copy(declared);
                }
                return Outcome::DelayUnsupported(error.to_string());
            }
        }
        let Err(error) = self.publish(copy).await else {
            (self.lock_state().verified_queues).insert(topology.name().into());
            return Outcome::Copied;
        };
        self.lock_state().verified_queues.remove(topology.name());
        let is_permanent = matches!(&error, Error::Publish(error) if matches!(
            error.reason(),
            Reason::Invalid(_) | Reason::Refused(_) | Reason::Unroutable
        ));
        if is_permanent && !is_verified {
            return Outcome::DelayUnsupported(declared.err().unwrap_or(error).to_string());
        }
        Outcome::CopyFailed(error.to_string())
    }

    async fn declare(&self, topology: &DelayTopology) -> Result<(), Error> {
        let (sibling, _) = self.get_sibling()?;
        // An exclusive queue refuses another connection. It would not outlive the worker anyway.
        let inspected = sibling.inspect_queue(topology.work_queue()).await;
        if get_reply_code(&inspected) != Some(BrokerError::ACCESS_REFUSED) {
            inspected?;
        }
        for exchange in topology.build_exchanges() {
            sibling.declare(exchange).await?;
        }
        sibling.declare(topology.build_queue()).await?;
        for binding in topology.build_bindings() {
            sibling.declare(binding).await?;
        }
        Ok(())
    }

    fn get_sibling(&self) -> Result<(Client, Publisher), Error> {
        Ok(match &mut self.lock_state().sibling {
            Some(sibling) => sibling.clone(),
            unset => {
                let client = self.consuming_client.sibling().in_background()?;
                let publisher = client.publisher();
                unset.insert((client, publisher)).clone()
            }
        })
    }

    fn lock_state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
