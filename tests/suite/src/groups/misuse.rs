//! Mistakes in a user's own QEMU command line.

use qibemu_lab::qemu_args::QemuArgs;

use crate::{Group, Machine, Outcome, Shell, TestEnv, assert_contains, tests};

pub(super) fn group() -> Group {
    Group::Separate { name: "misuse", tests: tests![ram_that_is_not_shared_gets_one_message] }
}

fn ram_that_is_not_shared_gets_one_message(env: &mut TestEnv) -> Outcome {
    let guest = Machine::NEW.guest(env)?;
    let lab = env.boot_with(guest.clone(), |socket| {
        let machine = ["-machine", "q35", "-m", "1G"].map(String::from).into_iter();
        let words = machine.chain(QemuArgs::new(guest.memory, false).adapter(socket)?.device_words());
        Ok(guest.launcher.into_iter().chain(words.map(Into::into)).collect())
    })?;
    let (node, server) = (&lab.nodes()[0], &lab.servers()[0]);
    // The probe may pass or fail, but must end.
    node.try_sh("modprobe ib_qib")?;
    let incidents = server.incidents()?.latest;
    assert_eq!(incidents.len(), 1, "{incidents:#?}");
    assert_contains(&incidents[0].text, "share=on");
    Ok(server.check()?)
}
