-- What people should be told.
CREATE TABLE facilitator_notices (
    id                 {serial},
    -- Names the occasion, so that it is raised once.
    occasion           {bytes} NOT NULL UNIQUE,
    kind               {text}  NOT NULL,
    raised_at          BIGINT  NOT NULL,
    sentence           {text}  NOT NULL,
    details            {text}  NOT NULL
);

-- How far each webhook has got. Nobody sends to it before not_before: it is resting, or another instance is sending.
CREATE TABLE facilitator_webhooks (
    name               {text}  PRIMARY KEY,
    sent_through       BIGINT  NOT NULL,
    not_before         BIGINT  NOT NULL,
    failures           BIGINT  NOT NULL
);

-- The lasting faults whose end has not been announced. An instance that has not raised one sets doubted_at, and one that
-- has raised it clears that again.
CREATE TABLE facilitator_troubles (
    kind               {text}  NOT NULL,
    subject            {text}  NOT NULL,
    message            {text}  NOT NULL,
    since              BIGINT  NOT NULL,
    confirmed_at       BIGINT  NOT NULL,
    doubted_at         BIGINT,
    PRIMARY KEY (kind, subject)
);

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

-- Settlements may share a transaction, and so an account nonce. That transaction's `settlement` is the first of them.
DROP INDEX facilitator_settlements_nonce;
CREATE INDEX facilitator_settlements_nonce ON facilitator_settlements (chain_id, relayer, nonce);

-- Each account nonce that a settlement has been given, and its place among the settlements there.
CREATE TABLE facilitator_placements (
    chain_id    BIGINT NOT NULL,
    relayer     {bytes} NOT NULL,
    nonce       BIGINT NOT NULL,
    batch_index BIGINT NOT NULL,
    batch_size  BIGINT NOT NULL,
    settlement  BIGINT NOT NULL,
    PRIMARY KEY (chain_id, relayer, nonce, batch_index)
) {clustered};
INSERT INTO facilitator_placements (chain_id, relayer, nonce, batch_index, batch_size, settlement)
SELECT chain_id, relayer, nonce, 0, 1, MAX(settlement) FROM facilitator_transactions WHERE settlement IS NOT NULL
GROUP BY chain_id, relayer, nonce;
CREATE INDEX facilitator_placements_settlement ON facilitator_placements (settlement);

-- For a finished settlement, a block by which its account nonce was spent. Version 1 did not record one.
ALTER TABLE facilitator_settlements ADD COLUMN finished_at_block BIGINT NOT NULL DEFAULT 0;
-- Its share of what its transactions cost. NULL until it is finished, and if no receipt of ours was seen.
ALTER TABLE facilitator_settlements ADD COLUMN gas_used BIGINT;
ALTER TABLE facilitator_settlements ADD COLUMN gas_wei {text};  -- with the L1 data fee
ALTER TABLE facilitator_settlements ADD COLUMN l1_fee_wei {text};

-- Who has paid before. A query repeats the condition word for word, or SQLite does not use the index.
CREATE INDEX facilitator_settlements_payer ON facilitator_settlements (payer) WHERE state = 'settled';

-- What the pruned settlements cost, by payee and quarter hour: whole_gwei and further_wei together.
CREATE TABLE facilitator_gas (
    chain_id    BIGINT  NOT NULL,
    asset       {bytes} NOT NULL,
    pay_to      {bytes} NOT NULL,
    start_ms    BIGINT  NOT NULL,
    settled     BIGINT  NOT NULL,  -- the payments that settled, and whose cost is known
    whole_gwei  BIGINT  NOT NULL,
    further_wei BIGINT  NOT NULL,
    PRIMARY KEY (chain_id, asset, pay_to, start_ms)
) {clustered};
