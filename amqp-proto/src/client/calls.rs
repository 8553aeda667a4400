//! Synchronous calls. Each waits in a [lane](super::lane) for its turn.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::time::Duration;

use exuvia_link::parts::Timer;
use exuvia_link::{Cause, Step};

use super::consumer::ConsumerKey;
use super::lane::{Flight, LaneKind};
use super::replay::Attempt;
use super::{Client, Command, Delivery, Due, Kind, Owner, Phase};
use crate::codec::method::ConnectionUpdateSecret;
use crate::connection::Reply;
use crate::{BrokerError, Error, Invalid, QueueInfo, Received};

slotmap::new_key_type! {
    pub(crate) struct CallKey;
}

#[derive(Debug)]
pub(super) struct Call {
    pub(super) command: Command,
    origin: Origin,
    lane: Option<LaneKind>,
    pub(super) timeout: Duration,
    timer: Timer,
    result: Option<Result<Answer, Error>>,
}

#[derive(Debug)]
pub(super) enum Origin {
    Application,
    /// Nobody waits for it, but its reply is still applied.
    Orphan,
    Replay(Attempt),
    /// A consumer needs the type of its queue.
    Probe(ConsumerKey),
}

#[derive(Debug)]
pub(crate) enum Answer {
    Done,
    Queue(QueueInfo),
    Count(u32),
    Delivery(Delivery),
    /// A reply to a request, or the messages of a transaction that no queue took.
    Messages(Vec<Received>),
}

impl Client {
    pub(crate) fn start_call(
        &mut self,
        mut command: Command,
        timeout: Option<Duration>,
    ) -> Result<CallKey, Error> {
        if !self.is_running() {
            return Err(self.refusal());
        }
        if let Some(queue) = command.queue_mut() {
            self.topology.stabilise(queue);
        }
        command.request(&self.topology)?;
        if let Command::UpdateSecret(secret) = &command {
            self.login.offered = Some(secret.clone());
        }
        let timeout = timeout.unwrap_or(self.config.call_timeout);
        Ok(self.enqueue_call(command, Origin::Application, timeout))
    }

    pub(crate) fn poll_call(&mut self, key: CallKey) -> Step<Result<Answer, Error>> {
        if self.calls.get(key).is_some_and(|it| it.result.is_none()) {
            return Step::Wait(Kind::Call.token(key));
        }
        let result = self.calls.remove(key).and_then(|call| call.result);
        Step::Done(result.unwrap_or(Err(Error::Closed)))
    }

    pub(crate) fn cancel_call(&mut self, key: CallKey) {
        let in_flight = self.lane_flying(key).is_some();
        let Some(call) = self.calls.get_mut(key) else {
            return;
        };
        call.origin = Origin::Orphan;
        match call.result.take() {
            Some(result) => self.finish_call(key, result),
            None if in_flight => {}
            None => self.finish_call(key, Err(Error::Closed)),
        }
        if matches!(self.phase, Phase::Draining) {
            self.timers.after(Duration::ZERO, Due::Drained);
        }
    }

    pub(super) fn enqueue_call(
        &mut self,
        command: Command,
        origin: Origin,
        timeout: Duration,
    ) -> CallKey {
        let replaying = matches!(origin, Origin::Replay(_));
        let lane = (replaying.then_some(LaneKind::Replay)).or_else(|| self.select_lane(&command));
        let retry = match &command {
            Command::Get(queue) => self.take_get_retry(queue),
            _ => None,
        };
        let key = self.calls.insert_with_key(|key| Call {
            command,
            origin,
            lane,
            timeout,
            // A replay step's time runs from its turn, however many are ahead of it.
            timer: match replaying {
                true => Timer::default(),
                false => self.timers.after(timeout, Due::Call(key)),
            },
            result: None,
        });
        if let Some(delivery) = retry {
            self.finish_call(key, Ok(Answer::Delivery(delivery)));
        } else if let Some(kind) = lane {
            self.lanes[kind].waiting.push_back(key);
            self.pump_lane(kind);
        }
        key
    }

    /// Sends the lane's next call, if it can.
    pub(super) fn pump_lane(&mut self, kind: LaneKind) {
        loop {
            let lane = &mut self.lanes[kind];
            let ended =
                |key: &mut CallKey| self.calls.get(*key).is_none_or(|it| it.result.is_some());
            while lane.waiting.pop_front_if(ended).is_some() {}
            let Some(&key) = lane.waiting.front().filter(|_| lane.flight.is_none()) else {
                return;
            };
            if kind != LaneKind::Secret && lane.lease.ready().is_none() {
                return self.acquire(Owner::Lane(kind));
            }
            match self.send_call(kind, key) {
                Ok(()) => return,
                Err(invalid) => self.finish_call(key, Err(invalid.into())),
            }
        }
    }

    pub(super) fn resume_calls(&mut self) {
        for kind in self.lanes.kinds() {
            self.pump_lane(kind);
        }
    }

    pub(super) fn answered(&mut self, kind: LaneKind, reply: Reply) -> Result<(), Cause> {
        let lane = &mut self.lanes[kind];
        let Some(flight) = lane.flight.take() else {
            return Ok(());
        };
        let answer = match (reply, lane.lease.ready()) {
            (Reply::Queue(info), _) => Answer::Queue(info),
            (Reply::Count(count), _) => Answer::Count(count),
            (Reply::Got(Some((tag, message))), Some(life)) => {
                self.stats.messages_received += 1;
                if let Err(cause) = self.track(life, tag) {
                    self.lanes[kind].flight = Some(flight);
                    return Err(cause);
                }
                let call = self.calls.get(flight.key);
                let queue = call.and_then(|call| call.command.get_queue()).unwrap_or("");
                Answer::Delivery(self.build_get_delivery(queue, (life, tag), message))
            }
            _ if kind == LaneKind::Transaction => Answer::Messages(flight.returned),
            _ => Answer::Done,
        };
        if kind == LaneKind::Probe {
            // It has become a consumer.
            self.release(Owner::Lane(kind));
        }
        self.apply_answer(flight.key, &answer);
        self.finish_call(flight.key, Ok(answer));
        self.pump_lane(kind);
        Ok(())
    }

    pub(super) fn returned_on_lane(&mut self, kind: LaneKind, message: Received) {
        if let Some(flight) = &mut self.lanes[kind].flight
            && let Some(Command::Commit(sent)) = self.calls.get(flight.key).map(|it| &it.command)
            && flight.returned.len() < sent.len()
        {
            flight.returned.push(message);
        }
    }

    pub(super) fn lane_failed(&mut self, kind: LaneKind, error: Error) {
        if let Some(flight) = self.lanes[kind].flight.take() {
            match &error {
                // Zeros mean a close for some other reason, such as a consumer timeout.
                Error::Broker(broker) if broker.method == (0, 0) => {
                    self.retry_or_doubt(kind, flight.key, error);
                }
                _ => self.finish_call(flight.key, Err(error)),
            }
        }
        self.pump_lane(kind);
    }

    pub(super) fn calls_lost(
        &mut self,
        cause: &Cause,
        closed_with: Option<&BrokerError>,
        transmissions: u64,
    ) {
        for kind in self.lanes.kinds() {
            self.forget_lease(Owner::Lane(kind));
            let Some(flight) = self.lanes[kind].flight.take() else {
                continue;
            };
            let blamed = closed_with.filter(|error| error.may_blame(flight.method));
            let call = self.calls.get(flight.key);
            let repeatable = call.is_some_and(|it| it.command.is_repeatable());
            match blamed {
                _ if flight.transmissions == transmissions => self.retry(kind, flight.key),
                Some(error) if kind == LaneKind::Replay => self.replay_blamed(flight.key, error),
                // A close that names no method may have come after the call took effect.
                Some(error)
                    if repeatable || (error.method != (0, 0) && kind == LaneKind::Topology) =>
                {
                    self.finish_call(flight.key, Err(error.clone().into()));
                }
                _ => self.retry_or_doubt(kind, flight.key, cause.clone().into()),
            }
        }
        for key in core::mem::take(&mut self.lanes[LaneKind::Replay].waiting) {
            if let Some(call) = self.calls.remove(key) {
                self.timers.cancel(call.timer);
            }
        }
    }

    pub(super) fn call_due(&mut self, key: CallKey) {
        let Some(call) = self.calls.get(key) else {
            return;
        };
        let mut error = self.timeout(call.command.name(), call.timeout);
        let lane = call.lane.map(|kind| &self.lanes[kind]);
        if let Some(full @ Error::TooManyChannels(_)) =
            lane.and_then(|it| it.lease.refusal.as_ref())
        {
            error = full.clone();
        }
        let flying = self.lane_flying(key);
        if flying.is_some() {
            error = doubt(&call.command, error);
        }
        // Channel 0 cannot be given up, so there the late reply ends the flight.
        if let Some(kind) = flying.filter(|kind| *kind != LaneKind::Secret) {
            self.lanes[kind].flight = None;
            self.abandon_lane_channel(kind);
        }
        self.finish_call(key, Err(error));
        self.resume_calls();
    }

    /// Fails every call, at the end of the client.
    pub(super) fn end_calls(&mut self, error: &Error) {
        for key in self.calls.keys().collect::<Vec<_>>() {
            let call = self.calls.get(key);
            let Some(call) = call.filter(|it| it.result.is_none()) else {
                continue;
            };
            match (&call.origin, self.lane_flying(key)) {
                (Origin::Replay(_) | Origin::Probe(_), _) => drop(self.calls.remove(key)),
                (_, Some(_)) => self.finish_call(key, Err(doubt(&call.command, error.clone()))),
                (_, None) => self.finish_call(key, Err(error.clone())),
            }
        }
    }

    /// Whether the application waits for a call.
    pub(super) fn has_open_calls(&self) -> bool {
        let mut calls = self.calls.values();
        calls.any(|it| it.result.is_none() && matches!(it.origin, Origin::Application))
    }

    pub(super) fn finish_call(&mut self, key: CallKey, result: Result<Answer, Error>) {
        let Some(call) = self.calls.get_mut(key).filter(|it| it.result.is_none()) else {
            return;
        };
        self.timers.cancel(call.timer);
        let request = match call.command {
            Command::Request(id) => Some(id),
            _ => None,
        };
        if let (Command::UpdateSecret(secret), Err(Error::Broker(_))) = (&call.command, &result) {
            self.login.offered.take_if(|offered| offered == secret);
        }
        if matches!(call.origin, Origin::Application) {
            call.result = Some(result);
            self.ready.signal(Kind::Call.token(key));
        } else {
            match (self.calls.remove(key).map(|call| call.origin), result) {
                (Some(Origin::Replay(attempt)), result) => self.replayed(attempt, result),
                (Some(Origin::Probe(consumer)), result) => self.finish_probe(consumer, result),
                (_, Ok(Answer::Delivery(delivery))) => self.offer_again(delivery.into_parts().1),
                _ => {}
            }
        }
        if let Some(id) = request {
            self.forget_request(id);
        }
    }

    /// Removes a replay step without a result.
    pub(super) fn take_attempt(&mut self, key: CallKey) -> Option<Attempt> {
        let call = self.calls.remove(key)?;
        self.timers.cancel(call.timer);
        match call.origin {
            Origin::Replay(attempt) => Some(attempt),
            _ => None,
        }
    }

    pub(super) fn timeout(&self, operation: &'static str, after: Duration) -> Error {
        Error::Timeout {
            operation,
            after,
            cause: self.obstacle(),
        }
    }

    /// Sends the call at the front of the lane, unless there is no connection.
    fn send_call(&mut self, kind: LaneKind, key: CallKey) -> Result<(), Invalid> {
        let lane = &mut self.lanes[kind];
        let connection = self.connection.as_mut().filter(|it| it.is_open());
        let Some((connection, call)) = connection.zip(self.calls.get_mut(key)) else {
            return Ok(());
        };
        if let Origin::Replay(attempt) = &call.origin {
            if !self.topology.contains(&attempt.key) {
                return Err(Invalid::Rule("it has been deleted meanwhile"));
            }
            self.timers.cancel(call.timer);
            call.timer = self.timers.after(call.timeout, Due::Call(key));
        }
        let request = call.command.request(&self.topology)?;
        match (&call.command, request.as_ref().zip(lane.lease.ready())) {
            (Command::UpdateSecret(secret), _) => connection.update_secret(secret)?,
            (Command::Commit(messages), Some((request, life))) => {
                connection.call_after(life, messages.iter().map(|it| it.encoded()), request)?;
                self.stats.messages_sent += messages.len() as u64;
            }
            (_, Some((request, life))) => connection.call(life, request)?,
            (_, None) => return Ok(()),
        }
        lane.waiting.pop_front();
        lane.flight = Some(Flight {
            key,
            method: request.map_or(ConnectionUpdateSecret::IDS, |it| it.ids()),
            transmissions: connection.transmissions(),
            returned: Vec::new(),
        });
        Ok(())
    }

    /// Deals with a call that was sent and will never be answered.
    fn retry_or_doubt(&mut self, kind: LaneKind, key: CallKey, cause: Error) {
        match self.calls.get(key) {
            Some(call) if call.command.is_repeatable() => self.retry(kind, key),
            Some(call) => self.finish_call(key, Err(doubt(&call.command, cause))),
            None => {}
        }
    }

    fn retry(&mut self, kind: LaneKind, key: CallKey) {
        match self.calls.get(key).map(|call| &call.origin) {
            Some(Origin::Orphan) => self.finish_call(key, Err(Error::Closed)),
            _ => self.lanes[kind].waiting.push_front(key),
        }
    }

    /// Records what the broker has agreed to, unless that only repeats a record.
    fn apply_answer(&mut self, key: CallKey, answer: &Answer) {
        let call = self.calls.get(key);
        let Some(call) = call.filter(|call| !matches!(call.origin, Origin::Replay(_))) else {
            return;
        };
        self.topology.apply(&call.command, answer);
        match (&call.command, answer) {
            (Command::DeleteExchange(name, _), _) => self.publishers.proven.forget(name.as_bytes()),
            (Command::DeclareQueue(_), Answer::Queue(info)) => self.touch_queue(&info.name),
            (Command::InspectQueue(name) | Command::Get(name), _) => {
                self.touch_queue(&name.clone())
            }
            (Command::UpdateSecret(secret), _) => self.login.handle_update_accepted(secret),
            _ => {}
        }
    }

    fn lane_flying(&self, key: CallKey) -> Option<LaneKind> {
        let kind = self.calls.get(key)?.lane?;
        let flight = self.lanes[kind].flight.as_ref()?;
        (flight.key == key).then_some(kind)
    }
}

/// The error for a command that was sent and met `cause` instead of an answer.
pub(super) fn doubt(command: &Command, cause: Error) -> Error {
    if command.is_repeatable() {
        return cause;
    }
    Error::InDoubt {
        operation: command.name(),
        cause: Box::new(cause),
    }
}
