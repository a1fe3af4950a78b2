//! Sees to it that the way to a path is the one that the run left.

use std::fs::DirBuilder;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::Path;

use anyhow::{Context, Result, bail};

use super::mender::Mender;
use crate::apply::path_state::{Content, PathState};
use crate::apply::steps::file::{follow, restore};
use crate::host::{atomic, path_text};

impl Mender<'_> {
    /// Puts back the folders and links above the path that are gone, and refuses any other link.
    pub fn mend_way_to(&self, path: &Path) -> Result<()> {
        let mut passed = 0;
        // The way is found anew each time, since a link that has come back changes the rest of it.
        while let Some(place) = follow(atomic::folder_of(path)).1.get(passed) {
            self.mend_passage(place)?;
            passed += 1;
        }
        Ok(())
    }

    fn mend_passage(&self, place: &Path) -> Result<()> {
        let (name, shown) = (path_text::encode(place), place.display());
        let managed = self.snapshot.paths.get(&name).and_then(Option::as_ref);
        let left = managed.or(self.snapshot.origins.folders.get(&name));
        let now = PathState::stamp(Path::new(&name))?.map(|now| now.content);
        let Some(left) = left else {
            return match now {
                Some(Content::Folder) => Ok(()),
                _ => bail!("{shown} is no folder, and what the run left there is not on record"),
            };
        };
        match (&left.content, now) {
            (left, Some(now)) if *left == now => Ok(()),
            (Content::Folder, None) => make(place, left),
            // A managed link has a repair of its own, which fires its triggers.
            (Content::Link(target), None) if managed.is_none() => {
                symlink(path_text::decode(target), place)
                    .with_context(|| format!("could not make the link {shown}"))?;
                restore::rights(place, left)
            }
            // Whoever owns a folder could otherwise steer a repair to any other.
            (Content::Folder, Some(Content::Link(_))) => {
                bail!("a folder above it has become a link, which is not followed: {shown}")
            }
            _ => bail!("{shown}, on the way to it, is not what the run left there"),
        }
    }
}

/// It is closed to others until it has its owner.
pub(super) fn make(path: &Path, left: &PathState) -> Result<()> {
    let made = DirBuilder::new().mode(0o700).create(path);
    made.with_context(|| format!("could not make the folder {}", path.display()))?;
    restore::rights(path, left)
}
