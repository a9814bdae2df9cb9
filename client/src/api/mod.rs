//! The async client that applications use.

mod admin;
mod arg;
mod batches;
mod cache;
mod handle;
mod heat;
mod info;
mod load;
mod options;
mod order;
mod reads;
mod writes;

use std::borrow::Cow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use redis::{Cmd, IntoConnectionInfo, RedisWrite, Value};

use hotsplit_core::loading::{Waiters, millis};
use hotsplit_core::manifest::Manifest;
use hotsplit_core::merge::Merger;
use hotsplit_core::split::Sharer;
use hotsplit_core::transport::{Destination, Lane, Remote, Router, Seeds};
use hotsplit_core::{Error, ErrorExt, Result};

pub(crate) use self::arg::Arg;
use self::arg::Sort;
pub(crate) use self::handle::{Handle, creation_options};
pub use self::info::{Info, Place, PlanRow};
pub use self::options::Options;

const MAX_MANIFESTS_CACHED: usize = 10_000;

/// A connection to a cluster, or to a single server. Clones share it.
///
/// Every read may go through it: a key that is not hot goes straight home, as with plain Redis.
///
/// Any call may be dropped, or left unpolled, at any point. A write that is dropped may still happen, but
/// not after a later one: writes to one key take effect in the order in which they were first polled.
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
    /// Reads of split keys.
    calls: Sharer,
    writes: order::Sequencer<Self>,
    waiters: Arc<Waiters>,
}

impl Client {
    /// Connects with the default [`Options`]. One URL of a cluster is enough; more are fallbacks.
    ///
    /// The client keeps to the cluster that it first meets. Only when no node of that is left does it go by
    /// what the URLs name then. Among standalone servers it uses the first primary, and follows a failover.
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
        let seeds = Seeds::new(dialers.iter().map(|dialer| dialer.address()).collect(), options.timeout);
        let dialer = dialers.into_iter().next().ok_or_else(|| Error::invalid("no URL was given"))?;
        let (router, deadline) = (Router::new(dialer, Some(seeds), None), Instant::now() + options.timeout);
        router.meet(deadline).await?;
        require_module(&router, deadline).await?;
        let shared = Shared {
            waiters: Waiters::new(router.clone(), options.timeout),
            router,
            timeout: options.timeout,
            reads_replicas: options.reads_replicas,
            heat: heat::Heat::new(),
            cache: cache::Cache::new(options.cache_bytes),
            manifests: quick_cache::sync::Cache::new(MAX_MANIFESTS_CACHED),
            reads: Arc::default(),
            calls: Sharer::default(),
            writes: order::Sequencer::new(options.timeout),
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
    // With no arguments this is refused before any ACL check: for its arity if the module is there, or else as
    // unknown.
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
        Remote::new(self.router.clone(), started, self.timeout)
    }

    /// Sends a command on a value to the key's home. A home without the module gives out no copies,
    /// so there the plain command is just as right.
    async fn send_home(&self, route: Destination, command: &Cmd, started: Instant) -> Result<Value> {
        match self.router.send(route, command, started + self.timeout).await {
            Err(Error::ModuleMissing(_)) => {
                Box::pin(self.router.send(route, &plain(command), started + self.timeout)).await
            }
            result => result,
        }
        .map(|answered| answered.reply)
    }
}

/// The command with its cursor, if it has one, as an ordinary word. Only its packed form shows the cursor.
fn spelled_out(command: &Cmd) -> Result<Cow<'_, Cmd>> {
    if words(command).count() == command.args_iter().len() {
        return Ok(Cow::Borrowed(command));
    }
    let packed = redis::parse_redis_value(&command.get_packed_command()).map_err(Error::invalid)?;
    Ok(Cow::Owned(Cmd::new().arg(redis::from_redis_value::<Vec<Vec<u8>>>(packed)?).take()))
}

/// The words of a command that is [`spelled_out`].
fn words(command: &Cmd) -> impl Iterator<Item = &[u8]> {
    command.args_iter().filter_map(|word| if let redis::Arg::Simple(word) = word { Some(word) } else { None })
}

/// `HOTSPLIT.<name> key`, with room for the rest.
fn command(name: &str, key: &[u8]) -> Cmd {
    let mut command = Cmd::with_capacity(4, 48 + key.len());
    command.arg(name).arg(key);
    command
}

/// Turns `HGET key field` into its key and `HGET field`.
fn unwrap_key(inner: &Cmd) -> Result<(Arg, Vec<&[u8]>)> {
    let mut words: Vec<_> = words(inner).collect();
    if words.len() < 2 {
        return Err(Error::invalid("the command needs a key as its first argument"));
    }
    Ok((Arg::key(words.remove(1)), words))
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
pub(crate) fn seconds(duration: Duration) -> i64 {
    i64::try_from(duration.as_nanos().div_ceil(1_000_000_000)).unwrap_or(i64::MAX)
}
