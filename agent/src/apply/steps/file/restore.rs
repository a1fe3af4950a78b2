//! Makes one path again what a run left there.

use std::fs::{self, Metadata};
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::Path;

use anyhow::{Context as _, Result, bail, ensure};

use super::access::{Access, Rights};
use super::regular::{self, Care};
use super::{Body, body_of, gets_backup, link, setting};
use crate::apply::origins::Origins;
use crate::apply::path_state::{self, PathState};
use crate::apply::steps::Context;
use crate::host::path_text;
use crate::spec::config::{Content, File};
use crate::spec::plan::Action;

const EDITED: &str = "a later step of the run changed this file, so a repair would need a command";
const UNKNOWN_DOWNLOAD: &str = "nothing shows that its download is the same as at the run";
pub const PERHAPS_EDITED: &str =
    "a later step of the run may have changed this file, so a repair would need a command";

/// A regular file as the run left it.
pub struct Left<'a> {
    /// The step's own, or the one that a link led it to.
    pub path: &'a Path,
    pub state: &'a PathState,
    /// It is known that nothing changed its content after the step.
    pub is_intact: bool,
    pub origins: &'a Origins,
}

/// Writes the step's content, provided that it is what the run left. `announce` is called before
/// the content changes, and so before `verify`.
pub fn content(
    file: &File,
    left: &Left,
    context: &Context,
    announce: &mut dyn FnMut(),
) -> Result<()> {
    let Left { path, state, is_intact, .. } = *left;
    ensure!(!matches!(file.content, Content::Link(_)), EDITED);
    ensure!(is_intact || matches!(state.content, path_state::Content::Sha256(_)), PERHAPS_EDITED);
    let (body, fetched) = body_of(file, &context.secrets.values(&file.secrets)?, context)?;
    let is_same_download = left.origins.has_same_download(Action::File(file), &fetched);
    if setting::is_setting(path) {
        ensure!(
            is_same_download.context(UNKNOWN_DOWNLOAD)?,
            "its download has changed since the run"
        );
        // The kernel shows a value in a form of its own, so its hash tells nothing.
        let value = body.bytes()?;
        let given = String::from_utf8_lossy(&value);
        let is_as_left = |text: &String| text.split_whitespace().eq(given.split_whitespace());
        ensure!(is_intact || state.text.as_ref().is_some_and(is_as_left), PERHAPS_EDITED);
        announce();
        return setting::write(path, &value).map(drop);
    }
    let is_same = match (&state.content, &body) {
        // The file may date from metadata that had the same keys in another order.
        (_, Body::Json(_)) if is_intact => true,
        (path_state::Content::Sha256(_), _) => body.hash()? == state.content,
        (path_state::Content::Stamp(size, ..), Body::Downloaded(new)) if new.size != *size => false,
        _ => is_same_download.context(UNKNOWN_DOWNLOAD)?,
    };
    match file.content {
        _ if is_same => {}
        Content::Remote { .. } if is_intact || is_same_download == Some(false) => {
            bail!("its download has changed since the run")
        }
        Content::Remote { .. } | Content::Json(_) => bail!(PERHAPS_EDITED),
        _ => bail!(EDITED),
    }

    // A link that leads nowhere is drift too, and must not be written through.
    let existing = fs::symlink_metadata(path).ok().filter(|_| path.exists());
    if existing.as_ref().is_some_and(Metadata::is_dir) {
        ensure!(fs::read_dir(path)?.next().is_none(), "a folder that is not empty is in its place");
    }
    let old = existing.as_ref().filter(|it| it.is_file());
    if !old.is_some_and(|old| body.is_in(path, old.len()).unwrap_or(false)) {
        announce();
    }
    let access = Access {
        has_secrets: !file.secrets.is_empty(),
        keeps_acl: old.is_some_and(|old| old.uid() == state.uid),
        ..access_of(state)
    };
    let care =
        Care { verify: file.verify.as_ref(), backup: gets_backup(file, context), flush_new: true };
    regular::write(path, existing, &body, None, access, care).map(drop)
}

/// `file` is the step that wrote it, unless an archive brought it.
pub fn link(
    path: &Path,
    target: &str,
    state: &PathState,
    file: Option<&File>,
    context: &Context,
) -> Result<()> {
    let backups = file.is_some_and(|file| gets_backup(file, context));
    match fs::symlink_metadata(path) {
        Ok(old) if old.is_dir() => {
            let is_empty = fs::read_dir(path)?.next().is_none();
            ensure!(is_empty, "a folder that is not empty is in its place");
            // Moved aside, it would take the place of `PATH.bak`.
            fs::remove_dir(path)?;
        }
        Ok(old) if old.is_file() && old.len() > 0 => {
            ensure!(backups, "a file with content is in the link's place; remove that first");
        }
        _ => {}
    }
    let access = Access { mode: None, ..access_of(state) };
    link::make(path, &path_text::decode(target), access, backups).map(drop)
}

/// For an entry that is of the right kind, and has the right content.
pub fn rights(path: &Path, state: &PathState) -> Result<()> {
    let PathState { uid, gid, mode, .. } = *state;
    match state.content {
        path_state::Content::Link(_) => lchown(path, Some(uid), Some(gid)),
        path_state::Content::Special => bail!("a pipe or a device is not repaired"),
        _ => regular::adjust(path, Rights { uid, gid, mode }),
    }
    .context("could not set its owner and mode")
}

fn access_of(state: &PathState) -> Access {
    let PathState { uid, gid, mode, .. } = *state;
    Access { uid: Some(uid), gid: Some(gid), mode: Some(mode), ..Access::default() }
}
