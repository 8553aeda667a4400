//! The NATS codec.

use exuvia_nats_proto::codec::{
    ClientOp, Connect, Headers, HeadersRef, Limits, Msg, Pub, ServerError, ServerInfo, ServerOp,
    Sub, Unsub,
};

use super::written;

/// Operations of either direction, with the JSON and error texts in them: what decodes encodes
/// again, decodes equal, and needs its last byte.
pub fn nats_ops(data: &[u8]) {
    let mut rest = data;
    while let Ok(Some((op, len))) = ServerOp::parse(rest) {
        assert_eq!(ServerOp::parse(&rest[..len - 1]), Ok(None));
        check_server_op(op);
        rest = &rest[len..];
    }
    let mut rest = data;
    while let Ok(Some((op, len))) = ClientOp::parse(rest) {
        assert_eq!(ClientOp::parse(&rest[..len - 1]), Ok(None));
        check_client_op(op);
        rest = &rest[len..];
    }
}

/// Header blocks: lookups agree with iteration, a copy reads the same, and no name or value can add
/// a line.
pub fn nats_headers(data: &[u8]) {
    if let Ok(view) = HeadersRef::parse(data) {
        // Each lookup goes over the whole block, so a few must do.
        for (name, _) in view.iter().take(4) {
            if let Ok(text) = str::from_utf8(name) {
                let fields = view.iter().filter(|field| field.0 == name);
                assert!(fields.map(|field| field.1).eq(view.get_all(text)));
            }
        }
        if let Ok(copy) = Headers::try_from(view) {
            assert!(reread(&copy).iter().eq(view));
        }
    }
    if let [name_len, rest @ ..] = data
        && let Some((name, value)) = rest.split_at_checked(usize::from(name_len % 16))
    {
        let mut headers = Headers::new();
        let accepted = headers.append(name, value).ok();
        let expected = accepted.map(|()| (name, value.trim_ascii()));
        assert!(reread(&headers).iter().eq(expected));
    }
}

fn check_server_op(op: ServerOp<'_>) {
    assert_eq!(server_op(&written(|out| op.encode(out))), op);
    match op {
        ServerOp::Info(json) => {
            if let Ok(info) = ServerInfo::parse(json) {
                let bytes = written(|out| info.encode(out));
                assert!(matches!(server_op(&bytes), ServerOp::Info(json)
                    if ServerInfo::parse(json) == Ok(info)));
            }
        }
        ServerOp::Err(text) => {
            let error = ServerError::classify(text);
            let bytes = written(|out| error.encode(out));
            let ServerOp::Err(again) = server_op(&bytes) else {
                panic!("an error encodes as something else");
            };
            // The encoder turns a line break into a space.
            if !text.contains(&b'\r') {
                assert_eq!(ServerError::classify(again), error);
            }
        }
        _ => {}
    }
}

fn check_client_op(op: ClientOp<'_>) {
    let bytes = written(|out| op.encode_unchecked(out));
    assert_eq!(client_op(&bytes), op);
    let mut checked = Vec::new();
    match op.encode(Limits::default(), &mut checked) {
        Ok(()) => assert_eq!(checked, bytes),
        Err(_) => assert!(checked.is_empty()),
    }
    if let ClientOp::Connect(json) = op
        && let Ok(connect) = Connect::parse(json)
    {
        let bytes = written(|out| connect.encode(out));
        assert!(matches!(client_op(&bytes), ClientOp::Connect(json)
            if Connect::parse(json) == Ok(connect)));
    }
}

fn server_op(bytes: &[u8]) -> ServerOp<'_> {
    only(ServerOp::parse(bytes).ok().flatten(), bytes)
}

fn client_op(bytes: &[u8]) -> ClientOp<'_> {
    only(ClientOp::parse(bytes).ok().flatten(), bytes)
}

fn only<T>(parsed: Option<(T, usize)>, bytes: &[u8]) -> T {
    match parsed {
        Some((op, len)) if len == bytes.len() => op,
        _ => panic!("not one whole operation: {}", bytes.escape_ascii()),
    }
}

fn reread(headers: &Headers) -> HeadersRef<'_> {
    let parsed = headers.block().map(HeadersRef::parse).transpose();
    parsed.expect("our own block parses").unwrap_or_default()
}

pub(super) fn op_seeds() -> Vec<Vec<u8>> {
    let (subject, sid, body) = (&b"a.b"[..], &b"7"[..], &b"hi"[..]);
    let denied = ServerError::SubscribeDenied {
        subject: subject.into(),
        queue: Some(b"q".into()),
        sid: Some(sid.into()),
    };
    let mut seeds = vec![
        written(|out| ServerInfo::default().encode(out)),
        written(|out| Connect::default().encode(out)),
        written(|out| denied.encode(out)),
    ];
    let block = header_block();
    for (reply, headers) in [(None, None), (Some(&b"r"[..]), Some(&block[..]))] {
        let msg = Msg {
            subject,
            sid,
            reply,
            headers,
            body,
        };
        let down = [ServerOp::Msg(msg), ServerOp::Ping, ServerOp::Ok];
        seeds.push(written(|out| down.iter().for_each(|op| op.encode(out))));
        let up = [
            ClientOp::Pub(Pub {
                subject,
                reply,
                headers,
                body,
            }),
            ClientOp::Sub(Sub {
                subject,
                queue: reply,
                sid,
            }),
            ClientOp::Unsub(Unsub {
                sid,
                max: reply.map(|_| 3),
            }),
            ClientOp::Pong,
        ];
        seeds.extend(up.map(|op| written(|out| op.encode_unchecked(out))));
    }
    seeds
}

pub(super) fn header_seeds() -> Vec<Vec<u8>> {
    let block = header_block();
    let (version, fields) = block.split_at(b"NATS/1.0".len());
    vec![[version, b" 503 No Responders", fields].concat(), block]
}

fn header_block() -> Vec<u8> {
    let mut headers = Headers::new();
    for (name, value) in [("Nats-Msg-Id", "1"), ("A", "b: c"), ("A", "")] {
        headers.append(name, value).expect("the seed is valid");
    }
    headers.block().unwrap_or_default().into()
}
