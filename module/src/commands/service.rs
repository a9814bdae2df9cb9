//! The engine with its commands: what a host holds.

use std::borrow::Cow;

use hotsplit_core::placement::parse_sub_key;
use hotsplit_core::wire::MAX_LIST;
use hotsplit_core::{Error, ErrorExt, Result};

use super::args::Args;
use super::caller::{CallEndpoint, Caller, Command, Handler, Spec, Table};
use super::spec::{ANY, PEER};
use super::{access, shared};
use crate::engine::{self, Ctx, Endpoint, Engine, Reporter, jobs, takeovers};
use crate::ports::Host;
use crate::stored::Layout;

/// All that the module knows of one kind of split key.
pub trait KeyKind: Layout {
    /// Each is also a subcommand of `HOTSPLIT.ANY`.
    fn commands(&self) -> &'static [Spec];

    /// The calls that the client crate can hand to a node.
    fn calls(&self) -> &'static [CallEndpoint];

    /// The requests that its parts serve.
    fn endpoints(&self) -> &'static [Endpoint];
}

pub struct Service {
    pub engine: Engine,
    pub table: Table,
}

impl Service {
    /// `process` must be random.
    pub fn new(kinds: &[&'static dyn KeyKind], reporter: Reporter, process: u64) -> Self {
        let layouts = kinds.iter().map(|&kind| kind as &dyn Layout).collect();
        let endpoints = engine::endpoints().chain(kinds.iter().flat_map(|kind| kind.endpoints()));
        let calls = shared::CALLS.iter().chain(kinds.iter().flat_map(|kind| kind.calls()));
        let mut table = Table { calls: calls.map(|call| (call.name, call)).collect(), ..Table::default() };
        let public = shared::PUBLIC.iter().chain(kinds.iter().flat_map(|kind| kind.commands()));
        let all = (public.clone().chain(shared::KEYLESS).map(|spec| (spec, None)))
            .chain(public.chain([&shared::ANY_HELP]).map(|spec| (spec, Some(ANY))))
            .chain(shared::FOR_PEERS.iter().map(|spec| (spec, Some(PEER))));
        for (spec, parent) in all {
            let declaration = spec.0.declare(parent);
            table.indexes.insert(declaration.full_name(), table.commands.len());
            table.commands.push(Command {
                spec,
                declaration,
                is_any: parent == Some(ANY),
                questions: None.into(),
            });
        }
        Self { engine: Engine::new(layouts, endpoints, reporter, process), table }
    }

    #[inline]
    pub fn ctx<'a>(&'a self, host: &'a dyn Host) -> Ctx<'a> {
        Ctx { engine: &self.engine, host }
    }

    /// Runs the command at this index of the table. It replies, or blocks its caller.
    #[inline]
    pub fn run(&self, host: &dyn Host, index: usize, words: &[&[u8]]) {
        if let Err(error) = self.dispatch(&self.ctx(host), &self.table.commands[index], words) {
            host.reply(&error.into());
        }
    }

    #[inline]
    fn dispatch(&self, ctx: &Ctx, command: &Command, words: &[&[u8]]) -> Result<()> {
        let (table, &Command { spec: Spec(usage, handler), is_any, .. }) = (&self.table, command);
        let mut args = Args::new(words.get(command.declaration.name_words() as usize..).unwrap_or_default());
        let (handler, checks_access) = match handler {
            Handler::Keyless(handler) => return handler(ctx, table, args),
            Handler::Keyed(handler) => (handler, false),
            Handler::Peer(handler) => (handler, true),
        };
        let (flags, db, name) = (ctx.flags(), ctx.db(), args.word()?);
        if flags.is_cluster && !flags.can_block {
            return Err(jobs::cannot_block());
        }
        if words.len() > MAX_LIST {
            return Err(Error::invalid(format_args!("a hotsplit command can have at most {MAX_LIST} words")));
        }
        if flags.is_cluster && db != 0 {
            return Err(Error::invalid("in cluster mode, hotsplit works on database 0 only"));
        }
        let (key, slot) =
            parse_sub_key(name).map_or((Cow::Borrowed(name), None), |(key, slot)| (key, Some(slot)));
        if matches!(key, Cow::Owned(_)) && parse_sub_key(&key).is_some() {
            return Err(Error::reserved_name());
        }
        if !is_any {
            takeovers::check(ctx, name)?;
        }
        let may_write = !is_any && usage.is_write();
        let caller = Caller { ctx, table, flags, db, name, key: &key, slot, is_declared: !is_any, may_write };
        if !checks_access {
            access::require_command(&caller, command, !is_any && slot.is_none())?;
        }
        handler(&caller, args)
    }
}
