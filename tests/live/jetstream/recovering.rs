//! Restarts and cut links.

use exuvia_tests::{Direction, Fault, Proxy, wait_until};

use super::*;

#[test]
fn consumers_resume_after_a_restart_while_nobody_reads_them() {
    let (mut server, js) = with_stream();
    let consumer = durable(&js, |_| {});
    let mut pulled = js.consume(&consumer, Pull::new()).wait().unwrap();
    let mut ordered = js.ordered("S", Ordered::new().only_new()).wait().unwrap();
    for (round, stop) in [(0, Nats::stop as fn(&mut Nats)), (1, Nats::kill)] {
        stop(&mut server);
        server.start_again();
        fill(&js, round * 10..round * 10 + 10);
        wait_until("the deliveries", || {
            info(&js).delivered.stream_seq == round * 10 + 10
        });
    }
    // A server saves a consumer's position lazily, so after the kill it may deliver some again.
    let mut unseen = 0;
    while unseen < 20 {
        let seen = number(&next(&mut pulled));
        assert!(seen <= unseen, "{seen} came before {unseen}");
        unseen = unseen.max(seen + 1);
    }
    expect(&mut ordered, 0..20);
    wait_until("one ordered consumer", || {
        js.consumer_names("S").wait().unwrap().len() == 2
    });
}

#[test]
fn an_ordered_consumer_has_no_gap_or_repeat_across_cuts_and_deletions() {
    let (server, js) = with_stream();
    fill(&js, 0..3000);
    let proxy = Proxy::start(server.port());
    for _ in 0..3 {
        proxy.on_next(Fault::CutAfter(Direction::ToClient, 50_000));
    }
    let reader = connect(&proxy.nats_url()).jetstream();
    let mut messages = reader.ordered("S", Ordered::new()).wait().unwrap();
    expect(&mut messages, 0..3000);
    assert_eq!(proxy.accepted(), 4);

    let names = || js.consumer_names("S").wait().unwrap();
    wait_until("one consumer", || names().len() == 1);
    js.delete_consumer("S", &names()[0]).wait().unwrap();
    fill(&js, 3000..3010);
    expect(&mut messages, 3000..3010);
    js.delete_stream("S").wait().unwrap();
    assert_eq!(
        code(messages.blocking().next().unwrap()),
        ErrorCode::STREAM_NOT_FOUND
    );
}

#[test]
fn an_ack_given_during_an_outage_reaches_the_server() {
    let (server, js) = with_stream();
    fill(&js, 0..1);
    let proxy = Proxy::start(server.port());
    let client = connect(&proxy.nats_url());
    let consumer = durable(&js, |config| {
        config.ack_wait = Some(Duration::from_hours(1))
    });
    let delivery = next(
        &mut client
            .jetstream()
            .consume(&consumer, Pull::new())
            .wait()
            .unwrap(),
    );
    proxy.outage();
    wait_until("the loss", || !client.is_connected());
    delivery.ack().unwrap();
    proxy.heal();
    wait_until("the ack", || info(&js).ack_floor.stream_seq == 1);
}
