# One pod for each node. For more nodes, change completions, parallelism and NNODES together.
apiVersion: batch/v1
kind: Job
metadata:
  name: grpo
  labels:
    app.kubernetes.io/part-of: grpo-trace
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 6 # Each restart replaces both pods, which go on from the last good checkpoint.
  podReplacementPolicy: Failed
  template:
    metadata:
      labels:
        app.kubernetes.io/name: grpo
    spec:
      subdomain: grpo
      restartPolicy: Never
      terminationGracePeriodSeconds: 60
      containers:
        - name: trainer
          image: trainer
          command: [/grpo-trace/env/bin/grpo-trace, --resume, --]
          args: # your command, unchanged
            - swift
            - rlhf
            - --rlhf_type=grpo
            - --model=Qwen/Qwen2.5-1.5B-Instruct
            - --dataset=AI-MO/NuminaMath-TIR
            - --reward_funcs=format
            - --output_dir=/shared/output
          env:
            # ms-swift starts torchrun from these.
            - {name: NNODES, value: "2"}
            - {name: NPROC_PER_NODE, value: "8"}
            - {name: MASTER_ADDR, value: grpo-0.grpo}
            - {name: MASTER_PORT, value: "29500"}
            - name: NODE_RANK
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
            # The image knows no user 1000.
            - {name: USER, value: trainer}
            - {name: HOME, value: /shared/home}
            - {name: MODELSCOPE_CACHE, value: /shared/home/modelscope}

            - {name: GRPO_TRACE_HUB, value: "grpo-trace-hub:7477"} # without it, the hub runs in pod 0
            - {name: GRPO_TRACE_METRICS_PORT, value: "9464"}
            - name: POD
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - {name: GRPO_TRACE_RUN_DIR, value: /shared/grpo-trace-runs/$(POD)}
            - name: GRPO_TRACE_NAME # With a fixed name, a Job that is made again resumes too.
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['batch.kubernetes.io/controller-uid']
            - name: GRPO_TRACE_TOKEN
              valueFrom:
                secretKeyRef: {name: grpo-trace, key: token}
            - name: GRPO_TRACE_WEBHOOK
              valueFrom:
                secretKeyRef: {name: grpo-trace, key: webhook, optional: true}
          ports:
            - {name: metrics, containerPort: 9464}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          resources:
            limits:
              nvidia.com/gpu: 8
          volumeMounts:
            - {name: grpo-trace, mountPath: /grpo-trace}
            - {name: shared, mountPath: /shared}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: shm
          emptyDir:
            medium: Memory
---
# Gives the pods their names, such as grpo-0.grpo.
apiVersion: v1
kind: Service
metadata:
  name: grpo
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: grpo
