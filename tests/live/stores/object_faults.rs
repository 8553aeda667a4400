//! Damaged objects, and puts that do not get through.

use std::io::Write;
use std::thread;

use exuvia_mio::nats::jetstream::{Lookup, Message, Purge};
use exuvia_mio::nats::object::Config;
use exuvia_tests::{Direction, Fault, Proxy, wait_until};
use serde_json::{Value, json};

use super::*;

/// Where the metadata of the object `a` is.
const RECORD: &str = "$O.B.M.YQ==";

fn overwrite_record(js: &JetStream, body: &str) {
    let message = Message::new(RECORD, body).header("Nats-Rollup", "sub");
    js.publish(message).wait().unwrap();
}

#[test]
fn an_object_that_differs_from_its_metadata_is_an_error_and_never_a_short_read() {
    let server = server();
    let js = connect(&server.url());
    let store = store(&js);
    for size in [100, 300_000] {
        store.put("a", content(size)).wait().unwrap();
        let record = js.get_message("OBJ_B", Lookup::Last(RECORD)).wait();
        let record: Value = serde_json::from_slice(&record.unwrap().unwrap().body).unwrap();
        for (field, value, words) in [
            ("digest", json!("SHA-256=AAAA"), "digest"),
            ("digest", Value::Null, "digest"),
            ("size", json!(0), "digest"),
            ("size", json!(size - 1), "longer"),
            ("size", json!(size + 1), "truncated"),
            ("size", json!("large"), "cannot be read"),
            ("nuid", json!("elsewhere"), "truncated"),
            ("nuid", json!(">"), "not valid"),
        ] {
            let mut record = record.clone();
            record[field] = value;
            overwrite_record(&js, &record.to_string());
            assert_refused(read(&store, "a").map(|it| it.len()), words);
        }
    }
}

#[test]
fn a_missing_chunk_fails_every_later_read() {
    let server = server();
    let js = connect(&server.url());
    let store = store(&js);
    store.put("a", content(300_000)).wait().unwrap();
    js.delete_message("OBJ_B", 2).wait().unwrap();
    let mut reader = store.get("a").wait().unwrap();
    for _ in 0..2 {
        let error = io::copy(&mut reader, &mut io::sink()).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::InvalidData);
        assert!(matches!(
            cause(error),
            Error::Truncated { size: 300_000, .. }
        ));
    }
}

#[test]
fn an_object_that_is_purged_while_it_is_read_is_truncated() {
    let server = server();
    let js = connect(&server.url());
    let store = store(&js);
    store.put("a", content(20 << 20)).wait().unwrap();
    let mut reader = store.get("a").wait().unwrap();
    reader.read_exact(&mut [0]).unwrap();
    js.purge_stream("OBJ_B", &Purge::all()).wait().unwrap();
    assert_refused(
        io::copy(&mut reader, &mut io::sink()).map_err(cause),
        "truncated",
    );
}

#[test]
fn bad_metadata_harms_no_other_object_and_can_be_overwritten() {
    let server = server();
    let js = connect(&server.url());
    let store = store(&js);
    store.put("b", "other").wait().unwrap();
    overwrite_record(&js, "not JSON");
    assert_eq!(store.list().wait().unwrap().len(), 1);
    let mut watch = store.watch().wait().unwrap();
    assert_eq!(next(&mut watch).unwrap().meta.name, "b");
    assert_refused(watch.blocking().next().unwrap(), "\"a\" is corrupt");
    assert_eq!(next(&mut watch), None);
    store.put("a", "new").wait().unwrap();

    overwrite_record(&js, r#"{"name":"a","nuid":">","size":1}"#);
    store.delete("a").wait().unwrap();
    assert_eq!(read(&store, "b").unwrap(), b"other");
}

#[test]
fn a_put_that_is_refused_leaves_the_old_version_and_no_chunks() {
    let server = server();
    let js = connect(&server.url());
    let mut config = Config::new("B");
    config.max_bytes = Some(1 << 20);
    let store = js.create_object_store(&config).wait().unwrap();
    store.put("a", "old").wait().unwrap();
    assert_refused(store.put("a", content(6 << 20)).wait(), "maximum bytes");
    let mut writer = store.writer("a");
    assert_refused(
        writer.write_all(&content(6 << 20)).map_err(cause),
        "maximum bytes",
    );
    assert_refused(writer.finish().wait(), "maximum bytes");

    let mut too_much_metadata = nats::object::Meta::from("a");
    too_much_metadata.description = "x".repeat(900 << 10);
    assert_refused(
        store.put(too_much_metadata, content(300_000)).wait(),
        "maximum bytes",
    );
    assert_eq!(
        (read(&store, "a").unwrap(), versions(&js)),
        (b"old".into(), 1)
    );
}

#[test]
fn a_put_that_is_aborted_or_dropped_leaves_the_old_version_and_no_chunks() {
    let server = server();
    let (js, proxy) = (connect(&server.url()), Proxy::start(server.port()));
    let store = store(&connect(&proxy.nats_url()));
    store.put("a", "old").wait().unwrap();
    let begin = || {
        let mut writer = store.writer("a");
        writer.write_all(&content(1 << 20)).unwrap();
        writer
    };
    begin().abort().wait().unwrap();
    assert_eq!(versions(&js), 1);

    // The chunks that are held back arrive on the next connection, after the writer is gone.
    proxy.inject(Fault::SilenceAfter(Direction::ToBroker, 200_000));
    let writer = begin();
    wait_until("a chunk", || versions(&js) == 2);
    drop(writer);
    proxy.cut();
    let last = || js.stream_info("OBJ_B").wait().unwrap().state.last_seq;
    wait_until("the purge", || last() >= 16 && versions(&js) == 1);
    assert_eq!(read(&store, "a").unwrap(), b"old");
}

/// Puts `new` over `old`, and loses the answer to its metadata. `meanwhile` runs once that is stored.
fn put_in_doubt(meanwhile: impl FnOnce(&JetStream)) -> (Nats, JetStream, Result<(), Error>) {
    let server = server();
    let (js, proxy) = (connect(&server.url()), Proxy::start(server.port()));
    let direct = store(&js);
    direct.put("a", "old").wait().unwrap();
    // With so short a window, the metadata cannot be sent again.
    let mut stream = direct.status().wait().unwrap().stream.config;
    stream.duplicate_window = Some(Duration::from_millis(100));
    js.update_stream(&stream).wait().unwrap();

    let mut writer = store(&connect(&proxy.nats_url())).writer("a").chunk_size(3);
    writer.write_all(b"new").unwrap();
    wait_until("the chunk", || {
        writer.flush().is_ok() && writer.stored() == 3
    });
    let answered = |it: &[u8]| it.windows(12).any(|it| it == b"msg_get_resp");
    wait_until("the old record", || {
        answered(&proxy.transcripts()[0].to_client)
    });
    proxy.inject(Fault::SilenceAfter(Direction::ToClient, 0));
    let finish = thread::spawn(|| writer.finish().wait().map(drop));
    wait_until("the metadata", || read(&direct, "a").unwrap() == b"new");
    let stored = std::time::Instant::now();
    meanwhile(&js);
    wait_until("the window's end", || {
        stored.elapsed() > Duration::from_millis(100)
    });
    proxy.cut();
    let result = finish.join().unwrap();
    (server, js, result)
}

#[test]
fn metadata_in_doubt_is_read_back() {
    let (_server, js, result) = put_in_doubt(|_| {});
    assert_eq!(result, Ok(()));
    assert_eq!(
        (read(&store(&js), "a").unwrap(), versions(&js)),
        (b"new".into(), 1)
    );
}

#[test]
fn metadata_in_doubt_that_cannot_be_settled_is_unknown_and_purges_nothing() {
    let (_server, js, result) = put_in_doubt(|js| {
        let mut meta = nats::object::Meta::from("a");
        meta.description = "changed by another client".into();
        store(js).update(meta).wait().unwrap();
    });
    assert!(matches!(result, Err(Error::Unknown(_))), "{result:?}");
    assert_eq!(
        (read(&store(&js), "a").unwrap(), versions(&js)),
        (b"new".into(), 2)
    );
}

#[test]
fn chunks_that_are_confirmed_out_of_order_get_no_metadata() {
    let server = server();
    let js = connect(&server.url());
    let store = store(&js);
    let mut stream = store.status().wait().unwrap().stream.config;
    stream.subjects = vec!["$O.B.M.>".into()];
    js.update_stream(&stream).wait().unwrap();
    let client = nats::connect(server.url()).wait().unwrap();
    let mut chunks = client.subscribe("$O.B.C.>").wait().unwrap();
    client.flush().wait().unwrap();
    thread::scope(|scope| {
        let put = scope.spawn(|| store.put("a", content(200_000)).wait());
        for (sequence, chunk) in [2, 1].into_iter().zip(chunks.blocking()) {
            let answer = format!(r#"{{"stream":"OBJ_B","seq":{sequence}}}"#);
            client.reply(&chunk.unwrap(), answer).wait().unwrap();
        }
        assert_eq!(put.join().unwrap(), Err(Error::OutOfOrder("a".into())));
    });
    assert_eq!(store.info("a").wait(), Ok(None));
}
