//! A server for tests of bad clients, and the checks that other guests were not disturbed and nothing leaked.

use std::fs;

use crate::new_folder;
use qibemu_kit::server::client::{CONFIG, Client};
use qibemu_kit::server::guest::*;
use qibemu_kit::server::{Folder, Process};
use qibemu_kit::wait::wait_until;

/// `a` and `b` are for the test, and so is the cable `wire`. The guests at `c` and `d` behave well.
const TOPOLOGY: &str = r#"version = 1
adapters = [{ name = "a" }, { name = "b" }, { name = "c" }, { name = "d" }, { name = "spare" }]
cables = [{ from = "a", to = "b" }, { from = "c", to = "d" }]"#;
const SERVE: &str = "serve --topology subnet.toml --sm none --cable-listen spare=wire --control control \
    --socket a --socket b --socket c --socket d";
/// Keeps glibc from holding mappings of its own for later use.
const NO_CACHED_MAPPINGS: &str = "glibc.malloc.arena_max=1:glibc.malloc.mmap_max=0:glibc.pthread.stack_cache_size=0";

pub struct WatchedServer {
    pub folder: Folder,
    pub server: Process,
    bystanders: [Guest; 2],
    before: Resources,
}

#[derive(Debug, Default)]
struct Resources {
    descriptors: usize,
    threads: usize,
    mappings: usize,
}

impl WatchedServer {
    pub fn new() -> Self {
        let folder = new_folder();
        fs::write(folder.path("subnet.toml"), TOPOLOGY).unwrap();
        let mut command = folder.command(SERVE);
        command.env("GLIBC_TUNABLES", NO_CACHED_MAPPINGS);
        let server = Process::start(command);
        wait_until("the sockets appear", || folder.path("d").exists());
        let bystanders = active_pair([&folder.path("c"), &folder.path("d")]);
        let mut watched = Self { folder, server, bystanders, before: Resources::default() };
        watched.before = watched.resources();
        watched
    }

    pub fn attach(&self) -> Client {
        Client::attach(&self.folder.path("a"))
    }

    pub fn pair(&self) -> [Guest; 2] {
        active_pair([&self.folder.path("a"), &self.folder.path("b")])
    }

    /// How many more descriptors the server holds than at first.
    pub fn extra_descriptors(&self) -> usize {
        self.resources().descriptors - self.before.descriptors
    }

    pub fn assert_bystanders_talk(&mut self) {
        let [c, d] = &mut self.bystanders;
        c.queue(b"still here..");
        c.ring_doorbell();
        assert_eq!(d.receive(), b"still here..");
    }

    /// Call it once the test's clients have gone.
    pub fn assert_unharmed(mut self) {
        self.assert_bystanders_talk();
        assert_eq!(self.attach().read_region(CONFIG, 0, 2), Ok(vec![0x77, 0x10]));
        let before = &self.before;
        wait_until(&format!("the server is back to {before:?}"), || {
            let now = self.resources();
            (now.descriptors, now.threads) == (before.descriptors, before.threads) && now.mappings <= before.mappings
        });
        assert!(!self.server.log().contains("panicked"));
    }

    /// Counts once every thread has started, and none serves a control client.
    fn resources(&self) -> Resources {
        self.folder.output("ctl --control control status");
        wait_until("the server is idle", || {
            let threads = self.server.threads("stat");
            let named = |name| threads.iter().filter(|stat| stat.contains(name)).count();
            [named("(qibemu)"), named("(control)"), named(") S ")] == [1, 1, threads.len()]
        });
        let entries = |name| fs::read_dir(self.server.proc(name)).unwrap().count();
        let mappings = fs::read_to_string(self.server.proc("maps")).unwrap().lines().count();
        Resources { descriptors: entries("fd"), threads: entries("task"), mappings }
    }
}
