//! The things that can happen to a subnet and its hosts.
//!
//! Each step ends in a state in which all workloads can run, whatever other steps do meanwhile. So any part of a plan
//! is a plan too, which is what lets it be cut down.

use std::time::Duration;

use crate::dice::Dice;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString, strum::IntoStaticStr, strum::VariantArray,
)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub enum Kind {
    Cable,
    Wire,
    Address,
    Pkey,
    Manager,
    Chip,
    Module,
    Interface,
    Kill,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    /// From the start of the plan.
    pub start: Duration,
    pub kind: Kind,
    /// A line of shell for node1, with no single quote in it.
    pub commands: String,
}

/// What the commands of one step are made from.
pub(crate) struct Setting {
    pub dice: Dice,
    /// The step's place in its plan, which makes its names, LIDs and keys its own.
    pub number: u16,
    pub node: String,
}

impl Step {
    /// Connections of IPoIB need the mode at both ends, which steps for single nodes would seldom bring about.
    pub(crate) fn connect_all() -> Self {
        Self { start: Duration::ZERO, kind: Kind::Interface, commands: "on_each set_mode connected".into() }
    }
}

impl Setting {
    pub fn commands(mut self, kind: Kind) -> String {
        match kind {
            Kind::Cable => self.cable(),
            Kind::Wire => self.wire(),
            Kind::Address => self.address(),
            Kind::Pkey => self.pkey(),
            Kind::Manager => self.manager(),
            Kind::Chip => self.chip(),
            Kind::Module => self.module(),
            Kind::Interface => self.interface(),
            Kind::Kill => format!("within {} {}", self.node, self.dice.pick(&["kill_programs", "kill_one_program"])),
        }
    }

    /// How long something lasts, in seconds. Some of it must outlast the kernel's timeouts, of which the connection
    /// manager's is the longest, at over 4 s.
    fn a_while(&mut self) -> String {
        let range = self.dice.pick(&[20..=1000, 20..=4000, 1000..=4000, 4500..=9000]);
        seconds(self.dice.time(range))
    }

    fn for_a_while(&mut self, begin: &str, end: &str) -> String {
        format!("{begin}; sleep {}; {end}", self.a_while())
    }

    fn fault(&mut self, words: &str) -> String {
        format!("fault {} {words} --node {}", self.a_while(), self.node)
    }

    fn cable(&mut self) -> String {
        let words = self.dice.pick(&["link-down", "link-down", "flap --time 50ms --period 400ms", "lower-speed"]);
        self.fault(words)
    }

    fn wire(&mut self) -> String {
        let effect = self.dice.pick(&[
            "drop",
            "drop",
            "drop --first 1",
            "drop --rate 0.5",
            "drop --rate 0.05",
            "delay --time 20ms --rate 0.2",
            "delay --time 1500ms --rate 0.5",
            "delay --time 5s --first 2",
            "duplicate --rate 0.5",
            "reorder --rate 0.2",
        ]);
        // A connection gets into most of its states only if one kind of message fails, and the others pass.
        let message = self.dice.pick(&["REQ", "REP", "RTU", "DREQ", "DREP"]);
        let packets = match self.dice.among(1..=8) {
            1..=3 => &format!(" --class cm --attribute {message}"),
            _ => self.dice.pick(&["", " --class cm", " --opcode rc", " --opcode rc-acknowledge", " --opcode ud"]),
        };
        let direction = self.dice.pick(&["in", "out", "both"]);
        self.fault(&format!("{effect}{packets} --direction {direction}"))
    }

    fn address(&mut self) -> String {
        let (node, number) = (self.node.clone(), self.number);
        // Other hosts keep their paths to the old LID until the manager tells them to ask again.
        match self.dice.among(1..=5) {
            1 => format!("sm set-lid {node} {}; sm reregister", 0x100 + 8 * number),
            2 => format!("sm set-lmc --port {node} {}; sm reregister", self.dice.among(0..=3)),
            3 => format!("sm set-prefix {}", self.dice.pick(&["fe80::", "fec0::", "fec0:0:0:1::"])),
            4 => {
                let guids = (1..=self.dice.among(0..=3)).map(|nth| format!(" 0x0200000000{number:04x}{nth:02x}"));
                format!("sm set-guids {node}{}", guids.collect::<String>())
            }
            _ => {
                let lower = format!("sm set-mtu --port {node} {}", self.dice.pick(&[1024, 2048]));
                self.for_a_while(&lower, &format!("sm set-mtu --port {node} 4096"))
            }
        }
    }

    fn pkey(&mut self) -> String {
        let first = self.dice.pick(&["0x7fff", "0x8001 0xffff", "0x8002", "0xffff", "0xffff 0x0001"]);
        // The driver sends no event if only the default key changes, so the last table has a new key too.
        let last = format!("0xffff 0x8001 {:#x}", 0x9000 + self.number);
        let node = self.node.clone();
        self.for_a_while(&format!("sm set-pkeys {node} {first}"), &format!("sm set-pkeys {node} {last}"))
    }

    fn manager(&mut self) -> String {
        let node = self.node.clone();
        match self.dice.among(1..=6) {
            1 => format!("sm reregister {node}"),
            2 => self.for_a_while(&format!("sm set-state {node} init"), &format!("sm set-state {node} active")),
            3 => {
                let (time, signal) = (seconds(self.dice.time(2000..=6000)), self.dice.pick(&["TERM", "KILL"]));
                format!("within {node} run_opensm {time} {signal}")
            }
            _ => {
                let answer = self.dice.pick(&[
                    "drop",
                    "drop",
                    "drop --rate 0.5",
                    "delay --time 300ms",
                    "delay --time 2500ms",
                    "duplicate",
                    "fail --status busy",
                    "fail --status no-resources",
                ]);
                // That gives the port questions to ask.
                let prompt =
                    if self.dice.among(0..=1) == 0 { format!("sm reregister {node} & ") } else { String::new() };
                let record = self.dice.pick(&["", "", " --attribute PathRecord", " --attribute MCMemberRecord"]);
                prompt + &self.fault(&format!("{answer} --class sa{record} --replies"))
            }
        }
    }

    fn chip(&mut self) -> String {
        let words = self.dice.pick(&[
            "sdma-halt --first 1",
            "sdma-halt --rate 0.02",
            "sdma-stall",
            "send-error --rate 0.1",
            "receive-overflow --rate 0.3",
            "receive-overflow --queue eager --rate 0.3",
            "lost-interrupt",
            "spurious-interrupt --period 20ms",
            "credit-starvation",
        ]);
        self.fault(words)
    }

    fn module(&mut self) -> String {
        let module = self.dice.pick(&["ib_ipoib", "ib_ipoib", "ib_qib", "rdma_cm", "ib_cm", "ib_umad", "ib_core"]);
        let time = self.a_while();
        match self.dice.among(1..=6) {
            1 => format!("within {} unbind {time}", self.node),
            // As after a crash, its peers keep their ends of its connections.
            2 | 3 => format!("fault 1.00 link-down --node {0} & sleep 0.2; within {0} restart", self.node),
            _ => format!("within {} reload {module} {time}", self.node),
        }
    }

    fn interface(&mut self) -> String {
        let action = match self.dice.among(1..=9) {
            1 | 2 => format!("take_down {}", self.a_while()),
            3 | 4 => format!("set_mode {}", self.dice.pick(&["connected", "connected", "datagram"])),
            5 => format!("drop_address {}", self.a_while()),
            6 => format!("set_mtu {}", self.dice.pick(&[1280, 2044, 65520])),
            7 => format!("add_legacy_child {} {}", self.dice.pick(&["0x8001", "0x8002"]), self.a_while()),
            _ => format!("add_child {} {}", self.dice.pick(&["0x8001", "0x8002", "0xffff"]), self.a_while()),
        };
        format!("within {} {action}", self.node)
    }
}

pub(crate) fn seconds(time: Duration) -> String {
    format!("{:.2}", time.as_secs_f64())
}
