//! What QEMU must be told in order to attach adapters: as words, as shell text, or as libvirt XML.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use quick_xml::escape::escape;
use serde_json::{Value, json};

/// The most adapters that one guest can have: each root port takes a slot of the root bus.
pub const MAX_ADAPTERS: usize = 8;

/// What makes Linux translate every device's DMA, and withdraw each mapping before it reuses the memory.
pub(crate) const IOMMU_KERNEL_ARGS: &str = "intel_iommu=on iommu.passthrough=0 iommu.strict=1";
/// Caching mode makes the guest tell QEMU of each mapping, which QEMU passes on to the server.
const IOMMU: &str = "intel-iommu,caching-mode=on,intremap=off";

/// libvirt cannot see our root ports, so they keep clear of the low slots and chassis numbers that it hands out.
const FIRST_SLOT: usize = 0x10;
const FIRST_CHASSIS: usize = 200;

/// The card's own link. After a bus reset on a faster one, Linux waits for a status bit that QEMU leaves clear.
const LINK: &str = "x-speed=5,x-width=8";

/// The longest wait for the server, in milliseconds, that QEMU can count. By default it drops the adapter after 5 s.
const LAB_REPLY_TIMEOUT_MS: i32 = i32::MAX;

/// QEMU would migrate or save a guest without its adapters' state, and report success. It refuses both while an ivshmem
/// device is not the master. This one needs no file, which libvirt's confinement would deny. No guest sees the device,
/// since its slot, the first after the root ports', has no function 0.
const MIGRATION_BLOCKER: [&str; 4] = [
    "-object",
    "memory-backend-ram,id=qibemu-no-migration,size=4K",
    "-device",
    "ivshmem-plain,memdev=qibemu-no-migration,master=off,bus=pcie.0,addr=0x18.1",
];

/// The size of `sun_path`, less its terminator.
const MAX_SOCKET_PATH_BYTES: usize = 107;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ArgsError {
    #[error("{0:?} is not a memory size; write a whole number of MiB or GiB above zero, such as 512M or 4G")]
    MemorySize(String),
    /// JSON cannot carry the path.
    #[error("the socket path {0:?} is not UTF-8 text, which QEMU needs; choose another path")]
    PathNotText(PathBuf),
    #[error("the socket path {0:?} is longer than {MAX_SOCKET_PATH_BYTES} bytes; choose a shorter one")]
    PathTooLong(PathBuf),
    #[error("the socket {0:?} is given twice; each adapter needs a socket of its own")]
    SocketRepeated(PathBuf),
    #[error("one guest takes at most {MAX_ADAPTERS} adapters; give the others to another guest")]
    TooManyAdapters,
}

/// An amount of guest RAM. It reads and prints as QEMU's `-m` does, where a bare number means MiB.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MemorySize {
    mib: u32,
}

impl MemorySize {
    pub const fn mib(mib: u32) -> Self {
        Self { mib }
    }

    pub fn bytes(self) -> u64 {
        u64::from(self.mib) << 20
    }
}

impl FromStr for MemorySize {
    type Err = ArgsError;

    fn from_str(text: &str) -> Result<Self, ArgsError> {
        let lower = text.trim().to_ascii_lowercase();
        let number = lower.trim_end_matches(char::is_alphabetic);
        let unit_mib = match &lower[number.len()..] {
            "" | "m" | "mb" | "mib" => Some(1),
            "g" | "gb" | "gib" => Some(1 << 10),
            "t" | "tb" | "tib" => Some(1 << 20),
            _ => None,
        };
        let mib = unit_mib.zip(number.trim_end().parse::<u32>().ok()).and_then(|(unit, count)| count.checked_mul(unit));
        mib.filter(|&mib| mib > 0).map(Self::mib).ok_or_else(|| ArgsError::MemorySize(text.to_owned()))
    }
}

impl fmt::Display for MemorySize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.mib.is_multiple_of(1024) { write!(f, "{}G", self.mib / 1024) } else { write!(f, "{}M", self.mib) }
    }
}

/// A q35 machine whose RAM the server can map, with each adapter behind a root port of its own.
#[derive(Clone, Debug)]
pub struct QemuArgs {
    memory: MemorySize,
    sockets: Vec<String>,
    has_iommu: bool,
}

impl QemuArgs {
    /// With an IOMMU, the guest's kernel must be told to use it.
    pub fn new(memory: MemorySize, has_iommu: bool) -> Self {
        Self { memory, sockets: Vec::new(), has_iommu }
    }

    /// Adds the adapter that is served at `socket`. The Nth gets the QEMU id `qibemu-hcaN`, counting from 1.
    pub fn adapter(mut self, socket: &Path) -> Result<Self, ArgsError> {
        let text = socket.to_str().ok_or_else(|| ArgsError::PathNotText(socket.into()))?;
        if text.len() > MAX_SOCKET_PATH_BYTES {
            return Err(ArgsError::PathTooLong(socket.into()));
        }
        if self.sockets.iter().any(|known| Path::new(known) == socket) {
            return Err(ArgsError::SocketRepeated(socket.into()));
        }
        if self.sockets.len() == MAX_ADAPTERS {
            return Err(ArgsError::TooManyAdapters);
        }
        self.sockets.push(text.to_owned());
        Ok(self)
    }

    /// All the arguments for a guest of the lab, `-machine` and `-m` among them, one word each. Its RAM is the file
    /// at `ram`: a migration can leave out a file that has a path, but not QEMU's own memfd.
    pub(crate) fn words(&self, ram: &str) -> Vec<String> {
        [self.machine_words(&format!("file,mem-path={ram}")), self.device_words()].concat()
    }

    /// As [`Self::words`], with empty root ports into which the adapters can be plugged later.
    pub(crate) fn hot_plug_words(&self) -> Vec<String> {
        // An empty port gets a window of 2 MiB, and the BAR needs an aligned 4.
        let ports = (1..=self.sockets.len()).map(|number| root_port(number) + ",mem-reserve=8M");
        [self.machine_words("memfd"), self.device_options(ports)].concat()
    }

    /// The `-device` arguments alone, for a machine whose RAM is set up elsewhere.
    pub fn device_words(&self) -> Vec<String> {
        self.devices(adapter_device)
    }

    /// What a user's own guest gets in the place of [`Self::device_words`].
    fn printed_device_words(&self) -> Vec<String> {
        [self.devices(plain_adapter), MIGRATION_BLOCKER.map(String::from).into()].concat()
    }

    fn machine_words(&self, backend: &str) -> Vec<String> {
        let size = self.memory.to_string();
        let ram = format!("memory-backend-{backend},id=qibemu-ram,size={size},share=on");
        ["-machine", "q35,memory-backend=qibemu-ram", "-m", &size, "-object", &ram].map(String::from).into()
    }

    fn devices(&self, adapter: fn(usize, &str) -> Value) -> Vec<String> {
        let pair = |(number, path): (usize, &String)| [root_port(number), adapter(number, path).to_string()];
        self.device_options((1..).zip(&self.sockets).flat_map(pair))
    }

    /// `-device` before each of these, and before the IOMMU, which must come first.
    fn device_options(&self, devices: impl Iterator<Item = String>) -> Vec<String> {
        let iommu = self.has_iommu.then(|| IOMMU.to_owned());
        iommu.into_iter().chain(devices).flat_map(|device| ["-device".to_owned(), device]).collect()
    }

    /// All the arguments for a user's own guest, on one line, quoted for a POSIX shell.
    pub fn shell(&self) -> String {
        shell_words::join([self.machine_words("memfd"), self.printed_device_words()].concat())
    }

    /// The two elements to put inside a libvirt `<domain>`. The domain's own `<memory>` gives the size.
    pub fn libvirt(&self) -> String {
        let element = |word: &String| format!("  <qemu:arg value='{}'/>\n", escape(word));
        let args: String = self.printed_device_words().iter().map(element).collect();
        format!(
            "<memoryBacking>\n  <source type='memfd'/>\n  <access mode='shared'/>\n</memoryBacking>\n\
             <qemu:commandline xmlns:qemu='http://libvirt.org/schemas/domain/qemu/1.0'>\n{args}</qemu:commandline>"
        )
    }
}

/// QEMU's id for a machine's adapter with this number, counting from 1.
pub fn adapter_id(number: usize) -> String {
    format!("qibemu-hca{number}")
}

/// On the root bus the driver would follow a null parent pointer (`qib_tune_pcie_caps`).
fn root_port(number: usize) -> String {
    let (slot, chassis) = (root_port_slot(number), FIRST_CHASSIS + number - 1);
    format!("pcie-root-port,id={},bus=pcie.0,addr={slot:#x},chassis={chassis},{LINK}", port_id(number))
}

pub(crate) fn root_port_slot(number: usize) -> usize {
    FIRST_SLOT + number - 1
}

fn port_id(number: usize) -> String {
    format!("qibemu-port{number}")
}

/// An adapter in a guest of the lab, for `-device` and for `device_add`. It outlasts a server that is stopped for a while.
pub(crate) fn adapter_device(number: usize, socket: &str) -> Value {
    let mut device = plain_adapter(number, socket);
    device["x-msg-timeout"] = LAB_REPLY_TIMEOUT_MS.into();
    device
}

/// `socket` is a structure, which only this JSON form can carry.
fn plain_adapter(number: usize, socket: &str) -> Value {
    json!({
        "driver": "vfio-user-pci",
        "id": adapter_id(number),
        "bus": port_id(number),
        "socket": { "type": "unix", "path": socket },
    })
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;
    use std::process::Command;

    use super::*;

    const AWKWARD: &str = "/tmp/it's \"a\", b=<c>&$(d) `e`\\\n{f,g}é";

    fn machine() -> QemuArgs {
        QemuArgs::new(MemorySize::mib(1536), false)
    }

    fn socket_in(device: &str) -> serde_json::Value {
        serde_json::from_str::<serde_json::Value>(device).unwrap()["socket"]["path"].clone()
    }

    #[test]
    fn memory_sizes_read_as_people_type_them() {
        for (text, size) in [("512", "512M"), ("512m", "512M"), ("2048M", "2G"), (" 4 GiB", "4G"), ("1T", "1024G")] {
            assert_eq!(text.parse::<MemorySize>().unwrap().to_string(), size);
        }
        for text in ["", "G", "0", "-1G", "1K", "1G,share=off", "4194304G", "1é"] {
            assert_eq!(text.parse::<MemorySize>(), Err(ArgsError::MemorySize(text.into())));
        }
    }

    #[test]
    fn ram_is_shared_and_each_adapter_has_its_own_root_port() {
        let words = machine().adapter("/a".as_ref()).unwrap().adapter("/b".as_ref()).unwrap().words("/ram");
        assert_eq!(
            words[2..6],
            ["-m", "1536M", "-object", "memory-backend-file,mem-path=/ram,id=qibemu-ram,size=1536M,share=on"]
        );
        assert_eq!(words[11], "pcie-root-port,id=qibemu-port2,bus=pcie.0,addr=0x11,chassis=201,x-speed=5,x-width=8");
        assert!(words[13].contains(r#""bus":"qibemu-port2""#));
        assert_eq!([socket_in(&words[9]), socket_in(&words[13])], ["/a", "/b"]);
    }

    #[test]
    fn an_iommu_comes_before_the_devices_behind_it() {
        let machine = QemuArgs { has_iommu: true, ..machine() }.adapter("/a".as_ref()).unwrap();
        assert!(machine.device_words()[1].starts_with("intel-iommu,caching-mode=on"));
        assert!(machine.libvirt().contains("intel-iommu"));
    }

    #[test]
    fn the_labs_guests_wait_for_the_server_and_may_be_saved() {
        let words = machine().adapter("/a".as_ref()).unwrap().words("/ram").join(" ");
        assert!(words.contains(r#""x-msg-timeout":2147483647"#) && !words.contains("no-migration"), "{words}");
    }

    #[test]
    fn a_path_survives_a_real_shell() {
        let script = format!("printf '%s\\0' {}", machine().adapter(AWKWARD.as_ref()).unwrap().shell());
        for shell in ["sh", "bash"] {
            let output = String::from_utf8(Command::new(shell).args(["-c", &script]).output().unwrap().stdout).unwrap();
            let words: Vec<_> = output.split_terminator('\0').collect();
            assert_eq!(words.len(), 14);
            assert_eq!(socket_in(words[9]), AWKWARD);
        }
    }

    #[test]
    fn a_path_stays_text_in_xml() {
        let xml = machine().adapter("/a'<&".as_ref()).unwrap().libvirt();
        assert!(xml.contains("&quot;/a&apos;&lt;&amp;&quot;"), "{xml}");
    }

    #[test]
    fn impossible_sockets_are_refused() {
        let add = |args: QemuArgs, path: &str| args.adapter(path.as_ref());
        assert!(add(machine(), &"x".repeat(107)).is_ok());
        assert!(matches!(add(machine(), &"x".repeat(108)), Err(ArgsError::PathTooLong(_))));
        assert!(matches!(machine().adapter(OsStr::from_bytes(b"\xff").as_ref()), Err(ArgsError::PathNotText(_))));
        assert!(matches!(add(add(machine(), "/a/b").unwrap(), "/a//b"), Err(ArgsError::SocketRepeated(_))));
        let full = (0..8).try_fold(machine(), |args, n| add(args, &format!("/{n}"))).unwrap();
        assert_eq!(add(full, "/8").unwrap_err(), ArgsError::TooManyAdapters);
    }
}
