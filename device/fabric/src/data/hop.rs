//! What one switch or stand-in does with a packet, under that node's read lock.

use qibemu_agents::{CounterSet, Device, FabricDrop, MANAGEMENT_PORT, Switch, require};
use qibemu_mad::smp::Smp;
use qibemu_mad::{Class, Datagram, Lid, MalformedMad, Packet, PortNumber};

use super::directed::{self, Step};
use super::port_checks;

/// Where a packet goes from this node.
pub(super) enum Next {
    /// It has left by this port.
    Cable(PortNumber),
    /// It is a MAD for this node, and came in by this port.
    Agent(PortNumber, Box<Datagram>),
}

/// The port that drops a packet, and why.
pub(super) type Discard = (PortNumber, FabricDrop);

pub(super) struct Hop<'a> {
    pub device: &'a Device,
    pub counters: &'a [CounterSet],
}

impl Hop<'_> {
    /// Takes a packet off the cable.
    pub fn admit(&self, input: PortNumber, packet: &Packet) -> Result<(), Discard> {
        self.counters(input).received(packet);
        port_checks::inbound(&self.device[input], packet).map_err(|reason| (input, reason))
    }

    /// Takes a unicast packet off the cable, and finds where it goes.
    pub fn enter(&self, input: PortNumber, packet: &mut Packet) -> Result<Next, Discard> {
        self.admit(input, packet)?;
        match &self.device.switch {
            Some(switch) if dlid(packet) != Lid::PERMISSIVE => self.forward(switch, input, packet),
            _ => self.arrive(input, packet),
        }
    }

    /// Puts a packet from the port `input` on the cable of `output`.
    pub fn leave(&self, input: PortNumber, output: PortNumber, packet: &mut Packet) -> Result<(), Discard> {
        // A lane that cannot be mapped is the input port's error (16.1.3.5).
        let blame =
            |reason| (if reason == FabricDrop::NoLane && input != MANAGEMENT_PORT { input } else { output }, reason);
        port_checks::outbound(&self.device[output], input, packet).map_err(blame)?;
        self.counters(output).sent(packet);
        Ok(())
    }

    /// Sends a MAD for this node's agent or manager. `via` is the manager's port, or the one that the request came by.
    pub fn originate(&self, via: PortNumber, mut datagram: Datagram) -> (Packet, Result<Next, Discard>) {
        let own = &self.device[self.device.end_port(via)];
        if !own.owns(datagram.slid) {
            datagram.slid = own.info.lid();
        }
        // An answer to a limited member must carry this port's own membership.
        let held = own.pkeys().iter().filter(|entry| entry.partition() == datagram.pkey.partition());
        datagram.pkey = held.max().copied().unwrap_or(datagram.pkey);

        let mut packet = datagram.to_packet();
        if self.device.switch.is_some() {
            self.counters(MANAGEMENT_PORT).sent(&packet);
        }
        let next = if datagram.mad.class() == Class::SUBNET_DIRECTED && !directed::starts_by_lid(&datagram.mad.into()) {
            self.route_directed(self.device.end_port(via), true, datagram, &mut packet)
        } else {
            self.route_by_lid(via, &mut packet)
        };
        (packet, next)
    }

    fn forward(&self, switch: &Switch, input: PortNumber, packet: &mut Packet) -> Result<Next, Discard> {
        match switch.route(dlid(packet)) {
            None => Err((input, FabricDrop::NoRoute)),
            Some(MANAGEMENT_PORT) => self.arrive(input, packet),
            // PSM reaches the other processes of its own host by way of the switch.
            Some(output) if output == input && packet.lrh().is_none_or(|lrh| lrh.slid() != lrh.dlid()) => {
                Err((input, FabricDrop::TurnsBack))
            }
            Some(output) => self.leave(input, output, packet).map(|()| Next::Cable(output)),
        }
    }

    /// Routes a packet that starts at this node by its DLID.
    fn route_by_lid(&self, via: PortNumber, packet: &mut Packet) -> Result<Next, Discard> {
        let (end_port, dlid) = (self.device.end_port(via), dlid(packet));
        match &self.device.switch {
            _ if self.device[end_port].owns(dlid) => self.arrive(end_port, packet),
            Some(switch) if dlid != Lid::PERMISSIVE || via == MANAGEMENT_PORT => {
                self.forward(switch, MANAGEMENT_PORT, packet)
            }
            _ => self.leave(MANAGEMENT_PORT, via, packet).map(|()| Next::Cable(via)),
        }
    }

    /// An end port's checks on a packet that is addressed to it (9.6.1, 13.5.3).
    pub fn arrive(&self, input: PortNumber, packet: &mut Packet) -> Result<Next, Discard> {
        let (end_port, dlid) = (self.device.end_port(input), dlid(packet));
        let (own, management) = (&self.device[end_port], packet.is_management());
        require(own.owns(dlid) || management && dlid == Lid::PERMISSIVE, (input, FabricDrop::WrongDlid))?;
        require(packet.icrc_is_valid(), (input, FabricDrop::BadIcrc))?;
        let pkey_fits = management || packet.bth().is_none_or(|bth| port_checks::may_receive(own, bth.pkey()));
        require(pkey_fits, (end_port, FabricDrop::WrongPKey))?;
        require(Datagram::is_for_management(packet), (input, FabricDrop::NoQueuePair))?;
        let datagram = Datagram::from_packet(packet).map_err(|error| match error {
            MalformedMad::QKey(_) => (end_port, error.into()),
            _ => (input, error.into()),
        })?;
        if datagram.mad.class() == Class::SUBNET_DIRECTED {
            return self.route_directed(input, false, datagram, packet);
        }
        Ok(self.pass_to_agent(input, datagram, packet))
    }

    /// Takes an SMP one step along its directed route.
    fn route_directed(
        &self,
        input: PortNumber,
        starts_here: bool,
        mut datagram: Datagram,
        packet: &mut Packet,
    ) -> Result<Next, Discard> {
        let invalid = (input, FabricDrop::BadDirectedRoute);
        let is_switch = self.device.switch.is_some();
        let mut smp = Smp::from(datagram.mad);
        // A sender moves the pointer, so only a LID-routed part brings an SMP whose directed part has not begun.
        let not_begun = smp.hop_count() > 0
            && smp.hop_pointer() == if smp.returning() { smp.hop_count().saturating_add(1) } else { 0 };
        require(starts_here || !not_begun || directed::starts_by_lid(&smp), invalid)?;
        let step = directed::step(&mut smp, input).ok_or(invalid)?;
        datagram.mad = smp.into();
        match step {
            Step::Here => Ok(self.pass_to_agent(input, datagram, packet)),
            Step::Out(output) => {
                let is_cabled_port = output != MANAGEMENT_PORT && self.device.find(output.0).is_some();
                require(if is_switch { is_cabled_port } else { starts_here && output == input }, invalid)?;
                (datagram.slid, datagram.dlid) = (Lid::PERMISSIVE, Lid::PERMISSIVE);
                *packet = datagram.to_packet();
                self.leave(MANAGEMENT_PORT, output, packet).map(|()| Next::Cable(output))
            }
            Step::ToLid(dlid) => {
                require(is_switch || starts_here, invalid)?;
                (datagram.slid, datagram.dlid) = (self.device[self.device.end_port(input)].info.lid(), dlid);
                *packet = datagram.to_packet();
                self.route_by_lid(input, packet)
            }
        }
    }

    fn pass_to_agent(&self, input: PortNumber, datagram: Datagram, packet: &Packet) -> Next {
        if self.device.switch.is_some() {
            self.counters(MANAGEMENT_PORT).received(packet);
        }
        Next::Agent(input, Box::new(datagram))
    }

    fn counters(&self, port: PortNumber) -> &CounterSet {
        &self.counters[usize::from(port.0)]
    }
}

pub(super) fn dlid(packet: &Packet) -> Lid {
    packet.lrh().map_or(Lid(0), |lrh| lrh.dlid())
}
