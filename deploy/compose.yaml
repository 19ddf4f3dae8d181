# One machine's shared server, at 127.0.0.1:50051. docs/operations.md says how to build and start it.
name: littoral

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

x-littoral: &littoral
  <<: *confined
  image: ${LITTORAL_IMAGE:-littoral:0.3.0-cpu}
  volumes: [/tmp]
  stop_grace_period: 40s
  environment:
    LITTORAL_ADMIN_TOKEN: ${LITTORAL_TOKEN:?set LITTORAL_TOKEN to a secret of at least 24 characters}
    LITTORAL_DATABASE_URL: postgresql://littoral:${STORAGE_PASSWORD}@postgresql:5432/littoral
    LITTORAL_STORE_URL: s3://littoral
    AWS_ENDPOINT: http://minio:9000
    AWS_ALLOW_HTTP: "true"
    AWS_ACCESS_KEY_ID: littoral
    AWS_SECRET_ACCESS_KEY: ${STORAGE_PASSWORD}
  depends_on:
    migrate: {condition: service_completed_successfully}
    minio: {condition: service_started}

services:
  catalog: {<<: *littoral, command: littoral serve catalog --listen=0.0.0.0:50051}
  preprocessing: {<<: *littoral, command: littoral serve preprocessing --listen=0.0.0.0:50051}
  deconvolution: {<<: *littoral, command: littoral serve deconvolution --listen=0.0.0.0:50051}
  zones: {<<: *littoral, command: littoral serve zones --listen=0.0.0.0:50051}
  analytics: {<<: *littoral, command: littoral serve analytics --listen=0.0.0.0:50051}
  migrate: {<<: *littoral, command: littoral migrate, restart: "no", depends_on: [postgresql]}

  proxy:
    <<: *confined
    image: traefik:v3.7
    user: "10001"
    command:
      - traefik
      - --global.checkNewVersion=false
      - --global.sendAnonymousUsage=false
      - --providers.file.filename=/etc/littoral/routes.yaml
      - --entryPoints.grpc.address=0.0.0.0:50051
      - --entryPoints.grpc.transport.respondingTimeouts.readTimeout=0
    environment:
      CATALOG_URL: h2c://catalog:50051
      PREPROCESSING_URL: h2c://preprocessing:50051
      DECONVOLUTION_URL: h2c://deconvolution:50051
      ZONES_URL: h2c://zones:50051
      ANALYTICS_URL: h2c://analytics:50051
    volumes: ["../helm/littoral/files/routes.yaml:/etc/littoral/routes.yaml:ro"]
    ports: ["127.0.0.1:50051:50051"]

  postgresql:
    <<: *confined
    image: ${POSTGRESQL_IMAGE:-postgres:18}
    user: "999"
    environment:
      POSTGRES_USER: littoral
      POSTGRES_PASSWORD: ${STORAGE_PASSWORD:?set STORAGE_PASSWORD to at least 8 letters and digits}
    volumes: ["database:/var/lib/postgresql"]
    tmpfs: [/tmp, "/var/run/postgresql:mode=1777"]

  # Mounted at /tmp, a new volume takes that folder's mode, so that no container needs root to write it.
  bucket: {<<: *littoral, command: mkdir -p /tmp/store/littoral, restart: "no", depends_on: [], volumes: ["store:/tmp"]}
  minio:
    <<: *confined
    image: ${MINIO_IMAGE:-littoral:0.3.0-minio}
    user: "10001"
    command: minio server /tmp/store --address=0.0.0.0:9000 --certs-dir=/tmp/certs
    environment:
      MINIO_UPDATE: "off"
      MINIO_CALLHOME_ENABLE: "off"
      MINIO_BROWSER: "off"
      MINIO_ROOT_USER: littoral
      MINIO_ROOT_PASSWORD: ${STORAGE_PASSWORD}
    volumes: ["store:/tmp"]
    depends_on:
      bucket: {condition: service_completed_successfully}

volumes:
  database:
  store:
