#![no_main]

exuvia_fuzz::target!(amqp_client);
