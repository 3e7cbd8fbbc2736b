//! One client's requests, as calls on its adapter.

use std::fs::File;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io, thread};

use log::Level;
use nix::errno::Errno;
use qibemu_system::{Adapter, Network};
use vfio_bindings::bindings::vfio::VFIO_PCI_BAR0_REGION_INDEX as BAR0;
use vfio_user::{Command, DmaMapFlags, DmaUnmapFlags, ServerBackend};

use super::bus::Bus;
use super::parking::Borrowed;
use super::state::Runtime;
use crate::vfio::interrupts::{self, Messages};
use crate::vfio::memory::{MapError, Memory};
use crate::vfio::{self, Connection, Device, ProtocolError, Rounds, sharing};

/// The protocol's value. The crate's `UNMAP_ALL` is another bit.
const UNMAP_ALL: DmaUnmapFlags = DmaUnmapFlags::from_bits_retain(1 << 1);

/// Serves a client until it goes, and leaves the adapter as new.
pub(super) fn serve(runtime: &Runtime, adapter: &Adapter<Bus>, client: &Arc<UnixStream>) {
    let mut session = Session::new(runtime, adapter, Some(client));
    // It is dropped last, when nobody waits for this thread.
    let (mut connection, name) = (Connection::new(Arc::clone(client)), &adapter.name);
    match vfio::serve(&mut connection, &mut session) {
        _ if runtime.threads.is_stopping() => return session.may_block(),
        Ok(()) => {}
        // A QEMU that is killed resets the connection.
        Err(ProtocolError::Io(error)) => log::debug!(target: "qibemu", "{name}: the connection broke: {error}"),
        Err(error) => session.warn(format_args!("dropped the client: {error}")),
    }
    session.detach();
}

pub(crate) struct Session<'a> {
    /// `None` for a client in this process.
    client: Option<&'a UnixStream>,
    runtime: &'a Runtime,
    network: &'a Network<Bus>,
    adapter: &'a Adapter<Bus>,
    attached: bool,
    /// The adapter at the other end of our stream, and its connection, while we do its rounds too.
    borrowed: Option<(&'a Adapter<Bus>, Borrowed<'a, Connection>)>,
}

impl<'a> Session<'a> {
    pub fn new(runtime: &'a Runtime, adapter: &'a Adapter<Bus>, client: Option<&'a UnixStream>) -> Self {
        Self { client, runtime, network: &runtime.system.network, adapter, attached: false, borrowed: None }
    }

    /// Carries out the stores of the other end's client, if its connection can be borrowed. Gives that end if so.
    fn poll_other_end(&mut self) -> Option<&'a Adapter<Bus>> {
        let kept = self.borrowed.take();
        let other = self.network.adapter(self.adapter.with_host(|bus| bus.batching.streams_to())?)?;
        let kept = kept.filter(|(owner, _)| owner.id == other.id).map(|(_, connection)| connection);
        let mut connection = kept.or_else(|| self.runtime.sockets[&other.id].parking.borrow())?;
        let mut session = Session { attached: true, ..Session::new(self.runtime, other, None) };
        connection.get().run_posted_stores(&mut session).then_some(())?;
        self.borrowed = Some((other, connection));
        Some(other)
    }

    /// The caller sends the interrupts: QEMU often takes this thread's core when it gets one, and the adapter's lock
    /// should not be held meanwhile.
    fn end_round_of(&self, adapter: &Adapter<Bus>) -> (Option<Duration>, Messages) {
        let now = self.runtime.clock.now();
        adapter.end_round(self.network, now, |bus| (bus.batching.end_round(now), bus.interrupts.take_due()))
    }

    /// A client counts as attached from its first request to the device.
    #[inline]
    fn attach(&mut self) {
        if !self.attached {
            self.attached = true;
            let memory = Memory::one_of(self.network.adapters.len());
            self.adapter.with_host(|bus| (bus.attached, bus.memory) = (true, memory));
            log::info!(target: "qibemu", "{}: a client attached", self.adapter.name);
        }
    }

    fn detach(mut self) {
        self.may_block();
        if self.attached {
            // Giving back a large guest's RAM takes seconds, so it is dropped outside the lock.
            drop(self.adapter.reset(self.network, self.runtime.clock.now(), Bus::vacate));
            self.adapter.wake();
            log::info!(target: "qibemu", "{}: the client left; the adapter is reset and free", self.adapter.name);
        }
    }

    fn check_sharing(&self) {
        let (no_file, file) = self.adapter.with_host(|bus| (bus.memory.is_all_unshared(), bus.memory.main_file()));
        let evidence = if no_file {
            "none of it came with a file"
        } else if self.client.zip(file).and_then(|(client, file)| sharing::client_maps_privately(client, file))
            == Some(true)
        {
            "its backend has share=off"
        } else {
            return;
        };
        self.adapter.with_host(|bus| bus.explain_unshared(evidence));
    }

    fn warn(&self, message: fmt::Arguments<'_>) {
        self.adapter.with_host(|bus| bus.log.write(Level::Warn, &message));
    }

    #[inline]
    fn check_access(&self, kind: &str, region: u32, offset: u64, length: usize) -> io::Result<()> {
        let size = vfio::region_size(region);
        if offset < size && length as u64 <= size - offset {
            return Ok(());
        }
        Err(self.refuse(format_args!("a {kind} of {length} bytes at {offset:#x} of region {region}")))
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
        self.check_access("read", region, offset, data.len())?;
        if region == BAR0 {
            self.adapter.read_bar(self.network, self.runtime.clock.now(), offset, data);
        } else {
            self.adapter.inspect(|chip| chip.read_config(offset, data));
        }
        Ok(())
    }

    fn region_write(&mut self, region: u32, offset: u64, data: &[u8]) -> io::Result<()> {
        self.attach();
        self.check_access("write", region, offset, data.len())?;
        let (Runtime { system, player, .. }, now) = (self.runtime, self.runtime.clock.now());
        if region == BAR0 {
            self.adapter.write_bar(self.network, now, offset, data);
            player.note_store(system, now, self.adapter.id, offset, data);
        } else {
            self.adapter.write_config(self.network, now, offset, data);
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
        let mapped = self.adapter.with_host(|bus| bus.memory.map(address, size, flags, fd.as_ref(), offset));
        mapped.map_err(|error| {
            let refusal = self.refuse(format_args!("a DMA map of {size:#x} bytes at {address:#x}: {error}"));
            if matches!(error, MapError::Overlap) { Errno::EEXIST.into() } else { refusal }
        })
    }

    fn dma_unmap(&mut self, flags: DmaUnmapFlags, address: u64, size: u64) -> io::Result<()> {
        self.attach();
        let range = if flags.contains(UNMAP_ALL) { 0..u64::MAX } else { address..address.saturating_add(size) };
        // The files are dropped outside the lock.
        drop(self.adapter.with_host(|bus| bus.memory.unmap(range)));
        Ok(())
    }

    /// DMA maps stay: QEMU does not send them again.
    fn reset(&mut self) -> io::Result<()> {
        self.attach();
        self.adapter.reset(self.network, self.runtime.clock.now(), |bus| bus.interrupts.reset());
        // QEMU resets the device once it has sent its maps, before the guest starts.
        self.check_sharing();
        Ok(())
    }

    fn set_irqs(&mut self, index: u32, flags: u32, start: u32, count: u32, fds: Vec<File>) -> io::Result<()> {
        self.attach();
        let may_change_unmask_fd = !fds.is_empty();
        // Closing some other kind of descriptor can block, so that is refused outside the lock.
        let adopted: Result<_, _> = fds.into_iter().map(interrupts::adopt_eventfd).collect();
        let result = adopted
            .and_then(|fds| self.adapter.with_host(|bus| bus.interrupts.configure(index, flags, start, count, fds)));
        if may_change_unmask_fd {
            self.adapter.wake();
        }
        result.map_err(|error| {
            self.refuse(format_args!("SET_IRQS (index {index}, flags {flags:#x}, {count} from {start}): {error}"))
        })
    }
}

impl Device for Session<'_> {
    fn refused(&mut self, command: u16, why: &str) {
        match Command::n(command) {
            Some(command) => self.warn(format_args!("refused a {command:?} message: {why}")),
            None => self.warn(format_args!("refused a message with the command {command}: {why}")),
        }
    }
}

impl Rounds for Session<'_> {
    fn may_block(&mut self) {
        self.borrowed = None;
        let now = self.runtime.clock.now();
        if self.adapter.with_host(|bus| bus.batching.stop_polling(now)) {
            self.adapter.end_round(self.network, now, |_| ());
        }
    }

    fn end_round(&mut self) -> Option<Duration> {
        let Some(_running) = self.runtime.unless_paused() else {
            self.borrowed = None;
            return None;
        };
        let Some(other) = self.poll_other_end() else {
            self.adapter.send_round(self.network, self.runtime.clock.now());
            let (pause, interrupts) = self.end_round_of(self.adapter);
            interrupts.send();
            return pause;
        };
        // Both send before either interrupts, so that each guest learns of the whole round at once.
        let ends = [self.adapter, other];
        ends.iter().for_each(|end| end.send_round(self.network, self.runtime.clock.now()));
        let [(ours, our_interrupts), (theirs, their_interrupts)] = ends.map(|end| self.end_round_of(end));
        their_interrupts.send();
        our_interrupts.send();
        if let Some((ours, theirs)) = ours.zip(theirs) {
            return Some(ours.min(theirs));
        }
        self.borrowed = None;
        ours
    }

    fn pause(&mut self, connection: Connection, pause: Duration) -> Connection {
        if self.borrowed.is_none() && self.attached {
            return self.runtime.sockets[&self.adapter.id].parking.park(connection, pause);
        }
        thread::sleep(pause);
        connection
    }
}
