//! What `deploy/prepare` writes for systemd, moved to free ports and a temporary folder, with the payment key in SoftHSM.
//!
//! Under root each role runs as a numeric user that has no account. Otherwise all run as the test's own user.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use bursar_money::Address;
use reqwest::{Certificate, Client, Identity};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::address_in;
use crate::site::{BURSAR, Port, Server, Site, call_by, eventually};

pub const ROLES: [&str; 5] = ["gateway", "authority", "signer", "paywall", "facilitator"];
/// Of every tool, in units.
pub const PRICE: u128 = 1000;
pub const PIN: &str = "746281";
pub const MODULE: &str = "/usr/lib/softhsm/libsofthsm2.so";

/// In the range that Debian reserves and never hands out by itself.
const FIRST_ID: u32 = 64901;
/// The five roles' come first, in the order of [`ROLES`].
const PORTS: [u16; 13] = [3000, 4030, 4040, 4021, 4025, 4050, 4051, 9000, 9461, 9462, 9463, 9464, 9465];

pub struct Fleet {
    servers: BTreeMap<&'static str, Server>,
    pub payer: Address,
    token: String,
    ports: [Port; PORTS.len()],
    /// Only its devnet is used.
    chain: Site,
    root: TempDir,
}

#[derive(Clone)]
pub struct Agent {
    client: Client,
    url: String,
    pub token: String,
}

pub fn prepare(target: &str, folder: &Path, rpc: &str, first_gid: u32) {
    let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/prepare"));
    output(script.arg(target).arg(folder).arg(rpc).env("BURSAR", BURSAR).env("FIRST_GID", first_gid.to_string()));
}

/// What a command that must succeed prints.
pub fn output(command: &mut Command) -> String {
    let ran = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(ran.status.success(), "{command:?}: {}", String::from_utf8_lossy(&ran.stderr));
    String::from_utf8(ran.stdout).unwrap()
}

impl Fleet {
    /// Everything but the processes.
    pub async fn prepare() -> Self {
        let (root, chain, ports) = (TempDir::new().unwrap(), Site::new().await, PORTS.map(|_| Port::reserve()));
        fs::set_permissions(root.path(), Permissions::from_mode(0o755)).unwrap();
        // Other users may not be able to reach the build's folder.
        output(Command::new("install").args(["-m", "755", BURSAR]).arg(root.path()));
        prepare("systemd", &root.path().join("etc"), &chain.url("devnet", ""), FIRST_ID);
        let mut fleet =
            Self { servers: BTreeMap::new(), payer: Address::ZERO, token: String::new(), ports, chain, root };

        for folder in ROLES.into_iter().chain(["operator"]) {
            let file = format!("{folder}/bursar.yaml");
            fleet.write(&file, &fleet.relocated(fleet.read(&file)));
        }
        for role in ROLES {
            let state = fleet.state(role);
            fs::create_dir(&state).unwrap();
            fs::set_permissions(&state, Permissions::from_mode(0o700)).unwrap();
            chown(&state, fleet.id(role), fleet.id(role)).unwrap();
            output(fleet.bursar(role).arg("migrate"));
        }
        fleet.move_key_to_device();
        fleet.payer = address_in(&output(fleet.bursar("signer").arg("keys")));
        fleet.token =
            output(Command::new(BURSAR).current_dir(fleet.path("operator")).args(["token", "--sub", "alice"]));
        fleet
    }

    pub async fn start() -> Self {
        let mut fleet = Self::prepare().await;
        let (payer, relayer) = (fleet.payer, address_in(&output(fleet.bursar("facilitator").arg("keys"))));
        let accounts = json!([{ "address": payer, "balance": "$1000" }, { "address": relayer }]);
        let devnet = json!({ "devnet": { "port": fleet.chain.port("devnet"), "accounts": accounts } });
        fleet.chain.write("devnet.yaml", &devnet.to_string());
        fleet
            .servers
            .insert("devnet", fleet.chain.serve_file("devnet.yaml", &fleet.chain.url("devnet", "/healthz")).await);
        for role in ROLES.into_iter().rev() {
            fleet.serve(role).await;
        }
        fleet
    }

    /// Starts a role, killing its earlier process, and waits until it is ready.
    pub async fn serve(&mut self, role: &'static str) {
        self.servers.remove(role);
        let mut command = self.bursar(role);
        command.arg("serve");
        let mut server = Server::spawn(command, self.root.path().join(format!("{role}.log")));
        eventually("the role was ready", async || {
            assert!(server.is_running(), "the {role} exited");
            self.is_ready(role).await.then_some(())
        })
        .await;
        self.servers.insert(role, server);
    }

    pub async fn is_ready(&self, role: &str) -> bool {
        let answer = self.client(Some("gateway")).get(self.url(role, "/readyz")).send().await;
        answer.is_ok_and(|answer| answer.status().is_success())
    }

    /// A program, as the role's user, in the role's folder.
    pub fn run(&self, role: &str, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.path(role)).env("SOFTHSM2_CONF", self.state("signer").join("softhsm2.conf"));
        if let Some(id) = self.id(role) {
            command.uid(id).gid(id);
        }
        command
    }

    pub fn bursar(&self, role: &str) -> Command {
        self.run(role, self.root.path().join("bursar"))
    }

    pub fn generate_key(&self, curve: &str, label: &str) {
        let login = ["--module", MODULE, "--token-label", "bursar", "--pin", PIN];
        output(self.run("signer", "pkcs11-tool").args(login).args([
            "--keypairgen",
            "--key-type",
            curve,
            "--label",
            label,
        ]));
    }

    /// Whether `reader`'s process could read a file of `keeper`'s. With only one user, its mode has to say.
    pub fn can_read(&self, reader: &str, keeper: &str, file: &Path) -> bool {
        if self.id(reader).is_some() {
            return self.run(reader, "head").arg("-c1").arg(file).output().unwrap().status.success();
        }
        reader == keeper || file.ancestors().all(|path| path.metadata().unwrap().mode() & 0o005 != 0)
    }

    /// Its configuration and its state, which for the signer includes the device's own files.
    pub fn files_of(&self, keeper: &str) -> Vec<PathBuf> {
        let folders = [self.path(keeper), self.state(keeper)].into_iter().filter(|folder| folder.exists());
        output(Command::new("find").args(folders).args(["-type", "f"])).lines().map(PathBuf::from).collect()
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.root.path().join("etc").join(file)
    }

    pub fn state(&self, role: &str) -> PathBuf {
        self.root.path().join(role)
    }

    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path(file)).unwrap()
    }

    pub fn write(&self, file: &str, content: &str) {
        fs::write(self.path(file), content).unwrap();
    }

    pub fn url(&self, role: &str, path: &str) -> String {
        format!("https://127.0.0.1:{}{path}", self.ports[index(role)].number())
    }

    /// One that trusts the deployment's authority alone, and shows the certificate of the role `holder`.
    pub fn client(&self, holder: Option<&str>) -> Client {
        let authority = Certificate::from_pem(self.read("operator/ca.pem").as_bytes()).unwrap();
        let pem = holder.map(|role| self.read(&format!("{role}/tls.pem")) + &self.read(&format!("{role}/tls.key")));
        let identity = pem.map(|pem| Identity::from_pem(pem.as_bytes()).unwrap());
        let builder = Client::builder().no_proxy().tls_certs_only([authority]);
        identity.into_iter().fold(builder, |builder, identity| builder.identity(identity)).build().unwrap()
    }

    pub fn agent(&self) -> Agent {
        Agent { client: self.client(None), url: self.url("gateway", "/mcp"), token: self.token.trim().into() }
    }

    pub fn log(&self, role: &str) -> String {
        self.servers[role].log()
    }

    pub async fn logs(&self, role: &str, text: &str) {
        eventually(&format!("the {role} logged {text:?}"), async || self.log(role).contains(text).then_some(())).await;
    }

    pub fn rpc_url(&self) -> String {
        self.chain.url("devnet", "")
    }

    pub async fn balance(&self, owner: Address) -> u128 {
        self.chain.balance(owner).await
    }

    fn id(&self, role: &str) -> Option<u32> {
        (self.root.path().metadata().unwrap().uid() == 0).then(|| FIRST_ID + index(role) as u32)
    }

    fn relocated(&self, mut yaml: String) -> String {
        for (usual, port) in PORTS.iter().zip(&self.ports) {
            for (start, end) in [("port: ", "\n"), ("127.0.0.1:", "\n"), ("127.0.0.1:", "/"), ("127.0.0.1:", " ")] {
                yaml = yaml.replace(&format!("{start}{usual}{end}"), &format!("{start}{}{end}", port.number()));
            }
        }
        yaml.replace("/var/lib/bursar", self.root.path().to_str().unwrap())
            .replace("finality: finalized", "finality: latest\n    pollInterval: 100ms")
    }

    /// The key is made inside the device, and the signer's key file is deleted.
    fn move_key_to_device(&self) {
        let tokens = self.state("signer").join("tokens");
        output(self.run("signer", "mkdir").arg(&tokens));
        let settings = format!("directories.tokendir = {}\n", tokens.display());
        fs::write(self.state("signer").join("softhsm2.conf"), settings).unwrap();
        let token = ["--init-token", "--free", "--label", "bursar", "--so-pin", "918273", "--pin", PIN];
        output(self.run("signer", "softhsm2-util").args(token));
        self.generate_key("EC:secp256k1", "payer");

        fs::rename(self.path("signer/payer.key"), self.path("signer/pin")).unwrap();
        self.write("signer/pin", PIN);
        let device = format!("{{ pkcs11: {{ module: {MODULE}, token: bursar, label: payer, pin: {{ file: pin }} }} }}");
        self.write("signer/bursar.yaml", &self.read("signer/bursar.yaml").replace("{ file: payer.key }", &device));
    }
}

impl Agent {
    pub async fn buy(self, tool: &str) -> Value {
        call_by(self.client.post(self.url).bearer_auth(self.token), tool, "one two", json!({})).await.unwrap()
    }
}

fn index(role: &str) -> usize {
    ROLES.iter().position(|name| *name == role).unwrap()
}
