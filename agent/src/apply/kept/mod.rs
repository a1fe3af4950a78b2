//! Keeps what an update is about to replace, so that it can be put back.
//!
//! A folder holds the old files under numbers, and a list that says what was at each path. A line
//! of the list is on the disk before its path is touched, and the first line for a path counts.

mod copy;
mod put_back;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::fs::{self, DirBuilder, File, Metadata};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Component, Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::host::{atomic, path_text, paths};
use crate::spec::json;

const LIST: &str = "list.jsonl";
/// A second name costs no room, but shares what a command writes into the file. So small ones are copied.
const LARGEST_COPIED: u64 = 1 << 20;

/// What a step may do to a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stake {
    /// Make or replace it.
    Entry,
    /// The same, for a file that may hold secrets. It is kept beside itself, so that no copy of those is made.
    SecretFile,
    /// Change only its owner and mode.
    Rights,
    /// Write to it, as a setting of the kernel.
    Setting,
}

pub struct Kept {
    folder: PathBuf,
    list: Mutex<List>,
}

struct List {
    file: File,
    lines: Vec<Line>,
    /// Each with whether only its rights are kept.
    known: HashSet<(PathBuf, bool)>,
}

#[derive(Serialize, Deserialize)]
struct Line {
    /// It leads through no link.
    path: String,
    was: Was,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Was {
    Absent,
    /// Its content is kept under the number of its line, from 0.
    File(Status),
    Folder(Status),
    Link(String, Status),
    Rights(Status),
    Setting(String),
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Status {
    inode: u64,
    size: u64,
    modified: (i64, i64),
    uid: u32,
    gid: u32,
    mode: u32,
}

/// The folder for the update with this number.
pub fn folder_of(update: u64) -> PathBuf {
    Path::new(paths::KEPT_FOLDER).join(update.to_string())
}

pub fn exists(folder: &Path) -> bool {
    folder.join(LIST).exists()
}

/// Removes what is kept for every update but the one given.
pub fn discard_all_but(update: Option<u64>) {
    let folders = fs::read_dir(paths::KEPT_FOLDER).into_iter().flatten().flatten();
    for folder in
        folders.map(|it| it.path()).filter(|it| Some(it) != update.map(folder_of).as_ref())
    {
        if let Err(error) = discard(&folder) {
            log::warn!("could not remove {}: {error}", folder.display());
        }
    }
}

fn discard(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        if let Ok(beside) = fs::read_link(entry?.path()) {
            let _ = fs::remove_file(beside);
        }
    }
    fs::remove_dir_all(folder)
}

impl Kept {
    /// `is_begun` says that the update has written something, so that a new list would be a false one.
    pub fn open(folder: &Path, is_begun: bool) -> Result<Self> {
        let path = folder.join(LIST);
        ensure!(
            !is_begun || exists(folder),
            "what the update has replaced is no longer in {}",
            folder.display()
        );
        let list =
            List::open(&path).with_context(|| format!("could not open {}", path.display()))?;
        Ok(Self { folder: folder.to_owned(), list: Mutex::new(list) })
    }

    /// Returns once all of them are on the disk. They share one flush.
    pub fn keep(&self, stakes: impl IntoIterator<Item = (impl AsRef<Path>, Stake)>) -> Result<()> {
        let list = &mut *self.list.lock().unwrap_or_else(PoisonError::into_inner);
        let first_new = list.lines.len();
        let kept = self.add_all(list, stakes).and_then(|()| {
            list.write_from(first_new, &self.folder).context("could not keep the old files")
        });
        if kept.is_err() {
            for line in list.lines.split_off(first_new) {
                list.known.remove(&line.key());
            }
        }
        kept
    }

    fn add_all(
        &self,
        list: &mut List,
        stakes: impl IntoIterator<Item = (impl AsRef<Path>, Stake)>,
    ) -> Result<()> {
        for (path, stake) in stakes {
            let path = path.as_ref();
            self.add(list, path, stake)
                .with_context(|| format!("could not keep {} for a rollback", path.display()))?;
        }
        Ok(())
    }

    fn add(&self, list: &mut List, path: &Path, stake: Stake) -> io::Result<()> {
        let path = without_links_above(path)?;
        if list.known.contains(&(path.clone(), stake == Stake::Rights)) {
            return Ok(());
        }
        let was = match status_of(&path)? {
            _ if stake == Stake::Setting => fs::read_to_string(&path).ok().map(Was::Setting),
            None => {
                // The step makes the folders above it too.
                if let Some(above) = path.parent().filter(|it| it.symlink_metadata().is_err()) {
                    self.add(list, above, Stake::Entry)?;
                }
                Some(Was::Absent)
            }
            Some(found) if stake == Stake::Rights => Some(Was::Rights(Status::of(&found))),
            Some(found) if found.is_dir() => Some(Was::Folder(Status::of(&found))),
            Some(found) if found.is_symlink() => {
                Some(Was::Link(path_text::encode(&fs::read_link(&path)?), Status::of(&found)))
            }
            Some(found) if found.is_file() => {
                self.keep_content(&path, &found, stake, list.lines.len())?;
                Some(Was::File(Status::of(&found)))
            }
            // A pipe or a device has no content.
            Some(_) => None,
        };
        if let Some(was) = was {
            list.push(Line { path: path_text::encode(&path), was });
        }
        Ok(())
    }

    fn keep_content(
        &self,
        path: &Path,
        found: &Metadata,
        stake: Stake,
        number: usize,
    ) -> io::Result<()> {
        let name = self.folder.join(number.to_string());
        // An attempt that was killed may have left it.
        let _ = fs::remove_file(&name);
        if stake == Stake::SecretFile {
            let digest = json::digest(&[name.to_string_lossy(), path.to_string_lossy()][..].into());
            let beside = atomic::folder_of(path).join(format!(".cfn-kept-{}", &digest[..16]));
            // First, so that `discard` finds it whatever happens.
            symlink(&beside, &name)?;
            if atomic::replace_with(&beside, |new| fs::hard_link(path, new)).is_ok() {
                return File::open(atomic::folder_of(path))?.sync_all();
            }
            fs::remove_file(&name)?;
        } else if found.len() > LARGEST_COPIED && fs::hard_link(path, &name).is_ok() {
            return Ok(());
        }
        copy::whole(path, &mut File::create_new(name)?)
    }
}

impl List {
    fn open(path: &Path) -> Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(atomic::folder_of(path))?;
        let mut file = File::options().read(true).append(true).create(true).open(path)?;
        let mut text = Vec::new();
        file.read_to_end(&mut text)?;
        let mut list = Self { file, lines: Vec::new(), known: HashSet::new() };
        let mut whole = 0;
        // A crash may tear the last lines, whose paths have not been touched yet.
        for bytes in text.split_inclusive(|byte| *byte == b'\n').filter(|it| it.ends_with(b"\n")) {
            let Ok(line) = serde_json::from_slice(bytes) else { break };
            list.push(line);
            whole += bytes.len() as u64;
        }
        list.file.set_len(whole)?;
        Ok(list)
    }

    fn push(&mut self, line: Line) {
        self.known.insert(line.key());
        self.lines.push(line);
    }

    fn write_from(&mut self, first: usize, folder: &Path) -> Result<()> {
        let mut text = Vec::new();
        for line in &self.lines[first..] {
            serde_json::to_writer(&mut text, line)?;
            text.push(b'\n');
        }
        if text.is_empty() {
            return Ok(());
        }
        // No line may name a copy that a power loss has emptied.
        nix::unistd::syncfs(File::open(folder)?)?;
        let length = self.file.metadata()?.len();
        let written = self.file.write_all(&text).and_then(|()| self.file.sync_data());
        Ok(written.inspect_err(|_| drop(self.file.set_len(length)))?)
    }
}

impl Line {
    fn key(&self) -> (PathBuf, bool) {
        (path_text::decode(&self.path), matches!(self.was, Was::Rights(_)))
    }
}

impl Status {
    fn of(found: &Metadata) -> Self {
        Self {
            inode: found.ino(),
            size: found.len(),
            modified: (found.mtime(), found.mtime_nsec()),
            uid: found.uid(),
            gid: found.gid(),
            mode: found.mode() & 0o7777,
        }
    }
}

fn status_of(path: &Path) -> io::Result<Option<Metadata>> {
    match fs::symlink_metadata(path) {
        Ok(found) => Ok(Some(found)),
        Err(error) => match error.kind() {
            // The name of a backup may be too long where that of its file is not.
            ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::InvalidFilename => Ok(None),
            _ => Err(error),
        },
    }
}

/// Where an entry really is, or would be. A link such as `current` may lead elsewhere by the time of a rollback.
fn without_links_above(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    let Some((above, name)) = path.parent().zip(path.components().next_back()) else {
        return Ok(path);
    };
    let mut real = above.canonicalize().or_else(|_| {
        // It is missing, and may lead through a link further up, or back out with `..`.
        let planned = without_links_above(above)?;
        io::Result::Ok(planned.canonicalize().unwrap_or(planned))
    })?;
    match name {
        Component::ParentDir => drop(real.pop()),
        name => real.push(name),
    }
    Ok(real)
}
