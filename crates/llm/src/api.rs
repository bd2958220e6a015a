//! Tells from a request's method and path which of a provider's APIs it calls.

use http::Method;

#[derive(Debug, Clone, PartialEq)]
pub enum Api {
    /// OpenAI's chat completions, and its older completions.
    Chat,
    Responses,
    Embeddings,
    Messages,
    /// It measures a prompt, and costs nothing.
    CountTokens,
    Models,
    /// One model's description.
    Model(String),
    Other,
}

impl Api {
    /// Only the end of the path counts, since providers mount these under different prefixes.
    pub fn of(method: &Method, path: &str) -> Self {
        let mut segments = path.trim_end_matches('/').rsplit('/');
        let last_three = [(); 3].map(|()| segments.next().unwrap_or_default());
        match (method, last_three) {
            (&Method::POST, ["completions", ..]) => Self::Chat,
            (&Method::POST, ["responses", ..] | ["compact", "responses", _]) => Self::Responses,
            (&Method::POST, ["embeddings", ..]) => Self::Embeddings,
            // Those of OpenAI's threads are stored, and generate nothing.
            (&Method::POST, ["messages", _, owner]) if owner != "threads" => Self::Messages,
            (&Method::POST, ["count_tokens", "messages", _] | ["input_tokens", "responses", _]) => {
                Self::CountTokens
            }
            (&Method::GET, ["models", ..]) => Self::Models,
            // Its name may have slashes.
            (&Method::GET, _) if let Some((_, model)) = path.rsplit_once("/models/") => {
                Self::Model(model.to_owned())
            }
            _ => Self::Other,
        }
    }

    /// Whether its answers report tokens.
    pub fn is_counted(&self) -> bool {
        matches!(
            self,
            Self::Chat | Self::Responses | Self::Embeddings | Self::Messages
        )
    }
}
