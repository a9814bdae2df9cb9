//! Each job, as plain Redis does it and as hotsplit does it through each interface.

use std::collections::HashMap;
use std::sync::LazyLock;
use std::time::Duration;

use hotsplit::Claim;
use hotsplit::placement::row_of_member;
use hotsplit_tests::{Cli, Cluster};
use redis::{Cmd, FromRedisValue, Value};

use crate::raw::Lane;

pub const VALUE: [u8; 100] = [b'v'; 100];
pub const UNITS: u64 = 1_000_000_000;
const FIELDS: usize = 20;
const PAGE: u64 = 100;
const TOP_AGE: Duration = Duration::from_millis(100);

/// The usual claim: a set of buyers and a counter, in one slot.
const CLAIM_SCRIPT: &str = "
    if redis.call('SISMEMBER', KEYS[2], ARGV[1]) == 1 then return 0 end
    if tonumber(redis.call('GET', KEYS[1])) <= 0 then return -1 end
    redis.call('DECR', KEYS[1])
    redis.call('SADD', KEYS[2], ARGV[1])
    return 1";
static CLAIM_SHA: LazyLock<String> = LazyLock::new(|| redis::Script::new(CLAIM_SCRIPT).get_hash().into());

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Job {
    Get,
    Set,
    Read,
    Increment,
    Total,
    Claim,
    Score,
    Rank,
    Top,
    FirstPage,
    DeepPage,
}

pub fn id(number: u64) -> String {
    format!("{number:016x}")
}

/// The keys of all jobs. Plain and hand-made ones start with `plain`, and their copies end in `:1` to `:10`.
#[derive(Clone, Copy)]
pub struct Data {
    pub members: u64,
}

fn fill_board(cli: &mut Cli, command: &str, members: u64) {
    for first in (0..members).step_by(20_000) {
        let pairs: String = (first..members.min(first + 20_000))
            .map(|member| format!(" {} {}", member * 7919 % 1_000_003, id(member)))
            .collect();
        cli.query::<u64>(&format!("{command}{pairs}"));
    }
}

impl Data {
    pub fn create(cluster: &Cluster, members: u64) -> Self {
        let (mut cli, value) = (cluster.cli(), str::from_utf8(&VALUE).unwrap());
        cluster.running().for_each(|node| drop(node.cli().run(&["SCRIPT", "LOAD", CLAIM_SCRIPT])));
        let fields: String =
            (0..FIELDS).map(|field| format!(" field{field} value-of-field-{field}")).collect();
        for copy in std::iter::once(String::new()).chain((1..=10).map(|copy| format!(":{copy}"))) {
            cli.expect(&format!("SET plain-value{copy} {value} => OK\n SET plain-counter{copy} 0 => OK\n SET plain-stock{copy} {UNITS} => OK"));
        }
        cli.expect(&format!(
            "SET value {value} => OK\n HSET hash{fields} => 20\n HSET plain-hash{fields} => 20"
        ));
        cli.expect(&format!("HOTSPLIT.INCRBY counter 0 => OK\n HOTSPLIT.STOCK stock {UNITS} => OK"));
        Self::with_boards(cluster, members, "")
    }

    pub fn with_boards(cluster: &Cluster, members: u64, options: &str) -> Self {
        let mut cli = cluster.cli();
        cli.expect("HOTSPLIT.DEL board => ...\n UNLINK plain-board => ...");
        fill_board(&mut cli, &format!("HOTSPLIT.ZADD board {options}"), members);
        fill_board(&mut cli, "ZADD plain-board", members);
        Self { members }
    }

    fn first_rank(self, job: Job) -> u64 {
        if job == Job::DeepPage { self.members / 2 } else { 0 }
    }

    /// The buyer or member of a call.
    fn name(self, job: Job, number: u64) -> String {
        id(if job == Job::Claim { number } else { number % self.members })
    }

    /// The command on `key`, without the `HOTSPLIT.` that ours has before it.
    fn words(self, job: Job, is_ours: bool, key: &str, number: u64) -> Vec<String> {
        let (name, first) = (self.name(job, number), self.first_rank(job));
        let (from, to, buyers) =
            (first.to_string(), (first + PAGE - 1).to_string(), format!("{{{key}}}buyers"));
        let words: &[&str] = match (job, is_ours) {
            (Job::Get, _) | (Job::Total, false) => &["GET", key],
            (Job::Set, _) => &["SET", key, str::from_utf8(&VALUE).unwrap()],
            (Job::Read, true) => &["READ", key, "HGETALL"],
            (Job::Read, false) => &["HGETALL", key],
            (Job::Increment, _) => &["INCRBY", key, "1"],
            (Job::Total, true) => &["COUNT", key],
            (Job::Claim, true) => &["CLAIM", key, &name, &name],
            (Job::Claim, false) => &["EVALSHA", &CLAIM_SHA, "2", key, &buyers, &name],
            (Job::Score, _) => &["ZINCRBY", key, "17", &name],
            (Job::Rank, _) => &["ZREVRANK", key, &name],
            (Job::Top, true) => &["ZRANGE", key, &from, &to, "REV", "WITHSCORES", "MAXAGE", "100"],
            (Job::Top | Job::FirstPage | Job::DeepPage, _) => {
                &["ZRANGE", key, &from, &to, "REV", "WITHSCORES"]
            }
        };
        let mut words: Vec<String> = words.iter().map(|word| (*word).into()).collect();
        words[0].insert_str(0, if is_ours { "HOTSPLIT." } else { "" });
        words
    }

    /// A lane for the plain key, or for one of its hand-made copies.
    pub fn plain_lane<'a>(self, cluster: &Cluster, job: Job, suffix: &str) -> Lane<'a> {
        let key = format!("{}{suffix}", job.plain_key());
        Lane::new(cluster[cluster.owner(&key)].port, job.reply_start(false), move || {
            self.words(job, false, &key, rand::random())
        })
    }

    /// A lane for each sub-key, with the buyers and members that belong there. A write goes to the key.
    pub fn our_lanes<'a>(self, cluster: &Cluster, job: Job) -> Vec<Lane<'a>> {
        let names = if job == Job::Set { vec![job.key().into()] } else { cluster.cli().sub_keys(job.key()) };
        let rows = names.len();
        let lane = |(row, name): (usize, String)| {
            let is_here = move |number: &u64| {
                !matches!(job, Job::Claim | Job::Score)
                    || row_of_member(self.name(job, *number).as_bytes(), rows) == row
            };
            let port = cluster[cluster.owner(&name)].port;
            Lane::new(port, job.reply_start(true), move || {
                self.words(job, true, &name, std::iter::repeat_with(rand::random).find(is_here).unwrap())
            })
        };
        names.into_iter().enumerate().map(lane).collect()
    }

    /// Built as an application would build it.
    pub fn plain_command(self, job: Job, number: u64) -> Cmd {
        let (key, first) = (job.plain_key(), self.first_rank(job) as isize);
        match job {
            Job::Get | Job::Total => Cmd::get(key),
            Job::Set => Cmd::set(key, &VALUE),
            Job::Read => Cmd::hgetall(key),
            Job::Increment => Cmd::incr(key, 1),
            Job::Claim => redis::cmd("EVALSHA")
                .arg(&*CLAIM_SHA)
                .arg(2)
                .arg(key)
                .arg("{plain-stock}buyers")
                .arg(id(number))
                .take(),
            Job::Score => Cmd::zincr(key, self.name(job, number), 17),
            Job::Rank => Cmd::zrevrank(key, self.name(job, number)),
            Job::Top | Job::FirstPage | Job::DeepPage => {
                Cmd::zrevrange_withscores(key, first, first + PAGE as isize - 1)
            }
        }
    }
}

/// The same calls for the async and the blocking client.
macro_rules! our_calls {
    ($name:ident, $($home:ident)::+ $(, $async:ident $await:ident)?) => {
        #[derive(Clone)]
        pub struct $name {
            client: $($home)::+::Client,
            counter: $($home)::+::Counter,
            stock: $($home)::+::Stock,
            board: $($home)::+::Leaderboard,
            cached_board: $($home)::+::Leaderboard,
        }

        impl $name {
            pub fn new(client: $($home)::+::Client) -> Self {
                let (board, cached_board) = (client.leaderboard("board"), client.max_age(TOP_AGE).leaderboard("board"));
                Self { counter: client.counter("counter"), stock: client.stock("stock"), board, cached_board, client }
            }

            pub $($async)? fn call(&self, data: Data, job: Job, number: u64) {
                let name = || data.name(job, number);
                assert!(match job {
                    Job::Get => self.client.get::<Vec<u8>>("value")$(.$await)?.unwrap() == VALUE,
                    Job::Set => self.client.set("value", &VALUE)$(.$await)?.is_ok(),
                    Job::Read => self.client.read::<HashMap<String, String>>(&Cmd::hgetall("hash"))$(.$await)?.unwrap().len() == FIELDS,
                    Job::Increment => self.counter.incr(1)$(.$await)?.is_ok(),
                    Job::Total => self.counter.total()$(.$await)?.unwrap().is_some(),
                    Job::Claim => self.stock.claim(name(), "order-0123456789")$(.$await)?.unwrap() == Claim::Granted,
                    Job::Score => self.board.add(name(), 17.0)$(.$await)?.unwrap() >= 17.0,
                    Job::Rank => self.board.rank(name())$(.$await)?.unwrap().is_some(),
                    Job::Top => self.cached_board.top(PAGE)$(.$await)?.unwrap().len() == PAGE as usize,
                    Job::FirstPage | Job::DeepPage => self.board.page(data.first_rank(job), PAGE)$(.$await)?.unwrap().len() == PAGE as usize,
                });
            }
        }
    };
}

our_calls!(Async, hotsplit, async await);
our_calls!(Blocking, hotsplit::blocking);

impl Job {
    pub fn title(self) -> &'static str {
        match self {
            Self::Get => "Value read",
            Self::Set => "Value write",
            Self::Read => "READ of 20 fields",
            Self::Increment => "Increment",
            Self::Total => "Total",
            Self::Claim => "Claim",
            Self::Score => "Score update",
            Self::Rank => "Rank",
            Self::Top => "Top 100, 100 ms old",
            Self::FirstPage => "Top 100, fresh",
            Self::DeepPage => "Deep page",
        }
    }

    pub fn plain_key(self) -> &'static str {
        match self {
            Self::Get | Self::Set => "plain-value",
            Self::Read => "plain-hash",
            Self::Increment | Self::Total => "plain-counter",
            Self::Claim => "plain-stock",
            _ => "plain-board",
        }
    }

    fn key(self) -> &'static str {
        &self.plain_key()["plain-".len()..]
    }

    fn reply_start(self, is_ours: bool) -> &'static str {
        match (self, is_ours) {
            (Self::Get, _) => "$100\r",
            (Self::Set, _) | (Self::Increment, true) => "+OK",
            (Self::Read, _) => "*40\r",
            (Self::Claim, true) => "+GRANTED",
            (Self::Claim, false) => ":1\r",
            (Self::Total, false) | (Self::Score, _) => "$",
            (Self::Increment | Self::Total | Self::Rank, _) => ":",
            _ => "*200\r",
        }
    }

    /// Converts a plain reply to what the application wants, as our calls do, and checks it.
    pub fn check_plain(self, reply: Value) {
        fn to<T: FromRedisValue>(reply: Value) -> T {
            T::from_redis_value(reply).unwrap()
        }
        assert!(match self {
            Self::Get => to::<Vec<u8>>(reply) == VALUE,
            Self::Set => reply == Value::Okay,
            Self::Read => to::<HashMap<String, String>>(reply).len() == FIELDS,
            Self::Claim => reply == Value::Int(1),
            Self::Increment | Self::Total | Self::Score | Self::Rank => to::<f64>(reply) >= 0.0,
            _ => to::<Vec<(Vec<u8>, f64)>>(reply).len() == PAGE as usize,
        });
    }
}
