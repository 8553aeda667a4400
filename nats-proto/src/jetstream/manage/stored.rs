//! Reading single messages of a stream.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::str::FromStr;

use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Value, json};

use super::context::stream_path;
use super::{Api, Context};
use crate::Received;
use crate::codec::{HeaderError, HeadersRef, check_publish_subject};
use crate::jetstream::{Error, ErrorCode, Timestamp};

/// Which message to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Lookup<'a> {
    /// The one with this sequence.
    Sequence(u64),
    /// The last one on a subject.
    Last(&'a str),
    /// The first one on a subject, at or after a sequence.
    Next(&'a str, u64),
}

impl Lookup<'_> {
    fn body(self) -> Value {
        match self {
            Self::Sequence(sequence) => json!({ "seq": sequence }),
            Self::Last(subject) => json!({ "last_by_subj": subject }),
            Self::Next(subject, from) => json!({ "seq": from, "next_by_subj": subject }),
        }
    }
}

/// A message as a stream keeps it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoredMessage {
    /// The subject that it was published to.
    pub subject: String,
    /// Its sequence in the stream.
    pub sequence: u64,
    /// When it was stored.
    pub time: Timestamp,
    /// The body.
    pub body: Bytes,
    header_block: Vec<u8>,
}

impl StoredMessage {
    /// The headers. After a direct get they end with those that the server adds.
    pub fn headers(&self) -> Result<HeadersRef<'_>, HeaderError> {
        match &self.header_block[..] {
            [] => Ok(HeadersRef::default()),
            block => HeadersRef::parse(block),
        }
    }
}

impl Context {
    /// Reads a message from the stream's leader. It gives `None` if there is no such message.
    pub fn get_message(&self, stream: &str, lookup: Lookup<'_>) -> Api<Option<StoredMessage>> {
        let call = self.call(stream_path("STREAM.MSG.GET", stream), lookup.body());
        let found = call.try_map(|answer: Answer| answer.message.decode().map(Some));
        found.or_else_on(ErrorCode::MESSAGE_NOT_FOUND, Api::ready(Ok(None)))
    }

    /// Like [`get_message`](Self::get_message) and faster, for a stream with `allow_direct`. Any
    /// replica may answer, so the latest writes can be missing.
    pub fn direct_get(&self, stream: &str, lookup: Lookup<'_>) -> Api<Option<StoredMessage>> {
        let path = stream_path("DIRECT.GET", stream);
        let request = match lookup {
            // Permissions can name the subject in this form.
            Lookup::Last(subject) if check_publish_subject(subject.as_bytes()).is_ok() => {
                self.request(path.map(|path| format!("{path}.{subject}")), Value::Null)
            }
            _ => self.request(path, lookup.body()),
        };
        let (context, stream) = (self.clone(), String::from(stream));
        request.then(move |reply| match reply {
            Err(Error::Unavailable) => context.stream_info(&stream).try_map(|info| {
                Err(match info.config.allow_direct {
                    true => Error::Unavailable,
                    false => Error::BadSettings("the stream does not allow direct gets"),
                })
            }),
            reply => Api::ready(reply.and_then(|reply| from_direct(&reply))),
        })
    }
}

#[derive(Deserialize)]
struct Answer {
    message: Encoded,
}

#[derive(Deserialize)]
struct Encoded {
    subject: String,
    seq: u64,
    time: Timestamp,
    #[serde(default)]
    hdrs: String,
    #[serde(default)]
    data: String,
}

impl Encoded {
    fn decode(self) -> Result<StoredMessage, Error> {
        let bytes = |text: &str| {
            data_encoding::BASE64
                .decode(text.as_bytes())
                .map_err(Error::malformed)
        };
        Ok(StoredMessage {
            subject: self.subject,
            sequence: self.seq,
            time: self.time,
            body: bytes(&self.data)?.into(),
            header_block: bytes(&self.hdrs)?,
        })
    }
}

fn from_direct(reply: &Received) -> Result<Option<StoredMessage>, Error> {
    let headers = reply.headers().map_err(Error::malformed)?;
    // A stored message can have a status too, but only an answer without one has no sequence.
    if let (Some(status), None) = (headers.status(), headers.last("Nats-Sequence")) {
        return match status.code {
            404 => Ok(None),
            _ => Err(Error::status(status)),
        };
    }
    Ok(Some(StoredMessage {
        subject: appended(headers, "Nats-Subject")?,
        sequence: appended(headers, "Nats-Sequence")?,
        time: appended(headers, "Nats-Time-Stamp")?,
        body: reply.body_bytes(),
        header_block: reply.header_block().into(),
    }))
}

fn appended<T: FromStr>(headers: HeadersRef<'_>, name: &str) -> Result<T, Error> {
    let value = headers.last(name).map(String::from_utf8_lossy);
    let value = value.and_then(|text| text.parse().ok());
    value.ok_or_else(|| Error::Malformed(format!("the header {name} is missing or not valid")))
}
