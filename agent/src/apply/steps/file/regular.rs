//! Writes a regular file, or corrects the owner and mode of one that has its content already.

use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::access::{Access, Rights, default_mode};
use super::ahead::Flushed;
use super::body::Body;
use super::folder::in_folder;
use super::{acl, backup, candidate};
use crate::host::atomic::{self, Draft};
use crate::spec::config::Verify;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Touched {
    Nothing,
    /// The owner or the mode.
    Rights,
    Content,
}

#[derive(Clone, Copy)]
pub(super) struct Care<'a> {
    /// Must accept new content before anything is changed.
    pub verify: Option<&'a Verify>,
    /// Whether what is replaced is kept as `.bak`.
    pub backup: bool,
    /// Whether a file that replaces nothing is on the disk before it has a name, as the others always are.
    pub flush_new: bool,
}

pub(super) fn write(
    path: &Path,
    existing: Option<Metadata>,
    body: &Body,
    ahead: Option<Flushed>,
    access: Access,
    care: Care,
) -> Result<Touched> {
    if let Some(target) = existing.as_ref().and_then(|entry| dangling_target(path, entry)) {
        return write(&target, None, body, ahead, access, care);
    }
    let verify = |rights| {
        let Some(verify) = care.verify else { return Ok(()) };
        candidate::verify(path, body, verify, |draft| protect(draft, path, rights, access))
    };
    if care.verify.is_some() {
        // What a power loss left must go even if the content is no longer to change.
        let _ = fs::remove_file(atomic::temporary_name(path));
    }
    let Some(existing) = existing else {
        verify(None)?;
        let draft = match ahead {
            Some(ahead) if in_folder(path, || ahead.suits(path))? => {
                finish(ahead.into_draft(path), path, None, access)?
            }
            _ => {
                let draft = draft(path, None, body, access)?;
                if care.flush_new {
                    draft.file.sync_data()?;
                }
                draft
            }
        };
        draft.publish()?;
        return Ok(Touched::Content);
    };
    // Through a link, too: replacing one to a private file must not make its content public.
    let status = fs::metadata(path).ok().filter(Metadata::is_file);
    let old = status.as_ref().map(Rights::of);
    let loses_acl = old.is_some() && acl::must_go(path, access);
    let kept = if loses_acl { status.map(|it| acl::rights_without(path, &it)) } else { old };
    let new = kept.map(|kept| access.over(kept));
    let has_content = existing.is_file() && body.is_in(path, existing.len())?;
    if has_content && new == old && !loses_acl {
        return Ok(Touched::Nothing);
    }
    if !has_content {
        verify(new)?;
    }
    // First, since a rerun after a crash would see no reason to.
    if let Some(new) = new
        && Some(new) != old
    {
        backup::restrict(path, new)?;
    }
    // A file that has other names is replaced, so that they keep their owner and mode.
    if let Some(new) = new
        && has_content
        && existing.nlink() == 1
        && !loses_acl
    {
        access.warn_of_special_bits(path);
        adjust(path, new)?;
        return Ok(Touched::Rights);
    }
    let draft = draft(path, new, body, access)?;
    // A power loss must not swap a whole file for an empty one.
    draft.file.sync_data()?;
    if existing.is_dir() {
        backup::move_folder_aside(path)?;
    } else if care.backup && !has_content {
        backup::keep(path, &existing, new)?;
    }
    if loses_acl {
        backup::drop_acl(path)?;
    }
    draft.publish()?;
    if !has_content {
        return Ok(Touched::Content);
    }
    File::open(atomic::folder_of(path))?.sync_all()?;
    Ok(Touched::Rights)
}

/// Says in what a file that has just been written is not as given.
pub(super) fn difference(path: &Path, body: &Body, access: Access) -> Result<Option<String>> {
    // A link that led nowhere has been written through.
    let status = fs::metadata(path)?;
    if !status.is_file() || !body.has_arrived(path, status.len())? {
        return Ok(Some(format!(
            "{} does not have the content that the config gives it",
            path.display()
        )));
    }
    if acl::must_go(path, access) {
        return Ok(Some(format!("{} has an ACL that the config does not give it", path.display())));
    }
    Ok(access.difference(path, Rights::of(&status)))
}

/// `rights` are given if it replaces a file.
fn draft(path: &Path, rights: Option<Rights>, body: &Body, access: Access) -> Result<Draft> {
    let mut draft = in_folder(path, || Draft::beside(path))?;
    body.fill(&mut draft)?;
    finish(draft, path, rights, access)
}

/// For a draft that has its content.
fn finish(draft: Draft, path: &Path, rights: Option<Rights>, access: Access) -> Result<Draft> {
    log::debug!("Writing content to {}", path.display());
    access.warn_of_special_bits(path);
    if let Some(rights) = rights {
        access.warn_of_kept_owners(path, rights);
    }
    protect(&draft, path, rights, access)?;
    Ok(draft)
}

/// Gives a draft its owner, mode and ACL.
fn protect(draft: &Draft, path: &Path, rights: Option<Rights>, access: Access) -> Result<()> {
    match rights {
        Some(rights) => {
            if access.has_secrets && !access.keeps_acl || acl::must_go(path, access) {
                atomic::remove_acl(&draft.file)?;
            } else {
                atomic::copy_acl(path, &draft.file)?;
            }
            draft.set_access(Some(rights.uid), Some(rights.gid), rights.mode)?;
        }
        None => {
            if access.has_secrets {
                atomic::remove_acl(&draft.file)?;
            }
            let mode = access.mode.unwrap_or_else(|| default_mode(path));
            draft.set_access(access.uid, access.gid, mode)?;
        }
    }
    Ok(())
}

/// The classic cfn-init writes through a link that leads nowhere. One that another user planted is replaced.
fn dangling_target(path: &Path, entry: &Metadata) -> Option<PathBuf> {
    let ours = entry.is_symlink() && entry.uid() == nix::unistd::geteuid().as_raw();
    let target = atomic::folder_of(path).join(fs::read_link(path).ok().filter(|_| ours)?);
    (fs::symlink_metadata(&target).is_err() && atomic::folder_of(&target).is_dir())
        .then_some(target)
}

pub(super) fn adjust(path: &Path, rights: Rights) -> io::Result<()> {
    // Through the open file, so that its owner cannot swap it for a link in between.
    let flags = nix::libc::O_NOFOLLOW | nix::libc::O_NONBLOCK;
    let file = File::options().read(true).custom_flags(flags).open(path)?;
    fchown(&file, Some(rights.uid), Some(rights.gid))?;
    file.set_permissions(Permissions::from_mode(rights.mode))?;
    // The step counts as unchanged, so no flush of the disks follows it.
    file.sync_all()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::Value;

    use super::*;
    use crate::spec::json;
    use crate::spec::json::tests::{reordered, seeded, values};

    const CARE: Care = Care { verify: None, backup: true, flush_new: false };

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn json_in_another_key_order_is_not_written_again(value in values("[a-cé]{0,2}".boxed())) {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("a.json");
            let put = |value: &Value| write(&path, fs::metadata(&path).ok(), &Body::of_json(value, &[]).unwrap(), None, Access::default(), CARE).unwrap();
            prop_assert_eq!(put(&value), Touched::Content);
            prop_assert_eq!(put(&json::parse(json::indented(&reordered(&value)).as_bytes()).unwrap()), Touched::Nothing);
            prop_assert_eq!(fs::read_to_string(&path).unwrap(), json::one_line(&value));
            prop_assert!(!path.with_added_extension("bak").exists());
        }
    }

    #[test]
    fn a_file_that_is_not_as_given_is_found_out() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a");
        let body = |text: &'static str| Body::Bytes(text.as_bytes().into());
        let access = |mode| Access { mode: Some(mode), ..Access::default() };
        write(&path, None, &body("one"), None, access(0o640), CARE).unwrap();
        let said = |text, mode| difference(&path, &body(text), access(mode)).unwrap();
        assert_eq!(said("one", 0o640), None);
        assert!(said("two", 0o640).unwrap().contains("content"));
        assert!(said("one", 0o600).unwrap().ends_with("is 0640, not 0600"));
    }
}
