"""Well-known label, annotation, taint and finalizer keys."""

# Node labels
HOSTNAME_LABEL = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
REGION = "topology.kubernetes.io/region"
OS_LABEL = "kubernetes.io/os"
ARCH_LABEL = "kubernetes.io/arch"
INSTANCE_TYPE_LABEL = "node.kubernetes.io/instance-type"
BETA_ZONE = "failure-domain.beta.kubernetes.io/zone"
BETA_REGION = "failure-domain.beta.kubernetes.io/region"
BETA_OS_LABEL = "beta.kubernetes.io/os"
BETA_ARCH_LABEL = "beta.kubernetes.io/arch"
BETA_INSTANCE_TYPE_LABEL = "beta.kubernetes.io/instance-type"
EXCLUDE_DISRUPTION_LABEL = "node.kubernetes.io/exclude-disruption"
LEGACY_NODE_ROLE_LABEL = "kubernetes.io/role"

# Node roles, which are used as both label keys and taint keys
NODE_ROLE_PREFIX = "node-role.kubernetes.io/"
CONTROL_PLANE_ROLE = "node-role.kubernetes.io/control-plane"
# kubeadm used `master` before 1.24. RKE uses `controlplane`, and RKE and k3s can run `etcd` on separate nodes.
CONTROL_PLANE_ROLES = (CONTROL_PLANE_ROLE, *(NODE_ROLE_PREFIX + role for role in ("controlplane", "master", "etcd")))

# Node taints
NOT_READY_TAINT = "node.kubernetes.io/not-ready"
UNREACHABLE_TAINT = "node.kubernetes.io/unreachable"
UNSCHEDULABLE_TAINT = "node.kubernetes.io/unschedulable"
MEMORY_PRESSURE_TAINT = "node.kubernetes.io/memory-pressure"
DISK_PRESSURE_TAINT = "node.kubernetes.io/disk-pressure"
PID_PRESSURE_TAINT = "node.kubernetes.io/pid-pressure"
NETWORK_UNAVAILABLE_TAINT = "node.kubernetes.io/network-unavailable"
OUT_OF_SERVICE_TAINT = "node.kubernetes.io/out-of-service"

# Namespaces
NAMESPACE_NAME_LABEL = "kubernetes.io/metadata.name"
POD_SECURITY_ENFORCE_LABEL = "pod-security.kubernetes.io/enforce"

# Pods
MIRROR_POD_ANNOTATION = "kubernetes.io/config.mirror"
CONFIG_SOURCE_ANNOTATION = "kubernetes.io/config.source"
POD_DELETION_COST_ANNOTATION = "controller.kubernetes.io/pod-deletion-cost"
LIMIT_RANGER_ANNOTATION = "kubernetes.io/limit-ranger"

# Deployments, StatefulSets and DaemonSets
POD_TEMPLATE_HASH_LABEL = "pod-template-hash"
REVISION_HASH_LABEL = "controller-revision-hash"
CONTROLLER_HASH_LABEL = "controller.kubernetes.io/hash"
POD_NAME_LABEL = "statefulset.kubernetes.io/pod-name"
POD_INDEX_LABEL = "apps.kubernetes.io/pod-index"
REVISION_ANNOTATION = "deployment.kubernetes.io/revision"
DESIRED_REPLICAS_ANNOTATION = "deployment.kubernetes.io/desired-replicas"
MAX_REPLICAS_ANNOTATION = "deployment.kubernetes.io/max-replicas"
TEMPLATE_GENERATION_ANNOTATION = "deprecated.daemonset.template.generation"
CHANGE_CAUSE_ANNOTATION = "kubernetes.io/change-cause"

# Jobs and CronJobs
CONTROLLER_UID_LABEL = "batch.kubernetes.io/controller-uid"
LEGACY_CONTROLLER_UID_LABEL = "controller-uid"
LEGACY_JOB_NAME_LABEL = "job-name"
JOB_COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"  # both a label and an annotation
SCHEDULED_TIMESTAMP_ANNOTATION = "batch.kubernetes.io/cronjob-scheduled-timestamp"
JOB_TRACKING_FINALIZER = "batch.kubernetes.io/job-tracking"

# Endpoints and EndpointSlices
SERVICE_NAME_LABEL = "kubernetes.io/service-name"
HEADLESS_LABEL = "service.kubernetes.io/headless"
SLICE_MANAGED_BY_LABEL = "endpointslice.kubernetes.io/managed-by"
SKIP_MIRROR_LABEL = "endpointslice.kubernetes.io/skip-mirror"
ENDPOINTS_MANAGED_BY_LABEL = "endpoints.kubernetes.io/managed-by"
OVER_CAPACITY_ANNOTATION = "endpoints.kubernetes.io/over-capacity"

# Storage
BIND_COMPLETED_ANNOTATION = "pv.kubernetes.io/bind-completed"
BOUND_BY_CONTROLLER_ANNOTATION = "pv.kubernetes.io/bound-by-controller"
PROVISIONED_BY_ANNOTATION = "pv.kubernetes.io/provisioned-by"
SELECTED_NODE_ANNOTATION = "volume.kubernetes.io/selected-node"
STORAGE_PROVISIONER_ANNOTATION = "volume.kubernetes.io/storage-provisioner"
BETA_STORAGE_CLASS_ANNOTATION = "volume.beta.kubernetes.io/storage-class"
DEFAULT_CLASS_ANNOTATION = "storageclass.kubernetes.io/is-default-class"
BETA_DEFAULT_CLASS_ANNOTATION = "storageclass.beta.kubernetes.io/is-default-class"
MIGRATED_PLUGINS_ANNOTATION = "storage.alpha.kubernetes.io/migrated-plugins"
CLAIM_PROTECTION_FINALIZER = "kubernetes.io/pvc-protection"
VOLUME_PROTECTION_FINALIZER = "kubernetes.io/pv-protection"

# kubectl, Helm and Argo CD
LAST_APPLIED_ANNOTATION = "kubectl.kubernetes.io/last-applied-configuration"
RESTARTED_AT_ANNOTATION = "kubectl.kubernetes.io/restartedAt"
HOOK_ANNOTATIONS = ("helm.sh/hook", "argocd.argoproj.io/hook")

# berth's snapshots
SNAPSHOT_VERSION_ANNOTATION = "berth.dev/kubernetes-version"  # on the List: the API server's gitVersion
SNAPSHOT_NOTES_ANNOTATION = "berth.dev/notes"  # on the List: notes for the reader, such as the missing kinds
REDACTED_ANNOTATION = "berth.dev/redacted"  # on an object: the names of the fields removed from its spec
REDACTED_VARIANT_ANNOTATION = "berth.dev/redacted-variant"  # on a template: distinguishes redacted revisions
