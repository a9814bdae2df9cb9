//! Does the work on split keys that no caller waits for.

use hotsplit_core::Result;
use hotsplit_core::split::{Net, lifecycle};

use super::ctx::{Ctx, Report};
use super::inline::Inline;
use super::{cluster, jobs};
use crate::ports::{Micros, Urgency};
use crate::state::{Chore, Errand};

const MAX_INLINE_TIME: Micros = 4000;

pub fn add(ctx: &Ctx, db: usize, key: &[u8], chore: Chore) {
    let task = chore.task();
    if !ctx.flags().is_following() && !ctx.engine.chores.borrow_mut().add(db, key, chore) {
        abandon(ctx, key, task, "too much other work is queued");
    }
}

fn abandon(ctx: &Ctx, key: &[u8], task: &str, cause: impl std::fmt::Display) {
    ctx.engine.monitor.limit_chores.add();
    ctx.engine.monitor.warn(
        "work on a split key was abandoned",
        key,
        format_args!("could not {task}: {cause}"),
    );
}

async fn perform(net: &dyn Net, errand: &Errand) -> Result<()> {
    match &errand.chore {
        Chore::PassOnExpiry => lifecycle::sync_expiry(net, &errand.key).await,
        Chore::Sweep(manifest) => lifecycle::sweep(net, &errand.key, manifest).await,
        Chore::Tend => lifecycle::tend(net, &errand.key).await,
    }
}

pub fn ended(ctx: &Ctx, errand: Errand, outcome: Result<()>) {
    let (key, task) = (errand.key.clone(), errand.chore.task());
    let is_retried = ctx.engine.chores.borrow_mut().end(errand, &outcome, ctx.now());
    if let (Err(error), false) = (outcome, is_retried) {
        abandon(ctx, &key, task, error);
    }
}

/// Starts the chores that are due. On a standalone server it does them, so only the timer calls it there.
pub fn run(ctx: &Ctx) {
    let (flags, began) = (ctx.flags(), ctx.now());
    while ctx.now() - began < MAX_INLINE_TIME {
        let Some(errand) = ctx.engine.chores.borrow_mut().next(ctx.now()) else { return };
        if !flags.is_cluster {
            ctx.select(errand.db);
            let inline = Inline::new(ctx);
            let outcome = if flags.is_replica {
                Ok(())
            } else {
                inline.run(ctx, &errand.key, perform(&inline, &errand)).map(drop)
            };
            ended(ctx, errand, outcome);
            continue;
        }
        let (relay, running, reporter) =
            (jobs::relay(ctx, 0, &cluster::view(ctx)), errand.clone(), ctx.engine.reporter.clone());
        let job = async move { perform(&*relay?.network.net(None), &running).await };
        jobs::spawn(ctx, Urgency::Ordinary, errand.key.clone(), job, move |outcome| {
            reporter(Report::ChoreEnded(errand, outcome))
        });
    }
}
