//! Gates' attempts on the admin address, metered and traced like any other. The console's gate uses
//! it, since its browser may not trust a listener's certificate.

use std::rc::Rc;

use proxy_config::Limits;

use super::meter::{Account, Meter, Tab};
use crate::exchange::{Caller, Pace, Request, Response};
use crate::gates::GateApi;
use crate::telemetry::Telemetry;

const SITE: &str = "(admin)";

pub struct SideDoor {
    meter: Rc<Meter>,
    site: Rc<Account>,
    gates: GateApi,
}

impl SideDoor {
    pub fn new(gates: GateApi, telemetry: &Telemetry) -> Self {
        let meter = Meter::start(telemetry, 0.0);
        Self {
            site: meter.site(SITE),
            meter,
            gates,
        }
    }

    pub async fn recognize(
        &self,
        mut request: Request,
        caller: &Caller,
        limits: &Limits,
    ) -> Response {
        let mut tab = Tab::open(&self.meter, &request, caller);
        tab.charge(&self.site);
        let gate = self.gates.charge(&request);
        tab.at_gate(gate.as_ref().map(|gate| gate.as_str()), &request);
        tab.count_upload(request.body_mut());
        let request = caller.admit_body(request, |body| Pace::of_request(body, limits));
        let mut response = self.gates.handle(request, "/v1/", caller).await;
        tab.answer(&mut response, &[]);
        response
    }
}
