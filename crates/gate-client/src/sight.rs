//! Looks at one frame of a continuous camera: whether it has a usable face, where, and whose.

use anyhow::{Context, Result};
use menshen_access::{Digest, Gate, GateKey, Liveness, Purpose, Reason, Region, Zone};
use menshen_recognition::{FrameScorer, Input, Job, Recognizer, Settings};
use menshen_runtime::timings::Timings;

use crate::controller::Controller;
use crate::presence::Vector;
use crate::{Format, Frame};

pub struct Sight {
    /// Decoded.
    pub frame: Frame,
    /// The embedding of the primary face, or why there is none.
    pub face: Result<Vector, Reason>,
    /// That face's left, top, width and height, as fractions of the frame.
    pub bounds: Option<[f32; 4]>,
}

impl Sight {
    /// Someone is at the gate, and not passing by.
    pub fn has_person(&self) -> bool {
        !matches!(
            self.face,
            Err(Reason::NoFace | Reason::FaceTooSmall | Reason::OutsideRegion)
        )
    }
}

pub async fn look(controller: &Controller, frame: Frame) -> Result<Sight> {
    let models = controller.scorer.clone().zip(controller.engine.clone());
    let (scorer, engine) =
        models.context("watching a camera needs the model files; see `menshen models pull`")?;
    let region = controller.region.get();
    tokio::task::spawn_blocking(move || examine(&scorer, &engine, region, frame.decoded()?)).await?
}

fn examine(
    scorer: &FrameScorer,
    engine: &Recognizer,
    region: Option<Region>,
    frame: Frame,
) -> Result<Sight> {
    let image = frame.image()?;
    let Some(scored) = scorer.score(&image, region, &mut Timings::start())? else {
        return Ok(Sight {
            frame,
            face: Err(Reason::NoFace),
            bounds: None,
        });
    };
    let (it, [width, height]) = (
        scored.bounds,
        [image.width(), image.height()].map(|it| it as f32),
    );
    let bounds = Some([
        it.x / width,
        it.y / height,
        it.width / width,
        it.height / height,
    ]);
    if let Some(flaw) = scored.flaw {
        return Ok(Sight {
            frame,
            face: Err(flaw),
            bounds,
        });
    }
    let zone = Zone {
        liveness: Liveness::Off,
        ..Zone::default()
    };
    let job = Job {
        input: Input::Crops(vec![
            Format::Jpeg.encode(&image.crop(scored.crop), scored.crop_side)?,
        ]),
        claim: None,
        gate: Gate::new(
            GateKey([0; 16]),
            "gate".parse()?,
            Digest([0; 32]),
            Default::default(),
        ),
        settings: Settings::new(&zone, Purpose::Access, None),
        late: false,
        timings: Timings::start(),
    };
    let face = engine
        .extract_probe(job)?
        .and_then(|mut it| Ok(it.templates.pop().ok_or(Reason::NoFace)?.vector));
    Ok(Sight {
        frame,
        face,
        bounds,
    })
}
