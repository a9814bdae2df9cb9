//! A holder's side of leases: serving readers from copies, and fetching those from home.

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use hotsplit_core::split::{Job, Run};
use hotsplit_core::wire::{Content, Found, Grant, Holding, Lease, ManifestQuery, Query, Reply, Terms};
use hotsplit_core::{Error, ErrorExt, Result};
use smallvec::SmallVec;

use super::ctx::{Ctx, Fetched, Fetcher, Kept, LeasedManifest, Report, Source};
use super::{cluster, jobs};
use crate::ports::{Micros, Urgency, Waiter};
use crate::state::{Arrival, Fetch};

/// Turns a call's answer into a reply, for RESP3 or not.
pub type Render<T> = fn(T, bool) -> Result<Reply>;

/// Names one copy: its key, and the words that tell it from the key's other copies.
pub struct CopyName {
    bytes: SmallVec<[u8; 128]>,
    key_length: usize,
    db: usize,
}

/// What a copy is of. Only copies of the same topic are told apart by their words.
#[derive(Clone, Copy)]
pub enum Topic {
    Value,
    Manifest,
    /// Something that a kind of key leases from its parts.
    Part,
    ReadInResp2,
    ReadInResp3,
    CallInResp2,
    CallInResp3,
}

impl CopyName {
    #[inline]
    pub fn new(db: usize, key: &[u8], topic: Topic, words: &[&[u8]]) -> Self {
        let mut bytes = SmallVec::from_slice(key);
        for word in words {
            bytes.extend_from_slice(word);
            bytes.extend_from_slice(&(word.len() as u64).to_le_bytes());
        }
        bytes.extend_from_slice(&((key.len() as u64) << 24 | (db as u64) << 3 | topic as u64).to_le_bytes());
        Self { bytes, key_length: key.len(), db }
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }
}

/// Says how to fetch a copy.
pub struct Subject {
    fetcher: Rc<Fetcher>,
    wants_manifest: bool,
}

fn erased<C: Content>(Grant { token, lease_us, life_us, content }: Grant<C>) -> Fetched {
    let weighed = |content: C| {
        let is_kept_twice = (&content as &dyn std::any::Any).downcast_ref().is_some_and(is_worth_rendering);
        let bytes = content.bytes() * (1 + usize::from(is_kept_twice));
        (Box::new(content) as _, bytes)
    };
    Grant { token, lease_us, life_us, content: content.map(weighed) }
}

impl Subject {
    /// Content that home leases.
    pub fn leased(query: impl Query) -> Self {
        let fetcher: Rc<Fetcher> = Rc::new(move |relay, key, terms, _| {
            let lease = Lease(terms, query.clone());
            async move { relay.network.net(None).ask(&key, &lease).await.map(erased) }.boxed()
        });
        Self { fetcher, wants_manifest: false }
    }

    /// The reply to a read of all parts. No lease covers it, so it serves only callers that accept an age.
    pub fn call<C: Run>(call: C, render: Render<C::Reply>, resp3: bool) -> Self {
        let fetcher: Rc<Fetcher> = Rc::new(move |relay, key, _, leased| {
            let call = call.clone();
            Box::pin(async move {
                let (reply, life_us) = match leased {
                    Some((manifest, life)) => (relay.call(key, call, Some(manifest), None).await?, life),
                    None => {
                        let net = relay.network.net(None);
                        let grant = net.ask(&key, &Lease(Terms::default(), ManifestQuery)).await?;
                        // It shares no request: this manifest may be older than the callers that it would join.
                        let known = grant.content.and_then(|found| found.holding.manifest().cloned());
                        (Box::pin(call.run(&mut Job::new(&*net, &key, known, None))).await?, grant.life_us)
                    }
                };
                let content = Some(render(reply, resp3)?);
                Ok(erased(Grant { token: Default::default(), lease_us: 0, life_us, content }))
            })
        });
        Self { fetcher, wants_manifest: true }
    }
}

#[inline]
fn look_up(
    ctx: &Ctx,
    name: &CopyName,
    at: Micros,
    max_age: Option<Micros>,
    subject: &dyn Fn() -> Subject,
) -> Option<Rc<Kept>> {
    let (kept, is_due) = ctx
        .engine
        .copies
        .borrow_mut()
        .hit(&name.bytes, at, max_age)
        .map(|(kept, is_due)| (kept.clone(), is_due))?;
    if is_due {
        request(ctx, name, subject, None);
    }
    Some(kept)
}

#[cold]
fn request(
    ctx: &Ctx,
    name: &CopyName,
    subject: &dyn Fn() -> Subject,
    reader: Option<(Box<dyn Waiter>, Option<Micros>)>,
) {
    let key = &name.bytes[..name.key_length];
    let source = || {
        let Subject { fetcher, wants_manifest } = subject();
        Source { db: name.db, key: Bytes::copy_from_slice(key), fetcher, wants_manifest }
    };
    let due = ctx.engine.copies.borrow_mut().request(key, &name.bytes, source, reader, ctx.now());
    due.into_iter().for_each(|due| fetch(ctx, name.bytes.to_vec(), due));
}

/// Replies from a copy of a reply: at once if there is one, or else when it arrives.
#[inline]
pub fn reply(
    ctx: &Ctx,
    name: &CopyName,
    max_age: Option<Micros>,
    resp3: bool,
    subject: &dyn Fn() -> Subject,
) -> Result<()> {
    let Some(kept) = look_up(ctx, name, ctx.now(), max_age, subject) else {
        ctx.engine.monitor.misses.add_locked();
        request(ctx, name, subject, Some((jobs::admit(ctx, None)?, max_age)));
        return Ok(());
    };
    ctx.engine.monitor.hits.add_locked();
    match kept.content.downcast_ref().ok_or_else(Error::bug)? {
        Reply::Bulk(value) => ctx.reply_bulk(value),
        reply if is_worth_rendering(reply) => match kept.rendered.get_or_init(|| ctx.render(reply, resp3)) {
            Some(rendered) => ctx.reply_rendered(&**rendered),
            None => ctx.reply(reply),
        },
        reply => ctx.reply(reply),
    }
    Ok(())
}

fn is_worth_rendering(reply: &Reply) -> bool {
    matches!(reply, Reply::Array(items) | Reply::Set(items) | Reply::Map(items) if items.len() > 2)
}

/// The content of a copy, if this node has one that is good at that time. With none, it asks for none.
#[inline]
pub fn peek<Q: Query>(
    ctx: &Ctx,
    name: &CopyName,
    at: Micros,
    max_age: Option<Micros>,
    query: &Q,
) -> Option<Q::Content> {
    look_up(ctx, name, at, max_age, &|| Subject::leased(query.clone()))?.content.downcast_ref().cloned()
}

/// Asks for a copy, or for a newer one, with nobody waiting for it.
pub fn ask_for(ctx: &Ctx, name: &CopyName, query: &impl Query) {
    request(ctx, name, &|| Subject::leased(query.clone()), None);
}

/// As [`peek`], and with no copy it asks for one.
#[inline]
pub fn peek_or_ask<Q: Query>(
    ctx: &Ctx,
    name: &CopyName,
    max_age: Option<Micros>,
    query: &Q,
) -> Option<Q::Content> {
    let content = peek(ctx, name, ctx.now(), max_age, query);
    if content.is_none() {
        ask_for(ctx, name, query);
    }
    content
}

/// What is at `key`, if this node has a lease on that. If not, it asks for one. Only a cluster has leases.
#[inline]
pub fn holding(ctx: &Ctx, key: &[u8]) -> Option<Holding> {
    peek_or_ask(ctx, &CopyName::new(0, key, Topic::Manifest, &[]), None, &ManifestQuery)
        .map(|found: Found| found.holding)
}

fn leased_manifest(ctx: &Ctx, key: &[u8]) -> Option<LeasedManifest> {
    let manifest = holding(ctx, key)?.manifest()?.clone();
    let name = CopyName::new(0, key, Topic::Manifest, &[]);
    Some((manifest, ctx.engine.copies.borrow().life(&name.bytes, ctx.now())))
}

fn fetch(ctx: &Ctx, copy: Vec<u8>, Fetch { source, kept }: Fetch<Source, Rc<Kept>>) {
    ctx.engine.monitor.fetches.add();
    let (view, Source { db, key, fetcher, wants_manifest }) = (cluster::view(ctx), source);
    let terms = Terms {
        holder: Some(view.me.to_string()).filter(|id| !id.is_empty()),
        token: kept.map(|kept| kept.token),
        max_bytes: ctx.settings().copy_memory as u64 / 4,
    };
    let leased = (wants_manifest && view.topology.is_cluster).then(|| leased_manifest(ctx, &key)).flatten();
    let job = jobs::relay(ctx, db, &view).map(|relay| fetcher(relay, key.clone(), terms, leased));
    let reporter = Arc::clone(&ctx.engine.reporter);
    jobs::spawn(ctx, Urgency::Ordinary, key, async { job?.await }, move |grant| {
        reporter(Report::Fetched { copy, grant })
    });
}

pub fn arrive(ctx: &Ctx, copy: Vec<u8>, grant: Result<Fetched>) {
    let error = grant.as_ref().err().cloned().unwrap_or_else(|| Error::TryAgain("home sent no value".into()));
    let (settings, monitor) = (ctx.settings(), &ctx.engine.monitor);
    let arrival = grant.ok().map(|Grant { content, token, lease_us, life_us }| {
        let content = content
            .map(|(content, bytes)| (Rc::new(Kept { content, token, rendered: OnceCell::new() }), bytes));
        Arrival { content, lease: lease_us.min(settings.lease), life: life_us }
    });
    let delivery = ctx.engine.copies.borrow_mut().arrive(&copy, arrival, ctx.now(), settings.copy_memory);
    if delivery.was_too_large {
        let cause = "a value is over a quarter of hotsplit.copy-memory, or that is used up";
        monitor.limit(&monitor.limit_copy_memory, "some reads go home, as their copies are not kept", cause);
    }
    let reply = delivery.content.as_ref().and_then(|kept| kept.content.downcast_ref::<Reply>());
    for reader in delivery.readers {
        reader.reply(reply.map_or_else(|| error.clone().into(), Reply::clone));
    }
    if let Some(next) = delivery.next {
        fetch(ctx, copy, next);
    }
}

/// Ends the leases on this node's copies of `key`.
pub fn revoke(ctx: &Ctx, key: &[u8]) {
    ctx.engine.copies.borrow_mut().revoke(key);
}
