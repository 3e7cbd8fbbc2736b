//! Subnet administration: the queries that ports put to their subnet manager, and its records (15.2).

/// Makes a wire format a [`Record`]. The numbers are the widths in bits of its components, in mask order.
macro_rules! record {
    ($name:ident = $id:literal, [$($width:literal),*] $(, $constant:ident = $bit:literal)*) => {
        attributes! { $name = $id; }

        const _: () = assert!($crate::wire::fits::<$name>(0, 0 $(+ $width)*, $name::SIZE));

        impl $crate::sa::Record for $name {
            const COMPONENTS: &'static [usize] = &[$($width),*];
        }

        impl $name {
            $(
                #[doc = concat!("Bit ", $bit, " of the component mask.")]
                pub const $constant: $crate::sa::Components = $crate::sa::Components(1 << $bit);
            )*
        }
    };
}

/// Gives a record access to the attribute that starts at one of its bytes.
macro_rules! embeds {
    ($($record:ident.$field:ident: $type:ident = $offset:literal;)*) => {$(
        const _: () = assert!($offset + $type::SIZE <= $record::SIZE);

        impl $record {
            #[doc = concat!("The [`", stringify!($type), "`] that it holds.")]
            pub fn $field(&self) -> $type {
                <$type as $crate::Attribute>::read(&self.0[$offset..])
            }

            pastey::paste! {
                #[doc = concat!("A copy that holds this [`", stringify!($type), "`].")]
                #[must_use]
                pub fn [<with_ $field>](mut self, value: &$type) -> Self {
                    self.0[$offset..][..$type::SIZE].copy_from_slice($crate::Attribute::bytes(value));
                    self
                }
            }
        }
    )*};
}

mod codes;
mod events;
mod inventory;
mod routes;
mod services;

use std::fmt;

pub use self::codes::{JoinState, RateCode, Selector, status};
pub use self::events::{InformInfo, InformInfoRecord, ReportedNotice};
pub use self::inventory::{
    GuidInfoRecord, LinearForwardingRecord, LinkRecord, MulticastForwardingRecord, NodeRecord, PKeyTableRecord,
    PortInfoRecord, SlToVlRecord, SmInfoRecord, SwitchInfoRecord, VlArbitrationRecord,
};
pub use self::routes::{McMemberRecord, MultiPathRecord, PathRecord};
pub use self::services::ServiceRecord;
pub use crate::pma::ClassPortInfo;
use crate::{Attribute, AttributeId, Class, Mad, Method, Status, rmpp, wire};

/// The capability of an administrator that keeps multicast groups.
pub const MULTICAST: u16 = 1 << 9;
/// The capability of an administrator that answers a [`MultiPathRecord`].
pub const MULTIPATH: u16 = 1 << 10;
/// The capability of an administrator that obeys [`PortInfoRecord::MATCH_CAPABILITY_BITS`].
pub const CAPABILITY_MATCH: u16 = 1 << 13;
/// In [`ClassPortInfo::capability_mask2`]: a [`SwitchInfoRecord`] has the top of the multicast table.
pub const MULTICAST_TOP: u32 = 1 << 3;
/// In [`ClassPortInfo::capability_mask2`]: it knows extended speeds, 2X links and HDR, which have a bit each.
pub const NEWER_RATES: u32 = 1 << 7 | 1 << 13 | 1 << 15;
/// In [`ClassPortInfo::capability_mask2`]: it accepts [`JoinState::SEND_ONLY_FULL`].
pub const SEND_ONLY_FULL_MEMBERS: u32 = 1 << 12;

/// A component mask: which fields of a query's record are meant (15.4.1).
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Components(pub u64);

newtype_bits!(Components);

impl Components {
    /// Whether it has every component of `other`.
    pub fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    /// Its components that `other` lacks.
    #[must_use]
    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

impl std::ops::BitOr for Components {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl std::ops::BitAnd for Components {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl fmt::Debug for Components {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

/// An attribute that can be searched for by component mask.
pub trait Record: Attribute {
    /// The width in bits of each component, reserved ones too, from bit 0 of the mask. They lie end to end.
    const COMPONENTS: &'static [usize];

    /// Whether it equals `template` in each of these components. Those that the record lacks are ignored.
    fn matches(&self, template: &Self, components: Components) -> bool {
        let mut end = 0;
        let used = (u64::BITS - components.0.leading_zeros()) as usize;
        Self::COMPONENTS.iter().take(used).enumerate().all(|(bit, width)| {
            end += width;
            components.0 >> bit & 1 == 0
                || (end - width..end).step_by(64).all(|offset| {
                    let word = |record: &Self| wire::get::<u64>(record.bytes(), offset, (end - offset).min(64));
                    word(self) == word(template)
                })
        })
    }
}

wire_format! {
    /// A MAD of the subnet administration class (15.2.1).
    pub struct SaMad[256] {
        /// The method.
        method: Method = 24, 8;
        /// The status of a response. See [`status`] for those of this class.
        status: Status = 32, 16;
        /// Pairs a response with its request.
        transaction: u64 = 64, 64, hex;
        /// The kind of record.
        attribute_id: AttributeId = 128, 16;
        /// For the kind of record to define.
        modifier: u32 = 160, 32;
        /// The SM_Key, by which a requester claims to be trusted.
        sm_key: u64 = 288, 64, hex;
        /// The distance from one record of a table to the next, in words of 8 bytes.
        record_words: u16 = 352, 16;
        /// Which fields of the record are meant.
        components: Components = 384, 64;
    }
}

impl SaMad {
    /// The version of the class.
    pub const CLASS_VERSION: u8 = 2;
    /// The bytes of the SA header, which each RMPP segment repeats and counts as payload.
    pub const HEADER_SIZE: usize = 20;
    /// The bytes of records that one MAD holds.
    pub const DATA_SIZE: usize = 200;

    /// A request about the records that equal `template` in these components.
    pub fn request<A: Attribute>(method: Method, template: &A, components: Components) -> Self {
        let mad = Mad::new(Class::ADMINISTRATION, Self::CLASS_VERSION, method, A::ID);
        Self::from(mad).with_components(components).with_data(template.bytes())
    }

    /// Its RMPP header.
    pub fn rmpp(&self) -> rmpp::Header {
        rmpp::Header::of(&Mad::from(*self))
    }

    /// A copy with this RMPP header.
    #[must_use]
    pub fn with_rmpp(mut self, header: rmpp::Header) -> Self {
        self.0[Mad::HEADER_SIZE..][..rmpp::Header::SIZE].copy_from_slice(header.as_bytes());
        self
    }

    /// A record, or a segment of a table.
    pub fn data(&self) -> &[u8] {
        &self.0[Self::SIZE - Self::DATA_SIZE..]
    }

    /// A copy whose data is as much of `bytes` as fits, and then zeros.
    #[must_use]
    pub fn with_data(mut self, bytes: &[u8]) -> Self {
        let data = &mut self.0[Self::SIZE - Self::DATA_SIZE..];
        let (used, rest) = data.split_at_mut(bytes.len().min(Self::DATA_SIZE));
        used.copy_from_slice(&bytes[..used.len()]);
        rest.fill(0);
        self
    }

    /// Its data, read as an `A` whatever [`Self::attribute_id`] says.
    pub fn attribute<A: Attribute>(&self) -> A {
        A::read(self.data())
    }
}

impl From<Mad> for SaMad {
    fn from(mad: Mad) -> Self {
        Self(*mad.as_bytes())
    }
}

impl From<SaMad> for Mad {
    fn from(sa: SaMad) -> Self {
        let mut mad = Self::default();
        *mad.as_bytes_mut() = sa.0;
        mad
    }
}
