//! `/v1/recognition`: how likely each zone is to admit a stranger, and who looks alike.

use axum::Json;
use axum::extract::State;
use menshen_access::{CampusId, FalseAcceptTarget, Score, ZoneId};
use menshen_diagnostics::Finding;
use menshen_exchange::Problem;
use menshen_exchange::problem::internal;
use menshen_recognition::FalseAccepts;
use menshen_store::{Identity, StoreError};
use serde::Serialize;
use utoipa::ToSchema;

use crate::{Admin, AdminState};

const MAX_PAIRS: usize = 200;
/// A threshold this far above the model's own rejects noticeably more faces.
const THRESHOLD_WARNING_MARGIN: f32 = 0.03;

#[derive(Default, Serialize, ToSchema)]
pub struct Recognition {
    /// Why only Intel's embedder is in use, at higher thresholds. Null if that is not the case.
    missing_embedder: Option<String>,
    /// How many people have only Intel's templates so far.
    awaiting_templates: usize,
    /// The zones whose campus has faces on this node.
    zones: Vec<ZoneFalseAccepts>,
    /// Up to 200 pairs, the most alike first.
    look_alikes: Vec<LookAlike>,
    /// How many people have not been compared with everyone yet. Repeat the request for the rest.
    unchecked: usize,
}

#[derive(Serialize, ToSchema)]
struct ZoneFalseAccepts {
    zone: ZoneId,
    false_accept_target: FalseAcceptTarget,
    #[serde(flatten)]
    expected: FalseAccepts,
}

/// Two people who need a card, since a gate may not tell them apart.
#[derive(Serialize, ToSchema)]
struct LookAlike {
    campus: CampusId,
    person: Identity,
    other: Identity,
    score: Score,
}

/// Show each zone's expected false accepts, and the pairs of look-alikes
#[utoipa::path(get, path = "/v1/recognition", responses((status = 200, body = Recognition)))]
pub async fn get(State(admin): AdminState) -> Result<Json<Recognition>, Problem> {
    Recognition::collect(&admin).await.map(Json)
}

impl Recognition {
    /// Empty on a node with no models.
    pub(super) async fn collect(admin: &Admin) -> Result<Self, Problem> {
        let Some(recognizer) = admin.recognizer.as_ref().and_then(|it| it.get().ok()) else {
            return Ok(Self::default());
        };
        let (found, snapshot) = (admin.enroller.look_alikes().await, admin.snapshot.load());
        let look_alikes = admin.store.read_bulk(move |db| {
            let mut named = Vec::new();
            for pair in found.pairs.into_iter().take(MAX_PAIRS) {
                let [person, other] = pair.people.map(|key| db.identity(Some(key)));
                named.extend(person?.zip(other?).map(|(person, other)| LookAlike {
                    campus: pair.campus,
                    score: pair.score,
                    person,
                    other,
                }));
            }
            Ok::<_, StoreError>(named)
        });
        let look_alikes = look_alikes.await?;
        let worked_out = tokio::task::spawn_blocking(move || {
            let mut zones = Vec::from_iter(snapshot.zones().filter_map(|zone| {
                Some(ZoneFalseAccepts {
                    expected: recognizer.false_accepts(zone, &snapshot)?,
                    zone: zone.id.clone(),
                    false_accept_target: zone.false_accept_target,
                })
            }));
            zones.sort_by(|a, b| a.zone.cmp(&b.zone));
            let [unknown_to_first, unknown_to_all] =
                [vec![recognizer.model()], recognizer.deciding_models()]
                    .map(|models| snapshot.enrolled_by_other_models(&models));
            Self {
                missing_embedder: recognizer.sface_error().map(str::to_owned),
                awaiting_templates: unknown_to_first - unknown_to_all,
                unchecked: found.unchecked,
                zones,
                look_alikes,
            }
        });
        worked_out.await.map_err(internal)
    }

    /// Findings for `menshen doctor`.
    pub(super) fn findings(&self) -> Vec<Finding> {
        let finding = |rule: &str, subject: String, detail: String, advice: &str| Finding {
            rule: rule.into(),
            subject,
            detail,
            advice: advice.into(),
        };
        let mut findings = Vec::from_iter(self.missing_embedder.iter().map(|why| {
            finding(
                "no_sface",
                "engine".into(),
                format!("Intel's embedder decides alone, at thresholds that refuse many more faces: {why}"),
                "Run `menshen models pull --models DIR` for that folder. The node takes the file up by itself.",
            )
        }));
        if self.awaiting_templates > 0 {
            findings.push(finding(
                "awaiting_templates",
                "engine".into(),
                format!("{} people have no template from SFace yet", self.awaiting_templates),
                "A node makes them by itself, and an edge gets them from its centre. If the number stays, their kept photos gave none: enrol them again.",
            ));
        }
        for ZoneFalseAccepts { zone, expected, .. } in &self.zones {
            let [raised, own] = [expected.threshold.0, expected.model_threshold.0];
            findings.extend((raised >= own + THRESHOLD_WARNING_MARGIN).then(|| {
                finding(
                    "raised_threshold",
                    format!("zone {zone}"),
                    format!("its people resemble each other more than usual, so a match needs {raised:.2}, not {own:.2}"),
                    "More faces are refused on their first try. Enrol three photos of each person, or ask for their consent to gain photos at the gate.",
                )
            }));
        }
        findings.extend(self.look_alikes.iter().map(|pair| {
            finding(
                "look_alikes",
                format!("{} and {}", pair.person.id, pair.other.id),
                format!("their faces score {:.2} against each other", pair.score.0),
                "A gate may not tell them apart. Give both a card, or erase one if they are the same person.",
            )
        }));
        findings
    }
}
