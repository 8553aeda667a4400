//! Messages to and from nats-py.

use exuvia_tests::{Nats, Process, Scratch, python};
use exuvia_tokio::nats::{Headers, Message};

use super::steps::*;

#[test]
fn requests_replies_and_repeated_headers_pass_both_ways_with_nats_py() {
    let (server, folder) = (Nats::start(), Scratch::create());
    let client = connect(server.url());
    let mut requests = subscribe(&client, "to.rust");
    let mut peer = Process::spawn(
        python().args(["-c", include_str!("peer.py"), &server.url()]),
        &folder.path().join("log"),
    );
    let mut await_line = |line| peer.wait_for(line, |it| it.log().contains(line).then_some(()));
    await_line("ready");

    let body = Vec::from_iter(0..=u8::MAX);
    let pairs = [("Tag", "one"), ("Tag", "two"), ("City", "Köln: Dom")];
    let mut headers = Headers::new();
    for (name, value) in pairs {
        headers.append(name, value).unwrap();
    }
    let request = Message::new("to.python", &body).headers(&headers);
    let reply = client.request_message(request).wait().unwrap();
    assert_eq!(reply.body(), b"");
    assert_eq!(reply.headers().unwrap().get("Seen").unwrap(), b"yes");

    let request = next(&mut requests).unwrap();
    assert_eq!(request.body(), body);
    let received = Vec::from_iter(request.headers().unwrap().iter());
    assert_eq!(
        received,
        pairs.map(|(name, value)| (name.as_bytes(), value.as_bytes()))
    );
    let seen = Headers::new().with("Seen", "yes").unwrap();
    let reply = request.response("").unwrap().headers(&seen);
    client.publish_message(reply).wait().unwrap();
    await_line("passed");
}
