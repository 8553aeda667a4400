#![no_main]

exuvia_fuzz::target!(jetstream);
