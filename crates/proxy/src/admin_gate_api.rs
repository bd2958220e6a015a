//! Serves gate attempts on the admin address, metered and traced like any other. The console's gate
//! uses it, since its browser may not trust a listener's certificate.

use std::rc::Rc;

use menshen_exchange::local_service::LocalService;
use menshen_exchange::{Caller, Request, Response};
use menshen_metrics::RecordSink;
use proxy_config::Limits;

use crate::meter::{Account, Meter, RequestMeter};

const SITE: &str = "(admin)";

pub struct AdminGateApi {
    meter: Rc<Meter>,
    site: Rc<Account>,
    gates: Rc<dyn LocalService>,
}

impl AdminGateApi {
    pub fn new(gates: Rc<dyn LocalService>, telemetry: &dyn RecordSink) -> Self {
        let meter = Meter::start(telemetry, &Default::default());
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
        let mut request_meter = RequestMeter::start(&self.meter, &request, caller);
        request_meter.set_site(&self.site, caller);
        request_meter.set_local_service(&*self.gates, &request);
        request_meter.meter_request_body(request.body_mut());
        let mut response = self.gates.handle(request, "/v1/", limits, caller).await;
        request_meter.on_response(&mut response, &[]);
        response
    }
}
