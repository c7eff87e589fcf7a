//! An admin listener called without a socket, with a clock that tests move.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use async_trait::async_trait;
use axum::body::{Body, to_bytes};
use bursar_admin::{Admin, Books, BooksError, Config, Control, Operator, Outline, SCHEMA, Settings};
use bursar_config::Problems;
use bursar_host::{Clock, Host};
use bursar_money::Assets;
use bursar_testkit::database::Database;
use futures_util::stream::{self, BoxStream, StreamExt};
use http::{HeaderMap, Request, StatusCode};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tower::ServiceExt;

pub const APPROVER: &str = "token-of-ada";
pub const VIEWER: &str = "token-of-vic";
pub const NOW: &str = "2030-03-31T12:30:00Z";

pub struct Desk {
    pub admin: Admin,
    pub books: Arc<Recorder>,
    pub host: Host,
    pub database: Database,
    seconds: Arc<AtomicI64>,
}

#[derive(Default)]
pub struct Recorder {
    /// What each report answers. Any other is empty.
    pub rows: Mutex<BTreeMap<&'static str, Vec<Value>>>,
    pub queries: Mutex<Vec<String>>,
    pub controls: Mutex<Vec<(Value, Operator)>>,
}

pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub text: String,
}

/// The section of every test, with some of its keys replaced.
pub fn resolve(changes: Value) -> Result<Settings, Problems> {
    let mut config = json!({ "port": 0, "users": [
        { "name": "ada", "role": "approver", "token": APPROVER, "agents": ["adas-bot"] },
        { "name": "vic", "role": "viewer", "token": VIEWER },
    ] });
    config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    let (config, mut problems) = (bursar_config::parse::<Config>(&config.to_string())?, Problems::default());
    config.resolve(&mut problems).ok_or(problems)
}

impl Desk {
    pub async fn new() -> Self {
        Self::with(json!({}), Host::system()).await
    }

    pub async fn with(changes: Value, host: Host) -> Self {
        let seconds = Arc::new(AtomicI64::new(NOW.parse::<Timestamp>().unwrap().as_second()));
        let reading = seconds.clone();
        let host =
            Host { clock: Clock::new(move || Timestamp::from_second(reading.load(Ordering::SeqCst)).unwrap()), ..host };
        let (database, books) = (Database::fresh().await, Arc::new(Recorder::default()));
        let admin = Admin::new(resolve(changes).unwrap(), database.store(&SCHEMA).await, books.clone(), host.clone());
        Self { admin, books, host, database, seconds }
    }

    pub fn wait(&self, seconds: i64) {
        self.seconds.fetch_add(seconds, Ordering::SeqCst);
    }

    pub fn reload(&self, changes: Value) {
        self.admin.reload(resolve(changes).unwrap(), self.books.clone());
    }

    pub async fn get(&self, path: &str, cookie: &str) -> Reply {
        send(&self.admin, "GET", path, &[("cookie", cookie)], "").await
    }

    /// Posts a form, with these headers.
    pub async fn post(&self, path: &str, headers: &[(&str, &str)], form: &str) -> Reply {
        let kind = [("content-type", "application/x-www-form-urlencoded"), ("host", "console.test:4050")];
        send(&self.admin, "POST", path, &[&kind, headers].concat(), form).await
    }

    /// The session's cookie, as a browser sends it.
    pub async fn sign_in(&self, token: &str) -> String {
        self.post("/sign-in", &[], &format!("token={token}")).await.cookie("session").unwrap()
    }

    pub async fn is_signed_in(&self, cookie: &str) -> bool {
        let reply = self.get("/freezes", cookie).await;
        assert!(reply.status == 200 || reply.location().starts_with("/sign-in"), "{}", reply.text);
        reply.status == 200
    }

    /// The field that a page's forms carry.
    pub async fn form_token(&self, cookie: &str) -> String {
        let page = self.get("/freezes", cookie).await.text;
        let value = page.split(r#"name="form_token" value=""#).nth(1).unwrap().split('"').next().unwrap();
        format!("form_token={value}")
    }
}

pub async fn send(admin: &Admin, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> Reply {
    let request = Request::builder().method(method).uri(path);
    let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, value.as_bytes()));
    let (head, body) =
        admin.router().oneshot(request.body(Body::from(body.to_owned())).unwrap()).await.unwrap().into_parts();
    let text = String::from_utf8(to_bytes(body, usize::MAX).await.unwrap().into()).unwrap();
    Reply { status: head.status, headers: head.headers, text }
}

impl Reply {
    pub fn header(&self, name: &str) -> &str {
        self.headers
            .get(name)
            .unwrap_or_else(|| panic!("no {name} in {}: {}", self.status, self.text))
            .to_str()
            .unwrap()
    }

    pub fn location(&self) -> &str {
        self.header("location")
    }

    /// The `name=value` of the cookie that it sets whose name ends so.
    pub fn cookie(&self, ending: &str) -> Option<String> {
        let set =
            self.headers.get_all("set-cookie").iter().map(|line| line.to_str().unwrap().split(';').next().unwrap());
        set.into_iter().find(|pair| pair.split('=').next().unwrap().ends_with(ending)).map(str::to_owned)
    }
}

#[async_trait]
impl Books for Recorder {
    fn outline(&self) -> Outline {
        Outline { buys: true, sells: true, budgets: Vec::new(), assets: Assets::built_in() }
    }

    async fn report(&self, name: &str, filter: &str) -> Result<Vec<Value>, BooksError> {
        self.queries.lock().push(format!("{name}?{filter}"));
        Ok(self.rows.lock().get(name).cloned().unwrap_or_default())
    }

    async fn control(&self, control: Control, by: &Operator) -> Result<Vec<Value>, BooksError> {
        self.controls.lock().push((json!({ control.name(): control }), by.clone()));
        Ok(Vec::new())
    }

    async fn evidence(&self, _: &str) -> Result<BoxStream<'static, Result<String, BooksError>>, BooksError> {
        Ok(stream::iter(["{}\n", "{}\n"].map(|line| Ok(line.into()))).boxed())
    }

    async fn ready(&self) -> Result<(), String> {
        Ok(())
    }
}
