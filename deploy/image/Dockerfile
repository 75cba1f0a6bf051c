# From the top of the repository:  docker build -f deploy/image/Dockerfile -t berth:0.1.0 .
ARG BASE=debian:13-slim

FROM ${BASE} AS build
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates make
WORKDIR /berth
COPY . .
RUN make deb

# The package names all that the program needs. curl is for the supervisor.
FROM ${BASE}
RUN --mount=type=bind,from=build,source=/berth/build,target=/run/built \
    apt-get update && \
    DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        /run/built/berth_*.deb curl && \
    apt-get clean && rm -rf /var/lib/apt/lists/*
COPY deploy/image/berth-supervisor /usr/local/bin/

# On one mount, so that a state directory can link to the cache's images.
ENV BERTH_STATE_DIR=/srv/berth/state BERTH_CACHE_DIR=/srv/berth/cache
VOLUME /srv/berth
EXPOSE 8070 8080
CMD ["berth-supervisor", "serve"]
