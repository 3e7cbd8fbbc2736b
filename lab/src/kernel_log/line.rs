//! A line of a kernel's log, as `/dev/kmsg` and as the console give it.

use std::fmt;
use std::sync::LazyLock;
use std::time::Duration;

use regex::Regex;

pub(crate) const WARNING_LEVEL: u8 = 4;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct LogLine {
    /// Eight times the facility, which is 0 for the kernel itself, plus the level.
    pub priority: u16,
    /// Since the boot.
    pub time: Option<Duration>,
    /// The task or the CPU that wrote it. It is empty without `CONFIG_PRINTK_CALLER`.
    pub caller: String,
    pub text: String,
}

impl LogLine {
    /// Takes `PRIORITY,NUMBER,MICROSECONDS,FLAG[,caller=T1];TEXT`, and returns the number and each line of the text.
    pub fn of_record(record: &str) -> Option<(u64, Vec<Self>)> {
        let (head, text) = record.split_once(';')?;
        let mut fields = head.split(',');
        let (priority, number) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
        let time = Some(Duration::from_micros(fields.next()?.parse().ok()?));
        let caller = fields.find_map(|field| field.strip_prefix("caller=")).unwrap_or_default();
        let line = |text: &str| {
            let text = text.replace(r"\x09", "\t").replace(r"\x5c", r"\").trim_end().into();
            Self { priority, time, caller: caller.into(), text }
        };
        Some((number, text.split(r"\x0a").map(line).collect()))
    }

    /// The console does not show levels, so each line gets the usual one.
    pub fn of_console(line: &str) -> Self {
        static PREFIX: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"^(?:\[ *([0-9]{1,9})\.([0-9]{6})\](?:\[ *([CT][0-9]+)\])? ?)?").unwrap());
        let parts = PREFIX.captures(line).expect("it matches anything");
        let part = |index| parts.get(index).map_or("", |part| part.as_str());
        let time = [part(1), part(2)].concat().parse().ok().map(Duration::from_micros);
        Self {
            priority: WARNING_LEVEL.into(),
            time,
            caller: part(3).into(),
            text: line[part(0).len()..].trim_end().into(),
        }
    }

    /// From 0, an emergency, to 7, for debugging.
    pub fn level(&self) -> u8 {
        (self.priority % 8) as u8
    }

    /// Whether the kernel itself wrote it, at warning level or worse.
    pub fn is_warning(&self) -> bool {
        self.priority <= WARNING_LEVEL.into()
    }
}

/// As `dmesg -r` shows it, and the same with any kernel's options.
impl fmt::Display for LogLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = self.time.unwrap_or_default();
        write!(f, "<{}>[{:5}.{:06}] {}", self.priority, time.as_secs(), time.subsec_micros(), self.text)
    }
}
