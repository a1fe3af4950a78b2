//! A private folder for files that wait, and the removal of those that killed runs have left.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use nix::fcntl::{OFlag, openat};
use nix::libc;
use nix::sys::stat::Mode;

use crate::host::heritage::Heritage;
use crate::host::paths::SCRATCH_FOLDER;

const PREFIX: &str = ".cfn-unpacking-";

pub(super) struct Room {
    pub path: PathBuf,
    /// Locked, which tells others that this is no leftover. Files are reached through it, since
    /// whoever owns the folder above could put something else at the path.
    pub folder: File,
    /// Of the folders that it serves.
    pub heritage: Heritage,
    pub must_flush: bool,
}

impl Room {
    pub fn make(parent: &Path, heritage: Heritage) -> Result<Self> {
        for folder in parent.ancestors().chain([Path::new(SCRATCH_FOLDER)]) {
            remove_leftovers(folder);
        }
        // A folder may be read-only, and the file meant for something that is mounted in it.
        let is_writable = nix::unistd::access(parent, nix::unistd::AccessFlags::W_OK).is_ok();
        let parent = if is_writable { parent } else { Path::new(SCRATCH_FOLDER) };
        let failed = || format!("could not write in {}", parent.display());
        for _ in 0..10 {
            let path = parent.join(format!("{PREFIX}{:016x}", fastrand::u64(..)));
            DirBuilder::new().mode(0o700).create(&path).with_context(failed)?;
            // Until it is locked, another run may take it for a leftover.
            if let Some(folder) = claim(&path).filter(|_| path.exists()) {
                return Ok(Self { path, folder, heritage, must_flush: false });
            }
            let _ = fs::remove_dir(&path);
        }
        bail!(failed())
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.path);
    }
}

/// Opens and locks a folder that no one is using, and that no other user has made.
fn claim(path: &Path) -> Option<File> {
    let flags = libc::O_DIRECTORY | libc::O_NOFOLLOW;
    let folder = File::options().read(true).custom_flags(flags).open(path).ok()?;
    // A network file system may have no locks on folders, and may give them an owner of its own.
    match folder.try_lock() {
        Err(fs::TryLockError::WouldBlock) => None,
        _ => (folder.metadata().ok()?.uid() == owner_of_new_files(&folder)?).then_some(folder),
    }
}

fn owner_of_new_files(folder: &File) -> Option<u32> {
    let own = nix::unistd::geteuid().as_raw();
    if folder.metadata().ok()?.uid() == own {
        return Some(own);
    }
    let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
    let probe = File::from(openat(folder, "owner", flags, Mode::empty()).ok()?);
    let _ = nix::unistd::unlinkat(folder, "owner", nix::unistd::UnlinkatFlags::NoRemoveDir);
    Some(probe.metadata().ok()?.uid())
}

/// Removes what runs that were killed have left in a folder.
fn remove_leftovers(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
            && let Some(_lock) = claim(&entry.path())
        {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}
