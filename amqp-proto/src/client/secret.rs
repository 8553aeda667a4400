//! Choosing the secret for a login, and renewing it on a live connection.

use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use exuvia_link::{Cause, Secret};

use super::calls::Origin;
use super::shared::SharedSecrets;
use super::{Client, Command, Due, LaneKind};
use crate::connection::Reply;
use crate::{Credentials, Event};

/// The least time between two renewals, whatever a provider says or does.
const MIN_INTERVAL: Duration = Duration::from_secs(1);

/// The secrets that a client may log in with. `None` is the configured one.
///
/// RabbitMQ's own user store answers `connection.update-secret` without looking at the secret, and
/// during an outage there is no answer. So a login that is refused is followed by one with an older
/// secret, and only a login shows that a secret is right.
#[derive(Debug, Default)]
pub(super) struct Login {
    shared: SharedSecrets,
    /// What the application has given this client, until the broker answers.
    pub(super) offered: Option<Secret>,
    /// How many candidates the broker has refused in this round.
    refusal_count: usize,
    /// What the latest login used.
    selected: Option<Secret>,
    /// The current secret of the siblings, as far as this connection has heard of it.
    forwarded: Option<Secret>,
}

impl Login {
    pub(super) fn create_sibling(&self) -> Self {
        Self {
            shared: self.shared.clone(),
            ..Self::default()
        }
    }

    pub(super) fn select_secret(&mut self) -> Option<Secret> {
        let candidate = self.list_candidates().into_iter().nth(self.refusal_count);
        self.forwarded = self.shared.lock().current.clone();
        self.selected = candidate.flatten();
        self.selected.clone()
    }

    pub(super) fn handle_success(&mut self) {
        self.refusal_count = 0;
        if let Some(secret) = self.selected.clone() {
            self.handle_update_accepted(&secret);
        }
        self.shared.lock().verified.clone_from(&self.selected);
    }

    /// Returns whether there is another secret to try at once.
    pub(super) fn handle_refusal(&mut self) -> bool {
        self.refusal_count += 1;
        if self.refusal_count >= self.list_candidates().len() {
            self.refusal_count = 0;
        }
        self.refusal_count > 0
    }

    /// Shares `secret` with the siblings, if it is the one that the application has offered.
    pub(super) fn handle_update_accepted(&mut self, secret: &Secret) {
        if let Some(secret) = self.offered.take_if(|offered| offered == secret) {
            self.forwarded = Some(secret);
            self.shared.lock().current.clone_from(&self.forwarded);
        }
    }

    /// A secret that a sibling has had accepted, and that this connection has yet to be given.
    fn take_sibling_update(&mut self) -> Option<Secret> {
        let shared = self.shared.lock();
        if shared.current == self.forwarded {
            return None;
        }
        self.forwarded.clone_from(&shared.current);
        self.forwarded.clone()
    }

    /// The newest first.
    fn list_candidates(&self) -> Vec<Option<Secret>> {
        let shared = self.shared.lock().clone();
        let mut candidates = Vec::from_iter(self.offered.clone().map(Some));
        for secret in [shared.current, shared.verified] {
            if !candidates.contains(&secret) {
                candidates.push(secret);
            }
        }
        candidates
    }
}

impl Client {
    /// Renews this connection's secret if a sibling has a newer one, so that it does not expire.
    pub(super) fn forward_sibling_secret(&mut self) {
        if self.is_connected()
            && !self.config.ask_for_credentials
            && let Some(secret) = self.login.take_sibling_update()
        {
            let command = Command::UpdateSecret(secret);
            self.enqueue_call(command, Origin::Orphan, self.config.call_timeout);
        }
    }

    pub(super) fn use_credentials(&mut self, credentials: Result<Credentials, String>) {
        let greeted = self.connection.is_some();
        if !greeted && !self.link.may_speak() {
            return;
        }
        let next = match credentials {
            Ok(credentials) => {
                let next = credentials.expires_in.map(|span| span / 4 * 3);
                if greeted {
                    let command = Command::UpdateSecret(credentials.password);
                    self.enqueue_call(command, Origin::Orphan, self.config.call_timeout);
                } else {
                    self.greet(Some(credentials));
                }
                next
            }
            Err(why) if greeted => {
                self.emit(Event::RenewalFailed(why));
                Some(MIN_INTERVAL)
            }
            Err(why) => return self.lose(Cause::Credentials(why), None),
        };
        self.plan_renewal(next);
    }

    pub(super) fn renewal_due(&mut self) {
        self.link.need_credentials(Vec::new());
        // A provider that never answers is asked again.
        self.plan_renewal(Some(self.config.call_timeout));
    }

    pub(super) fn secret_updated(&mut self) {
        self.emit(Event::SecretUpdated);
        // Only the answer to a `get` can be at fault.
        let _ = self.answered(LaneKind::Secret, Reply::Done);
    }

    fn plan_renewal(&mut self, after: Option<Duration>) {
        self.timers.cancel(self.renewal);
        if let Some(span) = after {
            self.renewal = self.timers.after(span.max(MIN_INTERVAL), Due::Renewal);
        }
    }
}
