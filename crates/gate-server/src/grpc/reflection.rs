//! Server reflection, whose v1 and v1alpha are the same on the wire. It reveals only the published
//! .proto, so it needs no token.

use std::sync::LazyLock;

use bytes::Bytes;
use menshen_exchange::local_service::SERVICE;
use prost::Message;
use prost_types::{DescriptorProto, FileDescriptorProto, FileDescriptorSet};
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;
use tonic_reflection::pb::v1::server_reflection_response::MessageResponse;
use tonic_reflection::pb::v1::{
    ErrorResponse, ExtensionNumberResponse, FileDescriptorResponse, ListServiceResponse,
    ServerReflectionRequest, ServerReflectionResponse, ServiceResponse,
};

use super::framing::{MessageReader, encode_message};
use super::status::{Code, Status};

const MAX_REQUEST: usize = 4 << 10;

/// The imported files, followed by our own.
static FILES: LazyLock<Vec<FileDescriptorProto>> = LazyLock::new(|| {
    FileDescriptorSet::decode(menshen_gate_protocol::grpc::DESCRIPTORS)
        .unwrap_or_default()
        .file
});

/// The response to the next request, or `None` after the last.
pub async fn next(messages: &mut MessageReader) -> Result<Option<Bytes>, Status> {
    if !messages.has_next_timed().await? {
        return Ok(None);
    }
    let request = ServerReflectionRequest::decode(messages.next(MAX_REQUEST, None).await?)
        .map_err(|error| Status::new(Code::InvalidArgument, "bad_request", error))?;
    let response = (request.message_request.as_ref().and_then(find)).unwrap_or_else(|| {
        MessageResponse::ErrorResponse(ErrorResponse {
            error_code: Code::NotFound as i32,
            error_message: "the gate API has no such file, symbol or extension".to_owned(),
        })
    });
    Ok(Some(encode_message(&ServerReflectionResponse {
        valid_host: request.host.clone(),
        message_response: Some(response),
        original_request: Some(request),
    })))
}

fn find(request: &MessageRequest) -> Option<MessageResponse> {
    let with_symbol = |symbol: &str| FILES.iter().find(|file| defines(file, symbol));
    match request {
        MessageRequest::FileByFilename(name) => FILES
            .iter()
            .find(|file| file.name() == name)
            .map(with_imports),
        MessageRequest::FileContainingSymbol(symbol) => with_symbol(symbol).map(with_imports),
        MessageRequest::FileContainingExtension(_) => None,
        MessageRequest::AllExtensionNumbersOfType(name) => with_symbol(name).map(|_| {
            MessageResponse::AllExtensionNumbersResponse(ExtensionNumberResponse {
                base_type_name: name.clone(),
                extension_number: Vec::new(),
            })
        }),
        MessageRequest::ListServices(_) => {
            Some(MessageResponse::ListServicesResponse(ListServiceResponse {
                service: vec![ServiceResponse {
                    name: SERVICE.to_owned(),
                }],
            }))
        }
    }
}

/// The files that ours imports have no imports of their own.
fn with_imports(file: &FileDescriptorProto) -> MessageResponse {
    let imports = FILES
        .iter()
        .filter(|other| file.dependency.iter().any(|name| name == other.name()));
    let files = [file].into_iter().chain(imports);
    MessageResponse::FileDescriptorResponse(FileDescriptorResponse {
        file_descriptor_proto: files.map(Message::encode_to_vec).collect(),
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
