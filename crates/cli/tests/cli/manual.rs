//! The manual: its guides are followed as they are written, and its links and schemas are current.
//!
//! In a guide, each `sh` block is typed into one shell, and each `yaml` block that opens with a file's name is edited
//! into that file. Only the ports differ, and a new wallet's address is put in for its placeholder.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use axum::http::HeaderMap;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpListener;

use crate::site::{BURSAR, Port, Server, bursar, eventually};

const OWN_SERVER: u16 = 8000;
const WHILE_STOPPED: &str = ", with the server stopped";

struct Reader {
    home: TempDir,
    folder: PathBuf,
    ports: BTreeMap<u16, Port>,
    servers: Vec<Server>,
    printed: String,
}

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// All that the commands of a page printed.
async fn follow(page: &str) -> String {
    follow_with(page, None).await
}

/// The same for a reader whose own server is this API, and not the sample tools.
async fn follow_with(page: &str, api: Option<Router>) -> String {
    let (home, ports) = (TempDir::new().unwrap(), [3000, 4021, 4025, 4050, 8545, 9000, OWN_SERVER]);
    let (folder, ports) = (home.path().to_owned(), ports.map(|usual| (usual, Port::reserve())).into());
    let mut reader = Reader { home, folder, ports, servers: Vec::new(), printed: String::new() };
    if let Some(api) = api {
        let listener = TcpListener::bind(("127.0.0.1", reader.ports[&OWN_SERVER].number())).await.unwrap();
        tokio::spawn(axum::serve(listener, api).into_future());
    } else {
        let tools = reader.moved(&format!("sampleTools:\n  port: {OWN_SERVER}\n"));
        fs::write(reader.folder.join("bursar.yaml"), tools).unwrap();
        reader.serve().await;
    }

    let text = reader.moved(&fs::read_to_string(repository().join(page)).unwrap());
    for block in text.split("```").skip(1).step_by(2) {
        if let Some(commands) = block.strip_prefix("sh\n") {
            for command in commands.replace("\\\n", " ").lines() {
                reader.type_in(command).await;
            }
        } else if let Some((file, changes)) = block.strip_prefix("yaml\n# ").and_then(|it| it.split_once('\n')) {
            match file.strip_suffix(WHILE_STOPPED) {
                Some(file) => reader.stop_and_edit(file, changes).await,
                None => reader.edit(file, changes).await,
            }
        }
    }
    reader.printed
}

impl Reader {
    fn moved(&self, text: &str) -> String {
        self.ports.iter().fold(text.to_owned(), |text, (usual, port)| {
            let ends = ["\n", "/", "\"", " "].into_iter();
            ends.flat_map(|end| [("127.0.0.1:", end), ("port: ", end)]).fold(text, |text, (start, end)| {
                text.replace(&format!("{start}{usual}{end}"), &format!("{start}{}{end}", port.number()))
            })
        })
    }

    async fn type_in(&mut self, command: &str) {
        if command == "bursar serve" {
            return self.serve().await;
        }
        if let Some(folder) = command.strip_prefix("cd ") {
            return self.folder.push(folder);
        }
        let reloads = |reader: &Self| {
            reader.servers.last().map_or(0, |it| it.log().matches("reloaded the configuration").count())
        };
        let reloads_before = reloads(self);
        let script = format!("touch ~/variables; set -a; . ~/variables; {command}\ndeclare -px > ~/variables");
        let path = format!("{}:{}", Path::new(BURSAR).parent().unwrap().display(), std::env::var("PATH").unwrap());
        let mut shell = Command::new("bash");
        shell.args(["-euc", &script]).current_dir(&self.folder).env_clear().env("PATH", path);
        let ran = shell.env("HOME", self.home.path()).env("BASE_RPC_URL", "http://127.0.0.1:1").output().unwrap();
        let printed = String::from_utf8([ran.stdout, ran.stderr].join(&b'\n')).unwrap();
        assert!(ran.status.success(), "{command}: {printed}");
        self.printed += &printed;
        if printed.contains("Added to ") {
            eventually("the server reloaded", async || (reloads(self) > reloads_before).then_some(())).await;
        }
    }

    async fn serve(&mut self) {
        let file = self.folder.join("bursar.yaml");
        fs::write(&file, self.moved(&fs::read_to_string(&file).unwrap())).unwrap();
        let mut command = Command::new(BURSAR);
        command.current_dir(&self.folder).arg("serve");
        let server = self.servers.push_mut(Server::spawn(command, self.folder.join("log")));
        eventually("the server listened", async || {
            assert!(server.is_running(), "the server exited");
            server.log().contains("listening").then_some(())
        })
        .await;
    }

    async fn stop_and_edit(&mut self, file: &str, changes: &str) {
        let mut server = self.servers.pop().unwrap();
        server.signal("INT");
        server.exit().await;
        fs::remove_file(self.folder.join("log")).unwrap();
        self.write(file, changes);
    }

    fn write(&self, file: &str, changes: &str) {
        let wallet = self.printed.rsplit_once("the key of the wallet ").map_or("", |(_, rest)| &rest[..42]);
        let file = self.folder.join(file);
        let mut content: Value = serde_saphyr::from_str(&fs::read_to_string(&file).unwrap()).unwrap();
        merge(&mut content, serde_saphyr::from_str(&changes.replace("0xREFUND_WALLET", wallet)).unwrap());
        fs::write(file, format!("{content:#}")).unwrap();
    }

    async fn edit(&mut self, file: &str, changes: &str) {
        let server = self.servers.last().unwrap();
        let reloads = || server.log().matches("reloaded the configuration").count();
        let before = reloads();
        self.write(file, changes);
        eventually("the server reloaded", async || {
            assert!(!server.log().contains("rejected the new configuration"));
            (reloads() > before).then_some(())
        })
        .await;
    }
}

fn merge(into: &mut Value, changes: Value) {
    match changes {
        Value::Object(members) => members.into_iter().for_each(|(key, value)| merge(&mut into[key], value)),
        other => *into = other,
    }
}

/// The units of each payment that `bursar call` reported.
fn paid(printed: &str) -> Vec<&str> {
    printed.lines().filter_map(|line| line.strip_prefix("Paid ")?.split(' ').next()).collect()
}

#[tokio::test]
async fn the_readme_buys_a_call() {
    assert_eq!(paid(&follow("README.md").await), ["1100", "90"]);
}

#[tokio::test]
async fn the_selling_guide_sells_at_the_first_price_and_then_at_the_new_one() {
    let printed = follow("docs/guides/selling.md").await;
    assert_eq!(paid(&printed), ["20000", "50000"]);
    assert!(printed.lines().any(|row| row.starts_with("report.size") && row.contains("0.07")), "{printed}");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_api_guide_goes_from_a_first_sale_to_closed_books() {
    let today = async |headers: HeaderMap| Json(json!({ "soldTo": headers["bursar-payer"].to_str().unwrap() }));
    let api = Router::new()
        .route("/v1/today/{city}", get(today))
        .route("/v1/summaries", post(async || Json(json!({ "usage": { "tokens": 6 } }))))
        .route("/v1/health", get(async || "in good health"));

    let printed = follow_with("docs/guides/selling-an-api.md", Some(api)).await;

    assert_eq!(paid(&printed), ["20000", "600", "10000"]);
    assert!(printed.contains(r#"{"soldTo":"0x"#) && printed.contains("in good health"), "{printed}");
    assert!(printed.lines().any(|row| row.contains("weather POST /summaries") && row.contains("0.0006")), "{printed}");
    for words in ["PAYER_BLOCKED", "It was refused.", "This adds up to the chain. The period is closed."] {
        assert!(printed.contains(words), "{words}: {printed}");
    }
    let has_total =
        |cells: [&str; 2]| printed.lines().any(|row| cells.iter().all(|it| row.split(',').any(|cell| cell == *it)));
    assert!(
        [["net", "0.0256"], ["refundsMade", "0.005"], ["received", "0.0306"]].into_iter().all(has_total),
        "{printed}"
    );
}

#[tokio::test]
async fn the_budgets_guide_charges_three_agents_and_their_teams() {
    let printed = follow("docs/guides/budgets.md").await;
    assert_eq!(paid(&printed), ["20000", "20000", "1100"]);
    assert!(printed.lines().any(|line| line.contains("research") && line.contains("$49.96")), "{printed}");
}

#[tokio::test]
async fn the_vendors_guide_buys_from_the_new_vendor() {
    let printed = follow("docs/guides/vendors.md").await;
    assert_eq!(paid(&printed), ["20000"]);
    assert!(printed.lines().any(|row| row.contains("my-agent") && row.contains("acme")), "{printed}");
}

#[tokio::test]
async fn the_clients_guide_lists_the_tools_over_stdio() {
    let printed = follow("docs/guides/clients.md").await;
    assert!(printed.contains("wordfreq"), "{printed}");
}

#[tokio::test]
async fn the_base_guide_makes_two_sound_configurations() {
    assert_eq!(follow("docs/guides/base.md").await.matches("is in order").count(), 2);
}

#[test]
fn the_published_schemas_are_what_the_binary_prints() {
    for name in ["config", "policy"] {
        let (file, printed) = (format!("docs/schema/{name}.json"), bursar(&repository(), &["schema", name]).out);
        assert!(fs::read_to_string(repository().join(&file)).unwrap() == printed, "run: bursar schema {name} > {file}");
    }
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| -> String {
        let kept =
            heading.trim_start_matches('#').trim().chars().filter(|it| it.is_alphanumeric() || " -_".contains(*it));
        kept.collect::<String>().to_lowercase().replace(' ', "-")
    };
    let files = ["", "docs", "docs/guides"].into_iter().flat_map(|it| fs::read_dir(repository().join(it)).unwrap());
    let (mut links, mut broken) = (0, Vec::new());
    for page in files.map(|file| file.unwrap().path()).filter(|file| file.extension().is_some_and(|it| it == "md")) {
        let text = fs::read_to_string(&page).unwrap();
        for link in text.split("](").skip(1).filter_map(|rest| rest.split(')').next()).filter(|it| !it.contains("://"))
        {
            let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
            let file = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = |text: String| text.lines().any(|line| line.starts_with('#') && anchor(line) == wanted);
            if !file.exists() || !wanted.is_empty() && !has_heading(fs::read_to_string(file).unwrap()) {
                broken.push(format!("{}: {link}", page.display()));
            }
            links += 1;
        }
    }
    assert!(links > 100 && broken.is_empty(), "{broken:#?}");
}
