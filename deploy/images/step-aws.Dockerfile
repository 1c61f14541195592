# The step image with the providers of examples/shop, so that no step downloads them.
FROM ebb-step:local
COPY step-aws.tf /tmp/providers/
# Both engines link to an unpacked provider, but would unzip a packed one in every step.
RUN mkdir -p /usr/share/ebb/providers \
    && for engine in tofu terraform; do \
        TF_PLUGIN_CACHE_DIR=/usr/share/ebb/providers "$engine" -chdir=/tmp/providers init \
        && rm -r /tmp/providers/.terraform /tmp/providers/.terraform.lock.hcl || exit 1; \
    done \
    && find /usr/share/ebb/providers -name '*.lock' -delete \
    && rm -r /tmp/providers
COPY mirror.tfrc /etc/ebb/
ENV TF_CLI_CONFIG_FILE=/etc/ebb/mirror.tfrc
