//! What each request means, and the body of its reply.

use std::collections::BTreeMap;
use std::io;

use nix::errno::Errno;
use qibemu_chip::CONFIG_SPACE_SIZE;
use qibemu_regs::BAR0_SIZE;
use serde::Deserialize;
use serde::de::IgnoredAny;
use vfio_bindings::bindings::vfio::{
    VFIO_DEVICE_FLAGS_PCI, VFIO_DEVICE_FLAGS_RESET, VFIO_IRQ_SET_DATA_BOOL, VFIO_IRQ_SET_DATA_NONE,
    VFIO_IRQ_SET_DATA_TYPE_MASK, VFIO_PCI_BAR0_REGION_INDEX, VFIO_PCI_CONFIG_REGION_INDEX, VFIO_PCI_NUM_REGIONS,
    VFIO_REGION_INFO_FLAG_READ, VFIO_REGION_INFO_FLAG_WRITE,
};
use vfio_user::{Command, DmaMapFlags, DmaUnmapFlags, ServerBackend};

use super::inbox::Message;
use super::interrupts;
use super::memory::MAX_MAPS;
use super::message::{
    DeviceInfo, DmaMap, DmaUnmap, Header, InfoRequest, IrqInfo, MAX_ACCESS_BYTES, MAX_FDS, RegionAccess, RegionInfo,
    SetIrqs, Version,
};

pub(crate) trait Device: ServerBackend {
    /// Takes note of a request that was refused before it reached the device.
    fn refused(&mut self, command: u16, why: &str);
}

/// It is 0 for a region that the device lacks.
pub(crate) fn region_size(index: u32) -> u64 {
    match index {
        VFIO_PCI_BAR0_REGION_INDEX => BAR0_SIZE,
        VFIO_PCI_CONFIG_REGION_INDEX => CONFIG_SPACE_SIZE as u64,
        _ => 0,
    }
}

enum Refusal {
    Malformed(&'static str),
    Unsupported,
    /// The device has said why.
    ByDevice(Errno),
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        Self::ByDevice(error.raw_os_error().map_or(Errno::EINVAL, Errno::from_raw))
    }
}

/// The JSON of a client's VERSION.
#[derive(Deserialize)]
struct Proposal {
    #[serde(default)]
    capabilities: BTreeMap<String, IgnoredAny>,
}

const SHORT: Refusal = Refusal::Malformed("it is too short");

/// `None` unless the message is a VERSION that we can agree to. The reply may name only capabilities that the client has
/// proposed. Each of ours is a limit on what the client sends, and we send nothing that one of its own would limit.
pub fn agree_on_version(Message { header, body, .. }: &Message, reply: &mut Vec<u8>) -> Option<()> {
    let (Version { major, .. }, capabilities) = Version::parse(body)?;
    let is_terminated = capabilities.last().is_none_or(|&last| last == 0);
    (header.command == Command::Version as u16 && header.wants_reply() && major == 0 && is_terminated).then_some(())?;
    let json = capabilities.strip_suffix(&[0]).filter(|json| !json.is_empty()).unwrap_or(b"{}");
    let Proposal { capabilities: proposed } = serde_json::from_slice(json).ok()?;
    let limits = [("max_msg_fds", MAX_FDS), ("max_data_xfer_size", MAX_ACCESS_BYTES), ("max_dma_maps", MAX_MAPS)];
    let limits = BTreeMap::from_iter(limits.into_iter().filter(|(name, _)| proposed.contains_key(*name)));
    let ours = serde_json::json!({ "capabilities": limits });
    Version { major: 0, minor: 0 }.append_to(reply);
    reply.extend(ours.to_string().bytes().chain([0]));
    Some(())
}

/// Whether a message is a write of one register at most, whose sender does not wait. Only that is sure to be quick.
#[inline]
pub fn is_posted_store(header: Header, fd_count: usize) -> bool {
    header.command == Command::RegionWrite as u16
        && fd_count == 0
        && !header.wants_reply()
        && header.size as usize <= Header::SIZE + RegionAccess::SIZE + size_of::<u64>()
}

/// Carries out a request, and puts the body of its reply in `reply`, which is empty.
#[inline]
pub fn run(device: &mut impl Device, message: Message, reply: &mut Vec<u8>) -> Result<(), Errno> {
    let command = message.header.command;
    let (errno, why) = match dispatch(device, message, reply) {
        Ok(()) => return Ok(()),
        Err(Refusal::ByDevice(errno)) => return Err(errno),
        Err(Refusal::Malformed(why)) => (Errno::EINVAL, why),
        Err(Refusal::Unsupported) => (Errno::ENOTSUP, "it is not supported"),
    };
    device.refused(command, why);
    Err(errno)
}

#[inline]
fn dispatch(device: &mut impl Device, message: Message, reply: &mut Vec<u8>) -> Result<(), Refusal> {
    let Message { header, body, mut fds } = message;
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
            let (access, data) = region_access(body)?;
            if access.count as usize != data.len() {
                return Err(Refusal::Malformed("its count differs from the length of its data"));
            }
            device.region_write(access.region, access.offset, data)?;
            if header.wants_reply() {
                access.append_to(reply);
            }
        }
        Command::RegionRead => {
            let (access, _) = region_access(body)?;
            access.append_to(reply);
            reply.resize(RegionAccess::SIZE + access.count as usize, 0);
            device.region_read(access.region, access.offset, &mut reply[RegionAccess::SIZE..])?;
        }
        Command::DmaMap => {
            let (DmaMap { flags, offset, address, size, .. }, _) = DmaMap::parse(body).ok_or(SHORT)?;
            device.dma_map(DmaMapFlags::from_bits_retain(flags), offset, address, size, fds.pop())?;
        }
        Command::DmaUnmap => {
            let (unmap, _) = DmaUnmap::parse(body).ok_or(SHORT)?;
            device.dma_unmap(DmaUnmapFlags::from_bits_retain(unmap.flags), unmap.address, unmap.size)?;
            unmap.append_to(reply);
        }
        Command::SetIrqs => {
            let (request @ SetIrqs { flags, index, start, count, .. }, data) = SetIrqs::parse(body).ok_or(SHORT)?;
            if flags & VFIO_IRQ_SET_DATA_TYPE_MASK == VFIO_IRQ_SET_DATA_BOOL && fds.is_empty() {
                set_chosen_irqs(device, request, data)?;
            } else {
                device.set_irqs(index, flags, start, count, fds)?;
            }
        }
        Command::DeviceReset => device.reset()?,
        Command::DeviceGetInfo => {
            let flags = VFIO_DEVICE_FLAGS_PCI | VFIO_DEVICE_FLAGS_RESET;
            let num_irqs = u32::try_from(interrupts::KINDS.len()).expect("there are four");
            DeviceInfo { argsz: DeviceInfo::ARGSZ, flags, num_regions: VFIO_PCI_NUM_REGIONS, num_irqs }
                .append_to(reply);
        }
        Command::DeviceGetRegionInfo => {
            let (InfoRequest { index, .. }, _) = InfoRequest::parse(body).ok_or(SHORT)?;
            if index >= VFIO_PCI_NUM_REGIONS {
                return Err(Refusal::Malformed("there is no such region"));
            }
            // No region can be mapped: one that could would make QEMU wait for a reply to every write.
            let size = region_size(index);
            let flags = if size > 0 { VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE } else { 0 };
            RegionInfo { argsz: RegionInfo::ARGSZ, flags, index, cap_offset: 0, size, offset: 0 }.append_to(reply);
        }
        Command::GetIrqInfo => {
            let (InfoRequest { index, .. }, _) = InfoRequest::parse(body).ok_or(SHORT)?;
            let kind = interrupts::KINDS.get(index as usize).ok_or(Refusal::Malformed("there is no such interrupt"))?;
            IrqInfo { argsz: IrqInfo::ARGSZ, flags: kind.flags, index, count: kind.count }.append_to(reply);
        }
        Command::Version => return Err(Refusal::Malformed("the version is agreed already")),
        _ => return Err(Refusal::Unsupported),
    }
    Ok(())
}

/// `DATA_BOOL` is `DATA_NONE` for each interrupt whose byte is not 0.
fn set_chosen_irqs(device: &mut impl Device, request: SetIrqs, data: &[u8]) -> Result<(), Refusal> {
    let SetIrqs { flags, index, start, count, .. } = request;
    let range = interrupts::range(index, start, count).ok_or(Refusal::Malformed("there is no such interrupt"))?;
    let flags = flags & !VFIO_IRQ_SET_DATA_TYPE_MASK | VFIO_IRQ_SET_DATA_NONE;
    for (number, _) in range.zip(data.get(..count as usize).ok_or(SHORT)?).filter(|(_, byte)| **byte != 0) {
        device.set_irqs(index, flags, number, 1, Vec::new())?;
    }
    Ok(())
}

#[inline]
fn region_access(body: &[u8]) -> Result<(RegionAccess, &[u8]), Refusal> {
    let (access, data) = RegionAccess::parse(body).ok_or(SHORT)?;
    if access.count as usize > MAX_ACCESS_BYTES {
        return Err(Refusal::Malformed("it is longer than 1 MiB"));
    }
    Ok((access, data))
}
