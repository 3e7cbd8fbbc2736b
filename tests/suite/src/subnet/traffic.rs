//! Programs that come as a server and a client, run between node1 and node2.

use std::time::Instant;

use qibemu_chip::Traffic;
use qibemu_lab::{Job, Output};

use super::{Subnet, address};
use crate::{Outcome, Shell, assert_contains, step_timeout};

/// The TCP port on which perftest, the pingpongs and the checker all meet.
const MEETING_PORT: u16 = 18515;

impl Subnet {
    /// Runs `command` as a server on node1, and on node2 with the server's address as its last argument.
    /// Both must exit with 0. Returns what the client printed.
    pub fn pair(&self, command: &str) -> Outcome<String> {
        let [server, client] = self.try_pair(command)?;
        if server.success() && client.success() {
            return Ok(client.stdout);
        }
        let told =
            |end: Output| format!("exited with {}:\n{}", end.code, qibemu_lab::tail(&(end.stdout + &end.stderr)));
        Err(format!("`{command}` failed. The server {}\nThe client {}", told(server), told(client)).into())
    }

    /// As [`Self::pair`], but returns how the server and the client ended, whatever that was.
    pub fn try_pair(&self, command: &str) -> Outcome<[Output; 2]> {
        let server = self.listen(command)?;
        let client = self.node(2).try_sh(&format!("{command} {}", address(1)))?;
        match server.wait(step_timeout()) {
            Ok(server) => Ok([server, client]),
            Err(error) => Err(format!("{error}\nThe client ended: {client:?}").into()),
        }
    }

    fn listen(&self, command: &str) -> Outcome<Job<'_>> {
        let node = self.node(1);
        let listening = format!(r#"[[ "$(</proc/net/tcp)$(</proc/net/tcp6)" =~ :{MEETING_PORT:04X}\ 0+:0000\ 0A ]]"#);
        let (server, start) = (node.spawn(command)?, Instant::now());
        // If the server ends or never listens, the client's failure says so.
        while server.is_running() && start.elapsed() < step_timeout() {
            if node.try_sh(&listening)?.success() {
                break;
            }
        }
        Ok(server)
    }

    /// Runs the byte-for-byte checker with these options, and returns its report.
    pub fn check_data(&self, options: &str) -> Outcome<String> {
        // The driver itself makes a datagram with immediate data four bytes too long (`qib_ud_rcv`).
        let report = self.pair(&format!("qibemu-datacheck --surplus 4 {options}"))?;
        assert_contains(&report, "all intact");
        Ok(report)
    }

    /// Runs one of perftest's bandwidth tools, and checks that its table holds the run that was asked for.
    pub fn perftest(&self, tool: &str, bytes: u32, iterations: u32) -> Outcome {
        // The size of an atomic is fixed, and its tool refuses to be told.
        let size = if tool == "ib_atomic_bw" { String::new() } else { format!("--size {bytes}") };
        let table = self.pair(&format!("{tool} --CPU-freq --iters {iterations} {size}"))?;
        let row = [bytes, iterations].map(|number| number.to_string());
        assert!(table.lines().any(|line| line.split_whitespace().take(2).eq(&row)), "no result in:\n{table}");
        Ok(())
    }

    /// What node1 and node2 have sent so far.
    pub fn sent(&self) -> Outcome<[Traffic; 2]> {
        Ok([self.traffic("node1", 1)?, self.traffic("node2", 1)?])
    }
}
