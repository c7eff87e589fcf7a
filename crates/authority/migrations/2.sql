-- `ledger/upgrade.rs` moves the rows of these two tables into the new ones, a batch at a time, and then drops them.
-- Under their new names, a program of version 1 that is still running can no longer write to them.
ALTER TABLE authority_payments RENAME TO authority_v1_payments;
ALTER TABLE authority_retries RENAME TO authority_v1_retries;
DROP INDEX authority_payments_by_nonce;
DROP INDEX authority_payments_joinable;
DROP INDEX authority_payments_due;
DROP INDEX authority_payments_by_block;
DROP INDEX authority_payments_by_transaction;
DROP INDEX authority_payments_by_approval;
DROP INDEX authority_payments_search;

-- What many decisions have in common, as JSON, under its month and hash: the agent, the tool, the payee and the budgets.
CREATE TABLE authority_profiles (
    digest             {bytes} PRIMARY KEY,
    profile            {text}  NOT NULL
);

-- The permits that the chain has not resolved. A row moves to authority_history when it does.
CREATE TABLE authority_holds (
    -- The receipt's id, which sorts by time.
    id                 {bytes} PRIMARY KEY,
    decided_at         BIGINT  NOT NULL,
    profile            {bytes} NOT NULL,
    -- The parts of the action that are not in the profile.
    params_digest      {bytes} NOT NULL,
    max_units          {text}  NOT NULL,
    valid_before       BIGINT  NOT NULL,
    task               {text},
    approval           {text},
    -- For searches: a tag is 64 bits of a name's hash.
    trace              {bytes},
    agent_tag          BIGINT  NOT NULL,
    target_tag         BIGINT  NOT NULL,
    tool_tag           BIGINT  NOT NULL,
    task_tag           BIGINT,
    wallet             BIGINT  NOT NULL,
    nonce              {bytes} NOT NULL,
    max_micros         BIGINT  NOT NULL,
    -- When, by the chain's clock, to read the nonce's state.
    due_at             BIGINT  NOT NULL
) {clustered};
CREATE UNIQUE INDEX authority_holds_by_nonce ON authority_holds (nonce);
CREATE INDEX authority_holds_due ON authority_holds (wallet, due_at);

-- Denials, and the permits that the chain has resolved. The first sixteen columns are those of authority_holds.
CREATE TABLE authority_history (
    id                 {bytes} PRIMARY KEY,
    decided_at         BIGINT  NOT NULL,
    profile            {bytes} NOT NULL,
    params_digest      {bytes} NOT NULL,
    max_units          {text}  NOT NULL,
    valid_before       BIGINT  NOT NULL,
    task               {text},
    approval           {text},
    trace              {bytes},
    agent_tag          BIGINT  NOT NULL,
    target_tag         BIGINT  NOT NULL,
    tool_tag           BIGINT  NOT NULL,
    task_tag           BIGINT,
    wallet             BIGINT,
    nonce              {bytes},
    max_micros         BIGINT,
    -- What its postings come to.
    state              {text}  NOT NULL,
    captured_micros    BIGINT  NOT NULL,
    refunded_micros    BIGINT  NOT NULL DEFAULT 0,
    -- Permits only. resolved_at is the time of the block that ended the hold.
    captured_units     {text},
    resolved_at        BIGINT,
    is_mismatched      BIGINT,
    -- Denials only.
    code               {text},
    reason             {text}
) {clustered};
CREATE UNIQUE INDEX authority_history_by_nonce ON authority_history (nonce) WHERE nonce IS NOT NULL;
CREATE INDEX authority_history_by_approval ON authority_history (approval) WHERE approval IS NOT NULL;
-- Nearly every hold ends within an hour, so a range of ids finds those that ended in a period. These are the rest.
CREATE INDEX authority_history_irregular ON authority_history (resolved_at)
    WHERE (is_mismatched = 1 OR ABS(resolved_at - decided_at) > 3600);
-- A search reads this alone, newest first. It grows at one end, so it costs far less than an index for each column.
CREATE INDEX authority_history_search
    ON authority_history (id, state, code, agent_tag, target_tag, tool_tag, task_tag, trace);

-- What the chain has shown of each hold: a capture, a void, or a reversal of those before it. Rows are only ever added.
CREATE TABLE authority_postings (
    receipt            {bytes} NOT NULL,
    position           BIGINT  NOT NULL,
    kind               {text}  NOT NULL,
    units              {text}  NOT NULL,
    wallet             BIGINT  NOT NULL,
    -- By the authority's clock.
    posted_at          BIGINT  NOT NULL,
    transaction_hash   {bytes},
    block_number       BIGINT,
    block_hash         {bytes},
    block_time         BIGINT,
    -- Whether a capture stands for something other than the approved transfer.
    is_mismatched      BIGINT  NOT NULL,
    PRIMARY KEY (receipt, position)
) {clustered};
CREATE INDEX authority_postings_by_block ON authority_postings (wallet, block_number) WHERE kind = 'capture';
CREATE INDEX authority_postings_by_transaction ON authority_postings (transaction_hash) WHERE transaction_hash IS NOT NULL;

-- Refund postings: some units of one deposit, credited to one payment. They are kept for good, as deposits are.
CREATE TABLE authority_refunds (
    id                 {serial},
    -- The deposit. The first three are its key in authority_transfers.
    wallet             BIGINT  NOT NULL,
    block_number       BIGINT  NOT NULL,
    log_index          BIGINT  NOT NULL,
    block_time         BIGINT  NOT NULL,
    transaction_hash   {bytes} NOT NULL,
    sender             {bytes} NOT NULL,
    -- What is credited, and what that gave back to budgets.
    units              {text}  NOT NULL,
    micros             BIGINT  NOT NULL,
    currency           {text}  NOT NULL,
    -- The payment, whose own row may pass retention. Its budgets are JSON.
    receipt            {bytes} NOT NULL,
    reserved_at        BIGINT  NOT NULL,
    agent              {text}  NOT NULL,
    target             {text}  NOT NULL,
    tool               {text}  NOT NULL,
    budgets            {text}  NOT NULL,
    -- Once the payment is past retention: these columns of its row in authority_archive.
    profile            {bytes},
    kept_keys          {text},
    method             {text}  NOT NULL,
    matched_at         BIGINT  NOT NULL,
    matched_by         {text},
    note               {text},
    -- One that has been reversed no longer counts.
    reversed_at        BIGINT,
    reversed_by        {text},
    -- The steps in authority_reclassifications that made it and undid it. Step 0 is the deposit's arrival. One that a
    -- reorganisation undid has no reversed_step, and counts in no period.
    matched_step       BIGINT  NOT NULL,
    reversed_step      BIGINT
);
CREATE UNIQUE INDEX authority_refunds_by_deposit
    ON authority_refunds (wallet, block_number, log_index, receipt) WHERE reversed_at IS NULL;
CREATE INDEX authority_refunds_by_receipt ON authority_refunds (receipt);
CREATE INDEX authority_refunds_by_transaction ON authority_refunds (transaction_hash);

-- What a transfer in is, or what is left of it after its refunds: pending, unmatched, refund or top_up.
ALTER TABLE authority_transfers ADD COLUMN deposit_kind {text} NOT NULL DEFAULT 'top_up';
CREATE INDEX authority_transfers_pending
    ON authority_transfers (wallet, block_number, log_index) WHERE deposit_kind = 'pending';
CREATE INDEX authority_transfers_unmatched ON authority_transfers (wallet) WHERE deposit_kind = 'unmatched';
CREATE INDEX authority_transfers_by_counterparty ON authority_transfers (counterparty, deposit_kind);
CREATE INDEX authority_transfers_by_transaction ON authority_transfers (transaction_hash);

-- Each change that a person has made to what a transfer is. They are kept for good, as transfers are.
CREATE TABLE authority_reclassifications (
    -- The transfer's key in authority_transfers.
    wallet             BIGINT  NOT NULL,
    block_number       BIGINT  NOT NULL,
    log_index          BIGINT  NOT NULL,
    is_in              BIGINT  NOT NULL,
    -- It counts that transfer's changes from 1.
    step               BIGINT  NOT NULL,
    booked_at          BIGINT  NOT NULL,
    changed_by         {text}  NOT NULL,
    -- What the transfer was before. rest_units is the part that was matched to no payment.
    deposit_kind       {text}  NOT NULL,
    rest_units         {text}  NOT NULL,
    explanation        {text},
    explained_by       {text},
    PRIMARY KEY (wallet, block_number, log_index, is_in, step)
);

-- The part of micros that has been refunded since.
ALTER TABLE authority_spending ADD COLUMN refunded_micros BIGINT NOT NULL DEFAULT 0;

-- The settled payments whose agents have had no result.
CREATE TABLE authority_undelivered (
    id                 {bytes} PRIMARY KEY,
    pay_to             {bytes} NOT NULL
) {clustered};

-- The latest dispute of each payment.
CREATE TABLE authority_disputes (
    id                 {bytes} PRIMARY KEY,
    pay_to             {bytes} NOT NULL,
    opened_at          BIGINT  NOT NULL,
    opened_by          {text}  NOT NULL,
    note               {text}  NOT NULL,
    -- Whether all of the payment has come back.
    is_refunded        BIGINT  NOT NULL,
    closed_at          BIGINT,
    closed_by          {text},
    closing_note       {text}
);

-- For each permit, what its gateways have reported and what a retry needs.
CREATE TABLE authority_attempts (
    id                 {bytes} PRIMARY KEY,
    retry_key          {bytes} NOT NULL,
    has_key            BIGINT  NOT NULL,
    ceiling_units      {text}  NOT NULL,
    -- The secret id that the payment carries. Purchases of version 1 have none: theirs follows from the receipt id.
    payment_id         {text},
    attempts           {text}  NOT NULL,
    joinable_at        BIGINT,
    -- The gateway process that has the latest attempt.
    gateway            {bytes}
) {clustered};
CREATE INDEX authority_attempts_joinable
    ON authority_attempts (retry_key, joinable_at, gateway) WHERE joinable_at IS NOT NULL;

-- The vendor's words that a payment repeats, as JSON. They are deleted once no retry can join the purchase.
CREATE TABLE authority_echoes (
    id                 {bytes} PRIMARY KEY,
    review_at          BIGINT,
    echo               {text}  NOT NULL
);
CREATE INDEX authority_echoes_to_review ON authority_echoes (review_at) WHERE review_at IS NOT NULL;

-- The traces of calls that joined a purchase.
CREATE TABLE authority_retry_traces (
    trace              {bytes} NOT NULL,
    receipt            {bytes} NOT NULL,
    PRIMARY KEY (trace, receipt)
) {clustered};

-- The balance at the configured finality is net_units plus gap_units.
ALTER TABLE authority_wallets DROP COLUMN final_units;
-- The height of the block at which latest_units was read.
ALTER TABLE authority_wallets ADD COLUMN balance_block BIGINT;
-- The part of held_units that has already left latest_units.
ALTER TABLE authority_wallets ADD COLUMN spent_units {text};
-- The same for what Permit2 may take, with what holds could take through it.
ALTER TABLE authority_wallets ADD COLUMN latest_allowance {text};
ALTER TABLE authority_wallets ADD COLUMN spent_allowance {text};
ALTER TABLE authority_wallets ADD COLUMN held_allowance {text} NOT NULL DEFAULT '0';

-- Each replacement of the payment key. A transfer from old_payer to new_payer is a move, and raises no alert.
CREATE TABLE authority_key_changes (
    id                 {serial},
    old_payer          {bytes} NOT NULL,
    new_payer          {bytes} NOT NULL,
    begun_at           BIGINT  NOT NULL,
    begun_by           {text}  NOT NULL,
    retired_at         BIGINT,
    finished_at        BIGINT
);
-- Whether its key has been replaced, so that no new purchase may pay from it.
ALTER TABLE authority_wallets ADD COLUMN is_retired BIGINT NOT NULL DEFAULT 0;
-- Until then its money may be in the other wallet of a key change, so nobody is told that it is low.
ALTER TABLE authority_wallets ADD COLUMN moving_until BIGINT NOT NULL DEFAULT 0;

-- Capped, expiring credentials. What each has spent is a total in authority_totals.
CREATE TABLE authority_cards (
    id                 {text}  PRIMARY KEY,
    token_digest       {bytes} NOT NULL UNIQUE,
    issuer             {text}  NOT NULL,
    agent              {text}  NOT NULL,
    agent_tag          BIGINT  NOT NULL,
    -- The ids and limits of the cards that it was issued under, as JSON, its parent first.
    ancestors          {text}  NOT NULL,
    label              {text},
    targets            {text},
    currency           {text}  NOT NULL,
    limit_micros       BIGINT  NOT NULL,
    issued_at          BIGINT  NOT NULL,
    expires_at         BIGINT  NOT NULL,
    -- The operator who issued it or its first ancestor, and their other names as JSON.
    issued_by          {text},
    issuers_aliases    {text}  NOT NULL,
    -- The agent's token that it was issued under. Only a card with no ancestors has the claims.
    token_id           {bytes} NOT NULL,
    token_issued_at    BIGINT  NOT NULL,
    issuer_key         {bytes},
    claims             {text},
    -- Revoking a token or a card sets these on every card under it too.
    revoked_at         BIGINT,
    revoked_by         {text}
);
CREATE INDEX authority_cards_issued ON authority_cards (agent_tag, issued_at);
CREATE INDEX authority_cards_live ON authority_cards (agent_tag, expires_at) WHERE revoked_at IS NULL;

-- One revoked token, or all of an agent's that were issued before a second. The agent is a subject, or issuer#subject.
CREATE TABLE authority_revocations (
    id                 {serial},
    agent              {text}  NOT NULL,
    token_id           {bytes},
    issued_before      BIGINT,
    -- When that one token expires anyway.
    expires_at         BIGINT,
    revoked_at         BIGINT  NOT NULL,
    revoked_by         {text}  NOT NULL,
    note               {text}
);
CREATE INDEX authority_revocations_by_agent ON authority_revocations (agent);

-- Payments that left and brought nothing. A row goes when the chain releases it, or its spender next gets a result.
-- A scope is JSON: a vendor, with the agent and the card if it is for only one.
CREATE TABLE authority_failures (
    receipt            {bytes} PRIMARY KEY,
    target             {text}  NOT NULL,
    -- The scope of whoever paid, and the widest around it that has had no result since.
    spender            {text}  NOT NULL,
    run                {text}  NOT NULL,
    tool               {text}  NOT NULL,
    units              {text}  NOT NULL,
    -- The highest price of the cheaper calls that the vendor has answered since.
    spared_units       {text}  NOT NULL,
    -- Whether the vendor answered with an error, and claimed no charge for it.
    is_plain_error     BIGINT  NOT NULL,
    is_charged         BIGINT  NOT NULL,
    kept_until         BIGINT  NOT NULL
) {clustered};
CREATE INDEX authority_failures_by_run ON authority_failures (run);

-- Payments whose vendor has yet to answer: all at a vendor that is on probation, and at others those whose agent has hung up.
CREATE TABLE authority_unanswered (
    receipt            {bytes} PRIMARY KEY,
    attempt            BIGINT  NOT NULL,
    target             {text}  NOT NULL,
    -- The scopes of the agent, and of whoever paid.
    agent              {text}  NOT NULL,
    spender            {text}  NOT NULL,
    units              {text}  NOT NULL,
    began_at           BIGINT  NOT NULL,
    ends_at            BIGINT  NOT NULL,
    -- Whether its client may give up within seconds and not say so, and whether it is known to have.
    is_hasty           BIGINT  NOT NULL,
    is_abandoned       BIGINT  NOT NULL
) {clustered};
CREATE INDEX authority_unanswered_by_agent ON authority_unanswered (agent);

-- Each vendor, under the scope of all its buyers: its results while on probation, and how often it has been resumed.
CREATE TABLE authority_vendors (
    scope              {text}  PRIMARY KEY,
    results            BIGINT  NOT NULL DEFAULT 0,
    resumptions        BIGINT  NOT NULL DEFAULT 0
);

-- The scopes in which a vendor is not paid.
CREATE TABLE authority_pauses (
    scope              {text}  PRIMARY KEY,
    -- Calls up to this price go on.
    spared_units       {text}  NOT NULL,
    paused_at          BIGINT  NOT NULL,
    trials             BIGINT  NOT NULL,
    -- When the last trial was permitted, or else the pause began. Which agent or card had it, and with which purchase.
    tried_at           BIGINT  NOT NULL,
    tried_by           {text},
    tried_with         {bytes},
    trial_at           BIGINT  NOT NULL
);

-- The addresses at which each vendor has been paid. The policy lists them all, which bounds their number.
CREATE TABLE authority_payees (
    target             {text}  NOT NULL,
    network            {text}  NOT NULL,
    pay_to             {bytes} NOT NULL,
    first_paid_at      BIGINT  NOT NULL,
    PRIMARY KEY (target, network, pay_to)
);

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
CREATE INDEX authority_totals_by_budget ON authority_totals (budget, budget_key);
-- How many payments the sums are of.
ALTER TABLE authority_slices ADD COLUMN calls BIGINT NOT NULL DEFAULT 0;
ALTER TABLE authority_totals ADD COLUMN calls BIGINT NOT NULL DEFAULT 0;
-- When the total last refused a call, and that call's price.
ALTER TABLE authority_totals ADD COLUMN refused_at BIGINT;
ALTER TABLE authority_totals ADD COLUMN refused_micros BIGINT;

-- What operators have added to one total's limits, from starts_at until ends_at. Withdrawing one moves its end.
CREATE TABLE authority_raises (
    id                 {serial},
    budget             {text}  NOT NULL,
    definition         {text}  NOT NULL,
    budget_key         {text}  NOT NULL,
    currency           {text}  NOT NULL,
    micros             BIGINT  NOT NULL,
    calls              BIGINT  NOT NULL,
    starts_at          BIGINT  NOT NULL,
    ends_at            BIGINT  NOT NULL,
    raised_at          BIGINT  NOT NULL,
    raised_by          {text}  NOT NULL,
    note               {text},
    withdrawn_by       {text}
);
CREATE INDEX authority_raises_by_end ON authority_raises (ends_at);

-- How complete each definition's totals are. They count the payments reserved from the second counted_from on, except
-- perhaps those from the receipt id uncounted_from on.
CREATE TABLE authority_definitions (
    definition         {text}  PRIMARY KEY,
    counted_from       BIGINT  NOT NULL,
    uncounted_from     {text}
);

-- The lasting faults whose end has not been announced. An instance that has not raised one sets doubted_at, and one that
-- has raised it clears that again.
CREATE TABLE authority_troubles (
    kind               {text}  NOT NULL,
    subject            {text}  NOT NULL,
    message            {text}  NOT NULL,
    since              BIGINT  NOT NULL,
    confirmed_at       BIGINT  NOT NULL,
    doubted_at         BIGINT,
    PRIMARY KEY (kind, subject)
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

-- The teams of the agent that asked, as JSON, and its card. A request from version 1 has neither.
ALTER TABLE authority_approvals ADD COLUMN teams {text};
ALTER TABLE authority_approvals ADD COLUMN card {text};
CREATE INDEX authority_approvals_by_answer ON authority_approvals (decided_at, id) WHERE decided_at IS NOT NULL;
-- Arguments now outlast an answer.
DROP INDEX authority_approvals_to_erase;
CREATE INDEX authority_approvals_to_erase ON authority_approvals (decided_at, expires_at) WHERE arguments IS NOT NULL;

-- The refusals that gateways reported, for the part of an hour at either end of a report's period.
CREATE INDEX authority_evidence_refusals ON authority_evidence (written_at) WHERE kind = 'outcome' AND body LIKE '%"code":%';

-- How far the deletion of what is past retention has got. The horizon itself is the last `cut` in the evidence.
CREATE TABLE authority_pruning (
    -- The table that is being swept, and the last key that is done in it. NULL between two sweeps.
    stage              {text},
    done_through       {bytes},
    -- No permit with a higher receipt id has been deleted.
    newest_permit      {bytes}
);
INSERT INTO authority_pruning VALUES (NULL, NULL, NULL);

-- Deleted payments, summed by month, for budgets that are written later. The id sorts just after the month's receipts.
CREATE TABLE authority_summaries (
    id                 {bytes} PRIMARY KEY,
    profile            {bytes} NOT NULL,
    task               {text},
    max_units          {text}  NOT NULL,
    captured_micros    BIGINT  NOT NULL,
    payments           BIGINT  NOT NULL
) {clustered};

-- Deleted payments, summed by the quarter of an hour, for statements. The id begins with decided_at, as a receipt's does.
CREATE TABLE authority_archive (
    id                 {bytes} PRIMARY KEY,
    decided_at         BIGINT  NOT NULL,
    resolved_at        BIGINT  NOT NULL,
    wallet             BIGINT  NOT NULL,
    profile            {bytes} NOT NULL,
    -- The values of the claims that were to be kept, as JSON.
    kept_keys          {text}  NOT NULL,
    state              {text}  NOT NULL,
    is_mismatched      BIGINT  NOT NULL,
    payments           BIGINT  NOT NULL,
    max_units          {text}  NOT NULL,
    captured_units     {text}  NOT NULL,
    captured_micros    BIGINT  NOT NULL,
    refunded_micros    BIGINT  NOT NULL
) {clustered};
CREATE INDEX authority_archive_irregular ON authority_archive (resolved_at)
    WHERE (is_mismatched = 1 OR ABS(resolved_at - decided_at) > 3600);

-- Open reservations, and the lines of budgets, are now read from the payments.
ALTER TABLE authority_months DROP COLUMN held_units;
DELETE FROM authority_months WHERE heading LIKE 'budget %';
-- The change came about between this time and read_at.
ALTER TABLE authority_gaps ADD COLUMN since BIGINT;

-- The digests of the idempotency keys whose purchases were paid and have been deleted.
CREATE TABLE authority_spent_keys (
    retry_key          {bytes} PRIMARY KEY
) {clustered};
