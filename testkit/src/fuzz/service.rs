//! The replies to discovery queries, which any service may have written.

use exuvia_nats_proto::service::{Identity, Info, Stats};
use serde_json::{Value, to_value};

/// A reply is of at most one kind, and what is accepted is accepted again when it is written out.
pub fn service_replies(data: &[u8]) {
    let (identity, info, stats) = (Identity::parse(data), Info::parse(data), Stats::parse(data));
    let accepted = [identity.is_ok(), info.is_ok(), stats.is_ok()];
    assert!(accepted.into_iter().filter(|&it| it).count() <= 1);
    if let Ok(identity) = identity {
        let again = Identity::parse(&reply("ping", to_value(&identity)));
        assert_eq!(again, Ok(identity));
    }
    if let Ok(info) = info {
        assert_eq!(Info::parse(&reply("info", to_value(&info))), Ok(info));
    }
    if let Ok(stats) = stats {
        // Times and floats are rounded as they are written.
        let again = Stats::parse(&reply("stats", to_value(&stats))).expect("it was accepted");
        assert_eq!(again.identity, stats.identity);
        assert_eq!(again.endpoints.len(), stats.endpoints.len());
    }
}

fn reply(kind: &str, fields: serde_json::Result<Value>) -> Vec<u8> {
    let mut fields = fields.expect("a reply has only text for keys");
    fields["type"] = format!("io.nats.micro.v1.{kind}_response").into();
    fields.to_string().into()
}

pub(super) fn seeds() -> Vec<Vec<u8>> {
    let seeds = [
        ("ping", r#""metadata":{"zone":"\u00e9"}"#),
        (
            "info",
            r#""description":null,"endpoints":[{"name":"e","subject":"a.*","queue_group":"q"}]"#,
        ),
        (
            "stats",
            r#""started":"2026-01-02T03:04:05.678+01:00","endpoints":[{"name":"e","num_errors":1,
            "last_error":null,"processing_time":1500,"data":{"load":[0.5,true]}}]"#,
        ),
    ];
    let seeds = seeds.map(|(kind, fields)| {
        let identity = r#""name":"calc","id":"i","version":"1.0.0""#;
        format!(r#"{{"type":"io.nats.micro.v1.{kind}_response",{identity},{fields}}}"#).into()
    });
    seeds.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_seeds_are_a_valid_reply_of_each_kind() {
        let seeds = seeds();
        Identity::parse(&seeds[0]).unwrap();
        Info::parse(&seeds[1]).unwrap();
        Stats::parse(&seeds[2]).unwrap();
    }
}
