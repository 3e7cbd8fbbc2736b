#![no_main]

qibemu_fuzz::fuzz!(Files);
