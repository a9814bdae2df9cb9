//! `scripts/cluster`.

use std::process::{Command, ExitCode};

use clap::Parser;
use hotsplit_tests::Spec;

/// Runs a local cluster with the module, until it is stopped or until a command ends.
#[derive(Parser)]
struct Options {
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..=64))]
    shards: u8,
    /// For each shard.
    #[arg(long, default_value_t = 0, value_parser = clap::value_parser!(u8).range(0..=3))]
    replicas: u8,
    /// The first of the nodes' ports. Free ones by default.
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..=65_000))]
    port: Option<u16>,
    /// A command to run, with REDIS_URL set.
    #[arg(last = true)]
    command: Vec<String>,
}

fn main() -> ExitCode {
    let Options { shards, replicas, port, command } = Options::parse();
    hotsplit_tests::server::clean_up_on_signal();
    let cluster = Spec {
        shards: shards.into(),
        replicas: replicas.into(),
        first_port: port,
        node_timeout_ms: 5000,
        ..Spec::default()
    }
    .start();
    let Some((program, arguments)) = command.split_first() else {
        println!("The cluster is ready: redis-cli -c -p {}", cluster[0].port);
        loop {
            std::thread::park();
        }
    };
    let status = Command::new(program).args(arguments).env("REDIS_URL", cluster[0].url()).status();
    if status.unwrap_or_else(|error| panic!("cannot run {program}: {error}")).success() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
