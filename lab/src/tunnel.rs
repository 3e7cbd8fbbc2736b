//! A private sshd on loopback, and an `ssh -L` through it from one Unix socket to another.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::error::{IoContext, Result};
use crate::host::process::{Process, Scratch, run_tool};
use crate::provision::Cache;

const SSHD_CONFIG: &str = "\
ListenAddress 127.0.0.1
HostKey FOLDER/host_key
AuthorizedKeysFile FOLDER/user_key.pub
AuthenticationMethods publickey
SshdSessionPath FOLDER/bin/sshd-session
SshdAuthPath FOLDER/bin/sshd-auth
PidFile none
StrictModes no
MaxSessions 0
";
const SSH_CONFIG: &str = "\
BatchMode yes
ExitOnForwardFailure yes
GlobalKnownHostsFile none
HostKeyAlias tunnel
IdentitiesOnly yes
IdentityAgent none
IdentityFile user_key
StreamLocalBindUnlink yes
StrictHostKeyChecking yes
UserKnownHostsFile known_hosts
";

/// Whoever connects to [`Tunnel::entrance`] reaches the listener at [`Tunnel::exit`], while ssh runs.
pub struct Tunnel {
    ssh: Option<Process>,
    _sshd: Process,
    port: u16,
    log_dir: PathBuf,
    folder: Scratch,
    handle: File,
}

impl Tunnel {
    /// Makes keys and starts sshd, but not yet ssh. Their output goes to `sshd.log` and `ssh.log` in `log_dir`.
    pub fn start(cache: &Cache, log_dir: &Path) -> Result<Self> {
        let folder = Scratch::new()?;
        let path = |name: &str| folder.path().join(name);
        std::os::unix::fs::symlink(cache.openssh()?, path("bin")).at("create", path("bin"))?;
        for key in ["host_key", "user_key"] {
            run_tool(program(&folder, "ssh-keygen").args(["-q", "-t", "ed25519", "-N", "", "-f", key]))?;
        }
        let host_key = fs::read_to_string(path("host_key.pub")).at("read", path("host_key.pub"))?;
        let handle = File::open(folder.path()).at("open", folder.path())?;
        for (name, text) in [
            ("sshd_config", SSHD_CONFIG.replace("FOLDER", &plain_path(&handle))),
            ("ssh_config", SSH_CONFIG.into()),
            ("known_hosts", format!("tunnel {host_key}")),
        ] {
            fs::write(path(name), text).at("write", path(name))?;
        }

        // sshd cannot be asked for any free port, and another program may take the one that we found.
        let (sshd, port) = start_sshd(&folder, log_dir).or_else(|_| start_sshd(&folder, log_dir))?;
        Ok(Self { ssh: None, _sshd: sshd, port, log_dir: log_dir.into(), folder, handle })
    }

    /// The socket that ssh makes.
    pub fn entrance(&self) -> PathBuf {
        self.folder.path().join("entrance.sock")
    }

    /// The socket to which sshd connects.
    pub fn exit(&self) -> PathBuf {
        self.folder.path().join("exit.sock")
    }

    /// Starts ssh, in place of any that runs, and waits until it listens.
    pub fn start_ssh(&mut self) -> Result<()> {
        self.kill_ssh();
        let mut ssh = program(&self.folder, "ssh");
        let forward = format!("./entrance.sock:{}/exit.sock", plain_path(&self.handle));
        ssh.args(["-v", "-N", "-F", "ssh_config", "-L", &forward, "-p", &self.port.to_string(), "127.0.0.1"]);
        self.ssh =
            Some(Process::spawn_until_logged(ssh, &self.log_dir.join("ssh.log"), "Entering interactive session")?);
        Ok(())
    }

    /// Kills ssh with no warning. Its socket stays behind.
    pub fn kill_ssh(&mut self) {
        self.ssh = None;
    }

    /// Sends ssh a signal: SIGSTOP makes it hang with its connections open.
    pub fn signal_ssh(&self, signal: Signal) {
        if let Some(ssh) = self.ssh.as_ref().filter(|ssh| ssh.wait(Duration::ZERO).is_none()) {
            kill(Pid::from_raw(ssh.id().cast_signed()), signal).ok();
        }
    }
}

/// A path to an open folder that needs no quoting for OpenSSH, whatever the folder is called.
fn plain_path(folder: &File) -> String {
    format!("/proc/{}/fd/{}", std::process::id(), folder.as_raw_fd())
}

fn program(folder: &Scratch, name: &str) -> Command {
    let mut command = Command::new(folder.path().join("bin").join(name));
    command.current_dir(folder.path()).stdin(Stdio::null());
    command
}

fn start_sshd(folder: &Scratch, log_dir: &Path) -> Result<(Process, u16)> {
    let free = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|listener| listener.local_addr());
    let port = free.at("find a free port on", "127.0.0.1")?.port();
    let mut sshd = program(folder, "sshd");
    sshd.args(["-D", "-e", "-f", "sshd_config", "-p", &port.to_string()]);
    Ok((Process::spawn_until_logged(sshd, &log_dir.join("sshd.log"), "Server listening on")?, port))
}
