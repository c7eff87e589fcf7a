//! `bursar audit`: the evidence, its check, and the story of one purchase.

mod export;
mod sample;
mod story;
mod verify;

use std::path::Path;

use anyhow::anyhow;
use axum::body::Body;
use bursar_config::HttpUrl;
use bursar_edge::{Client, body};
use bursar_receipt::ReceiptKey;
use bytes::Bytes;
use http::{Request, StatusCode, header::AUTHORIZATION};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::Value;

use crate::config::Loaded;
use crate::failure::mistake;

const PATIENCE: std::time::Duration = std::time::Duration::from_secs(60);

/// Exports the evidence, checks an export, or tells the story of one purchase
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Export(export::Args),
    Verify(verify::Args),
    Story(story::Args),
    #[command(hide = true)]
    Sample(sample::Args),
}

/// An admin listener to ask in place of the local database.
#[derive(clap::Args)]
struct Remote {
    /// Ask this admin listener, and not the local database
    #[arg(long)]
    url: Option<HttpUrl>,
    /// The token of one of its `admin.users`
    #[arg(long, env = "BURSAR_ADMIN_TOKEN", hide_env_values = true)]
    token: Option<String>,
}

pub(crate) async fn run(file: &Path, args: Args) -> anyhow::Result<()> {
    match args.command {
        Command::Export(args) => export::run(file, args).await,
        Command::Verify(args) => verify::run(args).await,
        Command::Story(args) => story::run(file, args).await,
        Command::Sample(args) => sample::run(file, args).await,
    }
}

impl Remote {
    /// The body of a successful answer, or `None` if no listener was named.
    async fn get(&self, path: &str, query: impl serde::Serialize) -> anyhow::Result<Option<Body>> {
        let Some(url) = &self.url else { return Ok(None) };
        let site = url.site();
        let mut request = Request::get(format!("{}?{}", url.with_path(path), serde_urlencoded::to_string(query)?));
        if let Some(token) = &self.token {
            request = request.header(AUTHORIZATION, format!("Bearer {}", token.trim()));
        }
        let request = request.body(Bytes::new()).map_err(|_| mistake("the token has characters that no token has"))?;
        let answer = Client::system().send(request, PATIENCE).await;
        let answer = answer.map_err(|error| anyhow!("cannot ask {site}: {error}"))?;
        match answer.status() {
            StatusCode::OK => Ok(Some(answer.into_body())),
            StatusCode::UNAUTHORIZED => Err(anyhow!(
                "{site} wants the token of one of its `admin.users`: pass --token, or set BURSAR_ADMIN_TOKEN"
            )),
            status => {
                let text = body::read_within(answer.into_body(), 1 << 16, PATIENCE).await.unwrap_or_default();
                let said: Value = serde_json::from_slice(&text).unwrap_or_default();
                let message = said["error"]["message"].as_str().unwrap_or("is it an admin listener?");
                Err(anyhow!("{site} answered {status}: {message}"))
            }
        }
    }
}

fn authority(loaded: &Loaded) -> anyhow::Result<&bursar_authority::Config> {
    let missing = || mistake("the authority keeps the evidence, and this configuration has no `authority:` section");
    loaded.checked()?.authority.as_ref().ok_or_else(missing)
}

fn receipt_key(loaded: &Loaded) -> anyhow::Result<ReceiptKey> {
    let authority = authority(loaded)?;
    loaded.resolve(|_, problems| problems.within("authority", |problems| authority.key(problems)))
}

/// It is drawn on standard error, and only where that is a terminal.
fn progress_bar(what: &'static str, total: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg:9} {wide_bar} {human_pos}/{human_len}, {eta} left");
    let bar = ProgressBar::new(total).with_style(style.expect("the template is well formed"));
    bar.with_message(what).with_finish(ProgressFinish::AndClear)
}
