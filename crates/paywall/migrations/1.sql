CREATE TABLE paywall_claims (
    id               {serial},
    network          {text}  NOT NULL,
    asset            {bytes} NOT NULL,
    payer            {bytes} NOT NULL,
    nonce            {bytes} NOT NULL,
    call_digest      {bytes} NOT NULL,
    caller           {text},
    payment_id       {bytes},
    seal             {bytes} NOT NULL,
    tool             {text}  NOT NULL,
    pay_to           {bytes} NOT NULL,
    amount_units     {text}  NOT NULL,
    currency         {text}  NOT NULL,
    value_micros     BIGINT  NOT NULL,
    valid_before     BIGINT  NOT NULL,
    settle_first     BIGINT  NOT NULL,
    claimed_at_ms    BIGINT  NOT NULL,
    state            {text}  NOT NULL,
    delivery         {text}  NOT NULL,
    may_try_again    BIGINT  NOT NULL,
    transaction_hash {bytes},
    reason           {text},
    due_ms           BIGINT,
    owner            BIGINT  NOT NULL,
    fence            BIGINT  NOT NULL,
    refunded_at_ms   BIGINT,
    refunded_by      {text},
    refund_note      {text},
    refund_hash      {bytes}
);

CREATE UNIQUE INDEX paywall_claims_by_nonce ON paywall_claims (nonce, payer, asset, network);
CREATE INDEX paywall_claims_by_payment_id ON paywall_claims (payment_id) WHERE payment_id IS NOT NULL;
CREATE INDEX paywall_claims_by_due ON paywall_claims (due_ms) WHERE due_ms IS NOT NULL;
CREATE INDEX paywall_claims_unsettled ON paywall_claims (payer, asset, network, value_micros, state)
    WHERE state IN ('claimed', 'settling', 'unknown');

-- For the report of sales. A query repeats a partial index's condition word for word, or SQLite does not use it.
CREATE INDEX paywall_claims_by_time ON paywall_claims (claimed_at_ms, id);
-- A search reads this alone, newest first. It grows at one end, so it costs a sale far less than an index a column.
CREATE INDEX paywall_claims_search ON paywall_claims (id, payer, transaction_hash, tool);
CREATE INDEX paywall_claims_by_state ON paywall_claims (state, id) WHERE state <> 'settled';
CREATE INDEX paywall_claims_unresolved ON paywall_claims (id)
    WHERE refunded_at_ms IS NULL AND (state IN ('unknown', 'paid', 'unserved') OR state = 'settled' AND delivery = 'waiting');

-- The paid claims, summed by the hour in which they were made.
CREATE TABLE paywall_revenue (
    hour_ms         BIGINT NOT NULL,
    tool            {text} NOT NULL,
    currency        {text} NOT NULL,
    sales           BIGINT NOT NULL,
    paid_micros     BIGINT NOT NULL,
    refunded_micros BIGINT NOT NULL,
    PRIMARY KEY (hour_ms, tool, currency)
) {clustered};

-- Apart from the claims, so that a change of state never rewrites a large result.
CREATE TABLE paywall_results (
    claim  BIGINT  PRIMARY KEY,
    result {bytes} NOT NULL
);
