//! What the handles of the key-value store and the object store share.

use std::pin::Pin;
use std::task::{Context, Poll};

use exuvia_nats_proto::store::{self, Error, Job, Watched};
use futures_core::Stream;

use super::Call;
use super::proto::Client as Machine;
use crate::{Handle, Items};

/// A call on a bucket that gives a `T` or an [`Error`].
pub type JobCall<'a, T> = Call<'a, Job<T>>;

/// A call that gives a handle or an [`Error`].
pub type Pending<'a, T> = Call<'a, crate::Boxed<'a, Machine, Result<T, Error>>>;

/// The changes to a bucket, as a [`Stream`] and as a blocking iterator. See [`store::Watch`].
#[derive(Debug)]
#[must_use = "dropping it stops watching"]
pub struct Watch<T>(Items<Machine, store::Watch<T>>);

impl<T> Watch<T> {
    pub(super) fn start(handle: &Handle<Machine>, job: Job<store::Watch<T>>) -> Pending<'_, Self>
    where
        T: 'static,
    {
        attach(handle, job, |handle, watch| Self(Items::new(handle, watch)))
    }

    /// The next item, or `None` at the end. Dropping the future loses nothing.
    #[expect(clippy::should_implement_trait, reason = "as on any async stream")]
    pub fn next(&mut self) -> impl Future<Output = Option<Result<Watched<T>, Error>>> + Unpin {
        self.0.next()
    }

    /// The items as an iterator that blocks this thread.
    pub fn blocking(&mut self) -> impl Iterator<Item = Result<Watched<T>, Error>> {
        self.0.blocking()
    }
}

impl<T> Stream for Watch<T> {
    type Item = Result<Watched<T>, Error>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.get_mut().0.poll_next(cx.waker())
    }
}

/// Runs `job`, and makes a handle of what it gives.
pub(super) fn attach<T: Send + 'static, H: 'static>(
    handle: &Handle<Machine>,
    job: Job<T>,
    wrap: fn(Handle<Machine>, T) -> H,
) -> Pending<'_, H> {
    let wrap = move |result: Result<T, Error>| result.map(|it| wrap(handle.clone(), it));
    handle.boxed(exuvia_link::Operation::map(job, wrap))
}

/// Declares the handle of a `proto::Bucket`, and the calls on `JetStream` that manage such buckets.
macro_rules! bucket {
    ($(#[$doc:meta])* $handle:ident: $create:ident, $get_or_create:ident, $open:ident,
     $update:ident, $delete:ident, $names:ident, $list:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug)]
        pub struct $handle {
            bucket: proto::Bucket,
            owner: std::sync::Arc<Owner>,
        }

        /// Closes the bucket after its last handle.
        #[derive(Debug)]
        struct Owner(crate::Handle<Machine>, proto::Bucket);

        impl Drop for Owner {
            fn drop(&mut self) {
                self.0.update(|client| self.1.close(client));
            }
        }

        impl $handle {
            /// The bucket's name.
            pub fn name(&self) -> &str {
                self.bucket.name()
            }

            /// The bucket's settings and state.
            pub fn status(&self) -> JobCall<'_, Status> {
                self.handle().call(self.bucket.status())
            }

            fn new(handle: crate::Handle<Machine>, bucket: proto::Bucket) -> Self {
                let owner = Owner(handle, bucket.clone()).into();
                Self { bucket, owner }
            }

            #[inline]
            fn handle(&self) -> &crate::Handle<Machine> {
                &self.owner.0
            }
        }

        impl crate::nats::jetstream::JetStream {
            /// Creates a bucket. It also succeeds if one with the same settings is there.
            pub fn $create(&self, config: &Config) -> Pending<'_, $handle> {
                attach(&self.handle, self.context().$create(config), $handle::new)
            }

            /// Opens a bucket whatever its settings, or else creates it.
            pub fn $get_or_create(&self, config: &Config) -> Pending<'_, $handle> {
                attach(&self.handle, self.context().$get_or_create(config), $handle::new)
            }

            /// Opens a bucket that exists.
            pub fn $open(&self, bucket: &str) -> Pending<'_, $handle> {
                attach(&self.handle, self.context().$open(bucket), $handle::new)
            }

            /// Replaces the settings of a bucket. To change some, start from its status.
            pub fn $update(&self, config: &Config) -> JobCall<'_, Status> {
                self.handle.call(self.context().$update(config))
            }

            /// Deletes a bucket with all that it holds.
            pub fn $delete(&self, bucket: &str) -> JobCall<'_, ()> {
                self.handle.call(self.context().$delete(bucket))
            }

            /// Names all buckets of this kind.
            pub fn $names(&self) -> JobCall<'_, Vec<String>> {
                self.handle.call(self.context().$names())
            }

            /// Describes all buckets of this kind.
            pub fn $list(&self) -> JobCall<'_, Vec<Status>> {
                self.handle.call(self.context().$list())
            }
        }
    };
}

/// Forwards each method to the `proto::Bucket` method of the same name.
macro_rules! forward {
    ($($name:ident($($argument:ident: $type:ty),*) -> $output:ty: $doc:literal;)*) => {$(
        #[doc = concat!($doc, " See [`proto::Bucket::", stringify!($name), "`].")]
        pub fn $name(&self, $($argument: $type),*) -> JobCall<'_, $output> {
            self.handle().call(self.bucket.$name($($argument),*))
        }
    )*};
}

pub(super) use {bucket, forward};
