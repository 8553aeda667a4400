//! Dialling, credentials and features that are off.

use std::future::{pending, ready};
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use exuvia_runtime::Options;
use exuvia_runtime::link::{Cause, Lifecycle};

use crate::pipe::{Bench, REFUSING, SILENT};
use crate::raw::Raw;

fn v4(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

fn v6(port: u16) -> SocketAddr {
    (Ipv6Addr::LOCALHOST, port).into()
}

fn resolving_to(addresses: Vec<SocketAddr>) -> Bench {
    Bench::start(Options::new("broker:9").resolver(move |_, _| ready(Ok(addresses.clone()))))
}

#[test]
fn silent_addresses_cannot_use_up_the_dial_timeout() {
    for silent in [1, 3, 40] {
        let mut bench = resolving_to([vec![v4(SILENT); silent], vec![v4(9)]].concat());
        assert_eq!(bench.network.dialled.len(), 1);
        bench.run_out();
        assert!(bench.client.is_up());
        assert!(bench.now.since_origin() < Duration::from_secs(1));
    }
}

#[test]
fn the_families_alternate_and_a_refusal_starts_the_next_at_once() {
    let bench = resolving_to(vec![v6(REFUSING), v6(REFUSING), v4(9)]);
    assert_eq!(bench.network.dialled, [v6(REFUSING), v4(9)]);
    assert!(bench.client.is_up());
}

#[test]
fn a_failed_dial_names_every_address() {
    resolving_to(vec![v6(REFUSING), v4(REFUSING)])
        .assert_lost("connection refused at [::1]:2, connection refused at 127.0.0.1:2");
    resolving_to(vec![]).assert_lost("name lookup failed: the name has no address");
}

#[test]
fn a_lookup_that_fails_or_stalls_fails_the_attempt() {
    let failing = |_, _| ready(Err(io::Error::other("no such name")));
    Bench::start(Options::new("broker:9").resolver(failing)).assert_lost("no such name");

    let mut bench = Bench::start(Options::new("broker:9").resolver(|_, _| pending()));
    bench.run_out();
    bench.assert_lost("no connection within 10s");
}

#[test]
fn credentials_are_fetched_anew_for_each_attempt() {
    let count = AtomicUsize::new(0);
    let mut bench = Bench::start(Options::new("127.0.0.1:9").credentials(move |challenge| {
        let count = count.fetch_add(1, Ordering::Relaxed);
        ready(String::from_utf8(challenge).map(|challenge| format!("{challenge} {count}")))
    }));
    bench.client.reconnect();
    bench.run_out();
    assert_eq!(bench.client.logins, ["nonce 0", "nonce 1"]);
}

#[test]
fn a_providers_error_fails_the_attempt() {
    let options = Options::new("127.0.0.1:9").blocking_credentials(|_| Err("the vault is sealed"));
    Bench::start(options).assert_lost("no usable credentials: the vault is sealed");
}

#[test]
fn a_provider_that_never_answers_is_dropped_with_its_attempt() {
    let held = Arc::new(());
    let watch = Arc::downgrade(&held);
    let mut bench = Bench::start(Options::new("127.0.0.1:9").credentials(move |_| {
        let held = watch.upgrade();
        async move {
            let _held = held;
            pending::<Result<_, Cause>>().await
        }
    }));
    assert_eq!(Arc::strong_count(&held), 2);
    bench.run_out();
    bench.assert_lost("no handshake within 10s");
    assert_eq!(Arc::strong_count(&held), 1);
}

#[test]
fn a_malformed_address_is_reported_when_the_options_are_used() {
    assert!(Options::<Raw>::new("no port").split().is_err());
}

#[cfg(not(feature = "tls"))]
#[test]
fn tls_in_a_build_without_it_is_an_error() {
    let mut bench = Bench::start("127.0.0.1:9");
    bench.pipe().say(crate::raw::UPGRADE);
    bench.assert_lost("enable Exuvia's `tls` feature");
}

#[cfg(not(feature = "websocket"))]
#[test]
fn websocket_in_a_build_without_it_is_an_error() {
    let mut config: crate::raw::Config = "127.0.0.1:9".parse().unwrap();
    config.endpoint.websocket = Some("/".into());
    Bench::start(Options::from_config(config)).assert_lost("enable Exuvia's `websocket` feature");
}
