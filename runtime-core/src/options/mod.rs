//! Everything that `connect` takes.

#[cfg(feature = "nats")]
mod nats;

#[cfg(feature = "amqp")]
mod amqp;

use std::fmt::{self, Display};
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use exuvia_link::Lifecycle;

use crate::{Task, Tls};

/// A protocol's settings, together with those that need files, TLS or a future.
///
/// It converts from a list of URLs and from the protocol's `Config`. A malformed URL is reported by
/// `connect`. `Debug` shows no secret.
#[must_use]
pub struct Options<C: Lifecycle> {
    config: Result<C::Config, C::Error>,
    access: Access<C::Credentials>,
}

/// The part of [`Options`] that an [`Engine`](crate::Engine) needs. `T` is the credentials' type.
pub struct Access<T> {
    pub(crate) tls: Option<Tls>,
    pub(crate) provider: Option<Provider<T>>,
    pub(crate) resolver: Option<Arc<Resolver>>,
}

type Resolver = dyn Fn(String, u16) -> Task<io::Result<Vec<SocketAddr>>> + Send + Sync;
type Answer<T> = Arc<dyn Fn(Vec<u8>) -> T + Send + Sync>;

pub(crate) enum Provider<T> {
    Async(Answer<Task<Result<T, String>>>),
    Blocking(Answer<Result<T, String>>),
}

impl<C: Lifecycle> Options<C> {
    /// Starts from a list of URLs or from a `Config`.
    pub fn new(servers: impl Into<Self>) -> Self {
        servers.into()
    }

    /// Starts from a `Config`, in code that is generic over the protocol.
    pub fn from_config(config: C::Config) -> Self {
        Self {
            config: Ok(config),
            access: Access::default(),
        }
    }

    /// Sets how TLS is done, and requires it: a connection that would stay unencrypted fails
    /// before the client has written anything.
    #[cfg(feature = "tls")]
    pub fn tls(mut self, tls: Tls) -> Self {
        self.access.tls = Some(tls);
        self
    }

    /// Asks `provider` for credentials at each attempt to connect.
    ///
    /// Its argument is what the server wants signed: the NATS nonce, or nothing. The driver polls
    /// the future beside its other work, and drops it if the attempt ends first. An error fails
    /// that attempt, and its text appears in events, so keep secrets out of it.
    pub fn credentials<F, E>(self, provider: impl Fn(Vec<u8>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<C::Credentials, E>> + Send + 'static,
        E: Display,
    {
        self.provider(Provider::Async(Arc::new(move |challenge| {
            let answer = provider(challenge);
            Box::pin(async move { answer.await.map_err(|error| error.to_string()) })
        })))
    }

    /// Like [`credentials`](Self::credentials), for a `provider` that may block. It runs on
    /// another thread than the driver's.
    pub fn blocking_credentials<E: Display>(
        self,
        provider: impl Fn(Vec<u8>) -> Result<C::Credentials, E> + Send + Sync + 'static,
    ) -> Self {
        self.provider(Provider::Blocking(Arc::new(move |challenge| {
            provider(challenge).map_err(|error| error.to_string())
        })))
    }

    /// Looks up host names with `resolver`, which is given the name and the port. By default the
    /// system's resolver runs on another thread. An IP address needs neither.
    pub fn resolver<F>(
        mut self,
        resolver: impl Fn(String, u16) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = io::Result<Vec<SocketAddr>>> + Send + 'static,
    {
        self.access.resolver = Some(Arc::new(move |host, port| Box::pin(resolver(host, port))));
        self
    }

    /// What the client needs and what its engine needs, or the fault in the URLs.
    #[expect(clippy::type_complexity, reason = "a name would only hide the pair")]
    pub fn split(self) -> Result<(C::Config, Access<C::Credentials>), C::Error> {
        Ok((self.config?, self.access))
    }

    fn provider(mut self, provider: Provider<C::Credentials>) -> Self {
        if let Ok(config) = &mut self.config {
            C::ask_for_credentials(config);
        }
        self.access.provider = Some(provider);
        self
    }
}

impl<C: Lifecycle> From<&str> for Options<C> {
    fn from(urls: &str) -> Self {
        Self {
            config: urls.parse::<C::Config>().map_err(Into::into),
            access: Access::default(),
        }
    }
}

impl<C: Lifecycle> From<&String> for Options<C> {
    fn from(urls: &String) -> Self {
        urls.as_str().into()
    }
}

impl<C: Lifecycle> From<String> for Options<C> {
    fn from(urls: String) -> Self {
        urls.as_str().into()
    }
}

impl<C: Lifecycle> Clone for Options<C> {
    fn clone(&self) -> Self {
        Self {
            config: self.config.clone(),
            access: self.access.clone(),
        }
    }
}

impl<C: Lifecycle<Config: fmt::Debug>> fmt::Debug for Options<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options")
            .field("config", &self.config)
            .field("access", &self.access)
            .finish()
    }
}

impl<T> Default for Access<T> {
    fn default() -> Self {
        Self {
            tls: None,
            provider: None,
            resolver: None,
        }
    }
}

impl<T> Clone for Access<T> {
    fn clone(&self) -> Self {
        Self {
            tls: self.tls.clone(),
            provider: self.provider.as_ref().map(|provider| match provider {
                Provider::Async(answer) => Provider::Async(Arc::clone(answer)),
                Provider::Blocking(answer) => Provider::Blocking(Arc::clone(answer)),
            }),
            resolver: self.resolver.clone(),
        }
    }
}

impl<T> fmt::Debug for Access<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Access")
            .field("tls", &self.tls)
            .field("own_credentials", &self.provider.is_some())
            .field("own_resolver", &self.resolver.is_some())
            .finish()
    }
}
