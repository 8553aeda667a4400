//! Publisher confirms. They gather until the transport asks for bytes, so a channel that dies
//! first never sends them, as with RabbitMQ.

use exuvia_amqp_proto::codec::method::{BasicAck, BasicNack};

use super::connection::Outbox;

/// How confirms that are ready together are sent. RabbitMQ uses all of these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConfirmOrder {
    /// One method with `multiple` set for each run of acks or of nacks.
    #[default]
    Batched,
    /// One method for each publish, oldest first.
    Single,
    /// One method for each publish, newest first.
    Reversed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Confirm {
    Ack,
    Nack,
}

#[derive(Debug, Default)]
pub(super) struct Confirms {
    published: u64,
    pub(super) unsent: Vec<(u64, Confirm)>,
}

impl Confirms {
    pub(super) fn push(&mut self, confirm: Confirm) {
        self.published += 1;
        self.unsent.push((self.published, confirm));
    }

    pub(super) fn send(&mut self, order: ConfirmOrder, channel: u16, out: &mut Outbox) {
        if order == ConfirmOrder::Reversed {
            self.unsent.reverse();
        }
        for run in self
            .unsent
            .chunk_by(|a, b| order == ConfirmOrder::Batched && a.1 == b.1)
        {
            let (delivery_tag, confirm) = run[run.len() - 1];
            let multiple = run.len() > 1;
            match confirm {
                Confirm::Ack => out.send(
                    channel,
                    BasicAck {
                        delivery_tag,
                        multiple,
                    },
                ),
                Confirm::Nack => {
                    out.send(
                        channel,
                        BasicNack {
                            delivery_tag,
                            multiple,
                            requeue: false,
                        },
                    );
                }
            }
        }
        self.unsent.clear();
    }
}
