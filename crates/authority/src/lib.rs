//! Decides on spending, reserves budget and signs receipts.
//!
//! A gateway's proposal becomes an action, which is checked against the policy. The ledger then reserves budget or
//! denies it, and records the evidence, in one durable step. After that only the chain can settle or release the
//! reservation: see [`Authority::start`]. Operators read the ledger through [`report`] and act on it through
//! [`control`].

mod approval_queries;
mod attempts;
mod authorize;
mod background;
pub mod budget_control;
mod call;
pub mod card_control;
mod cards;
mod checked_proposal;
mod claim;
mod config;
pub mod control;
mod crashes;
mod credential;
mod decision_settings;
mod denial;
pub mod dispute_control;
mod export;
mod grant;
mod http;
mod instance;
mod joining;
mod journal_config;
pub mod key_change;
mod ledger;
mod lengths;
mod lineage;
mod month;
mod notifications;
pub mod pause_control;
mod pause_rules;
mod pause_scope;
mod purchase;
mod queries;
mod recent_denials;
mod reconcile;
mod reconcile_error;
pub mod recovery;
pub mod refund_control;
mod refusal_counts;
pub mod report;
mod restore;
mod restore_checks;
mod retention;
mod retry;
mod room;
mod screen;
#[doc(hidden)]
pub mod seeding;
mod service;
mod state;
mod teams;
mod unavailable;
mod undelivered;
mod watch;

pub use config::{ApprovalsConfig, Config, EvidenceConfig, Settings};
pub use export::{Export, ExportError, Period};
pub use instance::Authority;
pub use journal_config::{Account, DateOrder, JournalConfig};
pub use ledger::SCHEMA;
pub use notifications::NotificationsConfig;
pub use pause_rules::PausesConfig;
pub use reconcile_error::ReconcileError;
pub use undelivered::Undelivered;

const ROLE: &str = "authority";
