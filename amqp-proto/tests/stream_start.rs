//! Values of `x-stream-offset`.

use std::time::Duration;

use exuvia_amqp_proto::{StreamStart, Value};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

#[test]
fn ages_have_the_units_of_the_broker() {
    let parse = |text: &str| StreamStart::from_argument(&text.into());
    for (text, hours) in [("60m", 1), ("2h", 2), ("1D", 24), ("1M", 720), ("1Y", 8760)] {
        assert_eq!(
            parse(text),
            Some(StreamStart::Ago(Duration::from_hours(hours)))
        );
    }
    for text in ["", "3", "h", "1d", "-1s", "1é", "18446744073709551615Y"] {
        assert_eq!(parse(text), None, "{text}");
    }
    assert_eq!(StreamStart::from_argument(&Value::I32(-1)), None);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_start_is_read_back_from_its_argument(number in 0..i64::MAX as u64) {
        for start in [
            StreamStart::First,
            StreamStart::Last,
            StreamStart::Next,
            StreamStart::Offset(number),
            StreamStart::Timestamp(number),
            StreamStart::Ago(Duration::from_secs(number)),
        ] {
            prop_assert_eq!(StreamStart::from_argument(&start.into()), Some(start));
        }
    }
}
