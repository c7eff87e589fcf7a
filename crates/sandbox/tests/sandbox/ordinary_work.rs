//! What a confined program can still do.

use std::fs;

use crate::site::Site;

#[test]
fn a_script_beside_the_configuration_runs_and_uses_a_subfolder() {
    let site = Site::new();
    assert_eq!(site.run("./server.sh").unwrap(), "public");
    let work = "mkdir docs/a; echo made > docs/a/f; ln docs/a/f ../spare/f; rm -r docs/a; cat ../spare/f";
    assert_eq!(site.run(work).unwrap(), "made");
    assert_eq!(
        site.run("head -c 1 /dev/urandom > /dev/null; ls /proc/self/fd/1 > /dev/stdout").unwrap(),
        "/proc/self/fd/1"
    );
}

#[test]
fn temporary_files_work_although_the_deployment_is_in_the_temporary_folder_and_go_with_the_sandbox() {
    let site = Site::new();
    let file = site.run("file=$(mktemp); echo text > $file; grep -q text $file; echo $file").unwrap();
    assert!(file.contains("bursar-stdio-") && !fs::exists(file).unwrap());
}

#[test]
fn old_and_new_caches_under_home_work_and_last_although_the_deployment_is_in_the_home() {
    let mut site = Site::new();
    site.write("../.config/bursar/token", "secret");
    site.write("../.config/server/settings", "settings");
    let token = site.path("../.config/bursar/token");
    site.protected.hide(token);

    site.run("mkdir -p ~/.npm ~/.config/new; echo a > ~/.npm/a; echo b > ~/.cache/b; echo c > ~/.config/new/c")
        .unwrap();

    let read = site.run("cat ~/.npm/a ~/.cache/b ~/.config/new/c ~/.config/server/settings");
    assert_eq!(read.unwrap(), "a\nb\nc\nsettings");
    assert_eq!(fs::read_to_string(site.path("../.cache/b")).unwrap(), "b\n");
    for file in ["~/shop/bursar.yaml", "~/.config/bursar/token"] {
        assert!(site.run(&format!("cat {file}")).unwrap_err().contains("Permission denied"), "{file}");
    }
    fs::remove_dir_all(site.path("../.cache")).unwrap();
    site.run("mkdir ~/.cache").unwrap();
}

#[test]
fn a_home_with_nothing_protected_in_it_is_used_as_it_is() {
    let mut site = Site::new();
    site.protected = Default::default();
    assert_eq!(site.run("touch ~/new; echo $HOME").unwrap(), site.path("../").to_str().unwrap());
}
