//! What each MCP request costs. Whatever is neither part of the protocol nor opened by the configuration is refused.

use std::sync::Arc;

use bursar_config::Problems;
use bursar_mcp::{Arrival, Item};
use bursar_wire::mcp::Message;

use super::spelling::{fold, letters};
use super::{Kind, Price, PriceInput, PriceList, Quote};
use crate::offer::Offer;
use crate::refusal::{Code, Refusal};

/// The protocol's own requests. A task can only come from a free tool, and is fetched by an id of its own.
const FREE_METHODS: [&str; 13] = [
    "initialize",
    "server/discover",
    "ping",
    "logging/setLevel",
    "tools/list",
    "prompts/list",
    "resources/list",
    "resources/templates/list",
    "resources/unsubscribe",
    "tasks/get",
    "tasks/result",
    "tasks/update",
    "tasks/cancel",
];
const LISTEN: &str = "subscriptions/listen";

/// Everything that is on offer.
pub struct Catalogue {
    /// In the order of [`Kind::ALL`].
    lists: [PriceList; Kind::ALL.len()],
    /// Further methods that pass free.
    methods: Vec<String>,
}

impl Catalogue {
    pub fn new(lists: [PriceList; Kind::ALL.len()], methods: &[String], problems: &mut Problems) -> Self {
        let governed = Kind::ALL.map(|kind| (kind.method(), kind)).into_iter().chain([(LISTEN, Kind::Subscription)]);
        for (governed, kind) in governed {
            for (index, _) in
                methods.iter().enumerate().filter(|(_, it)| letters(&fold(it)) == letters(&fold(governed)))
            {
                problems.add(format!("methods[{index}]"), format!("`{governed}` is opened under `{}`", kind.setting()));
            }
        }
        Self { lists, methods: methods.to_vec() }
    }

    pub fn tools(&self) -> &PriceList {
        self.list(Kind::Tool)
    }

    /// Those of everything that costs money.
    pub fn prices(&self) -> impl Iterator<Item = &Arc<Price>> {
        self.lists.iter().flat_map(PriceList::prices)
    }

    /// Whether the answer to this message is content that the seller has chosen to hand out, and not the protocol's own.
    pub fn returns_content(&self, message: &Message) -> bool {
        let is_opened = |method: &str| self.methods.iter().any(|it| it == method);
        Kind::of(message).is_some() || message.method().is_some_and(is_opened)
    }

    /// Whether this message's price depends on the items that it names.
    pub fn needs_items(message: &Message) -> bool {
        Kind::of(message).is_some() || message.method() == Some(LISTEN)
    }

    /// The price of a request that uses these `items` of the server `target`. `None` if it passes free.
    pub fn quote(
        &self,
        request: &Arrival,
        target: &str,
        items: &[Item],
        offers: &[Offer],
    ) -> Result<Option<Quote>, Refusal> {
        let Some(message) = &request.message else { return Ok(None) };
        let mut names = items.iter().map(|(Item::Tool(name) | Item::Prompt(name) | Item::Resource(name))| *name);
        // A message with no method is the client's answer to a request of the server's.
        let Some(method) = message.method() else { return Ok(None) };
        if message.id().is_none() && method.starts_with("notifications/") || self.methods.iter().any(|it| it == method)
        {
            return Ok(None);
        }
        match (Kind::of(message), message.id()) {
            (_, None) => Err(Code::UnknownMethod.because("only a notification may come without an `id`")),
            (Some(kind), _) => {
                let name = names.next().unwrap_or_default();
                self.list(kind)
                    .find(name)?
                    .map_or(Ok(None), |price| price.quote(&PriceInput::of_message(request, target, name), offers))
            }
            // The stream has no end, and so no result to sell.
            (None, _) if method == LISTEN => {
                names.try_fold(None, |_, uri| match self.list(Kind::Subscription).find(uri)? {
                    Some(_) => {
                        Err(Code::NotOffered
                            .because("a subscription with a price is sold only by `resources/subscribe`"))
                    }
                    None => Ok(None),
                })
            }
            (None, _) if FREE_METHODS.contains(&method) => Ok(None),
            (None, _) => Err(Code::UnknownMethod.because("this method is not among the paywall's `methods`")),
        }
    }

    fn list(&self, kind: Kind) -> &PriceList {
        &self.lists[kind as usize]
    }
}
