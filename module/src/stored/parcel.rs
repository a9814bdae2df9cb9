//! A part's side of a move. One mechanism for every kind: only taking a name out and putting it in differ.

use hotsplit_core::manifest::Part;
use hotsplit_core::wire::{Cursor, Pack, Parcel};
use hotsplit_core::{Error, ErrorExt, Result};

use super::part::OpenPart;

/// Together these bound the time for which one step holds the server.
const NAMES_A_SCAN: u64 = if cfg!(test) { 3 } else { 400 };
const MAX_PARCEL_BYTES: usize = 256 << 10;

fn outbox(part: &OpenPart) -> Result<Option<Parcel>> {
    Ok(part.header.read_outbox()?.map(|(number, entries)| Parcel { number, entries }))
}

/// Fills the outbox if it is empty, and shows it. A repeat shows the same parcel.
pub fn pack(part: &mut OpenPart, pack: &Pack, process: u64) -> Result<(Option<Parcel>, Option<Cursor>)> {
    if !part.header.outbox.is_empty() || !part.manifest.moving {
        return Ok((outbox(part)?, None));
    }
    let (mut cursor, names) = match pack {
        Pack::Nothing => (None, Vec::new()),
        Pack::Names(names) => (None, names.clone()),
        Pack::From(position) => {
            let (position, names) = part.layout.names(part, *position, NAMES_A_SCAN)?;
            (Some(Cursor { process, position }), names)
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
            && let Some(data) = part.layout.take(part, &name)?
        {
            bytes += name.len() + data.len();
            entries.push((name, data));
        }
    }
    if entries.is_empty() {
        return Ok((None, cursor));
    }
    let header = part.header_mut();
    header.parcels += 1;
    header.moved += entries.len() as u64;
    let parcel = Parcel { number: header.parcels, entries };
    header.outbox = super::encode(&(parcel.number, &parcel.entries)).into();
    Ok((Some(parcel), cursor))
}

/// Takes in this part's share of a parcel, unless it already has.
pub fn accept(part: &mut OpenPart, from: Part, parcel: &Parcel) -> Result<()> {
    if parcel.number <= part.header.flow_with(from).parcel_received {
        return Ok(());
    }
    if parcel.entries.iter().any(|(name, _)| part.manifest.target(name) != part.me) {
        return Err(Error::invalid("the parcel is for another part"));
    }
    part.header_mut().flow_mut(from).parcel_received = parcel.number;
    parcel.entries.iter().try_for_each(|(name, data)| part.layout.put(part, name, data))
}

/// Empties the outbox, if it still holds this parcel.
pub fn clear(part: &mut OpenPart, number: u64) -> Result<()> {
    if let Some(parcel) = outbox(part)?.filter(|parcel| parcel.number == number) {
        for (name, _) in &parcel.entries {
            let to = part.manifest.target(name);
            part.header_mut().flow_mut(to).parcel_sent = number;
        }
        part.header_mut().outbox.clear();
    }
    Ok(())
}
