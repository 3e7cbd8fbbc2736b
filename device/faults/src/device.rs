//! Faults of a link or a chip. They aim at the node or the port that `--node` names.
//!
//! A variant has braces even if it has no fields, and no field shares a name with an option of
//! [`Fault`](crate::Fault), such as `rate` or `port`.

use std::time::Duration;

use qibemu_chip::{Cause, Fault as ChipFault, Queue, SdmaError, SendError, Transfer, Unit};
use serde::{Deserialize, Serialize};
use strum::{EnumMessage, IntoStaticStr, VariantArray};

use crate::values::{Span, number};
use crate::{Error, require, word};

/// Keeps a periodic fault from taking a whole core.
const SHORTEST_PERIOD: Duration = Duration::from_millis(10);
const FLAP_TIME: Duration = Duration::from_secs(1);

/// What happens to a link or a chip.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, clap::Subcommand, strum::VariantNames)]
#[serde(tag = "kind", rename_all = "kebab-case", rename_all_fields = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum DeviceAction {
    /// Keep a link down until the fault is cleared
    LinkDown {},
    /// Take a link down for a while
    Flap {
        /// How long it stays down [default: 1s, or half the period if that is less]
        #[arg(long)]
        time: Option<Span>,
        /// Do it again at this interval
        #[arg(long, value_name = "TIME")]
        period: Option<Span>,
    },
    /// Retrain a link with one lane. ib_qib takes that only once its LinkWidthEnabled allows 1X
    FewerLanes {},
    /// Retrain a link at a lower speed
    LowerSpeed {
        /// The fastest that it may run [default: ddr]
        #[arg(long, ignore_case = true, value_parser = word::parser::<Speed>())]
        #[serde(default, with = "word")]
        speed: Option<Speed>,
    },
    /// Have a port count damaged symbols
    SymbolErrors {
        /// How many [default: 1]
        #[arg(long, value_name = "N", value_parser = number::<u32>)]
        count: Option<u32>,
        /// Do it again at this interval
        #[arg(long, value_name = "TIME")]
        period: Option<Span>,
    },
    /// Retrain a link without letting it fall
    ErrorRecovery {
        /// Do it again at this interval
        #[arg(long, value_name = "TIME")]
        period: Option<Span>,
    },
    /// Give a port no credit to send on its data lanes
    CreditStarvation {},
    /// Take the QSFP module out of an adapter's port
    PullModule {},
    /// Set an error counter of an adapter, a switch or a stand-in
    SetCounter {
        /// As perfquery or sysfs names it, or one of the chip's own, such as RxICRCErrCnt
        #[arg(long, value_name = "NAME")]
        counter: String,
        /// What it counts on from
        #[arg(long, value_name = "N", value_parser = number::<u32>)]
        value: u32,
    },
    /// Halt send DMA at a packet
    SdmaHalt {
        /// The error that it reports [default: reply-tag]
        #[arg(long, ignore_case = true, value_parser = word::parser::<SdmaError>())]
        #[serde(default, with = "word")]
        error: Option<SdmaError>,
    },
    /// Stop send DMA at a packet, with no error, until the fault is cleared
    SdmaStall {},
    /// Lose incoming packets as if the driver's queues were full
    ReceiveOverflow {
        /// Which queue [default: header]
        #[arg(long, ignore_case = true, value_parser = word::parser::<Queue>())]
        #[serde(default, with = "word")]
        queue: Option<Queue>,
    },
    /// Fail outgoing packets in the chip
    SendError {
        /// The error that it reports [default: length]
        #[arg(long, ignore_case = true, value_parser = word::parser::<SendError>())]
        #[serde(default, with = "word")]
        error: Option<SendError>,
    },
    /// Freeze the chip with a parity error
    ParityError {
        /// Where [default: memory]
        #[arg(long, ignore_case = true, value_parser = word::parser::<Unit>())]
        #[serde(default, with = "word")]
        unit: Option<Unit>,
    },
    /// Lose interrupts. Clearing the fault sends those that are still pending
    LostInterrupt {
        /// Only those for this cause
        #[arg(long, ignore_case = true, value_parser = word::parser::<Cause>())]
        #[serde(default, with = "word")]
        cause: Option<Cause>,
    },
    /// Interrupt with no cause
    SpuriousInterrupt {
        /// The MSI-X vector, from 0 to 31 [default: 0]
        #[arg(long, value_name = "NUMBER", value_parser = number::<u8>)]
        vector: Option<u8>,
        /// Do it again at this interval
        #[arg(long, value_name = "TIME")]
        period: Option<Span>,
    },
    /// Fail the chip's reads and writes of guest memory
    FailedDma {
        /// Only those of this
        #[arg(long, ignore_case = true, value_parser = word::parser::<Transfer>())]
        #[serde(default, with = "word")]
        transfer: Option<Transfer>,
    },
}

/// A lane's speed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumMessage, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Speed {
    /// 2.5 Gb/s a lane
    Sdr,
    /// 5 Gb/s a lane
    Ddr,
}

impl DeviceAction {
    /// The fault to arm in the chip, if it is one that waits for an occasion there.
    pub fn chip_fault(&self) -> Option<ChipFault> {
        Some(match *self {
            Self::SdmaHalt { error } => ChipFault::SdmaHalt(error.unwrap_or_default()),
            Self::SdmaStall {} => ChipFault::SdmaStall,
            Self::ReceiveOverflow { queue } => ChipFault::ReceiveOverflow(queue.unwrap_or_default()),
            Self::SendError { error } => ChipFault::SendError(error.unwrap_or_default()),
            Self::LostInterrupt { cause } => ChipFault::LostInterrupt(cause),
            Self::FailedDma { transfer } => ChipFault::FailedDma(transfer),
            _ => return None,
        })
    }

    /// Whether its occasions are packets, among which a [`Filter`](crate::Filter) can choose.
    pub(crate) fn strikes_packets(&self) -> bool {
        matches!(
            self,
            Self::SdmaHalt { .. } | Self::SdmaStall {} | Self::ReceiveOverflow { .. } | Self::SendError { .. }
        )
    }

    /// The time between its occasions, if it is periodic.
    pub fn period(&self) -> Option<Duration> {
        match *self {
            Self::Flap { period, .. }
            | Self::SymbolErrors { period, .. }
            | Self::ErrorRecovery { period }
            | Self::SpuriousInterrupt { period, .. } => period.map(|period| period.0),
            _ => None,
        }
    }

    /// How long each hit keeps the link down, if it is a flap.
    pub fn down_time(&self) -> Option<Duration> {
        let Self::Flap { time, period } = *self else { return None };
        Some(time.map_or(period.map_or(FLAP_TIME, |period| FLAP_TIME.min(period.0 / 2)), |time| time.0))
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        if let Some(period) = self.period() {
            require(period >= SHORTEST_PERIOD, format!("a period is {SHORTEST_PERIOD:?} or more"))?;
            require(self.down_time().is_none_or(|time| time < period), "a flap's time is less than its period")?;
        }
        match *self {
            Self::SymbolErrors { count, .. } => require(count != Some(0), "count is 1 or more"),
            Self::SpuriousInterrupt { vector: Some(vector), .. } => require(vector < 32, "a vector is from 0 to 31"),
            _ => Ok(()),
        }
    }
}
