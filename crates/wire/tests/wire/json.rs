use bursar_wire::json::{self, MAX_VALUES, Object, Raw, Token, canonical, count_values, has_inexact_number};

#[test]
fn a_repeated_key_is_refused_at_any_level_and_in_any_spelling() {
    for text in [r#"{"a":1,"a":1}"#, r#"[{"b":{"a":1,"\u0061":2}}]"#] {
        let error = json::parse(text.as_bytes(), 64).unwrap_err();
        assert!(error.to_string().contains(r#"the key "a" is repeated"#), "{error}");
        assert!(!error.is_syntax());
        assert!(Raw::parse(text.into(), 64).unwrap_err().to_string().contains(r#"the key "a" is repeated"#));
    }
}

#[test]
fn nesting_is_allowed_up_to_the_limit_and_the_refusal_names_it() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    assert!(json::parse(nested(64).as_bytes(), 64).is_ok() && Raw::parse(nested(64).into(), 64).is_ok());
    assert!(Raw::parse(nested(65).into(), 64).unwrap_err().to_string().contains("depth limit of 64"));
    for depth in [65, 100_000] {
        assert!(json::parse(nested(depth).as_bytes(), 64).unwrap_err().to_string().contains("depth limit of 64"));
    }
}

#[test]
fn the_canonical_form_sorts_by_utf16_and_writes_numbers_as_javascript_does() {
    let value = json::parse(r#"{"\uFB33":1.50, "😀":1e21, "a":[1.0, 1e-7, "\u000a\u00e9"]}"#.as_bytes(), 64).unwrap();
    assert_eq!(
        String::from_utf8(canonical(&value)).unwrap(),
        "{\"a\":[1,1e-7,\"\\né\"],\"😀\":1e+21,\"\u{FB33}\":1.5}"
    );
}

#[test]
fn only_numbers_that_canonicalisation_would_change_are_inexact() {
    let exact = ["0", "-1", "0.1", "-0.5", "1.50", "1e2", "1E+21", "0e9", "9007199254740992", "0.30000000000000004"];
    for number in exact {
        assert!(!has_inexact_number(format!("[true,{number}]").as_bytes()), "{number}");
    }
    let inexact = [
        "9007199254740993",
        "-9007199254740993",
        "0.10000000000000001",
        "1e-400",
        "-0",
        "-0.0",
        "1e-99999999999999999999",
    ];
    for number in inexact {
        assert!(has_inexact_number(format!(r#"{{"a\\":[1,{number}]}}"#).as_bytes()), "{number}");
    }
    assert!(!has_inexact_number(br#"["9007199254740993", "\" 9007199254740993"]"#));
}

#[test]
fn editing_one_member_leaves_the_others_byte_for_byte() {
    let mut object = Object::parse(&r#"{"a": {"n": 1.10,  "s": "\ud800"}, "b": 2, "c": 3}"#.into()).unwrap();
    object.set("b", "two");
    object.remove("c");
    object.edit_meta(|meta| meta.set("k", &true));
    assert_eq!(object.to_bytes(), r#"{"a":{"n": 1.10,  "s": "\ud800"},"b":"two","_meta":{"k":true}}"#);
}

#[test]
fn a_tree_has_a_limit_on_its_values_and_text_has_none() {
    let numbers = |count: usize| format!("[{}0]", "0,".repeat(count - 1));
    let (most, more) = (numbers(MAX_VALUES - 1), numbers(MAX_VALUES));
    assert!(json::parse(most.as_bytes(), 64).is_ok() && json::read::<Vec<u8>>(most.as_bytes()).is_ok());
    assert!(json::parse(more.as_bytes(), 64).unwrap_err().to_string().contains("20000 JSON values"));
    assert!(json::read::<Vec<u8>>(more.as_bytes()).is_err());
    assert_eq!(Raw::parse(more.clone().into(), 64).unwrap().canonical(), more.as_bytes());
    assert_eq!(count_values(br#"{"a,[":["\",{",1],"b":null}"#), 5);
}

#[test]
fn text_gives_its_members_and_its_keys_without_a_tree() {
    let raw = Raw::parse(r#" {"\u0061": {"}": ["{", {"c" : 1.50}]}, "t": "x\ny"} "#.into(), 64).unwrap();
    assert_eq!(raw.get("a").unwrap().as_bytes(), br#"{"}": ["{", {"c" : 1.50}]}"#);
    assert_eq!((raw.get("t").unwrap().text().as_deref(), raw.get("c"), raw.scalar()), (Some("x\ny"), None, None));
    let written = raw.tokens().map(|token| match token {
        Token::Open => "(".into(),
        Token::Key(key) => key,
        Token::Close => ")".into(),
    });
    assert_eq!(written.collect::<String>(), "(a(}(c))t)");
}

#[test]
fn an_element_is_added_after_the_others_which_stay_byte_for_byte() {
    let mut object = Object::parse(&r#"{"a": [ ], "b": [1.10, [] ], "c": "]"}"#.into()).unwrap();
    ["a", "b", "c", "d"].into_iter().for_each(|key| object.push(key, &7));
    assert_eq!(object.to_bytes(), r#"{"a":[7],"b":[1.10, [],7],"c":"]"}"#);
}

#[test]
fn json_that_hides_in_a_string_under_the_librarys_own_key_is_not_parsed() {
    for key in ["$serde_json::private::RawValue", r"\u0024serde_json::private::RawValue"] {
        let hiding = format!(r#"{{"a":[{{"{key}" : "[1,2]"}}]}}"#);
        assert_eq!(serde_json::from_str::<serde_json::Value>(&hiding).unwrap()["a"][0][1], 2);
        assert!(
            bursar_wire::json::read::<serde_json::Value>(hiding.as_bytes())
                .unwrap_err()
                .to_string()
                .contains("reserved")
        );
        assert!(bursar_wire::json::parse(hiding.as_bytes(), 64).unwrap_err().to_string().contains("reserved"));
        assert!(bursar_wire::json::read::<serde_json::Value>(format!(r#"{{"a":"{key}"}}"#).as_bytes()).is_ok());
    }
}
