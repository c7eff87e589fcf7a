//! The rule for the names of targets and routes.

use bursar_config::Problems;

pub fn check_name(name: &str, problems: &mut Problems) {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-_.".contains(letter);
    if !name.starts_with(|first: char| first.is_ascii_alphanumeric()) || !name.chars().all(is_plain) {
        problems.add(
            "name",
            "a name goes into URLs and tool lists: use ASCII letters and digits, with `-`, `_` or `.` between",
        );
    }
}
