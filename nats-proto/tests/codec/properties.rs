//! Round trips, and agreement with plain statements of the rules, on seeded input.

use exuvia_nats_proto::codec::*;
use proptest::{collection::vec, option, prelude::*, sample::select};

use super::{client_op, seeded, server_op};

fn bytes(max: usize) -> impl Strategy<Value = Vec<u8>> {
    vec(any::<u8>(), 0..max)
}

/// Any bytes that a server takes as one argument.
fn word() -> impl Strategy<Value = Vec<u8>> {
    vec(
        any::<u8>().prop_map(|b| if b" \t\r\n".contains(&b) { b'0' } else { b }),
        1..24,
    )
}

/// Text that is often nearly right.
fn soup(starts: &'static [&str], pieces: &'static [&str]) -> impl Strategy<Value = Vec<u8>> {
    (select(starts), vec(select(pieces), 0..9))
        .prop_map(|(start, pieces)| format!("{start}{}\r\n\r\n", pieces.concat()).into_bytes())
}

proptest! {
    #![proptest_config(seeded::config(512))]

    #[test]
    fn messages_round_trip_and_every_prefix_is_incomplete(
        subject in word(), sid in word(), reply in option::of(word()),
        headers in option::of(bytes(20)), body in bytes(130),
    ) {
        let (reply, headers) = (reply.as_deref(), headers.as_deref());
        let msg = Msg { subject: &subject, sid: &sid, reply, headers, body: &body };
        let publish = Pub { subject: &subject, reply, headers, body: &body };
        let (mut down, mut up) = (Vec::new(), Vec::new());
        msg.encode(&mut down);
        publish.encode_unchecked(&mut up);
        prop_assert_eq!(server_op(&down), ServerOp::Msg(msg));
        prop_assert_eq!(client_op(&up), ClientOp::Pub(publish));
        prop_assert_eq!(up.len(), publish.line().encoded_len() + publish.line().sizes.after_line());
        prop_assert!((0..down.len()).all(|len| ServerOp::parse(&down[..len]) == Ok(None)));
        prop_assert!((0..up.len()).all(|len| ClientOp::parse(&up[..len]) == Ok(None)));
    }

    #[test]
    fn whatever_parses_encodes_to_the_same_operation(input in soup(
        &["MSG ", "hmsg ", "PUB ", "HPUB ", "SUB ", "UNSUB ", "-ERR ", "INFO ", "CONNECT ", "PING"],
        &[" ", " 0", " 0", " 2", "a", "\t", "\r", "\x0c", "'", "\r\n"],
    )) {
        let mut out = Vec::new();
        if let Ok(Some((op, _))) = ServerOp::parse(&input) {
            op.encode(&mut out);
            prop_assert_eq!(server_op(&out), op);
        } else if let Ok(Some((op, _))) = ClientOp::parse(&input) {
            op.encode_unchecked(&mut out);
            prop_assert_eq!(client_op(&out), op);
        }
    }

    #[test]
    fn the_subject_check_agrees_with_the_plain_rule(
        mut subject in vec(select(&b"a!/-\x7f\xa0\xae\xff"[..]), 1..32),
        fault in select(&["", ".", "..", " ", "\n", "\0", "./."][..]),
    ) {
        for at in 0..=subject.len() {
            subject.splice(at..at, fault.bytes());
            let valid = subject.iter().all(|&b| b > b' ') && subject.split(|&b| b == b'.').all(|t| !t.is_empty());
            prop_assert_eq!(check_publish_subject(&subject).is_ok(), valid);
            subject.drain(at..at + fault.len());
        }
    }

    #[test]
    fn headers_read_back_exactly_what_they_accepted(fields in vec((word(), bytes(24)), 0..12)) {
        let (mut headers, mut accepted) = (Headers::new(), Vec::new());
        for (name, value) in &fields {
            let name = &name[..name.len().min(2)];
            if headers.append(name, value).is_ok() {
                accepted.push((name, value.trim_ascii()));
            }
        }
        let parsed = headers.block().map(|block| HeadersRef::parse(block).unwrap());
        prop_assert_eq!(parsed.unwrap_or_default(), headers.view());
        prop_assert_eq!(headers.view().iter().collect::<Vec<_>>(), accepted);
    }

    #[test]
    fn lookups_in_any_block_agree_with_iteration(block in soup(
        &["NATS/1.0", "NATS/1.0\r\nA:", "NATS/1.0 503"], &["\r\nA:", "A", ":", " ", "\n", "\r", "longer text"],
    )) {
        if let Ok(headers) = HeadersRef::parse(&block) {
            let values = headers.iter().filter(|(name, _)| name == b"A").map(|(_, value)| value);
            prop_assert!(values.eq(headers.get_all("A")));
        }
    }

    #[test]
    fn denied_names_round_trip(subject in bytes(24), queue in option::of(bytes(8)), sid in option::of(bytes(4))) {
        let (error, mut out) = (ServerError::SubscribeDenied { subject, queue, sid }, Vec::new());
        error.encode(&mut out);
        let ServerOp::Err(text) = server_op(&out) else { panic!() };
        prop_assert_eq!(ServerError::classify(text), error);
    }

    #[test]
    fn any_text_in_the_handshake_stays_on_one_line(text in vec(any::<char>(), 0..12)) {
        let (mut connect, mut info) = (Connect::default(), ServerInfo::default());
        connect.pass = Some(text.iter().collect());
        info.nonce = connect.pass.clone();
        let (mut up, mut down) = (Vec::new(), Vec::new());
        connect.encode(&mut up);
        info.encode(&mut down);
        let (ClientOp::Connect(sent), ServerOp::Info(got)) = (client_op(&up), server_op(&down)) else { panic!() };
        prop_assert_eq!((Connect::parse(sent), ServerInfo::parse(got)), (Ok(connect), Ok(info)));
    }
}
