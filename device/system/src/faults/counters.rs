//! Sets counters by name: those of PortCounters on any node, and the chip's own on an adapter.

use qibemu_chip::Injection;
use qibemu_fabric::ErrorCounter;
use qibemu_faults::Error;
use qibemu_mad::Time;
use qibemu_regs::{Access, Reg, Scope};
use qibemu_topology::PortId;

use crate::host::AdapterHost;
use crate::network::Network;

/// The registers that Linux sums for each counter (`qib_get_counters`). The first takes the value, and the rest 0.
const SUMS: [(&str, &[Reg]); 9] = [
    ("SymbolErrorCounter", &[Reg::SymbolErrCnt]),
    ("LinkErrorRecoveryCounter", &[Reg::LinkErrRecoveryCnt]),
    ("LinkDownedCounter", &[Reg::LinkDownedCnt]),
    (
        "PortRcvErrors",
        &[
            Reg::RxIcrcErrCnt,
            Reg::RxVcrcErrCnt,
            Reg::RxLpcrcErrCnt,
            Reg::RxBufOvflCnt,
            Reg::RxLenErrCnt,
            Reg::RxMaxMinLenErrCnt,
            Reg::RxLinkMalformCnt,
            Reg::RxVersionErrCnt,
            Reg::RxOtherLocalPhyErrCnt,
            Reg::RxVlErrCnt,
        ],
    ),
    ("PortRcvRemotePhysicalErrors", &[Reg::RxEbpCnt]),
    ("PortXmitDiscards", &[Reg::TxUnsupVlErrCnt]),
    ("LocalLinkIntegrityErrors", &[Reg::LocalLinkIntegrityErrCnt]),
    ("ExcessiveBufferOverrunErrors", &[Reg::ExcessBufferOvflCnt]),
    ("VL15Dropped", &[Reg::RxVl15DroppedPktCnt]),
];

/// Letter case, separators and a final "Counter" do not matter, so sysfs's names work too.
fn is_called(name: &str, text: &str) -> bool {
    let plain = |name: &str| name.to_lowercase().replace(['_', '-'], "").trim_end_matches("counter").to_owned();
    plain(name) == plain(text)
}

/// Each name that an adapter knows, with its registers.
fn of_adapters() -> impl Iterator<Item = (&'static str, &'static [Reg])> {
    let is_counter =
        |reg: &&Reg| matches!(reg.info().access, Access::Counter) && !matches!(reg.info().scope, Scope::Context(_));
    let own = Reg::ALL.iter().filter(is_counter).filter(|reg| **reg != Reg::PortInterruptCnt);
    SUMS.into_iter().chain(own.map(|reg| (reg.info().name.trim_end_matches("_{p}"), std::slice::from_ref(reg))))
}

pub(super) fn check(text: &str, is_adapter: bool) -> Result<(), Error> {
    let standard = ErrorCounter::ALL.map(|counter| counter.name);
    let names: Vec<_> = if is_adapter { of_adapters().map(|(name, _)| name).collect() } else { standard.into() };
    if names.iter().any(|name| is_called(name, text)) {
        return Ok(());
    }
    let cause = match standard.into_iter().find(|name| is_called(name, text)) {
        Some(name) => format!("an adapter's chip has no counter for {name}"),
        None => format!("unknown counter {:?}", text.chars().take(80).collect::<String>()),
    };
    Err(Error(format!("{cause}; the choices are {}", names.join(", "))))
}

/// Sets a counter whose name has passed [`check`].
pub(super) fn set(network: &Network<impl AdapterHost>, now: Time, port: PortId, text: &str, value: u32) {
    if let Some((adapter, port)) = network.chip_port(port) {
        let regs = of_adapters().find(|(name, _)| is_called(name, text)).map_or(&[][..], |(_, regs)| regs);
        for (index, &reg) in regs.iter().enumerate() {
            let location = if matches!(reg.info().scope, Scope::Port) { reg.of(port) } else { reg.into() };
            adapter.inject(network, now, Injection::SetCounter(location, if index == 0 { value.into() } else { 0 }));
        }
    } else if let Some(counter) = ErrorCounter::ALL.into_iter().find(|counter| is_called(counter.name, text)) {
        network.subnet().change(now, |subnet| subnet.set_counter(port, counter, value));
    }
}
