use bursar_gate::DenialCode::PolicyDenied;

use super::*;

fn charged(request: TestPurchase, policy: &Policy) -> Vec<String> {
    let permit = request.decide(policy).expect("a permit");
    permit.charges.iter().map(|charge| format!("{}[{}] {}", charge.budget, charge.key, charge.limit)).collect()
}

#[test]
fn every_budget_that_applies_is_charged_and_a_list_once_for_each_element() {
    let budgets = "budgets:
      - {name: all, limit: $100, window: total}
      - {name: own, per: agent, limit: $5, window: day}
      - {name: team, per: jwt.teams, limit: $20, window: week}
      - {name: sales, when: jwt.dept == 'sales', limit: $1, window: day}\n";
    let claims = json!({ "iss": "https://id.example", "sub": "ada", "dept": "eng", "teams": ["b", "a", "b"] });
    assert_eq!(
        charged(TestPurchase { claims, ..purchase() }, &policy(&[HEAD, ANYONE, budgets])),
        ["all[] $100.00", "own[https://id.example#ada] $5.00", "team[a] $20.00", "team[b] $20.00"]
    );
}

#[test]
fn a_payment_under_no_budget_is_denied() {
    let none_applies = "budgets: [{name: sales, when: jwt.dept == 'sales', limit: $1, window: day}]\n";
    let no_keys = "budgets: [{name: team, per: '[]', limit: $1, window: day}]\n";
    for budgets in ["", none_applies, no_keys] {
        assert_eq!(purchase().denied(&policy(&[HEAD, ANYONE, budgets])), Some(PolicyDenied), "{budgets}");
    }
}

#[test]
fn a_budget_that_cannot_be_evaluated_denies_though_another_would_do() {
    for broken in ["per: jwt.team", "when: jwt.level > 3", "per: task"] {
        let budgets =
            format!("budgets: [{{name: a, limit: $5, window: day}}, {{name: b, {broken}, limit: $5, window: day}}]");
        let denial = purchase().decide(&policy(&[HEAD, ANYONE, &budgets])).unwrap_err();
        assert!(denial.message.starts_with("The budget `b` cannot be evaluated"), "{denial}");
    }
}

#[test]
fn budgets_that_an_agent_can_steer_are_not_enough_alone() {
    for steered in ["per: task", "per: mcp.tool.arguments.project", "when: task == 'audit'"] {
        let call = || TestPurchase { task: Some("audit"), arguments: Some(json!({ "project": "x" })), ..purchase() };
        let alone = format!("budgets:\n- {{name: steered, {steered}, limit: $1, window: day}}\n");
        assert_eq!(call().denied(&policy(&[HEAD, ANYONE, &alone])), Some(PolicyDenied), "{steered}");
        let backed = policy(&[HEAD, ANYONE, &alone, "- {name: own, per: agent, limit: $5, window: day}\n"]);
        assert_eq!(charged(call(), &backed).len(), 2);
    }
}

#[test]
fn an_agent_cannot_fill_the_ledger_with_keys() {
    let budgets = "budgets:
      - {name: all, limit: $5, window: day}
      - {name: tag, per: mcp.tool.arguments.tags, limit: $1, window: day}\n";
    let policy = policy(&[HEAD, ANYONE, budgets]);
    let denied = |tags: Value| TestPurchase { arguments: Some(json!({ "tags": tags })), ..purchase() }.denied(&policy);
    assert_eq!(denied((0..256).collect()), None);
    for tags in [(0..257).collect(), json!("x".repeat(513)), json!("a\0b")] {
        assert_eq!(denied(tags), Some(PolicyDenied));
    }
}

#[test]
fn tokens_of_one_currency_share_a_budget_and_finer_units_round_up() {
    let policy = policy(&[&HEAD.replace("USDC]", "USDC, eip155:84532/FINE]"), ANYONE, SHARED]);
    let permit =
        TestPurchase { asset: FINE_DOLLAR, amount_units: 1_000_000_000_001, ..purchase() }.decide(&policy).unwrap();
    assert_eq!((permit.value.micros, permit.ceiling_units), (2, 10u128.pow(18)));
    assert_eq!(permit.charges, purchase().decide(&policy).unwrap().charges);
}

#[test]
fn a_payment_in_a_currency_that_no_budget_covers_is_denied() {
    let head = HEAD.replace("USDC]", "USDC, eip155:84532/EURC]");
    let policy = policy(&[&head, "rules: [{name: euros, ceiling: 1 EUR}]\n", SHARED]);
    let denial = TestPurchase { asset: EURO, ..purchase() }.decide(&policy).unwrap_err();
    assert!(denial.message.starts_with("No budget in EUR"), "{denial}");
}
