//! SECURITY.md names the tests behind each promise. A rename or a removal must not leave it claiming too much.

use std::fs;
use std::path::Path;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

#[test]
fn each_promise_names_tests_that_exist_and_marks_those_that_are_ignored() {
    let page = fs::read_to_string(Path::new(ROOT).join("SECURITY.md")).unwrap();
    for number in 1..=10 {
        let section = page.split("\n### ").find(|section| section.starts_with(&format!("P{number}. ")));
        assert!(section.is_some_and(|section| named_in(section).count() > 0), "P{number} has no test");
    }
    let is_wrong = |(name, is_marked): &(&str, bool)| is_ignored(name) != Some(*is_marked);
    assert_eq!(named_in(&page).filter(is_wrong).collect::<Vec<_>>(), [], "these are missing, or wrongly marked");
}

/// Each name, and whether it has a dagger.
fn named_in(text: &str) -> impl Iterator<Item = (&str, bool)> {
    text.lines().filter_map(|line| line.strip_prefix("- `")?.split_once('`')).map(|(name, rest)| (name, rest == " †"))
}

/// `None` if `BINARY::MODULE::TEST` is no test. Each crate's tests are one binary, named after its folder.
fn is_ignored(name: &str) -> Option<bool> {
    let [binary, modules @ .., test] = &name.split("::").collect::<Vec<_>>()[..] else { return None };
    let folders = ["crates", "tooling"].map(|folder| Path::new(ROOT).join(folder).join(binary));
    let mut path = folders.into_iter().find(|folder| folder.exists())?.join("tests").join(binary);
    let mut source = fs::read_to_string(path.join("main.rs")).ok()?;
    for module in modules {
        source.lines().find(|line| line.trim_start_matches("pub ") == format!("mod {module};"))?;
        path.push(module);
        source = fs::read_to_string(path.with_extension("rs")).or(fs::read_to_string(path.join("mod.rs"))).ok()?;
    }
    let (before, _) = source.split_once(&format!("fn {test}()"))?;
    let (_, attributes) = before.rsplit_once("\n\n")?;
    (attributes.contains("#[test]") || attributes.contains("#[tokio::test")).then(|| attributes.contains("#[ignore"))
}
