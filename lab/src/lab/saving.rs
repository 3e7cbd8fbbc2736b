//! Saves a running lab into a folder, and restores it from one. Warm starts and checkpoints both do so.
//!
//! QEMU does not see a server's DMA, and a guest's writes are posted. So the guests stop first, then the servers'
//! clocks and interrupts, and a read from each adapter drains what is on its way. Only then is anything saved.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::Lab;
use super::relay::SavedRelay;
use super::warm::Stage;
use crate::error::{Error, IoContext, Result};
use crate::guest::channel::SavedChannel;
use crate::guest::{COMMAND_TIMEOUT, Node, Restoring, SavedNode};
use crate::host::process::in_parallel;
use crate::host::saved_files::{SavedReader, SavedWriter};
use crate::server::Server;

#[derive(Serialize, Deserialize)]
struct SavedLab {
    nodes: Vec<SavedNode>,
    relay: Option<SavedRelay>,
}

impl Lab {
    /// Saves the guests, the subnet and the calls between guests, as they are at one moment, into an empty folder.
    /// They stand still meanwhile, and then go on.
    pub fn save(&self, folder: &Path) -> Result<()> {
        self.nodes.iter().try_for_each(Node::check_alive)?;
        self.check_shares_allow_saving()?;
        self.servers.iter().try_for_each(Server::check_no_outsider)?;
        // So that no report is half read.
        self.collect_findings(self.plan.scale(COMMAND_TIMEOUT))?;
        let saved = self.stop_and_save(folder).map_err(not_saved);
        let resumed = self.resume(|_| Vec::new());
        resumed.and(saved)
    }

    fn stop_and_save(&self, folder: &Path) -> Result<()> {
        let (channels, relay) = match &self.relay {
            Some(relay) => {
                relay.save(COMMAND_TIMEOUT).map(|(channels, relay)| (channels, Some(relay))).or(Err(no_answer()))?
            }
            None => (in_parallel(&self.nodes, |_, node| seal(node))?, None),
        };
        in_parallel(&self.nodes, |_, node| node.stop())?;
        self.pause_servers()?;
        let adapters = in_parallel(&self.nodes, |_, node| node.read_adapters())?;
        let files = SavedWriter::new(folder);
        for (name, server) in self.server_files() {
            server.request(|client| client.save(&self.scratch.path().join(&name)))?;
            files.copy(&name, &self.scratch.path().join(&name))?;
        }
        let parts = self.nodes.iter().zip(channels).zip(adapters);
        let nodes = in_parallel(parts, |_, ((node, channel), adapters)| node.save(channel, adapters, &files))?;
        files.finish(SavedLab { nodes, relay })
    }

    /// Finds what would make [`Self::restore`] fail and can be known while the guests still run.
    pub fn check_can_restore(&self, folder: &Path) -> Result<()> {
        self.plan.share_ids()?;
        self.servers.iter().try_for_each(Server::check_no_outsider)?;
        let parts = self.plan.guests.iter().flat_map(|guest| [&guest.parts.kernel, &guest.parts.root_image]);
        parts.chain(&self.plan.root).try_for_each(|path| path.metadata().at("read", path).map(drop))?;
        SavedReader::open::<SavedLab>(folder)?.0.verify()
    }

    /// Takes the lab back to what [`Self::save`] wrote. The guests get new QEMUs, so they may have ended. The servers
    /// stay, with their recordings.
    pub fn restore(&mut self, folder: &Path) -> Result<()> {
        self.restore_at(None, folder)
    }

    /// A warm start has a stage, and a checkpoint none.
    pub(super) fn restore_at(&mut self, stage: Option<Stage>, folder: &Path) -> Result<()> {
        let purpose = if stage.is_some() { Restoring::WarmStart } else { Restoring::Checkpoint };
        let (files, saved): (_, SavedLab) = SavedReader::open(folder)?;
        (self.relay, self.share_ids) = (None, self.plan.share_ids()?);
        self.nodes.clear();
        if purpose == Restoring::Checkpoint {
            self.servers.iter().try_for_each(Server::await_no_client)?;
        }
        self.pause_servers()?;
        if let Err(error) = self.load(purpose, &files, &saved) {
            self.nodes.clear();
            self.resume(|_| Vec::new()).ok();
            return Err(error);
        }
        if saved.relay.is_some() {
            self.start_relay(saved.relay.as_ref());
        }
        self.resume(|node| stage.map(|stage| stage.changes(node)).unwrap_or_default())
    }

    fn load(&mut self, purpose: Restoring, files: &SavedReader, saved: &SavedLab) -> Result<()> {
        self.nodes = in_parallel(self.plan.guests.iter().zip(&saved.nodes), |number, (guest, saved)| {
            Node::restore(guest.clone(), self.surroundings(number, &self.log_dir)?, saved, files, purpose)
        })?;
        // Last, since QEMU resets an adapter as it starts.
        self.server_files().try_for_each(|(name, server)| {
            let path = self.scratch.path().join(&name);
            files.copy(&name, &path)?;
            server.request(|client| client.restore(&path))
        })
    }

    fn pause_servers(&self) -> Result<()> {
        self.servers.iter().try_for_each(|server| server.request(|client| client.pause()))
    }

    /// Lets all that has been stopped go on, and wakes each guest with its `changes`.
    fn resume<'a>(&'a self, changes: impl Fn(&'a Node) -> Vec<&'a str> + Sync) -> Result<()> {
        let servers = Vec::from_iter(self.servers.iter().map(|server| server.request(|client| client.resume())));
        let nodes = in_parallel(&self.nodes, |_, node| node.resume().and_then(|()| node.wake(&changes(node))));
        servers.into_iter().collect::<Result<()>>().and(nodes).map(drop)
    }

    fn server_files(&self) -> impl Iterator<Item = (String, &Server)> {
        (1..).zip(self.servers.iter()).map(|(number, server)| (format!("server{number}"), server))
    }
}

/// Empties the channel of a guest that takes no calls from others.
pub(super) fn seal(node: &Node) -> Result<SavedChannel> {
    node.channel.hold(COMMAND_TIMEOUT).and_then(|()| node.channel.seal(COMMAND_TIMEOUT)).or(Err(no_answer()))
}

/// The guests go on after such a failure, whatever its cause.
pub(super) fn not_saved(cause: Error) -> Error {
    if let Error::NotSaved(_) = cause { cause } else { Error::NotSaved(cause.to_string()) }
}

fn no_answer() -> Error {
    Error::NotSaved("a guest's agent does not answer".into())
}
