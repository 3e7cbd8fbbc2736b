//! OpenSM in a guest.

use qibemu_lab::Node;

use crate::{Outcome, Shell, wait_for};

/// The one OpenSM of a guest. It runs until it is stopped or the guest ends.
pub struct OpenSm<'node>(pub &'node Node);

impl<'node> OpenSm<'node> {
    /// The guest's folder for its log, its dumps and its cache.
    pub const FOLDER: &'static str = "/tmp/opensm";

    /// Starts it with these options, and with no memory of an earlier run.
    pub fn start(node: &'node Node, options: &str) -> Outcome<Self> {
        let folder = Self::FOLDER;
        node.sh(&format!("rm -rf {folder} && mkdir {folder} && touch {folder}/log"))?;
        // `--debug 2` flushes the log after each line.
        let opensm = format!("opensm --log_file {folder}/log --debug 2 {options}");
        node.spawn(&format!("echo $$ >{folder}/pid; OSM_CACHE_DIR={folder} OSM_TMP_DIR={folder} exec {opensm}"))?
            .detach();
        Ok(Self(node))
    }

    /// Its log so far, which is also kept with the guest's.
    pub fn log(&self) -> Outcome<String> {
        let log = self.0.sh(&format!("cat {}/log", Self::FOLDER))?;
        qibemu_lab::log_folder::write(&self.0.log_dir().join(format!("{}.opensm.log", self.0.name())), &log)?;
        Ok(log)
    }

    /// Waits until it has logged `text` so many times, and returns the log.
    pub fn await_log(&self, text: &str, times: usize) -> Outcome<String> {
        wait_for(&format!("OpenSM to log {text:?}"), || {
            Ok(Some(self.log()?).filter(|log| log.matches(text).count() >= times))
        })
    }

    /// Fails if it has logged an error. It logs each trap at that level too, and those do not count.
    pub fn check_log(&self) -> Outcome {
        let log = self.log()?;
        let is_error =
            |line: &&str| line.contains("ERR ") || (line.contains(" 0x01 -> ") && !line.contains("log_trap_info"));
        let errors: Vec<_> = log.lines().filter(is_error).collect();
        assert!(errors.is_empty(), "OpenSM logged errors:\n{}", errors.join("\n"));
        Ok(())
    }

    /// Sends it a signal, such as `TERM`, and waits for its end.
    pub fn stop(self, signal: &str) -> Outcome {
        let script =
            format!("pid=$(<{}/pid); kill -{signal} $pid && tail --pid $pid -s 0.1 -f /dev/null", Self::FOLDER);
        self.0.sh(&script).map(drop)
    }
}
