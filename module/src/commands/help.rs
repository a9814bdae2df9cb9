//! `HOTSPLIT.HELP`, and the `HELP` of `ANY` and `PEER`: one line a command, from the table.

use hotsplit::Result;
use hotsplit::wire::Reply;

use super::args::Args;
use super::{peer, table};
use crate::server::{Ctx, Declaration};

fn line(command: Declaration) -> Reply {
    let name = command.parent.into_iter().chain([&*command.name]).collect::<Vec<_>>().join(" ");
    let usage = [&[&*name.to_uppercase()], command.syntax].concat().join(" ");
    Reply::Simple(format!("{usage} -- {}", command.summary).into())
}

fn list(ctx: &Ctx, parent: Option<&str>) -> Result<()> {
    let commands = table::declarations().chain(table::containers());
    ctx.reply(&Reply::Array(commands.filter(|command| command.parent == parent).map(line).collect()));
    Ok(())
}

pub fn all(ctx: &Ctx, _: Args) -> Result<()> {
    list(ctx, None)
}

pub fn any(ctx: &Ctx, _: Args) -> Result<()> {
    list(ctx, Some(table::ANY))
}

pub fn peer(ctx: &Ctx, _: Args) -> Result<()> {
    list(ctx, Some(peer::COMMAND))
}
