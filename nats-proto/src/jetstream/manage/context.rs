//! Where the API is, and the shapes that its requests share.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use super::{Api, decode};
use crate::Received;
use crate::codec::check_publish_subject;
use crate::jetstream::{AccountInfo, Error};

const DEFAULT_PREFIX: &str = "$JS.API.";

/// Which JetStream to talk to. Its methods make operations, and do nothing by themselves.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Context {
    prefix: Arc<str>,
    timeout: Option<Duration>,
}

impl Default for Context {
    fn default() -> Self {
        Self::new()
    }
}

impl Context {
    /// The JetStream of the account that the client logs in to.
    pub fn new() -> Self {
        Self {
            prefix: DEFAULT_PREFIX.into(),
            timeout: None,
        }
    }

    /// The JetStream of a domain, which may lie across a leaf node.
    pub fn with_domain(domain: &str) -> Result<Self, Error> {
        Self::with_prefix(&format!("$JS.{}.API", check_name("domain", domain)?))
    }

    /// A JetStream whose API was imported under `prefix`.
    pub fn with_prefix(prefix: &str) -> Result<Self, Error> {
        let prefix = prefix.strip_suffix('.').unwrap_or(prefix);
        check_publish_subject(prefix.as_bytes()).map_err(crate::Error::from)?;
        Ok(Self {
            prefix: format!("{prefix}.").into(),
            timeout: None,
        })
    }

    /// Replaces [`Config::request_timeout`](crate::Config::request_timeout) for its requests.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// What the subjects of the API start with, the last dot included.
    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// Whether it has neither a domain nor a prefix of its own.
    pub fn is_local(&self) -> bool {
        *self.prefix == *DEFAULT_PREFIX
    }

    /// What the account uses, and may use.
    pub fn account_info(&self) -> Api<AccountInfo> {
        self.call(Ok("INFO".into()), Value::Null)
    }

    pub(crate) fn request_timeout(&self) -> Option<Duration> {
        self.timeout
    }

    pub(crate) fn subject(&self, path: &str) -> String {
        format!("{}{path}", self.prefix)
    }

    /// A publish into a domain may have the API's prefix, which the stream does not see.
    pub(crate) fn stored_subject(&self, published: &[u8]) -> String {
        let subject = published.strip_prefix(self.prefix.as_bytes());
        String::from_utf8_lossy(subject.unwrap_or(published)).into()
    }

    /// Sends `body`, or nothing if that is null.
    pub(super) fn request(&self, path: Result<String, Error>, body: Value) -> Api<Received> {
        let body = match body {
            Value::Null => Vec::new(),
            body => body.to_string().into(),
        };
        Api::checked(|| {
            Ok(Api::request(
                self.subject(&path?).into(),
                body,
                self.timeout,
            ))
        })
    }

    pub(super) fn call<T>(&self, path: Result<String, Error>, body: Value) -> Api<T>
    where
        T: DeserializeOwned + 'static,
    {
        self.request(path, body).try_map(|reply| decode(&reply))
    }

    /// A call whose answer says no more than that it worked.
    pub(super) fn command(&self, path: Result<String, Error>, body: Value) -> Api<()> {
        self.call(path, body).try_map(|IgnoredAny| Ok(()))
    }

    /// Adds the remaining pages of a list to `items`.
    pub(super) fn pages<T>(&self, path: String, mut body: Value, mut items: Vec<T>) -> Api<Vec<T>>
    where
        T: DeserializeOwned + Send + 'static,
    {
        #[derive(Deserialize)]
        struct Page<T> {
            #[serde(default)]
            total: usize,
            #[serde(alias = "consumers")]
            streams: Option<Vec<T>>,
            missing: Option<Vec<String>>,
        }
        body["offset"] = json!(items.len());
        let context = self.clone();
        let page = self.call(Ok(path.clone()), body.clone());
        page.and_then(move |page: Page<T>| {
            if let Some(name) = page.missing.unwrap_or_default().first() {
                return Api::ready(Err(Error::Offline(name.clone())));
            }
            let before = items.len();
            items.extend(page.streams.unwrap_or_default());
            if items.len() == before || items.len() >= page.total {
                return Api::ready(Ok(items));
            }
            context.pages(path, body, items)
        })
    }
}

/// A server does not answer at all if a name changes the shape of the subject.
pub(crate) fn check_name<'a>(kind: &'static str, name: &'a str) -> Result<&'a str, Error> {
    let forbidden = |it: char| it.is_whitespace() || it.is_control() || ".*>/\\".contains(it);
    let rule = if name.is_empty() {
        "it is empty"
    } else if name.len() > 255 {
        "it is longer than 255 bytes"
    } else if name.contains(forbidden) {
        "it may not have blanks, control characters, `.`, `*`, `>`, `/` or `\\`"
    } else {
        return Ok(name);
    };
    let name = name.chars().take(256).collect();
    Err(Error::BadName { kind, name, rule })
}

pub(super) fn stream_path(verb: &str, stream: &str) -> Result<String, Error> {
    Ok(format!("{verb}.{}", check_name("stream", stream)?))
}

pub(super) fn consumer_path(verb: &str, stream: &str, consumer: &str) -> Result<String, Error> {
    let (path, consumer) = (
        stream_path(verb, stream)?,
        check_name("consumer", consumer)?,
    );
    Ok(format!("{path}.{consumer}"))
}
