#![no_main]

qibemu_fuzz::fuzz!(Script);
