//! Evaluated text, which remembers where its parts came from and which of them are still open.

use super::node::Node;
use super::source::{Fault, Span};

/// An open value shows as its name between these. No shell, URL or config file gives them a meaning.
pub const OPEN: char = '⟨';
pub const CLOSE: char = '⟩';

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Text {
    pub value: String,
    /// In the order of the text. Empty for a literal, which is all from its node's own place.
    pub origins: Vec<Origin>,
    /// Why the text is incomplete. A gap travels with the value, so one in a branch or a config
    /// that is never used does no harm.
    pub gaps: Vec<Gap>,
    /// For the result of `Fn::Base64`, what was encoded.
    pub before_base64: Option<Box<Node>>,
}

/// Where the text from `offset` up to the next origin was written.
#[derive(Clone, Debug, PartialEq)]
pub struct Origin {
    pub offset: usize,
    pub span: Span,
    /// The parameter, resource or attribute that this part is the value of.
    pub reference: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Gap {
    /// A value that `-p NAME=VALUE` could supply.
    Missing {
        name: String,
        span: Span,
    },
    /// The work of a macro, which only CloudFormation can run.
    Macro(Span),
    Fault(Fault),
}

impl Text {
    pub fn new(value: impl Into<String>) -> Self {
        Text { value: value.into(), ..Text::default() }
    }

    /// A value that is open as a whole.
    pub fn open(label: &str, gaps: Vec<Gap>) -> Self {
        Text { value: format!("{OPEN}{label}{CLOSE}"), gaps, ..Text::default() }
    }

    /// Appends `part`, which was written at `span`.
    pub fn push(&mut self, part: &Text, span: Span) {
        let base = self.value.len();
        let continues =
            self.origins.last().is_some_and(|last| last.span == span && last.reference.is_none());
        if part.origins.is_empty() && !continues {
            self.origins.push(Origin { offset: base, span, reference: None });
        }
        let shifted = |origin: &Origin| Origin { offset: base + origin.offset, ..origin.clone() };
        self.origins.extend(part.origins.iter().map(shifted));
        self.value.push_str(&part.value);
        self.gaps.extend_from_slice(&part.gaps);
    }

    /// Other text that was made from this, and is open if this is.
    pub fn derive(&self, value: impl Into<String>) -> Text {
        let origins =
            self.origins.iter().map(|origin| Origin { offset: 0, ..origin.clone() }).collect();
        Text { value: value.into(), origins, gaps: self.gaps.clone(), before_base64: None }
    }

    /// The names whose values went into this text, each with the place that asks for it.
    pub fn references(&self) -> impl Iterator<Item = (&str, Span)> {
        self.origins.iter().filter_map(|origin| Some((origin.reference.as_deref()?, origin.span)))
    }

    pub fn weight(&self) -> usize {
        self.value.len()
            + self.origins.len() * size_of::<Origin>()
            + self.gaps.len() * size_of::<Gap>()
    }
}

impl Gap {
    /// The name of the value that is missing.
    pub fn name(&self) -> Option<&str> {
        match self {
            Gap::Missing { name, .. } => Some(name),
            _ => None,
        }
    }
}
