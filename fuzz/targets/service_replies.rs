#![no_main]

exuvia_fuzz::target!(service_replies);
