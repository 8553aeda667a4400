//! The key-value store and the object store on real servers.

mod cluster;
mod interop;
mod kv;
mod kv_faults;
mod object;
mod object_faults;
mod own_loop;

use std::io::{self, Read};
use std::time::Duration;

use exuvia_mio::nats::jetstream::JetStream;
use exuvia_mio::nats::kv::{Error, KeyValue, Watch, Watched};
use exuvia_mio::nats::object::ObjectStore;
use exuvia_mio::nats::{self, Config};
use exuvia_tests::{Nats, PATIENCE};

fn server() -> Nats {
    Nats::builder().jetstream().start()
}

fn connect(url: &str) -> JetStream {
    connect_with_timeout(url, PATIENCE)
}

fn connect_with_timeout(url: &str, request_timeout: Duration) -> JetStream {
    let mut config: Config = url.parse().unwrap();
    config.request_timeout = request_timeout;
    nats::connect(config).wait().unwrap().jetstream()
}

/// The key-value bucket `B`.
fn bucket(js: &JetStream, history: u64) -> KeyValue {
    let mut config = nats::kv::Config::new("B");
    config.history = history;
    js.get_or_create_key_value(&config).wait().unwrap()
}

/// The object store `B`.
fn store(js: &JetStream) -> ObjectStore {
    let config = nats::object::Config::new("B");
    js.get_or_create_object_store(&config).wait().unwrap()
}

/// The next change, or `None` for the mark after the initial values.
#[track_caller]
fn next<T>(watch: &mut Watch<T>) -> Option<T> {
    match watch.blocking().next().unwrap().unwrap() {
        Watched::Change(change) => Some(change),
        Watched::CaughtUp => None,
    }
}

fn initial<T>(watch: &mut Watch<T>) -> Vec<T> {
    std::iter::from_fn(|| next(watch)).collect()
}

/// Bytes whose period divides no chunk size.
fn content(size: usize) -> Vec<u8> {
    let mut bytes = Vec::from_iter(0..251).repeat(size / 251 + 1);
    bytes.truncate(size);
    bytes
}

fn read(store: &ObjectStore, name: &str) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    let read = store.get(name).wait()?.read_to_end(&mut bytes);
    read.map(|_| bytes).map_err(cause)
}

fn cause(error: io::Error) -> Error {
    error.downcast().unwrap()
}

/// How many versions have chunks in the store `B`.
fn versions(js: &JetStream) -> usize {
    let subjects = js.stream_subjects("OBJ_B", "$O.B.C.>").wait();
    subjects.unwrap().len()
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, Error>, words: &str) {
    let text = result.unwrap_err().to_string();
    assert!(text.contains(words), "{text}");
}
