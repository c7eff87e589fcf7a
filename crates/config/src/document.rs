//! One YAML file: its typed contents, and the line that each problem belongs to.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use serde::de::DeserializeOwned;

use crate::{
    decode::{Cursor, Pass},
    environment,
    problems::{Problem, Problems, is_under, join},
    tree::{self, Node},
};

/// A file that has been read, and what was wrong with its form.
#[derive(Debug)]
pub struct Document {
    file: PathBuf,
    lines: BTreeMap<String, usize>,
    /// Values that could not be read and were left out.
    wrong: BTreeSet<String>,
    problems: Problems,
    files: BTreeMap<String, PathBuf>,
    variables: BTreeSet<String>,
}

/// Reads settings from text, with relative paths starting at the working folder.
pub fn parse<T: DeserializeOwned>(yaml: &str) -> Result<T, Problems> {
    match Document::parse(Path::new(""), yaml) {
        (document, Some(settings)) if document.problems.is_empty() => Ok(settings),
        (document, _) => Err(document.problems),
    }
}

impl Document {
    /// Reads `yaml`, the contents of `file`. The settings lack whatever was wrong, so that the rest can still be
    /// checked: use them only if [`Document::report`] then finds nothing.
    pub fn parse<T: DeserializeOwned>(file: &Path, yaml: &str) -> (Self, Option<T>) {
        let mut problems = Problems::default();
        let (root, lines) = tree::build(yaml, &mut problems).unzip();
        let mut document = Self {
            file: file.to_owned(),
            lines: lines.unwrap_or_default(),
            wrong: BTreeSet::new(),
            problems,
            files: BTreeMap::new(),
            variables: root.iter().flat_map(variables_in).collect(),
        };
        let settings = root.and_then(|root| document.decode(&root));
        (document, settings)
    }

    /// Every file and folder that the settings name, read or not, each with its key, such as `signer.key.file`.
    pub fn files(&self) -> impl Iterator<Item = (&str, &Path)> {
        self.files.iter().map(|(key, path)| (key.as_str(), path.as_path()))
    }

    /// The environment variables that the settings use, as `${NAME}`.
    pub fn variables(&self) -> impl Iterator<Item = &str> {
        self.variables.iter().map(String::as_str)
    }

    /// The file's own problems and `later` ones as `file:line: key: message`, in the order of the file.
    pub fn report(&self, later: &Problems) -> Vec<String> {
        // A complaint about a value that was left out would only repeat why it was.
        let stands = |later: &&Problem| {
            !self.wrong.iter().any(|wrong| is_under(&later.path, wrong) || is_under(wrong, &later.path))
        };
        let all = self.problems.iter().chain(later.iter().filter(|later| later.path.is_empty() || stands(later)));
        let mut placed: Vec<_> = all.map(|problem| (problem.line.or(self.line_of(&problem.path)), problem)).collect();
        placed.sort_by_key(|(line, _)| *line);
        let file = self.file.display();
        let show = |(line, problem)| match line {
            Some(line) => format!("{file}:{line}: {problem}"),
            None => format!("{file}: {problem}"),
        };
        placed.into_iter().map(show).collect()
    }

    /// Serde stops at its first error, so each pass leaves one more wrong value out until the rest reads.
    fn decode<T: DeserializeOwned>(&mut self, root: &Node) -> Option<T> {
        loop {
            let pass = Pass {
                folder: self.file.parent().unwrap_or(Path::new("")),
                wrong: &self.wrong,
                meant: RefCell::default(),
                problems: RefCell::new(&mut self.problems),
                files: RefCell::new(&mut self.files),
            };
            let error = match T::deserialize(Cursor { node: root, path: String::new(), pass: &pass }) {
                Ok(settings) => return Some(settings),
                Err(error) => error,
            };
            let path = error.path.unwrap_or_default();
            let explained = match error.missing.map(|key| join(&path, key)) {
                Some(key) => self.wrong.contains(&key) || pass.meant.borrow().contains(&key),
                None => self.wrong.iter().any(|wrong| is_under(wrong, &path)),
            };
            if !explained {
                self.problems.add(&path, error.message);
            }
            if path.is_empty() || !self.wrong.insert(path) {
                return None;
            }
        }
    }

    /// The line of `path`, or of the nearest key above it that the file has.
    fn line_of(&self, path: &str) -> Option<usize> {
        self.lines.iter().rfind(|(known, _)| is_under(path, known)).map(|(_, line)| *line)
    }
}

fn variables_in(node: &Node) -> Vec<String> {
    match node {
        Node::Empty => Vec::new(),
        Node::Scalar { text, .. } => environment::names(text).map(str::to_owned).collect(),
        Node::List(items) => items.iter().flat_map(variables_in).collect(),
        Node::Map(entries) => entries.iter().flat_map(|(_, value)| variables_in(value)).collect(),
    }
}
