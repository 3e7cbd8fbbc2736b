//! A cable from a port of this system to a port of another. Its owner carries the bytes between the two.
//!
//! In our subnet the far port is a stub, whose end of the cable mirrors the real one. `frame` has the bytes, `link`
//! trains the two ports, and `connection` holds the packets that wait in each direction.

mod connection;
pub mod frame;
mod link;

use std::sync::Arc;

use parking_lot::Mutex;
use qibemu_mad::link::{Change, End};
use qibemu_mad::{Packet, Time};
use qibemu_topology::{PortId, Topology};

use self::connection::Connection;
pub use self::connection::Counts;
use self::frame::{Frame, ProtocolError};
use crate::back_pressure::Credit;
use crate::scheduler::TaskWaker;
use crate::uplink::Uplink;

pub struct RemoteCable {
    /// Our real port.
    pub port: PortId,
    /// What stands for the far port.
    pub stub: PortId,
    connection: Mutex<Connection>,
    /// Its credit to send into our subnet.
    credit: Arc<Credit>,
    waker: TaskWaker,
}

impl RemoteCable {
    pub(crate) fn new(stub: PortId, topology: &Topology, waker: TaskWaker) -> Self {
        let (port, credit) = (topology.port(stub).peer.expect("a stub has a cable"), Credit::new(waker.clone()));
        Self { port, stub, connection: Mutex::default(), credit: Arc::new(credit), waker }
    }

    /// Says whether the far end takes [`Frame::Hops`].
    pub fn tell_hops(&self, tell: bool) {
        self.connection.lock().tell_hops(tell);
    }

    /// Takes a frame from the far end, once the greeting is over.
    pub fn receive(&self, frame: Frame) -> Result<(), ProtocolError> {
        self.connection.lock().receive(frame)
    }

    /// Sends a few of the packets that have arrived into our subnet. True if there were any.
    pub fn forward(&self, uplink: &impl Uplink, now: Time) -> bool {
        let mut batch = Vec::new();
        self.connection.lock().take_arrivals(self.credit.lanes(), &mut batch);
        let any = !batch.is_empty();
        uplink.carry(now, self.stub, &self.credit, batch.drain(..));
        any
    }

    /// Runs its timer. If `output` is empty, fills it with the next bytes for the far end: with `heartbeat`, at least
    /// one frame.
    pub fn advance(&self, uplink: &impl Uplink, now: Time, heartbeat: bool, output: &mut Vec<u8>) {
        let mut connection = self.connection.lock();
        if let Some(deadline) = connection.advance(now) {
            self.waker.wake_by(deadline);
        }
        if output.is_empty() {
            connection.take_output(heartbeat, output);
        }
        drop(connection);
        self.report(uplink);
    }

    /// Forgets the far end, which takes the link down.
    pub fn disconnect(&self, uplink: &impl Uplink) {
        self.connection.lock().disconnect();
        self.report(uplink);
    }

    /// What the stub shows to our port.
    pub fn link_end(&self) -> End {
        self.connection.lock().end()
    }

    pub fn counts(&self) -> Counts {
        self.connection.lock().counts()
    }

    /// Passes on what the subnet does not know yet: the stub's end, and the packets that were lost.
    fn report(&self, uplink: &impl Uplink) {
        let (end_changed, discards) = self.connection.lock().take_changes();
        if end_changed {
            uplink.end_changed(self.stub);
        }
        if discards > 0 {
            uplink.discarded(self.stub, discards);
        }
    }

    pub(crate) fn change_link(&self, change: Change) {
        self.connection.lock().with_link(|link| link.change(change));
        self.waker.wake_now();
    }

    /// Takes what our real port shows to the cable, which is `Silent` while that is unplugged.
    ///
    /// It must be called after each `change_link` too. True if the end has changed, which may have changed the stub's.
    pub(crate) fn set_near_end(&self, end: End) -> bool {
        let has_changed = self.connection.lock().with_link(|link| link.set_near_end(end));
        if has_changed {
            self.waker.wake_now();
        }
        has_changed
    }

    pub(crate) fn deliver(&self, sender: &Arc<Credit>, packets: impl Iterator<Item = Packet>) {
        let mut connection = self.connection.lock();
        packets.for_each(|packet| connection.send(packet, sender));
        drop(connection);
        self.waker.wake_now();
    }
}
