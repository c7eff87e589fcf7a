//! Choosing among a route's vendors, on terms that the gateway saw itself.

use std::collections::VecDeque;

use bursar_identity::Identity;
use bursar_receipt::{Code, Quote, Refusal, Selection};
use jiff::Timestamp;

use super::approval::Refused;
use super::choose::Chosen;
use super::turn::Freshness;
use super::witness::Witnessed;
use crate::age::is_older;
use crate::agent_connection::AgentConnection;
use crate::buyer::Buyer;
use crate::call::AgentCall;
use crate::config::Route;
use crate::enforcement::Agent;
use crate::refusal::{CallSummary, unavailable};
use crate::refusal_limit::AskedAs;

/// The call that one vendor was sent, and that vendor's terms or why there are none.
pub type VendorTerms<'a> = (&'a AgentCall, Result<Witnessed, Refusal>);

struct Candidate<'a> {
    call: &'a AgentCall,
    chosen: Result<Chosen, Refusal>,
    seen_at: Timestamp,
    passed_over: Option<String>,
}

impl Buyer {
    /// Buys from the cheapest vendor that is permitted. `vendor_terms` is not empty, and all its calls have the same
    /// arguments. A refusal that ends the search, as one that asks for approval does, is returned and not sent.
    pub async fn buy_cheapest<'a>(
        &self,
        route: &Route,
        vendor_terms: Vec<VendorTerms<'a>>,
        identity: &Identity,
        mut connection: AgentConnection,
    ) -> Option<Refused<'a>> {
        let task = vendor_terms[0].0.labels.task.clone();
        let agent = Agent { identity, task: task.as_deref() };
        let mut candidates: Vec<_> = vendor_terms.into_iter().map(|terms| self.candidate(terms, agent)).collect();
        // A retry must go to the vendor that may already have been paid, whoever is cheapest now.
        let calls: Vec<_> = candidates.iter().map(|it| it.call).collect();
        let (order, mut obstacle) = match self.recall(&calls, identity, false).await {
            Ok(Some(index)) => {
                if let Candidate { call, chosen: Err(failure), .. } = &candidates[index] {
                    connection = Box::pin(self.rejoin(call, identity, Some(failure), connection)).await?;
                }
                (vec![index], Some(paid_vendor_unavailable(&candidates[index])))
            }
            Ok(None) => (by_price(&candidates), None),
            Err(refusal) => (Vec::new(), Some(refusal)),
        };

        // The next vendor is tried only after a denial, and therefore only while nothing has been reserved or signed.
        let (mut denial, mut order) = (None, VecDeque::from(order));
        while let Some(index) = order.pop_front() {
            let Candidate { call, chosen: Ok(chosen), seen_at, .. } = &candidates[index] else { continue };
            if is_older(*seen_at, route.window, self.host.clock.now()) {
                candidates[index].passed_over = Some("STALE".into());
                obstacle.get_or_insert_with(|| unavailable("The vendors' terms grew older than the route's `window`"));
                continue;
            }
            let selection = Selection { route: route.name.clone(), quotes: candidates.iter().map(quote).collect() };
            let terms = Some(Freshness { seen_at: *seen_at, window: route.window, route_calls: &calls });
            match self.authorize(call, agent, chosen, Some(selection), terms, &mut connection).await {
                Ok((_guard, permitted)) => {
                    self.fulfil(call, agent, &permitted, connection).await;
                    return None;
                }
                Err(refusal) if may_try_next_vendor(&refusal) => {
                    if candidates[index].chosen.as_mut().is_ok_and(|chosen| chosen.fall_back(&refusal)) {
                        // Its other offer competes at its own price.
                        let price = |index: usize| candidates[index].chosen.as_ref().map(|it| it.micros).ok();
                        order.insert(order.partition_point(|other| price(*other) < price(index)), index);
                    } else {
                        candidates[index].passed_over = Some(refusal.code.to_string());
                        denial.get_or_insert(refusal);
                    }
                }
                Err(refusal) => {
                    let refusal = self.limit_refusal(candidates[0].call, AskedAs::Route, refusal);
                    return Some(Refused { call, refusal, connection });
                }
            }
        }
        let refusal = denial.or(obstacle).unwrap_or_else(|| no_usable_terms(&candidates));
        let refusal = self.limit_refusal(candidates[0].call, AskedAs::Route, refusal);
        connection
            .refuse(refusal.into(), CallSummary::new(&candidates[0].call.admitted, "", &route.name), &self.host)
            .await;
        None
    }

    fn candidate<'a>(&self, (call, witnessed): VendorTerms<'a>, agent: Agent) -> Candidate<'a> {
        let seen_at = witnessed.as_ref().map_or_else(|_| self.host.clock.now(), Witnessed::at);
        let chosen = witnessed.and_then(|witnessed| self.choose(call, agent, &witnessed));
        let obstacle = chosen.as_ref().map_or_else(|why| Some(why.code), |it| self.denial(call, agent, &it.offer));
        Candidate { passed_over: obstacle.map(|code| code.to_string()), call, chosen, seen_at }
    }
}

/// The indexes of the candidates that the policy permits, cheapest first. If it permits none, the cheapest of all, so
/// that the authority records the denial.
fn by_price(candidates: &[Candidate]) -> Vec<usize> {
    let priced = candidates.iter().enumerate().filter_map(|(index, it)| Some((it.chosen.as_ref().ok()?.micros, index)));
    let mut priced: Vec<_> = priced.collect();
    priced.sort_unstable();
    let order = || priced.iter().map(|(_, index)| *index);
    let permitted: Vec<_> = order().filter(|index| candidates[*index].passed_over.is_none()).collect();
    if permitted.is_empty() { order().take(1).collect() } else { permitted }
}

/// A call that waits for a person's approval, or that a person denied, is not taken to a dearer vendor.
fn may_try_next_vendor(denial: &Refusal) -> bool {
    use Code::*;
    denial.approval_id.is_none()
        && matches!(
            denial.code,
            PolicyDenied
                | PayeeNotAllowed
                | CeilingExceeded
                | BudgetExceeded
                | Frozen
                | VendorPaused
                | WalletEmpty
                | AllowanceNeeded
                | SignerLimit
                | SignerPayee
                | SignerAsset
        )
}

fn quote(Candidate { call, chosen, seen_at, passed_over }: &Candidate) -> Quote {
    Quote {
        target: call.target.name.clone(),
        tool: call.name().to_owned(),
        terms: chosen.as_ref().ok().map(|chosen| (&chosen.offer).into()),
        witnessed_at: seen_at.as_second().try_into().unwrap_or(0),
        passed_over: passed_over.clone(),
    }
}

fn paid_vendor_unavailable(Candidate { call, .. }: &Candidate) -> Refusal {
    let name = &call.target.name;
    unavailable(&format!(
        "An earlier try at this call may have paid `{name}`, so it is bought nowhere else, and `{name}` states no terms now"
    ))
}

fn no_usable_terms(candidates: &[Candidate]) -> Refusal {
    let reasons = || candidates.iter().filter_map(|it| Some((&it.call.target.name, it.chosen.as_ref().err()?)));
    // A vendor's handshake may be waiting for a person.
    if let Some((_, awaited)) = reasons().find(|(_, why)| why.approval_id.is_some()) {
        return awaited.clone();
    }
    let all_unsupported = reasons().all(|(_, why)| why.code == Code::UnsupportedTerms);
    let lines: Vec<_> = reasons().map(|(name, why)| format!("`{name}`: {}", why.message)).collect();
    let code = if all_unsupported { Code::UnsupportedTerms } else { Code::Unavailable };
    Refusal::new(code, format!("No vendor of this route stated terms that can be met.\n{}", lines.join("\n")))
}
