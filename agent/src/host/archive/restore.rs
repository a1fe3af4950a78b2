//! Puts back some of an archive's files, and leaves all its other paths alone.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result};

use super::attributes::Attributes;
use super::layout;
use super::member::{Kind, Member};
use super::staging::Staged;
use super::{Unpacked, compare, place};

/// A file of the archive.
pub struct Offer<'a> {
    pub path: &'a Path,
    pub size: u64,
    /// `None` in an archive that keeps no times.
    pub modified: Option<SystemTime>,
    /// Gives `None` for an empty one.
    pub open: &'a dyn Fn() -> io::Result<Option<File>>,
}

/// What a file that is put back is to have.
pub struct Wish {
    pub mode: u32,
    pub owner: (u32, u32),
    /// Without one it has the archive's.
    pub modified: Option<SystemTime>,
}

impl Unpacked {
    /// Writes the files for which `choose` has a wish. `announce` is called first if that changes
    /// any content.
    pub fn restore(
        self,
        choose: &mut dyn FnMut(&Offer) -> Option<Wish>,
        announce: &mut dyn FnMut(),
    ) -> Result<()> {
        let Self { target, staging, contents } = self;
        let mut layout = layout::plan(&target, contents.members, &mut Vec::new())?;
        // For each path, the member whose content it has, with that content.
        let mut contents = HashMap::new();
        // For such a member, the first path that is given its content.
        let mut restored_at: HashMap<u32, Box<Path>> = HashMap::new();
        let (mut chosen, mut folders, mut has_new_content) = (Vec::new(), HashSet::new(), false);
        for placement in &layout.placements {
            let Some(index) = placement.member else { continue };
            let Member { kind, attributes } = &mut layout.members[index as usize];
            let content = match kind {
                Kind::File(staged) => Some((index, *staged)),
                Kind::HardLink(original) => {
                    contents.get(&layout.paths.id_of(original)).copied().flatten()
                }
                _ => None,
            };
            contents.insert(placement.path, content);
            let Some((source, staged)) = content.filter(|_| placement.is_final) else { continue };
            let path = &layout.paths.path(placement.path);
            let size = staged.map_or(0, |staged| staged.size);
            let open = &|| staged.map(|staged| staging.open(staged)).transpose();
            let offer = Offer { path, size, modified: attributes.modified, open };
            let Some(Wish { mode, owner, modified }) = choose(&offer) else { continue };
            let has_content = |path: &Path| {
                fs::symlink_metadata(path).is_ok_and(|found| {
                    found.is_file()
                        && compare::holds(path, &found, staged, &staging).unwrap_or(false)
                })
            };
            has_new_content |= !has_content(path);
            *attributes =
                Attributes { mode, owner: Some(owner), modified: modified.or(attributes.modified) };
            match (restored_at.get(&source), &*kind) {
                (Some(first), _) => *kind = Kind::HardLink(first.clone()),
                // A command may have replaced the original since, and a tar may link a path to itself.
                (None, Kind::HardLink(original))
                    if **original != *path && has_content(original) => {}
                (None, _) => {
                    *kind = Kind::File(staged.map(Staged::without_attributes));
                    restored_at.insert(source, path.as_path().into());
                }
            }
            folders.extend(path.parent().map(Path::to_owned));
            chosen.push(*placement);
        }
        if has_new_content {
            announce();
        }
        for folder in folders {
            fs::create_dir_all(&folder)
                .with_context(|| format!("could not make {}", folder.display()))?;
        }
        layout.placements = chosen;
        place::all(layout, staging).map(drop)
    }
}
