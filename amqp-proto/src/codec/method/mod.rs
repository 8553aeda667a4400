//! Every method of AMQP 0-9-1 and of RabbitMQ's extensions.
//!
//! Reserved fields are left out. A `secret` is a long string that `Debug` hides.

mod declare;

use alloc::vec::Vec;
use core::fmt;

use self::declare::{methods, shown};
pub use super::frame::Encode;
use super::frame::{self, Kind};
use super::text::Quoted;
use super::wire::{Reader, borrowed};
use super::{DecodeError, EncodeError};

/// Splits a method frame's payload into its ids and its arguments, for a caller that compares
/// the ids itself and parses one type directly.
#[inline]
pub fn split_ids(payload: &[u8]) -> Result<((u16, u16), &[u8]), DecodeError> {
    let mut reader = Reader::new(payload);
    let ids = (reader.short("class id")?, reader.short("method id")?);
    Ok((ids, reader.rest()))
}

methods! {
    /// The server's greeting. Mechanisms and locales are separated by spaces.
    ConnectionStart<'a> = 10, 10, "connection.start" {
        version_major: octet, version_minor: octet, server_properties: table,
        mechanisms: longstr, locales: longstr
    };
    /// The client's properties and credentials.
    ConnectionStartOk<'a> = 10, 11, "connection.start-ok" {
        client_properties: table, mechanism: shortstr, response: secret, locale: shortstr
    };
    /// A further SASL challenge.
    ConnectionSecure<'a> = 10, 20, "connection.secure" { challenge: longstr };
    /// The answer to a SASL challenge.
    ConnectionSecureOk<'a> = 10, 21, "connection.secure-ok" { response: secret };
    /// The server's limits, where 0 means none, and its heartbeat timeout in seconds.
    ConnectionTune = 10, 30, "connection.tune" {
        channel_max: short, frame_max: long, heartbeat: short
    };
    /// The values that the connection will use.
    ConnectionTuneOk = 10, 31, "connection.tune-ok" {
        channel_max: short, frame_max: long, heartbeat: short
    };
    /// Chooses the virtual host.
    ConnectionOpen<'a> = 10, 40, "connection.open" { virtual_host: shortstr } [shortstr, bit];
    /// Ends the handshake.
    ConnectionOpenOk = 10, 41, "connection.open-ok" [shortstr] {};
    /// Ends the connection. The ids are those of the method at fault, or 0.
    ConnectionClose<'a> = 10, 50, "connection.close" {
        reply_code: short, reply_text: shortstr, class_id: short, method_id: short
    };
    /// The socket may now be closed.
    ConnectionCloseOk = 10, 51, "connection.close-ok" {};
    /// The server has stopped reading because of a resource alarm.
    ConnectionBlocked<'a> = 10, 60, "connection.blocked" { reason: shortstr };
    /// The server is reading again.
    ConnectionUnblocked = 10, 61, "connection.unblocked" {};
    /// Replaces a token before it expires.
    ConnectionUpdateSecret<'a> = 10, 70, "connection.update-secret" {
        new_secret: secret, reason: shortstr
    };
    /// The new token was taken.
    ConnectionUpdateSecretOk = 10, 71, "connection.update-secret-ok" {};

    /// Opens the channel that it is sent on.
    ChannelOpen = 20, 10, "channel.open" [shortstr] {};
    /// The channel is ready.
    ChannelOpenOk = 20, 11, "channel.open-ok" [longstr] {};
    /// Asks the peer to pause or resume content. RabbitMQ refuses to pause.
    ChannelFlow = 20, 20, "channel.flow" { active: bit };
    /// Whether content now flows.
    ChannelFlowOk = 20, 21, "channel.flow-ok" { active: bit };
    /// Ends the channel. The ids are those of the method at fault, or 0.
    ChannelClose<'a> = 20, 40, "channel.close" {
        reply_code: short, reply_text: shortstr, class_id: short, method_id: short
    };
    /// The channel id is free again.
    ChannelCloseOk = 20, 41, "channel.close-ok" {};

    /// Creates an exchange or checks that it exists. The specification calls `kind` "type".
    ExchangeDeclare<'a> = 40, 10, "exchange.declare" [short] {
        exchange: shortstr, kind: shortstr, passive: bit, durable: bit, auto_delete: bit,
        internal: bit, no_wait: bit, arguments: table
    };
    /// The exchange exists.
    ExchangeDeclareOk = 40, 11, "exchange.declare-ok" {};
    /// Deletes an exchange and its bindings.
    ExchangeDelete<'a> = 40, 20, "exchange.delete" [short] {
        exchange: shortstr, if_unused: bit, no_wait: bit
    };
    /// The exchange is gone.
    ExchangeDeleteOk = 40, 21, "exchange.delete-ok" {};
    /// Routes from one exchange to another.
    ExchangeBind<'a> = 40, 30, "exchange.bind" [short] {
        destination: shortstr, source: shortstr, routing_key: shortstr, no_wait: bit,
        arguments: table
    };
    /// The binding exists.
    ExchangeBindOk = 40, 31, "exchange.bind-ok" {};
    /// Removes a binding between exchanges.
    ExchangeUnbind<'a> = 40, 40, "exchange.unbind" [short] {
        destination: shortstr, source: shortstr, routing_key: shortstr, no_wait: bit,
        arguments: table
    };
    /// The binding is gone. Its id really is 51.
    ExchangeUnbindOk = 40, 51, "exchange.unbind-ok" {};

    /// Creates a queue or checks that it exists. The server chooses a name if it is empty.
    QueueDeclare<'a> = 50, 10, "queue.declare" [short] {
        queue: shortstr, passive: bit, durable: bit, exclusive: bit, auto_delete: bit,
        no_wait: bit, arguments: table
    };
    /// The queue's name, and its counts of ready messages and of consumers.
    QueueDeclareOk<'a> = 50, 11, "queue.declare-ok" {
        queue: shortstr, message_count: long, consumer_count: long
    };
    /// Routes from an exchange to a queue.
    QueueBind<'a> = 50, 20, "queue.bind" [short] {
        queue: shortstr, exchange: shortstr, routing_key: shortstr, no_wait: bit, arguments: table
    };
    /// The binding exists.
    QueueBindOk = 50, 21, "queue.bind-ok" {};
    /// Drops a queue's ready messages.
    QueuePurge<'a> = 50, 30, "queue.purge" [short] { queue: shortstr, no_wait: bit };
    /// How many messages were dropped.
    QueuePurgeOk = 50, 31, "queue.purge-ok" { message_count: long };
    /// Deletes a queue and cancels its consumers.
    QueueDelete<'a> = 50, 40, "queue.delete" [short] {
        queue: shortstr, if_unused: bit, if_empty: bit, no_wait: bit
    };
    /// How many messages went with the queue.
    QueueDeleteOk = 50, 41, "queue.delete-ok" { message_count: long };
    /// Removes a queue's binding. Unlike its siblings it has no `no_wait`.
    QueueUnbind<'a> = 50, 50, "queue.unbind" [short] {
        queue: shortstr, exchange: shortstr, routing_key: shortstr, arguments: table
    };
    /// The binding is gone.
    QueueUnbindOk = 50, 51, "queue.unbind-ok" {};

    /// Limits unacknowledged deliveries: for each later consumer, or if `global` for the channel.
    BasicQos = 60, 10, "basic.qos" { prefetch_size: long, prefetch_count: short, global: bit };
    /// The limit is set.
    BasicQosOk = 60, 11, "basic.qos-ok" {};
    /// Starts a consumer. The server chooses a tag if it is empty.
    BasicConsume<'a> = 60, 20, "basic.consume" [short] {
        queue: shortstr, consumer_tag: shortstr, no_local: bit, no_ack: bit, exclusive: bit,
        no_wait: bit, arguments: table
    };
    /// The consumer has started.
    BasicConsumeOk<'a> = 60, 21, "basic.consume-ok" { consumer_tag: shortstr };
    /// Ends a consumer. Either side may send it.
    BasicCancel<'a> = 60, 30, "basic.cancel" { consumer_tag: shortstr, no_wait: bit };
    /// No more deliveries will come for the consumer.
    BasicCancelOk<'a> = 60, 31, "basic.cancel-ok" { consumer_tag: shortstr };
    /// Sends a message. Content follows.
    BasicPublish<'a> = 60, 40, "basic.publish" [short] {
        exchange: shortstr, routing_key: shortstr, mandatory: bit, immediate: bit
    };
    /// Hands back a mandatory message that reached no queue. Content follows.
    BasicReturn<'a> = 60, 50, "basic.return" {
        reply_code: short, reply_text: shortstr, exchange: shortstr, routing_key: shortstr
    };
    /// A message for a consumer. Content follows.
    BasicDeliver<'a> = 60, 60, "basic.deliver" {
        consumer_tag: shortstr, delivery_tag: longlong, redelivered: bit, exchange: shortstr,
        routing_key: shortstr
    };
    /// Asks for one message.
    BasicGet<'a> = 60, 70, "basic.get" [short] { queue: shortstr, no_ack: bit };
    /// The message asked for, and how many remain. Content follows.
    BasicGetOk<'a> = 60, 71, "basic.get-ok" {
        delivery_tag: longlong, redelivered: bit, exchange: shortstr, routing_key: shortstr,
        message_count: long
    };
    /// The queue had no message ready.
    BasicGetEmpty = 60, 72, "basic.get-empty" [shortstr] {};
    /// Acknowledges deliveries or, from the server, confirms publishes.
    BasicAck = 60, 80, "basic.ack" { delivery_tag: longlong, multiple: bit };
    /// Refuses one delivery.
    BasicReject = 60, 90, "basic.reject" { delivery_tag: longlong, requeue: bit };
    /// The deprecated form of `basic.recover`, which has no reply.
    BasicRecoverAsync = 60, 100, "basic.recover-async" { requeue: bit };
    /// Gives back every unacknowledged delivery on the channel.
    BasicRecover = 60, 110, "basic.recover" { requeue: bit };
    /// The deliveries were given back.
    BasicRecoverOk = 60, 111, "basic.recover-ok" {};
    /// Refuses deliveries or, from the server, publishes.
    BasicNack = 60, 120, "basic.nack" { delivery_tag: longlong, multiple: bit, requeue: bit };

    /// Turns on publisher confirms.
    ConfirmSelect = 85, 10, "confirm.select" { no_wait: bit };
    /// Later publishes are numbered from 1.
    ConfirmSelectOk = 85, 11, "confirm.select-ok" {};

    /// Makes the channel transactional.
    TxSelect = 90, 10, "tx.select" {};
    /// The first transaction has begun.
    TxSelectOk = 90, 11, "tx.select-ok" {};
    /// Applies the transaction's publishes and acks.
    TxCommit = 90, 20, "tx.commit" {};
    /// The transaction was applied, and the next has begun.
    TxCommitOk = 90, 21, "tx.commit-ok" {};
    /// Discards the transaction's publishes and acks.
    TxRollback = 90, 30, "tx.rollback" {};
    /// The transaction was discarded, and the next has begun.
    TxRollbackOk = 90, 31, "tx.rollback-ok" {};
}
