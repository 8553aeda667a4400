//! What a key-value bucket does.

use exuvia_mio::nats::jetstream::{Discard, StreamConfig, StreamSource};
use exuvia_mio::nats::kv::{Change, Config, Entry, Kind, Select};
use exuvia_tests::wait_until;

use super::*;

fn value(kv: &KeyValue, key: &str) -> Option<Vec<u8>> {
    kv.get(key).wait().unwrap().map(|it| it.value.into())
}

fn revisions(entries: Vec<Entry>) -> Vec<u64> {
    entries.iter().map(|it| it.revision).collect()
}

#[test]
fn buckets_are_created_opened_updated_listed_and_deleted() {
    let server = server();
    let js = connect(&server.url());
    assert_eq!(
        js.key_value("B").wait().unwrap_err(),
        Error::NoBucket("B".into())
    );
    js.create_stream(&StreamConfig::new("OTHER"))
        .wait()
        .unwrap();
    let kv = js.create_key_value(&Config::new("B")).wait().unwrap();
    kv.put("k", "v").wait().unwrap();

    let mut status = kv.status().wait().unwrap();
    let stream = &status.stream.config;
    assert_eq!((&*stream.name, &*stream.subjects[0]), ("KV_B", "$KV.B.>"));
    assert!(stream.allow_direct && stream.allow_rollup_hdrs && stream.deny_delete);
    assert_eq!((&stream.discard, status.config.history), (&Discard::New, 1));
    assert_eq!(status.stream.state.messages, 1);

    let age = Some(Duration::from_secs(90));
    (status.config.history, status.config.max_age) = (5, age);
    status.config.max_value_size = Some(500);
    let updated = js.update_key_value(&status.config).wait().unwrap();
    assert_eq!(
        (
            updated.config.history,
            updated.stream.config.duplicate_window
        ),
        (5, age)
    );
    assert!(matches!(
        kv.put("k", &[0; 501]).wait(),
        Err(Error::NotStored(_))
    ));
    assert_eq!(js.key_value_names().wait().unwrap(), ["B"]);
    assert_eq!(js.key_values().wait().unwrap()[0].config, updated.config);

    js.delete_key_value("B").wait().unwrap();
    assert_eq!(kv.put("k", "v").wait(), Err(Error::NoBucket("B".into())));
}

#[test]
fn bad_names_are_refused_with_the_rule_that_they_break() {
    let server = server();
    let js = connect(&server.url());
    let kv = bucket(&js, 1);
    for (name, rule) in [
        ("", "empty"),
        ("a.b", "letters"),
        (&"a".repeat(251), "longer"),
    ] {
        assert_refused(js.key_value(name).wait(), rule);
        assert_refused(js.object_store(name).wait(), rule);
    }
    let keys = [
        ("", "empty"),
        (".a", "start"),
        ("a..b", "two"),
        ("a.", "end"),
    ];
    let characters = ["a b", "a\r\nPUB x 0", "a.*", ">", "é"].map(|key| (key, "letters"));
    for (key, rule) in keys.into_iter().chain(characters) {
        assert_refused(kv.put(key, "v").wait(), rule);
        assert_refused(kv.create(key, "v").wait(), rule);
        assert_refused(kv.get(key).wait(), rule);
        assert_refused(kv.get_revision(key, 1).wait(), rule);
        assert_refused(kv.history(key).wait(), rule);
    }
    for pattern in ["a*", ">.a"] {
        assert_refused(kv.watch(pattern).wait(), "whole");
    }
    let mut config = Config::new("C");
    config.history = 65;
    assert_refused(js.create_key_value(&config).wait(), "at most 64");
    assert_eq!(kv.status().wait().unwrap().stream.state.last_seq, 0);
}

#[test]
fn keys_are_put_created_updated_deleted_and_purged() {
    let server = server();
    let kv = bucket(&connect(&server.url()), 10);
    assert_eq!(value(&kv, "a"), None);
    assert_eq!(kv.create("a", "one").wait(), Ok(1));
    assert_eq!(kv.create("a", "two").wait(), Err(Error::Exists("a".into())));
    assert_eq!(kv.update("a", "two", 1).wait(), Ok(2));
    assert_eq!(
        kv.update("a", "x", 1).wait(),
        Err(Error::Conflict("a".into()))
    );
    assert_eq!(kv.put("b/=_-.c", "").wait(), Ok(3));
    assert_eq!(value(&kv, "b/=_-.c").unwrap(), b"");
    assert_eq!(
        kv.get_revision("a", 1).wait().unwrap().unwrap().value,
        "one"
    );
    for other in [0, 3, 99] {
        assert_eq!(kv.get_revision("a", other).wait(), Ok(None));
    }

    assert_refused(kv.apply(Change::delete("a").at(1)).wait(), "revision");
    assert_eq!(kv.delete("a").wait(), Ok(4));
    assert_eq!(value(&kv, "a"), None);
    assert_eq!(kv.entry("a").wait().unwrap().unwrap().kind, Kind::Delete);
    assert_eq!(kv.keys(">").wait().unwrap(), ["b/=_-.c"]);
    assert_eq!(kv.create("a", "again").wait(), Ok(5));
    assert_eq!(revisions(kv.history("a").wait().unwrap()), [1, 2, 4, 5]);
    assert_eq!(kv.keys("*").wait().unwrap(), ["a"]);

    kv.purge("a").wait().unwrap();
    let history = kv.history("a").wait().unwrap();
    assert_eq!((history.len(), history[0].kind), (1, Kind::Purge));
    assert_eq!(kv.history("never").wait(), Ok(vec![]));
}

#[test]
fn a_bucket_without_direct_gets_and_a_mirror_are_read_and_written() {
    let server = server();
    let js = connect(&server.url());
    let origin = StreamConfig::new("KV_OLD").subject("$KV.OLD.>");
    let mut mirror = StreamConfig::new("KV_COPY");
    mirror.mirror = Some(StreamSource::new("KV_OLD"));
    let [origin, mirror] = [origin, mirror].map(|config| {
        js.create_stream(&config).wait().unwrap();
        js.key_value(&config.name[3..])
            .wait()
            .unwrap()
            .any_replica()
    });
    mirror.put("k", "v").wait().unwrap();
    assert_eq!(value(&origin, "k").unwrap(), b"v");
    wait_until("the copy", || value(&mirror, "k").is_some());
}

#[test]
fn both_stores_work_through_a_domain() {
    let server = Nats::builder().jetstream_with("domain: hub").start();
    let client = nats::connect(server.url()).wait().unwrap();
    let js = client.jetstream_in(nats::jetstream::Context::with_domain("hub").unwrap());
    let kv = bucket(&js, 1);
    kv.put("k", "v").wait().unwrap();
    assert_eq!(value(&kv, "k").unwrap(), b"v");
    assert_eq!(
        kv.update("k", "w", 9).wait(),
        Err(Error::Conflict("k".into()))
    );
    store(&js).put("o", "content").wait().unwrap();
    assert_eq!(read(&store(&js), "o").unwrap(), b"content");
}

#[test]
fn watches_start_where_they_are_told_and_mark_the_end_of_the_initial_values() {
    let server = server();
    let kv = bucket(&connect(&server.url()), 10);
    let watch = |select: Select| kv.watch(select).wait().unwrap();
    let mut from_empty = watch(Select::all());
    assert_eq!(next(&mut from_empty), None);
    for key in ["a.x", "a.x", "a.y", "b"] {
        kv.put(key, "v").wait().unwrap();
    }
    let cases: [(Select, &[u64]); 5] = [
        (Select::all(), &[2, 3, 4]),
        ("a.*".into(), &[2, 3]),
        (Select::keys("a.x").history(), &[1, 2]),
        (Select::all().from_revision(3), &[3, 4]),
        (Select::all().updates_only(), &[]),
    ];
    let watches = cases.map(|(select, expected)| {
        let mut watch = watch(select);
        assert_eq!(revisions(initial(&mut watch)), expected);
        watch
    });
    kv.delete("a.x").wait().unwrap();
    for mut watch in watches {
        let entry = next(&mut watch).unwrap();
        assert_eq!((&*entry.key, entry.kind), ("a.x", Kind::Delete));
    }
    assert_eq!(next(&mut from_empty).unwrap().value, "v");
    let bare = next(&mut watch(Select::keys("b").without_values())).unwrap();
    assert!(bare.value.is_empty() && bare.kind == Kind::Put);
    match kv.watch(Select::keys("a.y").or("b")).wait() {
        Ok(mut both) => assert_eq!(revisions(initial(&mut both)), [3, 4]),
        refused => {
            assert!(Nats::version() < exuvia_tests::Version(2, 10, 0));
            assert_refused(refused, "");
        }
    }
}

#[test]
fn a_key_with_a_ttl_expires_or_is_refused_by_an_old_server() {
    let server = server();
    let js = connect(&server.url());
    let (mut config, second) = (Config::new("T"), Duration::from_secs(1));
    (config.history, config.marker_ttl) = (5, Some(second));
    if Nats::version() < exuvia_tests::Version(2, 11, 0) {
        assert_refused(js.create_key_value(&config).wait(), "2.11");
        return assert_refused(
            bucket(&js, 1).create_with_ttl("k", "v", second).wait(),
            "2.11",
        );
    }
    let kv = js.create_key_value(&config).wait().unwrap();
    kv.put("k", "older").wait().unwrap();
    let mut watch = kv.watch(Select::all().updates_only()).wait().unwrap();
    assert_eq!(next(&mut watch), None);
    kv.apply(Change::put("k", "brief").ttl(second))
        .wait()
        .unwrap();
    assert_eq!(next(&mut watch).unwrap().value, "brief");
    assert_eq!(next(&mut watch).unwrap().kind, Kind::Purge);
    assert_eq!(value(&kv, "k"), None);
    kv.create_with_ttl("k", "again", second).wait().unwrap();
    wait_until("the expiry", || value(&kv, "k").is_none());
}

#[test]
fn an_update_keeps_a_history_that_another_client_left_unlimited() {
    let server = server();
    let js = connect(&server.url());
    let kv = bucket(&js, 5);
    let mut stream = kv.status().wait().unwrap().stream.config;
    stream.max_msgs_per_subject = None;
    js.update_stream(&stream).wait().unwrap();
    let mut config = kv.status().wait().unwrap().config;
    config.max_value_size = Some(500);
    js.update_key_value(&config).wait().unwrap();
    for value in ["one", "two"] {
        kv.put("k", value).wait().unwrap();
    }
    assert_eq!(kv.history("k").wait().unwrap().len(), 2);
}
