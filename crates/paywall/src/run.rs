//! What comes of having an upstream do a priced call.

use bursar_host::SendError;
use bursar_mcp::Limits;
use bursar_wire::mcp::Reply;
use bytes::Bytes;
use http::Response;
use tokio::time::Instant;

use crate::api::ApiAnswer;

pub enum Run {
    /// An answer that is worth its price.
    Succeeded(Answer),
    Failed(Failure),
    /// The upstream did not take the call.
    Down(String),
    /// The call may have run, and left nothing that can be sold.
    CutOff(String),
}

/// An answer that is passed on and costs nothing, such as an error or a request for input.
pub struct Failure {
    pub answer: Answer,
    /// For the sale's record. It is never the upstream's own words, which may quote the arguments.
    pub reason: String,
    /// Whether the same payment may have the call run again.
    pub may_repeat: bool,
}

/// An upstream's answer.
pub enum Answer {
    Mcp(Box<Response<Reply>>),
    Api(Box<ApiAnswer>),
}

impl Run {
    /// For a request that was sent at `asked`, and got no answer.
    pub fn unanswered(error: &SendError, asked: Instant, limits: &Limits) -> Self {
        match error {
            SendError::NotSent(_) => Self::Down("the upstream cannot be reached".into()),
            SendError::MaybeSent(_) if asked.elapsed() >= limits.upstream_idle() => {
                Self::CutOff(format!("the upstream was silent for `limits.upstreamIdle` ({})", limits.upstream_idle))
            }
            SendError::MaybeSent(_) => Self::CutOff("the upstream gave no answer".into()),
        }
    }
}

impl Answer {
    /// For the log.
    pub fn outcome(&self) -> String {
        match self {
            Self::Mcp(reply) => format!("{:?}", reply.body().ending()),
            Self::Api(answer) => answer.head.status().to_string(),
        }
    }

    /// As it is stored for a retry.
    pub fn to_bytes(&self) -> Bytes {
        match self {
            Self::Mcp(reply) => reply.body().to_bytes(),
            Self::Api(answer) => answer.to_bytes(),
        }
    }
}
