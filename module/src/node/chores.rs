//! Work on split keys that no caller waits for.

use std::collections::VecDeque;
use std::mem::{Discriminant, discriminant};
use std::sync::Arc;

use foldhash::HashSet;
use hotsplit::manifest::Manifest;
use hotsplit::net::Net;
use hotsplit::split::lifecycle;
use hotsplit::{Error, Result};

use super::inline::Inline;
use super::{relay, stats};
use crate::lease::Micros;
use crate::server::{Ctx, Locked, now, on_main_thread};

const MAX_QUEUED: usize = 1_000_000;
const MAX_RUNNING: usize = 64;
const RETRY_AFTER: Micros = 1_000_000;
/// An hour, at one a second.
const MAX_ATTEMPTS: u32 = 3600;
const MAX_INLINE_TIME: Micros = 4000;

#[derive(Clone)]
pub enum Chore {
    PassOnExpiry,
    /// Deletes the parts of a manifest that is gone.
    Sweep(Arc<Manifest>),
    /// Finishes a change that its author may have left.
    Tend,
}

#[derive(Clone)]
struct Job {
    db: usize,
    key: Vec<u8>,
    chore: Chore,
    attempts: u32,
}

type Identity = (usize, Vec<u8>, Discriminant<Chore>);

impl Job {
    fn identity(&self) -> Identity {
        (self.db, self.key.clone(), discriminant(&self.chore))
    }

    async fn run(&self, net: &impl Net) -> Result<()> {
        match &self.chore {
            Chore::PassOnExpiry => lifecycle::sync_expiry(net, &self.key).await,
            Chore::Sweep(manifest) => lifecycle::sweep(net, &self.key, manifest).await,
            Chore::Tend => lifecycle::tend(net, &self.key).await,
        }
    }
}

#[derive(Default)]
struct Chores {
    ready: VecDeque<Job>,
    /// In the order of their times.
    to_retry: VecDeque<(Micros, Job)>,
    /// The chores that a second one of the same would add nothing to.
    covered: HashSet<Identity>,
    running: usize,
}

static CHORES: Locked<Chores> = Locked::new();

pub fn add(ctx: &Ctx, db: usize, key: &[u8], chore: Chore) {
    if ctx.flags().is_following() {
        return;
    }
    if count(ctx) >= MAX_QUEUED {
        return stats::LIMIT_CHORES.add();
    }
    let (job, mut chores) = (Job { db, key: key.to_vec(), chore, attempts: 0 }, CHORES.borrow(ctx));
    if matches!(job.chore, Chore::Sweep(_)) || chores.covered.insert(job.identity()) {
        chores.ready.push_back(job);
    }
}

fn next(ctx: &Ctx) -> Option<Job> {
    let mut chores = CHORES.borrow(ctx);
    if chores.running >= MAX_RUNNING {
        return None;
    }
    let is_retry_due = chores.to_retry.front().is_some_and(|(at, _)| *at <= now());
    let job = if is_retry_due { chores.to_retry.pop_front()?.1 } else { chores.ready.pop_front()? };
    // An expiry that changes from here on needs another run; a move needs no second mover.
    if !matches!(job.chore, Chore::Tend) {
        chores.covered.remove(&job.identity());
    }
    chores.running += 1;
    Some(job)
}

fn finished(ctx: &Ctx, mut job: Job, outcome: Result<()>) {
    let mut chores = CHORES.borrow(ctx);
    chores.running -= 1;
    job.attempts += 1;
    let is_passing = !matches!(outcome, Ok(()) | Err(Error::PartLost(_) | Error::Invalid(_)));
    if is_passing && job.attempts < MAX_ATTEMPTS {
        return chores.to_retry.push_back((now() + RETRY_AFTER, job));
    }
    if is_passing {
        stats::LIMIT_CHORES.add();
    }
    if matches!(job.chore, Chore::Tend) {
        chores.covered.remove(&job.identity());
    }
}

/// Starts the chores that are due. On a standalone server it does them, so only the timer calls it there.
pub fn run(ctx: &Ctx) {
    let (flags, began) = (ctx.flags(), now());
    while now() - began < MAX_INLINE_TIME
        && let Some(job) = next(ctx)
    {
        if !flags.is_cluster() {
            ctx.select(job.db);
            let inline = Inline::new(ctx);
            let outcome = if flags.is_replica() { Ok(()) } else { inline.run(job.run(&inline)) };
            finished(ctx, job, outcome);
            continue;
        }
        let (net, running) = (relay::link(ctx, 0).map(|link| link.net()), job.clone());
        relay::spawn(ctx, async move { running.run(&net?).await }, |outcome| {
            on_main_thread(|ctx| {
                finished(ctx, job, outcome);
                run(ctx);
            });
        });
    }
}

pub fn count(ctx: &Ctx) -> usize {
    let chores = CHORES.borrow(ctx);
    chores.ready.len() + chores.to_retry.len() + chores.running
}
