//! Messages that a stream stores all together or not at all.

use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use exuvia_link::{Halt, Operation, Step, done};

use super::outcome::{Answer, Copies};
use super::replies::proves_no_stream;
use super::{Confirmed, Message, PublishError, Reason};
use crate::client::Exchange;
use crate::jetstream::manage::Version;
use crate::jetstream::{Api, Context};
use crate::{Client, Error, Headers, Received};

/// Publishes messages that one stream stores all together, or not at all. It gives the confirm of
/// the last. The stream must have `allow_atomic`. Since 2.12.
///
/// A batch starts again while its stream has no leader, and is never resent in doubt. Unless its
/// last message has gone out, a failure or a cancellation stores nothing.
/// Servers take at most 1,000 messages by default.
#[derive(Debug)]
#[must_use]
pub struct Batch<'a> {
    messages: Vec<Message<'a>>,
    /// The headers of each message, once the batch has begun.
    headers: Vec<Headers>,
    next: usize,
    exchange: Exchange,
    /// The round trip that learns the server's version, if no server has been seen yet.
    greeting: crate::ops::Rtt,
    context: Context,
    stage: Stage,
    tries: u32,
}

#[derive(Debug)]
enum Stage {
    Sending,
    /// Nobody answered, and the API is asked whether there is a stream.
    LookingUp(Api<Vec<String>>),
    Pausing,
}

/// With the pauses and the lookups, at most about as long as any other publish may take.
const MAX_TRIES: u32 = 40;
const PAUSE: Duration = Duration::from_millis(500);

impl Context {
    /// A batch of `messages`. An empty one stores nothing, and its confirm has the sequence zero.
    pub fn batch<'a>(&self, messages: impl IntoIterator<Item = Message<'a>>) -> Batch<'a> {
        Batch {
            messages: messages.into_iter().collect(),
            headers: Vec::new(),
            next: 0,
            exchange: Exchange::default(),
            greeting: crate::ops::Rtt::new(),
            context: self.clone().timeout(2 * PAUSE),
            stage: Stage::Sending,
            tries: 1,
        }
    }
}

impl Batch<'_> {
    fn run(&mut self, client: &mut Client) -> Step<Result<Confirmed, Reason>> {
        loop {
            self.stage = match &mut self.stage {
                Stage::Sending => match done!(self.send(client)) {
                    Err(Reason::NoStream) => {
                        let subject = self
                            .context
                            .stored_subject(self.messages[self.next].subject());
                        Stage::LookingUp(self.context.stream_names_for(&subject))
                    }
                    result => return Step::Done(result),
                },
                Stage::LookingUp(names) => match done!(names.advance(client)) {
                    names if proves_no_stream(&names) => return Step::Done(Err(Reason::NoStream)),
                    _ if self.tries == MAX_TRIES => {
                        return Step::Done(Err(Reason::NotSent(Halt::Timeout(PAUSE * MAX_TRIES))));
                    }
                    _ => Stage::Pausing,
                },
                Stage::Pausing => {
                    done!(self.exchange.pause(client, PAUSE));
                    (self.headers, self.next, self.tries) = (Vec::new(), 0, self.tries + 1);
                    Stage::Sending
                }
            };
        }
    }

    fn begin(&mut self, client: &mut Client) -> Result<(), Reason> {
        // An older server would store each message by itself.
        let version = Version::of(client.server_info());
        Version::require(version, "Nats-Batch-Id", (2, 12)).map_err(Reason::Unsupported)?;
        let id: String = client.jetstream().1.letters(22);
        let label = |(index, message): (usize, &Message<'_>)| {
            let mut headers = message.all_headers()?;
            headers.insert("Nats-Batch-Id", &id)?;
            headers.insert("Nats-Batch-Sequence", itoa::Buffer::new().format(index + 1))?;
            headers.remove("Nats-Batch-Commit");
            if index + 1 == self.messages.len() {
                headers.append("Nats-Batch-Commit", "1")?;
            }
            Ok::<_, Error>(headers)
        };
        let headers = self.messages.iter().enumerate().map(label);
        self.headers = headers.collect::<Result<_, _>>().map_err(Reason::Invalid)?;
        Ok(())
    }

    fn send(&mut self, client: &mut Client) -> Step<Result<Confirmed, Reason>> {
        if self.headers.is_empty() {
            let greeted = match client.server_info() {
                Some(_) => {
                    self.greeting.cancel(client);
                    Ok(())
                }
                None => done!(self.greeting.advance(client)).map(drop),
            };
            if let Err(reason) = greeted.map_err(unsent).and_then(|()| self.begin(client)) {
                return Step::Done(Err(reason));
            }
        }
        while let Some((message, headers)) = self
            .messages
            .get(self.next)
            .zip(self.headers.get(self.next))
        {
            let message = crate::Message::new(message.subject(), message.body()).headers(headers);
            if self.next + 1 == self.messages.len() {
                return self.exchange.advance(client, message, None).map(committed);
            }
            // The answer to the first tells whether the stream takes batches at all.
            let result = match self.next {
                0 => done!(self.exchange.advance(client, message, None))
                    .map_err(unsent)
                    .and_then(staged),
                _ => done!(self.exchange.publish(client, message)).map_err(unsent),
            };
            if let Err(reason) = result {
                return Step::Done(Err(reason));
            }
            self.next += 1;
        }
        Step::Done(Ok(Confirmed::default()))
    }
}

impl Operation<Client> for Batch<'_> {
    type Output = Result<Confirmed, PublishError>;

    fn advance(&mut self, client: &mut Client) -> Step<Self::Output> {
        let failure = |reason| PublishError::new(reason, None, Copies::Accounted);
        self.run(client).map(|result| result.map_err(failure))
    }

    fn cancel(&mut self, client: &mut Client) {
        self.greeting.cancel(client);
        self.exchange.cancel(client);
        if let Stage::LookingUp(names) = &mut self.stage {
            names.cancel(client);
        }
    }
}

fn staged(reply: Received) -> Result<(), Reason> {
    match reply.body() {
        [] => Ok(()),
        _ => Answer::parse(reply.body()).and(Err(Reason::UnknownAnswer(
            "it confirms the first message of a batch by itself".into(),
        ))),
    }
}

fn committed(reply: Result<Received, Error>) -> Result<Confirmed, Reason> {
    let reply = reply.map_err(|error| match error {
        Error::RequestTimeout { after, sent: true } => Reason::Unknown(Halt::Timeout(after)),
        Error::Closed | Error::Connect(_) => Reason::Unknown(Halt::Closed),
        error => unsent(error),
    })?;
    let answer = Answer::parse(reply.body())?;
    Ok(Confirmed {
        sequence: answer.seq,
        stream: answer.stream.into(),
        already_stored: answer.duplicate,
        ..Confirmed::default()
    })
}

/// The reason for a batch that was not committed.
fn unsent(error: Error) -> Reason {
    match error {
        Error::NoResponders => Reason::NoStream,
        Error::Refused(_) => Reason::Denied(error),
        Error::NotConnected { waited, cause } if waited.is_zero() => {
            Reason::NotSent(Halt::Unusable(cause))
        }
        Error::NotConnected { waited, cause } => Reason::NotSent(Halt::Gate { waited, cause }),
        Error::RequestTimeout { after, .. }
        | Error::FlushTimeout { after, .. }
        | Error::OutboxFull { waited: after } => Reason::NotSent(Halt::Timeout(after)),
        Error::Closed | Error::Connect(_) => Reason::NotSent(Halt::Closed),
        error => Reason::Invalid(error),
    }
}
