//! Each broken board shows the stock driver the symptom that docs/reference/answers.md gives, and a sound board shows none.

use qibemu_lab::{Guest, Lab, Node, Plan, Server, ServerPlan, in_parallel};
use qibemu_server::Defect::{self, *};
use qibemu_suite::{Group, Machine, Outcome, Shell, TestEnv, assert_contains, tests, wait_for, wait_for_value};
use strum::VariantArray;

const ANSWERS: &str = include_str!("../../../../docs/reference/answers.md");

pub fn group() -> Group {
    Group::Separate { name: "boards", tests: tests![each_defect_shows_its_symptom_and_a_sound_board_none] }
}

enum Symptom {
    /// The driver logs this of the card.
    Says(&'static str),
    /// This script succeeds, in the card's folder in sysfs.
    Shows(&'static str),
}

fn symptom(defect: Defect) -> Symptom {
    match defect {
        StuckDataBit => Symptom::Says("Catastrophic software error, SendPIOAvailAddr written as"),
        BadEepromChecksum => Symptom::Says("Bad I2C flash checksum"),
        StuckI2cClock => Symptom::Says("SCL interface stuck low"),
        DeadInterruptLine => Symptom::Says("No interrupts detected, not usable"),
        NarrowSlot => Symptom::Says("PCIe width 1 (x8 HCA), performance reduced"),
        WrongStraps => Symptom::Says("Unknown 7322 board type"),
        FailedMemoryTest => Symptom::Says("MemBIST did not complete"),
        DeadLane => Symptom::Shows("grep -E 'Polling|Sleep' infiniband/*/ports/1/phys_state"),
        OpenPresencePin => Symptom::Shows("grep Disabled infiniband/*/ports/1/phys_state"),
        HungDmaEngine => Symptom::Shows("grep ACTIVE infiniband/*/ports/1/state && grep 0 net/*/carrier"),
    }
}

/// One of a guest's cards, each of which has a bus of its own.
struct Card<'a> {
    node: &'a Node,
    bus: usize,
}

impl Card<'_> {
    fn script(&self, script: &str) -> String {
        format!("cd /sys/bus/pci/devices/0000:0{}:00.0 && {script}", self.bus)
    }

    fn has(&self, symptom: &Symptom) -> Outcome<bool> {
        let script = match symptom {
            Symptom::Says(words) => format!("dmesg | grep -F 'ib_qib 0000:0{}:00.0' | grep -F '{words}'", self.bus),
            Symptom::Shows(script) => self.script(script),
        };
        Ok(self.node.sh(&format!("if {script}; then echo yes; fi"))?.ends_with("yes\n"))
    }
}

/// Two guests, one on each kernel, hold all the boards, and after them a sound one. The dead interrupt line comes last
/// of all: the driver's fallback takes locks from a timer, which is safe only while no other probe runs.
fn each_defect_shows_its_symptom_and_a_sound_board_none(env: &mut TestEnv) -> Outcome {
    let mut cards = Vec::new();
    for half in Defect::VARIANTS.chunks(Defect::VARIANTS.len().div_ceil(2)) {
        let (last, first): (Vec<_>, _) = half.iter().copied().map(Some).partition(|it| *it == Some(DeadInterruptLine));
        cards.extend([first, vec![None], last].concat());
    }
    let broken = (1..).zip(&cards).filter_map(|(number, defect)| Some(format!("--broken=node{number}={}", (*defect)?)));
    let each = cards.len().div_ceil(2);
    let guest = |machine: Machine, cards: usize| Outcome::Ok(Guest { adapters: vec![0; cards], ..machine.guest(env)? });
    let guests = vec![guest(Machine::NEW, each)?, guest(Machine::OLD, cards.len() - each)?];
    let server = ServerPlan { args: broken.map(Into::into).collect(), ..ServerPlan::new(&env.qibemu, &[]) };
    let lab = Lab::start(Plan::new(vec![server], guests), &env.judge, &env.log_dir)?;
    let (nodes, server) = (lab.nodes(), &lab.servers()[0]);
    let raise =
        "modprobe -a ib_umad ib_ipoib ib_qib && cd /sys/class/net && for it in ib*; do ip link set $it up; done";
    in_parallel(nodes, |_, node| node.check(raise, qibemu_suite::step_timeout()))?;

    for (node, defects) in nodes.iter().zip(cards.chunks(each)) {
        // The others have by then had as long to come up.
        let sound = Card { node, bus: defects.iter().position(Option::is_none).unwrap_or(0) + 1 };
        node.until(&sound.script("grep 1 net/*/carrier"))?;
        for &defect in Defect::VARIANTS {
            assert!(!sound.has(&symptom(defect))?, "a sound board shows {defect}");
        }
        for (bus, defect) in (1..).zip(defects).filter_map(|(bus, defect)| Some((bus, (*defect)?))) {
            let (card, symptom) = (Card { node, bus }, symptom(defect));
            wait_for(&format!("the symptom of {defect}"), || Ok(card.has(&symptom)?.then_some(())))?;
            let row = ANSWERS.lines().find(|line| line.starts_with(&format!("| `{defect}`"))).unwrap_or_default();
            assert_contains(row, if let Symptom::Says(words) = symptom { words } else { "|" });
            confirm(server, defect, cards.iter().position(|it| *it == Some(defect)).unwrap_or(0) + 1)?;
        }
    }
    Ok(())
}

/// A port that is merely slow would pass for these, so they are also told by what the server sees.
fn confirm(server: &Server, defect: Defect, number: usize) -> Outcome {
    let node = format!("node{number}");
    let read = |register| server.request(|client| client.read(&node, &[register])).map(|it| it.registers[0].value.0);
    match defect {
        DeadLane => {
            let why = || Ok(server.status()?.nodes[number - 1].ports[0].why.take().unwrap_or_default());
            wait_for_value("the link to try", "the link is training".to_owned(), why)?;
            // A sound link would have trained within 100 ms, and the sound board's has.
            assert_eq!(read("IBCStatusA_0")? >> 5 & 7, 0);
        }
        HungDmaEngine => {
            wait_for("a doorbell", || Ok((read("SendDmaTail_0")? != 0).then_some(())))?;
            assert_eq!(read("SendDmaHead_0")?, 0);
        }
        OpenPresencePin => assert_eq!(read("EXTStatus")? >> 51 & 1, 1),
        _ => {}
    }
    Ok(())
}
