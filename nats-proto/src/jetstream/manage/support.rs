//! Making sure that a server knows what it is asked for. Older ones ignore what they do not.

use alloc::format;
use alloc::string::String;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Api, Context, decode};
use crate::jetstream::{Error, Unsupported};
use crate::{Received, ServerInfo};

/// The settings of streams and consumers that came after 2.9.
const NEWER_SETTINGS: [(&str, (u32, u32)); 13] = [
    ("metadata", (2, 10)),
    ("compression", (2, 10)),
    ("first_seq", (2, 10)),
    ("subject_transform", (2, 10)),
    ("consumer_limits", (2, 10)),
    ("filter_subjects", (2, 10)),
    ("allow_msg_ttl", (2, 11)),
    ("subject_delete_marker_ttl", (2, 11)),
    ("pause_until", (2, 11)),
    ("priority_groups", (2, 11)),
    ("priority_policy", (2, 11)),
    ("priority_timeout", (2, 11)),
    ("allow_atomic", (2, 12)),
];

/// The version that a server announces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Version(pub(crate) u32, pub(crate) u32, pub(crate) u32);

impl Version {
    pub(crate) fn of(info: Option<&ServerInfo>) -> Option<Self> {
        let mut numbers = info?.version.split(['.', '-']).map(str::parse);
        let mut next = || numbers.next()?.ok();
        Some(Self(next()?, next()?, next()?))
    }

    /// Fails if `version` is known to be older than `since`.
    pub(crate) fn require(
        version: Option<Self>,
        feature: &'static str,
        since: (u32, u32),
    ) -> Result<(), Unsupported> {
        match version {
            Some(Self(major, minor, _)) if (major, minor) < since => {
                Err(Unsupported { feature, since })
            }
            _ => Ok(()),
        }
    }
}

impl Context {
    /// The version of the server that runs the API. With a domain, that may be any other.
    pub(super) fn version(&self) -> Api<Option<Version>> {
        if self.is_local() {
            Api::server_version()
        } else {
            Api::ready(Ok(None))
        }
    }

    /// Sends `body`, which holds `config`, unless the server is known to be too old for that.
    pub(super) fn configure<T>(&self, path: String, body: Value, config: Value) -> Api<T>
    where
        T: DeserializeOwned + 'static,
    {
        let request = self.request(Ok(path), body);
        self.version().and_then(move |version| {
            Api::checked(|| {
                for (setting, since) in NEWER_SETTINGS {
                    if is_set(&config[setting]) {
                        Version::require(version, setting, since)?;
                    }
                }
                Ok(request.try_map(move |reply| check_echo(&config, &reply)))
            })
        })
    }
}

/// Reads an answer, whose config must have every setting of `asked`.
pub(crate) fn check_echo<T: DeserializeOwned>(asked: &Value, reply: &Received) -> Result<T, Error> {
    let answer: Value = decode(reply)?;
    match missing(asked, &answer["config"]) {
        Some(path) => Err(Error::Ignored {
            setting: path.trim_end_matches('.').into(),
        }),
        None => serde_json::from_value(answer).map_err(Error::malformed),
    }
}

/// The path of a setting that `echoed` lacks. Values are not compared, as servers adjust some.
fn missing(asked: &Value, echoed: &Value) -> Option<String> {
    match asked {
        Value::Object(fields) => fields.iter().find_map(|(name, value)| {
            let own = !name.starts_with("_nats.");
            let rest = missing(value, &echoed[name]).filter(|_| own)?;
            Some(format!("{name}.{rest}"))
        }),
        Value::Array(items) => {
            (items.iter().enumerate()).find_map(|(at, it)| missing(it, &echoed[at]))
        }
        _ => (is_set(asked) && echoed.is_null()).then(String::new),
    }
}

/// Servers leave empty values out of their answers.
fn is_set(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(on) => *on,
        Value::Number(number) => number.as_u64() != Some(0),
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => items.iter().any(is_set),
        Value::Object(fields) => fields.values().any(is_set),
    }
}
