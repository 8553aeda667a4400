//! The driver's side of the client.

use alloc::boxed::Box;
use alloc::string::String;

use exuvia_link::{
    Action, Cause, EventCursor, Generation, Inbound, Instant, Lifecycle, Machine, Outbound,
    Security, Stats, Step, Token, earliest,
};

use super::mailbox::Item;
use super::routes::INBOX;
use super::{Client, Due, Purpose, Session};
use crate::codec::Sid;
use crate::connection::{self, Connection, Output, Pinged, Settings};
use crate::{Config, Credentials, Error, Event};

impl Machine for Client {
    type Event = Event;
    type Credentials = Credentials;

    fn handle_connected(&mut self, now: Instant, generation: Generation) {
        if !self.supervisor.handle_connected(generation) {
            return;
        }
        if let Some(session) = &mut self.session {
            session.connection.secured();
            return self.find_login(now);
        }
        let settings = Settings {
            inbound: self.config.inbound,
            keep_alive: self.config.keep_alive,
        };
        let endpoint = &self.supervisor.pool().current().endpoint;
        let connection = Connection::new(generation, endpoint, settings);
        self.session = Some(Session::new(connection));
    }

    fn handle_read(&mut self, now: Instant, inbound: &mut Inbound) {
        let before = inbound.bytes().len();
        if before == 0 || !self.supervisor.is_current(inbound.generation()) {
            return;
        }
        if self.session.is_none() {
            let cause = match self.supervisor.pool().current().endpoint.security {
                Security::First => connection::plain_bytes(),
                _ => connection::unexpected("input"),
            };
            return self.lose(now, cause);
        }
        let mut previous = None;
        while let Some(session) = &mut self.session {
            match session.connection.read(now, inbound) {
                Ok(Some(Output::Message(sid, message))) => {
                    let run = session.connection.run(sid);
                    self.dispatch(now, sid, message);
                    if previous.replace(sid) != Some(sid) {
                        continue;
                    } else if self.jetstream.owns(sid) {
                        self.deliver_run_to_jetstream(now, sid, run, inbound);
                    } else {
                        self.deliver_run(sid, run, inbound);
                    }
                }
                Ok(Some(output)) => self.handle_output(now, output),
                Ok(None) => break,
                Err(cause) => self.lose(now, cause),
            }
        }
        self.stats.bytes_received += (before - inbound.bytes().len()) as u64;
        self.settle();
        self.leave_if_quiet(now);
    }

    fn handle_closed(&mut self, now: Instant, generation: Generation, mut cause: Cause) {
        if self.supervisor.is_current(generation) {
            if let Some(session) = &self.session {
                cause = session.connection.explain(cause);
            }
            self.lose(now, cause);
        }
    }

    fn handle_credentials(
        &mut self,
        now: Instant,
        generation: Generation,
        credentials: Result<Credentials, String>,
    ) {
        let asked = (self.session.as_ref()).is_some_and(|it| it.connection.needs_login());
        if asked && self.supervisor.is_current(generation) {
            match credentials {
                Ok(credentials) => self.log_in(now, Some(credentials)),
                Err(why) => self.lose(now, Cause::Credentials(why)),
            }
        }
    }

    fn handle_timeout(&mut self, now: Instant) {
        self.sleeps.handle_timeout(now, &mut self.ready);
        while let Some(due) = self.timers.pop(now) {
            self.fire(now, due);
        }
        if !self.wants_read() {
            self.fire(now, Due::ResumeReading);
        }
        if let Some(session) = &mut self.session {
            match session.connection.handle_timeout(now) {
                Ok(Some(Pinged)) => session.pinged(Purpose::Checkpoint, now, self.ledger.handed),
                Ok(None) => {}
                Err(cause) => self.lose(now, cause),
            }
        }
        self.run_gate(now);
        self.run_jetstream(now);
        self.settle();
        if let Some(cause) = self.supervisor.handle_timeout(now) {
            self.lose(now, cause);
        }
        self.timers.tick(now);
    }

    fn poll_action(&mut self) -> Option<Action> {
        self.supervisor.poll_action()
    }

    fn poll_transmit(&mut self, now: Instant, outbound: &mut Outbound) {
        if !self.supervisor.is_current(outbound.generation()) {
            return;
        }
        // A request whose time is up must not get out just because the driver writes first.
        while !self.outbox.is_empty()
            && let Some(due) = self.timers.pop(now)
        {
            self.fire(now, due);
        }
        #[cfg(feature = "service")]
        self.answer_discovery();
        self.run_jetstream(now);
        let before = outbound.len();
        if let Some(session) = &mut self.session {
            session.connection.poll_transmit(outbound);
            self.transmit_with_jetstream(now, outbound);
        }
        #[cfg(feature = "service")]
        self.answer_discovery();
        self.stats.bytes_sent += (outbound.len() - before) as u64;
        self.settle();
        self.timers.tick(now);
    }

    fn poll_ready(&mut self) -> Option<Token> {
        let token = self.ready.pop();
        #[cfg(feature = "service")]
        let token = token.map(|token| self.services.announced(token));
        token
    }

    fn poll_event(&mut self) -> Option<Event> {
        self.events.pop()
    }

    fn poll_timeout(&self) -> Option<Instant> {
        let keep_alive = (self.session.as_ref()).and_then(|it| it.connection.poll_timeout());
        let deadlines = [
            self.supervisor.poll_timeout(),
            self.timers.next(),
            self.sleeps.poll_timeout(),
            self.gate_deadline(),
            self.jetstream.deadline(),
            keep_alive,
        ];
        earliest(deadlines).filter(|_| !self.supervisor.has_ended())
    }

    fn wants_read(&self) -> bool {
        !(self.subscriptions.pause_reads() && self.is_connected())
    }

    /// Only while nothing but a backlog can arrive that anybody waits for.
    fn poll_rest(&self) -> Option<Instant> {
        let quiet = self.subscriptions.is_empty()
            && self.phase.is_open()
            && !self.routes.any_sent()
            && self.session.as_ref().is_some_and(Session::awaits_nothing);
        quiet.then(|| self.jetstream.rest_until())?
    }
}

impl Lifecycle for Client {
    type Config = Config;
    type Error = Error;

    fn new(config: Config, seed: u64) -> Self {
        Self::new(config, seed)
    }

    fn ask_for_credentials(config: &mut Config) {
        config.ask_for_credentials = true;
    }

    fn poll_connected(&mut self) -> Step<Result<(), Error>> {
        let result = |connected: bool| connected.then_some(()).ok_or_else(|| self.end_reason());
        self.supervisor.poll_connected().map(result)
    }

    fn next_event(&mut self, cursor: &mut EventCursor) -> Step<Option<Event>> {
        self.events.next(cursor)
    }

    #[inline]
    fn needs_driver(&self) -> bool {
        let output = match &self.session {
            Some(session) if session.connection.is_up() => {
                session.connection.has_output() || (session.takes_more() && !self.outbox.is_empty())
            }
            _ => self.outbox.needs_stamp() && !self.outbox.is_empty(),
        };
        output
            || self.jetstream_needs_driver()
            || !self.ready.is_empty()
            || self.supervisor.has_action()
            || self.sleeps.needs_driver()
            || self.timers.next() == Some(Instant::ZERO)
    }

    fn stats(&self) -> Stats {
        self.stats()
    }

    fn reconnect(&mut self) {
        self.force_reconnect();
    }

    fn shut_down(&mut self) {
        self.begin_close();
    }

    fn abort(&mut self) {
        self.end(Error::Closed);
    }
}

impl Client {
    #[inline(always)]
    fn dispatch(&mut self, now: Instant, sid: Sid, message: crate::Received) {
        self.stats.messages_received += 1;
        #[cfg(feature = "service")]
        if self.discovered(super::Kind::Subscription.token(sid.0), &message) {
            return;
        }
        if self.jetstream.owns(sid) {
            self.deliver_to_jetstream(now, sid, Ok(message));
        } else if sid != INBOX {
            self.deliver(sid, Ok(message));
        } else if let Some(id) = self.routes.addressee(message.subject_bytes()) {
            self.deliver_reply(now, id, Ok(message));
        }
    }

    #[cold]
    fn handle_output(&mut self, now: Instant, output: Output) {
        match output {
            Output::Message(sid, message) => self.dispatch(now, sid, message),
            Output::NeedTls => self.supervisor.start_tls(),
            Output::NeedLogin => self.find_login(now),
            Output::Established => self.establish(now),
            Output::Info => self.apply_info(),
            Output::Pong => self.handle_pong(now),
            Output::Error(error) => self.handle_refusal(*error),
            Output::Skipped {
                sid,
                subject,
                reply,
                size,
            } => {
                self.stats.messages_received += 1;
                self.stats.drops += 1;
                let item: Item = Err(Box::new(Error::TooLarge {
                    subject: String::from_utf8_lossy(&subject).into(),
                    reply: reply.map(|it| String::from_utf8_lossy(&it).into()),
                    size,
                    limit: self.config.inbound.max_message,
                }));
                if self.jetstream.owns(sid) {
                    self.deliver_to_jetstream(now, sid, item);
                } else if sid != INBOX {
                    self.deliver(sid, item);
                } else if let Some(id) = self.routes.addressee(&subject) {
                    self.deliver_reply(now, id, item);
                }
            }
        }
    }

    fn fire(&mut self, now: Instant, due: Due) {
        match due {
            Due::Room => self.ready.signal(Self::ROOM),
            Due::Request(id) => self.expire_request(id),
            Due::Stall(id) => self.finish_request(id, None),
            Due::Flush(id) => self.expire_flush(id),
            Due::Drain(sid) => {
                self.cut_drain(sid, Error::DrainTimeout(self.config.drain_timeout));
            }
            Due::ResumeReading => {
                if let Some(session) = &mut self.session {
                    session.connection.excuse_silence(now);
                }
            }
            Due::AnnounceUnsent => self.announce_unsent(),
            Due::Leave(generation) if self.supervisor.is_current(generation) => self.leave_now(now),
            Due::Leave(_) => {}
            Due::DrainIdle => self.check_drain_idle(),
            Due::End => self.end_at_deadline(),
        }
    }
}
