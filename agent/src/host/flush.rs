//! Makes what was written survive a power loss.

use std::collections::BTreeSet;
use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::libc::{EIO, O_NONBLOCK};

/// Flushes the local disks, any of which a command may have written to. Unlike `sync`, it does not
/// wait for network file systems, whose server may be gone.
///
/// Linux reports a lost write only once, so a later success does not make up for an error.
pub fn local_disks() -> Result<()> {
    let Ok(mounts) = fs::read("/proc/self/mounts") else {
        nix::unistd::sync();
        return Ok(());
    };
    let mounts = String::from_utf8_lossy(&mounts);
    let mut flushed = BTreeSet::new();
    let mut outcome = Ok(());
    for line in mounts.lines() {
        let [source, point, kind, options, ..] = line.split(' ').collect::<Vec<_>>()[..] else {
            continue;
        };
        let is_local = point == "/" || source.starts_with("/dev/") || kind == "zfs";
        if !is_local || !may_have_been_written(options) || flushed.contains(source) {
            continue;
        }
        let point = point.replace("\\040", " ");
        let result = match OpenOptions::new().read(true).custom_flags(O_NONBLOCK).open(&point) {
            Ok(folder) => file_system_of(&folder),
            // XFS answers so once it has shut itself down.
            Err(error) if error.raw_os_error() == Some(EIO) => Err(error),
            // Another mount of the same disk may yet open.
            Err(_) => continue,
        };
        flushed.insert(source);
        let failed = || format!("could not flush the disk at {point}, so data may be lost");
        outcome = outcome.and(result.with_context(failed));
    }
    outcome
}

/// ext4 can turn read-only because a write was lost, and then still has that to report.
fn may_have_been_written(options: &str) -> bool {
    options.split(',').any(|option| matches!(option, "rw" | "errors=remount-ro"))
}

pub fn file_system_of(file: &File) -> io::Result<()> {
    match nix::unistd::syncfs(file) {
        // A sandbox may lack or forbid the call, which says nothing of the disk.
        Err(Errno::ENOSYS | Errno::EPERM) => nix::unistd::sync(),
        result => result?,
    }
    Ok(())
}

/// For the classic tools, which must not fail where the originals pass.
pub fn local_disks_or_warn() {
    if let Err(error) = local_disks() {
        log::warn!("{error:#}");
    }
}

/// As [`local_disks_or_warn`], for a caller that has to go on even if a disk is stuck.
pub fn local_disks_within(limit: Duration) {
    let (sender, done) = mpsc::channel();
    let flusher = thread::Builder::new().spawn(move || {
        local_disks_or_warn();
        let _ = sender.send(());
    });
    if flusher.is_err() {
        local_disks_or_warn();
    } else if done.recv_timeout(limit).is_err() {
        log::warn!("the disks are still not flushed after {} s; going on", limit.as_secs());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_only_disk_is_flushed_only_if_an_error_may_have_made_it_so() {
        assert!(may_have_been_written("rw,relatime"));
        assert!(may_have_been_written("ro,relatime,errors=remount-ro"));
        assert!(!may_have_been_written("ro,relatime,errors=continue"));
    }
}
