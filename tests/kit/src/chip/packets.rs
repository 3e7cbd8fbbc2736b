//! Packets as literal bytes, for a chip's tests.

/// The LID of a [`Rig`](super::Rig)'s ports.
pub const LID: u16 = 0x0104;

/// A packet from `LID` to `LID` for QP 0x10 of the default partition, with `rest` bytes after its BTH.
pub fn packet(opcode: u8, rest: usize) -> Vec<u8> {
    let mut bytes = vec![0, 2, 1, 4, 0, 0, 1, 4, opcode, 0, 0xff, 0xff, 0, 0, 0, 0x10, 0, 0, 0, 7];
    bytes.extend((0..rest).map(|index| (index % 251 + 1) as u8));
    let words = bytes.len() as u16 / 4 + 1;
    patched(bytes, 4, &words.to_be_bytes())
}

/// An RC Send Only.
pub fn send(payload: usize) -> Vec<u8> {
    packet(0x04, payload)
}

/// A directed-route SMP: VL15, permissive LIDs, QP0.
pub fn smp() -> Vec<u8> {
    patched(patched(packet(0x64, 8 + 256), 0, &[0xf0, 2, 0xff, 0xff, 0, 72, 0xff, 0xff]), 15, &[0])
}

/// Puts a KDETH header, with the checksum of PSM's `ips_kdeth_cksum`, after a packet's BTH.
pub fn with_kdeth(packet: Vec<u8>, route: u32, flags: u16) -> Vec<u8> {
    let sum = (2 + packet.len() as u32 / 4 + 1).wrapping_sub((route >> 16) + (route & 0xffff) + u32::from(flags));
    patched(packet, 20, &[&route.to_le_bytes()[..], &(sum as u16).to_le_bytes(), &flags.to_le_bytes()].concat())
}

pub fn with_grh(local: &[u8]) -> Vec<u8> {
    let bytes = [&local[..8], &[0x60; 40], &local[8..]].concat();
    let words = bytes.len() as u16 / 4 + 1;
    patched(patched(bytes, 1, &[3]), 4, &words.to_be_bytes())
}

pub fn patched(mut bytes: Vec<u8>, at: usize, with: &[u8]) -> Vec<u8> {
    bytes[at..][..with.len()].copy_from_slice(with);
    bytes
}

/// A PBC with these control bits, then the packet.
pub fn image(control: u64, packet: &[u8]) -> Vec<u8> {
    [&(control | (packet.len() as u64 / 4 + 1)).to_le_bytes(), packet].concat()
}
