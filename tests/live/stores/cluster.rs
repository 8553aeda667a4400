//! Replicated buckets.

use exuvia_tests::wait_for;

use super::*;

#[test]
fn a_finished_write_is_seen_through_every_server() {
    let servers = Nats::builder().jetstream().cluster();
    let clients = servers
        .each_ref()
        .map(|it| connect_with_timeout(&it.url(), Duration::from_secs(5)));
    let (mut keys, mut objects) = (nats::kv::Config::new("B"), nats::object::Config::new("B"));
    (keys.replicas, objects.replicas) = (3, 3);
    let buckets = clients.each_ref().map(|js| {
        let keys = wait_for("a bucket", || js.get_or_create_key_value(&keys).wait().ok());
        let objects = wait_for("a store", || {
            js.get_or_create_object_store(&objects).wait().ok()
        });
        (keys, objects)
    });
    for round in 0..12 {
        let (writer, reader) = (&buckets[round % 3], &buckets[(round + 1) % 3]);
        let revision = writer.0.update("k", "v", round as u64).wait().unwrap();
        assert_eq!(
            reader.0.get("k").wait().unwrap().unwrap().revision,
            revision
        );
        let content = content(round * 40_000);
        writer.1.put("a", content.clone()).wait().unwrap();
        assert!(read(&reader.1, "a").unwrap() == content);
    }
}
