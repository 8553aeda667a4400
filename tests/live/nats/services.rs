//! Services, with our own clients and with nats-py's.

use std::sync::Barrier;
use std::thread;

use exuvia_tests::{Nats, Process, Scratch, python};
use exuvia_tokio::nats::service::{Config, Endpoint, Failure, Group, Identity, Info, Query, Stats};
use exuvia_tokio::nats::{Error, RequestMany};

use super::steps::*;

#[test]
fn an_instance_that_stops_under_load_loses_no_request() {
    let server = Nats::start();
    let config = Config::new("echo", "1.0.0").endpoint("echo");
    let asker = connect(server.url());
    let mut answers = subscribe(&asker, "answers");
    let on_thread = exuvia_mio::nats::connect(server.url()).wait().unwrap();
    let on_tokio = connect(server.url());
    let mut leaving = on_thread.service(config.clone()).wait().unwrap();
    let mut staying = block_on(on_tokio.service(config)).unwrap();
    let (leave, stay) = (leaving.control(), staying.control());

    let ping = RequestMany::new(Query::Ping.all(), "").max_replies(2);
    let mut replies = asker.request_many(ping).wait().unwrap();
    let id = |reply: &[u8]| Identity::parse(reply).unwrap().id;
    let ids = Vec::from_iter(replies.blocking().map(|it| id(it.unwrap().body())));
    assert!(ids.contains(&leaving.info().identity.id) && ids[0] != ids[1]);

    let stopped = Barrier::new(2);
    thread::scope(|scope| {
        scope.spawn(|| {
            stopped.wait();
            for request in leaving.blocking().map(Result::unwrap) {
                request.respond(request.body()).wait().unwrap();
            }
        });
        scope.spawn(|| {
            while let Some(request) = block_on(staying.next()).map(Result::unwrap) {
                block_on(request.respond(request.body())).unwrap();
            }
        });
        for number in 0..2000 {
            let message = exuvia_tokio::nats::Message::new("echo", number.to_string());
            (asker.publish_message(message.reply_to("answers")).wait()).unwrap();
            match number {
                500 => asker.flush().wait().unwrap(),
                1000 => {
                    leave.stop();
                    stopped.wait();
                }
                _ => {}
            }
        }
        let mut seen = Vec::from_iter((0..2000).map(|_| number(&next(&mut answers).unwrap())));
        seen.sort_unstable();
        stay.stop();
        assert_eq!(seen, Vec::from_iter(0..2000));
    });
    let count = |stats: Option<Stats>| stats.unwrap().endpoints[0].num_requests;
    assert!(count(leave.stats()) > 0);
    assert_eq!(count(leave.stats()) + count(stay.stats()), 2000);
    let late = asker.request("echo", "").wait();
    assert_eq!(late.unwrap_err(), Error::NoResponders);
}

#[test]
fn a_denied_discovery_subject_fails_the_start() {
    let user = "{user: ann, password: pw, permissions: {subscribe: {deny: ['$SRV.STATS.>']}}}";
    let server = Nats::with_config(&format!("authorization {{ users: [{user}] }}"));
    let client = connect(format!("ann:pw@127.0.0.1:{}", server.port()));
    let error = client
        .service(Config::new("a", "1.0.0"))
        .wait()
        .unwrap_err();
    assert!(error.to_string().contains("$SRV.STATS.a"), "{error}");
}

#[test]
fn nats_py_uses_our_service_and_we_use_its() {
    let (server, folder) = (Nats::start(), Scratch::create());
    let client = connect(server.url());
    let echo = Endpoint::new("echo").metadata("kind", "mirror");
    let config = Config::new("rust", "1.2.3")
        .description("Köln")
        .metadata("language", "rust")
        .endpoint(Group::new("rust").group("v1").endpoint(echo));
    let mut service = client.service(config).wait().unwrap();
    assert!(service.control().set_data("echo", "extra"));
    let mut peer = Process::spawn(
        python().args(["-c", include_str!("services.py"), &server.url()]),
        &folder.path().join("log"),
    );
    let mut await_line = |line| peer.wait_for(line, |it| it.log().contains(line).then_some(()));
    await_line("ready");

    let ask = |subject: &str, body| client.request(subject, body).wait().unwrap();
    let reply = ask("python.echo", "hello");
    assert_eq!((reply.body(), Failure::of(&reply)), (&b"hello"[..], None));
    let failure = Failure::of(&ask("python.echo", ""));
    assert_eq!(failure, Some(Failure::new(400, "empty")));
    let ping = ask(&Query::Ping.service("python").unwrap(), "");
    let identity = Identity::parse(ping.body()).unwrap();
    let query = |query: Query| ask(&query.instance("python", &identity.id).unwrap(), "");
    let info = Info::parse(query(Query::Info).body()).unwrap();
    assert_eq!((&info.identity, &*identity.version), (&identity, "3.2.1"));
    assert_eq!(info.endpoints[0].subject, "python.echo");
    let stats = Stats::parse(query(Query::Stats).body()).unwrap();
    assert_eq!(stats.endpoints[0].num_requests, 2);

    client.publish("your.turn", "").wait().unwrap();
    let request = block_on(service.next()).unwrap().unwrap();
    request.respond(request.body()).wait().unwrap();
    let request = block_on(service.next()).unwrap().unwrap();
    request.fail(418, "a teapot").wait().unwrap();
    await_line("passed");
}
