//! The options that only NATS has.

use exuvia_nats_proto::{Client, Config};

use super::Options;

impl From<Config> for Options<Client> {
    fn from(config: Config) -> Self {
        Self::from_config(config)
    }
}

#[cfg(feature = "nkeys")]
impl Options<Client> {
    /// Logs in with a credentials file, or a file that holds an nkey seed. It is read at each
    /// attempt, so replacing it needs no restart.
    pub fn credentials_file(self, path: impl Into<std::path::PathBuf>) -> Self {
        let path = path.into();
        self.blocking_credentials(move |_| {
            // The path is not shown: a seed that was passed in its place would be.
            let bytes = std::fs::read(&path)
                .map_err(|error| format!("cannot read the credentials file: {error}"))?;
            exuvia_nats_proto::Credentials::parse(&String::from_utf8_lossy(&bytes))
                .map_err(|error| format!("{path:?}: {error}"))
        })
    }
}
