//! A REST API behind the paywall, and requests to it as buyers send them.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::HeaderMap;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tower::ServiceExt;

use crate::world::{Instance, PAYEE, SECRET, World, eventually, serve};

type Handler = Arc<dyn Fn(&http::Request<Bytes>) -> Response + Send + Sync>;

#[derive(Clone)]
pub struct MockApi {
    pub url: String,
    received: Arc<Mutex<Vec<http::Request<Bytes>>>>,
    handler: Arc<Mutex<Handler>>,
    pub is_held: watch::Sender<bool>,
}

/// A paywall that has only the API `weather`, whose base path is `/v2`.
pub struct Shop {
    pub world: World,
    pub api: MockApi,
    pub paywall: Instance,
}

#[derive(Clone)]
pub struct Ask(http::Request<Bytes>);

#[derive(Debug)]
pub struct Got {
    pub status: u16,
    pub headers: HeaderMap,
    /// `None` if the connection was broken off.
    pub body: Option<Bytes>,
}

/// From a line such as `GET /today/oslo`.
pub fn ask(line: &str) -> Ask {
    let (method, rest) = line.split_once(' ').unwrap();
    Ask(http::Request::builder().method(method).uri(format!("/http/weather{rest}")).body(Bytes::new()).unwrap())
}

impl MockApi {
    async fn start() -> Self {
        let handler: Handler = Arc::new(|_| SECRET.into_response());
        let mut api = Self {
            url: String::new(),
            received: Arc::default(),
            handler: Arc::new(handler.into()),
            is_held: watch::Sender::new(false),
        };
        let own = api.clone();
        let answer = async move |request: Request| {
            let (head, body) = request.into_parts();
            let request = http::Request::from_parts(head, axum::body::to_bytes(body, usize::MAX).await.unwrap());
            if request.method() == "OPTIONS" {
                return http::StatusCode::NOT_FOUND.into_response();
            }
            own.received.lock().push(request.clone());
            own.is_held.subscribe().wait_for(|is_held| !is_held).await.unwrap();
            let handler = own.handler.lock().clone();
            handler(&request)
        };
        api.url = serve(axum::Router::new().fallback(answer)).await;
        api
    }

    pub fn answers<R: IntoResponse>(&self, handler: impl Fn(&http::Request<Bytes>) -> R + Send + Sync + 'static) {
        *self.handler.lock() = Arc::new(move |request| handler(request).into_response());
    }

    pub fn received(&self) -> Vec<http::Request<Bytes>> {
        self.received.lock().clone()
    }

    pub async fn wait_for_runs(&self, count: usize) {
        eventually(async || (self.received.lock().len() >= count).then_some(())).await;
    }
}

impl Shop {
    pub async fn new(prices: Value) -> Self {
        Self::with(prices, |_| {}).await
    }

    pub async fn with(prices: Value, edit: impl FnOnce(&mut Value)) -> Self {
        let (mut world, api) = (World::new().await, MockApi::start().await);
        world.config.as_object_mut().unwrap().retain(|key, _| key != "upstream" && key != "prices");
        world.config["apis"] = json!([{ "name": "weather", "url": format!("{}/v2", api.url), "prices": prices }]);
        edit(&mut world.config);
        world.devnet.allow(world.payer.address(), crate::world::FUNDS);
        let paywall = world.start().await;
        eventually(async || (paywall.get("/readyz").await == 200).then_some(())).await;
        Self { world, api, paywall }
    }

    pub async fn open(&self, ask: &Ask) -> Response {
        self.paywall.paywall.router().oneshot(ask.0.clone().map(Body::from)).await.unwrap()
    }

    pub async fn send(&self, ask: &Ask) -> Got {
        Got::read(self.open(ask).await).await
    }

    /// Sends in the background. Aborting the handle hangs up.
    pub fn begin(&self, ask: &Ask) -> JoinHandle<Got> {
        let sending = self.paywall.paywall.router().oneshot(ask.0.clone().map(Body::from));
        tokio::spawn(async move { Got::read(sending.await.unwrap()).await })
    }

    pub async fn terms(&self, ask: &Ask) -> Value {
        let got = self.send(ask).await;
        got.decoded("payment-required").unwrap_or_else(|| panic!("no terms in {got:?}"))
    }

    pub async fn payment(&self, ask: &Ask) -> Value {
        self.world.answer(&self.terms(ask).await)
    }

    /// The request with a fresh payment, as a stock client makes it.
    pub async fn paid(&self, ask: &Ask) -> Ask {
        ask.paying(&self.payment(ask).await)
    }

    pub async fn buy(&self, ask: &Ask) -> Got {
        self.send(&self.paid(ask).await).await
    }

    /// The units in its terms, `free`, or its refusal's code.
    pub async fn price(&self, ask: &Ask) -> String {
        let got = self.send(ask).await;
        match got.decoded("payment-required") {
            Some(terms) => terms["accepts"][0]["amount"].as_str().unwrap().into(),
            None if got.status == 200 => "free".into(),
            None => got.header("bursar-refusal").into(),
        }
    }

    pub fn runs_and_takings(&self) -> (usize, u128) {
        (self.api.received.lock().len(), self.world.devnet.balance(PAYEE))
    }
}

impl Ask {
    pub fn header(&self, name: &'static str, value: impl ToString) -> Self {
        let mut request = self.0.clone();
        request.headers_mut().append(name, value.to_string().try_into().unwrap());
        Self(request)
    }

    pub fn body(&self, content_type: &str, body: impl Into<Bytes>) -> Self {
        Self(self.header("content-type", content_type).0.map(|_| body.into()))
    }

    pub fn json(&self, body: Value) -> Self {
        self.body("application/json", body.to_string())
    }

    pub fn form(&self, body: &'static str) -> Self {
        self.body("application/x-www-form-urlencoded", body)
    }

    pub fn paying(&self, payment: &Value) -> Self {
        self.header("payment-signature", BASE64_STANDARD.encode(payment.to_string()))
    }
}

impl Got {
    pub async fn read(response: Response) -> Self {
        let (head, body) = response.into_parts();
        Self {
            status: head.status.as_u16(),
            headers: head.headers,
            body: axum::body::to_bytes(body, usize::MAX).await.ok(),
        }
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub fn decoded(&self, header: &str) -> Option<Value> {
        Some(serde_json::from_slice(&BASE64_STANDARD.decode(self.headers.get(header)?).unwrap()).unwrap())
    }

    pub fn text(&self) -> &str {
        str::from_utf8(self.body.as_ref().unwrap()).unwrap()
    }

    pub fn refusal(&self) -> (u16, &str) {
        (self.status, self.header("bursar-refusal"))
    }

    /// The body of an answer that says it was paid for.
    #[track_caller]
    pub fn bought(&self) -> &Bytes {
        let settlement = self.decoded("payment-response");
        assert!(settlement.is_some_and(|it| it["success"] == true), "{} {:?}", self.status, self.headers);
        self.body.as_ref().unwrap()
    }
}
