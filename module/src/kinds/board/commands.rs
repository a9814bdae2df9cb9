//! Leaderboards, with the options, errors and reply shapes of Redis's sorted sets.

use std::ops::Bound;

use bytes::Bytes;
use hotsplit_core::kinds::board::*;
use hotsplit_core::split::{Creation, Item, ItemOp, Items, Outcomes, Scan};
use hotsplit_core::wire::Reply;
use hotsplit_core::{Error, ErrorExt, Result};

use crate::commands::calls::{self, Make, all, number};
use crate::commands::spec::{Also, DELETES, EX, GROWS, GROWS_AND_TELLS, MAXAGE, PARTS, READS};
use crate::commands::{Args, Caller, Spec, command, syntax_error};
use crate::engine::holder::Render;
use crate::stored::score_text;

#[rustfmt::skip]
pub const ALL: &[Spec] = &[
    command!("hotsplit.zadd", zadd, GROWS, Also::Namesake("ZADD", 4), ["key", "[NX|XX]", "[GT|LT]", "[CH]", "[INCR]", EX, PARTS, "score member ..."],
        "Adds members to a leaderboard or updates their scores, and creates it if need be."),
    command!("hotsplit.zincrby", zincrby, GROWS_AND_TELLS, Also::Namesake("ZINCRBY", 4), ["key", "increment", "member", EX, PARTS],
        "Adds to a member's score."),
    command!("hotsplit.zrem", zrem, DELETES, Also::Namesake("ZREM", 3), ["key", "member ..."],
        "Removes members from a leaderboard."),
    command!("hotsplit.zremrangebyrank", zremrangebyrank, DELETES, Also::Namesake("ZREMRANGEBYRANK", 4), ["key", "first", "last"],
        "Removes the members within a range of ranks."),
    command!("hotsplit.zscore", zscore, READS, Also::Nothing, ["key", "member"],
        "Returns a member's score."),
    command!("hotsplit.zmscore", zmscore, READS, Also::Nothing, ["key", "member ..."],
        "Returns the scores of several members."),
    command!("hotsplit.zcard", zcard, READS, Also::Nothing, ["key", MAXAGE],
        "Returns the number of members."),
    command!("hotsplit.zcount", zcount, READS, Also::Nothing, ["key", "min", "max", MAXAGE],
        "Returns the number of members within a range of scores."),
    command!("hotsplit.zrank", |caller, args| rank(caller, args, false), READS, Also::Nothing, ["key", "member", "[WITHSCORE]", MAXAGE],
        "Returns a member's exact rank, lowest score first."),
    command!("hotsplit.zrevrank", |caller, args| rank(caller, args, true), READS, Also::Nothing, ["key", "member", "[WITHSCORE]", MAXAGE],
        "Returns a member's exact rank, highest score first."),
    command!("hotsplit.zrange", zrange, READS, Also::Nothing, ["key", "start", "stop", "[BYSCORE]", "[REV]", "[LIMIT offset count]", "[WITHSCORES]", MAXAGE],
        "Returns the members within a range of ranks or scores."),
    command!("hotsplit.zaround", zaround, READS, Also::Nothing, ["key", "member", "n", "[ASC]", MAXAGE],
        "Returns a member and its neighbours, with their ranks."),
    command!("hotsplit.zscan", zscan, READS, Also::Nothing, ["key", "cursor", "[MATCH pattern]", "[COUNT n]"],
        "Iterates over a leaderboard's members and scores."),
];

impl Make for CountMembers {}
impl Make for ReadRange {}
impl Make for ReadRanks {}
impl Make for ReadAround {}
impl Make for Trim {}

fn score(score: Option<f64>) -> Reply {
    score.map_or(Reply::Null, Reply::Double)
}

fn zadd(caller: &Caller, mut args: Args) -> Result<()> {
    let (mut flags, mut counts_changed, mut creation) = (AddFlags::default(), false, Creation::default());
    let AddFlags { nx, xx, gt, lt, incr } = &mut flags;
    let mut switches =
        [("NX", nx), ("XX", xx), ("GT", gt), ("LT", lt), ("INCR", incr), ("CH", &mut counts_changed)];
    let is_option =
        |args: &Args| args.rest().first().and_then(|word| word.first()).is_some_and(u8::is_ascii_alphabetic);
    while is_option(&args)
        && (switches.iter_mut().any(|(keyword, is_set)| args.flag(keyword, is_set))
            || args.creation(&mut creation)?)
    {}
    let words = args.rest().len();
    if words == 0 || words % 2 == 1 {
        return Err(syntax_error());
    }
    if flags.nx && flags.xx {
        return Err(Error::invalid("XX and NX options at the same time are not compatible"));
    }
    if u8::from(flags.gt) + u8::from(flags.lt) + u8::from(flags.nx) > 1 {
        return Err(Error::invalid("GT, LT, and/or NX options at the same time are not compatible"));
    }
    if flags.incr && words > 2 {
        return Err(Error::invalid("INCR option supports a single increment-element pair"));
    }
    let mut call = Items::new([], creation);
    while !args.is_empty() {
        call.items
            .0
            .push(Item { op: AddMember { score: args.score(caller.ctx.host)?, flags }, name: args.bytes()? });
    }
    fn added(outcomes: Outcomes<AddMember>) -> Result<impl Iterator<Item = Added>> {
        all::<AddMember>(outcomes, |added| added.changed)
    }
    let render: Render<_> = match (flags.incr, counts_changed) {
        (true, _) => |outcomes, _| Ok(score(Items::<AddMember>::only(outcomes)?.score)),
        (_, true) => |outcomes, _| Ok(Reply::number(added(outcomes)?.filter(|added| added.changed).count())),
        _ => |outcomes, _| Ok(Reply::number(added(outcomes)?.filter(|added| added.new).count())),
    };
    calls::make(caller, call, None, render)
}

fn zincrby(caller: &Caller, mut args: Args) -> Result<()> {
    let (op, member, mut creation) =
        (AddToScore(args.score(caller.ctx.host)?), args.bytes()?, Creation::default());
    args.options(|args| args.creation(&mut creation))?;
    calls::make(caller, Items::one(member, op, creation), None, |outcomes, _| {
        Items::<AddToScore>::only(outcomes).map(Reply::Double)
    })
}

fn for_members<O: ItemOp>(args: Args, op: O) -> Items<O> {
    Items::new(
        args.rest().iter().map(|member| Item { name: Bytes::copy_from_slice(member), op: op.clone() }),
        Creation::default(),
    )
}

fn zrem(caller: &Caller, args: Args) -> Result<()> {
    calls::make(caller, for_members(args, RemoveMember), None, |outcomes, _| {
        Ok(Reply::number(
            all::<RemoveMember>(outcomes, |&was_there| was_there)?.filter(|&was_there| was_there).count(),
        ))
    })
}

fn zscore(caller: &Caller, args: Args) -> Result<()> {
    calls::make(caller, for_members(args, ReadScore), None, |outcomes, _| {
        Items::<ReadScore>::only(outcomes).map(score)
    })
}

fn zmscore(caller: &Caller, args: Args) -> Result<()> {
    calls::make(caller, for_members(args, ReadScore), None, |outcomes, _| {
        Ok(Reply::Array(all::<ReadScore>(outcomes, |_| false)?.map(score).collect()))
    })
}

fn zremrangebyrank(caller: &Caller, mut args: Args) -> Result<()> {
    calls::make(caller, Trim(args.integer()?, args.integer()?), None, number)
}

fn zcard(caller: &Caller, args: Args) -> Result<()> {
    calls::make(caller, CountMembers(Span::all(false)), args.read_options(|_| Ok(false))?, number)
}

fn span(caller: &Caller, min: &[u8], max: &[u8], reverse: bool) -> Result<Span> {
    let bound = |word: &[u8]| match word.strip_prefix(b"(") {
        Some(score) => caller.ctx.parse_bound(score).map(Bound::Excluded),
        None => caller.ctx.parse_bound(word).map(Bound::Included),
    };
    let (min, max) = bound(min).zip(bound(max)).ok_or_else(|| Error::invalid("min or max is not a float"))?;
    Ok(Span { min, max, reverse })
}

fn zcount(caller: &Caller, mut args: Args) -> Result<()> {
    let span = span(caller, args.word()?, args.word()?, false)?;
    calls::make(caller, CountMembers(span), args.read_options(|_| Ok(false))?, number)
}

fn rank(caller: &Caller, mut args: Args, reverse: bool) -> Result<()> {
    let (members, mut with_score) = ([args.bytes()?].into(), false);
    let max_age = args.read_options(|args| Ok(args.flag("WITHSCORE", &mut with_score)))?;
    let render: Render<Ranks> = match with_score {
        false => {
            |mut ranks, _| Ok(ranks.pop().flatten().map_or(Reply::Null, |rank| Reply::number(rank.before)))
        }
        true => |mut ranks, _| {
            let both = |rank: Rank| Reply::Array(vec![Reply::number(rank.before), Reply::Double(rank.score)]);
            Ok(ranks.pop().flatten().map_or(Reply::NullArray, both))
        },
    };
    calls::make(caller, ReadRanks { members, reverse }, max_age, render)
}

fn zrange(caller: &Caller, mut args: Args) -> Result<()> {
    let (mut ends, start, stop) = (args, args.word()?, args.word()?);
    let (mut with_scores, mut reverse, mut by_score, mut limit) = (false, false, false, (0, -1));
    let max_age = args.read_options(|args| {
        if args.rest().len() > 2 && args.keyword("LIMIT") {
            limit = (args.integer()?, args.integer()?);
            return Ok(true);
        }
        if args.keyword("BYLEX") {
            return Err(Error::invalid("syntax error, BYLEX is not supported on a leaderboard"));
        }
        Ok(args.flag("WITHSCORES", &mut with_scores)
            || (!reverse && args.flag("REV", &mut reverse))
            || (!by_score && args.flag("BYSCORE", &mut by_score)))
    })?;
    let call = if by_score {
        let span = if reverse { span(caller, stop, start, true) } else { span(caller, start, stop, false) }?;
        ReadRange(span, Slice::Limit { offset: limit.0, count: limit.1 })
    } else if limit.1 != -1 {
        return Err(Error::invalid(
            "syntax error, LIMIT is only supported in combination with either BYSCORE or BYLEX",
        ));
    } else {
        ReadRange(Span::all(reverse), Slice::Ranks(ends.integer()?, ends.integer()?))
    };
    let render: Render<Page> = match with_scores {
        false => {
            |page, _| Ok(Reply::Array(page.rows.iter().map(|row| Reply::Bulk(row.member.clone())).collect()))
        }
        true => |page, resp3| {
            let pairs =
                page.rows.iter().map(|row| [Reply::Bulk(row.member.clone()), Reply::Double(row.score)]);
            Ok(Reply::Array(if resp3 {
                pairs.map(|pair| Reply::Array(pair.into())).collect()
            } else {
                pairs.flatten().collect()
            }))
        },
    };
    calls::make(caller, call, max_age, render)
}

fn zaround(caller: &Caller, mut args: Args) -> Result<()> {
    let (member, each_side, mut is_ascending) = (args.bytes()?, args.within("n", 0..=u64::MAX)?, false);
    let max_age = args.read_options(|args| Ok(args.flag("ASC", &mut is_ascending)))?;
    calls::make(caller, ReadAround { member, each_side, reverse: !is_ascending }, max_age, |page, _| {
        let Some(Page { first, rows }) = page else { return Ok(Reply::NullArray) };
        let line = |(row, rank): (&Row, u64)| {
            Reply::Array(vec![Reply::number(rank), Reply::Bulk(row.member.clone()), Reply::Double(row.score)])
        };
        Ok(Reply::Array(rows.iter().zip(first..).map(line).collect()))
    })
}

fn zscan(caller: &Caller, mut args: Args) -> Result<()> {
    let (cursor, mut count, mut pattern) = (args.cursor()?, Scan::<Row>::DEFAULT_COUNT, None);
    args.options(|args| {
        if args.keyword("MATCH") {
            pattern = Some(args.bytes()?);
        } else if args.keyword("COUNT") {
            count =
                u64::try_from(args.integer()?).ok().filter(|&count| count > 0).ok_or_else(syntax_error)?;
        } else {
            return Ok(false);
        }
        Ok(true)
    })?;
    calls::make(caller, Scan::<Row>::new(cursor, count, pattern), None, |(cursor, rows), _| {
        let words =
            rows.into_iter().flat_map(|row| [Reply::Bulk(row.member), Reply::text(score_text(row.score))]);
        Ok(Reply::Array(vec![Reply::text(cursor), Reply::Array(words.collect())]))
    })
}
