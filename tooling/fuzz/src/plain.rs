//! The paths and queries of plain HTTP requests.

use bursar_mcp::plain::confined;
use bursar_wire::plain::Call;
use http::Uri;
use percent_encoding::percent_decode_str;
use url::Url;

const BASE: &str = "https://vendor.example/base";

/// An accepted path has one spelling, means what was sent, and stays under the base however often it is decoded.
pub fn path(input: &[u8]) -> Option<()> {
    let uri = Uri::try_from(input).ok()?;
    let sent = Some(uri.path()).filter(|path| path.starts_with('/'))?;
    let mut path = confined(sent).ok()?;
    assert_eq!(confined(&path).as_ref(), Ok(&path));
    assert!(percent_decode_str(&path).eq(percent_decode_str(sent)));
    let depth = path.matches('/').count();
    for _ in 0..8 {
        let resolved = Url::parse(&format!("{BASE}{path}")).expect("a path makes a URL");
        assert!(resolved.as_str().starts_with(&format!("{BASE}/")), "{resolved}");
        assert_eq!(path.matches(['/', '\\']).count(), depth);
        path = percent_decode_str(&path).decode_utf8_lossy().into_owned();
    }
    Some(())
}

/// The digest tells where the query ends and the body begins, and rules see every value of the query.
pub fn request(input: &[u8]) -> Option<()> {
    let (query, body) = str::from_utf8(input).ok()?.split_once('\n')?;
    let read = |query: &str, body: &str| {
        Call::read("POST", &format!("{BASE}?{query}"), [("accept", "*/*")], &body.to_owned().into()).ok()
    };
    let call = read(query, body)?;
    assert_eq!((&*call.url, &*call.path), (BASE, "/base"));
    let arguments: serde_json::Value = serde_json::from_slice(call.arguments.get("query")?.as_bytes()).expect("JSON");
    let values = arguments.as_object().into_iter().flatten().filter_map(|(_, values)| values.as_array());
    assert_eq!(values.flatten().count(), query.split('&').filter(|pair| !pair.is_empty()).count());
    assert_eq!(read("", &[query, body].concat())?.params_digest == call.params_digest, query.is_empty());
    Some(())
}
