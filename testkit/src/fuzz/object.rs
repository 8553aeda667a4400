//! The metadata of objects, which any client may have written.

use exuvia_nats_proto::object::Info;

/// Metadata that is accepted means the same when it is written out again.
pub fn object_info(data: &[u8]) {
    if let Ok(info) = serde_json::from_slice::<Info>(data) {
        let again = serde_json::to_vec(&info).and_then(|json| serde_json::from_slice(&json));
        assert_eq!(again.ok(), Some(info));
    }
}

pub(super) fn seeds() -> Vec<Vec<u8>> {
    let seeds = [
        r#"{"name":"a","bucket":"B","nuid":"n","size":5,"chunks":1,"digest":"SHA-256=AA=="}"#,
        r#"{"name":"l","options":{"link":{"bucket":"B","name":"a"},"max_chunk_size":1}}"#,
        r#"{"name":"d","deleted":true,"headers":{"H":["1","2"]},"metadata":null,"mtime":""}"#,
    ];
    seeds.map(Vec::from).into()
}
