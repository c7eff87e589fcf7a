-- Who asked and for what, as JSON, so that a ledger that has lost a payment can book it to its agent.
ALTER TABLE signer_payments ADD COLUMN purchase {text};
