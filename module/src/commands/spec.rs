//! How a command is used: its syntax, its flags, and the permissions that it needs.

pub const ANY: &str = "hotsplit.any";
pub const PEER: &str = "hotsplit.peer";

pub const EX: &str = "[EX seconds]";
pub const PARTS: &str = "[PARTS n]";
pub const MAXAGE: &str = "[MAXAGE ms]";

/// `CLIENT TRACKING` follows only the name that was read, on the node that it was read from, and hears
/// of no change to a copy or to another node's part. Clients with a cache leave out a command that
/// has one of these tips; older ones know only the second.
const NOT_CACHEABLE: &str = "dont_cache nondeterministic_output";

/// What a command does with its key, which decides the key permission that it needs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KeyUse {
    Read,
    Update,
    ReadAndUpdate,
    Delete,
    /// The handler checks the permission, since it depends on the other arguments.
    Checked {
        is_write: bool,
    },
}

/// A command's flags, and how it uses how many keys.
pub type Conduct = (&'static str, Option<(KeyUse, i32)>);

pub const READS: Conduct = ("readonly", Some((KeyUse::Read, 1)));
pub const GROWS: Conduct = ("write deny-oom", Some((KeyUse::Update, 1)));
pub const GROWS_AND_TELLS: Conduct = ("write deny-oom", Some((KeyUse::ReadAndUpdate, 1)));
pub const CHANGES: Conduct = ("write", Some((KeyUse::Update, 1)));
pub const CHANGES_AND_TELLS: Conduct = ("write", Some((KeyUse::ReadAndUpdate, 1)));
pub const DELETES: Conduct = ("write", Some((KeyUse::Delete, 1)));

/// What a command needs of an ACL, beyond the permission for itself.
#[derive(Clone, Copy)]
pub enum Also {
    Nothing,
    /// The Redis command that does the same to a plain key, with the fewest words that it takes.
    Namesake(&'static str, usize),
    /// A write that has no namesake. Where it cannot be in `@write`, `HSET` stands in for that.
    Write,
    /// It is in `@dangerous` too. Where it cannot be, `RESTORE` stands in, which is in both categories.
    Dangerous,
}

pub struct Usage {
    /// In lower case.
    pub name: &'static str,
    pub conduct: Conduct,
    pub also: Also,
    /// One argument each, as in `key`, `[NX|XX]`, `[EX seconds]` or `score member ...`.
    pub syntax: &'static [&'static str],
    pub summary: &'static str,
}

impl Usage {
    /// The Redis command that the caller must also be allowed on the key, and its fewest words.
    pub fn namesake(&self, has_acl_categories: bool) -> Option<(&'static str, usize)> {
        match self.also {
            Also::Namesake(name, words) => Some((name, words)),
            Also::Write if !has_acl_categories => Some(("HSET", 4)),
            Also::Dangerous if !has_acl_categories => Some(("RESTORE", 4)),
            Also::Nothing | Also::Write | Also::Dangerous => None,
        }
    }

    #[inline]
    pub fn is_write(&self) -> bool {
        self.conduct.0.as_bytes().first() == Some(&b'w')
    }

    pub fn declare(&self, parent: Option<&'static str>) -> Declaration {
        let Self { mut name, conduct: (mut flags, mut keys), also, syntax, summary } = *self;
        let (acl_categories, tips) = match (also, flags) {
            (Also::Dangerous, _) => ("write dangerous", ""),
            _ if self.is_write() => ("write", ""),
            (_, "readonly") => ("read", NOT_CACHEABLE),
            _ => ("", ""),
        };
        if parent == Some(ANY) {
            // `ANY` writes nothing where it runs, so a replica can take it too.
            (name, flags, keys) =
                (name.trim_start_matches("hotsplit."), if self.is_write() { "" } else { flags }, None);
        }
        Declaration { parent, name, flags, acl_categories, tips, keys, syntax, summary }
    }
}

/// What the server is told of a command.
#[derive(Clone, Copy, Default)]
pub struct Declaration {
    /// The container command, if this is a subcommand.
    pub parent: Option<&'static str>,
    pub name: &'static str,
    pub flags: &'static str,
    pub acl_categories: &'static str,
    /// Hints for clients, separated by spaces.
    pub tips: &'static str,
    pub keys: Option<(KeyUse, i32)>,
    pub syntax: &'static [&'static str],
    pub summary: &'static str,
}

pub const INTERNAL: &str = "Internal: for nodes and the hotsplit client.";

/// The commands that have subcommands.
pub fn containers() -> [Declaration; 2] {
    [
        (ANY, "The same commands with no declared key, so that any node answers and none redirects."),
        (PEER, INTERNAL),
    ]
    .map(|(name, summary)| Declaration { name, summary, ..Declaration::default() })
}

impl Declaration {
    /// As the server spells it.
    pub fn full_name(&self) -> String {
        self.parent.map_or(self.name.into(), |parent| format!("{parent}|{}", self.name))
    }

    /// The words that name it, which is also the position of its first key.
    #[inline]
    pub fn name_words(&self) -> i32 {
        1 + i32::from(self.parent.is_some())
    }

    pub fn arity(&self) -> i32 {
        let required = self.syntax.iter().filter(|syntax| !syntax.starts_with('['));
        let count = self.name_words()
            + required.flat_map(|syntax| syntax.split(' ')).filter(|word| *word != "...").count() as i32;
        if self.syntax.iter().any(|syntax| syntax.starts_with('[') || syntax.ends_with("...")) {
            -count
        } else {
            count
        }
    }
}
