import { GrpcWebClientBase, MethodDescriptor } from "grpc-web";

/** Calls a gRPC method whose messages are plain text. Gives them, and the final status. */
window.call = (format, name, text) =>
  new Promise((resolve) => {
    const encode = (message) => new TextEncoder().encode(message);
    const decode = (bytes) => new TextDecoder().decode(bytes);
    const method = new MethodDescriptor(name, "server_streaming", Object, Object, encode, decode);
    const messages = [];
    new GrpcWebClientBase({ format })
      .serverStreaming(`${location.origin}/shop.v1.Shop/${name}`, text, {}, method)
      .on("data", (message) => messages.push(message))
      .on("error", (error) => resolve([messages, error.code, error.message]))
      .on("status", (status) => status.code === 0 && resolve([messages, 0, ""]));
  });

document.querySelector("output").textContent = `Page ${location.pathname}`;
