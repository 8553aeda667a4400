//! Describing a service. Nothing is checked until it starts.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use super::{EndpointInfo, Identity, Info, Metadata, ServiceError, check_name};
use crate::codec::{check_queue_group, check_subscribe_subject};

/// The queue group that other clients use too, so that instances share requests across languages.
const DEFAULT_QUEUE: &str = "q";

/// A service and its endpoints.
#[derive(Clone, Debug)]
#[must_use]
pub struct Config {
    name: String,
    version: String,
    description: String,
    metadata: Metadata,
    queue: String,
    endpoints: Vec<Endpoint>,
}

impl Config {
    /// `name` is made of `A-Z`, `a-z`, `0-9`, `_` and `-`, and `version` is a semantic version.
    pub fn new(name: impl Into<String>, version: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            version: version.into(),
            description: String::new(),
            metadata: Metadata::new(),
            queue: DEFAULT_QUEUE.into(),
            endpoints: Vec::new(),
        }
    }

    /// Sets the text that `INFO` shows.
    pub fn description(mut self, text: impl Into<String>) -> Self {
        self.description = text.into();
        self
    }

    /// Adds a pair that every discovery reply shows.
    pub fn metadata(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.metadata.insert(key.into(), value.into());
        self
    }

    /// Sets the queue group of the endpoints that have none of their own. Default: `q`.
    pub fn queue(mut self, group: impl Into<String>) -> Self {
        self.queue = group.into();
        self
    }

    /// Adds an [`Endpoint`], or one with just a name.
    pub fn endpoint(mut self, endpoint: impl Into<Endpoint>) -> Self {
        self.endpoints.push(endpoint.into());
        self
    }

    /// Checks everything, and describes the instance `id`.
    pub(super) fn into_info(self, id: String) -> Result<Info, ServiceError> {
        check_name("service name", &self.name)?;
        if let Err(problem) = semver::Version::parse(&self.version) {
            let (version, problem) = (self.version, problem.to_string());
            return Err(ServiceError::Version { version, problem });
        }
        let endpoints = self.endpoints.into_iter();
        Ok(Info {
            endpoints: (endpoints.map(|it| it.into_info(&self.queue))).collect::<Result<_, _>>()?,
            description: self.description,
            identity: Identity {
                name: self.name,
                id,
                version: self.version,
                metadata: self.metadata,
            },
        })
    }
}

/// One thing that a service does. A name converts with `into()`.
#[derive(Clone, Debug)]
#[must_use]
pub struct Endpoint {
    name: String,
    prefix: String,
    subject: Option<String>,
    queue: Queue,
    metadata: Metadata,
}

#[derive(Clone, Debug)]
enum Queue {
    Inherited,
    Named(String),
    None,
}

impl Endpoint {
    /// An endpoint whose subject is its name, which follows the rule for a service's.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            prefix: String::new(),
            subject: None,
            queue: Queue::Inherited,
            metadata: Metadata::new(),
        }
    }

    /// Listens on `subject` instead, under any groups. It may have wildcards.
    pub fn subject(mut self, subject: impl Into<String>) -> Self {
        self.subject = Some(subject.into());
        self
    }

    /// Replaces the queue group of its group or service.
    pub fn queue(mut self, group: impl Into<String>) -> Self {
        self.queue = Queue::Named(group.into());
        self
    }

    /// Joins no queue group, so that every instance gets every request.
    pub fn no_queue(mut self) -> Self {
        self.queue = Queue::None;
        self
    }

    /// Adds a pair that `INFO` shows.
    pub fn metadata(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.metadata.insert(key.into(), value.into());
        self
    }

    fn into_info(self, inherited: &str) -> Result<EndpointInfo, ServiceError> {
        check_name("endpoint name", &self.name)?;
        let subject = self.prefix + self.subject.as_ref().unwrap_or(&self.name);
        let queue = match self.queue {
            Queue::Inherited => Some(inherited.into()),
            Queue::Named(group) => Some(group),
            Queue::None => None,
        };
        let checked = check_subscribe_subject(subject.as_bytes())
            .and_then(|()| (queue.iter()).try_for_each(|it| check_queue_group(it.as_bytes())));
        match checked {
            Err(problem) => Err(ServiceError::Endpoint { subject, problem }),
            Ok(()) => Ok(EndpointInfo {
                name: self.name,
                subject,
                queue_group: queue.unwrap_or_default(),
                metadata: self.metadata,
            }),
        }
    }
}

impl<T: Into<String>> From<T> for Endpoint {
    fn from(name: T) -> Self {
        Self::new(name)
    }
}

/// A subject prefix, and perhaps a queue group, that several endpoints share.
#[derive(Clone, Debug)]
#[must_use]
pub struct Group {
    prefix: String,
    queue: Queue,
}

impl Group {
    /// Puts `prefix` and a dot in front of its endpoints' subjects.
    pub fn new(prefix: impl Into<String>) -> Self {
        Self {
            prefix: prefix.into() + ".",
            queue: Queue::Inherited,
        }
    }

    /// Sets the queue group of its endpoints that have none of their own.
    pub fn queue(mut self, group: impl Into<String>) -> Self {
        self.queue = Queue::Named(group.into());
        self
    }

    /// A group inside this one.
    pub fn group(&self, prefix: &str) -> Self {
        Self {
            prefix: format!("{}{prefix}.", self.prefix),
            queue: self.queue.clone(),
        }
    }

    /// `endpoint` inside this group, to pass to [`Config::endpoint`].
    pub fn endpoint(&self, endpoint: impl Into<Endpoint>) -> Endpoint {
        let mut endpoint = endpoint.into();
        endpoint.prefix.insert_str(0, &self.prefix);
        if let Queue::Inherited = endpoint.queue {
            endpoint.queue = self.queue.clone();
        }
        endpoint
    }
}
