//! The files of a deployment that a stdio server must not reach.

use std::path::{Path, PathBuf};
use std::{env, fs};

use bursar_config::{ExposeSecret, Problems};
use bursar_paywall::Settings;

use crate::config::{Config, Loaded};

/// What `bursar init` writes, and Git's copies of it. With the roles in separate files, this one may not name them all.
const BESIDE_THE_CONFIGURATION: [&str; 4] = ["bursar.yaml", "policy.yaml", "keys", ".git"];
/// What runs when the user logs in, and so before they next start Bursar.
#[rustfmt::skip]
const LOGIN_FILES: [&str; 13] = [
    ".bash_aliases", ".bash_login", ".bash_logout", ".bash_profile", ".bashrc", ".pam_environment", ".profile", ".ssh",
    ".zlogin", ".zlogout", ".zprofile", ".zshenv", ".zshrc",
];
/// The same in the user's XDG folders: the variable that can move one, its usual place, and what is protected in it.
const LOGIN_FOLDERS: [(&str, &str, &[&str]); 2] = [
    ("XDG_CONFIG_HOME", ".config", &["autostart", "environment.d", "fish", "systemd"]),
    ("XDG_DATA_HOME", ".local/share", &["systemd"]),
];

/// Does nothing unless one of the paywall's servers is a program.
pub(super) fn keep_from_upstream(paywall: &Settings, loaded: &Loaded, config: &Config, problems: &mut Problems) {
    paywall.protect(problems, |protected| {
        let folder = Path::new(".").join(loaded.beside(""));
        for path in hidden_paths(loaded, config, &folder) {
            protected.hide(path);
        }
        // `bursar wallet replace-key` keeps other keys beside this one, and may add one with no reload.
        if let Some(key) = config.signer.as_ref().and_then(|signer| signer.key.file()) {
            protected.hide_with_any_ending(&**key);
        }
        for path in own_binary() {
            protected.hide_running_program(path);
        }
        // A start script or a Compose file there decides what Bursar is next started with.
        protected.make_files_read_only(&folder);
        for path in login_paths() {
            protected.make_read_only(path);
        }
    });
}

/// It includes paths that do not exist yet, because the server could otherwise create them.
fn login_paths() -> Vec<PathBuf> {
    let home = env::home_dir();
    let mut paths: Vec<_> = home.iter().flat_map(|home| LOGIN_FILES.map(|name| home.join(name))).collect();
    for (variable, usual, names) in LOGIN_FOLDERS {
        let moved = env::var_os(variable).map(PathBuf::from).filter(|folder| folder.is_absolute());
        for folder in home.iter().map(|home| home.join(usual)).chain(moved) {
            paths.extend(names.iter().map(|name| folder.join(name)));
        }
    }
    paths
}

/// `folder` is the configuration's.
fn hidden_paths(loaded: &Loaded, config: &Config, folder: &Path) -> Vec<PathBuf> {
    let mut paths = vec![loaded.file.clone(), loaded.data_dir()];
    paths.extend(loaded.document.files().filter(|(key, _)| !is_servers_folder(key)).map(|(_, path)| path.into()));
    paths.extend(BESIDE_THE_CONFIGURATION.map(|name| folder.join(name)).into_iter().filter(|path| path.exists()));
    paths.extend(variable_files(loaded, folder));
    paths.extend(database_files(config));
    paths
}

/// These are the only paths in a configuration that belong to a stdio server, and so are not hidden from it.
fn is_servers_folder(key: &str) -> bool {
    let index = key.strip_prefix("paywall.servers[").and_then(|rest| rest.strip_suffix("].cwd"));
    key == "paywall.upstream.cwd" || index.is_some_and(|index| index.parse::<usize>().is_ok())
}

/// Files such as `.env` in `folder` that set a variable which the configuration uses. Any other is the server's own.
fn variable_files(loaded: &Loaded, folder: &Path) -> Vec<PathBuf> {
    let sets_a_variable = |line: &str| {
        let name = line.split_once('=').and_then(|(left, _)| left.split_whitespace().last());
        loaded.document.variables().any(|used| Some(used) == name)
    };
    let mut files = entries_named(folder, |name| name.starts_with(".env") || name.ends_with(".env"));
    files.retain(|file| file.is_file() && fs::read_to_string(file).is_ok_and(|text| text.lines().any(sets_a_variable)));
    files
}

/// The certificate and the Unix sockets that a PostgreSQL URL names. A socket may admit its user with no password.
fn database_files(config: &Config) -> Vec<PathBuf> {
    let Some(url) = config.database.as_ref().and_then(|url| url.read().ok()) else { return Vec::new() };
    let (address, query) = url.expose_secret().rsplit_once('?').unwrap_or((url.expose_secret(), ""));
    let authority = address.split_once("//").and_then(|(_, rest)| rest.rsplit('@').next()?.split('/').next());
    let hosts = authority.unwrap_or_default().split(',').filter_map(|host| host.split(':').next());
    // A host that is a folder is percent-encoded, just as it is in the query.
    let query = hosts.fold(query.to_owned(), |query, host| format!("{query}&host={host}"));
    let files_of = |(name, value): (String, String)| match name.as_str() {
        "sslrootcert" if value != "system" => vec![value.into()],
        "host" if value.starts_with('/') => entries_named(Path::new(&value), |name| name.starts_with(".s.PGSQL.")),
        _ => Vec::new(),
    };
    serde_urlencoded::from_str::<Vec<_>>(&query).unwrap_or_default().into_iter().flat_map(files_of).collect()
}

/// The binary's file, and the path that it was started by, which may be a link to it.
fn own_binary() -> Vec<PathBuf> {
    // Linux adds this suffix once an upgrade has replaced the file.
    let without_suffix = |file: PathBuf| file.to_str().and_then(|it| it.strip_suffix(" (deleted)")).map(PathBuf::from);
    let file = env::current_exe().ok().map(|file| without_suffix(file.clone()).unwrap_or(file));
    let name = PathBuf::from(env::args_os().next().unwrap_or_default());
    let folders = if name.components().count() > 1 { ".".into() } else { env::var_os("PATH").unwrap_or_default() };
    let started_by = env::split_paths(&folders).map(|folder| folder.join(&name)).find(|path| path.is_file());
    file.into_iter().chain(started_by).collect()
}

fn entries_named(folder: &Path, is_wanted: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter(|entry| is_wanted(&entry.file_name().to_string_lossy())).map(|entry| entry.path()).collect()
}
