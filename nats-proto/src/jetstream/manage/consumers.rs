//! Managing consumers.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use serde_json::{Value, json};

use super::context::{consumer_path, stream_path};
use super::{Api, Context, Version};
use crate::codec::check_subscribe_subject;
use crate::jetstream::{ApiError, ConsumerConfig, ConsumerInfo, Error, ErrorCode, Timestamp};

/// What a request may do to the consumer that it names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Create,
    Update,
    Either,
}

impl Context {
    /// Creates a consumer. It also succeeds if one with the same settings is there.
    pub fn create_consumer(&self, stream: &str, config: &ConsumerConfig) -> Api<ConsumerInfo> {
        let create = self.write_consumer(stream, config, Action::Create);
        let Some(name) = config.given_name() else {
            return create;
        };
        let (existing, asked) = (self.consumer_info(stream, name), settings(config));
        self.version().and_then(move |version| {
            if version >= Some(Version(2, 10, 0)) {
                return create;
            }
            // Before 2.10 a server would update the consumer instead of refusing.
            let same = existing.try_map(move |info| {
                let exists =
                    ApiError::new(ErrorCode::CONSUMER_EXISTS, 400, "consumer already exists");
                let same = is_same(&asked, &settings(&info.config));
                same.then_some(info).ok_or(exists.into())
            });
            same.or_else_on(ErrorCode::CONSUMER_NOT_FOUND, create)
        })
    }

    /// The consumer of that name whatever its settings, or else a new one.
    pub fn get_or_create_consumer(
        &self,
        stream: &str,
        config: &ConsumerConfig,
    ) -> Api<ConsumerInfo> {
        let create = self.write_consumer(stream, config, Action::Create);
        match config.given_name() {
            Some(name) => {
                (self.consumer_info(stream, name)).or_else_on(ErrorCode::CONSUMER_NOT_FOUND, create)
            }
            None => create,
        }
    }

    /// Replaces every setting of a consumer. To change some, start from its current config.
    pub fn update_consumer(&self, stream: &str, config: &ConsumerConfig) -> Api<ConsumerInfo> {
        let update = self.write_consumer(stream, config, Action::Update);
        // Before 2.10 a server would create the consumer instead of refusing.
        let existing = self.consumer_info(stream, config.given_name().unwrap_or_default());
        existing.and_then(|_| update)
    }

    /// Creates a consumer, or replaces the settings of the one that is there.
    pub fn create_or_update_consumer(
        &self,
        stream: &str,
        config: &ConsumerConfig,
    ) -> Api<ConsumerInfo> {
        self.write_consumer(stream, config, Action::Either)
    }

    /// Deletes a consumer.
    pub fn delete_consumer(&self, stream: &str, consumer: &str) -> Api<()> {
        self.command(
            consumer_path("CONSUMER.DELETE", stream, consumer),
            Value::Null,
        )
    }

    /// The settings and the state of a consumer.
    pub fn consumer_info(&self, stream: &str, consumer: &str) -> Api<ConsumerInfo> {
        self.call(
            consumer_path("CONSUMER.INFO", stream, consumer),
            Value::Null,
        )
    }

    /// The names of a stream's consumers.
    pub fn consumer_names(&self, stream: &str) -> Api<Vec<String>> {
        Api::checked(|| {
            Ok(self.pages(
                stream_path("CONSUMER.NAMES", stream)?,
                json!({}),
                Vec::new(),
            ))
        })
    }

    /// The settings and the state of a stream's consumers.
    pub fn consumers(&self, stream: &str) -> Api<Vec<ConsumerInfo>> {
        Api::checked(|| {
            Ok(self.pages(stream_path("CONSUMER.LIST", stream)?, json!({}), Vec::new()))
        })
    }

    /// Stops a consumer's deliveries until a time. Since 2.11.
    pub fn pause_consumer(&self, stream: &str, consumer: &str, until: Timestamp) -> Api<()> {
        self.steer(
            "CONSUMER.PAUSE",
            stream,
            consumer,
            json!({ "pause_until": until }),
        )
    }

    /// Ends a pause. Since 2.11.
    pub fn resume_consumer(&self, stream: &str, consumer: &str) -> Api<()> {
        self.steer("CONSUMER.PAUSE", stream, consumer, Value::Null)
    }

    /// Has a priority group choose its pinned client anew. Since 2.11.
    pub fn unpin_consumer(&self, stream: &str, consumer: &str, group: &str) -> Api<()> {
        self.steer(
            "CONSUMER.UNPIN",
            stream,
            consumer,
            json!({ "group": group }),
        )
    }

    /// Older servers do not answer these at all.
    fn steer(&self, verb: &'static str, stream: &str, consumer: &str, body: Value) -> Api<()> {
        let command = self.command(consumer_path(verb, stream, consumer), body);
        let supported = move |version| Ok(Version::require(version, verb, (2, 11))?);
        self.version().try_map(supported).and_then(|()| command)
    }

    fn write_consumer(
        &self,
        stream: &str,
        config: &ConsumerConfig,
        action: Action,
    ) -> Api<ConsumerInfo> {
        Api::checked(|| {
            let (path, body) = creation(stream, config, action)?;
            let asked = body["config"].clone();
            Ok(self.configure(path, body, asked))
        })
    }
}

/// The path and the body of the request that writes a consumer.
pub(crate) fn creation(
    stream: &str,
    config: &ConsumerConfig,
    action: Action,
) -> Result<(String, Value), Error> {
    const VERB: &str = "CONSUMER.CREATE";
    let filter = &config.filter_subject;
    let filters = config.filter_subjects.iter();
    for filter in filters.chain(Some(filter).filter(|it| !it.is_empty())) {
        check_subscribe_subject(filter.as_bytes()).map_err(crate::Error::from)?;
    }
    let path = match config.given_name() {
        None => stream_path(VERB, stream)?,
        // Permissions can name the filter in the subject, but only a literal one can be published.
        Some(name) if filter.is_empty() || filter.contains(['*', '>']) => {
            consumer_path(VERB, stream, name)?
        }
        Some(name) => format!("{}.{filter}", consumer_path(VERB, stream, name)?),
    };
    let mut body = json!({ "stream_name": stream, "config": settings(config) });
    match action {
        Action::Create => body["action"] = json!("create"),
        Action::Update => body["action"] = json!("update"),
        Action::Either => {}
    }
    Ok((path, body))
}

fn settings(config: &ConsumerConfig) -> Value {
    let mut settings = json!(config);
    // A server's own default is no acks.
    settings["ack_policy"] = json!(config.ack_policy);
    settings["deliver_policy"] = json!(config.deliver_policy);
    settings
}

/// Whether two configs differ in no more than the defaults that a server has filled in.
fn is_same(asked: &Value, existing: &Value) -> bool {
    const FILLED_IN: [&str; 7] = [
        "name",
        "ack_wait",
        "max_ack_pending",
        "max_waiting",
        "inactive_threshold",
        "priority_timeout",
        "metadata",
    ];
    let names = [asked, existing].into_iter().filter_map(Value::as_object);
    names
        .flat_map(|fields| fields.keys())
        .all(|name| match &asked[name] {
            Value::Null => FILLED_IN.contains(&name.as_str()),
            Value::Object(labels) => labels.iter().all(|(key, it)| existing[name][key] == *it),
            value => *value == existing[name],
        })
}
