//! One adapter: a chip and its guest under one lock, and the work that follows each touch of the chip.
//!
//! No thread holds the state of two adapters at once. Packets leave in a batch that is filled under the sender's lock
//! and emptied under the receiver's.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::{io, mem};

use parking_lot::{Mutex, MutexGuard};
use qibemu_chip::{Chip, Identity, Lanes, PortStatus};
use qibemu_mad::link::{Change, End};
use qibemu_mad::{Packet, PortNumber, Time};
use qibemu_regs::{Port, Reg};
use qibemu_topology::{NodeId, PortId};

use crate::alarm::Alarm;
use crate::guest::Guest;
use crate::inbound::{Credit, Inbound};
use crate::interrupts::Messages;
use crate::lending::Shelf;
use crate::network::Network;
use crate::pace::{Pace, Rest, Way};
use crate::recording::Tracer;
use crate::vfio::Line;

/// The most packets that a port sends in one turn, so that QEMU's next access never waits long.
const PACKETS_PER_TURN: usize = 32;
/// A batch is full at this size, so that it is still in the core's nearest cache when it is copied out.
const BATCH_BYTES: usize = 32 << 10;
/// With these, a round sends as many packets as Linux's ring can hold.
const TURNS_PER_ROUND: usize = 8;

pub(crate) struct Adapter {
    pub id: NodeId,
    pub name: String,
    pub socket: PathBuf,
    pub identity: Identity,
    /// Where its socket thread leaves the client's line between rounds.
    pub shelf: Shelf<Line>,
    /// This mutex hands over to a waiter about every millisecond, so a busy thread starves nobody.
    state: Mutex<State>,
    /// Whoever holds this sends for the adapter, which keeps packets in order. It is taken and released only under
    /// `state`, and its holder looks for more output before leaving, so nobody needs to wait for it.
    batch: Mutex<Vec<Packet>>,
    alarm: Arc<Alarm>,
}

struct State {
    chip: Chip,
    guest: Guest,
    ports: Vec<PortState>,
    /// An end has changed, and the cables have not been told.
    ends_changed: bool,
    pace: Pace,
}

struct PortState {
    port: Port,
    end: End,
    credit: Arc<Credit>,
    inbound: Inbound,
    /// Packets that were on their way here when the link fell.
    lost: u64,
    /// Since when data has waited for credit.
    stalled_since: Option<Time>,
}

impl Adapter {
    pub fn new(id: NodeId, name: String, socket: PathBuf, identity: Identity, tracer: Tracer) -> io::Result<Self> {
        let alarm = Arc::new(Alarm::new()?);
        let chip = Chip::new(identity);
        let ports = identity.board.ports().iter().map(|&port| PortState {
            port,
            end: chip.link_end(port),
            credit: Arc::new(Credit::new(Arc::clone(&alarm))),
            inbound: Inbound::default(),
            lost: 0,
            stalled_since: None,
        });
        let guest = Guest::new(name.clone(), tracer);
        let state = State { ports: ports.collect(), chip, guest, ends_changed: true, pace: Pace::default() };
        Ok(Self {
            id,
            name,
            socket,
            identity,
            shelf: Shelf::new(),
            state: Mutex::new(state),
            batch: Mutex::default(),
            alarm,
        })
    }

    pub fn port_id(&self, port: Port) -> PortId {
        PortId { node: self.id, number: PortNumber(port.number()) }
    }

    /// The chip's port with this number, if the board has one.
    pub fn port(&self, number: PortNumber) -> Option<Port> {
        self.identity.board.ports().iter().copied().find(|port| port.number() == number.0)
    }

    /// Runs a client's request, then one turn of the work that it caused. The deadline thread does the rest.
    #[inline]
    pub fn access<R>(&self, network: &Network, request: impl FnOnce(&mut Chip, Time, &mut Guest) -> R) -> R {
        let mut state = self.state.lock();
        let now = crate::clock::now();
        let State { chip, guest, .. } = &mut *state;
        let result = request(chip, now, guest);
        self.follow_up(network, state, now);
        result
    }

    /// In a stream, a doorbell waits for the end of its round or for another access, so that packets go in batches.
    #[inline]
    pub fn write_bar(&self, network: &Network, offset: u64, data: &[u8]) {
        let mut state = self.state.lock();
        let now = crate::clock::now();
        let State { chip, guest, pace, .. } = &mut *state;
        chip.write_bar(now, guest, offset, data);
        if !(pace.is_streaming() && Port::ALL.iter().any(|&port| Reg::SendDmaTail.of(port).offset() == offset)) {
            self.follow_up(network, state, now);
        }
    }

    /// The socket thread may be held up by its client, so nothing may wait for that thread.
    pub fn break_stream(&self, network: &Network) {
        let mut state = self.state.lock();
        let (now, was_streaming) = (crate::clock::now(), state.pace.is_streaming());
        state.pace.break_stream(now);
        if was_streaming {
            self.follow_up(network, state, now);
        }
    }

    /// The node that got the last packet, during a stream.
    pub fn streams_to(&self) -> Option<NodeId> {
        self.state.lock().pace.streams_to()
    }

    /// The socket is empty: sends what was left for now.
    pub fn send_round(&self, network: &Network) {
        for _ in 0..=TURNS_PER_ROUND {
            let state = self.state.lock();
            if !state.pace.is_streaming() || !self.take_turn(network, state, crate::clock::now()) {
                break;
            }
        }
    }

    /// Runs the timers, and says how to rest. The caller sends the messages: QEMU often takes this thread's core when it
    /// gets one, and the lock should not be held meanwhile.
    pub fn end_round(&self, network: &Network) -> (Rest, Messages) {
        let mut state = self.state.lock();
        let now = crate::clock::now();
        let State { chip, guest, pace, .. } = &mut *state;
        if chip.deadline().is_some_and(|deadline| deadline <= now) {
            chip.advance(now, guest);
        }
        let outcome = (pace.end_round(now), guest.interrupts.take_due());
        self.follow_up(network, state, now);
        outcome
    }

    /// Takes one turn, and leaves the rest to the deadline thread or to the end of the round.
    #[inline]
    fn follow_up(&self, network: &Network, state: MutexGuard<'_, State>, now: Time) {
        let is_streaming = state.pace.is_streaming();
        if self.take_turn(network, state, now) && !is_streaming {
            self.alarm.ring();
        }
    }

    /// Changes the guest's side alone.
    pub fn with_guest<R>(&self, change: impl FnOnce(&mut Guest) -> R) -> R {
        change(&mut self.state.lock().guest)
    }

    /// Looks at the chip, which does not notice.
    pub fn inspect<R>(&self, look: impl FnOnce(&Chip) -> R) -> R {
        look(&self.state.lock().chip)
    }

    /// Makes the deadline thread look again at what it has to wait for.
    pub fn wake(&self) {
        self.alarm.ring();
    }

    /// The deadline thread: runs timers, and the work that other threads left.
    pub fn run_deadlines(&self, network: &Network) -> ! {
        loop {
            let mut state = self.state.lock();
            let now = crate::clock::now();
            let State { chip, guest, .. } = &mut *state;
            guest.interrupts.check_unmask_fd();
            let unmask_fd = guest.interrupts.unmask_fd();
            chip.advance(now, guest);
            if !self.take_turn(network, state, now) {
                self.alarm.wait(unmask_fd.as_deref());
            }
        }
    }

    /// Takes in what waits, sends a batch from each port and tells the cables of changes. True if output is left.
    fn take_turn(&self, network: &Network, mut state: MutexGuard<'_, State>, now: Time) -> bool {
        state.note_ends();
        state.drain_inbound(now);
        state.time_stalls(now);
        let mut output_left = false;
        if state.has_output()
            && let Some(mut batch) = self.batch.try_lock()
        {
            for &port in self.identity.board.ports() {
                let (credit, mut pulls) = (Arc::clone(&state.ports[port.index()].credit), 0..PACKETS_PER_TURN);
                while state.fill(now, port, &mut pulls, &mut batch) {
                    let carry = || network.carry(self.port_id(port), &credit, batch.drain(..));
                    if let Some(receiver) = MutexGuard::unlocked(&mut state, carry) {
                        state.pace.note_receiver(receiver);
                    }
                }
            }
            state.note_ends();
            state.time_stalls(now);
            output_left = state.has_output();
        }
        if !state.pace.is_streaming() {
            state.guest.interrupts.send_due();
        }
        if let Some(deadline) = state.deadline() {
            self.alarm.ring_by(deadline);
        }
        if mem::take(&mut state.ends_changed) {
            drop(state);
            self.identity.board.ports().iter().for_each(|&port| network.end_changed(self.port_id(port)));
        }
        output_left
    }

    /// Touches the chip from another node's thread. What follows from that is left to our deadline thread.
    fn visit(&self, touch: impl FnOnce(&mut State, Time)) {
        let mut state = self.state.lock();
        let now = crate::clock::now();
        touch(&mut state, now);
        state.note_ends();
        if !state.pace.is_streaming() {
            state.guest.interrupts.send_due();
        }
        let has_work =
            state.ends_changed || (!state.pace.is_streaming() && state.has_output() && !self.batch.is_locked());
        if let Some(deadline) = if has_work { Some(now) } else { state.deadline() } {
            self.alarm.ring_by(deadline);
        }
    }

    pub fn deliver(&self, port: Port, sender: &Arc<Credit>, packets: impl Iterator<Item = Packet>) {
        self.visit(|State { chip, guest, ports, pace, .. }, now| {
            let PortState { end, inbound, lost, .. } = &mut ports[port.index()];
            for packet in packets {
                pace.count_packet(Way::In);
                if *end == End::Up {
                    inbound.arrive(now, packet, sender, |packet, full| chip.receive(now, guest, port, packet, full));
                } else {
                    *lost += 1;
                    guest.report_link_loss(port, &packet);
                }
            }
        });
    }

    pub fn link_end(&self, port: Port) -> End {
        self.state.lock().chip.link_end(port)
    }

    pub fn change_link(&self, port: Port, change: Change) {
        self.visit(|state, now| state.chip.link_changed(now, &mut state.guest, port, change));
    }

    pub fn starve(&self, port: Port, starved: bool) {
        self.state.lock().ports[port.index()].credit.starve(starved);
    }

    pub fn port_status(&self, port: Port) -> PortStatus {
        self.state.lock().port_status(port)
    }

    /// Whether a client is attached, and each of the board's ports, at one moment.
    pub fn status(&self) -> (bool, Vec<PortStatus>) {
        let state = self.state.lock();
        (state.guest.attached, self.identity.board.ports().iter().map(|&port| state.port_status(port)).collect())
    }
}

impl State {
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
                port.inbound.waiting().for_each(|packet| self.guest.report_link_loss(port.port, packet));
                port.lost += port.inbound.clear() as u64;
            }
        }
    }

    fn drain_inbound(&mut self, now: Time) {
        for PortState { port, inbound, .. } in &mut self.ports {
            inbound.drain(now, |packet, full| self.chip.receive(now, &mut self.guest, *port, packet, full));
        }
    }

    /// Tells the chip, for its counters, of each wait for credit that has ended.
    fn time_stalls(&mut self, now: Time) {
        for PortState { port, credit, stalled_since, .. } in &mut self.ports {
            if credit.lanes() == Lanes::Management && self.chip.has_output(*port, Lanes::All) {
                stalled_since.get_or_insert(now);
            } else if let Some(since) = stalled_since.take() {
                self.chip.waited_for_credit(now, &mut self.guest, *port, now - since);
            }
        }
    }

    fn has_output(&self) -> bool {
        self.ports.iter().any(|port| self.chip.has_output(port.port, port.credit.lanes()))
    }

    /// Fills a batch, with as many of `pulls` as it takes. False if it stays empty.
    fn fill(&mut self, now: Time, port: Port, pulls: &mut Range<usize>, batch: &mut Vec<Packet>) -> bool {
        let (credit, mut bytes) = (&self.ports[port.index()].credit, 0);
        while bytes < BATCH_BYTES && self.chip.has_output(port, credit.lanes()) && pulls.next().is_some() {
            self.pace.count_packet(Way::Out);
            if let Some(packet) = self.chip.transmit(now, &mut self.guest, port, credit.lanes()) {
                bytes += packet.bytes().len();
                batch.push(packet);
            }
        }
        !batch.is_empty()
    }

    /// When the deadline thread is needed next.
    fn deadline(&self) -> Option<Time> {
        if self.pace.is_streaming() {
            return None;
        }
        self.ports.iter().filter_map(|port| port.inbound.deadline()).chain(self.chip.deadline()).min()
    }
}
