//! The codec against literal bytes, and its round trips.

#[path = "codec/properties.rs"]
mod properties;
mod seeded;

use exuvia_nats_proto::codec::*;

const LIMITS: Limits = Limits::DEFAULT;

fn server_op(bytes: &[u8]) -> ServerOp<'_> {
    let (op, used) = ServerOp::parse(bytes).unwrap().unwrap();
    assert_eq!(used, bytes.len());
    op
}

fn client_op(bytes: &[u8]) -> ClientOp<'_> {
    let (op, used) = ClientOp::parse(bytes).unwrap().unwrap();
    assert_eq!(used, bytes.len());
    op
}

fn encoded(op: ClientOp<'_>) -> Result<Vec<u8>, EncodeError> {
    let mut out = Vec::new();
    let result = op.encode(LIMITS, &mut out);
    assert_eq!(
        result.is_err(),
        out.is_empty(),
        "a refusal must write nothing"
    );
    result.map(|()| out)
}

#[test]
fn server_operations_match_their_bytes() {
    let msg = Msg {
        subject: b"a.b",
        sid: b"9",
        reply: None,
        headers: None,
        body: b"hi",
    };
    let headers = Some(&b"NATS/1.0\r\n\r\n"[..]);
    for (bytes, op) in [
        (&b"MSG a.b 9 2\r\nhi\r\n"[..], ServerOp::Msg(msg)),
        (
            b"MSG a.b 9 7 0\r\n\r\n",
            ServerOp::Msg(Msg {
                reply: Some(b"7"),
                body: b"",
                ..msg
            }),
        ),
        (
            b"HMSG a.b 9 12 14\r\nNATS/1.0\r\n\r\nhi\r\n",
            ServerOp::Msg(Msg { headers, ..msg }),
        ),
        (
            b"HMSG a.b 9 r 12 14\r\nNATS/1.0\r\n\r\nhi\r\n",
            ServerOp::Msg(Msg {
                headers,
                reply: Some(b"r"),
                ..msg
            }),
        ),
        (b"INFO {} \r\n", ServerOp::Info(b"{}")),
        (b"-ERR 'it's bad'\r\n", ServerOp::Err(b"it's bad")),
        (b"PING\r\n", ServerOp::Ping),
        (b"PONG\r\n", ServerOp::Pong),
        (b"+OK\r\n", ServerOp::Ok),
    ] {
        assert_eq!(server_op(bytes), op);
        let mut out = Vec::new();
        op.encode(&mut out);
        assert_eq!(out, bytes);
    }
}

#[test]
fn client_operations_match_their_bytes() {
    let full = Pub {
        reply: Some(b"r"),
        headers: Some(b"junk"),
        ..Pub::new(b"a.*", b"hi")
    };
    for (bytes, op) in [
        (&b"PUB a 0\r\n\r\n"[..], ClientOp::Pub(Pub::new(b"a", b""))),
        (b"HPUB a.* r 4 6\r\njunkhi\r\n", ClientOp::Pub(full)),
        (
            b"SUB a.> 1\r\n",
            ClientOp::Sub(Sub {
                subject: b"a.>",
                queue: None,
                sid: &Sid(1).token(),
            }),
        ),
        (
            b"SUB a q x\r\n",
            ClientOp::Sub(Sub {
                subject: b"a",
                queue: Some(b"q"),
                sid: b"x",
            }),
        ),
        (
            b"UNSUB 1\r\n",
            ClientOp::Unsub(Unsub {
                sid: b"1",
                max: None,
            }),
        ),
        (
            b"UNSUB 1 1000\r\n",
            ClientOp::Unsub(Unsub {
                sid: b"1",
                max: Some(1000),
            }),
        ),
        (b"CONNECT {}\r\n", ClientOp::Connect(ConnectJson(b"{}"))),
        (b"PING\r\n", ClientOp::Ping),
        (b"PONG\r\n", ClientOp::Pong),
    ] {
        assert_eq!(client_op(bytes), op);
        assert_eq!(encoded(op).unwrap(), bytes);
    }
}

#[test]
fn letter_case_runs_of_blanks_and_a_bare_line_feed_are_accepted() {
    assert_eq!(
        server_op(b"msg\t r 120  2 \nhi\r\n"),
        server_op(b"MSG r 120 2\r\nhi\r\n")
    );
    assert_eq!(client_op(b"Sub  a\tq 1 \n"), client_op(b"SUB a q 1\r\n"));
}

#[test]
fn malformed_operations_name_their_fault() {
    let bad_msg = ParseError::BadArguments(Verb::Msg);
    for (bytes, error) in [
        (&b"\r\n"[..], ParseError::UnknownOperation),
        (b"MSGa 1 0\r\n", ParseError::UnknownOperation),
        (b"PUB a 0\r\n", ParseError::UnknownOperation),
        (b"MSG a 1\r\n", bad_msg),
        (b"MSG a 1 r x 0\r\n", bad_msg),
        (b"MSG a 1 -1\r\n", bad_msg),
        (b"MSG a 1 18446744073709551616\r\n", bad_msg),
        (b"HMSG a 1 0\r\n", bad_msg),
        (b"HMSG a 1 3 2\r\n", ParseError::HeadersExceedTotal),
        (b"MSG a 1 1\r\nhi\r\n", ParseError::BadPayloadEnd),
    ] {
        assert_eq!(
            ServerOp::parse(bytes),
            Err(error),
            "{}",
            bytes.escape_ascii()
        );
    }
    assert_eq!(
        ClientOp::parse(b"SUB a\r\n"),
        Err(ParseError::BadArguments(Verb::Sub))
    );
    assert_eq!(
        ClientOp::parse(b"UNSUB 1 x\r\n"),
        Err(ParseError::BadArguments(Verb::Unsub))
    );
}

#[test]
fn a_line_gives_sizes_and_offsets_before_any_payload() {
    let line = format!("MSG a.b 7 inbox {}\r\n", usize::MAX).into_bytes();
    let Ok(ServerLine::Msg(msg)) = ServerLine::parse_line(&line) else {
        panic!()
    };
    assert_eq!(
        (msg.sizes.total(), Sid::parse(msg.sid)),
        (usize::MAX, Some(Sid(7)))
    );
    assert_eq!(range_of(&line, msg.subject), Some(4..7));
    assert_eq!(range_of(&line, msg.reply.unwrap()), Some(10..15));
    assert_eq!(range_of(&line[..12], msg.reply.unwrap()), None);
    assert_eq!(ServerOp::parse(&line), Ok(None));
}

#[test]
fn the_scanner_skips_what_it_has_seen_and_stops_at_its_limit() {
    let mut scanner = LineScanner::new(6);
    assert_eq!(scanner.find(b"PIN"), Ok(None));
    // A line feed slipped into the part already seen would end the line if that were read again.
    assert_eq!(scanner.find(b"P\nNG\r\n+"), Ok(Some(&b"P\nNG\r\n"[..])));
    assert_eq!(scanner.find(b"\n"), Ok(Some(&b"\n"[..])));
    assert_eq!(
        scanner.find(b"PING \r\n"),
        Err(ParseError::LineTooLong { limit: 6 })
    );
}

#[test]
fn names_that_would_alter_the_stream_are_refused() {
    let publish = |subject, reply| {
        encoded(ClientOp::Pub(Pub {
            reply,
            ..Pub::new(subject, b"")
        }))
    };
    let sub = |subject, queue| {
        encoded(ClientOp::Sub(Sub {
            subject,
            queue,
            sid: b"1",
        }))
    };
    assert_eq!(
        publish(b"a\r\nPING", None).unwrap_err().to_string(),
        "the subject has a space or control character (0x0d) at byte 1"
    );
    assert_eq!(
        publish(b"a", Some(b"")),
        Err(EncodeError::Reply(NameError::Empty))
    );
    assert_eq!(
        publish(b"a..b", None),
        Err(EncodeError::Subject(NameError::EmptyToken))
    );
    assert!(publish(b"a.>.b", None).is_ok() && sub(b"a>.b", None).is_ok());
    assert_eq!(
        sub(b"a.>.b", None),
        Err(EncodeError::Subject(NameError::WildcardNotLast))
    );
    assert_eq!(
        sub(b"a", Some(b"q 2")),
        Err(EncodeError::QueueGroup(NameError::Blank {
            byte: b' ',
            at: 1
        }))
    );
    assert!(encoded(ClientOp::Connect(ConnectJson(b"{\n}"))).is_err());
    assert!(
        encoded(ClientOp::Unsub(Unsub {
            sid: b"1\n",
            max: None
        }))
        .is_err()
    );
    assert!(
        encoded(ClientOp::Unsub(Unsub {
            sid: b"1",
            max: Some(1_000_000_000)
        }))
        .is_err()
    );
}

#[test]
fn limits_hold_to_the_byte() {
    let name = [b'a'; 4095];
    let too_long = Err(EncodeError::ControlLineTooLong {
        size: 4097,
        limit: 4096,
    });
    let publish = |len| Pub::new(&name[..len], b"").line().check(LIMITS);
    let sub = |len| {
        Sub {
            subject: &name[..len],
            queue: None,
            sid: b"1",
        }
        .check(LIMITS)
    };
    assert_eq!(
        [publish(4094), publish(4095), sub(4094), sub(4095)],
        [Ok(()), too_long, Ok(()), too_long]
    );

    let limits = Limits {
        max_payload: 10,
        ..LIMITS
    };
    let line = |body| PubLine {
        subject: b"a",
        reply: None,
        sizes: Sizes::new(Some(4), body),
    };
    assert_eq!(line(6).check(limits), Ok(()));
    assert_eq!(
        line(7).check(limits),
        Err(EncodeError::PayloadTooLarge {
            size: 11,
            limit: 10
        })
    );
}

#[test]
fn wildcards_match_whole_tokens() {
    let matches =
        |(filter, subject): (&str, &str)| subject_matches(filter.as_bytes(), subject.as_bytes());
    for pair in [
        ("a.b", "a.b"),
        ("*.b", "a.b"),
        ("a.>", "a.b.c"),
        (">", "a"),
        ("a.*", "a.>"),
    ] {
        assert!(matches(pair), "{pair:?}");
    }
    for pair in [
        ("a.>", "a"),
        ("a*", "ab"),
        ("*", "a.b"),
        ("a.b", "a.*"),
        (">", "a..b"),
        ("*", ""),
    ] {
        assert!(!matches(pair), "{pair:?}");
    }
}

#[test]
fn headers_keep_status_order_case_and_repeats() {
    let block = b"NATS/1.0 408 Request Timeout\r\nA: 1\r\na:x:y \r\nA:\t3\r\nE:\r\n\r\n";
    let headers = HeadersRef::parse(block).unwrap();
    assert_eq!(
        headers.status(),
        Some(Status {
            code: 408,
            description: b"Request Timeout"
        })
    );
    assert_eq!(headers.get_all("A").collect::<Vec<_>>(), [b"1", b"3"]);
    assert_eq!(
        (headers.get("A"), headers.last("A")),
        (Some(&b"1"[..]), Some(&b"3"[..]))
    );
    assert_eq!(
        (headers.get("a"), headers.get("a:x")),
        (Some(&b"x:y"[..]), None)
    );

    let mut owned = Headers::try_from(headers).unwrap();
    owned.insert("A", "4").unwrap();
    assert!(owned.insert("A", "5\n").is_err());
    assert_eq!(
        owned.block().unwrap(),
        b"NATS/1.0\r\na: x:y\r\nE: \r\nA: 4\r\n\r\n"
    );
    ["a", "E", "A"]
        .into_iter()
        .for_each(|name| owned.remove(name));
    assert_eq!(owned.block(), None);
}

#[test]
fn bad_headers_name_their_fault() {
    for (block, error) in [
        (&b"junk"[..], HeaderError::BadVersion),
        (b"NATS/1.01\r\n\r\n", HeaderError::BadVersion),
        (b"NATS/1.0\r\n", HeaderError::Unterminated),
        (b"NATS/1.0 50\r\n\r\n", HeaderError::BadStatus),
        (b"NATS/1.0 5030\r\n\r\n", HeaderError::BadStatus),
        (
            b"NATS/1.0\r\nA: 1\r\nB\r\n\r\n",
            HeaderError::BadLine { line: 3 },
        ),
    ] {
        assert_eq!(HeadersRef::parse(block), Err(error));
    }
    assert_eq!(Headers::new().with("", "v"), Err(HeaderError::EmptyName));
    assert_eq!(
        Headers::new().with("a:b", "v"),
        Err(HeaderError::BadName { byte: b':' })
    );
    assert_eq!(
        Headers::new().with("a\nb", "v"),
        Err(HeaderError::BadName { byte: b'\n' })
    );
    assert_eq!(
        Headers::new().with("a", "v\rw"),
        Err(HeaderError::LineBreakInValue)
    );
}

#[test]
fn error_texts_are_classified() {
    let full = ServerError::classify(b"Maximum Connections Exceeded");
    assert!(full == ServerError::MaxConnections && full.closes_connection());
    let denied = ServerError::classify(
        br#"permissions violation for subscription to "A\"\xff\u00a0" using queue "q" (sid "7")"#,
    );
    let (subject, queue, sid) = (
        b"A\"\xff\xc2\xa0".into(),
        Some(b"q".into()),
        Some(b"7".into()),
    );
    assert_eq!(
        denied,
        ServerError::SubscribeDenied {
            subject,
            queue,
            sid
        }
    );
    assert!(!denied.closes_connection());
    assert_eq!(
        ServerError::classify(br#"Permissions Violation for Publish with Reply of "_GR_.x""#),
        ServerError::ReplyDenied {
            reply: b"_GR_.x".into()
        }
    );
    assert_eq!(
        ServerError::classify(b"new"),
        ServerError::Other("new".into())
    );
}

#[test]
fn info_ignores_unknown_fields_and_refuses_other_json() {
    let json = br#"{"max_payload":10,"ldm":true,"connect_urls":null,"xkey":{"a":[]}}"#;
    let info = ServerInfo::parse(json).unwrap();
    assert_eq!(
        (info.max_payload, info.lame_duck, info.connect_urls.len()),
        (10, true, 0)
    );
    assert!(ServerInfo::parse(b"[]").is_err() && ServerInfo::parse(b"{").is_err());
}

#[test]
fn connect_shows_no_secret() {
    let json = br#"{"user":"s3c","pass":"s3c","auth_token":"s3c","jwt":"s3c","sig":"s3c"}"#;
    let connect = Connect::parse(ConnectJson(json)).unwrap();
    assert!(connect.verbose && connect.pedantic && connect.echo && !connect.headers);
    let error = Connect::parse(ConnectJson(br#"{"echo":"s3c"}"#)).unwrap_err();
    assert!(!format!("{connect:?} {error} {error:?}").contains("s3c"));
    assert_eq!(format!("{:?}", ConnectJson(json)), "ConnectJson(..)");
}
