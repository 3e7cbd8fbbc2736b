//! The steps from booted guests to ones that have their ports up and know one another by name.

use std::ffi::OsString;
use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use super::Lab;
use super::relay::Relay;
use crate::error::{Error, Result};
use crate::guest::streaming::{Launch, Mode};
use crate::guest::{COMMAND_TIMEOUT, Node};
use crate::host::excerpt::tail;
use crate::host::process::in_parallel;
use crate::judge::{Failure, Verdict};
use crate::server::Server;

const OWN_ROOT: &str = "/run/qibemu/root";
const LINK_TIMEOUT: Duration = Duration::from_secs(60);

/// Takes the root, the hosts file and the working folder. MPI launchers look for `rsh`, which gives its words to a shell.
const NAME_NODES: &str = r#"
    echo "$2" >"$1/etc/hosts"
    [[ -d $1$3 ]] || mkdir -p "$1$3"
    install /dev/stdin "$1/usr/local/bin/qibemu" <<<$'#!/bin/sh\nexec on host "$@" </dev/null'
    install /dev/stdin "$1/usr/local/bin/rsh" <<<$'#!/bin/sh\nnode=$1; shift; exec on "$node" ${1+sh -c "$*"}'"#;
/// QEMU's user network has fixed addresses.
const JOIN_NETWORK: &str = r#"
    modprobe virtio_net && echo nameserver 10.0.2.3 >"$1/etc/resolv.conf" &&
    ip -batch - <<<$'link set eth0 up\naddress add 10.0.2.15/24 dev eth0\nroute add default via 10.0.2.2'"#;
/// Takes pairs of a file and the text to wait for. A timed read sleeps without starting a process.
const AWAIT: &str = r#"
    exec 3<> <(:)
    while (($#)); do
        read -r text <"$1" && [[ $text = $2 ]] && shift 2 || read -rt 0.05 -u 3
    done 2>/dev/null"#;
const AWAIT_SYSTEMD: &str = r#"
    case $(readlink -f /sbin/init) in *systemd) ;; *) exit ;; esac
    until case $(systemctl is-system-running --wait) in running | degraded) ;; *) false ;; esac do sleep 0.5; done"#;

/// The IPoIB address of a node's port. Both count from 1.
pub fn address(node: usize, port: usize) -> String {
    format!("10.73.{}.{node}", 21 + port)
}

impl Lab {
    /// Takes every step that the plan asks for. A failure in a guest makes the kernel bad if the step tests the driver,
    /// and untestable if not.
    pub fn bring_up(&mut self) -> Result<(), Failure> {
        let failure = |in_guest| move |error| Failure::of(&error, in_guest);
        self.poll_incidents();
        self.load_driver().and_then(|()| self.address_interfaces()).map_err(failure(Verdict::Bad))?;
        // The links come up meanwhile.
        self.configure().map_err(failure(Verdict::Untestable))?;
        self.await_ports().map_err(failure(Verdict::Bad))?;
        self.start_init().map_err(failure(Verdict::Untestable))
    }

    /// A server keeps the text of only its latest incidents, and Ctrl-C ends it before the final check.
    fn poll_incidents(&self) {
        let (servers, judge) = (Arc::downgrade(&self.servers), self.judge.clone());
        let report = move |server: &Server| _ = server.report_incidents(&judge, Duration::from_secs(1));
        thread::spawn(move || {
            while servers.upgrade().map(|servers| servers.iter().for_each(&report)).is_some() {
                thread::sleep(Duration::from_millis(500));
            }
        });
    }

    /// Loads the driver and the plan's other modules, and starts the links.
    pub fn load_driver(&self) -> Result<()> {
        if !self.plan.load_driver {
            return Ok(());
        }
        let timeout = self.plan.scale(COMMAND_TIMEOUT);
        let cabled = self.plan.start_links.then(|| self.ports(true)).transpose()?;
        let load = |number: usize, node: &Node| {
            node.load_driver_within(timeout)?;
            if let Some(cabled) = &cabled {
                let ports = Vec::from_iter(cabled[number - 1].iter().map(usize::to_string));
                let argv = Vec::from_iter(["qibemu-poll"].into_iter().chain(ports.iter().map(String::as_str)));
                // If this fails, the driver still starts them in its own time.
                node.exec(&argv, &[])?.wait(timeout)?;
            }
            let modprobe = |module: &String| node.exec(&["modprobe", "--", module], &[])?.check(timeout).map(drop);
            self.plan.modules.iter().try_for_each(modprobe)
        };
        in_parallel(&self.nodes, load).map(drop)
    }

    /// Gives each IPoIB interface its [`address`], unless that is left to the user's own root.
    pub fn address_interfaces(&self) -> Result<()> {
        if !self.plan.load_driver || self.plan.root.is_some() {
            return Ok(());
        }
        let ports = self.ports(false)?;
        let raise = |number: usize, node: &Node| {
            let commands = |&port: &usize| {
                let (address, interface) = (address(number, port), port - 1);
                format!("address add {address}/24 broadcast + dev ib{interface}\nlink set ib{interface} up\n")
            };
            let batch: String = ports[number - 1].iter().map(commands).collect();
            node.exec(&["ip", "-batch", "-"], batch.as_bytes())?.check(self.plan.scale(COMMAND_TIMEOUT))
        };
        in_parallel(&self.nodes, raise).map(drop)
    }

    /// Gives the guests their root, names, additions, network and shared folders, and makes `on` work.
    pub fn configure(&mut self) -> Result<()> {
        let names = (1..=self.nodes.len()).map(|number| format!("\n{} node{number}", address(number, 1)));
        let hosts = format!("127.0.0.1 localhost\n::1 localhost{}", names.collect::<String>());
        let root = if self.plan.root.is_some() { OWN_ROOT } else { "" };
        let configure = |_, node: &Node| {
            let run = |script: &str| {
                node.exec(&["bash", "-c", script, "setup", root, &hosts, self.plan.working_folder()], &[])?
                    .check(COMMAND_TIMEOUT)
            };
            if let Some(path) = &self.plan.root {
                run(include_str!("../../guest/own-root.sh")).map_err(|error| explain_mount(error, path.clone()))?;
            }
            run(NAME_NODES)?;
            self.plan.additions.iter().try_for_each(|archive| node.unpack(archive))?;
            if self.plan.network {
                run(JOIN_NETWORK)?;
            }
            self.plan.attach_shares(node, root)
        };
        self.sharing = in_parallel(&self.nodes, configure)?.into_iter().max().unwrap_or_default();
        let nodes = self.nodes.iter().map(|node| (node.name().into(), Arc::clone(&node.channel))).collect();
        let (qibemu, control) = (self.plan.servers[0].qibemu.clone(), self.servers[0].control.clone());
        self.relay = Some(Relay { nodes, variables: self.variables(), qibemu, control }.start(None));
        Ok(())
    }

    /// Waits until each port that has a cable is Active, and its interface has joined the broadcast group.
    pub fn await_ports(&self) -> Result<()> {
        if !(self.plan.load_driver && self.plan.await_ports) {
            return Ok(());
        }
        let timeout = self.plan.scale(LINK_TIMEOUT);
        let cabled = self.ports(true)?;
        let wait = |number: usize, node: &Node| {
            let ports = &cabled[number - 1];
            let states = ports.iter().map(|port| format!("/sys/class/infiniband/qib0/ports/{port}/state"));
            let carriers = ports.iter().filter(|_| self.plan.root.is_none());
            let carriers = carriers.map(|port| format!("/sys/class/net/ib{}/carrier", port - 1));
            let stages: [(_, Vec<_>, _); 2] = [
                ("a port was not Active", states.collect(), "*ACTIVE"),
                ("IPoIB did not come up", carriers.collect(), "1"),
            ];
            for (what, files, text) in stages {
                let argv = ["bash", "-c", AWAIT, "wait"].into_iter().chain(files.iter().flat_map(|file| [file, text]));
                if let Err(error) = node.exec(&argv.collect::<Vec<_>>(), &[])?.wait(timeout) {
                    let Error::Timeout { node, .. } = error else { return Err(error) };
                    return Err(Error::NotUp { node, what, timeout, status: tail(&self.servers[0].ctl(&["status"])?) });
                }
            }
            Ok(())
        };
        in_parallel(&self.nodes, wait).map(drop)
    }

    /// Starts the init of the user's own root, if there is one, and waits for systemd to finish booting.
    fn start_init(&self) -> Result<()> {
        let Some(path) = &self.plan.root else { return Ok(()) };
        let start = |_, node: &Node| {
            node.channel.hand_over(OWN_ROOT).map_err(|_| node.exit_error())?;
            let wait = node.open(&self.launch(&["sh", "-c", AWAIT_SYSTEMD].map(OsString::from)), Mode::Pipes)?;
            let timeout = self.plan.scale(2 * COMMAND_TIMEOUT);
            let waited = wait.reader(timeout).read_to_end(&mut Vec::new());
            node.check_alive()?;
            waited.map_err(|_| Error::UnfitRoot {
                path: path.clone(),
                problem: format!("did not finish booting within {timeout:?}"),
            })
        };
        in_parallel(&self.nodes, start).map(drop)
    }

    /// For each guest's first adapter: the numbers of its ports, or of those that have a cable.
    fn ports(&self, only_cabled: bool) -> Result<Vec<Vec<usize>>> {
        let statuses = self.servers.iter().map(Server::status).collect::<Result<Vec<_>>>()?;
        let of_guest = |guest: usize| {
            let adapter = self.plan.adapters_of(guest).next();
            let status = adapter.and_then(|(server, adapter)| statuses[server].nodes.get(adapter));
            let ports = (1..).zip(status.into_iter().flat_map(|status| &status.ports));
            ports.filter(|(_, port)| !only_cabled || port.peer.is_some()).map(|(number, _)| number).collect()
        };
        Ok((0..self.nodes.len()).map(of_guest).collect())
    }

    fn variables(&self) -> Vec<OsString> {
        // The guest has descriptions of few terminals, and nearly all of today's follow this one.
        ["TERM=xterm-256color".into()].into_iter().chain(self.plan.variables.iter().cloned()).collect()
    }

    /// A command in the user's folder, with the user's variables.
    pub(super) fn launch(&self, words: &[OsString]) -> Launch {
        Launch { folder: self.plan.working_folder().into(), variables: self.variables(), words: words.into() }
    }
}

/// Says whether the kernel or the root at `path` is why `own-root.sh` has failed.
fn explain_mount(error: Error, path: PathBuf) -> Error {
    let Error::CommandFailed { code, output, .. } = error else { return error };
    match code {
        125 => Error::UnfitKernel { path, problem: format!("needs a kernel with {}", output.trim()) },
        _ => Error::UnfitRoot { path, problem: format!("cannot be mounted:\n{output}") },
    }
}
