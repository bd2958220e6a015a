//! Parses the PROXY protocol header (v1 or v2), in which a load balancer names the real client.

use std::io;
use std::net::SocketAddr;

use ppp::{PartialResult, v1, v2};

/// Version 2 allows 64 KiB, of which balancers use a few hundred bytes.
const MAX_HEADER: usize = 4096;
const MAX_LINE: usize = 107;

/// The header's length and the client's address, which the balancer's own connections lack. `None`
/// if the header is incomplete.
pub fn parse(bytes: &[u8]) -> io::Result<Option<(usize, Option<SocketAddr>)>> {
    let invalid = || io::Error::new(io::ErrorKind::InvalidData, "it sent no valid PROXY header");
    if bytes.first() == Some(&b'\r') {
        return match v2::Header::try_from(bytes) {
            Ok(header) => Ok(Some((
                header.len(),
                match (header.command, header.addresses) {
                    (v2::Command::Proxy, v2::Addresses::IPv4(it)) => {
                        Some((it.source_address, it.source_port).into())
                    }
                    (v2::Command::Proxy, v2::Addresses::IPv6(it)) => {
                        Some((it.source_address, it.source_port).into())
                    }
                    _ => None,
                },
            ))),
            Err(error) if error.is_incomplete() && bytes.len() < MAX_HEADER => Ok(None),
            Err(_) => Err(invalid()),
        };
    }
    let Some(end) = memchr::memchr(b'\n', bytes) else {
        let may_be = bytes.len() < MAX_LINE && bytes.iter().zip(b"PROXY ").all(|(a, b)| a == b);
        return may_be.then_some(None).ok_or_else(invalid);
    };
    let line = str::from_utf8(&bytes[..=end])
        .ok()
        .filter(|line| line.is_ascii() && line.ends_with("\r\n"));
    let header = line
        .and_then(|line| v1::Header::try_from(line).ok())
        .ok_or_else(invalid)?;
    Ok(Some((
        end + 1,
        match header.addresses {
            v1::Addresses::Tcp4(it) => Some((it.source_address, it.source_port).into()),
            v1::Addresses::Tcp6(it) => Some((it.source_address, it.source_port).into()),
            v1::Addresses::Unknown => None,
        },
    )))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const HEADERS: [&[u8]; 2] = [
        b"PROXY TCP4 192.0.2.1 192.0.2.2 258 443\r\n",
        b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\xc0\0\x02\x01\xc0\0\x02\x02\x01\x02\x01\xbb",
    ];

    #[test]
    fn a_header_is_awaited_to_its_last_byte_and_takes_no_more() {
        for header in HEADERS {
            assert!((0..header.len()).all(|length| parse(&header[..length]).unwrap().is_none()));
            let parsed = parse(&[header, b"\x16\x03\r\n"].concat()).unwrap();
            assert_eq!(
                parsed,
                Some((header.len(), Some(([192, 0, 2, 1], 258).into())))
            );
        }
        assert!(parse(b"G").is_err() && parse(b"\x16\x03").is_err());
    }

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        #[test]
        fn a_damaged_header_never_claims_more_than_has_come(
            which in 0..2usize,
            damage in prop::collection::vec((0..28usize, any::<u8>()), 1..4),
        ) {
            let mut bytes = HEADERS[which].to_vec();
            damage.into_iter().for_each(|(at, byte)| bytes[at] = byte);
            if let Ok(Some((length, _))) = parse(&bytes) {
                prop_assert!(length <= bytes.len());
            }
        }
    }
}
