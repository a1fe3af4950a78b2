//! Writes one entry of `files`, and inspects it while its content and its owner's id are at hand.

mod access;
mod acl;
mod ahead;
mod backup;
mod body;
mod candidate;
mod folder;
mod link;
mod preview;
mod regular;
pub mod restore;
mod setting;
mod stakes;

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context as _, Result, ensure};

use self::access::Access;
use self::ahead::Flushed;
pub use self::ahead::WrittenAhead;
use self::body::Body;
pub use self::link::follow;
pub use self::preview::{FilePreview, preview};
use self::regular::{Care, Touched};
pub use self::stakes::stakes;
use super::{Applied, Context, Inspection};
use crate::spec::config::{Content, File};
use crate::spec::secret::NamedSecrets;

/// `ahead` is the entry's content, if that has been written already.
pub fn apply(file: &File, ahead: Option<Flushed>, context: &Context) -> Result<Applied> {
    let applied = write(file, ahead, context)?;
    Ok(Applied { secret_versions: context.secrets.versions(&file.path, &file.secrets)?, ..applied })
}

fn write(file: &File, ahead: Option<Flushed>, context: &Context) -> Result<Applied> {
    let (path, mut access) = (Path::new(&file.path), Access::of(file)?);
    let secrets = context.secrets.values(&file.secrets)?;
    if let Some(earlier) = context.secrets.earlier.get(&file.path) {
        // Anyone may have put another file in a folder such as /tmp since.
        let keeps_acl =
            fs::symlink_metadata(path).is_ok_and(|it| it.is_file() && it.uid() == earlier.uid);
        let (uid, gid, mode) = (Some(earlier.uid), Some(earlier.gid), Some(earlier.mode));
        access = Access { uid, gid, mode, keeps_acl, ..access };
    } else if !secrets.is_empty() {
        access = access.or_private();
    }
    if let Content::Link(target) = &file.content {
        return apply_link(file, target, access, context)
            .with_context(|| format!("could not link {}", file.path));
    }
    let (body, fetched) = body_of(file, &secrets, context)?;
    let put = || apply_body(file, &body, ahead, access, context);
    let (applied, content) = if context.exact { body.hash_while(put) } else { (put(), None) };
    let applied = applied.with_context(|| format!("could not write {}", file.path))?;
    Ok(Applied { downloads: fetched.downloads, hashes: fetched.hashes, content, ..applied })
}

/// The content of a file that is no link, and the version of its download.
fn body_of<'a>(
    file: &'a File,
    secrets: &NamedSecrets,
    context: &Context,
) -> Result<(Body<'a>, Applied)> {
    let mut fetched = Applied::unchanged();
    let body = match &file.content {
        Content::Remote { remote, context: variables } => {
            log::debug!("Retrieving contents from {}", remote.location);
            let download = context.downloader.fetch(remote, near(Path::new(&file.path)))?;
            fetched.note_download(remote, download.version.clone());
            if !secrets.is_empty() {
                fetched.note_hash(remote, &download)?;
            }
            Body::of_download(download, &remote.location, variables.as_ref(), secrets)?
        }
        inline => Body::inline(inline, secrets)?,
    };
    Ok((body, fetched))
}

fn gets_backup(file: &File, context: &Context) -> bool {
    context.backups && !context.secrets.may_be_in(&file.path)
}

/// Where the download for a path is to be kept.
fn near(path: &Path) -> &Path {
    if setting::is_setting(path) { Path::new(crate::host::paths::SCRATCH_FOLDER) } else { path }
}

fn apply_link(file: &File, target: &Path, access: Access, context: &Context) -> Result<Applied> {
    let path = Path::new(&file.path);
    let is_new = link::make(path, target, access, gets_backup(file, context))?;
    let applied = Applied::changed("files", is_new.then_some(&file.path));
    Ok(inspected(applied, link::difference(path, target, access)))
}

fn apply_body(
    file: &File,
    body: &Body,
    ahead: Option<Flushed>,
    access: Access,
    context: &Context,
) -> Result<Applied> {
    let path = Path::new(&file.path);
    let changed = || Applied::changed("files", [&file.path]);
    if setting::is_setting(path) {
        // The kernel shows many values in another form than it takes, so its consent is the proof.
        let is_changed = setting::write(path, &body.bytes()?)?;
        return Ok(if is_changed { inspected(changed(), Ok(None)) } else { Applied::satisfied() });
    }
    let existing = fs::symlink_metadata(path).ok();
    // This is far more likely a slip in the path than a wish to move a folder away.
    if context.exact && existing.as_ref().is_some_and(Metadata::is_dir) {
        ensure!(
            fs::read_dir(path)?.next().is_none(),
            "it exists and is a folder that is not empty"
        );
    }
    // Only supervised work promises that every file is whole after a power loss.
    let care = Care {
        verify: file.verify.as_ref(),
        backup: gets_backup(file, context),
        flush_new: context.exact,
    };
    let applied = match regular::write(path, existing, body, ahead, access, care)? {
        Touched::Nothing => return Ok(Applied::satisfied()),
        // A change of mode or owner alone restarts no service.
        Touched::Rights => Applied::unchanged(),
        // What was written through a link is watched where it is.
        Touched::Content if path.is_symlink() => {
            let mut applied = changed();
            applied.note_path(&path.canonicalize()?)?;
            applied
        }
        Touched::Content => changed(),
    };
    Ok(inspected(applied, regular::difference(path, body, access)))
}

fn inspected(applied: Applied, difference: Result<Option<String>>) -> Applied {
    Applied { inspection: Some(Inspection::of(difference.map(Vec::from_iter))), ..applied }
}
