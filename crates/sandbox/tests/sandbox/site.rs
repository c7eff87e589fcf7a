//! A home with a deployment in it.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use bursar_sandbox::{Protected, Sandbox};
use tempfile::TempDir;

/// What each hidden file holds.
pub const SECRET: &str = "secret";
/// The hidden files, from the deployment's folder. `link.key` leads to the last, by way of the link `../current`.
pub const HIDDEN: [&str; 6] =
    ["bursar.yaml", ".bursar.yaml.swp", "data/paywall.db", "../bin/bursar", "link.key", "../vault/1/tls.key"];

pub struct Site {
    root: TempDir,
    pub protected: Protected,
}

impl Site {
    pub fn new() -> Self {
        let mut site = Self { root: TempDir::new().unwrap(), protected: Protected::default() };
        for file in HIDDEN.into_iter().filter(|file| *file != "link.key") {
            site.write(file, SECRET);
        }
        for file in ["server.sh", "docs/index.txt", "../.cache/old", "../.profile", "../spare/key"] {
            site.write(file, "echo public");
        }
        symlink("vault/1", site.path("../current")).unwrap();
        symlink("../current/tls.key", site.path("link.key")).unwrap();

        let mut protected = Protected::default();
        for path in ["bursar.yaml", "data", "link.key", "absent.key"] {
            protected.hide(site.path(path));
        }
        protected.hide_running_program(site.path("../bin/bursar")).make_read_only(site.path("../.profile"));
        protected.make_files_read_only(site.path(""));
        site.protected = protected;
        site
    }

    /// From the deployment's folder, which is `shop` in the home.
    pub fn path(&self, path: &str) -> PathBuf {
        let home = self.root.path().canonicalize().unwrap().join("home");
        path.strip_prefix("../").map_or_else(|| home.join("shop").join(path), |path| home.join(path))
    }

    pub fn write(&self, file: &str, content: &str) {
        fs::create_dir_all(self.path(file).parent().unwrap()).unwrap();
        fs::write(self.path(file), content).unwrap();
        fs::set_permissions(self.path(file), fs::Permissions::from_mode(0o755)).unwrap();
    }

    /// It runs in the deployment's folder. Its temporary folder holds the home, as `/tmp` may.
    pub fn command(&self, program: &str, arguments: &[&str]) -> Command {
        let mut command = Command::new(program);
        command
            .args(arguments)
            .current_dir(self.path(""))
            .env("HOME", self.path("../"))
            .env("TMPDIR", self.root.path());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// What a confined shell prints, or what it complains of if it fails.
    pub fn run(&self, script: &str) -> Result<String, String> {
        let mut command = self.command("/bin/sh", &["-ec", script]);
        let mut sandbox = Sandbox::prepare(&self.protected, &mut command).unwrap();
        let output = sandbox.spawn(|| command.spawn()).unwrap().wait_with_output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
        if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
    }
}
