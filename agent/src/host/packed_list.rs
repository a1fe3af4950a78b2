//! A long list of texts that begin alike, such as the paths of an archive, in little memory.
//!
//! Each text is kept as the number of bytes that it shares with the one before, and its rest.
//! In JSON that is `"12 rest"`. An absolute path may also stand there whole.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct PackedList {
    /// For each text, the lengths of what it shares and of its rest.
    lengths: Vec<(u32, u32)>,
    rests: String,
    last: String,
}

impl PackedList {
    pub fn push(&mut self, text: &str) {
        let alike = self.last.bytes().zip(text.bytes()).take_while(|(a, b)| a == b).count();
        let shared = text.floor_char_boundary(alike);
        self.push_rest(shared, &text[shared..]);
    }

    fn push_rest(&mut self, shared: usize, rest: &str) {
        self.lengths.push((shared as u32, rest.len() as u32));
        self.rests.push_str(rest);
        self.last.truncate(shared);
        self.last.push_str(rest);
    }

    pub fn len(&self) -> usize {
        self.lengths.len()
    }

    pub fn is_empty(&self) -> bool {
        self.lengths.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = String> {
        let mut text = String::new();
        self.packed().map(move |(shared, rest)| {
            text.truncate(shared);
            text.push_str(rest);
            text.clone()
        })
    }

    fn packed(&self) -> impl Iterator<Item = (usize, &str)> {
        let mut rests = self.rests.as_str();
        self.lengths.iter().map(move |&(shared, length)| {
            let rest;
            (rest, rests) = rests.split_at(length as usize);
            (shared as usize, rest)
        })
    }
}

impl Extend<String> for PackedList {
    fn extend<I: IntoIterator<Item = String>>(&mut self, texts: I) {
        for text in texts {
            self.push(&text);
        }
    }
}

impl FromIterator<String> for PackedList {
    fn from_iter<I: IntoIterator<Item = String>>(texts: I) -> Self {
        let mut list = Self::default();
        list.extend(texts);
        list
    }
}

impl Serialize for PackedList {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(self.packed().map(|(shared, rest)| match shared {
            0 if rest.starts_with('/') => rest.to_owned(),
            _ => format!("{shared} {rest}"),
        }))
    }
}

impl<'de> Deserialize<'de> for PackedList {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_seq(Reader)
    }
}

/// Takes the items one by one, since a `Vec` of them all is what this list is there to avoid.
struct Reader;

impl<'de> de::Visitor<'de> for Reader {
    type Value = PackedList;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list of texts")
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut items: A) -> Result<PackedList, A::Error> {
        let mut list = PackedList::default();
        while let Some(item) = items.next_element::<String>()? {
            if item.starts_with('/') {
                list.push(&item);
                continue;
            }
            let (shared, rest) = item
                .split_once(' ')
                .and_then(|(shared, rest)| Some((shared.parse().ok()?, rest)))
                .filter(|(shared, _)| list.last.is_char_boundary(*shared))
                .ok_or_else(|| de::Error::custom("a damaged item of a list"))?;
            list.push_rest(shared, rest);
        }
        Ok(list)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read(json: &str) -> Option<Vec<String>> {
        Some(serde_json::from_str::<PackedList>(json).ok()?.iter().collect())
    }

    #[test]
    fn whole_paths_are_read_and_damage_is_refused() {
        assert_eq!(read(r#"["/a/b", "/a/c", "3 d e"]"#).unwrap(), ["/a/b", "/a/c", "/a/d e"]);
        for damaged in [r#"["1 a"]"#, r#"["/é", "2 a"]"#, r#"["a b"]"#, r#"[""]"#] {
            assert_eq!(read(damaged), None, "{damaged}");
        }
    }

    proptest! {
        #![proptest_config(crate::spec::json::tests::seeded())]

        #[test]
        fn any_texts_come_back(texts in prop::collection::vec("[/1 éè\0]{0,5}", 0..8)) {
            let list = PackedList::from_iter(texts.clone());
            prop_assert_eq!(&Vec::from_iter(list.iter()), &texts);
            prop_assert_eq!(read(&serde_json::to_string(&list).unwrap()).unwrap(), texts);
        }
    }
}
