//! `consume-std URL SOURCE [COUNT]` is `consume` on one blocking socket, with no TLS.
//!
//! Its loop is in `src/blocking.rs`.

use exuvia_bare_examples::{Blocking, consume};

fn main() -> std::process::ExitCode {
    consume::<Blocking<_>, Blocking<_>>("consume-std")
}
