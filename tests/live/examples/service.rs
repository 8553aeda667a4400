//! The `service` example.

use exuvia_tests::Nats;

use super::program::Program;

#[test]
fn the_service_answers_is_discovered_and_stops_when_asked() {
    let server = Nats::start();
    let url = server.url();
    let request = |subject| Program::start("request", &[&url, subject, "köln"]).finish();
    let service = Program::start("service", &[&url]).noted("serving text");
    request("text.upper").assert_printed("KÖLN\n");
    let stats = String::from_utf8(request("$SRV.STATS").stdout).unwrap();
    assert!(stats.contains(r#""num_requests":1"#), "{stats}");
    request("text.stop").assert_printed("stopping\n");
    service.finish().assert_printed("");

    let misnamed = Program::start("service", &[&url, "two words"]).finish();
    misnamed.assert_died_of("invalid service name");
}
