#![no_main]

exuvia_fuzz::target!(nats_client);
