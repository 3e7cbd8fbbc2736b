//! How a driver reaches its adapter, and where it keeps things in guest RAM.

/// An adapter's registers and its guest's RAM.
pub trait Bus {
    /// Writes the low `size` bytes of `value` to PCI configuration space.
    fn write_config(&mut self, offset: u64, size: usize, value: u64);

    /// Reads a 64-bit register of BAR0.
    fn read(&mut self, offset: u64) -> u64;

    fn store(&mut self, offset: u64, data: &[u8]);

    /// Reads RAM at a DMA address.
    fn read_ram(&self, address: u64, data: &mut [u8]);

    fn write_ram(&mut self, address: u64, data: &[u8]);

    /// Writes a 64-bit register of BAR0.
    fn write(&mut self, offset: u64, value: u64) {
        self.store(offset, &value.to_le_bytes());
    }

    fn ram_word(&self, address: u64) -> u64 {
        let mut bytes = [0; 8];
        self.read_ram(address, &mut bytes);
        u64::from_le_bytes(bytes)
    }
}

/// Guest RAM starts above 4 GiB, so that DMA fails if an address loses its high half.
pub const RAM: u64 = 0x12_0000_0000;
/// Enough for a header queue of 256 entries. A longer one needs more room for eager buffers.
pub const RAM_SIZE: u64 = 4 << 20;

/// The chip's copy of `SendBufAvail`.
pub const SHADOW: u64 = RAM;
/// A word for each port.
pub const SDMA_HEADS: u64 = RAM + 0x100;
/// Port 1's send DMA ring, of up to 256 descriptors. Port 2's follows.
pub const RING: u64 = RAM + 0x1000;
pub const QUEUES: u64 = RAM + 0x4_0000;
/// What send DMA reads: [`SEND_SLOT`] bytes for each descriptor.
pub const SEND_DATA: u64 = RAM + (1 << 20);
pub const SEND_SLOT: u64 = 0x2000;
/// The eager buffers, of 4 KiB each.
pub const EAGER: u64 = RAM + (3 << 20);
