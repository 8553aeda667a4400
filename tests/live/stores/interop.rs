//! Buckets to and from nats-py.

use exuvia_mio::nats::kv::Kind;
use exuvia_mio::nats::object::{Link, Meta};
use exuvia_tests::python;

use super::*;

#[test]
fn nats_py_reads_what_we_write_and_we_read_what_it_writes() {
    let server = server();
    let js = connect(&server.url());
    let (kv, objects) = (bucket(&js, 5), store(&js));
    for key in ["kept", "deleted", "purged"] {
        kv.put(key, "first").wait().unwrap();
    }
    kv.update("kept", content(300), 1).wait().unwrap();
    kv.delete("deleted").wait().unwrap();
    kv.purge("purged").wait().unwrap();
    let mut meta = Meta::from("Köln a?.bin");
    meta.description = "described".into();
    objects.put(meta.clone(), content(300_000)).wait().unwrap();
    objects.put("empty", "").wait().unwrap();
    objects.put("deleted", "x").wait().unwrap();
    objects.delete("deleted").wait().unwrap();
    objects
        .link("link", Link::to_object("B", &meta.name))
        .wait()
        .unwrap();

    let script = ["-c", include_str!("peer.py"), &server.url()];
    let peer = python().args(script).output().unwrap();
    assert!(
        peer.status.success(),
        "{}",
        String::from_utf8_lossy(&peer.stderr)
    );

    let kv = js.key_value("PY").wait().unwrap();
    assert_eq!(kv.status().wait().unwrap().config.history, 5);
    assert_eq!(kv.get("kept").wait().unwrap().unwrap().value, content(300));
    assert_eq!(kv.keys(">").wait().unwrap(), ["kept"]);
    let kinds = initial(&mut kv.watch(">").wait().unwrap()).into_iter();
    assert!(
        kinds
            .map(|it| it.kind)
            .eq([Kind::Put, Kind::Delete, Kind::Purge])
    );
    kv.create("deleted", "again").wait().unwrap();

    let objects = js.object_store("PY").wait().unwrap();
    assert!(read(&objects, &meta.name).unwrap() == content(300_000));
    assert_eq!(objects.info(&meta.name).wait().unwrap().unwrap().meta, meta);
    assert_eq!(read(&objects, "empty").unwrap(), b"");
    assert_eq!(objects.info("deleted").wait(), Ok(None));
    assert_eq!(objects.list().wait().unwrap().len(), 2);
}
