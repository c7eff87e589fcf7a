//! The console's forms, and those that only look like them.

use serde_json::json;

use crate::desk::{APPROVER, Desk, VIEWER};

#[tokio::test]
async fn a_form_reaches_the_books_with_what_it_is_about_unchanged() {
    let desk = Desk::new().await;
    let cookie = desk.sign_in(APPROVER).await;
    let (headers, token) =
        ([("cookie", &*cookie), ("origin", "http://console.test:4050")], desk.form_token(&cookie).await);

    let lifted = desk.post("/do/unfreeze?scope=agent&name=+a%26b%0A", &headers, &format!("{token}&note=+over+")).await;
    let refunded = desk.post("/do/refund?id=7", &headers, &format!("{token}&note=&transaction=")).await;

    assert_eq!((lifted.location(), refunded.location()), ("/freezes?done=unfreeze", "/sales/7?done=refund"));
    let done: Vec<_> = desk.books.controls.lock().iter().map(|(control, _)| control.clone()).collect();
    assert_eq!(done[0], json!({ "unfreeze": { "scope": "agent", "name": " a&b\n", "note": "over" } }));
    assert_eq!(done[1], json!({ "refund": { "id": 7, "note": null, "transaction": null } }));
}

#[tokio::test]
async fn a_post_from_another_site_is_refused_even_with_the_cookie_and_the_form_token() {
    let desk = Desk::new().await;
    let cookie = desk.sign_in(APPROVER).await;
    let form = format!("{}&token={APPROVER}", desk.form_token(&cookie).await);
    for source in [
        ("sec-fetch-site", "cross-site"),
        ("sec-fetch-site", "same-site"),
        ("origin", "http://other.test"),
        ("origin", "http://console.test:4051"),
        ("origin", "null"),
    ] {
        for path in ["/do/freeze?scope=all", "/sign-out", "/sign-in"] {
            let reply = desk.post(path, &[("cookie", &cookie), source], &form).await;
            assert!(reply.status == 403 && reply.cookie("session").is_none(), "{source:?} {path}");
        }
    }
    assert!(desk.books.controls.lock().is_empty() && desk.is_signed_in(&cookie).await);
}

#[tokio::test]
async fn a_form_needs_the_token_of_its_own_session() {
    let desk = Desk::new().await;
    let (cookie, other) = (desk.sign_in(APPROVER).await, desk.sign_in(APPROVER).await);
    for form in ["", "form_token=", &desk.form_token(&other).await] {
        for path in ["/do/freeze?scope=all", "/sign-out"] {
            assert_eq!(desk.post(path, &[("cookie", &cookie)], form).await.status, 403, "{path} {form}");
        }
    }
    assert_eq!(desk.get("/do/freeze?scope=all", &cookie).await.status, 405);
    assert!(desk.books.controls.lock().is_empty() && desk.is_signed_in(&cookie).await);
}

#[tokio::test]
async fn a_viewer_is_shown_no_control_and_can_use_none() {
    let desk = Desk::new().await;
    let (viewer, approver) = (desk.sign_in(VIEWER).await, desk.sign_in(APPROVER).await);
    assert!(desk.get("/freezes", &approver).await.text.contains("Freeze everything"));
    assert!(!desk.get("/freezes", &viewer).await.text.contains("Freeze everything"));

    let reply = desk.post("/do/freeze?scope=all", &[("cookie", &viewer)], &desk.form_token(&viewer).await).await;

    assert!(reply.status == 403 && reply.text.contains("needs an approver"), "{}", reply.text);
    assert!(desk.books.controls.lock().is_empty());
}
