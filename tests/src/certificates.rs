//! Certificates and keys, made when a test first asks for them.

use std::path::PathBuf;
use std::sync::LazyLock;

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, date_time_ymd,
};

use crate::Scratch;

/// PEM files for TLS tests. [`ca`](Self::ca) signed every identity whose description names no other.
#[derive(Debug)]
pub struct Certificates {
    /// The authority that the brokers trust, and that a client should.
    pub ca: PathBuf,
    /// An unrelated authority.
    pub other_ca: PathBuf,
    /// A server called `localhost` and `127.0.0.1`.
    pub server: Identity,
    /// A server called `localhost`, with no address.
    pub name_only: Identity,
    /// A server called `elsewhere.invalid`.
    pub wrong_name: Identity,
    /// Like `server`, but it has run out.
    pub expired: Identity,
    /// Like `server`, but signed by `other_ca`.
    pub other_server: Identity,
    /// A client whose common name is `guest`.
    pub client: Identity,
    /// Like `client`, but signed by `other_ca`.
    pub other_client: Identity,
    _folder: Scratch,
}

/// A certificate and its private key.
#[derive(Clone, Debug)]
pub struct Identity {
    /// The certificate's PEM file.
    pub certificate: PathBuf,
    /// The key's PEM file, in PKCS #8.
    pub key: PathBuf,
}

/// This process's certificates.
#[must_use]
pub fn certificates() -> &'static Certificates {
    static CERTIFICATES: LazyLock<Certificates> = LazyLock::new(generate);
    &CERTIFICATES
}

fn generate() -> Certificates {
    const LOOPBACK: &[&str] = &["localhost", "127.0.0.1"];
    let folder = Scratch::create();
    let ours = Authority::create(&folder, "ca");
    let other = Authority::create(&folder, "other-ca");
    let mut expired = server(LOOPBACK);
    expired.not_after = date_time_ymd(2021, 1, 1);
    Certificates {
        server: ours.issue("server", &server(LOOPBACK)),
        name_only: ours.issue("name-only", &server(&["localhost"])),
        wrong_name: ours.issue("wrong-name", &server(&["elsewhere.invalid"])),
        expired: ours.issue("expired", &expired),
        other_server: other.issue("other-server", &server(LOOPBACK)),
        client: ours.issue("client", &client()),
        other_client: other.issue("other-client", &client()),
        ca: ours.certificate,
        other_ca: other.certificate,
        _folder: folder,
    }
}

struct Authority<'a> {
    folder: &'a Scratch,
    certificate: PathBuf,
    issuer: Issuer<'static, KeyPair>,
}

impl<'a> Authority<'a> {
    fn create(folder: &'a Scratch, name: &str) -> Self {
        let mut params = subject(name, &[]);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let key = KeyPair::generate().expect("generate a key");
        let pem = params.self_signed(&key).expect("sign a certificate").pem();
        Self {
            folder,
            certificate: folder.write(&format!("{name}.pem"), pem),
            issuer: Issuer::new(params, key),
        }
    }

    fn issue(&self, name: &str, params: &CertificateParams) -> Identity {
        let key = KeyPair::generate().expect("generate a key");
        let pem = params
            .signed_by(&key, &self.issuer)
            .expect("sign a certificate")
            .pem();
        Identity {
            certificate: self.folder.write(&format!("{name}.pem"), pem),
            key: self
                .folder
                .write(&format!("{name}.key"), key.serialize_pem()),
        }
    }
}

fn server(names: &[&str]) -> CertificateParams {
    let mut params = subject(names[0], names);
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    params
}

fn client() -> CertificateParams {
    let mut params = subject("guest", &[]);
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    params
}

fn subject(common_name: &str, names: &[&str]) -> CertificateParams {
    let names: Vec<String> = names.iter().map(ToString::to_string).collect();
    let mut params = CertificateParams::new(names).expect("valid names");
    params
        .distinguished_name
        .push(DnType::CommonName, common_name);
    params.not_before = date_time_ymd(2020, 1, 1);
    params
}
