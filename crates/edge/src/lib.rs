//! Listeners, tokens, access rules, outbound connections, SSE and telemetry.
