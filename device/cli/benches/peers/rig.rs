//! Two guests that have everything at once: an adapter, and a virtio-net card on each of two kinds of wire.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{fmt, fs};

use anyhow::{Context, ensure};
use qibemu_lab::qemu_args::{MemorySize, QemuArgs};
use qibemu_lab::{Addition, Cache, Guest, KernelChoice, KernelSeries, Node, Recipe, Scratch, Server, side_by_side};
use serde::Serialize;

pub const DEADLINE: Duration = Duration::from_secs(180);

/// The host's side of the tap devices, in a network namespace that needs no root and ends with its standard input.
const BRIDGE: &str = "
    PATH=$PATH:/usr/sbin
    ip link add name bridge0 up type bridge
    for tap in tap1 tap2; do ip tuntap add $tap mode tap; ip link set $tap up mtu 9000 master bridge0; done
    echo ready; exec cat";

/// Takes the node's number.
const SET_UP: &str = r#"
    qibemu-poll 1
    modprobe -a virtio_net rdma_rxe iw_cm libcrc32c
    insmod /tmp/siw.ko
    echo connected >/sys/class/net/ib0/mode
    ip address add 10.75.0.$1/24 dev ib0
    ip link set ib0 up mtu 65520
    for wire in 0 1; do
        ip address add 10.75.$((wire + 1)).$1/24 dev eth$wire
        ip link set eth$wire up mtu 9000
        rdma link add rxe$wire type rxe netdev eth$wire
        rdma link add siw$wire type siw netdev eth$wire
    done"#;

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
    Qibemu,
    SoftRoce(Wire),
    SoftIwarp(Wire),
    VirtioNet(Wire),
}

impl Contender {
    pub const ALL: [Self; 7] = [
        Self::Qibemu,
        Self::SoftRoce(Wire::Socket),
        Self::SoftRoce(Wire::Tap),
        Self::SoftIwarp(Wire::Socket),
        Self::SoftIwarp(Wire::Tap),
        Self::VirtioNet(Wire::Socket),
        Self::VirtioNet(Wire::Tap),
    ];

    /// Where node2 is reached through it.
    pub fn address(self) -> String {
        match self {
            Self::Qibemu => "10.75.0.2".into(),
            Self::SoftRoce(wire) | Self::SoftIwarp(wire) | Self::VirtioNet(wire) => {
                format!("10.75.{}.2", wire as u8 + 1)
            }
        }
    }

    /// What perftest must be told. Each gets the largest MTU that it has.
    pub fn perftest_options(self) -> Option<String> {
        match self {
            Self::Qibemu => Some("--ib-dev qib0 --mtu 4096".into()),
            Self::SoftRoce(wire) => Some(format!("--ib-dev rxe{} --gid-index 1 --mtu 4096", wire as u8)),
            Self::SoftIwarp(wire) => Some(format!("--ib-dev siw{} --rdma_cm", wire as u8)),
            Self::VirtioNet(_) => None,
        }
    }
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Qibemu => f.pad("qibemu"),
            Self::SoftRoce(wire) => f.pad(&format!("Soft-RoCE, {wire}")),
            Self::SoftIwarp(wire) => f.pad(&format!("Soft-iWARP, {wire}")),
            Self::VirtioNet(wire) => f.pad(&format!("virtio-net, {wire}")),
        }
    }
}

pub struct Rig {
    pub nodes: [Node; 2],
    pub server: Server,
    _bridge: Child,
    _folder: Scratch,
}

impl Rig {
    pub fn boot(qibemu: &Path, kernel_args: &str, logs: &Path) -> anyhow::Result<Self> {
        let (cache, folder) = (Cache::from_env()?, Scratch::new()?);
        let recipe =
            Recipe { packages: vec!["iperf3".into()], ..Recipe::of(KernelChoice::Debian(KernelSeries::V6_12)) };
        let (assembly, siw) = (cache.assemble(&recipe)?, fs::read(cache.soft_iwarp()?)?);
        let psm = cache.addition(Addition::Psm)?;
        let (server, bridge) = (Server::start(qibemu, 2, &[], logs)?, start_bridge()?);
        let nodes = side_by_side(server.sockets(), |number, socket| {
            let [local, remote] = [number, 3 - number]
                .map(|end| serde_json::json!({ "type": "unix", "path": folder.path().join(format!("wire{end}")) }));
            let wire = serde_json::json!({ "type": "dgram", "id": "socket", "local": local, "remote": remote });
            let mut qemu = Command::new("nsenter");
            qemu.args(["--preserve-credentials", "--user", "--net", "--target", &bridge.id().to_string()]);
            qemu.arg(&assembly.parts.qemu).args(QemuArgs::new(MemorySize::mib(1024)).adapter(socket)?.words());
            qemu.args(["-netdev", &wire.to_string()]);
            qemu.args(["-netdev", &format!("tap,id=tap,ifname=tap{number},script=no,downscript=no")]);
            for wire in [Wire::Socket, Wire::Tap] {
                let card = format!("netdev={wire},mac=52:54:00:00:0{}:0{number}", wire as u8);
                qemu.args(["-device", &format!("virtio-net-pci,{card},rx_queue_size=1024,romfile=")]);
            }
            let guest = Guest::new(format!("node{number}"), assembly.parts.clone(), logs);
            let node = Node::boot(qemu, Guest { kernel_args: kernel_args.into(), ..guest })?;
            node.load_driver()?;
            node.unpack(&psm)?;
            node.put("/tmp/siw.ko", &siw, 0o644)?;
            node.exec(&["bash", "-ec", SET_UP, "set-up", &number.to_string()], &[])?.check(DEADLINE)?;
            anyhow::Ok(node)
        })?;
        for contender in Contender::ALL {
            nodes[0].wait_until(&format!("ping -c 1 -W 1 {}", contender.address()), DEADLINE)?;
        }
        let nodes = nodes.try_into().ok().expect("there are two sockets");
        Ok(Self { nodes, server, _bridge: bridge, _folder: folder })
    }

    /// The CPU time so far of the server, and of it and both QEMUs together.
    pub fn cpu_time(&self) -> anyhow::Result<(Duration, Duration)> {
        let server = cpu_time(self.server.process_id())?;
        Ok((server, server + cpu_time(self.nodes[0].process_id())? + cpu_time(self.nodes[1].process_id())?))
    }

    /// The bytes of the server's memory that are its own: neither a guest's nor its program's file.
    pub fn server_memory(&self) -> anyhow::Result<u32> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.server.process_id()))?;
        let kib = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.split_whitespace().next());
        Ok(kib.context("/proc gives no RssAnon")?.parse::<u32>()? << 10)
    }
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
