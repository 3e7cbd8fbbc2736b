//! Clients of a whole server, which runs in this process and keeps its sockets in a folder of its own.

mod cable;
mod control;
mod vfio;

use std::ffi::OsString;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use qibemu_control::Role;
use qibemu_server::{CableSpec, Config, Server};
use serde_json::Value;
use tempfile::TempDir;

pub use self::cable::Cable;
pub use self::control::Control;
pub use self::vfio::Vfio;

/// Longer than the server waits for anything.
const TIMEOUT: Duration = Duration::from_secs(150);

const TOPOLOGY: &str = r#"
version = 1
adapters = [{ name = "node1", lid = 1 }, { name = "node2", lid = 2 }, { name = "idle", lid = 4 }]
switches = [{ name = "switch1", ports = 80, lid = 10 }]
cables = [{ from = "node1", to = "switch1:1" }, { from = "node2", to = "switch1:2" }, { from = "idle", to = "switch1:3" }]
"#;

pub(crate) struct TestServer {
    _server: Server,
    folder: TempDir,
}

impl TestServer {
    /// With the adapters `node1` and `node2`, and so many sockets for cables, from `cable0` on.
    pub fn start(cables: usize) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        std::fs::write(path("topology"), TOPOLOGY).unwrap();
        let cable = |index| CableSpec { role: Role::Listen, port: None, path: path(&format!("cable{index}")) };
        let config = Config {
            keep_recent: true,
            sockets: ["node1", "node2"].map(|name| OsString::from(path(name)).into()).into(),
            topology: Some(path("topology")),
            control: Some(path("control")),
            cables: (0..cables).map(cable).collect(),
            ..Config::default()
        };
        Self { _server: Server::start(&config).unwrap(), folder }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn connect(&self, socket: &str) -> UnixStream {
        let stream = UnixStream::connect(self.path(socket)).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        stream
    }

    pub fn control(&self) -> ControlClient {
        ControlClient(qibemu_kit::server::Control::over(self.connect("control")))
    }
}

pub(crate) struct ControlClient(qibemu_kit::server::Control);

impl ControlClient {
    /// A line gets one line back, which holds either a result or an error.
    pub fn ask(&mut self, line: &[u8]) -> Result<Value, String> {
        let mut reply = self.0.ask_raw(&[line, b"\n"].concat());
        match (reply["ok"].as_bool(), reply["result"].take(), reply["error"].take()) {
            (Some(true), result @ Value::Object(_), Value::Null) => Ok(result),
            (Some(false), Value::Null, Value::String(error)) if !error.is_empty() => Err(error),
            parts => panic!("a reply of {parts:?}"),
        }
    }

    pub fn request(&mut self, request: &Value) -> Result<Value, String> {
        self.ask(request.to_string().as_bytes())
    }
}
