//! Every job through every interface, on six shards.

use std::cell::Cell;

use hotsplit_tests::Cluster;
use redis::AsyncConnectionConfig;

use crate::drive::{self, Plain, RUNTIME, tasks, tasks_of, threads};
use crate::jobs::{Async, Blocking, Data, Job};
use crate::raw::{self, CROWD, LONE, PIPELINED, Shape};
use crate::report::Metric::Throughput;
use crate::report::{Bench, Side, Target};
use crate::scaling::counted;

const JOBS: [Job; 11] = [
    Job::Get,
    Job::Set,
    Job::Read,
    Job::Increment,
    Job::Total,
    Job::Claim,
    Job::Score,
    Job::Rank,
    Job::Top,
    Job::FirstPage,
    Job::DeepPage,
];

pub fn our_tasks<'a>(cluster: &Cluster, data: Data, job: Job, count: usize) -> Side<'a> {
    tasks(count, Async::new(RUNTIME.block_on(cluster.async_client())), async move |ours, number| {
        ours.call(data, job, number).await
    })
}

pub fn plain_tasks<'a>(cluster: &Cluster, data: Data, job: Job, count: usize) -> Side<'a> {
    let connection = Plain::new(cluster).to(job.plain_key()).clone();
    tasks(count, connection, async move |connection, number| {
        job.check_plain(data.plain_command(job, number).query_async(connection).await.unwrap())
    })
}

pub fn run(bench: &mut Bench) {
    let cluster = Cluster::new(6, 0);
    let data = Data::create(&cluster, 100_000);
    for job in JOBS {
        let (calls, total) = (Cell::new(0), || cluster.cli().query::<u64>("HOTSPLIT.COUNT counter"));
        let before = total();
        let mut compare =
            |interface: &str, ours: Side<'static>, others: Vec<(&str, Target, Side<'static>)>| {
                let case = format!("{}: {interface}", job.title());
                bench.compare(&case, &cluster.nodes, Throughput, counted(ours, &calls), others);
            };
        // A pipeline of calls that each wait for all parts is no quicker, and would overrun the sample.
        let gathers = matches!(job, Job::Total | Job::Rank | Job::FirstPage | Job::DeepPage);
        for (interface, shape) in [
            ("raw, 1", LONE),
            ("raw, 50", CROWD),
            ("raw, pipelined", if gathers { Shape { depth: 4, ..PIPELINED } } else { PIPELINED }),
        ] {
            let plain = raw::side(shape, [data.plain_lane(&cluster, job, "")]);
            compare(
                interface,
                raw::side(shape, data.our_lanes(&cluster, job)),
                vec![("one key", Target::None, plain)],
            );
        }
        for count in [1, 64, 512] {
            let target = match (job, count) {
                (Job::Get | Job::Set, 1) => Target::AtLeast(0.9),
                (Job::Get, 512) => Target::AtLeast(5.0),
                (Job::Increment, 512) => Target::AtLeast(4.0),
                (Job::Claim, 512) => Target::AtLeast(2.0),
                _ => Target::None,
            };
            let mut others = vec![("redis-rs", target, plain_tasks(&cluster, data, job, count))];
            if count == 512 && !matches!(target, Target::None) {
                let side =
                    tasks(count, drive::cluster_connection(&cluster), async move |connection, number| {
                        job.check_plain(
                            data.plain_command(job, number).query_async(connection).await.unwrap(),
                        )
                    });
                others.push(("redis-rs cluster client", target, side));
            }
            compare(&format!("async, {count}"), our_tasks(&cluster, data, job, count), others);
        }
        for count in [1, 64] {
            let ours = threads(vec![Blocking::new(cluster.client()); count], move |ours, number| {
                ours.call(data, job, number)
            });
            let home = drive::redis_client(cluster[cluster.owner(job.plain_key())].url());
            let connections = (0..count).map(|_| home.get_connection().unwrap()).collect();
            let plain = threads(connections, move |connection, number| {
                job.check_plain(data.plain_command(job, number).query(connection).unwrap())
            });
            let target = if count == 1 && matches!(job, Job::Get | Job::Set) {
                Target::AtLeast(0.9)
            } else {
                Target::None
            };
            compare(&format!("blocking, {count}"), ours, vec![("redis-rs", target, plain)]);
        }
        assert_eq!(total() - before, if job == Job::Increment { calls.get() } else { 0 });
    }
    claims_with_replicas(bench);
}

fn claims_with_replicas(bench: &mut Bench) {
    let cluster = Cluster::new(3, 1);
    let data = Data::create(&cluster, 1);
    // WAIT blocks its connection, so the script gets a pool, whose waits share the replica's acknowledgements.
    let home = cluster[cluster.owner(Job::Claim.plain_key())].url();
    let pool: Vec<_> = (0..128).map(|_| drive::connect(home.clone(), AsyncConnectionConfig::new())).collect();
    let plain =
        tasks_of(pool.iter().cycle().take(512).cloned().collect(), async move |connection, number| {
            let mut both = redis::pipe();
            both.add_command(data.plain_command(Job::Claim, number)).cmd("WAIT").arg(1).arg(0);
            assert_eq!(both.query_async::<(i64, i64)>(connection).await.unwrap(), (1, 1));
        });
    let others = vec![("redis-rs with WAIT", Target::AtLeast(2.0), plain)];
    bench.compare(
        "Claim with a replica: async, 512",
        &cluster.nodes,
        Throughput,
        our_tasks(&cluster, data, Job::Claim, 512),
        others,
    );
}
