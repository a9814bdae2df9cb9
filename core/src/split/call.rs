//! Whole calls on a split key, as the public commands and the client's methods make them.

use std::sync::Arc;

use super::attempt::{Attempt, Stop};
use super::lifecycle::{self, Creation};
use super::net::{Net, not_split, wrong_type};
use super::session::Session;
use crate::Result;
use crate::manifest::Manifest;
use crate::placement::sub_key;
use crate::wire::{Holding, Request};
use crate::{Error, ErrorExt};

/// With which concurrent calls of its type, on the same key, a call can be made as one.
#[derive(Clone, Copy, PartialEq)]
pub enum Sharing<'a> {
    Alone,
    /// With equal calls, which all get the same reply. For a read of all parts.
    Equal,
    /// With calls of the same command, by [`Call::join`]. Their order does not matter.
    Joined,
    /// The same for a call about one buyer or member, with those that go to the same part.
    JoinedFor(&'a [u8]),
}

pub trait Call: Request {
    /// The most calls that are joined into one.
    const MAX_JOINED: usize = 1024;

    /// The public command that does as much, and whose permission it needs.
    fn command(&self) -> &'static str;

    /// The kind of key that it is for. `None` for any.
    fn kind(&self) -> Option<&str> {
        None
    }

    /// Refuses arguments that are out of range, whether the call was typed or came from the client crate.
    fn validate(&self) -> Result<()> {
        Ok(())
    }

    fn creation(&self) -> Creation {
        Creation::default()
    }

    /// Whether it creates a missing key before it goes on, given the number of parts that the key would get.
    fn creates(&self, _parts: usize) -> Result<bool> {
        Ok(false)
    }

    fn sharing(&self) -> Sharing<'_> {
        Sharing::Alone
    }

    /// One call that does what all of these do. There are at least two.
    fn join(calls: &[Self]) -> Self {
        calls[0].clone()
    }

    /// Each call's own result, from the reply to `count` joined calls.
    fn deal(reply: Self::Reply, count: usize) -> impl Iterator<Item = Result<Self::Reply>> {
        std::iter::repeat_n(reply, count).map(Ok)
    }

    /// Roughly the memory that a reply takes beyond its own size, for caches.
    fn heap_bytes(_: &Self::Reply) -> usize {
        0
    }
}

/// How a call is made.
pub trait Run: Call {
    fn run(&self, job: &mut Job) -> impl Future<Output = Result<Self::Reply>> + Send;
}

/// A call that can simply be tried again under each new manifest.
pub trait OnParts: Call {
    fn if_missing(&self) -> Result<Self::Reply>;

    fn attempt(&self, session: &Session) -> impl Future<Output = Attempt<Self::Reply>> + Send;
}

impl<C: OnParts> Run for C {
    async fn run(&self, job: &mut Job<'_>) -> Result<C::Reply> {
        let mut stop = None;
        loop {
            stop = match job.next(self, stop).await? {
                Try::On(session) => match self.attempt(&session).await {
                    Ok(reply) => return Ok(reply),
                    Err(stop) => Some(stop),
                },
                Try::Missing => return self.if_missing(),
                Try::Through(name) => return Box::pin(job.net.delegate(&name, self, None)).await,
            };
        }
    }
}

/// One call's way through a key's manifests.
pub struct Job<'a> {
    pub net: &'a dyn Net,
    pub key: &'a [u8],
    /// The manifest to try first, and afterwards the latest. A node may start only with one that was the
    /// latest at some moment of this call. An application may start with any, since the parts check it.
    pub known: Option<Arc<Manifest>>,
    /// A slot to prefer, where any part would do.
    pub near: Option<u16>,
    attempts: u32,
}

/// What a call should do next.
pub enum Try<'a> {
    On(Session<'a>),
    /// Give its answer for a key that does not exist.
    Missing,
    /// Hand what is left of it to the node that holds this name.
    Through(Vec<u8>),
}

impl<'a> Job<'a> {
    pub fn new(net: &'a dyn Net, key: &'a [u8], known: Option<Arc<Manifest>>, near: Option<u16>) -> Self {
        Self { net, key, known, near, attempts: 0 }
    }

    fn session(&mut self, manifest: Arc<Manifest>) -> Try<'a> {
        self.known = Some(manifest.clone());
        Try::On(Session { net: self.net, key: self.key, manifest, near: self.near })
    }

    /// `stop` is why the last attempt ended, if there was one.
    pub async fn next(&mut self, call: &impl Call, stop: Option<Stop>) -> Result<Try<'a>> {
        let fits = |manifest: &Arc<Manifest>| {
            manifest.is_usable() && call.kind().is_none_or(|kind| kind == manifest.kind)
        };
        match (stop, self.known.take()) {
            (None, Some(manifest)) if fits(&manifest) => Ok(self.session(manifest)),
            (None, _) | (_, None) => Box::pin(self.open(call)).await,
            (Some(stop), Some(manifest)) => Box::pin(self.recover(call, stop, manifest)).await,
        }
    }

    async fn recover(&mut self, call: &impl Call, stop: Stop, tried: Arc<Manifest>) -> Result<Try<'a>> {
        let refuser = match stop {
            Stop::Failed(error) => return Err(error),
            Stop::NeedsNode(slot) => {
                self.known = Some(tried);
                return Ok(Try::Through(
                    slot.map_or_else(|| self.key.to_vec(), |slot| sub_key(self.key, slot)),
                ));
            }
            Stop::Stale(part) | Stop::Lost(part) => part,
        };
        self.net.back_off(self.attempts).await?;
        self.attempts += 1;
        match self.open(call).await? {
            // Home still has the manifest that the part refused, so asking again would not help.
            Try::On(session) if session.manifest.version() == tried.version() => {
                if !self.net.is_node() {
                    self.known = None;
                    return Ok(Try::Through(self.key.to_vec()));
                }
                lifecycle::catch_up(&session, refuser).await?;
                self.open(call).await
            }
            next => Ok(next),
        }
    }

    /// Reads the manifest at home, and creates the key if the call does that.
    async fn open(&mut self, call: &impl Call) -> Result<Try<'a>> {
        let Self { net, key, .. } = *self;
        self.known = None;
        let mut found = net.find(key).await?;
        loop {
            let is_gone = match &found.holding {
                Holding::Plain(redis_type) => return Err(not_split(redis_type)),
                Holding::Split(manifest) if manifest.deleting => true,
                Holding::Split(manifest) if call.kind().is_some_and(|kind| kind != manifest.kind) => {
                    return Err(wrong_type(net.kinds(), &manifest.kind));
                }
                Holding::Split(manifest) if manifest.is_usable() => return Ok(self.session(manifest.clone())),
                Holding::Split(_) => false,
                Holding::Missing => true,
            };
            if is_gone && !call.creates(1)? {
                return Ok(Try::Missing);
            }
            if !net.is_node() {
                return Ok(Try::Through(key.to_vec()));
            }
            net.back_off(0).await?;
            found = match call.kind().filter(|_| found.holding == Holding::Missing) {
                Some(kind) => {
                    let manifest = lifecycle::draft(net, key, kind, call.creation())?;
                    call.creates(manifest.parts.len())?;
                    lifecycle::create(net, key, manifest, call.creation()).await
                }
                None => lifecycle::advance(net, key, found, Manifest::is_usable).await,
            }
            .map_err(Error::before_write)?;
        }
    }
}
