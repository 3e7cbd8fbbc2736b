//! The frames on a cable between two servers, written from the manual.

pub const PREAMBLE: &[u8] = b"qibemu cable\0\0\0\x01";

pub const HELLO: u8 = 1;
pub const GUIDS: u8 = 2;
pub const ACCEPT: u8 = 3;
pub const REFUSE: u8 = 4;
pub const OFFER: u8 = 5;
pub const DOWN: u8 = 6;
pub const CREDIT: u8 = 7;
pub const PACKET: u8 = 8;
pub const DAMAGED_PACKET: u8 = 9;
pub const HOPS: u8 = 10;

pub fn frame(kind: u8, body: &[u8]) -> Vec<u8> {
    [&(u32::from(kind) << 24 | u32::try_from(body.len()).unwrap()).to_be_bytes(), body].concat()
}

/// A whole greeting, from a port of a server with no GUIDs.
pub fn greeting(port: &str) -> Vec<u8> {
    [PREAMBLE, &frame(HELLO, &[&[0; 12], port.as_bytes()].concat()), &frame(ACCEPT, &[])].concat()
}

/// Offers any rate up to 4X QDR.
pub fn full_offer() -> Vec<u8> {
    frame(OFFER, &[3, 7])
}
