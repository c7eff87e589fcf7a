//! Which crate may import which, and with what features. It guards against regressions, and proves nothing about a deployed process.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

/// From the ground up.
const FLOORS: [&[&str]; 9] = [
    &["money", "config", "rules", "sandbox"],
    &["wire", "scheme", "receipt", "gate"],
    &["host", "store"],
    &["chain", "identity", "credentials", "mcp", "audit", "notify", "screening"],
    &ROLES,
    &["books"],
    &["admin"],
    &["bursar"],
    &["testkit", "simulation", "fuzz", "sample", "bench"],
];
const ROLES: [&str; 6] = ["gateway", "authority", "signer", "paywall", "facilitator", "devnet"];

fn cargo_tree(arguments: &[&str]) -> String {
    let mut cargo = Command::new(env!("CARGO"));
    let output = cargo.args(["tree", "--offline"]).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Each package that a build compiles, with its features. One that macros need with other features is there twice.
fn compiled(selection: &str, edges: &str) -> BTreeSet<(String, String)> {
    let tree = cargo_tree(&[selection, edges, "--prefix=none", "--format={p}|{f}"]);
    let lines = tree.lines().filter_map(|line| line.trim_end_matches(" (*)").split_once('|'));
    lines.map(|(package, features)| (package.to_owned(), features.to_owned())).collect()
}

/// For each selected package, every package that building it needs.
fn reachable(selection: &str) -> BTreeMap<String, BTreeSet<String>> {
    // A package's dependencies are listed only where it first occurs. Repeating them would take minutes.
    let trees = cargo_tree(&[selection, "--edges=normal", "--prefix=depth", "--format= {p}"]);
    let (mut roots, mut path, mut imports) = (Vec::new(), Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for (depth, package) in trees.lines().filter_map(|line| line.trim_end_matches(" (*)").split_once(' ')) {
        path.truncate(depth.parse().unwrap());
        path.last().map_or(&mut roots, |parent| imports.entry(*parent).or_default()).push(package);
        path.push(package);
    }
    let name = |package: &str| package.split(' ').next().unwrap().trim_start_matches("bursar-").to_owned();
    let needed_by = |root| {
        let (mut needed, mut unvisited) = (BTreeSet::new(), vec![root]);
        while let Some(package) = unvisited.pop() {
            unvisited.extend(imports.get(package).into_iter().flatten().filter(|import| needed.insert(**import)));
        }
        (name(root), needed.into_iter().map(name).collect())
    };
    roots.into_iter().map(needed_by).collect()
}

#[test]
fn imports_never_point_up_and_no_role_imports_a_role() {
    let reachable = reachable("--workspace");
    let floor = |name: &str| FLOORS.iter().position(|floor| floor.contains(&name));
    assert!(reachable["bursar"].contains("signer") && reachable["signer"].contains("libsqlite3-sys"));
    for (package, imports) in &reachable {
        let own = floor(package).unwrap_or_else(|| panic!("{package} has no floor"));
        for import in imports.iter().filter(|import| reachable.contains_key(*import)) {
            assert!(floor(import).unwrap() <= own, "{package} imports {import}, from a higher floor");
            assert!(!(ROLES.contains(&&**package) && ROLES.contains(&&**import)), "{package} imports {import}");
        }
    }
}

#[test]
fn the_gate_reaches_no_signing_crate() {
    let signs = |name: &&String| {
        let families =
            ["secp256k1", "k256", "p256", "ecdsa", "ed25519", "aws-lc", "openssl", "cryptoki", "alloy-signer"];
        families.iter().any(|family| name.starts_with(family))
            || ["ring", "rsa", "jsonwebtoken"].contains(&name.as_str())
    };
    // Each on its own: beside the devnet, revm turns on the `k256` feature of the crate that `Address` comes from.
    assert!(reachable("--package=bursar-signer")["signer"].iter().any(|name| signs(&name)));
    assert_eq!(reachable("--package=bursar-gate")["gate"].iter().find(signs), None);
}

#[test]
fn the_binary_links_no_second_http_client() {
    let binary = &reachable("--package=bursar")["bursar"];
    assert!(binary.contains("hyper") && !binary.contains("reqwest"));

    let tree = cargo_tree(&["--package=bursar", "--edges=normal", "--prefix=none", "--format={p} {f}"]);
    let rmcp = tree.lines().find(|line| line.starts_with("rmcp ")).unwrap();
    assert!(rmcp.contains("server") && !rmcp.contains("client"), "{rmcp}");
}

#[test]
fn the_signer_links_neither_cel_nor_oauth_nor_mcp() {
    let signer = &reachable("--package=bursar-signer")["signer"];
    assert!(signer.contains("host"));
    assert_eq!(["cel", "oauth2", "sse-stream", "mcp"].into_iter().find(|name| signer.contains(*name)), None);
}

/// At the root, Cargo gives a package the features that any member asks for, but counts dev-dependencies only for tests.
#[test]
fn cargo_test_compiles_nothing_again_after_cargo_run() {
    let (run, test) = (compiled("--workspace", "--edges=no-dev"), compiled("--workspace", "--edges=normal,build,dev"));
    let again: Vec<_> = test.difference(&run).filter(|(package, _)| run.iter().any(|it| it.0 == *package)).collect();
    assert!(run.len() > 100);
    assert!(
        again.is_empty(),
        "only dev-dependencies ask for some features of {again:#?}: have tooling/testkit ask too"
    );
}

#[test]
fn the_installed_binary_has_no_feature_that_is_meant_for_tests() {
    let for_tests = |selection| -> Vec<_> {
        let is_for_tests =
            |word: &str| word.starts_with("test") || word.starts_with("mock") || word.starts_with("fuzz");
        let builds = compiled(selection, "--edges=no-dev").into_iter();
        builds.filter(|(_, features)| features.split([',', '-', '_']).any(is_for_tests)).collect()
    };
    // The simulation pauses tokio's clock.
    assert!(for_tests("--workspace").iter().any(|(package, _)| package.starts_with("tokio ")));
    assert_eq!(for_tests("--package=bursar"), []);
}
