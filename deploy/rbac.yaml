# The permissions of `berth run`. It reads no Secret or ConfigMap. `--shadow` needs only berth-read.
apiVersion: v1
kind: ServiceAccount
metadata: {name: berth, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: berth-read}
rules:
  - apiGroups: [""]
    resources: [namespaces, nodes, persistentvolumeclaims, persistentvolumes, pods, replicationcontrollers, services]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [replicasets, statefulsets]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers, csinodes, csistoragecapacities, storageclasses, volumeattachments]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, devicetaintrules, resourceclaims, resourceslices]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: berth-schedule}
rules:
  - apiGroups: [""]
    resources: [pods/binding]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods]
    verbs:
      - get # to check a binding whose response was lost
      - delete # the victims of preemption
  - apiGroups: [""]
    resources: [pods/status, persistentvolumeclaims, persistentvolumes]
    verbs: [patch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs:
      - patch # to add the finalizer
      - create # for extended resources that a device class serves
  - apiGroups: [resource.k8s.io]
    resources:
      - resourceclaims/status
      - resourceclaims/binding # from Kubernetes 1.36, to change allocation and reservedFor
    verbs: [patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: berth-lease, namespace: kube-system}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create] # RBAC cannot limit creation by name
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames:
      - berth
      - kube-scheduler # used only with --scheduler-name default-scheduler; remove it otherwise
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: berth-read}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-read}
subjects: [{kind: ServiceAccount, name: berth, namespace: kube-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: berth-schedule}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-schedule}
subjects: [{kind: ServiceAccount, name: berth, namespace: kube-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: berth-lease, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-lease}
subjects: [{kind: ServiceAccount, name: berth, namespace: kube-system}]
