//! One YAML file: its typed contents, and the line that each problem belongs to.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use serde::de::{DeserializeOwned, Deserializer, value::MapDeserializer};

use crate::{
    environment,
    problems::{Problem, Problems},
    values::{self, Setting, Source},
    yaml::{self, Node, Value},
};

/// A file that has been read, and what was wrong with its form.
pub struct Document {
    file: PathBuf,
    root: Option<Node>,
    problems: Problems,
    files: BTreeMap<String, PathBuf>,
}

/// Reads settings from text, with relative paths starting at the working folder.
pub fn parse<T: DeserializeOwned>(yaml: &str) -> Result<T, Problems> {
    match Document::parse(Path::new(""), yaml) {
        (document, Some(settings)) if document.problems.is_empty() => Ok(settings),
        (document, _) => Err(document.problems),
    }
}

impl Document {
    /// Reads `yaml`, the contents of `file`. A top-level section that has a mistake is left out of the settings, so use
    /// them only if [`Document::report`] finds nothing.
    pub fn parse<T: DeserializeOwned>(file: &Path, yaml: &str) -> (Self, Option<T>) {
        let yaml = yaml.trim_start_matches('\u{feff}');
        let source = Source { yaml, folder: file.parent().unwrap_or(Path::new("")), files: Default::default() };
        let mut problems = Problems::default();
        let root = yaml::load(yaml).map_err(|problem| problems.push(problem)).ok();
        let settings = root.as_ref().and_then(|root| deserialize_sections(root, &source, &mut problems));
        (Self { file: file.to_owned(), root, problems, files: source.files.into_inner() }, settings)
    }

    /// Every file and folder that the settings name, read or not, each with its key, such as `signer.key.file`.
    pub fn files(&self) -> impl Iterator<Item = (&str, &Path)> {
        self.files.iter().map(|(key, path)| (key.as_str(), path.as_path()))
    }

    /// The environment variables that the settings use, as `${NAME}`.
    pub fn variables(&self) -> impl Iterator<Item = &str> {
        self.root.iter().flat_map(variables_in).collect::<BTreeSet<_>>().into_iter()
    }

    /// The problems with the file's form, as `file:line: key: message` in the order of the file. If there are none,
    /// the `later` ones, which were found in its settings. Otherwise those could be about a section that was left out.
    pub fn report(&self, later: &Problems) -> Vec<String> {
        let problems = if self.problems.is_empty() { later } else { &self.problems };
        let line_of =
            |problem: &Problem| problem.line.or_else(|| Some(self.root.as_ref()?.nearest(&problem.path)?.line));
        let mut located: Vec<_> = problems.iter().map(|problem| (line_of(problem), problem)).collect();
        located.sort_by_key(|(line, _)| *line);
        let file = self.file.display();
        let show = |(line, problem)| match line {
            Some(line) => format!("{file}:{line}: {problem}"),
            None => format!("{file}: {problem}"),
        };
        located.into_iter().map(show).collect()
    }
}

/// Serde stops at its first error. So after one, each top-level section is tried alone, to find the first in each.
fn deserialize_sections<T: DeserializeOwned>(root: &Node, source: &Source, problems: &mut Problems) -> Option<T> {
    let whole = || Setting { node: root, path: String::new(), source };
    let first = match deserialize(whole(), root) {
        Ok(settings) => return Some(settings),
        Err(problem) => problem,
    };
    problems.push(first);
    let Value::Map(_) = root.value else { return None };
    let mut good = Vec::new();
    for (key, section) in whole().children() {
        match deserialize::<T>(MapDeserializer::new([(key.as_str(), section.clone())].into_iter()), root) {
            // An error with no path only says that another section is missing.
            Err(problem) if !problem.path.is_empty() => problems.push(problem),
            _ => good.push((key, section)),
        }
    }
    deserialize(MapDeserializer::new(good.into_iter()), root).ok()
}

fn deserialize<'de, T: DeserializeOwned>(
    settings: impl Deserializer<'de, Error = values::Error>,
    root: &Node,
) -> Result<T, Problem> {
    serde_path_to_error::deserialize(settings).map_err(|error| {
        let path = error.path().iter().next().map(|_| error.path().to_string()).unwrap_or_default();
        let mut message = error.into_inner().to_string();
        if let Value::Text(written) = &root.nearest(&path).unwrap_or(root).value {
            message = environment::redact(message, written);
        }
        Problem { path, line: None, message }
    })
}

fn variables_in(node: &Node) -> Vec<&str> {
    match &node.value {
        Value::Text(text) => environment::names(text).collect(),
        _ => node.children().flat_map(|(_, child)| variables_in(child)).collect(),
    }
}
