//! A real server as the engine's [`Host`].

use std::any::Any;
use std::cell::{Cell, OnceCell};
use std::sync::Arc;

use hotsplit_core::Result;
use hotsplit_core::wire::{PROTOCOL, Reply};

use super::api::{self, Blocked, Context, ContextFlags, Key, Phrase, User, Word};
use super::network::Connections;
use super::shortcut::OwnRelay;
use super::{settings, threads, view};
use crate::ports::{
    Access, Executor, Flags, Host, Identity, Micros, Network, Settings, Standing, Store, Urgency, View,
    Waiter,
};

/// A longer key is not kept in a phrase for the next caller.
const MAX_KEPT_KEY_BYTES: usize = 1024;

/// For one command, event or timer.
pub struct Server<'a> {
    context: &'a Context,
    /// The running command's key or sub-key, as the server has it and as bytes.
    name: Option<(&'a Word, &'a [u8])>,
    is_for_own_relay: bool,
    /// Until it is answered or blocked.
    own_relay: Cell<Option<OwnRelay>>,
    /// These two are looked up once, if at all.
    flags: Cell<Option<ContextFlags>>,
    user: OnceCell<Option<User>>,
}

impl<'a> Server<'a> {
    #[inline]
    pub fn new(
        context: &'a Context,
        name: Option<(&'a Word, &'a [u8])>,
        own_relay: Option<OwnRelay>,
    ) -> Self {
        let (is_for_own_relay, flags, user) = (own_relay.is_some(), Cell::new(None), OnceCell::new());
        Self { context, name, is_for_own_relay, own_relay: own_relay.into(), flags, user }
    }

    #[inline]
    fn context_flags(&self) -> ContextFlags {
        let flags = self.flags.get().unwrap_or_else(|| self.context.flags());
        self.flags.set(Some(flags));
        flags
    }

    #[inline]
    fn user(&self) -> Option<&User> {
        self.user.get_or_init(|| self.context.user(self.context_flags())).as_ref()
    }

    /// The inner command that the relay's call runs in must have a reply too, which nobody reads.
    fn take_own_relay(&self) -> Option<OwnRelay> {
        self.is_for_own_relay.then(|| self.own_relay.take())?.inspect(|_| self.context.reply(&Reply::Null))
    }
}

impl Host for Server<'_> {
    fn now(&self) -> Micros {
        api::now()
    }

    fn unix_ms(&self) -> i64 {
        self.context.unix_ms()
    }

    fn random(&self) -> u64 {
        rand::random()
    }

    fn settings(&self) -> Settings {
        Settings {
            lease: settings::lease(),
            timeout: settings::timeout(),
            copy_memory: settings::copy_memory(),
        }
    }

    #[inline]
    fn flags(&self) -> Flags {
        let flags = self.context_flags();
        Flags {
            is_cluster: flags.is_cluster(),
            is_replica: flags.is_replica(),
            is_loading: flags.is_loading(),
            is_resp3: flags.is_resp3(),
            can_block: flags.can_block() || self.is_for_own_relay,
        }
    }

    fn is_paused(&self) -> bool {
        self.context.is_paused()
    }

    fn warn(&self, line: &str) {
        self.context.warn(line);
    }

    fn db(&self) -> usize {
        self.context.db()
    }

    fn select(&self, db: usize) {
        self.context.select(db);
    }

    fn open<'a>(&'a self, name: &[u8], access: Access) -> Box<dyn Store + 'a> {
        Box::new(match self.name {
            Some((word, bytes)) if std::ptr::eq(bytes, name) => Key::declared(self.context, word, access),
            _ => Key::new(self.context, name, access),
        })
    }

    fn read(&self, words: &[&[u8]], resp3: bool) -> Reply {
        self.context.read(words, resp3)
    }

    fn write(&self, words: &[&[u8]], resp3: bool) -> Reply {
        self.context.write(words, resp3)
    }

    fn key_positions(&self, words: &[&[u8]]) -> Option<Vec<usize>> {
        self.context.key_positions(words)
    }

    fn signal_change(&self, key: &[u8]) {
        self.context.signal_change(key);
    }

    fn replicate_mark(&self) {
        self.context.replicate_mark();
    }

    fn parse_score(&self, text: &[u8]) -> Option<f64> {
        api::parse_score(text)
    }

    fn parse_bound(&self, text: &[u8]) -> Option<f64> {
        api::parse_bound(text)
    }

    fn reply(&self, reply: &Reply) {
        match self.take_own_relay() {
            Some(relay) => relay.answer(reply.clone()),
            None => self.context.reply(reply),
        }
    }

    fn reply_bulk(&self, bytes: &[u8]) {
        self.context.reply_bulk(bytes);
    }

    fn render(&self, reply: &Reply, resp3: bool) -> Option<Box<dyn Any>> {
        Some(Box::new(self.context.render(reply, resp3)?))
    }

    fn reply_rendered(&self, rendered: &dyn Any) {
        self.context.reply_rendered(rendered.downcast_ref().expect("`render` made it"));
    }

    fn block(&self, on_hang_up: Option<Box<dyn FnOnce()>>) -> Box<dyn Waiter> {
        if let Some(relay) = self.take_own_relay() {
            return Box::new(relay);
        }
        let caller = self.context.block();
        on_hang_up.into_iter().for_each(|action| caller.on_hang_up(self.context, action));
        Box::new(caller)
    }

    fn waiting(&self) -> usize {
        Blocked::count()
    }

    fn close_client_named(&self, id: u64, name: &[u8]) {
        self.context.close_client_named(id, name);
    }

    fn standing(&self) -> Standing {
        if self.is_for_own_relay {
            return Standing::Peer;
        }
        let Some(user) = self.user() else { return Standing::Other };
        settings::PEER_USER.with(self.context, |peer| match (peer, user.name()) {
            (b"" | b"default", b"default") => Standing::Default,
            (peer, name) if peer == name && !peer.is_empty() => Standing::Peer,
            _ => Standing::Other,
        })
    }

    fn has_acl_categories(&self) -> bool {
        api::has_acl_categories()
    }

    fn phrase(&self, words: &[&[u8]]) -> Box<dyn Any> {
        Box::new(Phrase::new(words))
    }

    fn may_run(&self, phrase: &mut dyn Any, key: Option<&[u8]>, db: usize) -> Option<bool> {
        let (user, phrase) = (self.user()?, phrase.downcast_mut::<Phrase>().expect("`phrase` made it"));
        key.inspect(|key| phrase.set_key(key));
        let is_allowed = user.may_run(phrase, db);
        if key.is_some_and(|key| key.len() > MAX_KEPT_KEY_BYTES) {
            phrase.set_key(b"");
        }
        Some(is_allowed)
    }

    fn node_id(&self) -> Option<String> {
        self.context.node_id()
    }

    fn identity(&self) -> Identity {
        let context = self.context;
        let user = settings::PEER_USER.with(context, |user| String::from_utf8_lossy(user).into_owned());
        let address = context
            .node_id()
            .and_then(|id| context.peer_address(&id))
            .filter(|address| !address.host.is_empty());
        (settings::NUMBERS.iter().map(|setting| (setting.name(), setting.get().to_string())))
            .chain([
                ("peer-user", user),
                ("protocol", PROTOCOL.to_string()),
                ("version", env!("CARGO_PKG_VERSION").into()),
            ])
            .chain(address.map(|address| ("address", address.to_string())))
            .map(|(name, value)| (name.into(), value))
            .collect()
    }

    fn read_view(&self) -> View {
        view::read(self.context)
    }

    fn connect(&self, db: usize) -> Result<Arc<dyn Network>> {
        Ok(Arc::new(Connections::new(self.context, db)?))
    }

    fn executor(&self, urgency: Urgency) -> Result<&dyn Executor> {
        threads::executor(urgency)
    }
}
