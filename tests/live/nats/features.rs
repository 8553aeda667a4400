//! What core NATS offers on a healthy link.

use std::thread;

use exuvia_tests::{Nats, PATIENCE, wait_until};
use exuvia_tokio::nats::{
    self, Client, Config, Error, Headers, Message, Request, RequestMany, Subscribe,
};

use super::drivers::RUNTIME;
use super::steps::*;

fn start() -> (Nats, Client) {
    let server = Nats::start();
    let client = connect(server.url());
    (server, client)
}

/// Answers each request on `subject` with the numbers below `count`.
fn answer(client: &Client, subject: &str, count: u64) {
    let (mut requests, client) = (subscribe(client, subject), client.clone());
    RUNTIME.spawn(async move {
        while let Some(Ok(request)) = requests.next().await {
            for number in 0..count {
                client.reply(&request, number.to_string()).await.unwrap();
            }
        }
    });
}

#[test]
fn a_message_keeps_its_subject_reply_headers_and_body() {
    let (_server, client) = start();
    let mut messages = subscribe(&client, "shop.*.>");
    let trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let headers = Headers::new().with("traceparent", trace).unwrap();
    for body in [&b""[..], b"\xff\r\nPING\r\n\0"] {
        client.publish("shop.other", "unmatched").wait().unwrap();
        let message = Message::new("shop.köln.order.new", body).reply_to("back");
        client
            .publish_message(message.headers(&headers))
            .wait()
            .unwrap();
        let message = next(&mut messages).unwrap();
        assert_eq!(message.subject(), "shop.köln.order.new");
        assert_eq!(
            (message.reply(), message.body()),
            (Some(&b"back"[..]), body)
        );
        assert_eq!(
            message.headers().unwrap().get("traceparent"),
            Some(trace.as_bytes())
        );
    }
}

#[test]
fn a_queue_group_shares_the_messages() {
    let (_server, client) = start();
    let members = [(); 2].map(|()| subscribe(&client, Subscribe::new("jobs").queue("workers")));
    publish_numbers(&client, "jobs", 0..200);
    let shares = members.map(|mut member| {
        member.drain();
        numbers_to_end(&mut member)
    });
    assert!(shares.iter().all(|share| !share.is_empty()));
    let mut all = shares.concat();
    all.sort_unstable();
    assert_eq!(all, Vec::from_iter(0..200));
}

#[test]
fn unsubscribing_or_dropping_withdraws_the_interest() {
    let (_server, client) = start();
    let (mut kept, dropped) = (subscribe(&client, "news"), subscribe(&client, "news"));
    publish_numbers(&client, "news", 0..3);
    kept.unsubscribe();
    drop(dropped);
    assert_eq!(
        client.request("news", "").wait().unwrap_err(),
        Error::NoResponders
    );
    assert_eq!(numbers_to_end(&mut kept), [0, 1, 2]);
}

#[test]
fn auto_unsubscribe_counts_across_a_reconnect() {
    let (_server, client) = start();
    let mut five = subscribe(&client, Subscribe::new("news").max_messages(5));
    let mut four = subscribe(&client, "news");
    publish_numbers(&client, "news", 0..3);
    four.unsubscribe_after(4);
    client.reconnect();
    wait_until("the reconnect", || client.stats().reconnects == 1);
    publish_numbers(&client, "news", 3..10);
    assert_eq!(numbers_to_end(&mut five), [0, 1, 2, 3, 4]);
    assert_eq!(numbers_to_end(&mut four), [0, 1, 2, 3]);
    assert_eq!(client.stats().messages_received, 9);
}

#[test]
fn a_request_gets_a_reply_a_timeout_or_no_responders() {
    let (_server, client) = start();
    answer(&client, "twice", 2);
    answer(&client, "mute", 0);
    for _ in 0..2 {
        assert_eq!(number(&client.request("twice", "").wait().unwrap()), 0);
    }
    let failure = client.request_message(Request::new("mute", "").timeout(millis(200)));
    assert!(matches!(
        failure.wait(),
        Err(Error::RequestTimeout { sent: true, .. })
    ));
    assert_eq!(
        client.request("nobody", "").wait().unwrap_err(),
        Error::NoResponders
    );
}

#[test]
fn request_many_ends_by_count_by_stall_and_by_deadline() {
    let (_server, client) = start();
    answer(&client, "three", 3);
    let gather = |request: RequestMany<'_>| -> Result<Vec<u64>, Error> {
        let mut replies = client.request_many(request).wait()?;
        let replies = std::iter::from_fn(|| block_on(replies.next()));
        replies.map(|reply| Ok(number(&reply?))).collect()
    };
    let endless = |subject| RequestMany::new(subject, "").timeout(PATIENCE * 2);
    assert_eq!(gather(endless("three").max_replies(2)), Ok(vec![0, 1]));
    assert_eq!(
        gather(endless("three").stall(millis(500))),
        Ok(vec![0, 1, 2])
    );
    assert_eq!(
        gather(endless("three").timeout(millis(1000))),
        Ok(vec![0, 1, 2])
    );
    assert_eq!(gather(endless("nobody")), Err(Error::NoResponders));
}

#[test]
fn without_echo_a_client_gets_only_the_messages_of_others() {
    let (server, other) = start();
    let mut config: Config = server.url().parse().unwrap();
    config.echo = false;
    let client = connect(config);
    let mut messages = subscribe(&client, "talk");
    publish_numbers(&client, "talk", 0..1);
    publish_numbers(&other, "talk", 1..2);
    assert_eq!(number(&next(&mut messages).unwrap()), 1);
}

#[test]
fn the_client_knows_its_server_and_its_own_counts() {
    let (server, client) = start();
    let info = client.server_info().unwrap();
    assert_eq!(
        (info.server_name, info.port),
        (server.name(), server.port())
    );
    assert_eq!(info.version, Nats::version().to_string());
    assert!(!client.rtt().wait().unwrap().is_zero());

    let _messages = subscribe(&client, "counted");
    publish_numbers(&client, "counted", 0..10);
    let (stats, tally) = (client.stats(), client.tally());
    assert_eq!((stats.messages_sent, stats.messages_received), (10, 10));
    assert!(stats.bytes_sent > 100 && stats.bytes_received > 100 && stats.buffered_in > 0);
    assert_eq!(
        (tally.accepted, tally.received, stats.buffered_out),
        (10, 10, 0)
    );

    let sibling = client.sibling().wait().unwrap();
    assert_ne!(sibling.server_info().unwrap().client_id, info.client_id);
}

#[test]
fn the_subscription_over_the_servers_limit_is_the_one_that_fails() {
    let server = Nats::with_config("max_subscriptions: 2");
    let client = connect(server.url());
    let [_first, mut second, mut third] =
        ["a", "b", "c"].map(|it| client.subscribe(it).wait().unwrap());
    assert!(matches!(next(&mut third), Err(Error::Refused(_))));
    publish_numbers(&client, "b", 0..1);
    assert_eq!(number(&next(&mut second).unwrap()), 0);
}

#[test]
fn blocking_calls_serve_and_request_from_many_threads() {
    let server = Nats::start();
    let on_mio = exuvia_mio::nats::connect(server.url()).wait().unwrap();
    for client in [on_mio, connect(server.url())] {
        let mut requests = subscribe(&client, Subscribe::new("echo").max_messages(400));
        let client = &client;
        thread::scope(|scope| {
            for caller in 0..4 {
                scope.spawn(move || {
                    for sent in caller * 100..(caller + 1) * 100_u64 {
                        let reply = client.request("echo", sent.to_string()).wait();
                        assert_eq!(number(&reply.unwrap()), sent);
                    }
                });
            }
            for request in requests.blocking().map(Result::unwrap) {
                client.reply(&request, request.body()).wait().unwrap();
            }
        });
        client.close().wait().unwrap();
    }
}

#[tokio::test]
async fn a_blocking_call_on_the_drivers_thread_is_an_error() {
    let server = Nats::start();
    let client = nats::connect(server.url()).await.unwrap();
    assert!(matches!(client.flush().wait(), Err(Error::Deadlock(_))));
    let elsewhere = tokio::task::spawn_blocking(move || client.flush().wait());
    elsewhere.await.unwrap().unwrap();
}
