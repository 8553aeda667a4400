//! Three servers, whose leaders are killed.

use std::thread;

use exuvia_tests::wait_for;

use super::*;

fn replicated() -> ([Nats; 3], String, JetStream) {
    let nodes = Nats::builder().jetstream().cluster();
    let urls = nodes.each_ref().map(Nats::url).join(",");
    let js = connect(&urls).jetstream_in(Context::new().timeout(millis(1000)));
    let mut config = stream();
    config.num_replicas = 3;
    wait_for("the stream", || js.create_stream(&config).wait().ok());
    (nodes, urls, js)
}

/// The index of the leader, once both other servers follow it.
fn leader(nodes: &[Nats], cluster: impl Fn() -> Option<Cluster>) -> usize {
    wait_for("a leader with current replicas", || {
        let cluster = cluster().filter(|it| it.replicas.iter().all(|it| it.current))?;
        nodes
            .iter()
            .position(|node| Some(node.name()) == cluster.leader)
    })
}

#[test]
fn publishes_with_ids_are_stored_once_and_read_in_order_while_leaders_are_killed() {
    const COUNT: u64 = 100_000;
    let (mut nodes, urls, js) = replicated();
    let mut options = PublisherOptions::with_ids();
    options.limits.max_count = 2000;
    let publisher = connect(&urls).jetstream().publisher_with(options);
    let reader = connect(&urls).jetstream();
    let mut messages = wait_for("the consumer", || {
        reader.ordered("S", Ordered::new()).wait().ok()
    });
    let reading = thread::spawn(move || {
        let read = |_| {
            let delivery = next(&mut messages);
            (
                delivery.metadata().unwrap().stream_sequence,
                number(&delivery),
            )
        };
        (0..COUNT).map(read).collect::<Vec<_>>()
    });

    let (mut confirms, mut victim) = (Vec::new(), 0);
    for number in 0..COUNT {
        match number {
            20_000 | 60_000 => victim = leader(&nodes, || js.stream_info("S").wait().ok()?.cluster),
            30_000 | 70_000 => nodes[victim].kill(),
            40_000 | 80_000 => nodes[victim].start_again(),
            _ => {}
        }
        confirms.push(
            publisher
                .enqueue(Message::new("s.n", number.to_string()))
                .wait()
                .unwrap(),
        );
    }
    let sequences = confirms.into_iter().map(|it| it.wait().unwrap().sequence);
    let mut confirmed: Vec<_> = sequences.zip(0..).collect();
    confirmed.sort_unstable();

    let state = wait_for("the state", || js.stream_info("S").wait().ok()).state;
    assert_eq!(state.messages, COUNT);
    let read = reading.join().unwrap();
    assert_eq!(
        read.iter()
            .zip(&confirmed)
            .find(|(read, confirmed)| read != confirmed),
        None
    );
}

#[test]
fn a_pull_consumer_resumes_when_its_leader_steps_down_or_is_killed() {
    let (mut nodes, _, js) = replicated();
    let consumer = wait_for("the consumer", || {
        js.create_consumer("S", &ConsumerConfig::durable("C"))
            .wait()
            .ok()
    });
    let leading =
        |nodes: &[Nats]| leader(nodes, || js.consumer_info("S", "C").wait().ok()?.cluster);
    // No pull expires in time to hide one that was lost.
    let pull = Pull::new().expires(Duration::from_hours(1));
    let readers = nodes.each_ref().map(|node| {
        let mut config: nats::Config = node.url().parse().unwrap();
        config.discover = false;
        nats::connect(config).wait().unwrap().jetstream()
    });
    let round = |nodes: &mut [Nats], number: u64, fault: fn(&mut Nats)| {
        let leader = leading(nodes);
        let reader = &readers[(leader + 1) % 3];
        let mut messages = reader.consume(&consumer, pull.clone()).wait().unwrap();
        wait_for("a waiting pull", || {
            js.consumer_info("S", "C")
                .wait()
                .ok()
                .filter(|it| it.num_waiting > 0)
        });
        fault(&mut nodes[leader]);
        fill(reader, number..number + 1);
        let delivery = messages
            .blocking()
            .map(Result::unwrap)
            .find(|it| super::number(it) == number);
        let delivery = delivery.unwrap();
        wait_for("the ack", || delivery.ack_confirmed().wait().ok());
    };
    round(&mut nodes, 0, |node| {
        drop(node.request("$JS.API.CONSUMER.LEADER.STEPDOWN.S.C", ""))
    });
    round(&mut nodes, 1, Nats::kill);
}
