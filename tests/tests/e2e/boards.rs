//! A leaderboard against a plain sorted set on the same cluster.

use std::cell::Cell;
use std::collections::BTreeMap;

use futures_util::future::join_all;
use hotsplit_tests::cli::{Wire, show, words};
use hotsplit_tests::{Cli, Cluster, Server, in_parallel};
use rand::prelude::*;

type Words = Vec<Vec<u8>>;

/// A board and a plain set, each behind a connection that shows the bytes of replies.
struct Twins {
    ways: Vec<(String, Wire)>,
    plain: Wire,
    turn: usize,
    has_withscore: bool,
}

impl Twins {
    fn new(servers: impl Fn(&str) -> u16, mut cli: Cli, resp3: bool, has_withscore: bool) -> Self {
        cli.expect("HOTSPLIT.DEL board => ...\n DEL plain => ...");
        let names = cli.sub_keys("board").into_iter().chain(["board".into()]);
        let ways = names.map(|name| (name.clone(), Wire::open(servers(&name), resp3))).collect();
        Self { ways, plain: Wire::open(servers("plain"), resp3), turn: 0, has_withscore }
    }

    fn of(cluster: &Cluster, resp3: bool) -> Self {
        Self::new(
            |name| cluster[cluster.owner(name)].port,
            cluster.cli(),
            resp3,
            cluster[0].redis_version() >= (7, 2),
        )
    }

    #[track_caller]
    fn compare(&mut self, command: &[impl AsRef<[u8]>]) {
        let command: Vec<&[u8]> = command.iter().map(AsRef::as_ref).collect();
        self.turn = (self.turn + 1) % self.ways.len();
        let (name, wire) = &mut self.ways[self.turn];
        let ours =
            wire.run(&[&[&[b"HOTSPLIT.", command[0]].concat()[..], name.as_bytes()], &command[1..]].concat());
        let theirs = self.plain.run(&[&[command[0], b"plain"], &command[1..]].concat());
        assert_eq!(ours.replace("hotsplit.", ""), theirs, "{}", command.join(&b' ').escape_ascii());
    }
}

fn member(rng: &mut StdRng, pool: usize) -> Vec<u8> {
    match rng.random_range(0..pool) {
        0 => Vec::new(),
        1 => b"\0\r\n".to_vec(),
        length @ 2..6 => [&vec![0xff; length * length][..], b"hotsplit"].concat(),
        number => format!("m{number}").into(),
    }
}

fn score(rng: &mut StdRng) -> Vec<u8> {
    match rng.random_range(0..10) {
        0 => ["inf", "-inf", "+inf", "1e300", "0.1", "-2.5", "1E2"].choose(rng).unwrap().as_bytes().to_vec(),
        1..6 => rng.random_range(0..3).to_string().into(),
        _ => rng.random_range(-500..500).to_string().into(),
    }
}

fn random_command(rng: &mut StdRng, pool: usize, has_withscore: bool) -> Words {
    let text = |line: String| -> Words { words(&line).into_iter().map(Vec::from).collect() };
    let some = |rng: &mut StdRng, options: &[&str], odds| {
        options.iter().filter(|_| rng.random_ratio(1, odds)).copied().collect::<Vec<_>>().join(" ")
    };
    let reach = pool as i64 + 2;
    let (first, length) = (rng.random_range(-reach..reach), *[0, 1, 5, 40, reach].choose(rng).unwrap());
    let bound = |rng: &mut StdRng| some(rng, &["("], 3) + str::from_utf8(&score(rng)).unwrap();
    let members =
        |rng: &mut StdRng| (0..rng.random_range(1..5)).map(|_| member(rng, pool)).collect::<Words>();
    match rng.random_range(0..16) {
        0..4 => {
            let options = text(format!("ZADD {}", some(rng, &["NX", "xx", "GT", "LT", "CH", "INCR"], 6)));
            [options, members(rng).into_iter().flat_map(|member| [score(rng), member]).collect()].concat()
        }
        4 => vec!["ZINCRBY".into(), score(rng), member(rng, pool)],
        5 => [text("ZREM".into()), members(rng)].concat(),
        6 if rng.random_ratio(1, 4) => {
            text(format!("ZREMRANGEBYRANK {first} {}", first + rng.random_range(-1..4)))
        }
        6 => text("ZCARD".into()),
        7 => vec!["ZSCORE".into(), member(rng, pool)],
        8 => [text("ZMSCORE".into()), members(rng)].concat(),
        9 => text(format!("ZCOUNT {} {}", bound(rng), bound(rng))),
        10 | 11 => {
            let option = if has_withscore { some(rng, &["WITHSCORE"], 2) } else { String::new() };
            [
                vec![["ZRANK", "ZREVRANK"].choose(rng).unwrap().as_bytes().into(), member(rng, pool)],
                text(option),
            ]
            .concat()
        }
        12 | 13 => {
            text(format!("ZRANGE {first} {} {}", first + length - 1, some(rng, &["REV", "withscores"], 2)))
        }
        _ => {
            // No negative offset: on a large set, Valkey 9 answers one with arbitrary members.
            let limit = format!("LIMIT {} {}", first.max(0), length - 2);
            text(format!(
                "ZRANGE {} {} BYSCORE {}",
                bound(rng),
                bound(rng),
                some(rng, &["REV", "WITHSCORES", &limit], 2)
            ))
        }
    }
}

fn differential(mut twins: Twins, seed: u64, pool: usize, steps: usize) {
    let mut rng = StdRng::seed_from_u64(seed);
    if pool > 100 {
        let pairs = (0..pool).flat_map(|_| [score(&mut rng), member(&mut rng, pool)]);
        twins.compare(&[b"ZADD".to_vec()].into_iter().chain(pairs).collect::<Words>());
    }
    for _ in 0..steps {
        twins.compare(&random_command(&mut rng, pool, twins.has_withscore));
    }
    twins.compare(&words("ZRANGE 0 -1 WITHSCORES"));
}

#[test]
fn random_commands_answer_as_one_sorted_set() {
    let cluster = Cluster::new(4, 0);
    for (seed, (pool, steps)) in [(3, 400), (12, 1000), (90, 1500), (9000, 600)].into_iter().enumerate() {
        differential(Twins::of(&cluster, seed % 2 == 0), seed as u64, pool, steps);
    }
    let server = Server::standalone("");
    differential(Twins::new(|_| server.port, server.cli(), true, false), 9, 40, 1500);
}

#[test]
fn edge_cases_and_errors_are_those_of_redis() {
    let cluster = Cluster::new(3, 0);
    let script = "
        ZCARD, ZRANGE 0 -1, ZSCORE a, ZMSCORE a b, ZRANK a, ZREM a, ZCOUNT -inf +inf, ZREMRANGEBYRANK 0 -1, ZADD XX 1 a, ZADD XX INCR 1 a,
        ZADD nan a, ZINCRBY nan a, ZADD \"\" a, ZADD 1x a, ZADD 1 a 2, ZADD 1 a x b, ZADD NX, ZADD NX 1, ZADD NX XX 1 a, ZADD GT LT 1 a,
        ZADD GT NX 1 a, ZADD INCR 1 a 2 b, ZINCRBY x a, ZINCRBY 1, ZADD 1e999 a, ZCARD,
        ZADD 1 a 2 b 3 c 4 d 5 e, ZADD CH 1 a 9 b 6 f, ZADD 1 g 2 g, ZADD GT CH 0 a 7 c, ZADD LT CH 0 a 9 c, ZADD NX INCR 1 a, ZADD GT INCR -1 a,
        ZADD LT INCR -1 a, ZADD GT INCR 0 a, ZINCRBY +inf top, ZINCRBY -inf top, ZADD INCR -inf top, ZADD -inf bottom, ZADD Infinity top2,
        ZADD GT XX CH 9 d 1 e 9 new, ZADD LT XX CH 4 d 9 e 1 new, ZADD GT INCR 1 top, ZADD LT INCR -1 bottom, ZMSCORE, ZMSCORE a,
        ZADD 1.7976931348623157e308 max 4.9e-300 min .5 half 5. five +3 three 9007199254740993 big, ZRANGE 0 -1 WITHSCORES,
        ZRANGE 0 -2, ZRANGE -3 -1, ZRANGE -100 2, ZRANGE 3 100, ZRANGE 100 200, ZRANGE 2 1, ZRANGE 0 -100, ZRANGE -1 -2, ZRANGE 1 -2 REV,
        ZRANGE 0 9223372036854775807, ZRANGE -9223372036854775808 0, ZRANGE 0.5 1, ZRANGE 0 1 LIMIT 0 1, ZRANGE 0 1 LIMIT 0, ZRANGE 0 1 NOPE,
        ZRANGE 0 1 REV REV, ZRANGE 0 1 BYSCORE BYSCORE, ZRANGE x 1 BYSCORE, ZRANGE 1 nan BYSCORE, ZRANGE 0 9 BYSCORE LIMIT x 1,
        ZRANGE -inf +inf BYSCORE, ZRANGE (-inf (+inf BYSCORE, ZRANGE +inf +inf BYSCORE, ZRANGE +inf -inf BYSCORE REV LIMIT 0 2, ZRANGE 4 2 BYSCORE,
        ZRANGE (4 (4 BYSCORE, ZRANGE 4 4 BYSCORE, ZRANGE 0 9 BYSCORE LIMIT 2 -1, ZRANGE 0 9 BYSCORE LIMIT 20 1, ZRANGE 0 9 BYSCORE LIMIT 1 0,
        ZRANGE 0 9 BYSCORE LIMIT -1 3, ZCOUNT (1 5, ZCOUNT 5 1, ZCOUNT +inf +inf, ZCOUNT (+inf +inf, ZCOUNT -inf -inf, ZCOUNT a b,
        ZREVRANK top, ZRANK bottom, ZREM a a nobody, ZREMRANGEBYRANK x 1, ZREMRANGEBYRANK 5 1, ZREMRANGEBYRANK -2 -1, ZREMRANGEBYRANK -100 1,
        ZRANGE 0 -1, ZSCAN x, ZSCAN 0 COUNT 0, ZSCAN 0 NOPE, ZREMRANGEBYRANK 0 100, ZCARD, ZRANGE 0 -1, ZADD 1 a, ZRANGE 0 -1";
    for resp3 in [false, true] {
        let mut twins = Twins::of(&cluster, resp3);
        script.split(',').for_each(|line| twins.compare(&words(line)));
    }
}

#[test]
fn deep_pages_ranks_and_neighbours_among_tied_scores() {
    let cluster = Cluster::new(3, 0);
    let (mut cli, board) = (cluster.cli(), cluster.client().leaderboard("z"));
    let name = |rank: u64| format!("m{:06}", 59_999 - rank);
    cli.expect(&format!(
        "HOTSPLIT.ZADD z {} => 60000",
        (0..60_000).map(|rank| format!("7 {} ", name(rank))).collect::<String>()
    ));
    let requests = || cluster.running().map(|node| node.calls("hotsplit.peer|read")).sum::<u64>();
    let before = requests();
    for rank in (0..59_951).step_by(1498) {
        let page: Vec<_> =
            board.page(rank, 50).unwrap().into_iter().map(|entry| (entry.rank, entry.member)).collect();
        assert_eq!(page, (rank..rank + 50).map(|rank| (rank, name(rank).into())).collect::<Vec<_>>());
    }
    assert!(requests() - before < 41 * 3 * 6, "pages took more than a few round trips");
    assert_eq!(board.rank(name(31_234)).unwrap().unwrap().rank, 31_234);
    cli.expect(
        "HOTSPLIT.ZAROUND z m059999 1 => [[0 m059999 7] [1 m059998 7]]
         HOTSPLIT.ZAROUND z m030000 1 => [[29998 m030001 7] [29999 m030000 7] [30000 m029999 7]]
         HOTSPLIT.ZAROUND z m000001 2 asc => [[0 m000000 7] [1 m000001 7] [2 m000002 7] [3 m000003 7]]
         HOTSPLIT.ZAROUND z m000005 0 => [[59994 m000005 7]]
         HOTSPLIT.ZAROUND z nobody 3 => nil",
    );
    let (mut cursor, mut found) = (0_u64, BTreeMap::new());
    while {
        let (next, page): (u64, BTreeMap<String, f64>) =
            cli.query(&format!("HOTSPLIT.ZSCAN z {cursor} MATCH *77 COUNT 5000"));
        found.extend(page);
        cursor = next;
        cursor != 0
    } {}
    assert_eq!((found.len(), found["m000177"]), (600, 7.0));
    assert_eq!(
        (board.members().count(), board.keep_top(10), board.top(99).unwrap().len()),
        (60_000, Ok(59_990), 10)
    );
}

#[test]
fn under_writes_a_page_is_sorted_whole_and_without_repeats() {
    let cluster = Cluster::new(3, 0);
    let board = cluster.client().leaderboard("z");
    cluster.cli().say(&format!(
        "HOTSPLIT.ZADD z {}",
        (0..3000).map(|member| format!("{member} {member} ")).collect::<String>()
    ));
    in_parallel(4, |caller| {
        let mut rng = StdRng::seed_from_u64(caller as u64);
        for _ in 0..if caller == 0 { 300 } else { 2500 } {
            if caller > 0 {
                board.set(rng.random_range(0..3000), rng.random_range(0.0..3000.0)).unwrap();
                continue;
            }
            let page = board.page(rng.random_range(0..2900), 100).unwrap();
            assert!(page.is_sorted_by(|higher, lower| higher.score >= lower.score));
            assert_eq!(
                page.iter().map(|entry| &entry.member).collect::<std::collections::HashSet<_>>().len(),
                100
            );
        }
    });
}

#[test]
fn a_top_list_with_maxage_is_merged_once_for_all_readers() {
    let cluster = Cluster::new(3, 0);
    let mut cli = cluster.cli();
    let top = "HOTSPLIT.ZRANGE z#hs{a} 0 9 REV WITHSCORES MAXAGE 600000";
    cli.expect(&format!("HOTSPLIT.ZADD z 1 a 2 b => 2\n {top} => [b 2 a 1]\n HOTSPLIT.ZADD z 3 c => 1"));
    let (node, fetches) = (&cluster[cluster.owner("{a}")], cluster[cluster.owner("{a}")].stat("fetches"));
    in_parallel(8, |_| assert_eq!(show(&node.cli().run(&words(top))), "[b 2 a 1]"));
    assert!(node.stat("fetches") == fetches && node.stat("copy_bytes") > 0);
    cli.expect("HOTSPLIT.ZRANGE z#hs{a} 0 9 REV MAXAGE 600000 => [c b a]\n HOTSPLIT.ZRANGE z#hs{a} 0 9 REV WITHSCORES => [c 3 b 2 a 1]");
}

/// Fills `z` with members `0..count` in heavy ties. Returns each one's rank from the bottom, and its score.
fn tied_board(cluster: &Cluster, count: u32) -> Vec<(u64, f64)> {
    let pairs: String =
        (0..count).map(|member| format!(" {} {member}", member % 7 * (member % 50))).collect();
    let mut cli = cluster.cli();
    cli.expect(&format!("HOTSPLIT.ZADD z{pairs} => {count}\n ZADD plain{pairs} => {count}"));
    let rows: Vec<(u32, f64)> = cli.query("ZRANGE plain 0 -1 WITHSCORES");
    let ranks: BTreeMap<_, _> =
        rows.into_iter().zip(0..).map(|((member, score), rank)| (member, (rank, score))).collect();
    ranks.into_values().collect()
}

#[tokio::test]
async fn concurrent_ranks_share_requests_and_are_exact_even_during_a_move() {
    let cluster = Cluster::new(3, 0);
    let (expected, client) = (tied_board(&cluster, 5000), cluster.async_client().await);
    let boards = [client.leaderboard("z").lowest_wins(), client.leaderboard("z")];
    let check = async |member: usize| {
        let is_reversed = member.is_multiple_of(3);
        let found = boards[usize::from(is_reversed)].rank(member).await.unwrap();
        let wanted =
            expected.get(member).map(|&(rank, score)| (if is_reversed { 4999 - rank } else { rank }, score));
        assert_eq!(found.map(|entry| (entry.rank, entry.score)), wanted, "member {member}");
    };
    // Some are asked for twice, and some are missing.
    let check_many = || join_all((0..600).map(|number| check(number % 550 * 10 + number % 2)));
    let requests = || cluster.running().map(|node| node.calls("hotsplit.peer|read")).sum::<u64>();
    let before = requests();
    check_many().await;
    assert!(requests() - before < 200, "600 ranks took {} requests", requests() - before);

    let is_moving = Cell::new(true);
    let moves = async {
        for parts in [2, 3] {
            client.split("z", Some(parts)).await.unwrap();
        }
        is_moving.set(false);
    };
    tokio::join!(moves, async {
        while is_moving.get() {
            check_many().await;
        }
    });
}

#[test]
fn a_relay_gives_each_concurrent_caller_its_own_fresh_answer() {
    let cluster = Cluster::new(3, 0);
    let expected = tied_board(&cluster, 1000);
    cluster.cli().expect("HOTSPLIT.INCRBY n 0 => OK");
    in_parallel(12, |caller| {
        let mut cli = cluster.cli();
        for turn in 0..80 {
            let member = caller * 80 + turn;
            let rank = expected[member].0;
            cli.expect(&format!(
                "HOTSPLIT.ZRANK z {member} => {rank}\n HOTSPLIT.ZREVRANK z {member} => {}
                 HOTSPLIT.ZRANK z nobody => nil\n HOTSPLIT.ZRANGE z {rank} {rank} => [{member}]",
                999 - rank
            ));
            let before: u64 = cli.query("HOTSPLIT.COUNT n");
            cli.expect("HOTSPLIT.INCRBY n 1 => OK");
            assert!(cli.query::<u64>("HOTSPLIT.COUNT n") > before);
        }
    });
}
