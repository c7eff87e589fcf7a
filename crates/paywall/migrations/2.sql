-- What people should be told.
CREATE TABLE paywall_notices (
    id                 {serial},
    -- Names the occasion, so that it is raised once.
    occasion           {bytes} NOT NULL UNIQUE,
    kind               {text}  NOT NULL,
    raised_at          BIGINT  NOT NULL,
    sentence           {text}  NOT NULL,
    details            {text}  NOT NULL
);

-- How far each webhook has got. Nobody sends to it before not_before: it is resting, or another instance is sending.
CREATE TABLE paywall_webhooks (
    name               {text}  PRIMARY KEY,
    sent_through       BIGINT  NOT NULL,
    not_before         BIGINT  NOT NULL,
    failures           BIGINT  NOT NULL
);

-- The lasting faults whose end has not been announced. An instance that has not raised one sets doubted_at, and one that
-- has raised it clears that again.
CREATE TABLE paywall_troubles (
    kind               {text}  NOT NULL,
    subject            {text}  NOT NULL,
    message            {text}  NOT NULL,
    since              BIGINT  NOT NULL,
    confirmed_at       BIGINT  NOT NULL,
    doubted_at         BIGINT,
    PRIMARY KEY (kind, subject)
);

-- The sizes in paywall_results, summed for each payer who has any, and over all of them.
CREATE TABLE paywall_stored_by_payer (
    payer {bytes} PRIMARY KEY,
    bytes BIGINT  NOT NULL
) {clustered};
INSERT INTO paywall_stored_by_payer
    SELECT payer, SUM(LENGTH(result)) FROM paywall_results JOIN paywall_claims ON id = claim GROUP BY payer;
CREATE TABLE paywall_stored (bytes BIGINT NOT NULL);
INSERT INTO paywall_stored SELECT COALESCE(SUM(bytes), 0) FROM paywall_stored_by_payer;

-- The hash of the challenge's secret, for a payment that echoed one and has no id.
ALTER TABLE paywall_claims ADD COLUMN secret_hash {bytes};
-- In the state 'collected': the sale whose result this payment fetched.
ALTER TABLE paywall_claims ADD COLUMN collected_sale BIGINT;
-- 1 once the buyer has hung up or cancelled before the result was ready.
ALTER TABLE paywall_claims ADD COLUMN buyer_left BIGINT NOT NULL DEFAULT 0;
-- Until when a buyer who is being held is known to be connected.
ALTER TABLE paywall_claims ADD COLUMN present_until_ms BIGINT;
-- For a payment with no id: hashes of the principal and session that wait for the answer, and of their request's id.
ALTER TABLE paywall_claims ADD COLUMN client_hash {bytes};
ALTER TABLE paywall_claims ADD COLUMN request_hash {bytes};
-- 1 once that request has been cancelled, or its session ended, through any instance.
ALTER TABLE paywall_claims ADD COLUMN answer_unwanted BIGINT NOT NULL DEFAULT 0;
-- The facilitator that reported success.
ALTER TABLE paywall_claims ADD COLUMN reported_by {text};
-- When to look for the transfer on chain again. NULL unless the sale is paid and not yet confirmed.
ALTER TABLE paywall_claims ADD COLUMN confirm_due_ms BIGINT;
-- The instrument. With no transfer method it is EIP-3009, and only 'upto' has a facilitator's address.
ALTER TABLE paywall_claims ADD COLUMN scheme {text} NOT NULL DEFAULT 'exact';
ALTER TABLE paywall_claims ADD COLUMN transfer_method {text};
ALTER TABLE paywall_claims ADD COLUMN facilitator_address {bytes};
-- What was signed for, where amount_units and value_micros are what is charged. NULL in the rows of version 1.
ALTER TABLE paywall_claims ADD COLUMN max_units {text};
ALTER TABLE paywall_claims ADD COLUMN max_micros BIGINT;
-- While what the chain has shown waits for finality: the timestamp that the final block must reach. For a paid sale,
-- also a block at or after its transfer's, whose finality confirms it.
ALTER TABLE paywall_claims ADD COLUMN sighted_at BIGINT;
ALTER TABLE paywall_claims ADD COLUMN anchor_number BIGINT;
ALTER TABLE paywall_claims ADD COLUMN anchor_hash {bytes};
-- Version 1 confirmed nothing. Its sales that are not yet pruned are looked for once their payments have expired.
UPDATE paywall_claims SET confirm_due_ms = valid_before * 1000
    WHERE due_ms IS NOT NULL AND state IN ('paid', 'serving', 'settled', 'unserved');

CREATE INDEX paywall_claims_unconfirmed ON paywall_claims (confirm_due_ms) WHERE confirm_due_ms IS NOT NULL;
CREATE INDEX paywall_claims_undelivered ON paywall_claims (call_digest, payer)
    WHERE payment_id IS NULL AND due_ms IS NOT NULL AND delivery <> 'done'
        AND state IN ('claimed', 'settling', 'unknown', 'paid', 'serving', 'settled');
CREATE INDEX paywall_claims_by_client ON paywall_claims (client_hash)
    WHERE client_hash IS NOT NULL AND buyer_left = 0 AND delivery <> 'done'
        AND state IN ('claimed', 'settling', 'unknown', 'paid', 'serving', 'settled');

DROP INDEX paywall_claims_unresolved;
CREATE INDEX paywall_claims_unresolved ON paywall_claims (id)
    WHERE refunded_at_ms IS NULL
    AND (state IN ('unknown', 'paid', 'unserved') OR state = 'settled' AND delivery = 'waiting'
        OR state = 'unpaid' AND due_ms IS NOT NULL
        OR reason = 'the nonce was spent, and no transfer can be tied to it'
        OR reason = 'the transfer never arrived: the nonce was spent, and no transfer can be tied to it');

-- A claim starts here, and moves to paywall_claims, the history, once its payment is decided. The columns mean the same.
CREATE TABLE paywall_open_claims (
    id                  {counter},
    network             {text}  NOT NULL,
    asset               {bytes} NOT NULL,
    payer               {bytes} NOT NULL,
    nonce               {bytes} NOT NULL,
    call_digest         {bytes} NOT NULL,
    caller              {text},
    payment_id          {bytes},
    seal                {bytes} NOT NULL,
    tool                {text}  NOT NULL,
    pay_to              {bytes} NOT NULL,
    amount_units        {text}  NOT NULL,
    currency            {text}  NOT NULL,
    value_micros        BIGINT  NOT NULL,
    valid_before        BIGINT  NOT NULL,
    settle_first        BIGINT  NOT NULL,
    claimed_at_ms       BIGINT  NOT NULL,
    state               {text}  NOT NULL,
    delivery            {text}  NOT NULL,
    may_try_again       BIGINT  NOT NULL,
    transaction_hash    {bytes},
    reason              {text},
    due_ms              BIGINT,
    owner               BIGINT  NOT NULL,
    fence               BIGINT  NOT NULL,
    secret_hash         {bytes},
    collected_sale      BIGINT,
    buyer_left          BIGINT  NOT NULL DEFAULT 0,
    present_until_ms    BIGINT,
    client_hash         {bytes},
    request_hash        {bytes},
    answer_unwanted     BIGINT  NOT NULL DEFAULT 0,
    reported_by         {text},
    confirm_due_ms      BIGINT,
    scheme              {text}  NOT NULL DEFAULT 'exact',
    transfer_method     {text},
    facilitator_address {bytes},
    max_units           {text}  NOT NULL,
    max_micros          BIGINT  NOT NULL,
    sighted_at          BIGINT,
    anchor_number       BIGINT,
    anchor_hash         {bytes}
);

-- Only what every sale asks has an index. The table is small enough for any other query to read all of it.
CREATE UNIQUE INDEX paywall_open_claims_by_nonce ON paywall_open_claims (nonce, payer, asset, network);
CREATE INDEX paywall_open_claims_by_payment_id ON paywall_open_claims (payment_id) WHERE payment_id IS NOT NULL;
CREATE INDEX paywall_open_claims_unsettled ON paywall_open_claims (payer, asset, network, max_micros, state)
    WHERE state IN ('claimed', 'settling', 'unknown');
CREATE INDEX paywall_open_claims_undelivered ON paywall_open_claims (call_digest, payer)
    WHERE payment_id IS NULL AND due_ms IS NOT NULL AND delivery <> 'done'
        AND state IN ('claimed', 'settling', 'unknown', 'paid', 'serving', 'settled');

-- The last id that was given to a claim, in either table.
CREATE TABLE paywall_last_claim (id BIGINT NOT NULL);
INSERT INTO paywall_last_claim SELECT COALESCE(MAX(id), 0) FROM paywall_claims;

INSERT INTO paywall_open_claims (
    id, network, asset, payer, nonce, call_digest, caller, payment_id, seal, tool, pay_to, amount_units, currency,
    value_micros, valid_before, settle_first, claimed_at_ms, state, delivery, may_try_again, transaction_hash, reason,
    due_ms, owner, fence, max_units, max_micros)
SELECT id, network, asset, payer, nonce, call_digest, caller, payment_id, seal, tool, pay_to, amount_units, currency,
    value_micros, valid_before, settle_first, claimed_at_ms, state, delivery, may_try_again, transaction_hash, reason,
    due_ms, owner, fence, amount_units, value_micros
FROM paywall_claims WHERE state IN ('claimed', 'settling', 'unknown');
DELETE FROM paywall_claims WHERE state IN ('claimed', 'settling', 'unknown');
DROP INDEX paywall_claims_unsettled;

-- Everyone who has paid. A flood of failed payments from unknown payers does not hold them up.
CREATE TABLE paywall_payers (payer {bytes} PRIMARY KEY) {clustered};
INSERT INTO paywall_payers SELECT DISTINCT payer FROM paywall_claims WHERE state IN ('paid', 'serving', 'settled', 'unserved');

-- Facilitators that reported a success which the chain denies, and how many true ones they have reported since.
CREATE TABLE paywall_distrusted (
    facilitator  {text} PRIMARY KEY,
    since_ms     BIGINT NOT NULL,
    honest_sales BIGINT NOT NULL,
    -- The highest id among the sales that count towards ending the distrust.
    newest_sale  BIGINT NOT NULL DEFAULT 0
);

-- When terms last named each payee, so that they can be honoured after `payTo` has changed.
CREATE TABLE paywall_payees (
    public_url    {text}  NOT NULL,
    network       {text}  NOT NULL,
    asset         {bytes} NOT NULL,
    pay_to        {bytes} NOT NULL,
    offered_at_ms BIGINT  NOT NULL,
    PRIMARY KEY (public_url, network, asset, pay_to)
);

-- The same for the addresses that metered terms have named as their facilitator's.
CREATE TABLE paywall_facilitator_addresses (
    public_url    {text}  NOT NULL,
    network       {text}  NOT NULL,
    address       {bytes} NOT NULL,
    offered_at_ms BIGINT  NOT NULL,
    PRIMARY KEY (public_url, network, address)
);

-- Sales that were claimed before this time may have been deleted, as past retention. 0 if none has been.
CREATE TABLE paywall_horizon (horizon_ms BIGINT NOT NULL);
INSERT INTO paywall_horizon VALUES (0);
