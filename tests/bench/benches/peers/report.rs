//! The results: printed as they come, and kept for the JSON file and the plot.

use std::thread;
use std::time::{Duration, Instant};

use serde::{Serialize, Serializer};

use crate::measure::{self, MIB, Measure, Sample};
use crate::testbed::{Contender, TIMEOUT, Testbed};

const IDLE_TIME: Duration = Duration::from_secs(10);

/// One contender at one measure.
#[derive(Serialize)]
pub struct Row {
    #[serde(serialize_with = "by_name")]
    pub measure: Measure,
    #[serde(serialize_with = "by_name")]
    pub contender: Contender,
    unit: &'static str,
    pub median: f64,
    /// In rising order.
    pub samples: Vec<f64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    server_shares: Vec<f64>,
    /// How many times as good the median of the server under test is as this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    qibemu_ratio: Option<f64>,
}

fn by_name<S: Serializer>(value: &impl std::fmt::Display, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(value)
}

/// Adds a value to a list in rising order, and returns the list's median.
fn insert(values: &mut Vec<f64>, value: f64) -> f64 {
    values.insert(values.partition_point(|&less| less < value), value);
    median(values)
}

fn median(sorted: &[f64]) -> f64 {
    sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
}

impl Row {
    pub fn new(measure: Measure, contender: Contender) -> Self {
        let (samples, server_shares) = Default::default();
        Self { measure, contender, unit: measure.unit(), median: 0.0, samples, server_shares, qibemu_ratio: None }
    }

    pub fn add(&mut self, Sample { value, server_share }: Sample) {
        self.median = insert(&mut self.samples, value);
        if self.contender.unit().is_some() {
            insert(&mut self.server_shares, server_share);
        }
    }

    /// The least and the greatest sample.
    pub fn spread(&self) -> (f64, f64) {
        (self.samples[0], self.samples[self.samples.len() - 1])
    }
}

#[derive(Serialize)]
pub struct Report {
    host_cores: usize,
    accelerator: String,
    kernel: String,
    /// How fast a guest copies memory, in MiB/s.
    pub copy_ceiling: f64,
    /// The part of a core that the server takes with both guests attached and silent.
    idle_core_share: f64,
    /// The server's own memory after the run, for both adapters, in MiB.
    server_memory: f64,
    pub rows: Vec<Row>,
}

impl Report {
    pub fn new(testbed: &Testbed) -> anyhow::Result<Self> {
        let report = Self {
            host_cores: thread::available_parallelism()?.into(),
            accelerator: format!("{:?}", testbed.node1().guest.parts.accelerator).to_uppercase(),
            kernel: testbed.node1().check("uname -r", TIMEOUT)?.trim().into(),
            copy_ceiling: measure::copy_ceiling(testbed)?,
            idle_core_share: 0.0,
            server_memory: 0.0,
            rows: Vec::new(),
        };
        let Self { host_cores, accelerator, kernel, copy_ceiling, .. } = &report;
        println!("{host_cores} cores, {accelerator}, Linux {kernel}. A guest copies {copy_ceiling:.0} MiB/s.");
        Ok(report)
    }

    /// Takes every contender's row for one measure.
    pub fn add(&mut self, mut rows: Vec<Row>) {
        let ours = rows.iter().find(|row| row.contender == Contender::QIBEMU).map(|row| row.median);
        for row in rows.iter_mut().filter(|row| row.contender != Contender::QIBEMU) {
            row.qibemu_ratio = ours.map(|ours| row.measure.advantage(ours, row.median));
        }
        for row @ Row { measure, contender, unit, median: value, .. } in &rows {
            let ratio = row.qibemu_ratio.map(|ratio| format!("qibemu is {ratio:.2} times as good"));
            let share = contender.unit().map(|_| 100.0 * median(&row.server_shares));
            let share = share.map(|percent| format!("the server took {percent:.1}% of the CPU time"));
            let remark = Vec::from_iter(ratio.into_iter().chain(share)).join("; ");
            let spread = format!("({:.1} to {:.1})", row.spread().0, row.spread().1);
            println!("{measure:22} {contender:19} {value:7.1} {unit:10} {spread:19} {remark}");
        }
        self.rows.extend(rows);
    }

    /// Measures the server while it is idle.
    pub fn finish(&mut self, testbed: &Testbed) -> anyhow::Result<()> {
        let (start, before) = (Instant::now(), testbed.cpu_time(0)?.0);
        thread::sleep(IDLE_TIME);
        self.idle_core_share = (testbed.cpu_time(0)?.0 - before).div_duration_f64(start.elapsed());
        self.server_memory = f64::from(testbed.server_memory()?) / MIB;
        let (percent, mib) = (100.0 * self.idle_core_share, self.server_memory);
        println!("At rest with two guests, the server takes {percent:.3}% of a core, and {mib:.1} MiB of its own.");
        Ok(())
    }
}
