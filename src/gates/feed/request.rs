//! What a subscriber asks for: which events, and from where.

use std::fmt::Display;
use std::str::FromStr;

use http::{HeaderMap, StatusCode, Uri};

use crate::exchange::Problem;
use crate::store::{EventFilter, EventNumber, Gate};

const MAX_FILTERS: usize = 256;

fn bad(detail: String) -> Problem {
    Problem::new(StatusCode::BAD_REQUEST, "bad_request", detail)
}

pub fn filter(uri: &Uri, subscriber: Option<&Gate>) -> Result<EventFilter, Problem> {
    fn parse<T: FromStr<Err: Display>>(name: &str, value: &str) -> Result<T, Problem> {
        value.parse().map_err(|why| bad(format!("{name}: {why}")))
    }

    let mut filter = EventFilter::default();
    let pairs = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    for (index, (name, value)) in pairs.enumerate() {
        match name.as_ref() {
            _ if index == MAX_FILTERS => {
                return Err(bad(format!("give at most {MAX_FILTERS} filters")));
            }
            "gate" => filter.gates.push(parse(&name, &value)?),
            "zone" => filter.zones.push(parse(&name, &value)?),
            "decision" => filter.decisions.push(parse(&name, &value)?),
            _ => {
                let filters = "the filters are gate, zone and decision";
                return Err(bad(format!("unexpected parameter {name:?}; {filters}")));
            }
        }
    }
    if let Some(gate) = subscriber {
        if filter.zones.iter().any(|zone| *zone != gate.zone) {
            let detail = format!("this gate sees the events of zone {} only", gate.zone);
            return Err(Problem::new(StatusCode::FORBIDDEN, "forbidden", detail));
        }
        filter.zones = vec![gate.zone.clone()];
    }
    Ok(filter)
}

pub fn last_event_id(headers: &HeaderMap) -> Result<Option<EventNumber>, Problem> {
    let Some(id) = headers.get("last-event-id").filter(|id| !id.is_empty()) else {
        return Ok(None);
    };
    match id.to_str().ok().and_then(|id| id.parse().ok()) {
        Some(number @ 0..) => Ok(Some(EventNumber(number))),
        _ => Err(bad(
            "Last-Event-ID is the id of an event, or 0 for all that are kept".to_owned(),
        )),
    }
}
