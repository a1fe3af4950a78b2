//! The stamps of the files, folders and links that archives have brought, in little memory.

use serde::{Deserialize, Serialize};

use crate::apply::path_state::{Content, PathState};
use crate::host::packed_list::PackedList;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub struct Stamps {
    paths: PackedList,
    /// `MODE UID GID`, for a file also `SECONDS NANOSECONDS SIZE`, and for a link `>DESTINATION`.
    /// What differs most comes last.
    states: PackedList,
}

impl Stamps {
    pub fn is_empty(&self) -> bool {
        self.paths.is_empty()
    }

    /// False for a state of another kind, which is then left out.
    pub fn add(&mut self, path: &str, state: &PathState) -> bool {
        let PathState { content, mode, uid, gid, .. } = state;
        self.states.push(&match content {
            Content::Folder => format!("{mode} {uid} {gid}"),
            Content::Stamp(size, seconds, nanos) => {
                format!("{mode} {uid} {gid} {seconds} {nanos} {size}")
            }
            Content::Link(to) => format!("{mode} {uid} {gid} >{to}"),
            Content::Sha256(_) | Content::Special => return false,
        });
        self.paths.push(path);
        true
    }

    pub fn iter(&self) -> impl Iterator<Item = (String, PathState)> {
        let pairs = self.paths.iter().zip(self.states.iter());
        pairs.filter_map(|(path, state)| Some((path, parse(&state)?)))
    }
}

fn parse(text: &str) -> Option<PathState> {
    let (numbers, link) = text.split_once(" >").map_or((text, None), |(it, to)| (it, Some(to)));
    let [mode, uid, gid, ref rest @ ..] = Vec::from_iter(numbers.split(' '))[..] else {
        return None;
    };
    let content = match rest {
        [] => link.map_or(Content::Folder, |to| Content::Link(to.to_owned())),
        [seconds, nanos, size] => {
            Content::Stamp(size.parse().ok()?, seconds.parse().ok()?, nanos.parse().ok()?)
        }
        _ => return None,
    };
    let (mode, uid, gid) = (mode.parse().ok()?, uid.parse().ok()?, gid.parse().ok()?);
    Some(PathState { content, mode, uid, gid, text: None })
}

impl Serialize for Stamps {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        Self::serialize(self, to)
    }
}

/// Damage is refused here, since a path that was passed over later would count as unchanged.
impl<'de> Deserialize<'de> for Stamps {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let stamps = Self::deserialize(from)?;
        if stamps.states.len() != stamps.paths.len()
            || !stamps.states.iter().all(|state| parse(&state).is_some())
        {
            return Err(serde::de::Error::custom("a damaged stamp"));
        }
        Ok(stamps)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_folders_and_links_come_back_and_damage_is_refused() {
        let state = |content| PathState { content, mode: 0o640, uid: 1, gid: 2, text: None };
        let kept = [
            ("/a".to_owned(), state(Content::Folder)),
            ("/a/b".to_owned(), state(Content::Stamp(5, -1, 7))),
            ("/a/c".to_owned(), state(Content::Link("b > 1 2".into()))),
        ];
        let mut stamps = Stamps::default();
        assert!(kept.iter().all(|(path, state)| stamps.add(path, state)));
        assert!(!stamps.add("/a/d", &state(Content::Special)));
        let json = serde_json::to_string(&stamps).unwrap();
        let read = |json: &str| serde_json::from_str::<Stamps>(json);
        assert_eq!(Vec::from_iter(read(&json).unwrap().iter()), kept);
        assert!(read(&json.replace("-1 7", "-1")).is_err());
        assert!(read(r#"{"paths": ["/a", "/b"], "states": ["416 1 2"]}"#).is_err());
    }
}
