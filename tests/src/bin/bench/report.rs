//! Taking samples in turn, and reporting them.

use std::fmt::Write;
use std::time::Duration;

use hotsplit_tests::{Server, ms};
use serde::Serialize;

use crate::Options;

/// What a driver did in one stretch of time.
#[derive(Default)]
pub struct Tally {
    pub calls: u64,
    pub latencies: Vec<Duration>,
}

/// One way to do a job: it runs for about the given time.
pub type Side<'a> = Box<dyn FnMut(Duration) -> Tally + 'a>;

#[derive(Clone, Copy, PartialEq)]
pub enum Metric {
    /// Calls per CPU second of the busiest node, all its threads counted.
    Capacity,
    Throughput,
    /// Of all nodes together, for one call.
    ServerCpu,
    Latency,
}

#[derive(Clone, Copy, Serialize)]
pub enum Target {
    None,
    AtLeast(f64),
    AtMost(f64),
}

#[derive(Clone, Default, Serialize)]
struct Figure {
    median: f64,
    /// Half the range of the samples, over their median.
    spread: f64,
    calls_per_second: Option<f64>,
    p50_us: Option<f64>,
    p99_us: Option<f64>,
}

#[derive(Serialize)]
pub struct Row {
    pub case: String,
    unit: &'static str,
    ours: Figure,
    pub beside: String,
    theirs: Option<Figure>,
    /// The median of ours over theirs; or ours, if there is nothing beside it.
    pub ratio: f64,
    target: Target,
    is_met: Option<bool>,
}

pub struct Bench {
    pub options: Options,
    rows: Vec<Row>,
}

/// The CPU time of all of a server's threads, in seconds.
pub fn cpu_time(server: &Server) -> f64 {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: both calls write only to the places that they are given.
    assert!(unsafe {
        libc::clock_getcpuclockid(server.pid() as i32, &mut clock) == 0
            && libc::clock_gettime(clock, &mut time) == 0
    });
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

fn sample(side: &mut Side, servers: &[Server], metric: Metric, duration: Duration) -> Figure {
    let (before, began): (Vec<_>, _) = (servers.iter().map(cpu_time).collect(), std::time::Instant::now());
    let Tally { calls, mut latencies } = side(duration);
    let (calls, wall) = (calls as f64, began.elapsed().as_secs_f64());
    let used: Vec<f64> =
        servers.iter().zip(before).map(|(server, before)| cpu_time(server) - before).collect();
    latencies.sort();
    let percentile =
        |percent: usize| latencies.get(latencies.len() * percent / 100).map(|time| time.as_secs_f64() * 1e6);
    let median = match metric {
        Metric::Capacity => calls / used.iter().copied().fold(0.0, f64::max),
        Metric::Throughput => calls / wall,
        Metric::ServerCpu => used.iter().sum::<f64>() / calls * 1e9,
        Metric::Latency => percentile(50).expect("the driver records latencies"),
    };
    Figure {
        median,
        spread: 0.0,
        calls_per_second: Some(calls / wall),
        p50_us: percentile(50),
        p99_us: percentile(99),
    }
}

fn middle(mut samples: Vec<Figure>) -> Figure {
    samples.sort_by(|left, right| left.median.total_cmp(&right.median));
    let range = samples[samples.len() - 1].median - samples[0].median;
    let middle = samples.swap_remove(samples.len() / 2);
    Figure { spread: range / 2.0 / middle.median, ..middle }
}

impl Bench {
    pub fn new(options: Options) -> Self {
        Self { options, rows: Vec::new() }
    }

    pub fn wants(&self, case: &str) -> bool {
        case.contains(&self.options.case)
    }

    /// Samples hotsplit and each alternative in turn, so that noise falls on all alike.
    pub fn compare<'a, 'b: 'a>(
        &mut self,
        case: &str,
        servers: &[Server],
        metric: Metric,
        ours: Side<'a>,
        others: Vec<(&str, Target, Side<'b>)>,
    ) {
        if !self.wants(case) {
            return;
        }
        let (rounds, duration) = if self.options.quick { (3, ms(80)) } else { (11, ms(120)) };
        // A node's share of the time must dwarf the cost of waking it.
        let duration =
            if metric == Metric::Capacity { duration * (1 + servers.len() as u32 / 12) } else { duration };
        let (labels, others): (Vec<_>, Vec<_>) =
            others.into_iter().map(|(name, target, side)| ((name, target), side)).unzip();
        let mut sides: Vec<_> = std::iter::once(ours)
            .chain(others.into_iter().map(|side| side as Side<'a>))
            .map(|side| (side, Vec::new()))
            .collect();
        for _ in 0..rounds {
            for (side, samples) in &mut sides {
                side(duration / 4);
                samples.push(sample(side, servers, metric, duration));
            }
        }
        let mut samples = sides.into_iter().map(|(_, samples)| samples);
        let unit = match metric {
            Metric::Capacity => "calls/CPU s",
            Metric::Throughput => "calls/s",
            Metric::ServerCpu => "ns of CPU",
            Metric::Latency => "us",
        };
        let ours = samples.next().unwrap();
        for ((name, target), theirs) in labels.into_iter().zip(samples) {
            // Taken within each round, as the machine's speed drifts between rounds.
            let mut ratios: Vec<f64> =
                ours.iter().zip(&theirs).map(|(ours, theirs)| ours.median / theirs.median).collect();
            ratios.sort_by(f64::total_cmp);
            self.add(
                case,
                unit,
                middle(ours.clone()),
                Some((name, middle(theirs))),
                ratios[rounds / 2],
                target,
            );
        }
    }

    /// A figure that is measured once.
    pub fn note(
        &mut self,
        case: &str,
        unit: &'static str,
        ours: f64,
        theirs: Option<(&str, f64)>,
        target: Target,
    ) {
        let figure = |median| Figure { median, ..Figure::default() };
        let ratio = ours / theirs.map_or(1.0, |(_, theirs)| theirs);
        self.add(
            case,
            unit,
            figure(ours),
            theirs.map(|(name, theirs)| (name, figure(theirs))),
            ratio,
            target,
        );
    }

    fn add(
        &mut self,
        case: &str,
        unit: &'static str,
        ours: Figure,
        theirs: Option<(&str, Figure)>,
        ratio: f64,
        target: Target,
    ) {
        let (beside, theirs) =
            theirs.map_or((String::new(), None), |(name, figure)| (name.into(), Some(figure)));
        let is_met = match target {
            Target::None => None,
            Target::AtLeast(least) => Some(ratio >= least),
            Target::AtMost(most) => Some(ratio <= most),
        };
        let row = Row { case: case.into(), unit, ours, beside, theirs, ratio, target, is_met };
        eprintln!("{:3} {}", self.rows.len() + 1, row.line());
        self.rows.push(row);
    }

    pub fn finish(self) {
        let mut table = String::from(
            "| Case | Unit | hotsplit | Beside | Theirs | Ratio | Target | Wall clock (calls/s, p50/p99 us): ours; theirs |\n|---|---|--:|---|--:|--:|---|---|\n",
        );
        self.rows.iter().for_each(|row| writeln!(table, "{}", row.line()).unwrap());
        print!("\n{table}");
        let out = &self.options.out;
        std::fs::create_dir_all(out).unwrap();
        let version =
            std::process::Command::new(hotsplit_tests::server::program()).arg("--version").output().unwrap();
        let cores = std::thread::available_parallelism().unwrap();
        let json = serde_json::json!({ "server": String::from_utf8_lossy(&version.stdout).trim(), "cores": cores, "rows": self.rows });
        std::fs::write(out.join("results.json"), format!("{json:#}\n")).unwrap();
        std::fs::write(out.join("results.md"), table).unwrap();
        if let Some(chart) = crate::chart::capacity(&self.rows) {
            std::fs::write(out.join("capacity.svg"), chart).unwrap();
        }
        let count = |is_met| self.rows.iter().filter(|row| row.is_met == Some(is_met)).count();
        println!(
            "\n{} targets met, {} missed. The files are in {}.",
            count(true),
            count(false),
            out.display()
        );
    }
}

fn short(number: f64) -> String {
    match number {
        1e6.. => format!("{:.2}M", number / 1e6),
        1e4.. => format!("{:.0}k", number / 1e3),
        100.0.. => format!("{number:.0}"),
        _ => format!("{number:.1}"),
    }
}

impl Figure {
    fn text(&self) -> String {
        short(self.median)
            + &self.calls_per_second.map(|_| format!(" ±{:.0}%", self.spread * 100.0)).unwrap_or_default()
    }

    fn wall_clock(&self) -> Option<String> {
        Some(format!("{}, {}/{}", short(self.calls_per_second?), short(self.p50_us?), short(self.p99_us?)))
    }
}

impl Row {
    fn line(&self) -> String {
        let verdict = if self.is_met == Some(true) { "met" } else { "**missed**" };
        let target = match self.target {
            Target::None => String::new(),
            Target::AtLeast(least) => format!("≥ {} {verdict}", (least * 100.0).round() / 100.0),
            Target::AtMost(most) => format!("≤ {most} {verdict}"),
        };
        let (theirs, ratio) = self
            .theirs
            .as_ref()
            .map(|theirs| (theirs.text(), format!("{:.2}", self.ratio)))
            .unwrap_or_default();
        let wall: Vec<_> =
            std::iter::once(&self.ours).chain(&self.theirs).filter_map(Figure::wall_clock).collect();
        format!(
            "| {} | {} | {} | {} | {theirs} | {ratio} | {target} | {} |",
            self.case,
            self.unit,
            self.ours.text(),
            self.beside,
            wall.join("; ")
        )
    }
}
