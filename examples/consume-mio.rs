//! `consume-mio URL SOURCE [COUNT]` is `consume` on the program's own `Poll`, with no async
//! runtime and no second thread.
//!
//! Its loop is in `src/polled.rs`, and the consumer in `bare/src/consume.rs`.

use exuvia_bare_examples::consume;
use exuvia_examples::Polled;

fn main() -> std::process::ExitCode {
    consume::<Polled<_>, Polled<_>>("consume-mio")
}
