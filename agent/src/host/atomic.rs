//! Replaces a file in one step: it is whole, owned and protected before it has a name.

use std::ffi::OsString;
use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Seek, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::libc;
use nix::sys::stat::futimens;
use nix::sys::time::TimeSpec;
use sha2::{Digest, Sha256};

use super::label;

const ACL: &str = "system.posix_acl_access";

/// Writes a file of our own, durably, creating its folder if need be.
pub fn write(path: &Path, bytes: &[u8], mode: u32) -> Result<()> {
    let attempt = || -> io::Result<()> {
        fs::create_dir_all(folder_of(path))?;
        let mut draft = Draft::beside(path)?;
        draft.file.write_all(bytes)?;
        draft.set_access(None, None, mode)?;
        draft.file.sync_data()?;
        draft.publish()?;
        File::open(folder_of(path))?.sync_all()
    };
    attempt().with_context(|| format!("could not write {}", path.display()))
}

/// A file that was written before its turn must not look older than those before it, as to `make`.
fn touch(file: &File) {
    let _ = futimens(file, &TimeSpec::UTIME_NOW, &TimeSpec::UTIME_NOW);
}

/// The next version of a file. Only root can open it, and dropping it leaves nothing.
pub struct Draft {
    pub file: File,
    path: PathBuf,
    /// Set where the file system has no unnamed files.
    temporary: Option<PathBuf>,
}

impl Draft {
    pub fn beside(path: &Path) -> io::Result<Self> {
        if let Some(file) = unnamed_file(folder_of(path)) {
            return Ok(Self { file, path: path.to_owned(), temporary: None });
        }
        let temporary = temporary_name(path);
        let file = replacing(&temporary, |name| private().create_new(true).open(name))?;
        Ok(Self { file, path: path.to_owned(), temporary: Some(temporary) })
    }

    /// For an [`unnamed_file`] that is as if it had been made beside `path`, but earlier.
    pub fn of_unnamed(file: File, path: &Path) -> Self {
        touch(&file);
        Self { file, path: path.to_owned(), temporary: None }
    }

    /// Takes the content of an unnamed file: the file itself where that gives the same result.
    pub fn fill_from(&mut self, mut content: File) -> io::Result<()> {
        let (ours, theirs) = (self.file.metadata()?, content.metadata()?);
        let has_acl = |file: &File| attribute(file, ACL).is_some();
        // Copying a small file costs less than finding out whether the other can take its place.
        let adoptable = theirs.len() > 1 << 20
            && self.temporary.is_none()
            && !has_acl(&self.file)
            && !has_acl(&content);
        let probe = temporary_name(&self.path);
        if adoptable && ours.dev() == theirs.dev() {
            // A new file inherits its group and label from the folder that it is made in.
            fchown(&content, None, Some(ours.gid()))?;
            if let Some(label) = attribute(&self.file, label::ATTRIBUTE) {
                let _ = xattr::FileExt::set_xattr(&content, label::ATTRIBUTE, &label);
            }
            if replacing(&probe, |name| give_name(&content, name)).is_ok() {
                touch(&content);
                (self.file, self.temporary) = (content, Some(probe));
                return Ok(());
            }
        }
        content.rewind()?;
        io::copy(&mut content, &mut self.file).map(drop)
    }

    /// The owner comes first, since changing it clears the setuid and setgid bits.
    pub fn set_access(&self, uid: Option<u32>, gid: Option<u32>, mode: u32) -> io::Result<()> {
        if uid.is_some() || gid.is_some() {
            fchown(&self.file, uid, gid)?;
        }
        self.file.set_permissions(Permissions::from_mode(mode))
    }

    /// Gives it its [`temporary_name`], for another program to look at, until the result is dropped.
    pub fn show(mut self) -> io::Result<Self> {
        label::give_to_file(&self.file, &self.path);
        let temporary = temporary_name(&self.path);
        if self.temporary.is_none() {
            replacing(&temporary, |name| give_name(&self.file, name))?;
            self.temporary = Some(temporary.clone());
        }
        // Linux runs no file that is open for writing.
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
        self.file = OpenOptions::new().read(true).custom_flags(flags).open(temporary)?;
        Ok(self)
    }

    pub fn publish(mut self) -> io::Result<()> {
        label::give_to_file(&self.file, &self.path);
        let temporary = match &self.temporary {
            Some(temporary) => temporary.clone(),
            None => {
                match give_name(&self.file, &self.path) {
                    Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                    result => return result,
                }
                let temporary = temporary_name(&self.path);
                replacing(&temporary, |name| give_name(&self.file, name))?;
                self.temporary.insert(temporary).clone()
            }
        };
        match fs::rename(temporary, &self.path) {
            Ok(()) => self.temporary = None,
            Err(error) if error.kind() == ErrorKind::ResourceBusy => self.overwrite_mount()?,
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// A path that is a bind mount, as `/etc/hosts` is in a container, cannot be renamed over.
    fn overwrite_mount(&mut self) -> io::Result<()> {
        let wanted = self.file.metadata()?;
        let mut target = OpenOptions::new().write(true).open(&self.path)?;
        if attribute(&self.file, ACL).is_none() {
            remove_acl(&target)?;
        }
        fchown(&target, Some(wanted.uid()), Some(wanted.gid()))?;
        target.set_permissions(Permissions::from_mode(wanted.mode() & 0o777))?;
        self.file.rewind()?;
        let length = io::copy(&mut self.file, &mut target)?;
        target.set_len(length)?;
        target.set_permissions(wanted.permissions())?;
        target.sync_data()
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if let Some(temporary) = &self.temporary {
            let _ = fs::remove_file(temporary);
        }
    }
}

/// A file that only root can open, and that can be given a name later. `None` where there are no such files.
pub fn unnamed_file(folder: &Path) -> Option<File> {
    private().custom_flags(libc::O_TMPFILE).open(folder).ok().filter(|_| can_name_open_files())
}

fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true).mode(0o600);
    options
}

/// Puts at `path`, in one step, the link or other entry that `make` creates under a temporary name.
pub fn replace_with(path: &Path, make: impl FnMut(&Path) -> io::Result<()>) -> io::Result<()> {
    let temporary = temporary_name(path);
    let result = replacing(&temporary, make).and_then(|()| fs::rename(&temporary, path));
    // Renaming one name of a file over another of the same file succeeds and leaves both.
    let _ = fs::remove_file(&temporary);
    result
}

/// Gives `file` the ACL of the one at `old`, or none if that has none. Set the mode afterwards.
///
/// The group bits of a file with an ACL are the most that any entry allows. Without the ACL they
/// would all go to the file's group.
pub fn copy_acl(old: &Path, file: &File) -> io::Result<()> {
    match xattr::get_deref(old, ACL) {
        Ok(Some(acl)) => xattr::FileExt::set_xattr(file, ACL, &acl),
        // The folder may have handed one down.
        _ => remove_acl(file),
    }
}

/// Set the mode afterwards, as for [`copy_acl`].
pub fn remove_acl(file: &File) -> io::Result<()> {
    attribute(file, ACL).map_or(Ok(()), |_| xattr::FileExt::remove_xattr(file, ACL))
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The same for each attempt at one path, so that the next one removes what a killed one left.
/// It is hidden and has no extension, so that no pattern such as `*.conf` matches it.
pub fn temporary_name(path: &Path) -> PathBuf {
    let name = Sha256::digest(path.file_name().unwrap_or_default().as_encoded_bytes());
    let mut temporary = OsString::from(".cfn-");
    temporary.push(crate::spec::json::hex(&name[..8]));
    folder_of(path).join(temporary)
}

fn replacing<T>(name: &Path, mut create: impl FnMut(&Path) -> io::Result<T>) -> io::Result<T> {
    match create(name) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            fs::remove_file(name).and_then(|()| create(name))
        }
        result => result,
    }
}

fn can_name_open_files() -> bool {
    static HAS_PROC: std::sync::LazyLock<bool> =
        std::sync::LazyLock::new(|| Path::new("/proc/self/fd").is_dir());
    *HAS_PROC
}

fn give_name(file: &File, name: &Path) -> io::Result<()> {
    // This is quicker, but older kernels allow it only to root.
    match nix::unistd::linkat(file, "", AT_FDCWD, name, AtFlags::AT_EMPTY_PATH) {
        Err(nix::errno::Errno::ENOENT | nix::errno::Errno::EPERM) => {}
        linked => return Ok(linked?),
    }
    let source = format!("/proc/self/fd/{}", file.as_raw_fd());
    Ok(nix::unistd::linkat(AT_FDCWD, source.as_str(), AT_FDCWD, name, AtFlags::AT_SYMLINK_FOLLOW)?)
}

fn attribute(file: &File, name: &str) -> Option<Vec<u8>> {
    xattr::FileExt::get_xattr(file, name).ok().flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(folder: &Path) -> Vec<OsString> {
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name()).collect()
    }

    #[test]
    fn an_abandoned_draft_leaves_the_old_file_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a");
        write(&path, b"old", 0o640).unwrap();
        Draft::beside(&path).unwrap().file.write_all(b"new").unwrap();
        assert_eq!(
            (fs::read(&path).unwrap(), names(folder.path())),
            (b"old".to_vec(), vec!["a".into()])
        );
    }

    #[test]
    fn what_a_killed_attempt_left_is_removed() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a");
        fs::write(&path, "old").unwrap();
        fs::write(temporary_name(&path), "half").unwrap();
        write(&path, b"new", 0o600).unwrap();
        assert_eq!(
            (fs::read(&path).unwrap(), names(folder.path())),
            (b"new".to_vec(), vec!["a".into()])
        );
    }
}
