//! Collects what is wrong with a file, so that all of it can be reported at once.

use std::fmt::{self, Display};

/// The problems found so far.
#[derive(Debug, Default)]
pub struct Problems {
    found: Vec<Problem>,
    scope: String,
}

/// One thing that is wrong.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// The key, such as `paywall.accepts[0].payTo`. Empty for the file as a whole.
    pub path: String,
    /// The line of a YAML syntax error, which has no path. Other lines are looked up by the path.
    pub line: Option<usize>,
    /// What is wrong and how to fix it.
    pub message: String,
}

impl Problems {
    /// Records a problem at `path`, which starts at the current scope and may be empty.
    pub fn add(&mut self, path: impl Display, message: impl Display) {
        self.push(Problem { path: join(&self.scope, &path.to_string()), line: None, message: message.to_string() });
    }

    /// The value, or `None` with the error recorded at `path`.
    pub fn check<T, E: Display>(&mut self, path: impl Display, result: Result<T, E>) -> Option<T> {
        result.map_err(|error| self.add(path, error)).ok()
    }

    /// Runs `work` with every path that it records placed under `path`.
    pub fn within<T>(&mut self, path: impl Display, work: impl FnOnce(&mut Self) -> T) -> T {
        let inner = join(&self.scope, &path.to_string());
        let outer = std::mem::replace(&mut self.scope, inner);
        let result = work(self);
        self.scope = outer;
        result
    }

    /// Whether nothing is wrong.
    pub fn is_empty(&self) -> bool {
        self.found.is_empty()
    }

    /// How many problems there are.
    pub fn len(&self) -> usize {
        self.found.len()
    }

    /// The problems, in the order found.
    pub fn iter(&self) -> impl Iterator<Item = &Problem> {
        self.found.iter()
    }

    pub(crate) fn push(&mut self, problem: Problem) {
        if !self.found.contains(&problem) {
            self.found.push(problem);
        }
    }
}

impl Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.iter().try_for_each(|problem| writeln!(f, "{problem}"))
    }
}

impl std::error::Error for Problems {}

impl Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.path.as_str() {
            "" => f.write_str(&self.message),
            path => write!(f, "{path}: {}", self.message),
        }
    }
}

pub(crate) fn join(parent: &str, child: &str) -> String {
    let dot = if parent.is_empty() || child.is_empty() || child.starts_with('[') { "" } else { "." };
    format!("{parent}{dot}{child}")
}

/// Whether `path` is `ancestor` or lies under it.
pub(crate) fn is_under(path: &str, ancestor: &str) -> bool {
    ancestor.is_empty()
        || path.strip_prefix(ancestor).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
}
