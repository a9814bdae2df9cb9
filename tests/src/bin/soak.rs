//! `scripts/soak`.

use clap::Parser;

/// Runs all four kinds of key through random reshards, re-splits, failovers and kills.
#[derive(Parser)]
struct Options {
    /// Chooses the faults. Random by default.
    #[arg(long)]
    seed: Option<u64>,
    /// How many faults; each takes a few seconds.
    #[arg(long, default_value_t = 120)]
    faults: usize,
}

fn main() {
    let options = Options::parse();
    hotsplit_tests::server::clean_up_on_signal();
    hotsplit_tests::soak::run(options.seed.unwrap_or_else(rand::random), options.faults);
}
