//! What happens when a connection starts and ends.

use exuvia_link::{Cause, Token};

use super::{Client, Phase};
use crate::connection::Connection;
use crate::{BrokerError, Credentials, Event};

impl Client {
    /// Starts the handshake, with credentials that were fetched for it if there are any.
    pub(super) fn greet(&mut self, fetched: Option<Credentials>) {
        let mut config = self.config.for_target(&self.link.pool().current().detail);
        if let Some(secret) = self.login.select_secret() {
            config.credentials.password = secret;
        }
        config.credentials = fetched.unwrap_or(config.credentials);
        self.connection = Some(Connection::new(config, self.now));
    }

    pub(super) fn opened(&mut self) {
        self.link.established(self.now);
        self.login.handle_success();
        let rabbitmq = self
            .server_info()
            .filter(|server| server.product == "RabbitMQ");
        (self.broker.is_rabbitmq, self.broker.is_rabbitmq_3) = (
            rabbitmq.is_some(),
            rabbitmq.is_some_and(|server| server.version.starts_with("3.")),
        );
        self.ready.signal(Token::LIFECYCLE);
        self.emit(Event::Connected(
            self.link.pool().current().endpoint.clone(),
        ));
        self.start_replay();
    }

    /// Starts everything that waits for the topology to be in place.
    pub(super) fn resume(&mut self) {
        self.delay_refused_owners();
        self.resume_calls();
        self.resume_consumers();
        self.resume_publishers();
    }

    pub(super) fn set_blocked(&mut self, reason: Option<alloc::string::String>) {
        if self.blocked != reason {
            self.emit(reason.clone().map_or(Event::Unblocked, Event::Blocked));
            self.blocked = reason;
            self.refresh_gates();
        }
    }

    /// Gives up the current socket. `closed_with` is the broker's `connection.close`, if it sent one.
    pub(super) fn lose(&mut self, cause: Cause, closed_with: Option<BrokerError>) {
        let cause = match &self.connection {
            Some(connection) => connection.explain(cause),
            None => cause,
        };
        if matches!(self.phase, Phase::Flushing | Phase::Closing) {
            // A close that crosses ours is as good as its answer.
            let is_orderly = closed_with.is_some() && matches!(self.phase, Phase::Closing);
            return self.end((!is_orderly).then(|| cause.into()));
        }
        if matches!(cause, Cause::LoginRefused(_))
            && !self.config.ask_for_credentials
            && self.login.handle_refusal()
        {
            let endpoint = self.link.pool().current().endpoint.clone();
            self.emit(Event::ConnectFailed { endpoint, cause });
            self.connection = None;
            return self.link.redial(self.now);
        }
        let generation = self.link.generation();
        let Some(loss) = self.link.lose(self.now, cause.clone()) else {
            return;
        };
        let connection = self.connection.take();
        let unacked = connection.as_ref().map_or(0, Connection::unacked);
        let transmissions = connection.as_ref().map_or(0, Connection::transmissions);
        let is_channel_limit = (closed_with.as_ref()).is_some_and(BrokerError::is_channel_limit);
        if let Some(connection) = connection.as_ref().filter(|_| is_channel_limit) {
            let (open_count, refused_owners) = connection.partition_channels();
            self.learn_channel_limit(open_count, refused_owners);
        }
        if closed_with.is_some() {
            self.farewell = generation.zip(connection);
        }
        // No call, consumer or publish is to blame for that.
        let closed_with = closed_with.filter(|_| !is_channel_limit);
        self.timers.cancel(self.renewal);
        self.blocked = None;
        let endpoint = loss.endpoint;
        if loss.was_up {
            self.emit(Event::Disconnected {
                endpoint,
                cause: cause.clone(),
                unconfirmed: self.publishers.in_flight(),
                unacked,
            });
            self.calls_lost(&cause, closed_with.as_ref(), transmissions);
            self.replay_lost();
            self.consumers_lost(closed_with.as_ref());
            self.publishers_lost(&cause, closed_with.as_ref());
        } else {
            self.emit(Event::ConnectFailed { endpoint, cause });
        }
        self.refresh_gates();
        if let Some(error) = loss.gave_up {
            self.end(Some(error.into()));
        }
    }
}
