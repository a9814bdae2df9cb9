//! Home's answer to a request for a copy.

use hotsplit_core::Result;
use hotsplit_core::wire::{
    self, Content, Found, Grant, Lease, ManifestQuery, Query, ReadQuery, Reply, Token, ValueQuery,
};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::ctx::{Ctx, Endpoint, Needs, Served};
use super::serve::{self, Serve, at_home};
use super::{inner, rounds};
use crate::ports::{Access, Store};

pub const ENDPOINTS: &[Endpoint] =
    &[at_home::<Lease<ValueQuery>>(), at_home::<Lease<ReadQuery>>(), at_home::<Lease<ManifestQuery>>()];

/// How home gets the content of a copy.
pub trait Leasable: Query {
    /// Whether the leased key is a part's sub-key.
    const IS_OF_PART: bool = false;

    fn needs(&self) -> Needs<'_>;

    /// The content, and a Unix time in milliseconds at which it may change with no write, if there is one.
    fn content(
        &self,
        ctx: &Ctx,
        name: &[u8],
        store: Box<dyn Store + '_>,
    ) -> Result<(Self::Content, Option<i64>)>;
}

impl Leasable for ValueQuery {
    fn needs(&self) -> Needs<'_> {
        Needs::Node(&["hotsplit.get"])
    }

    fn content(&self, _: &Ctx, _: &[u8], mut store: Box<dyn Store + '_>) -> Result<(Reply, Option<i64>)> {
        Ok((serve::value(&mut *store), None))
    }
}

impl Leasable for ReadQuery {
    fn needs(&self) -> Needs<'_> {
        Needs::NodeReading(&self.words)
    }

    fn content(&self, ctx: &Ctx, key: &[u8], store: Box<dyn Store + '_>) -> Result<(Reply, Option<i64>)> {
        drop(store);
        let words = inner::with_key(key, &self.words);
        inner::check(ctx, &words, false)?;
        Ok((serve::read(ctx, &words, self.resp3)?, None))
    }
}

impl Leasable for ManifestQuery {
    fn needs(&self) -> Needs<'_> {
        Needs::Node(&["hotsplit.info"])
    }

    fn content(&self, ctx: &Ctx, key: &[u8], mut store: Box<dyn Store + '_>) -> Result<(Found, Option<i64>)> {
        let found = serve::find(ctx, key, &mut *store)?;
        // Calls on the parts go by this lease and never touch the manifest. Unless the lease counts as a use
        // of it, a busy key would look idle, and be evicted.
        if found.holding.manifest().is_some() {
            ctx.open(key, Access::Use).shape();
        }
        Ok((found, None))
    }
}

/// If it is lost, the holder asks again. If it is repeated or late, home waits at worst for a lease
/// that nobody uses. If it reaches a former primary, Redis redirects it, or writes are paused there
/// and it gets no lease.
impl<Q: Leasable> Serve for Lease<Q> {
    const IS_FOR_SUB_KEY: bool = Q::IS_OF_PART;

    fn needs(&self) -> Needs<'_> {
        self.1.needs()
    }

    fn serve(&self, ctx: &Ctx, name: &[u8]) -> Result<Served<Grant<Q::Content>>> {
        let (Self(terms, query), mut store) = (self, ctx.open(name, Access::Look));
        // Opening the key comes first, since it may expire the key and so open a round.
        let expires_at = store.expires_at();
        if !rounds::may_show(ctx, name)? {
            return Ok(Served::NOT_YET);
        }
        let (content, changes_at) = query.content(ctx, name, store)?;
        let life_us = expires_at.into_iter().chain(changes_at).min().map(|at| {
            u64::try_from(at.saturating_sub(ctx.unix_ms()).saturating_sub(1))
                .unwrap_or(0)
                .saturating_mul(1000)
        });
        let is_small = content.bytes() as u64 <= terms.max_bytes;
        let seed = terms.token.map_or_else(|| ctx.random(), |token| token.seed);
        let hash = match content.as_bulk() {
            _ if !is_small => 0,
            Some(value) => xxh3_128_with_seed(value, seed),
            None => xxh3_128_with_seed(&wire::encode(&content), !seed),
        };
        let token = Token { seed, hash };
        // Reading may have expired the key too.
        if rounds::is_open(ctx, name) {
            return Ok(Served::NOT_YET);
        }
        let holder = terms.holder.as_ref().filter(|_| is_small && life_us != Some(0));
        let lease_us = holder.map_or(0, |holder| rounds::grant(ctx, name, holder, life_us));
        let is_unchanged = is_small && terms.token == Some(token);
        Ok(Served::now(Grant { token, lease_us, life_us, content: (!is_unchanged).then_some(content) }))
    }
}
