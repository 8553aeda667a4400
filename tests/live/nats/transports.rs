//! TLS in each form, WebSocket, and a transport of the application's own.

use std::fs;

use exuvia_tests::{Fault, Identity, Isolated, Nats, Port, Proxy, Scratch, certificates};
use exuvia_tokio::nats::{self, Config, Event, Options, Security};
use exuvia_tokio::rustls::pki_types::CertificateDer;
use exuvia_tokio::rustls::pki_types::pem::PemObject;
use exuvia_tokio::rustls::{ClientConfig, RootCertStore};
use exuvia_tokio::{Pem, Tls, Transport};
use tokio::net::{TcpStream, UnixListener, UnixStream};

use super::drivers::{assert_fails, assert_works, on_each_driver};
use super::steps::*;

pub(crate) fn own_ca() -> Tls {
    Tls::default().ca(Pem::file(&certificates().ca))
}

pub(crate) fn showing(identity: &Identity) -> Tls {
    own_ca().identity(Pem::file(&identity.certificate), Pem::file(&identity.key))
}

fn serve(identity: &Identity, settings: &str) -> (Nats, Options) {
    let server = Nats::builder().tls(identity, settings).start();
    let options = Options::new(server.tls_url());
    (server, options)
}

#[test]
fn tls_starts_after_the_greeting_with_an_own_ca() {
    let (server, options) = serve(&certificates().server, "");
    assert_works(options.tls(own_ca()));
    let ca = certificates().ca.display();
    assert_works(format!("{}?cacertfile={ca}", server.tls_url()));
    assert_works(format!("{}?cacertfile={ca}", server.url()));
}

#[test]
fn tls_starts_before_the_greeting() {
    if !Nats::needs_version(2, 11) {
        return;
    }
    let (server, _) = serve(&certificates().server, "handshake_first: true");
    let url = format!("{}?tls_first=true", server.tls_url());
    assert_works(Options::new(url).tls(own_ca()));
    let mut config: Config = server.url().parse().unwrap();
    config.reconnect.attempt_timeout = millis(500);
    assert_fails(config, "whether it expects TLS");
    let mut config: Config = server.url().parse().unwrap();
    config.security = Security::First;
    assert_works(Options::new(config).tls(own_ca()));
}

#[test]
fn ssl_cert_file_names_the_systems_authorities() {
    if let Some(urls) = Isolated::input() {
        return urls.split(' ').for_each(assert_works);
    }
    let (server, _) = serve(&certificates().server, "");
    let urls = format!("{} {}", server.tls_url(), server.url());
    Isolated::new(&urls)
        .env("SSL_CERT_FILE", &certificates().ca)
        .run();
}

#[test]
fn the_applications_own_client_config_is_used() {
    let (_server, options) = serve(&certificates().server, "");
    let mut roots = RootCertStore::empty();
    let ca = CertificateDer::from_pem_file(&certificates().ca).unwrap();
    roots.add(ca).unwrap();
    #[allow(deprecated, reason = "ring has no post-quantum key exchange")]
    let config = ClientConfig::builder().with_root_certificates(roots);
    assert_works(options.tls(Tls::default().config(config.with_no_client_auth())));
}

#[test]
fn a_client_certificate_is_shown_and_a_missing_one_is_named() {
    let files = certificates();
    let (server, options) = serve(&files.server, "verify: true");
    assert_works(options.clone().tls(showing(&files.client)));
    let [ca, certificate, key] =
        [&files.ca, &files.client.certificate, &files.client.key].map(|path| path.display());
    let url = server.tls_url();
    assert_works(format!(
        "{url}?cacertfile={ca}&certfile={certificate}&keyfile={key}"
    ));
    assert_fails(
        options.clone().tls(own_ca()),
        "requires a client certificate",
    );
    assert_fails(
        options.tls(showing(&files.other_client)),
        "client certificate",
    );
}

#[test]
fn a_wrong_name_is_refused_unless_it_is_the_one_to_expect() {
    let (_server, options) = serve(&certificates().wrong_name, "");
    assert_fails(options.clone().tls(own_ca()), "wrong name");
    assert_works(options.tls(own_ca().server_name("elsewhere.invalid")));
}

#[test]
fn an_unknown_ca_is_refused() {
    let (_server, options) = serve(&certificates().other_server, "");
    assert_fails(options.tls(own_ca()), "unknown CA");
}

#[test]
fn an_expired_certificate_is_refused() {
    let (_server, options) = serve(&certificates().expired, "");
    assert_fails(options.tls(own_ca()), "has expired");
}

#[test]
fn replaced_tls_files_are_used_at_the_next_connect() {
    let files = certificates();
    let (before, _) = serve(&files.other_server, "");
    let (after, _) = serve(&files.server, "verify: true");
    on_each_driver(|driver| {
        let (folder, proxy) = (Scratch::create(), Proxy::start(before.port()));
        let install = |ca, client: &Identity| {
            [
                ("ca", ca),
                ("certificate", &client.certificate),
                ("key", &client.key),
            ]
            .map(|(name, from)| Pem::file(folder.write(name, fs::read(from).unwrap())))
        };
        let [ca, certificate, key] = install(&files.other_ca, &files.other_client);
        let tls = Tls::default().ca(ca).identity(certificate, key);
        let mut client = driver
            .connect(Options::new(proxy.nats_url()).tls(tls))
            .unwrap();

        proxy.retarget(after.port());
        proxy.cut();
        client.event(|event| matches!(event, Event::ConnectFailed { .. }).then_some(()));
        install(&files.ca, &files.client);
        client.round_trip();
    });
}

#[test]
fn no_login_is_written_to_a_server_without_the_tls_that_was_asked_for() {
    let server = Nats::start();
    let proxy = Proxy::start(server.port());
    let address = format!("ann:hunter2@127.0.0.1:{}", proxy.port());
    assert_fails(format!("tls://{address}"), "TLS");
    assert_fails(Options::new(address).tls(own_ca()), "TLS");
    assert_eq!(proxy.accepted(), 6);
    assert!(proxy.transcripts().iter().all(|it| it.to_broker.is_empty()));
}

#[test]
fn optional_tls_is_used_when_the_url_asks_for_it() {
    let builder = Nats::builder().tls(&certificates().server, "");
    let server = builder.config("allow_non_tls: true").start();
    let proxy = Proxy::start(server.port());
    assert_works(server.url());
    assert_works(Options::new(format!("tls://127.0.0.1:{}", proxy.port())).tls(own_ca()));
    const TLS_HANDSHAKE: u8 = 22;
    assert!(
        proxy
            .transcripts()
            .iter()
            .all(|it| it.to_broker[0] == TLS_HANDSHAKE)
    );
}

#[test]
fn a_websocket_carries_messages_and_recovers() {
    let server = Nats::builder().websocket().start();
    assert_recovers(server.websocket_port(), |port| {
        format!("ws://127.0.0.1:{port}").into()
    });
}

#[test]
fn a_secure_websocket_carries_messages_and_recovers() {
    let server = Nats::builder()
        .secure_websocket(&certificates().server)
        .start();
    assert_recovers(server.websocket_port(), |port| {
        Options::new(format!("wss://localhost:{port}/")).tls(own_ca())
    });
}

#[test]
fn tls_carries_messages_and_recovers() {
    let (server, _) = serve(&certificates().server, "");
    assert_recovers(server.port(), |port| {
        Options::new(format!("tls://localhost:{port}")).tls(own_ca())
    });
}

/// The second connection comes in pieces that split its frames and records.
fn assert_recovers(port: u16, options: fn(u16) -> Options) {
    on_each_driver(|driver| {
        let proxy = Proxy::start(port);
        let mut client = driver.connect(options(proxy.port())).unwrap();
        client.round_trip();
        proxy.on_next(Fault::Dribble(7));
        proxy.cut();
        client.await_reconnects(1);
        proxy.heal();
        client.round_trip();
        client.run(nats::proto::ops::Close).unwrap();
    });
}

#[test]
fn every_address_of_a_name_is_tried() {
    let (server, unused) = (Nats::start(), Port::reserve());
    let addresses = vec![unused.address(), ([127, 0, 0, 1], server.port()).into()];
    let resolver = move |_, _| std::future::ready(Ok(addresses.clone()));
    assert_works(Options::new("nats://localhost").resolver(resolver));
}

#[test]
fn a_unix_socket_serves_as_the_transport() {
    let ((server, options), folder) = (serve(&certificates().server, ""), Scratch::create());
    let (path, port) = (folder.path().join("nats.sock"), server.port());
    block_on(async {
        let listener = UnixListener::bind(&path).unwrap();
        let relay = tokio::spawn(async move {
            let (mut near, _) = listener.accept().await.unwrap();
            let mut far = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
            let _ = tokio::io::copy_bidirectional(&mut near, &mut far).await;
        });
        let transport = Transport::custom(move |_| UnixStream::connect(path.clone()));
        let client = nats::connect_over(options.tls(own_ca()), transport)
            .await
            .unwrap();
        let mut messages = client.subscribe("local").await.unwrap();
        client.publish("local", "1").await.unwrap();
        assert_eq!(number(&messages.next().await.unwrap().unwrap()), 1);
        client.close().await.unwrap();
        relay.await.unwrap();
    });
}

#[test]
fn a_port_that_speaks_something_else_gives_an_error_that_says_so() {
    let server = Nats::builder().websocket().start();
    assert_fails(format!("ws://127.0.0.1:{}", server.port()), "WebSocket");
    let first = |port| Options::new(format!("wss://127.0.0.1:{port}")).tls(own_ca());
    assert_fails(first(server.port()), "not TLS");
    assert_fails(first(server.websocket_port()), "not TLS");
    let server = Nats::builder()
        .secure_websocket(&certificates().server)
        .start();
    assert_fails(
        format!("ws://127.0.0.1:{}", server.websocket_port()),
        "WebSocket",
    );
}
