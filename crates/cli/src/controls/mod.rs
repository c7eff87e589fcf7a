//! The commands with which a person steps in: approving, freezing, explaining a withdrawal and recording a refund.

mod apply;

use std::path::Path;

pub(crate) use apply::{apply, freeze_row};
use bursar_admin::{Control, Explanation, Freeze, Refund, Scope, Verdict};
use bursar_chain::B256;
use bursar_money::Address;
use serde_json::Value;

use crate::reports::layout::{Layout, text, tokens};
use crate::reports::output::{Form, Format, Output};
use crate::reports::source::{Place, Source};
use crate::terminal::{inert, say};

#[derive(clap::Subcommand)]
pub(crate) enum ApprovalAction {
    /// Lets that one call through, once
    Approve(Answer),
    /// Turns it down, or withdraws an approval that has not been used
    Deny(Answer),
}

#[derive(clap::Args)]
pub(crate) struct Answer {
    /// The request, as `bursar approvals` lists it
    id: String,
    /// Why, for the evidence
    #[arg(long, value_name = "TEXT", alias = "reason")]
    note: Option<String>,
    #[command(flatten)]
    actor: Actor,
}

#[derive(clap::Subcommand)]
pub(crate) enum AlertAction {
    /// Says what a withdrawal was for. Doing it again corrects the explanation
    Explain {
        /// The transaction's hash, as `bursar alerts` lists it
        transaction: B256,
        /// What the money was for
        #[arg(long, value_name = "TEXT", alias = "reason")]
        note: String,
        #[command(flatten)]
        actor: Actor,
    },
}

#[derive(clap::Subcommand)]
pub(crate) enum SaleAction {
    /// Records that you sent a sale's money back. It moves none
    Refund {
        /// The sale, as `bursar sales` lists it
        id: i64,
        /// The transaction that sent the money back
        #[arg(long, value_name = "HASH")]
        transaction: Option<B256>,
        /// Why, for the evidence
        #[arg(long, value_name = "TEXT", alias = "reason")]
        note: Option<String>,
        #[command(flatten)]
        actor: Actor,
    },
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("scope").required(true))]
pub(crate) struct Freezing {
    /// One agent, by the subject of its token or as ISSUER#SUBJECT
    #[arg(long, value_name = "NAME", group = "scope")]
    agent: Option<String>,
    /// One vendor, by its target's name or its payee's address
    #[arg(long, value_name = "NAME", group = "scope", alias = "target")]
    vendor: Option<String>,
    /// All spending
    #[arg(long, group = "scope")]
    all: bool,
    /// Why, for the evidence
    #[arg(long, value_name = "TEXT", alias = "reason")]
    note: Option<String>,
    #[command(flatten)]
    actor: Actor,
}

#[derive(clap::Args)]
pub(crate) struct Actor {
    /// Who you are, for the evidence. With --url, the token says that [default: $USER]
    #[arg(long = "as", value_name = "NAME", conflicts_with = "url")]
    name: Option<String>,
}

/// What the evidence calls whoever writes the database directly. It is their own word.
pub(crate) fn local_name(given: Option<String>) -> String {
    format!("{} (local)", user_name(given))
}

/// The name given with `--as`, or else the system's.
pub(crate) fn user_name(given: Option<String>) -> String {
    given.or_else(|| std::env::var("USER").ok()).unwrap_or_else(|| "operator".into())
}

/// A control, and who uses it.
pub(crate) struct Action(Control, Actor);

impl Action {
    /// `layout` is that of the rows that it changes.
    pub(crate) async fn take(
        self,
        file: &Path,
        layout: &'static Layout,
        form: Form,
        place: Place,
    ) -> anyhow::Result<()> {
        let Self(control, actor) = self;
        let source = Source::for_control(file, place, &control).await?;
        let changed = source.control(control.clone(), actor.name).await?;
        if form.format() == Format::Table {
            changed.iter().for_each(|row| say!("{}", inert(&told(&control, row))));
        } else {
            let mut output = Output::new(form.format(), layout);
            output.write(changed);
            output.finish();
        }
        // The control has been applied, so failing to give advice must not look like failing.
        if let Ok(Some(advice)) = advice(&source, &control).await {
            eprintln!("{}", inert(&advice));
        }
        Ok(())
    }
}

fn told(control: &Control, row: &Value) -> String {
    let member = |name: &str| text(&row[name]);
    let call = || {
        format!(
            "{}'s call of {} at {} for {}",
            member("agent"),
            member("tool"),
            member("target"),
            tokens(row, "amount")
        )
    };
    let frozen = || {
        if row["name"].is_null() { "all spending".into() } else { format!("{} {}", member("scope"), member("name")) }
    };
    match control {
        Control::Approve(_) => format!("Approved {}. It can be made once, until {}.", call(), member("expiresAt")),
        Control::Deny(_) => format!("Denied {}.", call()),
        Control::Freeze(_) => format!("Froze {}. Payments that are already signed can still settle.", frozen()),
        Control::Unfreeze(_) => format!("Lifted the freeze on {}.", frozen()),
        Control::Explain(_) => {
            format!("Explained the {} that left in {}.", tokens(row, "amount"), member("transaction"))
        }
        Control::Refund(_) => {
            format!("Marked sale {} as refunded: {} to {}.", member("id"), tokens(row, "amount"), member("payer"))
        }
    }
}

/// A misspelt freeze stops nothing, and lifting one freeze leaves the others.
async fn advice(source: &Source, control: &Control) -> anyhow::Result<Option<String>> {
    Ok(match control {
        Control::Freeze(Freeze { scope, name: Some(name), .. }) if name.parse::<Address>().is_err() => {
            let subject = name.split_once('#').map_or(name.as_str(), |(_, subject)| subject);
            let named = if *scope == Scope::Agent { ("agent", subject) } else { ("target", name.as_str()) };
            let paid = source.report("payments", &serde_urlencoded::to_string([named, ("limit", "1")])?).await?;
            paid.is_empty().then(|| format!("No payment on record has the name `{name}`. Check its spelling."))
        }
        Control::Unfreeze(_) => {
            let standing = source.report("freezes", "").await?;
            (!standing.is_empty()).then(|| "Other freezes are still in force: see `bursar freezes`.".into())
        }
        _ => None,
    })
}

impl Freezing {
    pub(crate) fn freeze(self) -> Action {
        self.action(Control::Freeze)
    }

    pub(crate) fn unfreeze(self) -> Action {
        self.action(Control::Unfreeze)
    }

    fn action(self, control: fn(Freeze) -> Control) -> Action {
        let scope = match (&self.agent, self.all) {
            (Some(_), _) => Scope::Agent,
            (None, true) => Scope::All,
            (None, false) => Scope::Vendor,
        };
        Action(control(Freeze { scope, name: self.agent.or(self.vendor), note: self.note }), self.actor)
    }
}

impl From<ApprovalAction> for Action {
    fn from(action: ApprovalAction) -> Self {
        match action {
            ApprovalAction::Approve(Answer { id, note, actor }) => Self(Control::Approve(Verdict { id, note }), actor),
            ApprovalAction::Deny(Answer { id, note, actor }) => Self(Control::Deny(Verdict { id, note }), actor),
        }
    }
}

impl From<AlertAction> for Action {
    fn from(AlertAction::Explain { transaction, note, actor }: AlertAction) -> Self {
        Self(Control::Explain(Explanation { transaction: transaction.to_string(), note }), actor)
    }
}

impl From<SaleAction> for Action {
    fn from(SaleAction::Refund { id, transaction, note, actor }: SaleAction) -> Self {
        Self(Control::Refund(Refund { id, note, transaction: transaction.map(|hash| hash.to_string()) }), actor)
    }
}
