//! What is measured, and the commands that do it.

use std::time::{Duration, Instant};
use std::{fmt, iter, thread};

use anyhow::{Context, ensure};
use qibemu_lab::Driver;
use serde_json::Value;

use crate::testbed::{Contender, TIMEOUT, Testbed};

pub const SIZES: [u32; 4] = [1 << 10, 8 << 10, HEADLINE_SIZE, 1 << 20];
const HEADLINE_SIZE: u32 = 64 << 10;
const SMALL_SIZE: u32 = 64;
/// PSM moves only larger messages than 64,000 bytes straight into the receiver's buffer.
const PSM_SIZE: u32 = 1 << 20;
const BLOCK_SIZES: [u32; 2] = [1 << 20, 4 << 10];
const SECONDS_PER_RUN: f64 = 1.5;
const RETRIES: usize = 3;
const SAMPLE_INTERVAL: Duration = Duration::from_millis(100);
pub const MIB: f64 = 1024.0 * 1024.0;

#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Verb {
    Write,
    Read,
    Send,
}

impl Verb {
    pub const ALL: [Self; 3] = [Self::Write, Self::Read, Self::Send];
}

#[derive(Clone, Copy, PartialEq)]
pub enum Measure {
    Bandwidth(Verb, u32),
    Rate,
    Latency { polled: bool },
    Tcp,
    PsmLatency,
    PsmBandwidth,
    Nvme(Verb, u32),
}

/// One run's result.
pub struct Sample {
    pub value: f64,
    /// The server's part of the CPU time of the server and both QEMUs.
    pub server_share: f64,
}

impl Measure {
    pub fn all() -> impl Iterator<Item = Self> {
        let bandwidths = Verb::ALL.into_iter().flat_map(|verb| SIZES.map(|size| Self::Bandwidth(verb, size)));
        let latencies = [false, true].map(|polled| Self::Latency { polled });
        let blocks =
            BLOCK_SIZES.into_iter().flat_map(|size| [Verb::Read, Verb::Write].map(|verb| Self::Nvme(verb, size)));
        bandwidths
            .chain([Self::Rate])
            .chain(latencies)
            .chain([Self::Tcp, Self::PsmLatency, Self::PsmBandwidth])
            .chain(blocks)
    }

    pub fn driver(self) -> Driver {
        if matches!(self, Self::Nvme(..)) { Driver::Extended } else { Driver::Stock }
    }

    pub fn is_headline(self) -> bool {
        use Verb::{Read, Write};
        matches!(self, Self::Bandwidth(Write | Read, HEADLINE_SIZE) | Self::Rate | Self::Latency { polled: false })
    }

    pub fn suits(self, contender: Contender) -> bool {
        match self {
            _ if contender.unit().is_some() => true,
            Self::PsmLatency | Self::PsmBandwidth => false,
            _ => contender.perftest_options().is_none() == (self == Self::Tcp),
        }
    }

    pub fn unit(self) -> &'static str {
        match self {
            Self::Bandwidth(..) | Self::Tcp | Self::PsmBandwidth | Self::Nvme(..) => "MiB/s",
            Self::Rate => "thousand/s",
            Self::Latency { .. } | Self::PsmLatency => "us",
        }
    }

    /// How many times better `ours` is than `theirs`.
    pub fn advantage(self, ours: f64, theirs: f64) -> f64 {
        if matches!(self, Self::Latency { .. } | Self::PsmLatency) { theirs / ours } else { ours / theirs }
    }

    /// The iterations that fill a run. Finding that out also has TCG translate the code that will run.
    pub fn calibrate(self, testbed: &Testbed, contender: Contender) -> anyhow::Result<u32> {
        let seconds_each: &dyn Fn(f64) -> f64 = match self {
            Self::Bandwidth(_, size) => &move |rate| f64::from(size) / MIB / rate,
            Self::Rate => &|rate| 1e-3 / rate,
            Self::PsmBandwidth => &|rate| f64::from(PSM_SIZE) / MIB / rate,
            Self::Latency { .. } | Self::PsmLatency => &|one_way| 2e-6 * one_way,
            Self::Tcp | Self::Nvme(..) => return Ok(0),
        };
        let first = match self {
            Self::Bandwidth(_, size) => ((16 << 20) / size).min(1000),
            Self::PsmBandwidth => 16,
            _ => 1000,
        };
        let iterations = SECONDS_PER_RUN / seconds_each(self.take(testbed, contender, first)?.value);
        #[allow(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the cast saturates")]
        Ok((iterations as u32).max(16))
    }

    /// With `--rdma_cm`, perftest's client sometimes connects before its server listens again. That run is repeated.
    pub fn take(self, testbed: &Testbed, contender: Contender, iterations: u32) -> anyhow::Result<Sample> {
        let attempt = || self.run(testbed, contender, iterations);
        testbed.select(contender)?;
        if matches!(self, Self::Nvme(..)) {
            return testbed.with_nvme(contender, attempt);
        }
        let was_early = |error: &anyhow::Error| error.to_string().contains("RDMA_CM_EVENT_REJECTED");
        iter::repeat_with(attempt).take(RETRIES).find(|it| !it.as_ref().is_err_and(was_early)).unwrap_or_else(attempt)
    }

    fn run(self, testbed: &Testbed, contender: Contender, iterations: u32) -> anyhow::Result<Sample> {
        let [client, server] = testbed.lab.nodes() else { unreachable!("there are two guests") };
        let cpu_time = || testbed.cpu_time(contender.unit().unwrap_or(0));
        let [server_command, client_command] = self.commands(contender, iterations);
        let serving = server.spawn(&server_command)?;
        if !server_command.is_empty() {
            server.wait_until("[ \"$(ss -Hltn)\" ]", TIMEOUT)?;
        }
        let (running, mut times) = (client.spawn(&client_command)?, vec![cpu_time()?]);
        let start = Instant::now();
        while running.is_running() && start.elapsed() < TIMEOUT {
            thread::sleep(SAMPLE_INTERVAL);
            times.push(cpu_time()?);
        }
        let output = running.check(Duration::ZERO)?;
        serving.check(TIMEOUT)?;
        let value = self.read(&output).with_context(|| format!("`{client_command}` gave no figure:\n{output}"))?;
        ensure!(value > 0.0, "`{client_command}` measured nothing:\n{output}");
        Ok(Sample { value, server_share: share_under_load(&times) })
    }

    fn commands(self, contender: Contender, iterations: u32) -> [String; 2] {
        let (address, device) = (contender.address(), contender.perftest_options().unwrap_or_default());
        let psm = |task: &str, size| {
            let program = format!("IPATH_UNIT={} qibemu-psmcheck", contender.unit().unwrap_or(0));
            ["", &address].map(|server| format!("{program} --{task} --size {size} --rounds {iterations} {server}"))
        };
        let tool = match self {
            Self::PsmLatency => return psm("latency", SMALL_SIZE),
            Self::PsmBandwidth => return psm("bandwidth", PSM_SIZE),
            Self::Bandwidth(verb, size) => format!("ib_{verb}_bw --size {size} --noPeak --output bandwidth"),
            Self::Rate => format!("ib_send_bw --size {SMALL_SIZE} --noPeak --output message_rate"),
            Self::Latency { polled } => {
                format!("ib_send_lat --size {SMALL_SIZE} --output latency {}", if polled { "" } else { "--events" })
            }
            Self::Nvme(verb, size) => {
                let job =
                    "--name=bench --filename=/dev/nvme0n1 --direct=1 --ioengine=libaio --iodepth=16 --gtod_reduce=1";
                let time = "--time_based --ramp_time=1 --runtime=2 --output-format=json";
                return [String::new(), format!("fio {job} --rw={verb} --bs={size} {time}")];
            }
            Self::Tcp => {
                return ["iperf3 --server --one-off".into(), format!("iperf3 --json --time 3 --client {address}")];
            }
        };
        let command = format!("{tool} {device} --CPU-freq --iters {iterations}");
        [command.clone(), format!("{command} {address}")]
    }

    fn read(self, output: &str) -> Option<f64> {
        let last_number = || output.split_whitespace().last()?.parse::<f64>().ok();
        match self {
            Self::Bandwidth(..) | Self::Latency { .. } => last_number(),
            Self::PsmLatency | Self::PsmBandwidth => output.split_whitespace().next()?.parse().ok(),
            Self::Rate => last_number().map(|millions| millions * 1e3),
            Self::Nvme(verb, _) => {
                let report = serde_json::from_str::<Value>(output).ok()?;
                report["jobs"][0][verb.to_string()]["bw_bytes"].as_f64().map(|bytes| bytes / MIB)
            }
            Self::Tcp => {
                let bits =
                    serde_json::from_str::<Value>(output).ok()?["end"]["sum_received"]["bits_per_second"].as_f64();
                bits.map(|bits| bits / 8.0 / MIB)
            }
        }
    }
}

/// Takes the CPU times of the server and of all. The tools' start and end are left out, since the server is idle then.
fn share_under_load(times: &[(Duration, Duration)]) -> f64 {
    let spans = times.array_windows().map(|[before, after]| (after.0 - before.0, after.1 - before.1));
    let busiest = spans.clone().map(|(server, _)| server).max().unwrap_or_default();
    let loaded = spans.filter(|&(server, _)| server >= busiest / 2);
    let (server, all) = loaded.fold(Default::default(), |sum: (Duration, Duration), it| (sum.0 + it.0, sum.1 + it.1));
    server.div_duration_f64(all)
}

impl fmt::Display for Measure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&match self {
            Self::Bandwidth(verb, size) => format!("{verb} {} KiB", size >> 10),
            Self::Rate => format!("rate of {SMALL_SIZE}-byte sends"),
            Self::Latency { polled: true } => "latency, polled".into(),
            Self::Latency { polled: false } => "latency, event-driven".into(),
            Self::Tcp => "TCP".into(),
            Self::Nvme(verb, size) => format!("NVMe {verb} {} KiB", size >> 10),
            Self::PsmLatency => "PSM latency".into(),
            Self::PsmBandwidth => format!("PSM {} KiB", PSM_SIZE >> 10),
        })
    }
}

/// How fast a guest's kernel copies, in MiB/s. Reading a cached file copies each byte once.
pub fn copy_ceiling(testbed: &Testbed) -> anyhow::Result<f64> {
    const COPY: &str = "head -c 256M /dev/zero >/tmp/big
        for _ in 1 2 3; do dd if=/tmp/big of=/dev/null bs=1M 2>&1 | grep -o '[0-9.]* s,'; done; rm /tmp/big";
    let output = testbed.node1().check(COPY, TIMEOUT)?;
    let seconds = output.split_whitespace().filter_map(|word| word.parse::<f64>().ok()).reduce(f64::min);
    Ok(256.0 / seconds.with_context(|| format!("dd gave no time:\n{output}"))?)
}
