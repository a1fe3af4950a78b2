//! A long list of texts that begin alike, such as the paths of an archive, in little memory.
//!
//! Each text is kept as the number of bytes that it shares with the one before, and its rest.
//! In JSON the numbers are one string and the rests another, since serde takes memory for each item
//! of an array while it looks for a record's tag. A short list is an array of whole texts.

use std::borrow::Cow;
use std::fmt::Write;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// So that people can read an ordinary journal.
const MOST_WRITTEN_WHOLE: usize = 16;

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

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Written<'a> {
    Packed {
        #[serde(borrow)]
        lengths: Cow<'a, str>,
        #[serde(borrow)]
        rests: Cow<'a, str>,
    },
    Whole(Vec<String>),
}

impl Serialize for PackedList {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        if self.len() <= MOST_WRITTEN_WHOLE {
            return to.collect_seq(self.iter());
        }
        let mut lengths = String::new();
        for (shared, rest) in &self.lengths {
            let _ = write!(lengths, "{shared}+{rest} ");
        }
        Written::Packed { lengths: lengths.trim_end().into(), rests: self.rests.as_str().into() }
            .serialize(to)
    }
}

impl<'de> Deserialize<'de> for PackedList {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        match Written::deserialize(from)? {
            Written::Whole(texts) => Ok(Self::from_iter(texts)),
            Written::Packed { lengths, rests } => {
                parse(&lengths, &rests).ok_or_else(|| de::Error::custom("a damaged list"))
            }
        }
    }
}

fn parse(lengths: &str, mut rests: &str) -> Option<PackedList> {
    let mut list = PackedList::default();
    for pair in lengths.split_whitespace() {
        let (shared, length) = pair.split_once('+')?;
        let shared = shared.parse().ok().filter(|shared| list.last.is_char_boundary(*shared))?;
        let rest;
        (rest, rests) = rests.split_at_checked(length.parse().ok()?)?;
        list.push_rest(shared, rest);
    }
    rests.is_empty().then_some(list)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn read(json: &str) -> Option<Vec<String>> {
        Some(serde_json::from_str::<PackedList>(json).ok()?.iter().collect())
    }

    #[test]
    fn whole_paths_are_read_and_damage_is_refused() {
        let packed =
            |lengths, rests| read(&json!({"lengths": lengths, "rests": rests}).to_string());
        assert_eq!(read(r#"["/a/b", "/a/c"]"#).unwrap(), ["/a/b", "/a/c"]);
        assert_eq!(packed("0+4 3+1", "/a/bc").unwrap(), ["/a/b", "/a/c"]);
        for (lengths, rests) in
            [("1+1", "a"), ("0+2 1+1", "éa"), ("0+1", "é"), ("0+2", "a"), ("0+1", "ab"), ("1", "a")]
        {
            assert_eq!(packed(lengths, rests), None, "{lengths} {rests}");
        }
    }

    proptest! {
        #![proptest_config(crate::spec::json::tests::seeded())]

        #[test]
        fn any_texts_come_back(texts in prop::collection::vec("[/1 éè\0]{0,5}", 0..40)) {
            let list = PackedList::from_iter(texts.clone());
            prop_assert_eq!(&Vec::from_iter(list.iter()), &texts);
            prop_assert_eq!(read(&serde_json::to_string(&list).unwrap()).unwrap(), texts);
        }
    }
}
