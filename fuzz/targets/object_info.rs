#![no_main]

exuvia_fuzz::target!(object_info);
