// Display text for the API's codes. The type checker compares these tables with the OpenAPI document.
import { t } from "./language.js";

export const WORDS = {
  /** @satisfies {Record<Api["Decision"], string>} */
  decision: { allow: "Allowed", deny: "Refused", retry: "Try again", fallback: "Use a card", pending: "Pending" },
  /** @satisfies {Record<Api["Reason"], string>} */
  reason: {
    matched: "Recognised, and the rules admit them",
    unknown: "The face matches nobody",
    spoof: "It looks like a print or a screen",
    revoked: "The code was revoked, the card lost, or its holder erased",
    blocked: "They are on the block list",
    suspended: "They are suspended",
    not_yet_valid: "Their access has not begun",
    expired: "Their access has ended",
    not_on_campus: "They do not belong to this campus",
    not_in_group: "They are in none of the zone's groups",
    not_invited: "They were invited to other zones",
    card_required: "This zone needs a card as well",
    face_required: "This zone needs a face as well",
    outside_schedule: "The zone is closed to them at this hour",
    holiday: "The zone is closed for a holiday",
    passback: "They have entered, and not left",
    stale: "This edge has been cut off for too long",
    lockdown: "The gate is locked down",
    gate_quiet: "The gate has stopped reporting",
    camera_failed: "The gate's camera has failed",
    reader_failed: "The gate's reader has failed",
    relay_failed: "The gate's relay has failed",
    unknown_card: "The card is nobody's",
    bad_code: "The code is not one of ours",
    code_expired: "The code has expired",
    claim_mismatch: "The face is not the holder's",
    repeated_spoofs: "Repeated spoofs of this person: the gate now asks for a card or a head movement",
    challenge_failed: "That was not the head movement",
    more_frames: "Keep looking at the camera",
    turn_left: "Turn your head to your left, and back",
    turn_right: "Turn your head to your right, and back",
    turn_left_right: "Turn your head to your left, and then to your right",
    turn_right_left: "Turn your head to your right, and then to your left",
    no_face: "No face is in view",
    several_faces: "Several faces: come one at a time",
    face_too_small: "The face is too small: come closer",
    frame_too_tight: "Too close: step back until the shoulders show",
    near_tie: "The face resembles more than one person",
    blurred: "Blurred: hold still",
    too_dark: "Too dark: add light",
    too_bright: "Too bright: move out of the glare",
    backlit: "Strong light from behind: turn away from it",
    face_turned: "The face is turned: look at the camera",
    outside_region: "The face is outside the gate's region",
    bad_image: "The picture cannot be read",
    too_many_tries: "Too many tries",
    overloaded: "The node was overloaded",
    deadline: "There was no answer in time",
    unavailable: "Recognition is unavailable",
    queued: "Stored, to be matched later",
  },
  /** @satisfies {Record<Api["Role"], string>} */
  role: {
    owner: "Owner",
    operator: "Operator",
    enroller: "Enroller",
    auditor: "Auditor",
    subscriber: "Subscriber",
    monitor: "Monitor",
  },
  /** @satisfies {Record<Api["Status"], string>} */
  status: { active: "Active", suspended: "Suspended", blocked: "Blocked" },
  /** @satisfies {Record<Api["Purpose"], string>} */
  purpose: { access: "Access", attendance: "Attendance", visitor: "Visitor" },
  /** @satisfies {Record<Api["Direction"], string>} */
  direction: { in: "In", out: "Out" },
  /** @satisfies {Record<Api["CredentialKind"], string>} */
  credential: { card: "Card", qr: "QR code" },
  /** @satisfies {Record<Api["Right"], string>} */
  right: { events: "Follow events", offline: "Decide offline", vectors: "Send vectors" },
  /** @satisfies {Record<Api["Liveness"], string>} */
  liveness: { off: "Off", balanced: "Balanced", strict: "Strict", challenge: "With a head movement" },
  /** @satisfies {Record<Api["SecondLook"], string>} */
  secondLook: {
    never: "Never",
    doubtful: "When doubtful",
    attendance: "When doubtful, and for attendance",
    always: "Always",
  },
  /** @satisfies {Record<Api["WhenStale"], string>} */
  whenStale: { refuse: "Refuse everyone", exit_only: "Only let people out", carry_on: "Carry on" },
  /** @satisfies {Record<Api["ImportOutcome"], string>} */
  outcome: { added: "New", changed: "Changed", unchanged: "Unchanged", rejected: "Rejected", hidden: "Hidden" },
  /** @satisfies {Record<Api["ImportEffect"], string>} */
  effect: { applied: "Changed", held: "Held back: it widens access", kept: "Not changed: it was set by hand" },
  field: {
    name: "Name",
    consent: "Consented",
    status: "Status",
    valid_from: "Valid from",
    valid_until: "Valid until",
    shift: "Shift",
    campuses: "Campuses",
    groups: "Groups",
    cards: "Cards",
  },
  /** @satisfies {Record<Api["DayStatus"], string>} */
  day: {
    present: "Present",
    missing_in: "No punch in",
    missing_out: "No punch out",
    absent: "Absent",
    excused: "Excused",
    open: "Not over yet",
    unknown: "Punches may be missing",
  },
  /** @satisfies {Record<Api["NodeState"], string>} */
  node: {
    invited: "Invited",
    expired: "Expired",
    syncing: "Syncing",
    current: "Current",
    silent: "Silent",
    revoked: "Revoked",
  },
  /** @satisfies {Record<Api["RolloutState"], string>} */
  rollout: { running: "Running", done: "Done", rolled_back: "Rolled back" },
  /** @satisfies {Record<Api["RolloutStage"], string>} */
  rolloutStage: { one: "One node", share: "A share of the nodes", all: "All nodes" },
  /** @satisfies {Record<Api["RecordKind"], string>} */
  record: {
    person: "Person",
    zone: "Zone",
    gate: "Gate",
    token: "Token",
    schedule: "Schedule",
    calendar: "Calendar",
    shift: "Shift",
    node: "Node",
  },
  /** @satisfies {Record<Api["RecordState"], string>} */
  recordState: { live: "Changed", left: "Left the campus", erased: "Erased" },
  stage: {
    gate_decode: "Decode, on the gate",
    gate_detect: "Detect, on the gate",
    gate_quality: "Quality, on the gate",
    gate_encode: "Encode, on the gate",
    upload: "Upload",
    queue: "Queue",
    decode: "Decode",
    detect: "Detect",
    quality: "Quality",
    liveness: "Liveness",
    embed: "Embed",
    search: "Gallery search",
    second_look: "Second look",
    rules: "Rules",
    journal: "Journal",
    edge: "In the proxy",
    origin_connect: "Origin connect",
    origin_wait: "Origin wait",
    origin_body: "Origin body",
    delivery: "Delivery",
  },
  finding: {
    no_models: "The models could not be loaded",
    no_sface: "The main embedder's file is missing",
    awaiting_templates: "Some people have no new template yet",
    raised_threshold: "A zone's threshold has been raised",
    look_alikes: "Two people look alike",
    fleet_cut_off: "An edge is cut off from its centre",
    certificate_expiring: "A certificate expires soon",
    engine_saturated: "The engine is saturated",
    engine_idle_while_slow: "Gates are slow while the engine is idle",
    clock_skewed: "A clock is wrong",
    gate_quiet: "The gate has stopped reporting",
    camera_failed: "The gate's camera has failed",
    reader_failed: "The gate's reader has failed",
    relay_failed: "The gate's relay has failed",
    clock_in_doubt: "The node's clock may be wrong",
    retention_unconfirmed: "A shorter retention waits to be confirmed",
    names_look_alike: "Some names look the same",
    rule_has_no_effect: "A rule has no effect",
    key_beside_store: "The master key lies beside the data",
    gate_on_backup: "A gate is on its backup link",
    gate_without_udp: "A gate cannot use UDP",
    gate_poor_frames: "A gate's pictures are poor",
    gate_copy_old: "A gate's offline copy is old",
    gate_limited: "A limit refuses a gate",
    gate_retrying: "People often have to try again",
    origin_slow: "An origin is slow",
    packet_loss: "Packets are being lost",
    high_jitter: "The network's delay varies widely",
    high_round_trip: "The round trip is long",
    origin_not_compressing: "An origin does not compress",
    small_udp_buffers: "The UDP buffers are small",
  },
  problem: {
    unreachable: "The node cannot be reached.",
    unauthorized: "That is wrong, used or expired.",
    forbidden: "Your role may not do that.",
    not_found: "It was not found.",
    bad_request: "Something that you entered is not valid.",
    too_large: "The file is too large.",
    bad_image: "The picture cannot be read.",
    no_face: "The photo shows no face.",
    several_faces: "The photo shows several faces.",
    low_quality: "The face in the photo is too small.",
    no_consent: "They have not consented.",
    duplicate_face: "This face is enrolled as someone else.",
    different_face: "This is not the face in their other photos.",
    unavailable: "Recognition is not ready.",
    card_taken: "That card is someone else's.",
    card_lost: "That card is marked as lost.",
    changed_meanwhile: "Someone has changed or deleted this meanwhile. Load the page again.",
    nearly_taken: "That name is nearly an existing one.",
    disk_full: "The node's disk is full.",
    person_exists: "That id is taken.",
    gate_exists: "That id is taken.",
    in_use: "It is still in use.",
    bad_roster: "The roster cannot be read.",
    bad_host: "That person cannot be a host.",
    managed_at_centre: "This is managed at the centre.",
  },
};

/**
 * An unknown code, such as one from a newer node, is shown as it is.
 * @param {keyof typeof WORDS} table @param {string} code
 */
export function say(table, code) {
  /** @type {Record<string, string>} */
  const words = WORDS[table];
  return Object.hasOwn(words, code) ? t(String(words[code])) : code;
}

/** @param {keyof typeof WORDS} table @returns {[string, string][]} */
export const choices = (table) => Object.keys(WORDS[table]).map((code) => [code, say(table, code)]);
