//! Starting a service, and taking its requests.

use alloc::collections::VecDeque;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;

use exuvia_link::{Operation, Source, Step, Token, done};
use jiff::Timestamp;

use super::registry::{Instance, Role};
use super::{Config, Info, Query, Request, ServiceId};
use crate::ops::Rtt;
use crate::{Client, Error, Subscribe, Subscription};

/// Starts a service, and waits until the server has its subscriptions.
///
/// It fails if the description is invalid or the server refuses any subject. A start that fails or
/// is cancelled leaves nothing behind.
#[derive(Debug)]
#[must_use = "nothing happens until it is advanced"]
pub struct Start {
    config: Option<Config>,
    started: Timestamp,
    service: Option<Service>,
    round_trip: Rtt,
}

impl Start {
    /// `since_1970` is the time of day for [`Stats::started`](super::Stats::started), since the
    /// client has no clock.
    pub fn new(config: Config, since_1970: Duration) -> Self {
        Self {
            config: Some(config),
            started: (Timestamp::UNIX_EPOCH.checked_add(since_1970)).unwrap_or(Timestamp::MAX),
            service: None,
            round_trip: Rtt::new(),
        }
    }

    fn subscribe(&mut self, client: &mut Client, config: Config) -> Result<(), Error> {
        let info = config.into_info(client.new_instance_id())?;
        let (name, id) = (&info.identity.name, &info.identity.id);
        for query in [Query::Ping, Query::Info, Query::Stats] {
            for subject in [
                query.all(),
                &query.service(name)?,
                &query.instance(name, id)?,
            ] {
                self.add(client, &info, Role::Discovery(query), subject.into())?;
            }
        }
        for (at, endpoint) in info.endpoints.iter().enumerate() {
            let mut to = Subscribe::new(&endpoint.subject);
            if !endpoint.queue_group.is_empty() {
                to = to.queue(&endpoint.queue_group);
            }
            self.add(client, &info, Role::Endpoint(at), to)?;
        }
        Ok(())
    }

    fn add(
        &mut self,
        client: &mut Client,
        info: &Info,
        role: Role,
        to: Subscribe<'_>,
    ) -> Result<(), Error> {
        let subscription = client.subscribe(to)?;
        let token = subscription.token();
        let service = (self.service).get_or_insert_with(|| Service::new(ServiceId(token), info));
        client.services.roles.insert(token, (service.id, role));
        let instance = client.services.instances.entry(service.id);
        let instance = instance.or_insert_with(|| Instance::new(info.clone(), self.started));
        instance.subscriptions.push_back((role, subscription));
        Ok(())
    }

    fn run(&mut self, client: &mut Client) -> Step<Result<(), Error>> {
        if let Some(Err(error)) = self.config.take().map(|it| self.subscribe(client, it)) {
            return Step::Done(Err(error));
        }
        let confirmed = done!(self.round_trip.advance(client));
        let service = self.service.as_mut().ok_or(Error::Closed);
        Step::Done(confirmed.and_then(|_| service?.find_refusal(client)))
    }
}

impl Operation<Client> for Start {
    type Output = Result<Service, Error>;

    fn advance(&mut self, client: &mut Client) -> Step<Self::Output> {
        let result = done!(self.run(client));
        if result.is_err() {
            self.cancel(client);
        }
        Step::Done(result.and_then(|()| self.service.take().ok_or(Error::Closed)))
    }

    fn cancel(&mut self, client: &mut Client) {
        self.round_trip.cancel(client);
        if let Some(mut service) = self.service.take() {
            service.close(client);
        }
    }
}

/// The requests to every endpoint of a service, as a [`Source`] on the client that started it.
///
/// The endpoints take turns, and each has a subscription's buffer. An error is a gap, or the end of
/// one subscription; the others go on. It ends after [`Client::stop_service`], or with the client.
#[derive(Debug)]
#[must_use = "the client keeps its requests until `Source::close`"]
pub struct Service {
    id: ServiceId,
    info: Arc<Info>,
    /// What the start came across as it looked for refusals.
    early: VecDeque<Result<Request, Error>>,
    /// Why a subscription last ended. One cause often ends them all, and is told once.
    last_end: Option<Error>,
}

impl Service {
    fn new(id: ServiceId, info: &Info) -> Self {
        Self {
            id,
            info: Arc::new(info.clone()),
            early: VecDeque::new(),
            last_end: None,
        }
    }

    /// Its name in calls such as [`Client::stop_service`].
    pub fn id(&self) -> ServiceId {
        self.id
    }

    /// Becomes ready when it has requests again, or has ended.
    pub fn token(&self) -> Token {
        self.id.0
    }

    /// What it answers to [`Query::Info`].
    pub fn info(&self) -> &Info {
        &self.info
    }

    /// A refusal is the only item of its subscription, so one turn for each is enough.
    fn find_refusal(&mut self, client: &mut Client) -> Result<(), Error> {
        let items = client.with_subscriptions(self.id, |client, subscriptions| {
            let turns = (0..subscriptions.len()).map(|_| self.take_turn(client, subscriptions));
            turns.flatten().collect::<Vec<_>>()
        });
        for item in items.unwrap_or_default() {
            match item {
                Err(error) if !is_gap(&error) => return Err(error),
                item => self.early.push_back(item),
            }
        }
        Ok(())
    }

    /// Tries the first subscription, and moves it to the back unless it has ended.
    fn take_turn(
        &mut self,
        client: &mut Client,
        subscriptions: &mut VecDeque<(Role, Subscription)>,
    ) -> Option<Result<Request, Error>> {
        let (role, mut subscription) = subscriptions.pop_front()?;
        let item = loop {
            match (subscription.next(client), role) {
                (Step::Wait(_), _) => break None,
                (Step::Done(None), _) => {
                    subscription.close(client);
                    return None;
                }
                (Step::Done(Some(Ok(message))), Role::Endpoint(at)) => {
                    break Some(Ok(Request::new(message, self.id, &self.info, at)));
                }
                (Step::Done(Some(Ok(_))), Role::Discovery(_)) => {}
                (Step::Done(Some(Err(error))), _) => {
                    if is_gap(&error)
                        || self.last_end.replace(error.clone()).as_ref() != Some(&error)
                    {
                        break Some(Err(error));
                    }
                }
            }
        };
        subscriptions.push_back((role, subscription));
        item
    }

    fn take(&mut self, client: &mut Client) -> Step<Option<Result<Request, Error>>> {
        if let Some(item) = self.early.pop_front() {
            return Step::Done(Some(item));
        }
        let step = client.with_subscriptions(self.id, |client, subscriptions| {
            match (0..subscriptions.len()).find_map(|_| self.take_turn(client, subscriptions)) {
                None if !subscriptions.is_empty() => Step::Wait(self.token()),
                item => Step::Done(item),
            }
        });
        step.unwrap_or(Step::Done(None))
    }
}

impl Source<Client> for Service {
    type Item = Result<Request, Error>;

    fn next(&mut self, client: &mut Client) -> Step<Option<Self::Item>> {
        let item = done!(self.take(client));
        if let Some(Ok(request)) = &item
            && let Some(counters) = request.counters(client)
        {
            counters.num_requests += 1;
        }
        Step::Done(item)
    }

    fn close(&mut self, client: &mut Client) {
        self.early.clear();
        client.services.roles.retain(|_, (id, _)| *id != self.id);
        let instance = client.services.instances.remove(&self.id);
        for (_, mut subscription) in instance.into_iter().flat_map(|it| it.subscriptions) {
            subscription.close(client);
        }
    }
}

fn is_gap(error: &Error) -> bool {
    matches!(error, Error::Dropped(_) | Error::TooLarge { .. })
}
