-- The first account nonce that no instance has taken, for each key on each chain.
CREATE TABLE facilitator_relayers (
    chain_id   BIGINT NOT NULL,
    relayer    {bytes} NOT NULL,
    next_nonce BIGINT NOT NULL,
    PRIMARY KEY (chain_id, relayer)
);

-- A payment that was taken on. One that failed and was offered again has a row for each time.
CREATE TABLE facilitator_settlements (
    id                  {serial},
    chain_id            BIGINT NOT NULL,
    asset               {bytes} NOT NULL,
    payer               {bytes} NOT NULL,
    authorization_nonce {bytes} NOT NULL,
    pay_to              {bytes} NOT NULL,
    amount_units        {text} NOT NULL,
    valid_before        BIGINT NOT NULL,
    unused_at_block     BIGINT NOT NULL,
    fingerprint         {bytes} NOT NULL,  -- of the signed message and its signature
    relayer             {bytes} NOT NULL,
    nonce               BIGINT NOT NULL,   -- the relayer's account nonce that carries it
    callee              {bytes} NOT NULL,
    calldata            {bytes} NOT NULL,
    gas_limit           BIGINT NOT NULL,
    state               {text} NOT NULL,   -- pending, settled or failed
    reason              {text},            -- why it failed
    transaction_hash    {bytes} NOT NULL,  -- the one that paid, or else the newest sent for it
    reported            BIGINT NOT NULL DEFAULT 0,
    created_at          BIGINT NOT NULL
);
CREATE UNIQUE INDEX facilitator_settlements_nonce ON facilitator_settlements (chain_id, relayer, nonce);
CREATE INDEX facilitator_settlements_authorization ON facilitator_settlements (authorization_nonce, payer);
CREATE INDEX facilitator_settlements_pending ON facilitator_settlements (chain_id, relayer, nonce) WHERE state = 'pending';
CREATE INDEX facilitator_settlements_age ON facilitator_settlements (created_at);

-- Every transaction that was signed, written before any node hears of it.
CREATE TABLE facilitator_transactions (
    chain_id    BIGINT NOT NULL,
    relayer     {bytes} NOT NULL,
    nonce       BIGINT NOT NULL,
    attempt     BIGINT NOT NULL,  -- 0, then one more for each replacement
    settlement  BIGINT,           -- NULL for a filler, which only uses up the nonce
    hash        {bytes} NOT NULL,
    raw         {bytes} NOT NULL,
    max_fee_wei {text} NOT NULL,
    tip_wei     {text} NOT NULL,
    signed_at   BIGINT NOT NULL,
    PRIMARY KEY (chain_id, relayer, nonce, attempt)
);
CREATE INDEX facilitator_transactions_settlement ON facilitator_transactions (settlement);
