//! The JSON API.

use serde_json::json;

use crate::desk::{APPROVER, Desk, Reply, VIEWER, send};

async fn post(desk: &Desk, token: &str, control: &str, body: &str) -> Reply {
    send(&desk.admin, "POST", &format!("/api/{control}"), &[("authorization", &format!("Bearer {token}"))], body).await
}

#[tokio::test]
async fn only_a_users_token_opens_the_api_and_a_session_does_not() {
    let desk = Desk::new().await;
    let (cookie, viewer) = (desk.sign_in(APPROVER).await, format!("Bearer {VIEWER}"));
    for (method, path) in
        [("GET", "/api/payments"), ("GET", "/api/audit/export"), ("GET", "/metrics"), ("POST", "/api/freeze")]
    {
        for credential in [("accept", "*/*"), ("authorization", "Bearer other"), ("cookie", &cookie)] {
            let reply = send(&desk.admin, method, path, &[credential], r#"{"scope":"all"}"#).await;
            assert_eq!((reply.status.as_u16(), reply.header("www-authenticate")), (401, "Bearer"), "{path}");
        }
    }
    assert!(desk.books.queries.lock().is_empty() && desk.books.controls.lock().is_empty());
    for path in ["/api/payments", "/api/audit/export", "/metrics"] {
        assert_eq!(send(&desk.admin, "GET", path, &[("authorization", &viewer)], "").await.status, 200, "{path}");
    }
}

#[tokio::test]
async fn an_approver_can_use_every_control_and_a_viewer_none() {
    let desk = Desk::new().await;
    for (control, body) in [
        ("approve", json!({ "id": "a", "note": "fine" })),
        ("deny", json!({ "id": "a", "note": null })),
        ("freeze", json!({ "scope": "agent", "name": "bot", "note": null })),
        ("unfreeze", json!({ "scope": "all", "name": null, "note": null })),
        ("explain", json!({ "transaction": "0x01", "note": "payroll" })),
        ("refund", json!({ "id": 7, "note": null, "transaction": null })),
    ] {
        assert_eq!(post(&desk, VIEWER, control, &body.to_string()).await.status, 403);
        assert!(desk.books.controls.lock().is_empty());

        assert_eq!(post(&desk, APPROVER, control, &body.to_string()).await.status, 200);
        let (done, by) = desk.books.controls.lock().pop().unwrap();
        assert_eq!(
            (done, by.name, by.subjects),
            (json!({ control: body }), "ada".into(), vec!["ada".into(), "adas-bot".into()])
        );
    }
}

#[tokio::test]
async fn a_control_that_cannot_be_read_says_why_and_does_nothing() {
    let desk = Desk::new().await;
    for (control, body, status, cause) in [
        ("freeze", "scope=all", 400, "not JSON"),
        ("freeze", "{}", 400, "missing field `scope`"),
        ("freeze", r#"{"scope":"all","agent":"bot"}"#, 400, "unknown field `agent`"),
        ("thaw", "{}", 404, "the controls are"),
    ] {
        let reply = post(&desk, APPROVER, control, body).await;
        assert!(reply.status == status && reply.text.contains(cause), "{}", reply.text);
    }
    assert!(desk.books.controls.lock().is_empty());
}
