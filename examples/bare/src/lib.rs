//! Two drivers written from scratch, and a consumer that runs on any [`Driver`].
//!
//! Nothing here depends on an executor or on `exuvia-runtime`.

mod blocking;
pub mod console;
mod consume;
mod driver;
#[cfg(target_os = "linux")]
mod uring;

pub use blocking::{Blocking, connect};
pub use consume::consume;
pub use driver::{Clock, Driver, run, seed};
#[cfg(target_os = "linux")]
pub use uring::Uring;
