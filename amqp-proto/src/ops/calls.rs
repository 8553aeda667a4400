//! Operations that are one call and its answer.

use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use exuvia_link::{Lifecycle, Operation, Secret, Step};

use crate::client::{Answer, CallKey, Command, Transacted};
use crate::{
    Binding, Client, ConsumeError, DeleteIf, Delivery, Error, Exchange, Invalid, Message, Queue,
    QueueInfo, Received,
};

/// One call to the broker, which gives a `T`.
///
/// It waits for the connection, within its deadline. If the connection is lost under it, it is
/// sent again where that is harmless, and fails with [`Error::InDoubt`] where it is not. Cancelling
/// it withdraws it if it is unsent; otherwise it still takes effect.
#[derive(Debug)]
#[must_use = "nothing happens until it is advanced"]
pub struct Call<T, E = Error> {
    command: Option<Result<Command, Invalid>>,
    started: Started,
    timeout: Option<Duration>,
    extract: fn(&Client, Answer) -> Result<T, E>,
}

/// Something that [`declare`] takes: a [`Queue`], an [`Exchange`] or a [`Binding`].
pub trait Declaration {
    /// What the broker says about it.
    type Output;

    /// The call that declares it.
    fn into_call(self) -> Call<Self::Output>;
}

/// Declares a queue, exchange or binding, and again after every reconnect until it is deleted.
pub fn declare<D: Declaration>(declaration: D) -> Call<D::Output> {
    declaration.into_call()
}

/// Asks about a queue without creating it: a passive declare. It fails with 404 if there is none.
pub fn inspect_queue(name: impl Into<String>) -> Call<QueueInfo> {
    Call::new(Command::InspectQueue(name.into()), queue_info)
}

/// Checks that an exchange exists: a passive declare. It fails with 404 if not.
pub fn inspect_exchange(name: impl Into<String>) -> Call<()> {
    Call::new(Command::InspectExchange(name.into()), nothing)
}

/// Deletes a queue, and gives the number of messages that it held.
pub fn delete_queue(name: impl Into<String>, when: DeleteIf) -> Call<u32> {
    Call::new(Command::DeleteQueue(name.into(), when), count)
}

/// Deletes an exchange.
pub fn delete_exchange(name: impl Into<String>, when: DeleteIf) -> Call<()> {
    Call::new(Command::DeleteExchange(name.into(), when), nothing)
}

/// Removes a binding.
pub fn unbind(binding: Binding) -> Call<()> {
    Call::new(Command::Unbind(binding), nothing)
}

/// Removes a queue's ready messages, and gives their number.
pub fn purge(queue: impl Into<String>) -> Call<u32> {
    Call::new(Command::Purge(queue.into()), count)
}

/// Takes one message from a queue, if it has any. A consumer is much faster.
pub fn get(queue: impl Into<String>) -> Call<Option<Delivery>, ConsumeError> {
    Call::new(Command::Get(queue.into()), |_, answer| match answer {
        Answer::Delivery(delivery) => delivery.checked().map(Some),
        _ => Ok(None),
    })
}

/// Gives the broker a new password or token, which later logins use too.
pub fn update_secret(secret: impl Into<Secret>) -> Call<()> {
    Call::new(Command::UpdateSecret(secret.into()), nothing)
}

/// Publishes a transaction's messages and commits them, at most once.
///
/// A commit is not atomic across queues: the broker commits the messages that it can route, and
/// returns the rest. The list that this gives is empty unless the transaction
/// [accepts returns](Transaction::accept_returns).
///
/// # Errors
/// - [`Error::PartialCommit`]: it was committed, without the messages in the error.
/// - [`Error::Broker`] with `partial tx completion`: it was committed, and a queue refused its part.
/// - [`Error::InDoubt`]: it may have been committed.
/// - Any other: nothing was committed.
pub fn commit(transaction: Transaction) -> Call<Vec<Received>> {
    Call {
        command: Some(transaction.messages.map(Command::Commit)),
        started: Started::default(),
        timeout: None,
        extract: if transaction.accepts_returns {
            collect_returns
        } else {
            reject_returns
        },
    }
}

/// Sends `message` to a server, and gives its reply. This sets `reply_to` and `correlation_id`.
pub fn request(message: Message<'_>) -> Request<'_> {
    Request {
        message: Some(message),
        started: Started::default(),
        timeout: None,
    }
}

/// Closes the client. It waits for confirms and open calls, within the close deadline, and fails
/// with [`Error::Unpublished`] for the publishes whose failure nobody has been told of.
pub fn close() -> Close {
    Close(())
}

/// Messages to publish together. Dropping it is the rollback, as nothing is sent before the commit.
#[derive(Clone, Debug)]
#[must_use]
pub struct Transaction {
    messages: Result<Vec<Transacted>, Invalid>,
    accepts_returns: bool,
}

impl Transaction {
    /// An empty transaction.
    pub fn new() -> Self {
        Self {
            messages: Ok(Vec::new()),
            accepts_returns: false,
        }
    }

    /// Adds a message. If it is invalid, the commit fails and nothing is sent.
    pub fn publish(mut self, message: Message<'_>) -> Self {
        self.messages = self.messages.and_then(|mut messages| {
            messages.push(Transacted::new(&message)?);
            Ok(messages)
        });
        self
    }

    /// Lets the commit succeed although no queue took some messages. It then gives those, instead
    /// of failing with [`Error::PartialCommit`].
    pub fn accept_returns(mut self) -> Self {
        self.accepts_returns = true;
        self
    }
}

impl Default for Transaction {
    fn default() -> Self {
        Self::new()
    }
}

/// The result of [`request`].
///
/// It is sent at most once, under one deadline for the whole call. It fails with
/// [`Error::NoResponders`] if no queue takes it, and with [`Error::InDoubt`] if its channel is lost
/// after it was sent.
#[derive(Debug)]
#[must_use = "nothing happens until it is advanced"]
pub struct Request<'a> {
    message: Option<Message<'a>>,
    started: Started,
    timeout: Option<Duration>,
}

/// The result of [`close`]. Cancelling it does not stop the close.
#[derive(Debug)]
#[must_use = "nothing happens until it is advanced"]
pub struct Close(());

impl<T, E> Call<T, E> {
    fn new(command: Command, extract: fn(&Client, Answer) -> Result<T, E>) -> Self {
        Self {
            command: Some(Ok(command)),
            started: Started::default(),
            timeout: None,
            extract,
        }
    }

    /// Sets a deadline other than the client's `call_timeout`.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }
}

impl<T, E: From<Error>> Operation<Client> for Call<T, E> {
    type Output = Result<T, E>;

    fn advance(&mut self, client: &mut Client) -> Step<Self::Output> {
        let start = (self.command.take()).map(|command| client.start_call(command?, self.timeout));
        let step = self.started.advance(client, start);
        step.map(|answer| (self.extract)(client, answer?))
    }

    fn cancel(&mut self, client: &mut Client) {
        self.started.cancel(client);
    }
}

impl Request<'_> {
    /// Sets a deadline other than the client's `call_timeout`.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }
}

impl<'a> From<Message<'a>> for Request<'a> {
    fn from(message: Message<'a>) -> Self {
        request(message)
    }
}

impl Operation<Client> for Request<'_> {
    type Output = Result<Received, Error>;

    fn advance(&mut self, client: &mut Client) -> Step<Self::Output> {
        let start = (self.message.take()).map(|it| client.start_request(it, self.timeout));
        let step = self.started.advance(client, start);
        step.map(|answer| into_messages(answer?).pop().ok_or(Error::Closed))
    }

    fn cancel(&mut self, client: &mut Client) {
        self.started.cancel(client);
    }
}

impl Operation<Client> for Close {
    type Output = Result<(), Error>;

    fn advance(&mut self, client: &mut Client) -> Step<Self::Output> {
        client.shut_down();
        client.poll_closed()
    }

    fn cancel(&mut self, _: &mut Client) {}
}

impl Declaration for Queue {
    type Output = QueueInfo;

    fn into_call(self) -> Call<QueueInfo> {
        Call::new(Command::DeclareQueue(self), queue_info)
    }
}

impl Declaration for Exchange {
    type Output = ();

    fn into_call(self) -> Call<()> {
        Call::new(Command::DeclareExchange(self), nothing)
    }
}

impl Declaration for Binding {
    type Output = ();

    fn into_call(self) -> Call<()> {
        Call::new(Command::Bind(self), nothing)
    }
}

/// A call in the client. The default names none.
#[derive(Debug, Default)]
struct Started(CallKey);

impl Started {
    fn advance(
        &mut self,
        client: &mut Client,
        start: Option<Result<CallKey, Error>>,
    ) -> Step<Result<Answer, Error>> {
        match start {
            Some(Ok(key)) => self.0 = key,
            Some(Err(error)) => return Step::Done(Err(error)),
            None => {}
        }
        client.poll_call(self.0)
    }

    fn cancel(&mut self, client: &mut Client) {
        client.cancel_call(core::mem::take(&mut self.0));
    }
}

fn nothing(_: &Client, _: Answer) -> Result<(), Error> {
    Ok(())
}

fn queue_info(_: &Client, answer: Answer) -> Result<QueueInfo, Error> {
    Ok(match answer {
        Answer::Queue(info) => info,
        _ => QueueInfo::default(),
    })
}

fn count(_: &Client, answer: Answer) -> Result<u32, Error> {
    Ok(match answer {
        Answer::Count(count) => count,
        _ => 0,
    })
}

fn into_messages(answer: Answer) -> Vec<Received> {
    match answer {
        Answer::Messages(messages) => messages,
        _ => Vec::new(),
    }
}

fn collect_returns(client: &Client, answer: Answer) -> Result<Vec<Received>, Error> {
    let mut returned = into_messages(answer);
    returned.retain(|message| client.get_return_error(message).is_some());
    Ok(returned)
}

fn reject_returns(client: &Client, answer: Answer) -> Result<Vec<Received>, Error> {
    let errors: Vec<_> = (into_messages(answer).iter())
        .filter_map(|message| client.get_return_error(message))
        .collect();
    if errors.is_empty() {
        Ok(Vec::new())
    } else {
        Err(Error::PartialCommit(errors))
    }
}
