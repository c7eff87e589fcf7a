//! A folder made by `bursar init`, moved to free ports, and the real binary run in it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Output};
use std::time::Duration;

use bursar_chain::{Chain, HttpTransport, Tuning};
use bursar_money::Address;
use bursar_testkit::database::Database;
use reqwest::RequestBuilder;
use reqwest::redirect::Policy;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpSocket;

pub const BURSAR: &str = env!("CARGO_BIN_EXE_bursar");
/// The payee that `init` writes.
pub const VENDOR: Address = Address::repeat_byte(0x11);
/// What `init` gives the payer, in units.
pub const FUNDS: u128 = 1_000_000_000;

const PORTS: [(&str, u16); 6] =
    [("gateway", 3000), ("paywall", 4021), ("facilitator", 4025), ("admin", 4050), ("devnet", 8545), ("tools", 9000)];

pub struct Site {
    folder: PathBuf,
    /// What removes the folder, unless the test does.
    _temporary: Option<TempDir>,
    ports: BTreeMap<&'static str, Port>,
    pub database: Database,
}

/// A port that stays ours while no server has it, so that a restart finds it free.
pub struct Port(TcpSocket);

/// A `bursar serve` process. Dropping it is `kill -9`.
pub struct Server {
    child: Child,
    log: PathBuf,
}

#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub out: String,
    pub err: String,
}

pub fn bursar(folder: &Path, args: &[&str]) -> Ran {
    Command::new(BURSAR).current_dir(folder).env_remove("BURSAR_TOKEN").args(args).output().unwrap().into()
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { status: output.status.code().unwrap(), out: text(output.stdout), err: text(output.stderr) }
    }
}

/// Polls until `probe` gives something. The bound only turns a hang into a failure.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    for _ in 0..2400 {
        if let Some(found) = probe().await {
            return found;
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    panic!("it never happened that {what}");
}

pub fn http() -> reqwest::Client {
    bursar_testkit::http::client()
}

/// Calls a tool with a bare request, and returns its result. `meta` is the call's `_meta`.
pub async fn call(url: &str, token: &str, tool: &str, text: &str, meta: Value) -> reqwest::Result<Value> {
    call_by(http().post(url).bearer_auth(token), tool, text, meta).await
}

/// The same, on a request that has its URL and credentials.
pub async fn call_by(request: RequestBuilder, tool: &str, text: &str, meta: Value) -> reqwest::Result<Value> {
    let params = json!({ "name": tool, "arguments": { "text": text }, "_meta": meta });
    let request = request.header("accept", "application/json, text/event-stream");
    let body = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params });
    let reply: Value = request.json(&body).send().await?.json().await?;
    assert!(reply["result"].is_object(), "{reply}");
    Ok(reply["result"].clone())
}

pub fn refusal(result: &Value) -> Option<&str> {
    result["_meta"]["bursar/refusal"]["code"].as_str()
}

impl Port {
    pub fn reserve() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        Self(socket)
    }

    pub fn number(&self) -> u16 {
        self.0.local_addr().unwrap().port()
    }
}

impl Site {
    pub async fn new() -> Self {
        Self::with(&[]).await
    }

    /// With these arguments to `init`. It uses PostgreSQL when the tests do.
    pub async fn with(init_args: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        let ran = bursar(folder.path(), &[&["init"], init_args].concat());
        assert_eq!(ran.status, 0, "{init_args:?}: {ran:#?}");
        let site = Self::adopt(folder.path().to_owned()).await;
        Self { _temporary: Some(folder), ..site }
    }

    /// A folder in which `init` has run.
    pub async fn adopt(folder: PathBuf) -> Self {
        let ports = PORTS.map(|(role, _)| (role, Port::reserve())).into();
        let site = Self { folder, _temporary: None, ports, database: Database::fresh().await };
        let mut yaml =
            site.read("bursar.yaml").replace("finality: latest", "pollInterval: 100ms\n    finality: latest");
        for (role, usual) in PORTS {
            let port = site.port(role);
            for end in ["\n", "/", "\"", " "] {
                yaml = yaml.replace(&format!("127.0.0.1:{usual}{end}"), &format!("127.0.0.1:{port}{end}"));
            }
            yaml = yaml.replace(&format!("port: {usual}\n"), &format!("port: {port}\n"));
        }
        site.write("bursar.yaml", &yaml);
        if let Some(url) = site.database.url() {
            site.edit("bursar.yaml", "# database: ${DATABASE_URL}", &format!("database: \"{url}\""));
            site.ok(&["migrate"]);
        }
        site
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.folder.join(file)
    }

    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path(file)).unwrap()
    }

    pub fn write(&self, file: &str, content: &str) {
        fs::write(self.path(file), content).unwrap();
    }

    /// Replaces the first `from`, which must be there.
    pub fn edit(&self, file: &str, from: &str, to: &str) {
        let content = self.read(file);
        assert!(content.contains(from), "{file} has no {from:?}:\n{content}");
        self.write(file, &content.replacen(from, to, 1));
    }

    pub fn port(&self, role: &str) -> u16 {
        self.ports[role].number()
    }

    pub fn url(&self, role: &str, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port(role))
    }

    /// Blocks, so a test that serves something itself needs the multi-threaded runtime.
    pub fn run(&self, args: &[&str]) -> Ran {
        bursar(&self.folder, args)
    }

    /// The output of a command that must succeed.
    pub fn ok(&self, args: &[&str]) -> String {
        let ran = self.run(args);
        assert_eq!(ran.status, 0, "{args:?}: {ran:#?}");
        ran.out
    }

    /// A report's rows.
    pub fn rows(&self, args: &[&str]) -> Vec<Value> {
        serde_json::from_str(&self.ok(&[args, &["--json"]].concat())).unwrap()
    }

    pub fn token(&self, agent: &str) -> String {
        self.ok(&["token", "--sub", agent]).trim().to_owned()
    }

    /// Runs `bursar.yaml`, and waits until it is up.
    pub async fn serve(&self) -> Server {
        self.serve_file("bursar.yaml", &self.url("admin", "/healthz")).await
    }

    /// A role can be up a moment before it is ready, as the paywall is until its facilitator has answered.
    pub async fn wait_until_ready(&self, role: &str) {
        let is_ready = async || http().get(self.url(role, "/readyz")).send().await.unwrap().status() == 200;
        eventually(&format!("the {role} is ready"), async || is_ready().await.then_some(())).await;
    }

    /// Runs another file, and waits until `health` answers.
    pub async fn serve_file(&self, file: &str, health: &str) -> Server {
        // `scripts/chaos` names an optimised build.
        let mut command = Command::new(std::env::var_os("BURSAR").unwrap_or(BURSAR.into()));
        command.current_dir(self.path("")).args(["serve", "-c", file]);
        Server::start(command, self.path(&format!("{file}.log")), health).await
    }

    /// An agent buys through the gateway.
    pub async fn buy(&self, token: &str, tool: &str, text: &str) -> Value {
        call(&self.url("gateway", "/mcp"), token, tool, text, json!({})).await.unwrap()
    }

    /// Signs in as the admin, and gives a function that opens a page of the console.
    pub async fn console(&self) -> impl AsyncFn(&str) -> String {
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).redirect(Policy::none()).build().unwrap();
        let form =
            client.post(self.url("admin", "/sign-in")).header("content-type", "application/x-www-form-urlencoded");
        let welcome = form.body(format!("token={}", self.read("keys/admin.token").trim())).send().await.unwrap();
        let cookie = welcome.headers()["set-cookie"].to_str().unwrap().split(';').next().unwrap().to_owned();
        async move |path: &str| {
            let answer =
                http().get(self.url("admin", &format!("/{path}"))).header("cookie", &cookie).send().await.unwrap();
            answer.error_for_status().unwrap().text().await.unwrap()
        }
    }

    pub fn chain(&self) -> Chain {
        let transport = HttpTransport::new(self.url("devnet", "").parse().unwrap());
        let tuning = Tuning { finality: bursar_chain::Finality::Latest, ..Tuning::default() };
        Chain::new(bursar_devnet::NETWORK, std::sync::Arc::new(transport), tuning)
    }

    /// What the devnet says, in units.
    pub async fn balance(&self, owner: Address) -> u128 {
        let chain = self.chain();
        chain.balance(bursar_devnet::TOKEN, owner, &chain.head().await.unwrap()).await.unwrap()
    }

    pub fn payer(&self) -> Address {
        self.rows(&["wallet"])[0]["address"].as_str().unwrap().parse().unwrap()
    }
}

impl Server {
    /// Spawns it, and waits until `health` answers.
    pub async fn start(command: Command, log: PathBuf, health: &str) -> Self {
        let mut server = Self::spawn(command, log);
        eventually("the server answered", async || {
            assert!(server.is_running(), "the server exited");
            http().get(health).send().await.ok()
        })
        .await;
        server
    }

    /// Appends its standard error to `log`, and does not wait for it to be up.
    pub fn spawn(mut command: Command, log: PathBuf) -> Self {
        let errors = File::options().create(true).append(true).open(&log).unwrap();
        Self { child: command.stderr(errors).spawn().unwrap(), log }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    /// Sends a signal, named as `kill` names it.
    pub fn signal(&self, name: &str) {
        assert!(Command::new("kill").args(["-s", name, &self.id().to_string()]).status().unwrap().success());
    }

    pub async fn exit(&mut self) -> ExitStatus {
        eventually("the server exited", async || self.child.try_wait().unwrap()).await
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
        if std::thread::panicking() {
            let log = fs::read_to_string(&self.log).unwrap_or_default();
            let last: Vec<_> = log.lines().rev().take(30).collect();
            last.iter().rev().for_each(|line| eprintln!("{}: {line}", self.log.display()));
        }
    }
}
