# The simulator, and the admin commands. It has no torch. Build it from the repository's root.
# The base needs Python 3.11 or later with venv, and useradd.
ARG BASE_IMAGE=python:3.12-slim

FROM ${BASE_IMAGE} AS dependencies
# pip reads these. Left empty, it uses its own index.
ARG PIP_INDEX_URL
ARG PIP_FIND_LINKS
ARG PIP_NO_INDEX
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
COPY services/simulator/requirements.txt /src/
RUN python3 -m venv /opt/venv && /opt/venv/bin/pip install -r /src/requirements.txt
# Requirements, with spaces between them. Globbing is off, since extras stand in brackets.
ARG PACKAGES
RUN set -f && if [ -n "${PACKAGES}" ]; then /opt/venv/bin/pip install ${PACKAGES}; fi

FROM ${BASE_IMAGE} AS package
ARG PIP_INDEX_URL
ARG PIP_FIND_LINKS
ARG PIP_NO_INDEX
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
RUN python3 -m venv /opt/pip
COPY . /src
RUN /opt/pip/bin/pip install --no-deps --target /opt/thrust-rl /src && rm -r /opt/thrust-rl/bin

FROM ${BASE_IMAGE}
RUN useradd --uid 10001 --create-home thrust && install -d -o thrust /runs /envs \
    && printf '#!/bin/sh\nexec python -P -m thrust_rl "$@"\n' > /usr/local/bin/thrust-rl \
    && chmod +x /usr/local/bin/thrust-rl
COPY --from=dependencies /opt/venv /opt/venv
COPY --from=package /opt/thrust-rl /opt/thrust-rl
ENV PATH=/opt/venv/bin:${PATH} PYTHONPATH=/opt/thrust-rl PYTHONUNBUFFERED=1 THRUST_RL_ALIVE_FILE=/tmp/alive
USER 10001
WORKDIR /envs
HEALTHCHECK --interval=5s --start-period=60s CMD find /tmp/alive -newermt '20 seconds ago' | grep -q .
ENTRYPOINT ["thrust-rl"]
CMD ["simulator"]
