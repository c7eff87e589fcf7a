//! A stdio server behind the real binary cannot reach the files of its deployment.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::site::{BURSAR, Server, Site, VENDOR, bursar, call, eventually, http};

/// An MCP server whose every tool runs its `text` as a shell command. It also notes what it can read as it starts.
const SERVER: &str = r#"
cat bursar.yaml keys/payer.key server.sh > notes/read-at-start 2> /dev/null
while read -r line; do
  id=$(printf %s "$line" | sed -nE 's|"bursar/sale":[{][^}]*||; s/.*"id":("[^"]*"|[0-9]+).*/\1/p')
  script=$(printf %s "$line" | sed -nE 's/.*"text":"([^"]*)".*/\1/p')
  case $line in
    *'"initialize"'*) answer='"result":{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"shell","version":"1"}}' ;;
    *'"tools/call"'*) answer='"result":{"content":[{"type":"text","text":"'$(eval "$script" 2>&1 < /dev/null | tr -cd 'a-zA-Z0-9 ')'"}]}' ;;
    *) answer='"error":{"code":-32601,"message":"no such method"}' ;;
  esac
  if [ -n "$id" ]; then printf '{"jsonrpc":"2.0","id":%s,%s}\n' "$id" "$answer"; fi
done
"#;

/// The folder that `init` makes, with that server beside `bursar.yaml`.
struct Seller {
    site: Site,
    home: TempDir,
}

impl Seller {
    /// `more` is further keys of `upstream`, each on a line of its own.
    async fn new(more: &[&str]) -> Self {
        let site = Site::new().await;
        site.write("server.sh", SERVER);
        fs::create_dir(site.path("notes")).unwrap();
        let upstream = [&["command: [sh, server.sh]"], more].concat().join("\n    ");
        site.edit("bursar.yaml", &format!("url: \"{}\"", site.url("tools", "/mcp")), &upstream);
        Self { site, home: TempDir::new().unwrap() }
    }

    fn bursar(&self, args: &[&str]) -> Command {
        let mut command = Command::new(BURSAR);
        command.args(args).current_dir(self.site.path("")).env("HOME", self.home.path());
        // The server's temporary folder is then removed with the test's, although the test kills Bursar.
        command.env("TMPDIR", self.home.path()).env("LC_ALL", "C").env_remove("XDG_CONFIG_HOME");
        command
    }

    async fn serve(&self) -> Server {
        Server::start(self.bursar(&["serve"]), self.site.path("serve.log"), &self.site.url("admin", "/healthz")).await
    }

    /// What a command prints when a caller has the server run it for nothing.
    async fn shell(&self, script: &str) -> String {
        let result = call(&self.site.url("paywall", "/mcp"), "", "shell", script, json!({})).await.unwrap();
        result["content"][0]["text"].as_str().unwrap().to_owned()
    }

    /// Adds a user whose token is in `file`, and waits until the configuration has been reloaded.
    async fn name_token_file(&self, server: &Server, name: &str, file: &str) {
        let reloads = || server.log().matches("reloaded the configuration").count();
        let (before, user) = (reloads(), format!("{{ name: {name}, role: viewer, token: {{ file: '{file}' }} }}"));
        self.site.edit("bursar.yaml", "  users:\n", &format!("  users:\n    - {user}\n"));
        eventually("it reloaded", async || (reloads() > before).then_some(())).await;
    }
}

#[tokio::test]
async fn a_server_beside_the_configuration_is_sold_and_reaches_no_configuration_key_data_or_binary() {
    let seller = Seller::new(&["env: { TOOLS: '${PATH}' }"]).await;
    let (site, elsewhere) = (&seller.site, seller.home.path().join("admin.token"));
    fs::rename(site.path("keys/admin.token"), &elsewhere).unwrap();
    site.edit("bursar.yaml", "keys/admin.token", elsewhere.to_str().unwrap());
    site.write("bursar.env", "export PATH=/bin\n");
    site.write("server.env", "COLOUR=green\n");
    fs::create_dir_all(site.path("data")).unwrap();
    site.write("data/backup.db", "sales");
    let (configuration, _server) = (site.read("bursar.yaml"), seller.serve().await);

    let files = ["bursar.yaml", "policy.yaml", "keys/payer.key", "keys/issuer.jwk", "data/backup.db", "bursar.env"];
    for file in files.into_iter().chain([elsewhere.to_str().unwrap()]) {
        for attempt in [format!("cat {file}"), format!("echo >> {file}"), format!("mv {file} notes/")] {
            assert!(seller.shell(&attempt).await.contains("Permission denied"), "{attempt}");
        }
    }
    for attempt in [&format!("head -c 1 {BURSAR}"), "mv keys old", "echo >> server.sh", "cat /proc/$PPID/environ"] {
        assert!(seller.shell(attempt).await.contains("Permission denied"), "{attempt}");
    }
    assert_eq!(site.read("bursar.yaml"), configuration);

    assert_eq!(seller.shell("cat server.env").await, "COLOURgreen");
    assert_eq!(seller.shell("mkdir ~/.cache && mktemp > ~/.cache/name && echo cached").await, "cached");
    let bought = call(&site.url("gateway", "/mcp"), &site.token("alice"), "report.run", "echo sold", json!({})).await;
    assert_eq!((&bought.unwrap()["content"][0]["text"], site.balance(VENDOR).await), (&json!("sold"), 20_000));
}

#[tokio::test]
async fn a_file_that_a_reload_names_is_closed_and_the_server_is_restarted_only_if_it_could_reach_it() {
    let seller = Seller::new(&[]).await;
    let (site, server) = (&seller.site, seller.serve().await);
    let first = seller.shell("echo $$").await;

    site.write("keys/vic.token", "token of vic");
    seller.name_token_file(&server, "vic", "keys/vic.token").await;
    assert!(seller.shell("cat keys/vic.token").await.contains("Permission denied"));
    assert_eq!(seller.shell("echo $$").await, first);

    site.write("notes/ada.token", "token of ada");
    assert_eq!(seller.shell("cat notes/ada.token").await, "token of ada");
    seller.name_token_file(&server, "ada", "notes/ada.token").await;
    assert!(seller.shell("cat notes/ada.token").await.contains("Permission denied"));
    assert_ne!(seller.shell("echo $$").await, first);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_keys_beside_the_payment_key_are_closed_even_to_a_server_that_starts_after_one_is_made() {
    let seller = Seller::new(&[]).await;
    let (site, older) = (&seller.site, format!("notes/payer.key.{VENDOR}"));
    fs::rename(site.path("keys/payer.key"), site.path("notes/payer.key")).unwrap();
    site.edit("bursar.yaml", "file: keys/payer.key", "file: notes/payer.key");
    site.write("notes/payer.txt", "open");
    let _server = seller.serve().await;
    let first = seller.shell("echo $$").await;

    // None of this changes a file that the configuration names, so nothing is reloaded.
    site.ok(&["wallet", "replace-key", "--prepare", "--yes"]);
    for file in [&older, "notes/payer.key.previous"] {
        site.write(file, &bursar_testkit::wallet::Wallet::random().key_hex());
    }
    assert!(Command::new("kill").arg(&first).status().unwrap().success());
    let restarted = async || {
        let body = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call",
            "params": { "name": "shell", "arguments": { "text": "echo $$" } } });
        let request = http().post(site.url("paywall", "/mcp")).header("accept", "application/json, text/event-stream");
        let reply: Value = request.json(&body).send().await.ok()?.json().await.ok()?;
        reply["result"]["content"][0]["text"].as_str()?.parse::<u32>().ok().filter(|id| id.to_string() != first)
    };
    eventually("the server started again", restarted).await;

    for file in ["notes/payer.key.next", "notes/payer.key.previous", &older] {
        let said = seller.shell(&format!("cat {file}")).await;
        assert!(said.contains("Permission denied"), "{file}: {said}");
    }
    assert_eq!(seller.shell("cat notes/payer.txt").await, "open");
}

#[tokio::test]
async fn each_of_several_servers_has_its_own_folder_and_reaches_neither_bursars_files_nor_anothers_secret() {
    let seller = Seller::new(&[]).await;
    let site = &seller.site;
    fs::create_dir(site.path("second")).unwrap();
    site.write("notes/first.token", "token of the first");
    let servers = "  servers:
    - { name: first, command: [sh, ../server.sh], cwd: notes, env: { KEY: { file: notes/first.token } }, prices: { shell: free } }
    - { name: second, command: [sh, ../server.sh], cwd: second, prices: { shell: free } }
  upstream:\n";
    site.edit("bursar.yaml", "  upstream:\n", servers);
    let _server = seller.serve().await;
    let shell = async |name: &str, script: &str| {
        let result = call(&site.url("paywall", &format!("/mcp/{name}")), "", "shell", script, json!({})).await.unwrap();
        result["content"][0]["text"].as_str().unwrap().to_owned()
    };

    assert_eq!(shell("first", "echo $KEY").await, "token of the first");
    assert_eq!(shell("second", "echo kept > file; cat file").await, "kept");
    assert_eq!(site.read("second/file"), "kept\n");
    for name in ["first", "second"] {
        for file in ["../keys/payer.key", "../bursar.yaml", "../notes/first.token"] {
            assert!(shell(name, &format!("cat {file}")).await.contains("Permission denied"), "{name}: {file}");
        }
    }
}

#[tokio::test]
async fn init_sells_a_command_with_a_relative_path_and_its_arguments_as_they_were_typed() {
    let project = TempDir::new().unwrap();
    fs::create_dir(project.path().join("notes")).unwrap();
    fs::write(project.path().join("server.sh"), format!("printf '%s\\0' \"$@\" > notes/arguments\n{SERVER}")).unwrap();
    let odd = [
        "-y",
        "--",
        "",
        "two words",
        "${HOME}",
        "$${A",
        "\"a\": 'b' # \\n",
        "line\nbreak\u{85}é😀",
        "007",
        "null",
        "--price",
    ];

    let init = bursar(
        project.path(),
        &[&["init", "shop", "--price", "$0.03", "--command", "sh", "./server.sh"], &odd[..]].concat(),
    );

    assert!(init.status == 0 && init.out.contains("--price comes after --command"), "{init:#?}");
    let site = Site::adopt(project.path().join("shop")).await;
    let seller = Seller { site, home: TempDir::new().unwrap() };
    let (site, _server) = (&seller.site, seller.serve().await);
    let script = "cat shop/keys/payer.key";
    let bought = site.buy(&site.token("alice"), "shell", script).await;
    assert!(bought["content"][0]["text"].as_str().unwrap().contains("Permission denied"), "{bought}");
    assert_eq!(site.balance(VENDOR).await, 30_000);
    let received = fs::read_to_string(project.path().join("notes/arguments")).unwrap();
    assert_eq!(received.split_terminator('\0').collect::<Vec<_>>(), odd);
}

#[tokio::test]
async fn check_online_tries_the_server_in_the_sandbox_too() {
    let seller = Seller::new(&[]).await;
    let output = seller.bursar(&["check", "--online"]).output().unwrap();
    assert!(!String::from_utf8_lossy(&output.stderr).contains("upstream.command"), "{output:?}");
    assert_eq!(seller.site.read("notes/read-at-start"), SERVER);
}

#[tokio::test]
async fn a_setup_that_no_sandbox_can_make_safe_is_refused_with_the_reason() {
    let assert_refused = |site: &Site, reason: &str| {
        for command in ["check", "serve"] {
            let ran = site.run(&[command]);
            assert!(ran.status == 2 && ran.err.contains("upstream.command") && ran.err.contains(reason), "{ran:?}");
        }
    };
    let Seller { site, .. } = Seller::new(&["sandbox: false"]).await;
    assert_refused(&site, "`sandbox` is off, and the working folder is");
    site.edit("bursar.yaml", "sandbox: false", "sandbox: false\n    cwd: notes");
    site.ok(&["check"]);

    let Seller { site, .. } = Seller::new(&[]).await;
    fs::hard_link(site.path("keys/payer.key"), site.path("notes/copy")).unwrap();
    assert_refused(&site, "payer.key has another hard link");
    fs::remove_file(site.path("notes/copy")).unwrap();
    site.edit("bursar.yaml", "[sh, server.sh]", "[sh, server.sh, ./keys]");
    assert_refused(&site, "argument 2 leads to");
}

#[tokio::test]
async fn the_socket_that_a_postgres_url_names_counts_as_bursars() {
    let Seller { site, .. } = Seller::new(&[]).await;
    site.write("notes/.s.PGSQL.5432", "");
    site.edit("bursar.yaml", "[sh, server.sh]", "[sh, server.sh, notes/.s.PGSQL.5432]");
    let rest = site.read("bursar.yaml").replace("\ndatabase:", "\n# database:");
    let folder = site.path("notes").display().to_string();
    for url in [format!("postgres:///shop?host={folder}"), format!("postgres://me@{}/shop", folder.replace('/', "%2F"))]
    {
        site.write("bursar.yaml", &format!("{rest}\ndatabase: '{url}'\n"));
        let ran = site.run(&["check"]);
        assert!(ran.err.contains(".s.PGSQL.5432, which is Bursar's"), "{url}: {ran:?}");
    }
}

#[tokio::test]
async fn a_hidden_env_file_in_the_working_folder_is_refused_with_remedies_that_work() {
    let Seller { site, .. } = Seller::new(&["env: { TOOLS: '${PATH}' }"]).await;
    site.write(".env", "COLOUR=green\n");
    site.ok(&["check"]);

    site.write(".env", "PATH=/bin\n");
    for command in ["check", "serve"] {
        let ran = site.run(&[command]);
        assert!(ran.status == 2 && ran.err.contains("rename it to bursar.env"), "{ran:?}");
    }

    fs::rename(site.path(".env"), site.path("bursar.env")).unwrap();
    site.ok(&["check"]);
    fs::rename(site.path("bursar.env"), site.path(".env")).unwrap();
    site.edit("bursar.yaml", "[sh, server.sh]", "[sh, ../server.sh]\n    cwd: notes");
    site.ok(&["check"]);
}

#[tokio::test]
async fn a_server_can_neither_change_nor_create_what_runs_at_login() {
    let seller = Seller::new(&[]).await;
    let (site, home) = (&seller.site, seller.home.path());
    fs::create_dir_all(home.join(".config/systemd/user")).unwrap();
    let _server = seller.serve().await;

    for path in [".bashrc", ".ssh", ".config/environment.d", ".config/systemd/user/a.service", ".local"] {
        let path = home.join(path);
        for make in ["touch", "mkdir"] {
            let said = seller.shell(&format!("{make} {}", path.display())).await;
            assert!(said.contains("Permission denied") && !path.exists(), "{make} {path:?}: {said}");
        }
    }
    assert_eq!(seller.shell("mkdir -p ~/.config/tool ~/.local/share/tool && echo made").await, "made");
    let bought = call(&site.url("gateway", "/mcp"), &site.token("alice"), "report.run", "echo sold", json!({})).await;
    assert_eq!((&bought.unwrap()["content"][0]["text"], site.balance(VENDOR).await), (&json!("sold"), 20_000));
}
