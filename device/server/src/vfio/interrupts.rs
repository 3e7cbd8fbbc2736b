//! Interrupts, as eventfds that the client hands over.

use std::fs::{self, File};
use std::io;
use std::mem;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use qibemu_chip::{MSIX_VECTORS, Vector};
use smallvec::SmallVec;
use vfio_bindings::bindings::vfio::{
    VFIO_IRQ_INFO_AUTOMASKED, VFIO_IRQ_INFO_EVENTFD, VFIO_IRQ_INFO_MASKABLE, VFIO_IRQ_SET_ACTION_MASK as MASK,
    VFIO_IRQ_SET_ACTION_TRIGGER as TRIGGER, VFIO_IRQ_SET_ACTION_TYPE_MASK, VFIO_IRQ_SET_ACTION_UNMASK as UNMASK,
    VFIO_IRQ_SET_DATA_EVENTFD as EVENTFD, VFIO_IRQ_SET_DATA_NONE as NONE, VFIO_IRQ_SET_DATA_TYPE_MASK,
    VFIO_PCI_ERR_IRQ_INDEX as ERROR, VFIO_PCI_INTX_IRQ_INDEX as INTX, VFIO_PCI_MSI_IRQ_INDEX as MSI,
    VFIO_PCI_MSIX_IRQ_INDEX as MSIX,
};
use vfio_user::IrqInfo;
use vmm_sys_util::eventfd::EventFd;

use crate::process::raw_fd;

/// The kinds of interrupt, by index. QEMU wants the error interrupt to exist; signalling it would stop the guest.
pub(crate) const KINDS: [IrqInfo; 4] = [
    IrqInfo { index: INTX, flags: VFIO_IRQ_INFO_EVENTFD | VFIO_IRQ_INFO_MASKABLE | VFIO_IRQ_INFO_AUTOMASKED, count: 1 },
    IrqInfo { index: MSI, flags: VFIO_IRQ_INFO_EVENTFD, count: 0 },
    IrqInfo { index: MSIX, flags: VFIO_IRQ_INFO_EVENTFD, count: MSIX_VECTORS as u32 },
    IrqInfo { index: ERROR, flags: VFIO_IRQ_INFO_EVENTFD, count: 1 },
];

#[derive(Debug, thiserror::Error)]
pub(crate) enum RequestError {
    #[error("there is no such interrupt")]
    OutOfRange,
    #[error("it must carry one eventfd for each interrupt, or none")]
    BadFds,
    #[error("its flags are not supported")]
    Unsupported,
    #[error(transparent)]
    Io(#[from] io::Error),
}

#[derive(Default)]
struct MsixVector {
    fd: Option<Arc<EventFd>>,
    /// Raised while it had no eventfd. QEMU sends that only when the guest first unmasks the vector.
    held: bool,
}

/// A level, sent as VFIO does: one signal masks the line until the client unmasks it.
#[derive(Default)]
struct Intx {
    fd: Option<EventFd>,
    /// Under KVM the kernel signals this in place of an unmask message.
    unmask_fd: Option<Arc<EventFd>>,
    asserted: bool,
    masked: bool,
}

#[derive(Default)]
pub(crate) struct Interrupts {
    vectors: [MsixVector; MSIX_VECTORS as usize],
    intx: Intx,
    /// Only the client itself triggers it.
    error_fd: Option<EventFd>,
    /// A bit for each vector that has a message to send.
    due: u32,
    /// Nothing is signalled, and what is raised waits.
    is_paused: bool,
}

/// MSI-X messages that are ready to go.
#[derive(Default)]
#[must_use]
pub(crate) struct Messages(SmallVec<[Arc<EventFd>; 4]>);

impl Messages {
    pub fn send(self) {
        self.0.iter().for_each(|fd| signal(fd));
    }
}

impl Interrupts {
    /// Notes an MSI-X message, which [`Self::send_due`] sends.
    pub fn signal_msix(&mut self, vector: Vector) {
        self.due |= 1u32.unbounded_shl(vector.0.into());
    }

    /// The guest handles an interrupt at once, so it should get it only after all that there is to find.
    #[inline]
    pub fn send_due(&mut self) {
        if self.due != 0 {
            self.take_due().send();
        }
    }

    /// Whoever holds the client's connection may send them after dropping the lock, but before giving the connection
    /// back: only a request from it withdraws an eventfd.
    pub fn take_due(&mut self) -> Messages {
        let mut messages = Messages::default();
        while self.due != 0 && !self.is_paused {
            match self.vectors.get_mut(self.due.trailing_zeros() as usize) {
                Some(MsixVector { fd: Some(fd), .. }) => messages.0.push(Arc::clone(fd)),
                Some(vector) => vector.held = true,
                None => {}
            }
            self.due &= self.due - 1;
        }
        messages
    }

    pub fn set_intx(&mut self, asserted: bool) {
        self.intx.asserted = asserted;
        self.update_intx();
    }

    fn update_intx(&mut self) {
        if let Intx { fd: Some(fd), asserted: true, masked: masked @ false, .. } = &mut self.intx
            && !self.is_paused
        {
            *masked = true;
            signal(fd);
        }
    }

    /// Takes an unmask that KVM has signalled. Returns the eventfd to watch for the next.
    pub fn poll_unmask_fd(&mut self) -> Option<Arc<EventFd>> {
        if self.intx.unmask_fd.as_deref().is_some_and(take_signal) {
            self.intx.masked = false;
            self.update_intx();
        }
        self.intx.unmask_fd.clone()
    }

    /// The end of a pause signals what has waited.
    pub fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
        self.send_due();
        self.update_intx();
    }

    /// Moves out all that belongs to the client. A pause stays.
    pub fn vacate(&mut self) -> Self {
        mem::replace(self, Self { is_paused: self.is_paused, ..Self::default() })
    }

    /// Forgets what was raised and not yet delivered. The eventfds stay.
    pub fn reset(&mut self) {
        self.vectors.iter_mut().for_each(|vector| vector.held = false);
        self.intx.masked = false;
        self.due = 0;
    }

    /// Carries out a SET_IRQS message. Each descriptor comes from [`adopt_eventfd`].
    pub fn configure(
        &mut self,
        index: u32,
        flags: u32,
        start: u32,
        count: u32,
        fds: Vec<EventFd>,
    ) -> Result<(), RequestError> {
        let end = range(index, start, count).ok_or(RequestError::OutOfRange)?.end;
        if !fds.is_empty() && fds.len() != count as usize {
            return Err(RequestError::BadFds);
        }
        let mut fds = fds.into_iter();
        match (index, flags & VFIO_IRQ_SET_DATA_TYPE_MASK, flags & VFIO_IRQ_SET_ACTION_TYPE_MASK, count) {
            (MSIX, NONE, TRIGGER, 0) => self.vectors = Default::default(),
            (MSIX, EVENTFD, TRIGGER, _) => {
                for (number, vector) in (start..).zip(&mut self.vectors[start as usize..end as usize]) {
                    vector.fd = fds.next().map(Arc::new);
                    if vector.fd.is_some() && mem::take(&mut vector.held) {
                        self.due |= 1 << number;
                    }
                }
                self.send_due();
            }
            (INTX, NONE, TRIGGER, 0) => self.intx = Intx { asserted: self.intx.asserted, ..Intx::default() },
            (INTX, EVENTFD, TRIGGER, 1) => self.intx.fd = fds.next(),
            (INTX, EVENTFD, UNMASK, 1) => self.intx.unmask_fd = fds.next().map(Arc::new),
            (INTX, NONE, action @ (MASK | UNMASK), 1) => self.intx.masked = action == MASK,
            (ERROR, NONE, TRIGGER, 0) => self.error_fd = None,
            (ERROR, EVENTFD, TRIGGER, 1) => self.error_fd = fds.next(),
            (MSI | ERROR, NONE | EVENTFD, TRIGGER, 0) => {}
            // The client tests its own wiring, so the chip has no part in these.
            (MSIX, NONE, TRIGGER, _) => {
                self.vectors[start as usize..end as usize].iter().filter_map(|it| it.fd.as_deref()).for_each(signal);
            }
            (INTX, NONE, TRIGGER, 1) => self.intx.fd.iter().for_each(signal),
            (ERROR, NONE, TRIGGER, 1) => self.error_fd.iter().for_each(signal),
            _ => return Err(RequestError::Unsupported),
        }
        self.update_intx();
        Ok(())
    }
}

/// So many interrupts of the kind with this index, if there are that many.
pub(crate) fn range(index: u32, start: u32, count: u32) -> Option<Range<u32>> {
    let end = start.checked_add(count)?;
    (end <= KINDS.get(index as usize)?.count).then_some(start..end)
}

/// Makes sure that the descriptor is an eventfd that does not block.
pub(crate) fn adopt_eventfd(file: File) -> Result<EventFd, RequestError> {
    if fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()))?.as_os_str() != "anon_inode:[eventfd]" {
        return Err(RequestError::BadFds);
    }
    fcntl(&file, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).map_err(io::Error::from)?;
    Ok(raw_fd::into_eventfd(file))
}

fn signal(eventfd: &EventFd) {
    // With a full counter, the client has a signal waiting anyway.
    if is_ready(eventfd, PollFlags::POLLOUT) {
        let _ = eventfd.write(1);
    }
}

fn take_signal(eventfd: &EventFd) -> bool {
    is_ready(eventfd, PollFlags::POLLIN) && eventfd.read().is_ok()
}

/// The client shares the descriptor's flags, and can make it block again. We would then wait with the adapter's lock.
fn is_ready(eventfd: &EventFd, event: PollFlags) -> bool {
    let mut fds = [PollFd::new(raw_fd::borrow(eventfd), event)];
    poll(&mut fds, PollTimeout::ZERO) == Ok(1) && fds[0].revents() == Some(event)
}
