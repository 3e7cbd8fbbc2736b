//! The thread that trains cables and runs the agents and subnet managers, so that no socket thread waits for them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::{io, iter, mem};

use parking_lot::{Condvar, Mutex, MutexGuard};
use qibemu_fabric::{ControlWork, Output, Subnet};
use qibemu_mad::Time;
use qibemu_topology::PortId;

use crate::alarm::Alarm;
use crate::inbound::Credit;
use crate::logging::NodeLog;
use crate::network::Network;
use crate::remote::RemoteCable;

/// The most errands that may wait from one port. A guest that floods loses its own MADs, and nobody else's.
const QUOTA: usize = 1024;
/// How many of each port's errands are taken in one turn.
const SHARE: usize = 32;

pub(crate) struct SubnetThread {
    /// Taken before any adapter's state, never after.
    state: Mutex<State>,
    /// Notified after each turn.
    progress: Condvar,
    inbox: Mutex<Inbox>,
    alarm: Arc<Alarm>,
    /// An agent's answer cannot wait, so nothing reads this.
    credit: Arc<Credit>,
}

struct State {
    subnet: Subnet,
    log: NodeLog,
}

/// What other threads have left for the subnet.
#[derive(Default)]
struct Inbox {
    changed_ends: BTreeSet<PortId>,
    errands: BTreeMap<PortId, VecDeque<ControlWork>>,
}

impl SubnetThread {
    pub fn new(subnet: Subnet) -> io::Result<Self> {
        let alarm = Arc::new(Alarm::new()?);
        Ok(Self {
            state: Mutex::new(State { subnet, log: NodeLog::new("subnet".into()) }),
            progress: Condvar::new(),
            inbox: Mutex::default(),
            credit: Arc::new(Credit::new(Arc::clone(&alarm))),
            alarm,
        })
    }

    /// Queues an errand that a packet from `source` led to. Gives it back if too many of that port's wait already.
    pub fn post(&self, source: PortId, errand: ControlWork) -> Option<ControlWork> {
        let mut inbox = self.inbox.lock();
        let queue = inbox.errands.entry(source).or_default();
        if queue.len() >= QUOTA {
            return Some(errand);
        }
        queue.push_back(errand);
        drop(inbox);
        self.alarm.ring();
        None
    }

    pub fn end_changed(&self, port: PortId) {
        self.inbox.lock().changed_ends.insert(port);
        self.alarm.ring();
    }

    pub fn inspect<R>(&self, look: impl FnOnce(&Subnet) -> R) -> R {
        look(&self.state.lock().subnet)
    }

    /// Changes the subnet, and returns once the outside ports have been told what follows at once.
    pub fn change<R>(&self, network: &Network, change: impl FnOnce(&mut Subnet, Time) -> R) -> R {
        let mut state = self.state.lock();
        let result = change(&mut state.subnet, crate::clock::now());
        self.hand_out(network, &mut state);
        self.alarm.ring();
        result
    }

    /// Asks after each turn until there is an answer, or `deadline` has passed.
    pub fn wait_for<R>(&self, deadline: Time, mut ask: impl FnMut(&mut Subnet) -> Option<R>) -> Option<R> {
        let mut state = self.state.lock();
        loop {
            let answer = ask(&mut state.subnet);
            if answer.is_some() || self.progress.wait_for(&mut state, deadline - crate::clock::now()).timed_out() {
                return answer;
            }
        }
    }

    pub fn run(&self, network: &Network) {
        loop {
            // A long status may have held the state. The answers that came meanwhile must not count as late.
            let mut state = self.state.lock();
            let (ends, errands) = self.inbox.lock().take_turn();
            let is_idle = ends.is_empty() && errands.is_empty();
            let now = crate::clock::now();
            for port in ends {
                // An offer that our port no longer makes must be withdrawn before the far one can meet it.
                if let Some(cable) = network.cable(port.node) {
                    show_near_end(&state.subnet, cable);
                }
                state.subnet.set_end(now, port, network.link_end(port));
            }
            errands.into_iter().for_each(|errand| state.subnet.receive(now, errand));
            state.subnet.advance(now);
            self.hand_out(network, &mut state);
            let deadline = state.subnet.deadline();
            self.progress.notify_all();
            MutexGuard::unlock_fair(state);
            if is_idle && deadline.is_none_or(|deadline| deadline > now) {
                deadline.into_iter().for_each(|deadline| self.alarm.ring_by(deadline));
                self.alarm.wait(None);
            }
        }
    }

    /// Gives the subnet's output to the outside ports, and tells it how their ends took each change.
    fn hand_out(&self, network: &Network, State { subnet, log }: &mut State) {
        let mut told = Vec::new();
        loop {
            while let Some(output) = subnet.poll() {
                match output {
                    Output::Packet { port, packet } => network.deliver(port, &self.credit, iter::once(packet)),
                    Output::Link { port, change } => {
                        network.change_link(port, change);
                        told.push(port);
                    }
                    Output::Dropped { port, reason, packet } => network.report_drop(port, reason, &packet),
                    Output::Log { node, level, text } => {
                        network.recordings.note(node, &text);
                        log.write(level, &format_args!("{}: {text}", network.topology.node(node).name));
                    }
                }
            }
            told.extend(network.cables.iter().filter(|cable| show_near_end(subnet, cable)).map(RemoteCable::stub));
            if told.is_empty() {
                return;
            }
            told.drain(..).for_each(|port| subnet.set_end(crate::clock::now(), port, network.link_end(port)));
        }
    }
}

/// Tells a cable to another server what our port shows to it. True if that is news.
fn show_near_end(subnet: &Subnet, cable: &RemoteCable) -> bool {
    cable.set_near_end(subnet.end_through_cable(cable.port()))
}

impl Inbox {
    /// Every changed end, and an equal share of each port's errands.
    fn take_turn(&mut self) -> (BTreeSet<PortId>, Vec<ControlWork>) {
        let shares = self.errands.values_mut().flat_map(|queue| queue.drain(..queue.len().min(SHARE)));
        (mem::take(&mut self.changed_ends), shares.collect())
    }
}
