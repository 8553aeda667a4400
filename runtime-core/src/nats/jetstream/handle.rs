//! The handle of one JetStream.

use std::collections::BTreeMap;

use exuvia_link::Operation;

use super::{
    AccountInfo, ApiCall, Call, ConsumerConfig, ConsumerInfo, Context, Handle, Lookup, Message,
    Messages, Ordered, Pending, Publisher, PublisherOptions, Pull, Purge, Push, StoredMessage,
    StreamConfig, StreamInfo, Timestamp, proto,
};
use crate::nats::Client;

/// The streams and consumers of one account or domain. Clones share a publisher.
#[derive(Clone, Debug)]
pub struct JetStream {
    pub(in crate::nats) handle: Handle,
    context: Context,
    publisher: Publisher,
}

impl Client {
    /// The JetStream of the account that this client logs in to.
    pub fn jetstream(&self) -> JetStream {
        self.jetstream_in(Context::new())
    }

    /// The JetStream of a domain, or behind an API prefix.
    pub fn jetstream_in(&self, context: Context) -> JetStream {
        JetStream {
            publisher: Publisher::new(self.0.clone(), &context, PublisherOptions::default()),
            handle: self.0.clone(),
            context,
        }
    }
}

/// Forwards each method to the [`Context`] method of the same name.
macro_rules! forward {
    ($($name:ident($($argument:ident: $type:ty),*) -> $output:ty: $doc:literal;)*) => {$(
        #[doc = concat!($doc, " See [`Context::", stringify!($name), "`].")]
        pub fn $name(&self, $($argument: $type),*) -> ApiCall<'_, $output> {
            self.handle.call(self.context.$name($($argument),*))
        }
    )*};
}

impl JetStream {
    /// Publishes a message on the shared publisher, and waits until a stream has it.
    #[inline]
    pub fn publish<'a>(&'a self, message: Message<'a>) -> Call<'a, proto::Publish<'a>> {
        self.publisher.publish(message)
    }

    /// Publishes messages that one stream stores all together or not at all. See [`proto::Batch`].
    pub fn publish_batch<'a>(
        &'a self,
        messages: impl IntoIterator<Item = Message<'a>>,
    ) -> Call<'a, proto::Batch<'a>> {
        self.handle.call(self.context.batch(messages))
    }

    /// A new publisher with a window of its own, for pipelining.
    pub fn publisher(&self) -> Publisher {
        self.publisher_with(PublisherOptions::default())
    }

    /// Like [`publisher`](Self::publisher), with generated ids or other limits.
    pub fn publisher_with(&self, options: PublisherOptions) -> Publisher {
        Publisher::new(self.handle.clone(), &self.context, options)
    }

    /// Pulls from a consumer for as long as the messages are read.
    pub fn consume(&self, consumer: &ConsumerInfo, pull: Pull) -> Pending<'_, Messages> {
        self.open(self.context.consume(consumer, pull))
    }

    /// Pulls once. The messages end at the count, the size or the time that `pull` gives.
    pub fn fetch(&self, consumer: &ConsumerInfo, pull: Pull) -> Pending<'_, Messages> {
        self.open(self.context.fetch(consumer, pull))
    }

    /// Reads from a push consumer, and answers its flow control at the reader's pace.
    pub fn subscribe(&self, consumer: &ConsumerInfo, push: Push) -> Pending<'_, Messages> {
        self.open(self.context.subscribe(consumer, push))
    }

    /// Reads a stream in order, with no gap, no repeat and no acks.
    pub fn ordered(&self, stream: &str, ordered: Ordered) -> Pending<'_, Messages> {
        self.open(self.context.ordered(stream, ordered))
    }

    /// Which JetStream it is. Its operations can be chained, and then run with [`call`](Self::call).
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// Runs a chain of API calls.
    pub fn call<T>(&self, api: proto::Api<T>) -> ApiCall<'_, T> {
        self.handle.call(api)
    }

    forward! {
        account_info() -> AccountInfo: "What the account uses, and may use.";
        create_stream(config: &StreamConfig) -> StreamInfo: "Creates a stream.";
        get_or_create_stream(config: &StreamConfig) -> StreamInfo: "Creates a stream if it is missing.";
        update_stream(config: &StreamConfig) -> StreamInfo: "Replaces a stream's settings.";
        delete_stream(stream: &str) -> (): "Deletes a stream.";
        stream_info(stream: &str) -> StreamInfo: "Describes a stream.";
        stream_subjects(stream: &str, filter: &str) -> BTreeMap<String, u64>: "Counts messages by subject.";
        purge_stream(stream: &str, purge: &Purge) -> u64: "Removes messages.";
        stream_names() -> Vec<String>: "Names all streams.";
        stream_names_for(filter: &str) -> Vec<String>: "Names the streams of some subjects.";
        streams() -> Vec<StreamInfo>: "Describes all streams.";
        get_message(stream: &str, lookup: Lookup<'_>) -> Option<StoredMessage>: "Reads a message from the leader.";
        direct_get(stream: &str, lookup: Lookup<'_>) -> Option<StoredMessage>: "Reads a message from any replica.";
        delete_message(stream: &str, sequence: u64) -> (): "Removes a message.";
        erase_message(stream: &str, sequence: u64) -> (): "Removes and overwrites a message.";
        create_consumer(stream: &str, config: &ConsumerConfig) -> ConsumerInfo: "Creates a consumer.";
        get_or_create_consumer(stream: &str, config: &ConsumerConfig) -> ConsumerInfo: "Creates a consumer if it is missing.";
        update_consumer(stream: &str, config: &ConsumerConfig) -> ConsumerInfo: "Replaces a consumer's settings.";
        create_or_update_consumer(stream: &str, config: &ConsumerConfig) -> ConsumerInfo: "Creates or updates a consumer.";
        delete_consumer(stream: &str, consumer: &str) -> (): "Deletes a consumer.";
        consumer_info(stream: &str, consumer: &str) -> ConsumerInfo: "Describes a consumer.";
        consumer_names(stream: &str) -> Vec<String>: "Names a stream's consumers.";
        consumers(stream: &str) -> Vec<ConsumerInfo>: "Describes a stream's consumers.";
        pause_consumer(stream: &str, consumer: &str, until: Timestamp) -> (): "Pauses a consumer.";
        resume_consumer(stream: &str, consumer: &str) -> (): "Ends a pause.";
        unpin_consumer(stream: &str, consumer: &str, group: &str) -> (): "Unpins a group's client.";
    }

    fn open(&self, open: proto::Open) -> Pending<'_, Messages> {
        let wrap = |source| Messages::new(self.handle.clone(), source);
        self.handle.boxed(open.map(move |result| result.map(wrap)))
    }
}
