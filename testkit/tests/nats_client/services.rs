//! Services on a bare client.

use std::time::Duration;

use exuvia_nats_proto::service::{self, Endpoint, Failure, Group, Query, Respond, Service, Start};

use super::rig::*;

fn calc() -> service::Config {
    let config = service::Config::new("calc", "1.2.3-rc.1");
    config.endpoint("add").endpoint("neg")
}

fn start(rig: &mut Rig, config: service::Config) -> Result<Service, Error> {
    rig.finish(Start::new(config, secs(86_400)))
}

fn ask(rig: &mut Rig, subject: &str, body: &str) -> usize {
    let mut message = codec::Pub::new(subject.as_bytes(), body.as_bytes());
    message.reply = Some(b"answers");
    rig.broker.publish(message).unwrap()
}

fn discover(rig: &mut Rig, subject: &str) -> String {
    assert_eq!(ask(rig, subject, ""), 1, "{subject}");
    rig.published().pop().unwrap()
}

fn next(rig: &mut Rig, service: &mut Service) -> Option<Result<service::Request, Error>> {
    struct Next<'a>(&'a mut Service);
    impl Operation<Client> for Next<'_> {
        type Output = Option<Result<service::Request, Error>>;
        fn advance(&mut self, client: &mut Client) -> Step<Self::Output> {
            self.0.next(client)
        }
        fn cancel(&mut self, _: &mut Client) {}
    }
    rig.finish(Next(service))
}

#[test]
fn all_nine_subjects_are_answered_with_nobody_reading_and_after_a_reconnect() {
    let mut rig = Rig::connected();
    let service = start(&mut rig, calc().metadata("a", "\"b\"")).unwrap();
    let (info, id) = (service.info(), &service.info().identity.id);
    for _ in 0..2 {
        for suffix in [String::new(), ".calc".into(), format!(".calc.{id}")] {
            let mut reply = |verb| discover(&mut rig, &format!("$SRV.{verb}{suffix}"));
            let identity = service::Identity::parse(reply("PING").as_bytes());
            assert_eq!(identity.as_ref(), Ok(&info.identity));
            let parsed = service::Info::parse(reply("INFO").as_bytes());
            assert_eq!(parsed.as_ref(), Ok(info));
            assert!(reply("STATS").contains(r#""started":"1970-01-02T00:00:00.000000Z""#));
        }
        rig.cut(Net::Down);
        rig.restore(Net::Broker);
    }
    assert_eq!(ask(&mut rig, "$SRV.PING.other", ""), 0);
}

#[test]
fn discovery_is_answered_although_a_publisher_keeps_the_outbox_full() {
    let mut rig = Rig::scripted(|config| config.outbox_count = 2);
    let mut start = rig.start(Start::new(calc(), Duration::ZERO));
    let pings = rig.sent().matches("PING\r\n").count();
    rig.feed("PONG\r\n".repeat(pings));
    let _service = start.advance(&mut rig.client).done().unwrap().unwrap();

    while rig.client.publish("flood", "").is_ok() {}
    let inbound = &mut rig.wire.as_mut().unwrap().inbound;
    inbound.push(b"MSG $SRV.PING 1 answers 0\r\n\r\n");
    rig.client.handle_read(rig.now, inbound);
    for _ in 0..2 {
        let outbound = &mut rig.wire.as_mut().unwrap().outbound;
        rig.client.poll_transmit(rig.now, outbound);
        while rig.client.publish("flood", "").is_ok() {}
    }
    let sent = rig.wire.as_mut().unwrap().outbound.take();
    assert!(str::from_utf8(&sent).unwrap().contains("ping_response"));
}

#[test]
fn groups_give_prefixes_and_the_nearest_queue_group_counts() {
    let (mut rig, math) = (Rig::connected(), Group::new("math").queue("m"));
    let config = service::Config::new("calc", "1.0.0")
        .queue("all")
        .endpoint("plain")
        .endpoint(math.group("v1").endpoint("add"))
        .endpoint(math.endpoint(Endpoint::new("any").subject("any.>").queue("own")))
        .endpoint(math.endpoint(Endpoint::new("each").no_queue()));
    let service = start(&mut rig, config).unwrap();
    let endpoints = service.info().endpoints.iter();
    let found = Vec::from_iter(endpoints.map(|it| format!("{} {}", it.subject, it.queue_group)));
    assert_eq!(
        found,
        ["plain all", "math.v1.add m", "math.any.> own", "math.each "]
    );
}

#[test]
fn endpoints_take_turns_and_any_of_them_wakes_the_reader() {
    let mut rig = Rig::connected();
    let mut service = start(&mut rig, calc()).unwrap();
    for subject in ["add", "add", "add", "neg"] {
        ask(&mut rig, subject, "");
    }
    let mut name = |rig: &mut Rig| {
        next(rig, &mut service)
            .unwrap()
            .unwrap()
            .endpoint()
            .name
            .clone()
    };
    assert_eq!(
        [(); 4].map(|()| name(&mut rig)),
        ["add", "neg", "add", "add"]
    );
    ask(&mut rig, "neg", "");
    assert_eq!(name(&mut rig), "neg");
}

#[test]
fn statistics_count_each_request_once_and_an_error_cannot_add_a_header() {
    let mut rig = Rig::connected();
    let mut service = start(&mut rig, calc()).unwrap();
    let mut answers = rig.subscribe("answers");
    for failure in [None, Some(Failure::new(400, "no\r\nForged: yes"))] {
        ask(&mut rig, "add", "");
        let request = next(&mut rig, &mut service).unwrap().unwrap();
        for _ in 0..2 {
            let respond = Respond::new(&request, "body").took(secs(3));
            let respond = failure.iter().cloned().fold(respond, Respond::failure);
            rig.finish(respond).unwrap();
        }
        let answer = rig.take(&mut answers).pop().unwrap();
        assert_eq!(
            (Failure::of(&answer), answer.body()),
            (failure, &b"body"[..])
        );
        assert_eq!(answer.headers().unwrap().get("Forged"), None);
    }
    assert!(rig.client.set_service_data(service.id(), "add", &7.into()));
    let stats = service::Stats::parse(discover(&mut rig, "$SRV.STATS").as_bytes()).unwrap();
    let [add, neg] = &stats.endpoints[..] else {
        panic!("{stats:?}")
    };
    assert_eq!(
        (add.num_requests, add.num_errors, neg.num_requests),
        (2, 1, 0)
    );
    assert_eq!(add.processing_time, secs(6));
    assert_eq!(add.average_processing_time, secs(3));
    assert_eq!(
        (&*add.last_error, &add.data),
        ("400:no  Forged: yes", &7.into())
    );
}

#[test]
fn a_stop_hands_over_what_the_server_had_sent_and_then_ends() {
    let mut rig = Rig::connected();
    let mut service = start(&mut rig, calc()).unwrap();
    ask(&mut rig, "add", "on its way");
    rig.client.stop_service(service.id());
    let request = next(&mut rig, &mut service).unwrap().unwrap();
    assert!(next(&mut rig, &mut service).is_none());
    assert_eq!(rig.broker.subscriptions().count(), 0);
    rig.finish(Respond::new(&request, request.body())).unwrap();
    assert_eq!(rig.published(), ["on its way"]);
}

#[test]
fn the_end_of_the_client_is_told_once() {
    let mut rig = Rig::connected();
    let mut service = start(&mut rig, calc()).unwrap();
    rig.client.abort();
    assert_eq!(
        next(&mut rig, &mut service).unwrap().unwrap_err(),
        Error::Closed
    );
    assert!(next(&mut rig, &mut service).is_none());
}

#[test]
fn a_start_that_is_invalid_refused_or_cancelled_leaves_nothing() {
    let mut rig = Rig::connected();
    rig.broker.deny_subscribe("secret");
    let new = service::Config::new;
    let with = |endpoint: Endpoint| calc().endpoint(endpoint);
    for (config, words) in [
        (
            new("", "1.0.0"),
            "invalid service name \"\": use one or more of A-Z",
        ),
        (new("a.b", "1.0.0"), "invalid service name \"a.b\""),
        (
            new("a", "1.0"),
            "invalid service version \"1.0\": use SemVer",
        ),
        (with("a b".into()), "invalid endpoint name \"a b\""),
        (with(Endpoint::new("a").subject("x\r\nPUB")), "the subject"),
        (
            with(Endpoint::new("a").queue("")),
            "the queue group is empty",
        ),
        (with(Group::new("a.>").endpoint("b")), "on \"a.>.b\""),
        (with(Endpoint::new("a").subject("x".repeat(5000))), "line"),
        (with("secret".into()), "refused by the server"),
    ] {
        let error = start(&mut rig, config).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
        rig.run();
        assert_eq!(rig.broker.subscriptions().count(), 0, "{error}");
    }
    let mut cancelled = rig.start(Start::new(calc(), Duration::MAX));
    cancelled.cancel(&mut rig.client);
    rig.run();
    assert_eq!(rig.broker.subscriptions().count(), 0);
    assert!(Query::Ping.instance("calc", "*").is_err());
}

#[test]
fn a_discovery_reply_may_have_nulls_and_a_damaged_one_never_panics() {
    let reply =
        br#"{"type":"io.nats.micro.v1.stats_response","name":"a","id":"b","version":"1.0.0",
        "metadata":null,"started":"2027-01-02T03:04:05.123456789Z",
        "endpoints":[{"name":"c","last_error":null,"processing_time":5}]}"#;
    let stats = service::Stats::parse(reply).unwrap();
    assert_eq!(stats.endpoints[0].processing_time, Duration::from_nanos(5));
    assert!(service::Info::parse(reply).is_err());
    let mut rng = fastrand::Rng::with_seed(1);
    for at in 0..reply.len() {
        assert!(service::Stats::parse(&reply[..at]).is_err());
        let mut damaged = *reply;
        damaged[at] = rng.u8(..);
        let _ = service::Stats::parse(&damaged);
    }
}
