//! The cost limit: what it stops, and what it must let through.

use bursar_rules::{COST_LIMIT, EvalError, Facts};
use serde_json::{Map, Value, json};

use crate::{compile, with_facts};

const TOO_COSTLY: Result<bool, EvalError> = Err(EvalError::TooCostly(COST_LIMIT));

fn ids(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("id-{number:033}")).collect()
}

fn holds(source: &str, arguments: &Value) -> Result<bool, EvalError> {
    compile(source).holds(&Facts::default().tool("t", "acme").arguments(Some(arguments.to_string().as_bytes())))
}

/// The fewest steps within which the expression gives an answer.
fn cost(source: &str, arguments: &Value) -> usize {
    let expression = compile(source);
    let written = arguments.to_string();
    let fails =
        |steps: &usize| expression.holds(&Facts::default().arguments(Some(written.as_bytes())).within(*steps)).is_err();
    Vec::from_iter(0..20_000).partition_point(fails)
}

#[test]
fn one_pass_over_twenty_thousand_ids_is_within_the_limit() {
    let rows: Vec<_> = (0..20_000).map(|id| json!({ "id": id, "kind": "a" })).collect();
    let arguments = json!({ "ids": ids(20_000), "rows": rows, "csv": ids(20_000).join(",") });
    for source in [
        "mcp.tool.arguments.ids.all(x, x.startsWith('id-') && size(x) < 64)",
        "arguments.ids.all(x, x.matches('^id-\\\\d+$'))",
        "!arguments.ids.exists(x, x in ['a', 'b', 'c'])",
        "arguments.ids.exists_one(x, x == arguments.ids[7])",
        "size(arguments.ids.filter(x, x != '').map(x, x + '!')) == 20000",
        "arguments.rows.all(row, row.id >= 0)",
        "arguments.csv.split(',') == arguments.ids && arguments.ids.join(',') == arguments.csv",
        "arguments.csv.replace(',', '').indexOf('x') == -1 && !('x' in arguments.ids)",
    ] {
        assert_eq!(holds(source, &arguments), Ok(true), "{source}");
    }
}

#[test]
fn a_text_as_long_as_a_request_can_be_searched() {
    let arguments = json!({ "text": "café au lait ".repeat(290_000), "page": "café au lait ".repeat(10_000) });
    for source in [
        "!arguments.text.lowerAscii().contains('secret') && size(arguments.text) > 1",
        "!arguments.text.matches('(?i)\\\\w+@example\\\\.com')",
        "!arguments.page.matches('(?i)\\\\bpassword\\\\b')",
    ] {
        assert_eq!(holds(source, &arguments), Ok(true), "{source}");
    }
}

#[test]
fn an_argument_costs_only_the_expressions_that_read_it() {
    let arguments = json!({ "kind": "a", "rows": vec![json!({ "": 0 }); 200_000] });
    for source in ["arguments.kind == 'a'", "has(mcp.tool.arguments.rows)", "true || size(arguments.rows) > 0"] {
        assert_eq!(holds(source, &arguments), Ok(true), "{source}");
    }
    assert_eq!(holds("size(arguments.rows) > 0", &arguments), TOO_COSTLY);
}

#[test]
fn work_that_multiplies_is_stopped_wherever_it_hides() {
    let keys: Map<_, _> = ids(5000).into_iter().map(|id| (id, json!(0))).collect();
    let (text, needle) = ("a".repeat(1 << 20), format!("{}b", "a".repeat(1 << 19)));
    let arguments = json!({ "ids": ids(20_000), "keys": keys, "text": text, "needle": needle });
    let for_each_id = [
        "arguments.ids.exists_one(y, y == x)",
        "arguments.keys.exists(key, true)",
        "x in arguments.ids",
        "arguments.ids == arguments.ids",
        "!(arguments.text in arguments.keys)",
        "arguments.keys[arguments.text] == 0",
        "!arguments.text.contains(x)",
        "size(arguments.text) > 0",
        "arguments.text >= arguments.text",
        "arguments.text.reverse() != ''",
        "[arguments.ids] != null",
        "{'a': arguments.ids} != null",
        "arguments.ids + [x] != null",
        "arguments.?ids.hasValue()",
        "optional.of(x).optMap(y, arguments.ids).hasValue()",
        // The errors of these hold a copy of the list.
        "arguments.ids - 1 == 0",
        "1 < arguments.ids",
    ];
    let at_once = [
        "arguments.ids.map(x, arguments.text) != []",
        "[optional.of(arguments.keys)].all(keys, arguments.ids.all(x, has(keys.a) || true))",
        "arguments.text.replace('a', arguments.text) != ''",
        "arguments.text.replace('', arguments.needle) != ''",
        "arguments.ids.join(arguments.text) != ''",
        "arguments.text.split('') != []",
        "arguments.text.indexOf(arguments.needle) < 0",
        "arguments.text.lastIndexOf(arguments.needle) < 0",
        "'%s%s'.format([arguments.ids, arguments.text]) != ''",
    ];
    let doubling = format!("[arguments.text]{} != []", ".map(x, x + x)".repeat(20));
    let loops = for_each_id.map(|body| format!("arguments.ids.all(x, {body})"));
    for source in loops.iter().map(String::as_str).chain(at_once).chain([&*doubling]) {
        assert_eq!(holds(source, &arguments), TOO_COSTLY, "{source}");
    }
    assert!(holds("arguments.ids.all(x, arguments.ids[0.5] == x)", &arguments).is_err());
}

#[test]
fn a_pattern_or_a_text_that_is_slow_to_match_is_stopped() {
    let noise: String = (0..30_000u64).map(|it| format!("{:b}", it.wrapping_mul(0x9e37_79b9_7f4a_7c15))).collect();
    assert_eq!(holds("arguments.text.matches('1[01]{40}2')", &json!({ "text": noise })), TOO_COSTLY);
    assert_eq!(holds("arguments.text.matches('\\\\b.{500}x')", &json!({ "text": "é".repeat(100_000) })), TOO_COSTLY);
    for pattern in ["a{1000}{1000}{1000}", "\\w{900}", &"a".repeat(1 << 20), &format!("(?i){}", "\\p{Any}".repeat(50))]
    {
        assert_eq!(holds("'a'.matches(arguments.pattern)", &json!({ "pattern": pattern })), TOO_COSTLY);
    }
    assert_eq!(holds("arguments.ids.exists(x, 'a'.matches(x))", &json!({ "ids": ids(20_000) })), TOO_COSTLY);
}

#[test]
fn patterns_match_as_regular_expressions_do() {
    for (text, pattern, expected) in [
        ("", "", true),
        ("", "a", false),
        ("abc", "b", true),
        ("abc", "^b", false),
        ("abc", "c$", true),
        ("abc", "^ab$", false),
        ("x", "^a", false),
        ("a\nb", "(?m)^b$", true),
        ("ÉTÉ", "(?i)^été$", true),
        ("un café noir", "\\bcafé\\b", true),
        ("cafés", "\\bcafé\\b", false),
        ("aé", "a\\b", false),
        ("aéa", "(?-u:\\B)", false),
        ("a", "[a&&b]", false),
    ] {
        let arguments = json!({ "text": text, "pattern": pattern });
        let literal = format!("arguments.text.matches({})", json!(pattern));
        for source in [&*literal, "matches(arguments.text, arguments.pattern)"] {
            assert_eq!(holds(source, &arguments), Ok(expected), "{text:?} {pattern:?}");
        }
    }
    assert_eq!(holds("'a'.matches('(')", &json!({})), Err(EvalError::Failed("`matches` failed".into())));
    assert!(holds("arguments.n.matches('1')", &json!({ "n": 1 })).is_err());
}

#[test]
fn no_operator_absorbs_the_limit() {
    let arguments = json!({ "text": "a".repeat(100_000) });
    let costly = "arguments.text.replace('a', arguments.text) == ''";
    for shape in ["_ || true", "!(_ && false)", "[1, 2].exists(n, n == 2 || _)", "![1, 2].all(n, n == 1 && _)"] {
        assert_eq!(holds(&shape.replace('_', costly), &arguments), TOO_COSTLY, "{shape}");
        assert_eq!(holds(&shape.replace('_', "arguments.absent"), &arguments), Ok(true), "{shape}");
    }
}

#[test]
fn the_cost_is_the_same_in_every_run_and_whatever_ran_before() {
    let keys: Map<_, _> = ids(40).into_iter().map(|id| (id, json!(0))).collect();
    let arguments = json!({ "keys": keys });
    let written = arguments.to_string();
    let source = "arguments.keys.exists(key, key.matches('20$'))";
    let steps = cost(source, &arguments);
    assert!((1..20_000).contains(&steps) && (0..5).all(|_| cost(source, &arguments) == steps));
    for (limit, expected) in [(steps, Ok(true)), (steps - 1, Err(EvalError::TooCostly(steps - 1)))] {
        let (facts, expression) = (Facts::default().arguments(Some(written.as_bytes())).within(limit), compile(source));
        assert!((0..3).all(|_| expression.holds(&facts) == expected));
    }
}

#[test]
fn metering_changes_no_answer() {
    for source in [
        "'a,b'.split(',', 1) == ['a,b'] && 'aaa'.replace('a', 'b', 2) == 'bba' && ['a', 'b'].join() == 'ab'",
        "'abab'.indexOf('b', 2) == 3 && 'abab'.lastIndexOf('a') == 2 && strings.quote('a') == '\"a\"'",
        "'%d'.format([jwt.level]) == '3' && jwt.groups[1.0] == 'a' && !jwt.groups[?0.5].hasValue()",
        "jwt.?dept.optMap(dept, dept + '!').value() == 'eng!' && arguments.a.?b.c.value() == 1",
        "[{'sub': 1}].all(jwt, jwt.sub == 1) && jwt.sub == 'ann'",
        "has(arguments.a.b) && !has(arguments.a.c) && size(arguments.a) == 2 && arguments.a.d == null",
        "arguments.a.map(key, key) == ['b', 'd'] && mcp.tool.arguments == arguments",
        "jwt.groups.map(g, g == 'b', [g]) == [['b'], ['b']] && [?jwt.?team] == []",
    ] {
        let arguments = json!({ "a": { "d": null, "b": { "c": 1 } } });
        assert_eq!(with_facts(arguments, |facts| compile(source).holds(facts)), Ok(true), "{source}");
    }
}
