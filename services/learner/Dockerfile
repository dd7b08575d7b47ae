# The learner. Build it from the repository's root.
# The base needs Python 3.11 or later with venv, and useradd.
ARG BASE_IMAGE=python:3.12-slim

FROM ${BASE_IMAGE} AS dependencies
# Where pip looks. With all of these empty, it uses its own index.
ARG THRUST_RL_PIP_OPTIONS
ARG PIP_INDEX_URL
ARG PIP_FIND_LINKS
ARG PIP_NO_INDEX
COPY services/pip_install.sh /
# Where torch comes from: by default its makers' CPU build. With "same", it comes from the same source
# as the rest, which on PyPI means the CUDA build.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN python3 -m venv /opt/venv \
    && if [ "${TORCH_INDEX}" != same ]; then set -- --index-url "${TORCH_INDEX}"; fi \
    && sh /pip_install.sh /opt/venv "$@" 'torch>=2.11'
COPY services/learner/requirements.txt /src/learner/
COPY services/simulator/requirements.txt /src/simulator/
RUN sh /pip_install.sh /opt/venv -r /src/learner/requirements.txt

FROM ${BASE_IMAGE} AS package
ARG THRUST_RL_PIP_OPTIONS
ARG PIP_INDEX_URL
ARG PIP_FIND_LINKS
ARG PIP_NO_INDEX
COPY services/pip_install.sh /
RUN python3 -m venv /opt/pip
COPY . /src
RUN sh /pip_install.sh /opt/pip --no-deps --target /opt/thrust-rl /src && rm -r /opt/thrust-rl/bin

FROM ${BASE_IMAGE}
COPY services/restart_on_crash.sh /usr/local/bin/restart-on-crash
RUN useradd --uid 10001 --create-home thrust && install -d -o thrust /runs /envs /tokens/simulator /tokens/admin \
    && printf '#!/bin/sh\nexec python -P -m thrust_rl "$@"\n' > /usr/local/bin/thrust-rl \
    && chmod 755 /usr/local/bin/thrust-rl /usr/local/bin/restart-on-crash
COPY --from=dependencies /opt/venv /opt/venv
COPY --from=package /opt/thrust-rl /opt/thrust-rl
ENV PATH=/opt/venv/bin:${PATH} PYTHONPATH=/opt/thrust-rl PYTHONUNBUFFERED=1 THRUST_RL_ALIVE_FILE=/tmp/alive
ENV THRUST_RL_LISTEN=0.0.0.0:50051 THRUST_RL_RUN_ROOT=/runs XDG_STATE_HOME=/runs/.state
# Torch would send some products of matrices to Triton, which needs a compiler that the image lacks.
ENV TORCH_DISABLE_NATIVE_JIT=1
# Where GKE mounts the GPU's driver.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64${LD_LIBRARY_PATH:+:${LD_LIBRARY_PATH}}
EXPOSE 50051
USER 10001
WORKDIR /envs
HEALTHCHECK --interval=5s --start-period=60s CMD find /tmp/alive -newermt '20 seconds ago' | grep -q .
ENTRYPOINT ["thrust-rl"]
CMD ["learner"]
