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

-- For each kind of notice about sales: those that wait to be announced together, as JSON, and when the last were.
CREATE TABLE paywall_summaries (
    kind               {text}  PRIMARY KEY,
    waiting            {text},
    announced_at_ms    BIGINT  NOT NULL,
    pause_ms           BIGINT  NOT NULL
);

-- Every block of a payer. One that has not been lifted is in force.
CREATE TABLE paywall_blocks (
    id                 {serial},
    payer              {bytes} NOT NULL,
    blocked_at_ms      BIGINT  NOT NULL,
    blocked_by         {text}  NOT NULL,
    block_note         {text},
    lifted_at_ms       BIGINT,
    lifted_by          {text},
    lift_note          {text}
);
CREATE UNIQUE INDEX paywall_blocks_in_force ON paywall_blocks (payer) WHERE lifted_at_ms IS NULL;

-- The body of an API's answer that is too large to hold. Its row in paywall_results has the head.
CREATE TABLE paywall_result_parts (
    claim    BIGINT  NOT NULL,
    position BIGINT  NOT NULL,
    part     {bytes} NOT NULL,
    PRIMARY KEY (claim, position)
);

-- The sizes in paywall_results and paywall_result_parts, summed for each payer who has any, and over all of them.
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
-- 1 once operators have been told that the chain is long overdue in deciding it.
ALTER TABLE paywall_claims ADD COLUMN overdue BIGINT NOT NULL DEFAULT 0;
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
    overdue             BIGINT  NOT NULL DEFAULT 0,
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

-- Money that goes back to a sale's payer. A row is never reused: one that has failed or was withdrawn stays as it ended.
-- paywall_claims.refunded_at_ms is set while a sale has any other. Its other three refund columns are no longer read.
CREATE TABLE paywall_refunds (
    id               {serial},
    sale             BIGINT  NOT NULL,
    -- 'wallet', 'hand' or 'off_chain'.
    method           {text}  NOT NULL,
    -- 'ordered', 'sending', 'sent', 'confirmed', 'unchecked', 'failed' or 'withdrawn'.
    state            {text}  NOT NULL,
    -- These five are the sale's.
    network          {text}  NOT NULL,
    asset            {bytes} NOT NULL,
    payer            {bytes} NOT NULL,
    tool             {text}  NOT NULL,
    currency         {text}  NOT NULL,
    amount_units     {text}  NOT NULL,
    value_micros     BIGINT  NOT NULL,
    ordered_at_ms    BIGINT  NOT NULL,
    -- NULL if the paywall ordered it by itself.
    ordered_by       {text},
    note             {text}  NOT NULL,
    -- The wallet that the money leaves.
    wallet           {bytes},
    -- For the refund wallet: its authorization, and when that was counted against the daily cap.
    nonce            {bytes},
    valid_before     BIGINT,
    accepted_at_ms   BIGINT,
    transaction_hash {bytes},
    -- Set while the chain shows the transfer. A refund that is withdrawn once confirmed keeps its block_number.
    block_number     BIGINT,
    block_time_ms    BIGINT,
    -- What the seller's side paid for gas, failed tries included. Of refunds that share a transaction, only one has it.
    gas_wei          {text},
    -- Why it waits or has failed, and 1 if it waits for something that a person should hear of.
    reason           {text},
    is_blocked       BIGINT  NOT NULL DEFAULT 0,
    withdrawn_by     {text},
    withdrawal_note  {text},
    -- When its state last changed.
    changed_at_ms    BIGINT  NOT NULL,
    -- When the paywall next works on it. NULL once it is over.
    due_ms           BIGINT,
    -- Rises with every change, so that a write based on an older reading changes nothing.
    fence            BIGINT  NOT NULL DEFAULT 0,
    -- 1 while an authority's evidence may lack its present state.
    needs_evidence   BIGINT  NOT NULL DEFAULT 1
);
INSERT INTO paywall_refunds (
    sale, method, state, network, asset, payer, tool, currency, amount_units, value_micros, ordered_at_ms, ordered_by,
    note, transaction_hash, changed_at_ms, needs_evidence)
SELECT id, CASE WHEN refund_hash IS NULL THEN 'off_chain' ELSE 'hand' END, 'unchecked', network, asset, payer, tool,
    currency, amount_units, value_micros, refunded_at_ms, COALESCE(refunded_by, ''), COALESCE(refund_note, ''),
    refund_hash, refunded_at_ms, 0
FROM paywall_claims WHERE refunded_at_ms IS NOT NULL ORDER BY id;

CREATE UNIQUE INDEX paywall_refunds_standing ON paywall_refunds (sale) WHERE state NOT IN ('failed', 'withdrawn');
CREATE INDEX paywall_refunds_by_sale ON paywall_refunds (sale);
CREATE INDEX paywall_refunds_by_due ON paywall_refunds (due_ms) WHERE due_ms IS NOT NULL;
CREATE INDEX paywall_refunds_by_acceptance ON paywall_refunds (accepted_at_ms) WHERE accepted_at_ms IS NOT NULL;
CREATE INDEX paywall_refunds_by_transaction ON paywall_refunds (transaction_hash) WHERE transaction_hash IS NOT NULL;
CREATE INDEX paywall_refunds_needing_evidence ON paywall_refunds (id) WHERE needs_evidence = 1;

-- Every transaction that the refund wallet has signed for a refund that is not over. It is written before it is sent.
CREATE TABLE paywall_refund_transactions (
    id            {serial},
    refund        BIGINT  NOT NULL,
    network       {text}  NOT NULL,
    wallet        {bytes} NOT NULL,
    account_nonce BIGINT  NOT NULL,
    -- That of the authorization which it carries.
    valid_before  BIGINT  NOT NULL,
    hash          {bytes} NOT NULL,
    raw           {bytes} NOT NULL,
    max_fee_wei   {text}  NOT NULL,
    tip_wei       {text}  NOT NULL,
    signed_at_ms  BIGINT  NOT NULL
);

-- The calls that were settled first and are running, if their buyer can stop them or their effect is what is sold.
CREATE TABLE paywall_runs (
    sale           {counter},
    -- Hashes of the names of the session that runs it and of its request, as in paywall_claims.
    client_hash    {bytes},
    request_hash   {bytes},
    is_cancellable BIGINT NOT NULL,
    -- 1 once that request has been cancelled, or that session ended, through any instance.
    is_stopped     BIGINT NOT NULL DEFAULT 0
);

-- The unserved sales that may be refunded automatically, and when each one's tool was last known to be running.
CREATE TABLE paywall_owed (sale {counter}, since_ms BIGINT NOT NULL);

-- Everyone who has paid. A flood of failed payments from unknown payers does not hold them up.
CREATE TABLE paywall_payers (payer {bytes} PRIMARY KEY) {clustered};
INSERT INTO paywall_payers SELECT DISTINCT payer FROM paywall_claims WHERE state IN ('paid', 'serving', 'settled', 'unserved');

-- The paid claims of the history, summed as they are archived, and kept past retention. Every time zone is a whole number
-- of quarter hours from UTC.
DROP TABLE paywall_revenue;
CREATE TABLE paywall_revenue_by_tool (
    start_ms    BIGINT NOT NULL,
    tool        {text} NOT NULL,
    currency    {text} NOT NULL,
    sales       BIGINT NOT NULL,
    paid_micros BIGINT NOT NULL,
    PRIMARY KEY (start_ms, tool, currency)
) {clustered};
INSERT INTO paywall_revenue_by_tool
    SELECT claimed_at_ms / 900000 * 900000, tool, currency, COUNT(*), SUM(value_micros)
    FROM paywall_claims WHERE state IN ('paid', 'serving', 'settled', 'unserved') GROUP BY 1, 2, 3;

-- The same for each payer, by the day in UTC, with the times of the first and last of those claims.
CREATE TABLE paywall_revenue_by_payer (
    start_ms    BIGINT  NOT NULL,
    payer       {bytes} NOT NULL,
    tool        {text}  NOT NULL,
    currency    {text}  NOT NULL,
    sales       BIGINT  NOT NULL,
    paid_micros BIGINT  NOT NULL,
    first_ms    BIGINT  NOT NULL,
    last_ms     BIGINT  NOT NULL,
    PRIMARY KEY (start_ms, payer, tool, currency)
) {clustered};
INSERT INTO paywall_revenue_by_payer
    SELECT claimed_at_ms / 86400000 * 86400000, payer, tool, currency, COUNT(*), SUM(value_micros), MIN(claimed_at_ms),
        MAX(claimed_at_ms)
    FROM paywall_claims WHERE state IN ('paid', 'serving', 'settled', 'unserved') GROUP BY 1, 2, 3, 4;

-- What is kept of the refunds that are past retention. They are few, so each keeps its own time.
CREATE TABLE paywall_revenue_refunds (
    at_ms           BIGINT  NOT NULL,
    payer           {bytes} NOT NULL,
    tool            {text}  NOT NULL,
    currency        {text}  NOT NULL,
    refunded_micros BIGINT  NOT NULL,
    PRIMARY KEY (at_ms, payer, tool, currency)
) {clustered};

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
    -- When they first did, for statements.
    first_at_ms   BIGINT  NOT NULL,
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
