//! A sample of every peer message with its reply, and of every variant that can be in one.

use std::ops::Bound;
use std::sync::Arc;

use bytes::Bytes;
use hotsplit_core::kinds::board::*;
use hotsplit_core::kinds::counter::*;
use hotsplit_core::kinds::stock::*;
use hotsplit_core::manifest::Manifest;
use hotsplit_core::split::*;
use hotsplit_core::split::{Merge, Repair, Split};
use hotsplit_core::wire::{self, *};
use hotsplit_core::{Error, Result};
use redis::Value;

use crate::Cli;

pub struct Sample {
    /// Whom it is for and its name, such as `part/survey`.
    pub name: String,
    pub request: Vec<u8>,
    pub reply: Vec<u8>,
    /// Reads the bytes of a request and a reply of these types.
    pub decode: fn(&[u8], &[u8]) -> Result<()>,
}

/// Sends a request as a node or the client crate would.
pub fn send<R: Request>(cli: &mut Cli, name: &str, to: &Addressee, request: &R) -> Value {
    let command = hotsplit_core::transport::keyed_command(name.as_bytes(), &Message::new(to, request));
    let word = |word| if let redis::Arg::Simple(word) = word { word } else { &[][..] };
    cli.run(&command.args_iter().map(word).collect::<Vec<_>>())
}

pub fn manifest_of(cli: &mut Cli, key: &str) -> Arc<Manifest> {
    let Value::BulkString(reply) = send(cli, key, &Addressee::Home, &Find) else {
        panic!("{key} is not found")
    };
    wire::decode::<Found>(&reply).unwrap().holding.manifest().unwrap().clone()
}

fn keyed<R: Request, T: Data>(prefix: &str, to: Addressee, request: R, reply: T) -> Sample {
    let decode = |request: &[u8], reply: &[u8]| {
        wire::decode_body::<R>(wire::decode_start::<Heading>(request)?.1)?;
        wire::decode::<T>(reply).map(drop)
    };
    let (name, request) = (format!("{prefix}/{}", R::NAME), Message::new(&to, &request).bytes);
    Sample { name, request, reply: wire::encode(&reply), decode }
}

fn keyless<R: Data, T: Data>(name: &str, request: R, reply: T) -> Sample {
    let decode =
        |request: &[u8], reply: &[u8]| wire::decode::<R>(request).and(wire::decode::<T>(reply)).map(drop);
    Sample { name: name.into(), request: wire::encode(&request), reply: wire::encode(&reply), decode }
}

fn home<R: Request>(request: R, reply: R::Reply) -> Sample {
    keyed("home", Addressee::Home, request, reply)
}

fn call<C: Call>(call: C, reply: C::Reply) -> Sample {
    keyed("call", Addressee::Node { max_age_ms: Some(5) }, call, reply)
}

fn part<O: PartOp>(basis: &Basis, op: O, reply: O::Reply) -> Sample {
    let transit = Transit { has_outbox: true, parcels: vec![(1, 2, 3)] };
    keyed("part", Addressee::Part(basis.clone()), op, PartReply::Ok((transit, reply)))
}

const CREATION: Creation = Creation { ttl_s: Some(900), parts: Some(2) };
const A: Bytes = Bytes::from_static(b"a");
const B: Bytes = Bytes::from_static(b"b");

fn item<O: ItemOp>(basis: &Basis, op: O, replies: &[O::Reply]) -> [Sample; 2] {
    let failure = Err(Fault(Error::TryAgain("later".into())));
    let results = replies.iter().cloned().map(Ok).chain([failure]);
    let others = [Outcome::Busy, Outcome::Moved, Outcome::InTransit, Outcome::Short];
    let items = Items::one(A, op, CREATION);
    [
        part(basis, items.items.clone(), results.clone().map(Outcome::Done).chain(others).collect()),
        call(items, results.collect()),
    ]
}

fn scan<T: Scannable>(basis: &Basis, found: T) -> [Sample; 2] {
    let (scan, cursor) = (Scan::new(7, 5, Some("a*".into())), Cursor { process: 1, position: 2 });
    [part(basis, ScanPart(scan.clone()), (cursor, vec![found.clone()])), call(scan, (3, vec![found]))]
}

/// The requests to parts go by `manifest`.
pub fn samples(manifest: &Arc<Manifest>) -> Vec<Sample> {
    let basis = &Basis::Given(Record(manifest.clone()));
    [for_homes(manifest), for_any_kind(manifest, basis), for_stock(manifest, basis), for_boards(basis)]
        .into_iter()
        .flatten()
        .collect()
}

fn for_homes(manifest: &Arc<Manifest>) -> Vec<Sample> {
    let found = |holding| Found { holding, expires_at: Some(9) };
    let (split, record) = (found(Holding::Split(manifest.clone())), Record(manifest.clone()));
    let terms = Terms { holder: Some("x".into()), token: Some(Token { seed: 1, hash: 2 }), max_bytes: 99 };
    fn grant<C>(content: C) -> Grant<C> {
        Grant { token: Token { seed: 1, hash: 2 }, lease_us: 3, life_us: Some(4), content: Some(content) }
    }
    let every_reply = Reply::Array(vec![
        Reply::Null,
        Reply::NullArray,
        Reply::Integer(-1),
        Reply::Double(1.5),
        Reply::Bool(true),
        Reply::Simple(A),
        Reply::Error("ERR e".into()),
        Reply::Bulk(B),
        Reply::BigNumber("1".into()),
        Reply::Verbatim(*b"txt", A),
        Reply::Set(vec![Reply::Null]),
        Reply::Map(vec![Reply::Null; 2]),
    ]);
    let write = |change, written| home(Write { change, resp3: true }, written);
    let turn = |turn| home(TakeTurn { load_ms: 1, bell: Some(BellAddress { mailbox: 2, token: 3 }) }, turn);
    let takeover = Some(Takeover { owner: "o".into(), epoch: 2, slots: vec![(3, 4)] });
    vec![
        home(Find, found(Holding::Missing)),
        home(
            Describe,
            Described { found: found(Holding::Plain("set".into())), size: 1, holders: vec!["x".into()] },
        ),
        write(Change::Set { words: vec![A], ticket: Some(1) }, Written::Done(Reply::Null)),
        write(Change::Command { words: vec!["INCR".into()] }, Written::Done(Reply::Integer(1))),
        write(Change::Expire(Some(900)), Written::Split(record.clone())),
        write(Change::Del, Written::Split(record.clone())),
        home(
            Swap { from: Some(manifest.version()), to: Some(record.clone()), ttl_s: Some(900) },
            Some(split.clone()),
        ),
        home(Expire { generation: manifest.generation, ttl_s: Some(900) }, Some(true)),
        home(Adopt, ()),
        home(Dissolve(manifest.version()), Err(Refusal::Lost)),
        home(Lease(terms.clone(), ValueQuery), grant(Reply::Null)),
        home(
            Lease(terms.clone(), ReadQuery { words: vec!["HGETALL".into()], resp3: true }),
            grant(every_reply),
        ),
        home(Lease(terms.clone(), ManifestQuery), grant(split)),
        home(Lease(terms, NetQuery(record)), grant(-5)),
        turn(Turn::Needless(Reply::Bulk(A))),
        turn(Turn::Yours { ticket: 1 }),
        turn(Turn::Taken { ticket: 1, ends_in_us: 2 }),
        home(RenewTurn { ticket: 1, load_ms: 2 }, true),
        home(EndTurn { ticket: 1, ending: Some(Ending::Failed) }, ()),
        keyless("revoke", Revoke { holder: "x".into(), keys: vec![A], takeover }, ()),
        keyless("hangup", HangUp { client_id: 1, name: "n".into() }, ()),
        keyless("listen", 1_u64, vec![Note { token: 2, ending: Some((3, Ending::FoundNothing)) }]),
    ]
}

fn for_any_kind(manifest: &Manifest, basis: &Basis) -> Vec<Sample> {
    let (from, parcel) = (manifest.parts[0], Parcel { number: 1, entries: vec![(A, "5".into())] });
    let create = CreatePart { units: 1, expires_at: Some(1 << 50), replace: Some(2) };
    let row = SubKey { name: A, slot: 1, address: "h:1".into(), node: "x".into() };
    let places = vec![Location { row: row.clone(), size: Some(2), state: "ready".into() }];
    let (kind, state) = ("stock".into(), "moving".into());
    let description =
        Description { kind, state, expires_at: Some(3), needs_split: true, progress: Some((4, 5)), places };
    let leased = Addressee::Part(Basis::Leased(manifest.version()));
    vec![
        keyed("part", leased, Survey, PartReply::<Surveyed>::Err(Refusal::Stale)),
        part(basis, Survey, Surveyed { level: -1, names: 2, moved: 3 }),
        part(basis, create.clone(), Birth::Born(1)),
        part(basis, create, Birth::Occupied(1)),
        part(basis, DropPart, ()),
        part(basis, FollowExpiry(Some(1 << 50)), ()),
        part(basis, Outlive(Some(900)), ()),
        part(basis, EnterEpoch, ()),
        part(basis, CheckRoom, ()),
        part(basis, Pack::Nothing, (None, None)),
        part(basis, Pack::Names(vec![A]), (Some(parcel.clone()), None)),
        part(basis, Pack::From(0), (None, Some(Cursor { process: 1, position: 2 }))),
        part(basis, Accept { from, parcel }, ()),
        part(basis, ClearOutbox(1), ()),
        part(basis, ReadShare, -7),
        part(basis, AddToShare(-1), ()),
        call(Increment { creation: CREATION, by: AddToShare(-1) }, ()),
        call(Count(Some("counter".into())), Some(-1)),
        call(Plan { parts: Some(2), id: Some(A) }, vec![row.clone()]),
        call(Inspect, Some(description)),
        call(Split(Some(2)), ()),
        call(Repair, vec![row]),
        call(Merge, ()),
    ]
}

fn for_stock(manifest: &Manifest, basis: &Basis) -> Vec<Sample> {
    let (other, transfers) = (manifest.parts[0], vec![Transfers { peer: 1, given: 2, received: 3 }]);
    let rulings = [Ruling::Granted, Ruling::Limit, Ruling::SoldOut, Ruling::Released];
    let pairs = [
        item(basis, ClaimOrder { order: B, units: 1, hold_ms: Some(2) }, &rulings),
        item(basis, ConfirmOrder(B), &[true]),
        item(basis, ReleaseOrder(B), &[1]),
        item(basis, Claimed, &[1]),
        scan(basis, ListedOrder { buyer: A, order: B, units: 2, confirmed: true }),
        [part(basis, Restock(1), ()), call(Restock(1), ())],
    ];
    let others = [
        part(basis, Audit, Account { units: 4, raises: 5, has_due_holds: true, transfers }),
        part(basis, Reap, ()),
        part(basis, Give { to: other, units: 1 }, 2),
        part(basis, Credit { from: other, total: 1 }, ()),
        call(CreateStock { creation: CREATION, units: 3, limit: 4, replicas: Some(0) }, ()),
    ];
    pairs.into_iter().flatten().chain(others).collect()
}

fn for_boards(basis: &Basis) -> Vec<Sample> {
    let (row, rank) = (Row { score: 5.0, member: A }, Some(Rank { before: 1, score: 5.0 }));
    let span = Span { min: Bound::Included(1.0), max: Bound::Excluded(9.0), reverse: true };
    let page = Page { first: 1, rows: [row.clone()].into() };
    let add = |flags| {
        item(basis, AddMember { score: 1.0, flags }, &[Added { new: true, changed: false, score: Some(1.0) }])
    };
    let none = AddFlags::default();
    let pairs = [
        // Together they tell each flag from the others.
        add(AddFlags { nx: true, gt: true, incr: true, ..none }),
        add(AddFlags { xx: true, gt: true, ..none }),
        add(AddFlags { lt: true, incr: true, ..none }),
        item(basis, AddToScore(1.5), &[2.5]),
        item(basis, RemoveMember, &[true]),
        item(basis, ReadScore, &[Some(1.0)]),
        scan(basis, row.clone()),
    ];
    let window = Window { span, pivot: Some(row.clone()), offset: -1, count: 3 };
    let others = [
        part(basis, window, Rows { len: 1, before: 2, start: 3, rows: vec![row.clone()] }),
        part(
            basis,
            Probes { probes: vec![Probe { member: A, score: Some(1.0) }], reverse: true },
            vec![rank],
        ),
        part(basis, Cut(row, Row { score: 6.0, member: B }), 1),
        call(CountMembers(Span::all(false)), 1),
        call(ReadRange(span, Slice::Ranks(-9, 9)), page.clone()),
        call(ReadRange(span, Slice::Limit { offset: 1, count: 2 }), page.clone()),
        call(ReadAround { member: A, each_side: 2, reverse: true }, Some(page)),
        call(ReadRanks { members: vec![A, B].into(), reverse: true }, vec![rank, None].into()),
        call(Trim(0, -2), 1),
    ];
    pairs.into_iter().flatten().chain(others).collect()
}
