-- The secret id that the payment carries. Purchases of version 1 have none: theirs follows from the receipt id.
ALTER TABLE authority_payments ADD COLUMN payment_id {text};
-- The gateway process that has the latest attempt.
ALTER TABLE authority_payments ADD COLUMN gateway {bytes};
-- When the ledger last learned something of it from the chain, by the authority's clock.
ALTER TABLE authority_payments ADD COLUMN learned_at BIGINT;
-- Its row in authority_claims.
ALTER TABLE authority_payments ADD COLUMN claims {bytes};
-- The totals that count it, as JSON. `charges` stays as it was decided.
ALTER TABLE authority_payments ADD COLUMN totals {text};

DROP INDEX authority_payments_joinable;
-- Version 1 stopped looking for retries after ten minutes, whatever had become of the purchase.
UPDATE authority_payments SET joinable_at = 0
WHERE has_key = 0 AND state <> 'released' AND attempts NOT LIKE '%"delivered"%';
CREATE INDEX authority_payments_joinable
    ON authority_payments (retry_key, joinable_at, gateway) WHERE joinable_at IS NOT NULL;

-- The last heartbeat of each gateway process.
CREATE TABLE authority_gateways (
    id                 {bytes} PRIMARY KEY,
    heartbeat          BIGINT  NOT NULL,
    heard_at           BIGINT  NOT NULL
);

-- The claims of each token that has made a purchase, as JSON, so that a later budget can count the purchase.
CREATE TABLE authority_claims (
    digest             {bytes} PRIMARY KEY,
    claims             {text}  NOT NULL
);

-- Totals were kept under a budget's name. From now on their `budget` is its definition, and they are counted afresh.
DELETE FROM authority_slices;
DELETE FROM authority_totals;

-- How complete each definition's totals are. They count the payments reserved from the second counted_from on, except
-- perhaps those from the receipt id uncounted_from on.
CREATE TABLE authority_definitions (
    definition         {text}  PRIMARY KEY,
    counted_from       BIGINT  NOT NULL,
    uncounted_from     {text}
);

-- Each time that the ledger was found to be behind. While one has no resumed_at, nothing is permitted.
CREATE TABLE authority_restores (
    id                 {serial},
    noticed_at         BIGINT  NOT NULL,
    -- Once it has resumed, a purchase up to this receipt id that the ledger still lacks does not stop it again.
    accepted_through   {text}  NOT NULL,
    resumed_at         BIGINT
);

-- Transfers by an authorization whose nonce the ledger does not know. They may be payments that it has lost.
CREATE TABLE authority_strays (
    nonce              {bytes} NOT NULL,
    wallet             BIGINT  NOT NULL,
    pay_to             {bytes} NOT NULL,
    amount_units       {text}  NOT NULL,
    transaction_hash   {bytes} NOT NULL,
    block_number       BIGINT  NOT NULL,
    block_hash         {bytes} NOT NULL,
    block_time         BIGINT  NOT NULL,
    log_index          BIGINT  NOT NULL,
    -- Whether Bursar could have signed it before the ledger was restored. Only such a one is ever booked.
    is_suspect         BIGINT  NOT NULL,
    PRIMARY KEY (nonce, wallet)
);

-- The refusals that gateways reported, for the part of an hour at either end of a report's period.
CREATE INDEX authority_evidence_refusals ON authority_evidence (written_at) WHERE kind = 'outcome' AND body LIKE '%"code":%';
