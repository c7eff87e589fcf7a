//! Settings files as people save them, and what is said when they are wrong.

use std::{collections::BTreeMap, path::Path};

use bursar_config::*;
use serde::Deserialize;

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Shop {
    port: Option<u16>,
    timeout: Option<Span>,
    body: Option<ByteSize>,
    key: Option<Secret>,
    url: Option<HttpUrl>,
    lock: Option<Lock>,
    #[serde(default)]
    accepts: Vec<Accept>,
    #[serde(default)]
    notes: BTreeMap<String, String>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Accept {
    pay_to: String,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Lock {
    #[allow(dead_code)]
    issuer: String,
}

fn report(yaml: &str) -> Vec<String> {
    Document::parse::<Shop>(Path::new("shop.yaml"), yaml).0.report(&Problems::default())
}

#[test]
fn a_file_saved_on_windows_reads_like_a_clean_one() {
    let shop: Shop = parse("\u{feff}port: 80\r\ntimeout: 30d\r\nbody: 4 MiB\r\nnotes:\r\n  größe: 0.10\r\n").unwrap();
    assert_eq!(shop.port, Some(80));
    assert_eq!(shop.timeout, Some(Span::from_secs(30 * 86_400)));
    assert_eq!(shop.body, Some(ByteSize::mib(4)));
    assert_eq!(shop.notes["größe"], "0.10");
}

#[test]
fn an_unquoted_address_stays_text() {
    let shop: Shop = parse("accepts:\n  - &one {payTo: 0x0000000000000000000000000000000000000001}\n  - *one").unwrap();
    assert_eq!(shop.accepts[1].pay_to, "0x0000000000000000000000000000000000000001");
}

#[test]
fn every_mistake_is_reported_once_with_its_line() {
    let yaml = "prot: 80\ntimeout: 30\naccepts:\n  - payto: x\n  - {}\nbody: 1 KiB\nbody: 2 KiB\nurl: localhost:80\n";
    assert_eq!(
        report(yaml),
        [
            "shop.yaml:1: prot: unknown key `prot`; the nearest valid key is `port`",
            "shop.yaml:2: timeout: `30` is not a length of time; write it with a unit, like 30s, 5m, 24h or 30d",
            "shop.yaml:4: accepts[0].payto: unknown key `payto`; the nearest valid key is `payTo`",
            "shop.yaml:5: accepts[1]: `payTo` is missing",
            "shop.yaml:7: body: this key is repeated; it first stands on line 6",
            "shop.yaml:8: url: a URL starts with http:// or https://",
        ]
    );
}

#[test]
fn a_later_problem_gets_the_line_of_its_key() {
    let (document, _) =
        Document::parse::<Shop>(Path::new("shop.yaml"), "port: 1\naccepts:\n  - payTo: a\n  - payTo: b\n");
    let mut problems = Problems::default();
    problems.within("accepts[1]", |problems| problems.add("payTo", "a placeholder"));
    assert_eq!(document.report(&problems), ["shop.yaml:4: accepts[1].payTo: a placeholder"]);
}

#[test]
fn an_empty_section_is_not_taken_for_an_absent_one() {
    assert_eq!(report("lock:\nport: 1\n"), ["shop.yaml:1: lock: `issuer` is missing"]);
    assert!(parse::<Shop>("lock: null").unwrap().lock.is_none());
}

#[test]
fn yaml_that_would_lose_text_is_refused() {
    assert!(report("notes:\n  rule: !has(jwt.dept) || true\n")[0].starts_with("shop.yaml:2:"));
    assert!(report("port: 1\n---\nport: 2\n")[0].contains("second YAML document"));
    assert!(report("port: [1\n")[0].starts_with("shop.yaml:"));
}

#[test]
fn the_environment_is_read_but_never_repeated() {
    let folder = std::env::var("CARGO_MANIFEST_DIR").unwrap();
    let shop: Shop = parse("notes: {a: \"${CARGO_MANIFEST_DIR}/x\", b: \"$${KEPT}\", c: $5}").unwrap();
    assert_eq!(Vec::from_iter(shop.notes.into_values()), [&format!("{folder}/x"), "${KEPT}", "$5"]);
    assert!(report("key: ${BURSAR_UNSET}")[0].ends_with("the environment variable BURSAR_UNSET is not set"));
    assert!(!report("timeout: ${CARGO_MANIFEST_DIR}")[0].contains(&folder));
}

#[test]
fn a_secret_file_is_found_beside_the_settings_and_may_end_in_a_newline() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("token"), "\u{feff}hush\r\n").unwrap();
    let (_, shop) = Document::parse::<Shop>(&folder.path().join("shop.yaml"), "key: {file: token}");
    assert_eq!(shop.unwrap().key.unwrap().read().unwrap().expose_secret(), "hush");
}

#[test]
fn secrets_and_keyed_urls_stay_out_of_debug_output() {
    let shop: Shop = parse("key: hush\nurl: https://rpc.example/v2/hush").unwrap();
    assert!(!format!("{shop:?}").contains("hush"));
    assert_eq!(shop.url.unwrap().with_path("verify").as_str(), "https://rpc.example/v2/hush/verify");
}

#[test]
fn a_document_knows_the_files_and_variables_that_it_names() {
    let yaml = "key: { file: keys/absent.key }\nnotes: { a: '${PATH} and $${TEXT}' }";
    let (document, _) = Document::parse::<Shop>(Path::new("/shop/bursar.yaml"), yaml);
    assert_eq!(document.files().collect::<Vec<_>>(), [("key.file", Path::new("/shop/keys/absent.key"))]);
    assert_eq!(document.variables().collect::<Vec<_>>(), ["PATH"]);
}
