# These defaults make a trial install: its own PostgreSQL and MinIO, and no GPU. See also values-production.yaml.

# Whole references, so each may carry your registry and a digest. deploy/Dockerfile builds the first four.
images:
  cpu: littoral:0.3.0-cpu
  cuda: littoral:0.3.0-cuda
  torchserve: littoral:0.3.0-torchserve
  minio: littoral:0.3.0-minio
  proxy: traefik:v3.7
  postgresql: postgres:18
  pullSecrets: []

# A single PostgreSQL and MinIO, with neither TLS nor backups.
trial:
  enabled: true
  storageClass: ""
  databaseSize: 5Gi
  storeSize: 50Gi

database:
  # Its key `url` holds postgresql://USER:PASSWORD@HOST/DATABASE?sslmode=require
  existingSecret: ""

store:
  url: "" # s3://BUCKET or s3://BUCKET/PREFIX
  endpoint: "" # for any S3 but Amazon's
  region: us-east-1
  # Holds AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Leave it empty to use the service account's identity.
  existingSecret: ""

serviceAccount:
  annotations: {}

# docs/sign-in.md has the values for Entra ID, Keycloak and Okta.
auth:
  oidc:
    issuer: ""
    audience: littoral
    clientId: littoral
    scopes: [openid, profile, offline_access]
    userClaim: sub
    groupsClaim: groups # or a path such as realm_access.roles, or several with commas between
  # user:SUBJECT or group:NAME. They are admins of every project.
  admins: []
  # Its key `admin-token` is an admin of every project. With neither this nor an issuer, the chart makes one.
  existingSecret: ""

tls:
  # The certificate that clients see when they reach the proxy without a gateway or an ingress. Default: the internal one.
  existingSecret: ""
  # tls.crt, tls.key and ca.crt for traffic between pods, valid for the proxy Service's name. Default: generated.
  internalSecret: ""

# A GRPCRoute and a BackendTLSPolicy, for Gateway API 1.4 or later.
gateway:
  enabled: false
  host: ""
  # Your Gateway's HTTPS listener, such as [{name: shared, namespace: gateways, sectionName: https}].
  parentRefs: []
  # With tls.internalSecret: a ConfigMap whose ca.crt is that secret's.
  caConfigMap: ""

ingress:
  enabled: false
  className: ""
  host: ""
  tlsSecret: ""
  # The controller must speak gRPC over TLS to the proxy, and let streams be long and large.
  annotations: {}

# PEM certificates of private authorities, to trust for the issuer and the store beside the public ones.
# They appear as /etc/littoral/authorities/ca.crt, which the database's URL can name as sslrootcert.
authorities:
  configMap: ""
  key: ca.crt

# For HTTPS to the issuer and the store. Allow its port in networkPolicy.egress.
outboundProxy:
  url: "" # http://HOST:PORT
  except: [] # hosts and domains to reach directly

# As Kubernetes writes them. They go to every container of the services, and to that of `helm test`.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

# For each project. Zero storage or retention means no limit.
limits:
  storageGiB: 0
  unfinishedJobs: 2000
  retentionDays: 0

# A worker that is silent for this long is taken for dead, and its job moves.
heartbeatTimeoutSeconds: 20
# How long a stopping worker has to reach a checkpoint.
drainSeconds: 20
# How often training saves its state, and so the most that a worker's death can cost.
checkpointSeconds: 10

# A worker that is given a GPU and cannot use it takes no jobs, and is not ready.
gpu:
  enabled: false
  runtimeClassName: "" # where NVIDIA's runtime is not the nodes' default
  nodeSelector:
    nvidia.com/gpu.present: "true"
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}

cpu:
  nodeSelector: {}
  tolerations: []

# `replicas` is the fixed number or, under autoscaling, the least.
api:
  replicas: 1
  maxReplicas: 4
  resources:
    requests: {cpu: 100m, memory: 512Mi}
    limits: {memory: 2Gi}

# A worker runs one job at a time. Its CPU limit sets its threads; a job past its memory limit is refused.
worker:
  replicas: 1
  maxReplicas: 8
  scratchSize: 50Gi
  resources:
    requests: {cpu: 250m, memory: 1Gi}
    limits: {cpu: 2, memory: 8Gi}

# Each service's `api` and `worker` are laid over those above. A service without `api` or `worker` has none.
services:
  catalog: {api: {}}
  preprocessing: {api: {}, worker: {}}
  deconvolution: {api: {}, worker: {}, gpu: true}
  zones: {api: {}, worker: {}, gpu: true}
  analytics: {api: {}, worker: {}}
  # TorchServe, for requests that apply a frozen model.
  inference: {enabled: false, worker: {}, gpu: true}

proxy:
  replicas: 1
  serviceType: ClusterIP
  serviceAnnotations: {}
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 512Mi}

# Workers follow their queue's depth, through KEDA. APIs follow their CPU use.
autoscaling:
  enabled: false
  jobsPerWorker: 2
  idleSeconds: 300

networkPolicy:
  enabled: true
  # NetworkPolicy peers that may reach the proxy. Empty means any.
  clients: []
  monitoringNamespace: monitoring
  kedaNamespace: keda
  # Rules for the services' traffic beyond DNS and this release: the store, the database and the issuer.
  egress:
    - ports: [{port: 443}, {port: 5432}]
    # The agent of EKS Pod Identity.
    - to: [{ipBlock: {cidr: 169.254.170.23/32}}, {ipBlock: {cidr: "fd00:ec2::23/128"}}]
      ports: [{port: 80}]

# A PodMonitor and a PrometheusRule for the Prometheus operator, and the dashboard for Grafana's sidecar.
monitoring:
  enabled: false
  labels: {}
