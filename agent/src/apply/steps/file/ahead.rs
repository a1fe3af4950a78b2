//! Writes the content of a config's new files before their turn, so that many share one flush.
//!
//! The content waits in files that have no name. Each step still decides for itself what to do, and
//! takes such a file only in place of one that it would have written and flushed.

use std::collections::HashMap;
use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::statvfs::statvfs;

use super::body::Body;
use super::setting;
use crate::host::atomic::{self, Draft};
use crate::host::flush;
use crate::host::heritage::Heritage;
use crate::spec::config::File;
use crate::spec::plan::{Action, Step};

/// Each keeps a file open.
const MOST_HELD: u64 = 512;
/// They may take one in so many of the process's descriptors.
const DESCRIPTORS_EACH: u64 = 4;
/// Flushing a whole file system also waits for all that other programs have written to it.
const FEWEST_FLUSHED_TOGETHER: usize = 8;
/// On a fuller disk, files that wait could take the room that a step before them needs for a while.
const LEAST_FREE: u64 = 64 << 20;

#[derive(Default)]
pub struct WrittenAhead<'a> {
    /// The pending entries of `files`, with `None` after those of each config.
    entries: Vec<Option<&'a File>>,
    /// By the entry's address, since two configs may name one path.
    positions: HashMap<usize, usize>,
    /// By position. `None` for an entry that is left to its step.
    held: Mutex<HashMap<usize, Option<Flushed>>>,
}

/// An entry's content on the disk, in a file without a name.
pub struct Flushed {
    file: fs::File,
    made_in: Heritage,
}

fn address(file: &File) -> usize {
    std::ptr::from_ref(file).addr()
}

impl<'a> WrittenAhead<'a> {
    pub fn new(pending: &[&'a Step]) -> Self {
        let mut ahead = Self::default();
        for steps in pending.chunk_by(|one, next| one.id.config == next.id.config) {
            for step in steps {
                let Action::File(file) = step.action else {
                    ahead.entries.push(None);
                    continue;
                };
                ahead.positions.insert(address(file), ahead.entries.len());
                ahead.entries.push(Some(file));
            }
            ahead.entries.push(None);
        }
        ahead
    }

    /// For the step of this entry. The first call of several also writes for those that follow.
    pub fn take(&self, file: &File) -> Result<Option<Flushed>> {
        let Some(&position) = self.positions.get(&address(file)) else { return Ok(None) };
        let mut held = self.held.lock().unwrap_or_else(PoisonError::into_inner);
        if !held.contains_key(&position) {
            let descriptors = getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(soft, _)| soft);
            let most = MOST_HELD.min(descriptors / DESCRIPTORS_EACH) as usize;
            let following = self.entries[position..].iter().map_while(|entry| *entry);
            let batch = Vec::from_iter(following.take(most.saturating_sub(held.len())));
            held.extend((position..).zip(write_all(&batch)?));
        }
        Ok(held.remove(&position).flatten())
    }
}

fn write_all(batch: &[&File]) -> Result<Vec<Option<Flushed>>> {
    let is_new = Vec::from_iter(batch.iter().map(|file| is_new(file)));
    let is_worth_it = is_new.iter().filter(|it| **it).count() >= FEWEST_FLUSHED_TOGETHER;
    let (mut written, mut last_folder) = (Vec::new(), None);
    for (file, is_new) in batch.iter().zip(is_new) {
        written.push(if is_new && is_worth_it { write(file, &mut last_folder) } else { None });
    }
    let mut flushed = Vec::new();
    for Flushed { file, made_in } in written.iter().flatten() {
        if !flushed.contains(&made_in) {
            // Linux reports a lost write only once, so this error must not be passed over.
            flush::file_system_of(file).context("could not flush the disk, so data may be lost")?;
            flushed.push(made_in);
        }
    }
    Ok(written)
}

/// Whether it is a file that is not there yet, and that the config alone gives the content of.
fn is_new(file: &File) -> bool {
    let path = Path::new(&file.path);
    file.secrets.is_empty()
        && Body::is_inline(&file.content)
        && !setting::is_setting(path)
        && path.symlink_metadata().is_err()
}

/// Whatever goes wrong here, the step will meet it too, and report it.
fn write<'a>(file: &'a File, last_folder: &mut Option<(&'a Path, Heritage)>) -> Option<Flushed> {
    let body = Body::inline(&file.content, &[]).ok()?;
    let folder = Path::new(&file.path).ancestors().skip(1).find(|above| above.is_dir())?;
    if last_folder.as_ref().is_none_or(|(last, _)| *last != folder) {
        let disk = statvfs(folder).ok()?;
        if disk.blocks_available() * disk.fragment_size() < LEAST_FREE {
            return None;
        }
        *last_folder = Some((folder, Heritage::of(folder).ok()?));
    }
    let mut content = atomic::unnamed_file(folder)?;
    content.write_all(&body.bytes().ok()?).ok()?;
    Some(Flushed { file: content, made_in: last_folder.as_ref()?.1.clone() })
}

impl Flushed {
    /// Whether it is as if it had been made beside `path` just now. An earlier step may have put
    /// a link on the way there.
    pub(super) fn suits(&self, path: &Path) -> io::Result<bool> {
        Ok(Heritage::of(atomic::folder_of(path))? == self.made_in)
    }

    pub(super) fn into_draft(self, path: &Path) -> Draft {
        Draft::of_unnamed(self.file, path)
    }
}
