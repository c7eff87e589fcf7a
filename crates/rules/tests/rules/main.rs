//! Expressions as an operator writes them.
#![allow(clippy::unwrap_used)]

mod cost;

use bursar_rules::{CompileError, EvalError, Expression, Facts, PaymentFacts, Purpose};
use serde_json::{Value, json};

fn compile(source: &str) -> Expression {
    source.parse().unwrap()
}

fn refusal(source: &str) -> CompileError {
    source.parse::<Expression>().unwrap_err()
}

fn with_facts<T>(arguments: Value, judge: impl FnOnce(&Facts) -> T) -> T {
    let claims = json!({ "iss": "https://id", "sub": "ann", "dept": "eng", "groups": ["b", "a", "b"], "level": 3 });
    let payment = PaymentFacts { amount_units: 1100, pay_to: "0xAB", network: "eip155:8453", asset: "USDC" };
    let facts = Facts::default().jwt(claims.as_object().unwrap()).tool("export.csv", "acme");
    judge(&facts.arguments(Some(arguments.to_string().as_bytes())).payment(payment))
}

#[test]
fn conditions_see_every_fact() {
    for source in [
        r#"has(jwt.dept) && jwt.dept == "eng" && !has(jwt.team)"#,
        r#"agent == "https://id#ann""#,
        r#"mcp.tool.name.startsWith("export.") && mcp.tool.target.upperAscii() == "ACME""#,
        "has(mcp.tool) && !has(mcp.prompt)",
        "mcp.tool.arguments.n + jwt.level == 5 && mcp['tool']['arguments'].n == 2",
        "payment.amount > 1000 && payment.amount * 2 == 2200 && payment.payTo == '0xab'",
        "task == null && type(jwt.level) == int",
        "jwt.groups.exists(g, g.matches('^a$')) && jwt.?team.orValue('none') == 'none'",
        "optional.of(1).hasValue()",
    ] {
        assert_eq!(with_facts(json!({ "n": 2 }), |facts| compile(source).holds(facts)), Ok(true), "{source}");
    }
}

#[test]
fn a_price_is_a_whole_number_however_the_json_spells_it() {
    let price = |n: Value| with_facts(json!({ "n": n }), |facts| compile("arguments.n * 100").units(facts));
    assert_eq!(price(json!(3)), Ok(300));
    assert_eq!(price(json!(3.0)), Ok(300));
    for bad in [json!(-1), json!(2.5), json!("3"), json!(null), json!(i64::MAX), json!(u64::MAX)] {
        assert!(price(bad.clone()).is_err(), "{bad}");
    }
    assert!(compile("2.0").units(&Facts::default()).is_err());
}

#[test]
fn keys_are_sorted_and_counted_once() {
    let keys = |source| with_facts(json!({}), |facts| compile(source).keys(facts));
    assert_eq!(keys("jwt.groups").unwrap(), ["a", "b"]);
    assert_eq!(keys("jwt.level").unwrap(), ["3"]);
    assert!(matches!(keys("task"), Err(EvalError::WrongResult(_))));
    assert_eq!(keys("jwt.team"), Err(EvalError::Missing("`team`".into())));
}

#[test]
fn a_fact_that_was_not_given_cannot_be_evaluated() {
    assert_eq!(compile("!has(jwt.banned)").holds(&Facts::default()), Err(EvalError::Missing("`jwt`".into())));
    assert_eq!(compile("has(arguments.n)").holds(&Facts::default().arguments(None)), Ok(false));
}

#[test]
fn an_answer_that_depends_on_a_withheld_claim_is_an_error_however_the_claim_is_read() {
    for mut claims in [json!({ "_claim_names": { "groups": "src1" } }), json!({ "hasgroups": true })] {
        claims["dept"] = json!("eng");
        let holds = |claims: &Value, source| compile(source).holds(&Facts::default().jwt(claims.as_object().unwrap()));
        for source in [
            "'a' in jwt.groups",
            "has(jwt.groups) && 'a' in jwt.groups",
            "!has(jwt.groups)",
            "'a' in jwt.?groups.orValue([])",
            "jwt[?'groups'].hasValue()",
            "jwt.groups.?a.hasValue()",
            "'groups' in jwt",
            "'gro' + 'ups' in jwt",
            "jwt.exists(name, name == 'groups')",
            "[{'a': 1}].exists(jwt, 'b' in jwt) || size(jwt) == 0",
            "jwt.team == 'a' || 'a' in jwt.groups",
        ] {
            assert_eq!(holds(&claims, source), Err(EvalError::Withheld("groups".into())), "{source}");
        }
        for source in [
            "'a' in jwt.groups || jwt.dept == 'eng'",
            "!(has(jwt.groups) && jwt.dept == 'ops')",
            "jwt['dept'] == 'eng' && jwt.?team.orValue('') == '' && 'dept' in jwt",
        ] {
            assert_eq!(holds(&claims, source), Ok(true), "{source}");
        }
        claims["groups"] = json!(["a"]);
        assert_eq!(holds(&claims, "'a' in jwt.groups"), Ok(true));
    }
}

#[test]
fn errors_never_quote_the_arguments() {
    for source in ["arguments.s - 1 == 0", "{'a': true}[arguments.s]", "int(arguments.s) == 1", "arguments.s < 1"] {
        let error = with_facts(json!({ "s": "hunter2" }), |facts| compile(source).holds(facts)).unwrap_err();
        assert!(!error.to_string().contains("hunter2"), "{error}");
    }
}

#[test]
fn misspelt_names_are_refused_at_load() {
    assert_eq!(refusal("false && jwt.sub.startswith('a')"), CompileError::UnknownFunction("startswith".into()));
    assert_eq!(refusal("[1].all(x, nope(x))"), CompileError::UnknownFunction("nope".into()));
    for source in ["jtw.sub == 'a'", "mcp.tool.nmae == 'a'", "has(payment.payto)", "[1].all(x, true) && x", ".task"] {
        assert!(matches!(refusal(source), CompileError::UnknownName { .. }), "{source}");
    }
    assert!(compile("payment.amount > 1").check_for(Purpose::Access).is_err());
    assert!(compile("payment.amount > 1").check_for(Purpose::Spending).is_ok());
    assert!(compile("size(jwt.sub)").check_for(Purpose::Price).is_ok());
    assert!(compile("size(result.content)").check_for(Purpose::Price).is_err());
}

#[test]
fn a_payee_that_could_never_match_is_refused_at_load() {
    let source = "payment.payTo == '0x036CbD53842c5426634e7929541eC2318f3dCF7e'";
    assert!(matches!(refusal(source), CompileError::AddressCase(_)));
}

#[test]
fn broken_and_enormous_expressions_are_errors() {
    let nested = |open: &str, close: &str| format!("{}1{}", open.repeat(3000), close.repeat(3000));
    let broken = ["", "1 +", "'open", "a b", "\0", "has(1)", "[1].all(1, 2)", "A{b: 1}", "99999999999999999999"];
    let enormous = [nested("(", ")"), nested("[", "]"), nested("", "+1"), nested("", "[0]"), "1".repeat(20_000)];
    for source in broken.into_iter().chain(enormous.iter().map(String::as_str)) {
        assert!(source.parse::<Expression>().is_err(), "{source:.20}");
    }
}

#[test]
fn the_deepest_expression_allowed_runs_on_an_ordinary_stack() {
    let sum = |terms: usize| format!("1{}", "+1".repeat(terms - 1));
    assert_eq!(compile(&sum(33)).units(&Facts::default()), Ok(33));
    let nested = format!("size({}arguments.s{})", "string(".repeat(31), ")".repeat(31));
    assert_eq!(with_facts(json!({ "s": "ab" }), |facts| compile(&nested).units(facts)), Ok(2));
    let chained = format!("size(jwt.groups{})", ".map(x, x)".repeat(28));
    assert_eq!(with_facts(json!({}), |facts| compile(&chained).units(facts)), Ok(3));
    assert_eq!(refusal(&sum(34)), CompileError::TooDeep(32));
}

#[test]
fn dependence_on_what_an_agent_invents_is_never_missed() {
    for source in ["mcp.tool.arguments.x", "mcp['tool']", "[mcp.tool].map(t, t.arguments)", "has(mcp.tool.arguments.x)"]
    {
        assert!(compile(source).reads_arguments(), "{source}");
    }
    assert!(compile("[task].map(task, task)").reads_task());
    for source in ["mcp.tool.name + agent", "has(mcp.tool.name)", "jwt.task", "jwt.groups.map(task, task)"] {
        assert!(!compile(source).reads_arguments() && !compile(source).reads_task(), "{source}");
    }
}

#[test]
fn the_canonical_form_follows_meaning_and_not_layout() {
    let canonical = |source| compile(source).canonical().to_owned();
    assert_eq!(canonical("(jwt.a=='x') // why\n && 0x10>1"), canonical(r#"jwt.a == "x" && 16 > 1"#));
    let distinct = ["1", "1u", "1.0", "'1'", "b'1'", "[1]", "jwt.a", "has(jwt.a)", "(1+2)*3", "1+2*3", "'a b'", "'ab'"];
    let forms: std::collections::BTreeSet<_> = distinct.into_iter().map(canonical).collect();
    assert_eq!(forms.len(), distinct.len());
}
