# The packages of a node, or of a workload's runner. The context is the node/ folder. fleet sends its own code at each
# start, so an image stays current for as long as the locks do.
ARG BASE_IMAGE=ubuntu:24.04
FROM ${BASE_IMAGE}

USER root
ARG PACKAGES=
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends ca-certificates python3 python3-venv \
    ${PACKAGES} \
 && rm -rf /var/lib/apt/lists/* \
 && { id fleet || useradd --create-home --non-unique --uid 10001 --shell /bin/bash fleet; }

ARG ENVIRONMENT=node
ARG LOCKS="cu128 4bit reasoning"
COPY install.sh /opt/fleet/
COPY locks /opt/fleet/locks
RUN UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1 UV_PYTHON_INSTALL_DIR=/opt/fleet/python \
    sh /opt/fleet/install.sh /opt/fleet/envs/${ENVIRONMENT} ${LOCKS}

ENV PATH=/opt/fleet/envs/${ENVIRONMENT}/bin:${PATH} NVIDIA_DRIVER_CAPABILITIES=compute,utility
# No USER: a rental starts its sshd as root, and the docker runtime names the user of each container itself.
CMD ["sleep", "infinity"]
