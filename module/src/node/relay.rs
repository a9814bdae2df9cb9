//! The relay: one thread that runs the client crate against this node's own cluster.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use foldhash::HashMap;
use futures_util::FutureExt;
use hotsplit::net::{Remote, Router};
use hotsplit::topology::Topology;
use hotsplit::wire::Reply;
use hotsplit::{Error, Result};
use tokio::runtime::Handle;

use super::link::Link;
use super::{cluster, sign_in, stats};
use crate::server::{Blocked, Ctx, Locked, on_main_thread};

/// Callers that wait for the relay or for a copy. This also bounds the relay's queue.
const MAX_WAITING: usize = 16_384;
const MAX_TOPOLOGY_AGE_US: u64 = 10_000;

#[derive(Default)]
struct Relay {
    runtime: Option<Handle>,
    links: HashMap<usize, Arc<Link>>,
}

static RELAY: Locked<Relay> = Locked::new();

fn start() -> std::io::Result<Handle> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new()
        .name("hotsplit-relay".into())
        .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(handle)
}

/// Starts the thread if it is not running.
fn runtime(ctx: &Ctx) -> Result<Handle> {
    let mut relay = RELAY.borrow(ctx);
    if relay.runtime.is_none() {
        relay.runtime = start().ok();
    }
    relay.runtime.clone().ok_or_else(|| Error::TryAgain("the hotsplit relay's thread cannot start".into()))
}

pub fn link(ctx: &Ctx, db: usize) -> Result<Arc<Link>> {
    let view = cluster::view(ctx);
    if let Some(link) = RELAY.borrow(ctx).links.get(&db) {
        return Ok(link.clone());
    }
    let router = Router::new(sign_in::dialer(ctx, db)?, None);
    router.set_topology(view.topology.clone());
    let link = Arc::new(Link::new(router));
    RELAY.borrow(ctx).links.insert(db, link.clone());
    Ok(link)
}

pub fn set_topology(ctx: &Ctx, topology: &Arc<Topology>) {
    RELAY.borrow(ctx).links.values().for_each(|link| link.router.set_topology(topology.clone()));
}

/// New calls will connect anew, with the present settings.
pub fn disconnect(ctx: &Ctx) {
    sign_in::forget(ctx);
    RELAY.borrow(ctx).links.clear();
}

/// Runs `job` on the relay. `then` always gets the outcome: there, or here if there is no relay.
pub fn spawn<T: Send + 'static>(
    ctx: &Ctx,
    job: impl Future<Output = Result<T>> + Send + 'static,
    then: impl FnOnce(Result<T>) + Send + 'static,
) {
    let runtime = match runtime(ctx) {
        Ok(runtime) => runtime,
        Err(error) => return then(Err(error)),
    };
    runtime.spawn(async move {
        let outcome = AssertUnwindSafe(job).catch_unwind().await.unwrap_or_else(|_| {
            stats::PANICS.add();
            Err(Error::bug())
        });
        if matches!(
            outcome,
            Err(Error::TryAgain(_) | Error::Unknown(_) | Error::NoPerm(_) | Error::ModuleMissing(_))
        ) {
            stats::RELAY_ERRORS.add();
        }
        then(outcome);
    });
}

pub fn cannot_block() -> Error {
    Error::invalid("this command may have to wait for another node, so it is not allowed in MULTI or scripts")
}

/// Blocks the caller, if it can be and there is room.
pub fn admit(ctx: &Ctx) -> Result<Blocked> {
    if !ctx.flags().can_block() {
        return Err(cannot_block());
    }
    // The server answers no blocked caller until a load has ended, and that can take minutes.
    if ctx.flags().is_loading() {
        return Err(Error::TryAgain(
            "this node is loading its data, and cannot ask another meanwhile".into(),
        ));
    }
    if Blocked::count() >= MAX_WAITING {
        stats::LIMIT_WAITING.add();
        return Err(Error::TryAgain(format!("{MAX_WAITING} callers are already waiting on this node")));
    }
    Ok(ctx.block())
}

/// Blocks the caller, and replies with what `job` makes of the network. The job runs to its end even if
/// the caller disconnects.
pub fn defer<F: Future<Output = Result<Reply>> + Send + 'static>(
    ctx: &Ctx,
    job: impl FnOnce(Remote) -> F,
) -> Result<()> {
    defer_on_link(ctx, |link, _| job(link.net()))
}

/// As [`defer_on_link`], for a job that may wait long and is of no use once its caller has gone.
pub fn defer_while_connected<F: Future<Output = Result<Reply>> + Send + 'static>(
    ctx: &Ctx,
    job: impl FnOnce(Arc<Link>) -> F,
) -> Result<()> {
    defer_on_link(ctx, |link, caller| {
        let (job, handle) = futures_util::future::abortable(job(link));
        caller.on_hang_up(ctx, move || handle.abort());
        job.map(|outcome| outcome.unwrap_or(Ok(Reply::Null)))
    })
}

/// As [`defer`], for a job that needs the link itself or its caller.
pub fn defer_on_link<F: Future<Output = Result<Reply>> + Send + 'static>(
    ctx: &Ctx,
    job: impl FnOnce(Arc<Link>, &Blocked) -> F,
) -> Result<()> {
    let link = link(ctx, ctx.db())?;
    let caller = admit(ctx)?;
    stats::RELAYED_CALLS.add();
    spawn(ctx, job(link, &caller), |reply| caller.reply(reply.unwrap_or_else(Reply::from)));
    Ok(())
}

/// For a job that makes a plan: has the main thread read the slot map, unless it just has.
pub async fn refresh_topology() {
    let (done, wait) = tokio::sync::oneshot::channel::<()>();
    on_main_thread(move |ctx| {
        cluster::refresh(ctx, MAX_TOPOLOGY_AGE_US);
        drop(done);
    });
    let _ = wait.await;
}
