use super::*;

pub const FULL: &str = r#"# What the research agents may buy.
assets: [eip155:84532/USDC]
maxValidity: 2m                      # a comment
payees:
  acme: ["0x1111111111111111111111111111111111111111"]
rules:
  - name: no-deletes
    when: mcp.tool.name.startsWith("delete.")
    deny: true
  - name: research
    when: has(jwt.dept) && jwt.dept == "eng"
    ceiling: 250000 units
    approvalAbove: $0.10
budgets:
  - name: each-agent
    per: agent
    limit: $2
    window: day
  - name: each-department
    when: has(jwt.dept)
    per: jwt.dept
    limit: $200
    window: month
    timezone: Europe/Berlin
"#;

#[test]
fn a_full_policy_loads_however_it_was_saved() {
    for text in [FULL.to_owned(), format!("\u{feff}{}", FULL.replace('\n', "\r\n"))] {
        let policy = load(&text).unwrap();
        assert_eq!(policy.max_validity().as_secs(), 120);
        assert_eq!(Vec::from_iter(policy.payees()), [("acme", PAYEE)]);
        assert_eq!(policy.budgets()[1].schedule().to_string(), "month (Europe/Berlin)");
        assert_eq!(purchase().decide(&policy).unwrap().charges.len(), 2);
    }
}

#[test]
fn each_mistake_is_reported_with_its_line_and_key() {
    let cases = [
        ("USDC]", "DOGE]", "2: assets[0]: eip155:84532/DOGE is not built in"),
        ("2m", "0s", "3: maxValidity:"),
        ("0x1111", "0x111", "5: payees.acme[0]:"),
        ("startsWith(", "beginsWith(", "8: rules[0].when: unknown function"),
        ("deny: true", "deny: true\n    ceiling: $1", "9: rules[0].deny:"),
        ("name: research", "name: no-deletes", "10: rules[1].name: two rules"),
        ("    ceiling: 250000 units\n", "", "10: rules[1]: give this rule a `ceiling`"),
        ("250000 units", "250000", "12: rules[1].ceiling: `250000` has no unit"),
        ("$0.10", "0.10 EUR", "13: rules[1].approvalAbove:"),
        ("per: agent", "per: arguments.x", "16: budgets[0].per: unknown name"),
        ("limit: $2\n", "limit: 2 EUR\n", "17: budgets[0].limit:"),
        ("    window: day\n", "", "15: budgets[0]: give either"),
        ("window: day", "window: day\n    rolling: 1h", "15: budgets[0]: give either"),
        ("window: month", "window: total", "24: budgets[1].timezone:"),
        ("Europe/Berlin", "Europe/Berlim", "24: budgets[1].timezone:"),
        ("timezone", "timeZone", "24: budgets[1].timeZone: unknown key"),
    ];
    for (right, wrong, expected) in cases {
        let report = load(&FULL.replace(right, wrong)).unwrap_err();
        assert!(report.len() == 1 && report[0].starts_with(&format!("policy.yaml:{expected}")), "{wrong}: {report:?}");
    }
}

#[test]
fn the_mistakes_of_several_sections_are_reported_at_once() {
    let form = FULL.replace("2m", "2").replace("deny: true", "deny: maybe").replace("month", "monthly");
    assert_eq!(load(&form).unwrap_err().len(), 3);
    let meaning = FULL.replace("2m", "0s").replace("name: research", "name: no-deletes").replace("Berlin", "Berlim");
    assert_eq!(load(&meaning).unwrap_err().len(), 3);
}

#[test]
fn a_stray_character_in_a_name_never_widens_the_policy() {
    for target in ["“acme”", "acme\u{200b}", "\u{a0}acme"] {
        let policy = load(&FULL.replace("acme:", &format!("{target}:"))).unwrap();
        assert_eq!(purchase().denied(&policy), Some(DenialCode::PayeeNotAllowed));
    }
    let policy = load(&FULL.replace("name: each-department", "name: each-agent\u{200b}")).unwrap();
    assert_eq!(purchase().decide(&policy).unwrap().charges.len(), 2);

    for (right, wrong, expected) in [
        ("delete.", "\u{200b}delete.", "8: rules[0].when: the expression has an invisible character"),
        ("\"delete.\"", "“delete.”", "8: rules[0].when: not valid CEL"),
        ("deny: true", "deny\u{200b}: true", "9: rules[0].deny\u{200b}: unknown key"),
        ("when: has(jwt.dept)\n", "when: mcp.tool.target == 'acme\u{a0}'\n", "20: budgets[1].when: the expression has"),
    ] {
        let report = load(&FULL.replace(right, wrong)).unwrap_err();
        assert!(report[0].starts_with(&format!("policy.yaml:{expected}")), "{wrong}: {report:?}");
    }
    assert!(load(&FULL.replace("delete.", r"\u200bdelete.")).is_ok());
}

#[test]
fn the_budgets_of_an_earlier_policy_are_read_although_a_variable_in_its_payees_is_gone() {
    let earlier = FULL.replace(&PAYEE.to_string(), "${BURSAR_UNSET}");
    assert!(load(&earlier).is_err());
    assert_eq!(load(FULL).unwrap().earlier_budgets(&earlier).len(), 2);
}

#[test]
fn a_misspelt_condition_never_leaves_a_rule_that_matches_everyone() {
    assert!(load(&FULL.replace("when: has(jwt.dept) &&", "wen: has(jwt.dept) &&")).is_err());
    assert!(load(&FULL.replace(r#"when: has(jwt.dept) && jwt.dept == "eng""#, "when:")).is_err());
}

#[test]
fn a_ceiling_in_units_is_refused_among_tokens_of_different_decimals() {
    let report = load(&FULL.replace("USDC]", "USDC, eip155:84532/FINE]")).unwrap_err();
    assert!(report[0].contains("rules[1].ceiling: 250000 units is worth different sums"), "{report:?}");
}
