//! Concurrent callers on each kind of key, each checked against a model, to run under any fault.
//!
//! Half of the callers use the Rust client, and half send raw commands to sub-keys on every shard.

mod board;
mod counter;
mod stock;
mod value;

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use hotsplit::blocking::Client;
use hotsplit::placement::sub_key;
use hotsplit::{Error, Result};
use hotsplit_core::ErrorExt;
use parking_lot::Mutex;
use rand::prelude::*;
use redis::{FromRedisValue, Value};

use crate::{Cli, Cluster, eventually, ms};

/// No load runs for longer, whatever becomes of its test.
const MAX_RUN_TIME: Duration = Duration::from_secs(24 * 3600);

pub const VALUE: &str = "load:value";
pub const COUNTER: &str = "load:counter";
pub const STOCK: &str = "load:stock";
pub const BOARD: &str = "load:board";
pub const SPLIT_KEYS: [&str; 3] = [COUNTER, STOCK, BOARD];
pub const ALL_KEYS: [&str; 4] = [VALUE, COUNTER, STOCK, BOARD];

trait Workload: Send + Sync {
    fn callers(&self) -> usize;
    /// One call, checked as far as it can be by itself.
    fn step(&self, caller: &mut Caller) -> Result<()>;
    /// With all callers stopped and the cluster whole.
    fn check(&self, client: &Client);
}

struct Caller {
    index: usize,
    client: Client,
    cli: Cli,
    rng: StdRng,
}

impl Caller {
    fn is_raw(&self) -> bool {
        self.index % 2 == 1
    }

    /// `HOTSPLIT.<command> <key> <arguments>`, mostly through one of a dozen sub-keys of the key.
    fn raw<T: FromRedisValue>(&mut self, command: &str, key: &str, arguments: &str) -> Result<T> {
        let name = match self.rng.random_range(0..14) {
            slot @ 0..12 => sub_key(key.as_bytes(), slot * 1365 + 7),
            12 => sub_key(key.as_bytes(), hotsplit::placement::slot(key.as_bytes())),
            _ => key.into(),
        };
        let line = format!("HOTSPLIT.{command} {} {arguments}", String::from_utf8(name).unwrap());
        match self.cli.run(&crate::cli::words(&line)) {
            Value::ServerError(error) => Err(match (error.code(), error.details().unwrap_or_default()) {
                (code @ ("CLUSTERDOWN" | "UNBLOCKED"), detail) => Error::Unknown(format!("{code} {detail}")),
                (code @ ("LOADING" | "READONLY" | "MOVED" | "ASK"), detail) => {
                    Error::TryAgain(format!("{code} {detail}"))
                }
                (code, detail) => Error::from_reply(code, detail),
            }),
            reply => Ok(redis::from_redis_value(reply)?),
        }
    }
}

/// Whether a write surely happened, or else may have.
fn is_sure<T>(outcome: &Result<T>) -> Option<bool> {
    match outcome {
        Ok(_) => Some(true),
        Err(Error::Unknown(_)) => Some(false),
        Err(_) => None,
    }
}

/// Repeats a call until it works, for a cluster that is only just whole again.
fn retried<T>(mut call: impl FnMut() -> Result<T>) -> T {
    let mut outcome = call();
    eventually("the call works", || {
        if matches!(outcome, Err(Error::TryAgain(_) | Error::Unknown(_))) {
            outcome = call();
            return false;
        }
        true
    });
    outcome.unwrap()
}

#[derive(Default)]
struct Shared {
    is_stopped: AtomicBool,
    errors: Mutex<Vec<Error>>,
}

pub struct Load {
    shared: Arc<Shared>,
    client: Client,
    workloads: Vec<Arc<dyn Workload>>,
    rng: StdRng,
    /// Each caller's thread, and its count of calls that worked.
    callers: Vec<(JoinHandle<()>, Arc<AtomicU64>)>,
}

impl Load {
    /// Creates these keys, of [`ALL_KEYS`], and starts their callers.
    pub fn start(cluster: &Cluster, keys: &[&str], seed: u64) -> Self {
        let mut load = Self::create(cluster, keys, seed);
        load.start_callers(cluster, |_| true);
        load.run_on();
        load
    }

    /// As [`Self::start`], with only the callers that send raw commands, which suit a module of any version.
    pub fn start_raw(cluster: &Cluster, keys: &[&str], seed: u64) -> Self {
        let mut load = Self::create(cluster, keys, seed);
        load.start_callers(cluster, Caller::is_raw);
        load.run_on();
        load
    }

    fn create(cluster: &Cluster, keys: &[&str], seed: u64) -> Self {
        let options = cluster.spec.client_options().read_from_replicas();
        let (client, mut cli) = (Client::connect_with(cluster.urls(), options).unwrap(), cluster.cli());
        let create = |key: &&str| -> Arc<dyn Workload> {
            match *key {
                VALUE => Arc::new(value::Value::create(&mut cli)),
                COUNTER => Arc::new(counter::Counter::create(&mut cli)),
                STOCK => Arc::new(stock::Stock::create(&mut cli)),
                _ => Arc::new(board::Board::create(&mut cli)),
            }
        };
        let workloads = keys.iter().map(create).collect();
        Self {
            shared: Arc::default(),
            client,
            workloads,
            rng: StdRng::seed_from_u64(seed),
            callers: Vec::new(),
        }
    }

    fn start_callers(&mut self, cluster: &Cluster, is_wanted: fn(&Caller) -> bool) {
        let began = Instant::now();
        self.shared.is_stopped.store(false, SeqCst);
        for (workload, index) in self
            .workloads
            .iter()
            .flat_map(|workload| (0..workload.callers()).map(|index| (workload.clone(), index)))
        {
            let rng = StdRng::from_rng(&mut self.rng);
            let mut caller = Caller { index, client: self.client.clone(), cli: cluster.cli(), rng };
            if !is_wanted(&caller) {
                continue;
            }
            let (shared, calls) = (self.shared.clone(), Arc::new(AtomicU64::new(0)));
            let counted = calls.clone();
            let run = move || {
                while !shared.is_stopped.load(SeqCst) && began.elapsed() < MAX_RUN_TIME {
                    match workload.step(&mut caller) {
                        Ok(()) => _ = counted.fetch_add(1, SeqCst),
                        Err(error) => {
                            shared.errors.lock().push(error);
                            std::thread::sleep(ms(20));
                        }
                    }
                    std::thread::sleep(Duration::from_micros(caller.rng.random_range(0..6000)));
                }
            };
            self.callers.push((std::thread::spawn(run), calls));
        }
    }

    /// Lets the callers get on once more, and returns their errors.
    fn stop_callers(&mut self) -> Vec<Error> {
        self.run_on();
        self.shared.is_stopped.store(true, SeqCst);
        self.callers.drain(..).for_each(|(thread, _)| thread.join().unwrap());
        std::mem::take(&mut *self.shared.errors.lock())
    }

    /// Replaces the callers by a full set, whose raw connections are new, and does not wait for those.
    /// The keys and their models go on. Returns the errors so far, of any sort.
    pub fn replace_callers(&mut self, cluster: &Cluster) -> Vec<Error> {
        let errors = self.stop_callers();
        self.start_callers(cluster, |_| true);
        errors
    }

    /// How many calls of the present callers have worked.
    pub fn answered(&self) -> u64 {
        assert!(!self.callers.iter().any(|(thread, _)| thread.is_finished()), "a caller saw a wrong answer");
        self.callers.iter().map(|(_, calls)| calls.load(SeqCst)).sum()
    }

    /// Waits until every caller has made some more calls that worked.
    pub fn run_on(&self) {
        for (thread, calls) in &self.callers {
            let target = calls.load(SeqCst) + 3;
            eventually("the callers get on", || thread.is_finished() || calls.load(SeqCst) >= target);
            assert!(!thread.is_finished(), "a caller saw a wrong answer");
        }
    }

    /// Stops the callers and checks each key. Returns their errors, which are all of the passing sort.
    pub fn finish(mut self) -> Vec<Error> {
        let errors = self.stop_callers();
        self.workloads.iter().for_each(|workload| workload.check(&self.client));
        let lasting: Vec<_> =
            errors.iter().filter(|error| !matches!(error, Error::TryAgain(_) | Error::Unknown(_))).collect();
        assert!(lasting.is_empty(), "{lasting:#?}");
        errors
    }

    /// As [`Self::finish`], for faults that a plain key would not notice.
    #[track_caller]
    pub fn finish_without_errors(self) {
        assert_eq!(self.finish(), []);
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.shared.is_stopped.store(true, SeqCst);
    }
}
