//! The options that only AMQP has.

use exuvia_amqp_proto::{Client, Config};

use super::Options;

impl From<Config> for Options<Client> {
    fn from(config: Config) -> Self {
        Self::from_config(config)
    }
}
