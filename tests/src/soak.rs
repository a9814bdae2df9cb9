//! All four kinds of key under load, through a seeded series of faults.

use hotsplit::Error;
use hotsplit::placement::SLOTS;
use rand::prelude::*;

use crate::load::{ALL_KEYS, Load, SPLIT_KEYS};
use crate::{Cluster, Spec, eventually};

const FIRST_SHARDS: usize = 3;
const MAX_ADDED_SHARDS: usize = 2;
/// The value's history is checked, and the keys begun anew, after this many faults.
const FAULTS_A_LOAD: usize = 12;

#[derive(Clone, Copy, Debug)]
enum Fault {
    AddShard,
    RemoveShard,
    FailOver,
    Crash,
    MoveSlot,
    Nothing,
}

/// Each fault strikes while a split key is being re-split. Panics at the first wrong answer.
pub fn run(seed: u64, faults: usize) {
    let mut cluster =
        Spec { shards: FIRST_SHARDS, replicas: 1, node_timeout_ms: 2500, ..Spec::default() }.start();
    let (mut rng, client) = (StdRng::seed_from_u64(seed), cluster.client());
    let mut deck = Vec::new();
    // A slot of each added shard, to find its primary by.
    let mut added = Vec::new();
    for first in (0..faults).step_by(FAULTS_A_LOAD) {
        let load = Load::start(&cluster, &ALL_KEYS, rng.random());
        for number in first..faults.min(first + FAULTS_A_LOAD) {
            if deck.is_empty() {
                deck = vec![
                    Fault::FailOver,
                    Fault::Crash,
                    Fault::MoveSlot,
                    Fault::Nothing,
                    Fault::AddShard,
                    Fault::RemoveShard,
                ];
                deck.shuffle(&mut rng);
            }
            let (fault, key, parts) =
                (deck.remove(0), *SPLIT_KEYS.choose(&mut rng).unwrap(), rng.random_range(1..=5));
            println!("seed {seed}, fault {}: {fault:?}, while {key} goes to {parts} parts", number + 1);
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    eventually("the split is done", || match client.split(key, Some(parts)) {
                        Err(Error::TryAgain(_) | Error::Unknown(_)) => false,
                        outcome => outcome.map(|()| true).unwrap(),
                    });
                });
                strike(&mut cluster, fault, &mut added, &mut rng);
            });
            load.run_on();
        }
        println!(
            "seed {seed}: every key matches its model, after {} calls failed in passing",
            load.finish().len()
        );
        ALL_KEYS.iter().for_each(|key| assert!(client.del(*key).unwrap()));
        eventually("no part is left behind", || cluster.keys().is_empty());
    }
}

fn strike(cluster: &mut Cluster, fault: Fault, added: &mut Vec<u16>, rng: &mut StdRng) {
    let primary = *cluster.primaries().choose(rng).unwrap();
    let parts: Vec<u16> =
        SPLIT_KEYS.iter().flat_map(|key| cluster.client().plan(*key).unwrap()).map(|row| row.slot).collect();
    let part = parts.into_iter().filter(|slot| !added.contains(slot)).choose(rng).unwrap_or(0);
    match fault {
        Fault::AddShard | Fault::RemoveShard
            if added.is_empty() || (matches!(fault, Fault::AddShard) && added.len() < MAX_ADDED_SHARDS) =>
        {
            let mark = std::iter::repeat_with(|| rng.random_range(0..SLOTS))
                .find(|slot| !added.contains(slot))
                .unwrap();
            added.push(mark);
            cluster.add_shard([mark, part]);
        }
        Fault::AddShard | Fault::RemoveShard => {
            let leaving = cluster.owner_of_slot(added.remove(0));
            let heir = cluster.primaries().into_iter().find(|&node| node != leaving).unwrap();
            cluster.remove_shard(leaving, heir);
        }
        Fault::FailOver => _ = cluster.fail_over(primary),
        Fault::Crash => {
            cluster.crash_in_sync(primary);
            cluster[primary].restart();
        }
        Fault::MoveSlot => cluster.migrate(part, primary),
        Fault::Nothing => {}
    }
    cluster.settle();
}
