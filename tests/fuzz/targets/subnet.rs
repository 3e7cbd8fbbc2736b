#![no_main]

qibemu_fuzz::fuzz!(Subnet);
