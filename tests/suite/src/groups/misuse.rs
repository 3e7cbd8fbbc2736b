//! Mistakes in a user's own QEMU command line.

use std::process::Command;

use qibemu_lab::Node;
use qibemu_lab::qemu_args::QemuArgs;

use crate::{Group, Machine, Outcome, Rig, assert_contains, patience, tests};

pub(super) fn group() -> Group {
    Group::Separate { name: "misuse", tests: tests![ram_that_is_not_shared_gets_one_message] }
}

fn ram_that_is_not_shared_gets_one_message(rig: &mut Rig) -> Outcome {
    let (server, guest) = (rig.serve(1)?, Machine::NEW.guest("node1", rig)?);
    let mut qemu = Command::new(&guest.parts.qemu);
    qemu.args(["-machine", "q35", "-m", "1G"]);
    qemu.args(QemuArgs::new(Machine::NEW.memory).adapter(&server.sockets()[0])?.device_words());
    let node = Node::boot(qemu, guest)?;
    // The probe may pass or fail, but must end.
    node.run("modprobe ib_qib", patience())?;
    let complaints = server.incidents()?.latest;
    assert_eq!(complaints.len(), 1, "{complaints:#?}");
    assert_contains(&complaints[0].text, "share=on");
    Ok(server.check()?)
}
