//! Mistakes in `backendAuth` and `credentials`.

use bursar_config::Secret;
use bursar_credentials::Key;
use serde_json::{Value, json};

use crate::world::{assert_says, resolve};

#[test]
fn each_mistake_is_named_under_its_key() {
    let (issuer, document) = ("https://id.example", "https://buyer.example/bursar.json");
    let client = |more: Value| {
        let mut client = json!({ "clientId": "a", "clientSecret": "b" });
        client.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap());
        json!({ "clientCredentials": client })
    };
    for (auth, problem) in [
        (json!({ "login": { "clientId": "a" } }), "login.clientId: a registered client belongs to one issuer"),
        (json!({ "login": { "clientId": document, "clientSecret": "b" } }), "login.clientSecret: only a registered"),
        (json!({ "login": { "issuer": "http://id.example" } }), "is not https"),
        (json!({ "login": { "redirectUri": "http://buyer.example/back" } }), "login.redirectUri: this must be"),
        (client(json!({})), "clientCredentials: give either `issuer` or `tokenUrl`"),
        (client(json!({ "tokenUrl": "http://id.example/token" })), "is not https"),
        (client(json!({ "issuer": issuer, "clientSecret": " " })), "clientCredentials.clientSecret: this is empty"),
        (client(json!({ "issuer": issuer, "parameters": { "scope": "a" } })), "parameters.scope: this one is set"),
    ] {
        assert_says(resolve(&auth).err().unwrap(), problem);
    }
}

#[test]
fn a_key_file_may_be_saved_by_any_editor_and_a_bad_one_is_not_quoted() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let read = |content: String| {
        std::fs::write(file.path(), content).unwrap();
        Key::read(&Secret::File(file.path().into())).err()
    };
    assert_eq!(read(format!("\u{feff}{}\r\n", "5A".repeat(32))), None);
    assert_eq!(read("5a".repeat(31)).as_deref(), Some("this must be 32 bytes in hex"));
}
