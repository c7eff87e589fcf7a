//! The x402 facilitator: verifies payments and settles them on chain.
