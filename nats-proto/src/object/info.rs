//! The metadata of an object, and its JSON.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use data_encoding::BASE64URL;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Error;
use crate::jetstream::{Delivery, StoredMessage, Timestamp, is_default, nullable};

/// What the application says about an object. Text converts to one with only a name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Meta {
    /// The name, which is any text but the empty one.
    pub name: String,
    /// A note for people.
    #[serde(
        default,
        deserialize_with = "nullable",
        skip_serializing_if = "is_default"
    )]
    pub description: String,
    /// Headers, such as `Content-Type`.
    #[serde(
        default,
        deserialize_with = "nullable",
        skip_serializing_if = "is_default"
    )]
    pub headers: BTreeMap<String, Vec<String>>,
    /// Labels for applications.
    #[serde(
        default,
        deserialize_with = "nullable",
        skip_serializing_if = "is_default"
    )]
    pub metadata: BTreeMap<String, String>,
}

impl From<&str> for Meta {
    fn from(name: &str) -> Self {
        Self {
            name: name.into(),
            ..Self::default()
        }
    }
}

/// An object as its store describes it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Info {
    /// Its name, and what else the application said.
    #[serde(flatten)]
    pub meta: Meta,
    /// Its store.
    pub bucket: String,
    /// The id of this version's chunks.
    #[serde(deserialize_with = "nullable")]
    pub nuid: String,
    /// Its size in bytes.
    #[serde(deserialize_with = "nullable")]
    pub size: u64,
    /// How many messages hold it.
    #[serde(deserialize_with = "nullable")]
    pub chunks: u64,
    /// `SHA-256=` and the hash of the content in base64url.
    #[serde(deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub digest: String,
    /// Whether it was deleted. Only a watch gives such an object.
    #[serde(deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub deleted: bool,
    /// When this was stored. The result of a write has none, as the server does not say.
    #[serde(skip)]
    pub modified: Option<Timestamp>,
    #[serde(deserialize_with = "nullable")]
    pub(super) options: Options,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Options {
    #[serde(skip_serializing_if = "is_default")]
    pub(super) link: Option<Link>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) max_chunk_size: Option<u64>,
}

/// Where a link leads.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Link {
    /// The store.
    pub bucket: String,
    /// The object, or `None` for the whole store.
    #[serde(skip_serializing_if = "is_default")]
    pub name: Option<String>,
}

impl Link {
    /// A link to the object `name` in the store `bucket`.
    pub fn to_object(bucket: impl Into<String>, name: impl Into<String>) -> Self {
        Self {
            name: Some(name.into()),
            ..Self::to_bucket(bucket)
        }
    }

    /// A link to a whole store.
    pub fn to_bucket(bucket: impl Into<String>) -> Self {
        Self {
            bucket: bucket.into(),
            name: None,
        }
    }
}

impl Info {
    /// Where it leads, if it is a link.
    pub fn link(&self) -> Option<&Link> {
        // Some clients write an empty link for none.
        self.options
            .link
            .as_ref()
            .filter(|it| !it.bucket.is_empty())
    }

    pub(super) fn stored(message: &StoredMessage) -> Result<Self, Error> {
        Self::decode(&message.subject, &message.body, message.time)
    }

    pub(super) fn delivered(delivery: &Delivery) -> Result<Self, Error> {
        let time = delivery.metadata()?.time();
        Self::decode(&delivery.subject(), delivery.body(), time)
    }

    pub(super) fn encode(&self) -> String {
        let mut json = serde_json::json!(self);
        // Readers want the field, and take the time from the message.
        json["mtime"] = "0001-01-01T00:00:00Z".into();
        json.to_string()
    }

    pub(super) fn corrupt(&self, why: &str) -> Error {
        Error::Corrupt {
            name: self.meta.name.clone(),
            why: why.into(),
        }
    }

    /// Older clients wrote the algorithm in lower case, or left the padding out.
    pub(super) fn has_digest(&self, hash: Sha256) -> bool {
        fn parts(digest: &str) -> Option<(String, &str)> {
            let (algorithm, hash) = digest.split_once('=')?;
            Some((algorithm.to_ascii_uppercase(), hash.trim_end_matches('=')))
        }
        parts(&self.digest) == parts(&digest(hash))
    }

    fn decode(subject: &str, body: &[u8], time: Timestamp) -> Result<Self, Error> {
        let mut info: Self = serde_json::from_slice(body).map_err(|error| {
            let token = subject.rsplit('.').next().unwrap_or_default().as_bytes();
            let name = BASE64URL.decode(token).unwrap_or_else(|_| token.into());
            Error::Corrupt {
                name: String::from_utf8_lossy(&name).into(),
                why: format!("its metadata cannot be read: {error}"),
            }
        })?;
        info.modified = Some(time);
        Ok(info)
    }
}

pub(super) fn digest(hash: Sha256) -> String {
    format!("SHA-256={}", BASE64URL.encode(&hash.finalize()))
}
