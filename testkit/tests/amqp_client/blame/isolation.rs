//! Fault isolation in a full window, over a link with latency.

use std::mem;
use std::time::Duration;

use exuvia_testkit::PeerId;

use crate::rig::*;

const MAX_BODY_SIZE: usize = 100;

/// A publisher whose every round trip to the in-memory broker takes `latency`.
struct SlowLink {
    rig: Rig,
    peer: PeerId,
    publisher: PublisherId,
    latency: Duration,
    /// Replaces the text of `channel.close`, as another broker would.
    reply_text: Option<&'static [u8]>,
    /// How many bytes reach the broker in one round trip.
    bytes_per_round_trip: usize,
    round_trip_count: usize,
}

impl SlowLink {
    fn new(latency: Duration) -> Self {
        let mut rig = Rig::connected();
        rig.broker.config_mut().max_message_size = MAX_BODY_SIZE as u64;
        let publisher = rig.publisher();
        Self {
            peer: rig.peer.take().unwrap(),
            rig,
            publisher,
            latency,
            reply_text: None,
            bytes_per_round_trip: usize::MAX,
            round_trip_count: 0,
        }
    }

    fn run_round_trip(&mut self) {
        let rig = &mut self.rig;
        rig.run();
        let byte_count = rig.sent.len().min(self.bytes_per_round_trip);
        let unsent = rig.sent.split_off(byte_count);
        let output = mem::replace(&mut rig.sent, unsent);
        let (mut input, mut frames, mut offset) = (Vec::new(), Vec::new(), 0);
        rig.broker.handle_read(rig.now, self.peer, &output);
        rig.broker.poll_transmit(rig.now, self.peer, &mut input);
        while let Some((mut frame, length)) = Frame::parse(&input[offset..]).unwrap() {
            if let Frame::Method(_, Method::ChannelClose(close)) = &mut frame {
                close.reply_text = self.reply_text.unwrap_or(close.reply_text);
            }
            frames.push(frame);
            offset += length;
        }
        rig.pass(self.latency);
        rig.feed(encode(&frames));
        self.round_trip_count += 1;
    }

    /// Publishes `count` numbered messages, with `faulty` ones at the given indices. Checks that
    /// only those fail, and that the rest are stored in order with at most one more copy.
    fn assert_isolated(&mut self, count: usize, faulty: &[(usize, Message<'static>)]) {
        let find_faulty = |index| faulty.iter().find(|(at, _)| *at == index);
        let publishes = Vec::from_iter((0..count).map(|index| {
            let message = match find_faulty(index) {
                Some((_, message)) => message.clone(),
                None => to_q(index.to_string()),
            };
            self.rig.start_publish(self.publisher, message)
        }));
        let mut outcomes = Vec::new();
        for mut publish in publishes {
            outcomes.push(loop {
                match publish.advance(&mut self.rig.client) {
                    Step::Done(outcome) => break outcome,
                    Step::Wait(_) => self.run_round_trip(),
                }
            });
        }
        let mut copy_counts = vec![0; count];
        let mut first_copies = Vec::new();
        for body in self.rig.stored() {
            let index: usize = body.parse().unwrap();
            copy_counts[index] += 1;
            if copy_counts[index] == 1 {
                first_copies.push(index);
            }
        }
        assert!(first_copies.is_sorted());
        for (index, outcome) in outcomes.iter().enumerate() {
            match (find_faulty(index), outcome) {
                (Some(_), Err(error)) if matches!(error.reason(), Reason::Refused(_)) => {}
                (None, Ok(confirmed)) => {
                    let allowed = 1..=1 + usize::from(confirmed.may_be_duplicate);
                    assert!(allowed.contains(&copy_counts[index]), "publish {index}");
                }
                _ => panic!("publish {index}: {outcome:?}"),
            }
        }
    }

    #[track_caller]
    fn assert_round_trips_below(&self, limit: usize) {
        let count = self.round_trip_count;
        assert!(count < limit, "{count} round trips");
    }
}

impl Rig {
    /// Starts a publish, and leaves the driver asleep.
    fn start_publish(
        &mut self,
        id: PublisherId,
        message: Message<'static>,
    ) -> ops::Publish<'static> {
        let mut publish = ops::publish(id, message);
        assert!(publish.advance(&mut self.client).done().is_none());
        publish
    }
}

fn build_wrong_user() -> Message<'static> {
    to_q("faulty").edit_properties(|properties| properties.user_id = Some("bob".into()))
}

/// One message for each reason for which the broker refuses content.
fn build_faulty_messages() -> [Message<'static>; 4] {
    [
        build_wrong_user(),
        to_q("faulty").edit_properties(|properties| properties.expiration = Some("soon".into())),
        to_q(vec![0; MAX_BODY_SIZE + 1]),
        to_q("faulty").with_header("CC", "not an array"),
    ]
}

#[test]
fn a_refused_publish_at_the_end_of_a_full_window_is_found_in_a_few_round_trips() {
    for (faulty, latency_ms) in build_faulty_messages()
        .into_iter()
        .zip([10, 100, 100, 1000])
    {
        let mut link = SlowLink::new(latency_ms * MILLI);
        link.assert_isolated(10_000, &[(9_999, faulty)]);
        link.assert_round_trips_below(10);
    }
}

#[test]
fn a_publish_to_a_deleted_exchange_is_found_in_a_few_round_trips() {
    let mut link = SlowLink::new(100 * MILLI);
    let broker = &mut link.rig.broker;
    broker.declare_exchange("x", ExchangeKind::Fanout).unwrap();
    let message = Message::to("x", "", "faulty").allow_unroutable();
    let first = link.rig.enqueue(link.publisher, message.clone());
    link.run_round_trip();
    link.rig.finish(first).unwrap();
    link.rig.broker.delete_exchange("x");
    link.assert_isolated(1000, &[(900, message)]);
    link.assert_round_trips_below(15);
}

#[test]
fn several_refused_publishes_each_fail_alone() {
    let indices = (1..=20).map(|step| step * 100 - 1);
    let faulty = Vec::from_iter(indices.zip(build_faulty_messages().into_iter().cycle()));
    // Together they take longer than `confirm_timeout`.
    let mut link = SlowLink::new(secs(1));
    link.assert_isolated(2000, &faulty);
    link.assert_round_trips_below(8 * faulty.len());
}

#[test]
fn publishes_behind_a_refused_one_are_pipelined_whatever_the_reply_text() {
    let mut link = SlowLink::new(10 * MILLI);
    link.reply_text = Some(b"refused");
    link.assert_isolated(10_000, &[(10, build_wrong_user())]);
    link.assert_round_trips_below(20);
}

#[test]
fn no_publish_times_out_while_suspects_are_resent_one_by_one() {
    let mut link = SlowLink::new(100 * MILLI);
    link.reply_text = Some(b"refused");
    link.assert_isolated(10_000, &[(9_999, build_wrong_user())]);
}

#[test]
fn a_publish_that_waits_for_capacity_does_not_time_out_during_isolation() {
    let mut link = SlowLink::new(secs(1));
    let mut limits = PublishLimits::default();
    limits.max_count = 100;
    link.publisher = link.rig.client.publisher(Some(limits));
    link.reply_text = Some(b"refused");
    link.assert_isolated(150, &[(99, build_wrong_user())]);
}

#[test]
fn no_publish_times_out_while_a_slow_upload_is_being_confirmed() {
    let mut link = SlowLink::new(secs(1));
    link.bytes_per_round_trip = 500;
    link.assert_isolated(1000, &[]);
    assert!(link.round_trip_count > 60);
    assert_eq!(link.rig.client.stats().resends, 0);
}

#[test]
fn publishes_behind_one_that_closes_the_connection_are_pipelined() {
    let mut rig = Rig::connected();
    let publisher = rig.publisher();
    let close = ConnectionClose {
        reply_code: 541,
        ..Default::default()
    };
    rig.take_over();
    let confirms = ["faulty", "a", "b", "c"].map(|body| rig.enqueue(publisher, to_q(body)));
    // The first close makes suspects, and the second has only `faulty` in flight.
    for _ in 0..2 {
        rig.broker.hold_confirms();
        rig.feed(method(0, close));
        rig.restore(Net::Broker);
        rig.run();
    }
    let [faulty, ..] = confirms;
    assert!(matches!(reason(&rig.finish(faulty)), Reason::Refused(_)));
    // `a` verifies the exchange on the new connection, and then the rest go together.
    assert_eq!(rig.stored(), ["faulty", "a"]);
    rig.feed(confirm_through(1));
    assert_eq!(rig.stored(), ["faulty", "a", "b", "c"]);
}
