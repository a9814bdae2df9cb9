//! With no write in flight, a leaderboard answers as one sorted set would, also while its members move.

use std::collections::BTreeSet;

use futures_util::future::{join_all, join4};

use super::app::{self, any_parts, fair, repeat, words};
use super::faults::{self, FAILURES};
use super::world::{LEASE, MS, below, sleep};

/// Makes one read, and compares it with the scores and members in `rows`, which are in order.
async fn read(rows: &[(u64, String)]) {
    let (count, rank, reach) = (rows.len(), below(rows.len() as u64) as usize, below(5) as usize);
    let ((score, member), back) = (&rows[rank], count - 1 - rank);
    let names = || rows.iter().map(|row| row.1.clone());
    let at_least = || names().skip(rows.partition_point(|row| row.0 < *score));
    let (line, expected): (_, Vec<String>) = match below(8) {
        0 => (format!("zrank {member}"), vec![rank.to_string()]),
        1 => (format!("zrevrank {member} WITHSCORE"), vec![back.to_string(), score.to_string()]),
        2 => (format!("zrange {rank} {}", rank + reach), names().skip(rank).take(reach + 1).collect()),
        3 => (
            format!("zrange {rank} {} REV", rank + reach),
            names().rev().skip(rank).take(reach + 1).collect(),
        ),
        4 => {
            (format!("zrange {score} +inf BYSCORE LIMIT {reach} 3"), at_least().skip(reach).take(3).collect())
        }
        5 => (format!("zcount {score} +inf"), vec![at_least().count().to_string()]),
        6 => ("zcard".into(), vec![count.to_string()]),
        _ => {
            let around = rank.saturating_sub(reach)..count.min(rank + reach + 1);
            let row = |rank: usize| [rank.to_string(), rows[rank].1.clone(), rows[rank].0.to_string()];
            (format!("zaround {member} {reach} ASC"), around.flat_map(row).collect())
        }
    };
    if let Ok(reply) = fair(app::read(&line).await) {
        assert_eq!(words(reply), expected, "{line}");
    }
}

pub async fn read_during_moves() {
    // There are few scores, so that many members are tied.
    let mut rows: Vec<_> = (0..8 + below(24)).map(|member| (below(8), format!("m{member}"))).collect();
    let pairs: Vec<_> = rows.iter().map(|(score, member)| format!("{score} {member}")).collect();
    app::write(&format!("zadd PARTS {} {}", any_parts(), pairs.join(" "))).await.unwrap();
    app::write("zremrangebyrank 2 4").await.unwrap();
    rows.sort();
    rows.drain(2..=4);
    // The replicas catch up, so that no failover may lose a score.
    sleep(30 * MS).await;
    faults::roughen(0.04);
    let scan = async || {
        let found = app::scan("zscan", 2).await.unwrap().into_iter();
        let found: BTreeSet<_> = found.map(|row| (row[1].parse().unwrap(), row[0].clone())).collect();
        assert_eq!(Vec::from_iter(found), rows, "a scan has missed or made up a member");
    };
    join4(
        join_all((0..3).map(|_| repeat(12, 60 * MS, async || read(&rows).await))),
        repeat(6, 100 * MS, scan),
        repeat(4, 60 * MS, app::split),
        faults::keep_striking(FAILURES, below(2 * LEASE)),
    )
    .await;
    app::settle().await;
    scan().await;
}
