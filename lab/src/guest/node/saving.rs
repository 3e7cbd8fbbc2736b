//! Saves a guest, and restores it in a new QEMU.
//!
//! QEMU migrates the CPUs and its own devices to a file. It leaves out the RAM, which is ours, and the adapters.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{COMMAND_TIMEOUT, Node, Surroundings};
use crate::error::{Error, IoContext, Result};
use crate::guest::channel::{Channel, SavedChannel};
use crate::guest::monitor::Monitor;
use crate::guest::pci::PciState;
use crate::guest::qtest::Qtest;
use crate::guest::sparse_file::SparseFile;
use crate::guest::spec::Guest;
use crate::host::excerpt::end_of_file;
use crate::host::process::poll;
use crate::host::saved_files::{SavedReader, SavedWriter};
use crate::judge::SavedLog;

const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// What is saved of a guest beside its files.
#[derive(Serialize, Deserialize)]
pub(crate) struct SavedNode {
    /// The stem of the names of its files.
    name: String,
    channel: SavedChannel,
    adapters: Adapters,
    log: SavedLog,
    console: String,
}

/// The PCI state of a guest's adapters, in order.
#[derive(Serialize, Deserialize)]
pub(crate) struct Adapters(Vec<PciState>);

impl Adapters {
    pub fn has_driver(&self) -> bool {
        self.0.iter().any(PciState::is_bus_master)
    }
}

/// Why a guest is restored.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Restoring {
    /// In place of a boot. Its logs start with those of the boot that was saved, and the judge gets them.
    WarmStart,
    /// To take a lab back in time. Its logs go on.
    Checkpoint,
}

impl Node {
    /// Stops the CPUs, for as long as [`Self::resume`] is not called.
    pub(crate) fn stop(&self) -> Result<()> {
        self.monitor()?.execute("stop", json!({})).map(drop)
    }

    /// Once this returns for a guest that is stopped, its servers have had all its writes.
    pub(crate) fn read_adapters(&self) -> Result<Adapters> {
        let mut qtest = Qtest::connect(&self.files.qtest())?;
        (1..=self.files.sockets.len()).map(|it| PciState::read(&mut qtest, it)).collect::<Result<_>>().map(Adapters)
    }

    /// How many bytes a save would take at most, but for a few.
    pub(crate) fn saved_size(&self) -> u64 {
        self.lent.ram.iter().chain(&self.lent.disks).map(SparseFile::used).sum()
    }

    /// Saves a guest that is stopped, and whose RAM no adapter can change.
    pub(crate) fn save(&self, channel: SavedChannel, adapters: Adapters, files: &SavedWriter) -> Result<SavedNode> {
        let (name, ram, migration) = (self.name().to_owned(), self.own_ram()?, self.files.migration());
        let mut monitor = self.monitor()?;
        migrate(&mut monitor, "migrate", &migration)?;
        files.write(&format!("{name}.ram"), |to| ram.save(to))?;
        for (index, disk) in self.lent.disks.iter().enumerate() {
            files.write(&format!("{name}.disk{index}"), |to| disk.save(to))?;
        }
        await_migration(&mut monitor)?;
        files.copy(&format!("{name}.qemu"), &migration)?;
        let (log, console) = (self.kernel_log.lock().save(), end_of_file(&self.files.log("console")));
        Ok(SavedNode { name, channel, adapters, log, console })
    }

    /// Starts a QEMU with the saved guest in it, stopped. Its adapters are as after a reset, but for their PCI state.
    pub(crate) fn restore(
        guest: Guest,
        mut surroundings: Surroundings,
        saved: &SavedNode,
        files: &SavedReader,
        purpose: Restoring,
    ) -> Result<Self> {
        let SavedNode { name, channel, adapters, log, console } = saved;
        let migration = surroundings.files.migration();
        files.copy(&format!("{name}.qemu"), &migration)?;
        if purpose == Restoring::WarmStart {
            surroundings.files.start_logs(console)?;
        }
        surroundings.devices.extend(["-S", "-incoming", "defer"].map(OsString::from));
        let node = Self::spawn_qemu(guest, surroundings, |stream, log| Channel::restored(stream, log, channel))?;
        // QEMU starts meanwhile.
        let ram = node.own_ram()?;
        files.read(&format!("{name}.ram"), |from| ram.load(from))?;
        for (index, disk) in node.lent.disks.iter().enumerate() {
            files.read(&format!("{name}.disk{index}"), |from| disk.load(from))?;
        }
        if let Err(error) = node.load(&migration, adapters) {
            // A QEMU that cannot load a migration says why, and ends.
            return Err(if node.qemu.wait(Duration::from_secs(1)).is_some() { node.exit_error() } else { error });
        }
        match purpose {
            Restoring::WarmStart => node.kernel_log.lock().replay(log)?,
            Restoring::Checkpoint => node.kernel_log.lock().rewind(log),
        }
        Ok(node)
    }

    fn load(&self, migration: &Path, adapters: &Adapters) -> Result<()> {
        let connect = || Some(self.monitor()).filter(|monitor| monitor.is_ok() || self.channel.is_closed());
        let mut monitor = poll(COMMAND_TIMEOUT, POLL_INTERVAL, connect).unwrap_or_else(|| self.monitor())?;
        migrate(&mut monitor, "migrate-incoming", migration)?;
        await_migration(&mut monitor)?;
        let mut qtest = Qtest::connect(&self.files.qtest())?;
        (1..).zip(&adapters.0).try_for_each(|(number, state)| state.write(&mut qtest, number))
    }

    fn own_ram(&self) -> Result<&SparseFile> {
        self.lent.ram.as_ref().ok_or_else(|| {
            Error::NotSaved(format!("{} did not get its adapters on qibemu's command line", self.name()))
        })
    }

    /// Lets the CPUs and the agent go on. The guest is behind the time until it is [woken](Self::wake).
    pub(crate) fn resume(&self) -> Result<()> {
        let continued = self.monitor().and_then(|mut monitor| monitor.execute("cont", json!({})));
        self.channel.release().map_err(|_| self.exit_error())?;
        continued.map(drop)
    }

    /// Sets the guest's clock, and reseeds its random numbers. `changes` are the later arguments of guest/wake.c.
    pub(crate) fn wake(&self, changes: &[&str]) -> Result<()> {
        const RANDOM: &str = "/dev/urandom";
        let mut seed = [0; 64];
        File::open(RANDOM).and_then(|mut random| random.read_exact(&mut seed)).at("read", RANDOM)?;
        let now = SystemTime::UNIX_EPOCH.elapsed().map_err(io::Error::other).at("read", "the clock")?;
        let now = now.as_nanos().to_string();
        self.exec(&[&["qibemu-wake", &now], changes].concat(), &seed)?.check(COMMAND_TIMEOUT).map(drop)
    }
}

fn migrate(monitor: &mut Monitor, command: &str, file: &Path) -> Result<()> {
    let capabilities = json!([{ "capability": "x-ignore-shared", "state": true }]);
    monitor.execute("migrate-set-capabilities", json!({ "capabilities": capabilities }))?;
    let address = json!({ "transport": "file", "filename": file, "offset": 0 });
    monitor.execute(command, json!({ "channels": [{ "channel-type": "main", "addr": address }] })).map(drop)
}

fn await_migration(monitor: &mut Monitor) -> Result<()> {
    let is_running = |it: &Value| !matches!(it["status"].as_str(), Some("completed" | "failed" | "cancelled"));
    let ended = || Some(monitor.execute("query-migrate", json!({}))).filter(|it| !it.as_ref().is_ok_and(is_running));
    match poll(COMMAND_TIMEOUT, POLL_INTERVAL, ended).transpose()? {
        Some(end) if end["status"] == "completed" => Ok(()),
        end => {
            let reason = end.as_ref().and_then(|end| end["error-desc"].as_str()).unwrap_or("it did not finish");
            Err(Error::QemuRefused { command: "migrate".into(), reason: reason.into() })
        }
    }
}
