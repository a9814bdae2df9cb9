//! The engine's state, and the context that each of its functions takes.

use std::any::Any;
use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use hotsplit_core::manifest::Manifest;
use hotsplit_core::wire::{Basis, Change, Effect, Frame, Grant, Reply, Terms, Token};
use hotsplit_core::{Error, ErrorExt, Result, kinds, split};

use crate::monitor::Monitor;
use crate::ports::{Host, Map, Micros, View, Waiter};
use crate::relay::Relay;
use crate::state::{Chores, Copies, Errand, Fences, Home, Loads, Mailboxes, Manifests, Tenure};
use crate::stored::Layout;

/// All that a node keeps in memory. Each table is borrowed by itself, since a keyspace event can come in
/// the middle of a command.
pub struct Engine {
    pub(super) view: RefCell<Arc<View>>,
    pub(super) tenure: RefCell<Tenure>,
    /// Whether a poll has found slots gone, and their keys have not been dealt with yet.
    pub(super) has_lost_slots: Cell<bool>,
    pub(super) fences: RefCell<Fences>,
    pub(super) home: RefCell<Home<Held>>,
    pub(super) copies: RefCell<Copies<Box<dyn Waiter>, Source, Rc<Kept>>>,
    /// The setting, as of the last look.
    pub(super) lease: Cell<Micros>,
    pub(super) loads: RefCell<Loads>,
    pub(super) mailboxes: RefCell<Mailboxes>,
    pub(super) manifests: RefCell<Manifests>,
    pub(super) chores: RefCell<Chores>,
    /// What the server has said of its commands, by their names.
    pub(super) inner_commands: RefCell<Map<Vec<u8>, Traits>>,
    /// By database.
    pub(super) relays: RefCell<Map<usize, Arc<Relay>>>,
    /// By whether they are for a part, and by name.
    pub(super) endpoints: Map<(bool, &'static str), &'static Endpoint>,
    pub(super) reporter: Reporter,
    pub layouts: Vec<&'static dyn Layout>,
    pub monitor: Arc<Monitor>,
    /// Tells this process from any other, as positions in a scan mean nothing elsewhere.
    pub process: u64,
}

/// Has the host pass a report to `events::report`, soon. Any thread may call it.
pub type Reporter = Arc<dyn Fn(Report) + Send + Sync>;

/// What a job on the relay tells the engine.
pub enum Report {
    Fetched {
        copy: Vec<u8>,
        grant: Result<Fetched>,
    },
    Revoked {
        key: Bytes,
        id: u64,
        has_timed_out: bool,
    },
    ChoreEnded(Errand, Result<()>),
    /// The slot map should be read anew. A job that waits for that goes on when its sender is dropped.
    WantsView(Option<tokio::sync::oneshot::Sender<()>>),
}

/// A reply that waits for a round, and then for replicas.
pub(super) struct Held {
    pub caller: Box<dyn Waiter>,
    pub db: usize,
    pub reply: Reply,
    pub replicas: u32,
}

/// A grant of any content, with the memory that the content takes.
pub type Fetched = Grant<(Box<dyn Any + Send>, usize)>;
/// A key's manifest under a lease, and the time until the key expires.
pub type LeasedManifest = (Arc<Manifest>, Option<Micros>);
pub type Fetcher =
    dyn Fn(Arc<Relay>, Bytes, Terms, Option<LeasedManifest>) -> BoxFuture<'static, Result<Fetched>>;

/// How to fetch one copy.
#[derive(Clone)]
pub(super) struct Source {
    pub db: usize,
    pub key: Bytes,
    pub fetcher: Rc<Fetcher>,
    pub wants_manifest: bool,
}

/// The content of a copy.
pub(super) struct Kept {
    pub content: Box<dyn Any + Send>,
    pub token: Token,
    pub rendered: OnceCell<Option<Box<dyn Any>>>,
}

/// What decides whether `HOTSPLIT.READ` or `HOTSPLIT.WRITE` takes a Redis command.
#[derive(Clone, Copy)]
pub struct Traits {
    pub(super) arity: i64,
    pub(super) is_allowed: bool,
    pub(super) is_write: bool,
    /// Whether the same data always gives the same answer, so that a copy can give it.
    pub is_repeatable: bool,
}

/// The handler of one peer message.
pub struct Endpoint {
    pub is_for_part: bool,
    pub name: &'static str,
    pub serve: fn(&Ctx, &Incoming) -> Result<Served<Frame>>,
}

/// A peer message whose request is not decoded yet.
pub struct Incoming<'a> {
    /// The key or sub-key.
    pub name: &'a [u8],
    pub basis: Option<&'a Basis>,
    pub body: &'a [u8],
    /// Refuses a request that must not run. It is asked before anything is read or changed.
    pub admit: &'a dyn Fn(Effect, Needs) -> Result<()>,
}

/// The permission that a request needs, unless its sender is trusted as a node.
pub enum Needs<'a> {
    Nothing,
    /// That for this public command.
    Command(&'static str),
    /// Only the default user may send this and the ones below, while it stands in for the peer user. It
    /// must be allowed these commands.
    Node(&'static [&'static str]),
    /// That for `HOTSPLIT.READ` with these words.
    NodeReading(&'a [Bytes]),
    NodeWriting(&'a Change),
}

impl Needs<'_> {
    /// With a manifest of its own making, a caller can read, change or destroy the key. No command in
    /// `@dangerous` is asked for, since every split key needs these steps.
    pub const STEP: Self = Self::Node(&["hotsplit.claim", "hotsplit.del"]);
}

pub struct Served<T> {
    /// `None` for "not yet": nothing happened, and the sender should ask again.
    pub reply: Option<T>,
    /// The reply must wait until this many replicas have the change.
    pub replicas: u32,
}

impl<T> Served<T> {
    pub const NOT_YET: Self = Self { reply: None, replicas: 0 };

    pub fn now(reply: T) -> Self {
        Self { reply: Some(reply), replicas: 0 }
    }

    #[inline]
    pub fn and_then<U>(self, change: impl FnOnce(T) -> Option<U>) -> Served<U> {
        Served { reply: self.reply.and_then(change), replicas: self.replicas }
    }
}

impl Engine {
    pub fn new(
        layouts: Vec<&'static dyn Layout>,
        endpoints: impl Iterator<Item = &'static Endpoint>,
        reporter: Reporter,
        process: u64,
    ) -> Self {
        let (view, tenure, has_lost_slots, fences, home, copies, lease) = Default::default();
        let (loads, mailboxes, manifests, chores, inner_commands, relays, monitor) = Default::default();
        let endpoints = endpoints.map(|endpoint| ((endpoint.is_for_part, endpoint.name), endpoint)).collect();
        Self {
            view,
            tenure,
            has_lost_slots,
            fences,
            home,
            copies,
            lease,
            loads,
            mailboxes,
            manifests,
            chores,
            inner_commands,
            relays,
            endpoints,
            reporter,
            layouts,
            monitor,
            process,
        }
    }

    #[inline]
    pub fn layout(&self, manifest: &Manifest) -> Result<&'static dyn Layout> {
        let layout = self.layouts.iter().copied().find(|layout| layout.kind() == manifest.kind);
        layout.ok_or_else(|| split::kind_named(kinds::ALL, &manifest.kind).err().unwrap_or_else(Error::bug))
    }
}

/// The engine and its host, for one command, event or timer. It dereferences to the host.
#[derive(Clone, Copy)]
pub struct Ctx<'a> {
    pub engine: &'a Engine,
    pub host: &'a dyn Host,
}

impl<'a> std::ops::Deref for Ctx<'a> {
    type Target = dyn Host + 'a;

    #[inline]
    fn deref(&self) -> &Self::Target {
        self.host
    }
}
