//! What a guest changes in its own PortInfo and NodeDescription, and the traps that tell the manager.

use super::DEVICE;
use super::port::{ALL, Port, SECOND};
use super::traffic::answer;
use super::watch::Watch;
use crate::{Outcome, Shell, Subnet, Test, field, tests, wait_for_value};

/// The bits of `init_ibport`, with the one that `ib_cm` adds.
pub const USUAL_MASK: u32 = 0x0761_0868;
const IS_SM: u32 = 1 << 1;
const IS_COMMUNICATION_MANAGEMENT_SUPPORTED: u32 = 1 << 16;

pub fn tests() -> Vec<Test<Subnet>> {
    tests![
        is_sm_is_set_while_issm_is_open,
        communication_management_is_supported_while_ib_cm_is_loaded,
        a_new_node_description_reaches_the_sa,
    ]
}

/// Runs `action`, which must cause one trap 144 from each of `ports` and none from the others.
fn with_trap_144<T>(subnet: &Subnet, ports: &[Port], action: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    let traps = || ALL.iter().map(|port| port.traps(subnet, 144)).collect::<Outcome<Vec<_>>>();
    subnet.await_next_trap_slot()?;
    let wanted: Vec<_> =
        ALL.iter().zip(traps()?).map(|(port, count)| count + u64::from(ports.contains(port))).collect();
    let result = action()?;
    wait_for_value("the counts of trap 144", wanted, traps)?;
    Ok(result)
}

/// Waits for the mask in sysfs, at the manager, and in the SA's records as the other guest gets them.
fn await_mask(subnet: &Subnet, watch: &mut Watch, ports: &[Port], mask: u32) -> Outcome {
    let text = format!("{mask:#010x}");
    watch.sysfs(ports, "cap_mask", &text).check()?;
    for port in ports {
        wait_for_value("the manager's mask", Some(text.clone()), || Ok(port.status(subnet)?.capability_mask))?;
        let record = answer(port.other_guest(subnet), "saquery", &format!("PortInfoRecord {}", port.lid(subnet)?))?;
        assert_eq!(field(&record, "CapMask")?, format!("{mask:#x}"));
    }
    Ok(())
}

fn is_sm_is_set_while_issm_is_open(subnet: &mut Subnet) -> Outcome {
    let mut watch = Watch::start(subnet)?;
    let hold = |port: Port| port.guest(subnet).spawn("exec sleep infinity </dev/infiniband/issm1");
    let holders = with_trap_144(subnet, &SECOND, || Ok([hold(SECOND[0])?, hold(SECOND[1])?]))?;
    await_mask(subnet, &mut watch, &SECOND, USUAL_MASK | IS_SM)?;

    with_trap_144(subnet, &SECOND, || holders.into_iter().try_for_each(|holder| Ok(holder.kill().map(drop)?)))?;
    await_mask(subnet, &mut watch, &SECOND, USUAL_MASK)?;
    watch.finish()
}

fn communication_management_is_supported_while_ib_cm_is_loaded(subnet: &mut Subnet) -> Outcome {
    let mut watch = Watch::start(subnet)?;
    with_trap_144(subnet, &ALL, || subnet.sh_on_each("rmmod rdma_ucm rdma_cm ib_ipoib ib_cm"))?;
    await_mask(subnet, &mut watch, &ALL, USUAL_MASK & !IS_COMMUNICATION_MANAGEMENT_SUPPORTED)?;

    with_trap_144(subnet, &ALL, || subnet.sh_on_each("modprobe -a ib_ipoib rdma_ucm"))?;
    await_mask(subnet, &mut watch, &ALL, USUAL_MASK)?;
    watch.finish()
}

fn a_new_node_description_reaches_the_sa(subnet: &mut Subnet) -> Outcome {
    for start in ["Rack 7, ", "Intel Infiniband HCA "] {
        let write = format!("echo -n \"{start}$HOSTNAME\" >{DEVICE}/node_desc");
        with_trap_144(subnet, &ALL, || subnet.sh_on_each(&write))?;
        for port in SECOND {
            let (wanted, lid) = (format!("{start}node{}", port.node), port.lid(subnet)?);
            assert_eq!(port.guest(subnet).sysfs("../../node_desc")?, wanted);
            wait_for_value("the SA's description", wanted, || {
                let record = answer(port.other_guest(subnet), "saquery", &format!("NodeRecord {lid}"))?;
                Ok(field(&record, "NodeDescription")?.to_owned())
            })?;
        }
    }
    Ok(())
}
