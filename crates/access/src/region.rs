//! The part of a gate's frame in which its subject stands.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A smaller region would hold no face that can be matched.
const MIN_SIDE: f32 = 0.05;
/// Tolerance for rounding, so that 0.3 + 0.7 fits within 1.
const ROUNDING: f32 = 1e-4;

/// In fractions of the frame, from its top left corner.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(try_from = "Written", into = "Written")]
pub struct Region {
    pub x: f32,
    pub y: f32,
    pub width: f32,
    pub height: f32,
}

/// In `f64`, so that JSON gives 0.1 back as 0.1.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    x: f64,
    y: f64,
    width: f64,
    height: f64,
}

impl From<Region> for Written {
    fn from(region: Region) -> Self {
        let written = |part: f32| (f64::from(part) * 1e6).round() / 1e6;
        Self {
            x: written(region.x),
            y: written(region.y),
            width: written(region.width),
            height: written(region.height),
        }
    }
}

impl TryFrom<Written> for Region {
    type Error = String;

    fn try_from(
        Written {
            x,
            y,
            width,
            height,
        }: Written,
    ) -> Result<Self, String> {
        let [x, y, width, height] = [x, y, width, height].map(|part| part as f32);
        let fits =
            |start: f32, side| start >= 0.0 && side >= MIN_SIDE && start + side <= 1.0 + ROUNDING;
        match fits(x, width) && fits(y, height) {
            true => Ok(Self {
                x,
                y,
                width,
                height,
            }),
            false => Err(format!(
                "a region is in fractions of the frame: it lies within 0 to 1, \
                 and each side is at least {MIN_SIDE}"
            )),
        }
    }
}

impl FromStr for Region {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts: Result<Vec<f64>, _> = text.split(',').map(|part| part.trim().parse()).collect();
        match parts.as_deref() {
            Ok(&[x, y, width, height]) => Written {
                x,
                y,
                width,
                height,
            }
            .try_into(),
            _ => Err("write x,y,width,height, like 0.25,0,0.5,1".to_owned()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_region_lies_inside_the_frame_and_reads_back_as_written() {
        let region: Region = "0.3, 0.1, 0.7, 0.05".parse().unwrap();
        let written = serde_json::json!({ "x": 0.3, "y": 0.1, "width": 0.7, "height": 0.05 });
        assert_eq!(serde_json::json!(region), written);

        for wrong in [
            "0,0,1",
            "0,0,640,480",
            "-0.1,0,1,1",
            "0.5,0,0.6,1",
            "0,0,0.01,1",
            "NaN,0,1,1",
        ] {
            assert!(wrong.parse::<Region>().is_err(), "{wrong}");
        }
    }
}
