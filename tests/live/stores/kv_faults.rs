//! Key-value buckets across cut links and restarts.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;

use exuvia_mio::nats::kv::Select;
use exuvia_tests::{Direction, Fault, Proxy, wait_until};

use super::*;

#[test]
fn a_watch_that_nobody_polls_resumes_after_restarts_with_no_gap_repeat_or_pile_of_consumers() {
    let mut server = server();
    let js = connect_with_timeout(&server.url(), Duration::from_secs(5));
    let kv = bucket(&js, 1);
    let mut watch = kv.watch(Select::all()).wait().unwrap();
    assert_eq!(next(&mut watch), None);
    for number in 1..=30 {
        assert_eq!(kv.put(&format!("k{number}"), "v").wait(), Ok(number));
        if number % 10 == 5 {
            server.restart();
        }
    }
    for number in 1..=30 {
        assert_eq!(next(&mut watch).unwrap().revision, number);
    }
    kv.put("last", "v").wait().unwrap();
    assert_eq!(next(&mut watch).unwrap().key, "last");
    let consumers = || js.consumer_names("KV_B").wait().unwrap().len();
    wait_until("one consumer", || consumers() == 1);
    drop(watch);
    wait_until("no consumer", || consumers() == 0);
}

#[test]
fn a_write_whose_answer_is_lost_is_stored_once() {
    let server = server();
    let proxy = Proxy::start(server.port());
    let kv = bucket(&connect(&proxy.nats_url()), 10);
    kv.put("k", "one").wait().unwrap();
    proxy.inject(Fault::CutAfter(Direction::ToClient, 1));
    assert_eq!(kv.update("k", "two", 1).wait(), Ok(2));
    assert_eq!(
        (kv.history("k").wait().unwrap().len(), proxy.accepted()),
        (2, 2)
    );
}

#[test]
fn a_resent_update_that_lost_to_another_is_a_conflict() {
    let server = server();
    let proxy = Proxy::start(server.port());
    let [far, near] = [proxy.nats_url(), server.url()].map(|url| bucket(&connect(&url), 1));
    far.put("k", "one").wait().unwrap();
    near.update("k", "theirs", 1).wait().unwrap();
    proxy.inject(Fault::CutAfter(Direction::ToClient, 1));
    assert_eq!(
        far.update("k", "ours", 1).wait(),
        Err(Error::Conflict("k".into()))
    );
    assert_eq!(proxy.accepted(), 2);
}

#[test]
fn a_write_is_not_resent_after_the_duplicate_window() {
    let server = server();
    let (proxy, js) = (Proxy::start(server.port()), connect(&server.url()));
    let mut config = nats::kv::Config::new("B");
    config.max_age = Some(Duration::from_millis(200));
    let direct = js.create_key_value(&config).wait().unwrap();
    let kv = bucket(&connect(&proxy.nats_url()), 1);
    let state = || direct.status().wait().unwrap().stream.state;
    proxy.inject(Fault::SilenceAfter(Direction::ToClient, 0));
    thread::scope(|scope| {
        let put = scope.spawn(|| kv.put("k", "v").wait());
        wait_until("its expiry", || {
            state().last_seq == 1 && state().messages == 0
        });
        proxy.cut();
        assert!(matches!(put.join().unwrap(), Err(Error::Unknown(_))));
    });
    assert_eq!(state().last_seq, 1);
}

#[test]
fn concurrent_increments_across_restarts_are_neither_lost_nor_doubled() {
    let mut server = server();
    let url = server.url();
    bucket(&connect(&url), 1)
        .put("counts", "{}")
        .wait()
        .unwrap();
    let (stop, total) = (AtomicBool::new(false), AtomicU64::new(0));
    let parse = |value: &[u8]| serde_json::from_slice::<BTreeMap<u8, u64>>(value).unwrap();

    // The value has a count for each writer, so each knows exactly what its own must be.
    let increment = |writer: u8, kv: KeyValue| {
        let mut possible = 0..=0;
        loop {
            let Ok(entry) = kv.get("counts").wait() else {
                continue;
            };
            let entry = entry.unwrap();
            let mut counts = parse(&entry.value);
            let own = *counts.entry(writer).or_default();
            assert!(possible.contains(&own), "{own} is not in {possible:?}");
            if stop.load(Relaxed) {
                return;
            }
            counts.insert(writer, own + 1);
            let counts = serde_json::to_vec(&counts).unwrap();
            possible = match kv.update("counts", counts, entry.revision).wait() {
                Ok(_) => {
                    total.fetch_add(1, Relaxed);
                    own + 1..=own + 1
                }
                Err(Error::Unknown(_)) => own..=own + 1,
                Err(_) => own..=own,
            };
        }
    };
    thread::scope(|scope| {
        for writer in 0..4 {
            let js = connect_with_timeout(&url, Duration::from_millis(500));
            let kv = exuvia_tests::wait_for("the bucket", || js.key_value("B").wait().ok());
            scope.spawn(move || increment(writer, kv));
        }
        let _stop = Stop(&stop);
        for round in 0..4 {
            if round > 0 {
                server.restart();
            }
            let goal = total.load(Relaxed) + 40;
            wait_until("more increments", || total.load(Relaxed) >= goal);
        }
    });
    let last = bucket(&connect(&url), 1)
        .get("counts")
        .wait()
        .unwrap()
        .unwrap();
    let sum: u64 = parse(&last.value).values().sum();
    assert!(sum >= total.into_inner());
    assert_eq!(last.revision, sum + 1);
}

/// Ends the writers, after a failed assertion too.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}
