//! An AMQP application's consumers, and what it does with deliveries.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use exuvia_amqp_proto::{
    AckMode, Binding, Consume, ConsumeError, Delivery, Error, Exchange, Queue, Source, ops,
};

use super::User;
use super::books::{Reader, SPARE, WORK};
use crate::sim::app::Guard;

impl User {
    pub(super) async fn consume_shared(self) {
        let queue = self.app.roll(|dice| dice.pick(&[WORK, WORK, SPARE]));
        self.consume(queue).await;
    }

    /// Consumes from a queue that lives only as long as the connection.
    pub(super) async fn consume_private(self, number: usize) -> Result<(), Error> {
        let limit = self.config.call_timeout;
        let queue = match self.app.roll(|dice| dice.below(3)) {
            0 => Queue::temporary(),
            1 => Queue::exclusive(format!("private-{number}")),
            _ => Queue::exclusive(format!("private-{number}")).auto_delete(),
        };
        let news = ops::declare(Exchange::fanout("news").transient());
        self.app.call(limit, news).await?;
        let name = self.app.call(limit, ops::declare(queue)).await?.name;
        let binding = ops::declare(Binding::queue(&name, "news"));
        self.app.call(limit, binding).await?;
        self.consume(&name).await;
        Ok(())
    }

    pub(super) async fn get(self) {
        match self
            .app
            .call(self.config.call_timeout, ops::get(WORK))
            .await
        {
            Ok(None) => {}
            Ok(Some(delivery)) => self.take(Ok(delivery)),
            Err(error) => self.take(Err(error)),
        }
    }

    async fn consume(&self, queue: &str) {
        let (limit, (prefetch, mode)) = (
            self.config.call_timeout,
            self.app.roll(|dice| {
                let mode = match dice.below(8) {
                    6 => AckMode::OnHandOver,
                    7 => AckMode::NoAck,
                    _ => AckMode::Manual,
                };
                (dice.pick(&[None, None, Some(256), Some(1), Some(3)]), mode)
            }),
        );
        self.books().no_ack |= mode == AckMode::NoAck && queue == WORK;
        let spec = Consume::queue(queue).ack_mode(mode);
        let spec = prefetch.into_iter().fold(spec, Consume::prefetch);
        self.app.note(format_args!("consuming {queue}, {mode:?}"));
        let mut consumer = match self.app.call(limit, ops::consume(spec)).await {
            Ok(consumer) => Guard::new(&self.app, consumer, Source::close),
            Err(error) => return self.app.note(format_args!("no consumer: {error}")),
        };
        let reader = Rc::new(Reader {
            is_private: ![WORK, SPARE].contains(&queue),
            on_work: queue == WORK,
            lasting: Cell::new(true),
            items: Cell::new(0),
        });
        self.books().readers.push(Rc::downgrade(&reader));
        loop {
            self.app.dawdle(4).await;
            if self.app.feels_like(10) {
                let ends = self.app.feels_like(2);
                reader.lasting.set(reader.lasting.get() && !ends);
                let control = if ends { ops::cancel } else { ops::recover };
                let result = self.app.call(limit, control(&consumer)).await;
                self.app.note(format_args!("cancel ({ends}): {result:?}"));
            }
            let Some(item) = self.app.next(Duration::MAX, &mut *consumer).await else {
                break;
            };
            match item {
                Err(ConsumeError::Failed(Error::Connect(_))) => return,
                item => self.take(item),
            }
            reader.items.set(reader.items.get() + 1);
        }
        let excused = !reader.lasting.get() || self.books().closing || !self.app.is_honest();
        assert!(excused, "a consumer ended by itself");
    }

    /// Settles a delivery in a task of its own, so that acks come late and in any order.
    fn take(&self, item: Result<Delivery, ConsumeError>) {
        let (id, delivery) = match item {
            Ok(delivery) if self.app.is_honest() => {
                (Some(self.books().receive(&delivery)), delivery)
            }
            Ok(delivery) => (None, delivery),
            Err(ConsumeError::TooLarge { delivery, .. }) => (None, *delivery),
            Err(error) => return self.app.note(format_args!("no delivery: {error}")),
        };
        self.app.reach(match delivery.is_redelivered() {
            true => "a message is redelivered",
            false => "a message is delivered",
        });
        let token = delivery.into_parts().1;
        if let (Some(id), true) = (id, token.is_settled()) {
            self.books().messages[id].acks += 1;
            return;
        }
        let mut token = Guard::new(&self.app, Some(token), |token, client| {
            token.take().into_iter().for_each(|it| client.abandon(it));
        });
        let user = self.clone();
        self.app.spawn("a handler", async move {
            user.app.dawdle(2).await;
            if user.app.feels_like(10) {
                return user.app.reach("a delivery is abandoned");
            }
            let token = token.take().expect("it is settled once");
            let (requeues, rejects) = (user.app.feels_like(8), user.app.feels_like(8));
            let result = user.app.update(|client| match (requeues, rejects, id) {
                (true, false, _) => client.requeue(token),
                (true, true, _) => client.reject_and_requeue(token),
                (false, false, Some(id)) => {
                    (client.ack(token)).map(|()| user.books().messages[id].acks += 1)
                }
                (false, ..) => client.reject(token).map(|()| user.books().rejects += 1),
            });
            user.app.note(format_args!("settled {id:?}: {result:?}"));
            if result.is_err() {
                user.app.reach("an ack is stale");
            }
        });
    }
}
