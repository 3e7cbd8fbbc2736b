//! Judges what the kernels and the servers have logged since the last test.

use std::collections::HashMap;
use std::fs;

use regex::Regex;

use crate::health::{is_server_complaint, kernel_complaints};
use crate::machine::BOOTED;
use crate::{Outcome, Subnet, wait_for};

/// How far each log has been judged, and what the running test allows.
#[derive(Default)]
pub(crate) struct Bookmarks {
    /// By guest, the last line. A count would not do, since a kernel forgets its oldest lines.
    kernels: HashMap<String, String>,
    /// By server, the number of bytes.
    servers: HashMap<usize, usize>,
    allowed: Allowed,
}

#[derive(Default)]
struct Allowed {
    messages: Vec<Regex>,
    reports: Vec<Regex>,
}

impl Bookmarks {
    pub(crate) fn forget(&mut self, guest: &str) {
        self.kernels.remove(guest);
    }
}

/// What has been logged since the bookmarks, in the order of the guests and of the servers.
struct News {
    kernels: Vec<String>,
    servers: Vec<String>,
}

impl Subnet {
    /// Until this test ends, a line of a kernel's or a server's log that matches `pattern` is no complaint.
    pub fn allow_message(&mut self, pattern: &str) -> Outcome {
        self.bookmarks.allowed.messages.push(Regex::new(pattern)?);
        Ok(())
    }

    /// The same for each line of a kernel's report, such as a WARN, whose whole text matches `pattern`.
    pub fn allow_report(&mut self, pattern: &str) -> Outcome {
        self.bookmarks.allowed.reports.push(Regex::new(pattern)?);
        Ok(())
    }

    /// Waits until a kernel or a server has, during this test, logged a line that matches. Allows it, and returns it.
    pub fn expect_message(&mut self, pattern: &str) -> Outcome<String> {
        self.allow_message(pattern)?;
        let wanted = Regex::new(pattern)?;
        wait_for(&format!("a message that matches {pattern:?}"), || {
            let News { kernels, servers } = self.news()?;
            Ok(kernels
                .iter()
                .chain(&servers)
                .flat_map(|log| log.lines())
                .find(|line| wanted.is_match(line))
                .map(Into::into))
        })
    }

    /// Fails if a server has ended, or if it or a kernel has complained since the last call.
    pub fn check_health(&mut self) -> Outcome {
        let News { kernels, servers } = self.news()?;
        let mut complaints = Vec::new();
        for (index, log) in servers.iter().enumerate() {
            complaints.extend(log.lines().filter(|line| is_server_complaint(line)).map(String::from));
            *self.bookmarks.servers.entry(index).or_default() += log.len();
        }
        for (index, log) in kernels.iter().enumerate() {
            let (name, mut lines) = (self.nodes()[index].name().to_owned(), kernel_complaints(log));
            lines.retain(|line| !self.machines[index].excused.iter().any(|excused| line.ends_with(excused)));
            let by_user = self.rig().subject.as_ref().map_or(&[][..], |subject| &subject.allowed);
            let reported = qibemu_lab::lines_of_reports(log, &[by_user, &self.bookmarks.allowed.reports].concat());
            lines.retain(|line| !reported.contains(&qibemu_lab::message_of(line)));
            lines.retain(|line| !by_user.iter().any(|pattern| pattern.is_match(line)));
            complaints.extend(lines.iter().map(|line| format!("{name}: {line}")));
            if let Some(last) = log.lines().rfind(|line| line.starts_with('<')) {
                self.bookmarks.kernels.insert(name, last.into());
            }
        }
        complaints.retain(|line| !self.bookmarks.allowed.messages.iter().any(|pattern| pattern.is_match(line)));
        if complaints.is_empty() {
            return Ok(());
        }
        Err(format!("the logs are not clean:\n{}", complaints[..complaints.len().min(20)].join("\n")).into())
    }

    /// Judges the logs a last time, and withdraws what the test has allowed.
    pub(crate) fn end_test(&mut self) -> Outcome {
        self.check_health().map(|()| self.bookmarks.allowed = Allowed::default())
    }

    /// Also keeps the kernels' logs with the others.
    fn news(&self) -> Outcome<News> {
        let mut news = News { kernels: Vec::new(), servers: Vec::new() };
        for (index, server) in self.servers().iter().enumerate() {
            server.check()?;
            let log = fs::read_to_string(server.log())?;
            let whole_lines = log.rfind('\n').map_or(0, |end| end + 1);
            news.servers.push(log[self.bookmarks.servers.get(&index).map_or(0, |judged| *judged)..whole_lines].into());
        }
        for (node, log) in self.nodes().iter().zip(self.on_each(|_, node| node.kernel_log())?) {
            fs::write(node.guest().log_dir.join(format!("{}.kernel.log", node.name())), &log)?;
            let bookmark = self.bookmarks.kernels.get(node.name()).map_or(BOOTED, String::as_str);
            // If the bookmark has scrolled out of the kernel's buffer, so has all before it.
            news.kernels.push(log.split_once(bookmark).map_or(log.as_str(), |(_, rest)| rest).into());
        }
        Ok(news)
    }
}
