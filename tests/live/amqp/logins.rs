//! Login mechanisms, URL parameters and lists of servers.

use std::sync::Arc;

use exuvia_runtime::amqp::*;
use exuvia_tests::{Fault, Port, Proxy, RabbitMq, certificates};

use super::drivers::{assert_fails, assert_works, patient};
use super::steps::*;
use crate::nats::transports::{own_ca, showing};

fn url(login: &str, rest: &str) -> String {
    format!(
        "amqp://{login}@127.0.0.1:{}{rest}",
        RabbitMq::shared().port()
    )
}

#[test]
fn plain_and_amqplain_log_in_and_a_refusal_shows_no_password() {
    for mechanism in ["PLAIN", "AMQPLAIN"] {
        let query = format!("?auth_mechanism={}", mechanism.to_lowercase());
        assert_works(patient(&url("guest:guest", &query)));
        let shown = assert_fails(patient(&url("guest:hunter2", &query)), "login refused");
        assert!(shown.contains(&format!("mechanism {mechanism}")), "{shown}");
        assert!(!shown.contains("hunter2"), "{shown}");
    }
}

#[test]
fn external_takes_the_user_from_the_certificate() {
    let port = RabbitMq::shared().tls_port();
    let options = patient(&format!(
        "amqps://no:no@localhost:{port}?auth_mechanism=external"
    ));
    assert_works(options.clone().tls(showing(&certificates().client)));
    assert_fails(options.tls(own_ca()), "EXTERNAL");
}

#[test]
fn anonymous_needs_no_credentials() {
    if RabbitMq::shared().needs_version(4, 0) {
        assert_works(patient(&url("no:no", "?auth_mechanism=anonymous")));
    }
}

#[test]
fn the_first_mechanism_on_offer_is_used_and_none_is_an_error() {
    assert_works(patient(&url(
        "guest:guest",
        "?auth_mechanism=external&auth_mechanism=plain",
    )));
    assert_fails(
        patient(&url("guest:guest", "?auth_mechanism=external")),
        "PLAIN",
    );
}

#[derive(Debug)]
struct ChallengeDemo;

impl Sasl for ChallengeDemo {
    fn name(&self) -> &str {
        "RABBIT-CR-DEMO"
    }

    fn respond(&self, login: &Credentials, challenges: &[Vec<u8>]) -> Result<Vec<u8>, String> {
        match challenges {
            [] => Ok(login.user.clone().into()),
            [asked] if asked == b"Please tell me your password" => {
                Ok(format!("My password is {}", login.password.expose()).into())
            }
            _ => Err("an unexpected challenge".into()),
        }
    }
}

#[test]
fn a_custom_mechanism_answers_challenges() {
    let with = |login| {
        let mut config = config(&url(login, ""));
        config.custom_mechanism = Some(Arc::new(ChallengeDemo));
        config
    };
    assert_works(with("guest:guest"));
    assert!(!assert_fails(with("guest:hunter2"), "RABBIT-CR-DEMO").contains("hunter2"));
}

#[test]
fn a_login_and_vhost_are_percent_decoded_and_a_wrong_vhost_is_named() {
    let broker = RabbitMq::shared();
    broker.add_user("a@b", "hunter2:/%41");
    broker.add_vhost("v/h");
    let login = "a%40b:hunter2%3A%2f%2541";
    assert_works(patient(&url(login, "/")));
    assert_works(patient(&url(login, "/%2F").replace("amqp", "AMQP")));
    let shown = assert_fails(patient(&url(login, "/nope")), "vhost nope not found")
        + &assert_fails(
            patient(&url(login, "/v%2fh")),
            "access to vhost 'v/h' refused",
        );
    assert!(!shown.contains("hunter2"), "{shown}");

    let queue = declared(&connect(url("guest:guest", "/v%2fh")), Queue::durable);
    assert_eq!(code(direct().inspect_queue(queue).wait()), 404);
}

#[test]
fn the_broker_sees_the_name_properties_and_tuning_that_were_asked_for() {
    let query = "?heartbeat=33&channel_max=3&frame_max=8192";
    let mut config = config(&url("guest:guest", query));
    config.name = Some(unique("name"));
    config.properties.insert("team", "billing");
    let client = connect(config.clone());
    let columns = [
        "list_connections",
        "timeout",
        "channel_max",
        "frame_max",
        "client_properties",
    ];
    let listing = RabbitMq::shared().ctl(&columns);
    let name = format!("\"{}\"", config.name.unwrap());
    let line = listing.lines().find(|line| line.contains(&name)).unwrap();
    assert!(
        line.starts_with("33\t3\t8192\t") && line.contains("billing"),
        "{line}"
    );

    let info = client.server_info().unwrap();
    assert_eq!(info.product, "RabbitMQ");
    assert_eq!(info.version, RabbitMq::shared().version().to_string());
    let queue = declared(&client, Queue::exclusive);
    let _held = [consume(&client, &queue), consume(&client, &queue)];
    let too_many = [(); 2].map(|()| client.consume(&queue).wait());
    assert!(matches!(too_many[1], Err(Error::TooManyChannels(3))));
}

#[test]
fn the_urls_connection_timeout_ends_a_stalled_handshake() {
    let proxy = Proxy::start(RabbitMq::shared().port());
    proxy.on_each(Fault::Silence);
    assert_fails(proxy.amqp_url() + "?connection_timeout=300", "within 300ms");
}

#[test]
fn a_list_passes_over_dead_servers_and_fails_over() {
    let dead = format!("amqp://{}", Port::reserve().address());
    let [first, second] = [(); 2].map(|()| Proxy::start(RabbitMq::shared().port()));
    let client = connect(config(
        &[dead, first.amqp_url(), second.amqp_url()].join(","),
    ));
    let queue = declared(&client, Queue::durable);
    let mut consumer = consume(&client, &queue);
    assert_eq!((first.accepted(), second.accepted()), (1, 0));
    recover_from(&client, || first.outage());
    fill(&client, &queue, 0..3);
    assert_eq!(
        (take(&mut consumer, 3), second.accepted()),
        (vec![0, 1, 2], 1)
    );

    second.refuse();
    let shown = assert_fails(
        patient(&format!("{},{}", first.amqp_url(), second.amqp_url())),
        "refused",
    );
    assert!(
        [first, second]
            .iter()
            .all(|it| shown.contains(&it.port().to_string()))
    );
}
