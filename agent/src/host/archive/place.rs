//! Moves checked members to their places. Each file appears whole, with its owner and mode.

use std::collections::HashMap;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown, lchown, symlink};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use nix::fcntl::AT_FDCWD;
use nix::libc;
use nix::sys::stat::{Mode, UtimensatFlags, mknod, utimensat};
use nix::sys::time::TimeSpec;
use xattr::FileExt;

use super::layout::Placement;
use super::staging::{Staged, Staging};
use super::{Attributes, Kind};
use crate::host::atomic::{self, Draft, LABEL};

const SETUID_AND_SETGID: u32 = 0o6000;
const SETGID: u32 = 0o2000;

/// What a new file takes from the folder that it is made in, and would not get by being moved there.
#[derive(PartialEq, Eq)]
struct Heritage {
    group: Option<u32>,
    label: Option<Vec<u8>>,
    acl: Option<Vec<u8>>,
}

impl Heritage {
    fn of(folder: &File) -> io::Result<Self> {
        let found = folder.metadata()?;
        Ok(Self {
            group: (found.mode() & SETGID != 0).then_some(found.gid()),
            label: folder.get_xattr(LABEL).ok().flatten(),
            acl: folder.get_xattr("system.posix_acl_default").ok().flatten(),
        })
    }
}

struct Placer<'a> {
    staging: &'a Staging,
    heritage: Heritage,
    /// For each folder, whether a file made in the staging folder is as one made there.
    takes_staged: HashMap<PathBuf, bool>,
}

pub(super) fn all(placements: Vec<Placement>, staging: &Staging) -> Result<Vec<PathBuf>> {
    let mut placer =
        Placer { staging, heritage: Heritage::of(staging.folder())?, takes_staged: HashMap::new() };
    let failed = |path: &Path| format!("could not write {}", path.display());
    let mut folders = Vec::new();
    let mut paths = Vec::with_capacity(placements.len());
    for placement in placements {
        match placement {
            Placement::Parent(path) => make_folder(&path).with_context(|| failed(&path))?,
            Placement::Member { path, kind, attributes } => {
                placer.member(&path, &kind, attributes).with_context(|| failed(&path))?;
                if matches!(kind, Kind::Folder) {
                    folders.push((path.clone(), attributes));
                }
                paths.push(path);
            }
        }
    }
    // A folder's time changes with its content, and its mode may forbid writing.
    staging.remove();
    folders.sort_by_key(|(path, _)| std::cmp::Reverse(path.as_os_str().len()));
    for (path, attributes) in folders {
        set_on_folder(&path, attributes).with_context(|| failed(&path))?;
    }
    paths.sort_unstable_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
    paths.dedup();
    Ok(paths)
}

impl Placer<'_> {
    fn member(&mut self, path: &Path, kind: &Kind, attributes: Attributes) -> io::Result<()> {
        match kind {
            Kind::Folder => {
                self.takes_staged.remove(path);
                set_on_folder(path, Attributes { mode: attributes.mode | 0o700, ..attributes })
            }
            Kind::File(staged) => self.file(*staged, path, attributes),
            Kind::HardLink(original) => {
                atomic::replace_with(path, |new| fs::hard_link(original, new))
            }
            Kind::Link(to) => atomic::replace_with(path, |new| {
                symlink(to, new)?;
                set_without_following(new, attributes);
                Ok(())
            }),
            Kind::Node { file_type, device } => atomic::replace_with(path, |new| {
                mknod(new, *file_type, Mode::empty(), *device)?;
                set_without_following(new, attributes);
                let (mode, flags) = (
                    Mode::from_bits_truncate(attributes.mode),
                    nix::sys::stat::FchmodatFlags::NoFollowSymlink,
                );
                Ok(nix::sys::stat::fchmodat(AT_FDCWD, new, mode, flags)?)
            }),
        }
    }

    fn file(&mut self, staged: Staged, path: &Path, mut attributes: Attributes) -> io::Result<()> {
        let mut content = self.staging.open(staged)?;
        let replaced = || fs::symlink_metadata(path).ok().filter(fs::Metadata::is_file);
        attributes.owner =
            attributes.owner.or_else(|| replaced().map(|old| (old.uid(), old.gid())));
        if self.takes_staged(atomic::folder_of(path))? {
            set(&content, attributes)?;
            if self.heritage.label.is_some()
                && replaced().is_some()
                && let Ok(Some(label)) = xattr::get(path, LABEL)
            {
                let _ = content.set_xattr(LABEL, &label);
            }
            match self.staging.move_out(staged, path) {
                Err(error)
                    if matches!(
                        error.kind(),
                        ErrorKind::CrossesDevices | ErrorKind::ResourceBusy
                    ) => {}
                result => return result,
            }
        }
        let mut draft = Draft::beside(path)?;
        io::copy(&mut content, &mut draft.file)?;
        self.staging.discard(staged);
        set(&draft.file, attributes)?;
        if replaced().is_some() {
            draft.keep_label();
        }
        draft.publish()
    }

    fn takes_staged(&mut self, folder: &Path) -> io::Result<bool> {
        if let Some(known) = self.takes_staged.get(folder) {
            return Ok(*known);
        }
        let same = Heritage::of(&open_folder(folder)?)? == self.heritage;
        self.takes_staged.insert(folder.into(), same);
        Ok(same)
    }
}

/// Another step may be making it too.
fn make_folder(path: &Path) -> io::Result<()> {
    fs::create_dir(path).or_else(|error| open_folder(path).map(drop).map_err(|_| error))
}

fn open_folder(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_DIRECTORY | libc::O_NOFOLLOW).open(path)
}

fn set_on_folder(path: &Path, attributes: Attributes) -> io::Result<()> {
    match set(&open_folder(path)?, attributes) {
        // The top of a network share is often not ours to change, and its content still is.
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(()),
        result => result,
    }
}

/// Some file systems and containers refuse other owners. The file then stays ours, and so it must
/// not run with its owner's rights.
fn set(file: &File, Attributes { mode, owner, modified }: Attributes) -> io::Result<()> {
    let has_owner = owner.is_none_or(|(uid, gid)| fchown(file, Some(uid), Some(gid)).is_ok());
    file.set_permissions(Permissions::from_mode(if has_owner {
        mode
    } else {
        mode & !SETUID_AND_SETGID
    }))?;
    if let Some(modified) = modified {
        let _ = file.set_modified(modified);
    }
    Ok(())
}

fn set_without_following(path: &Path, Attributes { owner, modified, .. }: Attributes) {
    if let Some((uid, gid)) = owner {
        let _ = lchown(path, Some(uid), Some(gid));
    }
    if let Some(time) = modified.and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok()) {
        let time = TimeSpec::from_duration(time);
        let _ = utimensat(AT_FDCWD, path, &time, &time, UtimensatFlags::NoFollowSymlink);
    }
}
