//! TLS.

use exuvia_runtime::amqp::*;
use exuvia_tests::{Direction, Fault, Isolated, Proxy, RabbitMq, certificates};
use exuvia_tokio::{Pem, Tls};

use super::drivers::{assert_fails, assert_works, patient};
use super::steps::*;
use crate::nats::transports::own_ca;

#[test]
fn an_own_ca_and_a_client_certificate_come_from_the_options_or_the_url() {
    let (url, files) = (RabbitMq::shared().tls_url(), certificates());
    assert_works(patient(&url).tls(own_ca()));
    let [ca, certificate, key] =
        [&files.ca, &files.client.certificate, &files.client.key].map(|path| path.display());
    let url = format!("{url}?cacertfile={ca}&verify=verify_peer");
    assert_works(patient(&url));
    assert_works(patient(&format!(
        "{url}&certfile={certificate}&keyfile={key}&auth_mechanism=external"
    )));
}

#[test]
fn ssl_cert_file_names_the_systems_authorities() {
    match Isolated::input() {
        Some(url) => assert_works(patient(&url)),
        None => (Isolated::new(&RabbitMq::shared().tls_url()))
            .env("SSL_CERT_FILE", &certificates().ca)
            .run(),
    }
}

#[test]
fn a_wrong_name_and_an_unknown_ca_are_named() {
    let url = RabbitMq::shared().tls_url();
    let misnamed = format!("{url}?server_name_indication=elsewhere.invalid");
    assert_fails(patient(&misnamed).tls(own_ca()), "wrong name");
    let other = Tls::default().ca(Pem::file(&certificates().other_ca));
    assert_fails(patient(&url).tls(other), "unknown CA");
}

#[test]
fn a_port_of_the_wrong_kind_is_an_error_that_mentions_tls() {
    let broker = RabbitMq::shared();
    let plain_port = format!("amqps://localhost:{}", broker.port());
    assert_fails(patient(&plain_port).tls(own_ca()), "TLS");
    assert_fails(
        patient(&format!("amqp://127.0.0.1:{}", broker.tls_port())),
        "TLS",
    );
}

#[test]
fn cuts_within_tls_handshakes_and_records_lose_nothing() {
    let proxy = Proxy::start(RabbitMq::shared().tls_port());
    let config = config(&format!("amqps://localhost:{}", proxy.port()));
    let client = connect(Options::new(config).tls(own_ca()));
    let queue = declared(&client, Queue::durable);
    for bytes in (1..4000).step_by(331) {
        proxy.on_next(Fault::CutAfter(Direction::ToBroker, bytes));
    }
    proxy.cut();
    fill(&client, &queue, 0..200);
    assert_all_stored(&contents(&direct(), &queue), 0..200, usize::MAX);
    assert_eq!(proxy.accepted(), 15);
}
