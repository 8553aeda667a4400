//! What each row is judged by, and what Exuvia has to reach on it.

use std::fmt;

use workload::{Input, Latency, Task};

use super::{Record, Results};
use crate::cases::Server;

/// Within this factor, two figures are level.
const LEVEL: f64 = 1.1;
const IDLE_KIB: f64 = 32.0;
/// The forms that have the full targets. The others need [`ON_THREADS`] where a row has a ratio.
const ONE_THREAD: [&str; 3] = ["exuvia-tokio", "exuvia-mio", "exuvia-codec"];
const ON_THREADS: f64 = 2.0;

/// Rows of one kind share a measure and a table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Main,
    Decode,
    Wider,
    Latency,
    Replay,
    Idle,
}

/// A bound on the CPU time per message.
#[derive(Clone, Copy, PartialEq)]
pub enum Target {
    /// This many times cheaper than the best Rust peer.
    Times(f64),
    /// At most this many times the floor.
    Floor(f64),
    /// Level with the best Rust peer.
    Level,
}

impl Results {
    pub fn target(&self) -> Target {
        use Target::*;
        match (self.case.name, self.size) {
            ("nats-publish", 16) => Times(3.0),
            ("nats-publish", _) | ("nats-subscribe", 65536) => Floor(1.15),
            ("nats-subscribe", 16) => Times(4.0),
            ("nats-subscribe", _) => Times(2.0),
            ("nats-subscribe-headers", _) => Times(5.0),
            ("amqp-confirm", 16) => Times(10.0),
            ("amqp-confirm", 65536) => Level,
            ("amqp-confirm", _) => Floor(1.15),
            ("amqp-consume", 16) => Times(20.0),
            ("amqp-consume", _) => Floor(1.2),
            ("nats-decode" | "amqp-decode", _) => Times(8.0),
            ("nats-pubsub-live" | "jetstream-publish-live", _) => Times(4.0),
            ("jetstream-consume-live" | "amqp-confirm-live", _) => Times(3.0),
            ("amqp-confirm-sliding-live", _) => Times(2.0),
            ("amqp-consume-live", _) => Times(2.5),
            _ => Level,
        }
    }

    pub fn kind(&self) -> Kind {
        match (self.case.task, self.case.input) {
            (Task::AmqpReplay, _) => Kind::Replay,
            (_, Input::Idle(_)) => Kind::Idle,
            (Task::NatsRequest, _) | (_, Input::Lone) => Kind::Latency,
            _ if self.case.server == Server::Absent => Kind::Decode,
            _ if self.target() == Target::Level && self.case.name != "amqp-confirm" => Kind::Wider,
            _ => Kind::Main,
        }
    }

    /// Where `record` falls short. Nothing if it is not ours, or lacks what to compare it with.
    pub fn misses(&self, record: &Record) -> Option<Vec<String>> {
        if !record.is_ours() {
            return None;
        }
        let mut misses = Vec::new();
        let mut at_most = |what: &str, found: f64, limit: f64| {
            if found > limit {
                misses.push(format!("{what} is {found:.0}, over {limit:.0}"));
            }
        };
        match self.kind() {
            Kind::Idle => {
                let footprint = record.footprint?;
                at_most("heap KiB", footprint.heap_bytes / 1024.0, IDLE_KIB);
                at_most("resident KiB", footprint.resident_bytes / 1024.0, IDLE_KIB);
            }
            Kind::Replay => at_most("ms", record.wall_ms(), self.best_peer()?.wall_ms() * LEVEL),
            Kind::Latency => {
                let least = |part: fn(Latency) -> f64| {
                    self.rust_peers()
                        .filter_map(|it| it.latency)
                        .map(part)
                        .reduce(f64::min)
                };
                at_most(
                    "p50 µs",
                    record.latency?.p50_us,
                    least(|it| it.p50_us)? * LEVEL,
                );
                at_most(
                    "p99 µs",
                    record.latency?.p99_us,
                    least(|it| it.p99_us)? * LEVEL,
                );
            }
            Kind::Main | Kind::Decode | Kind::Wider => {
                at_most("CPU ns", record.cpu_ns, self.cpu_limit(&record.client)?);
                if let Some(peer) = self.c_peer() {
                    at_most("CPU ns beside C", record.cpu_ns, peer.cpu_ns * LEVEL);
                }
                if self.case.server == Server::Live {
                    let time = 100.0 / self.rate_ratio(record)?;
                    at_most("wall time in % of a peer's", time, 100.0 * LEVEL);
                }
            }
        }
        Some(misses)
    }

    /// The most CPU time per message that meets the target for this form of Exuvia.
    pub fn cpu_limit(&self, client: &str) -> Option<f64> {
        let peer = self.best_peer().map(|peer| peer.cpu_ns);
        Some(match (self.target(), ONE_THREAD.contains(&client)) {
            (Target::Times(times), true) => peer? / times,
            (Target::Times(_), false) => peer? / ON_THREADS,
            (Target::Floor(times), true) => self.floor()?.cpu_ns * times,
            (Target::Floor(_), false) | (Target::Level, _) => peer? * LEVEL,
        })
    }
}

impl Kind {
    /// The one number that ranks the clients.
    pub fn cost(self, record: &Record) -> f64 {
        match (record.latency, record.footprint) {
            (Some(latency), _) => latency.p50_us,
            (_, Some(footprint)) => footprint.resident_bytes,
            _ if self == Self::Replay => record.wall_ms(),
            _ => record.cpu_ns,
        }
    }

    /// What a table shows for a client, in [`unit`](Self::unit).
    pub fn figure(self, record: &Record) -> String {
        match (record.latency, record.footprint) {
            (Some(it), _) => format!("{:.0} / {:.0}", it.p50_us, it.p99_us),
            (_, Some(it)) => format!(
                "{:.1} / {:.1} / {:.0}",
                it.heap_bytes / 1024.0,
                it.resident_bytes / 1024.0,
                it.wakeups_per_s
            ),
            _ => format!("{:.0}", self.cost(record)),
        }
    }

    pub fn unit(self) -> &'static str {
        match self {
            Self::Main | Self::Decode | Self::Wider => "CPU ns per message",
            Self::Latency => "p50 / p99 in µs",
            Self::Replay => "ms",
            Self::Idle => "heap KiB each / resident KiB each / wake-ups per second in all",
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Times(times) => write!(f, "{times}x"),
            Self::Floor(times) => write!(f, "{times} floors"),
            Self::Level => f.write_str("level"),
        }
    }
}
