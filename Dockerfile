# UNTESTED: no container engine was at hand to build this. See docs/install.md.

FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -ldflags="-s -w" -o /out/p2pnode ./cmd/p2pnode \
    && mkdir /out/data

FROM gcr.io/distroless/static-debian12:nonroot
COPY --from=build /out/p2pnode /usr/local/bin/p2pnode
COPY --from=build --chown=nonroot:nonroot /out/data /data
# The peer's identity and checkpoints.
ENV XDG_DATA_HOME=/data
VOLUME /data
WORKDIR /data
EXPOSE 4001/tcp 4001/udp
ENTRYPOINT ["p2pnode"]
