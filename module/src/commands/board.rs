//! Leaderboards, with the options, errors and reply shapes of Redis's sorted sets.

use std::ops::Bound;

use hotsplit::manifest::Kind;
use hotsplit::wire::{
    AddFlags, Answer, Call, Creation, Item, ItemOp, Outcome, Rank, Reply, Row, Scanned, Slice, Span,
};
use hotsplit::{Error, Result};

use super::Caller;
use super::args::{Args, syntax_error};
use super::calls::{self, number, outcomes};
use super::counts::DEFAULT_SCAN_COUNT;
use crate::node::holder::Render;
use crate::server::{Word, parse_bound};
use crate::stored::score_text;

fn count_where(answer: Answer, counts: fn(&Outcome) -> bool) -> Result<Reply> {
    Ok(Reply::number(outcomes(answer)?.iter().filter(|outcome| counts(outcome)).count()))
}

fn score(outcome: &Outcome) -> Reply {
    match outcome {
        Outcome::Added { score: Some(score), .. } | Outcome::Score(Some(score)) => Reply::Double(*score),
        _ => Reply::Null,
    }
}

fn one_score(answer: Answer, _: bool) -> Result<Reply> {
    outcomes(answer)?.first().map(score).ok_or_else(Error::unexpected)
}

pub fn zadd(caller: &Caller, mut args: Args) -> Result<()> {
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
    let mut items = Vec::with_capacity(words / 2);
    while !args.is_empty() {
        items.push(Item { op: ItemOp::Add { score: args.score()?, flags }, name: args.word()?.bytes() });
    }
    let render: Render = match (flags.incr, counts_changed) {
        (true, _) => one_score,
        (_, true) => {
            |answer, _| count_where(answer, |outcome| matches!(outcome, Outcome::Added { changed: true, .. }))
        }
        _ => |answer, _| count_where(answer, |outcome| matches!(outcome, Outcome::Added { new: true, .. })),
    };
    calls::make(caller, Call::Items { items, creation }, render)
}

pub fn zincrby(caller: &Caller, mut args: Args) -> Result<()> {
    let op = ItemOp::Add { score: args.score()?, flags: AddFlags { incr: true, ..AddFlags::default() } };
    let (items, mut creation) = (vec![Item { name: args.word()?.bytes(), op }], Creation::default());
    args.options(|args| args.creation(&mut creation))?;
    calls::make(caller, Call::Items { items, creation }, one_score)
}

fn for_members(caller: &Caller, args: Args, op: ItemOp, render: Render) -> Result<()> {
    let items = args.rest().iter().map(|member| Item { name: member.bytes(), op: op.clone() }).collect();
    calls::make(caller, Call::Items { items, creation: Creation::default() }, render)
}

pub fn zrem(caller: &Caller, args: Args) -> Result<()> {
    for_members(caller, args, ItemOp::Remove, |answer, _| {
        count_where(answer, |outcome| *outcome == Outcome::Removed(true))
    })
}

pub fn zscore(caller: &Caller, args: Args) -> Result<()> {
    for_members(caller, args, ItemOp::Score, one_score)
}

pub fn zmscore(caller: &Caller, args: Args) -> Result<()> {
    for_members(caller, args, ItemOp::Score, |answer, _| {
        Ok(Reply::Array(outcomes(answer)?.iter().map(score).collect()))
    })
}

pub fn zremrangebyrank(caller: &Caller, mut args: Args) -> Result<()> {
    calls::make(caller, Call::Trim(args.integer()?, args.integer()?), number)
}

pub fn zcard(caller: &Caller, args: Args) -> Result<()> {
    calls::gather(caller, Call::Len(Span::all(false)), args.read_options(|_| Ok(false))?, number, 0)
}

fn span(min: &Word, max: &Word, reverse: bool) -> Result<Span> {
    let bound = |word: &Word| match word.strip_prefix(b"(") {
        Some(score) => parse_bound(score).map(Bound::Excluded),
        None => parse_bound(word).map(Bound::Included),
    };
    let (min, max) = bound(min).zip(bound(max)).ok_or_else(|| Error::invalid("min or max is not a float"))?;
    Ok(Span { min, max, reverse })
}

pub fn zcount(caller: &Caller, mut args: Args) -> Result<()> {
    let span = span(args.word()?, args.word()?, false)?;
    calls::gather(caller, Call::Len(span), args.read_options(|_| Ok(false))?, number, 0)
}

fn rows(answer: Answer) -> Result<Option<(u64, Vec<Row>)>> {
    if let Answer::Rows(rows) = answer { Ok(rows) } else { Err(Error::unexpected()) }
}

fn one_rank(answer: Answer) -> Result<Option<Rank>> {
    if let Answer::Ranks(mut ranks) = answer { ranks.pop() } else { None }.ok_or_else(Error::unexpected)
}

fn rank(caller: &Caller, mut args: Args, reverse: bool) -> Result<()> {
    let (member, mut with_score) = (args.word()?.bytes(), false);
    let max_age = args.read_options(|args| Ok(args.flag("WITHSCORE", &mut with_score)))?;
    let render: Render = match with_score {
        false => |answer, _| Ok(one_rank(answer)?.map_or(Reply::Null, |rank| Reply::number(rank.before))),
        true => |answer, _| {
            let both = |rank: Rank| Reply::Array(vec![Reply::number(rank.before), Reply::Double(rank.score)]);
            Ok(one_rank(answer)?.map_or(Reply::NullArray, both))
        },
    };
    calls::gather(caller, Call::Ranks { members: vec![member], reverse }, max_age, render, with_score.into())
}

pub fn zrank(caller: &Caller, args: Args) -> Result<()> {
    rank(caller, args, false)
}

pub fn zrevrank(caller: &Caller, args: Args) -> Result<()> {
    rank(caller, args, true)
}

pub fn zrange(caller: &Caller, mut args: Args) -> Result<()> {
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
        let span = if reverse { span(stop, start, true) } else { span(start, stop, false) }?;
        Call::Range(span, Slice::Limit { offset: limit.0, count: limit.1 })
    } else if limit.1 != -1 {
        return Err(Error::invalid(
            "syntax error, LIMIT is only supported in combination with either BYSCORE or BYLEX",
        ));
    } else {
        Call::Range(Span::all(reverse), Slice::Ranks(ends.integer()?, ends.integer()?))
    };
    let render: Render = match with_scores {
        false => |answer, _| {
            Ok(Reply::Array(
                rows(answer)?.unwrap_or_default().1.into_iter().map(|row| Reply::Bulk(row.member)).collect(),
            ))
        },
        true => |answer, resp3| {
            let pairs = rows(answer)?
                .unwrap_or_default()
                .1
                .into_iter()
                .map(|row| [Reply::Bulk(row.member), Reply::Double(row.score)]);
            Ok(Reply::Array(if resp3 {
                pairs.map(|pair| Reply::Array(pair.into())).collect()
            } else {
                pairs.flatten().collect()
            }))
        },
    };
    calls::gather(caller, call, max_age, render, with_scores.into())
}

pub fn zaround(caller: &Caller, mut args: Args) -> Result<()> {
    let (member, each_side, mut is_ascending) =
        (args.word()?.bytes(), args.within("n", 0..=u64::MAX)?, false);
    let max_age = args.read_options(|args| Ok(args.flag("ASC", &mut is_ascending)))?;
    let render: Render = |answer, _| {
        let Some((first, rows)) = rows(answer)? else { return Ok(Reply::NullArray) };
        let line = |(row, rank): (Row, u64)| {
            Reply::Array(vec![Reply::number(rank), Reply::Bulk(row.member), Reply::Double(row.score)])
        };
        Ok(Reply::Array(rows.into_iter().zip(first..).map(line).collect()))
    };
    calls::gather(caller, Call::Around { member, each_side, reverse: !is_ascending }, max_age, render, 0)
}

pub fn zscan(caller: &Caller, mut args: Args) -> Result<()> {
    let (cursor, mut count, mut pattern) = (args.cursor()?, DEFAULT_SCAN_COUNT, None);
    args.options(|args| {
        if args.keyword("MATCH") {
            pattern = Some(args.word()?.bytes());
        } else if args.keyword("COUNT") {
            count =
                u64::try_from(args.integer()?).ok().filter(|&count| count > 0).ok_or_else(syntax_error)?;
        } else {
            return Ok(false);
        }
        Ok(true)
    })?;
    calls::make(caller, Call::Scan { kind: Kind::Leaderboard, cursor, count, pattern }, |answer, _| {
        let Answer::Scanned(cursor, Scanned::Rows(rows)) = answer else { return Err(Error::unexpected()) };
        let words =
            rows.into_iter().flat_map(|row| [Reply::Bulk(row.member), Reply::text(score_text(row.score))]);
        Ok(Reply::Array(vec![Reply::text(cursor), Reply::Array(words.collect())]))
    })
}
