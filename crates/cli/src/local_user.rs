//! Who runs a command that writes a database directly.
//!
//! They need no token, so their name is only their own claim. The evidence marks it with `(local)`.

use anyhow::ensure;
use bursar_admin::User;
use bursar_books::{ApproverLimit, Person};

use crate::config::Config;

/// The person named with `--as`, or else the system's user. If `users` lists them, their agents count as their own.
pub(crate) fn local_person(given_name: Option<String>, users: &[User]) -> Person {
    let name = local_name(given_name);
    let listed = users.iter().find(|user| user.name == name);
    let aliases = listed.map_or_else(|| vec![name.clone()], |user| user.operator().subjects);
    Person { name: format!("{name} (local)"), aliases }
}

/// That person's limits, if `users` gives them any.
pub(crate) fn local_limits(given_name: Option<String>, users: &[User]) -> Option<Vec<ApproverLimit>> {
    let name = local_name(given_name);
    users.iter().find(|user| user.name == name)?.operator().limits
}

/// That person, for a `command` that no approver's limits can cover. Fails if one of `configs` gives them any.
pub(crate) fn unlimited_person(
    given_name: Option<String>,
    configs: &[&Config],
    command: &str,
) -> anyhow::Result<Person> {
    let users = Vec::from_iter(configs.iter().flat_map(|config| &config.admin).flat_map(|admin| admin.users.clone()));
    let person = local_person(given_name.clone(), &users);
    ensure!(
        local_limits(given_name, &users).is_none(),
        "{} may only answer some approvals, and `{command}` needs an approver with no limits",
        person.name
    );
    Ok(person)
}

fn local_name(given_name: Option<String>) -> String {
    given_name.or_else(|| std::env::var("USER").ok()).unwrap_or_else(|| "operator".into())
}
