//! A host's connection to a target, made by a protocol's script, and checked traffic over it.

use qibemu_lab::tail;

use super::Protocol;
use crate::{Outcome, Shell, Skip, Subnet, step_timeout, wait_for};

pub(super) const HOST: usize = 1;
pub(super) const TARGET: usize = 2;

const FOLDER: &str = "/tmp/scripts";
const LIBRARIES: [(&str, &str); 2] =
    [("common.sh", include_str!("../../../storage/common.sh")), ("scsi.sh", include_str!("../../../storage/scsi.sh"))];
/// A script's exit code for a kernel that lacks one of its modules.
const UNSUPPORTED: i32 = 4;

pub(super) struct Session {
    script: String,
}

impl Session {
    pub fn open<P: Protocol>(subnet: &mut Subnet) -> Outcome<Self> {
        let session = Self::serve::<P>(subnet)?;
        session.step(subnet, HOST, "connect")?;
        Ok(session)
    }

    /// The target is ready, and the host has not connected.
    pub fn serve<P: Protocol>(subnet: &mut Subnet) -> Outcome<Self> {
        P::HARMLESS.iter().try_for_each(|pattern| subnet.allow_message(pattern))?;
        let session = Self { script: format!("{FOLDER}/{}.sh", P::NAME) };
        for node in subnet.nodes() {
            node.sh(&format!("mkdir -p {FOLDER}"))?;
            LIBRARIES
                .iter()
                .try_for_each(|(name, text)| node.put(&format!("{FOLDER}/{name}"), text.as_bytes(), 0o644))?;
            node.put(&session.script, P::SCRIPT.as_bytes(), 0o755)?;
        }
        session.step(subnet, TARGET, "serve")?;
        Ok(session)
    }

    /// Runs one of the script's functions on the guest with this number.
    pub fn step(&self, subnet: &Subnet, number: usize, words: &str) -> Outcome {
        let output = subnet.node(number).try_sh(&format!("exec {} {words} 2>&1", self.script))?;
        match output.code {
            0 => Ok(()),
            UNSUPPORTED => Err(Skip(format!("it lacks a module:\n{}", tail(&output.stdout))).into()),
            code => Err(format!("node{number}: `{words}` exited with {code}:\n{}", tail(&output.stdout)).into()),
        }
    }

    /// Sends a pattern to the target and back, and compares it at both ends.
    pub fn check(&self, subnet: &Subnet) -> Outcome {
        self.step(subnet, HOST, "check 1000")?;
        self.step(subnet, TARGET, "verify 1000")
    }

    /// Runs `action` while the host checks one pattern after another, with no pause. None may fail, and one must start
    /// and end afterwards.
    pub fn check_during(&self, subnet: &Subnet, action: impl FnOnce(&Rounds) -> Outcome) -> Outcome {
        let (host, script) = (subnet.node(HOST), &self.script);
        host.sh(&format!("cd {FOLDER} && rm -f enough failed && : >rounds"))?;
        let job = host.spawn(&format!(
            "cd {FOLDER}; until [[ -e enough ]]; do
                {script} check $((++seed)) >log 2>&1 || {{ : >failed; exit 1; }}; echo >>rounds
            done"
        ))?;
        let rounds = Rounds(subnet);
        // Otherwise the action might be over before the first request.
        let received = || Outcome::Ok(subnet.traffic("node1", 1)?.received_packets);
        let before = received()?;
        wait_for("the host's first requests", || {
            rounds.count().and_then(|_| Ok((received()? > before + 20).then_some(())))
        })?;
        action(&rounds)?;
        rounds.await_fresh_one()?;
        host.sh(&format!(": >{FOLDER}/enough"))?;
        job.wait(step_timeout())?;
        self.step(subnet, TARGET, &format!("verify {}", rounds.count()?))
    }

    /// Disconnects, and unloads the protocol's modules.
    pub fn close(self, subnet: &Subnet) -> Outcome {
        self.step(subnet, HOST, "disconnect")?;
        self.step(subnet, TARGET, "stop")
    }
}

/// The checks that the host is running.
pub(super) struct Rounds<'subnet>(&'subnet Subnet);

impl Rounds<'_> {
    /// How many have passed. It is an error if one has not.
    pub fn count(&self) -> Outcome<usize> {
        let script =
            format!("cd {FOLDER} && [[ ! -e failed ]] && mapfile <rounds && printf ${{#MAPFILE[@]}} || ! cat log");
        let output = self.0.node(HOST).try_sh(&script)?;
        if output.success() {
            Ok(output.stdout.parse()?)
        } else {
            Err(format!("a check failed:\n{}", tail(&output.stdout)).into())
        }
    }

    /// Waits until one that starts after this call has passed.
    pub fn await_fresh_one(&self) -> Outcome {
        let before = self.count()?;
        wait_for("the host's checks to go on", || Ok((self.count()? > before + 1).then_some(())))
    }
}
