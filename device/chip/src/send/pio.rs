//! The send buffers that the processor fills, and the two bits by which it knows that one is free again.
//!
//! A driver flips its own copy of a buffer's generation bit when it takes the buffer, and takes it again only once
//! the chip's bit matches (`qib_getsendbuf_range`). So the chip flips exactly once for each use, however it ends:
//! one flip too many or too few loses the buffer for good.

use qibemu_mad::PacketBuffer;
use qibemu_regs::format::Pbc;
use qibemu_regs::layout::{Control, DeviceErrors, SendCtrl};
use qibemu_regs::{Location, Reg, SendBuffer};
use qibemu_trace::{DmaPurpose, Mistake};
use serde::{Deserialize, Serialize};

use super::launched::{Launched, Source, pbc_of};
use crate::registers::RegisterFile;
use crate::step::Step;

const GENERATION: u64 = 0b01;
const BUSY: u64 = 0b10;
const BUFFERS_PER_WORD: u8 = 32;
const PADDED_SHADOW_BYTES: usize = 64;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Slot {
    /// The bytes up to the highest one stored. `None` while the buffer is free.
    image: Option<PacketBuffer>,
    is_launched: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SendBuffers(Vec<Slot>);

impl Default for SendBuffers {
    fn default() -> Self {
        Self(vec![Slot::default(); SendBuffer::COUNT.into()])
    }
}

impl SendBuffers {
    /// Handles a store. Returns the PBC if the store launched the packet.
    pub fn store(&mut self, step: &mut Step, buffer: SendBuffer, offset: u16, data: &[u8]) -> Option<Pbc> {
        let slot = &mut self.0[buffer.index()];
        if slot.is_launched {
            return refuse(step, buffer, DeviceErrors::ARM_LAUNCH, Mistake::BufferBusy(buffer));
        }
        let image = slot.image.get_or_insert_with(|| {
            let (word, shift) = availability_bits(buffer);
            step.regs[word] |= BUSY << shift;
            // The first store is usually the PBC, which gives the size.
            let mut image = PacketBuffer::default();
            image.reserve_exact(pbc_of(data).image_bytes());
            image
        });

        let needs_trigger = SendCtrl(step.regs[Reg::SendCtrl]).special_trigger();
        let stored = usize::from(offset)..usize::from(offset) + data.len();
        let pbc = if needs_trigger && stored.end == usize::from(buffer.trigger_offset()) + 4 {
            let pbc = pbc_of(image);
            let fits = pbc.words() != 0 && pbc.image_bytes() <= buffer.size().into();
            if !fits || !data.ends_with(&SendBuffer::TRIGGER_WORD.to_le_bytes()) {
                return refuse(step, buffer, DeviceErrors::SPECIAL_TRIGGER, Mistake::BadTrigger(buffer));
            }
            pbc
        } else {
            if stored.end > buffer.size().into() {
                step.mistake(Mistake::PastBufferEnd { buffer, offset });
            } else {
                let length = image.len().max(stored.end);
                image.resize(length, 0);
                image[stored.clone()].copy_from_slice(data);
            }
            // The packet's last byte launches it. A length of 0 never does: Linux measures PIO speed with one.
            // One that is too long launches too, at its buffer's last address at the latest, and then fails its check.
            let pbc = pbc_of(image);
            let end = pbc.image_bytes().min(usize::from(buffer.trigger_offset()) + 4);
            (!needs_trigger && pbc.words() != 0 && stored.contains(&(end - 1))).then_some(pbc)?
        };

        if !step.board.has(pbc.port()) {
            step.mistake(Mistake::NoSuchPort(buffer));
            self.free(step, buffer);
            return None;
        }
        image.resize(pbc.image_bytes(), 0);
        slot.is_launched = true;
        Some(pbc)
    }

    /// Takes the packet out of a launched buffer, which is then free.
    pub fn take(&mut self, step: &mut Step, buffer: SendBuffer) -> Launched {
        let image = self.0[buffer.index()].image.take().unwrap_or_default();
        self.free(step, buffer);
        Launched::new(image, 0, Source::Pio(buffer))
    }

    /// Frees a buffer that is partly written. An untouched one stays as it is.
    pub fn disarm(&mut self, step: &mut Step, buffer: SendBuffer) {
        if matches!(self.0[buffer.index()], Slot { image: Some(_), is_launched: false }) {
            self.free(step, buffer);
        }
    }

    /// Whether `SendBufAvail` is pending in `IntStatus`.
    #[inline]
    pub fn wants_interrupt(&self, regs: &RegisterFile) -> bool {
        SendCtrl(regs[Reg::SendCtrl]).interrupt_when_free() && self.0.iter().any(|slot| slot.image.is_none())
    }

    /// Copies `SendBufAvail` to guest memory, if the driver has asked for that.
    pub fn update_shadow(step: &mut Step) {
        let control = SendCtrl(step.regs[Reg::SendCtrl]);
        if !control.shadow_enabled() || Control(step.regs[Reg::Control]).frozen() {
            return;
        }
        let mut shadow = [[0; 8]; PADDED_SHADOW_BYTES / 8];
        for (bytes, word) in shadow.iter_mut().zip(Reg::SendBufAvail.locations()) {
            *bytes = step.regs[word].to_le_bytes();
        }
        let words = if control.shadow_padded() { shadow.len() } else { Reg::SendBufAvail.info().words.into() };
        let address = step.regs[Reg::SendBufAvailAddr] & !(PADDED_SHADOW_BYTES as u64 - 1);
        step.dma_notify(DmaPurpose::SendBufferShadow, address, shadow[..words].as_flattened());
    }

    fn free(&mut self, step: &mut Step, buffer: SendBuffer) {
        self.0[buffer.index()] = Slot::default();
        let (word, shift) = availability_bits(buffer);
        step.regs[word] = step.regs[word] & !(BUSY << shift) ^ GENERATION << shift;
        Self::update_shadow(step);
    }
}

/// The word of `SendBufAvail` that has a buffer's two bits, and their shift.
fn availability_bits(buffer: SendBuffer) -> (Location, u8) {
    let word = Location::from(Reg::SendBufAvail).at((buffer.number() / BUFFERS_PER_WORD).into());
    (word, buffer.number() % BUFFERS_PER_WORD * 2)
}

/// Ignores a store, and marks the buffer for the driver to disarm.
fn refuse(step: &mut Step, buffer: SendBuffer, error: DeviceErrors, mistake: Mistake) -> Option<Pbc> {
    step.regs.set_buffer_bit(Reg::SendBufErr, buffer);
    step.raise_device_error(error);
    step.mistake(mistake);
    None
}
