//! `consume` with no async, for any loop.

use std::process::ExitCode;

use exuvia_amqp_proto::{self as amqp, Source};
use exuvia_nats_proto as nats;

use crate::console::{Protocol, Result, consumer_arguments, exit, note, print};
use crate::{Driver, run};

/// The whole of `program URL SOURCE [COUNT]`, on the loop `A` for AMQP or `N` for NATS.
pub fn consume<A: Driver<amqp::Client>, N: Driver<nats::Client>>(program: &str) -> ExitCode {
    exit(
        consumer_arguments(program).and_then(|(url, source, count)| match Protocol::of(&url)? {
            Protocol::Amqp => run(&url, |main: &mut A| consume_amqp(main, &source, count)),
            Protocol::Nats => run(&url, |main: &mut N| consume_nats(main, &source, count)),
        }),
    )
}

fn consume_amqp(main: &mut impl Driver<amqp::Client>, queue: &str, mut left: u64) -> Result {
    let mut deliveries = main.finish(amqp::ops::consume(queue))??;
    note(format_args!("consuming {queue}"));

    while left > 0 {
        let item = main.until(|client| deliveries.next(client))?;
        match item.ok_or("the consumer has ended")? {
            Ok(delivery) => {
                let (message, token) = delivery.into_parts();
                print(&[message.body()])?;
                main.client().ack(token).unwrap_or_else(note);
                left -= 1;
            }
            Err(amqp::ConsumeError::Failed(error)) => return Err(error.into()),
            // It was not printed, so it stays in the queue.
            Err(skipped) => note(skipped.map(|it| main.client().abandon(it.into_parts().1))),
        }
    }
    Ok(())
}

fn consume_nats(main: &mut impl Driver<nats::Client>, subject: &str, mut left: u64) -> Result {
    let mut messages = main.client().subscribe(subject)?;
    if main.finish(nats::ops::Flush::new())?.is_ok() {
        note(format_args!("consuming {subject}"));
    }

    while left > 0 {
        let item = main.until(|client| messages.next(client))?;
        match item.ok_or("the subscription has ended")? {
            Ok(message) => {
                print(&[message.body()])?;
                left -= 1;
            }
            Err(gap @ (nats::Error::Dropped(_) | nats::Error::TooLarge { .. })) => note(gap),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
