//! What a confined program cannot do.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::process::{self, Command};

use bursar_sandbox::{Sandbox, Support};

use crate::site::{HIDDEN, SECRET, Site};

#[track_caller]
fn assert_denied(site: &Site, script: &str) {
    let complaint = site.run(script).expect_err(script);
    let reasons = ["Permission denied", "Operation not permitted", "Invalid cross-device link"];
    assert!(reasons.iter().any(|reason| complaint.contains(reason)), "{script}: {complaint}");
}

/// Runs one test of this program again, as `command` says.
fn assert_passes(mut command: Command, test: &str) {
    let output = command.args(["--exact", test, "--include-ignored"]).env("LC_ALL", "C").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
}

#[test]
fn no_hidden_file_can_be_read_changed_replaced_or_linked_to() {
    assert_eq!(Support::of_this_system(), Support::Full, "these tests need Linux 6.2 with Landlock");
    let site = Site::new();
    let attempts = [
        "cat FILE",
        "sh -c 'sh -c \"cat FILE\"'",
        "echo more >> FILE",
        "truncate -s 0 FILE",
        "rm FILE",
        "mv FILE docs/moved",
        "cp docs/index.txt docs/new; mv -f docs/new FILE",
        "ln -sf /dev/null FILE",
        "ln -sf $PWD/FILE docs/link; cat docs/link",
        "ln -L FILE docs/hard",
        "cat /proc/self/cwd/FILE",
        "cat /proc/self/root$PWD/FILE",
    ];
    for file in HIDDEN {
        attempts.iter().for_each(|attempt| assert_denied(&site, &attempt.replace("FILE", file)));
        assert_eq!(fs::read_to_string(site.path(file)).unwrap(), SECRET);
    }
    for script in [
        "echo new > absent.key",
        "echo new > data/new.db",
        "mv data docs/data",
        "mv ../shop ../.cache/shop",
        "mv ../vault/1 ../vault/2",
        "ln -sfn spare ../current",
        "mv ../../home ../../elsewhere",
        "echo more >> server.sh",
        "echo more >> ../.profile",
    ] {
        assert_denied(&site, script);
    }
}

/// The other tests run as whoever runs them. As root, this one runs the first again without privileges.
#[test]
fn that_holds_for_an_ordinary_user_who_owns_the_files() {
    let mut command = Command::new("/proc/self/exe");
    if rustix::process::geteuid().is_root() {
        command.uid(65534).gid(65534).current_dir("/").env_remove("TMPDIR");
    }
    assert_passes(command, "confinement::no_hidden_file_can_be_read_changed_replaced_or_linked_to");
}

#[test]
fn the_parents_memory_environment_and_open_files_are_out_of_reach() {
    let site = Site::new();
    let open = File::open(site.path("bursar.yaml")).unwrap();
    // As a descriptor is that Bursar inherited, or that a C library opened.
    rustix::io::fcntl_setfd(&open, rustix::io::FdFlags::empty()).unwrap();
    let (parent, descriptor) = (process::id(), open.as_raw_fd());

    for entry in ["environ", "mem", "maps", "exe", &format!("fd/{descriptor}"), "root/etc/passwd"] {
        assert_denied(&site, &format!("head -c 1 /proc/{parent}/{entry}"));
    }
    assert!(!site.run("ls -l /proc/$$/fd").unwrap().contains("bursar.yaml"));
}

#[test]
fn another_process_of_the_same_user_cannot_be_traced() {
    let site = Site::new();
    let mut other = site.command("cat", &[]).spawn().unwrap();
    // Opening `mem` takes the same permission as attaching with ptrace.
    assert_denied(&site, &format!("true < /proc/{}/mem", other.id()));
    assert!(other.wait().unwrap().success());
}

#[test]
fn root_keeps_no_capability_and_no_device_or_system_folder_that_leads_around_the_sandbox() {
    let site = Site::new();
    let permitted = site.run("grep CapPrm /proc/self/status | cut -f 2").unwrap();
    let (dac_override, net_bind_service) = (1 << 1, 1 << 10);
    assert_eq!(u64::from_str_radix(&permitted, 16).unwrap() & !(dac_override | net_bind_service), 0);
    assert_denied(&site, "mknod docs/device c 1 3");
    assert_denied(&site, "true < /dev/ptmx");
    // Opened for appending, and nothing is written.
    assert_denied(&site, "true >> /proc/self/comm");
}

#[test]
fn a_secret_that_is_replaced_or_added_while_the_program_runs_stays_closed() {
    let site = Site::new();
    let mut command = site.command("/bin/sh", &["-c", "read go; cat bursar.yaml absent.key data/new.db server.sh"]);
    let mut sandbox = Sandbox::prepare(&site.protected, &mut command).unwrap();
    let mut child = sandbox.spawn(|| command.spawn()).unwrap();

    ["saved", "absent.key", "data/new.db"].into_iter().for_each(|file| site.write(file, SECRET));
    fs::rename(site.path("saved"), site.path("bursar.yaml")).unwrap();
    writeln!(child.stdin.as_mut().unwrap()).unwrap();

    assert_eq!(child.wait_with_output().unwrap().stdout, b"echo public");
    assert!(!sandbox.exposes(&site.protected));
    assert!(sandbox.cannot_read(&site.path("absent.key")) && !sandbox.cannot_read(&site.path("docs/index.txt")));
}

#[test]
fn a_sandbox_knows_when_a_file_that_it_granted_has_become_protected() {
    let site = Site::new();
    let sandbox = Sandbox::prepare(&site.protected, &mut site.command("true", &[])).unwrap();
    site.write("new.key", SECRET);
    for (file, is_exposed) in [("new.key", false), ("data/key", false), ("server.sh", true), ("docs/absent.key", true)]
    {
        assert_eq!(sandbox.exposes(site.protected.clone().hide(site.path(file))), is_exposed, "{file}");
    }
    fs::rename(site.path("server.sh"), site.path("bursar.yaml")).unwrap();
    assert!(sandbox.exposes(&site.protected), "a grant follows its file to a new name");
}

#[test]
fn a_database_that_is_linked_into_the_data_folder_is_hidden_with_its_journal() {
    let site = Site::new();
    ["../disk/ledger.db", "../disk/ledger.db-wal"].into_iter().for_each(|file| site.write(file, SECRET));
    symlink(site.path("../disk/ledger.db"), site.path("data/authority.db")).unwrap();
    assert_denied(&site, "cat ../disk/ledger.db");
    assert_denied(&site, "cat ../disk/ledger.db-wal");
}

#[test]
#[ignore = "needs user namespaces and `unshare`"]
fn a_bind_mount_is_no_way_around() {
    const INSIDE: &str = "IN_OWN_MOUNT_NAMESPACE";
    if std::env::var_os(INSIDE).is_none() {
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount"]).arg(std::env::current_exe().unwrap()).env(INSIDE, "1");
        return assert_passes(command, "confinement::a_bind_mount_is_no_way_around");
    }
    let site = Site::new();
    let mounts = [("", "../mnt/a b/shop"), ("data/paywall.db", "../spare/key")];
    site.write("../mnt/a b/shop/placeholder", "");
    let succeeds = |command: &mut Command| assert!(command.status().unwrap().success());
    for (source, point) in mounts {
        succeeds(Command::new("mount").arg("--bind").args([site.path(source), site.path(point)]));
    }
    assert_eq!(site.path("../spare/key").metadata().unwrap().len(), SECRET.len() as u64);

    assert_denied(&site, "cat '../mnt/a b/shop/bursar.yaml'");
    assert_denied(&site, "cat ../spare/key");
    assert_eq!(site.run("cat '../mnt/a b/shop/docs/index.txt'").unwrap(), "echo public");
    mounts.into_iter().for_each(|(_, point)| succeeds(Command::new("umount").arg(site.path(point))));
}
