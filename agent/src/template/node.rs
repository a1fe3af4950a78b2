//! The tree of a template, before and after evaluation. Every node knows where it was written.

use serde_json::Value;

use super::source::Span;
use super::text::{Gap, Text};

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub span: Span,
    pub kind: Kind,
}

/// There are no numbers or booleans: a stack delivers every scalar as a string.
#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Null,
    Text(Text),
    List(Vec<Node>),
    Map(Vec<Entry>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub key: String,
    pub key_span: Span,
    pub value: Node,
}

impl Node {
    pub fn literal(span: Span, value: impl Into<String>) -> Self {
        Node::from_text(span, Text::new(value))
    }

    pub fn from_text(span: Span, text: Text) -> Self {
        Node { span, kind: Kind::Text(text) }
    }

    pub fn list(span: Span, items: Vec<Node>) -> Self {
        Node { span, kind: Kind::List(items) }
    }

    pub fn map(span: Span, entries: Vec<Entry>) -> Self {
        Node { span, kind: Kind::Map(entries) }
    }

    /// A value from outside the template, placed where the template asks for it.
    pub fn from_json(span: Span, value: &Value) -> Self {
        match value {
            Value::Null => Node { span, kind: Kind::Null },
            Value::String(text) => Node::literal(span, text),
            Value::Bool(_) | Value::Number(_) => Node::literal(span, value.to_string()),
            Value::Array(items) => {
                Node::list(span, items.iter().map(|item| Node::from_json(span, item)).collect())
            }
            Value::Object(entries) => {
                let entry = |(key, value): (&String, &Value)| Entry {
                    key: key.clone(),
                    key_span: span,
                    value: Node::from_json(span, value),
                };
                Node::map(span, entries.iter().map(entry).collect())
            }
        }
    }

    pub fn to_json(&self) -> Value {
        match &self.kind {
            Kind::Null => Value::Null,
            Kind::Text(text) => Value::String(text.value.clone()),
            Kind::List(items) => items.iter().map(Node::to_json).collect(),
            Kind::Map(entries) => {
                entries.iter().map(|entry| (entry.key.clone(), entry.value.to_json())).collect()
            }
        }
    }

    pub fn text(&self) -> Option<&Text> {
        match &self.kind {
            Kind::Text(text) => Some(text),
            _ => None,
        }
    }

    /// The text of a scalar, with a placeholder for each part that is open.
    pub fn as_str(&self) -> Option<&str> {
        self.text().map(|text| text.value.as_str())
    }

    /// The text of a scalar of which no part is open.
    pub fn known(&self) -> Option<&str> {
        self.as_str().filter(|_| !self.is_open())
    }

    /// Whether this is a value that could not be worked out in full. It may stand for a list or a mapping.
    pub fn is_open(&self) -> bool {
        self.text().is_some_and(|text| !text.gaps.is_empty())
    }

    /// The items of a list; none for anything else.
    pub fn items(&self) -> &[Node] {
        match &self.kind {
            Kind::List(items) => items,
            _ => &[],
        }
    }

    /// The items of a list, or the node itself, for the many keys that take either.
    pub fn one_or_many(&self) -> &[Node] {
        match &self.kind {
            Kind::List(items) => items,
            Kind::Null => &[],
            _ => std::slice::from_ref(self),
        }
    }

    /// The entries of a mapping; none for anything else.
    pub fn entries(&self) -> &[Entry] {
        match &self.kind {
            Kind::Map(entries) => entries,
            _ => &[],
        }
    }

    pub fn entry(&self, key: &str) -> Option<&Entry> {
        self.entries().iter().find(|entry| entry.key == key)
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        self.entry(key).map(|entry| &entry.value)
    }

    pub fn at(&self, path: &[&str]) -> Option<&Node> {
        path.iter().try_fold(self, |node, key| node.get(key))
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> + Clone {
        self.entries().iter().map(|entry| entry.key.as_str())
    }

    pub fn children(&self) -> impl Iterator<Item = &Node> {
        self.items().iter().chain(self.entries().iter().map(|entry| &entry.value))
    }

    /// The name and argument, if this is a call of an intrinsic function.
    pub fn function(&self) -> Option<(&str, &Node)> {
        match self.entries() {
            [Entry { key, value, .. }] if key == "Ref" || key.starts_with("Fn::") => {
                Some((key, value))
            }
            _ => None,
        }
    }

    /// Visits this node and all below it, in the order written.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Node)) {
        visit(self);
        self.children().for_each(|child| child.walk(visit));
    }

    /// Everything that is open in this node or below it.
    pub fn gaps(&self) -> Vec<&Gap> {
        let mut gaps = Vec::new();
        self.walk(&mut |node| gaps.extend(node.text().into_iter().flat_map(|text| &text.gaps)));
        gaps
    }

    /// Roughly the bytes that a copy takes. Limits on expansion are counted in these.
    pub fn weight(&self) -> usize {
        let mut weight = 0;
        self.walk(&mut |node| {
            weight += size_of::<Entry>()
                + node.text().map_or(0, Text::weight)
                + node.keys().map(str::len).sum::<usize>();
        });
        weight
    }

    pub fn depth(&self) -> usize {
        1 + self.children().map(Node::depth).max().unwrap_or(0)
    }

    /// What this is, for messages.
    pub fn shape(&self) -> &'static str {
        match self.kind {
            Kind::Null => "null",
            Kind::Text(_) => "a string",
            Kind::List(_) => "a list",
            Kind::Map(_) => "a mapping",
        }
    }
}
