//! Errors from decoding or encoding an image.

/// Each message is safe to show to the client that sent the image.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ImageError {
    #[error("the image is empty")]
    Empty,
    #[error("the image has {bytes} bytes, and the limit is {limit}")]
    TooLarge { bytes: usize, limit: usize },
    #[error("the image has {width}×{height} pixels, and the limit is {limit} in all")]
    TooManyPixels { width: u32, height: u32, limit: u64 },
    #[error("the image is not supported: {reason}")]
    Unsupported { reason: String },
    #[error("the image is corrupt: {reason}")]
    Corrupt { reason: String },
}

impl From<image::ImageError> for ImageError {
    fn from(error: image::ImageError) -> Self {
        let reason = error.to_string();
        match error {
            image::ImageError::Unsupported(_) | image::ImageError::Limits(_) => {
                Self::Unsupported { reason }
            }
            _ => Self::Corrupt { reason },
        }
    }
}
