//! Checked traffic that goes on in the background, while a test does something else.
//!
//! It lives in the guests alone, as loops and files, so that a test is free to replace any other guest meanwhile.

use crate::{Outcome, Shell, Subnet, address, wait_for};

/// What the checker says of data that is not what was sent, as against data that never came.
const WRONG_DATA: &str = "the byte at offset|guard byte|, not 0x";

/// Runs of the data checker over RC between two guests, one after another, until the first that fails.
pub struct BackgroundTraffic {
    server: usize,
    client: usize,
}

impl BackgroundTraffic {
    /// Starts it, and waits for its first run to pass.
    pub fn start(subnet: &Subnet, server: usize, client: usize) -> Outcome<Self> {
        let traffic = Self { server, client };
        let checker = format!("qibemu-datacheck --tcp-port {} >>log 2>&1", 19000 + 16 * server + client);
        let serve = format!("while :; do {checker} --timeout 86400; done");
        let call = format!(
            "ops=(write read send); while {checker} --op ${{ops[runs % 3]}} --seed $((++runs)) --max-size 100000 {}; \
             do echo >>runs; done; : >failed",
            address(server)
        );
        for (number, script) in [(server, serve), (client, call)] {
            let (node, folder) = (subnet.node(number), traffic.folder());
            node.sh(&format!("rm -rf {folder} && mkdir {folder} && : >{folder}/runs"))?;
            node.spawn(&format!("cd {folder} && echo $$ >pid && {{ {script}; }}"))?.detach();
        }
        traffic.await_progress(subnet).map(|()| traffic)
    }

    fn folder(&self) -> String {
        format!("/tmp/traffic-{}-{}", self.server, self.client)
    }

    /// How many runs have passed. It is an error if one has not.
    pub fn runs(&self, subnet: &Subnet) -> Outcome<usize> {
        let script = format!("cd {} && [ ! -e failed ] && mapfile <runs && printf ${{#MAPFILE[@]}}", self.folder());
        let output = subnet.node(self.client).try_sh(&script)?;
        if output.success() {
            return Ok(output.stdout.parse()?);
        }
        let log_end = |number| subnet.node(number).sh(&format!("tail -n 3 {}/log", self.folder()));
        let Self { server, client } = *self;
        Err(format!("checked traffic broke.\nnode{server}: {}node{client}: {}", log_end(server)?, log_end(client)?)
            .into())
    }

    /// Waits until one more run has passed.
    pub fn await_progress(&self, subnet: &Subnet) -> Outcome {
        let before = self.runs(subnet)?;
        wait_for("checked traffic to move", || Ok((self.runs(subnet)? > before).then_some(())))
    }

    /// Ends it, and returns the bytes that were checked. Every run must have passed.
    pub fn finish(self, subnet: &Subnet) -> Outcome<u64> {
        self.await_progress(subnet)?;
        let sum = format!("awk '{{ sum += $4 }} END {{ printf \"%.0f\", sum }}' {}/log", self.folder());
        let bytes = subnet.node(self.client).sh(&sum)?.parse()?;
        self.abandon(subnet).map(|()| bytes)
    }

    /// Ends it after one of its guests has lost its adapter or has ended. It may have broken, but with no wrong byte.
    pub fn abandon(self, subnet: &Subnet) -> Outcome {
        let folder = self.folder();
        let end = format!(
            "cd {folder} 2>/dev/null || exit 0; group=-$(<pid); kill -9 -- $group
             while kill -0 -- $group; do sleep 0.1; done 2>/dev/null; ! grep -E '{WRONG_DATA}' log"
        );
        [self.client, self.server].into_iter().try_for_each(|number| subnet.node(number).sh(&end).map(drop))
    }
}
