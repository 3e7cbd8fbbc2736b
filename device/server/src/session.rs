//! One client's stay: its requests, as calls on the adapter.

use std::fs::File;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io, thread};

use log::Level;
use qibemu_chip::CONFIG_SPACE_SIZE;
use qibemu_regs::BAR0_SIZE;
use vfio_bindings::bindings::vfio::{VFIO_PCI_BAR0_REGION_INDEX as BAR0, VFIO_PCI_CONFIG_REGION_INDEX as CONFIG};
use vfio_user::{Command, DmaMapFlags, DmaUnmapFlags, ServerBackend};

use crate::adapter::Adapter;
use crate::lending::Loan;
use crate::memory::Memory;
use crate::network::Network;
use crate::pace::Rest;
use crate::vfio::{self, Breach, Device, Line};
use crate::{interrupts, sharing};

/// The protocol's value. The crate's `UNMAP_ALL` is another bit.
const UNMAP_ALL: DmaUnmapFlags = DmaUnmapFlags::from_bits_retain(1 << 1);

/// Serves a client until it goes, and leaves the adapter as new.
pub(crate) fn serve(client: &Arc<UnixStream>, adapter: &Adapter, network: &Network) {
    let mut session = Session { client: Some(client), ..Session::new(adapter, network) };
    // It is dropped last, when nobody waits for this thread.
    let mut line = Line::new(Arc::clone(client));
    match vfio::serve(&mut line, &mut session) {
        Ok(()) => {}
        // A QEMU that is killed resets the connection.
        Err(Breach::Io(error)) => log::debug!(target: "qibemu", "{}: the connection broke: {error}", adapter.name),
        Err(breach) => session.warn(format_args!("dropped the client: {breach}")),
    }
    session.detach();
}

/// A client inside the server's own process, which needs no socket. The benchmarks of the model are such clients.
pub struct Plug<'a>(Session<'a>);

impl<'a> Plug<'a> {
    pub(crate) fn new(adapter: &'a Adapter, network: &'a Network) -> Self {
        Self(Session::new(adapter, network))
    }

    /// What takes its requests.
    pub fn device(&mut self) -> &mut impl ServerBackend {
        &mut self.0
    }
}

struct Session<'a> {
    client: Option<&'a UnixStream>,
    adapter: &'a Adapter,
    network: &'a Network,
    attached: bool,
    /// The adapter at the other end of our stream, and its line, while we do its rounds too.
    borrowed: Option<(&'a Adapter, Loan<'a, Line>)>,
}

impl<'a> Session<'a> {
    fn new(adapter: &'a Adapter, network: &'a Network) -> Self {
        Self { client: None, adapter, network, attached: false, borrowed: None }
    }

    /// Takes in what the other end's client has sent, if its line can be had. Gives that end while the loan lasts.
    fn hear_other_end(&mut self) -> Option<&'a Adapter> {
        let other = self.adapter.streams_to().and_then(|node| self.network.adapter(node));
        let kept = self.borrowed.take().filter(|(lender, _)| Some(lender.id) == other.map(|it| it.id));
        let (other, mut line) = kept.or_else(|| other.and_then(|other| Some((other, other.shelf.borrow()?))))?;
        let mut session = Session { attached: true, ..Session::new(other, self.network) };
        line.get().run_posted_stores(&mut session).then_some(())?;
        self.borrowed = Some((other, line));
        Some(other)
    }

    /// A client counts as attached from its first request to the device.
    #[inline]
    fn attach(&mut self) {
        if !self.attached {
            self.attached = true;
            let memory = Memory::one_of(self.network.adapters.len());
            self.adapter.with_guest(|guest| (guest.attached, guest.memory) = (true, memory));
            log::info!(target: "qibemu", "{}: a client attached", self.adapter.name);
        }
    }

    fn detach(mut self) {
        self.may_be_held_up();
        if self.attached {
            // Giving back a large guest's RAM takes seconds, so it is dropped outside the lock.
            drop(self.adapter.access(self.network, |chip, now, guest| {
                let left_behind = guest.vacate();
                chip.reset(now, guest);
                left_behind
            }));
            self.adapter.wake();
            log::info!(target: "qibemu", "{}: the client left; the adapter is reset and free", self.adapter.name);
        }
    }

    fn check_sharing(&self) {
        let (no_file, file) =
            self.adapter.with_guest(|guest| (guest.memory.is_all_unshared(), guest.memory.main_file()));
        let evidence = if no_file {
            "none of it came with a file"
        } else if self.client.zip(file).and_then(|(client, file)| sharing::client_maps_privately(client, file))
            == Some(true)
        {
            "its backend has share=off"
        } else {
            return;
        };
        self.adapter.with_guest(|guest| guest.explain_unshared(format_args!("{evidence}")));
    }

    fn warn(&self, message: fmt::Arguments<'_>) {
        self.adapter.with_guest(|guest| guest.log.write(Level::Warn, &message));
    }

    fn fits(&self, region: u32, offset: u64, length: usize) -> bool {
        let size = self.region_size(region);
        offset < size && length as u64 <= size - offset
    }

    /// The client gets only an error number, so the log tells the user why.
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
        if !self.fits(region, offset, length) {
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
        if !self.fits(region, offset, length) {
            return Err(self.refuse(format_args!("a write of {length} bytes at {offset:#x} of region {region}")));
        }
        if region == BAR0 {
            self.adapter.write_bar(self.network, offset, data);
            self.network.faults.player.note_store(self.network, self.adapter.id, offset, data);
        } else {
            self.adapter.access(self.network, |chip, now, guest| chip.write_config(now, guest, offset, data));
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
        let mapped = self.adapter.with_guest(|guest| guest.memory.map(address, size, flags, fd.as_ref(), offset));
        mapped.map_err(|error| self.refuse(format_args!("a DMA map of {size:#x} bytes at {address:#x}: {error}")))
    }

    fn dma_unmap(&mut self, flags: DmaUnmapFlags, address: u64, size: u64) -> io::Result<()> {
        self.attach();
        let range = if flags.contains(UNMAP_ALL) { 0..u64::MAX } else { address..address.saturating_add(size) };
        drop(self.adapter.with_guest(|guest| {
            let files = guest.memory.hold_files();
            guest.memory.unmap(range);
            files
        }));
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
        let may_change_unmask_fd = !fds.is_empty();
        // Closing some other kind of descriptor can block, so that is refused outside the lock.
        let result = fds.iter().try_for_each(interrupts::adopt_eventfd).and_then(|()| {
            let request = interrupts::Request { index, flags, start, count, fds };
            self.adapter.with_guest(|guest| guest.interrupts.configure(request))
        });
        if may_change_unmask_fd {
            self.adapter.wake();
        }
        result.map_err(|error| {
            self.refuse(format_args!("SET_IRQS (index {index}, flags {flags:#x}, {count} from {start}): {error}"))
        })
    }
}

impl Device for Session<'_> {
    fn region_size(&self, index: u32) -> u64 {
        match index {
            BAR0 => BAR0_SIZE,
            CONFIG => CONFIG_SPACE_SIZE as u64,
            _ => 0,
        }
    }

    fn refused(&mut self, command: u16, why: &str) {
        match Command::n(command) {
            Some(command) => self.warn(format_args!("refused a {command:?} message: {why}")),
            None => self.warn(format_args!("refused a message with the command {command}: {why}")),
        }
    }

    fn may_be_held_up(&mut self) {
        self.borrowed = None;
        self.adapter.break_stream(self.network);
    }

    fn caught_up(&mut self) -> Rest {
        let Some(other) = self.hear_other_end() else {
            self.adapter.send_round(self.network);
            let (rest, messages) = self.adapter.end_round(self.network);
            messages.send();
            return rest;
        };
        // Both send before either interrupts, so that each guest hears of the whole round at once.
        let ends = [self.adapter, other];
        ends.iter().for_each(|end| end.send_round(self.network));
        let [(ours, our_messages), (theirs, their_messages)] = ends.map(|end| end.end_round(self.network));
        their_messages.send();
        our_messages.send();
        if let (Rest::For(ours), Rest::For(theirs)) = (ours, theirs) {
            return Rest::For(ours.min(theirs));
        }
        self.borrowed = None;
        ours
    }

    fn pause(&mut self, line: Line, pause: Duration) -> Line {
        if self.borrowed.is_none() && self.attached {
            return self.adapter.shelf.offer(line, pause);
        }
        thread::sleep(pause);
        line
    }
}
