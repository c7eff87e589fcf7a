//! Which price belongs to a method and a path. A request must not reach a cheaper price by its spelling.

use std::cmp::Reverse;
use std::sync::Arc;

use bursar_config::Problems;
use bursar_mcp::plain::confined;
use bursar_wire::plain::METHODS;

use crate::offer::Offer;
use crate::price::Price;
use crate::price::spelling::{fold_repeatedly, has_dot_segment, matches};
use crate::refusal::{Code, Refusal};

/// Every price of one API, the most specific first.
pub struct Routes(Vec<Route>);

pub struct Route {
    /// `None` stands for any.
    method: Option<&'static str>,
    /// In the normal form that requests' paths are put in.
    pub pattern: String,
    /// The pattern as a lenient server reads it.
    loose: String,
    /// `None` stands for free.
    pub price: Option<Arc<Price>>,
    /// In the first offer's token, if it is the same for every request.
    fixed_units: Option<u128>,
}

impl Routes {
    pub fn new(prices: Vec<(String, Option<Arc<Price>>)>, offers: &[Offer], problems: &mut Problems) -> Self {
        let mut routes = Vec::<Route>::new();
        for (key, price) in prices {
            let Some((method, pattern)) = problems.check(&key, read_key(&key)) else { continue };
            if routes.iter().any(|other| (other.method, &other.pattern) == (method, &pattern)) {
                problems.add(&key, "another key is the same method and path");
            }
            let fixed_units = price.as_ref().map_or(Some(0), |price| price.fixed_units(offers.first()?));
            routes.push(Route { method, loose: loosely(&pattern), pattern, price, fixed_units });
        }
        // Of two that are otherwise equal, one that charges wins.
        routes.sort_by_key(|it| (it.is_pattern(), Reverse(it.pattern.len()), it.method.is_none(), it.price.is_none()));
        Self(routes)
    }

    /// `path` is in normal form, and begins with a slash.
    pub fn find(&self, method: &str, path: &str) -> Result<&Route, Refusal> {
        let position = self.0.iter().position(|route| route.takes(method) && matches(&route.pattern, path));
        let (closer, [found, ..]) = self.0.split_at(position.unwrap_or(self.0.len())) else {
            return Err(Code::NotOffered.because("none of this API's `prices` matches this method and path"));
        };
        if !found.is_pattern() && (found.method.is_some() || method != "HEAD") {
            return Ok(found);
        }
        // A careless proxy decodes `%3F` or `%23`, and the server then sees no more of the path.
        let whole = fold_repeatedly(path);
        let cut = whole.split(['?', '#']).next().unwrap_or_default();
        let seen = [loosely(&whole), loosely(cut)];
        // Such as `/report;.png`, under the pattern `/*.png`.
        let leaves_pattern = has_dot_segment(path) || !seen.iter().all(|path| matches(&found.loose, path));

        // Servers answer a HEAD by running the GET, and many take no notice of the method at all.
        let could_run = |route: &&Route| {
            let is_priced_alike = found.price.is_some() && found.pattern == route.pattern;
            route.takes(method)
                || method == "HEAD" && route.takes("GET")
                || found.method.is_none() && found.is_pattern() && !is_priced_alike
        };
        let readings: Vec<_> = seen.iter().flat_map(|path| aliases(path)).collect();
        // `/users/7` is not the empty case of `/users/*/*`, if the seller has priced it apart.
        let is_priced_apart =
            |route: &Route| !found.pattern.ends_with('*') || found.price.is_some() && route.has_inner_wildcard();
        let is_alike = |route: &Route| {
            let with_slash = |path| !is_priced_apart(route) && matches(&route.loose, &format!("{path}/"));
            seen.iter().chain(&readings).any(|path| matches(&route.loose, path)) || readings.iter().any(with_slash)
        };
        if leaves_pattern
            || closer.iter().filter(|route| route.may_cost_more_than(found)).filter(could_run).any(is_alike)
        {
            return Err(Code::NotOffered.because("the API could take this request for one with another price"));
        }
        Ok(found)
    }

    pub fn prices(&self) -> impl Iterator<Item = &Arc<Price>> {
        self.0.iter().filter_map(|route| route.price.as_ref())
    }
}

impl Route {
    fn takes(&self, method: &str) -> bool {
        self.method.is_none_or(|own| own == method)
    }

    fn may_cost_more_than(&self, other: &Self) -> bool {
        self.price.is_some() && self.fixed_units.zip(other.fixed_units).is_none_or(|(own, others)| own > others)
    }

    fn has_inner_wildcard(&self) -> bool {
        self.pattern.trim_end_matches('*').contains('*')
    }

    fn is_pattern(&self) -> bool {
        self.pattern.contains('*')
    }
}

/// The method and the pattern of a key such as `GET /today/*`.
fn read_key(key: &str) -> Result<(Option<&'static str>, String), String> {
    let (method, pattern) = if key == "*" { ("*", "/*") } else { key.split_once(' ').unwrap_or(("", key)) };
    let pattern = pattern.trim_start();
    let known = METHODS.into_iter().find(|known| known.eq_ignore_ascii_case(method));
    if known.is_none() && method != "*" || !pattern.starts_with('/') {
        let methods = METHODS.join(", ");
        return Err(format!(
            "write a method and a path, such as \"GET /today/*\"; the method is `*` or one of {methods}"
        ));
    }
    if pattern.contains(['?', '#']) {
        return Err("a key matches the path alone; a price's `units` can read the query".into());
    }
    if pattern.contains(['{', '<', '[']) || pattern.contains("/:") {
        return Err("write `*` for a part of the path that varies".into());
    }
    Ok((known, confined(&pattern.replace(' ', "%20"))?))
}

/// A path without its case, escapes, `;` parameters and final dots, and without the `-` and `_` that join its words.
fn loosely(path: &str) -> String {
    let segment = |segment: &str| {
        let stem = segment.split([';', '?', '#']).next().unwrap_or_default().trim_end_matches('.');
        Some(stem.replace(['-', '_'], "")).filter(|joined| !joined.is_empty()).unwrap_or_else(|| stem.to_owned())
    };
    fold_repeatedly(path).split('/').map(segment).collect::<Vec<_>>().join("/")
}

/// The paths that routers take for this one: without a final slash, without a format such as `.json`, and without what
/// follows a script's name, as in `/report.php/x`.
fn aliases(path: &str) -> [String; 3] {
    let segments: Vec<_> = path.split('/').filter(|segment| !segment.is_empty()).collect();
    let join = |segments: &[&str]| segments.iter().flat_map(|segment| ["/", segment]).collect::<String>();
    let is_script =
        |segment: &&str| segment.rsplit_once('.').is_some_and(|(_, kind)| kind.starts_with(char::is_alphabetic));
    let script = segments.iter().position(is_script).map_or(&segments[..], |index| &segments[..=index]);
    let bare = join(&segments);
    let stem = bare.rfind('.').filter(|dot| Some(*dot) > bare.rfind('/')).map_or(&*bare, |dot| &bare[..dot]);
    [stem.to_owned(), join(script), bare]
}
