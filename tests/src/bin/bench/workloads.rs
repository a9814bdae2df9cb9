//! Values through the async client: mixes of keys, shares of writes, sizes, and the local cache.

use std::sync::Arc;
use std::time::Duration;

use hotsplit_tests::Cluster;
use rand::prelude::*;
use redis::{AsyncCommands, AsyncConnectionConfig};

use crate::drive::{self, Plain, RUNTIME, async_threads, tasks};
use crate::report::Metric::{Capacity, Throughput};
use crate::report::{Bench, Side, Target};

const KEYS: u64 = 1_000_000;

#[derive(Clone)]
struct Mix {
    /// Drawn ahead of time.
    keys: Arc<[String]>,
    write_percent: u64,
    value: Arc<[u8]>,
}

impl Mix {
    fn hot(cluster: &Cluster, write_percent: u64, bytes: usize) -> Self {
        let (key, value) = (format!("hot-{bytes}"), vec![7; bytes]);
        let client = cluster.client();
        (1..=10)
            .map(|copy| format!("{key}:{copy}"))
            .chain([key.clone()])
            .for_each(|key| client.set(key, &value).unwrap());
        Self { keys: [key].into(), write_percent, value: value.into() }
    }

    /// Over a million keys. With no exponent, uniform.
    fn spread(exponent: Option<f64>, write_percent: u64) -> Self {
        let (mut rng, zipf) =
            (StdRng::seed_from_u64(1), rand_distr::Zipf::new(KEYS as f64, exponent.unwrap_or(0.0)).unwrap());
        Self {
            keys: (0..2 * KEYS).map(|_| format!("key:{}", rng.sample(zipf) as u64 - 1)).collect(),
            write_percent,
            value: [7; 100].into(),
        }
    }

    fn pick(&self, number: u64) -> (&str, bool) {
        (&self.keys[(number >> 32) as usize % self.keys.len()], number % 100 < self.write_percent)
    }

    fn ours<'a>(&self, cluster: &Cluster, callers: usize) -> Side<'a> {
        let mix = self.clone();
        tasks(callers, RUNTIME.block_on(cluster.async_client()), async move |client, number| {
            match mix.pick(number) {
                (key, true) => client.set(key, &*mix.value).await.unwrap(),
                (key, false) => assert_eq!(client.get::<Vec<u8>>(key).await.unwrap().len(), mix.value.len()),
            }
        })
    }

    fn plain<'a>(&self, cluster: &Cluster, callers: usize) -> Side<'a> {
        let mix = self.clone();
        tasks(callers, Plain::new(cluster), async move |plain, number| match mix.pick(number) {
            (key, true) => plain.to(key).set(key, &*mix.value).await.unwrap(),
            (key, false) => {
                assert_eq!(plain.to(key).get::<_, Vec<u8>>(key).await.unwrap().len(), mix.value.len())
            }
        })
    }

    fn cluster_client<'a>(&self, cluster: &Cluster, callers: usize) -> Side<'a> {
        let mix = self.clone();
        tasks(callers, drive::cluster_connection(cluster), async move |connection, number| {
            match mix.pick(number) {
                (key, true) => connection.set(key, &*mix.value).await.unwrap(),
                (key, false) => {
                    assert_eq!(connection.get::<_, Vec<u8>>(key).await.unwrap().len(), mix.value.len())
                }
            }
        })
    }

    fn ten_copies<'a>(&self, cluster: &Cluster, callers: usize) -> Side<'a> {
        let (mix, copies): (_, Arc<[String]>) =
            (self.clone(), (1..=10).map(|copy| format!("{}:{copy}", self.keys[0])).collect());
        tasks(callers, Plain::new(cluster), async move |plain, number| {
            if !mix.pick(number).1 {
                let key = &copies[(number >> 32) as usize % 10];
                return assert_eq!(
                    plain.to(key).get::<_, Vec<u8>>(key).await.unwrap().len(),
                    mix.value.len()
                );
            }
            for key in copies.iter() {
                let () = plain.to(key).set(key, &*mix.value).await.unwrap();
            }
        })
    }
}

pub fn run(bench: &mut Bench) {
    let cluster = Cluster::new(6, 0);
    for write_percent in [0, 1, 10, 50] {
        let (mix, case) = (
            Mix::hot(&cluster, write_percent, 100),
            format!("One hot key, {write_percent}% writes, 512 tasks, 6 shards"),
        );
        let target = if write_percent == 10 { Target::AtLeast(2.0) } else { Target::None };
        let others = vec![
            ("one key", target, mix.plain(&cluster, 512)),
            ("ten copies", target, mix.ten_copies(&cluster, 512)),
        ];
        bench.compare(&case, &cluster.nodes, Capacity, mix.ours(&cluster, 512), others);
    }
    for callers in [1, 512] {
        let (mix, case) = (Mix::hot(&cluster, 50, 100), format!("One hot key, 50% writes: async, {callers}"));
        bench.compare(
            &case,
            &cluster.nodes,
            Throughput,
            mix.ours(&cluster, callers),
            vec![("redis-rs", Target::AtLeast(0.9), mix.plain(&cluster, callers))],
        );
    }
    for bytes in [16, 1 << 10, 64 << 10, 1 << 20] {
        let (mix, case) = (Mix::hot(&cluster, 0, bytes), format!("Value read, {bytes} B: async, 64"));
        bench.compare(
            &case,
            &cluster.nodes,
            Throughput,
            mix.ours(&cluster, 64),
            vec![("redis-rs", Target::None, mix.plain(&cluster, 64))],
        );
    }
    local_cache(bench, &cluster);
    drop(cluster);
    many_keys(bench, &Cluster::new(12, 0));
}

fn many_keys(bench: &mut Bench, cluster: &Cluster) {
    let mut commands = vec![Vec::new(); cluster.nodes.len()];
    let (topology, value) = (cluster.topology(), "v".repeat(100));
    for key in (0..KEYS).map(|number| format!("key:{number}")) {
        commands[topology.owner_index(hotsplit::placement::slot(key.as_bytes())).unwrap()]
            .push(format!("SET {key} {value}"));
    }
    for (node, commands) in topology.nodes.iter().zip(commands) {
        cluster
            .nodes
            .iter()
            .find(|server| server.port == node.address.port)
            .unwrap()
            .cli()
            .pipeline(commands);
    }
    for (exponent, target) in [(0.99, Target::None), (1.2, Target::AtLeast(2.0))] {
        let (mix, case) = (
            Mix::spread(Some(exponent), 0),
            format!("Zipf {exponent} over a million keys, 512 tasks, 12 shards"),
        );
        let others = vec![
            ("redis-rs cluster client", target, mix.cluster_client(cluster, 512)),
            ("redis-rs, routed by hand", Target::None, mix.plain(cluster, 512)),
        ];
        bench.compare(&case, &cluster.nodes, Capacity, mix.ours(cluster, 512), others);
    }
    for (write_percent, callers) in [(0, 1), (0, 512), (50, 512)] {
        let (mix, case) = (
            Mix::spread(None, write_percent),
            format!("Uniform keys, {write_percent}% writes: async, {callers}"),
        );
        let others = vec![
            ("redis-rs cluster client", Target::AtLeast(0.9), mix.cluster_client(cluster, callers)),
            ("redis-rs, routed by hand", Target::None, mix.plain(cluster, callers)),
        ];
        bench.compare(&case, &cluster.nodes, Throughput, mix.ours(cluster, callers), others);
    }
}

fn local_cache(bench: &mut Bench, cluster: &Cluster) {
    let key = Mix::hot(cluster, 0, 1 << 10).keys[0].clone();
    let key = key.as_str();
    for threads in [1, 2] {
        let cached = RUNTIME.block_on(cluster.async_client()).max_age(Duration::from_secs(1));
        let ours = async_threads(threads, cached, async |cached, _| {
            assert_eq!(cached.get::<Vec<u8>>(key).await.unwrap().len(), 1 << 10)
        });
        let config = AsyncConnectionConfig::new().set_cache_config(redis::caching::CacheConfig::new());
        let connection =
            drive::connect(format!("{}?protocol=resp3", cluster[cluster.owner(key)].url()), config);
        let theirs = async_threads(threads, connection, async |connection, _| {
            assert_eq!(connection.get::<_, Vec<u8>>(key).await.unwrap().len(), 1 << 10)
        });
        let case = format!("Local cache hit, 1 KB, {threads} thread(s)");
        bench.compare(
            &case,
            &cluster.nodes,
            Throughput,
            ours,
            vec![("redis-rs cache-aio", Target::AtLeast(5.0), theirs)],
        );
    }
}
