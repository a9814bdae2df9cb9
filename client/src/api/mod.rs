//! The async client that applications use.

mod admin;
mod cache;
mod calls;
mod counter;
mod heat;
mod leaderboard;
mod load;
mod name;
mod options;
mod reads;
mod stock;
mod writes;

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use redis::{Cmd, IntoConnectionInfo, RedisWrite, Value};

pub use self::counter::Counter;
pub use self::leaderboard::{Entry, Leaderboard};
use self::name::{Name, Sort};
pub use self::options::Options;
pub use self::stock::{Claim, ClaimOptions, Confirm, Stock};
use crate::manifest::Manifest;
use crate::net::{Lane, Merger, Remote, Route, Router};
use crate::placement::slot;
use crate::split::Gatherer;
use crate::wire::{Item, Outcome};
use crate::{Error, Result};

const MAX_MANIFESTS_CACHED: usize = 10_000;

/// A connection to a cluster, or to a single server. Clones share it.
///
/// Every read may go through it: a key that is not hot goes straight home, as with plain Redis.
///
#[doc = example!(r#"let shared = client.clone();
tokio::spawn(async move { shared.set("doc:client", 7).await }).await.unwrap()?;
assert_eq!(client.get::<u32>("doc:client").await?, 7);"#)]
#[derive(Clone)]
pub struct Client {
    shared: Arc<Shared>,
    max_age: Option<Duration>,
}

struct Shared {
    router: Arc<Router>,
    timeout: Duration,
    reads_replicas: bool,
    heat: heat::Heat,
    cache: cache::Cache,
    manifests: quick_cache::sync::Cache<Vec<u8>, Arc<Manifest>>,
    reads: Arc<Merger<(), Arc<Value>>>,
    gatherer: Gatherer,
    sets: Arc<Merger<Cmd, ()>>,
    increments: Arc<Merger<i64, ()>>,
    items: Arc<Merger<Item, Outcome>>,
}

impl Client {
    /// Connects with the default [`Options`]. One URL of a cluster is enough; more are fallbacks.
    ///
    /// Fails with [`Error::ModuleMissing`] if no node has loaded the module.
    ///
    #[doc = example!(r#"let client = hotsplit::Client::connect([url]).await?;
assert!(!client.plan("doc:connect").await?.is_empty());"#)]
    pub async fn connect(urls: impl IntoIterator<Item = impl IntoConnectionInfo>) -> Result<Self> {
        Self::connect_with(urls, Options::default()).await
    }

    /// Connects with these options. Credentials and TLS come from the first URL.
    ///
    #[doc = example!(r#"let options = hotsplit::Options::default().timeout(Duration::from_secs(2));
let client = hotsplit::Client::connect_with([url], options).await?;
assert!(!client.del("doc:connect-with").await?);"#)]
    pub async fn connect_with(
        urls: impl IntoIterator<Item = impl IntoConnectionInfo>,
        options: Options,
    ) -> Result<Self> {
        let dialers: Vec<_> = urls.into_iter().map(|url| options.dialer(url)).collect::<Result<_>>()?;
        let dialer = dialers.first().ok_or_else(|| Error::invalid("no URL was given"))?;
        let router = Router::new(dialer.clone(), dialers.iter().map(|dialer| dialer.address()).collect());
        router.refresh(None, options.timeout / dialers.len() as u32).await?;
        require_module(&router, Instant::now() + options.timeout).await?;
        let shared = Shared {
            router,
            timeout: options.timeout,
            reads_replicas: options.reads_replicas,
            heat: heat::Heat::new(),
            cache: cache::Cache::new(options.cache_bytes),
            manifests: quick_cache::sync::Cache::new(MAX_MANIFESTS_CACHED),
            reads: Arc::default(),
            gatherer: Gatherer::default(),
            sets: Arc::default(),
            increments: Arc::default(),
            items: Arc::default(),
        };
        Ok(Self { shared: Arc::new(shared), max_age: None })
    }

    /// A client on the same connections whose reads may be up to `age` old, and come from a cache in
    /// this process. It covers values, [`read`](Self::read), totals, ranks and ranges.
    ///
    /// The age is a hard bound, counted from when the server was asked. Writes made through this
    /// client or its clones show at once.
    ///
    #[doc = example!(r#"let cached = client.max_age(Duration::from_secs(60));
for version in [1, 2] {
    client.set("doc:max-age", version).await?;
    assert_eq!(cached.get::<u8>("doc:max-age").await?, version);
}"#)]
    pub fn max_age(&self, age: Duration) -> Self {
        Self { shared: self.shared.clone(), max_age: Some(age).filter(|age| !age.is_zero()) }
    }
}

/// One node with the module is enough, as in a rolling install.
async fn require_module(router: &Arc<Router>, deadline: Instant) -> Result<()> {
    let nodes = router.map(Instant::now()).nodes.clone();
    // With no arguments this is refused before any ACL check, and the refusal tells which it is.
    let probe = redis::cmd("HOTSPLIT.GET");
    let mut probes: FuturesUnordered<_> =
        nodes.iter().map(|node| Router::send_to(node, Lane::Read, &probe, deadline)).collect();
    let mut outcome = Ok(());
    while let Some(reply) = probes.next().await {
        match reply {
            Ok(_) | Err(Error::Invalid(_)) => return Ok(()),
            Err(_) if matches!(outcome, Err(Error::ModuleMissing(_))) => {}
            Err(error) => outcome = Err(error),
        }
    }
    outcome
}

impl Shared {
    fn net(&self, started: Instant) -> Remote {
        Remote::new(self.router.clone(), false, started, self.timeout)
    }

    /// Sends a command on a value to the key's home. A home without the module gives out no copies,
    /// so there the plain command is just as right.
    async fn send_home(&self, key: &[u8], command: &Cmd, is_write: bool, started: Instant) -> Result<Value> {
        let lane = if is_write { Lane::Write } else { Lane::Read };
        let route = Route { slot: slot(key), lane, is_write, may_resend: !is_write };
        match self.router.send(route, command, started + self.timeout).await {
            Err(Error::ModuleMissing(_)) => {
                Box::pin(self.router.send(route, &plain(command), started + self.timeout)).await
            }
            result => result,
        }
        .map(|(reply, _)| reply)
    }
}

fn words(command: &Cmd) -> impl Iterator<Item = &[u8]> {
    command.args_iter().map(|word| if let redis::Arg::Simple(word) = word { word } else { b"0" })
}

/// `HOTSPLIT.<name> key`, with room for the rest.
fn command(name: &str, key: &[u8]) -> Cmd {
    let mut command = Cmd::with_capacity(4, 48 + key.len());
    command.arg(name).arg(key);
    command
}

/// Turns `HGET key field` into its key and `HGET field`.
fn unwrap_key(inner: &Cmd) -> Result<(Name, Vec<&[u8]>)> {
    let mut words: Vec<_> = words(inner).collect();
    if words.len() < 2 {
        return Err(Error::invalid("the command needs a key as its first argument"));
    }
    Ok((Name::key(words.remove(1)), words))
}

/// The Redis command that a hotsplit command on a value stands for.
fn plain(command: &Cmd) -> Cmd {
    let mut words: Vec<&[u8]> = words(command).collect();
    match words[0] {
        b"HOTSPLIT.READ" | b"HOTSPLIT.WRITE" => words[0] = words.remove(2),
        name => words[0] = &name["HOTSPLIT.".len()..],
    }
    let mut plain = Cmd::new();
    words.into_iter().for_each(|word| plain.write_arg(word));
    plain
}

/// Whole seconds, rounded up, so that nothing expires early.
fn seconds(duration: Duration) -> i64 {
    i64::try_from(duration.as_nanos().div_ceil(1_000_000_000)).unwrap_or(i64::MAX)
}

/// Whole milliseconds, rounded up.
fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos().div_ceil(1_000_000)).unwrap_or(u64::MAX)
}
