//! Ranges of a leaderboard, from its parts.
//!
//! Members are spread evenly, so a range lies at about the same fraction of each part. A read asks
//! each part for a window around that place, then proves from the windows alone that they hold the
//! range. Estimates only choose the windows: a bad one costs a round trip, never a wrong row.

use bytes::Bytes;

use super::ranks;
use super::rows::{Row, Rows, Slice, Span, Window};
use crate::split::{Attempt, Session};

/// Within this many rows of either end, counting from that end is a good enough estimate.
const SHALLOW_ROWS: u64 = 1000;

fn window(span: Span, pivot: Option<&Row>, offset: i64, count: u64) -> Window {
    Window { span, pivot: pivot.cloned(), offset, count }
}

fn sum(windows: &[Rows], field: impl Fn(&Rows) -> u64) -> u64 {
    windows.iter().map(field).sum()
}

pub async fn len(session: &Session<'_>, span: Span) -> Attempt<u64> {
    Ok(sum(&session.gather(|_| window(span, None, 0, 0)).await?, |part| part.len))
}

/// The offset and size of a part's window, for `count` rows that begin `distance` rows from a known
/// place. `share` is the part's fraction of all rows. It spans three standard deviations, then more.
fn estimate(distance: i64, count: u64, share: f64, attempt: u32) -> (i64, u64) {
    let margin = |rows: f64| (3.0 * (rows.abs() * share).sqrt() + 3.0) * 4_f64.powi(attempt.min(20) as i32);
    let (first, end) = (distance as f64, distance as f64 + count as f64);
    let (from, to) = ((first * share - margin(first)).floor(), (end * share + margin(end)).ceil());
    (from as i64, (to - from) as u64)
}

/// The rank of the first row of `slice`, and its rows.
pub async fn select(session: &Session<'_>, span: Span, slice: Slice) -> Attempt<(u64, Vec<Row>)> {
    let even_share = 1.0 / session.manifest.live().len() as f64;
    let (first, count) = slice.resolve(u64::MAX / 4);
    let (offset, count) = match slice {
        Slice::Ranks(..0, _) => (0, 0),
        _ if first <= SHALLOW_ROWS && count <= SHALLOW_ROWS => estimate(first as i64, count, even_share, 0),
        _ => ((first as f64 * even_share) as i64, 1),
    };
    let mut windows = session.gather(|_| window(span, None, offset, count)).await?;
    let mut attempt = 0;
    loop {
        let len = sum(&windows, |part| part.len);
        let (first, count) = slice.resolve(len);
        if let Some(rows) = prove(&mut windows, span, first, count) {
            return Ok((first, rows));
        }
        session.net.back_off(0).await?;
        let shares: Vec<f64> = windows.iter().map(|part| part.len as f64 / len as f64).collect();
        let (pivot, distance, bases) = if first <= SHALLOW_ROWS {
            (None, first as i64, vec![0; windows.len()])
        } else if len - first <= SHALLOW_ROWS {
            (None, first as i64 - len as i64, windows.iter().map(|part| part.len as i64).collect())
        } else {
            if sum(&windows, |part| part.start).abs_diff(first) > SHALLOW_ROWS || session.manifest.moving {
                windows = session
                    .gather(|part| window(span, None, (first as f64 * shares[part]) as i64, 1))
                    .await?;
            }
            let mut near: Vec<&Row> = windows.iter().filter_map(|part| part.rows.first()).collect();
            near.sort_by(|left, right| left.order(right));
            let pivot = near.get(near.len() / 2).map(|&row| row.clone());
            let ranks = session.gather(|_| window(span, pivot.as_ref(), 0, 0)).await?;
            (pivot, first as i64 - sum(&ranks, |part| part.before) as i64, vec![0; windows.len()])
        };
        windows = session
            .gather(|part| {
                let (offset, count) = estimate(distance, count, shares[part], attempt);
                window(span, pivot.as_ref(), bases[part].saturating_add(offset), count)
            })
            .await?;
        attempt += 1;
    }
}

/// The `count` rows from rank `first`, if the windows hold them for certain.
///
/// Between the latest window start and the earliest window end, no part has a row that is not in
/// its window, and the windows say exactly how many rows come before that.
fn prove(windows: &mut [Rows], span: Span, first: u64, count: u64) -> Option<Vec<Row>> {
    if count == 0 {
        return Some(Vec::new());
    }
    if windows.iter().any(|part| part.len > 0 && part.rows.is_empty()) {
        return None;
    }
    let order = |left: &&Row, right: &&Row| span.order(left, right);
    let low = windows.iter().filter(|part| part.start > 0).filter_map(|part| part.rows.first()).max_by(order);
    let is_cut_short = |part: &&Rows| part.start + (part.rows.len() as u64) < part.len;
    let high = windows.iter().filter(is_cut_short).filter_map(|part| part.rows.last()).min_by(order);
    let rank = |is_before: &dyn Fn(&Row) -> bool| {
        sum(windows, |part| part.start + part.rows.partition_point(is_before) as u64)
    };
    let known_from = low.map_or(0, |low| rank(&|row| span.order(row, low).is_lt()));
    let known_to = rank(&|row| high.is_none_or(|high| span.order(row, high).is_le()));
    if first < known_from || first + count > known_to {
        return None;
    }
    let skipped = first - sum(windows, |part| part.start);
    Some(merged(windows, span).into_iter().skip(skipped as usize).take(count as usize).collect())
}

fn merged(windows: &mut [Rows], span: Span) -> Vec<Row> {
    let mut all: Vec<Row> = windows.iter_mut().flat_map(|part| std::mem::take(&mut part.rows)).collect();
    // The stable sort finds the sorted runs, so this is a merge.
    all.sort_by(|left, right| span.order(left, right));
    all
}

/// The member with up to `each_side` neighbours before and after it, and the rank of the first row.
pub async fn around(
    session: &Session<'_>,
    member: &Bytes,
    each_side: u64,
    reverse: bool,
) -> Attempt<Option<(u64, Vec<Row>)>> {
    let Some(Some(rank)) = ranks::locate(session, std::slice::from_ref(member), reverse).await?.pop() else {
        return Ok(None);
    };
    let (span, me) = (Span::all(reverse), Row { score: rank.score, member: member.clone() });
    let each_side = each_side.min(u64::MAX / 8);
    let mut windows =
        session.gather(|_| window(span, Some(&me), -(each_side as i64), 2 * each_side + 1)).await?;
    let rank = sum(&windows, |part| part.before);
    let mut all = merged(&mut windows, span);
    // The member's score may have changed since it was located, so it could be in a window a second time.
    all.retain(|row| row.member != *member);
    let place = all.partition_point(|row| span.order(row, &me).is_lt());
    all.insert(place, me);
    all.truncate(place.saturating_add(each_side as usize + 1));
    let above = place.min(each_side as usize);
    Ok(Some((rank.saturating_sub(above as u64), all.split_off(place - above))))
}
