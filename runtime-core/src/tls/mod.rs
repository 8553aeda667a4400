//! TLS settings, and making a session from them.

mod explain;
mod pem;
mod session;

use std::fmt;
use std::sync::Arc;

use exuvia_link::{Cause, Endpoint, TlsFiles};
pub use pem::Pem;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, RootCertStore};
pub use session::TlsSession;

/// Whom to trust, and which certificate to show. The server is always verified.
///
/// By default the system's authorities are trusted, or those of `SSL_CERT_FILE` and `SSL_CERT_DIR`
/// where either is set. Files are read at each connect, so replacing them needs no restart. A file
/// that a URL names takes the place of the one given here, for that server.
///
/// ```
/// use exuvia_runtime::{Pem, Tls};
///
/// let tls = Tls::default()
///     .ca(Pem::file("ca.pem"))
///     .identity(Pem::file("client.pem"), Pem::file("client.key"));
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Tls {
    ca: Option<Pem>,
    certificate: Option<Pem>,
    key: Option<Pem>,
    server_name: Option<String>,
    config: Option<Arc<ClientConfig>>,
}

impl Tls {
    /// Trusts the authorities in `ca`, instead of the system's.
    pub fn ca(mut self, ca: Pem) -> Self {
        self.ca = Some(ca);
        self
    }

    /// Shows a client certificate. It comes first in `chain`, and one file may hold both arguments.
    pub fn identity(mut self, chain: Pem, key: Pem) -> Self {
        (self.certificate, self.key) = (Some(chain), Some(key));
        self
    }

    /// Expects `name` in every server's certificate, instead of its host name.
    pub fn server_name(mut self, name: impl Into<String>) -> Self {
        self.server_name = Some(name.into());
        self
    }

    /// Leaves trust and identity to `config`. Giving a CA or a certificate too is an error.
    pub fn config(mut self, config: impl Into<Arc<ClientConfig>>) -> Self {
        self.config = Some(config.into());
        self
    }

    /// Prepares a handshake with `endpoint`. This reads the files, so it may block.
    pub fn session(&self, endpoint: &Endpoint) -> Result<TlsSession, Cause> {
        let name = self.server_name.as_ref().or(endpoint.server_name.as_ref());
        let name = name.unwrap_or(&endpoint.host);
        let name = ServerName::try_from(name.clone())
            .map_err(|_| Cause::Tls(format!("{name:?} is not a valid server name")))?;
        let config = self.load(&endpoint.tls_files).map_err(Cause::Tls)?;
        let has_identity = config.client_auth_cert_resolver.has_certs();
        let connection =
            ClientConnection::new(config, name).map_err(|error| Cause::Tls(error.to_string()))?;
        Ok(TlsSession::new(
            connection,
            explain::Client { has_identity },
        ))
    }

    fn load(&self, files: &TlsFiles) -> Result<Arc<ClientConfig>, String> {
        let pick = |path: &Option<String>, own: &Option<Pem>| {
            path.as_ref().map(Pem::file).or_else(|| own.clone())
        };
        let ca = pick(&files.ca, &self.ca);
        // A certificate from the URL never goes with the key of another.
        let (chain, key) = match &files.certificate {
            Some(path) => (Some(Pem::file(path)), pick(&files.key, &None)),
            None => (self.certificate.clone(), pick(&files.key, &self.key)),
        };
        if let Some(config) = &self.config {
            return match ca.or(chain).or(key) {
                Some(pem) => Err(format!("{pem} cannot be combined with a ClientConfig")),
                None => Ok(Arc::clone(config)),
            };
        }
        #[allow(
            deprecated,
            reason = "ring has no post-quantum key exchange; `Tls::config` takes any provider"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?
            .with_root_certificates(ca.as_ref().map_or_else(system_roots, own_roots)?);
        let mut config = match (&chain, &key) {
            (None, None) => builder.with_no_client_auth(),
            (None, Some(key)) => return Err(format!("the key in {key} has no certificate")),
            (Some(chain), key) => {
                let key = key.as_ref().unwrap_or(chain);
                builder
                    .with_client_auth_cert(chain.certificates()?, key.private_key()?)
                    .map_err(|error| explain::identity(chain, key, &error))?
            }
        };
        // The configuration serves one socket, so there would be nothing to resume.
        config.resumption = rustls::client::Resumption::disabled();
        Ok(Arc::new(config))
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls")
            .field("ca", &self.ca)
            .field("certificate", &self.certificate)
            .field("key", &self.key)
            .field("server_name", &self.server_name)
            .field("own_config", &self.config.is_some())
            .finish()
    }
}

fn own_roots(ca: &Pem) -> Result<RootCertStore, String> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(ca.certificates()?);
    if roots.is_empty() {
        return Err(format!("no certificate in {ca} can serve as a CA"));
    }
    Ok(roots)
}

fn system_roots() -> Result<RootCertStore, String> {
    let found = rustls_native_certs::load_native_certs();
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(found.certs);
    if roots.is_empty() {
        let reason = found.errors.first().map(|error| format!(" ({error})"));
        return Err(format!(
            "the system has no trusted CA{}; install some, set SSL_CERT_FILE or name a CA file",
            reason.unwrap_or_default()
        ));
    }
    Ok(roots)
}
