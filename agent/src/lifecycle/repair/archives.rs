//! Repairs the files that came from `sources`, each only if the archive still has what the run left.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow, ensure};

use super::mender::Mender;
use crate::apply::origins::archive_key;
use crate::apply::path_state::{Content, PathState};
use crate::apply::snapshot;
use crate::apply::steps::file::restore::PERHAPS_EDITED;
use crate::apply::steps::source;
use crate::host::archive::{Offer, Wish};
use crate::host::path_text;
use crate::spec::config::{Origin, Source};
use crate::spec::plan::{Action, Step};

/// By path: its name in the snapshot, how the run left it, and the entry of `files` that wrote it, if any.
pub(super) type Wanted<'a> = BTreeMap<PathBuf, (String, PathState, Option<&'a Step<'a>>)>;

impl<'a> Mender<'a> {
    /// The archives that were unpacked into a folder above the path since the step `after`, the last first.
    pub fn archives_over(
        &self,
        path: &Path,
        after: Option<&Step>,
    ) -> impl Iterator<Item = &'a Step<'a>> {
        let steps = self.plan.configs.iter().flat_map(|planned| &planned.steps).rev();
        let later = steps.take_while(move |it| after.is_none_or(|after| after.id != it.id));
        later.filter(move |it| matches!(it.action, Action::Source(source) if is_over(source, path)))
    }

    /// True if it changed anything. The last archive that has a path is the one that counts.
    pub fn mend_from_archives(&mut self, mut wanted: Wanted<'a>) -> bool {
        let mut has_changed = false;
        for step in self.plan.configs.iter().flat_map(|planned| &planned.steps).rev() {
            wanted.retain(|_, (_, _, file)| file.is_none_or(|file| file.id != step.id));
            let Action::Source(source) = step.action else { continue };
            let mut own: Wanted = wanted.extract_if(.., |path, _| is_over(source, path)).collect();
            if own.is_empty() {
                continue;
            }
            let names = Vec::from_iter(own.values().map(|(name, ..)| name.clone()));
            match self.restore(step, source, &mut own) {
                Ok(has_restored) => {
                    has_changed |= has_restored;
                    wanted.append(&mut own);
                }
                Err(error) => names.iter().for_each(|name| self.work.path_failed(name, &error)),
            }
        }
        has_changed
    }

    /// Leaves in `wanted` the paths that the archive lacks.
    fn restore(&mut self, step: &Step, source: &Source, wanted: &mut Wanted) -> Result<bool> {
        if let Origin::Local(path) = &source.archive {
            let path = std::path::absolute(path)?;
            let left = self.snapshot.paths.get(&path_text::encode(&path)).and_then(Option::as_ref);
            let now = PathState::again(&path, left)?;
            ensure!(
                now.is_some_and(|now| left.is_some_and(|left| left.content == now.content)),
                "its archive {} is gone or has changed, so a repair would need a command",
                path.display()
            );
        }
        let (unpacked, fetched) = source::unpack(source, self.context)?;
        let origins = &self.snapshot.origins;
        let is_same_archive = origins.has_same_download(step.action, &fetched);
        let unpacked_at = origins.unpacked.get(&archive_key(source)).copied();
        let may_be_edited = self.precedes_command(step);

        let (mut refused, mut has_restored) = (Vec::new(), false);
        let mut choose = |offer: &Offer| {
            let (name, left, _) = wanted.remove(offer.path)?;
            let (is_same, modified) = match left.content {
                Content::Stamp(size, seconds, nanos) => {
                    let time = time_of(seconds, nanos);
                    let is_unedited = match (offer.modified, unpacked_at) {
                        (Some(own), _) => Some(own) == time,
                        (None, Some(last)) => (seconds, nanos) <= last,
                        (None, None) => !may_be_edited,
                    };
                    (is_same_archive == Some(true) && size == offer.size && is_unedited, time)
                }
                ref hash => (hash_of(offer).is_some_and(|own| own == *hash), None),
            };
            has_restored |= is_same;
            if !is_same {
                refused.push(name);
            }
            is_same.then_some(Wish { mode: left.mode, owner: (left.uid, left.gid), modified })
        };
        let changes = step.action.possible_changes();
        unpacked.restore(&mut choose, &mut || self.owe_for(&changes))?;

        let why = anyhow!(match is_same_archive {
            None => "nothing shows that its archive is the same as at the run",
            Some(true) if may_be_edited => PERHAPS_EDITED,
            Some(_) => "its archive has changed since the run",
        });
        refused.iter().for_each(|name| self.work.path_failed(name, &why));
        Ok(has_restored)
    }
}

fn is_over(source: &Source, path: &Path) -> bool {
    // Any name will do, since only the folders above it are resolved.
    let inside = std::path::absolute(Path::new(&source.directory).join("-")).unwrap_or_default();
    let folder = snapshot::real_place(&inside);
    folder.parent().is_some_and(|folder| snapshot::real_place(path).starts_with(folder))
}

fn hash_of(offer: &Offer) -> Option<Content> {
    match (offer.open)().ok()? {
        Some(mut file) => Content::of(&mut file).ok(),
        None => Content::of(&mut std::io::empty()).ok(),
    }
}

fn time_of(seconds: i64, nanos: i64) -> Option<SystemTime> {
    let whole = Duration::from_secs(seconds.unsigned_abs());
    let time = match seconds {
        ..0 => SystemTime::UNIX_EPOCH.checked_sub(whole),
        _ => SystemTime::UNIX_EPOCH.checked_add(whole),
    };
    time?.checked_add(Duration::from_nanos(nanos.try_into().ok()?))
}
