//! Every driver, the adapters' and the examples' alike, against the test kit.

mod check;
mod flawed;
mod half_payload;
mod manual;
mod on_smol;

use std::time::Duration;

/// Generous, since it only runs out when a test fails.
const PATIENCE: Duration = Duration::from_secs(60);
