# A Ray cluster for KubeRay, with grpo-trace in front of `ray start` in every pod. See docs/ray.md.
# Each job that you submit is a run in /shared/grpo-trace-runs. The hub is in the head's pod.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: grpo
  annotations:
    # KubeRay keeps our command, and gives its own in KUBERAY_GEN_RAY_START_CMD.
    ray.io/overwrite-container-cmd: "true"
spec:
  rayVersion: 2.61.0 # the one in your image
  authOptions:
    mode: token
  headGroupSpec:
    rayStartParams:
      num-cpus: "0"
    template:
      spec:
        automountServiceAccountToken: false
        enableServiceLinks: false # or a Service named grpo-trace-* would set GRPO_TRACE_* variables
        terminationGracePeriodSeconds: 60
        securityContext: &pod-rights
          runAsNonRoot: true
          runAsUser: 1000
          runAsGroup: 1000
          fsGroup: 1000
          fsGroupChangePolicy: OnRootMismatch
          seccompProfile:
            type: RuntimeDefault
        initContainers: &install
          - name: install-grpo-trace
            image: installer
            command: [sh, /install/install.sh, /grpo-trace/env]
            envFrom:
              - configMapRef:
                  name: grpo-trace-install
            terminationMessagePolicy: FallbackToLogsOnError
            securityContext: &no-privileges
              allowPrivilegeEscalation: false
              capabilities:
                drop: [ALL]
            resources:
              requests: {cpu: 500m, memory: 1Gi}
            volumeMounts:
              - {name: install, mountPath: /install, readOnly: true}
              - {name: grpo-trace, mountPath: /grpo-trace}
              - {name: shared, mountPath: /shared, readOnly: true}
        containers:
          - name: ray
            image: trainer
            command: &shell [/bin/bash, -c, --]
            args: &ray-start
              - ulimit -n 65536; eval "exec /grpo-trace/env/bin/grpo-trace -- $KUBERAY_GEN_RAY_START_CMD"
            env: &variables
              # The image knows no user 1000.
              - {name: USER, value: trainer}
              - {name: HOME, value: /shared/home}

              - {name: GRPO_TRACE_RUN_DIR, value: /shared/grpo-trace-runs}
              - name: GRPO_TRACE_TOKEN
                valueFrom:
                  secretKeyRef: {name: grpo-trace, key: token}
              - name: GRPO_TRACE_WEBHOOK
                valueFrom:
                  secretKeyRef: {name: grpo-trace, key: webhook, optional: true}
            securityContext: *no-privileges
            resources:
              limits: {cpu: "4", memory: 16Gi}
            volumeMounts: &mounts
              - {name: grpo-trace, mountPath: /grpo-trace}
              - {name: shared, mountPath: /shared}
        volumes: &volumes # KubeRay adds /dev/shm
          - name: install
            configMap:
              name: grpo-trace-install
          - name: grpo-trace
            emptyDir: {}
          - name: shared
            persistentVolumeClaim:
              claimName: grpo-shared
  workerGroupSpecs:
    - groupName: gpu
      replicas: 2
      minReplicas: 2
      maxReplicas: 2
      rayStartParams: {}
      template:
        spec:
          automountServiceAccountToken: false
          enableServiceLinks: false
          terminationGracePeriodSeconds: 60
          securityContext: *pod-rights
          initContainers: *install
          containers:
            - name: ray
              image: trainer
              command: *shell
              args: *ray-start
              env: *variables
              securityContext: *no-privileges
              resources:
                limits: {cpu: "64", memory: 512Gi, nvidia.com/gpu: 8}
              volumeMounts: *mounts
          volumes: *volumes
