pub mod blocking;

use hotsplit_core::Result;
use hotsplit_core::kinds::counter::{AddToShare, Increment, KIND};
use hotsplit_core::split::Count;
use redis::ToSingleRedisArg;

use crate::api::{Arg, Client, Handle, creation_options};

/// A counter whose increments spread over every shard, and whose total is exact.
///
#[doc = example!(r#"let views = client.counter("doc:counter").expire_in(Duration::from_secs(3600)).parts(2);
views.incr(5).await?;
views.incr(-2).await?;
assert_eq!(views.total().await?, Some(3));"#)]
#[derive(Clone)]
pub struct Counter {
    handle: Handle,
}

impl Client {
    /// The counter at `key`. This sends nothing: the first increment creates it.
    ///
    #[doc = example!(r#"assert_eq!(client.counter("doc:no-counter").total().await?, None);"#)]
    pub fn counter(&self, key: impl ToSingleRedisArg) -> Counter {
        Counter { handle: Handle::new(self, Arg::key(key)) }
    }
}

impl Counter {
    creation_options!("counter", "incr(1)");

    /// Adds `by` to one part. Concurrent increments from this process share a request.
    ///
    /// It is never resent: if the reply is lost, the error is [`Error::Unknown`](crate::Error::Unknown).
    ///
    #[doc = example!(r#"let likes = client.counter("doc:incr");
tokio::try_join!(likes.incr(1), likes.incr(1))?;
assert_eq!(likes.total().await?, Some(2));"#)]
    pub async fn incr(&self, by: i64) -> Result<()> {
        self.handle.write(Increment { creation: self.handle.creation, by: AddToShare(by) }).await
    }

    /// The sum of all parts, with every increment acknowledged so far. `None` if there is no such key.
    ///
    #[doc = example!(r#"client.counter("doc:total").incr(7).await?;
let cached = client.max_age(Duration::from_millis(100));
assert_eq!(cached.counter("doc:total").total().await?, Some(7));"#)]
    pub async fn total(&self) -> Result<Option<i64>> {
        self.handle.read(Count(Some(KIND.into())), |total| *total).await
    }
}
