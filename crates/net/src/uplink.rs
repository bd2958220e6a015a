//! Outgoing sockets that are bound to an uplink's interface or source address.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

use anyhow::{Context, Result};
use proxy_config::Uplink;
use socket2::{Domain, Socket, Type};
use tokio::net::{TcpSocket, TcpStream};

/// A source address can only reach its own address family.
pub fn can_reach(uplink: Option<&Uplink>, address: IpAddr) -> bool {
    (uplink.and_then(|uplink| uplink.source)).is_none_or(|it| it.is_ipv4() == address.is_ipv4())
}

pub async fn connect_tcp(to: SocketAddr, uplink: Option<&Uplink>) -> io::Result<TcpStream> {
    let socket = TcpSocket::from_std_stream(socket(to, Type::STREAM, uplink)?.into());
    socket.connect(to).await
}

pub fn udp(to: SocketAddr, uplink: Option<&Uplink>) -> io::Result<UdpSocket> {
    socket(to, Type::DGRAM, uplink).map(Into::into)
}

/// Checks that the uplink currently exists on this machine.
pub fn check(uplink: &Uplink) -> Result<()> {
    let family = uplink.source.unwrap_or(Ipv4Addr::UNSPECIFIED.into());
    let unusable = || format!("uplink {} is not on this machine now", uplink.name);
    udp((family, 0).into(), Some(uplink))
        .map(drop)
        .with_context(unusable)
}

fn socket(to: SocketAddr, kind: Type, uplink: Option<&Uplink>) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(to), kind, None)?;
    socket.set_nonblocking(true)?;
    if let Some(interface) = uplink.and_then(|uplink| uplink.interface.as_ref()) {
        menshen_runtime::platform::bind_to_interface(&socket, interface)?;
    }
    let any = match to {
        SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let source = uplink.and_then(|uplink| uplink.source);
    if let Some(source) = source.or((kind == Type::DGRAM).then_some(any)) {
        socket.bind(&SocketAddr::new(source, 0).into())?;
    }
    Ok(socket)
}
