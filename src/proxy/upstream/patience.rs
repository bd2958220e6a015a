//! How long an origin may take: for its head, and between the bytes of its body.

use std::task::{Context, Poll, ready};
use std::time::Duration;

use http::{HeaderMap, StatusCode};
use proxy_config::Upstream;
use tokio::time::Instant;

use super::Outgoing;
use crate::exchange::fields::{has_type, is_stream};
use crate::exchange::{Failure, Response, Timer};

/// How long an origin has to send `100 Continue` before the body is sent anyway (RFC 9110 §10.1.1).
const CONTINUE_WAIT: Duration = Duration::from_secs(1);
/// A longer `grpc-timeout` is cut to this.
const MAX_DEADLINE: Duration = Duration::from_secs(30 * 86_400);

/// A gRPC call's own deadline, for the whole exchange.
#[derive(Clone, Copy)]
pub struct Deadline {
    pub at: Instant,
    timeout: Duration,
}

impl Deadline {
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        grpc_timeout(headers).map(|timeout| Self {
            at: Instant::now() + timeout,
            timeout,
        })
    }

    pub fn failure(self) -> Failure {
        Failure::Deadline(self.timeout)
    }

    /// An origin breaks a call off at its deadline, which must not read as an outage.
    pub fn explain(deadline: Option<Self>, failure: Failure) -> Failure {
        deadline
            .filter(|deadline| deadline.at <= Instant::now())
            .map_or(failure, Self::failure)
    }
}

/// The wait for a response head. It starts over whenever the origin takes more of the request.
/// A deadline replaces it.
pub struct HeadWait {
    timeout: Duration,
    timer: Timer,
}

impl HeadWait {
    pub fn new(request: &Outgoing<'_>, settings: &Upstream) -> Self {
        if request.deadline.is_some() {
            request.upload.stop_pacing();
        }
        Self {
            timeout: settings.response_timeout,
            timer: Timer::default(),
        }
    }

    pub fn poll_expired(&mut self, cx: &mut Context<'_>, request: &Outgoing<'_>) -> Poll<Failure> {
        let upload = &request.upload;
        if let Poll::Ready(failure) = upload.poll_failed(cx) {
            return Poll::Ready(failure);
        }
        if upload.is_held()
            && !request.caller.websocket
            && let Some(sent) = upload.last_progress()
        {
            ready!(self.timer.poll_until(cx, sent + CONTINUE_WAIT));
            request.invite_body();
            upload.touch();
        }
        if let Some(deadline) = request.deadline {
            return self
                .timer
                .poll_until(cx, deadline.at)
                .map(|()| deadline.failure());
        }
        // Getting a connection has timers of its own, and so has a silent client.
        while let Some(progress) = upload.last_progress() {
            ready!(self.timer.poll_until(cx, progress + self.timeout));
            if !upload.is_waiting_for_client() {
                return Poll::Ready(Failure::ResponseTimeout(self.timeout));
            }
            upload.touch();
        }
        Poll::Pending
    }
}

fn grpc_timeout(headers: &HeaderMap) -> Option<Duration> {
    let (unit, digits) = headers.get("grpc-timeout")?.as_bytes().split_last()?;
    if digits.len() > 8 || !digits.iter().all(u8::is_ascii_digit) {
        return None;
    }
    let unit = match unit {
        b'H' => Duration::from_secs(3600),
        b'M' => Duration::from_secs(60),
        b'S' => Duration::from_secs(1),
        b'm' => Duration::from_millis(1),
        b'u' => Duration::from_micros(1),
        b'n' => Duration::from_nanos(1),
        _ => return None,
    };
    let count: u32 = str::from_utf8(digits).ok()?.parse().ok()?;
    let is_grpc = has_type(headers, |name| name.starts_with("application/grpc"));
    is_grpc.then(|| (unit * count).min(MAX_DEADLINE))
}

/// The silence that a response may keep, and the failure when it keeps more. It follows from what
/// the origin sent: a client cannot buy a longer window by asking for a stream.
pub fn silence_allowed(
    response: &Response,
    settings: &Upstream,
) -> (Duration, fn(Duration) -> Failure) {
    match response.status() == StatusCode::SWITCHING_PROTOCOLS
        || is_stream(response.headers(), &settings.stream_types)
    {
        true => (settings.stream_idle_timeout, Failure::StreamIdle),
        false => (settings.read_timeout, Failure::ReadTimeout),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(content_type: &str, timeout: &str) -> Option<Duration> {
        let fields = [("content-type", content_type), ("grpc-timeout", timeout)];
        grpc_timeout(
            &fields
                .iter()
                .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
                .collect(),
        )
    }

    #[test]
    fn a_deadline_is_read_only_from_a_valid_grpc_request() {
        assert_eq!(
            read("application/grpc", "1500m"),
            Some(Duration::from_millis(1500))
        );
        assert_eq!(
            read("application/grpc+proto", "99999999H"),
            Some(MAX_DEADLINE)
        );
        assert_eq!(read("text/plain", "1H"), None);
        for invalid in ["", "S", "5", "+5S", "5s", "123456789S"] {
            assert_eq!(read("application/grpc", invalid), None, "{invalid}");
        }
    }
}
