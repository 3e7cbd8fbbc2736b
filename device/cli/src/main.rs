//! The `qibemu` command. Each verb has a module of its own.

fn main() {}
