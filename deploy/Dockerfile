# From the repository's root: docker build -f deploy/Dockerfile -t weir .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release

FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /source/target/release/weir /usr/local/bin/weir
WORKDIR /project
EXPOSE 8080 50051
ENTRYPOINT ["weir"]
CMD ["serve", "--http", "0.0.0.0:8080", "--flight", "0.0.0.0:50051"]
