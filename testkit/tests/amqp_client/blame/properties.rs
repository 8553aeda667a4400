//! Builder calls that set properties keep what earlier calls have set.

use crate::rig::*;

fn receive_with(properties: &Properties) -> Received {
    let mut rig = Rig::connected();
    let stored = Stored::new("").with_properties(properties).unwrap();
    rig.broker.put("q", stored).unwrap();
    rig.finish(ops::get("q")).unwrap().unwrap().into_parts().0
}

#[test]
fn shared_and_copied_properties_are_merged_over_earlier_ones() {
    let later = Properties::new().kind("later").header("both", 2);
    let received = receive_with(&later);
    let earlier = to_q("")
        .with_header("trace", 1)
        .with_header("both", 1)
        .edit_properties(|properties| properties.kind = Some("earlier".into()))
        .edit_properties(|properties| properties.priority = Some(3));
    let expected = Properties::new().kind("later").priority(3);
    let expected = expected.header("trace", 1).header("both", 2);
    for message in [
        earlier.clone().with_properties(&later),
        earlier.with_properties_of(&received),
    ] {
        assert_eq!(message.properties().unwrap(), expected);
    }
}

#[test]
fn a_reply_with_shared_properties_keeps_its_correlation_id() {
    let request = receive_with(&Properties::new().reply_to("caller").correlation_id("7"));
    let json = Properties::new().content_type("application/json");
    let reply = Message::reply_to(&request, "{}").unwrap();
    let properties = reply.with_properties(&json).properties().unwrap();
    assert_eq!(properties, json.correlation_id("7"));
}

#[test]
fn a_table_of_headers_is_merged_over_earlier_ones() {
    let earlier = Properties::new().header("trace", 1).header("both", 1);
    let merged = earlier.headers(Table::new().with("both", 2));
    assert_eq!(
        merged,
        Properties::new().header("trace", 1).header("both", 2)
    );
}
