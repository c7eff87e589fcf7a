//! One entry of a `headers:` block, whose value is a secret.

use bursar_config::{ExposeSecret, Secret};
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING};
use http::{HeaderName, HeaderValue};

/// Reads the value. No error repeats it.
pub fn secret_header(name: &str, value: &Secret) -> Result<(HeaderName, HeaderValue), String> {
    let name: HeaderName = name.parse().map_err(|_| "this is not a header's name")?;
    if [CONTENT_TYPE, CONTENT_LENGTH, CONTENT_ENCODING, TRANSFER_ENCODING].contains(&name) {
        return Err("this header describes the body, so Bursar sets it".into());
    }
    let value = value.read().map_err(|error| error.to_string())?;
    let value = HeaderValue::try_from(value.expose_secret()).ok().filter(|value| !value.is_empty());
    let mut value = value.ok_or("the value is empty, or has more than one line")?;
    value.set_sensitive(true);
    Ok((name, value))
}
