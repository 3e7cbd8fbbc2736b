//! Where a port shows its speeds. Those above QDR came later, and each generation got fields of its own.

use super::{Capabilities, PortInfo};
use crate::link::{Offer, Rate, Speeds, Widths};

attributes! {
    MellanoxPortInfo = 0xff90;
}

wire_format! {
    /// Mellanox's ExtendedPortInfo, the only attribute that shows FDR10. The modifier is the port.
    pub struct MellanoxPortInfo[16] {
        /// In a Set: [`Self::fdr10_enabled`] is to be written.
        changes_fdr10: bool = 31, 1;
        /// The port can do FDR10.
        fdr10_supported: bool = 63, 1;
        /// It may train to FDR10.
        fdr10_enabled: bool = 95, 1;
        /// Its link runs at FDR10.
        fdr10_active: bool = 127, 1;
    }
}

/// How far up [`Speeds`] has the bits of the extended fields, which hold FDR to NDR.
const EXTENDED: u32 = Speeds::FDR.0.ilog2();
/// The same for the second extended fields, which hold XDR.
const EXTENDED_2: u32 = Speeds::XDR.0.ilog2();

/// The bits of CapabilityMask2 that a port sets for a width or a speed.
const HAS_2X: u16 = 1 << 4;
const HAS_SPEED: [(Speeds, u16); 3] = [(Speeds::HDR, 1 << 5), (Speeds::NDR, 1 << 10), (Speeds::XDR, 1 << 11 | 1 << 12)];

fn joined(base: Speeds, extended: u8, extended_2: u8) -> Speeds {
    Speeds(base.0 & Speeds::UP_TO_QDR.0 | (extended & 0xf) << EXTENDED | (extended_2 & 1) << EXTENDED_2)
}

fn split(Speeds(bits): Speeds) -> (Speeds, u8, u8) {
    (Speeds(bits & Speeds::UP_TO_QDR.0), bits >> EXTENDED & 0xf, bits >> EXTENDED_2)
}

impl PortInfo {
    /// In [`Self::extended_speeds_enabled`]: the port trains to no speed above QDR.
    pub const EXTENDED_SPEEDS_OFF: u8 = 30;

    /// The rate of its link. FDR10 shows as QDR.
    pub fn rate(&self) -> Rate {
        let speeds = joined(self.speed(), self.extended_speed(), self.extended_speed_2());
        Rate { width: self.width(), speed: speeds.fastest().unwrap_or_default() }
    }

    /// A copy whose link has this rate. Beside a faster speed, [`Self::speed`] shows QDR to programs that know no other.
    #[must_use]
    pub fn with_rate(self, rate: Rate) -> Self {
        let (base, extended, extended_2) = split(rate.speed.standard());
        let base = if base == Speeds(0) { Speeds::QDR } else { base };
        self.with_width(rate.width).with_speed(base).with_extended_speed(extended).with_extended_speed_2(extended_2)
    }

    /// The widths and speeds that it can do.
    pub fn supported(&self) -> Offer {
        let (extended, extended_2) = (self.extended_speeds_supported(), self.extended_speeds_supported_2());
        Offer { widths: self.widths_supported(), speeds: joined(self.speeds_supported(), extended, extended_2) }
    }

    /// The widths and speeds that it may train to.
    pub fn enabled(&self) -> Offer {
        let speeds = match self.extended_speeds_enabled() {
            Self::EXTENDED_SPEEDS_OFF => joined(self.speeds_enabled(), 0, 0),
            extended => joined(self.speeds_enabled(), extended, self.extended_speeds_enabled_2()),
        };
        Offer { widths: self.widths_enabled(), speeds }
    }

    /// A copy that supports just these widths and speeds, and has them all enabled.
    #[must_use]
    pub fn with_offer(self, offer: Offer) -> Self {
        let (base, extended, extended_2) = split(offer.speeds);
        self.with_widths_supported(offer.widths)
            .with_widths_enabled(offer.widths)
            .with_speeds_supported(base)
            .with_speeds_enabled(base)
            .with_extended_speeds_supported(extended)
            .with_extended_speeds_enabled(extended)
            .with_extended_speeds_supported_2(extended_2)
            .with_extended_speeds_enabled_2(extended_2)
    }

    /// A copy that also has the capabilities without which programs do not look for these widths and speeds.
    /// A switch's port 0 has them for all its ports.
    #[must_use]
    pub fn with_capabilities_for(self, offer: Offer) -> Self {
        let of_speeds = HAS_SPEED.iter().filter(|(speed, _)| offer.speeds.0 & speed.0 != 0).map(|&(_, bits)| bits);
        let of_width = (offer.widths.0 & Widths::X2.0 != 0).then_some(HAS_2X);
        let second = of_speeds.chain(of_width).fold(self.capabilities_2(), |all, bits| all | bits);
        let mut first = self.capabilities();
        if offer.speeds > Speeds::UP_TO_QDR {
            first = first | Capabilities::EXTENDED_SPEEDS;
        }
        if second != 0 {
            first = first | Capabilities::SECOND_MASK;
        }
        self.with_capabilities(first).with_capabilities_2(second)
    }
}
