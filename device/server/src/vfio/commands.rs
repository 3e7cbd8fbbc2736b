//! What each request means, and the body of its reply.

use std::io;

use nix::errno::Errno;
use vfio_bindings::bindings::vfio::{
    VFIO_DEVICE_FLAGS_PCI, VFIO_DEVICE_FLAGS_RESET, VFIO_PCI_NUM_REGIONS, VFIO_REGION_INFO_FLAG_READ,
    VFIO_REGION_INFO_FLAG_WRITE,
};
use vfio_user::{Command, DmaMapFlags, DmaUnmapFlags};

use super::Device;
use super::inbox::{Fields, Header, MAX_FDS, Message};
use crate::interrupts;
use crate::memory::MAX_MAPS;

/// The longest read or write.
pub const MAX_ACCESS_BYTES: usize = 1 << 20;

/// The fields that come before the data of a read or a write. Its reply repeats them.
const ACCESS_BYTES: usize = 16;

enum Refusal {
    Malformed(&'static str),
    Unsupported,
    /// The device has said why.
    ByDevice,
}

impl From<io::Error> for Refusal {
    fn from(_: io::Error) -> Self {
        Self::ByDevice
    }
}

const SHORT: Refusal = Refusal::Malformed("it is too short");

/// `None` unless the message is a VERSION that we can agree to. No capability of a client changes what we send.
pub fn agree_on_version(Message { header, body, .. }: &Message, reply: &mut Vec<u8>) -> Option<()> {
    let mut fields = Fields(body);
    let (major, _minor) = (fields.u16()?, fields.u16()?);
    let is_terminated = fields.0.last().is_none_or(|&last| last == 0);
    (header.command == Command::Version as u16 && header.wants_reply() && major == 0 && is_terminated).then_some(())?;
    let ours = serde_json::json!({
        "capabilities": { "max_msg_fds": MAX_FDS, "max_data_xfer_size": MAX_ACCESS_BYTES, "max_dma_maps": MAX_MAPS }
    });
    put(reply, [0]);
    reply.extend(ours.to_string().bytes().chain([0]));
    Some(())
}

/// Whether a message is a write of one register at most, whose sender does not wait. Only that is sure to be quick.
#[inline]
pub fn is_posted_store(header: Header, fd_count: usize) -> bool {
    header.command == Command::RegionWrite as u16
        && fd_count == 0
        && !header.wants_reply()
        && header.size as usize <= Header::SIZE + ACCESS_BYTES + size_of::<u64>()
}

/// Carries out a request, and appends the body of its reply.
#[inline]
pub fn run(device: &mut impl Device, message: Message, reply: &mut Vec<u8>) -> Result<(), Errno> {
    let command = message.header.command;
    dispatch(device, message, reply).map_err(|refusal| match refusal {
        Refusal::Malformed(why) => {
            device.refused(command, why);
            Errno::EINVAL
        }
        Refusal::Unsupported => {
            device.refused(command, "it is not supported");
            Errno::ENOTSUP
        }
        Refusal::ByDevice => Errno::EINVAL,
    })
}

#[inline]
fn dispatch(device: &mut impl Device, message: Message, reply: &mut Vec<u8>) -> Result<(), Refusal> {
    let Message { header, body, mut fds } = message;
    let mut fields = Fields(body);
    let command = Command::n(header.command).ok_or(Refusal::Unsupported)?;
    let most_fds = match command {
        Command::SetIrqs => MAX_FDS,
        Command::DmaMap => 1,
        _ => 0,
    };
    if fds.len() > most_fds {
        return Err(Refusal::Malformed("it carries too many descriptors"));
    } else if !header.is_request() {
        return Err(Refusal::Malformed("it is a reply, and nothing was asked"));
    }
    match command {
        Command::RegionWrite => {
            let (region, offset, length) = access(&mut fields)?;
            if length != fields.0.len() {
                return Err(Refusal::Malformed("its count differs from the length of its data"));
            }
            device.region_write(region, offset, fields.0)?;
            if header.wants_reply() {
                reply.extend(&body[..ACCESS_BYTES]);
            }
        }
        Command::RegionRead => {
            let (region, offset, length) = access(&mut fields)?;
            reply.extend(&body[..ACCESS_BYTES]);
            let start = reply.len();
            reply.resize(start + length, 0);
            device.region_read(region, offset, &mut reply[start..])?;
        }
        Command::DmaMap => {
            let [_, flags] = words(&mut fields)?;
            let [offset, address, size] = [fields.u64(), fields.u64(), fields.u64()].map(|field| field.ok_or(SHORT));
            device.dma_map(DmaMapFlags::from_bits_retain(flags), offset?, address?, size?, fds.pop())?;
        }
        Command::DmaUnmap => {
            let [_, flags] = words(&mut fields)?;
            let (address, size) = fields.u64().zip(fields.u64()).ok_or(SHORT)?;
            device.dma_unmap(DmaUnmapFlags::from_bits_retain(flags), address, size)?;
            reply.extend(&body[..body.len() - fields.0.len()]);
        }
        Command::SetIrqs => {
            let [_, flags, index, start, count] = words(&mut fields)?;
            device.set_irqs(index, flags, start, count, fds)?;
        }
        Command::DeviceReset => device.reset()?,
        Command::DeviceGetInfo => {
            let kinds = u32::try_from(interrupts::KINDS.len()).expect("there are four");
            put(reply, [16, VFIO_DEVICE_FLAGS_PCI | VFIO_DEVICE_FLAGS_RESET, VFIO_PCI_NUM_REGIONS, kinds]);
        }
        Command::DeviceGetRegionInfo => {
            let [_, _, index] = words(&mut fields)?;
            if index >= VFIO_PCI_NUM_REGIONS {
                return Err(Refusal::Malformed("there is no such region"));
            }
            // No region can be mapped: one that could would make QEMU wait for a reply to every write.
            let size = device.region_size(index);
            let flags = if size > 0 { VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE } else { 0 };
            put(reply, [32, flags, index, 0]);
            reply.extend([size, 0].map(u64::to_le_bytes).as_flattened());
        }
        Command::GetIrqInfo => {
            let [_, _, index] = words(&mut fields)?;
            let kind = interrupts::KINDS.get(index as usize).ok_or(Refusal::Malformed("there is no such interrupt"))?;
            put(reply, [16, kind.flags, index, kind.count]);
        }
        Command::Version => return Err(Refusal::Malformed("the version is agreed already")),
        _ => return Err(Refusal::Unsupported),
    }
    Ok(())
}

/// The region, offset and length of a read or a write.
#[inline]
fn access(fields: &mut Fields) -> Result<(u32, u64, usize), Refusal> {
    let (offset, [region, count]) = (fields.u64().ok_or(SHORT)?, words(fields)?);
    if count as usize > MAX_ACCESS_BYTES {
        return Err(Refusal::Malformed("it is longer than 1 MiB"));
    }
    Ok((region, offset, count as usize))
}

fn words<const N: usize>(fields: &mut Fields) -> Result<[u32; N], Refusal> {
    let mut words = [0; N];
    for word in &mut words {
        *word = fields.u32().ok_or(SHORT)?;
    }
    Ok(words)
}

fn put<const N: usize>(reply: &mut Vec<u8>, words: [u32; N]) {
    reply.extend(words.map(u32::to_le_bytes).as_flattened());
}
