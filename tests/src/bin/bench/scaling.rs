//! Capacity against the number of shards, and the cost of one call to a server.

use std::cell::Cell;
use std::time::Instant;

use hotsplit_tests::cli::Wire;
use hotsplit_tests::haproxy::Haproxy;
use hotsplit_tests::{Cluster, Spec};

use crate::jobs::{Data, Job, VALUE, id};
use crate::raw::{self, DEPTH, Lane};
use crate::report::Metric::{Capacity, Latency, ServerCpu};
use crate::report::{Bench, Side, Tally, Target};

pub const SHARDS: [usize; 4] = [3, 6, 12, 24];
pub const ONE_KEY: &str = "one key";
pub const TEN_COPIES: &str = "ten copies";
const MEMBERS: u64 = 100_000;

pub fn read_case(shards: usize) -> String {
    format!("Value read, {shards} shards")
}

pub fn run(bench: &mut Bench) {
    let most_shards = if bench.options.quick { 12 } else { 24 };
    for shards in SHARDS.into_iter().filter(|&shards| shards <= most_shards) {
        let cluster = Cluster::new(shards, 0);
        let data = Data::create(&cluster, MEMBERS);
        capacities(bench, &cluster, data);
        match shards {
            3 => costs(bench, &cluster, data),
            6 => balancer(bench, &cluster, data),
            _ => {}
        }
    }
    replicas(bench);
    overhead(bench);
}

fn one_key<'a>(cluster: &Cluster, data: Data, job: Job) -> Side<'a> {
    raw::side(DEPTH, [data.plain_lane(cluster, job, "")])
}

/// Adds up the calls that a side makes.
pub fn counted<'a>(mut side: Side<'a>, calls: &'a Cell<u64>) -> Side<'a> {
    Box::new(move |duration| {
        let tally = side(duration);
        calls.set(calls.get() + tally.calls);
        tally
    })
}

fn capacities(bench: &mut Bench, cluster: &Cluster, data: Data) {
    let shards = cluster.nodes.len();
    let times = |share: f64| if shards <= 12 { Target::AtLeast(share * shards as f64) } else { Target::None };
    let ours = |job| raw::side(DEPTH, data.our_lanes(cluster, job));
    let by_hand =
        |job| raw::side(DEPTH, (1..=10).map(|copy| data.plain_lane(cluster, job, &format!(":{copy}"))));
    let case = |job: Job| format!("{}, {shards} shards", job.title());

    let over_recipe = [(12, 2.5), (24, 5.0)]
        .iter()
        .find(|target| target.0 == shards)
        .map_or(Target::None, |target| Target::AtLeast(target.1));
    let others = vec![
        (ONE_KEY, times(0.9), one_key(cluster, data, Job::Get)),
        (TEN_COPIES, over_recipe, by_hand(Job::Get)),
    ];
    bench.compare(&read_case(shards), &cluster.nodes, Capacity, ours(Job::Get), others);
    if shards == 6 {
        bench.compare(
            &case(Job::Read),
            &cluster.nodes,
            Capacity,
            ours(Job::Read),
            vec![(ONE_KEY, times(0.9), one_key(cluster, data, Job::Read))],
        );
    }
    for (job, key, sign) in [(Job::Increment, "counter", 1), (Job::Claim, "stock", -1)] {
        let count = || cluster.cli().query::<i64>(&format!("HOTSPLIT.COUNT {key}"));
        let (calls, before) = (Cell::new(0), count());
        let others = vec![
            (ONE_KEY, times(0.85), one_key(cluster, data, job)),
            ("ten buckets", Target::None, by_hand(job)),
        ];
        bench.compare(&case(job), &cluster.nodes, Capacity, counted(ours(job), &calls), others);
        assert_eq!(count() - before, sign * calls.get() as i64);
    }
    boards(bench, cluster, data);
}

pub fn boards(bench: &mut Bench, cluster: &Cluster, data: Data) {
    let shards = cluster.nodes.len();
    let times = |share: f64| if shards <= 12 { Target::AtLeast(share * shards as f64) } else { Target::None };
    let case = |job: Job| format!("{}, {} members, {shards} shards", job.title(), data.members);
    let ours = |job| raw::side(DEPTH, data.our_lanes(cluster, job));
    bench.compare(
        &case(Job::Score),
        &cluster.nodes,
        Capacity,
        ours(Job::Score),
        vec![(ONE_KEY, times(0.85), one_key(cluster, data, Job::Score))],
    );

    // Each pipeline of reads has a tenth as many updates beside it.
    let with_updates = |mut reads: Side<'static>, mut updates: Side<'static>| -> Side {
        Box::new(move |duration| {
            let (began, mut all) = (Instant::now(), Tally::default());
            while began.elapsed() < duration {
                let once = std::time::Duration::ZERO;
                let tally = (updates(once), reads(once)).1;
                all.calls += tally.calls;
                all.latencies.extend(tally.latencies);
            }
            all
        })
    };
    let our_top = with_updates(
        raw::side(DEPTH / 2, data.our_lanes(cluster, Job::Top)),
        raw::side(DEPTH / 20, data.our_lanes(cluster, Job::Score)),
    );
    let plain = |depth, job| raw::side(depth, [data.plain_lane(cluster, job, "")]);
    let plain_top = with_updates(plain(DEPTH / 2, Job::Top), plain(DEPTH / 20, Job::Score));
    bench.compare(&case(Job::Top), &cluster.nodes, Capacity, our_top, vec![(ONE_KEY, times(1.0), plain_top)]);
}

fn costs(bench: &mut Bench, cluster: &Cluster, data: Data) {
    let jobs = [
        (Job::Get, "GET", &[1.3, 1.15][..]),
        (Job::Increment, "INCRBY", &[1.6]),
        (Job::Claim, "Lua script", &[0.7]),
    ];
    for (job, plain, targets) in jobs {
        let ours = raw::side(DEPTH, data.our_lanes(cluster, job).into_iter().skip(1).take(1));
        let others =
            targets.iter().map(|&most| (plain, Target::AtMost(most), one_key(cluster, data, job))).collect();
        bench.compare(
            &format!("{}, server CPU, pipelined", job.title()),
            &cluster.nodes,
            ServerCpu,
            ours,
            others,
        );
    }

    // Only the write is timed. Before each, every node reads the key, so that it holds a copy.
    let write =
        |command: &'static str, key: &'static str, reads: Vec<(usize, &'static str, String)>| -> Side {
            let mut home = Wire::open(cluster[cluster.owner(key)].port, false);
            let mut readers: Vec<_> = reads
                .into_iter()
                .map(|(node, command, name)| (Wire::open(cluster[node].port, false), command, name))
                .collect();
            Box::new(move |duration| {
                let (began, mut tally) = (Instant::now(), Tally::default());
                while began.elapsed() < duration {
                    readers.iter_mut().for_each(|(wire, command, name)| {
                        assert!(wire.run(&[*command, name]).starts_with("$100"))
                    });
                    let sent = Instant::now();
                    assert!(home.run(&[command.as_bytes(), key.as_bytes(), &VALUE]).starts_with("+OK"));
                    tally.latencies.push(sent.elapsed());
                    tally.calls += 1;
                }
                tally
            })
        };
    let copies = cluster
        .cli()
        .sub_keys("value")
        .into_iter()
        .map(|name| (cluster.owner(&name), "HOTSPLIT.GET", name))
        .collect();
    let plain_reads = (1..=3)
        .map(|copy| format!("plain-value:{copy}"))
        .map(|name| (cluster.owner(&name), "GET", name))
        .collect();
    let plain = ("SET", Target::AtMost(3.0), write("SET", "plain-value", plain_reads));
    bench.compare(
        "Value write with a copy on all 3 shards",
        &cluster.nodes,
        Latency,
        write("HOTSPLIT.SET", "value", copies),
        vec![plain],
    );
}

fn balancer(bench: &mut Bench, cluster: &Cluster, data: Data) {
    let haproxy = Haproxy::start(cluster);
    let ours = raw::side(DEPTH, (0..6).map(|_| Lane::fixed(haproxy.port, "$100", "HOTSPLIT.ANY GET value")));
    let plain = (ONE_KEY, Target::AtLeast(5.0), one_key(cluster, data, Job::Get));
    bench.compare("ANY GET through haproxy, 6 nodes", &cluster.nodes, Capacity, ours, vec![plain]);
}

fn replicas(bench: &mut Bench) {
    let cluster = Cluster::new(3, 1);
    let data = Data::create(&cluster, 1);
    let lanes = cluster.cli().sub_keys("value").into_iter().flat_map(|name| {
        let primary = cluster.owner(&name);
        [primary, cluster.replica_of(primary)]
            .map(|node| Lane::fixed(cluster[node].port, "$100", &format!("HOTSPLIT.GET {name}")))
    });
    let plain = (ONE_KEY, Target::AtLeast(5.4), one_key(&cluster, data, Job::Get));
    bench.compare(
        "Value read, 3 shards with a replica each",
        &cluster.nodes,
        Capacity,
        raw::side(DEPTH, lanes),
        vec![plain],
    );
}

/// What the module costs writes that have nothing to do with it, on a node that has a split key and a lease.
fn overhead(bench: &mut Bench) {
    let start = |has_module| Spec { shards: 1, has_module, ..Spec::default() }.start().nodes.remove(0);
    let servers = [start(true), start(false)];
    servers[0].ok("HOTSPLIT.INCRBY counter 1");
    for line in ["SET k$ value", "SET e$ value EX 1000", "HSET h$ field value"] {
        let writes = |server: usize| {
            let next = move || {
                line.replace('$', &id(rand::random_range(0..100_000))).split(' ').map(Into::into).collect()
            };
            raw::side(
                DEPTH,
                [Lane::new(servers[server].port, if line.starts_with('H') { ":" } else { "+OK" }, next)],
            )
        };
        let (mut loaded, mut cli) = (writes(0), servers[0].cli());
        let ours = Box::new(move |duration| (cli.say("HOTSPLIT.ANY GET hot"), loaded(duration)).1);
        let case = format!("Unrelated `{}`, server CPU, pipelined", line.replace('$', ""));
        bench.compare(&case, &servers, ServerCpu, ours, vec![("no module", Target::AtMost(1.1), writes(1))]);
    }
}
