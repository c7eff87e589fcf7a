//! `bursar login`, and a gateway that uses what it stored.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use bursar_testkit::oauth::{CLIENT, CLIENT_SECRET, Fields, MockIssuer, ProtectedMcp};
use serde_json::{Value, json};

use crate::site::{BURSAR, Ran, Site, http};

struct LoginSetup {
    site: Site,
    issuer: MockIssuer,
    vendor: ProtectedMcp,
}

#[derive(Clone, Copy, PartialEq)]
enum Browser {
    Here,
    Elsewhere,
}

impl LoginSetup {
    /// `gateway.yaml` has a gateway alone, with one target that needs a sign-in and one that does not.
    async fn new() -> Self {
        let (site, issuer) = (Site::new().await, MockIssuer::start().await);
        let setup = Self { vendor: issuer.protect().await, site, issuer };
        setup.configure("login", json!({ "redirectUri": "http://127.0.0.1:0/back" }));
        setup
    }

    fn configure(&self, kind: &str, mut client: Value) {
        (client["issuer"], client["clientId"]) = (json!(self.issuer.url), json!(CLIENT));
        client["clientSecret"] = json!(CLIENT_SECRET);
        let mcp = json!({ "host": self.vendor.url });
        let acme = json!({ "name": "acme", "mcp": mcp, "policies": { "backendAuth": { kind: client } } });
        let gateway = json!({ "port": self.site.port("gateway"), "targets": [acme, { "name": "open", "mcp": mcp }] });
        let config = json!({ "dataDir": "own", "database": self.site.database.url(), "gateway": gateway });
        self.site.write("gateway.yaml", &format!("{config:#}"));
    }

    fn run(&self, args: &[&str]) -> Ran {
        self.site.run(&[&["-c", "gateway.yaml"], args].concat())
    }

    async fn log_in(&self, browser: Browser, tamper: impl FnOnce(&mut Fields)) -> Ran {
        let mut command = Command::new(BURSAR);
        command.current_dir(self.site.path("")).args(["-c", "gateway.yaml", "login", "acme", "--scope", "more"]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        let Some(address) = lines.next() else { panic!("{:?}", child.wait_with_output()) };
        let back = self.issuer.approve(&address, tamper);
        match browser {
            Browser::Here => {
                assert!(http().get(back).send().await.unwrap().text().await.unwrap().contains("Bursar is"))
            }
            Browser::Elsewhere => write!(child.stdin.as_ref().unwrap(), "what?\n {back}\r\n").unwrap(),
        }
        let (out, output) = (lines.collect(), child.wait_with_output().unwrap());
        Ran { status: output.status.code().unwrap(), out, err: String::from_utf8(output.stderr).unwrap() }
    }

    async fn serve(&self) -> crate::site::Server {
        self.site.serve_file("gateway.yaml", &self.site.url("gateway", "/healthz")).await
    }

    /// The status and the whole answer, headers too, of an agent's call with a token of its own.
    async fn call(&self, target: &str) -> (u16, String) {
        let body = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": { "name": "echo" } });
        let request = http().post(self.site.url("gateway", &format!("/mcp/{target}"))).bearer_auth("the-agents");
        let answer = request.json(&body).send().await.unwrap();
        (answer.status().as_u16(), format!("{:?}", answer.headers().clone()) + &answer.text().await.unwrap())
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_gateway_reaches_the_vendor_that_it_was_signed_in_to_and_shows_the_token_to_nobody_else() {
    let setup = LoginSetup::new().await;
    let before = setup.run(&["check"]);
    assert!(before.status == 2 && before.err.contains("`bursar login` makes it"), "{before:#?}");

    let ran = setup.log_in(Browser::Here, |_| {}).await;

    assert_eq!(
        (ran.status, &ran.out),
        (0, &format!("Signed in to acme with {} (tools more offline_access).", setup.issuer.url))
    );
    assert_eq!(setup.site.path("keys/credentials.key").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let server = setup.serve().await;
    setup.issuer.change(|books| books.access_tokens.clear());
    let (signed_in, other) = (setup.call("acme").await, setup.call("open").await);
    assert_eq!((signed_in.0, other.0, setup.vendor.mcp.runs()), (200, 503, 1));
    assert_eq!(setup.issuer.grants(), ["authorization_code", "refresh_token"]);
    let seen = [signed_in.1, other.1, server.log(), ran.err].concat();
    assert!(["access-", "refresh-", CLIENT_SECRET].iter().all(|secret| !seen.contains(secret)), "{seen}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wrong_or_missing_iss_fails_and_a_later_pasted_sign_in_reaches_the_running_gateway() {
    let setup = LoginSetup::new().await;
    for iss in [Some("https://other.example"), None] {
        let replace = |answer: &mut Fields| {
            answer.remove("iss");
            answer.extend(iss.map(|iss| ("iss".into(), iss.into())));
        };
        let ran = setup.log_in(Browser::Here, replace).await;
        assert!(ran.status == 1 && ran.err.contains("`iss`") && setup.issuer.grants().is_empty(), "{ran:#?}");
    }
    let server = setup.serve().await;
    let (status, answer) = setup.call("acme").await;
    assert!(status == 503 && answer.contains("bursar login") && server.log().contains("bursar login acme"), "{answer}");

    let ran = setup.log_in(Browser::Elsewhere, |_| {}).await;

    assert!(ran.status == 0 && ran.err.contains("That is not the address"), "{ran:#?}");
    assert_eq!(setup.call("acme").await.0, 200);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lost_key_is_replaced_only_once_its_sign_ins_are_forgotten() {
    let setup = LoginSetup::new().await;
    setup.log_in(Browser::Here, |_| {}).await;
    std::fs::remove_file(setup.site.path("keys/credentials.key")).unwrap();
    for (args, status, words) in [
        (&["acme"][..], 2, "holds the key to the sign-ins of acme"),
        (&["acme", "--forget"], 0, "deleted"),
        (&["acme", "--forget"], 1, "nobody has signed in"),
        (&["acme", "--timeout", "1ms"], 1, "did not come back"),
        (&["acme", "--client-metadata"], 2, "https URL"),
        (&["open"], 2, "backendAuth: {login: {}}"),
        (&["globex"], 2, "the gateway has acme, open"),
    ] {
        let ran = setup.run(&[&["login"], args].concat());
        assert!(ran.status == status && format!("{}{}", ran.out, ran.err).contains(words), "{args:?}: {ran:#?}");
    }
    assert_eq!(setup.run(&["check"]).status, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_gateway_with_client_credentials_needs_no_database_and_no_key() {
    let setup = LoginSetup::new().await;
    setup.configure("clientCredentials", json!({}));
    let _server = setup.serve().await;
    assert_eq!((setup.call("acme").await.0, setup.issuer.grants()), (200, vec!["client_credentials".into()]));
    assert!(setup.run(&["migrate"]).out.contains("No role"));
    assert!(!setup.site.path("own").exists() && !setup.site.path("keys/credentials.key").exists());
}
