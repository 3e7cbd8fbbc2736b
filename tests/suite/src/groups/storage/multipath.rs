//! Two paths to one disk, over the two ports of a QLE7342.

use super::disturbances::{allow_complaints, await_loss_of_one, connections};
use super::session::{HOST, Session};
use super::{Nvme, Protocol, Srp};
use crate::{Group, Layout, Outcome, Subnet, Tag, Test};

pub(super) fn group() -> Group {
    let layout = Layout { serve_args: &["--board", "qle7342"], prepare: Subnet::await_second_ipoib, ..super::layout() };
    let tests = vec![
        Test::new("nvme_outlasts_the_loss_of_either_port", either_port_may_fail::<Nvme>),
        Test::new("srp_outlasts_the_loss_of_either_port", either_port_may_fail::<Srp>),
    ];
    Group::Shared { name: "multipath", layout, tests }.tagged(Tag::Long)
}

/// Whichever path is in use, one of the two losses hits it.
fn either_port_may_fail<P: Protocol>(subnet: &mut Subnet) -> Outcome {
    allow_complaints::<P>(subnet)?;
    let session = Session::open::<P>(subnet)?;
    session.check_during(subnet, |rounds| {
        for port in ["node1:1", "node1:2"] {
            let connected = connections(subnet)?;
            subnet.ctl(&format!("link down {port}"))?;
            await_loss_of_one(subnet, &connected)?;
            rounds.await_fresh_one()?;
            subnet.ctl(&format!("link up {port}"))?;
            session.step(subnet, HOST, "await_paths")?;
        }
        Ok(())
    })?;
    session.close(subnet)
}
