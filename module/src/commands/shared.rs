//! The commands that are not of one kind of key.

use hotsplit_core::split::{Count, Inspect, Plan};
use hotsplit_core::split::{Merge, Repair, Split};
use hotsplit_core::wire::Class;

use super::caller::Handler::{Keyless, Peer};
use super::caller::{CallEndpoint, Handler, Spec, command};
use super::peer::{self, delegated};
use super::spec::*;
use super::{admin, check, help, values};

const SET_EXPIRY: &str =
    "[EX seconds|PX milliseconds|EXAT unix-time-seconds|PXAT unix-time-milliseconds|KEEPTTL]";
const HELP_FLAGS: &str = "allow-loading allow-stale";
const ALWAYS: &str = "fast allow-loading allow-stale allow-busy no-monitor";

/// For a command whose handler checks the permission for its keys.
const fn checked(flags: &'static str, is_write: bool, keys: i32) -> Conduct {
    (flags, Some((KeyUse::Checked { is_write }, keys)))
}

const fn keyless(name: &'static str, handler: Handler, flags: &'static str, summary: &'static str) -> Spec {
    Spec(Usage { name, conduct: (flags, None), also: Also::Nothing, syntax: &[], summary }, handler)
}

const fn for_peers(
    name: &'static str,
    handler: Handler,
    conduct: Conduct,
    syntax: &'static [&'static str],
) -> Spec {
    Spec(Usage { name, conduct, also: Also::Nothing, syntax, summary: INTERNAL }, handler)
}

/// Each of these is also a subcommand of `HOTSPLIT.ANY`.
#[rustfmt::skip]
pub const PUBLIC: &[Spec] = &[
    command!("hotsplit.get", values::get, READS, Also::Nothing, ["key", MAXAGE, "[LOAD ms]", "[TICKET|RENEW ticket]"],
        "Returns a string value, from a leased copy if given a sub-key."),
    command!("hotsplit.set", values::set, GROWS, Also::Namesake("SET", 3), ["key", "value", "[NX|XX]", "[GET]", SET_EXPIRY, "[TICKET ticket]"],
        "Sets a string value, and replies once no copy of the old one is left."),
    command!("hotsplit.read", values::read, READS, Also::Nothing, ["key", MAXAGE, "command", "[arg ...]"],
        "Runs a command that reads one key of any type, from a leased copy if given a sub-key."),
    command!("hotsplit.write", values::write, checked("write", true, 1), Also::Nothing, ["key", "command", "[arg ...]"],
        "Runs a command that writes one key of any type, and replies once no old copy is left."),
    command!("hotsplit.del", values::del, DELETES, Also::Namesake("DEL", 2), ["key"],
        "Deletes a key with all its copies or parts."),
    command!("hotsplit.expire", values::expire, CHANGES, Also::Namesake("EXPIRE", 3), ["key", "seconds"],
        "Sets the expiry of a key with all its copies or parts."),
    command!("hotsplit.persist", values::persist, CHANGES, Also::Namesake("PERSIST", 2), ["key"],
        "Removes the expiry of a key with all its parts."),
    command!("hotsplit.plan", admin::plan, checked("readonly", false, 1), Also::Nothing, ["key", PARTS, "[ID id]"],
        "Returns a key's sub-keys, one for each shard."),
    command!("hotsplit.info", admin::info, READS, Also::Nothing, ["key"],
        "Returns a key's kind and expiry, and its holders or parts."),
    command!("hotsplit.split", admin::split, GROWS_AND_TELLS, Also::Dangerous, ["key", PARTS],
        "Turns a plain integer or sorted set into a split key, or spreads one over today's shards."),
    command!("hotsplit.merge", admin::merge, CHANGES_AND_TELLS, Also::Dangerous, ["key"],
        "Turns a counter or leaderboard back into a plain key."),
    command!("hotsplit.repair", admin::repair, CHANGES_AND_TELLS, Also::Dangerous, ["key"],
        "Replaces a key's lost parts by empty ones, and lists them."),
    command!("hotsplit.wait", admin::wait, checked("readonly", false, 1), Also::Nothing, ["key", "replicas", "timeout"],
        "Waits until replicas have all that was written to a key, on every shard that it uses."),
    command!("hotsplit.count", admin::count, READS, Also::Nothing, ["key", MAXAGE],
        "Returns a counter's total, or a stock's units left."),
];

pub const CALLS: &[CallEndpoint] = &[
    delegated::<Plan>(),
    delegated::<Inspect>(),
    delegated::<Count>(),
    delegated::<Split>(),
    delegated::<Merge>(),
    delegated::<Repair>(),
];

#[rustfmt::skip]
pub const KEYLESS: &[Spec] = &[
    keyless("hotsplit.check", Keyless(check::check), "allow-stale",
        "Reports whether each node can be reached, and has the same version and settings."),
    keyless("hotsplit.help", Keyless(|ctx, table, _| help::list(ctx, table, None)), HELP_FLAGS, "Lists the commands."),
];

pub const ANY_HELP: Spec = keyless(
    "help",
    Keyless(|ctx, table, _| help::list(ctx, table, Some(ANY))),
    HELP_FLAGS,
    "Lists the subcommands.",
);

#[rustfmt::skip]
pub const FOR_PEERS: &[Spec] = &[
    for_peers("read", Peer(|caller, args| peer::keyed(caller, args, Class::Read)),
        checked("readonly", false, 1), &["key", "message ..."]),
    for_peers("write", Peer(|caller, args| peer::keyed(caller, args, Class::Write)),
        checked("write deny-oom", true, 1), &["key", "message ..."]),
    for_peers("settle", Peer(|caller, args| peer::keyed(caller, args, Class::Settle)),
        checked("write", true, 1), &["key", "message ..."]),
    for_peers("convert", Peer(peer::convert), checked("write", true, 2), &["key", "sub-key", "message ..."]),
    for_peers("revoke", Keyless(peer::revoke), (ALWAYS, None), &["message ..."]),
    for_peers("listen", Keyless(peer::listen), ("readonly", None), &["message ..."]),
    for_peers("hangup", Keyless(peer::hang_up), ("readonly", None), &["message ..."]),
    for_peers("mark", Keyless(peer::mark), ("write", None), &[]),
    for_peers("hello", Keyless(peer::hello), (ALWAYS, None), &[]),
    for_peers("render", Keyless(peer::render), (ALWAYS, None), &[]),
    keyless("help", Keyless(|ctx, table, _| help::list(ctx, table, Some(PEER))), HELP_FLAGS, "Lists the subcommands."),
];
