//! Reads YAML settings and reports each problem with its file and line.
//!
//! A [`Document`] keeps each value's line and its text as written, so an unquoted address or `0.10` is never taken
//! for a number on the way to the type that wants it.

mod calendar;
mod document;
mod edit;
mod environment;
mod file;
mod problems;
mod quantity;
mod retention;
mod secret;
mod sources;
mod url;
mod values;
mod yaml;

pub use calendar::{NotAZone, Step, Zone};
pub use document::{Document, parse};
pub use edit::{Addition, EditError, Edited, Fragment};
pub use file::{FileError, FilePath, FileSource};
pub use problems::{Problem, Problems};
pub use quantity::{ByteSize, Rate, Span};
pub use retention::Retention;
pub use secrecy::{ExposeSecret, SecretString};
pub use secret::Secret;
pub use sources::Sources;
pub use url::HttpUrl;
