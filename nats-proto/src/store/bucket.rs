//! Managing buckets of either kind.

use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;

use exuvia_link::Operation;

use super::{Error, Job};
use crate::Client;
use crate::jetstream::{
    self, Api, Context, Discard, ErrorCode, Publisher, PublisherOptions, StreamConfig, StreamInfo,
};

/// A bucket as the server has it. `C` is its kind of settings.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status<C> {
    /// Its settings, to change and pass to an update.
    pub config: C,
    /// Its stream, whose state has the number of messages and their size.
    pub stream: StreamInfo,
}

/// The settings of one kind of bucket, and how they make a stream.
pub(crate) trait Layout: Send + Sized + 'static {
    /// What the names of the streams start with.
    const PREFIX: &str;

    /// Sets what every stream of this kind has.
    fn lay_out(bucket: &str, stream: &mut StreamConfig);

    fn write(&self, stream: &mut StreamConfig) -> Result<(), Error>;

    fn read(bucket: &str, stream: &StreamConfig) -> Self;
}

/// The stream of a bucket.
#[derive(Clone, Debug)]
pub(crate) struct Place {
    pub(crate) context: Context,
    pub(crate) bucket: Arc<str>,
    pub(crate) stream: Arc<str>,
}

impl Place {
    pub(crate) fn new<C: Layout>(context: &Context, bucket: &str) -> Result<Self, Error> {
        check_bucket(bucket)?;
        Ok(Self {
            context: context.clone(),
            bucket: bucket.into(),
            stream: format!("{}{bucket}", C::PREFIX).into(),
        })
    }

    /// Runs a JetStream operation on the stream, and converts its result.
    pub(crate) fn ask<T, U: Send + 'static>(
        &self,
        operation: impl Operation<Client, Output = Result<T, jetstream::Error>> + Send + 'static,
        convert: impl FnOnce(T) -> U + Send + 'static,
    ) -> Job<U> {
        let bucket = Arc::clone(&self.bucket);
        Job::after(operation, move |result, _| {
            Job::ready(result.map(convert).map_err(|error| match error.code() {
                Some(ErrorCode::STREAM_NOT_FOUND) => Error::NoBucket((*bucket).into()),
                _ => error.into(),
            }))
        })
    }

    pub(crate) fn info(&self) -> Api<StreamInfo> {
        self.context.stream_info(&self.stream)
    }

    pub(crate) fn new_stream<C: Layout>(&self, config: &C) -> Result<StreamConfig, Error> {
        let mut stream = StreamConfig::new(&*self.stream);
        stream.discard = Discard::New;
        (stream.allow_rollup_hdrs, stream.allow_direct) = (true, true);
        C::lay_out(&self.bucket, &mut stream);
        config.write(&mut stream).map(|()| stream)
    }

    /// Makes a bucket of the stream that `call` describes, with a publisher for its writes.
    pub(crate) fn open<B: Send + 'static>(
        self,
        call: Api<StreamInfo>,
        make: fn(Self, &StreamConfig, Publisher) -> B,
    ) -> Job<B> {
        Job::after(self.ask(call, |it| it.config), move |config, client| {
            Job::ready(config.map(|config| {
                let options = PublisherOptions {
                    duplicate_window: config.duplicate_window.unwrap_or_default(),
                    ..PublisherOptions::with_ids()
                };
                let publisher = self.context.publisher(client, options);
                make(self, &config, publisher)
            }))
        })
    }

    pub(crate) fn status<C: Layout>(&self) -> Job<Status<C>> {
        self.ask(self.info(), status)
    }

    /// Changes some settings of the stream, and keeps the others.
    pub(crate) fn update<C: Layout>(
        self,
        change: impl FnOnce(&mut StreamConfig) -> Result<(), Error> + Send + 'static,
    ) -> Job<Status<C>> {
        self.ask(self.info(), |it| it.config).then(move |config| {
            Job::checked(|| {
                let mut config = config?;
                change(&mut config)?;
                Ok(self.ask(self.context.update_stream(&config), status))
            })
        })
    }

    pub(crate) fn list<C: Layout>(context: &Context) -> Job<Vec<Status<C>>> {
        let is_bucket = |it: &StreamInfo| it.config.name.starts_with(C::PREFIX);
        Job::after(context.streams(), move |streams, _| {
            let buckets = streams.map(|all| all.into_iter().filter(is_bucket).map(status));
            Job::ready(buckets.map(Iterator::collect).map_err(Error::from))
        })
    }

    pub(crate) fn names<C: Layout>(context: &Context) -> Job<Vec<String>> {
        let bucket = |name: &String| name.strip_prefix(C::PREFIX).map(String::from);
        Job::after(context.stream_names(), move |names, _| {
            let names = names.map(|all| all.iter().filter_map(bucket).collect());
            Job::ready(names.map_err(Error::from))
        })
    }
}

fn status<C: Layout>(stream: StreamInfo) -> Status<C> {
    let name = &stream.config.name;
    Status {
        config: C::read(name.strip_prefix(C::PREFIX).unwrap_or(name), &stream.config),
        stream,
    }
}

fn check_bucket(name: &str) -> Result<(), Error> {
    let allowed = |it: u8| it.is_ascii_alphanumeric() || b"_-".contains(&it);
    let rule = if name.is_empty() {
        "it is empty"
    } else if !name.bytes().all(allowed) {
        "it may have only ASCII letters, digits, `_` and `-`"
    } else if name.len() > 250 {
        "it is longer than 250 bytes"
    } else {
        return Ok(());
    };
    Err(Error::bad_name("bucket", name, rule))
}

/// Declares a `Config` with the settings that every bucket has, and `own` ones.
macro_rules! config {
    ($(#[$doc:meta])* own { $($own:tt)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Config {
            /// The name: ASCII letters, digits, `_` and `-`.
            pub bucket: alloc::string::String,
            /// A note for people.
            pub description: alloc::string::String,
            /// How long anything is kept after it was written. Default: for ever.
            pub max_age: Option<core::time::Duration>,
            /// The size past which writes are refused.
            pub max_bytes: Option<u64>,
            /// Where it is kept.
            pub storage: $crate::jetstream::Storage,
            /// How many servers keep it. Default: one.
            pub replicas: u32,
            /// Which servers may keep it.
            pub placement: Option<$crate::jetstream::Placement>,
            /// How its files are compressed. Since 2.10.
            pub compression: $crate::jetstream::Compression,
            /// Labels for applications. Since 2.10.
            pub metadata: alloc::collections::BTreeMap<alloc::string::String, alloc::string::String>,
            $($own)*
        }

        impl Config {
            /// A bucket on disk with no limits.
            pub fn new(bucket: impl Into<alloc::string::String>) -> Self {
                Self { bucket: bucket.into(), ..Self::default() }
            }

            fn write_shared(&self, stream: &mut $crate::jetstream::StreamConfig) {
                stream.description.clone_from(&self.description);
                (stream.max_age, stream.max_bytes) = (self.max_age, self.max_bytes);
                // A server refuses a window above the age, and picks a valid one if there is none.
                stream.duplicate_window.take_if(|it| self.max_age.is_some_and(|age| age < *it));
                (stream.storage, stream.num_replicas) = (self.storage.clone(), self.replicas);
                stream.placement.clone_from(&self.placement);
                stream.compression = self.compression.clone();
                stream.metadata.clone_from(&self.metadata);
            }

            fn read_shared(bucket: &str, stream: &$crate::jetstream::StreamConfig) -> Self {
                let mut config = Self::new(bucket);
                config.description.clone_from(&stream.description);
                (config.max_age, config.max_bytes) = (stream.max_age, stream.max_bytes);
                (config.storage, config.replicas) = (stream.storage.clone(), stream.num_replicas);
                config.placement.clone_from(&stream.placement);
                config.compression = stream.compression.clone();
                config.metadata.clone_from(&stream.metadata);
                config.metadata.retain(|name, _| !name.starts_with("_nats."));
                config
            }
        }
    };
}

/// Gives [`Context`] the calls that manage one kind of `Bucket`, which has a `Config`.
macro_rules! manage {
    ($kind:literal: $create:ident, $get_or_create:ident, $open:ident, $update:ident, $delete:ident,
     $names:ident, $list:ident) => {
        impl $crate::jetstream::Context {
            #[doc = concat!("Creates ", $kind, ". It also succeeds if one with the same settings is there.")]
            pub fn $create(&self, config: &Config) -> Job<Bucket> {
                Job::checked(|| {
                    let place = Place::new::<Config>(self, &config.bucket)?;
                    let create = self.create_stream(&place.new_stream(config)?);
                    Ok(place.open(create, Bucket::new))
                })
            }

            #[doc = concat!("Opens ", $kind, " whatever its settings, or else creates it.")]
            pub fn $get_or_create(&self, config: &Config) -> Job<Bucket> {
                let create = self.$create(config);
                self.$open(&config.bucket).then(|opened| match opened {
                    Err(Error::NoBucket(_)) => create,
                    opened => Job::ready(opened),
                })
            }

            #[doc = concat!("Opens ", $kind, " that exists.")]
            pub fn $open(&self, bucket: &str) -> Job<Bucket> {
                Job::checked(|| {
                    let place = Place::new::<Config>(self, bucket)?;
                    let info = place.info();
                    Ok(place.open(info, Bucket::new))
                })
            }

            #[doc = concat!("Replaces the settings of ", $kind, ". To change some, start from its status.")]
            pub fn $update(&self, config: &Config) -> Job<Status> {
                let config = config.clone();
                Job::checked(|| {
                    let place = Place::new::<Config>(self, &config.bucket)?;
                    Ok(place.update(move |stream| config.write(stream)))
                })
            }

            #[doc = concat!("Deletes ", $kind, " with all that it holds.")]
            pub fn $delete(&self, bucket: &str) -> Job<()> {
                Job::checked(|| {
                    let place = Place::new::<Config>(self, bucket)?;
                    Ok(place.ask(self.delete_stream(&place.stream), drop))
                })
            }

            #[doc = concat!("The name of everything that is ", $kind, ".")]
            pub fn $names(&self) -> Job<alloc::vec::Vec<alloc::string::String>> {
                Place::names::<Config>(self)
            }

            #[doc = concat!("The status of everything that is ", $kind, ".")]
            pub fn $list(&self) -> Job<alloc::vec::Vec<Status>> {
                Place::list(self)
            }
        }
    };
}

pub(crate) use {config, manage};
