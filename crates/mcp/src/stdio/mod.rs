//! Runs an MCP server that speaks over its standard streams, and presents it as a Streamable HTTP upstream.
//!
//! The `supervisor` keeps one `program` running as a child process, and does the `handshake` with it. Every caller
//! shares that child through one `pipe`. The `transport` answers HTTP requests in the caller's era of MCP, and
//! `translate` rewrites each for the child's era. `confinement` keeps the child from Bursar's own files.

mod confinement;
mod handshake;
mod pipe;
mod program;
mod server;
mod state;
mod supervisor;
mod translate;
mod transport;

pub use pipe::ANSWER_LOST;
pub use program::{Program, ProgramSettings};
pub use server::Server;
