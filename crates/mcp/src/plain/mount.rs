//! An API under a role's own path: where a request goes, and how the addresses in its answer are rewritten.

use bursar_config::HttpUrl;
use bursar_host::Host;
use http::header::{CONTENT_LOCATION, LINK, LOCATION};
use http::{HeaderMap, HeaderValue, Response, StatusCode, Uri};

use super::path::confined;
use crate::Quoter;

/// An API, and the path at which a role serves it.
pub struct Mount<'a> {
    /// Its name in the configuration.
    pub name: &'a str,
    /// Its base URL.
    pub url: &'a HttpUrl,
    /// The path that stands for that URL, such as `/http/weather`.
    pub path: String,
    /// Whether callers must not learn where its server is. They could use the address to walk around a paywall.
    pub hides_site: bool,
}

impl Mount<'_> {
    /// The URL for the `rest` of a caller's path. The error says what is malformed.
    pub fn url_for(&self, rest: &str, query: Option<&str>) -> Result<Uri, String> {
        let base = if rest.is_empty() { self.url.as_str() } else { self.url.as_str().trim_end_matches('/') };
        let query = query.map(|query| format!("?{query}")).unwrap_or_default();
        format!("{base}{}{query}", confined(rest)?).parse().map_err(|_| "the URL cannot be read".into())
    }

    /// Makes each address under the API's URL lead back through the role, and each other one absolute, so that none
    /// of those leads to the role. An address that would show one of the API's keys is left out.
    pub fn rewrite(&self, headers: &mut HeaderMap, quoter: &Quoter, role: &'static str, host: &Host) {
        let links = Links { quoter, mount: self };
        for name in [LOCATION, CONTENT_LOCATION, LINK] {
            let mut values = Vec::new();
            for written in headers.get_all(&name).iter().map(|value| String::from_utf8_lossy(value.as_bytes())) {
                let rewritten: Vec<_> = match name == LINK {
                    true => split(&written, ',').map(|link| links.link(link)).collect(),
                    false => vec![links.address(&written)],
                };
                if rewritten.contains(&None) && host.should_log(&("address left out", role, self.name)) {
                    let message = "left out an address of an API's, which cannot be read or would show a secret";
                    tracing::warn!(role, target = self.name, header = %name, "{message}");
                }
                let kept = rewritten.into_iter().flatten().collect::<Vec<_>>().join(", ");
                values.extend(HeaderValue::try_from(kept).ok().filter(|value| !value.is_empty()));
            }
            headers.remove(&name);
            for value in values {
                headers.append(&name, value);
            }
        }
    }

    /// Whether a caller who follows a redirect through the role gets to where the API sends it.
    pub fn can_follow<B>(&self, answer: &Response<B>) -> bool {
        let links = Links { quoter: &Quoter::of(answer), mount: self };
        let (Some(from), Some(to)) = (links.quoter.resolve(""), links.quoter.location(answer.headers())) else {
            return false;
        };
        let address = links.address(to.as_str());
        // Rewriting may undo the very change that the API asks for, and the caller would then go round for ever.
        let is_undone = from.as_str() != to.as_str() && address == links.address(from.as_str());
        self.path_under(&to).is_some() && address.is_some() && (!is_undone || answer.status() == StatusCode::SEE_OTHER)
    }

    /// Whether `url` is on the API's server under any of the names that servers give themselves: with another scheme,
    /// without their port, or by another name for this machine.
    pub fn is_own_server(&self, url: &HttpUrl) -> bool {
        (url.host() == self.url.host() || url.is_loopback() && self.url.is_loopback())
            && url.port().is_none_or(|port| Some(port) == self.url.port())
    }

    fn is_same_site(&self, url: &HttpUrl) -> bool {
        // A server behind a proxy that ends TLS often calls itself `http`.
        (url.host(), url.port()) == (self.url.host(), self.url.port())
            && (url.scheme() == self.url.scheme() || self.url.scheme() == "https")
    }

    /// The rest of `url`'s path after the API's, if a caller may ask for it.
    pub fn path_under(&self, url: &HttpUrl) -> Option<String> {
        let rest = url.path().strip_prefix(self.url.path().trim_end_matches('/'))?;
        // With no rest the role requests the URL as it is written, with any slash at its end.
        let is_reachable = rest.starts_with('/') || url.path() == self.url.path();
        confined(Some(rest).filter(|_| self.is_same_site(url) && is_reachable)?).ok()
    }
}

struct Links<'a> {
    quoter: &'a Quoter,
    mount: &'a Mount<'a>,
}

impl Links<'_> {
    fn address(&self, written: &str) -> Option<String> {
        let Some(url) = self.quoter.resolve(written) else {
            // Such as `mailto:` or `urn:`.
            let is_absolute = self.mount.url.join(written).is_ok();
            return (is_absolute && !self.quoter.holds_key(written)).then(|| written.to_owned());
        };
        let (prefix, mut address) = match self.mount.path_under(&url) {
            Some(rest) => (self.mount.path.clone(), rest),
            None if self.mount.hides_site && self.mount.is_own_server(&url) => return None,
            None => (String::new(), url.site() + url.path()),
        };
        let pairs = url.query().into_iter().flat_map(|query| query.split('&'));
        for (index, pair) in pairs.filter(|pair| !self.quoter.holds_key(pair)).enumerate() {
            address.extend([if index == 0 { "?" } else { "&" }, pair]);
        }
        address.extend(url.fragment().into_iter().flat_map(|fragment| ["#", fragment]));
        (!self.quoter.holds_key(&address)).then(|| prefix + &address)
    }

    /// One link of a `Link` header (RFC 8288).
    fn link(&self, written: &str) -> Option<String> {
        let mut parts = split(written, ';');
        let mut link = format!("<{}>", self.address(parts.next()?.strip_prefix('<')?.strip_suffix('>')?)?);
        for parameter in parts {
            match parameter.split_once('=').filter(|(name, _)| name.trim().eq_ignore_ascii_case("anchor")) {
                Some((_, anchor)) => {
                    link += &format!("; anchor=\"{}\"", self.address(anchor.trim().trim_matches('"'))?)
                }
                None if self.quoter.holds_key(parameter) => {}
                None => link.extend(["; ", parameter]),
            }
        }
        Some(link)
    }
}

/// Splits at each `separator` that is outside angle brackets and quotation marks.
fn split(text: &str, separator: char) -> impl Iterator<Item = &str> {
    let (mut closer, mut is_escaped) = (None, false);
    let parts = text.split(move |letter| {
        match (closer, letter) {
            _ if std::mem::take(&mut is_escaped) => {}
            (Some('"'), '\\') => is_escaped = true,
            (Some(end), _) if letter == end => closer = None,
            (None, '<') => closer = Some('>'),
            (None, '"') => closer = Some('"'),
            (None, _) => return letter == separator,
            _ => {}
        }
        false
    });
    parts.map(str::trim).filter(|part| !part.is_empty())
}
