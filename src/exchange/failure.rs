//! Why an exchange did not run to its end.

#[derive(Debug, Clone, thiserror::Error)]
pub enum Failure {
    #[error("the client ended the request early")]
    ClientAborted,
}
