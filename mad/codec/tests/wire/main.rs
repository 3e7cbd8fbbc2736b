//! The codec against literal bytes.
//!
//! The bytes of MADs are laid out by the field offsets in libibmad, OpenSM's `ib_types.h` and Linux's
//! `ibta_vol1_c12.h`.

/// Checks that these bytes, padded with zeros, read as these fields, and that the fields make these bytes.
macro_rules! layout {
    ($type:ty, $hex:expr, $($field:ident: $value:expr),+ $(,)?) => {{
        let bytes = crate::padded(&$hex, <$type>::SIZE);
        let read = <$type>::parse(&bytes).unwrap();
        $(assert_eq!(read.$field(), $value, stringify!($field));)+
        let written = pastey::paste! { <$type>::default()$(.[<with_ $field>]($value))+ };
        assert_eq!(written.as_bytes()[..], bytes);
    }};
}

mod administration;
mod connections;
mod datagrams;
mod packets;
mod performance;
mod printing;
mod subnet;

use qibemu_mad::Gid;

fn hex(text: &str) -> Vec<u8> {
    let digits: String = text.split_whitespace().collect();
    (0..digits.len()).step_by(2).map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap()).collect()
}

fn padded(text: &str, size: usize) -> Vec<u8> {
    let mut bytes = hex(text);
    assert!(bytes.len() <= size, "{} bytes do not fit in {size}", bytes.len());
    bytes.resize(size, 0);
    bytes
}

/// So many bytes of 0, in hex.
fn zeros(bytes: usize) -> String {
    "00".repeat(bytes)
}

/// Two GIDs, as values and in hex.
const GIDS: [Gid; 2] = [Gid(0xfe80 << 112 | 0xa1), Gid(0xff12 << 112 | 0xb2)];
const GID_0: &str = "fe800000 00000000 00000000 000000a1";
const GID_1: &str = "ff120000 00000000 00000000 000000b2";
