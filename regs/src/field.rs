//! Fields, and the macro that turns one declaration into both accessors and a table row.

use std::fmt;

/// How much of a register's or a field's effect the model has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fidelity {
    /// It acts as on the chip, as far as that is known.
    Modelled,
    /// It keeps its value and does nothing, as it tunes what software lacks: analogue signals, caches, timing.
    Inert,
    /// It keeps its value, but the effect that a driver would see on the chip is missing.
    Absent,
}

/// A run of bits in a 64-bit word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Field {
    /// The vendor's name.
    pub name: &'static str,
    /// Its highest bit.
    pub msb: u8,
    /// Its lowest bit.
    pub lsb: u8,
    /// What it is for, in one line.
    pub meaning: &'static str,
    /// How much of it the model has.
    pub fidelity: Fidelity,
}

pub(crate) const fn mask(msb: u8, lsb: u8) -> u64 {
    u64::MAX >> (63 - msb) & u64::MAX << lsb
}

impl Field {
    /// Its bits, in place.
    pub const fn mask(&self) -> u64 {
        mask(self.msb, self.lsb)
    }

    /// Its value in `word`.
    pub const fn extract(&self, word: u64) -> u64 {
        (word & self.mask()) >> self.lsb
    }
}

/// A word with its fields. It prints those that are not 0, as in `IBLinkEn LinkCmd=0x2`.
#[derive(Clone, Copy)]
pub struct Decoded {
    pub(crate) fields: &'static [Field],
    pub(crate) word: u64,
}

impl fmt::Display for Decoded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut separator = "";
        for field in self.fields.iter().filter(|field| field.extract(self.word) != 0) {
            write!(f, "{separator}{}", field.name)?;
            if field.msb != field.lsb {
                write!(f, "={:#x}", field.extract(self.word))?;
            }
            separator = " ";
        }
        Ok(())
    }
}

impl fmt::Debug for Decoded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x} [{self}]", self.word)
    }
}

/// The first of its arguments: an optional macro fragment, or else the default behind it.
macro_rules! first {
    ($first:expr $(, $rest:expr)*) => {
        $first
    };
}

macro_rules! accessors {
    ($get:ident $set:ident $meaning:literal $bit:literal) => {
        bitfield::bitfield_fields! { u64; #[doc = $meaning] pub $get, $set: $bit; }
    };
    ($get:ident $set:ident $meaning:literal $msb:literal $lsb:literal $type:ident) => {
        bitfield::bitfield_fields! { $type; #[doc = $meaning] pub $get, $set: $msb, $lsb; }
    };
}

/// Declares 64-bit layouts. A row is `accessor "VendorName" BIT = "Meaning.";`, with `MSB:LSB type` in place of
/// `BIT` for a wider field, and a [`Fidelity`] after the meaning unless it is `Modelled`.
///
/// Each row gives a getter, a `set_` method, a mask in upper case, and an entry of `FIELDS`.
macro_rules! layouts {
    ($($(#[$meta:meta])* $layout:ident {
        $($field:ident $name:literal $msb:literal $(: $lsb:literal $type:ident)? = $meaning:literal $(, $fidelity:ident)?;)*
    })*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Default, PartialEq, Eq)]
        pub struct $layout(pub u64);

        bitfield::bitfield_bitrange! { struct $layout(u64) }
        bitfield::bitfield_impl! { BitOr for struct $layout(u64); }

        impl $layout {
            /// Its fields, lowest first.
            pub const FIELDS: &[$crate::field::Field] = &[$($crate::field::Field {
                name: $name,
                msb: $msb,
                lsb: first!($($lsb,)? $msb),
                meaning: $meaning,
                fidelity: first!($($crate::field::Fidelity::$fidelity,)? $crate::field::Fidelity::Modelled),
            }),*];

            pastey::paste! {$(
                #[doc = concat!("The bits of `", $name, "`.")]
                pub const [<$field:upper>]: Self = Self($crate::field::mask($msb, first!($($lsb,)? $msb)));
                accessors!($field [<set_ $field>] $meaning $msb $($lsb $type)?);
            )*}

            /// Whether it shares a set bit with `mask`.
            pub fn any(self, mask: Self) -> bool {
                self.0 & mask.0 != 0
            }
        }

        impl std::fmt::Debug for $layout {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                $crate::field::Decoded { fields: Self::FIELDS, word: self.0 }.fmt(f)
            }
        }
    )*};
}
