//! JetStream against a server that is written by hand, for what real ones cannot be made to do.

mod seeded;

use std::time::Duration;

use allocation_counter::measure;
use exuvia_nats_proto::jetstream::*;
use exuvia_nats_proto::{
    Action, Client, Config, Instant, Machine, Operation, Request, Source, Wire, ops,
};
use proptest::prelude::*;

struct Rig {
    client: Client,
    wire: Wire,
    now: Instant,
}

impl Rig {
    fn new() -> Self {
        Self::with("localhost".parse().unwrap())
    }

    fn with(config: Config) -> Self {
        let (mut client, now) = (Client::new(config, 1), Instant::ZERO);
        client.handle_timeout(now);
        let Some(Action::Dial { wire, .. }) = client.poll_action() else {
            panic!("the client did not dial");
        };
        client.handle_connected(now, wire.generation());
        let mut rig = Self { client, wire, now };
        rig.exchange("INFO {\"headers\":true}\r\nPONG\r\n");
        rig
    }

    fn feed(&mut self, input: &str) {
        self.wire.inbound.push(input.as_bytes());
        self.client.handle_read(self.now, &mut self.wire.inbound);
        self.client.poll_transmit(self.now, &mut self.wire.outbound);
        while self.client.poll_ready().is_some() {}
    }

    /// Gives the client `input`, and returns what it has written.
    fn exchange(&mut self, input: &str) -> String {
        self.feed(input);
        String::from_utf8(self.wire.outbound.take()).unwrap()
    }

    fn after(&mut self, seconds: u64) -> String {
        self.now += Duration::from_secs(seconds);
        self.client.handle_timeout(self.now);
        self.exchange("")
    }

    #[track_caller]
    fn finish<O: Operation<Client>>(&mut self, mut operation: O) -> O::Output {
        operation.advance(&mut self.client).done().unwrap()
    }

    /// Publishes one message, and gives its confirm and the prefix of the publisher's inbox.
    fn first_publish(&mut self, options: PublisherOptions) -> (Publisher, Confirm, String) {
        let publisher = Context::new().publisher(&mut self.client, options);
        let confirm = self.finish(publisher.enqueue(Message::new("s", "one")));
        let inbox = inbox(&self.exchange(""));
        self.feed("PONG\r\n");
        (publisher, confirm.unwrap(), inbox)
    }

    fn consume(&mut self, pull: Pull) -> (Messages, String) {
        self.consume_with(pull, -1)
    }

    fn consume_with(&mut self, pull: Pull, max_ack_pending: i64) -> (Messages, String) {
        let mut info = ConsumerInfo::default();
        info.config.max_ack_pending = max_ack_pending;
        (info.stream_name, info.name) = ("S".into(), "C".into());
        let messages = self.finish(Context::new().consume(&info, pull)).unwrap();
        let inbox = inbox(&self.exchange(""));
        self.feed("PONG\r\n");
        (messages, inbox)
    }
}

fn inbox(sent: &str) -> String {
    let found = sent.split_whitespace().find_map(|it| it.strip_suffix('*'));
    found.unwrap().into()
}

fn answer(inbox: &str, number: u64, body: &str) -> String {
    format!("MSG {inbox}{number} 2 {}\r\n{body}\r\n", body.len())
}

fn status(inbox: &str, number: u64, text: &str) -> String {
    let size = text.len() + "NATS/1.0 \r\n\r\n".len();
    format!("HMSG {inbox}{number} 2 {size} {size}\r\nNATS/1.0 {text}\r\n\r\n\r\n")
}

const STORED: &str = r#"{"stream":"S", "seq":9}"#;
const DELIVERY: &str = "MSG s 2 $JS.ACK.S.C.1.2.3.4.5 1\r\nx\r\n";

#[test]
fn pipelined_publishes_with_ids_allocate_nothing() {
    let mut rig = Rig::new();
    let (publisher, mut first, inbox) = rig.first_publish(PublisherOptions::with_ids());
    rig.feed(&answer(&inbox, 0, STORED));
    first.cancel(&mut rig.client);
    let (mut confirms, mut next) = (Vec::new(), 1);
    let mut round = |count: u64| {
        let answers = (next..next + count).map(|it| answer(&inbox, it, STORED));
        let answers: String = answers.collect();
        next += count;
        let allocations = measure(|| {
            let enqueue = |_| {
                rig.finish(publisher.enqueue(Message::new("s", &[0; 16])))
                    .unwrap()
            };
            confirms.extend((0..count).map(enqueue));
            rig.feed("");
            rig.wire.outbound.advance(usize::MAX);
            rig.feed(&answers);
            confirms
                .drain(..)
                .for_each(|it| assert_eq!(rig.finish(it).unwrap().sequence, 9));
        });
        allocations.count_total
    };
    for count in [1500, 500, 500, 500] {
        round(count);
    }
    assert_eq!([500; 20].map(round), [0; 20]);
}

#[test]
fn receiving_and_acking_allocate_for_each_pull_and_not_for_each_message() {
    let mut rig = Rig::new();
    let ((mut messages, _), input) = (rig.consume(Pull::new()), DELIVERY.repeat(500));
    let mut round = |_| {
        rig.feed(&input);
        while let Some(item) = messages.next(&mut rig.client).done() {
            let delivery = item.unwrap().unwrap();
            assert_eq!(delivery.metadata().unwrap().pending, 5);
            delivery.settle(&mut rig.client, Settlement::Ack).unwrap();
        }
        rig.feed("");
        rig.wire.outbound.advance(usize::MAX);
    };
    (0..20).for_each(&mut round);
    assert!(measure(|| (0..20).for_each(round)).count_total < 20 * 20);
    assert_eq!(rig.client.stats().messages_sent, 40 * 501 + 1);
}

/// A delivery that says how many more are stored.
fn delivery(pending: usize) -> String {
    format!("MSG s 2 $JS.ACK.S.C.1.2.3.4.{pending} 1\r\nx\r\n")
}

/// A consumer in a backlog, from which `each_milli` messages have come and been read for a while.
fn in_backlog(each_milli: usize, max_ack_pending: i64) -> (Rig, Messages) {
    let mut rig = Rig::new();
    let (mut messages, _) = rig.consume_with(Pull::new().max_messages(1000), max_ack_pending);
    for _ in 0..20 {
        rig.now += Duration::from_millis(1);
        rig.feed(&delivery(100_000).repeat(each_milli));
        while messages.next(&mut rig.client).done().is_some() {}
        rig.exchange("");
    }
    (rig, messages)
}

#[test]
fn reads_rest_only_while_the_server_has_enough_to_send() {
    let rests = |(rig, _): (Rig, Messages)| rig.client.poll_rest().map(|until| until - rig.now);
    assert_eq!(rests(in_backlog(250, -1)), Some(Duration::from_millis(1)));
    assert_eq!(rests(in_backlog(1000, -1)), None, "a pull would not last");
    assert_eq!(
        rests(in_backlog(1, 1)),
        None,
        "each message waits for an ack"
    );
    assert_eq!(rests(in_backlog(250, 250)), None, "the acks would not last");

    let (mut rig, _messages) = in_backlog(250, -1);
    for pending in [10, 0] {
        rig.now += Duration::from_millis(1);
        rig.feed(&delivery(pending));
        assert_eq!(rig.client.poll_rest(), None);
    }
}

#[test]
fn reads_never_rest_while_anything_else_may_arrive() {
    let others: [fn(&mut Rig); 5] = [
        |rig| {
            let _waiting = Request::new("s", "").advance(&mut rig.client);
            rig.exchange("");
            rig.feed("PONG\r\n");
        },
        |rig| drop(ops::Flush::new().advance(&mut rig.client)),
        |rig| {
            let _subscription = rig.client.subscribe("s").unwrap();
            rig.exchange("");
            rig.feed("PONG\r\n");
        },
        |rig| drop(rig.first_publish(PublisherOptions::default())),
        |rig| drop(rig.consume(Pull::new())),
    ];
    for (index, other) in others.into_iter().enumerate() {
        let (mut rig, _messages) = in_backlog(250, -1);
        other(&mut rig);
        rig.exchange("");
        assert_eq!(rig.client.poll_rest(), None, "{index}");
    }
}

#[test]
fn a_publish_that_later_ones_keep_from_room_has_a_deadline_of_its_own() {
    let (mut rig, mut options) = (Rig::new(), PublisherOptions::default());
    (options.limits.max_count, options.resend_after) = (1, Duration::MAX);
    options.limits.confirm_timeout = Duration::from_secs(3);
    let (publisher, _first, inbox) = rig.first_publish(options);
    let mut starved = publisher.enqueue(Message::new("s", "starved"));
    for number in 0..3 {
        assert!(starved.advance(&mut rig.client).done().is_none());
        rig.feed(&answer(&inbox, number, STORED));
        let _later = rig.finish(publisher.enqueue(Message::new("s", "later")));
        rig.after(1);
    }
    let timeout = Halt::Timeout(options.limits.confirm_timeout);
    assert_eq!(
        rig.finish(starved).unwrap_err().reason(),
        &Reason::NotSent(timeout)
    );
}

#[test]
fn a_consumers_drain_has_a_deadline_on_a_link_that_stays_alive() {
    let mut rig = Rig::new();
    let (mut messages, _) = rig.consume(Pull::new());
    messages.drain(&mut rig.client);
    for _ in 0..6 {
        rig.feed("PING\r\n");
        assert!(messages.next(&mut rig.client).done().is_none());
        rig.after(5);
    }
    let last = messages.next(&mut rig.client).done().flatten().unwrap();
    let timeout = exuvia_nats_proto::Error::DrainTimeout(Duration::from_secs(30));
    assert_eq!(last.unwrap_err(), Error::Core(timeout));
}

#[test]
fn an_inbox_prefix_cannot_add_a_line() {
    let mut config: Config = "localhost".parse().unwrap();
    config.inbox_prefix = "a 1\r\nPUB forged 0\r\n\r\nSUB b".into();
    let (mut rig, mut info) = (Rig::with(config), ConsumerInfo::default());
    (info.stream_name, info.name) = ("S".into(), "C".into());
    let js = Context::new();
    let publisher = js.publisher(&mut rig.client, PublisherOptions::default());
    let publish = rig.finish(publisher.enqueue(Message::new("s", "")));
    let request = rig.finish(Request::new("s", ""));
    let mut messages = rig.finish(js.consume(&info, Pull::new())).unwrap();
    assert!(!rig.exchange("").contains("forged"));
    let item = messages.next(&mut rig.client).done().flatten().unwrap();
    let errors = [
        publish.unwrap_err().to_string(),
        request.unwrap_err().to_string(),
        item.unwrap_err().to_string(),
    ];
    for error in errors {
        assert!(error.contains("the reply subject has a space"), "{error}");
    }
}

#[test]
fn silence_leads_to_a_resend_only_once_the_server_has_read_everything() {
    let mut rig = Rig::new();
    let (_, confirm, inbox) = rig.first_publish(PublisherOptions::default());
    assert_eq!(rig.after(1), "PING\r\n");
    assert!(!rig.after(3).contains("PUB"));
    rig.feed("PONG\r\n");
    assert!(rig.after(1).ends_with("one\r\n"));
    rig.feed(&answer(&inbox, 0, STORED));
    assert!(rig.finish(confirm).unwrap().may_be_duplicate);
}

#[test]
fn a_publish_with_an_id_is_not_resent_after_the_duplicate_window() {
    let (mut rig, mut options) = (Rig::new(), PublisherOptions::with_ids());
    options.duplicate_window = Duration::from_secs(2);
    let (_, confirm, _) = rig.first_publish(options);
    rig.after(1);
    rig.feed("PONG\r\n");
    assert_eq!(rig.after(1), "");
    let error = rig.finish(confirm).unwrap_err();
    assert_eq!(
        error.reason(),
        &Reason::Unknown(Halt::Timeout(options.duplicate_window))
    );
    assert!(error.message().unwrap().message_id().is_some());
}

#[test]
fn a_publish_that_is_told_to_try_again_says_that_it_was_overtaken() {
    let mut rig = Rig::new();
    let (publisher, first, inbox) = rig.first_publish(PublisherOptions::default());
    let second = rig
        .finish(publisher.enqueue(Message::new("s", "two")))
        .unwrap();
    rig.exchange("");
    rig.exchange(&answer(
        &inbox,
        0,
        r#"{"error":{"code":409,"err_code":10158}}"#,
    ));
    rig.feed(&answer(&inbox, 1, STORED));
    assert!(rig.after(1).ends_with("one\r\n"));
    rig.feed(&answer(&inbox, 0, STORED));
    let flags = [first, second].map(|it| {
        rig.finish(it)
            .map(|it| (it.may_be_overtaken, it.may_be_duplicate))
    });
    assert_eq!(flags, [Ok((true, false)), Ok((false, false))]);
}

#[test]
fn an_answer_that_is_not_a_streams_is_no_confirm() {
    for body in ["", "{}", "ok", r#"{"stream":"S","seq":-1}"#] {
        let mut rig = Rig::new();
        let (_, confirm, inbox) = rig.first_publish(PublisherOptions::default());
        rig.feed(&answer(&inbox, 0, body));
        assert!(matches!(
            rig.finish(confirm).unwrap_err().reason(),
            Reason::UnknownAnswer(_)
        ));
    }
}

#[test]
fn a_batch_starts_again_during_an_election_and_fails_without_a_stream() {
    let mut rig = Rig::new();
    let mut batch = Context::new().batch([Message::new("s", "one")]);
    let mut step = |rig: &mut Rig, input: String| {
        rig.feed(&input.replace(" 2 ", " 0 "));
        batch.advance(&mut rig.client).done()
    };
    assert_eq!(step(&mut rig, String::new()), None);
    let inbox = inbox(&rig.exchange(""));
    assert_eq!(step(&mut rig, status(&inbox, 1, "503")), None);
    assert!(rig.exchange("").contains("STREAM.NAMES"));
    assert_eq!(
        step(&mut rig, answer(&inbox, 2, r#"{"streams":["S"]}"#)),
        None
    );
    assert_eq!(rig.exchange("") + &rig.after(1), "");
    assert_eq!(step(&mut rig, String::new()), None);
    assert!(rig.exchange("").ends_with("one\r\n"));
    assert_eq!(step(&mut rig, status(&inbox, 3, "503")), None);
    rig.exchange("");
    let outcome = step(&mut rig, answer(&inbox, 4, r#"{"streams":null}"#));
    assert_eq!(outcome.unwrap().unwrap_err().reason(), &Reason::NoStream);
}

#[test]
fn a_refused_pull_is_followed_by_a_smaller_one_or_ends_the_consumer() {
    let mut rig = Rig::new();
    let (mut messages, inbox) = rig.consume(Pull::new());
    assert_eq!(
        rig.exchange(&status(&inbox, 1, "409 Exceeded MaxRequestBatch of 300")),
        ""
    );
    assert!(rig.after(1).contains(r#""batch":250,"#));
    rig.feed(&status(&inbox, 1, "409 Consumer Deleted"));
    assert!(
        messages.next(&mut rig.client).done().is_none(),
        "that pull was over"
    );
    rig.feed(&status(&inbox, 2, "400 Bad Request - no"));
    let last = messages.next(&mut rig.client).done().flatten().unwrap();
    assert_eq!(
        last.unwrap_err().to_string(),
        "refused by the server: Bad Request - no (400)"
    );
}

#[test]
fn a_drain_of_the_client_waits_for_the_reader_and_then_for_its_acks() {
    let mut rig = Rig::new();
    let (mut messages, _) = rig.consume(Pull::new());
    assert!(ops::Drain.advance(&mut rig.client).done().is_none());
    assert_eq!(rig.exchange(""), "UNSUB 2\r\nPING\r\n");
    rig.feed(&format!("{DELIVERY}PONG\r\n"));
    let delivery = messages.next(&mut rig.client).done().flatten().unwrap();
    delivery
        .unwrap()
        .settle(&mut rig.client, Settlement::Ack)
        .unwrap();
    assert!(matches!(messages.next(&mut rig.client).done(), Some(None)));
    assert!(rig.exchange("").starts_with("PUB $JS.ACK.S.C."));
    assert!(ops::Drain.advance(&mut rig.client).done().is_none());
    assert!(rig.exchange("").contains("PING"));
    rig.feed("PONG\r\n");
    assert_eq!(rig.finish(ops::Drain), Ok(()));
}

#[test]
fn metadata_is_read_from_both_forms_of_ack_subject() {
    let read = |subject: &'static str| {
        let it = Metadata::parse(subject.as_bytes())?;
        let numbers = [
            it.deliveries,
            it.stream_sequence,
            it.consumer_sequence,
            it.pending,
        ];
        assert_eq!((it.stream, it.consumer, numbers), ("S", "C", [1, 2, 3, 5]));
        assert_eq!(it.time().unix(), Duration::from_nanos(4));
        Some(it.domain)
    };
    assert_eq!(read("$JS.ACK.S.C.1.2.3.4.5"), Some(None));
    assert_eq!(read("$JS.ACK._.ACCOUNT.S.C.1.2.3.4.5"), Some(None));
    assert_eq!(
        read("$JS.ACK.hub.ACCOUNT.S.C.1.2.3.4.5.later.more"),
        Some(Some("hub"))
    );
    for malformed in [
        "$JS.ACK.hub.S.C.1.2.3.4.5",
        "$JS.ACK.S.C.1.2.3.4.-5",
        "$JS.ACK.",
        "other",
    ] {
        assert_eq!(read(malformed), None);
    }
}

#[test]
fn a_config_keeps_unknown_fields_and_values_at_every_depth() {
    let text =
        r#"{"name":"S","retention":"later","new":[1],"mirror":{"name":"M","new":{"a":true}}}"#;
    let config: StreamConfig = serde_json::from_str(text).unwrap();
    assert_eq!(
        serde_json::json!(config),
        text.parse::<serde_json::Value>().unwrap()
    );
}

proptest! {
    #![proptest_config(seeded::config(256))]

    #[test]
    fn an_ack_subject_is_read_if_it_has_the_tokens_and_the_numbers(
        tokens in prop::collection::vec(prop_oneof![9 => any::<u64>().prop_map(|it| it.to_string()), 1 => Just("é".into())], 0..13),
    ) {
        let numbers = match tokens.len() {
            7 => tokens.get(2..7),
            _ => tokens.get(4..9),
        };
        let expected = numbers.filter(|it| !it.contains(&"é".into())).map(|it| it[1].clone());
        let subject = format!("$JS.ACK.{}", tokens.join("."));
        prop_assert_eq!(Metadata::parse(subject.as_bytes()).map(|it| it.stream_sequence.to_string()), expected);
    }
}
