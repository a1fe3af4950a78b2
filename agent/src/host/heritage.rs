//! Where a folder is mounted, and what a file takes from it by being made there.
//!
//! A file can be made in one folder and get its name in another, if the two have the same heritage.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use nix::libc;
use rustix::fs::{AtFlags, IFlags, StatxFlags, ioctl_getflags, statx};
use xattr::FileExt;

use super::label;

/// Those of `chattr`'s flags that a folder passes on to a new file.
const INHERITED: IFlags = IFlags::COMPRESSED
    .union(IFlags::JOURNALING)
    .union(IFlags::NOATIME)
    .union(IFlags::NOCOW)
    .union(IFlags::NODUMP)
    .union(IFlags::PROJECT_INHERIT)
    .union(IFlags::SYNC);

#[derive(Clone, PartialEq, Eq)]
pub struct Heritage {
    device: u64,
    /// No rename or link can cross mounts, even of one device.
    mount: Option<u64>,
    group: Option<u32>,
    label: Option<Vec<u8>>,
    acl: Option<Vec<u8>>,
    flags: IFlags,
}

impl Heritage {
    pub fn of(folder: &Path) -> io::Result<Self> {
        let folder = File::options().read(true).custom_flags(libc::O_DIRECTORY).open(folder)?;
        let found = folder.metadata()?;
        Ok(Self {
            device: found.dev(),
            mount: mount_of(&folder),
            group: (found.mode() & libc::S_ISGID != 0).then_some(found.gid()),
            label: folder.get_xattr(label::ATTRIBUTE).ok().flatten(),
            acl: folder.get_xattr("system.posix_acl_default").ok().flatten(),
            flags: ioctl_getflags(&folder).map_or(IFlags::empty(), |flags| flags & INHERITED),
        })
    }

    /// Whether it hands nothing on. A folder that is made in such a one then has the same heritage.
    pub fn is_plain(&self) -> bool {
        self.group.is_none() && self.label.is_none() && self.acl.is_none() && self.flags.is_empty()
    }

    pub fn has_label(&self) -> bool {
        self.label.is_some()
    }
}

fn mount_of(folder: &File) -> Option<u64> {
    if let Ok(status) = statx(folder, "", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID)
        && status.stx_mask & StatxFlags::MNT_ID.bits() != 0
    {
        return Some(status.stx_mnt_id);
    }
    // Before Linux 5.8 there is only this slower way.
    let facts = fs::read_to_string(format!("/proc/self/fdinfo/{}", folder.as_raw_fd())).ok()?;
    facts.lines().find_map(|line| line.strip_prefix("mnt_id:")?.trim().parse().ok())
}
