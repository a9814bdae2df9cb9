//! Holds the one engine, and passes it what the server calls the module for.

use std::sync::Arc;

use foldhash::HashMap;

use super::api::{self, Callbacks, Context, Locked, Word};
use super::server::Server;
use super::shortcut::{self, OwnRelay};
use super::{settings, sign_in};
use crate::commands::spec::{PEER, containers};
use crate::commands::{Handler, Service};
use crate::engine::Ctx;
use crate::engine::events::{self, Event};
use crate::kinds;
use crate::ports::Micros;

struct Hotsplit {
    service: Service,
}

static HOTSPLIT: Locked<Hotsplit> = Locked::new();
/// Each command's index in the table, by the address of the server's own string of its name.
static INDEXES: Locked<HashMap<usize, usize>> = Locked::new();

api::export!(Hotsplit);

impl Default for Hotsplit {
    fn default() -> Self {
        let reporter =
            |report| api::on_main_thread(|context| with_engine(context, |ctx| events::report(ctx, report)));
        Self { service: Service::new(kinds::ALL, Arc::new(reporter), rand::random()) }
    }
}

#[inline]
fn with_engine<T>(context: &Context, work: impl FnOnce(&Ctx) -> T) -> T {
    work(&HOTSPLIT.share(context).service.ctx(&Server::new(context, None, None)))
}

impl Callbacks for Hotsplit {
    fn load(context: &Context) -> Result<(), String> {
        if !context.load_settings(&settings::NUMBERS, &settings::TEXTS) {
            return Err("a hotsplit.* setting is out of range".into());
        }
        let commands = &HOTSPLIT.share(context).service.table.commands;
        let mut all = containers()
            .into_iter()
            .map(|container| (container, true))
            .chain(commands.iter().map(|command| (command.declaration, false)));
        match all
            .find(|(declaration, is_container)| !api::register::<Self>(context, declaration, *is_container))
        {
            Some((refused, _)) => Err(format!("the server refused to register {}", refused.name)),
            None => Ok(()),
        }
    }

    #[inline]
    fn command(context: &Context, words: &[Word]) {
        let (service, name) = (&HOTSPLIT.share(context).service, context.command_name());
        let known = INDEXES.borrow(context).get(&name.address()).copied();
        let index = known.unwrap_or_else(|| {
            let index =
                service.table.index_of(&name.text()).expect("only the table's commands are registered");
            INDEXES.borrow(context).insert(name.address(), index);
            index
        });
        let command = &service.table.commands[index];
        let own_relay = match command.spec.1 {
            Handler::Peer(_) => OwnRelay::take(context),
            Handler::Keyless(_) if command.declaration.parent == Some(PEER) && context.finish_rendering() => {
                return;
            }
            Handler::Keyless(_) | Handler::Keyed(_) => None,
        };
        let (mut few, many): ([&[u8]; 8], Vec<&[u8]>);
        let bytes = if words.len() <= 8 {
            few = Default::default();
            few.iter_mut().zip(words).for_each(|(bytes, word)| *bytes = word);
            &few[..words.len()]
        } else {
            many = words.iter().map(|word| &**word).collect();
            &many
        };
        let position = command.declaration.name_words() as usize;
        service.run(
            &Server::new(context, words.get(position).zip(bytes.get(position).copied()), own_relay),
            index,
            bytes,
        );
    }

    fn tick_interval(context: &Context) -> Micros {
        with_engine(context, events::tick_interval)
    }

    fn tick(context: &Context) {
        with_engine(context, events::tick);
    }

    #[inline]
    fn key_changed(context: &Context, event: &[u8], key: &[u8]) {
        with_engine(context, |ctx| events::key_changed(ctx, event, key));
    }

    fn server_changed(context: &Context, event: Event) {
        if matches!(event, Event::RoleChanged) {
            shortcut::role_changed();
        }
        sign_in::forget(context);
        with_engine(context, |ctx| events::server_changed(ctx, event));
    }

    fn info(context: &Context) -> Vec<(&'static str, u64)> {
        let with_own = |(name, count)| (name, count + if name == "panics" { api::panics() } else { 0 });
        with_engine(context, events::info).into_iter().map(with_own).collect()
    }
}
