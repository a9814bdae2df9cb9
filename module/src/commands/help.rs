//! `HOTSPLIT.HELP`, and the `HELP` of `ANY` and `PEER`: one line a command, from the table.

use hotsplit_core::Result;
use hotsplit_core::wire::Reply;

use super::caller::Table;
use super::spec::{Declaration, containers};
use crate::engine::Ctx;

fn line(command: Declaration) -> Reply {
    let usage =
        [&[&*command.full_name().replace('|', " ").to_uppercase()], command.syntax].concat().join(" ");
    Reply::Simple(format!("{usage} -- {}", command.summary).into())
}

pub fn list(ctx: &Ctx, table: &Table, parent: Option<&str>) -> Result<()> {
    let commands = table.commands.iter().map(|command| command.declaration).chain(containers());
    ctx.reply(&Reply::Array(commands.filter(|command| command.parent == parent).map(line).collect()));
    Ok(())
}
