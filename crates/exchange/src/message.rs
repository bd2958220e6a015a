//! A request and a response. They read like the `http` crate's, and convert to and from those for
//! libraries, but hold [`Headers`].

use std::sync::Arc;

use http::{Extensions, Method, StatusCode, Uri, Version};

use crate::headers::Headers;
use crate::{Body, Renditions};

#[derive(Debug, Clone, Default)]
pub struct RequestHead {
    pub method: Method,
    /// After normalisation, it holds only the path and query, and `Host` holds the authority.
    pub uri: Uri,
    pub version: Version,
    pub headers: Headers,
    pub extensions: Extensions,
}

/// A response without its body.
#[derive(Clone, Default)]
pub struct Head {
    pub status: StatusCode,
    pub version: Version,
    pub headers: Headers,
    /// Set on a 200 whose body is cached, or is being cached.
    pub renditions: Option<Arc<dyn Renditions>>,
}

macro_rules! message {
    ($message:ident, $head:ident: $($field:ident $field_mut:ident $type:ty),*) => {
        #[derive(Default)]
        pub struct $message {
            pub head: $head,
            pub body: Body,
        }

        impl $message {
            pub fn new(body: Body) -> Self {
                Self::from_parts($head::default(), body)
            }

            #[inline]
            pub fn from_parts(head: $head, body: Body) -> Self {
                Self { head, body }
            }

            #[inline]
            pub fn into_parts(self) -> ($head, Body) {
                (self.head, self.body)
            }

            pub fn map(self, wrap: impl FnOnce(Body) -> Body) -> Self {
                Self::from_parts(self.head, wrap(self.body))
            }

            #[inline]
            pub fn body(&self) -> &Body {
                &self.body
            }

            #[inline]
            pub fn body_mut(&mut self) -> &mut Body {
                &mut self.body
            }

            pub fn into_body(self) -> Body {
                self.body
            }

            #[inline]
            pub fn version(&self) -> Version {
                self.head.version
            }

            $(
                #[inline]
                pub fn $field(&self) -> &$type {
                    &self.head.$field
                }

                #[inline]
                pub fn $field_mut(&mut self) -> &mut $type {
                    &mut self.head.$field
                }
            )*
        }

        impl From<http::$message<Body>> for $message {
            fn from(message: http::$message<Body>) -> Self {
                let (head, body) = message.into_parts();
                Self::from_parts(head.into(), body)
            }
        }
    };
}

message!(Request, RequestHead: method method_mut Method, uri uri_mut Uri, headers headers_mut Headers, extensions extensions_mut Extensions);
message!(Response, Head: headers headers_mut Headers);

impl Response {
    #[inline]
    pub fn status(&self) -> StatusCode {
        self.head.status
    }

    pub fn status_mut(&mut self) -> &mut StatusCode {
        &mut self.head.status
    }
}

impl RequestHead {
    pub fn into_http<B>(self, body: B) -> http::Request<B> {
        let mut request = http::Request::new(body);
        (*request.method_mut(), *request.uri_mut()) = (self.method, self.uri);
        (*request.version_mut(), *request.extensions_mut()) = (self.version, self.extensions);
        *request.headers_mut() = (&self.headers).into();
        request
    }
}

impl Head {
    pub fn new(status: StatusCode) -> Self {
        Self {
            status,
            ..Self::default()
        }
    }
}

impl From<http::request::Parts> for RequestHead {
    fn from(head: http::request::Parts) -> Self {
        Self {
            method: head.method,
            uri: head.uri,
            version: head.version,
            headers: (&head.headers).into(),
            extensions: head.extensions,
        }
    }
}

impl From<http::response::Parts> for Head {
    fn from(head: http::response::Parts) -> Self {
        Self {
            status: head.status,
            version: head.version,
            headers: (&head.headers).into(),
            renditions: None,
        }
    }
}
