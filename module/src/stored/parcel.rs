//! A part's side of a move. One mechanism for every kind: only taking a name out and putting it in differ.

use bytes::Bytes;
use hotsplit::manifest::{Kind, Part};
use hotsplit::wire::{Cursor, Pack, Parcel, PartReply, flow_with};
use hotsplit::{Error, Result};

use super::header::Header;
use super::part::OpenPart;
use super::{Scanned, Store, board, buyer, counter, damaged, decode, encode, parse, score_text};

/// Together these bound the time for which one step holds the server.
const NAMES_A_SCAN: u64 = if cfg!(test) { 3 } else { 400 };
const MAX_PARCEL_BYTES: usize = 256 << 10;

fn outbox(header: &Header) -> Result<Option<Parcel>> {
    (!header.outbox.is_empty()).then(|| decode(&header.outbox)).transpose()
}

pub fn is_in_outbox(header: &Header, name: &[u8]) -> bool {
    type Borrowed<'a> = (u64, Vec<(&'a [u8], &'a [u8])>);
    postcard::from_bytes::<Borrowed>(&header.outbox)
        .is_ok_and(|(_, entries)| entries.iter().any(|entry| entry.0 == name))
}

/// A counter's share travels as one entry, under the part's id.
fn candidates(part: &mut OpenPart<impl Store>, position: u64) -> Result<(u64, Scanned)> {
    match part.manifest.kind {
        Kind::Counter if part.manifest.next.contains(&part.me) => Ok((0, Vec::new())),
        Kind::Counter => Ok((0, vec![(part.me.id.to_string().into(), Bytes::new())])),
        Kind::Stock => buyer::scan_entries(part.store, position, NAMES_A_SCAN),
        Kind::Leaderboard => board::scan_entries(part.store, position, NAMES_A_SCAN, None),
    }
}

fn take(part: &mut OpenPart<impl Store>, name: &[u8]) -> Result<Option<Bytes>> {
    Ok(match part.manifest.kind {
        Kind::Counter => {
            let value = counter::value(part.store)?;
            counter::set(part.store, 0);
            (value != 0).then(|| value.to_string().into())
        }
        Kind::Stock => buyer::take(part, name),
        Kind::Leaderboard => board::score(part.store, name).map(|score| {
            board::put(part.store, name, None);
            score_text(score).into()
        }),
    })
}

fn put(part: &mut OpenPart<impl Store>, name: &[u8], data: &[u8]) -> Result<()> {
    match part.manifest.kind {
        Kind::Counter => {
            let sum = counter::value(part.store)?.saturating_add(parse(data).ok_or_else(damaged)?);
            counter::set(part.store, sum);
        }
        Kind::Stock => buyer::put(part, name, data)?,
        Kind::Leaderboard => board::put(
            part.store,
            name,
            Some(parse(data).filter(|score: &f64| !score.is_nan()).ok_or_else(damaged)?),
        ),
    }
    Ok(())
}

/// Fills the outbox if it is empty, and shows it. A repeat shows the same parcel.
pub fn pack(part: &mut OpenPart<impl Store>, pack: &Pack, process: u64) -> Result<PartReply> {
    if !part.header.outbox.is_empty() || !part.manifest.moving {
        return Ok(PartReply::Packed(outbox(&part.header)?, None));
    }
    let (mut cursor, names) = match pack {
        Pack::Nothing => (None, Vec::new()),
        Pack::Names(names) => (None, names.clone()),
        Pack::From(position) => {
            let (position, found) = candidates(part, *position)?;
            (Some(Cursor { process, position }), found.into_iter().map(|(name, _)| name).collect())
        }
    };
    let (mut entries, mut bytes) = (Vec::new(), 0);
    for name in names {
        if bytes > MAX_PARCEL_BYTES {
            // The same stretch is scanned again, without the names that have left.
            cursor = None;
            break;
        }
        if part.manifest.target(&name) != part.me
            && let Some(data) = take(part, &name)?
        {
            bytes += name.len() + data.len();
            entries.push((name, data));
        }
    }
    if entries.is_empty() {
        return Ok(PartReply::Packed(None, cursor));
    }
    let header = part.header_mut();
    header.parcels += 1;
    header.moved += entries.len() as u64;
    let parcel = Parcel { number: header.parcels, entries };
    header.outbox = encode(&parcel).into();
    Ok(PartReply::Packed(Some(parcel), cursor))
}

/// Takes in this part's share of a parcel, unless it already has.
pub fn accept(part: &mut OpenPart<impl Store>, from: Part, parcel: &Parcel) -> Result<()> {
    if parcel.number <= flow_with(&part.header.flows, from).parcel_received {
        return Ok(());
    }
    if parcel.entries.iter().any(|(name, _)| part.manifest.target(name) != part.me) {
        return Err(Error::invalid("the parcel is for another part"));
    }
    part.header_mut().flow(from).parcel_received = parcel.number;
    parcel.entries.iter().try_for_each(|(name, data)| put(part, name, data))
}

/// Empties the outbox, if it still holds this parcel.
pub fn clear(part: &mut OpenPart<impl Store>, number: u64) -> Result<()> {
    if let Some(parcel) = outbox(&part.header)?.filter(|parcel| parcel.number == number) {
        for (name, _) in &parcel.entries {
            let to = part.manifest.target(name);
            part.header_mut().flow(to).parcel_sent = number;
        }
        part.header_mut().outbox.clear();
    }
    Ok(())
}
