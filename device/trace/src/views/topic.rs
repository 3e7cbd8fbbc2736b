//! What a record is about, judged by the chip's blocks and not by any one driver's order.

use qibemu_regs::{Access as Rule, Reg};

use crate::format::{Access, What};

/// Each with its title, in the order of a timeline's tracks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
pub(crate) enum Topic {
    #[strum(to_string = "Configure PCI")]
    Pci,
    #[strum(to_string = "Ask what the chip is and has")]
    Identity,
    #[strum(to_string = "Reset, freeze and diagnostics")]
    Control,
    #[strum(to_string = "Work the pins and the I2C bus")]
    Pins,
    #[strum(to_string = "Tune the SerDes")]
    Serdes,
    #[strum(to_string = "Route and unmask interrupts")]
    Interrupts,
    #[strum(to_string = "Set up reception")]
    ReceiveSettings,
    #[strum(to_string = "Fill the tables of receive buffers")]
    ReceiveBuffers,
    #[strum(to_string = "Set up sending")]
    SendSettings,
    #[strum(to_string = "Store into send buffers")]
    SendBuffers,
    #[strum(to_string = "Set up send DMA")]
    SendDma,
    #[strum(to_string = "Set up and watch the link")]
    Link,
    #[strum(to_string = "Read the counters")]
    Counters,
    #[strum(to_string = "Exchange MADs")]
    Management,
    #[strum(to_string = "Move data")]
    Data,
    #[strum(to_string = "Trouble")]
    Trouble,
}

impl Topic {
    /// `None` for what goes with any work: flushes, doorbells, ring heads, DMA, and the taking of interrupts.
    pub fn of(what: &What) -> Option<Self> {
        match what {
            What::Config { .. } => Some(Self::Pci),
            What::Read(access) | What::Write(access) => Self::of_register(access),
            What::Pins { .. } => Some(Self::Pins),
            What::Buffer { .. } => Some(Self::SendBuffers),
            What::Link { .. } => Some(Self::Link),
            What::Reset => Some(Self::Control),
            What::Send { packet, .. } | What::Receive { packet, .. } if packet.mad.is_some() => Some(Self::Management),
            What::Send { .. } | What::Receive { .. } => Some(Self::Data),
            // Every broadcast ends so at some port.
            What::Drop { reason, .. } if ["no-queue-pair", "no-other-member"].contains(&&**reason) => None,
            What::Drop { .. } | What::Mistake { .. } | What::Freeze { .. } => Some(Self::Trouble),
            _ => None,
        }
    }

    fn of_register(access: &Access) -> Option<Self> {
        use Reg::*;

        let reg = access.location()?.reg();
        let name = reg.info().name;
        let starts = |starts: &[&str]| starts.iter().any(|start| name.starts_with(start));
        Some(match reg {
            Scratch | IntStatus | IntClear | ErrStatus | ErrClear | PortErrStatus | PortErrClear | SendDmaTail
            | RcvHdrHead | RcvEgrIndexHead | RcvAvailTimeOut => return None,
            _ if reg.info().access == Rule::Counter || starts(&["PS"]) => Self::Counters,
            _ if starts(&["EXT", "GPIO"]) => Self::Pins,
            _ if starts(&["ahb", "IBSerdes", "IBSD", "IBPCS", "ADAPT"]) => Self::Serdes,
            _ if starts(&["IB", "HRTBT", "RxCredit", "HighPriority", "LowPriority"]) => Self::Link,
            _ if starts(&["SendDma"]) => Self::SendDma,
            RcvEgrArray | RcvTidArray | RcvTidFlowTable => Self::ReceiveBuffers,
            RcvHdrTail | RcvEgrIndexTail => Self::ReceiveSettings,
            _ if starts(&["Int", "Err", "HwErr", "Msix", "vec"]) => Self::Interrupts,
            _ if reg.info().access == Rule::ReadOnly => Self::Identity,
            _ if starts(&["Rcv"]) => Self::ReceiveSettings,
            _ if starts(&["Send"]) => Self::SendSettings,
            _ => Self::Control,
        })
    }
}
