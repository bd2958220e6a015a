//! Parses a subscriber's request: its filters, and the event to resume after.

use std::fmt::Display;
use std::str::FromStr;

use http::{StatusCode, Uri};
use menshen_exchange::headers::Name;
use menshen_exchange::{Headers, Problem};
use menshen_store::{EventFilter, EventNumber};

use crate::auth::Caller;

const MAX_FILTERS: usize = 256;

#[derive(Default)]
pub struct FeedRequest {
    pub filter: EventFilter,
    pub last_event_id: Option<EventNumber>,
    pub has_ticket: bool,
}

fn bad_request(detail: String) -> Problem {
    Problem::new(StatusCode::BAD_REQUEST, "bad_request", detail)
}

fn parse<T: FromStr<Err: Display>>(name: &str, value: &str) -> Result<T, Problem> {
    value
        .parse()
        .map_err(|why| bad_request(format!("{name}: {why}")))
}

impl FeedRequest {
    pub fn parse(uri: &Uri, headers: &Headers, caller: &Caller) -> Result<Self, Problem> {
        let mut request = Self::default();
        let filter = &mut request.filter;
        let pairs = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
        for (index, (name, value)) in pairs.enumerate() {
            match name.as_ref() {
                _ if index == MAX_FILTERS => {
                    return Err(bad_request(format!("give at most {MAX_FILTERS} filters")));
                }
                "gate" => filter.gates.push(parse(&name, &value)?),
                "zone" => filter.zones.push(parse(&name, &value)?),
                "decision" => filter.decisions.push(parse(&name, &value)?),
                "ticket" => request.has_ticket = true,
                "last_event_id" => request.last_event_id = event_id(value.as_bytes())?,
                _ => {
                    let filters = "the filters are gate, zone and decision";
                    return Err(bad_request(format!(
                        "unexpected parameter {name:?}; {filters}"
                    )));
                }
            }
        }
        if let Caller::Gate(gate) = caller
            && gate.phone.is_some()
        {
            (filter.gates, filter.hides_mismatches) = (vec![gate.id.clone()], true);
        }
        let own = match caller {
            Caller::Gate(gate) => vec![gate.zone.clone()],
            Caller::Staff(grant) => grant.zones.iter().cloned().collect(),
        };
        if filter.zones.is_empty() {
            filter.zones = own;
        } else if let Some(zone) = filter.zones.iter().find(|zone| !own.contains(zone))
            && !own.is_empty()
        {
            let detail = format!("this token does not see the events of zone {zone}");
            return Err(Problem::new(StatusCode::FORBIDDEN, "forbidden", detail));
        }
        // A browser that reconnects repeats its URL, and has the newer id in the header.
        if let Some(id) = headers.get(const { Name::from_static("last-event-id") }) {
            request.last_event_id = event_id(id.as_bytes())?.or(request.last_event_id);
        }
        Ok(request)
    }
}

fn event_id(id: &[u8]) -> Result<Option<EventNumber>, Problem> {
    match str::from_utf8(id).ok().and_then(|id| id.parse().ok()) {
        _ if id.is_empty() => Ok(None),
        Some(number @ 0..) => Ok(Some(EventNumber(number))),
        _ => Err(bad_request(
            "Last-Event-ID is the id of an event, or 0 for all that are kept".to_owned(),
        )),
    }
}
