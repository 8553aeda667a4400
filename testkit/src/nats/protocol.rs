//! Reading a client's operations and answering them.

use bytes::Bytes;
use exuvia_nats_proto::codec::{
    ClientLine, ClientOp, Connect, ConnectJson, LineScanner, ParseError, Pub, PubLine, ServerError,
    ServerOp, Sub, Unsub, check_publish_subject, check_subscribe_subject,
};

use super::{Broker, Published, Subscription, peer::Peer};
use crate::PeerId;

/// The bytes of a line that its limit does not count: the longest verb, a space and CRLF.
const UNCOUNTED: usize = "CONNECT \r\n".len();

/// Reply subjects that only servers may use.
const RESERVED_REPLIES: [&[u8]; 2] = [b"$JS.ACK.", b"_GR_."];

/// Something for which a real server closes the connection.
struct Violation {
    what: String,
    /// What the server says first. For some faults it says nothing.
    error: Option<ServerError>,
}

impl Violation {
    fn new(what: impl ToString, error: impl Into<Option<ServerError>>) -> Self {
        Self {
            what: what.to_string(),
            error: error.into(),
        }
    }
}

impl From<ParseError> for Violation {
    fn from(fault: ParseError) -> Self {
        match fault {
            ParseError::LineTooLong { .. } => Self::new(fault, ServerError::MaxControlLine),
            ParseError::UnknownOperation | ParseError::BadPayloadEnd => {
                Self::new(fault, ServerError::UnknownOperation)
            }
            _ => Self::new(fault, None),
        }
    }
}

impl Broker {
    pub(super) fn read(&mut self, id: PeerId, bytes: &[u8]) {
        let Some(peer) = self.peers.get_mut(&id) else {
            return;
        };
        let mut input = std::mem::take(&mut peer.input);
        input.extend_from_slice(bytes);
        match self.run_operations(id, &input) {
            Ok(used) => {
                input.drain(..used);
                self.peer(id).input = input;
            }
            Err(Violation { what, error }) => {
                self.violations.push(format!("connection {}: {what}", id.0));
                if let Some(error) = error {
                    self.send_error(id, &error);
                }
                self.close(id);
            }
        }
    }

    /// Runs every whole operation in `input`, and tells how many bytes they took.
    fn run_operations(&mut self, id: PeerId, input: &[u8]) -> Result<usize, Violation> {
        let mut scanner = LineScanner::new(self.limits.max_control_line.saturating_add(UNCOUNTED));
        let mut used = 0;
        while let Some(line) = scanner.find(&input[used..])? {
            let head = self.admit_line(id, line)?;
            let Some((op, after_line)) = head.complete(&input[used + line.len()..])? else {
                break;
            };
            used += line.len() + after_line;
            match op {
                ClientOp::Connect(json) => self.handle_connect(id, json)?,
                ClientOp::Pub(message) => self.handle_pub(id, message),
                ClientOp::Sub(sub) => self.handle_sub(id, sub),
                ClientOp::Unsub(unsub) => self.handle_unsub(id, unsub),
                ClientOp::Ping => self.handle_ping(id),
                ClientOp::Pong => self.pongs += 1,
            }
        }
        Ok(used)
    }

    /// Applies the checks that a server makes before it waits for a payload.
    fn admit_line<'a>(&mut self, id: PeerId, line: &'a [u8]) -> Result<ClientLine<'a>, Violation> {
        let head = ClientLine::parse_line(line);
        let needs_login = self.login.is_some() && self.peer(id).connect.is_none();
        if needs_login && !matches!(head, Ok(ClientLine::Connect(_))) {
            let what = "an operation came before CONNECT";
            return Err(Violation::new(what, ServerError::AuthorizationViolation));
        }
        let head = head?;
        self.limits
            .check_control_line(arguments(line).len())
            .map_err(|fault| Violation::new(fault, ServerError::MaxControlLine))?;
        if let ClientLine::Pub(PubLine { sizes, .. }) = head {
            if sizes.headers().is_some() && !self.peer(id).has_asked_for(|connect| connect.headers)
            {
                return Err(Violation::new(
                    "HPUB from a client that did not ask for headers",
                    None,
                ));
            }
            self.limits
                .check_payload(sizes.total())
                .map_err(|fault| Violation::new(fault, ServerError::MaxPayload))?;
        }
        Ok(head)
    }

    fn handle_connect(&mut self, id: PeerId, json: ConnectJson<'_>) -> Result<(), Violation> {
        let connect = Connect::parse(json).map_err(|fault| Violation::new(fault, None))?;
        let refusal = if self
            .login
            .as_ref()
            .is_some_and(|login| !login.admits(&connect))
        {
            ServerError::AuthorizationViolation
        } else if !matches!(connect.protocol, 0 | 1) {
            ServerError::InvalidClientProtocol
        } else if connect.no_responders && !connect.headers {
            ServerError::NoRespondersNeedsHeaders
        } else {
            self.peer(id).connect = Some(connect);
            self.acknowledge(id);
            return Ok(());
        };
        Err(Violation::new(
            format!("CONNECT was refused: {refusal}"),
            refusal,
        ))
    }

    fn handle_pub(&mut self, id: PeerId, message: Pub<'_>) {
        let Pub {
            subject,
            reply,
            headers,
            body,
        } = message;
        if self.peer(id).has_not_declined(|connect| connect.pedantic) && !is_literal(subject) {
            self.send_error(id, &ServerError::InvalidPublishSubject);
        }
        if self.denied_publish.has(subject) {
            return self.send_error(
                id,
                &ServerError::PublishDenied {
                    subject: subject.into(),
                },
            );
        }
        if let Some(reply) = reply
            && RESERVED_REPLIES
                .iter()
                .any(|prefix| reply.starts_with(prefix))
        {
            return self.send_error(
                id,
                &ServerError::ReplyDenied {
                    reply: reply.into(),
                },
            );
        }
        self.acknowledge(id);
        self.published.push(Published {
            peer: id,
            subject: Bytes::copy_from_slice(subject),
            reply: reply.map(Bytes::copy_from_slice),
            headers: headers.map(Bytes::copy_from_slice),
            body: Bytes::copy_from_slice(body),
        });
        if let (0, Some(reply)) = (self.route(Some(id), message), reply) {
            self.peer(id).report_no_responders(reply);
        }
    }

    fn handle_sub(
        &mut self,
        id: PeerId,
        Sub {
            subject,
            queue,
            sid,
        }: Sub<'_>,
    ) {
        if self.denied_subscribe.has(subject) {
            let (subject, queue) = (subject.into(), queue.map(Vec::from));
            return self.send_error(
                id,
                &ServerError::SubscribeDenied {
                    subject,
                    queue,
                    sid: None,
                },
            );
        }
        if check_subscribe_subject(subject).is_err() {
            return self.send_error(id, &ServerError::InvalidSubject);
        }
        let sid = Bytes::copy_from_slice(sid);
        self.peer(id)
            .subscriptions
            .entry(sid.clone())
            .or_insert_with(|| Subscription {
                peer: id,
                sid,
                subject: Bytes::copy_from_slice(subject),
                queue: queue.map(Bytes::copy_from_slice),
                delivered: 0,
                max: None,
            });
        self.acknowledge(id);
    }

    fn handle_unsub(&mut self, id: PeerId, Unsub { sid, max }: Unsub<'_>) {
        let subscriptions = &mut self.peer(id).subscriptions;
        match (subscriptions.get_mut(sid), max) {
            (Some(sub), Some(count @ ..=Unsub::LARGEST_MAX)) if count > sub.delivered => {
                sub.max = max;
            }
            _ => drop(subscriptions.remove(sid)),
        }
        self.acknowledge(id);
    }

    fn handle_ping(&mut self, id: PeerId) {
        self.send(id, ServerOp::Pong);
        if self.peer(id).pong_sent() {
            self.send_info(id);
        }
    }

    fn acknowledge(&mut self, id: PeerId) {
        if self.peer(id).has_not_declined(|connect| connect.verbose) {
            self.send(id, ServerOp::Ok);
        }
    }

    pub(super) fn peer(&mut self, id: PeerId) -> &mut Peer {
        self.peers
            .get_mut(&id)
            .expect("only a violation closes a connection during a read")
    }
}

/// What the control line limit counts: all between the blanks after the verb and the line end.
fn arguments(line: &[u8]) -> &[u8] {
    let line = line
        .strip_suffix(b"\r\n")
        .or(line.strip_suffix(b"\n"))
        .unwrap_or(line);
    let verb = line
        .iter()
        .position(u8::is_ascii_whitespace)
        .unwrap_or(line.len());
    line[verb..].trim_ascii_start()
}

fn is_literal(subject: &[u8]) -> bool {
    check_publish_subject(subject).is_ok()
        && subject
            .split(|&byte| byte == b'.')
            .all(|token| !matches!(token, b"*" | b">"))
}
