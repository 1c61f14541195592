FROM ebb-step:local
COPY providers /usr/share/ebb/providers
