//! A running command, and the table of all commands.

use std::any::Any;
use std::cell::RefCell;

use hotsplit_core::Result;

use super::args::Args;
use super::spec::{Declaration, Usage};
use crate::engine::Ctx;
use crate::ports::{Flags, Map, Micros};

/// A command on a key, and how it came.
pub struct Caller<'a> {
    pub ctx: &'a Ctx<'a>,
    pub table: &'a Table,
    pub flags: Flags,
    pub db: usize,
    /// The key or sub-key, as it was given.
    pub name: &'a [u8],
    pub key: &'a [u8],
    /// The slot, if the name is a sub-key.
    pub slot: Option<u16>,
    /// Whether Redis has routed the command by `name`, and checked access to it.
    pub is_declared: bool,
    /// Whether the command's flags let it write here.
    pub may_write: bool,
}

type Keyed = fn(&Caller, Args) -> Result<()>;
type Keyless = fn(&Ctx, &Table, Args) -> Result<()>;

#[derive(Clone, Copy)]
pub enum Handler {
    Keyed(Keyed),
    /// Has a key, and checks access to it by itself.
    Peer(Keyed),
    Keyless(Keyless),
}

/// One command: how it is used, and its handler.
pub struct Spec(pub Usage, pub Handler);

/// A row of a table of public commands: `command!(name, handler, conduct, also, [syntax], summary)`.
macro_rules! command {
    ($name:literal, $handler:expr, $conduct:expr, $also:expr, $syntax:expr, $summary:literal) => {
        $crate::commands::Spec(
            $crate::commands::spec::Usage {
                name: $name,
                conduct: $conduct,
                also: $also,
                syntax: &$syntax,
                summary: $summary,
            },
            $crate::commands::Handler::Keyed($handler),
        )
    };
}
pub(crate) use command;

/// The handler of a call that the client crate hands to a node. It takes the encoded call, and the age
/// that its caller accepts.
pub struct CallEndpoint {
    pub name: &'static str,
    pub serve: fn(&Caller, hotsplit_core::wire::Class, &[u8], Option<Micros>) -> Result<()>,
}

/// A command as it is registered. A public one is there twice: by itself, and under `HOTSPLIT.ANY`.
pub struct Command {
    pub spec: &'static Spec,
    pub declaration: Declaration,
    pub is_any: bool,
    /// Made at the first use, and kept so that a pipeline on one key builds them once.
    pub(super) questions: RefCell<Option<Questions>>,
}

/// What the ACL is asked about one public command: the command itself, and its Redis namesake.
pub(super) struct Questions {
    pub command: Question,
    pub namesake: Option<Question>,
}

pub(super) struct Question {
    /// The command that it names.
    pub command: String,
    /// From `Host::phrase`.
    pub phrase: Box<dyn Any>,
}

/// An inner read that was well formed.
pub(super) struct InnerRead {
    /// Stands for its key and words.
    pub name: Vec<u8>,
    pub question: Question,
    pub is_repeatable: bool,
}

#[derive(Default)]
pub struct Table {
    /// In the order in which they are registered.
    pub commands: Vec<Command>,
    /// By full name in lower case, such as `hotsplit.any|get`.
    pub(super) indexes: Map<String, usize>,
    pub(super) calls: Map<&'static str, &'static CallEndpoint>,
    /// Kept so that a pipeline of equal reads is parsed once.
    pub(super) last_inner_read: RefCell<Option<InnerRead>>,
}

impl Table {
    pub fn index_of(&self, full_name: &str) -> Option<usize> {
        self.indexes.get(full_name).copied()
    }
}
