//! The vfio-user side of an adapter: one client after another.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::panic::{self, AssertUnwindSafe};
use std::time::Duration;
use std::{fmt, io, thread};

use log::Level;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use parking_lot::Mutex;
use qibemu_chip::CONFIG_SPACE_SIZE;
use qibemu_regs::BAR0_SIZE;
use vfio_bindings::bindings::vfio::{
    VFIO_PCI_BAR0_REGION_INDEX as BAR0, VFIO_PCI_CONFIG_REGION_INDEX as CONFIG, VFIO_PCI_NUM_REGIONS,
    VFIO_REGION_INFO_FLAG_READ, VFIO_REGION_INFO_FLAG_WRITE, vfio_region_info,
};
use vfio_user::{DmaMapFlags, DmaUnmapFlags, ServerBackend, ServerRegion};

use crate::adapter::Adapter;
use crate::guest::Guest;
use crate::network::Network;
use crate::{interrupts, sharing};

/// The largest transfer, as the `vfio_user` crate tells the client.
const MAX_ACCESS_BYTES: usize = 1 << 20;
/// The protocol's value. The crate's `UNMAP_ALL` is another bit.
const UNMAP_ALL: DmaUnmapFlags = DmaUnmapFlags::from_bits_retain(1 << 1);
/// How long a second client may wait for the first to go, as when QEMU is restarted. QEMU itself waits 5 s.
const GRACE: Duration = Duration::from_secs(2);
/// The pause after a failed `accept`, which would most likely fail again at once.
pub(crate) const ACCEPT_RETRY: Duration = Duration::from_millis(500);

/// An adapter's listening socket.
pub(crate) struct Door {
    server: vfio_user::Server,
    listener: UnixListener,
    /// The number of the session that is inside.
    occupant: Mutex<Option<u64>>,
}

impl Door {
    pub fn new(listener: UnixListener) -> io::Result<Self> {
        let regions = (0..VFIO_PCI_NUM_REGIONS).map(region).collect();
        let fd = listener.try_clone()?.into();
        let server = vfio_user::Server::from_owned_fd(fd, true, interrupts::KINDS.into(), regions);
        Ok(Self { server, listener, occupant: Mutex::new(None) })
    }

    /// The socket thread.
    pub fn serve(&self, adapter: &Adapter, network: &Network) {
        for number in 0.. {
            let mut session = Session { door: self, number, adapter, network, attached: false };
            // The crate panics on some malformed messages.
            match panic::catch_unwind(AssertUnwindSafe(|| self.server.run(&mut session))) {
                Ok(Ok(())) => {}
                Ok(Err(vfio_user::Error::SocketAccept(error))) => {
                    session.warn(format_args!("cannot accept a client: {error}"));
                    thread::sleep(ACCEPT_RETRY);
                }
                // A QEMU that is killed resets the connection.
                Ok(Err(error)) => log::debug!(target: "qibemu", "{}: the connection broke: {error}", adapter.name),
                Err(_) => session.warn(format_args!("dropped the client: its last message could not be handled")),
            }
            session.detach();
        }
    }

    /// Turns away clients that come while the adapter is taken. They would wait with no word of why.
    pub fn turn_away_others(&self, adapter: &Adapter) -> ! {
        let is_knocking =
            |timeout| poll(&mut [PollFd::new(self.listener.as_fd(), PollFlags::POLLIN)], timeout) == Ok(1);
        loop {
            is_knocking(PollTimeout::NONE);
            let before = self.occupant.lock().filter(|_| is_knocking(PollTimeout::ZERO));
            thread::sleep(if before.is_some() { GRACE } else { GRACE / 10 });
            // While this is locked and occupied, the socket thread cannot be in `accept`.
            let occupant = self.occupant.lock();
            if before.is_some() && *occupant == before && is_knocking(PollTimeout::ZERO) {
                let message = format_args!(
                    "turned a second client away: the socket {:?} is in use. Give each QEMU its own --socket",
                    adapter.socket
                );
                adapter.with_guest(|guest| guest.log.write(Level::Warn, &message));
                drop(self.listener.accept());
            }
        }
    }
}

fn region_size(index: u32) -> u64 {
    match index {
        BAR0 => BAR0_SIZE,
        CONFIG => CONFIG_SPACE_SIZE as u64,
        _ => 0,
    }
}

/// No region can be mapped: one that could would make QEMU wait for a reply to every write.
fn region(index: u32) -> ServerRegion {
    const INFO_BYTES: u32 = 32;
    let size = region_size(index);
    let flags = if size > 0 { VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE } else { 0 };
    let region_info = vfio_region_info { argsz: INFO_BYTES, flags, index, size, ..Default::default() };
    ServerRegion { region_info, sparse_areas: Vec::new(), mmap_fd: None }
}

fn fits(region: u32, offset: u64, length: usize) -> bool {
    let size = region_size(region);
    length <= MAX_ACCESS_BYTES && offset < size && length as u64 <= size - offset
}

/// One connection.
struct Session<'a> {
    door: &'a Door,
    number: u64,
    adapter: &'a Adapter,
    network: &'a Network,
    attached: bool,
}

impl Session<'_> {
    /// The crate tells of no connection, so a client counts as attached from its first request to the device.
    #[inline]
    fn attach(&mut self) {
        if !self.attached {
            self.attached = true;
            *self.door.occupant.lock() = Some(self.number);
            self.adapter.with_guest(|guest| guest.attached = true);
            log::info!(target: "qibemu", "{}: a client attached", self.adapter.name);
        }
    }

    fn detach(self) {
        if self.attached {
            *self.door.occupant.lock() = None;
            self.adapter.access(self.network, |chip, now, guest| {
                let faults = std::mem::take(&mut guest.faults);
                *guest = Guest::new(self.adapter.name.clone(), self.network.recordings.tracer(self.adapter.id));
                guest.faults = faults;
                chip.reset(now, guest);
            });
            self.adapter.wake();
            log::info!(target: "qibemu", "{}: the client left; the adapter is reset and free", self.adapter.name);
        }
    }

    fn check_sharing(&self) {
        let (no_file, file) =
            self.adapter.with_guest(|guest| (guest.memory.is_all_unshared(), guest.memory.main_file()));
        // The lock keeps a second client's connection from being open, and taken for ours.
        let _occupant = self.door.occupant.lock();
        let evidence = if no_file {
            "none of it came with a file"
        } else if file.and_then(|file| sharing::client_maps_privately(&self.door.listener, file)) == Some(true) {
            "its backend has share=off"
        } else {
            return;
        };
        self.adapter.with_guest(|guest| guest.explain_unshared(format_args!("{evidence}")));
    }

    fn warn(&self, message: fmt::Arguments<'_>) {
        self.adapter.with_guest(|guest| guest.log.write(Level::Warn, &message));
    }

    /// The crate sends our errors with errno 0, which QEMU takes for success, so only the log tells the user.
    #[cold]
    fn refuse(&self, what: fmt::Arguments<'_>) -> io::Error {
        self.warn(format_args!("refused {what}"));
        io::ErrorKind::InvalidInput.into()
    }
}

impl ServerBackend for Session<'_> {
    fn region_read(&mut self, region: u32, offset: u64, data: &mut [u8]) -> io::Result<()> {
        self.attach();
        let length = data.len();
        if !fits(region, offset, length) {
            return Err(self.refuse(format_args!("a read of {length} bytes at {offset:#x} of region {region}")));
        }
        self.adapter.access(self.network, |chip, now, guest| match region {
            BAR0 => chip.read_bar(now, guest, offset, data),
            _ => chip.read_config(offset, data),
        });
        Ok(())
    }

    fn region_write(&mut self, region: u32, offset: u64, data: &[u8]) -> io::Result<()> {
        self.attach();
        let length = data.len();
        if !fits(region, offset, length) {
            // The crate would answer an error even to a posted write, and the client expects no answer.
            self.warn(format_args!("ignored a write of {length} bytes at {offset:#x} of region {region}"));
            return Ok(());
        }
        self.adapter.access(self.network, |chip, now, guest| match region {
            BAR0 => chip.write_bar(now, guest, offset, data),
            _ => chip.write_config(now, guest, offset, data),
        });
        if region == BAR0 {
            self.network.faults.player.note_store(self.network, self.adapter.id, offset, data);
        }
        Ok(())
    }

    fn dma_map(
        &mut self,
        flags: DmaMapFlags,
        offset: u64,
        address: u64,
        size: u64,
        fd: Option<File>,
    ) -> io::Result<()> {
        self.attach();
        fd.iter().try_for_each(close_on_exec)?;
        let mapped = self.adapter.with_guest(|guest| guest.memory.map(address, size, flags, fd, offset));
        mapped.map_err(|error| self.refuse(format_args!("a DMA map of {size:#x} bytes at {address:#x}: {error}")))
    }

    fn dma_unmap(&mut self, flags: DmaUnmapFlags, address: u64, size: u64) -> io::Result<()> {
        self.attach();
        let range = if flags.contains(UNMAP_ALL) { 0..u64::MAX } else { address..address.saturating_add(size) };
        self.adapter.with_guest(|guest| guest.memory.unmap(range));
        Ok(())
    }

    /// DMA maps stay: QEMU does not send them again.
    fn reset(&mut self) -> io::Result<()> {
        self.attach();
        self.adapter.access(self.network, |chip, now, guest| {
            chip.reset(now, guest);
            guest.interrupts.reset();
        });
        // QEMU resets the device once it has sent its maps, before the guest starts.
        self.check_sharing();
        Ok(())
    }

    fn set_irqs(&mut self, index: u32, flags: u32, start: u32, count: u32, fds: Vec<File>) -> io::Result<()> {
        self.attach();
        fds.iter().try_for_each(close_on_exec)?;
        let may_change_unmask_fd = !fds.is_empty();
        let request = interrupts::Request { index, flags, start, count, fds };
        let result = self.adapter.with_guest(|guest| guest.interrupts.configure(request));
        if may_change_unmask_fd {
            self.adapter.wake();
        }
        result.map_err(|error| {
            self.refuse(format_args!("SET_IRQS (index {index}, flags {flags:#x}, {count} from {start}): {error}"))
        })
    }
}

fn close_on_exec(file: &File) -> io::Result<()> {
    fcntl(file, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    Ok(())
}
