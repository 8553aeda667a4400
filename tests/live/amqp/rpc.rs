//! Requests and replies over direct reply-to.

use exuvia_runtime::amqp::*;

use super::steps::*;
use crate::drivers::RUNTIME;

/// Starts a server that echoes each request, and gives its queue.
fn echo_server() -> (Client, String) {
    let server = direct();
    let queue = declared(&server, Queue::durable);
    let (mut requests, replies) = (consume(&server, &queue), server.publisher());
    RUNTIME.spawn(async move {
        while let Some(Ok(request)) = requests.next().await {
            let body = request.body_bytes();
            let _ = request.reply(&replies, body).await;
        }
    });
    (server, queue)
}

#[test]
fn concurrent_requests_each_get_their_own_reply() {
    let ((server, queue), client) = (echo_server(), direct());
    let calls = Vec::from_iter((0..200).map(|at| begun(client.request(numbered(&queue, at)))));
    assert!(
        calls
            .into_iter()
            .map(|call| number(&call.wait().unwrap()))
            .eq(0..200)
    );
    server.close().wait().unwrap();
}

#[test]
fn a_reply_acknowledges_its_request_and_one_without_an_address_is_rejected() {
    let client = direct();
    let queue = declared(&client, Queue::exclusive);
    let (mut requests, replies) = (consume(&client, &queue), client.publisher());
    let call = begun(client.request(numbered(&queue, 1)));
    next(&mut requests).reply(&replies, "2").wait().unwrap();
    assert_eq!(number(&call.wait().unwrap()), 2);

    fill(&client, &queue, 3..4);
    let unaddressed = next(&mut requests).reply(&replies, "").wait();
    assert!(matches!(unaddressed, Err(Error::Invalid(_))));
    requests.recover().wait().unwrap();
    fill(&client, &queue, 4..5);
    assert_eq!(take(&mut requests, 1), [4]);
}

#[test]
fn no_queue_a_missing_exchange_and_no_answer_are_different_errors() {
    let ((server, served), client) = (echo_server(), direct());
    let nobody = client.request(numbered("nowhere", 0)).wait();
    assert!(matches!(nobody, Err(Error::NoResponders(_))), "{nobody:?}");
    let missing = client
        .request(Message::to("missing", "", ""))
        .wait()
        .unwrap_err();
    assert!(missing.to_string().contains("404"), "{missing}");
    let mute = declared(&client, Queue::exclusive);
    let late = client
        .request(Request::from(numbered(&mute, 0)).timeout(millis(200)))
        .wait();
    assert!(matches!(late, Err(Error::Timeout { .. })), "{late:?}");

    get(&client, &mute)
        .reply(&client.publisher(), "0")
        .wait()
        .unwrap();
    assert_eq!(
        number(&client.request(numbered(&served, 1)).wait().unwrap()),
        1
    );
    server.close().wait().unwrap();
}

#[test]
fn a_reconnect_fails_the_requests_in_flight_and_the_next_one_works() {
    let ((server, served), (proxy, client)) = (echo_server(), proxied(|_| {}));
    let mute = declared(&server, Queue::durable);
    let in_flight = begun(client.request(numbered(&mute, 0)));
    await_counts(&server, &mute, 1, 0);
    proxy.cut();
    assert!(matches!(in_flight.wait(), Err(Error::InDoubt { .. })));
    assert_eq!(
        number(&client.request(numbered(&served, 1)).wait().unwrap()),
        1
    );
    assert_eq!(contents(&server, &mute), [0]);
    server.close().wait().unwrap();
}
