//! What an object store does.

use std::io::Write;
use std::thread;

use exuvia_mio::nats::object::{Config, Info, Link, Meta};
use exuvia_tests::wait_until;

use super::*;

const CHUNK: usize = 128 << 10;

fn names(objects: Vec<Info>) -> Vec<String> {
    objects.into_iter().map(|it| it.meta.name).collect()
}

#[test]
fn stores_are_created_updated_listed_sealed_and_deleted() {
    let server = server();
    let js = connect(&server.url());
    let mut config = Config::new("B");
    let store = js.create_object_store(&config).wait().unwrap();
    config.description = "films".into();
    js.update_object_store(&config).wait().unwrap();
    let status = store.status().wait().unwrap();
    assert_eq!(status.stream.config.subjects, ["$O.B.C.>", "$O.B.M.>"]);
    assert_eq!(
        js.object_stores().wait().unwrap()[0].config.description,
        "films"
    );
    assert_eq!(js.object_store_names().wait().unwrap(), ["B"]);

    store.put("a", "kept").wait().unwrap();
    assert!(store.seal().wait().unwrap().stream.config.sealed);
    assert_refused(store.put("a", "other").wait(), "sealed");
    assert_refused(store.delete("a").wait(), "sealed");
    assert_eq!(read(&store, "a").unwrap(), b"kept");
    js.delete_object_store("B").wait().unwrap();
    assert_eq!(store.put("a", "x").wait(), Err(Error::NoBucket("B".into())));
}

#[test]
fn objects_of_every_size_around_a_chunk_come_back_and_replace_each_other() {
    let server = server();
    let js = connect(&server.url());
    let store = store(&js);
    for size in [0, 1, CHUNK - 1, CHUNK, CHUNK + 1, 40 * CHUNK + 7] {
        let mut writer = store.writer("a b?");
        for piece in content(size).chunks(50_000) {
            writer
                .write_all(piece)
                .and_then(|()| writer.flush())
                .unwrap();
        }
        let written = writer.finish().wait().unwrap();
        assert_eq!(
            (written.size, written.chunks),
            (size as u64, size.div_ceil(CHUNK) as u64)
        );
        assert!(read(&store, "a b?").unwrap() == content(size));
        assert_eq!(
            store.put("a b?", content(size)).wait().unwrap().digest,
            written.digest
        );
        assert!(read(&store, "a b?").unwrap() == content(size));
        assert_eq!(versions(&js), size.min(1));
    }
    let hello = store.put("a b?", "hello").wait().unwrap();
    assert_eq!(
        hello.digest,
        "SHA-256=LPJNul-wow4m6DsqxbninhsWHlwfp0JecwQzYpOLmCQ="
    );
    assert_refused(store.put("", "x").wait(), "empty");
    wait_until("no consumer", || {
        js.consumer_names("OBJ_B").wait().unwrap().is_empty()
    });
}

#[tokio::test]
async fn tokio_copies_in_and_out_and_shows_progress() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    let server = server();
    let js = exuvia_tokio::nats::connect(server.url())
        .await
        .unwrap()
        .jetstream();
    let store = js.create_object_store(&Config::new("B")).await.unwrap();
    let content = content(3 << 20);
    let mut writer = store.writer("a").chunk_size(1000);
    tokio::io::copy(&mut &content[..2 << 20], &mut writer)
        .await
        .unwrap();
    assert!((1..=2 << 20).contains(&writer.stored()));
    writer.send(&content[2 << 20..]).await.unwrap();
    assert_eq!(store.info("a").await, Ok(None));
    writer.shutdown().await.unwrap();
    assert_eq!(
        cause(AsyncWriteExt::write(&mut writer, b"x").await.unwrap_err()),
        Error::Ended
    );
    assert_eq!(writer.finish().await.unwrap().size, 3 << 20);

    let (mut reader, mut copy) = (store.get("a").await.unwrap(), vec![0; 10]);
    AsyncReadExt::read_exact(&mut reader, &mut copy)
        .await
        .unwrap();
    assert_eq!((reader.position(), reader.info().size), (10, 3 << 20));
    copy.extend(reader.next_chunk().await.unwrap().unwrap());
    tokio::io::copy_buf(&mut reader, &mut copy).await.unwrap();
    assert!(copy == content);
}

#[test]
fn objects_are_described_listed_watched_and_deleted() {
    let server = server();
    let js = connect(&server.url());
    let store = store(&js);
    assert_eq!(store.list().wait(), Ok(vec![]));
    let mut meta = Meta::from("b");
    meta.headers.insert("Type".into(), vec!["text".into()]);
    store.put(meta.clone(), "bee").wait().unwrap();
    store.put("a", "ant").wait().unwrap();
    let info = store.info("b").wait().unwrap().unwrap();
    assert!(info.meta == meta && info.modified.unwrap().unix() > Duration::ZERO);
    assert_eq!(names(store.list().wait().unwrap()), ["a", "b"]);

    let mut watches = [store.watch(), store.watch_updates()].map(|it| it.wait().unwrap());
    assert_eq!(names(initial(&mut watches[0])), ["b", "a"]);
    assert_eq!(next(&mut watches[1]), None);
    meta.description = "an insect".into();
    store.update(meta.clone()).wait().unwrap();
    assert_eq!(read(&store, "b").unwrap(), b"bee");
    for mut watch in watches {
        assert_eq!(next(&mut watch).unwrap().meta, meta);
    }
    let mut watch = store.watch_updates().wait().unwrap();
    store.delete("b").wait().unwrap();
    assert!(next(&mut watch).is_none() && next(&mut watch).unwrap().deleted);

    let gone = Error::NotFound("b".into());
    assert_eq!(read(&store, "b").unwrap_err(), gone);
    assert_eq!(store.update(meta).wait().unwrap_err(), gone);
    assert_eq!(store.delete("b").wait().unwrap_err(), gone);
    assert_eq!(
        (names(store.list().wait().unwrap()), versions(&js)),
        (vec!["a".into()], 1)
    );
}

#[test]
fn a_get_follows_one_link_within_a_store_or_into_another() {
    let server = server();
    let js = connect(&server.url());
    let (store, other) = (
        store(&js),
        js.create_object_store(&Config::new("C")).wait().unwrap(),
    );
    store.put("here", "near").wait().unwrap();
    other.put("there", "far").wait().unwrap();
    for (bucket, name, content) in [("B", "here", "near"), ("C", "there", "far")] {
        store
            .link("link", Link::to_object(bucket, name))
            .wait()
            .unwrap();
        assert_eq!(read(&store, "link").unwrap(), content.as_bytes());
    }
    for target in [Link::to_object("B", "link"), Link::to_bucket("C")] {
        store.link("link", target.clone()).wait().unwrap();
        assert_eq!(
            store.info("link").wait().unwrap().unwrap().link(),
            Some(&target)
        );
        assert_eq!(read(&store, "link"), Err(Error::NoContent("link".into())));
    }
    assert_refused(store.link("here", Link::to_bucket("C")).wait(), "exists");
    store.delete("link").wait().unwrap();
    assert_eq!(read(&other, "there").unwrap(), b"far");
}

#[test]
fn concurrent_puts_of_one_name_leave_one_whole_version() {
    let server = server();
    let js = connect(&server.url());
    let store = store(&js);
    thread::scope(|scope| {
        for writer in 0..4 {
            let store = &store;
            let put = move |_| drop(store.put("a", vec![writer; CHUNK + 1]).wait().unwrap());
            scope.spawn(move || (0..5).for_each(put));
        }
    });
    assert_eq!(
        (read(&store, "a").unwrap().len(), versions(&js)),
        (CHUNK + 1, 1)
    );
}
