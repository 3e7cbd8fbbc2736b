//! Eight guests on one switch.

use qibemu_lab::qemu_args::MemorySize;

use crate::parse::rows;
use crate::{Group, Layout, Machine, Outcome, Shell, Subnet, Tag, address, step_timeout, tests};

const GUESTS: usize = 8;

pub(super) fn group() -> Group {
    let machines = [Machine::NEW, Machine::OLD].map(|machine| Machine { memory: MemorySize::mib(512), ..machine });
    let tests = tests![
        each_has_its_own_port_and_lid,
        each_pings_every_other,
        data_goes_round_a_ring_intact,
        seven_write_to_one_at_once,
    ];
    Group::Shared { name: "eight", layout: Layout::of(machines.repeat(GUESTS / 2)), tests }
        .tagged(Tag::Long)
        .tagged(Tag::Internal)
}

fn each_has_its_own_port_and_lid(subnet: &mut Subnet) -> Outcome {
    let text = subnet.node(GUESTS).sh("ibnetdiscover")?;
    assert_eq!(rows::<0>(&text, "^Switch").len(), 1, "{text}");
    let ports = rows(&text, r##"^\[(\d+)\]\s+"H-.*# "Intel Infiniband HCA node(\d+)" lid (\d+) 4xQDR$"##);
    assert_eq!(ports, ["1", "2", "3", "4", "5", "6", "7", "8"].map(|number| [number; 3]), "{text}");
    Ok(())
}

fn each_pings_every_other(subnet: &mut Subnet) -> Outcome {
    let all: Vec<_> = (1..=GUESTS).map(address).collect();
    let script = format!("for to in {}; do ping -c 1 -w 100 -s 5000 $to || exit; done", all.join(" "));
    for text in subnet.sh_on_each(&script)? {
        assert_eq!(text.matches("5008 bytes from").count(), GUESTS, "{text}");
    }
    Ok(())
}

/// Runs the data checker between all these servers and clients at once.
fn check_pairs(subnet: &Subnet, pairs: impl Iterator<Item = (usize, usize)>, options: &str) -> Outcome {
    let mut jobs = Vec::new();
    for (server, client) in pairs {
        let checker = format!("qibemu-datacheck --tcp-port {} --seed {client} {options}", 19000 + client);
        jobs.push(subnet.node(server).spawn(&checker)?);
        jobs.push(subnet.node(client).spawn(&format!("{checker} {} | grep 'all intact'", address(server)))?);
    }
    jobs.into_iter().try_for_each(|job| Ok(job.check(step_timeout()).map(drop)?))
}

fn data_goes_round_a_ring_intact(subnet: &mut Subnet) -> Outcome {
    check_pairs(subnet, (1..=GUESTS).map(|number| (number, number % GUESTS + 1)), "--op send --max-size 100000")
}

fn seven_write_to_one_at_once(subnet: &mut Subnet) -> Outcome {
    check_pairs(subnet, (2..=GUESTS).map(|client| (1, client)), "--op write --max-size 1048576")
}
