//! `bursar login`: signs the gateway in to a vendor that uses OAuth.

use std::io;
use std::path::Path;
use std::time::Duration;

use alloy_primitives::hex;
use anyhow::{Context, anyhow};
use bursar_config::{HttpUrl, Secret, Span};
use bursar_credentials::{Key, SCHEMA, SignIn, Vault, metadata_document};
use bursar_host::Host;
use bursar_store::Store;

use crate::config::Loaded;
use crate::config::sign_ins::vault_key;
use crate::databases::Databases;
use crate::failure::mistake;
use crate::files;
use crate::terminal::{escape_line, say};

/// Signs the gateway in to a vendor that uses OAuth
#[derive(clap::Args)]
pub(crate) struct Args {
    /// A gateway's target that has `backendAuth.login`
    target: String,
    /// A scope to ask for besides the usual ones
    #[arg(long = "scope", value_name = "SCOPE")]
    scopes: Vec<String>,
    /// How long to wait for the browser
    #[arg(long, default_value = "5m")]
    timeout: Span,
    /// Delete the stored sign-in
    #[arg(long, conflicts_with_all = ["scopes", "timeout", "client_metadata"])]
    forget: bool,
    /// Print the Client ID Metadata Document to publish at `login.clientId`
    #[arg(long, conflicts_with_all = ["scopes", "timeout"])]
    client_metadata: bool,
}

pub(crate) async fn run(file: &Path, args: &Args) -> anyhow::Result<()> {
    let (loaded, host, name) = (Loaded::read(file)?, Host::system(), &args.target);
    if args.forget {
        let store = Store::open(&Databases::of(&loaded)?.location, &SCHEMA).await?;
        anyhow::ensure!(bursar_credentials::forget(&store, name).await?, "nobody has signed in to `{name}`");
        say!("The sign-in to {name} is deleted. Running gateways stop using it within a minute.");
        return Ok(());
    }
    let gateway = gateway_of(&loaded)?;
    let Some((_, upstream)) = gateway.upstreams().find(|(target, _)| target == name) else {
        let names: Vec<_> = gateway.upstreams().map(|(name, _)| name).collect();
        return Err(mistake(format!("no target is named `{name}`; the gateway has {}", names.join(", "))));
    };
    let target = upstream.sign_in_target(name);
    let target =
        target.ok_or_else(|| mistake(format!("give `{name}` `policies: {{backendAuth: {{login: {{}}}}}}` first")))?;
    if args.client_metadata {
        say!("{:#}", metadata_document(&target).map_err(mistake)?);
        return Ok(());
    }

    let vault = open_vault(&loaded, &host).await?;
    let failed = || format!("not signed in to {name}");
    let sign_in = SignIn::begin(target, upstream.ping(), &args.scopes, &host).await.with_context(failed)?;
    eprintln!("Open this address in a browser. If that is on another machine, paste here the address it ends at.");
    say!("{}", sign_in.url());
    relay_pasted(sign_in.redirect_uri().parse().map_err(mistake)?, &host);
    let outcome = tokio::time::timeout(args.timeout.0, sign_in.finish(&vault, &host)).await;
    // The browser still has to get its page.
    host.tasks.shutdown(Duration::from_secs(2)).await;
    let late = |_| anyhow!("the browser did not come back within {}", args.timeout);
    let signed_in = outcome.map_err(late).and_then(|outcome| Ok(outcome?)).with_context(failed)?;

    if !signed_in.can_refresh {
        eprintln!("The issuer gave no refresh token, so this lasts only as long as its access token.");
    }
    let scopes = if signed_in.scopes.is_empty() { "no scopes".into() } else { signed_in.scopes.join(" ") };
    say!("Signed in to {name} with {} ({}).", escape_line(&signed_in.issuer), escape_line(&scopes));
    Ok(())
}

/// It reads no other role's files, so that it can run as the gateway's user.
fn gateway_of(loaded: &Loaded) -> anyhow::Result<bursar_gateway::Settings> {
    loaded.resolve(|config, problems| {
        let (section, gateway) = problems.check("", config.gateway().ok_or("there is no `gateway:` to sign in"))?;
        let assets = config.asset_table(problems);
        problems.within(section, |problems| gateway.resolve(&assets, problems))
    })
}

/// The first sign-in makes the database and the key.
async fn open_vault(loaded: &Loaded, host: &Host) -> anyhow::Result<Vault> {
    let store = Store::migrate(&Databases::of(loaded)?.location, &SCHEMA).await?;
    let secret = vault_key(loaded, loaded.checked()?);
    if let Secret::File(path) = &secret
        && path.symlink_metadata().is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
    {
        // A new key would lock out the gateways that have the old one.
        let others = bursar_credentials::signed_in(&store).await?;
        if !others.is_empty() {
            let (path, others) = (path.display(), others.join(", "));
            let remedy = "restore it, or run `bursar login --forget` for each";
            return Err(mistake(format!(
                "{path} is missing, and it holds the key to the sign-ins of {others}; {remedy}"
            )));
        }
        files::create(path, &hex::encode(host.entropy.bytes::<32>()), files::PRIVATE)?;
        eprintln!("Made {}. Every gateway that shares the database needs a copy.", path.display());
    }
    let key = loaded.resolve(|_, problems| problems.check("credentials.key", Key::read(&secret)))?;
    Ok(Vault::on(store, key))
}

/// A browser on another machine cannot reach the listener, so the user can paste the address that it was
/// redirected to. This requests that address from the listener.
fn relay_pasted(redirect: HttpUrl, host: &Host) {
    let (client, runtime) = (host.client.clone(), tokio::runtime::Handle::current());
    std::thread::spawn(move || {
        for line in io::stdin().lines().map_while(Result::ok).filter(|line| !line.trim().is_empty()) {
            let query = line.trim().parse::<HttpUrl>().ok().and_then(|pasted| pasted.query().map(String::from));
            let mut callback = (*redirect).clone();
            callback.set_query(query.as_deref());
            let Ok(callback) = http::Request::get(callback.as_str()).body(Default::default()) else { continue };
            // Any other answer ends the command, which then says how it went.
            let answer = runtime.block_on(client.send(callback, Duration::from_secs(60)));
            if answer.is_ok_and(|answer| answer.status() == http::StatusCode::BAD_REQUEST) {
                eprintln!("That is not the address that this sign-in ends at.");
            }
        }
    });
}
