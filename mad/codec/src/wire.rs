//! Declares wire formats the way the specification's tables do: each field by bit offset and length.

/// A value that can sit in a field of up to 128 bits.
pub(crate) trait Bits: Copy {
    fn from_bits(bits: u128) -> Self;
    fn to_bits(self) -> u128;
}

macro_rules! integer_bits {
    ($($integer:ty),*) => {$(
        impl Bits for $integer {
            #[allow(clippy::cast_possible_truncation, reason = "a field is no wider than its type")]
            fn from_bits(bits: u128) -> Self {
                bits as Self
            }
            fn to_bits(self) -> u128 {
                self.into()
            }
        }
    )*};
}
integer_bits!(u8, u16, u32, u64, u128);

impl Bits for bool {
    fn from_bits(bits: u128) -> Self {
        bits != 0
    }
    fn to_bits(self) -> u128 {
        self.into()
    }
}

/// Whether a field lies within a structure of `size` bytes, and its type can hold it.
pub(crate) const fn fits<T>(offset: usize, length: usize, size: usize) -> bool {
    offset + length <= size * 8 && length <= size_of::<T>() * 8
}

/// The bytes that a field touches, and the field's shift and mask within them.
#[inline]
fn span(offset: usize, length: usize) -> (std::ops::Range<usize>, usize, u128) {
    let end = (offset + length).div_ceil(8);
    (offset / 8..end, end * 8 - offset - length, u128::MAX >> (128 - length))
}

#[inline]
fn big_endian(bytes: &[u8]) -> u128 {
    bytes.iter().fold(0, |value, &byte| value << 8 | u128::from(byte))
}

/// Reads a field. Bit 0 is the top bit of the first byte.
#[inline]
pub(crate) fn get<T: Bits>(bytes: &[u8], offset: usize, length: usize) -> T {
    let (range, shift, mask) = span(offset, length);
    T::from_bits(big_endian(&bytes[range]) >> shift & mask)
}

/// Writes a field, dropping the bits of `value` that do not fit.
#[inline]
pub(crate) fn set<T: Bits>(bytes: &mut [u8], offset: usize, length: usize, value: T) {
    let (range, shift, mask) = span(offset, length);
    let bytes = &mut bytes[range];
    let merged = big_endian(bytes) & !(mask << shift) | (value.to_bits() & mask) << shift;
    bytes.copy_from_slice(&merged.to_be_bytes()[16 - bytes.len()..]);
}

/// Where a named field lies in its structure, for programs that take its name from a user.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field {
    /// The name of its accessor.
    pub name: &'static str,
    /// Its first bit. Bit 0 is the top bit of the first byte.
    pub offset: usize,
    /// Its length in bits.
    pub length: usize,
}

impl Field {
    /// Its value in the bytes of its structure.
    pub fn get(&self, bytes: &[u8]) -> u128 {
        get(bytes, self.offset, self.length)
    }

    /// Writes it, dropping the bits of `value` that do not fit.
    pub fn set(&self, bytes: &mut [u8], value: u128) {
        set(bytes, self.offset, self.length, value);
    }
}

/// Lets a tuple struct around an integer sit in a field.
macro_rules! newtype_bits {
    ($($name:ident),*) => {$(
        impl $crate::wire::Bits for $name {
            fn from_bits(bits: u128) -> Self {
                Self($crate::wire::Bits::from_bits(bits))
            }
            fn to_bits(self) -> u128 {
                $crate::wire::Bits::to_bits(self.0)
            }
        }
    )*};
}

/// A wire code with named values. Any other value is kept, and prints as a number.
macro_rules! wire_code {
    ($(#[$meta:meta])* pub struct $name:ident($integer:ty) { $($constant:ident = $value:literal, $label:literal;)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub $integer);

        newtype_bits!($name);

        impl $name {
            $(#[doc = concat!($label, ".")] pub const $constant: Self = Self($value);)*

            /// The specification's name for this value, if it has one.
            pub fn name(self) -> Option<&'static str> {
                match self.0 {
                    $($value => Some($label),)*
                    _ => None,
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                match self.name() {
                    Some(name) => f.pad(name),
                    None => f.pad(&format!("{:#x}", self.0)),
                }
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Display::fmt(self, f)
            }
        }
    };
}

/// A field's value as `Debug` shows it.
macro_rules! shown {
    ($value:expr) => {
        $value
    };
    ($value:expr, hex) => {
        format_args!("{:#x}", $value)
    };
}

/// A fixed-size structure that holds its own bytes, so reserved bits survive parsing and emitting.
macro_rules! wire_bytes {
    ($(#[$meta:meta])* $name:ident, $size:expr) => {
        $(#[$meta])*
        #[derive(Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        #[serde(transparent)]
        pub struct $name(#[serde(with = "serde_big_array::BigArray")] [u8; $size]);

        impl $name {
            /// Its length on the wire, in bytes.
            pub const SIZE: usize = $size;

            /// Reads it from the start of `bytes`, if they are long enough.
            #[inline]
            pub fn parse(bytes: &[u8]) -> Option<Self> {
                bytes.first_chunk().copied().map(Self)
            }

            /// Its bytes in wire order.
            #[inline]
            pub fn as_bytes(&self) -> &[u8; $size] {
                &self.0
            }
        }

        impl Default for $name {
            fn default() -> Self {
                Self([0; $size])
            }
        }
    };
}

/// A structure of named fields.
///
/// A field `name: Type = OFFSET, LENGTH;` (in bits) gets `name()`, `set_name()` and `with_name()`. With `, hex` after
/// its length it prints in hex. `also` names further methods whose values print after the fields.
macro_rules! wire_format {
    ($(#[$meta:meta])* pub struct $name:ident[$size:literal] {
        $($(#[$field_meta:meta])* $field:ident: $type:ty = $offset:literal, $length:literal $(, $style:ident)?;)*
    } $(also $($part:ident),+)?) => {
        wire_bytes!($(#[$meta])* $name, $size);

        $(const _: () = assert!($crate::wire::fits::<$type>($offset, $length, $size));)*

        impl $name {
            /// Its fields.
            pub const FIELDS: &'static [$crate::Field] =
                &[$($crate::Field { name: stringify!($field), offset: $offset, length: $length }),*];

            /// Its bytes in wire order, to change.
            #[inline]
            pub fn as_bytes_mut(&mut self) -> &mut [u8; $size] {
                &mut self.0
            }

            pastey::paste! {$(
                $(#[$field_meta])*
                #[inline]
                pub fn $field(&self) -> $type {
                    $crate::wire::get(&self.0, $offset, $length)
                }

                #[doc = concat!("Sets [`Self::", stringify!($field), "`].")]
                #[inline]
                pub fn [<set_ $field>](&mut self, value: $type) {
                    $crate::wire::set(&mut self.0, $offset, $length, value);
                }

                #[doc = concat!("A copy with [`Self::", stringify!($field), "`] set.")]
                #[inline]
                #[must_use]
                pub fn [<with_ $field>](mut self, value: $type) -> Self {
                    self.[<set_ $field>](value);
                    self
                }
            )*}
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name))
                    $(.field(stringify!($field), &shown!(self.$field() $(, $style)?)))*
                    $($(.field(stringify!($part), &self.$part()))+)?
                    .finish()
            }
        }
    };
}

/// A structure that is `COUNT` entries of `BITS` bits each.
macro_rules! wire_table {
    ($(#[$meta:meta])* pub struct $name:ident([$type:ty; $count:literal]), $bits:literal;) => {
        wire_bytes!($(#[$meta])* $name, $count * $bits / 8);

        impl $name {
            /// How many entries it has.
            pub const ENTRIES: usize = $count;

            /// Its entries, in order.
            pub fn entries(&self) -> [$type; $count] {
                std::array::from_fn(|index| $crate::wire::get(&self.0, index * $bits, $bits))
            }
        }

        /// Takes the first entries from the iterator. Any that it does not give are 0.
        impl FromIterator<$type> for $name {
            fn from_iter<I: IntoIterator<Item = $type>>(entries: I) -> Self {
                let mut table = Self::default();
                for (index, entry) in (0..$count).zip(entries) {
                    $crate::wire::set(&mut table.0, index * $bits, $bits, entry);
                }
                table
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                write!(f, "{} {:?}", stringify!($name), self.entries())
            }
        }
    };
}
