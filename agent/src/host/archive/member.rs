//! What an archive lists. The list stays in memory, so it is kept small, and within the limits.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::attributes::Attributes;
use super::limits;
use super::staging::Staged;
use crate::host::packed_list::PackedList;
use crate::host::path_text;

#[derive(Debug)]
pub(super) struct Member {
    pub kind: Kind,
    pub attributes: Attributes,
}

#[derive(Debug)]
pub(super) enum Kind {
    Folder,
    /// An empty one is made only when its place is known.
    File(Option<Staged>),
    Link(Box<Path>),
    /// To an earlier member.
    HardLink(Box<Path>),
    /// A pipe or a device.
    Node {
        file_type: nix::sys::stat::SFlag,
        device: u64,
    },
}

#[derive(Default)]
pub(super) struct Members {
    pub list: Vec<Member>,
    /// As the archive has them.
    names: PackedList,
    name_bytes: usize,
}

impl Members {
    /// Returns its place in the list.
    pub fn add(&mut self, name: &Path, member: Member) -> Result<usize> {
        limits::check_count(self.list.len() + 1)?;
        limits::check_path(name)?;
        self.count_name(name)?;
        if let Kind::Link(to) | Kind::HardLink(to) = &member.kind {
            self.count_name(to)?;
        }
        self.names.push(&path_text::encode(name));
        self.list.push(member);
        Ok(self.list.len() - 1)
    }

    pub fn count_name(&mut self, name: &Path) -> Result<()> {
        self.name_bytes += name.as_os_str().len();
        limits::check_names(self.name_bytes)
    }

    pub fn with_names(&mut self) -> impl Iterator<Item = (PathBuf, &mut Member)> {
        self.names.iter().map(|name| path_text::decode(&name)).zip(&mut self.list)
    }

    /// If one folder holds everything, puts its content in its place.
    pub fn drop_top_folder(&mut self) {
        let top = |name: &Path| name.iter().find(|part| *part != ".").map(PathBuf::from);
        let Some(folder) = self.with_names().find_map(|(name, _)| top(&name)) else { return };
        let below = |path: &Path| {
            let path = path.strip_prefix(".").unwrap_or(path);
            path.strip_prefix(&folder).ok().filter(|rest| *rest != Path::new("")).map(Box::from)
        };
        let holds_everything = self.with_names().all(|(name, member)| {
            below(&name).is_some()
                || matches!(member.kind, Kind::Folder) && top(&name).is_none_or(|own| own == folder)
        });
        if !holds_everything || folder.file_name().is_none() {
            return;
        }
        let old_names = std::mem::take(&mut self.names);
        let mut old_names = old_names.iter().map(|name| path_text::decode(&name));
        self.list.retain_mut(|member| {
            let Some(name) = old_names.next().and_then(|name| below(&name)) else { return false };
            self.names.push(&path_text::encode(&name));
            if let Kind::HardLink(original) = &mut member.kind
                && let Some(shorter) = below(original)
            {
                *original = shorter;
            }
            true
        });
    }
}
