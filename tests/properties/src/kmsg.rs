//! Anything at all, sent by a guest as its kernel's log.

use qibemu_lab::{Judge, KernelLog, Verdict};

use crate::Target;

/// Whatever comes before a kernel's report, and whatever after, the kernel is found bad.
#[derive(Default)]
pub struct Kmsg;

impl Target for Kmsg {
    fn run(&mut self, bytes: &[u8]) {
        let judge = Judge::default();
        let mut log = KernelLog::unsaved("node1", judge.clone());
        let (before, after) = bytes.split_at(bytes.len() / 2);
        [before, b"1,7,5,-;BUG: kernel NULL pointer dereference\n", after].iter().for_each(|records| log.add(records));
        log.end_boot();
        assert_eq!(judge.rule(None).verdict, Verdict::Bad);
    }
}
