//! An AMQP application's other calls. Each must get its own answer.

use exuvia_amqp_proto::{Binding, DeleteIf, Error, Exchange, Message, Queue, ops};

use super::User;
use super::books::{SPARE, STORE};

impl User {
    pub(super) async fn call(self) {
        let limit = self.config.call_timeout;
        let kind = self.app.roll(|dice| dice.below(13));
        self.app.note(format_args!("call {kind}"));
        let binding = || Binding::queue("scratch", "draft");
        // The broker's codes that the call can earn, and the call.
        macro_rules! run {
            ($codes:expr, $call:expr) => {
                self.judge(&$codes, self.app.call(limit, $call).await)
            };
        }
        match kind {
            0 | 1 => {
                let info = run!([], ops::inspect_queue(STORE));
                assert!(info.is_none_or(|it| it.name == STORE), "the wrong reply");
            }
            2 => assert!(run!([404], ops::inspect_queue("missing")).is_none()),
            3 => assert!(run!([406], ops::declare(Queue::quorum(STORE))).is_none()),
            4 => {
                let info = run!([], ops::declare(Queue::durable("scratch")));
                assert!(
                    info.is_none_or(|it| it.name == "scratch"),
                    "the wrong reply"
                );
                run!([], ops::declare(Exchange::direct("draft").auto_delete()));
                run!([404], ops::declare(binding()));
            }
            5 => drop(run!([], ops::unbind(binding()))),
            6 => drop(run!([], ops::delete_queue("scratch", DeleteIf::default()))),
            7 => drop(run!([], ops::delete_exchange("draft", DeleteIf::default()))),
            8 => drop(run!([404], ops::purge(SPARE))),
            9 => drop(run!([], ops::inspect_exchange("shop"))),
            10 => drop(run!([], ops::update_secret("guest"))),
            // The broker models neither, and ends the connection.
            _ if self.app.is_honest() => {}
            11 => drop(run!([], ops::request(Message::to_queue(SPARE, "")))),
            _ => {
                let transaction = ops::Transaction::new().publish(Message::to_queue(SPARE, ""));
                run!([], ops::commit(transaction));
            }
        }
    }

    pub(super) async fn close(self) {
        self.books().closing = true;
        let result = self.app.call(self.config.close_timeout, ops::close()).await;
        self.app.note(format_args!("close: {result:?}"));
    }

    /// The answer, if there is one and it can be trusted.
    fn judge<T>(&self, codes: &[u16], result: Result<T, Error>) -> Option<T> {
        self.app
            .note(format_args!("call: {:?}", result.as_ref().err()));
        match result {
            _ if !self.app.is_honest() => {}
            Ok(answer) => return Some(answer),
            Err(Error::Broker(error)) => {
                self.app.reach("a call is refused");
                assert!(codes.contains(&error.code), "an innocent call got {error}");
            }
            Err(Error::Timeout { .. }) => self.app.reach("a call times out"),
            Err(_) => {}
        }
        None
    }
}
