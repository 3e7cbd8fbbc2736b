//! The steps from booted guests to ones that have their ports up and know one another by name.

use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use super::relay::{Relay, SavedRelay};
use super::warm::Stage;
use super::{Lab, Plan, address};
use crate::error::{Error, Result};
use crate::guest::streaming::{Launch, Mode};
use crate::guest::{COMMAND_TIMEOUT, IPOIB, Node};
use crate::host::excerpt::tail;
use crate::host::process::in_parallel;
use crate::judge::{Failure, Judge, Verdict};
use crate::server::Server;

const OWN_ROOT: &str = "/run/qibemu/root";
const LINK_TIMEOUT: Duration = Duration::from_secs(60);

/// Takes the root, the hosts file, the shell functions and their default port. Commands run in /mnt if no folder is
/// shared. MPI launchers look for `rsh`, which gives its words to a shell.
const NAME_NODES: &str = r#"
    echo "$2" >"$1/etc/hosts"
    [[ -d $1/mnt ]] || mkdir "$1/mnt"
    echo "$3" >"$1/usr/local/bin/qibemu.sh"
    echo "$4" >"$1/etc/qibemu-port"
    install /dev/stdin "$1/usr/local/bin/qibemu" <<<$'#!/bin/sh\nexec on host "$@" </dev/null'
    install /dev/stdin "$1/usr/local/bin/rsh" <<<$'#!/bin/sh\nnode=$1; shift; exec on "$node" ${1+sh -c "$*"}'"#;
/// QEMU's user network has fixed addresses.
const JOIN_NETWORK: &str = r#"
    modprobe virtio_net && echo nameserver 10.0.2.3 >"$1/etc/resolv.conf" &&
    ip -batch - <<<$'link set eth0 up\naddress add 10.0.2.15/24 dev eth0\nroute add default via 10.0.2.2'"#;
const START_UDEV: &str = "
    /usr/lib/systemd/systemd-udevd --daemon </dev/null &>/dev/null &&
    udevadm trigger --action=add --subsystem-match=block --settle";
/// Takes pairs of a file and the text to wait for. A timed read sleeps without starting a process.
const AWAIT: &str = r#"
    exec 3<> <(:)
    while (($#)); do
        read -r text <"$1" && [[ $text = $2 ]] && shift 2 || read -rt 0.05 -u 3
    done 2>/dev/null"#;
const AWAIT_SYSTEMD: &str = r#"
    case $(readlink -f /sbin/init) in *systemd) ;; *) exit ;; esac
    until case $(systemctl is-system-running --wait) in running | degraded) ;; *) false ;; esac do sleep 0.5; done"#;

impl Lab {
    /// A lab that is ready for a user's command, by a warm start if one can serve. One that fails has been
    /// [finished](Self::finish).
    pub fn ready(plan: Plan, servers: Vec<Server>, judge: &Judge, log_dir: &Path) -> Result<Self, Failure> {
        let started = Self::restore_or_boot(plan, servers, judge, log_dir, "for a user's command");
        let mut lab = started.map_err(|error| Failure::of(&error, Verdict::Untestable))?;
        lab.bring_up().inspect_err(|_| lab.finish()).inspect_err(|_| lab.timeline().save()).map(|()| lab)
    }

    /// Takes every step that the plan asks for. A failure in a guest makes the kernel bad if the step tests the driver,
    /// and untestable if not.
    pub fn bring_up(&mut self) -> Result<(), Failure> {
        let [bad, untestable] =
            [Verdict::Bad, Verdict::Untestable].map(|verdict| move |error| Failure::of(&error, verdict));
        self.poll_incidents();
        if self.stage == Stage::Booted {
            self.load_lower_layers().map_err(bad)?;
            // The links come up meanwhile.
            self.configure().map_err(untestable)?;
            self.save_driver_up(|| self.await_links(&self.hosts.usable_ports(), false)).map_err(bad)?;
        }
        if self.stage != Stage::Prepared {
            self.load_upper_layers().and_then(|()| self.address_interfaces()).map_err(bad)?;
            self.start_udev().map_err(untestable)?;
            self.await_ports().and_then(|()| self.save_prepared(|| ())).map_err(bad)?;
        }
        self.join_host().and_then(|()| self.start_init()).map_err(untestable)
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
        self.load_lower_layers().and_then(|()| self.load_upper_layers())
    }

    fn load_upper_layers(&self) -> Result<()> {
        let modules = [IPOIB].into_iter().chain(self.plan.modules.iter().map(String::as_str));
        let modules = modules.filter(|_| self.plan.load_driver);
        let timeout = self.plan.scale(COMMAND_TIMEOUT);
        in_parallel(&self.nodes, |_, node| modules.clone().try_for_each(|module| node.modprobe(module, timeout)))
            .map(drop)
    }

    pub(super) fn load_lower_layers(&self) -> Result<()> {
        if !self.plan.load_driver {
            return Ok(());
        }
        let timeout = self.plan.scale(COMMAND_TIMEOUT);
        let usable = self.plan.start_links.then(|| self.hosts.usable_ports());
        let load = |number: usize, node: &Node| {
            node.load_lower_layers(timeout)?;
            if let Some(usable) = &usable {
                let ports = Vec::from_iter(usable[number - 1].iter().map(usize::to_string));
                let argv = Vec::from_iter(["qibemu-poll"].into_iter().chain(ports.iter().map(String::as_str)));
                // If this fails, the driver still starts them in its own time.
                node.exec(&argv, &[])?.wait(timeout)?;
            }
            Ok(())
        };
        in_parallel(&self.nodes, load).map(drop)
    }

    /// Gives each IPoIB interface its [`address`] and its routes, unless that is left to the user's own root.
    pub fn address_interfaces(&self) -> Result<()> {
        if !self.plan.load_driver || self.plan.root.is_some() {
            return Ok(());
        }
        let raise = |number: usize, node: &Node| {
            let ports = self.hosts.ports(number - 1);
            let commands = |&port: &usize| {
                let (address, interface) = (address(number, port), port - 1);
                format!("address replace {address}/24 broadcast + dev ib{interface}\nlink set ib{interface} up\n")
            };
            let route = |(address, port): (String, usize)| format!("route replace {address} dev ib{}\n", port - 1);
            let routes = self.hosts.routes(number - 1).into_iter().map(route);
            let batch: String = ports.iter().map(commands).chain(routes).collect();
            let timeout = self.plan.scale(COMMAND_TIMEOUT);
            // Each interface hears every ARP request. If another answered, traffic would go to the wrong port.
            if ports.len() > 1 {
                node.check("echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore", timeout)?;
            }
            node.exec(&["ip", "-batch", "-"], batch.as_bytes())?.check(timeout)
        };
        in_parallel(&self.nodes, raise).map(drop)
    }

    /// Starts udev's daemon if the plan asks for it. It keeps the modules' disks busy, so it comes after the last stage
    /// at which a warm start may change those.
    pub fn start_udev(&self) -> Result<()> {
        let nodes = self.nodes.iter().filter(|_| self.plan.udev);
        in_parallel(nodes, |_, node| node.check(START_UDEV, self.plan.scale(COMMAND_TIMEOUT))).map(drop)
    }

    /// Gives the guests what can be saved with them: their names, additions and network, unless those go into the user's
    /// own root.
    pub fn configure(&self) -> Result<()> {
        let configure = |number, node: &Node| {
            self.plan.prepare_shares(node)?;
            if self.plan.root.is_none() { self.configure_root(number, node, "") } else { Ok(()) }
        };
        in_parallel(&self.nodes, configure).map(drop)
    }

    fn configure_root(&self, number: usize, node: &Node, root: &str) -> Result<()> {
        let (hosts, port) = (self.hosts.hosts_file(number - 1), self.hosts.first_cabled_port(number - 1).to_string());
        let functions = include_str!("../../guest/qibemu.sh");
        let run = |script: &str| {
            node.exec(&["bash", "-c", script, "setup", root, &hosts, functions, &port], &[])?.check(COMMAND_TIMEOUT)
        };
        if let Some(path) = &self.plan.root {
            run(include_str!("../../guest/own-root.sh")).map_err(|error| explain_mount(error, path.clone()))?;
        }
        run(NAME_NODES)?;
        self.plan.additions.iter().try_for_each(|archive| node.unpack(archive))?;
        if self.plan.network { run(JOIN_NETWORK).map(drop) } else { Ok(()) }
    }

    /// Gives the guests what may differ from run to run: the user's root and the shared folders. It also makes `on` work.
    fn join_host(&mut self) -> Result<()> {
        let attach = |number, node: &Node| match self.plan.root {
            Some(_) => {
                self.configure_root(number, node, OWN_ROOT).and_then(|()| self.plan.attach_shares(node, OWN_ROOT))
            }
            None => self.plan.attach_shares(node, ""),
        };
        self.sharing = in_parallel(&self.nodes, attach)?.into_iter().max().unwrap_or_default();
        self.start_relay(None);
        Ok(())
    }

    pub(super) fn start_relay(&mut self, saved: Option<&SavedRelay>) {
        let nodes = self.nodes.iter().map(|node| (node.name().into(), Arc::clone(&node.channel))).collect();
        let (qibemu, control) = (self.plan.servers[0].qibemu.clone(), self.servers[0].control.clone());
        let (names, results) = (self.hosts.names.clone(), self.plan.results.clone());
        self.relay = Some(Relay { nodes, names, variables: self.variables(), qibemu, control, results }.start(saved));
    }

    /// Waits until each port that can become Active is so, and its interface has joined the broadcast group.
    pub fn await_ports(&self) -> Result<()> {
        self.await_links(&self.hosts.usable_ports(), self.plan.root.is_none())
    }

    pub(super) fn await_links(&self, ports: &[Vec<usize>], with_ipoib: bool) -> Result<()> {
        if !(self.plan.load_driver && self.plan.await_ports) {
            return Ok(());
        }
        let timeout = self.plan.scale(LINK_TIMEOUT);
        let wait = |number: usize, node: &Node| {
            let ports = &ports[number - 1];
            let states = ports.iter().map(|port| format!("/sys/class/infiniband/qib0/ports/{port}/state"));
            let carriers = ports.iter().filter(|_| with_ipoib);
            let carriers = carriers.map(|port| format!("/sys/class/net/ib{}/carrier", port - 1));
            let stages: [(_, Vec<_>, _); 2] = [
                ("a port was not Active", states.collect(), "*ACTIVE"),
                ("IPoIB did not come up", carriers.collect(), "1"),
            ];
            for (what, files, text) in stages.into_iter().filter(|(_, files, _)| !files.is_empty()) {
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
