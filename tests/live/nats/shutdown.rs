//! Draining, closing and dropping.

use std::thread;

use exuvia_tests::{Fault, Nats, Proxy, wait_until};
use exuvia_tokio::nats::{Client, Config, Error};

use super::steps::*;

fn behind_a_proxy(adjust: fn(&mut Config)) -> (Nats, Proxy, Client) {
    let server = Nats::start();
    let proxy = Proxy::start(server.port());
    let mut config = proxy.nats_url().parse().unwrap();
    adjust(&mut config);
    (server, proxy, connect(config))
}

#[test]
fn draining_a_busy_subscription_hands_over_all_that_the_server_had_sent() {
    let (server, proxy, client) = behind_a_proxy(|_| {});
    let mut messages = subscribe(&client, "busy");
    let publisher = connect(server.url());
    proxy.inject(Fault::Silence);
    publish_numbers(&publisher, "busy", 0..20_000);
    messages.drain();
    let numbers = thread::scope(|scope| {
        scope.spawn(|| publish_numbers(&publisher, "busy", 20_000..60_000));
        proxy.heal();
        numbers_to_end(&mut messages)
    });
    assert!(numbers.len() >= 20_000 && numbers.iter().copied().eq(0..numbers.len() as u64));
    assert_eq!(client.stats().messages_received, numbers.len() as u64);
}

#[test]
fn draining_a_busy_client_lets_it_answer_what_was_on_its_way() {
    let (server, proxy, client) = behind_a_proxy(|_| {});
    let mut jobs = subscribe(&client, "jobs");
    let other = connect(server.url());
    let mut results = subscribe(&other, "results");
    proxy.inject(Fault::Silence);
    publish_numbers(&other, "jobs", 0..5000);

    let work = async {
        proxy.heal();
        while let Some(job) = jobs.next().await {
            client
                .publish("results", job.unwrap().body())
                .await
                .unwrap();
        }
    };
    block_on(async { tokio::join!(biased; client.drain(), work).0 }).unwrap();
    results.drain();
    assert_eq!(numbers_to_end(&mut results), Vec::from_iter(0..5000));
    assert_eq!(client.publish("late", "").wait(), Err(Error::Closed));
}

#[test]
fn draining_a_quiet_client_ends_its_subscriptions_and_its_socket() {
    let (_server, proxy, client) = behind_a_proxy(|_| {});
    let mut messages = subscribe(&client, "quiet");
    client.drain().wait().unwrap();
    assert!(block_on(messages.next()).is_none());
    wait_until("the socket's end", || proxy.open() == 0);
}

#[test]
fn a_drain_on_a_dead_link_ends_at_its_deadline() {
    let (_server, proxy, client) = behind_a_proxy(|config| config.drain_timeout = millis(200));
    let (mut one, mut other) = (subscribe(&client, "dead"), subscribe(&client, "dead"));
    publish_numbers(&client, "dead", 0..1);
    proxy.inject(Fault::Silence);
    let timeout = Error::DrainTimeout(millis(200));

    one.drain();
    assert_eq!(number(&next(&mut one).unwrap()), 0);
    assert_eq!(next(&mut one).unwrap_err(), timeout);
    assert_eq!(client.drain().wait(), Err(timeout.clone()));
    assert_eq!(number(&next(&mut other).unwrap()), 0);
    assert_eq!(next(&mut other).unwrap_err(), timeout);
}

#[test]
fn closing_on_a_dead_link_reports_what_is_in_doubt() {
    let (_server, proxy, client) = behind_a_proxy(|config| config.close_timeout = millis(300));
    proxy.inject(Fault::Silence);
    (0..3).for_each(|_| client.publish("dead", "").wait().unwrap());
    let failure = client.close().wait().unwrap_err();
    assert!(matches!(failure, Error::Lost { losses, .. } if losses.in_doubt == 3));
}

#[test]
fn closing_in_an_outage_reports_what_is_unsent() {
    let (_server, proxy, client) = behind_a_proxy(|config| config.close_timeout = millis(100));
    proxy.outage();
    wait_until("the loss", || !client.is_connected());
    (0..3).for_each(|_| client.publish("dead", "").wait().unwrap());
    let failure = client.close().wait().unwrap_err();
    assert!(matches!(failure, Error::Lost { losses, .. } if losses.unsent == 3));
}

#[cfg(target_os = "linux")]
#[test]
fn dropping_the_last_handle_sends_what_it_holds_and_leaves_no_task_thread_or_socket() {
    use exuvia_tests::Isolated;

    let Some(url) = Isolated::input() else {
        let server = Nats::start();
        let observer = connect(server.url());
        let mut seen = subscribe(&observer, "last");
        Isolated::new(&server.url()).run();
        seen.drain();
        return assert_eq!(numbers_to_end(&mut seen), [1, 2]);
    };
    let count = |kind| {
        std::fs::read_dir(format!("/proc/self/{kind}"))
            .unwrap()
            .count()
    };
    let runtime = &super::drivers::RUNTIME;
    let held = || {
        (
            runtime.metrics().num_alive_tasks(),
            count("task"),
            count("fd"),
        )
    };
    let before = held();

    let on_mio = |url: &String| exuvia_mio::nats::connect(url).wait().unwrap();
    let on_tokio = |url: &String| connect(url);
    for (start, body) in [(on_mio as fn(&String) -> Client, "1"), (on_tokio, "2")] {
        let client = start(&url);
        let (_events, messages) = (client.events(), subscribe(&client, "idle"));
        assert_ne!(held(), before);
        client.publish("last", body).wait().unwrap();
        drop((client, messages));
        wait_until("everything to be given back", || held() == before);
    }
}
