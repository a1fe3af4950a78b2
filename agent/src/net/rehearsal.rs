//! Where `cfn-agent try` has its stand-ins for AWS.
//!
//! They are named in a file of the throw-away root, since a command's `env` wipes variables.

use std::sync::LazyLock;

use serde::Deserialize;

pub const PATH: &str = "/run/cfn-agent/rehearsal.json";

/// Base URLs. They beat variables, `--url` and proxies.
#[derive(Deserialize)]
pub struct Rehearsal {
    pub imds: String,
    pub cloudformation: String,
    pub handle: Option<String>,
    /// Whether loopback is the only network.
    #[serde(default)]
    pub offline: bool,
}

/// The rehearsal that this process is part of, if any.
pub fn current() -> anyhow::Result<Option<&'static Rehearsal>> {
    static FILE: LazyLock<Option<serde_json::Result<Rehearsal>>> =
        LazyLock::new(|| Some(serde_json::from_slice(&std::fs::read(PATH).ok()?)));
    // A damaged file must not send a rehearsal's requests to the real AWS.
    let parsed = FILE.as_ref().map(Result::as_ref).transpose();
    parsed.map_err(|error| anyhow::anyhow!("cannot read {PATH}: {error}"))
}
