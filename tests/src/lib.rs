//! The rig for live tests: private brokers on loopback, certificates, and a proxy that breaks links.
//!
//! It uses none of the Exuvia crates, so a fault in the client cannot hide in the rig as well.
//! Every call blocks until its effect is in place, and panics with the cause if that fails.
//! A broker stops when its handle is dropped or the test process ends, however it ends.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `RABBITMQ_BIN` | The folder that holds `rabbitmq-server` and `rabbitmqctl`. Default: Debian's |
//! | `NATS_SERVER` | The `nats-server` program. Default: the one on `PATH`, or in `/usr/sbin` |
//! | `EXUVIA_RABBITMQ_4_3_DEFAULTS` | When `1`, RabbitMQ 4.2 refuses what 4.3 refuses by default |

mod certificates;
mod erlang;
mod isolation;
mod nats;
mod port;
mod process;
mod proxy;
mod python;
mod rabbitmq;
mod scratch;
mod version;
mod wait;

pub use certificates::{Certificates, Identity, certificates};
pub use isolation::Isolated;
pub use nats::{Nats, NatsBuilder};
pub use port::Port;
pub use process::Process;
pub use proxy::{Direction, Fault, Proxy, Transcript};
pub use python::python;
pub use rabbitmq::{Permissions, RabbitMq, RabbitMqBuilder};
pub use scratch::Scratch;
pub use version::Version;
pub use wait::{PATIENCE, wait_for, wait_until};
