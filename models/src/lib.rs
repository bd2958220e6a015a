//! Pixels in, faces and embeddings out.
