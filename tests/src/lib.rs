//! The launcher that the tests, the demo and the benchmark share, and the fault harness.
//!
//! Every server listens on loopback only, and ends with the value that owns it.

pub mod cli;
pub mod cluster;
mod faults;
pub mod haproxy;
pub mod history;
pub mod load;
pub mod messages;
pub mod proxy;
pub mod server;
pub mod soak;

use std::time::{Duration, Instant};

pub use self::cli::Cli;
pub use self::cluster::{Cluster, Spec};
pub use self::server::Server;

const PATIENCE: Duration = Duration::from_secs(40);

pub fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// Waits for a condition, and panics if it does not come.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(ms(10));
    }
}

/// Runs `work` on that many threads at once, and collects the results in order.
pub fn in_parallel<T: Send>(threads: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let start = std::sync::Barrier::new(threads);
    std::thread::scope(|scope| {
        let (start, work) = (&start, &work);
        let running: Vec<_> =
            (0..threads).map(|index| scope.spawn(move || (start.wait(), work(index)).1)).collect();
        running.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// Asserts that a reply, as [`Cli::say`] shows it, starts with this text.
#[macro_export]
macro_rules! assert_starts {
    ($reply:expr, $start:expr) => {{
        let (reply, start) = (&$reply, &$start);
        assert!(reply.starts_with(start), "expected `{start}...` from {}, got `{reply}`", stringify!($reply));
    }};
}

/// Runs the Rust examples of the manual.
#[cfg(doctest)]
#[doc = concat!(include_str!("../../README.md"), include_str!("../../docs/stock.md"), include_str!("../../docs/leaderboards.md"))]
struct Manual;
