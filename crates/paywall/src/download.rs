//! Having an API do a priced call, and reading its answer: into memory, or part by part into the store.

use axum::body::{Body, HttpBody};
use bursar_host::body::{is_event_stream, next_chunk, read_answer};
use bursar_host::memory::{self, AnswerBuffer, PartialAnswer};
use bursar_mcp::Responder;
use bursar_mcp::plain::CHARGED_HEADER;
use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http::{HeaderValue, Method, StatusCode};
use tokio::time::Instant;

use crate::api::{ApiAnswer, ApiCall, PART_BYTES, Parts, Sender, Sent};
use crate::capacity::Capacity;
use crate::claim::{Claim, Flow};
use crate::customer::sale_headers;
use crate::names::ROLE;
use crate::request::BuyerRequest;
use crate::run::{Answer, Failure, Run};
use crate::seller::Seller;

pub async fn run(request: &BuyerRequest, call: &ApiCall, claim: &Claim, responder: &mut Responder) -> Run {
    let (Seller { settings, host, .. }, asked) = (&*request.seller, Instant::now());
    let (entry, offers, limits) = (&settings.entry, &settings.offers, settings.entry.limits());
    memory::expect_paid_answer();
    let sender = Sender { admitted: &request.admitted, sale_headers: sale_headers(claim), offers, entry, host };
    let sent = sender.send(call).await;
    request.seller.note_upstream(&call.api.name, sent.as_ref().ok().map(|sent| sent.response.status()));
    let (response, is_sent_away) = match sent {
        Ok(Sent { response, is_sent_away }) => (bursar_host::decode_paid(response), is_sent_away),
        Err(error) => {
            tracing::warn!(role = ROLE, api = call.api.name, %error, "cannot run a priced call");
            return Run::unanswered(&error, asked, limits);
        }
    };
    let status = response.status();
    let reason = format!("the API answered {status}");
    if call.api.refuses_paywall(status, host) {
        return Run::Down(reason);
    }
    let mut answer = Box::new(ApiAnswer::new(&response, &call.api, false, host));
    if call.method != Method::HEAD {
        answer.head.headers_mut().remove(CONTENT_LENGTH);
    }
    if status.as_u16() >= 400 || status.is_informational() || is_sent_away {
        // An error's status stands even if its body is lost. A redirect's body would name the API's own address.
        if !is_sent_away {
            let (most, mut buffer) = (limits.held_result(), AnswerBuffer::until_request_ends());
            answer.body =
                read_answer(response.into_body(), most, limits.upstream_idle(), &mut buffer).await.unwrap_or_default();
        }
        answer.head.headers_mut().insert(CHARGED_HEADER, HeaderValue::from_static("false"));
        // Clients repeat a payment after a 5xx, and a write that failed halfway must not run twice for that.
        let may_repeat =
            call.method.is_safe() || !status.is_server_error() || status == StatusCode::SERVICE_UNAVAILABLE;
        return Run::Failed(Failure { answer: Answer::Api(answer), reason, may_repeat });
    }

    let has_no_end_in_sight = is_event_stream(response.headers()) || response.body().size_hint().exact().is_none();
    if claim.order.flow == Flow::First && has_no_end_in_sight && call.can_stream {
        // Otherwise the sale may be refunded meanwhile, so its answer is held until it is whole.
        let sale = claim.id;
        if request.seller.claims.write(move |tables| tables.note_streaming(sale)).await.unwrap_or(false) {
            responder.begin_body(answer.head.clone(), None);
        }
    }
    match read(response.into_body(), request, claim, responder).await {
        Ok((body, parts)) => Run::Succeeded(Answer::Api(Box::new(ApiAnswer { body, parts, ..*answer }))),
        Err(cause) => Run::CutOff(cause),
    }
}

/// The whole body, or else the parts that it was stored in. If the response has begun, the buyer gets it as it arrives.
async fn read(
    mut body: Body,
    request: &BuyerRequest,
    claim: &Claim,
    responder: &mut Responder,
) -> Result<(Bytes, Parts), String> {
    let limits = request.seller.settings.entry.limits();
    let unusable = |cause: &dyn std::fmt::Display| format!("the API's answer is unusable: {cause}");
    let too_large = || unusable(&format_args!("it is over `limits.apiAnswer` ({})", limits.api_answer));
    let (declared, most) = (body.size_hint().lower(), limits.api_answer.0 as u64);
    if declared > most {
        return Err(too_large());
    }
    let mut held_bytes = if declared > limits.held_result() as u64 { PART_BYTES } else { limits.held_result() };
    let longest = body.size_hint().exact().map_or(held_bytes, |length| held_bytes.min(length as usize));
    let (mut held, mut buffer) = (PartialAnswer::new(longest), AnswerBuffer::until_request_ends());
    let mut parts = Parts::default();
    loop {
        let piece = next_chunk(&mut body, limits.upstream_idle()).await.map_err(|error| unusable(&error))?;
        let has_ended = piece.is_none();
        if let Some(piece) = piece {
            held.push(&piece);
            if parts.total_bytes + held.size_bytes() as u64 > most {
                return Err(too_large());
            }
            if responder.has_begun_body() {
                responder.send_piece(piece).await;
            }
            held.find_room(&mut buffer).await;
        }
        if has_ended && parts.count == 0 && held.size_bytes() <= limits.held_result() {
            return Ok((held.take(&mut buffer).await.map_err(|error| unusable(&error))?, parts));
        }
        if has_ended || held.size_bytes() > held_bytes {
            let mut bytes = held.take(&mut buffer).await.map_err(|error| unusable(&error))?;
            while !bytes.is_empty() {
                store_part(bytes.split_to(bytes.len().min(PART_BYTES)), &mut parts, request, claim).await?;
            }
            buffer.clear();
            (held, held_bytes) = (PartialAnswer::new(PART_BYTES), PART_BYTES / 2);
        }
        if has_ended {
            return Ok((Bytes::new(), parts));
        }
    }
}

/// A sale is promised room for `limits.heldResult` only, so each part must find its own.
async fn store_part(part: Bytes, parts: &mut Parts, request: &BuyerRequest, claim: &Claim) -> Result<(), String> {
    let (claims, limits) = (&request.seller.claims, *request.seller.settings.entry.limits());
    let (sale, position, length) = (claim.id, parts.count, part.len());
    let _turn = claims.turn_to_store(length).await;
    let admit = move |reading: &_| Capacity::new(reading, &limits).admit().map_err(|shortage| shortage.to_string());
    let stored = claims.write(move |tables| tables.store_part(sale, position, &part, admit)).await;
    stored
        .inspect_err(|error| tracing::error!(role = ROLE, sale, %error, "cannot store a part of an answer"))
        .unwrap_or_else(|_| Err("the paywall's store is unavailable".into()))?;
    *parts = Parts { count: position + 1, total_bytes: parts.total_bytes + length as u64 };
    Ok(())
}
