//! Unpacks an archive into a folder.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, anyhow, ensure};
use log::debug;

use super::{Applied, Context, Inspection};
use crate::host::archive::{Comparison, NotAnArchive, Unpacked};
use crate::host::path_text;
use crate::host::paths::SCRATCH_FOLDER;
use crate::spec::config::{Origin, Source};

/// The folder counts as changed on every run, as restart triggers expect.
pub fn apply(source: &Source, context: &Context) -> Result<Applied> {
    let (unpacked, mut applied) = unpack(source, context)?;
    debug!("Expanding {} into {}", source.archive, source.directory);
    let (announce, keeps_times) =
        (context.before_write.unwrap_or(&|_| Ok(())), unpacked.keeps_times());
    let placed = unpacked.publish(context.exact, announce)?;
    let survey = placed.survey();
    applied.inspection = Some(Inspection::of(survey.first_difference.map(Vec::from_iter)));
    applied.unpacked = survey.last_modified.filter(|_| !keeps_times);
    // Nothing remembers what cfn-init has unpacked.
    if context.exact {
        applied.paths.extend(placed.paths().map(|path| path_text::encode(&path)));
    }
    Ok(applied)
}

/// Reads the archive, of which nothing shows yet.
pub fn unpack(source: &Source, context: &Context) -> Result<(Unpacked, Applied)> {
    let Source { directory, archive } = source;
    let target = Path::new(directory);
    let explain = |error: anyhow::Error| match error.is::<NotAnArchive>() {
        true => anyhow!("Unsupported source file (not zip or tarball): {archive}"),
        false => error.context(format!("Could not unpack {archive} into {directory}")),
    };
    let mut applied = Applied::changed("sources", [directory]);
    let unpacked = match archive {
        Origin::Local(path) => {
            ensure!(
                !archive.to_string().to_lowercase().starts_with("ftp://"),
                "Failed to retrieve {archive}: ftp is not supported"
            );
            ensure!(path.is_file(), "{archive} does not exist");
            applied.note_path(path)?;
            let file = File::open(path).with_context(|| format!("could not read {archive}"))?;
            Unpacked::from_file(&file, target).map_err(explain)?
        }
        Origin::Remote(remote) => {
            let (download, streamed) =
                context.downloader.fetch_reading(remote, target, |stream| {
                    Unpacked::from_stream(stream, target).map_err(explain)
                })?;
            // Only what `run` has applied is ever repaired.
            if context.exact {
                applied.note_hash(remote, &download)?;
            }
            applied.note_download(remote, download.version);
            let mut unpacked = streamed
                .map_or_else(|| Unpacked::from_file(&download.file, target).map_err(explain), Ok)?;
            if is_github_snapshot(&remote.location.text) {
                unpacked.drop_top_folder();
            }
            unpacked
        }
    };
    Ok((unpacked, applied))
}

/// Each path that the archive would write, and how it differs now, if it does.
pub fn preview(source: &Source, context: &Context) -> Result<BTreeMap<PathBuf, Comparison>> {
    // Nothing is made at this path, but the archive's files wait in the folder above it.
    let aside = &Path::new(SCRATCH_FOLDER).join("cfn-agent-preview");
    let unpacked = match &source.archive {
        Origin::Local(path) => {
            ensure!(path.is_file(), "{} does not exist yet", source.archive);
            Unpacked::from_file(&File::open(path)?, aside)?
        }
        Origin::Remote(remote) => {
            let download = context.downloader.fetch(remote, aside)?;
            let mut unpacked = Unpacked::from_file(&download.file, aside)?;
            if is_github_snapshot(&remote.location.text) {
                unpacked.drop_top_folder();
            }
            unpacked
        }
    };
    unpacked.compare(Path::new(&source.directory))
}

/// GitHub puts these under a folder whose name cannot be known beforehand.
fn is_github_snapshot(url: &str) -> bool {
    let url = url.to_lowercase();
    let path = url.strip_prefix("https://github.com/").or(url.strip_prefix("http://github.com/"));
    path.is_some_and(|path| path.contains("/zipball/") || path.contains("/tarball/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_githubs_snapshots_lose_their_top_folder() {
        assert!(is_github_snapshot("HTTPS://GitHub.com/o/r/zipball/main"));
        assert!(!is_github_snapshot("https://github.com/o/r/archive/main.zip"));
        assert!(!is_github_snapshot("https://api.github.com/repos/o/r/tarball/main"));
    }
}
