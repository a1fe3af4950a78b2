//! Puts back some of an archive's files, and leaves all its other paths alone.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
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
        let mut files: HashMap<PathBuf, Option<Staged>> = HashMap::new();
        for placement in &layout.placements {
            if let Some(Member { kind: Kind::File(staged), .. }) = layout.member(placement) {
                files.insert(layout.paths.path(placement.path), *staged);
            }
        }
        let (mut chosen, mut folders, mut has_new_content) = (Vec::new(), HashSet::new(), false);
        for placement in layout.placements.iter().filter(|placement| placement.is_final) {
            let Some(index) = placement.member else { continue };
            let Member { kind, attributes } = &mut layout.members[index as usize];
            let staged = match kind {
                Kind::File(staged) => *staged,
                Kind::HardLink(original) => match files.get(&**original) {
                    Some(staged) => *staged,
                    None => continue,
                },
                _ => continue,
            };
            let path = &layout.paths.path(placement.path);
            let size = staged.map_or(0, |staged| staged.size);
            let open = &|| staged.map(|staged| staging.open(staged)).transpose();
            let offer = Offer { path, size, modified: attributes.modified, open };
            let Some(Wish { mode, owner, modified }) = choose(&offer) else { continue };
            has_new_content |= !fs::symlink_metadata(path).is_ok_and(|found| {
                found.is_file() && compare::holds(path, &found, staged, &staging).unwrap_or(false)
            });
            *attributes =
                Attributes { mode, owner: Some(owner), modified: modified.or(attributes.modified) };
            if let Kind::File(Some(staged)) = kind {
                staged.has_attributes = false;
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
