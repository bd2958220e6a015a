# From the root of the checkout: docker build -f deploy/Dockerfile -t menshen .
FROM rust:1-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --profile dist --locked --bin menshen && mkdir /data

FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /source/target/dist/menshen /usr/local/bin/menshen
COPY --from=build --chown=nonroot:nonroot /data /var/lib/menshen
COPY --from=build --chown=nonroot:nonroot /data /var/lib/menshen-key
# The master key goes there if a volume does. It is no VOLUME: an unnamed one would be lost with its container.
ENV MENSHEN_KEY_VOLUME=/var/lib/menshen-key
# The models are downloaded into the volume at the first start.
ENV XDG_CACHE_HOME=/var/lib/menshen/cache
WORKDIR /var/lib/menshen
VOLUME /var/lib/menshen
EXPOSE 8443/tcp 8443/udp
ENTRYPOINT ["menshen"]
CMD ["serve", "--listen", "0.0.0.0:8443"]
