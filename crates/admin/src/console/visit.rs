//! One signed-in request for a page: its query, the reports that it reads, and the frame around what it shows.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::response::{Html, Response};
use http::request::Parts;
use jiff::Timestamp;
use minijinja::context;
use serde_json::Value;

use super::chart::{Chart, Point, charts};
use super::figures::AssetTable;
use super::period::Period;
use super::{Setback, render, templates};
use crate::access::Session;
use crate::{Admin, Books, BooksError, Outline, Role};

pub(super) type Page = Result<Html<String>, Setback>;

pub(super) struct Visit {
    pub(super) admin: Admin,
    pub(super) outline: Outline,
    pub(super) now: Timestamp,
    books: Arc<dyn Books>,
    session: Session,
    query: BTreeMap<String, String>,
}

/// The rows on one page of a list.
const LISTED: usize = 50;

impl FromRequestParts<Admin> for Visit {
    type Rejection = Response;

    async fn from_request_parts(request: &mut Parts, admin: &Admin) -> Result<Self, Response> {
        let (session, books) = (Session::from_request_parts(request, admin).await?, admin.books());
        let query = url::form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes());
        let (query, now) = (query.into_owned().collect(), admin.host.clock.now());
        Ok(Self { admin: admin.clone(), outline: books.outline(), now, books, session, query })
    }
}

impl Visit {
    /// A parameter of the query. One that is missing is empty.
    pub(super) fn asked(&self, name: &str) -> &str {
        self.query.get(name).map_or("", String::as_str)
    }

    pub(super) fn all_asked<'a>(&'a self, names: &[&'a str]) -> BTreeMap<&'a str, &'a str> {
        names.iter().map(|name| (*name, self.asked(name))).collect()
    }

    /// Empty values are no part of the filter.
    pub(super) async fn rows<'a>(
        &self,
        report: &str,
        filter: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Vec<Value>, BooksError> {
        let query = templates::query(filter);
        self.books.report(report, &query).await
    }

    /// The page of a list that the query's `before` asks for, and whether an older one follows.
    pub(super) async fn listing(
        &self,
        report: &str,
        filter: &BTreeMap<&str, &str>,
    ) -> Result<(Vec<Value>, bool), BooksError> {
        let (mut filter, limit) = (filter.clone(), (LISTED + 1).to_string());
        filter.extend([("before", self.asked("before")), ("limit", &limit)]);
        let mut rows = self.rows(report, filter).await?;
        let has_older = rows.len() > LISTED;
        rows.truncate(LISTED);
        Ok((rows, has_older))
    }

    /// The newest `count` rows that match `condition`, and whether there are more.
    pub(super) async fn newest(
        &self,
        report: &str,
        condition: (&str, &str),
        count: usize,
    ) -> Result<(Vec<Value>, bool), BooksError> {
        let mut rows = self.rows(report, [condition, ("limit", &(count + 1).to_string())]).await?;
        let has_more = rows.len() > count;
        rows.truncate(count);
        Ok((rows, has_more))
    }

    pub(super) fn period(&self) -> Result<Period, BooksError> {
        Period::named(self.asked("period"), self.now)
    }

    /// `spending` by this dimension, or `revenue` with none.
    pub(super) async fn charts(&self, report: &str, by: &str, period: Period) -> Result<Vec<Chart>, BooksError> {
        let rows = self.rows(report, [("since", &*period.since()), ("step", period.step()), ("by", by)]).await?;
        let points = serde_json::from_value::<Vec<Point>>(rows.into());
        Ok(charts(&points.map_err(|error| BooksError::Unavailable(error.to_string()))?, period))
    }

    /// Draws a page. `section` is its entry in the menu.
    pub(super) async fn show(&self, template: &str, section: &str, own: minijinja::Value) -> Page {
        let (mut waiting, mut freezes) = (0, Vec::new());
        if self.outline.buys {
            waiting = self.rows("approvals", [("state", "pending"), ("limit", "100")]).await?.len();
            freezes = self.rows("freezes", []).await?;
        }
        let operator = &self.session.operator;
        let context = context! {
            section, waiting, freezes, operator,
            may_act => operator.role == Role::Approver,
            form_token => self.session.form_token(),
            buys => self.outline.buys,
            sells => self.outline.sells,
            assets => minijinja::Value::from_object(AssetTable(self.outline.assets.clone())),
            now => self.now,
            done => self.asked("done"),
            is_paged => !self.asked("before").is_empty(),
            ..own
        };
        render(template, context)
    }
}
