//! Callers that each make one call at a time: tasks, or threads.

use std::pin::Pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use hotsplit::placement::slot;
use hotsplit_tests::{Cluster, in_parallel};
use rand::prelude::*;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, IntoConnectionInfo};
use tokio::runtime::Runtime;

use crate::report::{Side, Tally};

/// Timing every call would cost as much as a cached one takes.
const TIMED_EVERY: u64 = 16;

/// One thread for the application, which leaves the other core to the servers.
pub static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap());

/// Lets a task be spawned as an application spawns it, though Rust cannot name an async closure's future to
/// require `Send` of it. A `LocalSet` would schedule the tasks apart from their connections.
struct OnOneThread<F>(Pin<Box<F>>);

// SAFETY: it is spawned, polled to its end and dropped by the one thread that is driving `RUNTIME`.
unsafe impl<F> Send for OnOneThread<F> {}

impl<F: Future> Future for OnOneThread<F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<F::Output> {
        self.0.as_mut().poll(context)
    }
}

fn sum(tallies: Vec<Tally>) -> Tally {
    Tally {
        calls: tallies.iter().map(|tally| tally.calls).sum(),
        latencies: tallies.into_iter().flat_map(|tally| tally.latencies).collect(),
    }
}

/// Runs a call over and over until `is_over`. `caller` is its own state, and the number is a fresh random one.
pub async fn repeat<C>(caller: &mut C, is_over: impl Fn() -> bool, call: impl AsyncFn(&mut C, u64)) -> Tally {
    let (mut tally, mut rng) = (Tally::default(), SmallRng::from_rng(&mut rand::rng()));
    while tally.calls == 0 || !is_over() {
        let began = (tally.calls % TIMED_EVERY == 0).then(Instant::now);
        call(caller, rng.random()).await;
        tally.latencies.extend(began.map(|began| began.elapsed()));
        tally.calls += 1;
    }
    tally
}

pub fn tasks<'a, C: Clone + 'static>(
    count: usize,
    caller: C,
    call: impl AsyncFn(&mut C, u64) + Clone + 'static,
) -> Side<'a> {
    tasks_of(vec![caller; count], call)
}

pub fn tasks_of<'a, C: Clone + 'static>(
    callers: Vec<C>,
    call: impl AsyncFn(&mut C, u64) + Clone + 'static,
) -> Side<'a> {
    Box::new(move |duration| {
        let is_over = stop_after(duration);
        let spawn = |mut caller: C| {
            let (call, is_over) = (call.clone(), is_over.clone());
            RUNTIME.spawn(OnOneThread(Box::pin(async move {
                repeat(&mut caller, || is_over.load(Relaxed), call).await
            })))
        };
        let running: Vec<_> = callers.iter().cloned().map(spawn).collect();
        sum(RUNTIME.block_on(futures_util::future::try_join_all(running)).unwrap())
    })
}

pub fn stop_after(duration: Duration) -> Arc<AtomicBool> {
    let is_over = Arc::new(AtomicBool::new(false));
    let flag = is_over.clone();
    std::thread::spawn(move || (std::thread::sleep(duration), flag.store(true, Relaxed)));
    is_over
}

pub fn threads<'a, C: Send + 'a>(callers: Vec<C>, call: impl Fn(&mut C, u64) + Sync + 'a) -> Side<'a> {
    let callers: Vec<_> = callers.into_iter().map(parking_lot::Mutex::new).collect();
    Box::new(move |duration| {
        let is_over = stop_after(duration);
        sum(in_parallel(callers.len(), |index| {
            let caller = &mut *callers[index].lock();
            let calls = repeat(caller, || is_over.load(Relaxed), async |caller, number| call(caller, number));
            futures_util::FutureExt::now_or_never(calls).expect("nothing in it waits")
        }))
    })
}

/// For calls that wait only now and then: each thread drives one caller.
pub fn async_threads<'a, C: Clone + Sync + 'a>(
    count: usize,
    caller: C,
    call: impl AsyncFn(&mut C, u64) + Clone + Sync + 'a,
) -> Side<'a> {
    Box::new(move |duration| {
        let is_over = stop_after(duration);
        sum(in_parallel(count, |_| {
            RUNTIME.block_on(repeat(&mut caller.clone(), || is_over.load(Relaxed), call.clone()))
        }))
    })
}

pub fn redis_client(url: String) -> redis::Client {
    let info = url.into_connection_info().unwrap();
    let tcp = info.tcp_settings().clone().set_nodelay(true);
    redis::Client::open(info.set_tcp_settings(tcp)).unwrap()
}

pub fn connect(url: String, config: AsyncConnectionConfig) -> MultiplexedConnection {
    let config = config.set_response_timeout(None).set_pipeline_buffer_size(4096);
    RUNTIME.block_on(redis_client(url).get_multiplexed_async_connection_with_config(&config)).unwrap()
}

/// redis-rs at its fastest on a cluster: a multiplexed connection to each node, routed by a fixed table.
#[derive(Clone)]
pub struct Plain {
    connections: Vec<MultiplexedConnection>,
    owners: Arc<[usize]>,
}

impl Plain {
    pub fn new(cluster: &Cluster) -> Self {
        let topology = cluster.topology();
        let open = |node: &hotsplit_core::topology::Node| {
            connect(format!("redis://{}", node.address), AsyncConnectionConfig::new())
        };
        Self {
            connections: topology.nodes.iter().map(open).collect(),
            owners: (0..16384).map(|slot| topology.owner_index(slot).unwrap()).collect(),
        }
    }

    pub fn to(&mut self, key: &str) -> &mut MultiplexedConnection {
        &mut self.connections[self.owners[usize::from(slot(key.as_bytes()))]]
    }
}

pub fn cluster_connection(cluster: &Cluster) -> redis::cluster_async::ClusterConnection {
    RUNTIME
        .block_on(redis::cluster::ClusterClient::new(cluster.urls()).unwrap().get_async_connection())
        .unwrap()
}
