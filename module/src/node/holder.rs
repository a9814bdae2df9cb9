//! A holder's side of leases, joined to the server and the relay.

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use hotsplit::manifest::Manifest;
use hotsplit::net::{Net, Remote};
use hotsplit::placement::sub_key;
use hotsplit::wire::{Answer, Call, Content, Found, Grant, Holding, Query, Reply, Request, Response, Token};
use hotsplit::{Error, Result, split};
use smallvec::SmallVec;

use super::{cluster, relay, settings, stats};
use crate::lease::{Arrival, Copies, Fetch, Micros};
use crate::server::{Blocked, Ctx, Locked, Rendered, now, on_main_thread};

/// Turns an answer into a reply, for RESP3 or not.
pub type Render = fn(Answer, bool) -> Result<Reply>;

/// What a copy is of.
#[derive(Clone)]
pub enum Subject {
    Leased(Query),
    /// A read of all parts, which no lease covers: it serves only callers that accept an age.
    Gathered {
        call: Call,
        render: Render,
        resp3: bool,
    },
}

#[derive(Clone)]
struct Source {
    db: usize,
    key: Bytes,
    subject: Subject,
}

struct Kept {
    content: Content,
    token: Token,
    rendered: OnceCell<Option<Rendered>>,
}

static COPIES: Locked<Copies<Blocked, Source, Rc<Kept>>> = Locked::new();

/// Names one copy: its key, and the words that tell it from the key's other copies.
pub struct Name {
    bytes: SmallVec<[u8; 128]>,
    key_length: usize,
}

#[derive(Clone, Copy)]
pub enum Topic {
    Value,
    Manifest,
    Net,
    Resp2,
    Resp3,
}

impl Name {
    #[inline]
    pub fn new<'a>(db: usize, key: &[u8], topic: Topic, words: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut bytes = SmallVec::from_slice(key);
        for word in words {
            bytes.extend_from_slice(word);
            bytes.extend_from_slice(&(word.len() as u64).to_le_bytes());
        }
        bytes.extend_from_slice(&((key.len() as u64) << 24 | (db as u64) << 3 | topic as u64).to_le_bytes());
        Self { bytes, key_length: key.len() }
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }
}

#[inline]
fn look_up(
    ctx: &Ctx,
    name: &Name,
    at: Micros,
    max_age: Option<Micros>,
    subject: impl FnOnce() -> Subject,
) -> Option<Rc<Kept>> {
    let (kept, is_due) =
        COPIES.borrow(ctx).hit(&name.bytes, at, max_age).map(|(kept, is_due)| (kept.clone(), is_due))?;
    if is_due {
        request(ctx, name, subject, None);
    }
    Some(kept)
}

#[cold]
fn request(
    ctx: &Ctx,
    name: &Name,
    subject: impl FnOnce() -> Subject,
    reader: Option<(Blocked, Option<Micros>)>,
) {
    let (db, key) = (ctx.db(), &name.bytes[..name.key_length]);
    let source = || Source { db, key: Bytes::copy_from_slice(key), subject: subject() };
    let due = COPIES.borrow(ctx).request(key, &name.bytes, source, reader, now());
    due.into_iter().for_each(|due| fetch(ctx, name.bytes.to_vec(), due));
}

/// Replies from a copy: at once if there is one, or else when it arrives.
#[inline]
pub fn reply(
    ctx: &Ctx,
    name: &Name,
    max_age: Option<Micros>,
    resp3: bool,
    subject: impl Fn() -> Subject,
) -> Result<()> {
    let Some(kept) = look_up(ctx, name, now(), max_age, &subject) else {
        stats::MISSES.add_locked(ctx);
        request(ctx, name, subject, Some((relay::admit(ctx)?, max_age)));
        return Ok(());
    };
    stats::HITS.add_locked(ctx);
    match &kept.content {
        Content::Reply(Reply::Bulk(value)) => ctx.reply_bulk(value),
        Content::Reply(reply) if is_worth_rendering(reply) => {
            match kept.rendered.get_or_init(|| ctx.render(reply, resp3)) {
                Some(rendered) => ctx.reply_rendered(rendered),
                None => ctx.reply(reply),
            }
        }
        content => ctx.reply(&to_reply(content)),
    }
    Ok(())
}

/// The value, if this node has a copy and the key exists. With no copy, it asks for one.
pub fn present_value(ctx: &Ctx, name: &Name, max_age: Option<Micros>) -> Option<Reply> {
    let kept = look_up_or_ask(ctx, name, max_age, Query::Value)?;
    Some(to_reply(&kept.content)).filter(|reply| *reply != Reply::Null)
}

#[inline]
fn look_up_or_ask(ctx: &Ctx, name: &Name, max_age: Option<Micros>, query: Query) -> Option<Rc<Kept>> {
    let subject = || Subject::Leased(query.clone());
    let kept = look_up(ctx, name, now(), max_age, subject);
    if kept.is_none() {
        request(ctx, name, subject, None);
    }
    kept
}

fn is_worth_rendering(reply: &Reply) -> bool {
    matches!(reply, Reply::Array(items) | Reply::Set(items) | Reply::Map(items) if items.len() > 2)
}

fn to_reply(content: &Content) -> Reply {
    if let Content::Reply(reply) = content { reply.clone() } else { Error::unexpected().into() }
}

/// What is at `key`, if this node has a lease on that. If not, it asks for one.
#[inline]
pub fn holding(ctx: &Ctx, key: &[u8]) -> Option<Holding> {
    match &look_up_or_ask(ctx, &Name::new(0, key, Topic::Manifest, []), None, Query::Manifest)?.content {
        Content::Found(found) => Some(found.holding.clone()),
        _ => None,
    }
}

/// The sum of the nets of all parts but the one in `own_slot`, if leases that are valid together put it
/// below `bound`. Otherwise it asks for new ones: claims lower a net without revoking it.
pub fn nets_below(
    ctx: &Ctx,
    key: &[u8],
    manifest: &Arc<Manifest>,
    own_slot: u16,
    bound: i128,
) -> Option<i128> {
    let version = [manifest.generation.to_le_bytes(), manifest.revision.to_le_bytes()];
    let others = manifest.parts.iter().filter(|part| part.slot != own_slot);
    let names =
        others.map(|part| Name::new(0, &sub_key(key, part.slot), Topic::Net, [version.as_flattened()]));
    let (at, subject) = (now(), || Subject::Leased(Query::Net(manifest.clone())));
    let net = |name| match look_up(ctx, &name, at, None, subject)?.content {
        Content::Net(net) => Some(i128::from(net)),
        _ => None,
    };
    let sum = names.clone().map(net).sum::<Option<i128>>().filter(|&sum| sum < bound);
    if sum.is_none() {
        names.for_each(|name| request(ctx, &name, subject, None));
    }
    sum
}

fn fetch(ctx: &Ctx, name: Vec<u8>, Fetch { source, kept }: Fetch<Source, Rc<Kept>>) {
    stats::FETCHES.add();
    let net = relay::link(ctx, source.db).map(|link| link.net());
    let holder = Some(cluster::view(ctx).me.to_string()).filter(|id| !id.is_empty());
    let token = kept.map(|kept| kept.token);
    let job = async move { ask(&net?, source, holder, token).await };
    relay::spawn(ctx, job, |grant| on_main_thread(move |ctx| arrive(ctx, name, grant)));
}

async fn ask(
    net: &Remote,
    Source { key, subject, .. }: Source,
    holder: Option<String>,
    token: Option<Token>,
) -> Result<Grant> {
    let max_bytes = settings::copy_memory() as u64 / 4;
    let request = match &subject {
        Subject::Leased(query) => Request::Lease { query: query.clone(), holder, token, max_bytes },
        Subject::Gathered { .. } => {
            Request::Lease { query: Query::Manifest, holder: None, token: None, max_bytes }
        }
    };
    let Response::Grant(mut grant) = net.insist(&key, &request).await? else {
        return Err(Error::unexpected());
    };
    if let Subject::Gathered { call, render, resp3 } = subject {
        let mut known = match grant.content {
            Some(Content::Found(Found { holding: Holding::Split(manifest), .. })) => Some(manifest),
            _ => None,
        };
        grant.content =
            Some(Content::Reply(render(split::run(net, &key, &mut known, &call, None).await?, resp3)?));
    }
    Ok(grant)
}

fn arrive(ctx: &Ctx, name: Vec<u8>, grant: Result<Grant>) {
    let error = grant.as_ref().err().cloned().unwrap_or_else(|| Error::TryAgain("home sent no value".into()));
    let arrival = grant.ok().map(|Grant { content, token, lease_us, life_us }| {
        let content = content.map(|content| {
            let bytes = match &content {
                Content::Reply(reply) => reply.bytes() * (1 + usize::from(is_worth_rendering(reply))),
                Content::Found(Found { holding: Holding::Split(manifest), .. }) => {
                    size_of_val(&manifest.all()[..]) * 2
                }
                _ => 0,
            };
            (Rc::new(Kept { content, token, rendered: OnceCell::new() }), bytes)
        });
        Arrival { content, lease: lease_us.min(settings::lease()), life: life_us }
    });
    let delivery = COPIES.borrow(ctx).arrive(&name, arrival, now(), settings::copy_memory());
    if delivery.was_too_large {
        stats::LIMIT_COPY_MEMORY.add();
    }
    for reader in delivery.readers {
        reader.reply(
            delivery.content.as_ref().map_or_else(|| error.clone().into(), |kept| to_reply(&kept.content)),
        );
    }
    if let Some(next) = delivery.next {
        fetch(ctx, name, next);
    }
}

pub fn revoke(ctx: &Ctx, key: &[u8]) {
    COPIES.borrow(ctx).revoke(key);
}

pub fn revoke_all(ctx: &Ctx) {
    COPIES.borrow(ctx).revoke_all();
}

pub fn sweep(ctx: &Ctx) {
    COPIES.borrow(ctx).sweep(now(), settings::copy_memory());
}

/// The number of copies, and their bytes.
pub fn usage(ctx: &Ctx) -> (usize, usize) {
    let copies = COPIES.borrow(ctx);
    (copies.count(), copies.bytes())
}
