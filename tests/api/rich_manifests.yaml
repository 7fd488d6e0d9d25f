# Valid objects that use every field berth checks or defaults. Tests break them one field at a time.
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, labels: {app: web}, annotations: {example.com/note: some text}}
spec:
  replicas: 3
  minReadySeconds: 5
  revisionHistoryLimit: 2
  progressDeadlineSeconds: 60
  paused: false
  strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 0, maxUnavailable: 50%}}
  selector:
    matchLabels: {app: web}
    matchExpressions: [{key: tier, operator: In, values: [front]}]
  template:
    metadata: {labels: {app: web, tier: front}, creationTimestamp: null, annotations: {empty: null}}
    spec:
      serviceAccount: web
      priorityClassName: system-cluster-critical
      runtimeClassName: sandbox
      hostname: web
      hostnameOverride: dropped
      os: {name: linux}
      subdomain: web
      hostNetwork: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 0
      dnsPolicy: None
      dnsConfig: {nameservers: [10.0.0.1], searches: [example.com], options: [{name: ndots, value: "2"}]}
      nodeSelector: {disk: ssd}
      schedulingGates: [{name: example.com/wait}]
      readinessGates: [{conditionType: example.com/ready}]
      resources: {requests: {cpu: 2}, limits: {cpu: 4}}
      tolerations:
        - {key: team, operator: Equal, value: red, effect: NoExecute, tolerationSeconds: 0}
        - {operator: Exists}
      topologySpreadConstraints:
        - maxSkew: 1
          minDomains: 2
          topologyKey: zone
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor
          nodeAffinityPolicy: Ignore
          labelSelector: {matchLabels: {app: web}}
          matchLabelKeys: [tier]
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{key: cores, operator: Gt, values: ["4"]}]
                matchFields: [{key: metadata.name, operator: NotIn, values: [a]}]
          preferredDuringSchedulingIgnoredDuringExecution:
            - {weight: 1, preference: {matchExpressions: [{key: disk, operator: In, values: [ssd]}]}}
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: zone
              labelSelector: {matchExpressions: [{key: app, operator: Exists}]}
              namespaces: [default]
              namespaceSelector: {}
              mismatchLabelKeys: [tier]
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - {weight: 100, podAffinityTerm: {topologyKey: rack, labelSelector: {matchLabels: {app: web}}}}
      initContainers:
        - {name: setup, image: "registry.example:5000/setup", args: [], restartPolicy: Never}
        - {name: unset, image: "${IMAGE}"}
        - {name: proxy, image: "proxy:latest", restartPolicy: Always, startupProbe: {grpc: {port: 9000}}}
      containers:
        - name: main
          image: web:1.2
          imagePullPolicy: Never
          ports: [{name: http, containerPort: 80, hostPort: 8080, protocol: UDP}, {containerPort: 81, hostPort: 0}]
          resources:
            requests: {cpu: 0.5, memory: 1024Mi, ephemeral-storage: "1e3", example.com/gpu: 1}
            limits: {cpu: 2000m, memory: 1.5Gi, example.com/gpu: 1}
          env:
            - {name: EMPTY, value: ""}
            - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: CPU, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}
            - {name: KEY, valueFrom: {secretKeyRef: {name: keys, key: key, optional: false}}}
          envFrom: [{configMapRef: {name: settings}}]
          readinessProbe: {httpGet: {port: http}, initialDelaySeconds: 0, periodSeconds: 0}
          livenessProbe: {tcpSocket: {port: 80}, successThreshold: 1}
          lifecycle: {stopSignal: none, preStop: {httpGet: {port: 80}}}
          securityContext: {runAsUser: 0, privileged: false, capabilities: {drop: [ALL], add: []}}
          volumeMounts: [{name: scratch, mountPath: /scratch, readOnly: false, mountPropagation: None}]
      volumes:
        - {name: scratch}
        - {name: data, persistentVolumeClaim: {claimName: data}}
        - {name: settings, configMap: {name: settings}}
        - {name: keys, secret: {secretName: keys}}
        - {name: host, hostPath: {path: /var/log}}
        - {name: driver, csi: {driver: example.com, readOnly: false}}
        - {name: token, projected: {sources: [{serviceAccountToken: {path: token}}]}}
        - {name: own, ephemeral: {volumeClaimTemplate: {spec: &claim {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}}}
---
apiVersion: v1
kind: List
items:
  - apiVersion: apps/v1
    kind: StatefulSet
    metadata: {name: db}
    spec:
      serviceName: db
      podManagementPolicy: Parallel
      ordinals: {start: 1}
      updateStrategy: {type: RollingUpdate, rollingUpdate: {partition: 1, maxUnavailable: 2}}
      persistentVolumeClaimRetentionPolicy: {whenScaled: Delete}
      selector: &selector {matchLabels: {app: db}}
      template:
        metadata: {labels: {app: db}}
        spec: {containers: [{name: main, image: db, volumeMounts: [{name: data, mountPath: /data}]}]}
      volumeClaimTemplates:
        - metadata: {name: data}
          spec: {accessModes: [ReadWriteOnce], storageClassName: "", resources: {requests: {storage: 1Gi}}}
  - apiVersion: apps/v1
    kind: DaemonSet
    metadata: {name: agent}
    spec:
      selector: *selector
      updateStrategy: {rollingUpdate: {maxSurge: 10%, maxUnavailable: 0}}
      template:
        metadata: {labels: {app: db}}
        spec: {hostNetwork: true, containers: [{name: main, image: agent, ports: [{containerPort: 80, hostPort: 80}]}]}
  - apiVersion: apps/v1
    kind: ReplicaSet
    metadata: {generateName: set-}
    spec:
      selector: *selector
      template: &template {metadata: {labels: {app: db}}, spec: {restartPolicy: Always, containers: [{name: a, image: a}]}}
  - {apiVersion: v1, kind: ReplicationController, metadata: {name: old}, spec: {template: *template}}
  - apiVersion: batch/v1
    kind: Job
    metadata: {name: once}
    spec:
      parallelism: 2
      completions: 4
      completionMode: Indexed
      manualSelector: true
      selector: *selector
      ttlSecondsAfterFinished: 0
      podFailurePolicy: {rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]}
      template: &task
        metadata: {labels: {app: db}}
        spec: {restartPolicy: Never, activeDeadlineSeconds: 9, containers: [{name: a, image: a}]}
  - apiVersion: batch/v1
    kind: CronJob
    metadata: {name: nightly}
    spec: {schedule: "0 3 * * *", concurrencyPolicy: Forbid, jobTemplate: {spec: {template: *task}}}
  - apiVersion: v1
    kind: Pod
    metadata: {name: lone, ownerReferences: [{apiVersion: v1, kind: Node, name: a, uid: "1", controller: true}]}
    spec:
      nodeName: a
      priority: 0
      preemptionPolicy: PreemptLowerPriority
      tolerations: [{operator: Exists}]
      containers: [{name: a, image: a}]
  - apiVersion: v1
    kind: Service
    metadata: {name: web}
    spec:
      type: LoadBalancer
      sessionAffinity: ClientIP
      selector: {app: web}
      ports: [{name: http, port: 80, nodePort: 30080}, {name: dns, port: 53, protocol: UDP, targetPort: dns, nodePort: 30053}]
  - {apiVersion: v1, kind: Service, metadata: {name: db}, spec: {clusterIP: None}}
  - {apiVersion: v1, kind: Service, metadata: {name: out}, spec: {type: ExternalName, externalName: example.com.}}
  - apiVersion: v1
    kind: PersistentVolumeClaim
    metadata: {name: data}
    spec: {accessModes: [ReadWriteOncePod], storageClassName: fast, selector: *selector, resources: {requests: {storage: 1024Mi}}}
  - apiVersion: v1
    kind: PersistentVolume
    metadata: {name: disk}
    spec:
      accessModes: [ReadWriteOnce]
      capacity: {storage: 1Gi}
      storageClassName: ""
      local: {path: /mnt}
      nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: In, values: [a]}]}]}}
  - apiVersion: storage.k8s.io/v1
    kind: StorageClass
    metadata: {name: fast}
    provisioner: example.com/disks
    volumeBindingMode: WaitForFirstConsumer
    allowedTopologies: [{matchLabelExpressions: [{key: zone, values: [a]}]}]
  - apiVersion: policy/v1
    kind: PodDisruptionBudget
    metadata: {name: web}
    spec: {maxUnavailable: 0, selector: *selector, unhealthyPodEvictionPolicy: AlwaysAllow}
  - {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: high}, value: 1000, globalDefault: false}
  - apiVersion: v1
    kind: LimitRange
    metadata: {name: sizes}
    spec: {limits: [{type: Container, max: {cpu: 2}, min: {cpu: 100m, memory: 1Mi}}, {type: Pod, max: {cpu: 4}}]}
  - {apiVersion: v1, kind: ResourceQuota, metadata: {name: share}, spec: {hard: {pods: 5, requests.cpu: 1000m}, scopes: [NotTerminating]}}
  - apiVersion: node.k8s.io/v1
    kind: RuntimeClass
    metadata: {name: sandbox}
    handler: sandbox
    overhead: {podFixed: {cpu: 250m}}
    scheduling: {nodeSelector: {sandbox: "yes"}, tolerations: [{key: sandbox, operator: Exists}]}
  - apiVersion: v1
    kind: Node
    metadata: {name: a}
    spec: {unschedulable: false, taints: [{key: gpu, value: "yes", effect: NoSchedule}]}
    status: {capacity: {cpu: 4000m, pods: 110}}
  - {apiVersion: v1, kind: Namespace, metadata: {name: team}}
  - {apiVersion: v1, kind: Secret, metadata: {name: keys}, data: {a: YQ==}, stringData: {key: héllo}}
  - {apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {key: text}}
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: RoleBinding
    metadata: {name: "team:edit"}
    roleRef: {kind: Role, name: edit}
    subjects: [{kind: Group, name: team}]
