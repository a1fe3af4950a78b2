//! CloudFormation templates: reading them with positions, and evaluating them as a stack would.
//!
//! A [`Template`] is the file as written. With [`Values`] it makes a [`Stack`], which lists the
//! resources and evaluates any part of them. Nothing here touches the host or the network.

mod cidr;
mod condition;
mod document;
mod evaluate;
mod for_each;
mod function;
mod json;
mod node;
mod parameter;
mod reference;
mod resource;
mod scalar;
mod source;
mod stack;
mod stand_in;
mod subset;
mod text;
mod values;
mod yaml;

use std::path::Path;

use anyhow::Result;

pub use document::{Quirk, parse as parse_document};
pub use function::{SubPart, sub_parts};
pub use node::{Entry, Kind, Node};
pub use parameter::Parameter;
pub use reference::PSEUDO_PARAMETERS;
pub use resource::Resource;
pub use source::{Fault, Position, Source, Span};
pub use stack::{Stack, Unknown};
pub use text::{CLOSE, Gap, OPEN, Text};
pub use values::Values;

use crate::config::{INIT_KEY, nearest};

/// A template, or a bare metadata file, as written.
#[derive(Clone, Debug)]
pub struct Template {
    pub source: Source,
    pub root: Node,
    pub quirks: Vec<Quirk>,
}

impl Template {
    /// Reads a file, or standard input for `-`.
    pub fn load(path: &Path) -> Result<Self> {
        let source = Source::read(path)?;
        Template::parse(&source).map_err(|fault| source.error(&fault))
    }

    pub fn parse(source: &Source) -> Result<Self, Fault> {
        let document = document::parse(&source.text)?;
        let root = document.root;
        let start = Span::new(root.span.start, root.span.start);
        match root.entry("Resources") {
            Some(Entry { value: Node { kind: Kind::Map(_), .. }, .. }) => {}
            Some(entry) => {
                let message = format!("`Resources` must be a mapping, not {}", entry.value.shape());
                return Err(Fault::new(entry.key_span, message));
            }
            None if root.get(INIT_KEY).is_some() => {}
            None if root.kind == Kind::Null => return Err(Fault::new(start, "the file is empty")),
            None => {
                let near = root
                    .entries()
                    .iter()
                    .find(|entry| nearest(&entry.key, ["Resources", INIT_KEY]).is_some());
                let message = format!(
                    "neither a template nor metadata: there is no `Resources` or `{INIT_KEY}` at the top"
                );
                return Err(Fault::new(near.map_or(start, |entry| entry.key_span), message));
            }
        }
        Ok(Template { source: source.clone(), root, quirks: document.quirks })
    }

    /// Whether the file is one resource's `Metadata` alone.
    pub fn is_bare(&self) -> bool {
        self.root.get("Resources").is_none()
    }

    pub fn parameters(&self) -> impl Iterator<Item = Parameter<'_>> {
        self.root.get("Parameters").into_iter().flat_map(Node::entries).map(Parameter::new)
    }

    pub fn parameter(&self, name: &str) -> Option<Parameter<'_>> {
        self.root.get("Parameters")?.entry(name).map(Parameter::new)
    }

    /// Whether a macro may add to the template what cannot be seen here.
    pub fn has_macros(&self) -> bool {
        let transforms = self.root.get("Transform").into_iter().flat_map(Node::one_or_many);
        let included = |section: &Entry| {
            section.key == "Fn::Transform" || section.value.get("Fn::Transform").is_some()
        };
        transforms.map(Node::as_str).any(|name| name != Some("AWS::LanguageExtensions"))
            || self.root.entries().iter().any(included)
    }
}

/// `; did you mean …?`, or nothing.
pub fn did_you_mean<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    nearest(name, candidates).map(|near| format!("; did you mean `{near}`?")).unwrap_or_default()
}
