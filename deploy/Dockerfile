# From the top of the checkout: docker build --file deploy/Dockerfile --tag zonecast:0.1.0 .
FROM rust:1-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/source/target \
    cargo install --locked --path . --root /installed

FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /installed/bin/zonecast /usr/local/bin/
RUN install --directory --owner 65532 --group 65532 /var/lib/zonecast
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["zonecast"]
CMD ["worker"]
