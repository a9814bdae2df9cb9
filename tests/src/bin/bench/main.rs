//! `scripts/bench`: each job beside its alternatives, in one run. `docs/performance.md` has the method.

mod chart;
mod drive;
mod interfaces;
mod jobs;
mod raw;
mod report;
mod scaling;
mod sizes;
mod workloads;

use std::path::PathBuf;

use clap::Parser;

use self::report::Bench;

/// Measures hotsplit beside plain Redis and the hand-made recipes, on clusters of its own.
#[derive(Parser)]
pub struct Options {
    /// Shorter samples, and no 24-shard cluster or 2,000,000-member board.
    #[arg(long)]
    quick: bool,
    /// Only these sections: scaling, interfaces, workloads, sizes.
    #[arg(long, value_delimiter = ',', value_parser = ["scaling", "interfaces", "workloads", "sizes"])]
    only: Vec<String>,
    /// Only the cases whose name contains this.
    #[arg(long, default_value = "")]
    case: String,
    /// Where to write results.json, results.md and capacity.svg.
    #[arg(long, default_value = "target/bench")]
    out: PathBuf,
}

fn main() {
    let mut bench = Bench::new(Options::parse());
    hotsplit_tests::server::clean_up_on_signal();
    type Section = fn(&mut Bench);
    let sections: [(&str, Section); 4] = [
        ("scaling", scaling::run),
        ("interfaces", interfaces::run),
        ("workloads", workloads::run),
        ("sizes", sizes::run),
    ];
    for (name, run) in sections {
        if bench.options.only.is_empty() || bench.options.only.iter().any(|only| only == name) {
            run(&mut bench);
        }
    }
    bench.finish();
}
