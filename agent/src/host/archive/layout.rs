//! Works out where each member goes, before anything is changed.
//!
//! Every path that comes out leads through real folders only, and a folder that a member uses is
//! never replaced, so no link that the archive brings can redirect a later write. A link that was
//! there before is followed: whoever set up the host put it there.

use std::borrow::Cow;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags, statx};

use super::limits::{self, LONGEST_PATH};
use super::member::{Kind, Member, Members};
use super::path_tree::{PathId, PathTree};

/// As many links as the kernel follows in one path.
const MOST_LINKS: usize = 40;
/// Enough work to be worth a thread.
const PORTION: usize = 256;

pub(super) struct Layout {
    pub paths: PathTree,
    /// A hard link's original is a final path too.
    pub members: Vec<Member>,
    /// In the order in which they are to be made.
    pub placements: Vec<Placement>,
}

#[derive(Clone, Copy)]
pub(super) struct Placement {
    pub path: PathId,
    /// Its place among the members. `None` for the making of a folder that is missing.
    pub member: Option<u32>,
    /// Whether it takes the place of something.
    pub replaces: bool,
    /// Of several members with one path, the last counts.
    pub is_final: bool,
}

impl Layout {
    pub fn member(&self, placement: &Placement) -> Option<&Member> {
        self.members.get(placement.member? as usize)
    }

    /// Those of the placements that stay, each with its path.
    pub fn finals<'a>(
        &'a self,
        placements: &'a [Placement],
    ) -> impl Iterator<Item = (PathBuf, &'a Member)> {
        let finals = placements.iter().filter(|placement| placement.is_final);
        finals.filter_map(|it| Some((self.paths.path(it.path), self.member(it)?)))
    }

    pub fn final_paths(&self) -> impl Iterator<Item = PathBuf> {
        self.finals(&self.placements).map(|(path, _)| path)
    }

    /// The placements in portions for [`cores::find_map`](crate::host::cores::find_map).
    pub fn portions(&self) -> impl Iterator<Item = &[Placement]> {
        self.placements.chunks(PORTION)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Occupant {
    OldFolder,
    /// Nothing can be in it but what the archive puts there, which saves looking.
    NewFolder,
    /// Any entry that is neither folder nor link.
    File,
    OldLink,
    /// With the place of its destination in [`Planner::links`].
    NewLink(u32),
}

struct Planner<'a> {
    /// As it was given, for messages and for members with absolute names.
    target: &'a Path,
    /// Where the target really is.
    root: PathBuf,
    root_id: PathId,
    paths: PathTree,
    /// For each of `paths`, what the members so far will have made of it.
    planned: Vec<Option<Occupant>>,
    links: Vec<Box<Path>>,
    placements: Vec<Placement>,
    new_folder_bytes: usize,
    shortfalls: &'a mut Vec<String>,
}

/// A member that cannot have its place is left out, and added to `shortfalls`.
pub(super) fn plan(
    target: &Path,
    mut members: Members,
    shortfalls: &mut Vec<String>,
) -> Result<Layout> {
    let mut planner = Planner {
        target,
        root: "/".into(),
        root_id: PathId::ROOT,
        paths: PathTree::new(),
        planned: Vec::new(),
        links: Vec::new(),
        placements: Vec::new(),
        new_folder_bytes: 0,
        shortfalls,
    };
    planner.make_root()?;
    for (index, (name, member)) in (0..).zip(members.with_names()) {
        planner.add(&name, &mut member.kind, index)?;
    }
    let Planner { paths, mut placements, .. } = planner;
    let mut is_taken = vec![false; paths.len()];
    for placement in placements.iter_mut().rev().filter(|it| it.member.is_some()) {
        placement.is_final = !std::mem::replace(&mut is_taken[placement.path.index()], true);
    }
    Ok(Layout { paths, members: members.list, placements })
}

/// Removes `.` and `..` from an absolute path, without looking at the disk.
pub(super) fn tidy(path: &Path) -> PathBuf {
    let mut tidy = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => drop(tidy.pop()),
            other => tidy.push(other),
        }
    }
    tidy
}

fn is_empty(folder: &Path) -> bool {
    fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_none())
}

fn is_mount_point(path: &Path) -> bool {
    match statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::empty()) {
        Ok(status) if status.stx_attributes_mask.contains(StatxAttributes::MOUNT_ROOT) => {
            status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)
        }
        // Linux tells that only since 5.8.
        _ => fs::symlink_metadata(path).is_ok_and(|own| {
            own.is_dir() && fs::metadata(path.join("..")).is_ok_and(|up| up.dev() != own.dev())
        }),
    }
}

impl Planner<'_> {
    fn make_root(&mut self) -> Result<()> {
        let existing =
            self.target.ancestors().find(|folder| folder.is_dir()).unwrap_or(Path::new("/"));
        let root = tidy(&existing.canonicalize()?.join(self.target.strip_prefix(existing)?));
        self.root_id = self.folder(root.strip_prefix("/")?, self.target, 0)?;
        self.root = self.paths.path(self.root_id);
        Ok(())
    }

    fn outside(&self, member: &Path) -> String {
        format!("{} is not a sub-path of {}", member.display(), self.target.display())
    }

    /// A name as seen from the target, if it stays within it.
    fn within<'n>(&self, name: &'n Path) -> Option<Cow<'n, Path>> {
        if name.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Some(name.strip_prefix(".").unwrap_or(name).into());
        }
        let below = |top: &Path| Some(tidy(&top.join(name)).strip_prefix(top).ok()?.to_owned());
        below(&self.root).or_else(|| below(&tidy(self.target))).map(Cow::Owned)
    }

    fn planned(&self, id: PathId) -> Option<Occupant> {
        self.planned.get(id.index()).copied().flatten()
    }

    fn occupy(&mut self, id: PathId, occupant: Occupant) {
        self.planned.resize(self.paths.len(), None);
        self.planned[id.index()] = Some(occupant);
    }

    fn entry(&mut self, id: PathId) -> Result<Option<Occupant>> {
        if let Some(occupant) = self.planned(id) {
            return Ok(Some(occupant));
        }
        let path = self.paths.path(id);
        limits::check_path(&path)?;
        if self.planned(self.paths.parent(id)) == Some(Occupant::NewFolder) {
            return Ok(None);
        }
        Ok(match fs::symlink_metadata(&path) {
            Ok(found) if found.is_dir() => {
                self.occupy(id, Occupant::OldFolder);
                Some(Occupant::OldFolder)
            }
            Ok(found) if found.is_symlink() => Some(Occupant::OldLink),
            Ok(_) => Some(Occupant::File),
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            Err(error) => {
                return Err(error).with_context(|| format!("could not look at {}", path.display()));
            }
        })
    }

    /// Where the link that occupies a path leads.
    fn destination(&self, id: PathId, link: Occupant) -> Result<PathBuf> {
        match link {
            Occupant::NewLink(index) => Ok(self.links[index as usize].to_path_buf()),
            _ => Ok(fs::read_link(self.paths.path(id))?),
        }
    }

    fn new_link(&mut self, to: Box<Path>) -> Occupant {
        self.links.push(to);
        Occupant::NewLink(self.links.len() as u32 - 1)
    }

    /// The real path of a folder within the target, planning the folders that are missing.
    fn folder(&mut self, relative: &Path, member: &Path, links: usize) -> Result<PathId> {
        ensure!(links <= MOST_LINKS, "{} lies behind a loop of links", member.display());
        let mut real = self.root_id;
        for (depth, part) in relative.iter().enumerate() {
            real = self.paths.child(real, part);
            match self.entry(real)? {
                Some(Occupant::OldFolder | Occupant::NewFolder) => {}
                Some(Occupant::OldLink) if self.paths.path(real).is_dir() => {
                    let behind = self.paths.path(real).canonicalize()?;
                    real = self.paths.id_of(&behind);
                    ensure!(
                        self.entry(real)? == Some(Occupant::OldFolder),
                        "{} needs a folder at {}, which the archive makes a link",
                        member.display(),
                        behind.display()
                    );
                }
                Some(link @ (Occupant::NewLink(_) | Occupant::OldLink)) => {
                    let walked = PathBuf::from_iter(relative.iter().take(depth));
                    let through = || {
                        format!(
                            "{}: the link {} leads out of it",
                            self.outside(member),
                            walked.join(part).display()
                        )
                    };
                    let to = walked.join(self.destination(real, link)?);
                    let mut to = self.within(&to).with_context(through)?.into_owned();
                    to.extend(relative.iter().skip(depth + 1));
                    return self.folder(&to, member, links + 1);
                }
                Some(Occupant::File) => bail!(
                    "{} needs a folder at {}, which is a file",
                    member.display(),
                    self.paths.path(real).display()
                ),
                None => {
                    self.new_folder_bytes += self.paths.path(real).as_os_str().len();
                    limits::check_folders(self.new_folder_bytes)?;
                    self.occupy(real, Occupant::NewFolder);
                    self.place(real, None, false);
                }
            }
        }
        Ok(real)
    }

    /// The real path of an entry, which is not followed if it is a link.
    fn leaf(&mut self, name: &Path, member: &Path) -> Result<PathId> {
        let relative = self.within(name).with_context(|| self.outside(name))?;
        let Some((parent, last)) = relative.parent().zip(relative.file_name()) else {
            return Ok(self.root_id);
        };
        let folder = self.folder(parent, member, 0)?;
        Ok(self.paths.child(folder, last))
    }

    fn place(&mut self, path: PathId, member: Option<u32>, replaces: bool) {
        self.placements.push(Placement { path, member, replaces, is_final: false });
    }

    fn fall_short(&mut self, name: &Path, wanted: &str, id: PathId, found: &str) {
        let (name, path) = (name.display(), self.paths.path(id));
        let path = path.display();
        self.shortfalls.push(format!("{name} is {wanted} in the archive, but {path} is {found}"));
    }

    fn add_folder(&mut self, name: &Path, index: u32) -> Result<()> {
        let leaf = self.leaf(name, name)?;
        let occupant = self.entry(leaf)?;
        if occupant == Some(Occupant::File) {
            self.fall_short(name, "a folder", leaf, "a file");
            return Ok(());
        }
        let is_link = matches!(occupant, Some(Occupant::OldLink | Occupant::NewLink(_)));
        let relative = self.within(name).with_context(|| self.outside(name))?;
        match self.folder(&relative, name, 0) {
            Err(_) if is_link => {
                self.fall_short(name, "a folder", leaf, "a link that leads to no folder for it");
            }
            path => self.place(path?, Some(index), false),
        }
        Ok(())
    }

    fn add(&mut self, name: &Path, kind: &mut Kind, index: u32) -> Result<()> {
        let occupant = match kind {
            Kind::Folder => return self.add_folder(name, index),
            Kind::Link(to) => {
                let bytes = to.as_os_str().as_encoded_bytes();
                let is_valid = (1..=LONGEST_PATH).contains(&bytes.len()) && !bytes.contains(&0);
                ensure!(is_valid, "the link {} has no valid destination", name.display());
                self.new_link(to.clone())
            }
            Kind::HardLink(original) => {
                let id = self.leaf(original, name)?;
                *original = self.paths.path(id).as_path().into();
                match self.entry(id)? {
                    Some(Occupant::OldLink) => self.new_link(fs::read_link(original)?.into()),
                    Some(same @ (Occupant::File | Occupant::NewLink(_))) => same,
                    _ => bail!(
                        "{} is a hard link to {}, which is no file",
                        name.display(),
                        original.display()
                    ),
                }
            }
            Kind::File(_) | Kind::Node { .. } => Occupant::File,
        };
        let id = self.leaf(name, name)?;
        let is_used = self.planned(id).is_some();
        let (old, is_link) = (self.entry(id)?, matches!(kind, Kind::Link(_)));
        let is_folder = matches!(old, Some(Occupant::OldFolder | Occupant::NewFolder));
        let path = || self.paths.path(id);
        if is_folder && !is_link {
            bail!(
                "{} is a file in the archive, but {} is a folder",
                name.display(),
                path().display()
            )
        } else if is_folder && (is_used || !is_empty(&path())) {
            self.fall_short(name, "a link", id, "a folder that is not empty");
        } else if is_link && (is_folder || old == Some(Occupant::File)) && is_mount_point(&path()) {
            self.fall_short(name, "a link", id, "a mount point");
        } else {
            self.occupy(id, occupant);
            self.place(id, Some(index), old.is_some());
        }
        Ok(())
    }
}
