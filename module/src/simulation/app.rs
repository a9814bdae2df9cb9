//! What applications do: commands in each of their forms, and calls as the client crate makes them.

use hotsplit_core::placement::{slot, sub_key};
use hotsplit_core::split::{Creation, ItemOp, Items, Job, Run};
use hotsplit_core::wire::Reply;
use hotsplit_core::{Error, Result};

use super::chart::{SHARDS, slots};
use super::faults;
use super::network::{SimNet, SimNetwork};
use super::world::{KEY, any_server, below, chance, pick, server, servers, sleep, world};
use crate::ports::{Access, Micros};
use crate::stored::parse;

/// Refusals that a caller can earn by racing with others.
const FAIR_REFUSALS: [&str; 2] = ["no such", "the key exists"];

/// With the slot map of any server, which may lag.
fn connect() -> SimNet {
    SimNetwork::new(None, server(any_server()).chart.borrow().topology()).for_call()
}

/// Sends `head`, `name` and then the words of `rest`, to this server first.
pub async fn send(to: usize, head: &str, name: &[u8], rest: &str, is_write: bool) -> Result<Reply> {
    let words = |text: &str| text.split_whitespace().map(Vec::from).collect::<Vec<_>>();
    let words = [words(head), vec![name.into()], words(rest)].concat();
    let net = SimNetwork::new(None, Default::default()).for_call();
    Ok(net.route(to, &words, is_write, false).await?.0)
}

/// A hotsplit command, given without its key. It goes to the key, to a sub-key or through `HOTSPLIT.ANY`.
pub async fn command_at(to: usize, line: &str, is_write: bool) -> Result<Reply> {
    let (verb, rest) = line.split_once(' ').unwrap_or((line, ""));
    let mut own_slots = slots().to_vec();
    own_slots.retain(|slot| server(to).chart.borrow().owners[slot] == to / 2);
    let is_near_home = own_slots[0] == slot(KEY);
    match below(4) {
        0 => send(to, &format!("hotsplit.any {verb}"), KEY, rest, is_write).await,
        1 => send(to, &format!("hotsplit.{verb}"), KEY, rest, is_write).await,
        2 if is_near_home => send(to, &format!("hotsplit.{verb}"), KEY, rest, is_write).await,
        _ => send(to, &format!("hotsplit.{verb}"), &sub_key(KEY, own_slots[0]), rest, is_write).await,
    }
}

pub async fn read(line: &str) -> Result<Reply> {
    command_at(any_server(), line, false).await
}

pub async fn write(line: &str) -> Result<Reply> {
    command_at(any_server(), line, true).await
}

/// One of Redis's own writes.
pub async fn plain(verb: &str, name: &[u8], rest: &str) -> Result<Reply> {
    send(any_server(), verb, name, rest, true).await
}

/// As the client crate makes it. Its cache may have no manifest, the latest, or any earlier one.
pub async fn call<C: Run>(call: C) -> Result<C::Reply> {
    let all = world().manifests.borrow().clone();
    let known = all.last().map(|latest| if chance(0.7) { latest.clone() } else { pick(&all) });
    call.run(&mut Job::new(&connect(), KEY, known.filter(|_| chance(0.8)), None)).await
}

pub async fn call_for<O: ItemOp>(name: &str, op: O) -> Result<O::Reply> {
    let creation = Creation { ttl_s: None, parts: Some(any_parts()) };
    Items::<O>::only(call(Items::one(name.to_owned().into(), op, creation)).await?)
}

pub fn any_parts() -> usize {
    1 + below(SHARDS as u64) as usize
}

/// Splits up, down, or on to other shards.
pub async fn split() {
    _ = fair(write(&format!("split PARTS {}", any_parts())).await);
}

/// Only a fault or a race may fail a call. Above all, no part may seem lost.
#[track_caller]
pub fn fair<T>(outcome: Result<T>) -> Result<T> {
    if let Err(error) = &outcome {
        let is_fair = match error {
            Error::Invalid(cause) => FAIR_REFUSALS.iter().any(|fair| cause.starts_with(fair)),
            error => matches!(error, Error::TryAgain(_) | Error::Unknown(_) | Error::WrongType(_)),
        };
        assert!(is_fair && !error.to_string().contains("PARTLOST"), "{error}");
    }
    outcome
}

pub fn is_refused<T>(outcome: &Result<T>) -> bool {
    outcome.as_ref().is_err_and(|error| !matches!(error, Error::Unknown(_)))
}

pub async fn repeat(turns: u64, longest_pause: Micros, turn: impl AsyncFn()) {
    for _ in 0..turns {
        sleep(below(longest_pause)).await;
        turn().await;
    }
}

/// The words and numbers of a reply, however it nests them.
pub fn words(reply: Reply) -> Vec<String> {
    match reply {
        Reply::Array(items) | Reply::Map(items) => items.into_iter().flat_map(words).collect(),
        Reply::Bulk(text) | Reply::Simple(text) => vec![parse(&text).unwrap()],
        Reply::Integer(number) => vec![number.to_string()],
        Reply::Double(number) => vec![number.to_string()],
        _ => Vec::new(),
    }
}

/// A whole scan, as rows of `width` words. Unless a part is lost, it goes on after an error.
pub async fn scan(verb: &str, width: usize) -> Result<Vec<Vec<String>>> {
    let (mut cursor, mut rows) = ("0".to_owned(), Vec::new());
    loop {
        let page = match read(&format!("{verb} {cursor} COUNT {}", 2 + below(6))).await {
            Err(Error::TryAgain(_)) => continue,
            page => words(page?),
        };
        rows.extend(page[1..].chunks(width).map(Vec::from));
        cursor = page[0].clone();
        if cursor == "0" {
            return Ok(rows);
        }
    }
}

/// Heals the cluster, which must then have finished every change to the key.
pub async fn settle() {
    faults::heal().await;
    let info = words(read("info").await.unwrap());
    assert!(info.is_empty() || info[1] == "value" || info[3] == "ready", "{info:?}");
}

/// For a key that was deleted or merged. A creation that comes late can leave a part behind, but only one
/// that no manifest ever named, and that so never held anything.
pub fn check_no_part_is_left() {
    let listed: Vec<_> = world().manifests.borrow().iter().flat_map(|manifest| manifest.all()).collect();
    for (server, part) in servers().flat_map(|server| listed.iter().map(move |part| (server.clone(), part))) {
        let name = sub_key(KEY, part.slot);
        if server.keys.borrow().contains_key(&name) && !server.is_replica() {
            server.process().unwrap().with_engine(|ctx| {
                for layout in &ctx.engine.layouts {
                    let header = layout.read_header(&mut *ctx.open(&name, Access::Peek)).unwrap();
                    assert!(header.is_none_or(|header| header.id != part.id), "{part:?} is left behind");
                }
            });
        }
    }
}
