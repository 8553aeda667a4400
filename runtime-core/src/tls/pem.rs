//! Certificates and keys in PEM.

use std::path::PathBuf;
use std::sync::Arc;
use std::{fmt, fs};

use rustls::pki_types::pem::{Error, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

/// Certificates, a private key or both, in PEM. Neither `Debug` nor `Display` shows the contents.
///
/// Line ends of any kind, a byte order mark, indentation and text around the blocks make no
/// difference. A key may be PKCS #8, PKCS #1 or SEC 1, and must not be encrypted.
#[derive(Clone)]
pub struct Pem(Source);

#[derive(Clone)]
enum Source {
    File(PathBuf),
    Memory(Arc<[u8]>),
}

impl Pem {
    /// A file, which is read at each connect.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self(Source::File(path.into()))
    }

    /// The text itself.
    pub fn text(text: impl AsRef<[u8]>) -> Self {
        Self(Source::Memory(text.as_ref().into()))
    }

    pub(super) fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, String> {
        let text = self.read()?;
        let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
        match all {
            Ok(all) if all.is_empty() => Err(format!("there is no PEM certificate in {self}")),
            Ok(all) => Ok(all),
            Err(_) => Err(self.damaged()),
        }
    }

    pub(super) fn private_key(&self) -> Result<PrivateKeyDer<'static>, String> {
        let text = self.read()?;
        PrivateKeyDer::from_pem_slice(text.as_bytes()).map_err(|error| match error {
            _ if text.contains("ENCRYPTED") => {
                format!("the private key in {self} is encrypted; remove its passphrase")
            }
            Error::NoItemsFound => format!("there is no PEM private key in {self}"),
            _ => self.damaged(),
        })
    }

    /// The text, with its lines trimmed as the parser needs them.
    fn read(&self) -> Result<String, String> {
        let bytes = match &self.0 {
            Source::File(path) => {
                fs::read(path).map_err(|error| format!("cannot read {self}: {error}"))?
            }
            Source::Memory(bytes) => bytes.to_vec(),
        };
        let text = String::from_utf8_lossy(&bytes);
        let lines = text.split(['\r', '\n', '\u{feff}']).map(str::trim);
        Ok(lines.flat_map(|line| [line, "\n"]).collect())
    }

    /// The parser's own message is left out, because it can quote a line of a key.
    fn damaged(&self) -> String {
        format!("a PEM block in {self} is damaged or cut short")
    }
}

impl fmt::Display for Pem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Source::File(path) if path.to_string_lossy().contains("-----BEGIN") => {
                f.write_str("PEM text that was given as a path")
            }
            Source::File(path) => write!(f, "{path:?}"),
            Source::Memory(_) => f.write_str("the text given"),
        }
    }
}

impl fmt::Debug for Pem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pem({self})")
    }
}
