//! Which commands are refused, on each kind of system.

use std::fs;
use std::os::unix::fs::symlink;

use bursar_sandbox::{Refusal, Support, check};

use crate::site::Site;

#[test]
fn without_a_full_sandbox_a_command_that_is_handed_a_folder_of_bursars_is_refused() {
    let site = Site::new();
    symlink("..", site.path("docs/up")).unwrap();
    let shop = site.path("").display().to_string();
    let (option, volume) = (format!("--root={shop}"), format!("{shop}:/srv"));
    let cases = [
        ("", ".", "", Some("the working folder")),
        ("../", "-y", "", Some("the working folder")),
        ("docs", "..", "", Some("argument 1")),
        ("docs", "up", "", Some("argument 1")),
        ("docs", "/", "", Some("argument 1")),
        ("docs", "~", "", Some("argument 1")),
        ("docs", "~/vault", "", Some("argument 1")),
        ("docs", &option, "", Some("argument 1")),
        ("docs", &volume, "", Some("argument 1")),
        ("docs", "-y", &shop, Some("the variable ROOT")),
        ("docs", ".", "", None),
        ("docs", "../server.sh", "https://vendor.example/", None),
    ];
    for (folder, argument, variable, at_fault) in cases {
        let mut command = site.command("/bin/sh", &[argument]);
        command.current_dir(site.path(folder)).env("ROOT", variable);
        for support in [Support::Missing, Support::Partial] {
            let refusal = check(&command, &site.protected, support).err();
            let part = refusal.as_ref().map(|refusal| match refusal {
                Refusal::HandsOverFolder { part, .. } => part.as_str(),
                other => panic!("{other}"),
            });
            assert_eq!(part, at_fault, "{argument} in {folder}");
        }
        assert_eq!(check(&command, &site.protected, Support::Full), Ok(()), "{argument} in {folder}");
    }
}

#[test]
fn a_command_that_names_a_hidden_path_is_told_so_but_a_bare_word_is_not_taken_for_one() {
    let site = Site::new();
    let verdict = |argument, support| check(&site.command("/bin/sh", &[argument]), &site.protected, support);
    let refusal = Refusal::NeedsHiddenPath { part: "argument 1".into(), hidden: site.path("data") };
    assert_eq!(verdict("--db=data/paywall.db", Support::Full), Err(refusal));
    assert_eq!(verdict("data", Support::Full), Ok(()));
}

#[test]
fn a_hidden_file_with_a_second_hard_link_is_refused() {
    for (file, is_refused) in [("bursar.yaml", true), ("data/paywall.db", true), ("../bin/bursar", false)] {
        let site = Site::new();
        fs::hard_link(site.path(file), site.path("docs/copy")).unwrap();
        let refusal = check(&site.command("/bin/sh", &[]), &site.protected, Support::Full).err();
        assert_eq!(refusal, is_refused.then(|| Refusal::HardLinked { file: site.path(file) }));
    }
}
