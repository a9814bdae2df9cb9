//! Capacity against the number of shards, and the cost of one call to a server.

use std::cell::Cell;
use std::time::{Duration, Instant};

use hotsplit_tests::cli::Wire;
use hotsplit_tests::haproxy::Haproxy;
use hotsplit_tests::{Cluster, Spec};

use crate::jobs::{Data, Job, VALUE, id};
use crate::raw::{self, CROWD, Lane, PIPELINED, Shape};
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
        if shards <= 12 && !bench.options.quick {
            boards(bench, &cluster, Data::with_boards(&cluster, 20 * MEMBERS, ""));
        }
    }
    replicas(bench);
    overhead(bench);
}

fn one_key<'a>(shape: Shape, cluster: &Cluster, data: Data, job: Job) -> Side<'a> {
    raw::side(shape, [data.plain_lane(cluster, job, "")])
}

fn times(share: f64, shards: usize) -> Target {
    if shards <= 12 { Target::AtLeast(share * shards as f64) } else { Target::None }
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
    let over_recipe = [(12, 2.5), (24, 5.0)]
        .iter()
        .find(|target| target.0 == shards)
        .map_or(Target::None, |target| Target::AtLeast(target.1));
    let jobs = [
        (Job::Get, 0.9, "counter", 0),
        (Job::Increment, 0.85, "counter", 1),
        (Job::Claim, 0.85, "stock", -1),
    ];
    for (job, share, key, change) in jobs.into_iter().take(if shards <= 12 { 3 } else { 1 }) {
        let count = || cluster.cli().query::<i64>(&format!("HOTSPLIT.COUNT {key}"));
        let (calls, before) = (Cell::new(0), count());
        let by_hand =
            raw::side(CROWD, (1..=10).map(|copy| data.plain_lane(cluster, job, &format!(":{copy}"))));
        let by_hand = if job == Job::Get {
            (TEN_COPIES, over_recipe, by_hand)
        } else {
            ("ten buckets", Target::None, by_hand)
        };
        let others = vec![(ONE_KEY, times(share, shards), one_key(CROWD, cluster, data, job)), by_hand];
        let ours = counted(raw::side(CROWD, data.our_lanes(cluster, job)), &calls);
        bench.compare(&format!("{}, {shards} shards", job.title()), &cluster.nodes, Capacity, ours, others);
        assert_eq!(count() - before, change * calls.get() as i64);
    }
    let mut beside_one_key = |job: Job, shape, suffix, target| {
        let (case, plain) =
            (format!("{}, {shards} shards{suffix}", job.title()), one_key(shape, cluster, data, job));
        bench.compare(
            &case,
            &cluster.nodes,
            Capacity,
            raw::side(shape, data.our_lanes(cluster, job)),
            vec![(ONE_KEY, target, plain)],
        );
    };
    if shards == 6 {
        beside_one_key(Job::Read, CROWD, "", times(0.9, shards));
        for job in [Job::Get, Job::Read, Job::Increment, Job::Claim, Job::Score] {
            beside_one_key(job, PIPELINED, ", pipelined", Target::None);
        }
    }
    if shards <= 12 {
        boards(bench, cluster, data);
    }
}

fn boards(bench: &mut Bench, cluster: &Cluster, data: Data) {
    let shards = cluster.nodes.len();
    let case = |job: Job| format!("{}, {} members, {shards} shards", job.title(), data.members);
    let ours = |shape, job| raw::side(shape, data.our_lanes(cluster, job));
    let plain = |shape, job| one_key(shape, cluster, data, job);
    bench.compare(
        &case(Job::Score),
        &cluster.nodes,
        Capacity,
        ours(CROWD, Job::Score),
        vec![(ONE_KEY, times(0.85, shards), plain(CROWD, Job::Score))],
    );

    // The reads have a tenth as many updates beside them.
    let few = Shape { connections: CROWD.connections / 10, ..CROWD };
    let with_updates = |mut reads: Side<'static>, mut updates: Side<'static>| -> Side {
        Box::new(move |duration| {
            let (began, mut all) = (Instant::now(), Tally::default());
            while began.elapsed() < duration {
                updates(Duration::ZERO);
                let tally = reads(Duration::ZERO);
                all.calls += tally.calls;
                all.latencies.extend(tally.latencies);
            }
            all
        })
    };
    let (our_top, plain_top) = (
        with_updates(ours(CROWD, Job::Top), ours(few, Job::Score)),
        with_updates(plain(CROWD, Job::Top), plain(few, Job::Score)),
    );
    bench.compare(
        &case(Job::Top),
        &cluster.nodes,
        Capacity,
        our_top,
        vec![(ONE_KEY, times(1.0, shards), plain_top)],
    );
}

fn costs(bench: &mut Bench, cluster: &Cluster, data: Data) {
    let jobs = [
        (Job::Get, "GET", &[1.3, 1.15][..]),
        (Job::Increment, "INCRBY", &[1.6]),
        (Job::Claim, "Lua script", &[0.7]),
    ];
    for (job, plain, targets) in jobs {
        let ours = raw::side(PIPELINED, data.our_lanes(cluster, job).into_iter().skip(1).take(1));
        let others = targets
            .iter()
            .map(|&most| (plain, Target::AtMost(most), one_key(PIPELINED, cluster, data, job)))
            .collect();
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
    let ours = raw::side(CROWD, (0..6).map(|_| Lane::fixed(haproxy.port, "$100", "HOTSPLIT.ANY GET value")));
    let plain = (ONE_KEY, Target::AtLeast(5.0), one_key(CROWD, cluster, data, Job::Get));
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
    let plain = (ONE_KEY, Target::AtLeast(5.4), one_key(CROWD, &cluster, data, Job::Get));
    bench.compare(
        "Value read, 3 shards with a replica each",
        &cluster.nodes,
        Capacity,
        raw::side(CROWD, lanes),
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
            let mut side = raw::side(
                PIPELINED,
                [Lane::new(servers[server].port, if line.starts_with('H') { ":" } else { "+OK" }, next)],
            );
            // Until the keys exist, the server's tables keep growing.
            side(Duration::from_secs(1));
            side
        };
        let (mut loaded, mut cli) = (writes(0), servers[0].cli());
        let ours = Box::new(move |duration| (cli.say("HOTSPLIT.ANY GET hot"), loaded(duration)).1);
        let case = format!("Unrelated `{}`, server CPU, pipelined", line.replace('$', ""));
        bench.compare(&case, &servers, ServerCpu, ours, vec![("no module", Target::AtMost(1.1), writes(1))]);
    }
}
