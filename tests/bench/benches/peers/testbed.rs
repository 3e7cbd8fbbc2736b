//! Two guests that hold every contender at once: an adapter of each server, and a virtio-net card on each of two wires.

use std::ffi::OsString;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{fmt, fs};

use anyhow::{Context, ensure};
use qibemu_lab::{
    Addition, Cache, DebianKernel, Driver, Guest, Judge, KernelChoice, Lab, Node, Plan, Recipe, Scratch, ServerPlan,
    in_parallel,
};
use serde::Serialize;

pub const TIMEOUT: Duration = Duration::from_secs(180);

/// The host's side of the tap devices, in a network namespace that needs no root and ends with its standard input.
const BRIDGE: &str = "
    PATH=$PATH:/usr/sbin
    ip link add name bridge0 up type bridge
    for tap in tap1 tap2; do ip tuntap add $tap mode tap; ip link set $tap up mtu 9000 master bridge0; done
    echo ready; exec cat";

/// Takes the node's number, and how many adapters it has.
const SET_UP: &str = r#"
    modprobe brd rd_nr=1 rd_size=65536
    modprobe -a virtio_net rdma_rxe iw_cm libcrc32c
    insmod /tmp/siw.ko
    for ((unit = 0; unit < $2; unit++)); do
        [ -e /sys/class/infiniband/qib$unit/device/net/ib$unit ]
        echo connected >/sys/class/net/ib$unit/mode
        ip address add 10.$((75 + unit)).0.$1/24 dev ib$unit
        ip link set ib$unit up mtu 65520
    done
    for wire in 0 1; do
        ip address add 10.75.$((wire + 1)).$1/24 dev eth$wire
        ip link set eth$wire up mtu 9000
    done"#;

/// Takes a type of link and a wire, or nothing.
const SELECT: &str = r#"
    for link in /sys/class/infiniband/{rxe,siw}?; do
        [[ ! -e $link || $link = */$1$2 ]] || rdma link delete "${link##*/}"
    done
    [[ -z $1 || -e /sys/class/infiniband/$1$2 ]] || rdma link add "$1$2" type "$1" netdev "eth$2""#;

/// What joins the virtio-net cards.
#[derive(Clone, Copy, PartialEq, Serialize, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Wire {
    /// A datagram socket from one QEMU to the other: the shortest way.
    Socket,
    /// Tap devices on a bridge, with which virtio-net offloads checksums and segmentation.
    Tap,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Contender {
    /// A server's index in the lab, which is also the driver's unit number for its adapters.
    Qibemu(usize),
    SoftRoce(Wire),
    SoftIwarp(Wire),
    VirtioNet(Wire),
}

impl Contender {
    /// The server under test.
    pub const QIBEMU: Self = Self::Qibemu(0);
    /// The server of `--beside`.
    pub const BESIDE: Self = Self::Qibemu(1);
    /// Those of every run.
    pub const USUAL: [Self; 7] = [
        Self::QIBEMU,
        Self::SoftRoce(Wire::Socket),
        Self::SoftRoce(Wire::Tap),
        Self::SoftIwarp(Wire::Socket),
        Self::SoftIwarp(Wire::Tap),
        Self::VirtioNet(Wire::Socket),
        Self::VirtioNet(Wire::Tap),
    ];

    /// The index of its server, if it is one.
    pub fn unit(self) -> Option<usize> {
        if let Self::Qibemu(unit) = self { Some(unit) } else { None }
    }

    /// Where node2 is reached through it.
    pub fn address(self) -> String {
        match self {
            Self::Qibemu(unit) => format!("10.{}.0.2", 75 + unit),
            Self::SoftRoce(wire) | Self::SoftIwarp(wire) | Self::VirtioNet(wire) => {
                format!("10.75.{}.2", wire as u8 + 1)
            }
        }
    }

    /// What perftest must be told. Each gets the largest MTU that it has.
    pub fn perftest_options(self) -> Option<String> {
        match self {
            Self::Qibemu(unit) => Some(format!("--ib-dev qib{unit} --mtu 4096")),
            Self::SoftRoce(wire) => Some(format!("--ib-dev rxe{} --gid-index 1 --mtu 4096", wire as u8)),
            Self::SoftIwarp(wire) => Some(format!("--ib-dev siw{} --rdma_cm", wire as u8)),
            Self::VirtioNet(_) => None,
        }
    }
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Qibemu(0) => f.pad("qibemu"),
            Self::Qibemu(_) => f.pad("qibemu, beside"),
            Self::SoftRoce(wire) => f.pad(&format!("Soft-RoCE, {wire}")),
            Self::SoftIwarp(wire) => f.pad(&format!("Soft-iWARP, {wire}")),
            Self::VirtioNet(wire) => f.pad(&format!("virtio-net, {wire}")),
        }
    }
}

pub struct Testbed {
    pub lab: Lab,
    pub contenders: Vec<Contender>,
    _bridge: Child,
    _folder: Scratch,
}

impl Testbed {
    /// `beside` is a second binary, whose adapters form a subnet of their own.
    pub fn boot(
        qibemu: &Path,
        beside: Option<ServerPlan>,
        driver: Driver,
        kernel_args: &str,
        judge: &Judge,
        logs: &Path,
    ) -> anyhow::Result<Self> {
        let (cache, folder) = (Cache::from_env()?, Scratch::new()?);
        let recipe = Recipe {
            driver,
            packages: ["iperf3", "fio"].map(Into::into).into(),
            ..Recipe::of(KernelChoice::Debian(DebianKernel::V6_12))
        };
        let (assembly, siw) = (cache.assemble(&recipe)?, fs::read(cache.soft_iwarp()?)?);
        let (psm, bridge) = (cache.addition(Addition::Psm)?, start_bridge()?);

        let (mut servers, mut contenders) = (vec![ServerPlan::new(qibemu, &[])], Vec::from(Contender::USUAL));
        if let Some(mut beside) = beside {
            // One kernel cannot hold two adapters with the same GUID.
            beside.args.extend(["--guid-base", "0x0011750001000000"].map(Into::into));
            servers.push(beside);
            contenders.insert(1, Contender::BESIDE);
        }
        let units = servers.len();
        let guest = |number| Guest {
            kernel_args: kernel_args.into(),
            adapters: (0..units).collect(),
            launcher: launcher(&assembly.parts.qemu, number, &bridge, folder.path()),
            ..Guest::new(assembly.parts.clone())
        };
        let lab = Lab::start(Plan::new(servers, vec![guest(1), guest(2)]), judge, logs)?;
        lab.load_driver()?;
        in_parallel(lab.nodes(), |number, node| {
            node.unpack(&psm)?;
            node.put("/tmp/siw.ko", &siw, 0o644)?;
            node.exec(&["bash", "-ec", SET_UP, "set-up", &number.to_string(), &units.to_string()], &[])?.check(TIMEOUT)
        })?;
        for contender in &contenders {
            lab.nodes()[0].wait_until(&format!("ping -c 1 -W 1 {}", contender.address()), TIMEOUT)?;
        }
        Ok(Self { lab, contenders, _bridge: bridge, _folder: folder })
    }

    /// Leaves this contender alone on its wire. The RDMA connection manager takes the first device that has an address.
    pub fn select(&self, contender: Contender) -> anyhow::Result<()> {
        let (kind, wire) = match contender {
            Contender::SoftRoce(wire) => ("rxe", wire),
            Contender::SoftIwarp(wire) => ("siw", wire),
            Contender::Qibemu(_) | Contender::VirtioNet(_) => ("", Wire::Socket),
        };
        let argv = ["bash", "-ec", SELECT, "select", kind, &(wire as u8).to_string()];
        in_parallel(self.lab.nodes(), |_, node| node.exec(&argv, &[])?.check(TIMEOUT))?;
        Ok(())
    }

    /// Runs `action` while node1 has node2's RAM disk as `/dev/nvme0n1`.
    pub fn with_nvme<T>(&self, contender: Contender, action: impl FnOnce() -> anyhow::Result<T>) -> anyhow::Result<T> {
        let step = |index: usize, name| {
            let argv = ["bash", "-c", include_str!("nvme.sh"), "nvme", name, &contender.address()];
            self.lab.nodes()[index].exec(&argv, &[])?.check(TIMEOUT)
        };
        step(1, "serve").and_then(|_| step(0, "connect"))?;
        let result = action()?;
        step(0, "disconnect").and_then(|_| step(1, "stop"))?;
        Ok(result)
    }

    /// The guest that runs each tool's client.
    pub fn node1(&self) -> &Node {
        &self.lab.nodes()[0]
    }

    /// The CPU time so far of the server with this index, and of it and both QEMUs together.
    pub fn cpu_time(&self, unit: usize) -> anyhow::Result<(Duration, Duration)> {
        let server = cpu_time(self.lab.servers()[unit].process_id())?;
        let guests = self.lab.nodes().iter().map(|node| cpu_time(node.process_id()));
        Ok((server, server + guests.sum::<anyhow::Result<Duration>>()?))
    }

    /// The bytes of the server's memory that are its own: neither a guest's nor its program's file.
    pub fn server_memory(&self) -> anyhow::Result<u32> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.lab.servers()[0].process_id()))?;
        let kib = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.split_whitespace().next());
        Ok(kib.context("/proc gives no RssAnon")?.parse::<u32>()? << 10)
    }
}

/// QEMU in the bridge's network namespace, with the virtio-net cards of the guest with this number.
fn launcher(qemu: &Path, number: usize, bridge: &Child, sockets: &Path) -> Vec<OsString> {
    let [local, remote] = [number, 3 - number]
        .map(|end| serde_json::json!({ "type": "unix", "path": sockets.join(format!("wire{end}")) }));
    let socket = serde_json::json!({ "type": "dgram", "id": "socket", "local": local, "remote": remote });
    let tap = format!("tap,id=tap,ifname=tap{number},script=no,downscript=no");
    let mut words = Vec::from(["nsenter", "--preserve-credentials", "--user", "--net", "--target"].map(OsString::from));
    words.extend([bridge.id().to_string().into(), qemu.into()]);
    for (wire, netdev) in [(Wire::Socket, socket.to_string()), (Wire::Tap, tap)] {
        let mac = format!("52:54:00:00:0{}:0{number}", wire as u8);
        let card = format!("virtio-net-pci,netdev={wire},mac={mac},rx_queue_size=1024,romfile=");
        words.extend(["-netdev", &netdev, "-device", &card].map(OsString::from));
    }
    words
}

fn start_bridge() -> anyhow::Result<Child> {
    let mut unshare = Command::new("unshare");
    unshare.args(["--map-root-user", "--net", "sh", "-ec", BRIDGE]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let (mut bridge, mut line) = (unshare.spawn().context("cannot run unshare")?, String::new());
    BufReader::new(bridge.stdout.take().expect("it is piped")).read_line(&mut line)?;
    ensure!(line == "ready\n", "cannot make a bridge: that needs user namespaces, iproute2 and /dev/net/tun");
    Ok(bridge)
}

fn cpu_time(process: u32) -> anyhow::Result<Duration> {
    Ok(nix::time::clock_getcpuclockid(nix::unistd::Pid::from_raw(process.cast_signed()))?.now()?.into())
}
