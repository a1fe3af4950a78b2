//! Where the host's state came from, so that a repair can tell whether it would bring back the same.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};

use crate::apply::path_state::{Content, PathState};
use crate::apply::snapshot::Snapshot;
use crate::apply::steps::{Applied, file};
use crate::host::{accounts, path_text};
use crate::spec::config::{self, Source};
use crate::spec::json;
use crate::spec::plan::{Action, Step};

/// Content is known only of the steps that the last worker took, and by the versions of baked downloads.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Origins {
    /// The files that were still as their step wrote them, where their hash alone cannot show that.
    pub intact: BTreeSet<String>,
    /// By the digest of its URL, the hash or else the version that each download had.
    pub downloads: BTreeMap<String, String>,
    /// By [`archive_key`], the time of the last file of an archive that has no times of its own.
    pub unpacked: BTreeMap<String, (i64, i64)>,
    /// The ids that the host chose for accounts, by name.
    pub uids: BTreeMap<String, u32>,
    pub gids: BTreeMap<String, u32>,
    pub users: BTreeMap<String, LeftUser>,
    /// The folders and links on the way to the managed paths, unless they are managed themselves.
    pub folders: BTreeMap<String, PathState>,
}

/// What a user had when the run ended, be it from its step or from a later one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LeftUser {
    pub home: String,
    pub groups: Vec<String>,
}

/// The accounts that have other ids than the run left them with.
pub struct MovedIds {
    uids: BTreeMap<u32, u32>,
    gids: BTreeMap<u32, u32>,
    /// Holds the new ids, by name.
    pub news: Origins,
}

/// Sees each step end.
#[derive(Default)]
pub struct Witness(Mutex<Seen>);

#[derive(Default)]
struct Seen {
    origins: Origins,
    /// How each file was when its step ended, and whether the config alone gives its bytes.
    files: BTreeMap<String, (PathState, bool)>,
    /// The hashes that the steps of those files have taken, until a step of another kind has run.
    /// A program can change a file and leave its size and its time as they were.
    hashes: BTreeMap<String, Content>,
}

/// Names an archive's step without its URL, which may be a secret.
pub fn archive_key(source: &Source) -> String {
    json::digest(&[source.directory.clone(), source.archive.to_string()][..].into())
}

impl Origins {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn absorb(&mut self, newer: Self) {
        self.intact.extend(newer.intact);
        self.downloads.extend(newer.downloads);
        self.unpacked.extend(newer.unpacked);
        self.uids.extend(newer.uids);
        self.gids.extend(newer.gids);
        self.users.extend(newer.users);
        self.folders.extend(newer.folders);
    }

    /// Whether a step that is taken again has downloaded what the run did. `None` if nothing shows it.
    pub fn has_same_download(&self, action: Action, fetched: &Applied) -> Option<bool> {
        let is_pinned = action.remotes().into_iter().all(|it| it.location.sha256.is_some());
        let Some((key, version)) = fetched.downloads.iter().next().filter(|_| !is_pinned) else {
            return Some(true);
        };
        let then = Some(self.downloads.get(key)?);
        Some(then == fetched.hashes.get(key) || then == version.as_ref())
    }

    /// Leaves what tells of the content of files.
    pub fn without_surroundings(self) -> Self {
        let Self { intact, downloads, unpacked, .. } = self;
        Self { intact, downloads, unpacked, ..Self::default() }
    }

    pub fn moved_ids(&self) -> MovedIds {
        let mut news = Self::default();
        let uids = moved_ids(&self.uids, &mut news.uids, accounts::uid_of);
        let gids = moved_ids(&self.gids, &mut news.gids, accounts::gid_of);
        MovedIds { uids, gids, news }
    }

    fn note_accounts(&mut self, steps: &[&Step]) {
        let (mut users, mut groups) = (BTreeSet::new(), BTreeSet::new());
        let (mut given_uids, mut given_gids) = (Vec::new(), Vec::new());
        for step in steps {
            match step.action {
                Action::Group(group) => {
                    groups.insert(&group.name);
                    given_gids.extend(group.gid.map(|gid| (&group.name, gid)));
                }
                Action::User(user) => {
                    users.insert(&user.name);
                    // `useradd` makes a group of the user's name.
                    groups.insert(&user.name);
                    given_uids.extend(user.uid.map(|uid| (&user.name, uid)));
                    self.users.extend(LeftUser::now(&user.name).map(|it| (user.name.clone(), it)));
                }
                Action::File(file) => {
                    users.extend(&file.owner);
                    groups.extend(&file.group);
                }
                _ => {}
            }
        }
        self.uids = chosen_ids(users, &given_uids, accounts::uid_of);
        self.gids = chosen_ids(groups, &given_gids, accounts::gid_of);
    }

    fn note_folders(&mut self, snapshot: &Snapshot) {
        let listed =
            snapshot.paths.iter().filter_map(|(name, it)| Some((name.clone(), it.clone()?)));
        let (mut parents, mut managed) = (BTreeSet::new(), BTreeSet::new());
        for (name, state) in listed.chain(snapshot.members.iter()) {
            // The way to a managed folder is noted for that folder's own sake.
            if let Some(parent) = Path::new(&name).parent().and_then(Path::to_str)
                && !managed.contains(parent)
            {
                parents.insert(parent.to_owned());
            }
            if state.content == Content::Folder {
                managed.insert(name);
            }
        }
        for parent in parents {
            for place in file::follow(&path_text::decode(&parent)).1 {
                let name = path_text::encode(&place);
                if !snapshot.paths.contains_key(&name)
                    && !managed.contains(&name)
                    && !self.folders.contains_key(&name)
                    && let Ok(Some(state)) = PathState::stamp(Path::new(&name))
                {
                    self.folders.insert(name, state);
                }
            }
        }
        // The way to a file may lead through a link that an archive has brought.
        for (name, _) in snapshot.members.iter() {
            self.folders.remove(&name);
        }
    }
}

type LookUp = fn(&str) -> anyhow::Result<Option<u32>>;

fn chosen_ids(
    names: BTreeSet<&String>,
    given: &[(&String, u32)],
    look_up: LookUp,
) -> BTreeMap<String, u32> {
    let ids = names.into_iter().filter_map(|name| Some((name, look_up(name).ok()??)));
    ids.filter(|it| !given.contains(it)).map(|(name, id)| (name.clone(), id)).collect()
}

/// From each old id to the new one, which is also entered in `news`.
fn moved_ids(
    recorded: &BTreeMap<String, u32>,
    news: &mut BTreeMap<String, u32>,
    look_up: LookUp,
) -> BTreeMap<u32, u32> {
    let mut moved = BTreeMap::new();
    for (name, old) in recorded {
        if let Some(new) = look_up(name).ok().flatten().filter(|new| new != old) {
            news.insert(name.clone(), new);
            moved.insert(*old, new);
        }
    }
    moved
}

impl MovedIds {
    /// The state with its owners' new ids, if they have any.
    pub fn applied_to(&self, state: &PathState) -> Option<PathState> {
        let uid = self.uids.get(&state.uid).copied().unwrap_or(state.uid);
        let gid = self.gids.get(&state.gid).copied().unwrap_or(state.gid);
        ((uid, gid) != (state.uid, state.gid)).then(|| PathState { uid, gid, ..state.clone() })
    }
}

impl LeftUser {
    fn now(name: &str) -> Option<Self> {
        let home = accounts::home_of(name).ok()??.to_str()?.to_owned();
        let gids = accounts::local_groups_of(name).ok()?;
        Some(Self { home, groups: gids.into_iter().map(accounts::group_name).collect() })
    }
}

impl Witness {
    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// For steps that were taken when the image was built.
    pub fn note_versions(&self, downloads: &BTreeMap<String, String>) {
        self.seen().origins.downloads.extend(downloads.clone());
    }

    pub fn step_ends(&self, action: Action, applied: &Applied) {
        let Seen { origins, files, hashes } = &mut *self.seen();
        let known = applied.fingerprints().filter_map(|(key, it)| Some((key.clone(), it?.clone())));
        origins.downloads.extend(known);
        if !matches!(action, Action::File(_)) {
            hashes.clear();
        }
        match action {
            Action::File(file) => {
                let is_fixed = !matches!(
                    file.content,
                    config::Content::Json(_) | config::Content::Remote { .. }
                );
                for path in applied.paths.iter().chain([file.path.clone()]) {
                    match &applied.content {
                        Some(hash) => hashes.insert(path.clone(), hash.clone()),
                        None => hashes.remove(&path),
                    };
                    let stamp = PathState::stamp(Path::new(&path)).ok().flatten();
                    files.extend(stamp.map(|stamp| (path, (stamp, is_fixed))));
                }
            }
            Action::Source(source) => {
                origins.unpacked.extend(applied.unpacked.map(|time| (archive_key(source), time)));
            }
            _ => {}
        }
    }

    /// The state of a file that its step has hashed, if its size and its time are still as they were then.
    pub fn hashed(&self, path: &str) -> Option<PathState> {
        let seen = self.seen();
        let (hash, (written, _)) = seen.hashes.get(path).zip(seen.files.get(path))?;
        let now = PathState::stamp(Path::new(path)).ok()??;
        (now.is_file() && now.content == written.content)
            .then(|| PathState { content: hash.clone(), ..now })
    }

    /// For the snapshot that was taken after all of `steps`.
    pub fn origins(&self, steps: &[&Step], snapshot: &Snapshot) -> Origins {
        let Seen { mut origins, files, .. } = std::mem::take(&mut *self.seen());
        for (path, (written, is_fixed)) in files {
            // What a link led a file to is among the members, all of which are stamped.
            let is_stamped = snapshot.paths.get(&path).is_none_or(|left| {
                left.as_ref().is_some_and(|it| matches!(it.content, Content::Stamp(..)))
            });
            if (is_stamped || !is_fixed)
                && let Ok(Some(now)) = PathState::stamp(Path::new(&path))
                && now.content == written.content
            {
                origins.intact.insert(path);
            }
        }
        origins.note_accounts(steps);
        origins.note_folders(snapshot);
        origins
    }
}
