//! Server reflection, whose v1 and v1alpha are the same on the wire. It shows only what the published
//! .proto does, so it needs no token.

use std::sync::LazyLock;

use bytes::Bytes;
use menshen_exchange::local_service::SERVICE;
use prost::{Message, Oneof};
use prost_types::{DescriptorProto, FileDescriptorProto, FileDescriptorSet};

use super::framing::{Messages, framed};
use super::status::{Code, Status};

const MAX_QUESTION: usize = 4 << 10;

/// The imported files, and last our own.
static FILES: LazyLock<Vec<FileDescriptorProto>> = LazyLock::new(|| {
    FileDescriptorSet::decode(menshen_gate_protocol::grpc::DESCRIPTORS)
        .unwrap_or_default()
        .file
});

#[derive(Clone, PartialEq, Message)]
struct Question {
    #[prost(string, tag = "1")]
    host: String,
    #[prost(oneof = "Asked", tags = "3, 4, 5, 6, 7")]
    asked: Option<Asked>,
}

#[derive(Clone, PartialEq, Oneof)]
enum Asked {
    #[prost(string, tag = "3")]
    FileNamed(String),
    #[prost(string, tag = "4")]
    FileWithSymbol(String),
    /// A message that is not read, since these files have no extensions.
    #[prost(bytes = "vec", tag = "5")]
    FileWithExtension(Vec<u8>),
    #[prost(string, tag = "6")]
    ExtensionsOf(String),
    #[prost(string, tag = "7")]
    Services(String),
}

#[derive(Clone, PartialEq, Message)]
struct Reply {
    #[prost(string, tag = "1")]
    host: String,
    #[prost(message, optional, tag = "2")]
    question: Option<Question>,
    #[prost(oneof = "Found", tags = "4, 5, 6, 7")]
    found: Option<Found>,
}

#[derive(Clone, PartialEq, Oneof)]
enum Found {
    #[prost(message, tag = "4")]
    Files(List),
    /// The type's name, and none of its numbers.
    #[prost(message, tag = "5")]
    Extensions(Name),
    #[prost(message, tag = "6")]
    Services(List),
    #[prost(message, tag = "7")]
    Nothing(Miss),
}

/// Of encoded messages.
#[derive(Clone, PartialEq, Message)]
struct List {
    #[prost(bytes = "vec", repeated, tag = "1")]
    items: Vec<Vec<u8>>,
}

#[derive(Clone, PartialEq, Message)]
struct Name {
    #[prost(string, tag = "1")]
    name: String,
}

#[derive(Clone, PartialEq, Message)]
struct Miss {
    #[prost(int32, tag = "1")]
    code: i32,
    #[prost(string, tag = "2")]
    message: String,
}

/// The answer to the next question, or `None` after the last.
pub async fn next(messages: &mut Messages) -> Result<Option<Bytes>, Status> {
    if !messages.has_next_soon().await? {
        return Ok(None);
    }
    let message = messages.next(MAX_QUESTION, None).await?;
    let question = Question::decode(message)
        .map_err(|error| Status::new(Code::InvalidArgument, "bad_request", error))?;
    let nothing = || {
        Found::Nothing(Miss {
            code: Code::NotFound as i32,
            message: "the gate API has no such file, symbol or extension".to_owned(),
        })
    };
    Ok(Some(framed(&Reply {
        host: question.host.clone(),
        found: Some(
            question
                .asked
                .as_ref()
                .and_then(find)
                .unwrap_or_else(nothing),
        ),
        question: Some(question),
    })))
}

fn find(asked: &Asked) -> Option<Found> {
    let with_symbol = |symbol: &str| FILES.iter().find(|file| defines(file, symbol));
    match asked {
        Asked::FileNamed(name) => FILES
            .iter()
            .find(|file| file.name() == name)
            .map(with_imports),
        Asked::FileWithSymbol(symbol) => with_symbol(symbol).map(with_imports),
        Asked::FileWithExtension(_) => None,
        Asked::ExtensionsOf(name) => {
            with_symbol(name).map(|_| Found::Extensions(Name { name: name.clone() }))
        }
        Asked::Services(_) => {
            let name = SERVICE.to_owned();
            let items = vec![Name { name }.encode_to_vec()];
            Some(Found::Services(List { items }))
        }
    }
}

/// The files that ours imports have no imports of their own.
fn with_imports(file: &FileDescriptorProto) -> Found {
    let imports = FILES
        .iter()
        .filter(|other| file.dependency.iter().any(|name| name == other.name()));
    let items = [file]
        .into_iter()
        .chain(imports)
        .map(Message::encode_to_vec);
    Found::Files(List {
        items: items.collect(),
    })
}

fn defines(file: &FileDescriptorProto, symbol: &str) -> bool {
    let Some(name) = symbol
        .strip_prefix(file.package())
        .and_then(|rest| rest.strip_prefix('.'))
    else {
        return false;
    };
    let (outer, member) = name
        .split_once('.')
        .map_or((name, None), |(outer, member)| (outer, Some(member)));
    let has_field = |message: &DescriptorProto, name: &str| {
        message.field.iter().any(|field| field.name() == name)
    };
    file.enum_type.iter().any(|listed| listed.name() == name)
        || (file.message_type.iter()).any(|message| {
            message.name() == outer && member.is_none_or(|name| has_field(message, name))
        })
        || file.service.iter().any(|service| {
            service.name() == outer
                && member
                    .is_none_or(|name| service.method.iter().any(|method| method.name() == name))
        })
}
