//! What an archive has put in place, to compare the disk with.

use std::collections::HashMap;
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};
use nix::sys::stat::SFlag;

use super::layout::{Layout, Placement};
use super::member::Kind;
use super::path_tree::PathId;
use crate::host::cores;

pub struct Placed {
    layout: Layout,
    /// What each hard link's original was when the link was made.
    hard_links: HashMap<PathId, Shape>,
}

/// What a look at all the paths has shown.
pub struct Survey {
    /// One is enough to tell, and there may be very many.
    pub first_difference: Result<Option<String>>,
    /// The latest time of any file, in seconds and nanoseconds.
    pub last_modified: Option<(i64, i64)>,
}

/// What one look at a path shows. Modes and owners are left out, as some file systems have none.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Shape {
    Folder,
    /// With its size.
    File(u64),
    Link(Box<Path>),
    /// A pipe or a device.
    Node(SFlag),
}

impl Placed {
    pub(super) fn new(layout: Layout, hard_links: HashMap<PathId, Shape>) -> Self {
        Self { layout, hard_links }
    }

    pub fn paths(&self) -> impl Iterator<Item = PathBuf> {
        self.layout.final_paths()
    }

    pub fn survey(&self) -> Survey {
        let last_modified = Mutex::new(None);
        let first = cores::find_map(self.layout.portions(), |portion| {
            let mut latest = None;
            let first = portion.iter().find_map(|it| self.difference(it, &mut latest).transpose());
            let mut of_all = last_modified.lock().unwrap_or_else(PoisonError::into_inner);
            *of_all = latest.max(*of_all);
            first
        });
        let last_modified = last_modified.into_inner().unwrap_or_else(PoisonError::into_inner);
        Survey { first_difference: first.transpose(), last_modified }
    }

    /// Says in what the path is not as the archive has it.
    fn difference(
        &self,
        placement: &Placement,
        last_modified: &mut Option<(i64, i64)>,
    ) -> Result<Option<String>> {
        let Some(wanted) = self.shape_of(placement) else { return Ok(None) };
        let path = &self.layout.paths.path(placement.path);
        let failed = || format!("could not look at {}", path.display());
        let status = match fs::symlink_metadata(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Ok(Some(format!("{} is missing", path.display())));
            }
            status => status.with_context(failed)?,
        };
        if status.is_file() {
            *last_modified = Some((status.mtime(), status.mtime_nsec())).max(*last_modified);
        }
        let found = Shape::of(path, &status).with_context(failed)?;
        Ok((found != wanted).then(|| {
            format!("{} is {}, not {}", path.display(), found.describe(), wanted.describe())
        }))
    }

    /// `None` unless it is to stay.
    fn shape_of(&self, placement: &Placement) -> Option<Shape> {
        Some(match &self.layout.member(placement).filter(|_| placement.is_final)?.kind {
            Kind::Folder => Shape::Folder,
            Kind::File(staged) => Shape::File(staged.map_or(0, |staged| staged.size)),
            Kind::Link(to) => Shape::Link(to.clone()),
            Kind::HardLink(_) => self.hard_links.get(&placement.path)?.clone(),
            Kind::Node { file_type, .. } => Shape::Node(*file_type),
        })
    }
}

impl Shape {
    pub fn at(path: &Path) -> io::Result<Self> {
        Self::of(path, &fs::symlink_metadata(path)?)
    }

    fn of(path: &Path, status: &Metadata) -> io::Result<Self> {
        Ok(match SFlag::from_bits_truncate(status.mode()) & SFlag::S_IFMT {
            SFlag::S_IFDIR => Self::Folder,
            SFlag::S_IFREG => Self::File(status.len()),
            SFlag::S_IFLNK => Self::Link(fs::read_link(path)?.into()),
            other => Self::Node(other),
        })
    }

    fn describe(&self) -> String {
        match self {
            Self::Folder => "a folder".into(),
            Self::File(size) => format!("a file of {size} bytes"),
            Self::Link(target) => format!("a link to {}", target.display()),
            Self::Node(SFlag::S_IFIFO) => "a pipe".into(),
            Self::Node(_) => "a special file".into(),
        }
    }
}
