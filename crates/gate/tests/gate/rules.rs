use bursar_gate::DenialCode::*;

use super::*;

#[test]
fn whatever_no_rule_permits_is_denied() {
    assert_eq!(purchase().denied(&policy(&[HEAD, SHARED])), Some(PolicyDenied));
    let sales = "rules: [{name: sales, when: jwt.dept == 'sales', ceiling: $1}]\n";
    assert_eq!(purchase().denied(&policy(&[HEAD, sales, SHARED])), Some(PolicyDenied));
}

#[test]
fn a_matching_deny_wins_wherever_it_stands() {
    let rules = "rules:
      - {name: anyone, ceiling: $1}
      - {name: no-exports, when: mcp.tool.name.startsWith('export.'), deny: true}\n";
    let policy = policy(&[HEAD, rules, SHARED]);
    let denial = TestPurchase { tool: "export.all", ..purchase() }.decide(&policy).unwrap_err();
    assert_eq!((denial.code, denial.rule.as_deref()), (PolicyDenied, Some("no-exports")));
    assert_eq!(purchase().denied(&policy), None);
}

#[test]
fn the_first_matching_rule_sets_the_ceiling_even_if_a_later_one_is_higher() {
    let rules = "rules: [{name: low, when: jwt.dept == 'eng', ceiling: 2000 units}, {name: high, ceiling: $1}]\n";
    let policy = policy(&[HEAD, rules, SHARED]);
    let permit = TestPurchase { amount_units: 2000, ..purchase() }.decide(&policy).unwrap();
    assert_eq!((permit.rule.as_str(), permit.ceiling_units), ("low", 2000));
    assert_eq!(TestPurchase { amount_units: 2001, ..purchase() }.denied(&policy), Some(CeilingExceeded));
    assert_eq!(TestPurchase { amount_units: u128::MAX, ..purchase() }.denied(&policy), Some(CeilingExceeded));
}

#[test]
fn a_permit_rule_that_cannot_be_evaluated_does_not_match() {
    let rules = "rules: [{name: senior, when: jwt.level > 3, ceiling: $9}, {name: anyone, ceiling: $1}]\n";
    assert_eq!(purchase().decide(&policy(&[HEAD, rules, SHARED])).unwrap().rule, "anyone");
}

#[test]
fn a_deny_rule_that_cannot_be_evaluated_denies_without_quoting_the_call() {
    let rules = "rules: [{name: big, when: mcp.tool.arguments.rows > 9, deny: true}, {name: anyone, ceiling: $1}]\n";
    let policy = policy(&[HEAD, rules, SHARED]);
    assert_eq!(TestPurchase { arguments: Some(json!({ "rows": 3 })), ..purchase() }.denied(&policy), None);
    assert_eq!(purchase().denied(&policy), Some(PolicyDenied));
    let denial = TestPurchase { arguments: Some(json!({ "rows": "hush" })), ..purchase() }.decide(&policy).unwrap_err();
    assert!(denial.message.contains("`big` cannot be evaluated") && !denial.message.contains("hush"), "{denial}");
}

#[test]
fn past_the_cost_limit_a_deny_rule_a_permit_rule_and_a_budget_each_deny_and_name_the_limit() {
    let costly = "mcp.tool.arguments.text.replace('a', mcp.tool.arguments.text)";
    let rules =
        |first| format!("rules: [{{name: first, when: \"{costly} == ''\", {first}}}, {{name: b, ceiling: $1}}]\n");
    let budget = |part| {
        format!("budgets: [{{name: all, limit: $5, window: day}}, {{name: first, {part}, limit: $5, window: day}}]\n")
    };
    for (rules, budgets) in [
        (rules("deny: true"), SHARED.to_owned()),
        (rules("ceiling: 1 units"), SHARED.to_owned()),
        (ANYONE.to_owned(), budget(format!("per: \"{costly}\""))),
        (ANYONE.to_owned(), budget(format!("when: \"{costly} == ''\""))),
    ] {
        let policy = policy(&[HEAD, &rules, &budgets]);
        let with = |length| TestPurchase { arguments: Some(json!({ "text": "a".repeat(length) })), ..purchase() };
        assert_eq!(with(3).denied(&policy), None);
        let denial = with(20_000).decide(&policy).unwrap_err();
        assert!(denial.message.contains("`first`") && denial.message.contains("cost limit"), "{denial}");
    }
}

#[test]
fn padded_arguments_do_not_take_a_call_past_a_deny_rule_that_reads_the_price_too() {
    let when = "mcp.tool.arguments.to.exists(x, x == 'evil') || payment.amount > 9";
    let policy = policy(&[HEAD, &format!("rules: [{{name: exports, when: \"{when}\", deny: true}}]\n"), SHARED]);
    let screen = |recipients: usize| {
        let (claims, arguments) = (serde_json::Map::new(), json!({ "to": vec!["a"; recipients] }).to_string());
        policy.screen(bursar_gate::Call {
            claims: &claims,
            target: "acme",
            tool: "send",
            arguments: Some(arguments.as_bytes()),
            task: None,
        })
    };
    assert!(screen(3).is_ok());
    assert!(screen(500_000).unwrap_err().message.contains("cost limit"));
}

#[test]
fn a_payee_is_allowed_for_its_own_target_only() {
    let policy = policy(&[HEAD, ANYONE, SHARED]);
    assert_eq!(
        TestPurchase { pay_to: Address::repeat_byte(0x22), ..purchase() }.denied(&policy),
        Some(PayeeNotAllowed)
    );
    assert_eq!(TestPurchase { target: "other", ..purchase() }.denied(&policy), Some(PayeeNotAllowed));
}

#[test]
fn an_asset_is_allowed_on_its_own_network_only() {
    let policy = policy(&[HEAD, ANYONE, SHARED]);
    assert_eq!(TestPurchase { network: Network::new(8453), ..purchase() }.denied(&policy), Some(PolicyDenied));
    assert_eq!(TestPurchase { asset: FINE_DOLLAR, ..purchase() }.denied(&policy), Some(PolicyDenied));
}

#[test]
fn approval_is_needed_above_the_threshold_and_not_at_it() {
    let policy = policy(&[HEAD, "rules: [{name: r, ceiling: $1, approvalAbove: $0.05}]\n", SHARED]);
    let needs = |amount_units| TestPurchase { amount_units, ..purchase() }.decide(&policy).unwrap().needs_approval;
    assert_eq!([needs(50_000), needs(50_001)], [false, true]);
}

#[test]
fn rules_see_the_agent_the_call_the_payment_and_the_task() {
    let rules = "rules:
      - name: exact
        ceiling: $1
        when: >
          agent == 'https://id.example#ada' && mcp.tool.target == 'acme' && task == 'audit' &&
          payment.amount == 1100 && payment.network == 'eip155:84532' &&
          payment.payTo == '0x1111111111111111111111111111111111111111' &&
          payment.asset == '0x036cbd53842c5426634e7929541ec2318f3dcf7e'\n";
    let policy = policy(&[HEAD, rules, SHARED]);
    assert_eq!(TestPurchase { task: Some("audit"), ..purchase() }.denied(&policy), None);
    assert_eq!(purchase().denied(&policy), Some(PolicyDenied));
}

#[test]
fn a_ceiling_in_dollars_permits_no_payment_in_euros() {
    let head = HEAD.replace("USDC]", "USDC, eip155:84532/EURC]");
    let budgets = "budgets: [{name: usd, limit: $5, window: day}, {name: eur, limit: 5 EUR, window: day}]\n";
    let policy = policy(&[&head, ANYONE, budgets]);
    assert_eq!(
        [purchase().denied(&policy), TestPurchase { asset: EURO, ..purchase() }.denied(&policy)],
        [None, Some(PolicyDenied)]
    );
}
