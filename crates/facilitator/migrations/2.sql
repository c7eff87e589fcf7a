-- How it is redeemed, as JSON. Version 1 settled only EIP-3009 transfers.
ALTER TABLE facilitator_settlements ADD COLUMN instrument {text} NOT NULL DEFAULT '"eip3009"';
-- The amount that was signed. `amount_units` is the charge, which for `upto` may be less.
ALTER TABLE facilitator_settlements ADD COLUMN max_units {text} NOT NULL DEFAULT '0';
UPDATE facilitator_settlements SET max_units = amount_units;

-- An `upto` payment that was settled for nothing. No transaction spends its nonce, so only this row stops a later charge.
CREATE TABLE facilitator_zero_charges (
    id                  {serial},
    chain_id            BIGINT NOT NULL,
    payer               {bytes} NOT NULL,
    authorization_nonce {bytes} NOT NULL,
    fingerprint         {bytes} NOT NULL,
    reported            BIGINT NOT NULL DEFAULT 0,
    created_at          BIGINT NOT NULL
);
CREATE UNIQUE INDEX facilitator_zero_charges_authorization ON facilitator_zero_charges (authorization_nonce, payer, chain_id);
CREATE INDEX facilitator_zero_charges_age ON facilitator_zero_charges (created_at);
