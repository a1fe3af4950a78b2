//! Makes what was written survive a power loss.

use std::collections::BTreeSet;
use std::fs::{self, File};

/// Flushes the local disks, any of which a command may have written to. Unlike `sync`, it does not
/// wait for network file systems, whose server may be gone.
pub fn local_disks() {
    let Ok(mounts) = fs::read("/proc/self/mounts") else { return nix::unistd::sync() };
    let mounts = String::from_utf8_lossy(&mounts);
    let mut seen = BTreeSet::new();
    for line in mounts.lines() {
        let [source, point, kind, options, ..] = line.split(' ').collect::<Vec<_>>()[..] else {
            continue;
        };
        let is_local = point == "/" || source.starts_with("/dev/") || kind == "zfs";
        if is_local && options.starts_with("rw") && seen.insert(source) {
            let _ = File::open(point.replace("\\040", " ")).map(nix::unistd::syncfs);
        }
    }
}
