//! Settles a request whose outcome is unknown, whichever adapter took it.

use axum::response::IntoResponse;
use watchlock_core::idempotency::keys_of;

use super::answer::answer_of;
use crate::{Client, Error, SettleOptions};

/// Stores what really became of a request, which retries then get. Says whether it did.
///
/// It acts only on an unknown outcome, unless `options` say `force`, and given a token only on that run. If the future
/// is dropped, the response may or may not have been stored.
pub async fn resolve_request(
    client: &Client,
    scope: &str,
    key: &str,
    response: impl IntoResponse,
    options: SettleOptions,
) -> Result<bool, Error> {
    let refuse = |why| Error::InvalidArgument(format!("the response cannot be stored: {why}"));
    let answer = answer_of(response.into_response()).await.map_err(refuse)?;
    let result = answer.to_record()?;
    for key in keys_of(scope, key)? {
        if client.settle(&key, Some(result.clone()), options).await? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Says that a request had no effect, so that a retry runs it. It acts when [`resolve_request`] would, and says
/// whether it did.
pub async fn forget_request(
    client: &Client,
    scope: &str,
    key: &str,
    options: SettleOptions,
) -> Result<bool, Error> {
    let mut has_acted = false;
    for key in keys_of(scope, key)? {
        has_acted |= client.forget_with(&key, options).await?;
    }
    Ok(has_acted)
}
