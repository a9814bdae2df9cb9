//! Hands work to the relay, and blocks the callers who wait for it.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{AbortHandle, Abortable, BoxFuture};
use hotsplit_core::wire::Reply;
use hotsplit_core::{Error, ErrorExt, Result};

use super::ctx::{Ctx, Report};
use crate::ports::{Urgency, View, Waiter};
use crate::relay::Relay;

/// Callers that wait for the relay or for a copy. This also bounds the relay's queue.
const MAX_WAITING: usize = 16_384;

pub fn relay(ctx: &Ctx, db: usize, view: &View) -> Result<Arc<Relay>> {
    if let Some(relay) = ctx.engine.relays.borrow().get(&db) {
        return Ok(relay.clone());
    }
    let relay = Arc::new(Relay::new(ctx.connect(db)?));
    relay.network.set_topology(view.topology.clone());
    ctx.engine.relays.borrow_mut().insert(db, relay.clone());
    Ok(relay)
}

/// Runs `job`, which concerns `key`, on the relay. `then` always gets the outcome: there, or here if the
/// relay cannot start.
pub fn spawn<T: Send + 'static>(
    ctx: &Ctx,
    urgency: Urgency,
    key: Bytes,
    job: impl Future<Output = Result<T>> + Send + 'static,
    then: impl FnOnce(Result<T>) + Send + 'static,
) {
    let monitor = ctx.engine.monitor.clone();
    let executor = match ctx.executor(urgency) {
        Ok(executor) => executor,
        Err(error) => {
            monitor.warn("the relay cannot run", b"", &error);
            return then(Err(error));
        }
    };
    executor.spawn(Box::pin(async move {
        let outcome = AssertUnwindSafe(job).catch_unwind().await.unwrap_or_else(|_| {
            monitor.panics.add();
            monitor.warn(
                "a bug in hotsplit was contained",
                &key,
                "the server's standard error has its place in the code",
            );
            Err(Error::bug())
        });
        if let Err(error) = &outcome {
            monitor.note(&key, error);
            if matches!(
                error,
                Error::TryAgain(_) | Error::Unknown(_) | Error::NoPerm(_) | Error::ModuleMissing(_)
            ) {
                monitor.relay_errors.add();
            }
        }
        then(outcome);
    }));
}

pub fn cannot_block() -> Error {
    Error::invalid("this command may have to wait for another node, so it is not allowed in MULTI or scripts")
}

/// Blocks the caller, if it can be and there is room.
pub fn admit(ctx: &Ctx, on_hang_up: Option<Box<dyn FnOnce()>>) -> Result<Box<dyn Waiter>> {
    let (flags, monitor) = (ctx.flags(), &ctx.engine.monitor);
    if !flags.can_block {
        return Err(cannot_block());
    }
    // The server answers no blocked caller until a load has ended, and that can take minutes.
    if flags.is_loading {
        return Err(Error::TryAgain(
            "this node is loading its data, and cannot ask another meanwhile".into(),
        ));
    }
    if ctx.waiting() >= MAX_WAITING {
        let cause = format_args!("{MAX_WAITING} callers are already waiting on this node");
        return Err(monitor.limit(&monitor.limit_waiting, "callers are turned away", cause));
    }
    Ok(ctx.block(on_hang_up))
}

/// What becomes of a job whose caller disconnects.
#[derive(PartialEq)]
pub enum IfAlone {
    Finish,
    /// For one that may wait long, and changes nothing.
    Stop,
}

/// Blocks the caller, and replies with what `job` gives.
pub fn defer<F: Future<Output = Result<Reply>> + Send + 'static>(
    ctx: &Ctx,
    view: &View,
    key: &[u8],
    if_alone: IfAlone,
    job: impl FnOnce(Arc<Relay>, Bytes) -> F,
) -> Result<()> {
    let (relay, key, (handle, abort)) =
        (relay(ctx, ctx.db(), view)?, Bytes::copy_from_slice(key), AbortHandle::new_pair());
    let caller = admit(ctx, (if_alone == IfAlone::Stop).then(|| Box::new(move || handle.abort()) as _))?;
    ctx.engine.monitor.relayed_calls.add();
    let job = Abortable::new(job(relay, key.clone()).boxed(), abort);
    reply_with(ctx, key, job, caller);
    Ok(())
}

/// It is not generic, so that it is compiled once, and not for each type of call.
fn reply_with(
    ctx: &Ctx,
    key: Bytes,
    job: Abortable<BoxFuture<'static, Result<Reply>>>,
    caller: Box<dyn Waiter>,
) {
    let job = job.map(|outcome| outcome.unwrap_or(Ok(Reply::Null)));
    spawn(ctx, Urgency::Ordinary, key, job, |reply| caller.reply(reply.unwrap_or_else(Reply::from)));
}

/// For a job that makes a plan: when it is awaited, has the engine read the slot map, unless it just has.
pub fn fresh_view(ctx: &Ctx) -> impl Future<Output = ()> + Send + use<> {
    let reporter = ctx.engine.reporter.clone();
    async move {
        let (done, wait) = tokio::sync::oneshot::channel();
        reporter(Report::WantsView(Some(done)));
        let _ = wait.await;
    }
}
