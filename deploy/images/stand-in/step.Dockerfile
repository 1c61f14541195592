FROM ebb-base:local
COPY tofu terraform /usr/local/bin/
COPY providers /usr/share/ebb/providers
COPY mirror.tfrc /etc/ebb/
ENV CHECKPOINT_DISABLE=1 TF_CLI_CONFIG_FILE=/etc/ebb/mirror.tfrc
CMD ["sh"]
