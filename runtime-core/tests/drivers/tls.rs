//! The TLS layer against a rustls server in memory.
#![allow(
    deprecated,
    reason = "the builders that pick the one provider of this build"
)]

use std::fs;
use std::io::{Read, Write};
use std::process::Command;
use std::sync::Arc;

use exuvia_runtime::link::{Cause, Endpoint, Lifecycle, Security};
use exuvia_runtime::rustls::pki_types::pem::PemObject;
use exuvia_runtime::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use exuvia_runtime::rustls::server::WebPkiClientVerifier;
use exuvia_runtime::rustls::{ClientConfig, RootCertStore, ServerConfig, ServerConnection};
use exuvia_runtime::{Connecting, Handle, Options, Pem, Tls};
use exuvia_tests::{Identity, Scratch, certificates};

use crate::pipe::{Bench, pattern};
use crate::raw::{Config, Raw, UPGRADE, wait_for};
use crate::server::{bounded, serve};

fn roots() -> RootCertStore {
    let mut roots = RootCertStore::empty();
    let ca = CertificateDer::from_pem_file(&certificates().ca).unwrap();
    roots.add(ca).unwrap();
    roots
}

pub(crate) struct Server {
    pub(crate) connection: ServerConnection,
    pub(crate) heard: Vec<u8>,
    /// How many more bytes reach the client before the socket is cut.
    cut_after: usize,
}

impl Server {
    pub(crate) fn new(identity: &Identity) -> Self {
        Self::with(identity, WebPkiClientVerifier::no_client_auth())
    }

    fn demanding_a_certificate() -> Self {
        let verifier = WebPkiClientVerifier::builder(roots().into()).build();
        Self::with(&certificates().server, verifier.unwrap())
    }

    fn with(
        identity: &Identity,
        verifier: Arc<dyn exuvia_runtime::rustls::server::danger::ClientCertVerifier>,
    ) -> Self {
        let chain = vec![CertificateDer::from_pem_file(&identity.certificate).unwrap()];
        let key = PrivateKeyDer::from_pem_file(&identity.key).unwrap();
        let builder = ServerConfig::builder().with_client_cert_verifier(verifier);
        let config = builder.with_single_cert(chain, key).unwrap();
        let mut connection = ServerConnection::new(config.into()).unwrap();
        connection.set_buffer_limit(None);
        Self {
            connection,
            heard: Vec::new(),
            cut_after: usize::MAX,
        }
    }

    /// Passes records both ways until neither side has any.
    pub(crate) fn talk(&mut self, bench: &mut Bench) {
        let pipe = bench.pipe();
        loop {
            bench.settle();
            let input = pipe.hear();
            let mut rest = &input[..];
            while !rest.is_empty() && self.connection.read_tls(&mut rest).is_ok_and(|n| n > 0) {
                let _ = self.connection.process_new_packets();
                let _ = self.connection.reader().read_to_end(&mut self.heard);
            }
            let mut output = Vec::new();
            while self.connection.wants_write() {
                self.connection.write_tls(&mut output).unwrap();
            }
            if input.is_empty() && output.is_empty() {
                return;
            }
            output.truncate(self.cut_after);
            self.cut_after -= output.len();
            pipe.say(&output);
            pipe.far().ended = self.cut_after == 0;
        }
    }

    pub(crate) fn say(&mut self, bytes: &[u8]) {
        self.connection.writer().write_all(bytes).unwrap();
    }
}

pub(crate) fn endpoint() -> Endpoint {
    let mut endpoint = Endpoint::new("127.0.0.1", 9);
    endpoint.security = Security::First;
    endpoint
}

pub(crate) fn trusting() -> Tls {
    Tls::default().ca(Pem::file(&certificates().ca))
}

fn showing(identity: &Identity) -> Tls {
    trusting().identity(Pem::file(&identity.certificate), Pem::file(&identity.key))
}

fn options(endpoint: Endpoint) -> Options<Raw> {
    Options::from_config(endpoint.into())
}

fn meet(tls: Tls, mut server: Server) -> Bench {
    let mut bench = Bench::start(options(endpoint()).tls(tls));
    server.talk(&mut bench);
    bench
}

#[track_caller]
fn assert_exchange(bench: &mut Bench, mut server: Server) {
    bench.client.send("ping");
    server.say(b"pong");
    server.talk(bench);
    assert_eq!(server.heard, b"ping", "{:?}", bench.client.losses);
    assert_eq!(bench.client.received, b"pong");
}

#[test]
fn bulk_bytes_pass_both_ways_through_short_writes() {
    let (bytes, mut server) = (pattern(700_000), Server::new(&certificates().server));
    let mut bench = Bench::start(options(endpoint()).tls(trusting()));
    bench.client.send(bytes.clone());
    server.say(&bytes);
    for _ in 0..800 {
        bench.pipe().far().room = Some(997);
        server.talk(&mut bench);
    }
    assert!(server.heard == bytes && bench.client.received == bytes);
}

#[test]
fn a_cut_at_any_byte_of_the_handshake_or_a_record_recovers() {
    let identity = &certificates().server;
    for cut_after in 0.. {
        let mut options = Config::from(endpoint());
        options.reconnect.retry_first_connect = true;
        let mut bench = Bench::start(Options::from_config(options).tls(trusting()));
        let mut server = Server::new(identity);
        server.cut_after = cut_after;
        server.say(b"one record");
        server.talk(&mut bench);
        let received = std::mem::take(&mut bench.client.received);
        if server.cut_after > 0 {
            assert!(cut_after > 500 && received == b"one record");
            break;
        }
        assert!(received.is_empty() || received == b"one record");
        assert!(matches!(
            bench.client.losses[..],
            [Cause::Eof | Cause::Tls(_)]
        ));
        // Only a failed attempt is followed by a delay.
        if bench.network.dialled.len() == 1 {
            bench.now = bench.settle().unwrap();
            bench.settle();
        }
        assert_exchange(&mut bench, Server::new(identity));
    }
}

#[test]
fn records_before_a_damaged_one_are_delivered() {
    let mut server = Server::new(&certificates().server);
    let mut bench = Bench::start(options(endpoint()).tls(trusting()));
    server.talk(&mut bench);
    server.say(b"good");
    server.say(b"damaged");
    let mut records = Vec::new();
    server.connection.write_tls(&mut records).unwrap();
    *records.last_mut().unwrap() ^= 1;
    bench.pipe().say(&records);
    bench.assert_lost("TLS failed");
    assert_eq!(bench.client.received, b"good");
}

#[test]
fn a_close_sends_the_last_frame_and_close_notify() {
    let mut server = Server::new(&certificates().server);
    let mut bench = Bench::start(options(endpoint()).tls(trusting()));
    server.talk(&mut bench);
    bench.client.shut_down();
    server.talk(&mut bench);
    assert_eq!(server.heard, b"bye");
    assert_eq!(server.connection.reader().read(&mut [0]).unwrap(), 0);
}

#[test]
fn tls_can_start_after_a_greeting() {
    let mut bench = Bench::start(Options::new("127.0.0.1:9").tls(trusting()));
    bench.pipe().say(UPGRADE);
    assert_exchange(&mut bench, Server::new(&certificates().server));
}

#[test]
fn plain_bytes_left_over_at_the_upgrade_are_an_error() {
    let mut bench = Bench::start(Options::new("127.0.0.1:9").tls(trusting()));
    bench.pipe().say(&[UPGRADE, b"injected"].concat());
    bench.assert_lost("unencrypted bytes were left over");
    assert_eq!(bench.client.received, b"");
}

#[test]
fn with_tls_settings_nothing_is_written_unencrypted() {
    let mut bench = Bench::start(Options::new("127.0.0.1:9").tls(trusting()));
    bench.client.send("password");
    bench.assert_lost("would be unencrypted");
    assert_eq!(bench.pipe().hear(), b"");
}

#[test]
fn a_bad_server_certificate_is_explained() {
    let all = certificates();
    meet(trusting(), Server::new(&all.wrong_name)).assert_lost("is for the wrong name");
    meet(trusting(), Server::new(&all.other_server)).assert_lost("unknown CA");
    meet(trusting(), Server::new(&all.expired)).assert_lost("has expired");
}

#[test]
fn a_missing_or_foreign_client_certificate_is_explained() {
    meet(trusting(), Server::demanding_a_certificate())
        .assert_lost("requires a client certificate, and none is configured");
    let foreign = showing(&certificates().other_client);
    meet(foreign, Server::demanding_a_certificate()).assert_lost("CA of the client certificate");
}

#[test]
fn a_server_that_does_not_speak_tls_is_explained() {
    let mut bench = Bench::start(options(endpoint()).tls(trusting()));
    bench.pipe().say(b"INFO {}\r\n");
    bench.assert_lost("not TLS; check the port");
}

#[test]
fn the_server_name_can_be_overridden() {
    let tls = trusting().server_name("elsewhere.invalid");
    let mut bench = Bench::start(options(endpoint()).tls(tls));
    assert_exchange(&mut bench, Server::new(&certificates().wrong_name));
}

#[test]
fn an_own_config_is_used_and_never_silently_overrides_a_ca() {
    let builder = ClientConfig::builder().with_root_certificates(roots());
    let config = builder.with_no_client_auth();
    let mut bench = Bench::start(options(endpoint()).tls(Tls::default().config(config.clone())));
    assert_exchange(&mut bench, Server::new(&certificates().server));

    Bench::start(options(endpoint()).tls(trusting().config(config)))
        .assert_lost("cannot be combined with a ClientConfig");
}

#[test]
fn the_files_of_a_url_are_read_again_at_each_connect() {
    let (all, folder) = (certificates(), Scratch::create());
    let read = |path| fs::read_to_string(path).unwrap();
    let ca = folder.write("ca.pem", read(&all.other_ca));
    let both = folder.write(
        "both.pem",
        read(&all.client.key) + &read(&all.client.certificate),
    );
    let mut endpoint = endpoint();
    endpoint.tls_files.ca = Some(ca.display().to_string());
    endpoint.tls_files.certificate = Some(both.display().to_string());
    let mut bench = Bench::start(options(endpoint));
    Server::new(&all.other_server).talk(&mut bench);
    assert!(bench.client.is_up());

    fs::copy(&all.ca, ca).unwrap();
    bench.client.reconnect();
    bench.settle();
    assert_exchange(&mut bench, Server::demanding_a_certificate());
}

#[test]
fn pem_is_taken_as_editors_save_it() {
    let edits: [fn(String) -> String; 5] = [
        |text| format!("\u{feff}{text}"),
        |text| text.replace('\n', "\r\n"),
        |text| text.replace('\n', "\r").trim_end().into(),
        |text| format!("  {}", text.replace('\n', " \t\n\n  ")),
        |text| format!("Bag Attributes\n  friendlyName: é\n{text}\nthe end"),
    ];
    let all = certificates();
    for edit in edits {
        let pem = |path| Pem::text(edit(fs::read_to_string(path).unwrap()));
        let tls = Tls::default().ca(pem(&all.ca));
        let tls = tls.identity(pem(&all.client.certificate), pem(&all.client.key));
        let mut bench = Bench::start(options(endpoint()).tls(tls));
        assert_exchange(&mut bench, Server::demanding_a_certificate());
    }
}

#[test]
fn unusable_pem_is_explained_and_no_key_is_shown() {
    let all = certificates();
    let key = fs::read_to_string(&all.client.key).unwrap();
    let with_key = |key| trusting().identity(Pem::file(&all.client.certificate), key);
    let encrypted = key.replace("PRIVATE KEY", "ENCRYPTED PRIVATE KEY");
    for (tls, words) in [
        (
            trusting().ca(Pem::file("absent.pem")),
            "read \"absent.pem\"",
        ),
        (trusting().ca(Pem::text(&key)), "no PEM certificate"),
        (with_key(Pem::file(&all.ca)), "no PEM private key"),
        (with_key(Pem::text(encrypted)), "is encrypted"),
        (with_key(Pem::text(&key[..120])), "damaged or cut short"),
        (with_key(Pem::file(&key)), "given as a path"),
        (with_key(Pem::file(&all.server.key)), "does not belong to"),
    ] {
        let shown = format!("{} {tls:?}", tls.session(&endpoint()).unwrap_err());
        assert!(shown.contains(words), "{shown}");
        assert!(!shown.contains(key.lines().nth(1).unwrap()), "{shown}");
    }
}

#[test]
fn both_adapters_carry_tls_on_a_real_socket() {
    fn fetch(launch: impl FnOnce(Options<Raw>) -> Result<Handle<Raw>, crate::raw::Error>) {
        let bytes = pattern(1 << 20);
        let mut server = Server::new(&certificates().server);
        server.say(&bytes);
        let (address, server) = serve(move |accept| {
            let mut socket = accept();
            let mut stream =
                exuvia_runtime::rustls::Stream::new(&mut server.connection, &mut socket);
            stream.read_to_end(&mut server.heard).unwrap();
            server.heard
        });
        let mut config: Config = address.parse().unwrap();
        config.endpoint.security = Security::First;
        let launched = launch(Options::from_config(config).tls(trusting()));
        let client: Handle<Raw> = Connecting::new(launched).wait().unwrap();
        assert!(wait_for(&client, bytes.len()).unwrap() == bytes);
        drop(client);
        assert_eq!(server.join().unwrap(), b"bye");
    }
    bounded(|| {
        fetch(exuvia_mio::launch);
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let _context = runtime.enter();
        fetch(|options| exuvia_tokio::launch(options, Default::default()));
    });
}

/// The environment belongs to the whole process, so the test runs itself again as a child.
#[test]
fn ssl_cert_file_replaces_the_systems_roots() {
    const CHILD: &str = "EXUVIA_TEST_CHILD";
    if std::env::var_os(CHILD).is_some() {
        let file = std::env::var_os("SSL_CERT_FILE").unwrap();
        fs::copy(&certificates().ca, file).unwrap();
        let mut bench = Bench::start(options(endpoint()));
        return assert_exchange(&mut bench, Server::new(&certificates().server));
    }
    meet(Tls::default(), Server::new(&certificates().server)).assert_lost("CA");
    let folder = Scratch::create();
    let child = Command::new(std::env::current_exe().unwrap())
        .arg("ssl_cert_file_replaces_the_systems_roots")
        .env(CHILD, "1")
        .env("SSL_CERT_FILE", folder.write("roots.pem", ""))
        .output();
    let report = String::from_utf8(child.unwrap().stdout).unwrap();
    assert!(report.contains("ok. 1 passed"), "{report}");
}
