//! What the doctor tells an operator to change.

/// The subject, the observation and the advice.
pub type RuleMatch = (String, String, &'static str);

use menshen_runtime::timings::Stage;

pub const ENGINE_SATURATED: &str = "Give the engine more cores with recognition.threads, or turn on \
    a [recognition.peak] profile. Have gates send face crops, and run imports outside the rush.";
pub const CLOCK: &str = "Run NTP there. A gate judges an answer's expires_at by its own clock, and \
    attendance is recorded by the time of capture.";
pub const LIMITED: &str = "People there are sent to their cards. `menshen explain` shows the limits \
    on the gates route: raise them, or count them by gate.";
pub const FAILING: &str = "`menshen trace` lists the latest failures with their causes, and the log \
    names the origin of each.";
pub const MODEL_FAILING: &str = "`menshen trace` shows the statuses. Refusals and early \
    breaks move on only with a second origin, retry_on and first_token_timeout; for a 401, check the origin's credential.";
pub const ORIGIN_REFUSING: &str = "Each of those requests waited for this origin first. Raise the \
    account's limits there, lower the origin's weight, or make it a backup.";
pub const FIRST_TOKEN_SLOW: &str = "Lower this origin's weight or make it a backup, or set \
    first_token_timeout on the route.";
pub const TOKENS_ESTIMATED: &str = "Chat streams report tokens only when asked: set include_usage = true \
    on the route. Streams that are cancelled end without figures too.";
pub const RESUME_MEMORY: &str = "Raise limits.resume_memory, or shorten the routes' resume. A route's \
    stream_limit also bounds how many answers one key may leave unread.";
pub const COOKIES: &str = "List the cookies that the origin does not need in the route's \
    cache_ignore_cookies, or have the origin send Cache-Control: public where all get the same.";
pub const LOSS: [&str; 2] = [
    "Look for a full uplink or weak Wi-Fi: wire the gates or give them a 5 GHz network of their own, \
     and have the routers honour recognition.dscp. Where loss is random, try congestion = \"bbr\" on the listener.",
    "Look for a full uplink at the node. Where loss is random, as on mobile networks, try \
     congestion = \"bbr\" on the listener.",
];
pub const JITTER: [&str; 2] = [
    "A queue on the path fills and empties. Turn on fq_codel or CAKE at the uplink, keep bulk \
     transfers off it, and turn off Wi-Fi power saving on gates.",
    "A queue on the path fills and empties. If it is at the node's uplink, turn on fq_codel or CAKE there.",
];
pub const ROUND_TRIP: &str = "Serve these clients from a nearer node, and keep their connections \
    warm over HTTP/3, so that a request costs one round trip.";
pub const COMPRESSION: &str = "Turn compression on at the origin. Many servers stop when they see a \
    Via header; nginx needs `gzip_proxied any`. Until then the node compresses in its place, and \
    the link to the origin carries the full size.";
pub const FLEET: &str =
    "Check NATS, and the log at each end. `menshen nodes list` at the centre shows each edge.";
pub const UDP_BUFFERS: &str = "Bursts of HTTP/3 packets will be dropped. Run `sysctl -w \
    net.core.rmem_max=4194304 net.core.wmem_max=4194304`, remove any udp_buffer from the listener, \
    and restart the node.";
pub const CERTIFICATE: &str = "Replace the files that the site's tls names, which the node then takes \
    by itself. With ACME, the log says why the renewal fails.";

/// Advice for when this stage dominates a high latency.
pub fn for_stage(stage: Stage) -> &'static str {
    use Stage::*;
    match stage {
        GateDecode | GateDetect | GateQuality | GateEncode => {
            "The gates' own work is slow. Have their cameras deliver smaller frames, and fewer in a burst."
        }
        Upload | Delivery => {
            "The link is the limit, and more cores would not help. Have gates send face crops, as \
             `menshen gate` does, over one warm HTTP/3 connection to a nearer node."
        }
        Queue => {
            "Arrivals come in bursts. Add recognition.threads, and keep recognition.batch_wait at 0."
        }
        Decode | Detect | Quality => {
            "Frames are large. Have gates send face crops, or 720p at most."
        }
        Liveness | Embed | Search | SecondLook | Rules => {
            "Each attempt is slow though the engine is mostly idle. Check that nothing else takes its \
             cores, and that the zone asks for the second look only on doubtful scores."
        }
        Journal => {
            "Every answer waits for the disk. Put data_dir on a local SSD that nothing else writes to."
        }
        Edge => "Requests wait in the node. Add workers, or move the cache to a faster disk.",
        OriginConnect => {
            "Requests wait for a connection to the origin. Raise pool_size, let the origin keep \
             connections alive, or set origin_protocol = \"h2\"."
        }
        OriginWait | OriginBody => {
            "Speed up the origin. If its answers can be reused, as a stream's cannot, set cache = true \
             and have it send Cache-Control with max-age and stale-while-revalidate."
        }
    }
}

pub fn for_retries(reason: &str) -> &'static str {
    match reason {
        "blurred" => "Clean and focus the lens, and add light so that the shutter can be faster.",
        "too_dark" => "Light the place where people stand.",
        "too_bright" | "backlit" => {
            "Turn the camera away from the light or shade it, and have it meter on the face."
        }
        "face_too_small" => "Move the camera closer, or narrow its view.",
        "frame_too_tight" => "Move the camera back: liveness needs to see around the face.",
        "several_faces" | "outside_region" => {
            "Set the gate's region to the place where one person stands."
        }
        "near_tie" => "Enrol more photos of the people who look alike, or give them cards.",
        _ => {
            "Check that the camera is uncovered and at face height, and that it captures when someone is in front of it."
        }
    }
}
