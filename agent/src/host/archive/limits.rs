//! What an archive may hold. Its list of members stays in memory, and a small download can hold a huge one.

use std::path::Path;

use anyhow::{Result, ensure};

pub(super) const LONGEST_PATH: usize = 4000;
const LONGEST_NAME: usize = 255;
const MOST_MEMBERS: usize = 500_000;
const ALL_NAMES: usize = 64 << 20;
/// Of the folders that have to be made. One deep name can call for 2,000 of them.
const ALL_FOLDER_PATHS: usize = 32 << 20;

pub(super) fn check_count(members: usize) -> Result<()> {
    ensure!(members <= MOST_MEMBERS, "it is over the limit of {MOST_MEMBERS} members");
    Ok(())
}

pub(super) fn check_names(bytes: usize) -> Result<()> {
    ensure!(
        bytes <= ALL_NAMES,
        "the names of its members are over the limit of {} MiB in all",
        ALL_NAMES >> 20
    );
    Ok(())
}

pub(super) fn check_path(path: &Path) -> Result<()> {
    let bytes = path.as_os_str().as_encoded_bytes();
    ensure!(
        memchr::memchr(0, bytes).is_none(),
        "the name {:.200} has a zero byte in it",
        path.to_string_lossy().replace('\0', "\\0")
    );
    let has_short_parts = || path.iter().all(|part| part.len() <= LONGEST_NAME);
    ensure!(
        bytes.len() <= LONGEST_NAME || bytes.len() <= LONGEST_PATH && has_short_parts(),
        "the name {:.200} is too long: the limit is {LONGEST_PATH} bytes, and {LONGEST_NAME} for each part",
        path.to_string_lossy()
    );
    Ok(())
}

pub(super) fn check_folders(path_bytes: usize) -> Result<()> {
    ensure!(
        path_bytes <= ALL_FOLDER_PATHS,
        "the paths of its folders are over the limit of {} MiB in all",
        ALL_FOLDER_PATHS >> 20
    );
    Ok(())
}
