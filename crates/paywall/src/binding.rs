//! The two endpoints, which differ in how they carry x402.

/// Where the terms and refusals go.
#[derive(Clone, Copy, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Binding {
    /// In tool results.
    Mcp,
    /// In statuses and headers.
    Http,
}

impl Binding {
    pub fn path(self) -> &'static str {
        match self {
            Self::Mcp => "/mcp",
            Self::Http => "/mcp/402",
        }
    }
}
