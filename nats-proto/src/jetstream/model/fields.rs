//! How the API writes limits, durations and choices.

use alloc::string::String;
use core::time::Duration;

use serde::{Deserialize, Deserializer, Serializer};

/// The fields of a config that have no name here. They are written back as they were read.
pub type Extra = serde_json::Map<String, serde_json::Value>;

/// Unset fields are left out, since newer servers refuse some and older ones ignore others.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// An empty list or map may come as `null`.
pub(crate) fn nullable<'de, T, D>(from: D) -> Result<T, D::Error>
where
    T: Deserialize<'de> + Default,
    D: Deserializer<'de>,
{
    Option::deserialize(from).map(Option::unwrap_or_default)
}

/// Both 0 and -1 stand for no limit.
pub(super) fn limit<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u64>, D::Error> {
    let number: i64 = nullable(from)?;
    Ok(u64::try_from(number).ok().filter(|number| *number > 0))
}

/// As many nanoseconds as a server can count.
pub(crate) fn nanos(span: Duration) -> i64 {
    i64::try_from(span.as_nanos()).unwrap_or(i64::MAX)
}

/// A duration in nanoseconds, where 0 stands for none.
pub(super) mod span {
    use super::{Deserializer, Duration, Serializer};

    pub(crate) fn serialize<S: Serializer>(
        span: &Option<Duration>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        to.serialize_i64(span.map_or(0, super::nanos))
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Option<Duration>, D::Error> {
        Ok(super::limit(from)?.map(Duration::from_nanos))
    }
}

/// A list of durations in nanoseconds.
pub(super) mod spans {
    use alloc::vec::Vec;

    use super::{Deserializer, Duration, Serializer};

    pub(crate) fn serialize<S: Serializer>(spans: &[Duration], to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(spans.iter().copied().map(super::nanos))
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Vec<Duration>, D::Error> {
        let numbers: Vec<u64> = super::nullable(from)?;
        Ok(numbers.into_iter().map(Duration::from_nanos).collect())
    }
}

/// Declares a setting with named values, of which the first is the default.
macro_rules! choice {
    ($(#[$doc:meta])* $name:ident { $($(#[$value_doc:meta])* $value:ident = $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
        #[non_exhaustive]
        pub enum $name {
            #[default]
            $($(#[$value_doc])* #[serde(rename = $text)] $value,)*
            /// A value that has no name here.
            #[serde(untagged)]
            Other(alloc::string::String),
        }
    };
}

/// Declares a config, which leaves out what is unset and keeps the fields that it does not know.
macro_rules! config {
    ($(#[$doc:meta])* $name:ident { $($(#[$attribute:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
        #[serde(default)]
        #[non_exhaustive]
        pub struct $name {
            $($(#[$attribute])* #[serde(skip_serializing_if = "super::is_default")] pub $field: $type,)*
            /// Every other field, by its name in the API.
            #[serde(flatten)]
            pub extra: super::Extra,
        }
    };
}

pub(super) use {choice, config};
