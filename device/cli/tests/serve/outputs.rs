//! No verb destroys a file by mistake, or loses output without saying so.

use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Stdio;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::signal::Signal;
use nix::sys::stat::Mode;
use nix::unistd::mkfifo;

use crate::{new_folder, start};
use qibemu_kit::server::{Folder, Process};
use qibemu_kit::wait::wait_until;

const TOPOLOGY: &str = "version = 1\nadapters = [{ name = 'one' }]\n";
const SCENARIO: &str = "version = 1\n[[step]]\ndo = 'fault list'\n";
const TRACE: &str = "{\"ns\":1,\"node\":\"a\",\"kind\":\"intx\",\"asserted\":true,\"causes\":{}}\n";
const FULL: &str = "No space left on device";

/// `t`, `s` and `j` hold the three texts above.
fn folder() -> Folder {
    let folder = new_folder();
    for (name, text) in [("t", TOPOLOGY), ("s", SCENARIO), ("j", TRACE)] {
        fs::write(folder.path(name), text).unwrap();
    }
    folder
}

fn read(folder: &Folder, name: &str) -> String {
    fs::read_to_string(folder.path(name)).unwrap()
}

fn shell(folder: &Folder, words: &str) -> Process {
    Process::start(folder.command_after("true", words))
}

fn await_server(folder: &Folder) {
    wait_until("the server answers", || folder.command("ctl status").output().unwrap().status.success());
}

#[test]
fn an_output_that_is_an_input_or_another_output_is_refused_by_any_name() {
    let folder = folder();
    symlink("t", folder.path("soft")).unwrap();
    symlink("new", folder.path("dangling")).unwrap();
    symlink(".", folder.path("here")).unwrap();
    fs::hard_link(folder.path("t"), folder.path("hard")).unwrap();
    fs::write(folder.path("step"), "version = 1\n[[step]]\ndo = 'trace start soft'\n").unwrap();
    let before = folder.list("");
    for words in [
        "serve --topology t --trace t",
        "serve --topology t --capture soft",
        "serve --topology hard --trace here/t",
        "serve --topology t --trace - >>t",
        "serve --topology t --scenario step",
        "serve --socket a --scenario s --trace ./s",
        "serve --socket a --capture dangling --trace here/new",
        "serve --socket a --capture - --trace - >>j",
        "serve --socket a --trace here/a",
        "topology t --to toml >>hard",
        "trace j --json >>j",
        "trace - --json <j >>j",
        "ctl scenario check s >>s",
        "setup --import j >>here/j",
    ] {
        let mut process = shell(&folder, words);
        assert!(process.exit_status().code() == Some(1) && process.log().contains("the same file as"), "{words}");
        assert_eq!(["t", "s", "j"].map(|name| read(&folder, name)), [TOPOLOGY, SCENARIO, TRACE], "{words}");
        assert_eq!(folder.list(""), before, "{words}");
    }
}

#[test]
fn a_running_server_records_into_none_of_its_own_files() {
    let folder = folder();
    mkfifo(&folder.path("fifo"), Mode::S_IRWXU).unwrap();
    symlink("t", folder.path("soft")).unwrap();
    let _server = shell(&folder, "serve --topology t --scenario s --capture fifo 2>log");
    await_server(&folder);
    for (name, cause) in [
        ("soft", "server's topology"),
        ("s", "server's scenario"),
        ("log", "server's log"),
        ("fifo", "another capture"),
    ] {
        assert!(folder.complaint(&format!("ctl trace start {name}")).contains(cause), "{name}");
    }
    assert_eq!(["t", "s"].map(|name| read(&folder, name)), [TOPOLOGY, SCENARIO]);
}

#[test]
fn a_start_that_fails_empties_no_file_and_leaves_none() {
    let folder = folder();
    for capture in ["j", "new"] {
        assert!(folder.complaint(&format!("serve --socket a --capture {capture} --trace none/x")).contains("none/x"));
    }
    assert!(read(&folder, "j") == TRACE && !folder.path("new").exists());
}

#[test]
fn a_recording_to_standard_output_goes_after_what_is_there() {
    for name in ["-", "/dev/stdout", "/dev/fd/1"] {
        let folder = folder();
        let mut server = shell(&folder, &format!("serve --socket a --trace {name} >>j"));
        await_server(&folder);
        assert!(server.stop(Signal::SIGTERM).success());
        assert!(read(&folder, "j").strip_prefix(TRACE).is_some_and(|rest| rest.contains("qibemu-trace")), "{name}");
    }
}

#[test]
fn a_recording_that_cannot_be_appended_cuts_nothing_that_was_there() {
    let (folder, earlier) = (new_folder(), TRACE.repeat(100));
    fs::write(folder.path("all"), &earlier).unwrap();
    let mut server = Process::start(folder.command_after("ulimit -f 4", "serve --socket a --trace - >>all"));
    await_server(&folder);
    assert_eq!((server.stop(Signal::SIGTERM).code(), read(&folder, "all")), (Some(200), earlier));
}

#[test]
fn a_file_that_is_reused_is_emptied_and_made_private() {
    let folder = folder();
    for name in ["t", "j"] {
        fs::write(folder.path(name), vec![b'~'; 1 << 20]).unwrap();
        fs::set_permissions(folder.path(name), Permissions::from_mode(0o666)).unwrap();
    }
    let _server = folder.serve("--capture t --socket a");
    ["trace start j", "trace stop", "capture stop"].iter().for_each(|it| _ = folder.output(&format!("ctl {it}")));
    for found in ["t", "j"].map(|name| fs::metadata(folder.path(name)).unwrap()) {
        assert_eq!((found.permissions().mode() & 0o777, found.len() < 1 << 20), (0o600, true));
    }
}

#[test]
fn a_failed_recording_fails_its_stop_and_the_server_even_after_a_sound_one() {
    for name in ["capture", "trace"] {
        let (folder, mut server) = start(&format!("--{name} /dev/full --socket a"));
        assert!(folder.complaint(&format!("ctl {name} stop")).contains(FULL));
        folder.output(&format!("ctl {name} start sound"));
        assert_eq!(server.stop(Signal::SIGTERM).code(), Some(200));
        assert!(server.log().contains(&format!("qibemu: the {name} to \"/dev/full\" has failed: {FULL}")));
        assert!(!folder.path("a").exists());
    }
}

/// Each prints something, given [`folder`] and a server.
const PRINTERS: &[&str] = &[
    "--help",
    "--version",
    "ctl sm --help",
    "help run",
    "completions bash",
    "man",
    "kconfig",
    "qemu-args --socket s",
    "regs",
    "topology t",
    "trace j",
    "trace j --story",
    "trace j --perfetto",
    "trace j --vcd",
    "learn list",
    "learn solution 1",
    "ctl status",
    "ctl incidents",
    "ctl read node1 Revision",
    "ctl fault list",
    "ctl send mad --to switch1 --attribute NodeInfo",
    "ctl scenario check s",
];

#[test]
fn a_verb_that_cannot_print_exits_200_with_the_cause_unless_its_reader_left() {
    let folder = folder();
    let _server = folder.serve("--socket a");
    wait_until("the manager is master", || folder.output("ctl status").contains("is master"));
    for words in PRINTERS {
        let run = |output: Stdio| {
            let output = folder.command(words).stdout(output).output().unwrap();
            (output.status.code(), String::from_utf8(output.stderr).unwrap())
        };
        let (code, complaint) = run(File::create("/dev/full").unwrap().into());
        assert_eq!((code, complaint.matches(FULL).count()), (Some(200), 1), "{words}: {complaint}");
        let (_, unread) = io::pipe().unwrap();
        let (code, complaint) = run(unread.into());
        assert!(code == Some(0) && !complaint.contains("pipe"), "{words}: {complaint}");
    }
}

#[test]
fn a_pipe_that_does_not_block_gets_every_byte() {
    let folder = folder();
    fs::write(folder.path("j"), TRACE.repeat(2000)).unwrap();
    for words in ["completions bash", "trace j", "trace j --perfetto", "learn solution 1", "run --help"] {
        let (mut reader, mut writer) = io::pipe().unwrap();
        fcntl(&writer, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).unwrap();
        let filled: usize = std::iter::from_fn(|| io::Write::write(&mut writer, &[b' '; 4096]).ok()).sum();
        let mut command = folder.command(words);
        command.stdout(writer);
        let mut process = Process::start(command);
        let state = || fs::read_to_string(process.proc("stat")).unwrap();
        wait_until("it waits for room, or has given up", || [") S ", ") Z "].iter().any(|it| state().contains(it)));
        let mut text = String::new();
        reader.read_to_string(&mut text).unwrap();
        assert!(process.exit_status().success() && text[filled..] == folder.output(words), "{words}");
    }
}
