# Keep both images on one Debian release: the module links against its C library.
ARG RUST_IMAGE=rust:1-bookworm
ARG SERVER_IMAGE=redis:7.4-bookworm

FROM ${RUST_IMAGE} AS build
RUN apt-get update && apt-get install -y --no-install-recommends libclang-dev
WORKDIR /src
COPY . .
RUN cargo build --release --locked -p hotsplit-module

FROM ${SERVER_IMAGE}
COPY --from=build /src/target/release/libhotsplit_module.so /usr/local/lib/
COPY scripts/docker-entrypoint /usr/local/bin/hotsplit-entrypoint
ENTRYPOINT ["hotsplit-entrypoint"]
CMD ["redis-server"]
