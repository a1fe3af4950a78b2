//! HTTP for the whole agent: one client, one trust store, one retry policy.
//!
//! Every call blocks and may come from any thread.

mod client;
mod error;
mod handshake;
mod p521;
mod proxy;
mod pss;
mod resolver;
mod retry;

#[cfg(test)]
pub mod test_server;
mod trust;

use std::time::Duration;

use anyhow::{Context, Result};
use url::Url;

pub use client::{Client, Method, Network, Request, Response};
pub use error::{Fault, TransportError};
pub use proxy::{Proxies, Route, is_loopback};
pub use retry::{Attempt, AttemptError, RETRY_LIMIT, Retries, Retry, retry};

/// How long an API or a wait condition handle may take to answer.
pub const REPLY_TIMEOUT: Duration = Duration::from_secs(10);

/// The value of an environment variable, where an empty one counts as unset.
pub fn variable(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?;
    Some(value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// Parses an `http` or `https` URL. The error does not repeat it, since it may hold a secret.
pub fn parse_url(text: &str) -> Result<Url> {
    let url = Url::parse(text).context("not a URL")?;
    anyhow::ensure!(
        matches!(url.scheme(), "http" | "https"),
        "only http:// and https:// URLs are supported"
    );
    Ok(url)
}

pub fn parse_date(text: &str) -> Option<jiff::Timestamp> {
    jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()
}
