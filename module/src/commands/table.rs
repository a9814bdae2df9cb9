//! Every command, once.

use std::sync::LazyLock;

use foldhash::HashMap;
use hotsplit::Result;

use super::args::Args;
use super::{Caller, admin, board, check, counts, help, peer, values};
use crate::server::{Ctx, Declaration, KeyUse, has_acl_categories};

type Keyed = fn(&Caller, Args) -> Result<()>;

#[derive(Clone, Copy)]
pub enum Handler {
    Keyed(Keyed),
    /// Has a key, and checks access to it by itself.
    Peer(Keyed),
    Keyless(fn(&Ctx, Args) -> Result<()>),
}

/// A Redis command, and the fewest words that it takes.
type Plain = (&'static str, usize);

/// What a command needs of an ACL, beyond the permission for itself.
#[derive(Clone, Copy)]
enum Needs {
    Nothing,
    /// The Redis command that does the same to a plain key.
    Namesake(Plain),
    /// A stock's writes have no namesake. Where they cannot be in `@write`, `HSET` stands in for it.
    Write,
    /// It is in `@dangerous` too. Where it cannot be, `RESTORE` stands in, which is in both categories.
    Dangerous,
}

pub struct Spec {
    pub name: &'static str,
    pub handler: Handler,
    flags: &'static str,
    keys: Option<(KeyUse, i32)>,
    syntax: &'static [&'static str],
    summary: &'static str,
    needs: Needs,
}

impl Spec {
    const fn needs(self, needs: Needs) -> Self {
        Self { needs, ..self }
    }

    const fn like(self, namesake: &'static str, least_words: usize) -> Self {
        self.needs(Needs::Namesake((namesake, least_words)))
    }

    /// The Redis command that the caller must also be allowed on the key.
    pub fn namesake(&self) -> Option<Plain> {
        match self.needs {
            Needs::Namesake(namesake) => Some(namesake),
            Needs::Write if !has_acl_categories() => Some(("HSET", 4)),
            Needs::Dangerous if !has_acl_categories() => Some(("RESTORE", 4)),
            _ => None,
        }
    }

    /// The fewest words that a public command takes, its name included.
    pub fn least_words(&self) -> usize {
        self.declaration().arity().unsigned_abs() as usize
    }

    fn declaration(&self) -> Declaration {
        let Self { name, syntax, summary, flags, keys, needs, .. } = *self;
        let (acl_categories, tips) = match (needs, flags) {
            (Needs::Dangerous, _) => ("write dangerous", ""),
            _ if self.is_write() => ("write", ""),
            (_, "readonly") => ("read", NOT_CACHEABLE),
            _ => ("", ""),
        };
        Declaration { parent: None, name: name.into(), flags, acl_categories, tips, keys, syntax, summary }
    }

    #[inline]
    pub fn is_write(&self) -> bool {
        self.flags.as_bytes().first() == Some(&b'w')
    }
}

/// `CLIENT TRACKING` follows only the name that was read, on the node that it was read from, and hears
/// of no change to a copy or to another node's part. Clients with a cache leave out a command that
/// has one of these tips; older ones know only the second.
const NOT_CACHEABLE: &str = "dont_cache nondeterministic_output";

type Effect = (&'static str, KeyUse);

const READS: Effect = ("readonly", KeyUse::Read);
const GROWS: Effect = ("write deny-oom", KeyUse::Update);
const GROWS_AND_TELLS: Effect = ("write deny-oom", KeyUse::ReadAndUpdate);
const CHANGES: Effect = ("write", KeyUse::Update);
const CHANGES_AND_TELLS: Effect = ("write", KeyUse::ReadAndUpdate);
const DELETES: Effect = ("write", KeyUse::Delete);
const CHECKED_READ: KeyUse = KeyUse::Checked { is_write: false };
const CHECKED_WRITE: KeyUse = KeyUse::Checked { is_write: true };

const fn public(
    name: &'static str,
    handler: Keyed,
    (flags, key_use): Effect,
    syntax: &'static [&'static str],
    summary: &'static str,
) -> Spec {
    let (handler, keys) = (Handler::Keyed(handler), Some((key_use, 1)));
    Spec { name, handler, flags, keys, syntax, summary, needs: Needs::Nothing }
}

const fn keyless(
    name: &'static str,
    handler: fn(&Ctx, Args) -> Result<()>,
    flags: &'static str,
    summary: &'static str,
) -> Spec {
    Spec {
        name,
        handler: Handler::Keyless(handler),
        flags,
        keys: None,
        syntax: &[],
        summary,
        needs: Needs::Nothing,
    }
}

const fn for_peers(
    name: &'static str,
    handler: Handler,
    flags: &'static str,
    keys: Option<(KeyUse, i32)>,
    syntax: &'static [&'static str],
) -> Spec {
    Spec {
        name,
        handler,
        flags,
        keys,
        syntax,
        summary: "Internal: for nodes and the hotsplit client.",
        needs: Needs::Nothing,
    }
}

const EX: &str = "[EX seconds]";
const PARTS: &str = "[PARTS n]";
const MAXAGE: &str = "[MAXAGE ms]";
const SET_EXPIRY: &str =
    "[EX seconds|PX milliseconds|EXAT unix-time-seconds|PXAT unix-time-milliseconds|KEEPTTL]";

/// Each of these is also a subcommand of `HOTSPLIT.ANY`.
#[rustfmt::skip]
static PUBLIC: [Spec; 35] = [
    public("hotsplit.get", values::get, READS, &["key", MAXAGE, "[LOAD ms]", "[TICKET|RENEW ticket]"],
        "Returns a string value, from a leased copy if given a sub-key."),
    public("hotsplit.set", values::set, GROWS, &["key", "value", "[NX|XX]", "[GET]", SET_EXPIRY, "[TICKET ticket]"],
        "Sets a string value, and replies once no copy of the old one is left.").like("SET", 3),
    public("hotsplit.read", values::read, READS, &["key", MAXAGE, "command", "[arg ...]"],
        "Runs a command that reads one key of any type, from a leased copy if given a sub-key."),
    public("hotsplit.write", values::write, ("write", CHECKED_WRITE), &["key", "command", "[arg ...]"],
        "Runs a command that writes one key of any type, and replies once no old copy is left."),
    public("hotsplit.del", values::del, DELETES, &["key"],
        "Deletes a key with all its copies or parts.").like("DEL", 2),
    public("hotsplit.expire", values::expire, CHANGES, &["key", "seconds"],
        "Sets the expiry of a key with all its copies or parts.").like("EXPIRE", 3),
    public("hotsplit.persist", values::persist, CHANGES, &["key"],
        "Removes the expiry of a key with all its parts.").like("PERSIST", 2),
    public("hotsplit.plan", admin::plan, ("readonly", CHECKED_READ), &["key", PARTS, "[ID id]"],
        "Returns a key's sub-keys, one for each shard."),
    public("hotsplit.info", admin::info, READS, &["key"],
        "Returns a key's kind and expiry, and its holders or parts."),
    public("hotsplit.split", admin::split, GROWS_AND_TELLS, &["key", PARTS],
        "Turns a plain integer or sorted set into a split key, or spreads one over today's shards.").needs(Needs::Dangerous),
    public("hotsplit.merge", admin::merge, CHANGES_AND_TELLS, &["key"],
        "Turns a counter or leaderboard back into a plain key.").needs(Needs::Dangerous),
    public("hotsplit.repair", admin::repair, CHANGES_AND_TELLS, &["key"],
        "Replaces a key's lost parts by empty ones, and lists them.").needs(Needs::Dangerous),
    public("hotsplit.wait", admin::wait, ("readonly", CHECKED_READ), &["key", "replicas", "timeout"],
        "Waits until replicas have all that was written to a key, on every shard that it uses."),
    public("hotsplit.incrby", counts::incrby, GROWS, &["key", "n", EX, PARTS],
        "Adds to a split counter, which it creates if need be.").like("INCRBY", 3),
    public("hotsplit.count", counts::count, READS, &["key", MAXAGE],
        "Returns a counter's total, or a stock's units left."),
    public("hotsplit.stock", counts::stock, GROWS, &["key", "units", "[LIMIT n]", "[REPLICAS n]", EX, PARTS],
        "Creates a stock of units for buyers to claim.").needs(Needs::Write),
    public("hotsplit.claim", counts::claim, GROWS_AND_TELLS, &["key", "buyer", "order", "[UNITS n]", "[HOLD seconds]"],
        "Claims units of a stock for a buyer's order: all of them or none.").needs(Needs::Write),
    public("hotsplit.confirm", counts::confirm, CHANGES_AND_TELLS, &["key", "buyer", "order"],
        "Makes a held order final.").needs(Needs::Write),
    public("hotsplit.release", counts::release, GROWS_AND_TELLS, &["key", "buyer", "order"],
        "Puts an order's units back.").needs(Needs::Write),
    public("hotsplit.restock", counts::restock, GROWS, &["key", "units"],
        "Adds units to a stock.").needs(Needs::Write),
    public("hotsplit.claimed", counts::claimed, READS, &["key", "buyer"],
        "Returns the units that a buyer holds."),
    public("hotsplit.claims", counts::claims, READS, &["key", "cursor", "[COUNT n]"],
        "Iterates over the orders that hold units."),
    public("hotsplit.zadd", board::zadd, GROWS, &["key", "[NX|XX]", "[GT|LT]", "[CH]", "[INCR]", EX, PARTS, "score member ..."],
        "Adds members to a leaderboard or updates their scores, and creates it if need be.").like("ZADD", 4),
    public("hotsplit.zincrby", board::zincrby, GROWS_AND_TELLS, &["key", "increment", "member", EX, PARTS],
        "Adds to a member's score.").like("ZINCRBY", 4),
    public("hotsplit.zrem", board::zrem, DELETES, &["key", "member ..."],
        "Removes members from a leaderboard.").like("ZREM", 3),
    public("hotsplit.zremrangebyrank", board::zremrangebyrank, DELETES, &["key", "first", "last"],
        "Removes the members within a range of ranks.").like("ZREMRANGEBYRANK", 4),
    public("hotsplit.zscore", board::zscore, READS, &["key", "member"],
        "Returns a member's score."),
    public("hotsplit.zmscore", board::zmscore, READS, &["key", "member ..."],
        "Returns the scores of several members."),
    public("hotsplit.zcard", board::zcard, READS, &["key", MAXAGE],
        "Returns the number of members."),
    public("hotsplit.zcount", board::zcount, READS, &["key", "min", "max", MAXAGE],
        "Returns the number of members within a range of scores."),
    public("hotsplit.zrank", board::zrank, READS, &["key", "member", "[WITHSCORE]", MAXAGE],
        "Returns a member's exact rank, lowest score first."),
    public("hotsplit.zrevrank", board::zrevrank, READS, &["key", "member", "[WITHSCORE]", MAXAGE],
        "Returns a member's exact rank, highest score first."),
    public("hotsplit.zrange", board::zrange, READS, &["key", "start", "stop", "[BYSCORE]", "[REV]", "[LIMIT offset count]", "[WITHSCORES]", MAXAGE],
        "Returns the members within a range of ranks or scores."),
    public("hotsplit.zaround", board::zaround, READS, &["key", "member", "n", "[ASC]", MAXAGE],
        "Returns a member and its neighbours, with their ranks."),
    public("hotsplit.zscan", board::zscan, READS, &["key", "cursor", "[MATCH pattern]", "[COUNT n]"],
        "Iterates over a leaderboard's members and scores."),
];

const HELP_FLAGS: &str = "allow-loading allow-stale";

static KEYLESS: [Spec; 2] = [
    keyless(
        "hotsplit.check",
        check::check,
        "allow-stale",
        "Reports whether each node can be reached, and has the same version and settings.",
    ),
    keyless("hotsplit.help", help::all, HELP_FLAGS, "Lists the commands."),
];

static ANY_HELP: Spec = keyless("hotsplit.help", help::any, HELP_FLAGS, "Lists the subcommands.");

const ALWAYS: &str = "fast allow-loading allow-stale allow-busy no-monitor";

static PEER: [Spec; 11] = [
    for_peers(
        "read",
        Handler::Peer(peer::read),
        "readonly",
        Some((CHECKED_READ, 1)),
        &["key", "message ..."],
    ),
    for_peers(
        "write",
        Handler::Peer(peer::write),
        "write deny-oom",
        Some((CHECKED_WRITE, 1)),
        &["key", "message ..."],
    ),
    for_peers(
        "settle",
        Handler::Peer(peer::settle),
        "write",
        Some((CHECKED_WRITE, 1)),
        &["key", "message ..."],
    ),
    for_peers(
        "convert",
        Handler::Peer(peer::convert),
        "write",
        Some((CHECKED_WRITE, 2)),
        &["key", "sub-key", "message ..."],
    ),
    for_peers("revoke", Handler::Keyless(peer::revoke), ALWAYS, None, &["message ..."]),
    for_peers("listen", Handler::Keyless(peer::listen), "readonly", None, &["message ..."]),
    for_peers("hangup", Handler::Keyless(peer::hang_up), "readonly", None, &["message ..."]),
    for_peers("mark", Handler::Keyless(peer::mark), "write", None, &[]),
    for_peers("hello", Handler::Keyless(peer::hello), ALWAYS, None, &[]),
    for_peers("render", Handler::Keyless(peer::render), ALWAYS, None, &[]),
    keyless("help", help::peer, HELP_FLAGS, "Lists the subcommands."),
];

pub const ANY: &str = "hotsplit.any";

#[derive(Clone, Copy)]
pub struct Entry {
    pub spec: &'static Spec,
    pub is_any: bool,
    /// The words that name the command: two for a subcommand.
    pub name_words: usize,
}

/// The commands in the order in which they are registered: the public ones, the same and `HELP` under
/// `ANY`, those of `PEER`, and those with no key.
#[inline]
pub fn entry(mut index: usize) -> Option<Entry> {
    let groups: [(&'static [Spec], _, _); 5] = [
        (&PUBLIC, false, 1),
        (&PUBLIC, true, 2),
        (std::slice::from_ref(&ANY_HELP), true, 2),
        (&PEER, false, 2),
        (&KEYLESS, false, 1),
    ];
    for (specs, is_any, name_words) in groups {
        match specs.get(index) {
            Some(spec) => return Some(Entry { spec, is_any, name_words }),
            None => index -= specs.len(),
        }
    }
    None
}

pub fn declarations() -> impl Iterator<Item = Declaration> {
    (0..).map_while(entry).map(|Entry { spec, is_any, name_words }| {
        if !is_any {
            return Declaration { parent: (name_words == 2).then_some(peer::COMMAND), ..spec.declaration() };
        }
        // `ANY` writes nothing where it runs, so a replica can take it too.
        let (name, flags) =
            (spec.name["hotsplit.".len()..].into(), if spec.is_write() { "" } else { spec.flags });
        Declaration { parent: Some(ANY), name, flags, keys: None, ..spec.declaration() }
    })
}

/// The public command of this full name, in lower case.
pub fn named(command: &str) -> Option<&'static Spec> {
    static BY_NAME: LazyLock<HashMap<&str, &Spec>> =
        LazyLock::new(|| PUBLIC.iter().map(|spec| (spec.name, spec)).collect());
    BY_NAME.get(command).copied()
}

pub fn containers() -> [Declaration; 2] {
    let summaries = [
        (ANY, "The same commands with no declared key, so that any node answers and none redirects."),
        (peer::COMMAND, "Internal: for nodes and the hotsplit client."),
    ];
    summaries.map(|(name, summary)| Declaration {
        parent: None,
        name: name.into(),
        flags: "",
        acl_categories: "",
        tips: "",
        keys: None,
        syntax: &[],
        summary,
    })
}
