//! What the buyer and the seller share.

/// Passes only a URL on this machine.
pub fn loopback(url: &str) -> anyhow::Result<&str> {
    anyhow::ensure!(reqwest::Url::parse(url)?.host_str() == Some("127.0.0.1"), "{url} is not on 127.0.0.1");
    Ok(url)
}
