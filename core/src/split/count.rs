//! `HOTSPLIT.COUNT`, which several kinds answer.

use serde::{Deserialize, Serialize};

use super::attempt::Attempt;
use super::call::{Call, OnParts, Sharing};
use super::net::wrong_type;
use super::session::Session;
use crate::wire::request;
use crate::{Error, ErrorExt, Result};

/// For a key of this kind, or with `None` for any kind that has a count. The reply is `None` for a missing key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Count(pub Option<std::borrow::Cow<'static, str>>);
request!(Count, "count", Option<i64>, Effect::READ);

impl Call for Count {
    fn command(&self) -> &'static str {
        "hotsplit.count"
    }

    fn kind(&self) -> Option<&str> {
        self.0.as_deref()
    }

    fn sharing(&self) -> Sharing<'_> {
        Sharing::Equal
    }
}

impl OnParts for Count {
    fn if_missing(&self) -> Result<Option<i64>> {
        Ok(None)
    }

    async fn attempt(&self, session: &Session<'_>) -> Attempt<Option<i64>> {
        if let Some(count) = session.kind()?.count(session.net, session.key, session.manifest.clone()) {
            return count.await.map(Some);
        }
        Err(wrong_type(session.net.kinds(), &session.manifest.kind).into())
    }
}

/// The sum of all parts, as Redis's integer.
pub fn narrow_total(total: i128) -> Result<i64> {
    i64::try_from(total)
        .map_err(|_| Error::invalid(format_args!("the total, {total}, does not fit in 64 bits")))
}
