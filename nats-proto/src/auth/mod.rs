//! Logins that sign the server's nonce: an nkey alone, or a JWT with its nkey.
//!
//! No error and no `Debug` output here holds any part of the input.
//!
//! ```
//! use exuvia_nats_proto::{auth::Credentials, codec::Connect};
//!
//! let file = "SUAAAAICAMCAKBQHBAEQUCYMBUHA6EARCIJRIFIWC4MBSGQ3DQOR4H776Y\n";
//! let mut connect = Connect::default();
//! Credentials::parse(file)?.log_in(b"the nonce of INFO", &mut connect);
//! assert!(connect.nkey.is_some() && connect.sig.is_some());
//! # Ok::<(), exuvia_nats_proto::auth::CredentialsError>(())
//! ```

mod credentials;
mod nkey;

pub use credentials::{Credentials, CredentialsError, parse_jwt};
pub use nkey::{SeedError, UserKey};
