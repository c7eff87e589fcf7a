//! The forms that use a control.

use std::collections::BTreeMap;

use axum::Form;
use axum::extract::{Path, Query, State};
use axum::response::Redirect;

use super::templates::query;
use super::{Setback, link};
use crate::access::Session;
use crate::{Admin, Control};

type Fields = BTreeMap<String, String>;

/// What a form is about comes in its URL, where any name survives unchanged. What was typed comes in its body.
pub(super) async fn submit(
    State(admin): State<Admin>,
    session: Session,
    Path(name): Path<String>,
    Query(subject): Query<Fields>,
    Form(mut typed): Form<Fields>,
) -> Result<Redirect, Setback> {
    session.check_form(&typed.remove("form_token").unwrap_or_default(), &admin)?;
    let typed = typed.iter().map(|(field, text)| (field.as_str(), text.trim()));
    let fields = query(subject.iter().map(|(field, text)| (field.as_str(), text.as_str())).chain(typed));
    let fields = url::form_urlencoded::parse(fields.as_bytes());
    let control = Control::read(&name, serde_urlencoded::Deserializer::new(fields))?;

    let page = match &control {
        Control::Approve(_) | Control::Deny(_) => "/approvals".into(),
        Control::Freeze(_) | Control::Unfreeze(_) => "/freezes".into(),
        Control::Explain(_) => "/wallet".into(),
        Control::Refund(refund) => format!("/sales/{}", refund.id),
    };
    match admin.control(control, &session.operator).await {
        Ok(_) => Ok(Redirect::to(&link(&page, [("done", name.as_str())]))),
        Err(error) => Err(Setback::from(error).back_to(page)),
    }
}
