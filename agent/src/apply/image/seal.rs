//! The record that a bake leaves in the image. It holds digests and names, and nothing of the builder.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::services::{SealedService, ServiceState};
use crate::apply::overrides::Override;
use crate::apply::path_state::PathState;
use crate::host::atomic;
use crate::host::paths::{self, SEAL, SPENT_SEAL, STATE_FOLDER};
use crate::spec::config::Change;

const FORMAT: u32 = 2;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Seal {
    format: u32,
    /// In the order applied. Each counts only after all before it.
    pub configs: Vec<SealedConfig>,
    /// It vouches for no config, and only tells what can be taken back.
    #[serde(skip)]
    pub is_spent: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct SealedConfig {
    pub name: String,
    pub digest: String,
    /// By the digest of its URL, the version that each download had.
    pub downloads: BTreeMap<String, Option<String>>,
    /// The managed paths that were new, or had changed, once this config was done.
    pub paths: BTreeMap<String, Option<PathState>>,
    /// The paths that its archives brought.
    pub archive_paths: Vec<String>,
    /// The steps so far whose work had been undone by then.
    pub overridden: Vec<Override>,

    // Format 1 has none of the rest, and the defaults say that nothing is known.
    /// The config sets of its bake.
    #[serde(default)]
    pub sets: Vec<String>,
    /// The host was not looked at after this config, so it cannot be the last that is skipped.
    #[serde(default)]
    pub is_unexamined: bool,
    /// What restart triggers saw of it.
    #[serde(default)]
    pub changes: Option<Vec<Change>>,
    #[serde(default)]
    pub has_installed_packages: bool,
    /// What had been at each path that it was the first to write.
    #[serde(default)]
    pub original_paths: BTreeMap<String, Option<PathState>>,
    /// The folders that its links moved to `PATH.bak`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub moved_folders: Vec<String>,
    /// The state of each service that it was the first to name, just before that step.
    #[serde(default)]
    pub original_services: BTreeMap<String, ServiceState>,
    /// The services that were new, or had changed, once this config was done.
    #[serde(default)]
    pub services: BTreeMap<String, SealedService>,
}

/// Call this before changing the host in a way that the seal does not describe. An image of this
/// host would inherit the seal, and nothing can tell whether a baked command's work is still there.
pub fn spend() {
    if fs::rename(SEAL, SPENT_SEAL).is_ok() {
        let _ = File::open(STATE_FOLDER).and_then(|folder| folder.sync_all());
    }
}

impl Seal {
    /// Empty if nothing was baked.
    pub fn read() -> Result<Self> {
        for path in [SEAL, SPENT_SEAL] {
            let seal = match fs::read(path) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                bytes => bytes.map_err(Into::into).and_then(|bytes| Self::parse(&bytes)),
            };
            let seal = seal.with_context(|| format!("could not read {path}"))?;
            return Ok(Self { is_spent: path == SPENT_SEAL, ..seal });
        }
        Ok(Self::default())
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        let Header { format } = serde_json::from_slice(bytes).context("it is damaged")?;
        ensure!(
            format <= FORMAT,
            "it has format {format}, which a newer cfn-agent wrote; this one reads up to {FORMAT}"
        );
        Ok(serde_json::from_slice(bytes)?)
    }

    pub fn write(&mut self) -> Result<()> {
        self.format = FORMAT;
        paths::make_state_folder()?;
        let (path, other) = if self.is_spent { (SPENT_SEAL, SEAL) } else { (SEAL, SPENT_SEAL) };
        match fs::remove_file(other) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            removed => removed.with_context(|| format!("could not remove {other}"))?,
        }
        atomic::write(Path::new(path), &serde_json::to_vec(self)?, 0o600)
    }

    /// The managed paths as the first `count` configs left them.
    pub fn paths_after(&self, count: usize) -> BTreeMap<&str, Option<&PathState>> {
        let paths = self.configs.iter().take(count).flat_map(|config| &config.paths);
        paths.map(|(path, state)| (path.as_str(), state.as_ref())).collect()
    }

    /// The services as the first `count` configs left them.
    pub fn services_after(&self, count: usize) -> BTreeMap<&str, SealedService> {
        let services = self.configs.iter().take(count).flat_map(|config| &config.services);
        services.map(|(name, service)| (name.as_str(), *service)).collect()
    }
}
