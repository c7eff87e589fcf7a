//! The progress bar of the audit commands that can take long.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// It is drawn on standard error, and only where that is a terminal.
pub(super) fn progress_bar(what: &'static str, total: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg:9} {wide_bar} {human_pos}/{human_len}, {eta} left");
    let bar = ProgressBar::new(total).with_style(style.expect("the template is well formed"));
    bar.with_message(what).with_finish(ProgressFinish::AndClear)
}
