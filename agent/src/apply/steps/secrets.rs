//! Where the steps of a run get their secrets.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result};

use crate::apply::path_state::PathState;
use crate::apply::snapshot;
use crate::cloud::vault::{SecretVersions, Vault};
use crate::spec::config::SecretReference;
use crate::spec::secret::Secret;

/// The default one has no secrets to give, as in a bake.
#[derive(Default)]
pub struct SecretSupply<'a> {
    pub vault: Option<&'a Vault>,
    /// The files that hold secrets, or did.
    pub paths: BTreeSet<String>,
    /// How the last run left the files that a rotation writes again, without the commands that may
    /// have set their owner and mode.
    pub earlier: BTreeMap<String, PathState>,
}

impl SecretSupply<'_> {
    pub fn values<'r>(&self, references: &'r [SecretReference]) -> Result<Vec<(&'r str, Secret)>> {
        if references.is_empty() { Ok(Vec::new()) } else { self.vault()?.values(references) }
    }

    /// `None` for a path that has nothing to do with secrets.
    pub fn versions(
        &self,
        path: &str,
        references: &[SecretReference],
    ) -> Result<Option<SecretVersions>> {
        self.paths.contains(path).then(|| self.vault()?.versions(references)).transpose()
    }

    /// Whether a backup of the file would be one more place with a secret.
    pub fn may_be_in(&self, path: &str) -> bool {
        self.paths.contains(path)
            || self.vault.is_some_and(Vault::is_in_use)
                && snapshot::may_hold_secret(Path::new(path))
    }

    fn vault(&self) -> Result<&Vault> {
        self.vault.context("a secret cannot be used while an image is baked")
    }
}
