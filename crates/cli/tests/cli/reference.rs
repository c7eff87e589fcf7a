//! Checks against material that is kept outside the repository, in the folder that `BURSAR_REFERENCE` names.

use std::fs;
use std::path::PathBuf;

use bursar_wire::json;

use crate::site::Site;

fn reference(path: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("BURSAR_REFERENCE").expect("BURSAR_REFERENCE names the folder")).join(path)
}

#[test]
#[ignore = "needs BURSAR_REFERENCE; .ci/run runs it"]
fn canonical_json_agrees_with_the_rfc_8785_vectors() {
    let inputs: Vec<_> = fs::read_dir(reference("vectors/rfc8785/input")).unwrap().map(Result::unwrap).collect();
    assert!(!inputs.is_empty());
    for input in inputs {
        let value = json::parse(&fs::read(input.path()).unwrap(), json::DEFAULT_DEPTH).unwrap();
        let expected = fs::read(reference("vectors/rfc8785/output").join(input.file_name())).unwrap();
        assert_eq!(json::canonical(&value), expected, "{input:?}");
    }
}

#[tokio::test]
#[ignore = "needs BURSAR_REFERENCE; .ci/run runs it"]
async fn the_designs_examples_load_as_written_beside_the_keys_that_init_makes() {
    let site = Site::new().await;
    for file in ["bursar.yaml", "policy.yaml"] {
        site.write(file, &fs::read_to_string(reference("examples").join(file)).unwrap());
    }
    site.ok(&["check"]);
    site.ok(&["token", "--sub", "alice", "--claim", "dept=eng"]);
    let budgets = site.rows(&["budgets"]);
    assert!(budgets.iter().map(|row| &row["budget"]).eq(["agent-daily", "department-monthly"]), "{budgets:?}");
}
