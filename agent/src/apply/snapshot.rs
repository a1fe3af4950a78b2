//! What the managed paths looked like at one moment, to compare them with later.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::apply::origins::Origins;
use crate::apply::overrides::{self, Override};
use crate::apply::path_state::{self, PathState};
use crate::apply::stamps::Stamps;
use crate::host::packed_list::PackedList;
use crate::spec::config::Change;
use crate::spec::mask;
use crate::spec::plan::{Action, Step, StepId};

pub const LARGEST_TEXT: u64 = 64 * 1024;
const LARGEST_SEARCHED: u64 = 8 * 1024 * 1024;
const ALL_TEXT: u64 = 2 * 1024 * 1024;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Snapshot {
    /// `None` for a path that a later step removed. Most paths of archives are here only after
    /// [`Snapshot::unpacked`].
    pub paths: BTreeMap<String, Option<PathState>>,
    /// Those paths. One that is also in `paths` counts as it is there.
    #[serde(default, skip_serializing_if = "Stamps::is_empty")]
    pub members: Stamps,
    pub overridden: Vec<Override>,
    #[serde(default, skip_serializing_if = "Origins::is_empty")]
    pub origins: Origins,
    /// The services that are still to be restarted after a repair, each with a change that it follows.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub owed: Vec<(StepId, Change)>,
}

impl Snapshot {
    /// Looks at the steps' files, accounts, packages and services, and at the paths from `archives`.
    /// `hashed` gives the state of a file that need not be read again.
    pub fn take(
        steps: &[&Step],
        archives: &PackedList,
        hashed: impl Fn(&str) -> Option<PathState>,
    ) -> Self {
        let mut snapshot = Self { overridden: overrides::find(steps), ..Self::default() };
        for path in archives.iter() {
            match PathState::stamp(Path::new(&path)) {
                Ok(Some(state)) if snapshot.members.add(&path, &state) => {}
                Ok(other) => drop(snapshot.paths.insert(path, other)),
                Err(_) => {}
            }
        }
        let mut stamped = BTreeSet::new();
        let (mut room, mut reachable_folders) = (ALL_TEXT, HashMap::new());
        let has_secrets = steps.iter().any(|step| !step.action.secrets().is_empty());
        for step in steps {
            let Action::File(file) = step.action else { continue };
            // A hash would let a short password be guessed.
            if !file.secrets.is_empty() || has_secrets && may_hold_secret(Path::new(&file.path)) {
                let stamp = PathState::stamp(Path::new(&file.path));
                snapshot.paths.extend(stamp.ok().map(|entry| (file.path.clone(), entry)));
                stamped.insert(&file.path);
            }
            if stamped.contains(&file.path) {
                continue;
            }
            let path = Path::new(&file.path);
            let keeps_text = |status: &Metadata| {
                let is_reachable = reachable_folders.entry(path.parent());
                room > 0
                    && is_small_and_public(status)
                    && *is_reachable.or_insert_with(|| can_everyone_reach(path))
            };
            let entry = match hashed(&file.path) {
                Some(state) => Ok(Some(state)),
                None => PathState::read_with_text(path, keeps_text),
            };
            let Ok(entry) = entry else { continue };
            let text = entry.as_ref().and_then(|entry| entry.text.as_ref());
            room = room.saturating_sub(text.map_or(0, |text| text.len() as u64));
            snapshot.paths.insert(file.path.clone(), entry);
        }
        snapshot
    }

    /// With every path in `paths`, which takes several times the memory.
    pub fn unpacked(mut self) -> Self {
        for (path, state) in std::mem::take(&mut self.members).iter() {
            self.paths.entry(path).or_insert(Some(state));
        }
        self
    }

    /// Takes over a newer look at some of the paths.
    pub fn absorb(&mut self, newer: Self) {
        let Self { paths, origins, .. } = newer.unpacked();
        self.paths.extend(paths);
        self.origins.absorb(origins);
    }
}

/// A command may have put one there.
pub fn may_hold_secret(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|status| {
        status.is_file()
            && (status.len() > LARGEST_SEARCHED
                || fs::read(path).is_ok_and(|bytes| mask::holds_secret(&bytes)))
    })
}

/// The content of a small text file, if its mode and its folders let every user read it.
pub fn public_text(path: &Path) -> Option<String> {
    if !is_small_and_public(&fs::symlink_metadata(path).ok()?) || !can_everyone_reach(path) {
        return None;
    }
    path_state::as_text(fs::read(path).ok()?)
}

fn is_small_and_public(status: &Metadata) -> bool {
    status.is_file() && status.mode() & 0o004 != 0 && status.len() <= LARGEST_TEXT
}

/// Whether every user may pass through the folders above a path, as far as they exist.
pub fn can_everyone_reach(path: &Path) -> bool {
    let lets_others_pass =
        |folder: &Path| fs::metadata(folder).is_ok_and(|status| status.mode() & 0o001 != 0);
    let path = std::path::absolute(path).unwrap_or_default();
    let nearest = path.ancestors().skip(1).find(|folder| folder.symlink_metadata().is_ok());
    // A link that dangles may come to lead anywhere.
    let nearest = nearest.and_then(|folder| folder.canonicalize().ok());
    nearest.is_some_and(|folder| folder.ancestors().all(lets_others_pass))
}

/// As an archive's members are named: with the links in its folders resolved.
pub fn real_place(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let resolved = path
        .ancestors()
        .skip(1)
        .find_map(|folder| Some(folder.canonicalize().ok()?.join(path.strip_prefix(folder).ok()?)));
    resolved.unwrap_or(path)
}
