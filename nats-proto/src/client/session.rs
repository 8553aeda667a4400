//! One connection's life in the client: login, restoring, later news, leaving and loss.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::time::Duration;

use exuvia_link::parts::Server;
use exuvia_link::{Cause, Instant, Security, Token};

use super::routes::{INBOX, RequestId};
use super::{Client, Due, Needs, News, Purpose, Tag};
use crate::codec::{ClientOp, Connect, ServerError, ServerInfo, Sid};
use crate::connection::Connection;
use crate::{Credentials, Error, Event, url};

/// How long a move to another socket waits for replies, and a forced one for anything. It is
/// short, since publishes are held meanwhile and the application may suspect the link.
const GRACE: Duration = Duration::from_secs(1);

/// What the client knows about the current socket. It is dropped whole with it.
#[derive(Debug)]
pub(super) struct Session {
    pub(super) connection: Connection,
    /// The unanswered pings. Answers come in order.
    pings: VecDeque<Ping>,
    /// The latest request given to this socket.
    pub(super) last_request: RequestId,
    /// The latest request that the server has dealt with.
    confirmed_request: RequestId,
    /// The last transmit filled the socket's buffer, so the driver will be back anyway.
    pub(super) stalled: bool,
    /// Set once the client only waits for what is in flight, to move to another socket.
    pub(super) leaving: Option<Cause>,
    /// The server has confirmed all that it got, so only replies are in flight.
    may_leave: bool,
    lame_duck: bool,
    /// The latest refusal that was announced, so that a run of equal ones makes one event.
    announced: Option<ServerError>,
}

#[derive(Clone, Copy, Debug)]
struct Ping {
    purpose: Purpose,
    sent: Instant,
    /// How many publishes, and which requests, went before it.
    handed: u64,
    last_request: RequestId,
}

impl Session {
    pub(super) fn new(connection: Connection) -> Self {
        Self {
            connection,
            pings: VecDeque::new(),
            last_request: RequestId::NONE,
            confirmed_request: RequestId::NONE,
            stalled: false,
            leaving: None,
            may_leave: false,
            lame_duck: false,
            announced: None,
        }
    }

    #[inline]
    pub(super) fn takes_more(&self) -> bool {
        !self.stalled && self.leaving.is_none()
    }

    pub(super) fn awaits_nothing(&self) -> bool {
        self.pings.is_empty() && self.connection.is_up()
    }

    pub(super) fn pinged(&mut self, purpose: Purpose, sent: Instant, handed: u64) {
        self.pings.push_back(Ping {
            purpose,
            sent,
            handed,
            last_request: self.last_request,
        });
    }

    /// Sends `lines` and a `PING` ahead of everything in the outbox.
    pub(super) fn send_first(
        &mut self,
        purpose: Purpose,
        handed: u64,
        lines: impl FnOnce(&mut Vec<u8>),
    ) {
        if let Some(output) = self.connection.output() {
            lines(output.bytes());
            ClientOp::Ping.encode_unchecked(output.bytes());
            self.pinged(purpose, Instant::NEVER, handed);
        }
    }
}

impl Client {
    pub(super) fn find_login(&mut self, now: Instant) {
        let Some(session) = &self.session else { return };
        if session.connection.is_secure() {
            // Or whoever is on the path could get the login by offering no TLS, here or at the
            // next server. A `ws://` URL has ruled TLS out.
            let endpoints = self.supervisor.pool_mut().endpoints_mut();
            for endpoint in endpoints.filter(|it| it.websocket.is_none()) {
                endpoint.security = endpoint.security.max(Security::Upgrade);
            }
        }
        if self.config.ask_for_credentials {
            let nonce = session.connection.info().nonce.clone();
            return (self.supervisor).need_credentials(nonce.unwrap_or_default().into());
        }
        let in_url = Credentials::of_url(&self.supervisor.pool().current().detail);
        self.log_in(now, in_url.or_else(|| self.config.credentials.clone()));
    }

    pub(super) fn log_in(&mut self, now: Instant, credentials: Option<Credentials>) {
        let connect = Connect {
            name: self.config.name.clone(),
            echo: self.config.echo,
            ..Connect::default()
        };
        if let Some(session) = &mut self.session
            && let Err(cause) = session.connection.log_in(connect, credentials.as_ref())
        {
            self.lose(now, cause);
        }
    }

    pub(super) fn establish(&mut self, now: Instant) {
        // What has waited too long is not sent just because its timer is late.
        self.run_gate(now);
        let Some(session) = &mut self.session else {
            return;
        };
        self.supervisor.established(now);
        let (handed, mut subscriptions) = (self.ledger.handed, 0);
        if self.routes.subscribed {
            let lines = |out: &mut Vec<u8>| self.routes.write_sub(out);
            session.send_first(Purpose::Subscribed(INBOX), handed, lines);
        }
        for (sid, entry) in self.subscriptions.live() {
            let lines = |out: &mut Vec<u8>| entry.write_sub(sid, out);
            session.send_first(Purpose::Subscribed(sid), handed, lines);
            subscriptions += 1;
        }
        self.announce(Event::Connected {
            endpoint: self.supervisor.pool().current().endpoint.clone(),
            reconnects: self.supervisor.reconnects(),
            subscriptions,
            queued: self.ledger.tally.queued,
        });
        self.ready.signal(Token::LIFECYCLE);
        self.tell_jetstream(News::Connected);
        if !self.phase.takes_publishes() {
            self.queue_ping(Purpose::Checkpoint, |_| {});
        }
        self.apply_info();
    }

    pub(super) fn apply_info(&mut self) {
        let Some(session) = &mut self.session else {
            return;
        };
        let info = session.connection.info().clone();
        let verified = session.connection.info_is_secure();
        let newly_lame = info.lame_duck && !session.lame_duck;
        session.lame_duck |= info.lame_duck;
        let lame = session.lame_duck;
        self.limits.max_payload = info.max_payload.min(Needs::LARGEST);
        // A publish that waits for room may be past the new limits.
        self.ready.signal(Self::ROOM);
        if self.config.discover {
            let mut source = self.supervisor.pool().current().clone();
            let endpoint = &mut source.endpoint;
            // Anyone on the path can alter plain text, so it must not choose whom to trust.
            if !verified {
                (endpoint.server_name).get_or_insert_with(|| endpoint.host.clone());
            }
            self.discover(&info, &source);
        }
        self.info = Some(info);
        if newly_lame {
            let endpoint = self.supervisor.pool().current().endpoint.clone();
            self.announce(Event::LameDuck(endpoint));
        }
        // A lame duck takes no new connections, so with no other server it is best to stay.
        if lame && self.supervisor.pool().servers().len() > 1 {
            self.leave(Cause::LameDuck);
        }
    }

    pub(super) fn force_reconnect(&mut self) {
        let Some(generation) = self.supervisor.generation() else {
            return;
        };
        let in_flight = self.ledger.tally.unconfirmed > 0 || self.awaits_replies();
        let grace = if in_flight && self.is_connected() {
            GRACE
        } else {
            Duration::ZERO
        };
        self.leave(Cause::Forced);
        self.timers.after(grace, Due::Leave(generation));
    }

    pub(super) fn handle_pong(&mut self, now: Instant) {
        let Some(session) = &mut self.session else {
            return;
        };
        let Some(ping) = session.pings.pop_front() else {
            return;
        };
        session.confirmed_request = ping.last_request;
        session.announced = None;
        self.ledger.confirm(ping.handed);
        self.routes.confirm(ping.last_request);
        match ping.purpose {
            Purpose::Checkpoint | Purpose::Subscribed(_) => {}
            Purpose::Drained(sid) => self.end_subscription(sid, None),
            Purpose::Flush(id) => self.finish_flush(id, Ok(now - ping.sent)),
            #[cfg(feature = "jetstream")]
            Purpose::JetStream(sid, fence) => self.pass_fence(now, sid, fence),
            Purpose::Leave => {
                session.may_leave = true;
                if let Some(generation) = self.supervisor.generation() {
                    self.timers.at(now + GRACE, Due::Leave(generation));
                }
            }
        }
    }

    pub(super) fn leave_if_quiet(&mut self, now: Instant) {
        if self.session.as_ref().is_some_and(|it| it.may_leave) && !self.awaits_replies() {
            self.leave_now(now);
        }
    }

    pub(super) fn leave_now(&mut self, now: Instant) {
        let cause = self.session.as_mut().and_then(|it| it.leaving.take());
        self.lose(now, cause.unwrap_or(Cause::Forced));
    }

    /// Passes a refusal on to what caused it, which went out after the last answered `PING` and
    /// before the next one.
    pub(super) fn handle_refusal(&mut self, error: ServerError) {
        let Some(session) = &mut self.session else {
            return;
        };
        let next = session.pings.front().copied();
        let handed = next.map_or(self.ledger.handed, |ping| ping.handed);
        let last_request = next.map_or(session.last_request, |ping| ping.last_request);
        let suspects = (session.confirmed_request, last_request);
        if session.announced.replace(error.clone()).as_ref() != Some(&error) {
            self.announce(Event::ServerError(error.clone()));
        }
        let reason = Error::Refused(Box::new(error.clone()));
        let request = match error {
            ServerError::PublishDenied { subject } => match self.routes.sent_to(&subject, suspects)
            {
                None if self.deny_jetstream(&subject, &reason) => return,
                request => request,
            },
            ServerError::ReplyDenied { reply } => self.routes.addressee(&reply),
            ServerError::SubscribeDenied { sid: Some(sid), .. } => {
                return self.refuse_subscription(Sid::parse(&sid), reason);
            }
            ServerError::SubscribeDenied { .. }
            | ServerError::MaxSubscriptions
            | ServerError::InvalidSubject => {
                let sid = next.and_then(|ping| match ping.purpose {
                    Purpose::Subscribed(sid) => Some(sid),
                    _ => None,
                });
                return self.refuse_subscription(sid, reason);
            }
            _ => return,
        };
        match request {
            Some(id) => self.finish_request(id, Some(reason)),
            None => self.ledger.deny(handed, reason),
        }
    }

    /// Hangs up, and settles everything that depended on this socket.
    pub(super) fn lose(&mut self, now: Instant, cause: Cause) {
        let Some(loss) = self.supervisor.lose(now, cause.clone()) else {
            return;
        };
        let (endpoint, session) = (loss.endpoint, self.session.take());
        self.tell_jetstream(News::Lost(now, &cause));
        if let Some(session) = session.filter(|_| loss.was_up) {
            let in_doubt = self.ledger.doubt(cause.clone().into());
            self.outbox.retain(|tag| {
                let flush = matches!(tag, Tag::Ping(Purpose::Flush(_)));
                flush
                    || matches!(
                        tag,
                        Tag::Publish(_) | Tag::Request(..) | Tag::Ack | Tag::Hint
                    )
            });
            self.announce(Event::Disconnected {
                endpoint,
                cause: cause.clone(),
                in_doubt,
                queued: self.ledger.tally.queued,
                gate: self.config.gate,
            });
            for ping in session.pings {
                if let Purpose::Flush(id) = ping.purpose {
                    self.interrupt_flush(id);
                }
            }
            self.routes.confirm(session.last_request);
            self.cut_drains(&cause.into());
            self.fail_decided_flushes();
            self.ready.signal(Self::ROOM);
        } else {
            self.announce(Event::ConnectFailed { endpoint, cause });
        }
        if let Some(gave_up) = loss.gave_up {
            return self.end(gave_up.into());
        }
        self.run_gate(now);
        self.settle();
    }

    /// Stops giving this socket publishes, and moves on once it has confirmed those that it has.
    fn leave(&mut self, cause: Cause) {
        if let Some(session) = &mut self.session
            && session.connection.is_up()
            && session.leaving.replace(cause).is_none()
        {
            session.send_first(Purpose::Leave, self.ledger.handed, |_| {});
        }
    }

    fn awaits_replies(&self) -> bool {
        self.routes.any_sent() || self.jetstream.any_in_flight()
    }

    fn refuse_subscription(&mut self, sid: Option<Sid>, reason: Error) {
        match sid {
            Some(INBOX) => {
                self.routes.subscribed = false;
                self.fail_requests(&reason);
            }
            Some(sid) if self.jetstream.owns(sid) => self.refuse_jetstream(sid, &reason),
            Some(sid) => self.end_subscription(sid, Some(reason)),
            None => {}
        }
    }

    fn discover(&mut self, info: &ServerInfo, source: &Server<url::Target>) {
        let advertised = &info.connect_urls;
        if advertised.is_empty() {
            return;
        }
        let servers = advertised.iter().filter_map(|text| {
            let endpoint = url::parse_advertised(text, &source.endpoint)?;
            let detail = source.detail.clone();
            Some(Server { endpoint, detail })
        });
        let added = self.supervisor.pool_mut().discover(servers);
        if !added.is_empty() {
            self.announce(Event::Discovered(added));
        }
    }
}
