//! Faults of a link or a chip. They aim at the node or the port that `--node` names.
//!
//! They are declared here, and the server's `faults/device.rs` carries them out. A variant has braces even if it has no
//! fields, and no field shares a name with an option of [`Fault`](crate::Fault), such as `rate` or `port`.

use std::time::Duration;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::values::{Span, number};
use crate::{Error, require};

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
        #[arg(long, value_enum, ignore_case = true)]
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
        #[arg(long, value_enum, ignore_case = true)]
        error: Option<SdmaError>,
    },
    /// Stop send DMA at a packet, with no error, until the fault is cleared
    SdmaStall {},
    /// Lose incoming packets as if the driver's queues were full
    ReceiveOverflow {
        /// Which queue [default: header]
        #[arg(long, value_enum, ignore_case = true)]
        queue: Option<Queue>,
    },
    /// Fail outgoing packets in the chip
    SendError {
        /// The error that it reports [default: length]
        #[arg(long, value_enum, ignore_case = true)]
        error: Option<SendError>,
    },
    /// Freeze the chip with a parity error
    ParityError {
        /// Where [default: memory]
        #[arg(long, value_enum, ignore_case = true)]
        unit: Option<Unit>,
    },
    /// Lose interrupts. Clearing the fault sends those that are still pending
    LostInterrupt {
        /// Only those for this cause
        #[arg(long, value_enum, ignore_case = true)]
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
        #[arg(long, value_enum, ignore_case = true)]
        transfer: Option<Transfer>,
    },
}

/// Declares sets of words, which files may write in any letter case, as the command line may.
macro_rules! words {
    ($(#[$meta:meta] $name:ident { $($(#[$doc:meta])* $word:ident,)* })*) => {$(
        #[$meta]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
        #[serde(rename_all = "kebab-case")]
        pub enum $name { $($(#[$doc])* $word,)* }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                word(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
            }
        }
    )*};
}

fn word<T: ValueEnum>(text: &str) -> Result<T, Error> {
    let choices = T::value_variants().iter().filter_map(|it| Some(it.to_possible_value()?.get_name().to_owned()));
    T::from_str(text, true).map_err(|_| crate::keys::unknown("value", text, choices))
}

words! {
    /// A lane's speed.
    Speed {
        /// 2.5 Gb/s a lane
        Sdr,
        /// 5 Gb/s a lane
        Ddr,
    }

    /// What a halted send DMA engine reports beside `SDmaHaltErr`.
    SdmaError {
        /// Nothing but the halt
        None,
        /// SDmaRpyTagErr
        ReplyTag,
        /// SDmaDwEnErr
        ByteEnables,
        /// SDmaGenMismatchErr
        Generation,
        /// SDmaOutOfBoundErr
        OutOfBounds,
        /// SDmaTailOutOfBoundErr
        Tail,
        /// SDmaBaseErr
        Base,
        /// SDma1stDescErr
        FirstDescriptor,
        /// SDmaMissingDwErr
        MissingData,
        /// SDmaUnexpDataErr
        UnexpectedData,
        /// SDmaDescAddrMisalignErr
        Misaligned,
    }

    /// One of a receive context's two queues.
    Queue {
        /// The whole packet is lost
        Header,
        /// The payload is lost, and the header flagged
        Eager,
    }

    /// What the chip reports of a packet that it does not send.
    SendError {
        /// SendPktLenErr
        Length,
        /// SendMinPktLenErr
        TooShort,
        /// SendMaxPktLenErr
        TooLong,
        /// SendUnsupportedVLErr
        UnsupportedVl,
        /// SendUnderRunErr
        Underrun,
    }

    /// A part of the chip that checks parity.
    Unit {
        /// MemoryErr
        Memory,
        /// SDmaMemReadErr of the port
        Sdma,
        /// IBCBusFromSPCParityErr of the port
        SendBus,
        /// PCIeBusParityErr
        Pcie,
    }

    /// What an interrupt is for.
    Cause {
        /// Packets wait
        Receive,
        /// Send DMA has made progress, or cleaned up
        Sdma,
        /// A send buffer is free
        SendBuffer,
        /// An error, or a change of the link
        Error,
        /// A QSFP module was inserted
        Gpio,
    }

    /// What a DMA transfer moves.
    Transfer {
        /// A send DMA descriptor, read
        Descriptor,
        /// The data of a descriptor, read
        SendData,
        /// The head of the send DMA ring, written
        SendHead,
        /// The states of the send buffers, written
        BufferStates,
        /// An entry of a header queue, written
        Header,
        /// The tail of a header queue, written. Linux does not ask for it
        HeaderTail,
        /// A received payload, written
        Payload,
    }
}

impl DeviceAction {
    /// Whether it has occasions, among which `--skip`, `--every`, `--rate` and `--first` choose.
    pub fn chooses(&self) -> bool {
        let waits = matches!(self, Self::LostInterrupt { .. } | Self::FailedDma { .. });
        waits || self.strikes_packets() || self.period().is_some()
    }

    /// Whether its occasions are packets, among which a [`Filter`](crate::Filter) can choose.
    pub fn strikes_packets(&self) -> bool {
        matches!(
            self,
            Self::SdmaHalt { .. } | Self::SdmaStall {} | Self::ReceiveOverflow { .. } | Self::SendError { .. }
        )
    }

    /// The time between its occasions, if they come by the clock.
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
