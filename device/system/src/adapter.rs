//! One adapter: a chip and its host under one lock, and the work that follows each access to the chip.
//!
//! No thread holds two adapters' locks at once. Packets leave in a batch that is filled under the sender's lock and
//! emptied under the receiver's.

use std::mem;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use qibemu_chip::{Chip, Fault, Host, Identity, Injection, Lanes, PortStatus};
use qibemu_faults::Armed;
use qibemu_mad::link::{Change, End};
use qibemu_mad::{Packet, PortNumber, Time};
use qibemu_regs::{Port, Reg};
use qibemu_topology::{NodeId, PortId};
use qibemu_trace::{Event, FabricDrop};
use serde::{Deserialize, Serialize};

use crate::back_pressure::{CHIP_STALL_MILLIS, Credit, ReceiveQueue, SavedQueue};
use crate::chip_faults::HostWithFaults;
use crate::host::{AdapterHost, Direction};
use crate::scheduler::TaskWaker;
use crate::uplink::Uplink;

/// The most packets that a port sends in one turn, so that the guest's next access never waits long.
const PACKETS_PER_TURN: usize = 32;
/// A batch is full at this size, so that it is still in the core's nearest cache when it is copied out.
const BATCH_BYTES: usize = 32 << 10;
/// With these, a round sends as many packets as Linux's ring can hold.
const TURNS_PER_ROUND: usize = 9;

/// A chip in a subnet. Each access does one turn of the sending that it causes, and leaves the rest to the task.
pub struct Adapter<H> {
    pub id: NodeId,
    pub name: String,
    pub identity: Identity,
    /// This mutex hands over to a waiter about every millisecond, so a busy thread starves nobody.
    state: Mutex<State<H>>,
    /// Whoever holds this sends for the adapter, which keeps packets in order. It is taken and released only under
    /// `state`, and its holder looks for more output before leaving, so nobody needs to wait for it.
    batch: Mutex<Vec<Packet>>,
    waker: TaskWaker,
}

struct State<H> {
    chip: Chip,
    bus: HostWithFaults<H>,
    ports: Vec<PortState>,
    /// The latest time that any caller has given. Threads can arrive out of order, and the chip's time never goes back.
    now: Time,
    /// An end has changed, and the cables have not been told.
    ends_changed: bool,
}

struct PortState {
    port: Port,
    end: End,
    credit: Arc<Credit>,
    queue: ReceiveQueue<CHIP_STALL_MILLIS>,
    /// Packets that were on their way here when the link fell.
    lost: u64,
    /// Since when data has waited for credit.
    stalled_since: Option<Time>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SavedAdapter {
    chip: Chip,
    ports: Vec<SavedPort>,
    now: Time,
    ends_changed: bool,
}

#[derive(Serialize, Deserialize)]
struct SavedPort {
    end: End,
    starved: bool,
    queue: SavedQueue,
    lost: u64,
    stalled_since: Option<Time>,
}

impl<H: AdapterHost> Adapter<H> {
    pub(crate) fn new(id: NodeId, name: String, identity: Identity, bus: HostWithFaults<H>, waker: TaskWaker) -> Self {
        let chip = Chip::new(identity);
        let ports = identity.board.ports().iter().map(|&port| PortState {
            port,
            end: chip.link_end(port),
            credit: Arc::new(Credit::new(waker.clone())),
            queue: ReceiveQueue::default(),
            lost: 0,
            stalled_since: None,
        });
        let state = State { ports: ports.collect(), chip, bus, now: Time::ZERO, ends_changed: true };
        waker.wake_now();
        Self { id, name, identity, state: Mutex::new(state), batch: Mutex::default(), waker }
    }

    /// The ports of its board, which may be more or fewer than the topology gives it.
    pub(crate) fn port_ids(&self) -> impl Iterator<Item = PortId> {
        self.identity.board.ports().iter().map(|port| self.id.port(port.number()))
    }

    /// The chip's port with this number, if the board has one.
    pub fn port(&self, number: PortNumber) -> Option<Port> {
        self.identity.board.ports().iter().copied().find(|port| port.number() == number.0)
    }

    /// A guest's load from BAR0.
    pub fn read_bar(&self, uplink: &impl Uplink, now: Time, offset: u64, data: &mut [u8]) {
        self.access(uplink, now, |chip, now, bus| chip.read_bar(now, bus, offset, data));
    }

    /// A guest's store to BAR0. While the host polls, a doorbell waits for the end of the round or for another access,
    /// so that packets go in batches.
    #[inline]
    pub fn write_bar(&self, uplink: &impl Uplink, now: Time, offset: u64, data: &[u8]) {
        let mut state = self.lock(now);
        let State { chip, bus, now, .. } = &mut *state;
        chip.write_bar(*now, bus, offset, data);
        if !(bus.host.is_polling() && Port::ALL.iter().any(|&port| Reg::SendDmaTail.of(port).offset() == offset)) {
            self.follow_up(uplink, state);
        }
    }

    /// A guest's store to configuration space.
    pub fn write_config(&self, uplink: &impl Uplink, now: Time, offset: u64, data: &[u8]) {
        self.access(uplink, now, |chip, now, bus| chip.write_config(now, bus, offset, data));
    }

    /// Resets the chip, and changes the host in the same step. Faults stay.
    pub fn reset<R>(&self, uplink: &impl Uplink, now: Time, change: impl FnOnce(&mut H) -> R) -> R {
        self.access(uplink, now, |chip, now, bus| {
            chip.reset(now, bus);
            change(&mut bus.host)
        })
    }

    /// Changes the host alone.
    pub fn with_host<R>(&self, change: impl FnOnce(&mut H) -> R) -> R {
        change(&mut self.state.lock().bus.host)
    }

    /// Looks at the chip, which does not notice.
    pub fn inspect<R>(&self, look: impl FnOnce(&Chip) -> R) -> R {
        look(&self.state.lock().chip)
    }

    pub fn port_status(&self, port: Port) -> PortStatus {
        self.state.lock().port_status(port)
    }

    /// A look at the host, and the state of each of the board's ports, from one moment.
    pub fn status<R>(&self, look: impl FnOnce(&H) -> R) -> (R, Vec<PortStatus>) {
        let state = self.state.lock();
        (look(&state.bus.host), self.identity.board.ports().iter().map(|&port| state.port_status(port)).collect())
    }

    /// Signals the chip's pending interrupts to the host once more.
    pub fn replay_interrupts(&self) {
        let State { chip, bus, .. } = &mut *self.state.lock();
        chip.replay_interrupts(&mut bus.host);
    }

    /// Has its task run soon.
    pub fn wake(&self) {
        self.waker.wake_now();
    }

    /// While the host polls, sends what has waited for the end of the round.
    pub fn send_round(&self, uplink: &impl Uplink, now: Time) {
        for _ in 0..TURNS_PER_ROUND {
            let state = self.lock(now);
            if !state.bus.host.is_polling() || !self.take_turn(uplink, state) {
                break;
            }
        }
    }

    /// Runs the timers that are due, and then lets the host start or stop polling.
    pub fn end_round<R>(&self, uplink: &impl Uplink, now: Time, decide: impl FnOnce(&mut H) -> R) -> R {
        self.access(uplink, now, |chip, now, bus| {
            if chip.deadline().is_some_and(|deadline| deadline <= now) {
                chip.advance(now, bus);
            }
            decide(&mut bus.host)
        })
    }

    /// Its task: runs the timers, and one turn. True if output is left.
    pub(crate) fn advance(&self, uplink: &impl Uplink, now: Time) -> bool {
        let mut state = self.lock(now);
        let State { chip, bus, now, .. } = &mut *state;
        chip.advance(*now, bus);
        self.take_turn(uplink, state)
    }

    pub(crate) fn deliver(&self, now: Time, port: Port, sender: &Arc<Credit>, packets: impl Iterator<Item = Packet>) {
        self.access_from_cable(now, |State { chip, bus, ports, now, .. }| {
            let PortState { end, queue, lost, .. } = &mut ports[port.index()];
            for packet in packets {
                bus.host.count_packet(Direction::In);
                if *end == End::Up {
                    queue.arrive(packet, sender, |packet, full| chip.receive(*now, bus, port, packet, full));
                } else {
                    *lost += 1;
                    report_link_loss(bus, port, &packet);
                }
            }
        });
    }

    pub(crate) fn change_link(&self, now: Time, port: Port, change: Change) {
        self.access_from_cable(now, |state| state.chip.link_changed(state.now, &mut state.bus, port, change));
    }

    pub(crate) fn starve(&self, port: Port, starved: bool) {
        self.state.lock().ports[port.index()].credit.starve(starved);
    }

    pub(crate) fn inject(&self, uplink: &impl Uplink, now: Time, injection: Injection) {
        self.access(uplink, now, |chip, now, bus| chip.inject(now, bus, injection));
    }

    pub(crate) fn arm(&self, fault: Fault, armed: &Arc<Armed>) {
        self.state.lock().bus.faults.push((fault, Arc::clone(armed)));
    }

    pub(crate) fn disarm(&self, uplink: &impl Uplink, now: Time, armed: &Armed) {
        self.access(uplink, now, |chip, now, bus| {
            bus.disarm(armed).into_iter().for_each(|it| chip.inject(now, bus, it))
        });
    }

    /// Those of its ports, in order.
    pub(crate) fn credits(&self) -> Vec<Arc<Credit>> {
        self.state.lock().ports.iter().map(|port| Arc::clone(&port.credit)).collect()
    }

    pub(crate) fn save(&self, credits: &[Arc<Credit>]) -> SavedAdapter {
        let State { ref chip, bus: _, ref ports, now, ends_changed } = *self.state.lock();
        let ports = ports.iter().map(|&PortState { port: _, end, ref credit, ref queue, lost, stalled_since }| {
            SavedPort { end, starved: credit.is_starved(), queue: queue.save(credits), lost, stalled_since }
        });
        SavedAdapter { chip: chip.clone(), ports: ports.collect(), now, ends_changed }
    }

    /// The host stays, and hears nothing of it. No fault is armed afterwards.
    pub(crate) fn restore(&self, saved: SavedAdapter, credits: &[Arc<Credit>]) {
        let SavedAdapter { chip, ports, now, ends_changed } = saved;
        let state = &mut *self.state.lock();
        (state.chip, state.now, state.ends_changed) = (chip, now, ends_changed);
        state.bus.faults.clear();
        for (port, SavedPort { end, starved, queue, lost, stalled_since }) in state.ports.iter_mut().zip(ports) {
            (port.end, port.lost, port.stalled_since) = (end, lost, stalled_since);
            port.credit.starve(starved);
            port.queue.restore(queue, credits);
        }
        self.waker.wake_now();
    }

    #[inline]
    fn lock(&self, now: Time) -> MutexGuard<'_, State<H>> {
        let mut state = self.state.lock();
        state.now = state.now.max(now);
        state
    }

    #[inline]
    fn access<R>(
        &self,
        uplink: &impl Uplink,
        now: Time,
        access: impl FnOnce(&mut Chip, Time, &mut HostWithFaults<H>) -> R,
    ) -> R {
        let mut state = self.lock(now);
        let State { chip, bus, now, .. } = &mut *state;
        let result = access(chip, *now, bus);
        self.follow_up(uplink, state);
        result
    }

    /// Sends nothing, since the caller may hold the subnet or another adapter's batch. That is left to the task.
    fn access_from_cable(&self, now: Time, access: impl FnOnce(&mut State<H>)) {
        let mut state = self.lock(now);
        access(&mut state);
        state.note_ends();
        let can_send = !state.bus.host.is_polling() && state.has_output() && !self.batch.is_locked();
        if state.ends_changed || can_send {
            self.waker.wake_now();
        }
        self.interrupt_and_schedule(&mut state);
    }

    /// Takes one turn, and leaves the rest to the task or to the end of the round.
    #[inline]
    fn follow_up(&self, uplink: &impl Uplink, state: MutexGuard<'_, State<H>>) {
        let is_polling = state.bus.host.is_polling();
        if self.take_turn(uplink, state) && !is_polling {
            self.waker.wake_now();
        }
    }

    /// Takes in what waits, sends a batch from each port and tells the cables of changes. True if output is left.
    fn take_turn(&self, uplink: &impl Uplink, mut state: MutexGuard<'_, State<H>>) -> bool {
        state.note_ends();
        state.drain_queues();
        state.time_stalls();
        let mut output_left = false;
        if state.has_output()
            && let Some(mut batch) = self.batch.try_lock()
        {
            for &port in self.identity.board.ports() {
                let (credit, mut pulls) = (Arc::clone(&state.ports[port.index()].credit), 0..PACKETS_PER_TURN);
                while state.fill(port, &mut pulls, &mut batch) {
                    let now = state.now;
                    let carry = || uplink.carry(now, self.id.port(port.number()), &credit, batch.drain(..));
                    if let Some(receiver) = MutexGuard::unlocked(&mut state, carry) {
                        state.bus.host.note_receiver(receiver);
                    }
                }
            }
            state.note_ends();
            state.time_stalls();
            output_left = state.has_output();
        }
        self.interrupt_and_schedule(&mut state);
        if mem::take(&mut state.ends_changed) {
            drop(state);
            self.port_ids().for_each(|port| uplink.end_changed(port));
        }
        output_left
    }

    /// A host that polls does both at the end of its round.
    #[inline]
    fn interrupt_and_schedule(&self, State { chip, bus, ports, .. }: &mut State<H>) {
        if !bus.host.is_polling() {
            bus.host.flush_interrupts();
            if let Some(deadline) = ports.iter().filter_map(|port| port.queue.deadline()).chain(chip.deadline()).min() {
                self.waker.wake_by(deadline);
            }
        }
    }
}

impl<H: AdapterHost> State<H> {
    fn port_status(&self, port: Port) -> PortStatus {
        let mut status = self.chip.port_status(port);
        status.traffic.dropped_packets += self.ports[port.index()].lost;
        status
    }

    fn note_ends(&mut self) {
        for port in &mut self.ports {
            let end = self.chip.link_end(port.port);
            if mem::replace(&mut port.end, end) != end {
                self.ends_changed = true;
                let lost = port.queue.clear();
                lost.iter().for_each(|packet| report_link_loss(&mut self.bus, port.port, packet));
                port.lost += lost.len() as u64;
            }
        }
    }

    fn drain_queues(&mut self) {
        for PortState { port, queue, .. } in &mut self.ports {
            queue.drain(self.now, |packet, full| self.chip.receive(self.now, &mut self.bus, *port, packet, full));
        }
    }

    /// Tells the chip, for its counters, of each wait for credit that has ended.
    fn time_stalls(&mut self) {
        for PortState { port, credit, stalled_since, .. } in &mut self.ports {
            if credit.lanes() == Lanes::Management && self.chip.has_output(*port, Lanes::All) {
                stalled_since.get_or_insert(self.now);
            } else if let Some(since) = stalled_since.take() {
                self.chip.waited_for_credit(self.now, &mut self.bus, *port, self.now - since);
            }
        }
    }

    fn has_output(&self) -> bool {
        self.ports.iter().any(|port| self.chip.has_output(port.port, port.credit.lanes()))
    }

    /// Fills a batch, with as many of `pulls` as it takes. False if it stays empty.
    fn fill(&mut self, port: Port, pulls: &mut Range<usize>, batch: &mut Vec<Packet>) -> bool {
        let (credit, mut bytes) = (&self.ports[port.index()].credit, 0);
        while bytes < BATCH_BYTES && self.chip.has_output(port, credit.lanes()) && pulls.next().is_some() {
            self.bus.host.count_packet(Direction::Out);
            if let Some(packet) = self.chip.transmit(self.now, &mut self.bus, port, credit.lanes()) {
                bytes += packet.bytes().len();
                batch.push(packet);
            }
        }
        !batch.is_empty()
    }
}

/// Tells of a packet that was on its way to the chip when the link fell.
fn report_link_loss(host: &mut impl Host, port: Port, packet: &Packet) {
    host.report(&Event::Dropped { port, reason: FabricDrop::LinkDown.into(), packet });
}
