//! The two ways to carry x402.

/// Where the terms and refusals go.
#[derive(Clone, Copy, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Binding {
    /// In tool results.
    Mcp,
    /// In statuses and headers.
    Http,
}
