//! A member's mode, owner and time, and how they are given to what is on the disk.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, fchown, lchown};
use std::path::Path;
use std::time::SystemTime;

use nix::fcntl::AT_FDCWD;
use nix::sys::stat::{UtimensatFlags, utimensat};
use nix::sys::time::TimeSpec;

const SETUID_AND_SETGID: u32 = 0o6000;

#[derive(Debug, Clone, Copy)]
pub(super) struct Attributes {
    pub mode: u32,
    /// Without one, a file that is replaced keeps its own.
    pub owner: Option<(u32, u32)>,
    pub modified: Option<SystemTime>,
}

impl Attributes {
    /// Some file systems and containers refuse other owners. The file then stays ours, and so it must
    /// not run with its owner's rights.
    pub fn set(self, file: &File) -> io::Result<()> {
        let has_owner =
            self.owner.is_none_or(|(uid, gid)| fchown(file, Some(uid), Some(gid)).is_ok());
        let mode = if has_owner { self.mode } else { self.mode & !SETUID_AND_SETGID };
        file.set_permissions(Permissions::from_mode(mode))?;
        if let Some(modified) = self.modified {
            let _ = file.set_modified(modified);
        }
        Ok(())
    }

    /// All but the mode.
    pub fn set_without_following(self, path: &Path) {
        if let Some((uid, gid)) = self.owner {
            let _ = lchown(path, Some(uid), Some(gid));
        }
        let since_1970 = |time: SystemTime| time.duration_since(SystemTime::UNIX_EPOCH).ok();
        if let Some(time) = self.modified.and_then(since_1970).map(TimeSpec::from_duration) {
            let _ = utimensat(AT_FDCWD, path, &time, &time, UtimensatFlags::NoFollowSymlink);
        }
    }
}
