//! Looking at a key's placement, and changing it.

use std::pin::pin;
use std::time::{Duration, Instant};

use futures_util::future::{Either, select};
use redis::ToSingleRedisArg;

use hotsplit_core::split::{Inspect, Net, Plan, Run};
use hotsplit_core::split::{Merge, Repair, Split};
use hotsplit_core::transport::Remote;
use hotsplit_core::{Error, Result};

use super::info::{self, Info, PlanRow, plan_row};
use super::{Arg, Client};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);
const MAX_MOVE_TIME: Duration = Duration::from_secs(24 * 3600);

impl Client {
    /// The key's sub-keys, one a shard; for a split key, its parts.
    ///
    #[doc = example!(r#"let plan = client.plan("doc:plan").await?;
assert!(plan[0].sub_key.starts_with(b"doc:plan#hs{"));"#)]
    pub async fn plan(&self, key: impl ToSingleRedisArg) -> Result<Vec<PlanRow>> {
        Ok(self.shared.at_home(&Arg::key(key), Plan::default()).await?.into_iter().map(plan_row).collect())
    }

    /// The key's kind and expiry, and its holders or parts. `None` if there is no such key.
    ///
    #[doc = example!(r#"assert_eq!(client.info("doc:info-missing").await?, None);"#)]
    pub async fn info(&self, key: impl ToSingleRedisArg) -> Result<Option<Info>> {
        Ok(self.shared.at_home(&Arg::key(key), Inspect).await?.map(info::info))
    }

    /// Turns a plain integer or sorted set into a counter or leaderboard, or spreads a split key over
    /// today's shards; with `parts`, over at most that many. The key stays in use meanwhile.
    ///
    /// It takes as long as the data takes to move. The client's timeout applies only to silence.
    ///
    #[doc = example!(r#"client.set("doc:split", 41).await?;
client.split("doc:split", None).await?;
client.counter("doc:split").incr(1).await?;
assert_eq!(client.counter("doc:split").total().await?, Some(42));"#)]
    pub async fn split(&self, key: impl ToSingleRedisArg, parts: Option<usize>) -> Result<()> {
        self.split_with_progress(key, parts, |_, _| ()).await
    }

    /// As [`split`](Self::split). During a long move, calls `report` five times a second with the
    /// members or buyers moved so far, and an estimate of all that will move.
    ///
    #[doc = example!(r#"client.leaderboard("doc:progress").parts(1).set("ada", 1.0).await?;
client.split_with_progress("doc:progress", None, |moved, of| println!("{moved} of about {of}")).await?;
assert!(!client.info("doc:progress").await?.unwrap().needs_split);"#)]
    pub async fn split_with_progress(
        &self,
        key: impl ToSingleRedisArg,
        parts: Option<usize>,
        report: impl FnMut(u64, u64),
    ) -> Result<()> {
        self.watch(Arg::key(key), Split(parts), report).await
    }

    /// Turns a counter or leaderboard back into the plain key, and leaves no part behind.
    ///
    #[doc = example!(r#"client.counter("doc:merge").incr(42).await?;
client.merge("doc:merge").await?;
assert_eq!(client.get::<i64>("doc:merge").await?, 42);"#)]
    pub async fn merge(&self, key: impl ToSingleRedisArg) -> Result<()> {
        self.merge_with_progress(key, |_, _| ()).await
    }

    /// As [`merge`](Self::merge), with the reports of [`split_with_progress`](Self::split_with_progress).
    ///
    #[doc = example!(r#"client.leaderboard("doc:merge-progress").set("ada", 1.0).await?;
client.merge_with_progress("doc:merge-progress", |moved, of| println!("{moved} of about {of}")).await?;
assert_eq!(client.info("doc:merge-progress").await?.unwrap().kind, "value");"#)]
    pub async fn merge_with_progress(
        &self,
        key: impl ToSingleRedisArg,
        report: impl FnMut(u64, u64),
    ) -> Result<()> {
        self.watch(Arg::key(key), Merge, report).await
    }

    /// Replaces each lost part by an empty one, so that the key works again. Returns those parts:
    /// what they held is gone.
    ///
    #[doc = example!(r#"client.counter("doc:repair").incr(1).await?;
assert!(client.repair("doc:repair").await?.is_empty());"#)]
    pub async fn repair(&self, key: impl ToSingleRedisArg) -> Result<Vec<PlanRow>> {
        Ok(self.shared.at_home(&Arg::key(key), Repair).await?.into_iter().map(plan_row).collect())
    }

    /// Has home make a long call, for as long as home keeps answering.
    async fn watch(
        &self,
        key: Arg,
        call: impl Run<Reply = ()>,
        mut report: impl FnMut(u64, u64),
    ) -> Result<()> {
        // The call waits for this process's earlier writes to the key. Later writes do not wait for it, as it can
        // take minutes.
        self.shared.await_writes(&key).await?;
        let _writing = self.shared.heat.of(&key).writing();
        let net = Remote::new(self.shared.router.clone(), Instant::now(), MAX_MOVE_TIME);
        let watcher = async {
            let mut heard_at = Instant::now();
            loop {
                tokio::time::sleep(PROGRESS_INTERVAL).await;
                match self.info(&*key).await {
                    Err(Error::TryAgain(cause)) if heard_at.elapsed() > self.shared.timeout => {
                        return Error::Unknown(cause);
                    }
                    Err(Error::TryAgain(_)) => continue,
                    Ok(Some(Info { progress: Some((moved, of)), .. })) => report(moved, of),
                    _ => {}
                }
                heard_at = Instant::now();
            }
        };
        match select(pin!(<dyn Net>::delegate(&net, &key, &call, None)), pin!(watcher)).await {
            Either::Left((answer, _)) => answer,
            Either::Right((silence, _)) => Err(silence),
        }
    }
}
