//! Numbers for absolute paths. Each path is kept as its folder's number and its last part, so a
//! deep tree takes no more memory than a flat one.

use std::ffi::OsStr;
use std::hash::{BuildHasher, RandomState};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use hashbrown::HashTable;

/// A folder's is less than those of all that it holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct PathId(u32);

impl PathId {
    pub const ROOT: Self = Self(0);

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

pub(super) struct PathTree {
    nodes: Nodes,
    by_name: HashTable<PathId>,
    hasher: RandomState,
}

struct Nodes {
    list: Vec<Node>,
    names: Vec<u8>,
}

struct Node {
    parent: PathId,
    /// In `names`. It begins where that of the node before ends.
    name_end: u32,
    /// The child that was asked for last. An archive asks for the same many times in a row.
    recent: Option<PathId>,
}

impl Nodes {
    fn parent_and_name(&self, id: PathId) -> (PathId, &[u8]) {
        let start = id.index().checked_sub(1).map_or(0, |before| self.list[before].name_end);
        let node = &self.list[id.index()];
        (node.parent, &self.names[start as usize..node.name_end as usize])
    }
}

impl PathTree {
    pub fn new() -> Self {
        let root = Node { parent: PathId::ROOT, name_end: 0, recent: None };
        let nodes = Nodes { list: vec![root], names: Vec::new() };
        Self { nodes, by_name: HashTable::new(), hasher: RandomState::new() }
    }

    pub fn len(&self) -> usize {
        self.nodes.list.len()
    }

    pub fn parent(&self, id: PathId) -> PathId {
        self.nodes.list[id.index()].parent
    }

    pub fn child(&mut self, parent: PathId, name: &OsStr) -> PathId {
        let Self { nodes, by_name, hasher } = self;
        let wanted = (parent, name.as_bytes());
        let is_wanted = |id: &PathId| nodes.parent_and_name(*id) == wanted;
        if let Some(recent) = nodes.list[parent.index()].recent.filter(is_wanted) {
            return recent;
        }
        let hash = hasher.hash_one(wanted);
        let child = by_name.find(hash, is_wanted).copied().unwrap_or_else(|| {
            let new = PathId(nodes.list.len() as u32);
            nodes.names.extend_from_slice(name.as_bytes());
            nodes.list.push(Node { parent, name_end: nodes.names.len() as u32, recent: None });
            by_name.insert_unique(hash, new, |id| hasher.hash_one(nodes.parent_and_name(*id)));
            new
        });
        nodes.list[parent.index()].recent = Some(child);
        child
    }

    /// For an absolute path without `..`.
    pub fn id_of(&mut self, path: &Path) -> PathId {
        path.components().fold(PathId::ROOT, |above, part| match part {
            Component::Normal(name) => self.child(above, name),
            _ => above,
        })
    }

    pub fn path(&self, mut id: PathId) -> PathBuf {
        let mut names = Vec::with_capacity(16);
        while id != PathId::ROOT {
            let (parent, name) = self.nodes.parent_and_name(id);
            names.push(name);
            id = parent;
        }
        let mut path = PathBuf::with_capacity(256);
        path.push("/");
        path.extend(names.iter().rev().map(|name| OsStr::from_bytes(name)));
        path
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::spec::json::tests::seeded())]

        #[test]
        fn a_path_has_one_number(paths in prop::collection::vec("(/(a|b|ab)){1,4}|/", 0..40)) {
            let mut tree = PathTree::new();
            let ids = Vec::from_iter(paths.iter().map(|path| tree.id_of(Path::new(path))));
            for (path, id) in paths.iter().zip(ids) {
                prop_assert_eq!(tree.path(id).into_os_string(), path.as_str());
                prop_assert_eq!(tree.id_of(Path::new(path)), id);
            }
        }
    }
}
