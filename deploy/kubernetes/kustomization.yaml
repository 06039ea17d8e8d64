# A two-node GRPO job under grpo-trace, and its hub. See docs/clusters.md. First make the token:
#   kubectl create secret generic grpo-trace --from-literal=token="$(openssl rand -hex 32)"
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - storage.yaml
  - hub.yaml
  - job.yaml
  # With KubeRay, in the place of hub.yaml and job.yaml:
  # - kuberay.yaml
  # With the Prometheus Operator. Check the `release` label in both.
  # - pod-monitor.yaml
  # - prometheus-rule.yaml

configMapGenerator:
  - name: grpo-trace-install
    files: [install.sh]
    options:
      disableNameSuffixHash: true # kustomize would not rename it inside a RayCluster
    literals:
      # A wheel of grpo-trace, by its URL or its path under /shared, or git+https://...@TAG.
      - SOURCE=
      # For mirrors, add CONDA_CHANNEL=URL and PIP_INDEX_URL=URL.

images:
  - name: trainer # any image that runs your job today
    newName: modelscope-registry.us-west-1.cr.aliyuncs.com/modelscope-repo/modelscope
    newTag: ubuntu22.04-cuda13.0.3-py312-torch2.11.0-vllm0.25.1-modelscope1.39.0-swift4.4.3
  - name: installer # pip picks wheels for its glibc, which must be no newer than the trainer's
    newName: mambaorg/micromamba
    newTag: 2.9.0-ubuntu22.04

patches:
  - path: with-grpo-trace.yaml
    target:
      labelSelector: app.kubernetes.io/part-of=grpo-trace
      kind: Job|Deployment
