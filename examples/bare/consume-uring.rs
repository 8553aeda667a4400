//! `consume-uring URL SOURCE [COUNT]` is `consume` on io_uring, with no TLS.
//!
//! Its loop is in `src/uring.rs`.

use std::process::ExitCode;

#[cfg(target_os = "linux")]
fn main() -> ExitCode {
    use exuvia_bare_examples::{Uring, consume};

    consume::<Uring<_>, Uring<_>>("consume-uring")
}

#[cfg(not(target_os = "linux"))]
fn main() -> ExitCode {
    exuvia_bare_examples::console::exit(Err("io_uring needs Linux".into()))
}
