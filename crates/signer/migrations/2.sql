-- Who asked and for what, as JSON, so that a ledger that has lost a payment can book it to its agent.
ALTER TABLE signer_payments ADD COLUMN purchase {text};
-- How it is redeemed, as JSON. Version 1 signed only EIP-3009 transfers.
ALTER TABLE signer_payments ADD COLUMN instrument {text} NOT NULL DEFAULT '"eip3009"';

-- No payment with a higher receipt id has been deleted, as past retention.
CREATE TABLE signer_pruned (newest_receipt {text} NOT NULL);
INSERT INTO signer_pruned VALUES ('');

DROP TABLE signer_probe;
