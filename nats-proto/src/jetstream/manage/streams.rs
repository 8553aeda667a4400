//! Managing streams.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::context::stream_path;
use super::{Api, Context};
use crate::jetstream::model::nullable;
use crate::jetstream::{Error, ErrorCode, StreamConfig, StreamInfo};

/// Which messages a purge removes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[must_use]
pub struct Purge {
    #[serde(skip_serializing_if = "Option::is_none")]
    filter: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    seq: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    keep: Option<u64>,
}

impl Purge {
    /// Every message.
    pub fn all() -> Self {
        Self::default()
    }

    /// The messages on the subjects that `filter` matches.
    pub fn subject(filter: impl Into<String>) -> Self {
        Self {
            filter: Some(filter.into()),
            ..Self::default()
        }
    }

    /// Only those before `sequence`.
    pub fn before(mut self, sequence: u64) -> Self {
        (self.seq, self.keep) = (Some(sequence), None);
        self
    }

    /// All but the latest `count`.
    pub fn keep(mut self, count: u64) -> Self {
        (self.seq, self.keep) = (None, Some(count));
        self
    }
}

/// One page of the names of streams.
#[derive(Deserialize)]
pub(crate) struct StreamNames {
    #[serde(deserialize_with = "nullable")]
    pub(crate) streams: Vec<String>,
}

impl Context {
    /// Creates a stream. It also succeeds if one with the same settings is there.
    pub fn create_stream(&self, config: &StreamConfig) -> Api<StreamInfo> {
        self.write_stream("STREAM.CREATE", config)
    }

    /// The stream of that name whatever its settings, or else a new one.
    pub fn get_or_create_stream(&self, config: &StreamConfig) -> Api<StreamInfo> {
        let create = self.create_stream(config);
        self.stream_info(&config.name)
            .or_else_on(ErrorCode::STREAM_NOT_FOUND, create)
    }

    /// Replaces every setting of a stream. To change some, start from its current config.
    pub fn update_stream(&self, config: &StreamConfig) -> Api<StreamInfo> {
        self.write_stream("STREAM.UPDATE", config)
    }

    /// Deletes a stream with its messages and consumers.
    pub fn delete_stream(&self, stream: &str) -> Api<()> {
        self.command(stream_path("STREAM.DELETE", stream), Value::Null)
    }

    /// The settings and the state of a stream.
    pub fn stream_info(&self, stream: &str) -> Api<StreamInfo> {
        self.call(stream_path("STREAM.INFO", stream), Value::Null)
    }

    /// How many messages a stream has on each subject that `filter` matches.
    pub fn stream_subjects(&self, stream: &str, filter: &str) -> Api<BTreeMap<String, u64>> {
        Api::checked(|| {
            let path = stream_path("STREAM.INFO", stream)?;
            Ok(self.subject_pages(path, filter.into(), BTreeMap::new()))
        })
    }

    /// Removes messages, and gives their number.
    pub fn purge_stream(&self, stream: &str, purge: &Purge) -> Api<u64> {
        #[derive(Deserialize)]
        struct Purged {
            purged: u64,
        }
        // A server reads each of these as "everything".
        if purge.filter.as_ref().is_some_and(String::is_empty) {
            return Api::ready(Err(Error::BadSettings("the subject to purge is empty")));
        }
        if purge.seq.is_some_and(|sequence| sequence <= 1) {
            return self.stream_info(stream).try_map(|_| Ok(0));
        }
        let call = self.call(stream_path("STREAM.PURGE", stream), json!(purge));
        call.try_map(|answer: Purged| Ok(answer.purged))
    }

    /// The names of all streams.
    pub fn stream_names(&self) -> Api<Vec<String>> {
        self.pages("STREAM.NAMES".into(), json!({}), Vec::new())
    }

    /// The names of the streams that store any of the subjects that `filter` matches.
    pub fn stream_names_for(&self, filter: &str) -> Api<Vec<String>> {
        self.pages(
            "STREAM.NAMES".into(),
            json!({ "subject": filter }),
            Vec::new(),
        )
    }

    /// The settings and the state of all streams.
    pub fn streams(&self) -> Api<Vec<StreamInfo>> {
        self.pages("STREAM.LIST".into(), json!({}), Vec::new())
    }

    /// Removes one message. Its bytes may stay on the server's disk.
    pub fn delete_message(&self, stream: &str, sequence: u64) -> Api<()> {
        let body = json!({ "seq": sequence, "no_erase": true });
        self.command(stream_path("STREAM.MSG.DELETE", stream), body)
    }

    /// Removes one message, and overwrites its bytes.
    pub fn erase_message(&self, stream: &str, sequence: u64) -> Api<()> {
        let body = json!({ "seq": sequence });
        self.command(stream_path("STREAM.MSG.DELETE", stream), body)
    }

    fn write_stream(&self, verb: &str, config: &StreamConfig) -> Api<StreamInfo> {
        Api::checked(|| {
            let (path, mut body) = (stream_path(verb, &config.name)?, json!(config));
            body["retention"] = json!(config.retention);
            body["storage"] = json!(config.storage);
            Ok(self.configure(path, body.clone(), body))
        })
    }

    fn subject_pages(
        &self,
        path: String,
        filter: String,
        mut counts: BTreeMap<String, u64>,
    ) -> Api<BTreeMap<String, u64>> {
        #[derive(Deserialize)]
        struct Page {
            #[serde(default)]
            total: usize,
            state: crate::jetstream::StreamState,
        }
        let (context, before) = (self.clone(), counts.len());
        let body = json!({ "subjects_filter": filter, "offset": before });
        self.call(Ok(path.clone()), body)
            .and_then(move |page: Page| {
                counts.extend(page.state.subjects);
                if counts.len() == before || counts.len() >= page.total {
                    return Api::ready(Ok(counts));
                }
                context.subject_pages(path, filter, counts)
            })
    }
}
