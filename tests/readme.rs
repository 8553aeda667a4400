//! Runs builds of the README's two programs on private brokers. Each argument is a folder that
//! holds them as `amqp` and `nats`.

use std::path::{Path, PathBuf};
use std::process::Command;

use exuvia_tests::{Nats, RabbitMq};

fn main() {
    let folders: Vec<PathBuf> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    assert!(!folders.is_empty(), "run this through tests/package");
    let (rabbitmq, nats) = (RabbitMq::start(), Nats::start());
    for folder in folders {
        assert_prints(&folder.join("amqp"), &rabbitmq.url(), "one pizza\n");
        assert_prints(&folder.join("nats"), &nats.url(), "hello\n");
    }
}

fn assert_prints(program: &Path, url: &str, expected: &str) {
    let mut command = Command::new("timeout");
    command.arg("60").arg(program).env("BROKER_URL", url);
    let output = command.output().expect("`timeout` is installed");
    assert!(output.status.success(), "{program:?}: {output:?}");
    assert_eq!(String::from_utf8_lossy(&output.stdout), expected);
    println!("{} passed", program.display());
}
